//! The names of the stages, and what one says when it drops a document.

use std::borrow::Cow;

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
    /// Scores with a fastText model, and filters by the score.
    Classify,
    /// The place of a [`CustomStage`](crate::CustomStage).
    Custom,
}

impl Stage {
    /// Every stage that needs no model or code of yours, in the order that suits most jobs.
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
        match self {
            Self::Classify => "classify",
            Self::Custom => "custom",
            _ => Self::NAMES[self as usize],
        }
    }

    /// [`ALL`](Self::ALL), with [`Classify`](Self::Classify) in its usual place.
    #[doc(hidden)]
    pub fn built_in() -> impl Iterator<Item = Self> {
        let (before, after) = Self::ALL.split_at(Self::Quality as usize);
        before.iter().chain(&[Self::Classify]).chain(after).copied()
    }

    /// The kind of stage that a report calls `name`.
    pub(crate) fn of_name(name: &str) -> Self {
        let kind = name.split(':').next().unwrap_or_default();
        Self::built_in().find(|stage| stage.name() == kind).unwrap_or(Self::Custom)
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
        let found = Self::built_in().chain([Self::Custom]).find(|stage| stage.name() == spelt);
        found.ok_or_else(|| unknown_name(&name, &Vec::from_iter(Self::built_in().map(Self::name))))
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
    #[serde(skip)]
    pub stage: Stage,
    /// What reports call that: a custom stage by its own name, and a classifier that has one as `classify:NAME`.
    #[serde(rename = "stage")]
    pub stage_name: String,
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
        Self { stage, stage_name: stage.name().into(), reason, detail: detail.into(), duplicate_of: None }
    }
}

/// A stage keeps a document, or says why not.
pub(crate) type Verdict<T = ()> = Result<T, Rejection>;

/// Of a stage, a rule or a count. Most are known when the program is built.
pub(crate) type Name = Cow<'static, str>;

/// Whether a name that a user chose can stand in a report's `stage/reason`, and in the name of a field.
pub(crate) fn is_plain_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.chars().all(|mark| mark.is_alphanumeric() || "-_".contains(mark))
}

/// What a stage did to a document besides judging it, as counts by name.
#[derive(Default)]
pub(crate) struct Notes(pub Vec<(Name, u64)>);

impl Notes {
    pub fn add(&mut self, name: impl Into<Name>, count: usize) {
        if count > 0 {
            self.0.push((name.into(), count as u64));
        }
    }
}
