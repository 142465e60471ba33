//! The allocations that a running launch makes. The list only grows, so other blocks can read it meanwhile.

use std::sync::{Mutex, OnceLock, PoisonError};

use crate::limits;
use crate::memory::Allocation;

const CHUNK: usize = limits::HEAP_ALLOCATIONS.isqrt();

type Chunk<T> = OnceLock<Box<[T]>>;

#[derive(Default)]
pub struct Heap {
    chunks: Chunk<Chunk<OnceLock<Allocation>>>,
    /// Allocations, and their bytes.
    totals: Mutex<(usize, u64)>,
}

fn filled<T: Default>(chunk: &Chunk<T>) -> &[T] {
    chunk.get_or_init(|| std::iter::repeat_with(T::default).take(CHUNK).collect())
}

impl Heap {
    /// Returns the index of a new allocation, unless it is past a limit.
    pub fn push(&self, bytes: u64, available: u64) -> Option<u32> {
        let mut totals = self.totals.lock().unwrap_or_else(PoisonError::into_inner);
        let (index, total) = (
            totals.0,
            totals
                .1
                .checked_add(bytes)
                .filter(|&total| total <= available.min(limits::HEAP_BYTES))?,
        );
        let slot = &filled(filled(&self.chunks).get(index / CHUNK)?)[index % CHUNK];
        slot.set(Allocation {
            freed_by_kernel: Some(false.into()),
            ..Allocation::new(bytes as usize)?
        })
        .ok()?;
        *totals = (index + 1, total);
        Some(index as u32)
    }

    pub fn get(&self, index: u32) -> Option<&Allocation> {
        self.chunks.get()?.get(index as usize / CHUNK)?.get()?[index as usize % CHUNK].get()
    }

    pub fn into_allocations(self) -> impl Iterator<Item = Allocation> {
        let chunks = self.chunks.into_inner().into_iter().flatten();
        chunks.map_while(OnceLock::into_inner).flatten().map_while(OnceLock::into_inner)
    }
}
