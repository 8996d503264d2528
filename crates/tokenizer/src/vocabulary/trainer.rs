//! The builder that trains a tokenizer, and the checks on its settings.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use tokenloom_base::files::probe;
use tokenloom_base::job::Stamps;
use tokenloom_base::machine::{available_workers, free_memory_bytes};
use tokenloom_base::{DEFAULT_SEED, Result, ensure, error};
use tokenloom_corpus::{Corpus, ReadOptions};

use super::count::{Counted, count};
use super::regex_split::RegexSplit;
use super::saving::Destination;
use super::settings::{Sampling, Settings};
use super::split::Splitter;
use super::{Algorithm, Alphabet, Ties, TrainedTokenizer, WordSplit, bpe, hf_trainers, listing};
use crate::chat;
use crate::tokenizer::Pattern;

/// Sixteen times the largest vocabularies in use. More is a typing mistake.
const MAX_VOCAB_SIZE: u64 = 1 << 22;
const SEPARATOR: &str = "<|endoftext|>";
const UNKNOWN: &str = "<|unk|>";

/// How far training has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TrainingProgress {
    /// Words are being counted.
    Reading {
        /// The input that is done, as stored.
        bytes: u64,
    },
    /// Tokens are being learned.
    Learning {
        /// The merges so far.
        done: u64,
        /// The most merges that there will be. Only BPE knows.
        total: Option<u64>,
    },
}

/// Trains a tokenizer. By default BPE is byte-level, splits as GPT-2 does, and learns the merges that
/// Hugging Face's trainer learns. The number of workers never changes them.
///
/// ```
/// # use {tokenloom_corpus::SAMPLE_TEXT, tokenloom_tokenizer::{Algorithm, TokenizerTrainer}};
/// let trainer = TokenizerTrainer::new(Algorithm::Bpe).vocab_size(300).special_token("<|endoftext|>");
/// let trained = trainer.train_on_text(SAMPLE_TEXT)?;
/// assert_eq!((trained.report().actual_size, trained.merges().len()), (300, 43));
/// let tokenizer = trained.tokenizer()?;
/// assert_eq!(tokenizer.decode(&tokenizer.encode("any text 🙂")?)?, "any text 🙂");
/// # Ok::<(), tokenloom_base::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct TokenizerTrainer {
    algorithm: Algorithm,
    vocab_size: Option<u64>,
    alphabet: Option<Alphabet>,
    split: Option<WordSplit>,
    split_regex: Option<String>,
    ties: Option<Ties>,
    min_count: u64,
    special_tokens: Vec<String>,
    unknown_token: Option<String>,
    eos_token: Option<String>,
    chat_template: Option<String>,
    sample: Option<f64>,
    seed: u64,
    pub(super) workers: usize,
    memory_limit_bytes: Option<u64>,
    progress: Option<Arc<dyn Fn(TrainingProgress) + Send + Sync>>,
}

impl TokenizerTrainer {
    /// The defaults of this algorithm.
    pub fn new(algorithm: Algorithm) -> Self {
        Self {
            algorithm,
            vocab_size: None,
            alphabet: None,
            split: None,
            split_regex: None,
            ties: None,
            min_count: 1,
            special_tokens: Vec::new(),
            unknown_token: None,
            eos_token: None,
            chat_template: None,
            sample: None,
            seed: DEFAULT_SEED,
            workers: available_workers(),
            memory_limit_bytes: None,
            progress: None,
        }
    }

    /// The number of tokens wanted, special ones included. Word and character vocabularies need none.
    pub fn vocab_size(self, size: u64) -> Self {
        Self { vocab_size: Some(size), ..self }
    }

    /// What BPE starts from, by default bytes. The other algorithms work on characters.
    pub fn alphabet(self, alphabet: Alphabet) -> Self {
        Self { alphabet: Some(alphabet), ..self }
    }

    /// How text is cut into words: by default as GPT-2 does, and at white space for WordPiece and words.
    pub fn pattern(self, split: impl Into<WordSplit>) -> Self {
        Self { split: Some(split.into()), ..self }
    }

    /// For words, in place of a pattern: cuts text before and after each match, and drops the white space around the
    /// pieces. That is Python's `re.split` with the regex in a group, and then `strip`.
    pub fn split_regex(self, regex: impl Into<String>) -> Self {
        Self { split_regex: Some(regex.into()), ..self }
    }

    /// Which pair BPE merges, of several that are equally frequent.
    pub fn ties(self, ties: Ties) -> Self {
        Self { ties: Some(ties), ..self }
    }

    /// How often a pair, a word or a character has to occur to become a token. The default is 1.
    pub fn min_count(self, min_count: u64) -> Self {
        Self { min_count, ..self }
    }

    /// Adds a special token. By default there is none, except for the separator `<|endoftext|>` in
    /// word and character vocabularies.
    pub fn special_token(mut self, spelling: impl Into<String>) -> Self {
        self.special_tokens.push(spelling.into());
        self
    }

    /// The special token for what the vocabulary lacks, by default `<|unk|>`. Bytes need none.
    pub fn unknown_token(self, spelling: impl Into<String>) -> Self {
        Self { unknown_token: Some(spelling.into()), ..self }
    }

    /// The special token that ends a document or an answer, which is added unless it is among the others.
    pub fn eos_token(self, spelling: impl Into<String>) -> Self {
        Self { eos_token: Some(spelling.into()), ..self }
    }

    /// The Jinja source of its chat template. The control tokens that it writes should be special tokens.
    pub fn chat_template(self, source: impl Into<String>) -> Self {
        Self { chat_template: Some(source.into()), ..self }
    }

    /// The template in this file: Jinja, or JSON with a `chat_template`, as `tokenizer_config.json` is.
    pub fn chat_template_file(self, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let source = chat::read_template(path)?;
        chat::check_template(&source).map_err(|error| error.at(path.display()))?;
        Ok(self.chat_template(source))
    }

    /// Trains on about this share of the documents. A long text file is sampled in parts of 256 KiB.
    pub fn sample(self, share: f64) -> Self {
        Self { sample: Some(share), ..self }
    }

    /// The seed that picks the sample.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The threads that count words, by default one a core. With 0, the caller's thread does.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// The most that counting words, or BPE's tables, may need. By default it is the free memory.
    pub fn memory_limit_bytes(self, limit: u64) -> Self {
        Self { memory_limit_bytes: Some(limit), ..self }
    }

    /// Calls `progress` on the caller's thread as the work goes on.
    pub fn progress(self, progress: impl Fn(TrainingProgress) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(progress)), ..self }
    }

    /// Reads `corpus` once, and learns a vocabulary.
    pub fn train(&self, corpus: &Corpus) -> Result<TrainedTokenizer> {
        Ok(self.train_each(corpus, &[self.vocab_size])?.remove(0))
    }

    /// The same, for text that is already in memory.
    pub fn train_on_text(&self, text: &str) -> Result<TrainedTokenizer> {
        self.train(&Corpus::from_text(text, &ReadOptions::default())?)
    }

    /// Reads `corpus` once, and learns a vocabulary of each size.
    pub fn train_sizes(&self, corpus: &Corpus, sizes: &[u64]) -> Result<Vec<TrainedTokenizer>> {
        self.train_each(corpus, &sizes.iter().copied().map(Some).collect::<Vec<_>>())
    }

    /// Refuses, before the work is done, a `path` that cannot be written or that is an input.
    #[doc(hidden)]
    pub fn check_output(corpus: &Corpus, path: &Path) -> Result<()> {
        check_no_input(corpus, path).and_then(|()| probe(path))
    }

    /// The same for the tokenizer's own `path`, with all else that saving would refuse.
    #[doc(hidden)]
    pub fn check_destination(&self, corpus: &Corpus, path: &Path, overwrite: bool) -> Result<()> {
        let destination = Destination::new(path);
        check_no_input(corpus, &destination.file())?;
        destination.probe()?;
        destination.check(self.eos_token.is_some() || self.chat_template.is_some(), overwrite)
    }

    fn train_each(&self, corpus: &Corpus, sizes: &[Option<u64>]) -> Result<Vec<TrainedTokenizer>> {
        let settings = self.settle()?;
        for size in sizes {
            match size {
                Some(size) => ensure!(
                    (1..=MAX_VOCAB_SIZE).contains(size),
                    Settings,
                    "vocab_size is {size}, and must be from 1 to {MAX_VOCAB_SIZE}"
                ),
                None => {
                    ensure!(self.only_lists(), Settings, "{} needs a size; pass --vocab-size", self.algorithm)
                }
            }
        }
        let mut inputs = Stamps::default();
        corpus.inputs().iter().filter_map(|input| input.path()).for_each(|path| inputs.add(path, None));
        let counted = inputs.guard(|| count(corpus, &settings, self))?;
        sizes.iter().map(|&size| self.learn(&counted, &settings, size)).collect()
    }

    pub(super) fn learn(
        &self,
        counted: &Counted,
        settings: &Settings,
        size: Option<u64>,
    ) -> Result<TrainedTokenizer> {
        self.tell(TrainingProgress::Learning { done: 0, total: None });
        let words = &counted.words;
        let learned = match (self.algorithm, settings.split, size) {
            (Algorithm::Bpe, Some(split), Some(size)) => bpe::learn(words, settings, split, size, self)?,
            (Algorithm::WordPiece, _, Some(size)) => hf_trainers::word_piece(words, settings, size)?,
            (Algorithm::Unigram, Some(split), Some(size)) => {
                hf_trainers::unigram(words, settings, split, size)?
            }
            _ => listing::learn(words, settings, size),
        };
        TrainedTokenizer::new(learned, counted, settings, size)
    }

    fn only_lists(&self) -> bool {
        matches!(self.algorithm, Algorithm::Word | Algorithm::Character)
    }

    /// Fills in the defaults, and refuses a setting that would be ignored.
    pub(super) fn settle(&self) -> Result<Settings> {
        let Self { algorithm, min_count, seed, .. } = *self;
        let is_bpe = algorithm == Algorithm::Bpe;
        let alphabet = self.alphabet.unwrap_or(if is_bpe { Alphabet::Bytes } else { Alphabet::Characters });
        let has_regex = self.split_regex.is_some();
        let split = self.split.or(match algorithm {
            _ if has_regex => None,
            Algorithm::Bpe | Algorithm::Unigram => Some(Pattern::Gpt2.into()),
            Algorithm::WordPiece | Algorithm::Word => Some(WordSplit::Whitespace),
            Algorithm::Character => None,
        });
        let (on_bytes, at_spaces) = (alphabet == Alphabet::Bytes, split == Some(WordSplit::Whitespace));
        let clashes = [
            (has_regex && algorithm != Algorithm::Word, "has no use for --split-regex, which is for `word`"),
            (has_regex && split.is_some(), "splits in one way; leave out --pattern or --split-regex"),
            (!is_bpe && on_bytes, "works on characters; leave out --alphabet"),
            (!is_bpe && self.ties.is_some(), "has no choice of ties; leave out --ties"),
            (algorithm == Algorithm::Character && split.is_some(), "has no words; leave out --pattern"),
            (algorithm == Algorithm::WordPiece && !at_spaces, "splits at white space; leave out --pattern"),
            (algorithm == Algorithm::Unigram && min_count > 1, "has no minimum count; leave out --min-count"),
            (
                on_bytes && at_spaces,
                "on bytes keeps white space; pass another --pattern, or --alphabet characters",
            ),
            (on_bytes && self.unknown_token.is_some(), "on bytes knows all text; leave out --unknown-token"),
        ];
        if let Some((_, reason)) = clashes.into_iter().find(|clash| clash.0) {
            return Err(
                error!(Settings, "the algorithm `{algorithm}` {reason}").reworded(|m| m.naming(reason))
            );
        }
        if let Some(share) = self.sample {
            ensure!(
                share > 0.0 && share <= 1.0,
                Settings,
                "sample is {share}, and must be above 0 and at most 1"
            );
        }

        let mut special_tokens = self.special_tokens.clone();
        special_tokens.extend(self.eos_token.clone().filter(|eos| !special_tokens.contains(eos)));
        if special_tokens.is_empty() && self.only_lists() {
            special_tokens.push(SEPARATOR.into());
        }
        let unknown_token = (!on_bytes).then(|| self.unknown_token.clone().unwrap_or_else(|| UNKNOWN.into()));
        special_tokens.extend(unknown_token.clone().filter(|unknown| !special_tokens.contains(unknown)));
        let splitter = match &self.split_regex {
            Some(regex) => Splitter::Regex(Box::new(RegexSplit::new(regex, &special_tokens)?)),
            None => Splitter::new(split.filter(|_| !is_bpe)),
        };
        let mut named = HashSet::new();
        for token in &special_tokens {
            ensure!(!token.is_empty(), Settings, "a special token is empty; give it a spelling");
            ensure!(named.insert(token), Settings, "the special token `{token}` is named twice");
            // Such a model finds a token by its spelling, where BPE reaches one only through merges.
            let mut words = 0;
            splitter.for_each_word(token, |_| words += 1);
            ensure!(
                words != 1 || on_bytes || Some(token) == unknown_token.as_ref(),
                Settings,
                "the special token `{token}` would be an ordinary token of any text that holds it; spell it as in `<|name|>`"
            );
        }
        self.chat_template.as_deref().map(chat::check_template).transpose()?;
        let config = [("eos_token", &self.eos_token), ("chat_template", &self.chat_template)];
        let config =
            config.into_iter().filter_map(|(key, value)| Some((key.into(), value.as_deref()?.into())));
        Ok(Settings {
            algorithm,
            alphabet,
            split,
            split_regex: self.split_regex.clone(),
            ties: is_bpe.then(|| self.ties.unwrap_or_default()),
            min_count: min_count.max(1),
            special_tokens,
            unknown_token,
            sample: self.sample.map(|share| Sampling { share, seed }),
            config: config.collect(),
        })
    }

    pub(super) fn memory_limit(&self) -> u64 {
        self.memory_limit_bytes.unwrap_or_else(free_memory_bytes)
    }

    pub(super) fn tell(&self, progress: TrainingProgress) {
        if let Some(tell) = &self.progress {
            tell(progress);
        }
    }
}

fn check_no_input(corpus: &Corpus, path: &Path) -> Result<()> {
    let mut inputs = corpus.inputs().iter().filter_map(|input| input.path()?.canonicalize().ok());
    let is_input = path.canonicalize().is_ok_and(|path| inputs.any(|input| input == path));
    ensure!(!is_input, Settings, "{} is among the inputs; write to another place", path.display());
    Ok(())
}

impl std::fmt::Debug for TokenizerTrainer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TokenizerTrainer")
            .field("algorithm", &self.algorithm)
            .field("vocab_size", &self.vocab_size)
            .finish_non_exhaustive()
    }
}
