//! `malloc` and `free`. Each block of the heap is an allocation of its own, so every check covers it.

use std::sync::atomic::Ordering::Relaxed;

use super::block::Block;
use super::group::Group;
use super::{Ran, Trap};
use crate::error::FaultKind;
use crate::lanes::{Mask, Word};
use crate::limits::{HEAP_ALLOCATIONS, HEAP_BYTES};
use crate::memory::{window_base, window_of};
use crate::program::Op;

impl Group {
    pub fn allocate(&mut self, block: &mut Block, op: &Op, lanes: Mask) -> Ran {
        for lane in lanes.lanes() {
            let bytes = self.registers.get_wide(&op.inputs, lane);
            let Some(address) = block.grid.memory.allocate_in_launch(bytes) else {
                let detail = format!(
                    "`malloc({bytes})`: a launch gets at most {HEAP_BYTES} bytes in {HEAP_ALLOCATIONS} calls, within the machine's memory limit"
                );
                return Err(Trap::new(FaultKind::Limit, self.first_thread + lane, detail));
            };
            op.outputs
                .iter()
                .zip(address.split())
                .for_each(|(&row, half)| self.registers.set(row, lane, half));
            block.spend(1 + bytes / 1024);
        }
        Ok(())
    }

    pub fn free(&self, block: &Block, op: &Op, lanes: Mask) -> Ran {
        for lane in lanes.lanes() {
            let (address, memory) = (self.registers.get_wide(&op.inputs, lane), block.grid.memory);
            let window = window_of(address);
            let freed =
                memory.get(window).and_then(|allocation| allocation.freed_by_kernel.as_ref());
            let (kind, detail) = match freed {
                _ if address == 0 => continue,
                Some(freed) if address == window_base(window) && !freed.swap(true, Relaxed) => {
                    continue;
                }
                _ if memory.is_freed(window) => (FaultKind::Freed, "a second `free`"),
                _ => {
                    (FaultKind::InvalidOperand, "`free` of an address that `malloc` did not return")
                }
            };
            return Err(Trap::new(kind, self.first_thread + lane, detail).at(address));
        }
        Ok(())
    }
}
