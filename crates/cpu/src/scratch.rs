//! Working memory: laid out when a plan is made, and kept between runs.

use std::cell::Cell;
use std::sync::Mutex;

use faltung_core::{Error, Result, prefer_huge_pages};

/// The size of a cache line, to which every buffer is aligned.
pub(crate) const LINE: usize = 64;
/// Loops work in whole blocks of vectors, so they may run this many bytes past the end of a row.
const SLACK: usize = 4 * LINE;
pub(crate) const PAGE: usize = 4096;
/// A loop that walks down the rows of a buffer sends the hardware's prefetcher dozens of rows past its end, where
/// it would take another thread's lines away. So up to this much between threads stays unused.
const MAX_GAP: usize = 512 << 10;
/// Up to this size memory stays with the calling thread, so that the next plan finds it too.
const KEPT_BY_THREAD: usize = 64 << 20;

/// The memory of one thread, as it is being divided up. Sizes saturate, and then cannot be allocated.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Space {
    bytes: usize,
}

/// Some equally long rows in a thread's memory.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Buffer {
    start: usize,
    pitch: usize,
    pub rows: usize,
}

impl Space {
    /// Makes room for `rows` rows of `len` elements of `size` bytes.
    pub fn reserve(&mut self, rows: usize, len: usize, size: usize) -> Buffer {
        // An odd number of lines spreads the rows over all sets of the cache.
        let lines = len.saturating_mul(size).saturating_add(SLACK).div_ceil(LINE) | 1;
        let buffer = Buffer { start: self.bytes, pitch: lines.saturating_mul(LINE), rows };
        self.bytes = self.bytes.saturating_add(buffer.pitch.saturating_mul(rows));
        buffer
    }

    /// Makes room for one row of `T`.
    pub fn table<T>(&mut self, len: usize) -> Buffer {
        self.reserve(1, len, size_of::<T>())
    }

    /// Makes room for `count` copies of `inner`, which are found with [`Scratch::nested`].
    pub fn nest(&mut self, inner: Self, count: usize) -> Buffer {
        self.reserve(count, inner.bytes(), 1)
    }

    /// What each copy takes. A page between threads keeps one's hardware prefetches out of the next one's lines.
    pub const fn bytes(self) -> usize {
        self.bytes.saturating_add(PAGE) / LINE * LINE
    }

    /// Calls `run` with memory for each of `seats` threads. What is too large to stay with the calling
    /// thread stays in `kept`.
    pub fn provide(
        self,
        seats: usize,
        kept: &Mutex<Vec<u8>>,
        run: impl FnOnce(&(dyn Fn(usize) -> Scratch + Sync)),
    ) -> Result<()> {
        thread_local!(static KEPT: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let gap = if seats > 1 { self.bytes().saturating_mul(3).min(MAX_GAP) } else { 0 };
        let share = self.bytes().saturating_add(gap);
        let bytes = share.saturating_mul(seats);
        let exchange = |memory: Vec<u8>| {
            if bytes <= KEPT_BY_THREAD {
                KEPT.try_with(|kept| kept.replace(memory)).ok()
            } else {
                kept.try_lock().ok().map(|mut kept| std::mem::replace(&mut *kept, memory))
            }
        };
        let mut memory = exchange(Vec::new()).unwrap_or_default();
        if memory.len() < bytes {
            drop(memory);
            memory = allocate(bytes)?;
        }
        let start = memory.as_mut_ptr();
        let first = Scratch(start.wrapping_add(start.addr().wrapping_neg() % LINE));
        run(&move |seat| first.advanced(seat * share));
        exchange(memory);
        Ok(())
    }
}

/// Zeroed memory, or an error that says how much was wanted.
pub(crate) fn allocate(bytes: usize) -> Result<Vec<u8>> {
    let mut memory = bytemuck::try_zeroed_vec(bytes).map_err(|()| {
        Error::OutOfMemory(format!("the filter needs {} MiB to work in", bytes >> 20))
    })?;
    prefer_huge_pages(&mut memory);
    Ok(memory)
}

/// The memory of one thread. It is initialised, but holds whatever the last run left.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Scratch(*mut u8);

// SAFETY: it is only an address; each thread is given its own.
unsafe impl Sync for Scratch {}

impl Scratch {
    fn advanced(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    pub const fn start(self) -> *mut u8 {
        self.0
    }

    /// The start of a row of `buffer`.
    #[inline]
    pub fn row(self, buffer: Buffer, row: usize) -> *mut u8 {
        debug_assert!(row < buffer.rows);
        self.0.wrapping_add(buffer.start + row * buffer.pitch)
    }

    /// One copy in a [`Space::nest`].
    #[inline]
    pub fn nested(self, buffer: Buffer, copy: usize) -> Self {
        Self(self.row(buffer, copy))
    }

    /// The start of a [`Space::table`].
    #[inline]
    pub fn table<T>(self, buffer: Buffer) -> *mut T {
        self.row(buffer, 0).cast()
    }
}
