//! The iterator of one epoch, which can be paused around a fork.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crossbeam_channel::{Receiver, bounded};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use tokenloom_data::{self as data, BatchInfo, Pair, Result, Segment, State};

use crate::arrays::Filled;
use crate::details::Details;
use crate::errors::Raise;
use crate::pinned::{Blocks, Pinned};
use crate::wait::Caller;

/// The batches on a stream's channel to Python.
pub const RELAYED_BATCHES: usize = 2;

pub enum Item {
    Arrays(Filled),
    Pinned(Pinned),
}

impl Item {
    fn info(&self) -> &BatchInfo {
        match self {
            Self::Arrays(filled) => &filled.written.info,
            Self::Pinned(pinned) => &pinned.written.info,
        }
    }
}

/// A batch's arrays or its pinned block; `max_seqlen`, `loss_tokens` and the epoch; the place that follows it;
/// any preferences; and its details.
type Fields = (Py<PyAny>, u64, u64, u64, (u64, u64), Option<Preferences>, Details);
/// Whether they are pairs. Then, for each pair, the row and the segment of its two sides; or else, for each
/// sequence, its row, its segment and its label.
type Preferences = (bool, Vec<usize>);

fn preferences(info: &BatchInfo) -> Option<Preferences> {
    let sides =
        |&Pair { chosen, rejected, .. }: &Pair| [chosen.row, chosen.segment, rejected.row, rejected.segment];
    let labelled = |&(own, label): &(Segment, bool)| [own.row, own.segment, label.into()];
    let pairs = info.pairs.as_ref().map(|pairs| (true, pairs.iter().flat_map(sides).collect()));
    pairs.or_else(|| Some((false, info.labels.as_ref()?.iter().flat_map(labelled).collect())))
}

#[pyclass(frozen, weakref, module = "tokenloom._native")]
pub struct Batches {
    loader: data::Loader<Item>,
    epoch: u64,
    /// The process that it was made in, which alone has a stream's threads.
    process: u32,
    cursor: Mutex<Cursor>,
    blocks: Arc<Blocks>,
    /// Whether its workers take the GIL, and so cannot be joined by a thread that holds it.
    calls_python: bool,
    /// Reads a stream's Python object.
    caller: Arc<Caller>,
}

struct Cursor {
    feed: Feed,
    /// The state that follows the last batch.
    after: Option<State>,
}

enum Feed {
    Paused,
    /// From a store, the next batch is never far off, so Python sees a signal soon enough by itself.
    Stored(data::Batches<Item>),
    /// A stream may wait for its input for ever, so a thread of its own does the waiting.
    Stream(Receiver<Result<Item>>),
}

impl Feed {
    fn relay(mut batches: data::Batches<Item>) -> PyResult<Self> {
        let (sender, receiver) = bounded(RELAYED_BATCHES);
        std::thread::Builder::new()
            .spawn(move || batches.try_for_each(|batch| sender.send(batch).map_err(drop)))?;
        Ok(Self::Stream(receiver))
    }
}

impl Batches {
    /// The batches of `epoch`: all, or those after `state`. `blocks` are those that the loader pins batches in, if it does.
    pub fn new(
        loader: data::Loader<Item>,
        epoch: u64,
        state: Option<&str>,
        blocks: Arc<Blocks>,
        calls_python: bool,
        caller: Arc<Caller>,
    ) -> PyResult<Self> {
        let after = state.map(State::from_json).transpose().raise()?;
        let is_stream = loader.stores().next().is_none();
        let feed = if is_stream { Feed::relay(loader.epoch(epoch))? } else { Feed::Paused };
        Ok(Self {
            loader,
            epoch,
            process: std::process::id(),
            cursor: Mutex::new(Cursor { feed, after }),
            blocks,
            calls_python,
            caller,
        })
    }

    fn cursor(&self, py: Python) -> MutexGuard<'_, Cursor> {
        self.cursor.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Batches {
    fn __iter__(this: PyRef<Self>) -> PyRef<Self> {
        this
    }

    fn __next__(&self, py: Python) -> PyResult<Option<Fields>> {
        let Cursor { feed, after } = &mut *self.cursor(py);
        let batch = loop {
            match (&mut *feed, &*after) {
                (Feed::Stored(batches), _) => break py.detach(|| batches.next()),
                (Feed::Stream(receiver), _) if self.process == std::process::id() => {
                    break self.caller.receive(py, receiver)?;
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
        let Some(batch) = self.caller.raise(batch.transpose())? else { return Ok(None) };
        let &BatchInfo { max_seqlen, loss_tokens, epoch, ref state, .. } = batch.info();
        let (place, preferences) = (state.mark(), preferences(batch.info()));
        let details = Details(batch.info().clone());
        *after = Some(state.clone());
        let values = match batch {
            Item::Arrays(filled) => filled.into_arrays(py)?.into_py_any(py)?,
            Item::Pinned(pinned) => pinned.into_tensor().into_py_any(py)?,
        };
        Ok(Some((values, max_seqlen, loss_tokens, epoch, place, preferences, details)))
    }

    /// Gives the workers a pinned tensor, in the place of one that the caller has taken with a batch.
    fn give(&self, block: Bound<PyAny>) -> PyResult<()> {
        self.blocks.give(block)
    }

    /// Joins a stored loader's workers, so that a fork copies no lock that they hold. The next batch
    /// starts new ones. It keeps the GIL unless they need it, so that no other thread starts them before the fork.
    fn pause(&self, py: Python) {
        // A stream's reader may hold the lock for as long as its input keeps it waiting.
        if self.loader.stores().next().is_some() {
            let mut cursor = self.cursor(py);
            let feed = std::mem::replace(&mut cursor.feed, Feed::Paused);
            if self.calls_python {
                py.detach(|| drop(feed));
            }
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
        if let (true, Ok(cursor)) = (self.calls_python, self.cursor.get_mut()) {
            let feed = std::mem::replace(&mut cursor.feed, Feed::Paused);
            Python::try_attach(|py| py.detach(|| drop(feed)));
        }
    }
}
