//! Failures as Python exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use faltung::Error;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::{PyErr, PyResult};

/// An exception that `?` can make from the engine's errors too.
pub struct Failure(PyErr);

pub type Result<T> = std::result::Result<T, Failure>;

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        Self(match error {
            Error::Invalid(_) => PyValueError::new_err(message),
            Error::OutOfMemory(_) => PyMemoryError::new_err(message),
            _ => PyRuntimeError::new_err(message),
        })
    }
}

/// A `ValueError`.
pub fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Invalid(message.into()).into())
}

/// Runs the body of an entry point. A panic becomes a `RuntimeError`, as PyO3's own exception for one
/// escapes `except Exception`.
pub fn guard<T>(body: impl FnOnce() -> Result<T>) -> PyResult<T> {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(result) => result.map_err(|failure| failure.0),
        Err(panic) => {
            let message = (panic.downcast_ref::<String>().map(String::as_str))
                .or(panic.downcast_ref::<&str>().copied())
                .unwrap_or("no message");
            Err(PyRuntimeError::new_err(format!("a bug in faltung: {message}")))
        }
    }
}
