//! The optional checks: races, uninitialised reads and unfinished copies.

mod deferred;
mod order;
mod races;
mod written;

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use crate::error::FaultKind;
use crate::exec::{Ran, Trap};
use crate::lanes::{LANES, Mask, vectorised};
use crate::launch::Checks;
use crate::memory::{SHARED_WINDOW, window_of};
use crate::program::Op;
use order::{Event, Order};
use races::{Cells, Finding, SameValue};
use written::Written;

/// One operation's access to one allocation, or to shared memory. It is in bounds and aligned.
pub struct Touch<'a> {
    /// The generic address of offset 0.
    pub zero: u64,
    pub storage_bytes: u32,
    /// For each lane.
    pub bytes: u32,
    pub strong: bool,
    pub pc: u32,
    pub first_thread: usize,
    pub lanes: Mask,
    /// Those of idle lanes between the first and the last are in bounds too.
    pub offsets: &'a [u32; LANES],
}

impl Touch<'_> {
    fn is_shared(&self) -> bool {
        window_of(self.zero) == SHARED_WINDOW
    }

    fn address(&self, lane: usize) -> u64 {
        self.zero + u64::from(self.offsets[lane])
    }

    /// From the lowest byte that it touches to the highest.
    fn extent(&self) -> RangeInclusive<u32> {
        let offsets = &self.offsets[self.lanes.span()];
        let widen = |(least, most): (u32, u32), &offset| (least.min(offset), most.max(offset));
        let (least, most) = vectorised(
            #[inline(always)]
            || offsets.iter().fold((u32::MAX, 0), widen),
        );
        least..=most + (self.bytes - 1)
    }

    fn trap(&self, kind: FaultKind, lane: usize, offset: u32, detail: String) -> Box<Trap> {
        Trap::new(kind, self.first_thread + lane, detail).at(self.zero + u64::from(offset))
    }

    /// Visits each lane with each 4-byte word that it touches.
    fn each_word(&self, mut visit: impl FnMut(usize, usize)) {
        (0..self.bytes.div_ceil(4)).for_each(|word| {
            self.lanes.for_each(|lane| visit(lane, (self.offsets[lane] / 4 + word) as usize))
        });
    }
}

#[derive(Default)]
struct Shadow {
    written: Written,
    cells: Cells,
}

/// What a machine remembers of its allocations between launches.
#[derive(Default)]
pub struct History {
    shadows: BTreeMap<u32, Shadow>,
    /// Never goes back, so the events of earlier launches need no clearing.
    now: u32,
}

impl History {
    pub fn initialise(&mut self, window: u32, range: Range<u32>, allocation_bytes: u32) {
        self.shadows.entry(window).or_default().written.add_range(range, allocation_bytes);
    }

    pub fn forget(&mut self, window: u32) {
        self.shadows.remove(&window);
    }
}

/// Watches one launch.
pub struct Checker<'a> {
    checks: Checks,
    pub order: Order,
    history: &'a mut History,
    shared: Shadow,
    /// By word of shared memory, the copy that will write it.
    copies: Vec<Event>,
    words_awaited: usize,
    /// Bytes that race tables may still take.
    budget: u64,
}

impl Drop for Checker<'_> {
    fn drop(&mut self) {
        self.history.now = self.order.now;
    }
}

impl<'a> Checker<'a> {
    pub fn new(checks: Checks, ops: &[Op], history: &'a mut History, available: u64) -> Self {
        let mut held: u64 = history.shadows.values().map(|shadow| shadow.cells.bytes()).sum();
        if history.now > u32::MAX / 2 || held > available / 2 {
            history.shadows.values_mut().for_each(|shadow| shadow.cells = Cells::default());
            (history.now, held) = (0, 0);
        }
        let (order, budget) = (Order::new(history.now, ops), available - held);
        Self {
            checks,
            order,
            history,
            shared: Shadow::default(),
            copies: Vec::new(),
            words_awaited: 0,
            budget,
        }
    }

    pub fn start_block(&mut self, block: u64, initialised: Range<u32>, shared_bytes: u32) {
        self.order.start_block(block);
        self.shared.written.clear();
        self.shared.written.add_range(initialised, shared_bytes);
        if std::mem::take(&mut self.words_awaited) > 0 {
            self.copies.fill(Event::default());
        }
    }

    fn written(&mut self, touch: &Touch) -> &mut Written {
        if touch.is_shared() {
            &mut self.shared.written
        } else {
            &mut self.history.shadows.entry(window_of(touch.zero)).or_default().written
        }
    }

    pub fn read(&mut self, touch: &Touch) -> Ran {
        let extent = touch.extent();
        self.check_copies(touch, &extent, "read")?;
        self.acquire(touch, false);
        self.check_races(touch, &extent, None)?;
        self.check_written(touch, &extent)
    }

    pub fn write(&mut self, touch: &Touch, same_value: SameValue) -> Ran {
        let extent = touch.extent();
        self.check_copies(touch, &extent, "write")?;
        self.check_races(touch, &extent, Some(same_value))?;
        self.written(touch).add(touch);
        if touch.strong && self.checks.races {
            let tracked =
                touch.lanes.lanes().map(|lane| self.order.release(touch.address(lane))).last();
            if tracked.is_some_and(|addresses| 64 * addresses as u64 > self.budget) {
                return Err(Self::too_large(touch));
            }
        }
        Ok(())
    }

    /// An atomic.
    pub fn update(&mut self, touch: &Touch) -> Ran {
        let extent = touch.extent();
        self.check_copies(touch, &extent, "write")?;
        self.check_written(touch, &extent)?;
        self.acquire(touch, true);
        self.write(touch, &|_, _| false)
    }

    pub fn start_copy(&mut self, touch: &Touch) -> Ran {
        let extent = touch.extent();
        self.check_copies(touch, &extent, "write")?;
        // The write may land at any time from now until the wait.
        self.check_races(touch, &extent, Some(&|_, _| false))?;
        if self.checks.async_copies {
            self.copies.resize(touch.storage_bytes as usize / 4, Event::default());
            let first = self.order.event(touch.pc, false).0 + touch.first_thread as u64;
            touch.each_word(|lane, word| {
                self.words_awaited += usize::from(self.copies[word] == Event::default());
                self.copies[word] = Event(first + lane as u64);
            });
        }
        Ok(())
    }

    pub fn finish_copy(&mut self, touch: &Touch) -> Ran {
        if self.checks.async_copies {
            touch.each_word(|_, word| {
                self.words_awaited -=
                    usize::from(std::mem::take(&mut self.copies[word]) != Event::default())
            });
        }
        self.write(touch, &|_, _| false)
    }

    /// The lanes of an atomic take turns, so each also `releases` to the next.
    fn acquire(&mut self, touch: &Touch, releases: bool) {
        if touch.strong && self.checks.races {
            for lane in touch.lanes.lanes() {
                self.order.acquire(touch.address(lane), touch.first_thread + lane);
                if releases {
                    self.order.release(touch.address(lane));
                }
            }
        }
    }

    fn check_copies(&self, touch: &Touch, extent: &RangeInclusive<u32>, verb: &str) -> Ran {
        let mut found = None;
        let awaited = || {
            vectorised(
                #[inline(always)]
                || {
                    let words =
                        &self.copies[*extent.start() as usize / 4..=*extent.end() as usize / 4];
                    words.len() > 16 * LANES || words.iter().fold(0, |any, copy| any | copy.0) != 0
                },
            )
        };
        if self.words_awaited > 0 && touch.is_shared() && awaited() {
            touch.each_word(|lane, word| {
                if self.copies[word] != Event::default() {
                    found.get_or_insert((lane, word));
                }
            });
        }
        let Some((lane, word)) = found else { return Ok(()) };
        let detail = format!("a {verb} before the wait for the copy");
        let mut trap = touch.trap(
            FaultKind::UnfinishedCopy,
            lane,
            touch.offsets[lane].max(4 * word as u32),
            detail,
        );
        trap.other = Some(self.order.actor(self.copies[word]));
        Err(trap)
    }

    fn check_written(&mut self, touch: &Touch, extent: &RangeInclusive<u32>) -> Ran {
        match self
            .checks
            .uninitialised
            .then(|| self.written(touch).find_missing(touch, extent))
            .flatten()
        {
            Some((lane, offset)) => Err(touch.trap(
                FaultKind::Uninitialised,
                lane,
                offset,
                format!("{}-byte read", touch.bytes),
            )),
            None => Ok(()),
        }
    }

    fn too_large(touch: &Touch) -> Box<Trap> {
        let lane = touch.lanes.span().start;
        touch.trap(
            FaultKind::Limit,
            lane,
            touch.offsets[lane],
            "the launch is too large to check for races within the machine's memory limit".into(),
        )
    }

    /// `write` is `None` for a read.
    fn check_races(
        &mut self,
        touch: &Touch,
        extent: &RangeInclusive<u32>,
        write: Option<SameValue>,
    ) -> Ran {
        if !self.checks.races {
            return Ok(());
        }
        let (cells, floor) = if touch.is_shared() {
            (&mut self.shared.cells, self.order.block_met)
        } else {
            self.budget = self
                .budget
                .checked_sub(self.order.remember_block())
                .ok_or_else(|| Self::too_large(touch))?;
            (
                &mut self.history.shadows.entry(window_of(touch.zero)).or_default().cells,
                self.order.launch_start,
            )
        };
        let (lane, offset, earlier, earlier_wrote) = match cells.access(
            touch,
            extent,
            write,
            &self.order,
            Event::at(floor),
            &mut self.budget,
        ) {
            Ok(()) if self.order.now < u32::MAX => return Ok(()),
            Err(Finding::Conflict { lane, offset, earlier, earlier_wrote }) => {
                (lane, offset, earlier, earlier_wrote)
            }
            _ => {
                *cells = Cells::default();
                return Err(Self::too_large(touch));
            }
        };
        let [verb, earlier_verb] =
            [write.is_some(), earlier_wrote].map(|writes| if writes { "write" } else { "read" });
        let detail = format!("nothing orders this {verb} after another thread's {earlier_verb}");
        let mut trap = touch.trap(FaultKind::Race, lane, offset, detail);
        trap.other = Some(self.order.actor(earlier));
        Err(trap)
    }
}
