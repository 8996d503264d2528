//! Documents that are taken out of a run. Their slots become padding, so every other token stays where it was.

use std::ops::Range;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use tokenloom_base::{Result, error, files};

use super::BatchPlan;
use super::sources::Sources;
use crate::rows::{Piece, Rows};

/// A document to leave out: one line of what `tokenloom trace --json` prints.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Exclusion {
    /// Its source's name, or else path. A lone source needs none.
    #[serde(default)]
    pub source: Option<String>,
    /// Its number in that source's whole store, from 0.
    pub document: u64,
}

impl Exclusion {
    /// This document of that source.
    pub fn new(source: Option<&str>, document: u64) -> Self {
        Self { source: source.map(String::from), document }
    }

    /// Reads a file of JSON lines. Keys other than `source` and `document` are passed over.
    pub fn load(path: impl AsRef<Path>) -> Result<Vec<Self>> {
        let (path, text) = (path.as_ref(), files::read_text(path.as_ref())?);
        let parse = |(number, line): (u64, &str)| {
            serde_json::from_str(line).map_err(|cause| {
                if serde_json::from_str::<Value>(line).is_ok_and(|own| own.get("document") == Some(&Value::Null)) {
                    let advice = "its source does not record documents; make a store that does with `tokenloom import`";
                    return error!(Input, "{}, line {number}: {advice}", path.display());
                }
                let cause = cause.to_string().replace(" at line 1 column ", " at column ");
                error!(
                    Input,
                    "expected JSON with a `source` and a `document`, as `trace --json` prints: {cause}"
                )
                .at(format_args!("{}, line {number}", path.display()))
            })
        };
        (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).map(parse).collect()
    }
}

impl Sources {
    /// The sources that go by `name`. A path may be spelt in another way than the job spells it.
    pub fn named(&self, name: &str) -> Result<Vec<usize>> {
        let all = 0..self.names.len();
        let real = |path: &str| std::fs::canonicalize(path).ok();
        let mut found: Vec<_> = all.clone().filter(|&index| self.names[index] == name).collect();
        if found.is_empty() {
            found.extend(all.filter(|&index| real(name).is_some() && real(&self.names[index]) == real(name)));
        }
        let unknown =
            || error!(Settings, "there is no source `{name}`; the job has `{}`", self.names.join("`, `"));
        if found.is_empty() { Err(unknown()) } else { Ok(found) }
    }

    /// For each source, the tokens of `exclusions`, in order.
    pub fn tokens_of(&self, exclusions: &[Exclusion]) -> Result<Vec<Vec<Range<u64>>>> {
        let (mut tokens, mut last) = (vec![Vec::new(); self.all.len()], (None, vec![0]));
        for Exclusion { source, document } in exclusions {
            if source.is_none() && self.all.len() > 1 {
                return Err(error!(
                    Settings,
                    "document {document} is to be excluded, but of which `source`?"
                ));
            }
            if let Some(name) = source.as_ref().filter(|&name| last.0 != Some(name)) {
                last = (Some(name), self.named(name).map_err(|error| error.at("among the exclusions"))?);
            }
            for &index in &last.1 {
                let found = self.all[index].kept.kept_of_document(*document);
                tokens[index].push(
                    found.map_err(|error| error.at(format_args!("to exclude from {}", self.names[index])))?,
                );
            }
        }
        tokens.iter_mut().for_each(merge);
        Ok(tokens)
    }
}

/// Sorts `ranges`, and joins those that touch.
pub(super) fn merge(ranges: &mut Vec<Range<u64>>) {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|later, kept| {
        let touches = later.start <= kept.end;
        kept.end = if touches { kept.end.max(later.end) } else { kept.end };
        touches
    });
}

/// Those of the merged `ranges` that have any of `tokens`.
pub(super) fn overlapping(ranges: &[Range<u64>], tokens: Range<u64>) -> impl Iterator<Item = &Range<u64>> {
    let first = ranges.partition_point(|range| range.end <= tokens.start);
    ranges[first..].iter().take_while(move |range| range.start < tokens.end)
}

impl BatchPlan<'_> {
    /// Makes padding of excluded tokens, and of no target that is one.
    pub(super) fn without_excluded(mut self) -> Self {
        if self.spec.excluded.is_empty() {
            return self;
        }
        let mut rows = Rows::with_capacity(self.rows.len());
        for (row, from) in self.rows.iter().zip(&self.sources) {
            let excluded = from.source.map_or(&[][..], |source| &self.spec.excluded[source]);
            for &piece in row {
                let keep = |rows: &mut Rows, slots: Range<u64>| {
                    if !slots.is_empty() {
                        let kept = piece.slice(slots);
                        let leads_in =
                            overlapping(excluded, kept.last_target..kept.last_target + 1).next().is_some();
                        rows.push_piece(if leads_in { kept.without_last_target() } else { kept });
                    }
                };
                let mut done = 0;
                for range in overlapping(excluded, piece.start..piece.start + piece.length) {
                    let [from, to] =
                        [range.start, range.end].map(|at| at.saturating_sub(piece.start).min(piece.length));
                    keep(&mut rows, done..from);
                    rows.push_piece(Piece::padding(to - from));
                    (self.excluded, done) = (self.excluded + to - from, to);
                }
                keep(&mut rows, done..piece.length);
            }
            rows.end_row();
        }
        Self { rows, ..self }
    }
}
