//! A loader, and the iterator of one epoch, which can be paused around a fork.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use serde_json::json;
use tokenloom_data::{self as data, Config, Result, State};

use crate::arrays::{Fields, Filled};
use crate::errors::Raise;
use crate::settings::{from_json, to_json};
use crate::store::Store;
use crate::tokenizer::Tokenizer;
use crate::wait::{interruptibly, receive};

#[pyclass(frozen, module = "tokenloom._native")]
pub struct Loader(data::Loader<Filled>);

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
                data::ensure!(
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
        let pool = Arc::default();
        Ok(Self(loader.map_drafts(move |draft| Filled::new(draft, &pool))))
    }

    fn batches_per_epoch(&self) -> Option<u64> {
        self.0.batches_per_epoch()
    }

    fn tokenizer(&self) -> Option<Tokenizer> {
        self.0.tokenizer().cloned().map(Tokenizer)
    }

    fn has_chat(&self) -> bool {
        self.0.stores().any(|store| store.chat().is_some())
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

    /// The batches of `epoch`: all, or those after `state`.
    fn batches(&self, epoch: u64, state: Option<&str>) -> PyResult<Batches> {
        let after = state.map(State::from_json).transpose().raise()?;
        let is_stream = self.0.stores().next().is_none();
        let feed = if is_stream { Feed::relay(self.0.epoch(epoch))? } else { Feed::Paused };
        Ok(Batches {
            process: std::process::id(),
            cursor: Mutex::new(Cursor { feed, after }),
            loader: self.0.clone(),
            epoch,
        })
    }
}

#[pyclass(frozen, weakref, module = "tokenloom._native")]
pub struct Batches {
    loader: data::Loader<Filled>,
    epoch: u64,
    /// The process that it was made in, which alone has a stream's threads.
    process: u32,
    cursor: Mutex<Cursor>,
}

struct Cursor {
    feed: Feed,
    /// The state that follows the last batch.
    after: Option<State>,
}

enum Feed {
    Paused,
    /// From a store, the next batch is never far off, so Python sees a signal soon enough by itself.
    Stored(data::Batches<Filled>),
    /// A stream may wait for its input for ever, so a thread of its own does the waiting.
    Stream(Receiver<Result<Filled>>),
}

impl Feed {
    fn relay(mut batches: data::Batches<Filled>) -> PyResult<Self> {
        let (sender, receiver) = sync_channel(2);
        std::thread::Builder::new()
            .spawn(move || batches.try_for_each(|batch| sender.send(batch).map_err(drop)))?;
        Ok(Self::Stream(receiver))
    }
}

impl Batches {
    fn cursor(&self, py: Python) -> MutexGuard<'_, Cursor> {
        self.cursor.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Batches {
    fn __iter__(this: PyRef<Self>) -> PyRef<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Fields<'py>>> {
        let Cursor { feed, after } = &mut *self.cursor(py);
        let batch = loop {
            match (&mut *feed, &*after) {
                (Feed::Stored(batches), _) => break py.detach(|| batches.next()),
                (Feed::Stream(receiver), _) if self.process == std::process::id() => {
                    break receive(py, receiver)?;
                }
                (Feed::Stream(_), _) => {
                    let advice = "a stream's iterator cannot go on after a fork; iterate the loader again, or use a store";
                    return Err(PyRuntimeError::new_err(advice));
                }
                (Feed::Paused, None) => *feed = Feed::Stored(self.loader.epoch(self.epoch)),
                (Feed::Paused, Some(state)) => {
                    *feed =
                        Feed::Stored(self.loader.resume_until(state, self.epoch.saturating_add(1)).raise()?);
                }
            }
        };
        let Some(batch) = batch.transpose().raise()? else { return Ok(None) };
        *after = Some(batch.info.state.clone());
        batch.into_fields(py).map(Some)
    }

    /// Joins a stored loader's workers, so that a fork copies no lock that they hold. The next batch
    /// starts new ones. It keeps the GIL, so that no other thread starts them before the fork.
    fn pause(&self, py: Python) {
        // A stream's reader may hold the lock for as long as its input keeps it waiting.
        if self.loader.stores().next().is_some() {
            self.cursor(py).feed = Feed::Paused;
        }
    }
}

impl Drop for Batches {
    fn drop(&mut self) {
        // A fork copies a stream's channel, but not the thread that may hold its lock.
        if let Ok(Cursor { feed: feed @ Feed::Stream(_), .. }) = self.cursor.get_mut()
            && self.process != std::process::id()
        {
            std::mem::forget(std::mem::replace(feed, Feed::Paused));
        }
    }
}
