//! The threads that work on one tile together.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{pool, vector};

/// An address that a team's jobs use different parts of.
#[derive(Debug, Clone, Copy)]
pub(super) struct Shared(pub *mut u8);

// SAFETY: it is only an address; whoever writes through it shows that the parts are apart.
unsafe impl Sync for Shared {}

impl Shared {
    pub const fn at(&self, offset: usize) -> *mut u8 {
        self.0.wrapping_add(offset)
    }
}

/// One of some teams of equal size, which have consecutive seats of a run.
#[derive(Debug, Clone, Copy)]
pub(super) struct Team {
    pub number: usize,
    pub size: usize,
}

impl Team {
    /// Calls `work(seat, job)` once for each job, and returns when all are done. No two threads have the same
    /// seat at a time.
    pub fn each(self, jobs: usize, work: &(dyn Fn(usize, usize) + Sync)) {
        let first_seat = self.number * self.size;
        if self.size == 1 {
            return (0..jobs).for_each(|job| work(first_seat, job));
        }
        let (next, batch) = (AtomicUsize::new(0), (jobs / (16 * self.size)).max(1));
        pool::share(self.size.min(jobs), &|seat| {
            let claims = std::iter::repeat_with(|| next.fetch_add(batch, Ordering::Relaxed));
            let claimed = claims.flat_map(|first| first..first + batch);
            claimed.take_while(|&job| job < jobs).for_each(|job| work(first_seat + seat, job));
            vector::finish_streams();
        });
    }
}
