//! `tokenloom tokenizer train`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use serde_json::json;
use tokenloom_base::error;
use tokenloom_data::{Algorithm, Merge, TokenizerTrainer, TrainingReport};

use super::training::{self, CorpusFlags, TrainingFlags};
use crate::commands::curate::tell_kept;
use crate::output::{self, grouped, inert};
use crate::{Failure, Outcome, flags, notes};

#[derive(clap::Args)]
pub struct Args {
    /// Files, folders, globs, or - for stdin
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The number of tokens, special ones included [default for word and character: all]
    #[arg(long, value_name = "N")]
    vocab_size: Option<u64>,
    /// The tokenizer.json to write, or a FOLDER/ that transformers' AutoTokenizer loads
    #[arg(long, short, value_name = "PATH")]
    out: PathBuf,
    /// Replace a file that is no tokenizer.json, or another tokenizer's files
    #[arg(long)]
    overwrite: bool,
    /// bpe: print each merge with its count
    #[arg(long)]
    trace: bool,
    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    corpus: CorpusFlags,
    #[command(flatten)]
    training: TrainingFlags,
    /// The special token that ends a document [default: <|endoftext|>, </s> or <eos>, if it is one]
    #[arg(long, value_name = "TOKEN", help_heading = "Training")]
    eos_token: Option<String>,
    /// Its chat template: Jinja, or a tokenizer_config.json that has one
    #[arg(long, value_name = "FILE", help_heading = "Training")]
    chat_template: Option<PathBuf>,
}

pub fn run(args: &Args) -> Outcome {
    let started = Instant::now();
    let algorithm = args.training.algorithm.unwrap_or_default();
    if args.trace && algorithm != Algorithm::Bpe {
        return Err(error!(Settings, "the algorithm `{algorithm}` has no merges; leave out --trace").into());
    }
    let config = flags::require_input(args.corpus.config(&args.inputs)?)?;
    let corpus = config.corpus()?;
    tell_kept(corpus.kept_folders());
    let trainer = args.training.trainer(&config, &corpus);
    let trainer = training::with(trainer, args.eos_token.as_ref(), TokenizerTrainer::eos_token);
    let trainer = args.chat_template.iter().try_fold(trainer, TokenizerTrainer::chat_template_file)?;
    trainer.check_destination(&corpus, &args.out, args.overwrite)?;
    let trained = training::with(trainer, args.vocab_size, TokenizerTrainer::vocab_size).train(&corpus)?;
    if args.overwrite { trained.save_over(&args.out) } else { trained.save(&args.out) }?;

    let (report, seconds) = (trained.report(), started.elapsed().as_secs_f64());
    notes::reading(&report.read);
    training::tell_overlong(report);
    if args.training.has_no_separator() && args.eos_token.is_none() {
        notes::note("no token can end a document; for one, pass --special-token '<|endoftext|>'");
    }
    let mut object = json!(report);
    (object["merges"], object["seconds"]) = (json!(trained.merges().len()), json!(seconds));
    object["out"] = json!(args.out.to_string_lossy());
    match (args.trace, args.json) {
        (true, true) => object["trace"] = json!(trained.merges()),
        (true, false) => trace(trained.merges())?,
        (false, _) => {}
    }
    let mut lines = describe(report);
    lines.push(("out", inert(&args.out.to_string_lossy())));
    lines.push(("time", format!("{seconds:.3} s")));
    output::summary(args.json, &object, &lines)
}

fn trace(merges: &[Merge]) -> Result<(), Failure> {
    let mut out = output::stdout();
    writeln!(out, "{:>7} {:>13}  merge", "id", "count")?;
    for Merge { id, left, right, count, .. } in merges {
        writeln!(out, "{id:>7} {:>13}  {left:?} + {right:?}", grouped(*count))?;
    }
    writeln!(out)?;
    Ok(out.flush()?)
}

fn describe(report: &TrainingReport) -> Vec<(&'static str, String)> {
    let TrainingReport { actual_size, special_tokens, alphabet_size, .. } = *report;
    let parts = [
        (special_tokens, "special"),
        (alphabet_size, "in the alphabet"),
        (actual_size - special_tokens - alphabet_size, "learned"),
    ];
    let parts =
        parts.iter().filter(|part| part.0 > 0).map(|(count, kind)| format!("{} {kind}", grouped(*count)));
    let mut lines = vec![
        ("requested", report.requested_size.map_or_else(|| "all that the text has".into(), grouped)),
        ("actual", format!("{} ({})", grouped(actual_size), parts.collect::<Vec<_>>().join(", "))),
    ];
    lines.extend(report.size_reason.clone().map(|reason| ("because", reason)));
    let [sampled, all, documents, words, distinct] = [
        report.sampled_bytes,
        report.read.text_bytes,
        report.read.documents,
        report.words,
        report.distinct_words,
    ]
    .map(grouped);
    let text = if sampled == all { all } else { format!("{sampled} of {all}") };
    lines.push(("settings", inert(&report.settings())));
    lines.push(("documents", documents));
    lines.push(("text", format!("{text} bytes")));
    lines.push(("words", format!("{words}, of which {distinct} differ")));
    lines
}
