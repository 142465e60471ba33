//! Loads, stores and atomics.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{MutexGuard, PoisonError};

use super::block::Block;
use super::group::Group;
use super::registers::Active;
use super::spaces::{Region, Request};
use super::{Grid, Ran};
use crate::check::{Checker, Touch};
use crate::lanes::{LANES, Mask};
use crate::program::{Access, Input, Op, Update};

fn lock_if_strong<'a>(grid: &'a Grid, access: &Access) -> Option<MutexGuard<'a, ()>> {
    access.strong.then(|| grid.strong.lock().unwrap_or_else(PoisonError::into_inner))
}

#[inline(always)]
fn extend(piece: u32, access: &Access) -> u32 {
    let spare = 32 - 8 * access.piece;
    if access.signed { ((piece << spare) as i32 >> spare) as u32 } else { piece }
}

impl Region<'_> {
    /// Describes an access to the checker.
    pub fn touch<'a>(
        &self,
        request: &Request,
        pc: u32,
        lanes: Mask,
        offsets: &'a [u32; LANES],
    ) -> Touch<'a> {
        Touch {
            zero: self.base - u64::from(self.origin),
            storage_bytes: self.words.0.len() as u32 * 4,
            bytes: request.bytes,
            strong: request.access.strong,
            pc,
            first_thread: request.first_thread,
            lanes,
            offsets,
        }
    }

    /// The checker, if it watches this region: not if it is private to a thread, nor if it holds parameters.
    pub fn watcher<'c, 'h>(
        &self,
        checker: &'c mut Option<Checker<'h>>,
    ) -> Option<&'c mut Checker<'h>> {
        checker
            .as_mut()
            .filter(|_| self.stride == 0 && (self.writable || self.written_unchecked.is_some()))
    }

    pub fn note_unchecked_write(&self) {
        if let Some(flag) = self.written_unchecked.filter(|flag| !flag.load(Relaxed)) {
            flag.store(true, Relaxed);
        }
    }
}

impl Group {
    pub fn request<'a>(
        &self,
        access: &'a Access,
        address: &'a [Input],
        writes: bool,
    ) -> Request<'a> {
        Request { access, address, bytes: access.bytes, writes, first_thread: self.first_thread }
    }

    #[inline(never)]
    pub fn load(
        &mut self,
        block: &mut Block,
        pc: u32,
        op: &Op,
        access: &Access,
        active: &Active,
    ) -> Ran {
        let _lock = lock_if_strong(block.grid, access);
        self.polls += u32::from(access.strong);
        let request = self.request(access, &op.inputs, false);
        let pieces = || (0..).step_by(access.piece as usize).zip(&op.outputs);
        if op.inputs.iter().all(|&input| self.registers.uniform(input).is_some()) {
            let (region, offset) =
                block.spaces.locate_lane(&request, &self.registers, active.span.start)?;
            if region.stride == 0 {
                if let Some(checker) = region.watcher(&mut block.checker) {
                    block.offsets.0.fill(offset);
                    checker.read(&region.touch(&request, pc, active.mask, &block.offsets.0))?;
                }
                for (skip, &row) in pieces() {
                    self.registers.broadcast(
                        row,
                        extend(region.words.get(offset + skip, access.piece), access),
                        active,
                    );
                }
                return Ok(());
            }
        }
        let mut rest = active.mask;
        while !rest.is_empty() {
            let (region, lanes) =
                block.spaces.locate(&request, &mut self.registers, rest, &mut block.offsets)?;
            let offsets = &block.offsets.0;
            if let Some(checker) = region.watcher(&mut block.checker) {
                checker.read(&region.touch(&request, pc, lanes, offsets))?;
            }
            for (skip, &row) in pieces() {
                let row = self.registers.row_mut(row, active.whole);
                if access.piece == 4 {
                    region.words.gather(lanes, offsets, skip, row);
                } else {
                    lanes.for_each(|lane| {
                        row[lane] =
                            extend(region.words.get(offsets[lane] + skip, access.piece), access)
                    });
                }
            }
            rest = rest - lanes;
        }
        Ok(())
    }

    #[inline(never)]
    pub fn store(
        &mut self,
        block: &mut Block,
        pc: u32,
        op: &Op,
        access: &Access,
        active: &Active,
    ) -> Ran {
        let _lock = lock_if_strong(block.grid, access);
        let request = self.request(access, &op.inputs, true);
        let pieces = || (0..).step_by(access.piece as usize).zip(&op.inputs[2..]);
        let mut rest = active.mask;
        while !rest.is_empty() {
            let (region, lanes) =
                block.spaces.locate(&request, &mut self.registers, rest, &mut block.offsets)?;
            let offsets = &block.offsets.0;
            if let Some(checker) = region.watcher(&mut block.checker) {
                let same_value = |lane: usize, other_thread: usize| {
                    let other = other_thread.wrapping_sub(self.first_thread);
                    let simultaneous =
                        other < lane && lanes.contains(other) && offsets[other] == offsets[lane];
                    pieces().all(|(skip, &input)| {
                        let old = if simultaneous {
                            self.registers.get(input, other)
                        } else {
                            region.words.get(offsets[lane] + skip, access.piece)
                        };
                        (old ^ self.registers.get(input, lane)) << (32 - 8 * access.piece) == 0
                    })
                };
                checker.write(&region.touch(&request, pc, lanes, offsets), &same_value)?;
            } else {
                region.note_unchecked_write();
            }
            for (skip, &input) in pieces() {
                let index = self.registers.spread(input, 2);
                let row = self.registers.row(index);
                if access.piece == 4 {
                    region.words.scatter(lanes, offsets, skip, row);
                } else if region.written_unchecked.is_none() || block.grid.workers == 1 {
                    lanes.for_each(|lane| {
                        region.words.set_alone(offsets[lane] + skip, access.piece, row[lane])
                    });
                } else {
                    lanes.for_each(|lane| {
                        region.words.set(offsets[lane] + skip, access.piece, row[lane])
                    });
                }
            }
            rest = rest - lanes;
        }
        Ok(())
    }

    #[inline(never)]
    pub fn atomic(
        &mut self,
        block: &mut Block,
        pc: u32,
        op: &Op,
        access: &Access,
        update: &Update,
        active: &Active,
    ) -> Ran {
        let _lock = lock_if_strong(block.grid, access);
        self.polls += u32::from(!op.outputs.is_empty());
        let request = self.request(access, &op.inputs, true);
        let mut rest = active.mask;
        while !rest.is_empty() {
            let (region, lanes) =
                block.spaces.locate(&request, &mut self.registers, rest, &mut block.offsets)?;
            if let Some(checker) = region.watcher(&mut block.checker) {
                checker.update(&region.touch(&request, pc, lanes, &block.offsets.0))?;
            } else {
                region.note_unchecked_write();
            }
            for lane in lanes.lanes() {
                let halves = || {
                    (0..access.bytes / access.piece)
                        .map(|half| (block.offsets.0[lane] + 4 * half, 32 * half))
                };
                let old = halves().fold(0, |old, (offset, shift)| {
                    old | u64::from(region.words.get(offset, access.piece)) << shift
                });
                let new = update(
                    old,
                    self.registers.get_wide(&op.inputs[2..], lane),
                    self.registers.get_wide(&op.inputs[4..], lane),
                );
                halves().for_each(|(offset, shift)| {
                    region.words.set(offset, access.piece, (new >> shift) as u32)
                });
                halves().zip(&op.outputs).for_each(|((_, shift), &row)| {
                    self.registers.set(row, lane, (old >> shift) as u32)
                });
            }
            rest = rest - lanes;
        }
        block.spend(active.span.len() as u64 / 16);
        Ok(())
    }
}
