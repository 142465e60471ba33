//! The separable method for symmetric taps, such as a Gaussian's.
//!
//! The inner loop wants the outputs of neighbouring pixels in different vectors. Down the image those are
//! two rows. Across it, a row is split into two planes by the parity of its units, where a unit is the
//! largest power of two that divides the step between taps; a step then always changes the plane. The ring
//! stays split, and the second pass merges.

use faltung_core::{Algorithm, Arithmetic, DType, Recipe};
use fearless_simd::prelude::*;

use super::bytes::Narrow;
use super::dot::{TALLEST_BLOCK, Target};
use super::fixed::{self, Bounds, Rounding};
use super::float::Float;
use super::fold::{Fold, HEADROOM, Taps, Walk, Wide};
use super::{Passes, Rhythm, Source, Sweep, Window};
use crate::SimdLevel;
use crate::cost::Pace;
use crate::grid::Grid;
use crate::level::vectorized;
use crate::plan::{Built, Setup};
use crate::rows::{Reader, Spans};
use crate::scratch::{Buffer, LINE, Scratch};
use crate::vector::{Ahead, store};

/// The most units in a step. The first pass starts half a step early, in a margin of one cache line.
const MAX_UNITS: usize = 7;

/// The ring has a fixed layout, so that the second pass finds its inputs at constant distances. A plane has
/// a margin before it and room for the first pass to finish its block.
const PLANE: usize = 3072;
const RING_PLANES: [usize; 2] = [LINE, PLANE + 5 * LINE];
const RING_PITCH: usize = 2 * PLANE + 9 * LINE;

/// What a piece of the window may take of the first-level cache, for each plane.
const PIECE_BYTES: usize = 10 << 10;
/// The share of each pass that 8-bit filters try to do without; it costs 0.014 of a level.
const TRIMMED_WEIGHT: f64 = 1.1e-4;
/// With fewer taps in both passes together, splitting floats costs more than folding saves.
const MIN_FLOAT_TAPS: usize = 13;

/// The elements in a unit.
fn unit(grid: &Grid) -> usize {
    1 << grid.x.dilation.saturating_mul(grid.channels).trailing_zeros()
}

/// The column and the row, if the geometry and the taps allow these passes.
fn symmetric_taps<'a>(grid: &Grid, recipe: &'a Recipe) -> Option<(&'a [f64], &'a [f64])> {
    let Algorithm::Separable { column, row } = &recipe.algorithm else { return None };
    let symmetric =
        |taps: &[f64]| taps.iter().zip(taps.iter().rev()).all(|(a, b)| a == b && *a != 0.0);
    let (step, unit) = (grid.x.dilation.saturating_mul(grid.channels), unit(grid));
    let fits = grid.y.stride == 1 && grid.x.stride == 1 && unit <= 8 && step / unit <= MAX_UNITS;
    (fits && symmetric(column) && symmetric(row)).then_some((column, row))
}

/// Both passes, in the fastest arithmetic that keeps the contract.
enum Folded {
    Narrow([Taps<Narrow>; 2]),
    Wide([Taps<Wide>; 2]),
    F32([Taps<f32>; 2]),
    F64([Taps<f64>; 2]),
}

impl Folded {
    /// `None` unless the recipe is separable and these passes serve it.
    fn of(grid: &Grid, recipe: &Recipe) -> Option<Self> {
        let (column, row) = symmetric_taps(grid, recipe)?;
        if let Some(tolerance) = fixed::tolerance(grid, recipe) {
            let gain: f64 = row.iter().sum();
            let passes = [Half::of(row, 1.0 / gain), Half::of(column, gain * recipe.scale)];
            // What the weights' rounding leaves of the tolerance can pay for dropping a bell's outermost taps.
            let trimmed = passes.each_ref().map(|half| half.trimmed(TRIMMED_WEIGHT));
            let wide =
                || wide(&trimmed, tolerance).or_else(|| wide(&passes, tolerance)).map(Self::Wide);
            if let Some(fixed) = narrow(&passes, tolerance).map(Self::Narrow).or_else(wide) {
                return Some(fixed);
            }
        }
        match recipe.arithmetic {
            _ if column.len() + row.len() < MIN_FLOAT_TAPS => None,
            Arithmetic::F64 => {
                f64::shuffle(unit(grid)).and_then(|_| float(column, row, recipe)).map(Self::F64)
            }
            _ => f32::shuffle(unit(grid)).and_then(|_| float(column, row, recipe)).map(Self::F32),
        }
    }
}

pub(super) fn build(setup: &mut Setup, recipe: &Recipe) -> Option<Built> {
    match Folded::of(&setup.grid, recipe)? {
        Folded::Narrow(taps) => with_taps(setup, taps, (DType::U8, 1.0)),
        Folded::Wide(taps) => with_taps(setup, taps, (DType::U8, 1.0)),
        Folded::F32(taps) => with_taps(setup, taps, (DType::F32, recipe.scale)),
        Folded::F64(taps) => with_taps(setup, taps, (DType::F64, recipe.scale)),
    }
}

pub(super) fn pace(grid: &Grid, recipe: &Recipe) -> Option<Pace> {
    /// From the nanoseconds for a pass and for each tap, with the loop over them unrolled and without.
    fn of<F: Fold>(passes: [Taps<F>; 2], unrolled: (f64, f64), rolled: (f64, f64)) -> Pace {
        let [read, written] = passes.map(|taps| {
            let (pass, tap) = if taps.is_unrolled() { unrolled } else { rolled };
            pass + tap * taps.count as f64
        });
        Pace { read, written }
    }
    const FLOATS: [(f64, f64); 2] = [(0.28, 0.138), (0.45, 0.152)];
    Some(match Folded::of(grid, recipe)? {
        Folded::Narrow(taps) => of(taps, (0.28, 0.064), (0.42, 0.067)),
        Folded::Wide(taps) => of(taps, (0.42, 0.082), (0.42, 0.082)),
        Folded::F32(taps) => of(taps, FLOATS[0], FLOATS[1]).in_floats(grid, recipe),
        Folded::F64(taps) => of(taps, FLOATS[0], FLOATS[1]).in_floats(grid, recipe),
    })
}

/// Symmetric taps from the first to the middle.
struct Half {
    count: usize,
    weights: Vec<f64>,
    /// Each weight's share of the whole sum: twice the weight, except in the middle.
    shares: Vec<f64>,
    /// The sum of the taps that were dropped from both ends.
    dropped: f64,
}

impl Half {
    fn of(taps: &[f64], scale: f64) -> Self {
        let count = taps.len();
        let weights: Vec<f64> = taps[..count.div_ceil(2)].iter().map(|tap| tap * scale).collect();
        let share =
            |(tap, weight): (usize, &f64)| if tap < count / 2 { 2.0 * weight } else { *weight };
        Self {
            count,
            shares: weights.iter().enumerate().map(share).collect(),
            weights,
            dropped: 0.0,
        }
    }

    /// Without the outer taps that add up to no more than `weight`.
    fn trimmed(&self, weight: f64) -> Self {
        let (mut taps, mut dropped) = (0, 0.0);
        while taps + 1 < self.shares.len() && dropped + self.shares[taps].abs() <= weight {
            (taps, dropped) = (taps + 1, dropped + self.shares[taps]);
        }
        Self {
            count: self.count - 2 * taps,
            weights: self.weights[taps..].into(),
            shares: self.shares[taps..].into(),
            dropped,
        }
    }
}

fn narrow([across, down]: &[Half; 2], tolerance: f64) -> Option<[Taps<Narrow>; 2]> {
    let mut bounds = Bounds::INPUT;
    let first = bounds.narrow_sum(&across.shares, across.count / 2)?;
    let second = bounds.narrow_sum(&down.shares, down.count / 2)?;
    let rounding = bounds.rounding(8, tolerance)?;
    Some([
        Taps::new(across.count, first.into_iter().map(Narrow::twice), Rounding::default()),
        Taps::new(down.count, second.into_iter().map(Narrow::twice), rounding),
    ])
}

/// The ring holds levels less 128, so that with up to 7 bits of fraction the sum of two fits 16 bits. The
/// second pass has 24 bits of fraction to share between the ring and its weights.
fn wide([across, down]: &[Half; 2], tolerance: f64) -> Option<[Taps<Wide>; 2]> {
    if !fixed::smooths(&across.shares) || !fixed::smooths(&down.shares) {
        return None;
    }
    let first_bits = fixed::fraction_bits(&across.weights, 22)?;
    [7, 6, 5].into_iter().find_map(|ring_bits: u32| {
        let (second_bits, mut bounds) =
            (fixed::fraction_bits(&down.weights, 24 - ring_bits)?, Bounds::INPUT);
        let first = bounds.wide_sum(&across.weights, across.count / 2, first_bits);
        bounds.truncate(ring_bits);
        bounds.omit(across.dropped);
        bounds.omit(down.dropped);
        let second = bounds.wide_sum(&down.weights, down.count / 2, second_bits);
        let Rounding { bias, shift, .. } = bounds.rounding(ring_bits + second_bits, tolerance)?;
        let doubled = second[..down.count / 2].iter();
        let gain: i32 = second.iter().chain(doubled).map(|&weight| i32::from(weight)).sum();
        // Where the weights do not sum to 1, the 128 that the ring lacks is not the 128 that the result does.
        let bias = bias.wrapping_add((gain - (1 << second_bits)).wrapping_mul(128 << ring_bits));
        let centred =
            Rounding { bias: -128 << first_bits, shift: first_bits - ring_bits, to_even: false };
        Some([
            Taps::new(across.count, first.into_iter(), centred),
            Taps::new(
                down.count,
                second.into_iter(),
                Rounding { bias, shift: shift - 8, to_even: false },
            ),
        ])
    })
}

fn float<F: Float>(column: &[f64], row: &[f64], recipe: &Recipe) -> Option<[Taps<F>; 2]> {
    // A first pass without gain keeps the headroom for the second; a power of two changes no digit.
    let gain = row.iter().map(|tap| tap.abs()).sum::<f64>().log2().ceil().exp2();
    let [across, down] =
        [Half::of(row, 1.0 / gain), Half::of(column, gain * HEADROOM)].map(|half| {
            let weights = half.weights.iter().map(|&weight| F::from_f64(weight));
            let smallest =
                if F::DTYPE == DType::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
            let normal = weights
                .clone()
                .all(|weight| (smallest..f64::INFINITY).contains(&weight.to_f64().abs()));
            // Folding adds a rounding, but using two running sums saves far more.
            (normal && recipe.fits_one_run(&half.shares))
                .then(|| Taps::new(half.count, weights, Rounding::default()))
        });
    Some([across?, down?])
}

struct Mirror<F: Fold> {
    level: SimdLevel,
    across: Taps<F>,
    down: Taps<F>,
    shuffle: F::Shuffle,
    /// The taps that the passes leave out at each end.
    dropped: [usize; 2],
    /// The elements in a unit, and the units between taps.
    unit: usize,
    units: usize,
    /// The row that was read last, and its two planes.
    row: Buffer,
    planes: Buffer,
    /// The bytes of each plane of the window that the second pass works on at a time.
    piece: usize,
    /// Two rows of one block, for the end of an output row.
    tail: Buffer,
}

fn with_taps<F: Fold>(
    setup: &mut Setup,
    [across, down]: [Taps<F>; 2],
    sums: (DType, f64),
) -> Option<Built> {
    let Grid { y, x, channels, .. } = setup.grid;
    let (step, unit) = (x.dilation * channels, unit(&setup.grid));
    let shuffle = F::shuffle(unit)?;
    let rows_out = TALLEST_BLOCK.min(y.output.next_multiple_of(2));
    let rhythm =
        Rhythm { rows_in: 1, lines_in: 1, rows_out, window: y.taps + rows_out - 1, slides: true };
    let tiling = rhythm.tiling(setup, F::SIZE, 2 * PLANE, true);
    let spans = Spans::contiguous(&x, tiling.strip);
    let len = spans.pixels() * channels;
    let space = &mut setup.space;
    let passes = Mirror {
        level: setup.level,
        dropped: [(x.taps - across.count) / 2, (y.taps - down.count) / 2],
        across,
        down,
        shuffle,
        unit,
        units: step / unit,
        row: space.reserve(1, len, F::PIXEL_SIZE),
        planes: space.reserve(2, len / 2 + 2 * LINE, F::SIZE),

        piece: (PIECE_BYTES / rhythm.window / LINE).max(1) * LINE,
        tail: space.reserve(2, 0, 1),
    };
    let reader = Reader::new(setup, spans, 1, sums.0, 1.0);
    Some(Sweep::build(setup, tiling, (passes, reader, rhythm), RING_PITCH, sums))
}

impl<F: Fold> Mirror<F> {
    /// The first pass computes even unit `2 * (m - lead)` and odd unit `2 * m + 1`, one step on, in lane `m`.
    const fn lead(&self) -> usize {
        self.units / 2
    }

    fn plane(&self, scratch: Scratch, parity: usize) -> *mut u8 {
        scratch.row(self.planes, parity).wrapping_add(LINE)
    }

    #[inline(always)]
    unsafe fn filter_across<S: Simd>(&self, simd: S, source: &Source, line: *mut u8) {
        let (scratch, vector, shuffle) = (source.scratch, S::u8s::LEN, self.shuffle);
        let (lanes, ahead) = (vector / F::SIZE, source.ahead::<1>(2, 1));
        let planes = [0, 1].map(|parity| self.plane(scratch, parity));
        let lead = self.lead() * self.unit;
        // SAFETY: the row, the planes and the line have room for the rest of a block, and the margins
        // for the lead.
        unsafe {
            let own = scratch.row(self.row, 0);
            let lent = source.read(0, own);
            for (part, is_lent) in source.loan.parts(source.loan.line) {
                let row = if is_lent { lent } else { own };
                for block in part.start / (2 * lanes)..part.end.div_ceil(2 * lanes) {
                    let from = row.wrapping_add(block * 2 * lanes * F::PIXEL_SIZE);
                    let [even, odd] = F::split(simd, &shuffle, from);
                    store(even, planes[0].add(block * vector));
                    store(odd, planes[1].add(block * vector));
                }
            }
            let to = [line.add(RING_PLANES[0] - lead * F::SIZE), line.add(RING_PLANES[1])];
            let two = self.units * self.unit * F::SIZE;
            let mut walk = Walk { one: planes[1].addr() - planes[0].addr() + lead * F::SIZE, two };
            let mut first =
                planes[0].sub(lead * F::SIZE).add(self.dropped[0] / 2 * two).cast_const();
            if self.dropped[0] % 2 == 1 {
                (first, walk.one) = (first.add(walk.one), two.wrapping_sub(walk.one));
            }
            let blocks = (source.len.div_ceil(2) + self.unit / 2 + lead).div_ceil(2 * lanes);
            self.across.sweep(
                simd,
                walk,
                0..blocks,
                #[inline(always)]
                |block| [first.add(block * 2 * vector), first.add((block * 2 + 1) * vector)],
                #[inline(always)]
                |block, sums| {
                    ahead.fetch(1, block * 4 * lanes, 4 * lanes, F::PIXEL_SIZE);
                    for (to, [a, b]) in to.into_iter().zip(sums) {
                        store(a, to.add(block * 2 * vector));
                        store(b, to.add((block * 2 + 1) * vector));
                    }
                },
            );
        }
    }

    /// Works through the rows piece by piece, so that all find a piece of the window in the first-level cache.
    #[inline(always)]
    unsafe fn filter_down<S: Simd>(
        &self,
        simd: S,
        scratch: Scratch,
        window: Window,
        target: &Target,
    ) {
        let (bytes, width) =
            (target.len * F::PIXEL_SIZE, 2 * S::u8s::LEN / F::SIZE * F::PIXEL_SIZE);
        let (shuffle, rounding) = (self.shuffle, self.down.rounding);
        let (whole, elements) = (bytes / width, width / F::PIXEL_SIZE);
        let (mut start, drain) = (0, target.drain);
        while start < bytes.div_ceil(width) {
            // The ring has room for the rest of a block. A row has not, so that goes through the tail.
            let is_tail = start == whole;
            let blocks = start..if is_tail {
                start + 1
            } else {
                whole.min(start + self.piece / S::u8s::LEN)
            };
            for top in (0..target.height.div_ceil(2)).map(|pair| 2 * pair) {
                let rows = [top, top + 1].map(|row| target.rows[row]);
                let next = Ahead {
                    rows: [top, top + 1].map(|row| target.next.rows[row]),
                    size: target.next.size,
                };
                let line = window[top + self.dropped[1]].cast_const();
                let tail = [0, 1].map(|row| scratch.row(self.tail, row));
                let to =
                    if is_tail { tail.map(|tail| tail.wrapping_sub(whole * width)) } else { rows };
                // SAFETY: the promise of `Passes::combine`.
                unsafe {
                    self.down.sweep(
                        simd,
                        Walk { one: RING_PITCH, two: 2 * RING_PITCH },
                        blocks.clone(),
                        #[inline(always)]
                        |block| {
                            let first = line.add(block * S::u8s::LEN);
                            [first.add(RING_PLANES[0]), first.add(RING_PLANES[1])]
                        },
                        #[inline(always)]
                        |block, sums| {
                            match drain {
                                Some(drain) => drain.advance(
                                    simd,
                                    top..top + 2,
                                    block * width..(block + 1) * width,
                                ),
                                None => next.fetch(2, block * elements, elements, F::PIXEL_SIZE),
                            }
                            for (to, planes) in to.into_iter().zip(sums) {
                                let to = to.wrapping_add(block * width);
                                F::merge(simd, &shuffle, rounding, planes, to);
                            }
                        },
                    );
                    for (row, tail) in rows.into_iter().zip(tail).filter(|_| is_tail) {
                        row.add(whole * width).copy_from_nonoverlapping(tail, bytes % width);
                    }
                }
            }
            start = blocks.end;
        }
    }
}

impl<F: Fold> Passes for Mirror<F> {
    fn block_width(&self) -> usize {
        1
    }

    unsafe fn fill(&self, source: &Source, lines: Window) {
        // SAFETY: the caller's promise.
        unsafe {
            vectorized!(self.level, simd => self.filter_across(simd, source, lines[0]));
        }
    }

    unsafe fn move_line(&self, from: *const u8, to: *mut u8, len: usize) {
        for plane in RING_PLANES {
            // SAFETY: a plane has room for a cache line more than its elements.
            unsafe { from.add(plane).copy_to(to.add(plane), len * F::SIZE / 2 + LINE) };
        }
    }

    fn borrows(&self) -> Option<(usize, usize)> {
        Some((2 * self.level.bytes() / F::SIZE, 0))
    }

    unsafe fn combine(&self, source: &Source, window: Window, target: &Target) {
        // SAFETY: the caller's promise.
        vectorized!(self.level, simd => unsafe { self.filter_down(simd, source.scratch, window, target) });
    }
}
