//! `tokenloom batches`.

use std::io::Write;
use std::process::ExitCode;
use std::time::Instant;

use serde::Serialize;
use tokenloom_data::{Batch, Pair, State, Tokenizer};

use super::{show, stats::Stats};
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
    /// With --stats, print one JSON object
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
}

#[derive(Serialize)]
struct Segments<'a> {
    position_ids: Vec<&'a [i64]>,
    segment_ids: Vec<&'a [i64]>,
    cu_seqlens: &'a [i32],
    max_seqlen: u64,
    loss_tokens: u64,
}

fn json_line(batch: &Batch) -> Vec<u8> {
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
    };
    let mut bytes = serde_json::to_vec(&line).expect("integers always serialize");
    bytes.push(b'\n');
    bytes
}

pub fn run(args: &Args) -> Outcome {
    let started = Instant::now();
    let config = flags::with_rank_from_environment(args.job.config()?)?;
    let loader = notes::load(&config)?;
    let (only_counts, shows, colour) = (args.stats, args.show, show::wants_colour());
    let tokenizer = loader.tokenizer().cloned().unwrap_or_else(Tokenizer::gpt2);
    let printed = loader.map(move |batch| {
        let text = match (only_counts, shows) {
            (true, _) => Vec::new(),
            (_, true) => show::rows(&batch, &tokenizer, colour)?.into_bytes(),
            _ => json_line(&batch),
        };
        Ok((text, batch.info))
    });

    let batches = config.batches(&printed)?;
    let state = config.resume.as_ref().map_or_else(|| Ok(loader.initial_state()), State::load)?;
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
        let (text, info) = batch?;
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
        stats.add(info);
    }
    out.flush().inspect_err(unsaved)?;
    if let Some(path) = &config.save_state {
        stats.state.save(path)?;
    }
    notes::streamed(&config, &loader);
    if only_counts {
        return stats.print(&config, &loader, args.json);
    }
    stats.mixture_lines(&loader).into_iter().for_each(notes::note);
    Ok(ExitCode::SUCCESS)
}
