//! The pass down for a box of whole numbers: each sum is the one above it, with a row more and a row less.

use std::ops::Range;

use faltung_core::{DType, Element};
use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x32};

use super::cover::Row;
use super::lane::{Lane, for_type, widened};
use super::pass::Rows;
use crate::SimdLevel;
use crate::level::vectorized;
use crate::vector::{load_some, pin, recast, store};

/// The values of an `i32` image that are summed in its own type: those of any converter of up to 24 bits.
pub(super) const NARROW: Range<i32> = -(1 << 24)..1 << 24;

pub(super) struct Slide {
    level: SimdLevel,
    row: Row,
    taps: usize,
    advance: usize,
    run: unsafe fn(&Self, *const *const u8, &Rows) -> bool,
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

    /// Whether the sums hold. Those of `i32` do only if every value is [`NARROW`].
    ///
    /// # Safety
    /// As for [`Pass::run`](super::pass::Pass::run).
    #[inline]
    pub unsafe fn run(&self, rows: *const *const u8, to: &Rows) -> bool {
        // SAFETY: the caller's promise.
        unsafe { (self.run)(self, rows, to) }
    }

    unsafe fn run_on<T: Element, F: Lane>(&self, rows: *const *const u8, to: &Rows) -> bool {
        // SAFETY: the promise of `run`. The last vector overlaps the one before it.
        vectorized!(self.level, simd => unsafe {
            let (len, lanes, mut x) = (self.row.len(), self.level.bytes() / size_of::<F>(), 0);
            macro_rules! walk {
                ($($x:expr),+) => {
                    if !self.walk::<_, T, F, _, false>(simd, [$($x),+], rows, *to) {
                        return false;
                    }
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
            true
        })
    }

    /// Goes down the vectors at some `places`, or the one that a `SHORT` row does not fill.
    #[inline(always)]
    unsafe fn walk<S: Simd, T: Element, F: Lane, const V: usize, const SHORT: bool>(
        &self,
        simd: S,
        places: [usize; V],
        rows: *const *const u8,
        Rows { mut first, step, height }: Rows,
    ) -> bool {
        let &Self { row: Row { lowest, .. }, taps, advance, .. } = self;
        let wanted = if SHORT { (1 << (self.row.len() * size_of::<T>())) - 1 } else { 0 };
        let mut sums = [F::Vector::<S>::splat(simd, F::default()); V];
        let mut seen = [S::i32s::splat(simd, 0); V];
        // SAFETY: the promise of `run`.
        unsafe {
            macro_rules! at {
                ($row:expr, $x:expr) => {{
                    let from = ($row).offset(lowest).add($x * size_of::<T>());
                    // The narrowest load spans the fewest cache lines.
                    pin(match const { F::Vector::<S>::LEN * size_of::<T>() } {
                        _ if !SHORT => widened::<S, T, F>(simd, from),
                        16 => widened_some::<S, T, F, u8x16<S>>(simd, from, wanted),
                        32 => widened_some::<S, T, F, u8x32<S>>(simd, from, wanted),
                        _ => widened_some::<S, T, F, S::u8s>(simd, from, wanted),
                    })
                }};
            }
            macro_rules! entering {
                ($row:expr, $v:expr) => {{
                    let values = at!($row, places[$v]);
                    if F::DTYPE == DType::I32 {
                        seen[$v] |= recast::<S, _, S::i32s>(values) - NARROW.start;
                    }
                    values
                }};
            }
            for tap in 0..taps {
                for v in 0..V {
                    sums[v] += entering!(*rows.add(tap), v);
                }
            }
            let (mut top, mut until_stored) = (0, 0);
            loop {
                if until_stored == 0 {
                    for (&sum, x) in sums.iter().zip(places) {
                        store(sum, first.add(x * size_of::<F>()));
                    }
                    if top == (height - 1) * advance {
                        break;
                    }
                    (first, until_stored) = (first.offset(step), advance);
                }
                let (leaving, entering) = (*rows.add(top), *rows.add(top + taps));
                for v in 0..V {
                    sums[v] += pin(entering!(entering, v) - at!(leaving, places[v]));
                }
                (top, until_stored) = (top + 1, until_stored - 1);
            }
        }
        for v in 1..V {
            seen[0] |= seen[v];
        }
        (seen[0] & (NARROW.start - NARROW.end)).simd_eq(0).all_true()
    }
}

/// [`widened`], from the bytes that are `wanted` of a vector `V` that holds all the elements.
#[inline(always)]
unsafe fn widened_some<S: Simd, T: Element, F: Lane, V: SimdBase<S, Element = u8>>(
    simd: S,
    from: *const u8,
    wanted: u64,
) -> F::Vector<S> {
    // SAFETY: the promise of `Slide::run`.
    unsafe { widened::<S, T, F>(simd, load_some::<S, V>(simd, from, wanted).as_slice().as_ptr()) }
}
