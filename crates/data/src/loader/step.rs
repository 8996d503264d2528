//! One step of one rank, from its positions to its rows.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use tokenloom_base::Result;
use tokenloom_tokenizer::Tokenizer;

use super::batch_plan::{BatchPlan, RowSource};
use super::history::History;
use super::sources::{Held, Sources};
use super::{RowTransform, State};
use crate::order::{Place, Progress, RankSampler, Schedule, StepRanges, StepRows, Tail};
use crate::rows::{Layout, Rows};

/// Sending costs more than a small batch does, so batches travel in runs of about this size.
/// Larger runs would push the batches in flight out of the caches.
const RUN_BYTES: u64 = 512 << 10;
pub(super) const MAX_RUN_STEPS: u64 = 64;

/// What every step of a loader has in common.
#[derive(Clone)]
pub(super) struct LoaderSpec {
    pub layout: Layout,
    pub rank: u64,
    /// As it is before any phase.
    pub sampler: RankSampler,
    pub schedule: Schedule,
    pub history: Arc<History>,
    pub allow_change: bool,
    pub skipped: StepRanges,
    /// For each source, the tokens that become padding, in order.
    pub excluded: Arc<[Vec<Range<u64>>]>,
    /// The sources that exclusions name and the job does not have.
    pub absent_sources: BTreeSet<String>,
    pub transforms: Vec<Arc<dyn RowTransform>>,
    pub tokenizer: Option<Tokenizer>,
    /// The most slots that a batch has.
    pub batch_slots: u64,
    pub max_run_steps: u64,
}

pub(super) struct Step {
    pub number: u64,
    pub epoch: u64,
    pub key: u64,
    pub rows: StepRows,
    pub after: Place,
    /// Random windows that were drawn elsewhere, which take the place of the step's own rows.
    pub window_starts: Option<Vec<i64>>,
}

/// Consecutive steps, which one worker makes.
pub(super) struct Run {
    pub spec: Arc<LoaderSpec>,
    pub steps: Vec<Step>,
    pub sources: Arc<Sources>,
    /// The sources that the epoch began with, from which a tail repeats.
    pub first_sources: Arc<Sources>,
}

impl LoaderSpec {
    /// What one slot takes in all of a batch's tensors.
    pub fn slot_bytes(&self) -> u64 {
        if self.layout.has_segments() { 32 } else { 16 }
    }

    pub fn run_steps(&self) -> usize {
        (RUN_BYTES / self.slot_bytes() / self.batch_slots).clamp(1, self.max_run_steps) as usize
    }

    pub fn state(&self, place: Place) -> State {
        State { place, history: Arc::clone(&self.history) }
    }

    /// The steps from `at` up to the start of `end_epoch`, less those that are skipped. Their keys are not set.
    pub fn steps(
        self: &Arc<Self>,
        mut at: Progress,
        end_epoch: u64,
    ) -> impl Iterator<Item = Step> + Send + use<> {
        let spec = Arc::clone(self);
        std::iter::from_fn(move || {
            loop {
                if let Some(last) = spec.skipped.end_of(at.steps) {
                    at = Some(spec.schedule.seek(at, |own| own.steps > last))
                        .filter(|own| own.steps > last)?;
                }
                let Progress { steps: number, place: Place { epoch, .. } } = at;
                let (rows, after) = (epoch < end_epoch).then(|| spec.schedule.step(at))?;
                at = after;
                if let Some(rows) = rows {
                    return Some(Step {
                        number,
                        epoch,
                        key: 0,
                        rows,
                        after: after.place,
                        window_starts: None,
                    });
                }
            }
        })
    }

    /// `steps`, each in a run with those beside it.
    pub fn in_runs<S: Iterator<Item = Result<Step>>>(
        self: &Arc<Self>,
        mut steps: S,
        sources: &Arc<Sources>,
    ) -> impl Iterator<Item = Result<Run>> + use<S> {
        let (spec, sources) = (Arc::clone(self), Arc::clone(sources));
        std::iter::from_fn(move || {
            let steps: Result<Vec<_>> = steps.by_ref().take(spec.run_steps()).collect();
            steps.map(|steps| (!steps.is_empty()).then(|| spec.run(steps, &sources))).transpose()
        })
    }

    pub fn run(self: &Arc<Self>, steps: Vec<Step>, sources: &Arc<Sources>) -> Run {
        Run {
            spec: Arc::clone(self),
            steps,
            sources: Arc::clone(sources),
            first_sources: Arc::clone(sources),
        }
    }
}

impl Run {
    /// What [`plan`](Self::plan) keeps between steps.
    pub fn held(&self) -> Vec<Held> {
        vec![Held::default(); self.sources.all.len()]
    }

    /// Chooses the rows that `rank` has in its step `index`.
    pub fn plan(self: &Arc<Self>, index: usize, rank: u64, held: &mut [Held]) -> Result<BatchPlan<'_>> {
        let (Self { spec, sources, .. }, step) = (&**self, &self.steps[index]);
        let wanted = step.rows.of_rank(rank, sources.ranks_take_turns());
        let expected = wanted.size_hint().0;
        let (mut rows, mut row_sources) = (Rows::with_capacity(expected), Vec::with_capacity(expected));
        let filler = RowSource { store: &self.first_sources.all[0].kept, source: None, key: [0; 3] };
        for &start in step.window_starts.iter().flatten() {
            rows.push_window(start as u64, spec.layout.length);
            row_sources.push(RowSource { source: Some(0), key: [step.key, start as u64, 0], ..filler });
        }
        for (position, slots) in wanted.filter(|_| step.window_starts.is_none()) {
            let mut unheld = None;
            let (found, sources) = match position.checked_sub(sources.end()) {
                None => (sources.locate(step.key, position, held)?, sources),
                Some(_) if spec.sampler.tail == Tail::Mask => (None, sources),
                Some(past_end) => {
                    unheld = Some(None);
                    (Some((0, step.key, past_end % self.first_sources.all[0].units)), &self.first_sources)
                }
            };
            let Some((source, key, position)) = found else {
                rows.end_row();
                row_sources.push(filler);
                continue;
            };
            let stretch = unheld.as_mut().unwrap_or(&mut held[source].stretch);
            sources.all[source].push(key, position, stretch, &mut rows)?;
            let key = [key, position, slots.as_ref().map_or(0, |slots| slots.start)];
            slots.into_iter().for_each(|slots| rows.keep_of_last(slots));
            row_sources.resize(
                rows.len(),
                RowSource { store: &sources.all[source].kept, source: Some(source), key },
            );
        }
        let length = step.rows.short_length().unwrap_or(spec.layout.length);
        let plan = BatchPlan {
            run: self,
            index,
            spec,
            length,
            rows,
            sources: row_sources,
            excluded: 0,
            transformed: None,
        };
        plan.without_excluded().part_pairs()
    }
}
