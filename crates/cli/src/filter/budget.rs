//! Limiting what threads take together.

use std::sync::{Condvar, Mutex, PoisonError};

pub struct Budget {
    limit: usize,
    taken: Mutex<usize>,
    released: Condvar,
}

/// Goes back when it is dropped.
pub struct Share<'a>(&'a Budget, usize);

impl Budget {
    pub const fn new(limit: usize) -> Self {
        Self { limit, taken: Mutex::new(0), released: Condvar::new() }
    }

    /// Waits for this much, or for all there is.
    pub fn take(&self, amount: usize) -> Share<'_> {
        let amount = amount.min(self.limit);
        let taken = self.taken.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = self.released.wait_while(taken, |taken| *taken + amount > self.limit);
        *taken.unwrap_or_else(PoisonError::into_inner) += amount;
        Share(self, amount)
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        *self.0.taken.lock().unwrap_or_else(PoisonError::into_inner) -= self.1;
        self.0.released.notify_all();
    }
}
