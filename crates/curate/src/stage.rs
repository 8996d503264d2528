//! The names of the stages, and what one says when it drops a document.

use serde::{Deserialize, Serialize};
use tokenloom_base::Error;
use tokenloom_base::choice::unknown_name;

/// One step of curation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", try_from = "String")]
#[non_exhaustive]
pub enum Stage {
    /// Files to documents. It always comes first, and need not be named.
    Reading,
    /// Allows or denies by licence, and denies by URL.
    Licence,
    /// Mends encodings, and removes control characters and boilerplate lines.
    Normalize,
    /// Identifies the language, tags the record and filters by it.
    Language,
    /// Drops what is too short, and drops or trims what is too long.
    Length,
    /// The Gopher, C4 and FineWeb rules, and two against spam.
    Quality,
    /// Drops later copies of a text.
    ExactDedup,
    /// Drops texts that are nearly the same as an earlier one.
    FuzzyDedup,
    /// Removes later copies of a paragraph.
    ParagraphDedup,
    /// Replaces personal data and keys.
    Pii,
    /// Drops by lists of words and domains.
    Safety,
    /// Drops documents that hold an item of a benchmark.
    Decontaminate,
}

impl Stage {
    /// Every stage, in the order that suits most jobs.
    pub const ALL: &[Self] = &[
        Self::Reading,
        Self::Licence,
        Self::Normalize,
        Self::Language,
        Self::Length,
        Self::Quality,
        Self::ExactDedup,
        Self::FuzzyDedup,
        Self::ParagraphDedup,
        Self::Pii,
        Self::Safety,
        Self::Decontaminate,
    ];

    /// The name of each of those, as flags and config files spell it.
    pub const NAMES: &[&str] = &[
        "reading",
        "licence",
        "normalize",
        "language",
        "length",
        "quality",
        "exact-dedup",
        "fuzzy-dedup",
        "paragraph-dedup",
        "pii",
        "safety",
        "decontaminate",
    ];

    /// This stage's name.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Whether the stage compares documents across all inputs.
    pub(crate) fn is_global(self) -> bool {
        matches!(self, Self::ExactDedup | Self::ParagraphDedup | Self::FuzzyDedup)
    }
}

impl TryFrom<String> for Stage {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        let spelt = name.trim().to_lowercase().replace('_', "-").replace("license", "licence");
        Self::ALL
            .iter()
            .copied()
            .find(|stage| stage.name() == spelt)
            .ok_or_else(|| unknown_name(&name, Self::NAMES))
    }
}

impl std::fmt::Display for Stage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}

/// Why a document was dropped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rejection {
    /// The stage that dropped it.
    pub stage: Stage,
    /// The rule's name, which reports count by.
    pub reason: &'static str,
    /// What was measured or matched.
    pub detail: String,
    /// The earlier document that this one repeats.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duplicate_of: Option<String>,
}

impl Rejection {
    pub(crate) fn new(stage: Stage, reason: &'static str, detail: impl Into<String>) -> Self {
        Self { stage, reason, detail: detail.into(), duplicate_of: None }
    }
}

/// A stage keeps a document, or says why not.
pub(crate) type Verdict<T = ()> = Result<T, Rejection>;

/// What a stage did to a document besides judging it, as counts by name.
#[derive(Default)]
pub(crate) struct Notes(pub Vec<(&'static str, u64)>);

impl Notes {
    pub fn add(&mut self, name: &'static str, count: usize) {
        if count > 0 {
            self.0.push((name, count as u64));
        }
    }
}
