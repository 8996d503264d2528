//! Our errors as Python's ordinary exceptions, and their advice in keywords.

use std::io;

use pyo3::exceptions::{PyIndexError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use serde_json::{Value, json};
use tokenloom_base::settings::keys_of;
use tokenloom_base::{Error, ErrorKind, Message, Result};
use tokenloom_data::Config;

/// The keywords that are no keys of a [`Config`].
const OTHER_KEYWORDS: [&str; 5] = ["alphabet", "min_count", "sample", "ties", "unknown_token"];

pub trait Raise<T> {
    fn raise(self) -> PyResult<T>;
}

impl<T> Raise<T> for Result<T> {
    fn raise(self) -> PyResult<T> {
        self.map_err(|error| crate::transform::exception_of(&error).unwrap_or_else(|| exception(&error)))
    }
}

fn exception(error: &Error) -> PyErr {
    let message = in_keywords(error.message());
    match error.kind() {
        ErrorKind::Io => match (error.raw_os_error(), error.io_kind()) {
            // Python picks the subclass, such as `FileNotFoundError`, by the number, and PyO3 by the kind.
            (Some(errno), _) => PyOSError::new_err((errno, message)),
            (None, Some(kind)) => io::Error::new(kind, message).into(),
            (None, None) => PyOSError::new_err(message),
        },
        ErrorKind::OutOfRange => PyIndexError::new_err(message),
        ErrorKind::Worker | ErrorKind::Torch => PyRuntimeError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// The text, with `overwrite=True`, `order="feistel"` or `max_length` for a flag. A flag that only the command has stays.
pub fn in_keywords(message: &Message) -> String {
    let takes = |key: &str, value: Value| Config::default().overlaid(&json!({ key: value })).is_ok();
    message.spelled(|key, word| {
        let is_key = keys_of(&Config::default()).is_ok_and(|keys| keys.contains_key(key));
        Some(match key.strip_prefix("no_") {
            Some(switch) => (format!("{switch}=False"), false),
            None if key == "overwrite" || takes(key, true.into()) => (format!("{key}=True"), false),
            None if takes(key, word.into()) && !takes(key, "?".into()) => (format!("{key}=\"{word}\""), true),
            None if key == "special_token" => ("`special_tokens`".into(), false),
            None if is_key || OTHER_KEYWORDS.contains(&key) => (format!("`{key}`"), false),
            None => return None,
        })
    })
}
