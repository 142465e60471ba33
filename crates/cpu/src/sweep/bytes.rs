//! The direct method from bytes to bytes, in fixed point.

use faltung_core::{Algorithm, DType, Recipe};
use fearless_simd::prelude::*;

use super::dot::{Lane, Target, has_many_registers};
use super::fixed::{self, Bounds, Rounding};
use super::stencil::{Rates, Stencil, Table, used};
use super::{Parts, Passes, Rhythm, Source, Window};
use crate::SimdLevel;
use crate::cost::Pace;
use crate::grid::Grid;
use crate::level::vectorized;
use crate::plan::Setup;
use crate::rows::Spans;
use crate::scratch::Buffer;
use crate::vector::{VECTORS, load, mul_high, store, to_bytes};

/// More products than this never fit the error budget in 16 bits, unless they are exact.
const MAX_NARROW_TAPS: usize = 49;

/// An arithmetic whose lines are made from [`STARTS`](Lane::STARTS) rows of bytes.
trait ByteLane: Lane<Weight = i32, Finish = Rounding> {
    /// The weight for a line, from the taps of its rows.
    fn weight(tap: impl Fn(usize) -> u16) -> i32;

    /// # Safety
    /// A vector is readable in each row, and its part of a line is writable at `to`.
    unsafe fn expand<S: Simd>(simd: S, rows: [*const u8; 2], to: *mut u8);
}

const fn block_rows(vector_bytes: usize) -> usize {
    if has_many_registers(vector_bytes) { 4 } else { 2 }
}

/// Sums in 8.8 fixed point, for a few smoothing taps.
pub(super) struct Narrow;

impl Narrow {
    /// Adds what the bias lacks where ties go to even.
    #[inline(always)]
    pub fn break_tie<S: Simd>(sum: S::u16s) -> S::u16s {
        sum + ((sum >> 8) & 1)
    }

    /// Broadcasting 32 bits needs no shuffle, unlike 16.
    pub fn twice(word: u16) -> i32 {
        (u32::from(word) * 0x1_0001).cast_signed()
    }
}

impl Lane for Narrow {
    type Weight = i32;
    type Vector<S: Simd> = S::i32s;
    type Finish = Rounding;
    const SIZE: usize = 2;
    const PIXEL_SIZE: usize = 1;

    #[inline(always)]
    fn rows(vector_bytes: usize) -> usize {
        block_rows(vector_bytes)
    }

    #[inline(always)]
    fn mul_add<S: Simd>(input: S::i32s, weight: S::i32s, sum: S::i32s) -> S::i32s {
        (mul_high::<S>(input.bitcast(), weight.bitcast()) + sum.bitcast::<S::u16s>()).bitcast()
    }

    #[inline(always)]
    unsafe fn finish<S: Simd>(_: S, sums: [S::i32s; VECTORS], rounding: Rounding, to: *mut u8) {
        for half in 0..2 {
            let (mut a, mut b): (S::u16s, S::u16s) =
                (sums[2 * half].bitcast(), sums[2 * half + 1].bitcast());
            if rounding.to_even {
                (a, b) = (Self::break_tie::<S>(a), Self::break_tie::<S>(b));
            }
            // SAFETY: the caller's promise.
            unsafe { store((a >> 8).relaxed_narrow(b >> 8), to.add(half * S::u8s::LEN)) };
        }
    }
}

impl ByteLane for Narrow {
    fn weight(tap: impl Fn(usize) -> u16) -> i32 {
        Self::twice(tap(0))
    }

    #[inline(always)]
    unsafe fn expand<S: Simd>(simd: S, [row, _]: [*const u8; 2], to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe {
            let (low, high) = load::<S, S::u8s>(simd, row).widen();
            store(low << 8, to);
            store(high << 8, to.add(S::u8s::LEN));
        }
    }
}

/// Exact 32-bit sums of 16-bit products. A lane holds a pixel and the one below it, and one instruction
/// multiplies both.
struct Pairs;

impl Lane for Pairs {
    type Weight = i32;
    type Vector<S: Simd> = S::i32s;
    type Finish = Rounding;
    const SIZE: usize = 4;
    const STARTS: usize = 2;
    const PIXEL_SIZE: usize = 1;

    #[inline(always)]
    fn rows(vector_bytes: usize) -> usize {
        block_rows(vector_bytes)
    }

    #[inline(always)]
    fn mul_add<S: Simd>(input: S::i32s, weight: S::i32s, sum: S::i32s) -> S::i32s {
        sum + input.bitcast::<S::i16s>().pairwise_dot_product(weight.bitcast::<S::i16s>())
    }

    #[inline(always)]
    unsafe fn finish<S: Simd>(_: S, mut sums: [S::i32s; VECTORS], rounding: Rounding, to: *mut u8) {
        if rounding.to_even {
            for sum in &mut sums {
                *sum += (*sum >> rounding.shift) & 1;
            }
        }
        for sum in &mut sums {
            *sum >>= rounding.shift;
        }
        // SAFETY: the caller's promise.
        unsafe { store(to_bytes::<S>(sums), to) };
    }
}

impl ByteLane for Pairs {
    fn weight(tap: impl Fn(usize) -> u16) -> i32 {
        bytemuck::cast([tap(0), tap(1)])
    }

    #[inline(always)]
    unsafe fn expand<S: Simd>(simd: S, [upper, lower]: [*const u8; 2], to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe {
            let (first, second) =
                load::<S, S::u8s>(simd, upper).interleave(load::<S, S::u8s>(simd, lower));
            let ((a, b), (c, d)) = (first.widen(), second.widen());
            for (v, words) in [a, b, c, d].into_iter().enumerate() {
                store(words, to.add(v * S::u8s::LEN));
            }
        }
    }
}

struct Fixed<L: ByteLane> {
    level: SimdLevel,
    /// The rows before they are expanded.
    rows: Buffer,
    stencil: Stencil<L>,
    start: (i32, [Rounding; 2]),
}

/// A direct recipe in fixed point.
struct Weights {
    /// Whether they are for [`Narrow`], and not for [`Pairs`].
    narrow: bool,
    taps: Vec<u16>,
    rounding: Rounding,
}

impl Weights {
    /// `None` unless the recipe is direct and fixed point is certain to be close enough.
    fn of(grid: &Grid, recipe: &Recipe) -> Option<Self> {
        let Algorithm::Direct { taps } = &recipe.algorithm else { return None };
        let tolerance = fixed::tolerance(grid, recipe)?;
        let taps: Vec<f64> = taps.iter().map(|tap| tap * recipe.scale).collect();
        let mut bounds = Bounds::INPUT;
        if used(&taps) <= MAX_NARROW_TAPS
            && let Some(taps) = bounds.narrow_sum(&taps, 0)
            && let Some(rounding) = bounds.rounding(8, tolerance)
        {
            return Some(Self { narrow: true, taps, rounding });
        }
        if grid.advance() > 1 && grid.advance() % 2 == 1 {
            // Every other row would need weights of its own.
            return None;
        }
        // Sums stay within 2^31, with room for the bias and for rounding the weights.
        let gain: f64 = taps.iter().map(|tap| tap.abs()).sum();
        let most = (0..=23).rev().find(|&bits| {
            (255.0 * gain + 0.6) * f64::from(1 << bits) + 128.0 * taps.len() as f64
                <= f64::from(i32::MAX)
        })?;
        let (shift, mut bounds) = (fixed::fraction_bits(&taps, most)?, Bounds::INPUT);
        let taps = bytemuck::cast_vec(bounds.wide_sum(&taps, 0, shift));
        Some(Self { narrow: false, taps, rounding: bounds.rounding(shift, tolerance)? })
    }
}

pub(super) fn build(setup: &mut Setup, recipe: &Recipe) -> Option<Parts> {
    let Weights { narrow, taps, rounding } = Weights::of(&setup.grid, recipe)?;
    Some(if narrow {
        with_weights::<Narrow>(setup, &taps, Narrow::twice(rounding.bias as u16), rounding)
    } else {
        with_weights::<Pairs>(setup, &taps, rounding.bias, rounding)
    })
}

pub(super) fn pace(grid: &Grid, recipe: &Recipe) -> Option<Pace> {
    let Weights { narrow, taps, .. } = Weights::of(grid, recipe)?;
    let (Grid { y, x, .. }, advance) = (grid, grid.advance());
    if narrow {
        let rates = Rates { shared: 0.065, depth: 3, single: 0.15 };
        return Some(Pace { read: 0.15, written: 0.2 + rates.of(&taps, x.taps * advance) });
    }
    // A line takes a product where any of the rows that start in it has a tap.
    let lead = usize::from(advance == 1);
    let lines = (0..(y.taps + lead).div_ceil(2) * x.taps).map(|place| {
        let (row, column) = (place / x.taps * 2, place % x.taps);
        (row.saturating_sub(lead)..y.taps.min(row + 2)).any(|row| taps[row * x.taps + column] != 0)
    });
    let (shared, single) = if advance == 1 { (0.113, 0.19) } else { (0.3, 0.3) };
    let rates = Rates { shared, depth: 2, single };
    Some(Pace { read: 0.25, written: 0.35 + rates.of(&lines.collect::<Vec<_>>(), x.taps) })
}

fn with_weights<L: ByteLane>(
    setup: &mut Setup,
    taps: &[u16],
    initial: i32,
    rounding: Rounding,
) -> Parts {
    let Grid { y, x, channels, .. } = setup.grid;
    let (level, advance) = (setup.level, setup.grid.advance());
    let rows_out = L::rows(level.bytes());
    let lines = (y.taps + if advance == 1 { L::STARTS - 1 } else { 0 }).div_ceil(L::STARTS);
    let window = (rows_out - 1) * advance / L::STARTS + lines;
    let rhythm = Rhythm { rows_in: L::STARTS, lines_in: 1, rows_out, window, slides: false };
    let (tiling, width) = rhythm.tiling(setup, L::SIZE, usize::MAX, false);
    let spans = Spans::new(&x, width);
    let len = spans.pixels().saturating_mul(channels);
    let weight = |line: usize, column: usize, row: usize| {
        L::weight(|within| {
            let tap = (line * L::STARTS + within).wrapping_sub(row);
            if tap < y.taps { taps[tap * x.taps + column] } else { 0 }
        })
    };
    let table = Table {
        lines,
        columns: x.taps,
        weight,
        start: |tap| spans.start(tap).saturating_mul(channels),
    };
    let stencil =
        Stencil::<L>::new(level, table, (advance > 1).then_some(advance / L::STARTS), usize::MAX);
    let passes = Fixed {
        level,
        rows: setup.space.reserve(2, len, 1),
        stencil,
        start: (initial, [rounding; 2]),
    };
    let ring_bytes = len.saturating_mul(L::SIZE);
    Parts {
        tiling,
        passes: Box::new(passes),
        rhythm,
        width,
        spans,
        input: DType::U8,
        ring_bytes,
        sums: (DType::U8, 1.0),
    }
}

impl<L: ByteLane> Fixed<L> {
    #[inline(always)]
    unsafe fn expand<S: Simd>(&self, simd: S, source: &Source, line: *mut u8) {
        let (block, [first, second]) =
            (S::u8s::LEN, [0, 1].map(|row| source.scratch.row(self.rows, row)));
        // SAFETY: the promise of `Passes::fill`; lines have room for the rest of a block, expanded.
        unsafe {
            let own = [first.cast_const(), second];
            let lent = [
                source.read(0, first),
                if L::STARTS == 2 { source.read(1, second) } else { second },
            ];
            for (part, is_lent) in source.loan.parts(source.loan.line) {
                let [upper, lower] = if is_lent { lent } else { own };
                for x in (0..part.len().div_ceil(block)).map(|index| part.start + index * block) {
                    L::expand(
                        simd,
                        [upper.wrapping_add(x), lower.wrapping_add(x)],
                        line.add(x * L::SIZE),
                    );
                }
            }
        }
    }
}

impl<L: ByteLane> Passes for Fixed<L> {
    fn block_width(&self) -> usize {
        self.stencil.block_width()
    }

    fn distance(&self, len: usize) -> usize {
        len * L::SIZE
    }

    unsafe fn fill(&self, source: &Source, lines: Window) {
        // SAFETY: the caller's promise.
        vectorized!(self.level, simd => unsafe { self.expand(simd, source, lines[0]) });
    }

    fn borrows(&self) -> Option<(usize, usize)> {
        Some((self.level.bytes(), 0))
    }

    unsafe fn combine(&self, source: &Source, window: Window, target: &Target) {
        let ahead = source.ahead(0, self.stencil.rows);
        // SAFETY: the caller's promise.
        unsafe { self.stencil.apply(window, self.start, (target, 0..target.len), &ahead) };
    }
}
