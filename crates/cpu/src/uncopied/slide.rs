//! The pass down for a box of whole numbers: each sum is the one above it, with a row more and a row less.

use faltung_core::{DType, Element};
use fearless_simd::prelude::*;

use super::cover::Row;
use super::lane::{Lane, for_type, widened};
use super::pass::Rows;
use crate::SimdLevel;
use crate::level::vectorized;
use crate::vector::{load_some, pin, store};

pub(super) struct Slide {
    level: SimdLevel,
    row: Row,
    taps: usize,
    advance: usize,
    run: unsafe fn(&Self, *const *const u8, &Rows),
}

impl Slide {
    /// For exact sums of `F` over so many `taps`, on rows that fill a vector unless the level masks.
    pub fn new<F: Lane>(level: SimdLevel, row: Row, taps: usize, advance: usize) -> Self {
        macro_rules! run_on {
            ($type:ty) => {
                Self::run_on::<$type, F> as _
            };
        }
        Self { level, row, taps, advance, run: for_type!(row.dtype, run_on) }
    }

    /// # Safety
    /// As for [`Pass::run`](super::pass::Pass::run).
    #[inline]
    pub unsafe fn run(&self, rows: *const *const u8, to: &Rows) {
        // SAFETY: the caller's promise.
        unsafe { (self.run)(self, rows, to) }
    }

    unsafe fn run_on<T: Element, F: Lane>(&self, rows: *const *const u8, to: &Rows) {
        // SAFETY: the promise of `run`. The last vector overlaps the one before it.
        vectorized!(self.level, simd => unsafe {
            let (len, lanes, mut x) = (self.row.len(), self.level.bytes() / size_of::<F>(), 0);
            macro_rules! walk {
                ($($x:expr),+) => {
                    self.walk::<_, T, F, _, false>(simd, [$($x),+], rows, *to)
                };
            }
            if len < lanes {
                return self.walk::<_, T, F, 1, true>(simd, [0], rows, *to);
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

    /// Goes down the vectors at some `places`, or the one that a `SHORT` row does not fill.
    #[inline(always)]
    unsafe fn walk<S: Simd, T: Element, F: Lane, const V: usize, const SHORT: bool>(
        &self,
        simd: S,
        places: [usize; V],
        rows: *const *const u8,
        Rows { mut first, step, height }: Rows,
    ) {
        let &Self { row: Row { lowest, .. }, taps, advance, .. } = self;
        let wanted = if SHORT { (1 << (self.row.len() * size_of::<T>())) - 1 } else { 0 };
        let mut sums = [F::Vector::<S>::splat(simd, F::default()); V];
        // SAFETY: the promise of `run`.
        unsafe {
            macro_rules! at {
                ($row:expr, $x:expr) => {{
                    let from = ($row).offset(lowest).add($x * size_of::<T>());
                    if SHORT {
                        let bytes: S::u8s = load_some(simd, from, wanted);
                        pin(widened::<S, T, F>(simd, bytes.as_slice().as_ptr()))
                    } else {
                        pin(widened::<S, T, F>(simd, from))
                    }
                }};
            }
            for tap in 0..taps {
                for (sum, x) in sums.iter_mut().zip(places) {
                    *sum += at!(*rows.add(tap), x);
                }
            }
            let (mut top, mut until_stored) = (0, 0);
            loop {
                if until_stored == 0 {
                    for (&sum, x) in sums.iter().zip(places) {
                        store(sum, first.add(x * size_of::<F>()));
                    }
                    if top == (height - 1) * advance {
                        return;
                    }
                    (first, until_stored) = (first.offset(step), advance);
                }
                let (leaving, entering) = (*rows.add(top), *rows.add(top + taps));
                for (sum, x) in sums.iter_mut().zip(places) {
                    *sum += pin(at!(entering, x) - at!(leaving, x));
                }
                (top, until_stored) = (top + 1, until_stored - 1);
            }
        }
    }
}
