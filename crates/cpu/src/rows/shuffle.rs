//! Picks pixels that lie apart out of a row without gaps, a vector at a time.

use fearless_simd::prelude::*;

use crate::SimdLevel;
use crate::convert::Conversion;
use crate::grid::Grid;
use crate::level::vectorized;
use crate::vector::{load, store};

const WIDEST_VECTOR: usize = 64;
/// The bytes that are picked before they are converted.
const BATCH: usize = 2048;

#[derive(Debug)]
pub(super) struct Shuffle {
    level: SimdLevel,
    /// For each byte that a vector yields, where in it that lies.
    order: [u8; WIDEST_VECTOR],
    /// The pixels that a vector yields.
    pixels: usize,
    /// The elements of a pixel, and their bytes.
    elements: usize,
    bytes: usize,
    /// The bytes from one pixel to the next.
    step: usize,
    /// The bytes from a pixel's lowest address to its first channel.
    lead: usize,
    vector: usize,
}

impl Shuffle {
    /// `None` where picking every `stride`-th pixel of the input one element at a time is as fast.
    pub fn new(level: SimdLevel, grid: &Grid, stride: usize) -> Option<Self> {
        let (input, elements, vector) = (grid.input, grid.elements(), level.bytes());
        let size = input.dtype.size();
        let bytes = elements.saturating_mul(size);
        if !input.dense || bytes > vector || !level.shuffles() {
            return None;
        }
        let step = stride.checked_mul(input.column.try_into().ok()?)?;
        let pixels = (vector - bytes).checked_div(step)? + 1;
        let lead = if input.channel < 0 { bytes - size } else { 0 };
        let mut order = [0; WIDEST_VECTOR];
        for (byte, place) in order[..pixels * bytes].iter_mut().enumerate() {
            let start = byte / bytes * step + lead + byte % size;
            *place =
                start.wrapping_add_signed((byte % bytes / size) as isize * input.channel) as u8;
        }
        (pixels * elements > 1).then_some(Self {
            level,
            order,
            pixels,
            elements,
            bytes,
            step,
            lead,
            vector,
        })
    }

    /// Whether pixels with `len` elements in all reach over a vector.
    pub const fn serves(&self, len: usize) -> bool {
        len > 0 && self.extent(len / self.elements) >= self.vector
    }

    const fn extent(&self, pixels: usize) -> usize {
        (pixels - 1) * self.step + self.bytes
    }

    /// Converts `len` elements, from the pixel at `from` on.
    ///
    /// # Safety
    /// It [`serves`](Self::serves) them, they lie in one row of the input, and they are writable at `to`.
    pub unsafe fn run(&self, conversion: &Conversion, from: *const u8, to: *mut u8, len: usize) {
        let mut picked = std::mem::MaybeUninit::<[f64; (BATCH + WIDEST_VECTOR) / 8]>::uninit();
        let (picked, from) = (picked.as_mut_ptr().cast::<u8>(), from.wrapping_sub(self.lead));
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
        // SAFETY: the promise of `run`; a dense row has nothing but elements between its pixels.
        unsafe {
            while offset < end.min(last) {
                store(load::<S, S::u8s>(simd, from.add(offset)).swizzle_dyn(order), to);
                (offset, to) = (offset + taken, to.add(given));
            }
            if offset < end {
                store(
                    load::<S, S::u8s>(simd, from.add(last))
                        .swizzle_dyn(order + (offset - last) as u8),
                    to,
                );
            }
        }
    }
}
