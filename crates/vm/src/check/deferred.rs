//! Reads that are not yet in the race tables.
//!
//! Most reads are of memory that nothing writes until the next barrier, or during the whole launch. Such a read
//! cannot race with an earlier write, and matters to a later one only if that comes near it. So it is merely listed,
//! at a cost that does not depend on its lanes, and a write near any listed read first enters them all.

use std::ops::RangeInclusive;

use super::Touch;
use super::order::Event;
use crate::lanes::{LANES, Mask, Row, vectorised};

/// The most bytes in a list.
const CAPACITY: u64 = 32 << 20;
/// How many of the latest patterns a read is compared with.
const RECENT: usize = 4;

/// A set of the 128 equal parts of an allocation.
pub type Parts = u128;

pub fn parts(extent: &RangeInclusive<u32>, storage_bytes: u32) -> Parts {
    let shift = (storage_bytes / Parts::BITS).checked_ilog2().map_or(0, |log| log + 1);
    Parts::MAX << (extent.start() >> shift)
        & Parts::MAX >> (Parts::BITS - 1 - (extent.end() >> shift))
}

struct Read {
    /// That of lane 0.
    event: Event,
    lanes: Mask,
    bytes: u32,
    /// The offsets are `base` plus those of the pattern.
    base: u32,
    pattern: usize,
}

#[derive(Default)]
pub struct Deferred {
    reads: Vec<Read>,
    patterns: Vec<Row>,
    /// Those that the reads touch.
    pub parts: Parts,
}

impl Deferred {
    pub fn bytes(&self) -> u64 {
        (size_of::<Read>() * self.reads.capacity() + size_of::<Row>() * self.patterns.capacity())
            as u64
    }

    pub fn clear(&mut self) {
        self.reads.clear();
        self.patterns.clear();
        self.parts = 0;
    }

    /// Lists a read whose lowest offset is `base`, unless that takes too much memory.
    pub fn push(
        &mut self,
        touch: &Touch,
        event: Event,
        base: u32,
        parts: Parts,
        budget: &mut u64,
    ) -> bool {
        let before = self.bytes();
        let full = self.reads.len() == self.reads.capacity()
            || self.patterns.len() == self.patterns.capacity();
        // A list at most doubles, and starts with four entries.
        if full && 2 * before + 8 * size_of::<Row>() as u64 > CAPACITY.min(*budget) {
            return false;
        }
        let span = touch.lanes.span();
        let fits = |pattern: &Row| {
            let pairs = pattern.0[span.clone()].iter().zip(&touch.offsets[span.clone()]);
            vectorised(
                #[inline(always)]
                || {
                    pairs.fold(0, |any, (relative, offset)| {
                        any | relative.wrapping_add(base) ^ offset
                    }) == 0
                },
            )
        };
        let recent =
            self.patterns.iter().enumerate().rev().take(RECENT).find(|(_, pattern)| fits(pattern));
        let pattern = recent.map_or(self.patterns.len(), |(index, _)| index);
        if pattern == self.patterns.len() {
            self.patterns.push(Row(*touch.offsets));
            self.patterns[pattern]
                .0
                .iter_mut()
                .for_each(|offset| *offset = offset.wrapping_sub(base));
        }
        self.reads.push(Read { event, lanes: touch.lanes, bytes: touch.bytes, base, pattern });
        self.parts |= parts;
        *budget -= self.bytes() - before;
        true
    }

    /// The narrowest read, in bytes.
    pub fn narrowest(&self) -> Option<u32> {
        self.reads.iter().map(|read| read.bytes).min()
    }

    /// Empties the list into `enter`, oldest first.
    pub fn drain(&mut self, mut enter: impl FnMut(Event, Mask, u32, &[u32; LANES])) {
        for &Read { event, lanes, bytes, base, pattern } in &self.reads {
            enter(
                event,
                lanes,
                bytes,
                &self.patterns[pattern].0.map(|offset| offset.wrapping_add(base)),
            );
        }
        self.clear();
    }
}
