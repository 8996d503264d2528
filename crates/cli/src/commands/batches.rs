//! `tokenloom batches`.

use std::io::Write;
use std::process::ExitCode;
use std::time::Instant;

use serde::Serialize;
use tokenloom_data::{Batch, BatchPiece, Pair, Tokenizer};

use super::{plan, show, stats::Stats};
use crate::flags::{self, JobFlags};
use crate::{Outcome, notes, output};

#[derive(clap::Args)]
pub struct Args {
    /// Run the loader, and print only counts and speed
    #[arg(long, conflicts_with = "show")]
    stats: bool,
    /// Print rows as text, with boundaries and loss marked
    #[arg(long)]
    show: bool,
    /// Print what each phase will take of each source, and read no batch
    #[arg(long, conflicts_with_all = ["show", "stats"])]
    plan: bool,
    /// Add to each batch its step, its loss_bytes, its rows' indices, and the source and document of each piece
    #[arg(long, conflicts_with_all = ["show", "stats", "plan"])]
    details: bool,
    /// With --stats or --plan, print one JSON object
    #[arg(long, conflicts_with = "show")]
    json: bool,
    #[command(flatten)]
    job: JobFlags,
}

#[derive(Serialize)]
struct Line<'a> {
    inputs: Vec<&'a [i64]>,
    targets: Vec<&'a [i64]>,
    #[serde(flatten)]
    segments: Option<Segments<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pairs: Option<&'a [Pair]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<Vec<bool>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    filler: bool,
    #[serde(flatten)]
    details: Option<Details>,
}

#[derive(Serialize)]
struct Details {
    step: u64,
    loss_bytes: Option<u64>,
    /// None where rows have no fixed numbers.
    indices: Option<Vec<Option<u64>>>,
    pieces: Vec<BatchPiece>,
}

#[derive(Serialize)]
struct Segments<'a> {
    position_ids: Vec<&'a [i64]>,
    segment_ids: Vec<&'a [i64]>,
    cu_seqlens: &'a [i32],
    max_seqlen: u64,
    loss_tokens: u64,
}

fn json_line(batch: &Batch, details: Option<Details>) -> Vec<u8> {
    let Batch { info, .. } = batch;
    let segments = || {
        Some(Segments {
            position_ids: batch.position_ids.as_ref()?.chunks(info.width).collect(),
            segment_ids: batch.segment_ids.as_ref()?.chunks(info.width).collect(),
            cu_seqlens: info.cu_seqlens.as_ref()?,
            max_seqlen: info.max_seqlen,
            loss_tokens: info.loss_tokens,
        })
    };
    let line = Line {
        inputs: batch.input_rows().collect(),
        targets: batch.target_rows().collect(),
        segments: segments(),
        pairs: info.pairs.as_deref(),
        label: info.labels.as_ref().map(|labels| labels.iter().map(|&(_, label)| label).collect()),
        filler: info.is_filler(),
        details,
    };
    let mut bytes = serde_json::to_vec(&line).expect("integers always serialize");
    bytes.push(b'\n');
    bytes
}

pub fn run(args: &Args) -> Outcome {
    let started = Instant::now();
    let config = flags::with_rank_from_environment(args.job.config()?)?;
    let loader = notes::load(&config)?;
    if args.plan {
        return plan::print(&config, &loader, args.json);
    }
    // Counting bytes costs as much as making the batch does.
    let (details, counts_bytes) =
        (args.details, loader.tokenizer().is_some() && (args.details || config.validate.is_some()));
    let (only_counts, shows, colour) = (args.stats, args.show, show::wants_colour());
    let tokenizer = loader.tokenizer().cloned().unwrap_or_else(Tokenizer::gpt2);
    let printed = loader.map(move |batch| {
        let loss_bytes = counts_bytes.then(|| batch.info.loss_bytes()).transpose()?;
        let pieces = details.then(|| batch.info.pieces()).transpose()?;
        let text = match (only_counts, shows) {
            (true, _) => Vec::new(),
            (_, true) => show::rows(&batch, &tokenizer, colour)?.into_bytes(),
            _ => json_line(
                &batch,
                pieces.map(|pieces| Details {
                    step: batch.info.step,
                    loss_bytes,
                    indices: batch.info.indices().ok(),
                    pieces,
                }),
            ),
        };
        Ok((text, batch.info, loss_bytes))
    });

    let batches = config.batches(&printed)?;
    let state = config.follow(&loader)?.state;
    let (mut stats, mut out) = (Stats::new(started, state), output::stdout());
    let unsaved = |_: &std::io::Error| {
        if config.save_state.is_some() {
            notes::warn("the output was closed before the last batch, so no state is saved");
        }
    };
    if shows {
        writeln!(out, "{}", show::LEGEND)?;
    }
    for batch in batches {
        let (text, info, loss_bytes) = batch?;
        if shows {
            writeln!(
                out,
                "\nbatch {} (epoch {}): {} × {}, {} loss tokens",
                stats.batches, info.epoch, info.rows, info.width, info.loss_tokens
            )?;
        }
        out.write_all(&text).inspect_err(unsaved)?;
        if config.stream == Some(true) {
            out.flush()?;
        }
        stats.add(info, loss_bytes);
    }
    out.flush().inspect_err(unsaved)?;
    if let Some(path) = &config.save_state {
        stats.state.save(path)?;
    }
    notes::streamed(&config, &loader);
    if only_counts {
        return stats.print(&config, &loader, args.json);
    }
    stats.mixture_lines(&loader).into_iter().chain(stats.excluded_line(&config)).for_each(notes::note);
    Ok(ExitCode::SUCCESS)
}
