//! How text is cut into words before training, and how a `tokenizer.json` says the same.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use tokenizers::utils::SysRegex;
use tokenloom_base::{Error, Result, choice};

use super::regex_split::RegexSplit;
use super::settings::Settings;
use crate::tokenizer::Pattern;

/// What Hugging Face's `Whitespace` keeps.
const WORDS_AND_MARKS: &str = r"\w+|[^\w\s]+";
/// What its `ByteLevel` splits by.
const BYTE_LEVEL: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

/// How text is cut into words. No token is learned across two words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WordSplit {
    /// A model's pattern, which keeps every character.
    Pattern(Pattern),
    /// Runs of letters and digits, and runs of other marks. White space is lost.
    Whitespace,
}

impl WordSplit {
    /// The name of each split, as flags spell it.
    pub fn names() -> Vec<&'static str> {
        [Pattern::NAMES, &["whitespace"]].concat()
    }

    /// The `pre_tokenizer` of a model that works on characters.
    pub(super) fn on_characters(self) -> Value {
        let Self::Pattern(pattern) = self else { return json!({"type": "Whitespace"}) };
        let on_bytes = pattern.pre_tokenizer_json();
        let steps =
            on_bytes["pretokenizers"].as_array().map_or(std::slice::from_ref(&on_bytes), Vec::as_slice);
        let steps = steps.iter().filter_map(|step| match step["type"] == "ByteLevel" {
            true if step["use_regex"] == false => None,
            true => Some(
                json!({"type": "Split", "pattern": {"Regex": BYTE_LEVEL}, "behavior": "Isolated", "invert": false}),
            ),
            false => Some(step.clone()),
        });
        json!({"type": "Sequence", "pretokenizers": steps.collect::<Vec<_>>()})
    }

    /// The `decoder` of such a model. With none, a space goes between tokens, in place of those lost.
    pub(super) fn decoder(self) -> Value {
        match self {
            Self::Pattern(_) => json!({"type": "Fuse"}),
            Self::Whitespace => Value::Null,
        }
    }
}

impl From<Pattern> for WordSplit {
    fn from(pattern: Pattern) -> Self {
        Self::Pattern(pattern)
    }
}

impl FromStr for WordSplit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.eq_ignore_ascii_case("whitespace") {
            true => Ok(Self::Whitespace),
            false => text.parse().map(Self::Pattern).map_err(|_| choice::unknown_name(text, &Self::names())),
        }
    }
}

impl fmt::Display for WordSplit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pattern(pattern) => pattern.fmt(f),
            Self::Whitespace => f.pad("whitespace"),
        }
    }
}

impl Serialize for WordSplit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// One worker's means of splitting.
pub(super) enum Splitter {
    Pattern(Pattern),
    Whitespace(Box<SysRegex>),
    Characters,
    Regex(Box<RegexSplit>),
}

impl Splitter {
    pub fn of(settings: &Settings) -> Self {
        settings.regex_split().map_or_else(|| Self::new(settings.split), |split| Self::Regex(Box::new(split)))
    }

    /// With no split, each character is a word.
    pub fn new(split: Option<WordSplit>) -> Self {
        match split {
            Some(WordSplit::Pattern(pattern)) => Self::Pattern(pattern),
            Some(WordSplit::Whitespace) => {
                Self::Whitespace(Box::new(SysRegex::new(WORDS_AND_MARKS).expect("the pattern is valid")))
            }
            None => Self::Characters,
        }
    }

    /// Calls `visit` with each word, which is a slice of `text`.
    #[inline]
    pub fn for_each_word(&self, text: &str, mut visit: impl FnMut(&str)) {
        match self {
            Self::Pattern(pattern) => pattern.for_each_word(text, visit),
            Self::Whitespace(regex) => {
                regex.find_iter(text).for_each(|(start, end)| visit(&text[start..end]))
            }
            Self::Characters => text.split_inclusive(|_| true).for_each(visit),
            Self::Regex(split) => split.for_each_word(text, visit),
        }
    }
}

/// The last place where `text`, whatever follows it, can be cut with no change to any word.
pub(super) fn last_cut(settings: &Settings, text: &str) -> Option<usize> {
    match settings.split {
        // A user's regex may match across any place.
        _ if settings.split_regex.is_some() => None,
        Some(WordSplit::Pattern(pattern)) => pattern.last_cut(text),
        Some(WordSplit::Whitespace) => text.rfind(char::is_whitespace),
        None => text.rfind(|_| true),
    }
}
