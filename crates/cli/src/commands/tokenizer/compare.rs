//! `tokenloom tokenizer compare`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;
use tokenloom_base::files::write_atomically;
use tokenloom_base::{Result, ensure};
use tokenloom_data::{Corpus, InputFormat, ReadOptions, Tokenizer, TokenizerComparison, TokenizerTrainer};

use super::training::{self, CorpusFlags, TrainingFlags, with};
use crate::{Outcome, notes, output};

const BUILT_IN: [&str; 3] = ["gpt2", "cl100k", "o200k"];

#[derive(clap::Args)]
pub struct Args {
    /// Built-in names, files, folders or hf:ID [default, with no --vocab-size: gpt2 cl100k o200k]
    #[arg(value_name = "TOKENIZER")]
    tokenizers: Vec<String>,
    /// Sizes to train on the corpus, such as 256,512,2000
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    vocab_size: Vec<u64>,
    /// The text to train on, and to count tokens on; may be repeated [default: a built-in story]
    #[arg(long, value_name = "INPUT")]
    corpus: Vec<PathBuf>,
    /// A sample to show; may be repeated [default: Chinese, English, code and rare characters]
    #[arg(long, allow_hyphen_values = true)]
    text: Vec<String>,
    /// A sample in a plain-text file of up to 64 KiB; may be repeated
    #[arg(long, value_name = "FILE")]
    text_file: Vec<PathBuf>,
    /// The width of the embedding whose parameters are counted [default: 256]
    #[arg(long, value_name = "N")]
    dim: Option<u64>,
    /// A token is rare if the corpus has it fewer times than this [default: 5]
    #[arg(long, value_name = "N")]
    rare_below: Option<u64>,
    /// Write a page with coloured tokens and plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print the comparison as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: CorpusFlags,
    #[command(flatten)]
    training: TrainingFlags,
}

pub fn run(args: &Args) -> Outcome {
    let config = args.reading.config(&args.corpus)?;
    let corpus = config.corpus()?;
    let mut comparison = samples(args)?;
    comparison = with(comparison, args.dim, TokenizerComparison::dim);
    comparison = with(comparison, args.rare_below, TokenizerComparison::rare_below);
    comparison = with(comparison, config.workers, TokenizerComparison::workers);
    comparison.check(&corpus)?;
    args.html.iter().try_for_each(|page| TokenizerTrainer::check_output(&corpus, page))?;
    for name in names(args)? {
        comparison = comparison.tokenizer(&Tokenizer::load(name)?);
    }
    if !args.vocab_size.is_empty() {
        let trained = args.training.trainer(&config, &corpus).train_sizes(&corpus, &args.vocab_size)?;
        training::tell_overlong(trained[0].report());
        comparison = trained.into_iter().fold(comparison, TokenizerComparison::trained);
    }

    let mut report = comparison.run(&corpus)?;
    if config.inputs.is_empty() {
        report.corpus = "the built-in story".into();
        notes::note(
            "the corpus is a short built-in story, in which most tokens are rare; name yours with --corpus",
        );
    }
    notes::reading(&report.read);
    if let Some(page) = &args.html {
        write_atomically(page, report.to_html().as_bytes())?;
    }
    match args.json {
        true => output::print(json!(report))?,
        false => report.to_string().lines().try_for_each(|line| output::print(output::inert(line)))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn names(args: &Args) -> Result<Vec<&str>> {
    let trains = !args.vocab_size.is_empty();
    ensure!(
        trains || args.training == TrainingFlags::default(),
        Settings,
        "a training flag is given, but nothing is trained; pass --vocab-size"
    );
    Ok(match args.tokenizers.is_empty() && !trains {
        true => BUILT_IN.to_vec(),
        false => args.tokenizers.iter().map(String::as_str).collect(),
    })
}

fn samples(args: &Args) -> Result<TokenizerComparison> {
    let mut comparison = TokenizerComparison::new();
    for (number, text) in (1..).zip(&args.text) {
        comparison = comparison.sample(format!("text {number}"), text);
    }
    for path in &args.text_file {
        comparison = comparison.sample(path.to_string_lossy(), read(path, args.html.as_deref())?);
    }
    Ok(comparison)
}

fn read(path: &Path, page: Option<&Path>) -> Result<String> {
    let (file, mut text) =
        (Corpus::open([path], &ReadOptions::default().input_format(InputFormat::Text))?, String::new());
    page.iter().try_for_each(|page| TokenizerTrainer::check_output(&file, page))?;
    file.for_each(|document| text.push_str(document))?;
    Ok(text)
}
