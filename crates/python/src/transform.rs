//! A Python function as a row transform. A worker holds the GIL only while it runs.

use std::sync::Mutex;

use numpy::{PyArray1, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;
use tokenloom_base::pipeline::lock;
use tokenloom_base::{Error, Result, error};
use tokenloom_data::{Row, RowRng, RowTransform};

/// Exceptions on their way to the consumer, each under the error that stands for it. Workers run ahead, so there may
/// be many before the first is asked for.
static EXCEPTIONS: Mutex<Vec<(String, PyErr)>> = Mutex::new(Vec::new());

/// It takes a row's fields and a seed, and returns the inputs, the targets and the ends.
pub struct PythonTransform(pub Py<PyAny>);

impl PythonTransform {
    fn call(&self, py: Python, row: &mut Row, seed: u64) -> PyResult<()> {
        let [inputs, targets] = [&row.inputs, &row.targets].map(|ids| PyArray1::from_slice(py, ids));
        let result = self.0.call1(py, (inputs, targets, &row.ends, row.max_length, row.source, seed))?;
        let (inputs, targets, ends): (PyReadonlyArray1<i64>, PyReadonlyArray1<i64>, _) =
            result.extract(py)?;
        (row.inputs, row.targets, row.ends) = (inputs.to_vec()?, targets.to_vec()?, ends);
        Ok(())
    }
}

impl RowTransform for PythonTransform {
    fn transform(&self, row: &mut Row, rng: &mut RowRng) -> Result<()> {
        let seed = rng.next_u64();
        let outcome = Python::try_attach(|py| {
            self.call(py, row, seed).map_err(|exception| {
                let error =
                    error!(Worker, "the transform raised {exception}, in the row with the seed {seed}");
                lock(&EXCEPTIONS).push((error.to_string(), exception));
                error
            })
        });
        outcome.unwrap_or_else(|| Err(error!(Worker, "Python has ended")))
    }
}

/// The exception that `error` stands for, if a transform raised one.
pub fn exception_of(error: &Error) -> Option<PyErr> {
    let (text, mut kept) = (error.to_string(), lock(&EXCEPTIONS));
    let index = kept.iter().position(|(own, _)| *own == text)?;
    // The later ones belong to batches that no one will ask for. Dropping them may run Python, so the lock goes first.
    let mut all = std::mem::take(&mut *kept);
    drop(kept);
    Some(all.swap_remove(index).1)
}
