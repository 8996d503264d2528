//! `tokenloom trace`.

use std::io::Write;
use std::process::ExitCode;

use serde_json::Value;
use tokenloom_base::Message;
use tokenloom_data::{Trace, TracedPiece};

use crate::flags::{self, JobFlags};
use crate::output::inert;
use crate::{Outcome, notes, output};

/// How much of a piece's text is shown, unless the output is JSON.
const SHOWN_CHARACTERS: usize = 160;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("wanted").required(true)))]
pub struct Args {
    /// List the pieces of this step, counted from 0 at the run's first start
    #[arg(long, value_name = "N", group = "wanted")]
    step: Option<u64>,
    /// List the pieces that hold this text, in order of step
    #[arg(long, value_name = "TEXT", group = "wanted", allow_hyphen_values = true)]
    find: Option<String>,
    /// List the pieces of this document, counted from 0, in order of step
    #[arg(long, value_name = "N", group = "wanted")]
    document: Option<u64>,
    /// Only this source's pieces
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Print one JSON object a piece, which --exclude takes
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    job: JobFlags,
}

pub fn run(args: &Args) -> Outcome {
    let mut config = flags::require_input(args.job.config()?)?;
    // All ranks are traced, unless the job itself names one. Nothing is saved.
    (config.world_size, config.save_state) = (flags::or_variable(config.world_size, "WORLD_SIZE")?, None);
    let loader = notes::load(&config)?;
    let source = args.source.as_deref().map(|name| loader.source_name(name)).transpose()?;
    let trace = loader.trace(&config.follow(&loader)?.state)?;
    let trace =
        config.epochs.into_iter().fold(config.steps.into_iter().fold(trace, Trace::steps), Trace::epochs);
    let pieces: Box<dyn Iterator<Item = _>> = match (args.step, &args.find) {
        (Some(step), _) => Box::new(trace.step(step)?.into_iter().map(Ok)),
        (None, Some(text)) => Box::new(trace.find(text)?),
        (None, None) => Box::new(trace.document(source, args.document.unwrap_or(0))?),
    };

    let (mut out, mut count) = (output::stdout(), 0_u64);
    for piece in pieces {
        let piece = piece?;
        if config.rank.is_none_or(|rank| rank == piece.rank) && source.is_none_or(|name| name == piece.source)
        {
            let line = if args.json {
                serde_json::to_string(&piece)?
            } else {
                described(&piece, args.find.as_deref())
            };
            writeln!(out, "{}", Message::inert_lines(&line))?;
            count += 1;
        }
    }
    out.flush()?;
    if !config.exclude.is_empty() {
        notes::note(
            "excluded documents are not listed, even in steps that served them before; leave out --exclude to see them",
        );
    }
    if let (None, removed @ 1..) = (args.step, trace.removed_sources()) {
        notes::warn(format_args!(
            "{removed} source(s) that the run has had were not searched; list them with a weight of 0 and --allow-change"
        ));
    }
    match args.step {
        _ if count > 0 => {}
        Some(step) => notes::note(format_args!("step {step} has no such piece")),
        None => notes::note(format_args!(
            "none of the first {} steps serves it; --steps or --epochs looks further",
            trace.end()?
        )),
    }
    Ok(ExitCode::SUCCESS)
}

/// Where the piece was served and read from, and below that its text: the start, or else around what was `sought`.
fn described(piece: &TracedPiece, sought: Option<&str>) -> String {
    let TracedPiece { step, rank, row, source, start, tokens, .. } = piece;
    let mut line = format!("step {step}, rank {rank}, row {row}: {source}");
    line.extend(piece.document.map(|number| format!(", document {number}")));
    line += &format!(", tokens {start}-{}", start + tokens - 1);
    line.extend(piece.file.as_ref().zip(piece.line).map(|(file, number)| format!(", from {file}:{number}")));
    line.extend((!piece.fields.is_empty()).then(|| format!(" {}", Value::from(piece.fields.clone()))));
    let Some(text) = &piece.text else { return inert(&line) };
    let before = sought.and_then(|sought| text.find(sought)).map_or(0, |at| text[..at].chars().count());
    let skipped = before.saturating_sub(SHOWN_CHARACTERS / 4);
    let shown: String = text.chars().skip(skipped).take(SHOWN_CHARACTERS).collect();
    let [head, tail] = [skipped > 0, text.chars().count() > skipped + SHOWN_CHARACTERS]
        .map(|cut| if cut { "…" } else { "" });
    format!("{}\n    {head}{}{tail}", inert(&line), inert(&shown))
}
