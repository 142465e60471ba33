//! Window sums of integers down the columns of a strip.

use std::ptr::{null, null_mut};

use faltung_core::DType;
use fearless_simd::prelude::*;

use super::{Context, Down, Emit, Sums};
use crate::SimdLevel;
use crate::level::vectorized;
use crate::plan::Setup;
use crate::rows::{Reader, Spans};
use crate::scratch::{Buffer, Scratch};
use crate::vector::{load, pin, prefetch_bytes, store};

/// The most rows that short lines take in at a time.
const STEPS: usize = 48;

/// Exact sums, which take in one row and give up another. Both are read from the input, so there is no
/// ring.
pub(super) struct Running {
    level: SimdLevel,
    reader: Reader,
    /// Zeros, and for each step the row that enters and the row that leaves, in the input's type.
    lines: Buffer,
    size: usize,
    sweep: unsafe fn(&Self, Context, Sums, Emit),
}

/// Rows that enter the sums, and those that leave.
struct Steps<U, const N: usize> {
    rows: [[*const u8; N]; 2],
    /// `cval` need not fit the input's type, so it is added apart from the rows.
    constants: [U; N],
    has_constants: bool,
    /// The bytes to the rows that are prefetched, if any are.
    next: Option<isize>,
    /// Where the sums go after each.
    to: [*mut u8; N],
}

impl Running {
    /// Whether it can add up such elements in such `sums`, if those are exact.
    pub fn serves(input: DType, sums: DType) -> bool {
        sums.is_integer() || input == DType::I32
    }

    /// For batches of so many `rows`.
    pub fn new(setup: &mut Setup, pixels: usize, sums: DType, rows: usize) -> Self {
        let (dtype, steps) = (setup.grid.input.dtype, if rows > 1 { STEPS } else { 1 });
        let len = pixels.saturating_mul(setup.grid.channels);
        macro_rules! sweep {
            ($type:ty, $sum:ty) => {
                if rows > 1 {
                    Self::sweep_as::<$type, $sum, STEPS>
                } else {
                    Self::sweep_as::<$type, $sum, 1>
                }
            };
        }
        Self {
            level: setup.level,
            reader: Reader::new(setup, Spans::plain(pixels), 1, dtype, 1.0),
            lines: setup.space.reserve(1 + 2 * steps, len, dtype.size()),
            size: dtype.size(),
            sweep: match (dtype, sums) {
                (DType::U8, DType::U16) => sweep!(u8, u16),
                (DType::U8, _) => sweep!(u8, i32),
                (DType::I8, _) => sweep!(i8, i32),
                (DType::U16, _) => sweep!(u16, i32),
                (DType::I16, _) => sweep!(i16, i32),
                _ => sweep!(i32, f64),
            },
        }
    }

    /// [`Down::sweep`], for elements of `T` and sums of `U`, in up to `N` steps at a time.
    unsafe fn sweep_as<T: Copy + Into<U>, U: Sum, const N: usize>(
        &self,
        context: Context,
        sums: Sums,
        emit: Emit,
    ) {
        // SAFETY: the promise of `sweep`.
        vectorized!(self.level, simd => unsafe { self.at_level::<_, T, U, N>(simd, context, sums, emit) });
    }

    #[inline(always)]
    unsafe fn at_level<S: Simd, T: Copy + Into<U>, U: Sum, const N: usize>(
        &self,
        simd: S,
        (grid, scratch, arrays, tile): Context,
        sums: Sums,
        emit: Emit,
    ) {
        let (taps, advance, zeros) = (grid.y.taps, grid.advance(), scratch.row(self.lines, 0));
        let (first, has_constants) = (tile.rows.start * advance, grid.cval != 0.0);
        let next = (grid.input.packed && (N == 1 || grid.is_far()))
            .then(|| grid.input.row.wrapping_mul((grid.y.dilation * sums.rows) as isize));
        // SAFETY: the promise of `sweep`; the lines were reserved for as many elements.
        unsafe {
            let (mut number, mut before, mut last) = (first, null(), nothing::<_, U>(simd));
            let mut steps = Steps {
                rows: [[null(); N]; 2],
                constants: [U::default(); N],
                has_constants,
                next,
                to: [null_mut(); N],
            };
            let (mut top, lends) =
                (tile.rows.start, sums.len * size_of::<U>() >= size_of_val(&last));
            while top < tile.rows.end {
                let batch = top..tile.rows.end.min(top + sums.rows);
                let end = (batch.end - 1) * advance + taps;
                // The row of sums that is being made, and the number that it ends with.
                let (mut to, mut complete) = (sums.first, top * advance + taps - 1);
                while number < end {
                    let count = N.min(end - number);
                    // Nothing leaves before the first window is full.
                    let filling = (first + taps).saturating_sub(number).min(count);
                    let [entering, leaving] = &mut steps.rows;
                    leaving[..filling].fill(zeros);
                    let (entering, leaving) =
                        (&mut entering[..count], &mut leaving[filling..count]);
                    grid.input_rows(arrays, tile, number, 1, entering);
                    grid.input_rows(
                        arrays,
                        tile,
                        (number + filling).saturating_sub(taps),
                        1,
                        leaving,
                    );
                    for step in (0..count).filter(|_| has_constants) {
                        let [enters, leaves] =
                            [0, 1].map(|side| f64::from(steps.rows[side][step].is_null()));
                        steps.constants[step] = U::whole((enters - leaves) * grid.cval);
                    }
                    for (side, skipped) in [0, filling].into_iter().enumerate() {
                        let line = |step| scratch.row(self.lines, 1 + side * N + step);
                        self.reader.borrow_all(
                            scratch,
                            &mut steps.rows[side][skipped..count],
                            zeros,
                            line,
                            lends,
                        );
                    }
                    for place in &mut steps.to[..count] {
                        *place = to;
                        if number == complete {
                            (to, complete) = (to.wrapping_add(sums.pitch), complete + advance);
                        }
                        number += 1;
                    }
                    steps.slide::<_, T>(count, (before, &mut last), sums.len);
                    before = steps.to[count - 1].cast_const().cast();
                }
                top = batch.end;
                emit(batch, None);
            }
        }
    }
}

impl Down for Running {
    fn reader(&self) -> &Reader {
        &self.reader
    }

    unsafe fn prepare(&self, scratch: Scratch, len: usize) {
        // SAFETY: the caller's promise; the lines were reserved for as many elements.
        unsafe { scratch.row(self.lines, 0).write_bytes(0, len * self.size) };
    }

    unsafe fn sweep(&self, context: Context, sums: Sums, emit: Emit) {
        // SAFETY: the caller's promise; `new` has chosen the function by the types.
        unsafe { (self.sweep)(self, context, sums, emit) }
    }
}

/// A sum of whole numbers. An integer wraps around.
trait Sum: Copy + Default {
    type Vector<S: Simd>: SimdBase<S, Element = Self>;

    fn whole(value: f64) -> Self;
}

macro_rules! sums {
    ($($type:ty: $vector:ident),+) => {$(
        impl Sum for $type {
            type Vector<S: Simd> = S::$vector;

            fn whole(value: f64) -> Self {
                value as i64 as Self
            }
        }
    )+};
}

sums!(u16: u16s, i32: i32s, f64: f64s);

#[inline(always)]
fn nothing<S: Simd, U: Sum>(simd: S) -> U::Vector<S> {
    U::Vector::<S>::splat(simd, U::default())
}

impl<U: Sum, const N: usize> Steps<U, N> {
    /// Takes `count` steps from the sums `before`, or from zeros if that is null.
    ///
    /// The last vector overlaps the one before it, which may have changed it. So its sums stay in `last`.
    ///
    /// # Safety
    /// All hold `len` elements and at least a vector. Any two sums are the same, or apart but for what lies beyond
    /// `len` in an earlier one, and they lie apart from the rows.
    #[inline(always)]
    unsafe fn slide<S: Simd, T: Copy + Into<U>>(
        &self,
        count: usize,
        (before, last): (*const U, &mut U::Vector<S>),
        len: usize,
    ) {
        let (simd, lanes, mut x) = (last.token(), U::Vector::<S>::LEN, 0);
        // SAFETY: the caller's promise.
        unsafe {
            macro_rules! start {
                ($x:expr) => {
                    if before.is_null() {
                        nothing::<S, U>(simd)
                    } else {
                        load(simd, before.add($x).cast())
                    }
                };
            }
            while x + 3 * lanes < len {
                self.walk::<S, T, 2>(count, [x, x + lanes], [start!(x), start!(x + lanes)]);
                x += 2 * lanes;
            }
            let end = len.saturating_sub(lanes);
            if x + 2 * lanes < len {
                let sums = [start!(x), start!(x + lanes), *last];
                [_, _, *last] = self.walk::<S, T, 3>(count, [x, x + lanes, end], sums);
            } else if x + lanes < len {
                [_, *last] = self.walk::<S, T, 2>(count, [x, end], [start!(x), *last]);
            } else {
                [*last] = self.walk::<S, T, 1>(count, [end], [*last]);
            }
        }
    }

    /// Takes the steps for the vectors at some `places`, whose `sums` stay in registers.
    #[inline(always)]
    unsafe fn walk<S: Simd, T: Copy + Into<U>, const V: usize>(
        &self,
        count: usize,
        places: [usize; V],
        mut sums: [U::Vector<S>; V],
    ) -> [U::Vector<S>; V] {
        let (simd, &Self { has_constants, next, .. }) = (sums[0].token(), self);
        for step in 0..count.clamp(1, N) {
            let (rows, to) = ([self.rows[0][step], self.rows[1][step]], self.to[step].cast::<U>());
            if let Some(next) = next {
                for row in rows {
                    let bytes = V * U::Vector::<S>::LEN * size_of::<T>();
                    prefetch_bytes(
                        row.wrapping_add(places[0] * size_of::<T>()).wrapping_offset(next),
                        bytes,
                    );
                }
            }
            for (sums, x) in sums.iter_mut().zip(places) {
                let mut values = [nothing::<S, U>(simd); 2];
                for (values, row) in values.iter_mut().zip(rows) {
                    for (lane, value) in values.as_mut_slice().iter_mut().enumerate() {
                        // SAFETY: the promise of `slide`.
                        *value = unsafe { row.cast::<T>().add(x + lane).read() }.into();
                    }
                }
                *sums += pin(pin(values[0]) - pin(values[1]));
            }
            if has_constants {
                for sums in &mut sums {
                    *sums = pin(*sums + U::Vector::<S>::splat(simd, self.constants[step]));
                }
            }
            for (&sums, x) in sums.iter().zip(places) {
                // SAFETY: as above.
                unsafe { store(sums, to.add(x).cast()) };
            }
        }
        sums
    }
}
