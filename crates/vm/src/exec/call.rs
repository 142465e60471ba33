//! Calls and returns. Each lane has a stack of its own, so lanes may be at different depths.

use super::block::Block;
use super::group::{Group, Path};
use super::{Ran, Trap};
use crate::error::FaultKind;
use crate::lanes::{LANES, Mask};
use crate::limits;
use crate::program::{Action, Call, Input, Op, Slot, fixed};

pub struct Frame {
    /// Of the call.
    pc: u32,
    callee: usize,
    saved: Vec<u32>,
    /// Bytes of saved registers in this frame and all below it.
    depth: u32,
}

/// Copies slots between two frames of one thread, each given by its offset in local memory.
fn copy_slots(block: &Block, (from, sources): (u32, &[Slot]), (to, targets): (u32, &[Slot])) {
    let local = &block.spaces.local;
    for (source, target) in sources.iter().zip(targets) {
        let (from, to, bytes) =
            (from + source.start, to + target.start, source.len().min(target.len()) as u32);
        let piece = if (from | to | bytes) % 4 == 0 { 4 } else { 1 };
        (0..bytes)
            .step_by(piece as usize)
            .for_each(|skip| local.set(to + skip, piece, local.get(from + skip, piece)));
    }
}

impl Group {
    fn stack_origin(&self, block: &Block, lane: usize) -> u32 {
        (self.first_thread + lane) as u32 * block.grid.program.stack_bytes
    }

    pub fn call(&mut self, block: &mut Block, op: &Op, call: &Call, path: Path) -> Ran {
        let program = block.grid.program;
        self.stacks.resize_with(LANES, Vec::new);
        for lane in path.mask.lanes() {
            let address = self.registers.get_wide(&op.inputs, lane);
            let Ok(index) = program.callees.binary_search_by_key(&address, |callee| callee.address)
            else {
                return Err(self.invalid(
                    lane,
                    format!("{address:#x} is not the address of a device function"),
                ));
            };
            let callee = &program.callees[index];
            if callee.parameters.len() != call.arguments.len()
                || callee.results.len() < call.results.len()
            {
                return Err(
                    self.invalid(lane, "the call does not match the function's parameters".into())
                );
            }
            let caller_frame = self.registers.get(Input::Row(fixed::FRAME), lane);
            let frame = caller_frame + call.frame_bytes;
            let depth = self.stacks[lane].last().map_or(0, |frame| frame.depth)
                + 4 * call.saved.len() as u32
                + 64;
            if frame + callee.frame_bytes > program.stack_bytes.min(limits::STACK_BYTES)
                || depth > limits::SAVED_REGISTER_BYTES
            {
                let detail = format!("the stack overflows, {} calls deep", self.stacks[lane].len());
                return Err(Trap::new(FaultKind::Limit, self.first_thread + lane, detail));
            }
            let origin = self.stack_origin(block, lane);
            copy_slots(
                block,
                (origin + caller_frame, &call.arguments),
                (origin + frame, &callee.parameters),
            );
            let saved =
                call.saved.clone().map(|row| self.registers.get(Input::Row(row), lane)).collect();
            self.stacks[lane].push(Frame { pc: path.pc, callee: index, saved, depth });
            self.registers.set(fixed::FRAME, lane, frame);
            self.schedule(callee.entry, Mask::of_lane(lane));
            block.spend(1 + (call.saved.len() as u64 + u64::from(callee.frame_bytes)) / 64);
        }
        Ok(())
    }

    pub fn return_from_call(&mut self, block: &Block, mask: Mask) {
        let program = block.grid.program;
        for lane in mask.lanes() {
            let Some(Frame { pc, callee, saved, .. }) = self.stacks[lane].pop() else { continue };
            let Action::Call(call) = &program.ops[pc as usize].action else { continue };
            let frame = self.registers.get(Input::Row(fixed::FRAME), lane);
            let (origin, caller_frame) = (self.stack_origin(block, lane), frame - call.frame_bytes);
            copy_slots(
                block,
                (origin + frame, &program.callees[callee].results),
                (origin + caller_frame, &call.results),
            );
            call.saved
                .clone()
                .zip(saved)
                .for_each(|(row, value)| self.registers.set(row, lane, value));
            self.registers.set(fixed::FRAME, lane, caller_frame);
            self.schedule(pc + 1, Mask::of_lane(lane));
        }
    }
}
