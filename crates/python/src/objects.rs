//! Python objects as inputs: `_objects.py` makes each an iterator of JSON lines and Arrow streams.
//!
//! The reader's thread never takes the GIL. It asks the [`Caller`] for each batch, so a generator runs on the thread
//! that called us, where its cursors, its context and Ctrl-C are.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::ffi_stream::RecordBatchStreamReader;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule, PyIterator};
use tokenloom_base::Result;
use tokenloom_corpus::{Batch, Batches, Corpus, ReadOptions};

use crate::wait::{Caller, Calls, Stop};

/// By the name that stands for each among a job's inputs: the function that starts a reading of it.
pub type Objects = HashMap<PathBuf, Py<PyAny>>;

/// What the work's own thread has of a job's objects.
pub struct Lookup {
    objects: HashMap<PathBuf, Arc<Py<PyAny>>>,
    pub calls: Calls,
}

impl Lookup {
    /// The corpus of the object called `name`, if there is one.
    pub fn open(&self, name: &Path, options: &ReadOptions) -> Option<Result<Corpus>> {
        let (start, calls, name) =
            (Arc::clone(self.objects.get(name)?), self.calls.clone(), name.display().to_string());
        let shown = name.clone();
        let open = move || {
            let (start, calls, name) = (Arc::clone(&start), calls.clone(), name.clone());
            let items = calls.call(move |py| Ok(start.bind(py).call0()?.try_iter()?.unbind()))?;
            let mut reading = Some(Reading { name, items, stream: None });
            let next = move || {
                let mut own = reading.take()?;
                let outcome = calls.call(move |py| Ok(own.next(py)?.map(|batch| (batch, own))));
                Some(outcome.transpose()?.map(|(batch, own)| {
                    reading = Some(own);
                    batch
                }))
            };
            Ok(Box::new(std::iter::from_fn(next)) as Batches)
        };
        Some(Corpus::from_batches(&shown, Arc::new(open), options))
    }
}

/// Runs `work`, which may read `objects`, as [`Caller::run`] does.
pub fn reading<T: Send + 'static>(
    py: Python,
    objects: &Objects,
    work: impl FnOnce(&Stop, &Lookup) -> Result<T> + Send + 'static,
) -> PyResult<(T, Caller)> {
    let (caller, calls) = Caller::new();
    let objects = objects.iter().map(|(name, start)| (name.clone(), Arc::new(start.clone_ref(py)))).collect();
    caller.run(py, move |stop| work(stop, &Lookup { objects, calls }))
}

/// One pass over an object.
struct Reading {
    name: String,
    items: Py<PyIterator>,
    /// The item that is being read, if that is an Arrow stream.
    stream: Option<RecordBatchStreamReader>,
}

impl Reading {
    fn next(&mut self, py: Python) -> PyResult<Option<Batch>> {
        let failed = |cause| PyValueError::new_err(format!("cannot read {} as a table: {cause}", self.name));
        loop {
            if let Some(mut stream) = self.stream.take() {
                // A producer's own threads may need the GIL, as DuckDB's do to scan a DataFrame.
                let next = py.detach(move || stream.next().map(|batch| (batch, stream)));
                if let Some((batch, stream)) = next {
                    self.stream = Some(stream);
                    return batch.map(|batch| Some(Batch::Arrow(batch))).map_err(failed);
                }
            }
            let Some(item) = self.items.bind(py).clone().next().transpose()? else { return Ok(None) };
            if let Ok(lines) = item.cast::<PyBytes>() {
                return Ok(Some(Batch::JsonLines(lines.as_bytes().to_vec())));
            }
            let capsule = item.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
            let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
            // SAFETY: by Arrow's PyCapsule interface, a capsule of this name holds an `ArrowArrayStream`. It is moved out,
            // and one that is marked as released is left for the capsule's destructor.
            let stream = unsafe { RecordBatchStreamReader::from_raw(stream.as_ptr().cast()) };
            self.stream = Some(stream.map_err(failed)?);
        }
    }
}
