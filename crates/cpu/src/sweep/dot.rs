//! The inner loop of the direct and the separable method: weighted sums of lines, for a block of several
//! rows and [`VECTORS`] vectors that stays in registers.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::drain::Drain;
use crate::SimdLevel;
use crate::level::vectorized;
use crate::vector::{Ahead, LOAD_ORDER, VECTORS, load, overlapping, pin};

/// The greatest height of a block.
pub(crate) const MAX_ROWS: usize = 4;

/// The most rows that any passes make at a time.
pub(crate) const TALLEST_BLOCK: usize = 8;

/// An arithmetic for weighted sums.
pub(crate) trait Lane: Send + Sync + 'static {
    /// What is broadcast to multiply a vector. It is zero only for taps of zero.
    type Weight: Copy + Default + PartialEq + Send + Sync;
    type Vector<S: Simd>: SimdBase<S, Element = Self::Weight>;
    /// What can become of a block's sums.
    type Finish: Copy;
    /// The bytes of a line for each element,
    const SIZE: usize;
    /// and those of a finished one.
    const PIXEL_SIZE: usize;

    /// The input rows in a line, and so the output rows that start there, each with weights of its own.
    const STARTS: usize = 1;

    /// The height of a block: as many sums as the registers hold beside the operands.
    fn rows(vector_bytes: usize) -> usize;

    fn mul_add<S: Simd>(
        input: Self::Vector<S>,
        weight: Self::Vector<S>,
        sum: Self::Vector<S>,
    ) -> Self::Vector<S>;

    /// # Safety
    /// The row's part of a block is writable at `to`.
    unsafe fn finish<S: Simd>(
        simd: S,
        sums: [Self::Vector<S>; VECTORS],
        finish: Self::Finish,
        to: *mut u8,
    );
}

/// Whether a level has 32 vector registers, and not 16.
pub(crate) const fn has_many_registers(vector_bytes: usize) -> bool {
    vector_bytes == 64 || cfg!(target_arch = "aarch64")
}

/// Taps that lie one below the other, as many lines apart as a block's rows do.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Column {
    /// The first line that the block's first row reads.
    pub line: usize,
    pub count: usize,
    /// The bytes into each line.
    pub offset: usize,
}

/// One sweep along some rows.
pub(crate) struct Dot<'a, L: Lane> {
    pub window: &'a [*mut u8],
    /// Columns in which one load feeds every row that needs it.
    pub shared: &'a [Column],
    /// Single taps, which each row loads for itself, `advance` lines below the last.
    pub singles: &'a [Column],
    pub advance: usize,
    pub weights: &'a [L::Weight],
    /// What each sum starts from.
    pub initial: L::Weight,
    pub finish: L::Finish,
    pub target: &'a Target<'a>,
    /// The elements to compute: at least a block. A last block that is not whole overlaps the one before it.
    pub part: Range<usize>,
    pub ahead: &'a Ahead<MAX_ROWS>,
}

/// The rows that are being computed.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    /// The previous block, which the passes write out as they go. This one then has all its rows.
    pub drain: Option<&'a Drain>,
    pub rows: [*mut u8; TALLEST_BLOCK],
    /// Rows from here on are not needed, but can be written.
    pub height: usize,
    /// The rows of the output that will be written next.
    pub next: Ahead<TALLEST_BLOCK>,
    /// The elements in a row.
    pub len: usize,
}

impl<L: Lane> Dot<'_, L> {
    /// # Safety
    /// The columns and weights were listed for this level's block height, the part is readable wherever
    /// they point, and it is writable in the target's rows.
    pub unsafe fn run(&self, level: SimdLevel) {
        // SAFETY: the caller's promise.
        vectorized!(level, simd => unsafe { self.at_level(simd) });
    }

    #[inline(always)]
    unsafe fn at_level<S: Simd>(&self, simd: S) {
        // SAFETY: the promise of `run`.
        unsafe {
            match L::rows(S::u8s::LEN) {
                2 => self.sweep::<S, 2>(simd),
                3 => self.sweep::<S, 3>(simd),
                _ => self.sweep::<S, 4>(simd),
            }
        }
    }

    #[inline(always)]
    unsafe fn sweep<S: Simd, const ROWS: usize>(&self, simd: S) {
        let width = VECTORS * S::u8s::LEN / L::SIZE;
        let (ahead, Target { rows, next, drain, .. }) = (*self.ahead, *self.target);
        for x in overlapping(self.part.len(), width) {
            let x = self.part.start + x;
            ahead.fetch(ROWS, x, width, L::PIXEL_SIZE);
            if next.size > 0 {
                next.fetch(ROWS, x, width, L::PIXEL_SIZE);
            }
            let mut block = Block::<S, L, ROWS> {
                simd,
                sums: [[L::Vector::splat(simd, self.initial); VECTORS]; ROWS],
                weight: self.weights.as_ptr(),
            };
            // SAFETY: the promise of `run`.
            unsafe {
                if let Some(drain) = drain {
                    drain.advance(simd, 0..ROWS, x * L::PIXEL_SIZE..(x + width) * L::PIXEL_SIZE);
                }
                for column in self.shared {
                    block.add_column(
                        self.window.as_ptr().add(column.line),
                        (column.count, self.advance),
                        column.offset + x * L::SIZE,
                    );
                }
                for tap in self.singles {
                    block.add_tap(
                        self.window.as_ptr().add(tap.line),
                        self.advance,
                        tap.offset + x * L::SIZE,
                    );
                }
                for (sums, row) in block.sums.into_iter().zip(rows) {
                    L::finish(simd, sums, self.finish, row.add(x * L::PIXEL_SIZE));
                }
            }
        }
    }
}

/// A block's sums, and the weight that comes next.
struct Block<S: Simd, L: Lane, const ROWS: usize> {
    simd: S,
    sums: [[L::Vector<S>; VECTORS]; ROWS],
    weight: *const L::Weight,
}

impl<S: Simd, L: Lane, const ROWS: usize> Block<S, L, ROWS> {
    #[inline(always)]
    unsafe fn next_weight(&mut self) -> L::Vector<S> {
        // SAFETY: the promise of `Dot::run`.
        let weight = unsafe { *self.weight };
        self.weight = self.weight.wrapping_add(1);
        L::Vector::splat(self.simd, weight)
    }

    #[inline(always)]
    unsafe fn add_tap(&mut self, lines: *const *mut u8, advance: usize, offset: usize) {
        // SAFETY: the promise of `Dot::run`.
        unsafe {
            let weight = self.next_weight();
            for row in 0..ROWS {
                let input = (*lines.add(row * advance)).wrapping_add(offset);
                for v in LOAD_ORDER {
                    let input = load(self.simd, input.add(v * S::u8s::LEN));
                    self.sums[row][v] = L::mul_add(input, weight, self.sums[row][v]);
                }
            }
        }
    }

    /// Walks down the lines. The rows join one after the other and leave in the same order, and each takes
    /// over the weight that the row above it has just used.
    #[inline(always)]
    unsafe fn add_column(
        &mut self,
        mut line: *const *mut u8,
        (count, advance): (usize, usize),
        offset: usize,
    ) {
        let mut weights = [L::Vector::splat(self.simd, Default::default()); ROWS];
        macro_rules! step {
            ($rows:expr) => {
                let rows: Range<usize> = $rows;
                for row in (L::STARTS..ROWS).rev() {
                    weights[row] = weights[row - L::STARTS];
                }
                if rows.start == 0 {
                    for weight in &mut weights[..L::STARTS] {
                        *weight = self.next_weight();
                    }
                }
                let input = (*line).wrapping_add(offset);
                line = line.wrapping_add(advance);
                for v in LOAD_ORDER {
                    let input = load(self.simd, input.add(v * S::u8s::LEN));
                    for row in rows.clone() {
                        self.sums[row][v] = pin(L::mul_add(input, weights[row], self.sums[row][v]));
                    }
                }
            };
        }
        // A loop over the stages might not be unrolled, and then the sums would not stay in registers.
        macro_rules! stages {
            (|$rows:ident| $range:expr) => { stages!($rows, $range, 1 2 3) };
            ($rows:ident, $range:expr, $($stage:literal)+) => {$(
                let $rows = $stage * L::STARTS;
                if $rows < ROWS {
                    step!($range);
                }
            )+};
        }
        // SAFETY: the promise of `Dot::run`.
        unsafe {
            stages!(|joined| 0..joined);
            for _ in ROWS / L::STARTS - 1..count {
                step!(0..ROWS);
            }
            stages!(|left| left..ROWS);
        }
        let _ = line;
    }
}
