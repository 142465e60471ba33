//! `cp.async`. A copy reads at once and writes at its wait, the latest that is legal, so a missing wait shows.

use std::collections::VecDeque;

use super::block::Block;
use super::group::Group;
use super::registers::Active;
use super::spaces::Request;
use super::{Ran, Trap};
use crate::check::Touch;
use crate::error::FaultKind;
use crate::lanes::{LANES, Mask, Row};
use crate::limits;
use crate::program::{Access, Op};

/// The copies that one operation started.
struct Batch {
    lanes: Mask,
    pc: u32,
    bytes: u32,
    /// The generic address of offset 0, for reports.
    zero: u64,
    offsets: Row,
    data: [[u32; 4]; LANES],
    /// For each lane, how many groups it had committed before.
    committed: Row,
}

#[derive(Default)]
pub struct Copies {
    batches: VecDeque<Box<Batch>>,
    committed: Box<Row>,
}

impl Copies {
    pub fn clear(&mut self) {
        self.batches.clear();
    }

    pub fn commit(&mut self, lanes: Mask) {
        lanes.for_each(|lane| self.committed.0[lane] = self.committed.0[lane].wrapping_add(1));
    }
}

impl Group {
    #[inline(never)]
    pub fn start_copies(
        &mut self,
        block: &mut Block,
        pc: u32,
        op: &Op,
        [to, from]: [&Access; 2],
        active: &Active,
    ) -> Ran {
        let data = self.read_sources(block, pc, op, from, active.mask)?;
        let request = self.request(to, &op.inputs, true);
        let mut rest = active.mask;
        while !rest.is_empty() {
            let (region, lanes) =
                block.spaces.locate(&request, &mut self.registers, rest, &mut block.offsets)?;
            let touch = region.touch(&request, pc, lanes, &block.offsets.0);
            block.checker.iter_mut().try_for_each(|checker| checker.start_copy(&touch))?;
            let (offsets, committed) =
                (Row::clone(&block.offsets), Row::clone(&self.copies.committed));
            self.copies.batches.push_back(Box::new(Batch {
                lanes,
                pc,
                bytes: to.bytes,
                zero: touch.zero,
                offsets,
                data,
                committed,
            }));
            rest = rest - lanes;
        }
        if self.copies.batches.len() > limits::PENDING_COPIES {
            let detail =
                format!("over {} `cp.async` instructions await their wait", limits::PENDING_COPIES);
            return Err(Trap::new(FaultKind::Limit, self.first_thread + active.span.start, detail));
        }
        Ok(())
    }

    /// What each lane copies, padded with zeros.
    fn read_sources(
        &mut self,
        block: &mut Block,
        pc: u32,
        op: &Op,
        from: &Access,
        mut rest: Mask,
    ) -> Ran<[[u32; 4]; LANES]> {
        let mut data = [[0; 4]; LANES];
        while !rest.is_empty() {
            let first = rest.span().start;
            let bytes = self.registers.get(op.inputs[4], first);
            if bytes > from.bytes {
                return Err(self.invalid(
                    first,
                    format!("a copy of {} bytes has a source of {bytes}", from.bytes),
                ));
            }
            let sizes = self.registers.spread(op.inputs[4], 4);
            let sizes = self.registers.row(sizes);
            let mut lanes = rest.filter(|lane| sizes[lane] == bytes);
            if bytes > 0 {
                let request = Request { bytes, ..self.request(from, &op.inputs[2..], false) };
                let region;
                (region, lanes) = block.spaces.locate(
                    &request,
                    &mut self.registers,
                    lanes,
                    &mut block.offsets,
                )?;
                let offsets = &block.offsets.0;
                block.checker.iter_mut().try_for_each(|checker| {
                    checker.read(&region.touch(&request, pc, lanes, offsets))
                })?;
                for word in 0..bytes.div_ceil(4) {
                    let kept = u32::MAX >> (8 * (4 * word + 4).saturating_sub(bytes));
                    lanes.for_each(|lane| {
                        data[lane][word as usize] =
                            region.words.get(offsets[lane] + 4 * word, 4) & kept
                    });
                }
            }
            rest = rest - lanes;
        }
        Ok(data)
    }

    #[inline(never)]
    pub fn bulk_copy(
        &mut self,
        block: &mut Block,
        pc: u32,
        op: &Op,
        [to, from]: [&Access; 2],
        lanes: Mask,
    ) -> Ran {
        for lane in lanes.lanes() {
            let bytes = self.registers.get(op.inputs[4], lane);
            if !bytes.is_multiple_of(to.bytes) {
                return Err(self.invalid(
                    lane,
                    format!("a bulk copy of {bytes} bytes, which is no multiple of {}", to.bytes),
                ));
            }
            for skip in (0..bytes).step_by(to.bytes as usize) {
                let mut data = [0; 16];
                for (access, address, writes) in
                    [(from, &op.inputs[2..], false), (to, &op.inputs[..], true)]
                {
                    let access =
                        Access { offset: access.offset.wrapping_add(skip.into()), ..*access };
                    let request = self.request(&access, address, writes);
                    let (region, offset) =
                        block.spaces.locate_lane(&request, &self.registers, lane)?;
                    block.offsets.0[lane] = offset;
                    let touch = region.touch(&request, pc, Mask::of_lane(lane), &block.offsets.0);
                    match region.watcher(&mut block.checker) {
                        Some(checker) if writes => checker.write(&touch, &|_, _| false)?,
                        Some(checker) => checker.read(&touch)?,
                        None if writes => region.note_unchecked_write(),
                        None => {}
                    }
                    if writes {
                        region.words.write(offset, &data)
                    } else {
                        region.words.read(offset, &mut data)
                    }
                }
            }
            block.spend(u64::from(bytes / to.bytes));
        }
        Ok(())
    }

    #[inline(never)]
    pub fn await_copies(&mut self, block: &mut Block, age: u32, waiting: Mask) -> Ran {
        let Copies { batches, committed } = &mut self.copies;
        block.spend(batches.len() as u64);
        for batch in batches.iter_mut() {
            let lanes = (batch.lanes & waiting)
                .filter(|lane| committed.0[lane].wrapping_sub(batch.committed.0[lane]) >= age);
            let Batch { pc, bytes, zero, ref offsets, ref data, .. } = **batch;
            let shared = &block.spaces.shared;
            if let Some(checker) = block.checker.as_mut().filter(|_| !lanes.is_empty()) {
                let (storage_bytes, first_thread) = (shared.0.len() as u32 * 4, self.first_thread);
                checker.finish_copy(&Touch {
                    zero,
                    storage_bytes,
                    bytes,
                    strong: false,
                    pc,
                    first_thread,
                    lanes,
                    offsets: &offsets.0,
                })?;
            }
            for word in 0..bytes / 4 {
                lanes.for_each(|lane| {
                    shared.set(offsets.0[lane] + 4 * word, 4, data[lane][word as usize])
                });
            }
            batch.lanes = batch.lanes - lanes;
        }
        batches.retain(|batch| !batch.lanes.is_empty());
        Ok(())
    }
}
