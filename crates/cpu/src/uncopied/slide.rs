//! The pass down for a box of whole numbers: each sum is the one above it, with a row more and a row less.

use faltung_core::{DType, Element};
use fearless_simd::prelude::*;

use super::cover::Row;
use super::pass::{Rows, for_type, widened};
use crate::SimdLevel;
use crate::level::vectorized;
use crate::sweep::Float;
use crate::vector::{pin, store};

pub(super) struct Slide {
    level: SimdLevel,
    row: Row,
    taps: usize,
    run: unsafe fn(&Self, *const *const u8, &Rows),
}

impl Slide {
    /// For exact sums of `F` over so many `taps`, without a stride, on rows that fill a vector.
    pub fn new<F: Float>(level: SimdLevel, row: Row, taps: usize) -> Self {
        macro_rules! run_on {
            ($type:ty) => {
                Self::run_on::<$type, F> as _
            };
        }
        Self { level, row, taps, run: for_type!(row.dtype, run_on) }
    }

    /// # Safety
    /// As for [`Pass::run`](super::pass::Pass::run).
    #[inline]
    pub unsafe fn run(&self, rows: *const *const u8, to: &Rows) {
        // SAFETY: the caller's promise.
        unsafe { (self.run)(self, rows, to) }
    }

    unsafe fn run_on<T: Element, F: Float>(&self, rows: *const *const u8, to: &Rows) {
        // SAFETY: the promise of `run`. The last vector overlaps the one before it.
        vectorized!(self.level, simd => unsafe {
            let (len, lanes, mut x) = (self.row.len(), self.level.bytes() / size_of::<F>(), 0);
            macro_rules! walk {
                ($($x:expr),+) => {
                    self.walk::<_, T, F, _>(simd, [$($x),+], rows, *to)
                };
            }
            while x + 3 * lanes < len {
                walk!(x, x + lanes, x + 2 * lanes);
                x += 3 * lanes;
            }
            match (len - x).div_ceil(lanes) {
                1 => walk!(len - lanes),
                2 => walk!(x, len - lanes),
                _ => walk!(x, x + lanes, len - lanes),
            }
        });
    }

    /// Goes down the vectors at some `places`.
    #[inline(always)]
    unsafe fn walk<S: Simd, T: Element, F: Float, const V: usize>(
        &self,
        simd: S,
        places: [usize; V],
        rows: *const *const u8,
        Rows { mut first, step, height }: Rows,
    ) {
        let &Self { row: Row { lowest, .. }, taps, .. } = self;
        let mut sums = [F::Native::<S>::splat(simd, F::default()); V];
        // SAFETY: the promise of `run`.
        unsafe {
            macro_rules! at {
                ($row:expr, $x:expr) => {
                    pin(widened::<S, T, F>(simd, ($row).offset(lowest).add($x * size_of::<T>())))
                };
            }
            for tap in 0..taps {
                for (sum, x) in sums.iter_mut().zip(places) {
                    *sum += at!(*rows.add(tap), x);
                }
            }
            for row in 1.. {
                for (&sum, x) in sums.iter().zip(places) {
                    store(sum, first.add(x * size_of::<F>()));
                }
                if row == height {
                    return;
                }
                let (leaving, entering) = (*rows.add(row - 1), *rows.add(row - 1 + taps));
                for (sum, x) in sums.iter_mut().zip(places) {
                    *sum += at!(entering, x) - at!(leaving, x);
                }
                first = first.offset(step);
            }
        }
    }
}
