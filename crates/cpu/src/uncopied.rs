//! The direct method for kernels of up to three rows, straight from the input's rows to the output's. With so few
//! taps, copying rows into lines and back would take as long as the sums.
//!
//! A vector that reads the border is shuffled together from two that lie within its row.

use std::marker::PhantomData;
use std::ptr::null;

use faltung_core::{Algorithm, Arithmetic, Border, DType, Element, Recipe};
use fearless_simd::prelude::*;

use crate::convert::fill;
use crate::grid::{Arrays, Grid, Strip, Tile};
use crate::level::vectorized;
use crate::plan::{Built, Setup, Worker};
use crate::scratch::{Buffer, LINE, Scratch};
use crate::sweep::{Float, one_nan};
use crate::vector::{load, recast, store};
use crate::{SimdLevel, cost};

/// The rows of a block, the most rows of taps, and the lines that a block then reads.
const ROWS: usize = 4;
const TAPS: usize = 3;
const LINES: usize = ROWS + TAPS - 1;
const MAX_COLUMNS: usize = 7;
const MAX_EDGES: usize = 8;
/// Threads share whole rows, and a block's lines stay in the second-level cache.
const MAX_ROW: usize = 16 << 10;

/// A column of taps that are not all zero.
#[derive(Debug, Clone, Copy)]
struct Column {
    tap: usize,
    /// The elements from an output to its input.
    offset: isize,
    weights: [f64; TAPS],
    /// A bit for each weight that is not zero.
    used: u8,
}

/// The inputs of one column for a vector of outputs: bytes in this `order` from the vectors at two elements of a row.
#[derive(Debug, Clone, Copy)]
struct Pick {
    order: [u8; LINE],
    first: usize,
    /// `None` for the constant.
    second: Option<usize>,
}

impl Pick {
    /// `None` unless two vectors of a row of `len` elements hold the `sources` of all lanes.
    fn new(sources: &[Option<usize>], len: usize, size: usize) -> Option<Self> {
        let (lanes, inside) = (sources.len(), || sources.iter().flatten().copied());
        let first = inside().min().unwrap_or(0).min(len - lanes);
        let second =
            inside().max().filter(|&last| last >= first + lanes).map(|last| last + 1 - lanes);
        let mut order = [0; LINE];
        for (bytes, &source) in order.chunks_mut(size).zip(sources) {
            let lane = match source {
                Some(source) if source < first + lanes => source - first,
                Some(source) => lanes + source.checked_sub(second?)?,
                None => second.is_none().then_some(lanes)?,
            };
            bytes.iter_mut().zip(lane * size..).for_each(|(byte, place)| *byte = place as u8);
        }
        Some(Self { order, first, second })
    }
}

/// How each row is covered with vectors.
#[derive(Debug)]
pub(crate) struct Uncopied {
    columns: Vec<Column>,
    /// The first element of the vectors that read no border, and their number.
    inside: (usize, usize),
    /// The first elements of the others, each with a pick for each column.
    edges: Vec<usize>,
    picks: Vec<Pick>,
}

impl Uncopied {
    /// `None` unless the recipe is direct and low, and its sums are the output as they are.
    pub fn new(level: SimdLevel, grid: &Grid, recipe: &Recipe) -> Option<Self> {
        let Algorithm::Direct { taps } = &recipe.algorithm else { return None };
        let &Grid { y, x, channels, input, output, cval, .. } = grid;
        let has_types = match recipe.arithmetic {
            Arithmetic::F64 => input.dtype == DType::F64 && output.dtype == DType::F64,
            _ => !matches!(input.dtype, DType::I32 | DType::F64) && output.dtype == DType::F32,
        };
        let (size, [row, len]) = (
            output.dtype.size(),
            [x.input, x.output].map(|pixels| pixels.saturating_mul(channels)),
        );
        let lanes = level.bytes() / size;
        let is_plain =
            input.packed && output.packed && y.stride == 1 && x.stride == 1 && grid.parts == 1;
        let fits = y.taps <= TAPS
            && x.taps <= MAX_COLUMNS
            && [row, len].iter().all(|len| (lanes..=MAX_ROW).contains(len));
        // A large output is better written past the cache.
        let stays = !cost::exceeds_cache(grid.outputs(), output.dtype);
        if !(has_types
            && is_plain
            && fits
            && stays
            && recipe.scale == 1.0
            && input.dtype.holds(cval)
            && level.shuffles())
        {
            return None;
        }

        let column = |tap: usize| {
            let weights = std::array::from_fn(|line| {
                taps.get(line * x.taps + tap).map_or(0.0, |&weight| weight)
            });
            let used = (0..TAPS).map(|line| u8::from(weights[line] != 0.0) << line).sum();
            Column { tap, offset: x.position(0, tap) as isize * channels as isize, weights, used }
        };
        let columns: Vec<Column> =
            (0..x.taps).map(column).filter(|column| column.used != 0).collect();
        let within = |element: isize| element.clamp(0, len as isize) as usize;
        let start = within(-columns.first()?.offset).next_multiple_of(lanes);
        let count = within(row as isize - columns.last()?.offset).saturating_sub(start) / lanes;
        let edges = (0..start).step_by(lanes).chain((start + count * lanes..len).step_by(lanes));
        let edges: Vec<usize> =
            edges.take(MAX_EDGES + 1).map(|first| first.min(len - lanes)).collect();
        let (fold, mut picks, mut sources) = (x.fold(), Vec::new(), [None; LINE / 4]);
        for &first in Some(&edges).filter(|edges| edges.len() <= MAX_EDGES)? {
            for column in &columns {
                for (source, element) in sources.iter_mut().zip(first..first + lanes) {
                    let pixel = fold.source(x.position(element / channels, column.tap));
                    *source = pixel.map(|pixel| pixel * channels + element % channels);
                }
                picks.push(Pick::new(&sources[..lanes], row, size)?);
            }
        }
        Some(Self { columns, inside: (start, count), edges, picks })
    }

    /// The nanoseconds for a plane.
    pub fn nanoseconds(&self, grid: &Grid) -> f64 {
        let loads = self
            .columns
            .iter()
            .map(|column| if column.used.count_ones() > 1 { LINES } else { ROWS });
        let (loads, phases) = (loads.sum::<usize>() as f64, grid.phases.count.min(grid.y.output));
        let block = 10.0
            + self.inside.1 as f64 * (1.5 + 0.42 * loads)
            + self.edges.len() as f64 * (2.0 + 0.7 * loads);
        phases as f64 * (60.0 + block * grid.y.output.div_ceil(phases).div_ceil(ROWS) as f64)
    }

    pub fn build(self, setup: &mut Setup) -> Built {
        let worker = match setup.grid.input.dtype {
            DType::U8 => Typed::<u8, f32>::boxed(setup, self),
            DType::I8 => Typed::<i8, f32>::boxed(setup, self),
            DType::U16 => Typed::<u16, f32>::boxed(setup, self),
            DType::I16 => Typed::<i16, f32>::boxed(setup, self),
            DType::F32 => Typed::<f32, f32>::boxed(setup, self),
            DType::I32 | DType::F64 => Typed::<f64, f64>::boxed(setup, self),
        };
        (setup.bands(ROWS), worker)
    }
}

/// For an input of `T`, and sums of `F`.
struct Typed<T, F> {
    level: SimdLevel,
    cover: Uncopied,
    weights: Vec<[F; TAPS]>,
    /// A row of `cval`, and one for what a block computes beyond the tile.
    constant: Buffer,
    spare: Buffer,
    input: PhantomData<T>,
}

impl<T: Element + Into<F>, F: Float> Typed<T, F> {
    fn boxed(setup: &mut Setup, cover: Uncopied) -> Box<dyn Worker> {
        let Grid { x, channels, .. } = setup.grid;
        Box::new(Self {
            level: setup.level,
            weights: cover.columns.iter().map(|column| column.weights.map(F::from_f64)).collect(),
            cover,
            constant: setup.space.table::<T>(x.input * channels),
            spare: setup.space.table::<F>(x.output * channels),
            input: PhantomData,
        })
    }

    /// A vector of sums' lanes from as many elements.
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, line: *const u8, element: isize) -> F::Native<S> {
        let mut values = F::Native::<S>::splat(simd, F::default());
        // SAFETY: the promise of `compute`; the cover keeps each vector within its row.
        unsafe {
            let from = line.cast::<T>().offset(element);
            if T::DTYPE == F::DTYPE {
                return load(simd, from.cast());
            }
            for (lane, value) in values.as_mut_slice().iter_mut().enumerate() {
                *value = from.add(lane).read().into();
            }
        }
        values
    }

    /// Computes `N` vectors from element `x` on in each of a block's rows. `input` takes a column with its index, a
    /// line, and the element of a vector.
    #[inline(always)]
    unsafe fn vectors<S: Simd, const N: usize>(
        &self,
        simd: S,
        rows: [*mut u8; ROWS],
        x: usize,
        input: impl Fn((usize, &Column), usize, usize) -> F::Native<S>,
    ) {
        let mut sums = [[F::Native::<S>::splat(simd, F::default()); N]; ROWS];
        let element = |vector: usize| x + vector * F::Native::<S>::LEN;
        for (column, weights) in self.cover.columns.iter().enumerate().zip(&self.weights) {
            // With the taps known, only the lines that they need are loaded.
            macro_rules! by_taps {
                ($($used:literal)+) => {
                    match column.1.used {
                        $($used => by_taps!(@lines $used, 0 1 2 3 4 5),)+
                        _ => {}
                    }
                };
                (@lines $used:literal, $($line:literal)+) => {{$(
                    for vector in 0..N {
                        let value = input(column, $line, element(vector));
                        for tap in 0..TAPS {
                            let row = usize::wrapping_sub($line, tap);
                            if $used >> tap & 1 == 1 && row < ROWS {
                                let weight = F::Native::<S>::splat(simd, weights[tap]);
                                sums[row][vector] = value.mul_add(weight, sums[row][vector]);
                            }
                        }
                    }
                )+}};
            }
            by_taps!(1 2 3 4 5 6 7);
        }
        for (sums, row) in sums.into_iter().zip(rows) {
            for (vector, sum) in sums.into_iter().enumerate() {
                // SAFETY: the promise of `compute`; the cover keeps each vector within its row.
                unsafe { store(one_nan::<S, F>(sum), row.add(element(vector) * size_of::<F>())) };
            }
        }
    }

    #[inline(always)]
    unsafe fn sweep<S: Simd>(
        &self,
        simd: S,
        grid: &Grid,
        scratch: Scratch,
        arrays: Arrays,
        tile: &Tile,
    ) {
        let Uncopied { columns, inside: (start, count), edges, picks } = &self.cover;
        let (constant, spare) =
            (scratch.row(self.constant, 0).cast_const(), scratch.row(self.spare, 0));
        let cval = F::Native::<S>::splat(simd, F::from_f64(grid.cval));
        let step = grid.output.row.wrapping_mul(grid.phases.count as isize);
        let (mut lines, mut top) = ([null(); LINES], tile.rows.start);
        while top < tile.rows.end {
            grid.input_rows(arrays, tile, top, 1, &mut lines);
            let (mut rows, first) = ([spare; ROWS], grid.output_row(arrays, tile, top));
            for (row, place) in rows.iter_mut().enumerate() {
                if top + row < tile.rows.end {
                    *place = first.wrapping_offset(step.wrapping_mul(row as isize));
                }
            }
            let mut own = [constant; LINES];
            for (own, &line) in own.iter_mut().zip(&lines) {
                *own = if line.is_null() { constant } else { line };
            }
            // SAFETY: the promise of `compute`. Each line is one of the input's rows, or as long as one.
            unsafe {
                macro_rules! inside {
                    ($vectors:literal, $first:expr) => {
                        self.vectors::<S, $vectors>(
                            simd,
                            rows,
                            start + $first * F::Native::<S>::LEN,
                            #[inline(always)]
                            |(_, column), line, x| {
                                Self::load(simd, own[line], x as isize + column.offset)
                            },
                        )
                    };
                }
                for pair in 0..count / 2 {
                    inside!(2, 2 * pair);
                }
                if count % 2 == 1 {
                    inside!(1, count - 1);
                }
                for (edge, &x) in edges.iter().enumerate() {
                    let picks = picks.as_ptr().add(edge * columns.len());
                    self.vectors::<S, 1>(
                        simd,
                        rows,
                        x,
                        #[inline(always)]
                        |(column, _), line, _| {
                            let Pick { order, first, second } = &*picks.add(column);
                            let first: S::u8s =
                                recast(Self::load(simd, own[line], *first as isize));
                            let second: S::u8s = recast(match *second {
                                Some(second) => Self::load(simd, own[line], second as isize),
                                None => cval,
                            });
                            recast(first.concat_swizzle_dyn(
                                second,
                                load::<S, S::u8s>(simd, order.as_ptr()),
                            ))
                        },
                    );
                }
            }
            top += ROWS;
        }
    }
}

impl<T: Element + Into<F>, F: Float> Worker for Typed<T, F> {
    unsafe fn prepare(&self, grid: &Grid, scratch: Scratch, _: &Strip) {
        if grid.y.border == Border::Constant {
            // SAFETY: the row was reserved for so many elements.
            unsafe {
                fill(
                    T::DTYPE,
                    scratch.row(self.constant, 0),
                    grid.x.input * grid.channels,
                    [grid.cval; 2],
                )
            };
        }
    }

    unsafe fn compute(&self, grid: &Grid, scratch: Scratch, arrays: Arrays, tile: &Tile) {
        // SAFETY: the caller's promise.
        vectorized!(self.level, simd => unsafe { self.sweep(simd, grid, scratch, arrays, tile) });
    }
}
