//! Ending a run early.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use faltung_core::{Error, Result};

/// The caller's wish to end a run, which its own thread asks for and all threads heed.
pub(crate) struct Stop<'a> {
    wanted: &'a (dyn Fn() -> bool + Sync),
    stopped: AtomicBool,
}

impl<'a> Stop<'a> {
    pub fn new(wanted: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self { wanted, stopped: AtomicBool::new(false) }
    }

    /// Whether a thread may start another tile. The calling thread has seat 0.
    pub fn allows(&self, seat: usize) -> bool {
        if seat == 0 && !self.stopped.load(Relaxed) && (self.wanted)() {
            self.stopped.store(true, Relaxed);
        }
        !self.stopped.load(Relaxed)
    }

    pub fn outcome(self) -> Result<()> {
        if self.stopped.into_inner() { Err(Error::Interrupted) } else { Ok(()) }
    }
}
