//! Lets Python handle signals, such as that of Ctrl-C, while a long call runs without the GIL.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::error::Result;

/// Each look takes the GIL, which a busy thread keeps for 5 ms.
const INTERVAL: Duration = Duration::from_millis(100);

/// Releases the GIL for `run`, which ends early once the function that it is given returns true. That happens
/// when a signal's handler has raised an exception, which is then the result.
pub fn detach_until_signal<T: Send>(
    py: Python<'_>,
    run: impl FnOnce(&(dyn Fn() -> bool + Sync)) -> T + Send,
) -> Result<T> {
    let state = Mutex::new((Instant::now(), None));
    let outcome = py.detach(|| {
        run(&|| {
            let (looked, raised) = &mut *state.lock().unwrap_or_else(PoisonError::into_inner);
            if raised.is_none() && looked.elapsed() > INTERVAL {
                *raised = Python::try_attach(|py| py.check_signals().err()).flatten();
                *looked = Instant::now();
            }
            raised.is_some()
        })
    });
    match state.into_inner().unwrap_or_else(PoisonError::into_inner).1 {
        Some(exception) => Err(exception.into()),
        None => Ok(outcome),
    }
}
