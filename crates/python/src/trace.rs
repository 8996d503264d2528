//! The pieces that a trace finds, one by one.

use std::sync::Mutex;

use pyo3::prelude::*;
use tokenloom_base::pipeline::lock;
use tokenloom_data::{Result, TracedPiece};

use crate::errors::Raise;
use crate::settings::to_json;

pub type Pieces = Box<dyn Iterator<Item = Result<TracedPiece>> + Send>;

#[pyclass(frozen, module = "tokenloom._native")]
pub struct Traced(pub Mutex<Pieces>);

#[pymethods]
impl Traced {
    fn __iter__(this: PyRef<Self>) -> PyRef<Self> {
        this
    }

    fn __next__(&self, py: Python) -> PyResult<Option<String>> {
        py.detach(|| lock(&self.0).next()).map(|piece| to_json(&piece.raise()?)).transpose()
    }
}
