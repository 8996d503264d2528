//! Our errors as Python's ordinary exceptions, with the same messages.

use std::io;

use pyo3::exceptions::{PyIndexError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::{PyErr, PyResult};
use tokenloom_base::{Error, ErrorKind, Result};

pub trait Raise<T> {
    fn raise(self) -> PyResult<T>;
}

impl<T> Raise<T> for Result<T> {
    fn raise(self) -> PyResult<T> {
        self.map_err(|error| exception(&error))
    }
}

fn exception(error: &Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Io => match system_cause(&message) {
            // PyO3 picks the subclass, such as `FileNotFoundError`, by the kind.
            Some(cause) => io::Error::new(cause, message).into(),
            None => PyOSError::new_err(message),
        },
        ErrorKind::OutOfRange => PyIndexError::new_err(message),
        ErrorKind::Worker | ErrorKind::Torch => PyRuntimeError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// An [`Error`] keeps only the text of its cause, which ends in the system's number for it.
fn system_cause(message: &str) -> Option<io::ErrorKind> {
    let number = message.strip_suffix(')')?.rsplit_once("(os error ")?.1;
    Some(io::Error::from_raw_os_error(number.parse().ok()?).kind())
}
