//! Batches, made by worker threads and delivered in order on a bounded channel.
//!
//! A batch is a function of the data, the settings, the seed, the position and the rank. Workers,
//! prefetch and timing never change it.

mod batch;
mod batch_plan;
mod batches;
mod builder;
mod dataset;
mod fill;
mod global_rng;
mod overlong;
mod pool;
mod preference;
mod report;
mod source;
mod state;
mod step;
mod stream;

use std::ops::Range;
use std::sync::Arc;

pub use batch::{Batch, BatchInfo, IGNORE_INDEX};
pub use batch_plan::{BatchPlan, Buffers};
pub use batches::Batches;
use batches::{Stage, Work};
pub use builder::LoaderBuilder;
pub use dataset::Dataset;
use fill::Mapped;
pub use fill::{BatchInBlock, Fill};
pub use global_rng::GlobalRng;
pub use pool::{Block, Pool};
pub use preference::{Pair, Segment};
pub use report::{SourceReport, TailReport};
use source::Shuffling;
pub use state::State;
use step::{LoaderSpec, Run, Sources, Step};
use tokenloom_base::pipeline::WorkerOptions;
use tokenloom_base::{Result, ensure, error};
use tokenloom_tokenizer::Tokenizer;

use crate::Store;
use crate::order::Order;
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

    /// The tokenizer that made the ids, if it is known.
    pub fn tokenizer(&self) -> Option<&Tokenizer> {
        self.spec.tokenizer.as_ref()
    }

    /// The store, or the stores of a mixture. A stream has none.
    pub fn stores(&self) -> impl Iterator<Item = &Store> {
        self.sources().into_iter().flat_map(|sources| &sources.all).map(|source| &source.store)
    }

    /// The batches in an epoch, which is the same on every rank. A mixture or a stream has no such number.
    pub fn batches_per_epoch(&self) -> Option<u64> {
        self.sources()
            .filter(|sources| sources.mixture.is_none())
            .map(|sources| self.spec.sampler.steps(sources.end()))
    }

    /// The state before the first batch.
    pub fn initial_state(&self) -> State {
        self.spec.state(0, 0)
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
        self.start_at(epochs, 0)
    }

    /// The rest of the epoch that `state` stands in. None of the tokens before it are read.
    pub fn resume(&self, state: &State) -> Result<Batches<T>> {
        self.resume_until(state, state.epoch.saturating_add(1))
    }

    /// The batches from `state` up to the start of epoch `end_epoch`.
    pub fn resume_until(&self, state: &State, end_epoch: u64) -> Result<Batches<T>> {
        let no_store =
            || error!(State, "a stream cannot resume; make a store with `tokenloom prepare`, and load that");
        let end = self.sources().ok_or_else(no_store)?.end();
        state.check_against(&self.spec.fingerprint, end)?;
        Ok(self.start_at(state.epoch..end_epoch, state.position))
    }

    fn start_at(&self, epochs: Range<u64>, mut position: u64) -> Batches<T> {
        let spec = Arc::clone(&self.spec);
        let sources = match &self.feed {
            Feed::Stored(sources) => Arc::clone(sources),
            Feed::Stream(stream) => return self.start(spec, stream::runs(stream, &self.spec, epochs)),
        };
        let start = || {
            let (Shuffling { seed, rows, .. }, first, end) = (self.shuffling, epochs.start, sources.end());
            ensure!(
                sources.mixture.is_none() || first == 0,
                Settings,
                "a mixture is one endless epoch, and has no epoch {first}"
            );
            let steps = epochs
                .zip(rows.unwrap_or(Order::Feistel).keys(seed, first)?)
                .flat_map(move |(epoch, key)| spec.steps(epoch, key, std::mem::take(&mut position), end));
            Ok(self.start(Arc::clone(&self.spec), in_runs(steps, &self.spec, sources)))
        };
        Batches::or_error(start())
    }

    fn start(
        &self,
        spec: Arc<LoaderSpec>,
        runs: impl Iterator<Item = Result<Run>> + Send + 'static,
    ) -> Batches<T> {
        self.stage.start(Work {
            worker_options: self.worker_options,
            spec,
            runs: Box::new(runs),
            may_prefetch: true,
        })
    }
}

fn in_runs<S: Iterator<Item = Step>>(
    mut steps: S,
    spec: &LoaderSpec,
    sources: Arc<Sources>,
) -> impl Iterator<Item = Result<Run>> + use<S> {
    let run_steps = spec.run_steps();
    std::iter::from_fn(move || {
        let steps: Vec<_> = steps.by_ref().take(run_steps).collect();
        (!steps.is_empty())
            .then(|| Ok(Run { steps, sources: Arc::clone(&sources), first_sources: Arc::clone(&sources) }))
    })
}
