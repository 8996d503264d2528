//! Keyword arguments as a [`Config`], and reports as JSON.

use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokenloom_data::Config;

use crate::errors::Raise;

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
    for (key, value) in &keywords {
        let alone = Config::default().overlaid(&json!({key: value}));
        alone.map_err(|error| error.at(format_args!("in `{key}`"))).raise()?;
    }
    let config = file.map(Config::load).transpose().raise()?.unwrap_or_default();
    to_json(&config.overlaid(&keywords).raise()?)
}

/// What is amiss with the job's chat format, if it has one.
#[pyfunction]
pub fn chat_warnings(py: Python, config: &str) -> PyResult<Vec<String>> {
    let config: Config = from_json(config)?;
    let chat = py.detach(|| config.chat()).raise()?;
    Ok(chat.iter().flat_map(|chat| chat.warnings()).map(|warning| warning.to_string()).collect())
}
