//! What a job did, as `report.json` holds it. It has no time, host or absolute path.

mod page;
mod stats;
mod sum;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
pub(crate) use stats::{SAMPLES_A_RULE, Scrubber, Stats};
use tokenloom_base::files::read_text;
use tokenloom_base::{Result, error};

use crate::Stage;

/// The account of a job: `input` is `kept` plus `dropped`.
///
/// Sizes are those of the text in UTF-8, so what `input_bytes` has over the other two is what edits removed. They are
/// missing where the first release, which counted only `StageReport::kept_bytes`, did any of the work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of this layout.
    pub format: u32,
    /// A hash of the settings, and of the inputs' names and sizes.
    pub plan: String,
    /// The records and pages that came in.
    pub input: u64,
    /// Those in `kept/`.
    pub kept: u64,
    /// Those in `rejected/`.
    pub dropped: u64,
    /// The size of all text as it was read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_bytes: Option<u64>,
    /// The size of the text in `kept/`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_bytes: Option<u64>,
    /// The size of that in `rejected/`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped_bytes: Option<u64>,
    /// What deserves a look, such as a rule that removed over half of a source.
    pub warnings: Vec<String>,
    /// The funnel, from reading on.
    pub stages: Vec<StageReport>,
    /// By the language that the `language` or `quality` stage or a classifier found.
    pub languages: BTreeMap<String, GroupReport>,
    /// By input file. Files that are one document each count under their folder.
    pub inputs: BTreeMap<String, GroupReport>,
    /// A histogram of lengths.
    pub lengths: Vec<LengthCounts>,
    /// The ten largest clusters of each stage that deduplicates.
    pub clusters: Vec<Cluster>,
    /// The first three rejects of each rule.
    pub samples: Vec<Sample>,
}

/// What one stage did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StageReport {
    /// The stage.
    #[serde(flatten, skip_serializing, deserialize_with = "named::stage")]
    pub stage: Stage,
    /// What the report calls it: a custom stage by its own name, and a classifier that has one as `classify:NAME`.
    #[serde(flatten, with = "named")]
    pub stage_name: String,
    /// The documents that reached it.
    pub input: u64,
    /// Those that it let through.
    pub kept: u64,
    /// Those that it dropped.
    pub dropped: u64,
    /// The size of the text that reached it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_bytes: Option<u64>,
    /// The size of the text that it let through.
    pub kept_bytes: u64,
    /// The size of the text that it dropped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped_bytes: Option<u64>,
    /// The documents that each of its rules dropped.
    pub reasons: BTreeMap<String, u64>,
    /// The size of their text.
    #[serde(default)]
    pub reason_bytes: BTreeMap<String, u64>,
    /// What else it counted, such as `edited` and `unjudged` documents, or each `email` that it replaced.
    pub counts: BTreeMap<String, u64>,
    /// For a stage that deduplicates, the size of its largest cluster. It is 1 if there are no copies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_cluster: Option<u64>,
}

/// What became of the documents of one language or input.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupReport {
    /// How many there were.
    pub input: u64,
    /// How many were kept.
    pub kept: u64,
    /// How many were dropped.
    pub dropped: u64,
    /// The size of their text as it was read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_bytes: Option<u64>,
    /// The size of what was kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_bytes: Option<u64>,
    /// The size of what was dropped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped_bytes: Option<u64>,
    /// How many each rule dropped, by `stage/reason`.
    pub reasons: BTreeMap<String, u64>,
}

/// The documents whose length lies in one range.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LengthCounts {
    /// The least length, in code points.
    pub min_chars: u64,
    /// The greatest.
    pub max_chars: u64,
    /// As they were read.
    pub input: u64,
    /// As they were kept.
    pub kept: u64,
}

/// A text or paragraph, and its copies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cluster {
    /// The stage that found it.
    pub stage: Stage,
    /// The documents in it, with the first.
    pub size: u64,
    /// The first, which stays.
    pub first: String,
    /// The start of the text.
    pub text: String,
}

/// One document that was dropped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sample {
    /// The stage that dropped it.
    #[serde(flatten, skip_serializing, deserialize_with = "named::stage")]
    pub stage: Stage,
    /// What the report calls it: a custom stage by its own name, and a classifier that has one as `classify:NAME`.
    #[serde(flatten, with = "named")]
    pub stage_name: String,
    /// The rule.
    pub reason: String,
    /// What was measured or matched.
    pub detail: String,
    /// The earlier document that it repeats.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duplicate_of: Option<String>,
    /// Its file and line, and its id or URL.
    pub source: String,
    /// The start of its text.
    pub text: String,
}

impl Report {
    /// Reads a `report.json`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        serde_json::from_str(&read_text(path)?)
            .map_err(|cause| error!(Input, "{} is no curation report: {cause}", path.display()))
    }
}

/// JSON has one key, `stage`, for a stage's name, from which its kind follows.
mod named {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use serde_json::{Map, Value};

    use crate::Stage;

    pub fn serialize<S: Serializer>(name: &str, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("stage", name)])
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
        match Map::deserialize(deserializer)?.remove("stage") {
            Some(Value::String(name)) => Ok(name),
            _ => Err(Error::missing_field("stage")),
        }
    }

    pub fn stage<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Stage, D::Error> {
        deserialize(deserializer).map(|name| Stage::of_name(&name))
    }
}
