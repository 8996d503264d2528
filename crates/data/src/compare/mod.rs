//! Tokenizers side by side: what each makes of a few samples and of a corpus, and what it costs a model.

mod page;
mod tables;

use serde::Serialize;
use tokenloom_base::machine::available_workers;
use tokenloom_base::{Result, ensure};
use tokenloom_corpus::{Corpus, ReadReport};
use tokenloom_tokenizer::{TokenId, Tokenizer, TrainedTokenizer};

use crate::{Dtype, TokenizeOptions};

const DEFAULT_SAMPLES: [(&str, &str); 4] = [
    ("Chinese", "这是一个测试，我们正在训练分词器。"),
    ("English", "I had always thought Jack a cheap genius."),
    ("code", "def add(a, b):\n    return a + b\n"),
    ("rare", "龘𠮷🙂  x\t"),
];
/// Each token of a sample is shown, once for each tokenizer.
const MAX_SAMPLE_BYTES: usize = 64 << 10;

/// Compares tokenizers.
///
/// ```
/// # use tokenloom_data::{Corpus, ReadOptions, SAMPLE_TEXT, Tokenizer, TokenizerComparison};
/// let corpus = Corpus::from_text(SAMPLE_TEXT, &ReadOptions::default())?;
/// let comparison = TokenizerComparison::new().tokenizer(&Tokenizer::gpt2());
/// let report = comparison.sample("greeting", "Hello, world").run(&corpus)?;
/// assert_eq!(report.tokenizers[0].samples[0].ids, [15496, 11, 995]);
/// # Ok::<(), tokenloom_data::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct TokenizerComparison {
    entrants: Vec<Entrant>,
    samples: Vec<(String, String)>,
    dim: u64,
    rare_below: u64,
    workers: usize,
}

#[derive(Clone, Debug)]
enum Entrant {
    Loaded(Tokenizer),
    Trained(Box<TrainedTokenizer>),
}

/// The result of a [`TokenizerComparison`]. It prints as tables.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ComparisonReport {
    /// The name of the corpus that lengths and rare tokens were measured on.
    pub corpus: String,
    /// What became of its records.
    pub read: ReadReport,
    /// The width of the embeddings.
    pub dim: u64,
    /// A token is rare if the corpus has it fewer times than this.
    pub rare_below: u64,
    /// The tokenizers, in the order that they were given.
    pub tokenizers: Vec<ComparedTokenizer>,
}

/// One tokenizer's part of a [`ComparisonReport`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ComparedTokenizer {
    /// Its name.
    pub name: String,
    /// The size that it was trained for, if it was trained here.
    pub requested_size: Option<u64>,
    /// Its largest id plus one.
    pub actual_size: u64,
    /// Why the two sizes differ, if they do.
    pub size_reason: Option<String>,
    /// The width of its ids in a store.
    pub dtype: Dtype,
    /// The size of a token embedding table for it.
    pub embedding_parameters: u64,
    /// The length of the corpus in its tokens, with nothing added.
    pub corpus_tokens: u64,
    /// The corpus's bytes over that length.
    pub bytes_per_token: f64,
    /// How many of those tokens are the unknown one.
    pub unknowns: u64,
    /// The share of its ordinary tokens that are rare in the corpus, and so would hardly be trained.
    pub rare_share: f64,
    /// How it was trained, or else how it encodes, in words.
    pub settings: String,
    /// What it makes of each sample.
    pub samples: Vec<EncodedSample>,
}

/// One sample under one tokenizer.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct EncodedSample {
    /// The sample's name.
    pub name: String,
    /// Its text.
    pub text: String,
    /// The number of its tokens.
    pub tokens: u64,
    /// Its bytes over that number, or 0 if it has no tokens.
    pub bytes_per_token: f64,
    /// How many of its tokens are the unknown one.
    pub unknowns: u64,
    /// What its tokens decode to.
    pub decoded: String,
    /// Whether that is its text.
    pub round_trips: bool,
    /// Its tokens.
    pub ids: Vec<TokenId>,
    /// The text of each token, with `\xNN` for a byte that is only part of a character.
    pub pieces: Vec<String>,
    #[serde(skip)]
    unknown_id: Option<TokenId>,
}

impl Default for TokenizerComparison {
    fn default() -> Self {
        Self {
            entrants: Vec::new(),
            samples: Vec::new(),
            dim: 256,
            rare_below: 5,
            workers: available_workers(),
        }
    }
}

impl TokenizerComparison {
    /// A comparison that has no tokenizers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tokenizer.
    pub fn tokenizer(mut self, tokenizer: &Tokenizer) -> Self {
        self.entrants.push(Entrant::Loaded(tokenizer.clone()));
        self
    }

    /// Adds one that was just trained, whose requested size and settings are then shown.
    pub fn trained(mut self, trained: TrainedTokenizer) -> Self {
        self.entrants.push(Entrant::Trained(Box::new(trained)));
        self
    }

    /// Adds a text of up to 64 KiB. With none, there are four: Chinese, English, code and rare characters.
    pub fn sample(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.samples.push((name.into(), text.into()));
        self
    }

    /// The width of the embeddings whose parameters are counted. The default is 256.
    pub fn dim(self, dim: u64) -> Self {
        Self { dim, ..self }
    }

    /// A token is rare if the corpus has it fewer times than this. The default is 5.
    pub fn rare_below(self, rare_below: u64) -> Self {
        Self { rare_below, ..self }
    }

    /// The threads that tokenize the corpus, by default one a core.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// Refuses what [`run`](Self::run) would refuse, for a caller that has yet to train.
    #[doc(hidden)]
    pub fn check(&self, corpus: &Corpus) -> Result<()> {
        let Self { dim, .. } = self;
        ensure!((1..=1 << 24).contains(dim), Settings, "dim is {dim}, and must be from 1 to 2^24");
        ensure!(
            corpus.size_bytes().is_some(),
            Settings,
            "the corpus is read once for each tokenizer, which a pipe does not allow; save it to a file"
        );
        for (name, text) in &self.samples {
            ensure!(
                text.len() <= MAX_SAMPLE_BYTES,
                Limit,
                "the sample `{name}` is over the limit of 64 KiB; measure a long text as the --corpus"
            );
        }
        Ok(())
    }

    /// Encodes the samples and `corpus` with each tokenizer.
    pub fn run(&self, corpus: &Corpus) -> Result<ComparisonReport> {
        self.check(corpus)?;
        ensure!(!self.entrants.is_empty(), Settings, "there is no tokenizer to compare; add one");
        let (mut read, mut tokenizers) = (ReadReport::default(), Vec::new());
        for entrant in &self.entrants {
            let compared;
            (compared, read) = self.measure(entrant, corpus)?;
            tokenizers.push(compared);
        }
        let Self { dim, rare_below, .. } = *self;
        Ok(ComparisonReport { corpus: corpus.name(), read, dim, rare_below, tokenizers })
    }

    fn measure(&self, entrant: &Entrant, corpus: &Corpus) -> Result<(ComparedTokenizer, ReadReport)> {
        let (tokenizer, training) = match entrant {
            Entrant::Loaded(tokenizer) => (tokenizer.clone(), None),
            Entrant::Trained(trained) => (trained.tokenizer()?, Some(trained.report())),
        };
        let actual_size = tokenizer.vocab_size();
        let mut counts = vec![0_u64; actual_size as usize];
        let options = TokenizeOptions::new(&tokenizer).eos(false).workers(self.workers);
        let read = options.for_each(corpus, |ids, _| -> Result<()> {
            ids.iter().for_each(|&id| counts[id as usize] += 1);
            Ok(())
        })?;
        let specials: std::collections::HashSet<_> =
            tokenizer.special_tokens().map(|special| special.1).collect();
        let is_ordinary = |id: &TokenId| !specials.contains(id) && tokenizer.token_bytes(*id).is_ok();
        let ordinary: Vec<_> = (0..actual_size as TokenId).filter(is_ordinary).collect();
        let rare = ordinary.iter().filter(|&&id| counts[id as usize] < self.rare_below).count();

        let samples = match self.samples.is_empty() {
            true => DEFAULT_SAMPLES.to_vec(),
            false => self.samples.iter().map(|(name, text)| (&**name, &**text)).collect(),
        };
        let (requested_size, corpus_tokens) =
            (training.and_then(|it| it.requested_size), counts.iter().sum());
        let compared = ComparedTokenizer {
            name: match (training, requested_size) {
                (Some(training), Some(size)) => format!("{}-{size}", training.algorithm()),
                _ => tokenizer.name().into(),
            },
            requested_size,
            actual_size,
            size_reason: training.and_then(|training| training.size_reason.clone()),
            dtype: Dtype::choose(actual_size, None)?,
            embedding_parameters: actual_size * self.dim,
            corpus_tokens,
            bytes_per_token: ratio(read.text_bytes, corpus_tokens),
            unknowns: tokenizer.unknown_id().map_or(0, |id| counts[id as usize]),
            rare_share: ratio(rare as u64, ordinary.len() as u64),
            settings: training.map_or_else(|| describe(&tokenizer), |training| training.settings()),
            samples: samples
                .into_iter()
                .map(|(name, text)| encode(&tokenizer, name, text))
                .collect::<Result<_>>()?,
        };
        Ok((compared, read))
    }
}

fn ratio(above: u64, below: u64) -> f64 {
    if below == 0 { 0.0 } else { above as f64 / below as f64 }
}

fn describe(tokenizer: &Tokenizer) -> String {
    let roles = [
        ("BOS", tokenizer.bos_id()),
        ("EOS", tokenizer.eos_id()),
        ("pad", tokenizer.pad_id()),
        ("unknown", tokenizer.unknown_id()),
    ];
    let roles: String =
        roles.into_iter().filter_map(|(role, id)| Some(format!(", {role} {}", id?))).collect();
    format!("encoder: {}, special tokens: {}{roles}", tokenizer.engine(), tokenizer.special_tokens().count())
}

fn encode(tokenizer: &Tokenizer, name: &str, text: &str) -> Result<EncodedSample> {
    let (ids, unknown_id) = (tokenizer.encode(text)?, tokenizer.unknown_id());
    let piece = |&id: &TokenId| -> Result<String> {
        let parts = tokenizer.token_bytes(id)?.utf8_chunks();
        Ok(parts.map(|part| format!("{}{}", part.valid(), part.invalid().escape_ascii())).collect())
    };
    let decoded = tokenizer.decode_lossy(&ids)?;
    Ok(EncodedSample {
        name: name.into(),
        text: text.into(),
        tokens: ids.len() as u64,
        bytes_per_token: ratio(text.len() as u64, ids.len() as u64),
        unknowns: ids.iter().filter(|&&id| Some(id) == unknown_id).count() as u64,
        round_trips: decoded == text,
        decoded,
        pieces: ids.iter().map(piece).collect::<Result<_>>()?,
        ids,
        unknown_id,
    })
}
