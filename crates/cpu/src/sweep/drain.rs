//! Writes one block of rows past the cache while the next is being computed. On its own, that writing would
//! leave the arithmetic idle.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::dot::TALLEST_BLOCK;
use crate::scratch::LINE;
use crate::vector::{load, store_past_cache};

/// The whole cache lines of some finished rows.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Drain {
    rows: [(*const u8, *mut u8); TALLEST_BLOCK],
    bytes: usize,
}

impl Drain {
    /// Takes on a block's rows of `bytes`, each with where it goes, and copies their ragged ends at once.
    ///
    /// # Safety
    /// The rows are readable and writable, and longer than two cache lines.
    pub unsafe fn new(block: impl Iterator<Item = (*const u8, *mut u8)>, bytes: usize) -> Self {
        let mut drain = Self {
            rows: [(std::ptr::null(), std::ptr::null_mut()); TALLEST_BLOCK],
            bytes: (bytes / LINE - 1) * LINE,
        };
        for (place, (from, to)) in drain.rows.iter_mut().zip(block) {
            let head = to.addr().wrapping_neg() % LINE;
            let tail = head + drain.bytes;
            // SAFETY: the caller's promise.
            unsafe {
                from.copy_to_nonoverlapping(to, head);
                from.add(tail).copy_to_nonoverlapping(to.add(tail), bytes - tail);
                *place = (from.add(head), to.add(head));
            }
        }
        drain
    }

    /// Writes some `bytes`, which are whole vectors, of some of the rows.
    ///
    /// # Safety
    /// They are among those that it took on, and the thread finishes its streams before anything reads them.
    #[inline(always)]
    pub unsafe fn advance<S: Simd>(&self, simd: S, rows: Range<usize>, bytes: Range<usize>) {
        for &(from, to) in &self.rows[rows] {
            let mut x = bytes.start;
            while x < bytes.end.min(self.bytes) {
                // SAFETY: the caller's promise; `new` has aligned the rows.
                unsafe { store_past_cache::<S>(load(simd, from.add(x)), to.add(x)) };
                x += S::u8s::LEN;
            }
        }
    }
}
