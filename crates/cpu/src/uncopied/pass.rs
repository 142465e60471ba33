//! Weighted sums from some rows to others. A block of rows by vectors stays in registers.

use std::ops::Range;
use std::ptr::null;

use faltung_core::{DType, Element};
use fearless_simd::prelude::*;

use super::cover::{Cover, DEPTH, Piece, Run};
use super::lane::{Finish, Lane, for_type, widened};
use crate::SimdLevel;
use crate::boxed::Divisor;
use crate::convert::Pixel;
use crate::level::vectorized;
use crate::scratch::LINE;
use crate::vector::{load, opaque, pin, recast, store_first};

/// The rows that are computed together, and those of a block that is two vectors wide or ends a band.
pub(super) const BLOCK: usize = 2 * HALF;
pub(super) const HALF: usize = 4;

/// The rows that a pass writes.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub first: *mut u8,
    /// The bytes from one to the next.
    pub step: isize,
    pub height: usize,
}

pub(super) struct Pass<F> {
    level: SimdLevel,
    cover: Cover<F>,
    /// The input rows from one row's first tap to the next one's.
    advance: usize,
    finish: Finish,
    run: unsafe fn(&Self, *const *const u8, &Rows),
}

impl<F: Lane> Pass<F> {
    pub fn new(
        level: SimdLevel,
        cover: Cover<F>,
        (input, advance): (DType, usize),
        finish: Finish,
    ) -> Self {
        macro_rules! run_on {
            ($type:ty) => {
                // Bytes reach sums of `u16` only by a slide.
                if const { size_of::<F>() == size_of::<u16>() } {
                    Self::run_on::<F> as _
                } else {
                    Self::run_on::<$type> as _
                }
            };
        }
        let run = for_type!(input, run_on);
        Self { level, cover, advance, finish, run }
    }

    /// # Safety
    /// `rows` has the start of each row that `to` reads if it is whole half blocks high, and room for a stack's
    /// more. They are like the cover's row, and `to` is this thread's to write.
    #[inline]
    pub unsafe fn run(&self, rows: *const *const u8, to: &Rows) {
        // SAFETY: the caller's promise.
        unsafe { (self.run)(self, rows, to) }
    }

    unsafe fn run_on<T: Pixel>(&self, rows: *const *const u8, to: &Rows) {
        // SAFETY: the promise of `run`.
        vectorized!(self.level, simd => unsafe { self.sweep::<_, T>(simd, rows, to) });
    }

    #[inline(always)]
    unsafe fn sweep<S: Simd, T: Pixel>(&self, simd: S, rows: *const *const u8, to: &Rows) {
        // No pass is made for a level that cannot shuffle.
        if const { S::u8s::LEN == 16 && cfg!(target_arch = "x86_64") } {
            return;
        }
        let from_row = |top: usize| {
            let first = to.first.wrapping_offset(to.step.wrapping_mul(top as isize));
            (rows.wrapping_add(top * self.advance), Rows { first, height: to.height - top, ..*to })
        };
        let mut top = 0;
        while top < to.height {
            for run in &self.cover.runs {
                // SAFETY: the promise of `run`.
                unsafe {
                    let mut half = top;
                    while run.count > 1 && half < to.height.min(top + BLOCK) {
                        self.blocks::<S, T, HALF, 2>(simd, run, 0..run.count / 2, from_row(half));
                        half += HALF;
                    }
                    let last = run.count - 1..run.count;
                    if run.count % 2 == 0 {
                        continue;
                    } else if to.height > top + HALF {
                        self.blocks::<S, T, BLOCK, 1>(simd, run, last, from_row(top));
                    } else {
                        self.blocks::<S, T, HALF, 1>(simd, run, last, from_row(top));
                    }
                }
            }
            top += BLOCK;
        }
    }

    /// Computes some of a run's `blocks` of `V` vectors, in the first `N` rows.
    #[inline(always)]
    unsafe fn blocks<S: Simd, T: Pixel, const N: usize, const V: usize>(
        &self,
        simd: S,
        &Run { ref sum, input, output, steps, .. }: &Run<F>,
        blocks: Range<usize>,
        (rows, to): (*const *const u8, Rows),
    ) {
        let &Self {
            cover: Cover { lanes, .. },
            advance,
            finish: Finish { dtype, scale, divisor, is_tame },
            ..
        } = self;
        let factor = F::Vector::<S>::splat(simd, F::from_f64(scale));
        let scales = !F::IS_WHOLE && scale != 1.0 && !(is_tame && dtype != F::DTYPE);
        let pieces = &sum.pieces[..];
        // SAFETY: the promise of `run`; the cover keeps each piece within its row.
        unsafe {
            let initial = load::<S, F::Vector<S>>(simd, sum.initial.as_ptr().cast());
            // Loads are what limits these loops, so a block keeps its rows for as long as pieces start in the same.
            let (mut lines, mut top) = ([null(); BLOCK + DEPTH - 1], usize::MAX);
            for vector in blocks.map(|block| block * V) {
                let mut sums = [[initial; N]; V];
                for piece in pieces {
                    if piece.row != top {
                        top = piece.row;
                        for (line, place) in lines[..N + DEPTH - 1].iter_mut().enumerate() {
                            *place = *rows.add(top + line * advance);
                        }
                    }
                    let start = input + vector as isize * steps.0 + piece.offset;
                    macro_rules! add {
                        ($used:literal, $is_plain:literal) => {
                            piece.add::<S, T, N, V, $used, $is_plain>(
                                simd,
                                #[inline(always)]
                                |line, vector| {
                                    lines[line].offset(start + vector as isize * steps.0)
                                },
                                &mut sums,
                            )
                        };
                        ($is_plain:literal) => {
                            // Masks keep the usual cases out of a table of jumps.
                            if piece.used & 0b110 == 0 || F::IS_WHOLE {
                                add!(0b001, $is_plain)
                            } else if piece.used & 0b111 == 0b111 {
                                add!(0b111, $is_plain)
                            } else {
                                match piece.used {
                                    0b010 => add!(0b010, $is_plain),
                                    0b101 => add!(0b101, $is_plain),
                                    _ => add!(0b011, $is_plain),
                                }
                            }
                        };
                    }
                    if piece.is_plain { add!(true) } else { add!(false) }
                }
                if scales {
                    for sum in sums.as_flattened_mut() {
                        *sum = pin(*sum * factor);
                    }
                }
                let place = (output + vector * steps.1, steps.1);
                macro_rules! put {
                    ($type:ty) => {
                        if is_tame || F::IS_WHOLE {
                            put::<S, F, $type, N, V, true>(sums, (scale, divisor), to, place, lanes)
                        } else {
                            put::<S, F, $type, N, V, false>(
                                sums,
                                (scale, divisor),
                                to,
                                place,
                                lanes,
                            )
                        }
                    };
                }
                if const { T::DTYPE as u8 == F::DTYPE as u8 } {
                    for_type!(dtype, put)
                } else if dtype == F::DTYPE {
                    put!(F)
                } else {
                    put!(T)
                }
            }
        }
    }
}

/// Whether any of so many `rows` reads a `line` through the taps that are `used`. No two of those are a block apart.
const fn reads(used: u32, rows: usize, line: usize) -> bool {
    used.trailing_zeros() as usize <= line && line < rows + used.ilog2() as usize
}

impl<F: Lane> Piece<F> {
    /// Adds the taps that are `USED` to the `sums`. It loads `from` where that says, for a line and a vector.
    #[inline(always)]
    unsafe fn add<
        S: Simd,
        T: Element,
        const N: usize,
        const V: usize,
        const USED: u32,
        const PLAIN: bool,
    >(
        &self,
        simd: S,
        from: impl Fn(usize, usize) -> *const u8,
        sums: &mut [[F::Vector<S>; N]; V],
    ) {
        // SAFETY: the promise of `Pass::run`.
        unsafe {
            let order: S::u8s = load(simd, self.order.as_ptr());
            let (taken, zeros) = (order.simd_lt(LINE as u8), S::u8s::splat(simd, 0));
            // Loops over the lines and the taps might not be unrolled, and then the sums would not stay in registers.
            macro_rules! taps {
                ($sums:expr, $values:ident, $line:literal, $($tap:literal)+) => {$(
                    if USED >> $tap & 1 == 1 && let Some(sum) = $sums.get_mut(usize::wrapping_sub($line, $tap)) {
                        *sum = F::add::<S>($values, self.weights[$tap], *sum);
                    }
                )+};
            }
            macro_rules! lines {
                ($($line:literal)+) => {$(if const { reads(USED, N, $line) } {
                    for vector in 0..V {
                        let mut values = widened::<S, T, F>(simd, from($line, vector));
                        if !PLAIN {
                            let moved = recast::<S, _, S::u8s>(values).swizzle_dyn(order);
                            values = recast(taken.select(moved, zeros));
                        }
                        taps!(sums[vector], values, $line, 0 1 2);
                    }
                })+};
            }
            lines!(0 1 2 3 4 5 6 7 8 9);
        }
    }
}

/// Rounds the `sums` to `U`, and stores so many `lanes` of each in those of the rows that there are. The vectors
/// start at element `x`, and lie `apart`.
#[inline(always)]
unsafe fn put<S: Simd, F: Lane, U: Pixel, const N: usize, const V: usize, const TAME: bool>(
    sums: [[F::Vector<S>; N]; V],
    scale: (f64, Divisor),
    Rows { first, step, height }: Rows,
    (x, apart): (usize, usize),
    lanes: usize,
) {
    let mut to = first.wrapping_add(x * size_of::<U>());
    for row in 0..N {
        if row > 0 && row >= height {
            return;
        }
        for (vector, sums) in sums.iter().enumerate() {
            // SAFETY: the promise of `Pass::run`.
            unsafe {
                let (rounded, to) = (
                    F::round::<S, U, TAME>(sums[row], scale),
                    to.add(vector * apart * size_of::<U>()),
                );
                if V == 1 && const { S::u8s::LEN == LINE } {
                    let bytes = [lanes * size_of::<U>(), F::Vector::<S>::LEN * size_of::<U>()];
                    store_first::<S>(rounded, bytes, to);
                } else {
                    to.copy_from_nonoverlapping(
                        rounded.as_slice().as_ptr(),
                        F::Vector::<S>::LEN * size_of::<U>(),
                    );
                }
            }
        }
        to = opaque(to.wrapping_offset(step)).cast_mut();
    }
}
