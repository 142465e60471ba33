//! Picks pixels that lie apart out of a row, a vector at a time.

use fearless_simd::prelude::*;

use crate::SimdLevel;
use crate::convert::Conversion;
use crate::grid::Grid;
use crate::level::vectorized;
use crate::vector::{load_some, prefetch_bytes, store};

const WIDEST_VECTOR: usize = 64;
/// The bytes that are picked before they are converted.
const BATCH: usize = 2048;

#[derive(Debug)]
pub(super) struct Shuffle {
    level: SimdLevel,
    /// For each byte that a vector yields, where in it that lies.
    order: [u8; WIDEST_VECTOR],
    /// A bit for each of those.
    wanted: u64,
    /// The pixels that a vector yields.
    pixels: usize,
    /// The elements of a pixel, and their bytes.
    elements: usize,
    bytes: usize,
    /// The bytes over which a pixel reaches in the row, and those from one pixel to the next.
    reach: usize,
    step: usize,
    /// Whether pixels run backwards in memory. Then offsets do too, from the end of the first pixel.
    is_reversed: bool,
    /// The bytes from a pixel's first channel to the vector that starts with it, or ends with it.
    start: isize,
    vector: usize,
    /// The bytes to the row that is read next, which it prefetches.
    next: isize,
}

impl Shuffle {
    /// `None` where picking every `stride`-th pixel of the input one element at a time is as fast.
    pub fn new(level: SimdLevel, grid: &Grid, stride: usize) -> Option<Self> {
        let (input, elements, vector) = (grid.input, grid.elements(), level.bytes());
        let size = input.dtype.size();
        let bytes = elements.saturating_mul(size);
        let reach = (elements - 1).checked_mul(input.channel.unsigned_abs())?.checked_add(size)?;
        let step = stride.checked_mul(input.column.unsigned_abs())?;
        let fits = grid.group == 1 && (bytes..=vector.min(step)).contains(&reach);
        if !(fits && level.shuffles() && (input.dense || level.masks())) {
            return None;
        }
        let (pixels, lead) =
            ((vector - reach) / step + 1, if input.channel < 0 { reach - size } else { 0 });
        let is_reversed = input.column < 0;
        let place_of =
            |pixel| if is_reversed { vector - reach - pixel * step } else { pixel * step };
        let (mut order, mut wanted) = ([0; WIDEST_VECTOR], 0);
        for (byte, place) in order[..pixels * bytes].iter_mut().enumerate() {
            let start = place_of(byte / bytes) + lead + byte % size;
            *place =
                start.wrapping_add_signed((byte % bytes / size) as isize * input.channel) as u8;
            wanted |= 1 << *place;
        }
        (pixels * elements > 1).then_some(Self {
            level,
            order,
            wanted,
            reach,
            pixels,
            elements,
            bytes,
            step,
            is_reversed,
            start: -((place_of(0) + lead) as isize),
            vector,
            next: input.row.wrapping_mul(grid.y.dilation as isize),
        })
    }

    /// Whether pixels with `len` elements in all reach over a vector.
    pub const fn serves(&self, len: usize) -> bool {
        len > 0 && self.extent(len / self.elements) >= self.vector
    }

    const fn extent(&self, pixels: usize) -> usize {
        (pixels - 1) * self.step + self.reach
    }

    /// Converts `len` elements, from the pixel at `from` on.
    ///
    /// # Safety
    /// It [`serves`](Self::serves) them, they lie in one row of the input, and they are writable at `to`.
    pub unsafe fn run(&self, conversion: &Conversion, from: *const u8, to: *mut u8, len: usize) {
        let mut picked = std::mem::MaybeUninit::<[f64; (BATCH + WIDEST_VECTOR) / 8]>::uninit();
        let (picked, from) = (picked.as_mut_ptr().cast::<u8>(), from.wrapping_offset(self.start));
        let (pixels, batch) =
            (len / self.elements, BATCH / (self.pixels * self.bytes) * self.pixels);
        let last = self.extent(pixels) - self.vector;
        for first in (0..pixels).step_by(batch) {
            let count = batch.min(pixels - first);
            // SAFETY: the caller's promise; a batch fits `picked` with a vector to spare.
            unsafe {
                vectorized!(self.level, simd => self.pick(simd, (from, last), first..first + count, picked));
                conversion.run(
                    picked,
                    to.add(first * self.elements * conversion.size),
                    count * self.elements,
                );
            }
        }
    }

    /// No vector is loaded from beyond the offset `last`.
    #[inline(always)]
    unsafe fn pick<S: Simd>(
        &self,
        simd: S,
        (from, last): (*const u8, usize),
        pixels: std::ops::Range<usize>,
        mut to: *mut u8,
    ) {
        let order = S::u8s::from_slice(simd, &self.order[..S::u8s::LEN]);
        let (taken, given) = (self.pixels * self.step, self.pixels * self.bytes);
        let (mut offset, end) = (pixels.start * self.step, pixels.end * self.step);
        let direction = if self.is_reversed { -1 } else { 1 };
        let at = |offset: usize| from.wrapping_offset(direction * offset as isize);
        // SAFETY: the promise of `run`; only wanted bytes are loaded from a row that has gaps.
        unsafe {
            while offset < end.min(last) {
                prefetch_bytes(at(offset).wrapping_offset(self.next), 1);
                store(load_some::<S, S::u8s>(simd, at(offset), self.wanted).swizzle_dyn(order), to);
                (offset, to) = (offset + taken, to.add(given));
            }
            if offset < end {
                let short = offset - last;
                let (wanted, order) = if self.is_reversed {
                    (self.wanted >> short, order - short as u8)
                } else {
                    (self.wanted << short, order + short as u8)
                };
                store(load_some::<S, S::u8s>(simd, at(last), wanted).swizzle_dyn(order), to);
            }
        }
    }
}
