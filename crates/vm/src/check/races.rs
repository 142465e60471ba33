//! The latest write and two unordered reads of each cell of an allocation.

use super::Touch;
use super::order::{Event, Order};

pub struct Conflict {
    pub lane: usize,
    pub offset: u32,
    pub earlier: Event,
    pub earlier_wrote: bool,
}

/// A table is empty until it is needed. Cells are words until a narrower access splits them.
pub struct Cells {
    /// The base-2 logarithm of the bytes in a cell.
    shift: u32,
    writes: Vec<u64>,
    reads: [Vec<u64>; 2],
}

impl Default for Cells {
    fn default() -> Self {
        Self { shift: 2, writes: Vec::new(), reads: Default::default() }
    }
}

impl Cells {
    pub fn bytes(&self) -> u64 {
        8 * (self.writes.len() + self.reads[0].len() + self.reads[1].len()) as u64
    }

    /// Makes the tables that an access needs, and takes their bytes from `budget`. `None` if it is too small.
    pub fn prepare(&mut self, touch: &Touch, writes: bool, budget: &mut u64) -> Option<()> {
        let shift = self.shift.min(touch.bytes.trailing_zeros());
        let cells = (touch.storage_bytes >> shift) as usize;
        let [first, second] = &mut self.reads;
        for (table, needed) in [(&mut self.writes, writes), (first, !writes), (second, !writes)] {
            if table.len() != cells && (needed || !table.is_empty()) {
                *budget = budget.checked_sub(8 * (cells - table.len()) as u64)?;
                // Zeroed pages cost nothing until they are touched.
                let old = std::mem::replace(table, vec![0; cells]);
                let split = table.chunks_mut(1 << (self.shift - shift)).zip(old);
                split.filter(|&(_, event)| event != 0).for_each(|(parts, event)| parts.fill(event));
            }
        }
        self.shift = shift;
        Some(())
    }

    /// Calls `visit` with each lane, its event, and each cell that it covers.
    #[inline(always)]
    fn each_cell(
        shift: u32,
        touch: &Touch,
        order: &Order,
        mut visit: impl FnMut(usize, Event, usize),
    ) {
        let first = order.event(touch.pc, touch.strong).0 + touch.first_thread as u64;
        for part in 0..touch.bytes >> shift {
            touch.lanes.for_each(
                #[inline(always)]
                |lane| {
                    visit(
                        lane,
                        Event(first + lane as u64),
                        ((touch.offsets[lane] >> shift) + part) as usize,
                    )
                },
            );
        }
    }

    /// Records a read. Events before `floor` are ordered before everything.
    pub fn read(&mut self, touch: &Touch, order: &Order, floor: Event) -> Option<Conflict> {
        let Self { shift, writes, reads: [first, second] } = self;
        let mut conflict = None;
        let unordered = |earlier: Event, event: Event| {
            earlier >= floor && !order.precedes(earlier, event.thread())
        };
        Self::each_cell(
            *shift,
            touch,
            order,
            #[inline(always)]
            |lane, event, cell| {
                let earlier = Event(writes.get(cell).copied().unwrap_or(0));
                if unordered(earlier, event) && !earlier.both_strong(event) {
                    conflict.get_or_insert(Conflict {
                        lane,
                        offset: (cell << *shift) as u32,
                        earlier,
                        earlier_wrote: true,
                    });
                }
                // Of many readers, keep two that lie far apart: a writer can hardly follow both and not the rest.
                let kept = Event(first[cell]);
                if !unordered(kept, event) {
                    first[cell] = event.0;
                } else if kept >= Event::at(order.block_start)
                    && (kept.warp() != event.warp() || !unordered(Event(second[cell]), event))
                {
                    second[cell] = event.0;
                }
            },
        );
        conflict
    }

    /// Records a write. `same_value` says whether a lane stores what another thread has stored there.
    pub fn write(
        &mut self,
        touch: &Touch,
        order: &Order,
        floor: Event,
        same_value: &dyn Fn(usize, usize) -> bool,
    ) -> Option<Conflict> {
        let Self { shift, writes, reads } = self;
        let mut conflict = None;
        Self::each_cell(
            *shift,
            touch,
            order,
            #[inline(always)]
            |lane, event, cell| {
                let races = |earlier: Event| {
                    earlier >= floor
                        && !order.precedes(earlier, event.thread())
                        && !earlier.both_strong(event)
                };
                let mut report = |earlier, earlier_wrote| {
                    conflict.get_or_insert(Conflict {
                        lane,
                        offset: (cell << *shift) as u32,
                        earlier,
                        earlier_wrote,
                    });
                };
                let earlier = Event(std::mem::replace(&mut writes[cell], event.0));
                if races(earlier) && !same_value(lane, earlier.thread()) {
                    report(earlier, true);
                }
                for table in reads.iter() {
                    if let Some(earlier) =
                        table.get(cell).map(|&event| Event(event)).filter(|&earlier| races(earlier))
                    {
                        report(earlier, false);
                    }
                }
            },
        );
        conflict
    }
}
