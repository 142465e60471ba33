//! The sixteen barriers of a block. They count whole warps: a warp arrives when all its live lanes have.

use super::Ran;
use super::block::Block;
use super::group::{Group, Path};
use super::registers::Active;
use crate::check::Checker;
use crate::lanes::{BLOCK_WARPS, Mask, WARP, first_lanes, ones};
use crate::program::{BARRIERS, Op};

#[derive(Clone, Copy, Default)]
struct Barrier {
    /// By warp, the lanes that have come while others of their warp have not.
    early: [u32; BLOCK_WARPS],
    /// One bit a warp.
    arrived: u32,
    waiting: u32,
    arrivals: u32,
    /// Threads; 0 stands for all that have not exited.
    expected: u32,
    /// Threads that came with a true predicate, and with a false one.
    tally: [u32; 2],
}

#[derive(Default)]
pub struct Barriers {
    barriers: [Barrier; BARRIERS],
    /// One bit a barrier.
    in_use: u32,
    live: [u32; BLOCK_WARPS],
    /// One bit a warp.
    live_warps: u32,
    released: u32,
    tallies: [[u32; 2]; BLOCK_WARPS],
}

impl Barriers {
    pub fn start(&mut self, threads: usize) {
        ones(std::mem::take(&mut self.in_use))
            .for_each(|number| self.barriers[number] = Barrier::default());
        self.live = std::array::from_fn(|warp| first_lanes(threads.saturating_sub(warp * WARP)));
        (self.live_warps, self.released) = (first_lanes(threads.div_ceil(WARP)), 0);
    }

    pub fn exit(&mut self, first_warp: usize, mask: Mask, mut checker: Option<&mut Checker>) {
        for (warp, lanes) in mask.warps().map(|(warp, lanes)| (first_warp + warp, lanes)) {
            self.live[warp] &= !lanes;
            self.live_warps &= !(u32::from(self.live[warp] == 0) << warp);
            ones(self.in_use).for_each(|number| self.advance(number, warp, checker.as_deref_mut()));
        }
    }

    /// Counts `warp` if all of it has come, and opens the barrier if enough have.
    fn advance(&mut self, number: usize, warp: usize, mut checker: Option<&mut Checker>) {
        let barrier = &mut self.barriers[number];
        if barrier.early[warp] != 0 && self.live[warp] & !barrier.early[warp] == 0 {
            barrier.early[warp] = 0;
            barrier.arrived |= 1 << warp;
            barrier.arrivals += 1;
            if let Some(checker) = checker.as_mut().filter(|_| barrier.expected != 0) {
                checker.order.arrive(number, warp);
            }
        }
        let open = match barrier.expected {
            0 => barrier.arrived != 0 && self.live_warps & !barrier.arrived == 0,
            threads => barrier.arrivals * WARP as u32 >= threads,
        };
        if open {
            let leaving = barrier.waiting & barrier.arrived;
            self.released |= leaving;
            ones(leaving).for_each(|warp| self.tallies[warp] = barrier.tally);
            if let Some(checker) = checker {
                checker.order.open(number, leaving, self.live_warps & !leaving == 0);
            }
            (barrier.waiting, barrier.arrived, barrier.arrivals, barrier.tally) =
                (barrier.waiting & !leaving, 0, 0, [0; 2]);
        }
    }

    pub fn describe(&self, number: u32) -> String {
        let barrier = &self.barriers[number as usize % BARRIERS];
        let lanes = |warps: u32| ones(warps).map(|warp| self.live[warp].count_ones()).sum::<u32>();
        let came = lanes(barrier.arrived)
            + barrier.early.iter().map(|lanes| lanes.count_ones()).sum::<u32>();
        let expected =
            if barrier.expected == 0 { lanes(self.live_warps) } else { barrier.expected };
        format!("barrier {number} has {came} of its {expected} threads, and no other can come")
    }
}

impl Group {
    pub fn arrive(&mut self, block: &mut Block, op: &Op, wait: bool, path: Path) -> Ran {
        for (local, lanes) in path.mask.warps() {
            let (warp, lane) =
                (self.first_warp() + local, local * WARP + lanes.trailing_zeros() as usize);
            let [number, expected] = [0, 1].map(|index| self.registers.get(op.inputs[index], lane));
            if number as usize >= BARRIERS || expected % WARP as u32 != 0 {
                let detail = format!(
                    "barrier {number} for {expected} threads: there are {BARRIERS}, and each counts whole warps"
                );
                return Err(self.invalid(lane, detail));
            }
            block.barriers.in_use |= 1 << number;
            let barrier = &mut block.barriers.barriers[number as usize];
            barrier.early[warp] |= lanes;
            barrier.waiting |= u32::from(wait) << warp;
            barrier.expected = expected;
            if let Some(&vote) = op.inputs.get(2) {
                ones(lanes).for_each(|lane| {
                    barrier.tally
                        [usize::from(self.registers.get(vote, local * WARP + lane) == 0)] += 1
                });
            }
            block.barriers.advance(number as usize, warp, block.checker.as_mut());
        }
        if wait {
            self.at_barrier.push(path);
        } else {
            self.schedule(path.pc + 1, path.mask);
        }
        Ok(())
    }

    /// Schedules the warps whose barrier has opened.
    pub fn leave_barriers(&mut self, block: &mut Block) {
        let (barriers, first_warp) = (&mut block.barriers, self.first_warp());
        let released = Mask(std::array::from_fn(|local| {
            (barriers.released >> (first_warp + local) & 1).wrapping_neg()
        }));
        released.warps().for_each(|(local, _)| barriers.released &= !(1 << (first_warp + local)));
        let mut waiting = std::mem::take(&mut self.at_barrier);
        waiting.retain_mut(|path| {
            let leaving = path.mask & released;
            for (index, &row) in block.grid.program.ops[path.pc as usize].outputs.iter().enumerate()
            {
                for (local, lanes) in leaving.warps() {
                    let active = Active::new(Mask::of_warp(local, lanes), self.live);
                    self.registers.broadcast(
                        row,
                        barriers.tallies[first_warp + local][index],
                        &active,
                    );
                }
            }
            self.schedule(path.pc + 1, leaving);
            path.mask = path.mask - released;
            !path.mask.is_empty()
        });
        self.at_barrier = waiting;
    }
}
