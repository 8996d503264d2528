//! What a job did, as `report.json` holds it. It has no time, host or absolute path.

mod page;
mod stats;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
pub(crate) use stats::{SAMPLES_A_RULE, Scrubber, Stats};
use tokenloom_base::files::read_text;
use tokenloom_base::{Result, error};

use crate::Stage;

const FORMAT: u32 = 1;
/// The language of a document that no stage identified.
const UNIDENTIFIED: &str = "unidentified";

/// The account of a job: `input` is `kept` plus `dropped`.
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
    /// What deserves a look, such as a rule that removed over half of a source.
    pub warnings: Vec<String>,
    /// The funnel, from reading on.
    pub stages: Vec<StageReport>,
    /// By the language that the `language` or `quality` stage found.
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
    pub stage: Stage,
    /// The documents that reached it.
    pub input: u64,
    /// Those that it let through.
    pub kept: u64,
    /// Those that it dropped.
    pub dropped: u64,
    /// The size in UTF-8 of the text that it let through.
    pub kept_bytes: u64,
    /// The documents that each of its rules dropped.
    pub reasons: BTreeMap<String, u64>,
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
    pub stage: Stage,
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

    pub(crate) fn new(
        mut stats: Stats,
        plan: &str,
        stages: &[Stage],
        scrubber: &Scrubber,
        mut warnings: Vec<String>,
    ) -> Self {
        let stages: Vec<_> = [Stage::Reading].iter().chain(stages).copied().collect();
        let place = |stage| stages.iter().position(|&other| other == stage);
        stats.samples.sort_by_key(|sample| (place(sample.stage), sample.reason.clone()));
        stats.clusters.sort_by_key(|(_, cluster)| place(cluster.stage));

        let (mut languages, mut inputs) = <(BTreeMap<_, GroupReport>, BTreeMap<_, GroupReport>)>::default();
        for (end, &count) in &stats.ends.0 {
            let language = end.language.as_deref().unwrap_or(UNIDENTIFIED);
            for group in [
                languages.entry(language.to_owned()).or_default(),
                inputs.entry(scrubber.show(&end.group)).or_default(),
            ] {
                group.input += count;
                *if end.dropped_by.is_some() { &mut group.dropped } else { &mut group.kept } += count;
                if let Some((stage, reason)) = &end.dropped_by {
                    *group.reasons.entry(format!("{stage}/{reason}")).or_default() += count;
                }
            }
        }
        for (name, group) in &inputs {
            warnings.extend(group.heavy_removal(name, |_| true));
        }
        for (code, group) in languages.iter().filter(|(code, _)| *code != UNIDENTIFIED) {
            // Dropping a whole language is what a language filter is for.
            warnings
                .extend(group.heavy_removal(&format!("the language {code}"), |stage| stage != "language"));
        }
        let is_unreadable = |reason: &str| ["bad-record", "broken-record", "damaged"].contains(&reason);
        let ends = stats
            .ends
            .0
            .iter()
            .filter(|(end, _)| end.dropped_by.as_ref().is_some_and(|rule| is_unreadable(&rule.1)));
        if let count @ 1.. = ends.map(|(_, count)| count).sum::<u64>() {
            warnings.insert(0, format!("records that could not be read, and were skipped: {count}"));
        }

        let (input, kept) = (stats.read_lengths.0.values().sum(), stats.kept_lengths.0.values().sum());
        if kept == 0 {
            warnings.insert(0, "no document was kept".into());
        }
        let mut alive = input;
        let funnel = stages.iter().map(|&stage| StageReport::new(stage, &mut alive, &stats)).collect();
        Self {
            format: FORMAT,
            plan: plan.into(),
            input,
            kept,
            dropped: inputs.values().map(|group| group.dropped).sum(),
            warnings,
            stages: funnel,
            languages,
            inputs,
            lengths: lengths(&stats),
            clusters: stats.clusters.into_iter().map(|(_, cluster)| cluster).collect(),
            samples: stats.samples,
        }
    }
}

impl GroupReport {
    /// A warning, if one rule removed over half, or else the rules of one stage together.
    fn heavy_removal(&self, name: &str, counts: fn(&str) -> bool) -> Option<String> {
        let rules = self
            .reasons
            .iter()
            .filter_map(|(rule, &count)| Some((rule.split_once('/')?.0, &rule[..], count)));
        let rules: Vec<_> = rules.filter(|rule| counts(rule.0)).collect();
        let stages = rules
            .chunk_by(|a, b| a.0 == b.0)
            .map(|rules| (rules[0].0, rules.iter().map(|rule| rule.2).sum()));
        let mut removals = rules.iter().map(|rule| (rule.1, rule.2)).chain(stages);
        let (what, count) = removals.find(|(_, count)| count * 2 > self.input)?;
        Some(format!("{what} removed over half of {name}: {count} of {} documents", self.input))
    }
}

impl StageReport {
    fn new(stage: Stage, alive: &mut u64, stats: &Stats) -> Self {
        let mut reasons = BTreeMap::new();
        for (end, count) in &stats.ends.0 {
            if let Some((_, reason)) = end.dropped_by.as_ref().filter(|rule| rule.0 == stage) {
                *reasons.entry(reason.to_string()).or_default() += count;
            }
        }
        let (input, dropped) = (*alive, reasons.values().sum());
        *alive -= dropped;
        let counts = stats.notes.0.iter().filter(|((other, _), _)| *other == stage);
        let sizes = stats
            .clusters
            .iter()
            .filter(|(_, cluster)| cluster.stage == stage)
            .map(|(_, cluster)| cluster.size);
        Self {
            stage,
            input,
            kept: *alive,
            dropped,
            kept_bytes: stats.text_bytes.0.get(&stage).copied().unwrap_or(0),
            reasons,
            counts: counts.map(|((_, name), count)| (name.to_string(), *count)).collect(),
            largest_cluster: stage.is_global().then(|| sizes.max().unwrap_or(input.min(1))),
        }
    }
}

fn lengths(stats: &Stats) -> Vec<LengthCounts> {
    let (read, kept) = (&stats.read_lengths.0, &stats.kept_lengths.0);
    let all = || read.keys().chain(kept.keys()).copied();
    let counts = |bits: u32| LengthCounts {
        min_chars: (1 << bits) / 2,
        max_chars: (1 << bits) - 1,
        input: read.get(&bits).copied().unwrap_or(0),
        kept: kept.get(&bits).copied().unwrap_or(0),
    };
    (all().min().unwrap_or(0)..=all().max().unwrap_or(0)).map(counts).collect()
}
