//! The separable method for symmetric taps, such as a Gaussian's, and for any taps on bytes.
//!
//! The inner loop wants the outputs of neighbouring pixels in different vectors. Down the image those are
//! two rows. Across it, a row is split into two planes by the parity of its units, where a unit is the
//! largest power of two that divides the step between taps; a step then always changes the plane. The ring
//! stays split, and the second pass merges.

use faltung_core::{DType, Recipe};
use fearless_simd::prelude::*;

use super::dot::{TALLEST_BLOCK, Target};
use super::fold::{Fold, Folded, Taps, Walk};
use super::{Parts, Passes, Rhythm, Source, Window};
use crate::SimdLevel;
use crate::cost::Pace;
use crate::grid::Grid;
use crate::level::vectorized;
use crate::plan::Setup;
use crate::rows::Spans;
use crate::scratch::{Buffer, LINE, Scratch};
use crate::vector::{Ahead, store};

/// The most elements between taps. The first pass starts half a step early.
const MAX_STEP: usize = 64;
/// The most bytes in a line of a strip.
const LINE_BYTES: usize = 6 << 10;

/// What a piece of the window may take of the first-level cache, for each plane.
const PIECE_BYTES: usize = 10 << 10;

/// The elements in a unit.
fn unit(grid: &Grid) -> usize {
    1 << grid.x.dilation.saturating_mul(grid.channels).trailing_zeros()
}

/// `None` unless the geometry and the taps allow these passes. Fixed point is tried where there is a `tolerance`.
fn folded(
    level: SimdLevel,
    grid: &Grid,
    recipe: &Recipe,
    tolerance: Option<f64>,
) -> Option<Folded> {
    let (step, unit) = (grid.x.dilation.saturating_mul(grid.channels), unit(grid));
    let fits = grid.y.stride == 1 && grid.x.stride == 1 && step <= MAX_STEP;
    fits.then(|| Folded::of(recipe, level.bytes() / unit, tolerance))?
}

pub(super) fn build(setup: &mut Setup, recipe: &Recipe, tolerance: Option<f64>) -> Option<Parts> {
    Some(match folded(setup.level, &setup.grid, recipe, tolerance)? {
        Folded::Narrow(taps) => with_taps(setup, taps, (DType::U8, 1.0)),
        Folded::Wide(taps) => with_taps(setup, taps, (DType::U8, 1.0)),
        Folded::Skewed(taps) => with_taps(setup, taps, (DType::U8, 1.0)),
        Folded::F32(taps) => with_taps(setup, taps, (DType::F32, recipe.scale)),
        Folded::F64(taps) => with_taps(setup, taps, (DType::F64, recipe.scale)),
    })
}

pub(super) fn pace(
    level: SimdLevel,
    grid: &Grid,
    recipe: &Recipe,
    tolerance: Option<f64>,
) -> Option<Pace> {
    /// From the nanoseconds for a pass and for each tap, with the loop over them unrolled and without.
    fn of<F: Fold>(passes: [Taps<F>; 2], unrolled: (f64, f64), rolled: (f64, f64)) -> Pace {
        let [read, written] = passes.map(|taps| {
            let (pass, tap) = if taps.is_unrolled() { unrolled } else { rolled };
            pass + tap * taps.count as f64
        });
        Pace { read, written }
    }
    const FLOATS: [(f64, f64); 2] = [(0.28, 0.138), (0.45, 0.152)];
    Some(match folded(level, grid, recipe, tolerance)? {
        Folded::Narrow(taps) => of(taps, (0.28, 0.064), (0.42, 0.067)),
        Folded::Wide(taps) => of(taps, (0.42, 0.082), (0.42, 0.082)),
        Folded::Skewed(taps) => of(taps, (0.42, 0.105), (0.42, 0.105)),
        Folded::F32(taps) => of(taps, FLOATS[0], FLOATS[1]).in_floats(grid, recipe),
        Folded::F64(taps) => of(taps, FLOATS[0], FLOATS[1]).in_floats(grid, recipe),
    })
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
    /// The bytes before a plane, which the first pass starts in, and where those of the ring lie in their line.
    margin: usize,
    ring_planes: [usize; 2],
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
) -> Parts {
    let Grid { y, x, channels, .. } = setup.grid;
    let (step, unit) = (x.dilation * channels, unit(&setup.grid));
    let shuffle = F::shuffle(unit);
    let mut rows_out = TALLEST_BLOCK.min(y.output.next_multiple_of(2));
    if let Some(joint) = &mut setup.joint {
        // Every row must start in the same plane.
        joint.pitch = joint.pitch.next_multiple_of(2 * unit);
        rows_out = 2;
    }
    let rhythm =
        Rhythm { rows_in: 1, lines_in: 1, rows_out, window: y.taps + rows_out - 1, slides: true };
    let (tiling, width) = rhythm.tiling(setup, F::SIZE, LINE_BYTES, true);
    let spans = Spans::contiguous(&x, width);
    // A plane has room for the first pass to finish its block.
    let margin = (step * F::SIZE).next_multiple_of(LINE);
    let plane = 2 * margin + (width * channels * F::SIZE / 2).next_multiple_of(LINE) + 2 * LINE;
    let piece = if setup.joint.is_some() { plane } else { PIECE_BYTES / rhythm.window };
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
        planes: space.reserve(2, (len / 2 + 2 * LINE) * F::SIZE + 3 * margin, 1),
        margin,
        ring_planes: [margin, plane + margin],
        piece: (piece / LINE).max(1) * LINE,
        tail: space.reserve(2, 0, 1),
    };
    Parts {
        tiling,
        passes: Box::new(passes),
        rhythm,
        width,
        spans,
        input: sums.0,
        ring_bytes: 2 * plane,
        sums,
    }
}

impl<F: Fold> Mirror<F> {
    /// The first pass computes even unit `2 * (m - lead)` and odd unit `2 * m + 1`, one step on, in lane `m`.
    const fn lead(&self) -> usize {
        self.units / 2
    }

    fn plane(&self, scratch: Scratch, parity: usize) -> *mut u8 {
        scratch.row(self.planes, parity).wrapping_add(self.margin)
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
            let to =
                [line.add(self.ring_planes[0] - lead * F::SIZE), line.add(self.ring_planes[1])];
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
        let (mut start, drain, planes) = (0, target.drain, self.ring_planes);
        let distance = |line: usize| {
            let lines = &window[self.dropped[1]..];
            lines.get(line).map_or(0, |line| line.addr().wrapping_sub(lines[0].addr()))
        };
        let walk = Walk { one: distance(1), two: distance(2) };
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
                        walk,
                        blocks.clone(),
                        #[inline(always)]
                        |block| {
                            let first = line.add(block * S::u8s::LEN);
                            [first.add(planes[0]), first.add(planes[1])]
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

    fn distance(&self, len: usize) -> usize {
        len / 2 * F::SIZE
    }

    unsafe fn fill(&self, source: &Source, lines: Window) {
        // SAFETY: the caller's promise.
        unsafe {
            vectorized!(self.level, simd => self.filter_across(simd, source, lines[0]));
        }
    }

    unsafe fn move_line(&self, from: *const u8, to: *mut u8, len: usize) {
        for plane in self.ring_planes {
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
