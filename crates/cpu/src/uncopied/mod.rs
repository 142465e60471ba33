//! Small kernels, straight from the input's rows to the output's. With few taps or short rows, copying rows into
//! lines and back would take longer than the sums.
//!
//! A direct kernel is one [`Pass`], which resolves the border, the stride and both types in registers. Outer products
//! are a pass down each into a few rows of scratch, and one across those.

mod cover;
mod lane;
mod pass;
mod slide;

use std::slice;

use faltung_core::{Algorithm, Arithmetic, Border, DType, Recipe, cval_after};

use self::cover::{Cover, DEPTH, Row, Stack};
use self::lane::Finish;
pub(crate) use self::lane::{Lane, widened};
use self::pass::{BLOCK, HALF, Pass, Rows};
use self::slide::{NARROW, Slide};
use crate::boxed::Divisor;
use crate::convert::fill;
use crate::grid::{Arrays, Grid, Strip, Tile};
use crate::plan::{Built, Planes, Setup, Worker};
use crate::scratch::{Buffer, PAGE, Scratch};
use crate::tiling::Wishes;
use crate::{SimdLevel, cost};

/// The most rows in a band, and what their sums down may take of the first-level cache.
const BAND: usize = 64;
const BAND_BYTES: usize = 16 << 10;
/// Larger kernels have nothing to gain,
const MAX_TAPS: usize = 32;
/// and those that reach over more elements take long to plan.
const MAX_REACH: usize = 512;
/// Threads share whole rows, and those of a block stay in the second-level cache.
const MAX_ROW: usize = 16 << 10;

/// A kernel as the passes take it.
#[derive(Debug)]
pub(crate) struct Uncopied {
    /// The passes down, if there are any.
    terms: Vec<Vec<Stack>>,
    /// Whether the one pass down can be a [`Slide`].
    slides: bool,
    last: Vec<Stack>,
    /// Sums of `i32` give way to `f64` where the values are too large.
    sums: DType,
    finish: Finish,
}

impl Uncopied {
    /// `None` unless the kernel is small, and both arrays have types that need sums like the recipe's.
    pub fn new(level: SimdLevel, grid: &Grid, recipe: &Recipe) -> Option<Self> {
        let &Grid { y, x, channels, input, output, cval, .. } = grid;
        let floats = if recipe.arithmetic == Arithmetic::F64 { DType::F64 } else { DType::F32 };
        let is_wide = |dtype| matches!(dtype, DType::I32 | DType::F64);
        let has_types = [input.dtype, output.dtype].map(is_wide) == [is_wide(floats); 2]
            && [input.dtype, floats].contains(&output.dtype);
        let [flat_down, flat_across] = match &recipe.algorithm {
            Algorithm::Separable { column, row } if recipe.exact => {
                [column, row].map(|taps| taps.iter().all(|&tap| tap == 1.0))
            }
            _ => [false; 2],
        };
        let divisor = Divisor::new(y.taps.saturating_mul(x.taps), recipe.scale)
            .filter(|_| flat_down && flat_across && output.dtype == DType::U8);
        let [row, len, reach] =
            [x.input, x.output, x.reach()].map(|pixels| pixels.saturating_mul(channels));
        let area = y.taps as f64 * x.taps as f64;
        let is_narrow = flat_down
            && flat_across
            && [input.dtype, output.dtype] == [DType::I32; 2]
            && recipe.scale == 1.0 / area
            && area * f64::from(NARROW.start) >= i32::MIN.into()
            && NARROW.contains(&(cval as i32))
            && (level.masks() || row.min(len) >= level.bytes() / size_of::<i32>());
        let sums = match divisor {
            Some(_) => DType::U16,
            None if is_narrow => DType::I32,
            None => floats,
        };
        let slides = sums.is_integer() || flat_down && y.taps > DEPTH * grid.advance();
        let lanes = level.bytes() / sums.size();
        let fits = y.taps.max(x.taps) <= MAX_TAPS
            && reach <= MAX_REACH
            && (row >= lanes || slides && level.masks() && row > 0)
            && (len >= lanes || level.masks())
            && row.max(len) <= MAX_ROW;
        let is_plain = input.dense && output.packed && grid.parts == 1;
        if !(has_types && fits && is_plain && input.dtype.holds(cval) && level.shuffles()) {
            return None;
        }

        let (mut terms, mut last) = (Vec::new(), Vec::new());
        let mut add_term = |column: &[f64], row: &[f64]| {
            let constant = cval_after(column, cval);
            for (tap, weight) in row.iter().enumerate() {
                let place = Stack { tap, term: terms.len(), constant, ..Stack::default() };
                place.list(slice::from_ref(weight), 1, &mut last);
            }
            terms.push(Vec::new());
            Stack::default().list(column, grid.advance(), terms.last_mut().expect("just pushed"));
        };
        match &recipe.algorithm {
            Algorithm::Direct { taps } => (0..x.taps).for_each(|tap| {
                let column: Vec<f64> = taps[tap..].iter().step_by(x.taps).copied().collect();
                let place = Stack { tap, constant: cval, ..Stack::default() };
                place.list(&column, grid.advance(), &mut last);
            }),
            Algorithm::Separable { column, row } => add_term(column, row),
            Algorithm::LowRank { terms } => {
                terms.iter().for_each(|term| add_term(&term.column, &term.row))
            }
            _ => return None,
        }
        last.sort_by_key(|stack| stack.row);
        // A pass is one running sum. Terms cancel, so theirs may be little longer than one of them.
        let taps = last.iter().flat_map(Stack::taps).count();
        let longest = if terms.len() > 1 { x.taps + 1 } else { recipe.run_length(taps) };
        // An exact mean lies between its inputs, and integers give no NaN.
        let gain = |stacks: &[Stack]| -> f64 {
            let weights = stacks.iter().flat_map(Stack::taps);
            weights.map(|weight| if weight < 0.0 { f64::INFINITY } else { weight }).sum()
        };
        let gain = gain(&last) * terms.first().map_or(1.0, |stacks| gain(stacks)) * recipe.scale;
        let is_tame = recipe.exact
            && (output.dtype == sums
                || divisor.is_some()
                || (0.0..=1.0 + f64::EPSILON).contains(&gain));
        let divisor = divisor.unwrap_or_default();
        let finish = Finish { dtype: output.dtype, scale: recipe.scale, divisor, is_tame };
        (taps <= longest).then_some(Self { terms, slides, last, sums, finish })
    }

    /// The nanoseconds for a plane.
    pub fn nanoseconds(&self, level: SimdLevel, grid: &Grid) -> f64 {
        let Grid { y, x, channels, .. } = *grid;
        let (lanes, phases) = (level.bytes() / self.sums.size(), grid.phases.count.min(y.output));
        let vectors = |pixels: usize| (pixels * channels).div_ceil(lanes) as f64;
        let taps = |stacks: &[Stack]| stacks.iter().flat_map(Stack::taps).count() as f64;
        let band = band(x.input * channels * self.sums.size()).min(y.output.div_ceil(phases));
        let slide = 0.15 * grid.advance() as f64 + 0.35 * y.taps as f64 / band as f64;
        let down = |stacks| 0.55 + if self.slides { slide } else { 0.2 * taps(stacks) };
        let down: f64 = self.terms.iter().map(|stacks| down(stacks)).sum();
        let pieces = taps(&self.last) * x.stride.min(lanes.div_ceil(channels) + 1) as f64;
        let (before, after) = x.overhang();
        let shuffled = match vectors(before) + vectors(after) {
            edges if x.stride == 1 => edges.min(vectors(x.output)),
            _ => vectors(x.output),
        };
        let piece = match y.taps {
            _ if !self.terms.is_empty() => 0.32,
            // Each column is one stack, so a block finds its rows only once.
            ..=DEPTH if (grid.advance(), x.stride) == (1, 1) => 0.12,
            _ => 0.175,
        };
        let last = 0.6 + pieces * piece;
        let row =
            1.4 + down * vectors(x.input) + last * vectors(x.output) + 0.08 * pieces * shuffled;
        // The hardware's prefetcher does not follow the rows of a block where they share a page.
        let bytes = grid.input.dtype.size() + grid.output.dtype.size();
        let waits = x.input * channels * grid.input.dtype.size() < PAGE
            && cost::exceeds_cache(grid.outputs(), grid.output.dtype);
        let row = row + if waits { 0.04 * (x.output * channels * bytes) as f64 } else { 0.0 };
        phases as f64 * (12.0 + row * y.output.div_ceil(phases).next_multiple_of(HALF) as f64)
    }

    pub fn build(self, setup: &mut Setup) -> Built {
        let wishes =
            Wishes { columns: None, block_rows: HALF, extra_rows: 1.0, extra_columns: 0.0 };
        let worker = match self.sums {
            DType::U16 => Passes::<u16>::boxed(setup, &self, None),
            DType::I32 => {
                let wider = Passes::<f64>::boxed(setup, &self, None);
                Passes::<i32>::boxed(setup, &self, Some(wider))
            }
            DType::F32 => Passes::<f32>::boxed(setup, &self, None),
            _ => Passes::<f64>::boxed(setup, &self, None),
        };
        (setup.tiling(wishes), worker)
    }
}

/// The rows in a band, if each has so many `bytes` of sums down.
fn band(bytes: usize) -> usize {
    (BAND_BYTES / bytes.max(1) / BLOCK * BLOCK).clamp(BLOCK, BAND)
}

enum Down<F> {
    Weighted(Pass<F>),
    Slide(Slide),
}

struct Passes<F> {
    down: Vec<Down<F>>,
    last: Pass<F>,
    /// The most rows of output in a band.
    band: usize,
    /// The input's rows, and a row of `cval`.
    input: Row,
    constant: Buffer,
    /// Where the input rows of a band start.
    input_rows: Buffer,
    /// The same for the sums down, which lie in the order of the input's memory with the terms side by side.
    summed: Row,
    sums: Buffer,
    summed_rows: Buffer,
    /// Takes over a tile from the first band whose sums do not hold.
    wider: Option<Box<dyn Worker>>,
}

impl<F: Lane> Passes<F> {
    fn boxed(
        setup: &mut Setup,
        kernel: &Uncopied,
        wider: Option<Box<dyn Worker>>,
    ) -> Box<dyn Worker> {
        let Setup { ref grid, level, ref mut space, .. } = *setup;
        let (input, advance) = (Row::of(grid), grid.advance());
        let summed = input.with_type(F::DTYPE);
        let flat = input.flat();
        let down = kernel.terms.iter().map(|stacks| {
            if kernel.slides {
                return Down::Slide(Slide::new::<F>(level, input, grid.y.taps, advance));
            }
            let cover = Cover::new(level, &flat, stacks);
            Down::Weighted(Pass::new(
                level,
                cover,
                (input.dtype, advance),
                Finish { dtype: F::DTYPE, scale: 1.0, is_tame: true, ..kernel.finish },
            ))
        });
        let (from, step) = if kernel.terms.is_empty() { (&input, advance) } else { (&summed, 1) };
        let cover = Cover::new(level, from, &kernel.last);
        let bytes = kernel.terms.len() * summed.pitch();
        let band = band(bytes);
        Box::new(Self {
            down: down.collect(),
            last: Pass::new(level, cover, (from.dtype, step), kernel.finish),
            band,
            input,
            constant: space.reserve(1, input.len(), input.dtype.size()),
            input_rows: space.table::<*const u8>((band + DEPTH) * advance + grid.y.taps),
            summed,
            sums: space.reserve(1, band, bytes),
            summed_rows: space.table::<*const u8>(band + DEPTH),
            wider,
        })
    }

    /// Computes a band of one plane, unless its sums do not hold.
    ///
    /// # Safety
    /// The scratch is prepared, `rows` are those that the band reads in whole blocks, and `to` is the band.
    #[inline]
    unsafe fn run(&self, scratch: Scratch, mut rows: *const *const u8, to: &Rows) -> bool {
        let pitch = self.summed.pitch();
        // SAFETY: the caller's promise; the sums were reserved for a band.
        unsafe {
            for (term, pass) in self.down.iter().enumerate() {
                let first = scratch.row(self.sums, 0).add(term * pitch);
                let step = (self.down.len() * pitch) as isize;
                let sums = &Rows { first, step, height: to.height };
                match pass {
                    Down::Weighted(pass) => pass.run(rows, sums),
                    Down::Slide(slide) => {
                        if !slide.run(rows, sums) {
                            return false;
                        }
                    }
                }
            }
            if !self.down.is_empty() {
                rows = scratch.table(self.summed_rows);
            }
            self.last.run(rows, to);
        }
        true
    }
}

impl<F: Lane> Worker for Passes<F> {
    unsafe fn prepare(&self, grid: &Grid, scratch: Scratch, _: &Strip) {
        let first = scratch.row(self.sums, 0).wrapping_offset(-self.summed.lowest);
        // SAFETY: both were reserved for so many elements.
        unsafe {
            if grid.y.border == Border::Constant {
                let row = scratch.row(self.constant, 0);
                fill(grid.input.dtype, row, self.input.len(), [grid.cval; 2]);
            }
            for row in 0..self.band {
                *scratch.table::<*mut u8>(self.summed_rows).add(row) =
                    first.wrapping_add(row * self.down.len() * self.summed.pitch());
            }
        }
    }

    unsafe fn compute(&self, grid: &Grid, scratch: Scratch, arrays: Arrays, tile: &Tile) {
        // SAFETY: the caller's promise.
        unsafe {
            self.compute_in(grid, scratch, arrays, tile, (tile.plane..tile.plane + 1).step_by(1))
        };
    }

    /// Finds a band's rows only in the first plane, and moves them on from there.
    unsafe fn compute_in(
        &self,
        grid: &Grid,
        scratch: Scratch,
        arrays: Arrays,
        tile: &Tile,
        planes: Planes,
    ) {
        let constant =
            scratch.row(self.constant, 0).wrapping_offset(-self.input.lowest).cast_const();
        let step = grid.output.row.wrapping_mul(grid.phases.count as isize);
        let mut top = tile.rows.start;
        while top < tile.rows.end {
            let height = self.band.min(tile.rows.end - top);
            let read = (height.next_multiple_of(HALF) - 1) * grid.advance() + grid.y.taps;
            let mut to = Rows { first: grid.output_row(arrays, tile, top), step, height };
            // SAFETY: the table has room for a band, each of whose rows is one of the input's or as long as one.
            // The rest is the caller's promise.
            unsafe {
                let rows = slice::from_raw_parts_mut(scratch.table(self.input_rows), read);
                grid.input_rows(arrays, tile, top * grid.advance(), 1, rows);
                let mut onward = 0;
                for _ in planes.clone() {
                    if grid.y.border == Border::Constant {
                        for row in rows.iter_mut() {
                            let is_constant = row.is_null() || *row == constant;
                            *row = if is_constant { constant } else { row.wrapping_offset(onward) };
                        }
                    } else if onward != 0 {
                        rows.iter_mut().for_each(|row| *row = row.wrapping_offset(onward));
                    }
                    if !self.run(scratch, rows.as_ptr(), &to) {
                        let wider = self.wider.as_ref().expect("only sums of `i32` can fail");
                        let rest = &Tile { rows: top..tile.rows.end, ..tile.clone() };
                        wider.prepare(grid, scratch, &tile.strip);
                        return wider.compute_in(grid, scratch, arrays, rest, planes);
                    }
                    (onward, to.first) =
                        (grid.input.plane, to.first.wrapping_offset(grid.output.plane));
                }
            }
            top += height;
        }
    }
}
