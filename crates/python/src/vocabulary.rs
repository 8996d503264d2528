//! Training a tokenizer.

use std::path::PathBuf;

use pyo3::prelude::*;
use serde::Deserialize;
use tokenloom_base::Result;
use tokenloom_data::{Algorithm, Alphabet, Config, Ties, TokenizerTrainer, WordSplit};

use crate::objects::{Objects, reading};
use crate::settings::{from_json, to_json};

/// The keywords that are no keys of a [`Config`].
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Training {
    algorithm: Option<Algorithm>,
    vocab_size: Option<u64>,
    alphabet: Option<Alphabet>,
    pattern: Option<String>,
    split_regex: Option<String>,
    ties: Option<Ties>,
    min_count: Option<u64>,
    special_tokens: Vec<String>,
    unknown_token: Option<String>,
    eos_token: Option<String>,
    chat_template: Option<PathBuf>,
    sample: Option<f64>,
    overwrite: bool,
}

impl Training {
    /// Only the settings that were given are set, since an algorithm refuses those that it cannot use.
    fn trainer(self, config: &Config) -> Result<TokenizerTrainer> {
        let mut trainer = TokenizerTrainer::new(self.algorithm.unwrap_or_default());
        macro_rules! set {
            ($($setter:ident: $values:expr),+) => {
                $(trainer = $values.into_iter().fold(trainer, TokenizerTrainer::$setter);)+
            };
        }
        set!(
            vocab_size: self.vocab_size,
            alphabet: self.alphabet,
            pattern: self.pattern.as_deref().map(str::parse::<WordSplit>).transpose()?,
            split_regex: self.split_regex,
            ties: self.ties,
            min_count: self.min_count,
            special_token: self.special_tokens,
            unknown_token: self.unknown_token,
            eos_token: self.eos_token,
            sample: self.sample,
            seed: config.seed,
            workers: config.workers,
            memory_limit_bytes: config.memory_limit.map(|size| size.0)
        );
        self.chat_template.into_iter().try_fold(trainer, TokenizerTrainer::chat_template_file)
    }
}

/// Writes a tokenizer to `out`, and returns the report.
#[pyfunction]
pub fn train_tokenizer(
    py: Python,
    config: &str,
    training: &str,
    out: PathBuf,
    objects: Objects,
) -> PyResult<String> {
    let (config, training): (Config, Training) = (from_json(config)?, from_json(training)?);
    let (trained, _) = reading(py, &objects, move |stop, objects| {
        let (corpus, watched) =
            (config.corpus_with(&|name, options| objects.open(name, options))?, stop.clone());
        let (overwrite, trainer) = (training.overwrite, training.trainer(&config)?);
        trainer.check_destination(&corpus, &out, overwrite)?;
        let trained = trainer.progress(move |_| watched.check()).train(&corpus)?;
        // Some algorithms report no progress, and so finish long after an interruption.
        stop.check();
        if overwrite { trained.save_over(&out) } else { trained.save(&out) }?;
        Ok(trained)
    })?;
    to_json(trained.report())
}
