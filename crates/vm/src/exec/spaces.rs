//! From addresses to storage, with the checks that are always on.

use std::sync::atomic::AtomicBool;

use super::registers::{Registers, blend};
use super::{Grid, Ran, Trap};
use crate::error::{FaultKind, Place};
use crate::lanes::{Mask, Row, vectorised};
use crate::memory::{
    ALL_SHARED, FIRST_ALLOCATION, LOCAL_WINDOW, PARAMETER_WINDOW, SHARED_VARIABLE_SHIFT,
    SHARED_WINDOW, Words, shared_address, window_base, window_of, window_of_space,
};
use crate::program::{Access, Input};
use crate::types::Space;

/// One allocation or variable.
pub struct Region<'a> {
    pub words: &'a Words,
    /// The generic address of its first byte, and that byte's offset in `words`.
    pub base: u64,
    pub origin: u32,
    pub bytes: u32,
    /// How far apart the threads' own copies of it lie, or 0 if they share it.
    pub stride: u32,
    pub writable: bool,
    pub written_unchecked: Option<&'a AtomicBool>,
}

/// The memory that a block can address.
pub struct Spaces<'a> {
    grid: &'a Grid<'a>,
    pub shared: Words,
    pub local: Words,
}

/// The description, address, offset and size of the shared variable in or nearest to which `address` lies.
fn shared_variable<'a>(grid: &Grid<'a>, address: u64) -> Option<(&'a str, u64, u32, u32)> {
    let rounded = (address as u32).wrapping_add(1 << (SHARED_VARIABLE_SHIFT - 2));
    let number = (rounded as usize >> SHARED_VARIABLE_SHIFT).checked_sub(1)?;
    let (name, offset, bytes) = match number {
        0 => {
            ("dynamic shared memory", grid.program.dynamic_shared_offset, grid.launch.shared_bytes)
        }
        ALL_SHARED => ("shared memory", 0, grid.shared_bytes()),
        _ => grid
            .program
            .shared
            .get(number - 1)
            .map(|variable| (&variable.description[..], variable.offset, variable.bytes))?,
    };
    Some((name, shared_address(number, offset), offset, bytes))
}

pub fn place(grid: &Grid, address: u64) -> Option<Place> {
    let window = window_of(address);
    let (allocation, base, bytes) = match window {
        SHARED_WINDOW => {
            let (name, base, _, bytes) = shared_variable(grid, address)?;
            (name.to_owned(), base, bytes)
        }
        LOCAL_WINDOW => ("local memory".into(), window_base(window), grid.program.stack_bytes),
        PARAMETER_WINDOW => {
            ("the kernel's parameters".into(), window_base(window), grid.parameter_bytes)
        }
        _ => return grid.memory.place(address),
    };
    Some(Place {
        allocation,
        offset: (address.wrapping_sub(base) as i32).into(),
        bytes: bytes.into(),
    })
}

/// One operation's use of memory.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub access: &'a Access,
    /// Low and high.
    pub address: &'a [Input],
    /// `access.bytes`, or fewer for a copy that is cut short.
    pub bytes: u32,
    pub writes: bool,
    pub first_thread: usize,
}

impl Request<'_> {
    /// The generic address that a lane uses.
    fn address(&self, registers: &Registers, lane: usize) -> u64 {
        let address =
            registers.get_wide(self.address, lane).wrapping_add_signed(self.access.offset);
        window_of_space(self.access.space)
            .map_or(address, |window| window_base(window) + u64::from(address as u32))
    }
}

impl<'a> Spaces<'a> {
    pub fn new(grid: &'a Grid<'a>) -> Option<Self> {
        let local =
            Words::new(grid.program.stack_bytes as usize * grid.launch.block.count() as usize)?;
        Some(Self { grid, shared: Words::new(grid.shared_bytes() as usize)?, local })
    }

    fn region(&self, address: u64) -> Option<Region<'_>> {
        let (grid, window) = (self.grid, window_of(address));
        let whole = |words, bytes| Region {
            words,
            base: window_base(window),
            origin: 0,
            bytes,
            stride: 0,
            writable: true,
            written_unchecked: None,
        };
        Some(match window {
            SHARED_WINDOW => {
                let (_, base, origin, bytes) = shared_variable(grid, address)?;
                Region { base, origin, ..whole(&self.shared, bytes) }
            }
            LOCAL_WINDOW => Region {
                stride: grid.program.stack_bytes,
                ..whole(&self.local, grid.program.stack_bytes)
            },
            PARAMETER_WINDOW => {
                Region { writable: false, ..whole(&grid.parameters, grid.parameter_bytes) }
            }
            _ => {
                let found = grid.memory.get(window)?;
                Region {
                    writable: !found.constant,
                    written_unchecked: Some(&found.written_unchecked),
                    ..whole(&found.words, found.bytes)
                }
            }
        })
    }

    /// The region of one thread's access to a generic address, and the offset in its words.
    pub fn resolve(
        &self,
        address: u64,
        bytes: u32,
        align: u32,
        writes: bool,
        thread: usize,
    ) -> Ran<(Region<'_>, u32)> {
        let fault = |kind| {
            let verb = if writes { "write" } else { "read" };
            Trap::new(kind, thread, format!("{bytes}-byte {verb}")).at(address)
        };
        let Some(region) = self.region(address) else {
            return Err(fault(if self.grid.memory.is_freed(window_of(address)) {
                FaultKind::Freed
            } else {
                FaultKind::OutOfBounds
            }));
        };
        let offset = address.wrapping_sub(region.base);
        if offset.saturating_add(bytes.into()) > region.bytes.into() {
            Err(fault(FaultKind::OutOfBounds))
        } else if address & u64::from(align - 1) != 0 {
            Err(fault(FaultKind::Misaligned))
        } else if writes && !region.writable {
            Err(fault(FaultKind::ReadOnly))
        } else {
            let offset = offset as u32 + region.origin + region.stride * thread as u32;
            Ok((region, offset))
        }
    }

    /// The region that one lane uses, and its offset.
    pub fn locate_lane(
        &self,
        request: &Request,
        registers: &Registers,
        lane: usize,
    ) -> Ran<(Region<'_>, u32)> {
        let (address, thread) = (request.address(registers, lane), request.first_thread + lane);
        if matches!(request.access.space, Space::Global | Space::Constant)
            && window_of(address) < FIRST_ALLOCATION
        {
            return Err(Trap::new(
                FaultKind::OutOfBounds,
                thread,
                "an access to global memory through another kind of address",
            )
            .at(address));
        }
        self.resolve(address, request.bytes, request.access.bytes, request.writes, thread)
    }

    /// The region that the first of `lanes` uses, and those of `lanes` that validly use it too, whose
    /// `offsets` this sets. A lane at fault is left over, and is reported once it comes first.
    pub fn locate(
        &self,
        request: &Request,
        registers: &mut Registers,
        lanes: Mask,
        offsets: &mut Row,
    ) -> Ran<(Region<'_>, Mask)> {
        let span = lanes.span();
        let (region, _) = self.locate_lane(request, registers, span.start)?;
        let narrow = window_of_space(request.access.space).is_some();
        let low = registers.spread(request.address[0], 0);
        let high = if narrow { low } else { registers.spread(request.address[1], 1) };
        let (low, high) = (registers.row(low), registers.row(high));
        let zero = region.base.wrapping_add_signed(request.access.offset.wrapping_neg());
        let (zero_low, zero_high, high_bits) =
            (zero as u32, (zero >> 32) as u32, if narrow { 0 } else { u32::MAX });
        let (last, origin, misaligned) =
            (region.bytes - request.bytes, region.origin, request.access.bytes - 1);
        let offsets = &mut offsets.0;
        let valid = vectorised(
            #[inline(always)]
            || {
                // Returns the offset, and a word that is zero if it is valid.
                let examine = |low: u32, high: u32| {
                    let (relative, borrow) = low.overflowing_sub(zero_low);
                    let far = high.wrapping_sub(zero_high).wrapping_sub(borrow.into()) & high_bits;
                    let offset = relative.wrapping_add(origin);
                    (offset, far | (offset & misaligned) | u32::from(relative > last))
                };
                let mut wrong = 0;
                for ((offset, &low), &high) in offsets[span.clone()]
                    .iter_mut()
                    .zip(&low[span.clone()])
                    .zip(&high[span.clone()])
                {
                    let examined = examine(low, high);
                    *offset = examined.0;
                    wrong |= examined.1;
                }
                if wrong == 0 {
                    return lanes;
                }
                let (valid, first) = (
                    lanes.filter(|lane| examine(low[lane], high[lane]).1 == 0),
                    offsets[span.start],
                );
                // The checks may look at the offsets of idle lanes too.
                blend(offsets, Mask::first(span.end) - valid, |_| first);
                valid
            },
        );
        if region.stride != 0 {
            valid.for_each(|lane| {
                offsets[lane] += region.stride * (request.first_thread + lane) as u32
            });
        }
        Ok((region, valid))
    }
}
