//! The latest write and two unordered reads of each cell of an allocation.

use std::ops::RangeInclusive;

use super::Touch;
use super::deferred::{Deferred, Parts, parts};
use super::order::{Event, Order};
use crate::lanes::{LANES, Mask, WARP, ones, vectorised};

pub enum Finding {
    Conflict {
        lane: usize,
        offset: u32,
        earlier: Event,
        earlier_wrote: bool,
    },
    /// The tables need more than the budget.
    TooLarge,
}

/// Says whether a lane stores what another thread has stored there, which is harmless.
pub type SameValue<'a> = &'a dyn Fn(usize, usize) -> bool;

/// A table is empty until it is needed. Cells are words until a narrower access splits them.
#[derive(Default)]
struct Tables {
    /// A cell has `4 >> splits` bytes.
    splits: u32,
    writes: Vec<u64>,
    reads: [Vec<u64>; 2],
    /// Events before it are ordered before everything.
    floor: Event,
}

#[derive(Default)]
pub struct Cells {
    tables: Tables,
    deferred: Deferred,
    /// Those that have been written since the floor.
    written: Parts,
}

impl Cells {
    pub fn bytes(&self) -> u64 {
        let Tables { writes, reads, .. } = &self.tables;
        8 * (writes.len() + reads[0].len() + reads[1].len()) as u64 + self.deferred.bytes()
    }

    /// Checks and records a read, or else a write. Events before `floor` are ordered before everything.
    pub fn access(
        &mut self,
        touch: &Touch,
        extent: &RangeInclusive<u32>,
        write: Option<SameValue>,
        order: &Order,
        floor: Event,
        budget: &mut u64,
    ) -> Result<(), Finding> {
        let Self { tables, deferred, written } = self;
        if std::mem::replace(&mut tables.floor, floor) != floor {
            deferred.clear();
            *written = 0;
        }
        let (event, parts) = (
            Event(order.event(touch.pc, touch.strong).0 + touch.first_thread as u64),
            parts(extent, touch.storage_bytes),
        );
        if write.is_none()
            && *written & parts == 0
            && deferred.push(touch, event, *extent.start(), parts, budget)
        {
            return Ok(());
        }
        // The reads of a cell are entered in their order.
        if deferred.parts & parts != 0
            && let Some(bytes) = deferred.narrowest()
        {
            tables.prepare(bytes, touch.storage_bytes, false, budget)?;
            deferred.drain(|event, lanes, bytes, offsets| {
                _ = tables.read(Lanes { event, lanes, bytes, offsets }, order)
            });
        }
        tables.prepare(touch.bytes, touch.storage_bytes, write.is_some(), budget)?;
        let lanes = Lanes { event, lanes: touch.lanes, bytes: touch.bytes, offsets: touch.offsets };
        let Some(same_value) = write else { return tables.read(lanes, order) };
        *written |= parts;
        let rest = tables.write_fresh_runs(lanes);
        tables.write(Lanes { lanes: rest, ..lanes }, order, same_value)
    }
}

/// What the tables need to know of an access.
#[derive(Clone, Copy)]
struct Lanes<'a> {
    /// That of lane 0.
    event: Event,
    lanes: Mask,
    bytes: u32,
    offsets: &'a [u32; LANES],
}

impl Lanes<'_> {
    /// Calls `visit` with each lane, its event, and each cell that it covers.
    #[inline(always)]
    fn each_cell(self, shift: u32, mut visit: impl FnMut(usize, Event, usize)) {
        let Self { event, lanes, bytes, offsets } = self;
        for (warp, bits) in lanes.warps() {
            for lane in ones(bits).map(|lane| (warp * WARP) | lane) {
                let (event, first) =
                    (Event(event.0 | lane as u64), (offsets[lane] >> shift) as usize);
                (0..(bytes >> shift) as usize).for_each(
                    #[inline(always)]
                    |part| visit(lane, event, first | part),
                );
            }
        }
    }
}

impl Tables {
    /// The base-2 logarithm of the bytes in a cell.
    fn shift(&self) -> u32 {
        2 - self.splits
    }

    /// Makes the tables that an access needs, and takes their bytes from `budget`.
    fn prepare(
        &mut self,
        bytes: u32,
        storage_bytes: u32,
        writes: bool,
        budget: &mut u64,
    ) -> Result<(), Finding> {
        let (old_shift, shift) = (self.shift(), self.shift().min(bytes.trailing_zeros()));
        let cells = (storage_bytes >> shift) as usize;
        let [first, second] = &mut self.reads;
        for (table, needed) in [(&mut self.writes, writes), (first, !writes), (second, !writes)] {
            if table.len() != cells && (needed || !table.is_empty()) {
                *budget = budget
                    .checked_sub(8 * (cells - table.len()) as u64)
                    .ok_or(Finding::TooLarge)?;
                // Zeroed pages cost nothing until they are touched.
                let old = std::mem::replace(table, vec![0; cells]);
                let split = table.chunks_mut(1 << (old_shift - shift)).zip(old);
                split.filter(|&(_, event)| event != 0).for_each(|(parts, event)| parts.fill(event));
            }
        }
        self.splits = 2 - shift;
        Ok(())
    }

    fn read(&mut self, lanes: Lanes, order: &Order) -> Result<(), Finding> {
        let (shift, floor, block_start) = (self.shift(), self.floor, Event::at(order.block_start));
        let (writes, [first, second]) =
            (&self.writes[..], self.reads.each_mut().map(Vec::as_mut_slice));
        let mut outcome = Ok(());
        let unordered = |earlier: Event, event: Event| {
            earlier >= floor && !order.precedes(earlier, event.thread())
        };
        lanes.each_cell(
            shift,
            #[inline(always)]
            |lane, event, cell| {
                let earlier = Event(writes.get(cell).copied().unwrap_or(0));
                if unordered(earlier, event)
                    && !order.are_compatible(event, earlier)
                    && outcome.is_ok()
                {
                    outcome = Err(Finding::Conflict {
                        lane,
                        offset: (cell << shift) as u32,
                        earlier,
                        earlier_wrote: true,
                    });
                }
                // Of many readers, keep two that lie far apart: a writer can hardly follow both and not the rest.
                let kept = Event(first[cell]);
                if !unordered(kept, event) {
                    first[cell] = event.0;
                } else if kept >= block_start
                    && (kept.warp() != event.warp() || !unordered(Event(second[cell]), event))
                {
                    second[cell] = event.0;
                }
            },
        );
        outcome
    }

    /// Records the writes of warps that cover consecutive cells, none of them used since the floor. Returns the rest.
    fn write_fresh_runs(&mut self, Lanes { event, mut lanes, bytes, offsets }: Lanes) -> Mask {
        let (shift, floor, runs) = (self.shift(), self.floor.0, lanes.runs(offsets, bytes));
        let spread = bytes.trailing_zeros() - shift;
        vectorised(
            #[inline(always)]
            || {
                for (warp, _) in runs.warps() {
                    let first = (offsets[warp * WARP] >> shift) as usize;
                    let (cells, mut latest) = (first..first + (WARP << spread), 0);
                    for table in [&self.writes, &self.reads[0], &self.reads[1]] {
                        latest = table
                            .get(cells.clone())
                            .unwrap_or_default()
                            .iter()
                            .fold(latest, |latest, &event| event.max(latest));
                    }
                    if latest < floor {
                        let event = event.0 | (warp * WARP) as u64;
                        for (index, cell) in self.writes[cells].iter_mut().enumerate() {
                            *cell = event | (index as u64).wrapping_shr(spread);
                        }
                        lanes.0[warp] = 0;
                    }
                }
            },
        );
        lanes
    }

    fn write(&mut self, lanes: Lanes, order: &Order, same_value: SameValue) -> Result<(), Finding> {
        let (shift, floor) = (self.shift(), self.floor);
        let (writes, reads) = (&mut self.writes[..], self.reads.each_ref().map(Vec::as_slice));
        let mut outcome = Ok(());
        lanes.each_cell(
            shift,
            #[inline(always)]
            |lane, event, cell| {
                let [first, second] =
                    reads.map(|table| Event(table.get(cell).copied().unwrap_or(0)));
                let last = Event(std::mem::replace(&mut writes[cell], event.0));
                if last.max(first).max(second) < floor || outcome.is_err() {
                    return;
                }
                for (earlier, earlier_wrote) in [(first, false), (second, false), (last, true)] {
                    let harmless = earlier < floor
                        || order.precedes(earlier, event.thread())
                        || if earlier_wrote {
                            earlier.both_strong(event) || same_value(lane, earlier.thread())
                        } else {
                            order.are_compatible(earlier, event)
                        };
                    if !harmless {
                        outcome = Err(Finding::Conflict {
                            lane,
                            offset: (cell << shift) as u32,
                            earlier,
                            earlier_wrote,
                        });
                    }
                }
            },
        );
        outcome
    }
}
