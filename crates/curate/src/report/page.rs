//! A report as one page. All text goes through the data crate's escaping elements.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tokenloom_base::html::{bar_chart, element, grouped, page, table};

use super::{GroupReport, LengthCounts, Report, Sample, StageReport};
use crate::text::excerpt;

/// A longer table or list is cut here. `report.json` has all of it.
const MAX_ROWS: usize = 100;
const STYLE: &str = ".warnings{border-left:4px solid #e0760b;background:var(--shade);padding:.2rem 1rem}\
    .warnings p{margin:.4rem 0}.pair{display:flex;flex-wrap:wrap;gap:0 1rem}.pair>*{flex:1 1 24rem;min-width:0}\
    details{margin:.4rem 0}summary{cursor:pointer}details p{margin:.8rem 0 0;color:var(--faint)}td{overflow-wrap:break-word;max-width:40rem}\
    td:first-child{white-space:nowrap}";

fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", part as f64 * 100.0 / whole.max(1) as f64)
}

/// A size, unless it was not counted.
fn bytes(size: Option<u64>) -> String {
    size.map(grouped).unwrap_or_default()
}

fn percent_of_bytes(part: Option<u64>, whole: Option<u64>) -> String {
    part.zip(whole).map(|(part, whole)| percent(part, whole)).unwrap_or_default()
}

fn listed<'a>(counts: impl Iterator<Item = (&'a String, &'a u64)>) -> String {
    counts.map(|(name, count)| format!("{name} {}", grouped(*count))).collect::<Vec<_>>().join(", ")
}

fn left_out(count: usize) -> String {
    let more = count.saturating_sub(MAX_ROWS);
    if more > 0 { element("p", &format!("{more} more are in report.json.")) } else { String::new() }
}

fn section(title: &str, content: String, is_empty: bool) -> String {
    element("h2", title) + &if is_empty { element("p", "None.") } else { content }
}

impl Report {
    /// The report as a page that needs no other file, and runs no script.
    pub fn to_html(&self) -> String {
        let [input, kept, dropped] = [self.input, self.kept, self.dropped].map(grouped);
        let share = percent(self.kept, self.input);
        let mut body =
            element("p", &format!("Of {input} documents, {kept} were kept ({share}) and {dropped} dropped."));
        if self.input_bytes.is_some() {
            let [input, kept, dropped] = [self.input_bytes, self.kept_bytes, self.dropped_bytes].map(bytes);
            let share = percent_of_bytes(self.kept_bytes, self.input_bytes);
            body += &element(
                "p",
                &format!("Of {input} bytes of text, {kept} were kept ({share}) and {dropped} dropped."),
            );
        }
        if !self.warnings.is_empty() {
            let lines = self
                .warnings
                .iter()
                .take(MAX_ROWS)
                .map(|warning| element("p", &format!("Warning: {warning}")));
            body += &format!(
                "<div class=\"warnings\">{}{}</div>",
                lines.collect::<String>(),
                left_out(self.warnings.len())
            );
        }
        let histograms = [
            self.histogram("As read", |counts| counts.input),
            self.histogram("As kept", |counts| counts.kept),
        ];
        let sections = [
            section("Funnel", self.funnel(), false),
            section("Removal by rule", self.rules(), self.dropped == 0),
            section("Removal by language", groups("language", &self.languages), false),
            section("Removal by input", groups("input", &self.inputs), false),
            section(
                "Lengths in characters",
                format!("<div class=\"pair\">{}</div>", histograms.concat()),
                false,
            ),
            section("Largest duplicate clusters", self.clusters(), self.clusters.is_empty()),
            section("Sample rejects", self.samples(), self.samples.is_empty()),
        ];
        page("Curation report", STYLE, &(body + &sections.concat()))
    }

    fn funnel(&self) -> String {
        let chart = |title: &str, input: Option<u64>, left: fn(&StageReport) -> u64| {
            let after = self.stages.iter().map(|stage| (format!("after {}", stage.stage_name), left(stage)));
            let bars: Vec<_> = input.map(|input| ("input".into(), input)).into_iter().chain(after).collect();
            format!("<div>{}{}</div>", element("h3", title), bar_chart(title, &bars))
        };
        let charts = chart("Documents left after each stage", Some(self.input), |stage| stage.kept)
            + &chart("Bytes left after each stage", self.input_bytes, |stage| stage.kept_bytes);
        let rows = self.stages.iter().map(|stage| {
            let [input, dropped, kept, kept_bytes] =
                [stage.input, stage.dropped, stage.kept, stage.kept_bytes].map(grouped);
            let largest = stage.largest_cluster.map(|size| ("largest cluster".to_owned(), size));
            let counts = listed(stage.counts.iter().chain(largest.iter().map(|(name, size)| (name, size))));
            vec![
                stage.stage_name.clone(),
                input,
                dropped,
                percent(stage.dropped, stage.input),
                kept,
                bytes(stage.dropped_bytes),
                percent_of_bytes(stage.dropped_bytes, stage.input_bytes),
                kept_bytes,
                counts,
            ]
        });
        let headings =
            ["stage", "in", "dropped", "share", "out", "bytes dropped", "share", "bytes out", "also counted"];
        format!("<div class=\"pair\">{charts}</div>") + &table(&headings, &rows.collect::<Vec<_>>())
    }

    fn rules(&self) -> String {
        let mut rules: Vec<_> = self
            .stages
            .iter()
            .flat_map(|stage| stage.reasons.iter().map(move |rule| (stage, rule)))
            .collect();
        rules.sort_by_key(|(_, (_, count))| Reverse(**count));
        let rows = rules.into_iter().map(|(stage, (reason, &count))| {
            let size = stage.reason_bytes.get(reason).copied();
            vec![
                stage.stage_name.clone(),
                reason.clone(),
                grouped(count),
                percent(count, stage.input),
                percent(count, self.input),
                bytes(size),
                percent_of_bytes(size, self.input_bytes),
            ]
        });
        let headings = ["stage", "rule", "dropped", "of the stage's input", "of all", "bytes", "of all"];
        table(&headings, &rows.collect::<Vec<_>>())
    }

    fn histogram(&self, title: &str, count: fn(&LengthCounts) -> u64) -> String {
        let label = |counts: &LengthCounts| match counts.max_chars {
            0 | 1 => counts.max_chars.to_string(),
            most => format!("{} to {}", grouped(counts.min_chars), grouped(most)),
        };
        let bars: Vec<_> = self.lengths.iter().map(|counts| (label(counts), count(counts))).collect();
        format!("<div>{}{}</div>", element("h3", title), bar_chart(title, &bars))
    }

    fn clusters(&self) -> String {
        let rows = self.clusters.iter().map(|cluster| {
            vec![
                cluster.stage.to_string(),
                grouped(cluster.size),
                cluster.first.clone(),
                excerpt(&cluster.text, 120),
            ]
        });
        table(&["stage", "documents", "first copy", "text"], &rows.collect::<Vec<_>>())
    }

    fn samples(&self) -> String {
        let one = |Sample { source, detail, duplicate_of, text, .. }: &Sample| {
            let copy = duplicate_of.as_ref().map(|first| format!("; it repeats {first}")).unwrap_or_default();
            element("p", &format!("{source}: {detail}{copy}"))
                + &if text.is_empty() { String::new() } else { element("pre", text) }
        };
        let rules = self.samples.chunk_by(|a, b| a.stage_name == b.stage_name && a.reason == b.reason).map(
            |samples| {
                let summary = element("summary", &format!("{}/{}", samples[0].stage_name, samples[0].reason));
                format!("<details>{summary}{}</details>\n", samples.iter().map(one).collect::<String>())
            },
        );
        rules.collect()
    }
}

fn groups(kind: &str, groups: &BTreeMap<String, GroupReport>) -> String {
    let mut largest: Vec<_> = groups.iter().collect();
    largest.sort_by_key(|(_, group)| Reverse(group.input));
    let rows = largest.into_iter().take(MAX_ROWS).map(|(name, group)| {
        let mut rules: Vec<_> = group.reasons.iter().collect();
        rules.sort_by_key(|(_, count)| Reverse(**count));
        let [input, kept, dropped] = [group.input, group.kept, group.dropped].map(grouped);
        vec![
            name.clone(),
            input,
            kept,
            dropped,
            percent(group.dropped, group.input),
            bytes(group.input_bytes),
            bytes(group.kept_bytes),
            percent_of_bytes(group.kept_bytes, group.input_bytes),
            listed(rules.into_iter().take(3)),
        ]
    });
    let headings = [kind, "in", "kept", "dropped", "share", "bytes in", "bytes kept", "share", "chief rules"];
    table(&headings, &rows.collect::<Vec<_>>()) + &left_out(groups.len())
}
