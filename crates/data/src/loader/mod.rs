//! Batches, made by worker threads and delivered in order on a bounded channel.
//!
//! A batch is a function of the data, the settings, the seed, the position and the rank. Workers,
//! prefetch and timing never change it.

mod batch;
mod batch_plan;
mod batches;
mod builder;
mod by_shard;
mod change;
mod dataset;
mod exclude;
mod fill;
mod fim;
mod fingerprint;
mod global_rng;
mod history;
mod overlong;
mod pieces;
mod plan_report;
mod pool;
mod preference;
mod read_ahead;
mod report;
mod source;
mod sources;
mod state;
mod step;
mod stream;
mod trace;
mod transform;
mod validation;

use std::ops::Range;
use std::sync::Arc;

pub use batch::{Batch, BatchInfo, IGNORE_INDEX};
pub use batch_plan::{BatchPlan, Buffers};
pub use batches::Batches;
use batches::{Stage, Work};
pub use builder::LoaderBuilder;
pub use change::Followed;
pub use dataset::Dataset;
pub use exclude::Exclusion;
use fill::Mapped;
pub use fill::{BatchInBlock, Fill};
pub use fim::Fim;
pub use global_rng::GlobalRng;
pub use pieces::BatchPiece;
pub use plan_report::{PhasePlan, SourcePlan};
pub use pool::{Block, Pool};
pub use preference::{Pair, Segment};
use read_ahead::ReadAhead;
pub use report::{SourceReport, TailReport};
use source::Shuffling;
use sources::Sources;
pub use state::State;
use step::{LoaderSpec, Run, Step};
use tokenloom_base::pipeline::WorkerOptions;
use tokenloom_base::{Result, ensure};
use tokenloom_tokenizer::Tokenizer;
pub use trace::{Trace, TracedPiece};
pub use transform::{Row, RowRng, RowTransform};

use crate::Store;
use crate::order::{Place, Progress};
use crate::rows::Layout;

/// A source of batches of type `T`. It is cheap to clone, and starts threads only while it is iterated.
///
/// ```
/// # use tokenloom_data::{Layout, Loader, Store};
/// let store = Store::from_documents([[1, 2, 3, 4, 5, 6, 7]]);
/// let loader = Loader::builder(Layout::blocks(3)).batch_size(2).shuffle(false).build(store)?;
/// for batch in loader.epoch(0) {
///     assert_eq!(batch?.targets, [2, 3, 4, 5, 6, 7]);
/// }
/// # Ok::<(), tokenloom_data::Error>(())
/// ```
pub struct Loader<T = Batch> {
    feed: Feed,
    spec: Arc<LoaderSpec>,
    shuffling: Shuffling,
    worker_options: WorkerOptions,
    stage: Stage<T>,
    /// Whether a user's function has had the batches, which then cannot be written straight from the store.
    is_mapped: bool,
}

#[derive(Clone)]
enum Feed {
    Stored(Arc<Sources>),
    Stream(Arc<stream::Stream>),
}

impl Loader {
    /// The settings of a loader with this layout.
    pub fn builder(layout: Layout) -> LoaderBuilder {
        LoaderBuilder::new(layout)
    }

    fn new(feed: Feed, spec: LoaderSpec, shuffling: Shuffling, worker_options: WorkerOptions) -> Self {
        let stage = Stage::Workers(Arc::new(|plan| plan.to_batch()));
        Self { feed, spec: Arc::new(spec), shuffling, worker_options, stage, is_mapped: false }
    }

    /// The same loader, whose workers write each batch with `fill`, into memory of its choosing.
    #[doc(hidden)]
    pub fn fill_with<U: Send + 'static>(
        &self,
        fill: impl Fn(&dyn Fill) -> Result<U> + Send + Sync + 'static,
    ) -> Loader<U> {
        match self.is_mapped {
            true => self.map(move |batch| fill(&Mapped::new(batch)?)),
            false => self.with_stage(Stage::Workers(Arc::new(move |plan| fill(plan)))),
        }
    }
}

impl<T> Clone for Loader<T> {
    fn clone(&self) -> Self {
        self.with_stage(self.stage.clone())
    }
}

impl<T> std::fmt::Debug for Loader<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Loader").field("layout", &self.spec.layout).finish_non_exhaustive()
    }
}

impl<T> Loader<T> {
    fn with_stage<U>(&self, stage: Stage<U>) -> Loader<U> {
        Loader {
            feed: self.feed.clone(),
            spec: Arc::clone(&self.spec),
            shuffling: self.shuffling,
            worker_options: self.worker_options,
            stage,
            is_mapped: self.is_mapped,
        }
    }

    /// The same loader, whose workers send each batch by itself, however small. That bounds their number in
    /// flight, for memory that is costly to allocate.
    #[doc(hidden)]
    pub fn batch_by_batch(&self) -> Self {
        Self { spec: Arc::new(LoaderSpec { max_run_steps: 1, ..(*self.spec).clone() }), ..self.clone() }
    }

    /// The most batches that the workers hold at once, the one that is being asked for included.
    #[doc(hidden)]
    pub fn batches_in_flight(&self) -> usize {
        (self.worker_options.capacity() + 1) * self.spec.run_steps()
    }

    /// A size of [`BatchInBlock`] that is enough for any of its batches.
    #[doc(hidden)]
    pub fn block_slots(&self) -> usize {
        BatchInBlock::slots_for(self.spec.batch_slots as usize, self.layout().has_segments())
    }

    /// How rows are cut.
    pub fn layout(&self) -> Layout {
        self.spec.layout
    }

    /// The rows in a full batch, on each rank and before any phase. Under a token budget it is 1.
    pub fn batch_size(&self) -> u64 {
        self.spec.sampler.batch_size
    }

    /// The tokenizer that made the ids, if it is known.
    pub fn tokenizer(&self) -> Option<&Tokenizer> {
        self.spec.tokenizer.as_ref()
    }

    /// The store, or the stores of a mixture. A stream has none.
    pub fn stores(&self) -> impl Iterator<Item = &Store> {
        self.sources().into_iter().flat_map(|sources| &sources.all).map(|source| &source.store)
    }

    /// The batches in an epoch, which is the same on every rank. A mixture or a stream has no such number, and
    /// neither has a loader with phases or skipped steps.
    pub fn batches_per_epoch(&self) -> Option<u64> {
        let LoaderSpec { sampler, schedule, skipped, .. } = &*self.spec;
        schedule
            .epoch_rows
            .filter(|_| schedule.shapes.len() == 1 && skipped.is_empty())
            .map(|rows| sampler.steps(rows))
    }

    /// Whether it is one endless epoch of weighted sources.
    pub fn is_mixture(&self) -> bool {
        self.sources().is_some_and(|sources| sources.mixture.is_some())
    }

    /// The state before the first batch.
    pub fn initial_state(&self) -> State {
        self.spec.state(Place::default())
    }

    /// The steps that `spec` has from `at` on, each with the key of its epoch.
    fn keyed_steps(
        &self,
        spec: &Arc<LoaderSpec>,
        at: Progress,
        end_epoch: u64,
    ) -> Result<impl Iterator<Item = Result<Step>> + Send + use<T>> {
        let (shuffling, mut epoch) = (self.shuffling, at.place.epoch);
        let mut keys = shuffling.keys(epoch)?;
        let mut key = keys.next().unwrap_or(0);
        Ok(spec.steps(at, end_epoch).map(move |step| {
            if step.epoch != epoch {
                // Skipped steps may pass over whole epochs.
                if step.epoch > epoch + 1 {
                    keys = shuffling.keys(step.epoch)?;
                }
                (epoch, key) = (step.epoch, keys.next().unwrap_or(0));
            }
            Ok(Step { key, ..step })
        }))
    }

    fn sources(&self) -> Option<&Arc<Sources>> {
        match &self.feed {
            Feed::Stored(sources) => Some(sources),
            Feed::Stream(_) => None,
        }
    }
}

impl<T: Send + 'static> Loader<T> {
    /// The same loader, whose workers also pass each batch through `step`.
    pub fn map<U>(&self, step: impl Fn(T) -> Result<U> + Send + Sync + 'static) -> Loader<U> {
        Loader { is_mapped: true, ..self.with_stage(self.stage.clone().map(step)) }
    }

    /// The same loader, whose batches pass through an iterator adapter on the consumer's thread. The adapter is
    /// told whether it may take batches before they are asked for.
    #[doc(hidden)]
    pub fn adapt<U: Send + 'static, I: Iterator<Item = Result<U>> + Send + 'static>(
        &self,
        adapter: impl Fn(Batches<T>, bool) -> I + Send + Sync + 'static,
    ) -> Loader<U> {
        self.with_stage(self.stage.clone().adapt(adapter))
    }

    /// The batches of one epoch, counted from 0. A mixture has only epoch 0, which never ends.
    pub fn epoch(&self, epoch: u64) -> Batches<T> {
        self.epochs(epoch..epoch.saturating_add(1))
    }

    /// The batches of these epochs, with no pause between them. `0..u64::MAX` goes on for ever.
    pub fn epochs(&self, epochs: Range<u64>) -> Batches<T> {
        self.start_at(Place::start_of(epochs.start), epochs.end)
    }

    /// The rest of the epoch that `state` stands in. None of the tokens before it are read.
    pub fn resume(&self, state: &State) -> Result<Batches<T>> {
        self.resume_until(state, state.epoch().saturating_add(1))
    }

    /// The batches from `state` up to the start of epoch `end_epoch`. A run that has become a mixture has no end.
    pub fn resume_until(&self, state: &State, end_epoch: u64) -> Result<Batches<T>> {
        let Followed { loader, state: followed, .. } = self.follow(state)?;
        let becomes_mixture = followed.epoch() < state.epoch();
        Ok(loader.start_at(followed.place, if becomes_mixture { 1 } else { end_epoch }))
    }

    fn start_at(&self, place: Place, end_epoch: u64) -> Batches<T> {
        let sources = match &self.feed {
            Feed::Stored(sources) => sources,
            Feed::Stream(stream) => {
                return self.start(stream::runs(stream, &self.spec, place.epoch..end_epoch));
            }
        };
        let start = || {
            let (epoch, is_mixture) = (place.epoch, sources.mixture.is_some());
            ensure!(
                !is_mixture || epoch == 0,
                Settings,
                "a mixture is one endless epoch, and has no epoch {epoch}"
            );
            let at = Progress { place, ..self.spec.history.progress_at(place).unwrap_or_default() };
            let end_epoch = if is_mixture { end_epoch.min(1) } else { end_epoch };
            let runs = self.spec.in_runs(self.keyed_steps(&self.spec, at, end_epoch)?, sources);
            Ok(self.start(self.reading_ahead(runs, sources, end_epoch)?))
        };
        Batches::or_error(start())
    }

    /// The same runs, for which the shards of any remote store are fetched in time.
    fn reading_ahead<R: Iterator<Item = Result<Run>>>(
        &self,
        runs: R,
        sources: &Sources,
        end_epoch: u64,
    ) -> Result<impl Iterator<Item = Result<Run>> + use<R, T>> {
        let mut ahead = (sources.all.iter().any(|source| source.store.is_remote()))
            .then(|| ReadAhead::new(sources, &self.spec, self.worker_options.capacity() + 1, end_epoch))
            .transpose()?;
        Ok(runs.map(move |run| {
            let run = run?;
            ahead.iter_mut().try_for_each(|ahead| ahead.follow(&run)).map(|()| run)
        }))
    }

    fn start(&self, runs: impl Iterator<Item = Result<Run>> + Send + 'static) -> Batches<T> {
        self.stage.start(Work {
            worker_options: self.worker_options,
            runs: Box::new(runs),
            may_prefetch: true,
        })
    }
}
