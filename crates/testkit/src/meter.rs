//! Measures and rations the memory of one thread, and measures that of the process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::thread;

/// The bytes that some work has asked for.
#[derive(Debug, Clone, Copy)]
pub struct Usage {
    /// All that it asked for.
    pub total: usize,
    /// The most that it held at once.
    pub peak: usize,
    held: isize,
}

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage::NONE) };
    static LARGEST_GRANTED: Cell<usize> = const { Cell::new(usize::MAX) };
}

static BLOCKS: AtomicIsize = AtomicIsize::new(0);
static BYTES: AtomicIsize = AtomicIsize::new(0);

impl Usage {
    const NONE: Self = Self { total: 0, peak: 0, held: 0 };

    /// What `work` uses on this thread. It is nothing unless the global allocator is a [`Meter`].
    pub fn of(work: impl FnOnce()) -> Self {
        USAGE.set(Self::NONE);
        work();
        USAGE.get()
    }

    /// What `work` uses on a new thread, which has no scratch yet and is refused more than `largest` at a time.
    pub fn of_new_thread(largest: usize, work: impl FnOnce() + Send) -> Self {
        let measured = || {
            LARGEST_GRANTED.set(largest);
            Self::of(work)
        };
        thread::scope(|scope| scope.spawn(measured).join().unwrap())
    }

    fn record(bytes: isize) {
        BLOCKS.fetch_add(bytes.signum(), Relaxed);
        BYTES.fetch_add(bytes, Relaxed);
        let Self { total, peak, held } = USAGE.get();
        let (total, held) = (total.saturating_add(bytes.max(0) as usize), held + bytes);
        USAGE.set(Self { total, peak: peak.max(held.max(0) as usize), held });
    }
}

/// The system's allocator, which keeps each thread's [`Usage`].
#[derive(Debug)]
pub struct Meter;

impl Meter {
    /// The allocations that all threads hold now, and their bytes.
    pub fn held() -> [isize; 2] {
        [BLOCKS.load(Relaxed), BYTES.load(Relaxed)]
    }
}

fn grant(layout: Layout, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    let memory =
        if layout.size() <= LARGEST_GRANTED.get() { allocate() } else { std::ptr::null_mut() };
    if !memory.is_null() {
        Usage::record(layout.size() as isize);
    }
    memory
}

// SAFETY: it passes everything on to the system's allocator, or fails.
unsafe impl GlobalAlloc for Meter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        grant(layout, || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        grant(layout, || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        Usage::record(-(layout.size() as isize));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}
