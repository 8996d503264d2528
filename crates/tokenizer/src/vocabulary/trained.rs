//! What training gives: a `tokenizer.json`, the merges in order, and an account of its size.

use std::cmp::Ordering;
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};
use tokenloom_base::{Result, ensure};
use tokenloom_corpus::ReadReport;

use super::Alphabet;
use super::count::Counted;
use super::saving::Destination;
use super::settings::Settings;
use crate::tokenizer::files::{CONFIG, Files};
use crate::{TokenId, Tokenizer};

/// One step of BPE training.
///
/// Tokens are spelt as in `tokenizer.json`, where a byte-level token has one character for each
/// byte, such as `Ġ` for a space.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Merge {
    /// The new token.
    pub id: TokenId,
    /// The token on the left.
    pub left_id: TokenId,
    /// The token on the right.
    pub right_id: TokenId,
    /// The spelling of the token on the left.
    pub left: String,
    /// The spelling of the token on the right.
    pub right: String,
    /// How often they stood side by side. Overlaps count, so `aaa` has `aa` twice.
    pub count: u64,
}

/// What a tokenizer was trained on, and how large it came out.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TrainingReport {
    /// The size that was asked for, if one was.
    pub requested_size: Option<u64>,
    /// The number of tokens, special ones included.
    pub actual_size: u64,
    /// Why the two sizes differ, if they do.
    pub size_reason: Option<String>,
    /// The special tokens, the unknown one included.
    pub special_tokens: u64,
    /// The tokens that training starts from, and always keeps.
    pub alphabet_size: u64,
    /// The words that were counted.
    pub words: u64,
    /// How many of them differ.
    pub distinct_words: u64,
    /// The text that was trained on, which is all of it unless a sample was taken.
    pub sampled_bytes: u64,
    /// The part of it in words of over 4,096 bytes, which were cut into pieces of that size.
    pub overlong_bytes: u64,
    /// The part of those pieces that was left out, beyond the 1,024 distinct ones that are kept.
    pub left_out_bytes: u64,
    /// What became of the records that were read.
    pub read: ReadReport,
    pub(super) settings: Settings,
}

impl TrainingReport {
    /// The settings, with their defaults filled in, in words.
    pub fn settings(&self) -> String {
        self.settings.to_string()
    }
}

/// What an algorithm made of the words.
pub(super) struct Learned {
    /// The spelling of each id, special tokens included.
    pub tokens: Vec<String>,
    pub alphabet_size: usize,
    /// Why there are no more tokens, in case more were asked for.
    pub shortage: String,
    pub merges: Vec<Merge>,
    pub model: Value,
    pub pre_tokenizer: Value,
    pub decoder: Value,
}

/// A `tokenizer.json`. As `Value`s, its merges would take more memory than learning them does.
#[derive(Serialize)]
struct File<'a> {
    #[serde(flatten)]
    head: Value,
    model: FileModel<'a>,
}

#[derive(Serialize)]
struct FileModel<'a> {
    #[serde(flatten)]
    head: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    merges: Option<Vec<[&'a str; 2]>>,
}

pub(super) fn ids_by_spelling(tokens: &[String]) -> Value {
    tokens.iter().cloned().zip(0_u32..).collect()
}

pub(super) fn byte_level_decoder() -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true, "use_regex": true})
}

/// The result of [`TokenizerTrainer::train`](super::TokenizerTrainer::train).
#[derive(Clone)]
pub struct TrainedTokenizer {
    json: String,
    merges: Vec<Merge>,
    report: TrainingReport,
}

impl TrainedTokenizer {
    pub(super) fn new(
        learned: Learned,
        counted: &Counted,
        settings: &Settings,
        size: Option<u64>,
    ) -> Result<Self> {
        let Learned { tokens, alphabet_size, shortage, merges, model, pre_tokenizer, decoder } = learned;
        let head = json!({
            "version": "1.0",
            "truncation": null,
            "padding": null,
            "added_tokens": added_tokens(&tokens, &settings.special_tokens)?,
            "normalizer": null,
            "pre_tokenizer": pre_tokenizer,
            "post_processor": null,
            "decoder": decoder,
        });
        let pairs = merges.iter().map(|merge| [&*merge.left, &*merge.right]);
        let pairs = (model["type"] == "BPE" && model.get("merges").is_none()).then(|| pairs.collect());
        let file = File { head, model: FileModel { head: model, merges: pairs } };

        let (actual_size, specials, words) =
            (tokens.len() as u64, settings.special_tokens.len(), &counted.words);
        let size_reason = size.and_then(|size| match actual_size.cmp(&size) {
            Ordering::Less => Some(shortage),
            Ordering::Equal => None,
            Ordering::Greater => Some(surplus(settings.alphabet, alphabet_size, specials)),
        });
        let report = TrainingReport {
            requested_size: size,
            actual_size,
            size_reason,
            special_tokens: specials as u64,
            alphabet_size: alphabet_size as u64,
            words: words.iter().map(|(_, count)| count).sum(),
            distinct_words: words.len() as u64,
            sampled_bytes: counted.sampled_bytes,
            overlong_bytes: words.overlong_bytes,
            left_out_bytes: words.left_out_bytes,
            read: counted.read.clone(),
            settings: settings.clone(),
        };
        let json = serde_json::to_string_pretty(&file).expect("a JSON value can be written") + "\n";
        Ok(Self { json, merges, report })
    }

    /// The tokenizer, ready to use.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let (settings, mut files) = (&self.report.settings, Files::of_json(&self.json));
        if !settings.config.is_empty() {
            files.insert(CONFIG, json!(settings.config).to_string().into_bytes());
        }
        Tokenizer::from_files(&format!("{}-{}", settings.algorithm, self.report.actual_size), files, None)
    }

    /// The text of its `tokenizer.json`.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// Writes it to `path`, whole or not at all: a file, or a folder if that exists or `path` ends in `/`.
    ///
    /// A folder, or a file named `tokenizer.json`, also gets a `tokenizer_config.json` with its EOS and chat
    /// template, for transformers' `AutoTokenizer`. It replaces a tokenizer that was trained or an empty file,
    /// and nothing else.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write(path.as_ref(), false)
    }

    /// The same, whatever file is there. The files that described another tokenizer in that folder are removed.
    pub fn save_over(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write(path.as_ref(), true)
    }

    fn write(&self, path: &Path, overwrite: bool) -> Result<()> {
        let destination = Destination::new(path);
        destination.check(!self.report.settings.config.is_empty(), overwrite)?;
        destination.write(self, overwrite)
    }

    /// The merges, in the order that they were learned. Only BPE has any.
    pub fn merges(&self) -> &[Merge] {
        &self.merges
    }

    /// What it was trained on, and how large it came out.
    pub fn report(&self) -> &TrainingReport {
        &self.report
    }
}

impl std::fmt::Debug for TrainedTokenizer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TrainedTokenizer").field("report", &self.report).finish_non_exhaustive()
    }
}

/// The file has one id for each spelling, so a special token that is also an ordinary one would let
/// ordinary text end a document.
fn added_tokens(tokens: &[String], specials: &[String]) -> Result<Vec<Value>> {
    let mut unplaced: foldhash::HashMap<_, _> = specials.iter().map(|special| (special, true)).collect();
    let mut added = Vec::new();
    for (id, token) in tokens.iter().enumerate() {
        let Some(unplaced) = unplaced.get_mut(token) else { continue };
        ensure!(
            std::mem::take(unplaced),
            Settings,
            "the special token `{token}` is also an ordinary token of this text; spell it so that no word holds it, as in `<|name|>`"
        );
        added.push(json!({
            "id": id, "content": token, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        }));
    }
    Ok(added)
}

fn surplus(alphabet: Alphabet, alphabet_size: usize, specials: usize) -> String {
    let kept = [
        (alphabet_size > 0).then(|| format!("the alphabet of {alphabet_size} {alphabet}")),
        (specials > 0).then(|| format!("{specials} special token{}", if specials == 1 { "" } else { "s" })),
    ];
    format!("it cannot be smaller than {}", kept.into_iter().flatten().collect::<Vec<_>>().join(" plus "))
}

impl TrainingReport {
    #[doc(hidden)]
    pub fn algorithm(&self) -> super::Algorithm {
        self.settings.algorithm
    }
}
