//! What `train` and `compare` share: the flags that shape a vocabulary, and the progress bar.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser as OneOf, TypedValueParser};
use serde::Serialize;
use tokenloom_base::Result;
use tokenloom_base::machine::available_workers;
use tokenloom_data::{
    Algorithm, Alphabet, ByteSize, Config, Corpus, DEFAULT_SEED, Ties, TokenizerTrainer, TrainingProgress,
    TrainingReport, WordSplit,
};

use crate::flags::{self, ReadFlags};
use crate::output::grouped;
use crate::{notes, progress};

// Those that mirror config keys.
#[derive(clap::Args, Serialize)]
pub struct CorpusFlags {
    /// A TOML file of settings, of which inputs, reading, workers, seed and memory_limit apply
    #[arg(long, short, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// Threads; with 0 the main thread does the work [default: the cores]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// The seed of --sample [default: 123]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The most that training may need, such as 8G [default: what is free]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    #[command(flatten)]
    #[serde(flatten)]
    reading: ReadFlags,
}

impl CorpusFlags {
    pub fn config(&self, inputs: &[PathBuf]) -> Result<Config> {
        let mut named = Config::default();
        named.inputs = inputs.to_vec();
        flags::over_file(self.config.as_deref(), self)?.overlaid(&named)
    }
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Training")]
pub struct TrainingFlags {
    /// How the vocabulary is made [default: bpe]
    #[arg(long, value_name = "NAME", value_parser = OneOf::new(Algorithm::NAMES).try_map(|name| name.parse::<Algorithm>()))]
    pub algorithm: Option<Algorithm>,
    /// bpe: what it starts from [default: bytes]
    #[arg(long, value_parser = OneOf::new(Alphabet::NAMES).try_map(|name| name.parse::<Alphabet>()))]
    alphabet: Option<Alphabet>,
    /// How text is cut into words [default: gpt2; whitespace for wordpiece and word]
    #[arg(long, value_parser = OneOf::new(WordSplit::names()).try_map(|name| name.parse::<WordSplit>()))]
    pattern: Option<WordSplit>,
    /// word: cut text before and after each match, and drop white space, in place of --pattern
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    split_regex: Option<String>,
    /// bpe: which of equally frequent pairs is merged [default: smallest, as Hugging Face does]
    #[arg(long, value_name = "RULE", value_parser = OneOf::new(Ties::NAMES).try_map(|name| name.parse::<Ties>()))]
    ties: Option<Ties>,
    /// How often a pair, word or character must occur to become a token [default: 1]
    #[arg(long, value_name = "N")]
    min_count: Option<u64>,
    /// A special token; may be repeated [default: none; <|endoftext|> for word and character]
    #[arg(long, value_name = "TOKEN")]
    special_token: Vec<String>,
    /// The token for what a vocabulary of characters or words lacks [default: <|unk|>]
    #[arg(long, value_name = "TOKEN")]
    unknown_token: Option<String>,
    /// Train on this share of the corpus, such as 0.05
    #[arg(long, value_name = "SHARE")]
    sample: Option<f64>,
}

/// `builder` with a setting, if it was given.
pub fn with<B, T>(builder: B, value: Option<T>, set: fn(B, T) -> B) -> B {
    value.into_iter().fold(builder, set)
}

impl TrainingFlags {
    pub fn has_no_separator(&self) -> bool {
        self.special_token.is_empty()
            && !matches!(self.algorithm, Some(Algorithm::Word | Algorithm::Character))
    }

    /// The progress bar lasts as long as the trainer does.
    pub fn trainer(&self, config: &Config, corpus: &Corpus) -> TokenizerTrainer {
        let mut trainer = TokenizerTrainer::new(self.algorithm.unwrap_or_default())
            .workers(config.workers.unwrap_or_else(available_workers))
            .seed(config.seed.unwrap_or(DEFAULT_SEED))
            .progress(watcher(corpus));
        trainer = with(trainer, self.alphabet, TokenizerTrainer::alphabet);
        trainer = with(trainer, self.pattern, TokenizerTrainer::pattern);
        trainer = with(trainer, self.split_regex.as_ref(), TokenizerTrainer::split_regex);
        trainer = with(trainer, self.ties, TokenizerTrainer::ties);
        trainer = with(trainer, self.min_count, TokenizerTrainer::min_count);
        trainer = with(trainer, self.unknown_token.as_ref(), TokenizerTrainer::unknown_token);
        trainer = with(trainer, self.sample, TokenizerTrainer::sample);
        trainer = with(trainer, config.memory_limit.map(|size| size.0), TokenizerTrainer::memory_limit_bytes);
        self.special_token.iter().fold(trainer, TokenizerTrainer::special_token)
    }
}

fn watcher(corpus: &Corpus) -> impl Fn(TrainingProgress) + Send + Sync + use<> {
    let bar = progress::bar("counting words", corpus.size_bytes());
    let style = |template| {
        indicatif::ProgressStyle::with_template(template)
            .expect("the templates are valid")
            .progress_chars("=> ")
    };
    move |progress| match progress {
        TrainingProgress::Reading { bytes } => bar.set_position(bytes),
        TrainingProgress::Learning { done, total: Some(total) } => {
            if done == 0 {
                bar.set_style(style("merging [{wide_bar}] {human_pos}/{human_len}"));
                bar.set_length(total);
            }
            bar.set_position(done);
        }
        _ => {
            bar.set_style(style("learning tokens {spinner} {elapsed}"));
            bar.enable_steady_tick(Duration::from_millis(100));
        }
    }
}

/// Tells of text that was not trained on as it stood.
pub fn tell_overlong(report: &TrainingReport) {
    if report.overlong_bytes > 0 {
        notes::warn(format_args!(
            "{} bytes are in words of over 4,096 bytes, which were cut into pieces; {} of those bytes were left out",
            grouped(report.overlong_bytes),
            grouped(report.left_out_bytes)
        ));
    }
}
