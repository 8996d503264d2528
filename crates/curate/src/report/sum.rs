//! A job's counts, summed into its report.

use std::collections::BTreeMap;

use super::stats::{End, Tally};
use super::{GroupReport, LengthCounts, Report, Scrubber, StageReport, Stats};
use crate::Stage;

const FORMAT: u32 = 1;
/// The language of a document that no stage identified.
const UNIDENTIFIED: &str = "unidentified";

/// What became of some documents.
#[derive(Default)]
struct Sum {
    kept: Tally,
    dropped: Tally,
    /// By the stage's name and the rule's.
    rules: BTreeMap<(String, String), Tally>,
}

impl Sum {
    fn add(&mut self, end: &End, tally: Tally) {
        let Some((stage, reason)) = &end.dropped_by else { return self.kept += tally };
        self.dropped += tally;
        *self.rules.entry((stage.to_string(), reason.to_string())).or_default() += tally;
    }

    fn report(&self, has_bytes: bool) -> GroupReport {
        let Self { kept, dropped, rules } = self;
        let reasons =
            rules.iter().map(|((stage, reason), tally)| (format!("{stage}/{reason}"), tally.documents));
        GroupReport {
            input: kept.documents + dropped.documents,
            kept: kept.documents,
            dropped: dropped.documents,
            input_bytes: has_bytes.then_some(kept.read_bytes + dropped.read_bytes),
            kept_bytes: has_bytes.then_some(kept.end_bytes),
            dropped_bytes: has_bytes.then_some(dropped.end_bytes),
            reasons: reasons.collect(),
        }
    }

    /// A warning, if one rule removed over half of the documents, or else the rules of one stage together.
    fn heavy_removal(&self, name: &str, counts: impl Fn(&str) -> bool) -> Option<String> {
        let rules = || self.rules.iter().filter(|((stage, _), _)| counts(stage));
        let mut stages = BTreeMap::<_, u64>::new();
        rules().for_each(|((stage, _), tally)| *stages.entry(stage.clone()).or_default() += tally.documents);
        let rules = rules().map(|((stage, reason), tally)| (format!("{stage}/{reason}"), tally.documents));
        let input = self.kept.documents + self.dropped.documents;
        let (what, count) = rules.chain(stages).find(|(_, count)| count * 2 > input)?;
        Some(format!("{what} removed over half of {name}: {count} of {input} documents"))
    }
}

impl Report {
    /// `stages` are the names of all, from reading on. Those in `by_language` may well drop a whole language.
    pub(crate) fn new(
        mut stats: Stats,
        plan: &str,
        (stages, by_language): (&[&str], &[String]),
        scrubber: &Scrubber,
        mut warnings: Vec<String>,
    ) -> Self {
        let place = |name: &str| stages.iter().position(|&other| other == name);
        stats.samples.sort_by_key(|sample| (place(&sample.stage_name), sample.reason.clone()));
        stats.clusters.sort_by_key(|(_, cluster)| place(cluster.stage.name()));

        let (mut all, mut languages, mut inputs) = <(Sum, BTreeMap<_, Sum>, BTreeMap<_, Sum>)>::default();
        for (end, &tally) in &stats.ends.0 {
            all.add(end, tally);
            languages
                .entry(end.language.as_deref().unwrap_or(UNIDENTIFIED).to_owned())
                .or_default()
                .add(end, tally);
            inputs.entry(scrubber.show(&end.group)).or_default().add(end, tally);
        }
        warnings.extend(inputs.iter().filter_map(|(name, sum)| sum.heavy_removal(name, |_| true)));
        for (code, sum) in languages.iter().filter(|(code, _)| *code != UNIDENTIFIED) {
            let counts = |stage: &str| !by_language.iter().any(|other| other == stage);
            warnings.extend(sum.heavy_removal(&format!("the language {code}"), counts));
        }
        let unreadable = all.rules.iter().filter(|((stage, reason), _)| {
            Stage::of_name(stage) != Stage::Custom
                && ["bad-record", "broken-record", "damaged"].contains(&&reason[..])
        });
        if let count @ 1.. = unreadable.map(|(_, tally)| tally.documents).sum::<u64>() {
            warnings.insert(0, format!("records that could not be read, and were skipped: {count}"));
        }
        if all.kept.documents == 0 {
            warnings.insert(0, "no document was kept".into());
        }

        let has_bytes = !(all.kept.is_partial || all.dropped.is_partial);
        let reports = |sums: BTreeMap<_, Sum>| {
            sums.into_iter().map(|(name, sum)| (name, sum.report(has_bytes))).collect()
        };
        let GroupReport { kept, dropped, input_bytes, kept_bytes, dropped_bytes, .. } = all.report(has_bytes);
        let input = stats.read_lengths.0.values().sum();
        let mut left = (input, input_bytes);
        let funnel = stages.iter().map(|name| {
            let stage = StageReport::new(name, left, &all, &stats);
            left = (stage.kept, has_bytes.then_some(stage.kept_bytes));
            stage
        });
        Self {
            format: FORMAT,
            plan: plan.into(),
            input,
            kept,
            dropped,
            input_bytes,
            kept_bytes,
            dropped_bytes,
            warnings,
            stages: funnel.collect(),
            languages: reports(languages),
            inputs: reports(inputs),
            lengths: lengths(&stats),
            clusters: stats.clusters.into_iter().map(|(_, cluster)| cluster).collect(),
            samples: stats.samples,
        }
    }
}

impl StageReport {
    fn new(name: &str, (input, input_bytes): (u64, Option<u64>), all: &Sum, stats: &Stats) -> Self {
        let by_reason = |measure: fn(&Tally) -> u64| -> BTreeMap<_, _> {
            let rules = all.rules.iter().filter(|((stage, _), _)| stage == name);
            rules.map(|((_, reason), tally)| (reason.clone(), measure(tally))).collect()
        };
        let (stage, reasons) = (Stage::of_name(name), by_reason(|tally| tally.documents));
        let reason_bytes = input_bytes.map(|_| by_reason(|tally| tally.end_bytes));
        let dropped = reasons.values().sum();
        let counts = stats.notes.0.iter().filter(|((other, _), _)| other == name);
        let clusters = stats.clusters.iter().filter(|(_, cluster)| cluster.stage == stage);
        let largest = clusters.map(|(_, cluster)| cluster.size).max().unwrap_or(input.min(1));
        Self {
            stage,
            stage_name: name.into(),
            input,
            kept: input - dropped,
            dropped,
            input_bytes,
            kept_bytes: stats.text_bytes.0.get(name).copied().unwrap_or(0),
            dropped_bytes: reason_bytes.as_ref().map(|bytes| bytes.values().sum()),
            reasons,
            reason_bytes: reason_bytes.unwrap_or_default(),
            counts: counts.map(|((_, name), count)| (name.to_string(), *count)).collect(),
            largest_cluster: stage.is_global().then_some(largest),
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
