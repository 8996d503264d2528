//! What a run will take of each source, phase by phase. It is arithmetic, and reads no token.

use serde::Serialize;
use tokenloom_base::{Result, error};

use super::{Followed, Loader, State};
use crate::order::{ENDLESS, Progress};

/// One phase of a run, or the part of it that lies ahead. Tokens are slots, over all ranks.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PhasePlan {
    /// The tokens before it.
    pub from_tokens: u64,
    /// The tokens before the next, unless it has no end.
    pub to_tokens: Option<u64>,
    /// The first step that starts in it.
    pub from_step: u64,
    /// The slots in a row, or under a token budget in a whole batch.
    pub length: u64,
    /// The rows in a batch, on each rank.
    pub batch_size: u64,
    /// What each source gives.
    pub sources: Vec<SourcePlan>,
}

/// What one source gives in one phase.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SourcePlan {
    /// Its name, or else its path.
    pub name: String,
    /// Its share of the rows.
    pub weight: f64,
    /// Its tokens in this phase, unless that has no end.
    pub tokens: Option<u64>,
    /// How often the run has gone through it by the phase's end.
    pub passes: Option<f64>,
    /// The run's tokens before the first row of its second pass, if that lies in this phase.
    pub repeats_from_tokens: Option<u64>,
    /// The step that has that row.
    pub repeats_from_step: Option<u64>,
}

impl<T> Loader<T> {
    /// The phases from `state` on, for so many batches or up to the start of that epoch, or else without end.
    pub fn plan(&self, state: &State, steps: Option<u64>, epochs: Option<u64>) -> Result<Vec<PhasePlan>> {
        let Followed { loader, state, .. } = self.follow(state)?;
        let (spec, history, sources) =
            (&loader.spec, &state.history, loader.sources().expect("it was followed"));
        let (schedule, slots) = (&spec.schedule, spec.schedule.row_slots);
        let timeline = history.timeline().ok_or_else(|| error!(State, "the state has no history"))?;
        let at = Progress { steps: state.steps().unwrap_or(0), place: state.place };
        let first_past = |tokens: u64| schedule.seek(at, |own| schedule.tokens_at(own.place) >= tokens).steps;

        let end_step = steps.map(|steps| spec.skipped.after_others(at.steps, steps));
        let end_epoch = epochs.filter(|_| sources.mixture.is_none());
        let is_end = |own: Progress| {
            end_step.is_some_and(|end| own.steps >= end)
                || end_epoch.is_some_and(|end| own.place.epoch >= end)
        };
        let end = end_step.or(end_epoch).map(|_| schedule.tokens_at(schedule.seek(at, is_end).place));
        let start = schedule.tokens_at(at.place);
        let phases = history.fingerprint.get("phases").and_then(|phases| phases.as_array());
        let later = phases.into_iter().flatten().filter_map(|phase| phase["from_tokens"].as_u64());
        let starts: Vec<_> = [start]
            .into_iter()
            .chain(later.filter(|&from| from > start && end.is_none_or(|end| from < end)))
            .collect();

        let rows = |tokens: u64| tokens.div_ceil(slots).min(ENDLESS);
        let numbers = history.last().mixing.as_ref().map_or(&[0][..], |mixing| &mixing.sources);
        let phase = |(&from_tokens, to_tokens): (&u64, Option<u64>)| {
            let (from, to) = (rows(from_tokens), to_tokens.map(rows));
            let source =
                |((&number, name), source): ((&usize, &String), &std::sync::Arc<super::source::Source>)| {
                    let taken = |position: u64| timeline.taken(position)[number];
                    let repeats = first_where(from..to.unwrap_or(u64::MAX / slots).min(ENDLESS), |own| {
                        taken(own + 1) > source.units
                    });
                    let repeats = repeats.filter(|&own| taken(own) == source.units).map(|own| own * slots);
                    SourcePlan {
                        name: name.clone(),
                        weight: timeline.share(number, from),
                        tokens: to.map(|to| (taken(to) - taken(from)).saturating_mul(slots)),
                        passes: to.map(|to| taken(to) as f64 / source.units as f64),
                        repeats_from_tokens: repeats,
                        repeats_from_step: repeats.map(|tokens| first_past(tokens + 1).saturating_sub(1)),
                    }
                };
            let (shape, _) = schedule.shape_at(from_tokens);
            PhasePlan {
                from_tokens,
                to_tokens,
                from_step: first_past(from_tokens),
                length: shape.length / spec.layout.rows_per_unit(),
                batch_size: shape.batch_size,
                sources: numbers.iter().zip(&sources.names).zip(&sources.all).map(source).collect(),
            }
        };
        Ok(starts.iter().zip(starts.iter().skip(1).map(|&next| Some(next)).chain([end])).map(phase).collect())
    }
}

/// The first of `range` where `holds`, as it does ever after.
fn first_where(range: std::ops::Range<u64>, holds: impl Fn(u64) -> bool) -> Option<u64> {
    let (mut low, mut high) = (range.start, range.end);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if holds(middle) { (low, middle) } else { (middle + 1, high) };
    }
    (low < range.end).then_some(low)
}
