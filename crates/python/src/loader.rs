//! A loader, its states and its reports.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use serde_json::json;
use tokenloom_data::fill::Pool;
use tokenloom_data::{self as data, Config, Result, State, Warning};

use crate::arrays::Filled;
use crate::batches::{Batches, Item, RELAYED_BATCHES};
use crate::errors::Raise;
use crate::pinned::{Blocks, Pinned};
use crate::settings::{from_json, shown, to_json};
use crate::store::Store;
use crate::tokenizer::Tokenizer;
use crate::wait::interruptibly;

#[pyclass(frozen, module = "tokenloom._native")]
pub struct Loader(data::Loader, Arc<Pool>);

impl Loader {
    fn check(&self, state: &State) -> Result<(u64, u64)> {
        self.0.resume_until(state, state.epoch())?.next().transpose()?;
        Ok((state.epoch(), state.position()))
    }
}

#[pymethods]
impl Loader {
    /// The loader of `stores`, or with none, of the inputs that `config` names.
    #[new]
    fn new(py: Python, config: &str, stores: Vec<PyRef<Store>>) -> PyResult<Self> {
        let config: Config = from_json(config)?;
        let stores: Vec<_> = stores.iter().map(|store| store.0.clone()).collect();
        let loader = interruptibly(py, move |stop| match (&stores[..], &config.weights[..]) {
            ([], _) => config.loader_watched(&|corpus, options| stop.watch(corpus, options)),
            (_, []) => config.loader_builder_for(&stores).build(data::Store::concat(&stores)?),
            (_, weights) => {
                let counts = (stores.len(), weights.len());
                tokenloom_base::ensure!(
                    counts.0 == counts.1,
                    Settings,
                    "there are {} stores and {} weights",
                    counts.0,
                    counts.1
                );
                config
                    .loader_builder_for(&stores)
                    .build_mixture(stores.into_iter().zip(weights.iter().copied()))
            }
        })?;
        Ok(Self(loader, Arc::default()))
    }

    fn batches_per_epoch(&self) -> Option<u64> {
        self.0.batches_per_epoch()
    }

    fn tokenizer(&self) -> Option<Tokenizer> {
        self.0.tokenizer().cloned().map(Tokenizer)
    }

    /// Of its rows.
    fn warnings(&self, config: &str) -> PyResult<Vec<String>> {
        Ok(shown(Warning::of_loader(&from_json(config)?, &self.0)))
    }

    /// Of a stream that has been read.
    fn stream_warnings(&self) -> Vec<String> {
        shown(Warning::of_stream(&self.0))
    }

    fn initial_state(&self) -> String {
        self.0.initial_state().to_json()
    }

    /// What became of the records, of the tokens and of the last step, and a mixture's shares up to `state`.
    fn report(&self, state: &str) -> PyResult<String> {
        to_json(&json!({
            "layout": self.0.layout().kind(),
            "read": self.0.read_report(),
            "coverage": self.0.coverage(),
            "tail": self.0.tail_report(),
            "sources": self.0.mixture_report(&State::from_json(state).raise()?),
        }))
    }

    /// The epoch and position of `state`, if this loader can resume from it.
    fn place_of(&self, state: &str) -> PyResult<(u64, u64)> {
        State::from_json(state).and_then(|state| self.check(&state)).raise()
    }

    /// The same, of the state in a file.
    fn place_in(&self, path: PathBuf) -> PyResult<(u64, u64)> {
        State::load(&path)
            .and_then(|state| self.check(&state).map_err(|error| error.at(path.display())))
            .raise()
    }

    /// The batches of `epoch`, as arrays: all, or those after `state`.
    fn batches(&self, epoch: u64, state: Option<&str>) -> PyResult<Batches> {
        let pool = Arc::clone(&self.1);
        let loader = self.0.fill_with(move |batch| Filled::new(batch, &pool).map(Item::Arrays));
        Batches::new(loader, epoch, state, Arc::default())
    }

    /// The size of a pinned block, in int64 slots.
    fn block_slots(&self) -> usize {
        self.0.block_slots()
    }

    /// The same batches, each in a tensor of that size that `pin` has made. The caller gives a new one for each that it takes.
    fn pinned_batches(&self, epoch: u64, state: Option<&str>, pin: Bound<PyAny>) -> PyResult<Batches> {
        let (loader, blocks) = (self.0.batch_by_batch(), Arc::<Blocks>::default());
        // A stream's relay holds one batch besides its channel's, and the workers refill before the caller gives.
        let relayed = if loader.stores().next().is_none() { RELAYED_BATCHES + 1 } else { 0 };
        let in_flight = (loader.batches_in_flight() + relayed + 1) as u64;
        for _ in 0..in_flight.min(loader.batches_per_epoch().unwrap_or(u64::MAX)) {
            blocks.give(pin.call0()?)?;
        }
        let free = Arc::clone(&blocks);
        Batches::new(
            loader.fill_with(move |batch| Pinned::new(batch, &free).map(Item::Pinned)),
            epoch,
            state,
            blocks,
        )
    }
}
