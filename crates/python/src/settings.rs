//! Keyword arguments as a [`Config`], reports as JSON, and warnings as text.

use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokenloom_data::{Config, Warning, WarningKind};

use crate::errors::{Raise, in_keywords};

pub fn from_json<T: DeserializeOwned>(text: &str) -> PyResult<T> {
    // By way of a value, so that an error names no line and column of text that the user never saw.
    let parsed = serde_json::from_str::<Value>(text).and_then(serde_json::from_value);
    parsed.map_err(|cause| PyValueError::new_err(cause.to_string()))
}

pub fn to_json(value: &impl Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(|cause| PyValueError::new_err(cause.to_string()))
}

/// Every key of a job: those of the TOML `file`, with `keywords` laid over them.
#[pyfunction]
pub fn resolve(keywords: &str, file: Option<PathBuf>) -> PyResult<String> {
    let keywords: Map<String, Value> = from_json(keywords)?;
    let config = file.map(Config::load).transpose().raise()?.unwrap_or_default();
    to_json(&config.overlaid(&keywords).raise()?)
}

/// What is amiss with the job's chat format, if it has one.
#[pyfunction]
pub fn chat_warnings(py: Python, config: &str) -> PyResult<Vec<String>> {
    let config: Config = from_json(config)?;
    let chat = py.detach(|| config.chat()).raise()?;
    Ok(shown(chat.iter().flat_map(Warning::of_chat)))
}

/// The same of the records that were read.
#[pyfunction]
pub fn reading_warnings(report: &str) -> PyResult<Vec<String>> {
    Ok(shown(Warning::of_reading(&from_json(report)?)))
}

/// Python has no notes, so it warns of the one that loses tokens unasked, and `report()` has the others' figures.
pub fn shown(warnings: impl IntoIterator<Item = Warning>) -> Vec<String> {
    let shown =
        warnings.into_iter().filter(|warning| !warning.is_note || warning.kind == WarningKind::Overlong);
    shown.map(|warning| in_keywords(&warning.message)).collect()
}
