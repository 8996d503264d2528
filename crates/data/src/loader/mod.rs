//! Batches, made by worker threads and handed over in order on a bounded channel.
//!
//! A batch is a function of the data, the settings, the seed, the position and the rank. Workers,
//! prefetch and timing never change it.

mod batch;
mod batches;
mod builder;
mod dataset;
mod draft;
mod overlong;
mod report;
mod source;
mod state;
mod step;
mod stream;

use std::ops::Range;
use std::sync::Arc;

pub use batch::{Batch, BatchInfo, IGNORE_INDEX};
pub use batches::Batches;
pub use builder::{DEFAULT_SEED, LoaderBuilder};
pub use dataset::Dataset;
pub use draft::{Buffers, Draft};
pub use report::{SourceReport, TailReport};
use source::Shuffling;
pub use state::State;
use step::{Recipe, Run, Step, Supply};

use crate::order::Order;
use crate::pipeline::Crew;
use crate::rows::Layout;
use crate::{Result, Store, Tokenizer, ensure, error};

type Make<T> = Arc<dyn Fn(&Draft) -> Result<T> + Send + Sync>;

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
    recipe: Arc<Recipe>,
    shuffling: Shuffling,
    crew: Crew,
    make: Make<T>,
}

#[derive(Clone)]
enum Feed {
    Stored(Arc<Supply>),
    Stream(Arc<stream::Stream>),
}

impl Loader {
    /// The settings of a loader with this layout.
    pub fn builder(layout: Layout) -> LoaderBuilder {
        LoaderBuilder::new(layout)
    }

    fn new(feed: Feed, recipe: Recipe, shuffling: Shuffling, crew: Crew) -> Self {
        Self { feed, recipe: Arc::new(recipe), shuffling, crew, make: Arc::new(|draft| draft.to_batch()) }
    }
}

impl<T> Clone for Loader<T> {
    fn clone(&self) -> Self {
        self.making(Arc::clone(&self.make))
    }
}

impl<T> std::fmt::Debug for Loader<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Loader").field("layout", &self.recipe.layout).finish_non_exhaustive()
    }
}

impl<T> Loader<T> {
    fn making<U>(&self, make: Make<U>) -> Loader<U> {
        Loader {
            feed: self.feed.clone(),
            recipe: Arc::clone(&self.recipe),
            shuffling: self.shuffling,
            crew: self.crew,
            make,
        }
    }

    /// The same loader, whose workers write each batch with `make`, into memory of its choosing.
    #[doc(hidden)]
    pub fn map_drafts<U>(&self, make: impl Fn(&Draft) -> Result<U> + Send + Sync + 'static) -> Loader<U> {
        self.making(Arc::new(make))
    }

    /// How rows are cut.
    pub fn layout(&self) -> Layout {
        self.recipe.layout
    }

    /// The tokenizer that made the ids, if it is known.
    pub fn tokenizer(&self) -> Option<&Tokenizer> {
        self.recipe.tokenizer.as_ref()
    }

    /// The store, or the stores of a mixture. A stream has none.
    pub fn stores(&self) -> impl Iterator<Item = &Store> {
        self.supply().into_iter().flat_map(|supply| &supply.sources).map(|source| &source.store)
    }

    /// The batches in an epoch, which is the same on every rank. A mixture or a stream has no such number.
    pub fn batches_per_epoch(&self) -> Option<u64> {
        self.supply()
            .filter(|supply| supply.mixture.is_none())
            .map(|supply| self.recipe.dealer.steps(supply.end()))
    }

    /// The state before the first batch.
    pub fn initial_state(&self) -> State {
        self.recipe.state(0, 0)
    }

    fn supply(&self) -> Option<&Arc<Supply>> {
        match &self.feed {
            Feed::Stored(supply) => Some(supply),
            Feed::Stream(_) => None,
        }
    }
}

impl<T: Send + 'static> Loader<T> {
    /// The same loader, whose workers also pass each batch through `step`.
    pub fn map<U>(&self, step: impl Fn(T) -> Result<U> + Send + Sync + 'static) -> Loader<U> {
        let make = Arc::clone(&self.make);
        self.map_drafts(move |draft| step(make(draft)?))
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
        let end = self.supply().ok_or_else(no_store)?.end();
        state.check_against(&self.recipe.fingerprint)?;
        ensure!(
            state.position < end,
            State,
            "the state is damaged: its `position` is {}, and an epoch has {end} rows",
            state.position
        );
        Ok(self.start_at(state.epoch..end_epoch, state.position))
    }

    /// An epoch whose order is seeded as a `DataLoader` with no workers seeds it, by `draw`: one draw
    /// now, and if rows are shuffled another when the first batch is asked for. Its states cannot be
    /// resumed, since the order does not follow from the seed.
    #[doc(hidden)]
    pub fn epoch_from_draws(&self, mut draw: impl FnMut() -> Result<i64> + Send + 'static) -> Batches<T> {
        let (loader, rows) = (self.clone(), self.shuffling.rows);
        let supply = self
            .supply()
            .filter(|_| self.batches_per_epoch().is_some() && rows.is_none_or(|order| order == Order::Torch));
        let unfit = || {
            error!(Settings, "only a loader of one store in the torch order can follow PyTorch's generator")
        };
        let supply = match supply.cloned().ok_or_else(unfit).and_then(|supply| draw().map(|_| supply)) {
            Ok(supply) => supply,
            Err(error) => return Batches::now(Err(error)),
        };
        Batches::deferred(move || {
            let key = if rows.is_some() { draw()? as u64 } else { loader.shuffling.seed };
            let mut fingerprint = (*loader.recipe.fingerprint).clone();
            fingerprint.insert("seed".into(), "drawn from PyTorch's generator".into());
            let recipe = Arc::new(Recipe {
                fingerprint: Arc::new(fingerprint),
                tokenizer: loader.tokenizer().cloned(),
                ..*loader.recipe
            });
            batches::start(
                loader.crew,
                &recipe,
                &loader.make,
                in_runs(recipe.steps(0, key, 0, supply.end()), &recipe, supply),
            )
        })
    }

    fn start_at(&self, epochs: Range<u64>, mut position: u64) -> Batches<T> {
        let supply = match &self.feed {
            Feed::Stored(supply) => Arc::clone(supply),
            Feed::Stream(stream) => {
                return Batches::now(batches::start(
                    self.crew,
                    &self.recipe,
                    &self.make,
                    stream::runs(stream, &self.recipe, epochs),
                ));
            }
        };
        if supply.mixture.is_some() && epochs.start > 0 {
            return Batches::now(Err(error!(
                Settings,
                "a mixture is one endless epoch, and has no epoch {}", epochs.start
            )));
        }
        let (Shuffling { seed, rows, .. }, recipe, end) =
            (self.shuffling, Arc::clone(&self.recipe), supply.end());
        Batches::now(rows.unwrap_or(Order::Feistel).keys(seed, epochs.start).and_then(|keys| {
            let steps = epochs
                .zip(keys)
                .flat_map(move |(epoch, key)| recipe.steps(epoch, key, std::mem::take(&mut position), end));
            batches::start(self.crew, &self.recipe, &self.make, in_runs(steps, &self.recipe, supply))
        }))
    }
}

fn in_runs<S: Iterator<Item = Step>>(
    mut steps: S,
    recipe: &Recipe,
    supply: Arc<Supply>,
) -> impl Iterator<Item = Result<Run>> + use<S> {
    let run_steps = recipe.run_steps();
    std::iter::from_fn(move || {
        let steps: Vec<_> = steps.by_ref().take(run_steps).collect();
        (!steps.is_empty())
            .then(|| Ok(Run { steps, supply: Arc::clone(&supply), first_supply: Arc::clone(&supply) }))
    })
}
