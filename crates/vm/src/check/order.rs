//! Which earlier accesses happen before a thread's next one.
//!
//! Blocks run one after another, and one clock ticks at every synchronisation, so "all that a warp did
//! before time T" is a single number. Barriers and `bar.warp.sync` are tracked exactly. A release is
//! tracked coarsely, as covering all that any thread did before its fence: that can hide a race, but never
//! invents one.

use std::collections::HashMap;

use crate::exec::Actor;
use crate::lanes::{BLOCK_WARPS, WARP, ones};
use crate::program::{Access, Action, BARRIERS, Op};

type Time = u32;

/// An access, packed with its time on top so that an older event is a smaller number. 0 is none.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event(pub u64);

impl Event {
    const STRONG: u64 = 1 << 10;

    /// The least event of a time.
    #[inline(always)]
    pub fn at(time: Time) -> Self {
        Self(u64::from(time) << 32)
    }

    #[inline(always)]
    fn time(self) -> Time {
        (self.0 >> 32) as Time
    }

    #[inline(always)]
    pub fn thread(self) -> usize {
        (self.0 % Self::STRONG) as usize
    }

    fn pc(self) -> u32 {
        self.0 as u32 >> 11
    }

    #[inline(always)]
    pub fn warp(self) -> usize {
        self.thread() / WARP
    }

    #[inline(always)]
    pub fn both_strong(self, other: Self) -> bool {
        self.0 & other.0 & Self::STRONG != 0
    }
}

/// What a set of warps knows when it meets at a barrier.
#[derive(Clone, Copy, Default)]
struct Knowledge {
    warps: [Time; BLOCK_WARPS],
    acquired: Time,
}

#[derive(Default)]
pub struct Order {
    /// The operations that compare and swap, in order.
    swaps: Vec<u32>,
    pub now: Time,
    pub launch_start: Time,
    pub block_start: Time,
    /// When the whole block last met, or else when it started.
    pub block_met: Time,
    /// Whether anything short of a whole-block barrier has ordered accesses since `block_met`, or any
    /// thread of the block has acquired anything.
    pub intricate: bool,
    /// By warp: the times before which it follows each warp.
    warps: Vec<[Time; BLOCK_WARPS]>,
    /// By thread: the times before which it follows each lane of its warp.
    lanes: Vec<[Time; WARP]>,
    /// By thread: the time before which it follows everything.
    acquired: Vec<Time>,
    any_acquired: bool,
    barriers: [Knowledge; BARRIERS],
    /// The block's latest fence, or 0.
    fenced: Time,
    /// By address: the latest fence that a strong write there has released.
    released: HashMap<u64, Time>,
    /// When each block that has touched global memory started, and its number.
    blocks: Vec<(Time, u64)>,
    block: u64,
}

fn join<const N: usize>(into: &mut [Time; N], other: &[Time; N]) {
    into.iter_mut().zip(other).for_each(|(time, &other)| *time = other.max(*time));
}

impl Order {
    pub fn new(now: Time, ops: &[Op]) -> Self {
        let is_swap = |op: &Op| matches!(op.action, Action::Atomic(Access { swaps: true, .. }, _));
        let swaps = (0..).zip(ops).filter(|(_, op)| is_swap(op)).map(|(pc, _)| pc).collect();
        let (warps, acquired) = (vec![[0; BLOCK_WARPS]; BLOCK_WARPS], vec![0; BLOCK_WARPS * WARP]);
        Self { now: now + 1, launch_start: now + 1, swaps, warps, acquired, ..Self::default() }
    }

    /// Stops at its greatest value, which the checker reports.
    fn tick(&mut self) -> Time {
        self.now = self.now.saturating_add(1);
        self.now
    }

    pub fn start_block(&mut self, block: u64) {
        // Times from earlier blocks stay in the tables, where they are too old to order anything.
        self.block_start = self.tick();
        (self.block, self.block_met, self.fenced, self.intricate) =
            (block, self.block_start, 0, false);
        if std::mem::take(&mut self.any_acquired) {
            self.acquired.fill(0);
            self.barriers.iter_mut().for_each(|barrier| barrier.acquired = 0);
        }
    }

    /// Lets a later report name this block. Returns the bytes that this takes.
    pub fn remember_block(&mut self) -> u64 {
        let before = self.blocks.capacity();
        if self.blocks.last().is_none_or(|&(start, _)| start != self.block_start) {
            self.blocks.push((self.block_start, self.block));
        }
        ((self.blocks.capacity() - before) * size_of::<(Time, u64)>()) as u64
    }

    /// An access now by thread 0; add the thread's index.
    pub fn event(&self, pc: u32, strong: bool) -> Event {
        Event(Event::at(self.now).0 | u64::from(pc) << 11 | if strong { Event::STRONG } else { 0 })
    }

    pub fn actor(&self, event: Event) -> Actor {
        let earlier =
            self.blocks[..self.blocks.partition_point(|&(start, _)| start <= event.time())].last();
        let block = earlier
            .filter(|_| event.time() < self.block_start)
            .map_or(self.block, |&(_, block)| block);
        Actor { block, thread: event.thread() as u32, pc: event.pc() }
    }

    /// Whether a read and a write need no order. The usual loop around a compare-and-swap starts with a plain load.
    pub fn are_compatible(&self, read: Event, write: Event) -> bool {
        read.both_strong(write) || self.swaps.binary_search(&write.pc()).is_ok()
    }

    /// Whether an event of this launch happens before what `thread` does next.
    #[inline(always)]
    pub fn precedes(&self, event: Event, thread: usize) -> bool {
        let in_block = event.time() >= self.block_start;
        (in_block && (event.time() < self.block_met || event.thread() == thread))
            || (self.intricate && self.precedes_intricately(event, thread))
    }

    fn precedes_intricately(&self, event: Event, thread: usize) -> bool {
        let (time, warp) = (event.time(), thread / WARP);
        let by_lane = || {
            event.warp() == warp
                && self.lanes.get(thread).is_some_and(|lanes| time < lanes[event.thread() % WARP])
        };
        time < self.acquired[thread]
            || (time >= self.block_start && (time < self.warps[warp][event.warp()] || by_lane()))
    }

    fn share_acquired(&mut self, threads: impl Iterator<Item = usize> + Clone, least: Time) {
        if self.any_acquired {
            let latest = threads.clone().map(|thread| self.acquired[thread]).fold(least, Time::max);
            threads.for_each(|thread| self.acquired[thread] = latest);
        }
    }

    /// `whole` says that these are all the lanes of the warp that have not exited.
    pub fn synchronise_lanes(&mut self, warp: usize, lanes: u32, whole: bool) {
        let now = self.tick();
        let threads = (0..WARP)
            .filter(move |lane| lanes >> lane & 1 == 1)
            .map(move |lane| warp * WARP + lane);
        self.intricate = true;
        self.share_acquired(threads.clone(), 0);
        if whole {
            self.warps[warp][warp] = now;
            return;
        }
        self.lanes.resize(BLOCK_WARPS * WARP, [0; WARP]);
        let mut known = [0; WARP];
        threads.clone().for_each(|thread| join(&mut known, &self.lanes[thread]));
        ones(lanes).for_each(|lane| known[lane] = now);
        threads.for_each(|thread| self.lanes[thread] = known);
    }

    /// A warp comes to a barrier that may not involve the whole block.
    pub fn arrive(&mut self, barrier: usize, warp: usize) {
        let now = self.tick();
        let known = &mut self.barriers[barrier];
        join(&mut known.warps, &self.warps[warp]);
        known.warps[warp] = now;
        known.acquired =
            self.acquired[warp * WARP..][..WARP].iter().copied().fold(known.acquired, Time::max);
    }

    /// A barrier lets `warps` go on; `whole` says that they are all that have not exited.
    pub fn open(&mut self, barrier: usize, warps: u32, whole: bool) {
        let known = std::mem::take(&mut self.barriers[barrier]);
        if whole {
            self.block_met = self.tick();
            self.share_acquired(0..BLOCK_WARPS * WARP, 0);
        } else {
            for warp in ones(warps) {
                join(&mut self.warps[warp], &known.warps);
                self.share_acquired(warp * WARP..(warp + 1) * WARP, known.acquired);
            }
        }
        self.intricate = !whole || self.any_acquired;
    }

    pub fn fence(&mut self) {
        self.fenced = self.tick();
    }

    /// A strong write. Returns how many addresses are now tracked.
    pub fn release(&mut self, address: u64) -> usize {
        if self.fenced != 0 {
            self.released.insert(address, self.fenced);
        }
        self.released.len()
    }

    /// A strong read.
    pub fn acquire(&mut self, address: u64, thread: usize) {
        if let Some(&time) = self.released.get(&address) {
            self.acquired[thread] = self.acquired[thread].max(time);
            (self.any_acquired, self.intricate) = (true, true);
        }
    }
}
