//! The choices that shape a vocabulary, with their defaults filled in.

use std::fmt;

use serde::Serialize;
use serde_json::{Map, Value};
use tokenloom_base::choice;

use super::WordSplit;
use super::regex_split::RegexSplit;

choice! {
    /// How a vocabulary is made.
    #[derive(Default)]
    pub enum Algorithm {
        /// Byte-pair encoding: the most frequent pair of neighbours becomes a token, again and again.
        #[default]
        Bpe = "bpe",
        /// BERT's WordPiece, trained by the `tokenizers` crate.
        WordPiece = "wordpiece",
        /// A unigram language model, trained by the `tokenizers` crate.
        Unigram = "unigram",
        /// One token for each word.
        Word = "word",
        /// One token for each character.
        Character = "character",
    }
}

choice! {
    /// The tokens that BPE starts from.
    pub enum Alphabet {
        /// All 256 bytes, so that no text is unknown.
        Bytes = "bytes",
        /// The characters of the corpus, and an unknown token for all others.
        Characters = "characters",
    }
}

choice! {
    /// Which pair BPE merges, of several that are equally frequent.
    #[derive(Default)]
    pub enum Ties {
        /// The one with the smallest ids, as in Hugging Face's trainer.
        #[default]
        Smallest = "smallest",
        /// The one that comes first in the corpus, as in most textbooks.
        FirstSeen = "first-seen",
    }
}

/// Settings that have been checked. One that the algorithm has no use for is `None`.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Settings {
    pub algorithm: Algorithm,
    pub alphabet: Alphabet,
    #[serde(rename = "pattern")]
    pub split: Option<WordSplit>,
    /// In place of `split`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split_regex: Option<String>,
    pub ties: Option<Ties>,
    pub min_count: u64,
    /// The unknown token is the last of these, unless it was given a place among them.
    pub special_tokens: Vec<String>,
    pub unknown_token: Option<String>,
    pub sample: Option<Sampling>,
    /// The EOS and the chat template, if they were given, as `tokenizer_config.json` has them.
    #[serde(skip)]
    pub config: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Sampling {
    pub share: f64,
    pub seed: u64,
}

impl Settings {
    pub fn regex_split(&self) -> Option<RegexSplit> {
        let compiled =
            |source: &String| RegexSplit::new(source, &self.special_tokens).expect("it has been checked");
        self.split_regex.as_ref().map(compiled)
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            Some(match self.algorithm {
                Algorithm::Bpe => format!("bpe on {}", self.alphabet),
                other => other.to_string(),
            }),
            self.split.map(|split| format!("pattern {split}")),
            self.split_regex.as_ref().map(|regex| format!("split at {regex}")),
            self.ties.map(|ties| format!("ties to the {ties} pair")),
            (self.algorithm != Algorithm::Unigram).then(|| format!("minimum count {}", self.min_count)),
            self.sample.map(|Sampling { share, seed }| format!("a sample of {share} with seed {seed}")),
            Some(match &self.special_tokens[..] {
                [] => "no special tokens".into(),
                tokens => format!("special tokens {}", tokens.join(" ")),
            }),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
