//! A loader's settings, and their checks.

mod build;

use std::marker::PhantomData;
use std::ops::RangeInclusive;

use tokenloom_base::machine::{MAX_WORKERS, available_workers};
use tokenloom_base::pipeline::WorkerOptions;
use tokenloom_base::{DEFAULT_SEED, Result, ensure, error};

pub(super) use self::build::check_has_batches;
use super::{Exclusion, Fim, Loader};
use crate::order::{Chunking, Order, Phase, RankSampler, Sampling, StepRanges, Tail};
use crate::rows::{Layout, LayoutKind};

/// The settings of a [`Loader`]. `L` is what it builds, so that a crate can wrap the loader.
#[must_use]
pub struct LoaderBuilder<L = Loader> {
    layout: Layout,
    batch_size: Option<u64>,
    shuffle: Option<bool>,
    order: Order,
    sampling: Sampling,
    lanes: Option<u64>,
    shuffle_window: Option<u64>,
    shuffle_documents: bool,
    repack: bool,
    seed: u64,
    rank: u64,
    sampler: RankSampler,
    phases: Vec<Phase>,
    allow_change: bool,
    resumes: bool,
    skipped: StepRanges,
    exclusions: Vec<Exclusion>,
    fim: Option<Fim>,
    worker_options: WorkerOptions,
    builds: PhantomData<fn() -> L>,
}

impl<L> Clone for LoaderBuilder<L> {
    fn clone(&self) -> Self {
        let (phases, skipped, exclusions) =
            (self.phases.clone(), self.skipped.clone(), self.exclusions.clone());
        Self { phases, skipped, exclusions, fim: self.fim.clone(), sampling: self.sampling.clone(), ..*self }
    }
}

impl<L> std::fmt::Debug for LoaderBuilder<L> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LoaderBuilder").field("layout", &self.layout).finish_non_exhaustive()
    }
}

impl<L: From<Loader>> LoaderBuilder<L> {
    /// The defaults: shuffled batches of 4 rows, seed 123, and one worker a core.
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            batch_size: None,
            shuffle: None,
            order: Order::default(),
            sampling: Sampling::default(),
            lanes: None,
            shuffle_window: None,
            shuffle_documents: false,
            repack: false,
            seed: DEFAULT_SEED,
            phases: Vec::new(),
            allow_change: false,
            resumes: false,
            skipped: StepRanges::default(),
            exclusions: Vec::new(),
            fim: None,
            rank: 0,
            sampler: RankSampler { world_size: 1, batch_size: 4, drop_last: false, tail: Tail::default() },
            worker_options: WorkerOptions {
                name: "batch",
                workers: available_workers(),
                prefetch: 2,
                may_block: false,
            },
            builds: PhantomData,
        }
    }

    /// The rows in a batch, on each rank. For padded preference pairs it counts pairs, which have two rows each.
    pub fn batch_size(self, batch_size: u64) -> Self {
        Self { batch_size: Some(batch_size), ..self }
    }

    /// Whether rows come in a new order each epoch. They do by default, except in a stream.
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle: Some(shuffle), ..self }
    }

    /// How rows are shuffled.
    pub fn order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// Serves only the rows with these [indices](super::Dataset::get), as PyTorch's `Subset` does. Unshuffled, they
    /// come in this order. [`random_split`](crate::random_split) makes such lists.
    pub fn subset(self, indices: impl IntoIterator<Item = u64>) -> Self {
        Self { sampling: Sampling { subset: Some(indices.into_iter().collect()), ..self.sampling }, ..self }
    }

    /// Draws rows in proportion to these weights, as `WeightedRandomSampler` does. There is one for each row, of the
    /// subset if there is one.
    pub fn row_weights(self, weights: impl IntoIterator<Item = f64>) -> Self {
        Self {
            sampling: Sampling { row_weights: Some(weights.into_iter().collect()), ..self.sampling },
            ..self
        }
    }

    /// Whether a row that has been drawn can be drawn again. As in PyTorch, by default only weighted rows can.
    pub fn replacement(self, replacement: bool) -> Self {
        Self { sampling: Sampling { replacement: Some(replacement), ..self.sampling }, ..self }
    }

    /// The rows that an epoch draws, over all ranks. By default it draws as many as there are.
    pub fn num_samples(self, num_samples: u64) -> Self {
        Self { sampling: Sampling { num_samples: Some(num_samples), ..self.sampling }, ..self }
    }

    /// In the chunked order: the lanes that the shards are divided among, by default 8. Ranks need no shard of each
    /// other's when their number divides it.
    pub fn lanes(self, lanes: u64) -> Self {
        Self { lanes: Some(lanes), ..self }
    }

    /// In the chunked order: the shards whose rows a lane mixes at a time, by default 4.
    pub fn shuffle_window(self, shards: u64) -> Self {
        Self { shuffle_window: Some(shards), ..self }
    }

    /// Shuffles the documents once, before rows are cut from them.
    pub fn shuffle_documents(self, shuffle_documents: bool) -> Self {
        Self { shuffle_documents, ..self }
    }

    /// Shuffles the documents and cuts rows anew each epoch, so that documents meet new neighbours.
    pub fn repack(self, repack: bool) -> Self {
        Self { repack, ..self }
    }

    /// The seed of every random choice. The loader has a generator of its own.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Leaves out an epoch's last step unless it is full.
    pub fn drop_last(self, drop_last: bool) -> Self {
        Self { sampler: RankSampler { drop_last, ..self.sampler }, ..self }
    }

    /// Gives this loader the share of rank `rank`, counted from 0, among `world_size`.
    pub fn rank(self, rank: u64, world_size: u64) -> Self {
        Self { rank, sampler: RankSampler { world_size, ..self.sampler }, ..self }
    }

    /// How ranks are evened out in an epoch's last step.
    pub fn tail(self, tail: Tail) -> Self {
        Self { sampler: RankSampler { tail, ..self.sampler }, ..self }
    }

    /// Changes the weights, the length or the batch size at given points of the run.
    pub fn phases(self, phases: impl IntoIterator<Item = Phase>) -> Self {
        Self { phases: phases.into_iter().collect(), ..self }
    }

    /// Lets the loader resume a state that was saved with other weights, sources or phases. Each source goes on from
    /// the row that it had reached.
    pub fn allow_change(self, allow_change: bool) -> Self {
        Self { allow_change, ..self }
    }

    pub(crate) fn resumes(self, resumes: bool) -> Self {
        Self { resumes, ..self }
    }

    /// Passes over these steps, whose rows count as taken. Steps count from 0, from the run's first start.
    pub fn skip_steps(self, steps: impl IntoIterator<Item = RangeInclusive<u64>>) -> Self {
        Self { skipped: steps.into_iter().collect(), ..self }
    }

    /// Makes padding of these documents, wherever they would have been served.
    pub fn exclude(self, documents: impl IntoIterator<Item = Exclusion>) -> Self {
        Self { exclusions: documents.into_iter().collect(), ..self }
    }

    /// Rearranges text for fill-in-the-middle, before any other transform.
    pub fn fim(self, fim: Fim) -> Self {
        Self { fim: Some(fim), ..self }
    }

    /// The number of threads that make batches. With 0, the caller's thread does.
    pub fn workers(self, workers: usize) -> Self {
        Self { worker_options: WorkerOptions { workers, ..self.worker_options }, ..self }
    }

    /// How many batches each worker prefetches, by default 2. Small ones count in runs of 512 KiB.
    pub fn prefetch(self, prefetch: usize) -> Self {
        Self { worker_options: WorkerOptions { prefetch, ..self.worker_options }, ..self }
    }

    /// Finds the faults that need no data, so that they can be told before a corpus is read.
    pub fn check(&self) -> Result<()> {
        self.layout.check()?;
        let (RankSampler { world_size, batch_size, .. }, rank) = (self.sampler(), self.rank);
        ensure!(
            (1..1 << 31).contains(&batch_size),
            Settings,
            "batch_size is {batch_size}, and must be from 1 to 2^31 - 1"
        );
        ensure!(
            (1..1 << 31).contains(&world_size),
            Settings,
            "world_size is {world_size}, and must be from 1 to 2^31 - 1"
        );
        ensure!(
            rank < world_size,
            Settings,
            "there is no rank {rank} in a world_size of {world_size}; ranks are counted from 0"
        );
        let WorkerOptions { workers, prefetch, .. } = self.worker_options;
        ensure!(workers <= MAX_WORKERS, Settings, "workers is {workers}, and the limit is {MAX_WORKERS}");
        ensure!(prefetch > 0, Settings, "prefetch is 0, and must be at least 1");
        ensure!(
            self.layout.max_tokens.and(self.batch_size).is_none(),
            Settings,
            "max_tokens takes the place of batch_size; give only one"
        );
        let shuffles_documents = self.repack || self.shuffle_documents;
        ensure!(
            !shuffles_documents || self.layout.kind != LayoutKind::Random,
            Settings,
            "random windows have no use for repack or shuffle_documents"
        );
        ensure!(
            self.order == Order::Chunked || self.lanes.or(self.shuffle_window).is_none(),
            Settings,
            "--lanes and --shuffle-window do nothing without --order chunked"
        );
        ensure!(
            self.order != Order::Chunked || self.layout.kind != LayoutKind::Random,
            Settings,
            "random windows are drawn from anywhere, and cannot have --order chunked; use --layout blocks"
        );
        self.chunking().check()?;
        self.fim.iter().try_for_each(Fim::check)?;
        self.check_sampling()?;
        self.check_phases()
    }

    fn check_sampling(&self) -> Result<()> {
        let order = self.row_order();
        if let Some(setting) = self.sampling.setting(order) {
            for (other, given) in [
                ("the random layout", self.layout.kind == LayoutKind::Random),
                ("the chunked order", order == Some(Order::Chunked)),
                ("shuffled documents", self.repack || self.shuffle_documents),
            ] {
                ensure!(
                    !given,
                    Settings,
                    "{setting} goes by rows' numbers, which are not fixed with {other}"
                );
            }
        }
        self.sampling.check(order)
    }

    /// Refuses `other` beside a setting that is for the rows of one store.
    fn refuse_sampling(&self, other: &str) -> Result<()> {
        let refusal =
            |setting| error!(Settings, "{setting} is for the rows of one store, and not for {other}");
        self.sampling.setting(self.row_order()).map(refusal).map_or(Ok(()), Err)
    }

    /// None unless rows are shuffled.
    fn row_order(&self) -> Option<Order> {
        let is_shuffled = self.shuffle != Some(false) && self.layout.kind != LayoutKind::Random;
        is_shuffled.then_some(match self.order {
            // `WeightedRandomSampler` makes no generator of its own, and so shares the `DataLoader`'s.
            Order::Torch if self.sampling.row_weights.is_some() => Order::TorchGenerator,
            order => order,
        })
    }

    fn check_phases(&self) -> Result<()> {
        let (layout, phases) = (&self.layout, &self.phases);
        ensure!(
            phases.is_sorted_by(|phase, next| phase.from_tokens < next.from_tokens),
            Settings,
            "each phase's `from_tokens` must be larger than the one before"
        );
        for Phase { from_tokens, weights, length, batch_size } in phases {
            let check = || {
                let reshapes = length.or(*batch_size).is_some();
                ensure!(
                    reshapes || weights.is_some(),
                    Settings,
                    "it has no `weights`, `length` or `batch_size`"
                );
                ensure!(
                    !reshapes || layout.max_tokens.is_none(),
                    Settings,
                    "--max-tokens alone shapes the batches"
                );
                let (size, length, most) =
                    (batch_size.unwrap_or(1), length.unwrap_or(layout.length), layout.length);
                ensure!(
                    (1..1 << 31).contains(&size),
                    Settings,
                    "batch_size is {size}, and must be from 1 to 2^31 - 1"
                );
                ensure!(
                    length > 0 && most.is_multiple_of(length),
                    Settings,
                    "length is {length}, and must divide max_length {most}"
                );
                ensure!(
                    layout.max_segments.is_none_or(|segments| segments < length),
                    Settings,
                    "length is {length}, and must be more than max_segments"
                );
                Ok(())
            };
            check().map_err(|error: tokenloom_base::Error| {
                error.at(format_args!("the phase from {from_tokens} tokens"))
            })?;
        }
        Ok(())
    }

    fn chunking(&self) -> Chunking {
        let Chunking { lanes, window } = Chunking::DEFAULT;
        Chunking { lanes: self.lanes.unwrap_or(lanes), window: self.shuffle_window.unwrap_or(window) }
    }

    fn sampler(&self) -> RankSampler {
        let batch_size = self.batch_size.or(self.layout.max_tokens.map(|_| 1));
        RankSampler { batch_size: batch_size.unwrap_or(self.sampler.batch_size), ..self.sampler }
    }
}
