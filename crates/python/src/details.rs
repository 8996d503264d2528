//! What a batch tells of itself only when it is asked.

use pyo3::prelude::*;
use tokenloom_data::BatchInfo;

use crate::errors::Raise;
use crate::settings::to_json;

#[pyclass(frozen, module = "tokenloom._native")]
pub struct Details(pub BatchInfo);

#[pymethods]
impl Details {
    fn step(&self) -> u64 {
        self.0.step
    }

    fn excluded(&self) -> u64 {
        self.0.excluded
    }

    fn indices(&self, py: Python) -> PyResult<Vec<Option<u64>>> {
        py.detach(|| self.0.indices()).raise()
    }

    fn pieces(&self, py: Python) -> PyResult<String> {
        to_json(&py.detach(|| self.0.pieces()).raise()?)
    }

    fn loss_bytes(&self, py: Python) -> PyResult<u64> {
        py.detach(|| self.0.loss_bytes()).raise()
    }

    /// Another process has no store to ask, so it gets the answers.
    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("tokenloom._pieces")?.call_method1("reduced", (this,))
    }
}
