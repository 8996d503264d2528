//! Paths and URLs.

use std::path::PathBuf;

use pyo3::prelude::*;
use tokenloom_location::Location;

use crate::errors::Raise;

#[pyfunction]
pub fn is_url(path: PathBuf) -> bool {
    Location::is_url(&path)
}

/// Whether there is a file at a path, or an object at a URL.
#[pyfunction]
pub fn is_file(py: Python, path: PathBuf) -> PyResult<bool> {
    py.detach(|| Location::parse(&path)?.is_file()).raise()
}
