//! One step of one rank, from its positions to its rows.

use std::sync::Arc;

use tokenloom_base::Result;
use tokenloom_tokenizer::Tokenizer;

use super::BatchPlan;
use super::source::{Source, Stretch};
use super::state::{Fingerprint, State};
use crate::order::{Interleave, RankSampler, StepIndices, Tail};
use crate::permute::mix;
use crate::rows::{Layout, Rows};

/// Where a mixture's one epoch ends, which no run reaches.
pub(super) const ENDLESS: u64 = 1 << 62;
/// Sending costs more than a small batch does, so batches travel in runs of about this size.
/// Larger runs would push the batches in flight out of the caches.
const RUN_BYTES: u64 = 512 << 10;
pub(super) const MAX_RUN_STEPS: u64 = 64;

/// What every step of a loader has in common.
#[derive(Clone)]
pub(super) struct LoaderSpec {
    pub layout: Layout,
    pub sampler: RankSampler,
    pub tokenizer: Option<Tokenizer>,
    pub fingerprint: Arc<Fingerprint>,
    /// The most slots that a batch has.
    pub batch_slots: u64,
    pub max_run_steps: u64,
}

/// The rows that positions refer to.
pub(super) struct Sources {
    pub all: Vec<Source>,
    pub mixture: Option<Interleave>,
    /// What reports call each source of a mixture.
    pub names: Vec<String>,
}

impl Sources {
    pub fn of(source: Source) -> Arc<Self> {
        Arc::new(Self { all: vec![source], mixture: None, names: Vec::new() })
    }

    pub fn end(&self) -> u64 {
        if self.mixture.is_some() { ENDLESS } else { self.all[0].units }
    }

    /// The source at `position`, the key of the epoch that it is in, and its own position there.
    #[inline]
    fn locate(&self, key: u64, position: u64) -> (usize, u64, u64) {
        let Some(mixture) = &self.mixture else { return (0, key, position) };
        let (source, count) = mixture.locate(position);
        let units = self.all[source].units;
        (source, mix(mix(key, source as u64), count / units), count % units)
    }
}

pub(super) struct Step {
    pub epoch: u64,
    pub key: u64,
    pub indices: StepIndices,
    pub after: State,
    /// Random windows that were drawn elsewhere, which take the place of the step's own rows.
    pub window_starts: Option<Vec<i64>>,
}

/// Consecutive steps, which one worker makes.
pub(super) struct Run {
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

    pub fn state(&self, epoch: u64, position: u64) -> State {
        State { epoch, position, fingerprint: Arc::clone(&self.fingerprint) }
    }

    /// The steps of one epoch from `position`, where it ends at `end`.
    pub fn steps(
        self: &Arc<Self>,
        epoch: u64,
        key: u64,
        mut position: u64,
        end: u64,
    ) -> impl Iterator<Item = Step> + Send + use<> {
        let spec = Arc::clone(self);
        std::iter::from_fn(move || {
            let indices = spec.sampler.step_at(position, end)?;
            position += spec.sampler.stride();
            let goes_on = spec.sampler.step_at(position, end).is_some();
            let after = if goes_on { spec.state(epoch, position) } else { spec.state(epoch + 1, 0) };
            Some(Step { epoch, key, indices, after, window_starts: None })
        })
    }

    /// Chooses the rows of `step`. `held` has a place for each source, and lasts as long as the run.
    pub fn plan<'a>(
        &'a self,
        run: &'a Run,
        step: &'a Step,
        held: &mut [Option<Arc<Stretch>>],
    ) -> Result<BatchPlan<'a>> {
        let positions = self.sampler.positions(step.indices);
        let expected = positions.size_hint().0;
        let (mut rows, mut stores) = (Rows::with_capacity(expected), Vec::with_capacity(expected));
        for &start in step.window_starts.iter().flatten() {
            rows.push_window(start as u64, self.layout.length);
            stores.push(&run.sources.all[0].kept);
        }
        for position in positions.filter(|_| step.window_starts.is_none()) {
            let source = match position.checked_sub(run.sources.end()) {
                None => {
                    let (source, key, position) = run.sources.locate(step.key, position);
                    run.sources.all[source].push(key, position, &mut held[source], &mut rows)?;
                    &run.sources.all[source]
                }
                Some(past_end) => {
                    let source = &run.first_sources.all[0];
                    match self.sampler.tail {
                        Tail::Mask => rows.end_row(),
                        _ => source.push(step.key, past_end % source.units, &mut None, &mut rows)?,
                    }
                    source
                }
            };
            stores.resize(rows.len(), &source.kept);
        }
        let (layout, tokenizer) = (&self.layout, self.tokenizer.as_ref());
        BatchPlan { layout, rows, stores, tokenizer, epoch: step.epoch, state: &step.after }.part_pairs()
    }
}
