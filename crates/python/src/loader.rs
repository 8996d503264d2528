//! A loader, its states and its reports.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use serde_json::json;
use tokenloom_base::ensure;
use tokenloom_data::fill::Pool;
use tokenloom_data::{self as data, Config, Followed, Result, State, Trace, TracedPiece, Warning};

use crate::arrays::Filled;
use crate::batches::{Batches, Item, RELAYED_BATCHES};
use crate::errors::Raise;
use crate::objects::{Objects, reading};
use crate::pinned::{Blocks, Pinned};
use crate::settings::{from_json, shown, to_json};
use crate::store::Store;
use crate::tokenizer::Tokenizer;
use crate::trace::{Pieces, Traced};
use crate::transform::PythonTransform;
use crate::wait::{Caller, interruptibly};

#[pyclass(frozen, module = "tokenloom._native")]
pub struct Loader {
    loader: data::Loader,
    pool: Arc<Pool>,
    /// Whether its workers call Python.
    has_transform: bool,
    caller: Arc<Caller>,
}

/// The state of the same run as `initial_state`, at this place.
#[pyfunction]
pub fn state_at(initial_state: &str, place: (u64, u64)) -> PyResult<String> {
    Ok(State::from_json(initial_state).raise()?.at_mark(place).to_json())
}

#[pyfunction]
pub fn random_split(py: Python, rows: u64, lengths: Vec<f64>, seed: u64) -> PyResult<Vec<Vec<u64>>> {
    py.detach(|| data::random_split(rows, lengths, seed)).raise()
}

fn of_stores(config: &Config, stores: Vec<data::Store>) -> Result<data::Loader> {
    let builder = config.loader_builder_for(&stores).exclude(config.exclusions()?);
    let (count, weights) = (stores.len(), config.weights.len());
    ensure!(weights == 0 || weights == count, Settings, "there are {count} stores and {weights} weights");
    let loader: data::Loader = match weights {
        0 => builder.build(data::Store::concat(&stores)?)?,
        _ => builder.build_mixture(stores.into_iter().zip(config.weights.iter().copied()))?,
    };
    config.validate.as_ref().map_or(Ok(loader.clone()), |source| loader.validation_loader(source))
}

#[pymethods]
impl Loader {
    /// The loader of `stores`, or with none, of the inputs that `config` names.
    #[new]
    fn new(
        py: Python,
        config: &str,
        stores: Vec<PyRef<Store>>,
        transform: Option<Py<PyAny>>,
        objects: Objects,
    ) -> PyResult<Self> {
        let config: Config = from_json(config)?;
        let stores: Vec<_> = stores.iter().map(|store| store.0.clone()).collect();
        let (loader, caller) = reading(py, &objects, move |stop, objects| match stores.is_empty() {
            true => config.loader_with(&|name, options| objects.open(name, options), &|corpus, options| {
                stop.watch(corpus, options)
            }),
            false => of_stores(&config, stores),
        })?;
        let has_transform = transform.is_some();
        let loader = transform.into_iter().fold(loader, |loader, own| loader.transform(PythonTransform(own)));
        Ok(Self { loader, pool: Arc::default(), has_transform, caller: Arc::new(caller) })
    }

    fn is_mixture(&self) -> bool {
        self.loader.is_mixture()
    }

    fn source_names(&self) -> Vec<String> {
        self.loader.source_names().to_vec()
    }

    fn validation_loader(&self, py: Python, source: &str) -> PyResult<Self> {
        let loader = py.detach(|| self.loader.validation_loader(source)).raise()?;
        Ok(Self { loader, pool: Arc::default(), has_transform: false, caller: Arc::clone(&self.caller) })
    }

    fn batches_per_epoch(&self) -> Option<u64> {
        self.loader.batches_per_epoch()
    }

    fn row_count(&self, py: Python) -> PyResult<u64> {
        Ok(py.detach(|| self.loader.dataset()).raise()?.len())
    }

    fn tokenizer(&self) -> Option<Tokenizer> {
        self.loader.tokenizer().cloned().map(Tokenizer)
    }

    /// Whether any input was text, and no store.
    fn reads_text(&self) -> bool {
        let mut formats = self.loader.stores().map(|store| store.info().format).peekable();
        formats.peek().is_none() || formats.any(|format| format == data::StoreFormat::Memory)
    }

    /// Of its rows.
    fn warnings(&self, config: &str) -> PyResult<Vec<String>> {
        Ok(shown(Warning::of_loader(&from_json(config)?, &self.loader)))
    }

    /// Of a stream that has been read.
    fn stream_warnings(&self) -> Vec<String> {
        shown(Warning::of_stream(&self.loader))
    }

    fn initial_state(&self) -> String {
        self.loader.initial_state().to_json()
    }

    /// What became of the records, of the tokens and of the last step, and a mixture's shares up to `state`.
    fn report(&self, state: &str) -> PyResult<String> {
        to_json(&json!({
            "layout": self.loader.layout().kind(),
            "read": self.loader.read_report(),
            "coverage": self.loader.coverage(),
            "sampled_rows": self.loader.sampled_rows(),
            "tail": self.loader.tail_report(),
            "sources": self.loader.mixture_report(&State::from_json(state).raise()?),
        }))
    }

    /// The loader of the run that `state` belongs to, the state's place in that, and what has changed.
    fn follow(&self, py: Python, state: &str) -> PyResult<(Self, (u64, u64), Vec<String>)> {
        let followed = py.detach(|| {
            let Followed { loader, state, changes, .. } = self.loader.follow(&State::from_json(state)?)?;
            // An epoch that its order cannot reach is refused now.
            loader.resume_until(&state, state.epoch())?.next().transpose()?;
            Ok((loader, state.mark(), changes))
        });
        let (loader, place, changes) = followed.raise()?;
        Ok((
            Self { loader, pool: Arc::clone(&self.pool), caller: Arc::clone(&self.caller), ..*self },
            place,
            changes,
        ))
    }

    /// The state in a file.
    #[staticmethod]
    fn read_state(path: PathBuf) -> PyResult<String> {
        Ok(State::load(path).raise()?.to_json())
    }

    fn plan(&self, state: &str, steps: Option<u64>, epochs: Option<u64>) -> PyResult<String> {
        to_json(&State::from_json(state).and_then(|state| self.loader.plan(&state, steps, epochs)).raise()?)
    }

    /// The pieces of a step, of a text or of a document, in the run of `state`.
    fn trace(
        &self,
        py: Python,
        state: &str,
        wanted: (Option<u64>, Option<String>, Option<u64>),
        source: Option<String>,
        limits: (Option<u64>, Option<u64>),
    ) -> PyResult<Traced> {
        let (loader, state, (steps, epochs)) =
            (self.loader.clone(), State::from_json(state).raise()?, limits);
        interruptibly(py, move |_| {
            let source = source.map(|name| loader.source_name(&name).map(String::from)).transpose()?;
            let trace = epochs
                .into_iter()
                .fold(steps.into_iter().fold(loader.trace(&state)?, Trace::steps), Trace::epochs);
            let pieces: Pieces = match wanted {
                (Some(step), ..) => Box::new(trace.step(step)?.into_iter().map(Ok)),
                (_, Some(text), _) => Box::new(trace.find(&text)?),
                (.., document) => Box::new(trace.document(source.as_deref(), document.unwrap_or(0))?),
            };
            let is_wanted = move |piece: &Result<TracedPiece>| {
                piece.as_ref().ok().zip(source.as_ref()).is_none_or(|(piece, name)| piece.source == *name)
            };
            Ok(Traced(Mutex::new(Box::new(pieces.filter(is_wanted)))))
        })
    }

    /// The batches of `epoch`, as arrays: all, or those after `state`.
    fn batches(&self, epoch: u64, state: Option<&str>) -> PyResult<Batches> {
        let pool = Arc::clone(&self.pool);
        let loader = self.loader.fill_with(move |batch| Filled::new(batch, &pool).map(Item::Arrays));
        Batches::new(loader, epoch, state, Arc::default(), self.has_transform, Arc::clone(&self.caller))
    }

    /// The size of a pinned block, in int64 slots.
    fn block_slots(&self) -> usize {
        self.loader.block_slots()
    }

    /// The same batches, each in a tensor of that size that `pin` has made. The caller gives a new one for each that it takes.
    fn pinned_batches(&self, epoch: u64, state: Option<&str>, pin: Bound<PyAny>) -> PyResult<Batches> {
        let (loader, blocks) = (self.loader.batch_by_batch(), Arc::<Blocks>::default());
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
            self.has_transform,
            Arc::clone(&self.caller),
        )
    }
}
