//! Chooses the size of the tiles, by a model of their cost. Results depend on it in their last bits, so it does not
//! depend on the thread count.

use std::ops::Range;

use faltung_core::{Arithmetic, Axis, Problem, Recipe, spectral};

use super::model::{Model, Side};
use super::{MAX_CHANNELS, product};
use crate::SimdLevel;
use crate::grid::{Grid, Phases};

/// Tiles that leave room for a retry in `f64` may be this much slower than those that do not.
const RETRY_WORTH: f64 = 1.12;

/// The size of a tile.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    pub rows: usize,
    pub columns: usize,
    /// The interleaved channels that it holds.
    pub channels: usize,
    /// The length of the complex transforms down and across. Along an axis of one tap it is as short as can be.
    pub period: (usize, usize),
}

/// How an axis is divided. Each of its [`Phases`] has tiles of its own, which hold consecutive points of the
/// lattice that the phase reads.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cut {
    pub taps: usize,
    outputs: usize,
    pub phases: usize,
    /// The points between neighbouring outputs of a phase.
    pub advance: usize,
    /// The most outputs in a tile.
    pub step: usize,
    /// The tiles in a phase.
    tiles: usize,
}

impl Cut {
    /// One tile for each phase.
    fn whole(axis: &Axis, advance: usize) -> Self {
        let phases = Phases::of(axis).count.min(axis.output);
        let step = axis.output.div_ceil(phases);
        Self { taps: axis.taps, outputs: axis.output, phases, advance, step, tiles: 1 }
    }

    /// As few equal tiles as fit in `size` points.
    fn within(self, size: usize) -> Self {
        let most = (size - self.taps) / self.advance + 1;
        let tiles = self.step.div_ceil(most);
        Self { step: self.step.div_ceil(tiles), tiles, ..self }
    }

    pub const fn count(&self) -> usize {
        self.phases * self.tiles
    }

    /// The phase of a tile, and its outputs, counted within the phase. There may be none.
    pub fn tile(&self, index: usize) -> (usize, Range<usize>) {
        let (phase, first) = (index / self.tiles, index % self.tiles * self.step);
        (phase, first..(first + self.step).min((self.outputs - phase).div_ceil(self.phases)))
    }

    /// The points from the first of some outputs to the last.
    pub const fn wanted(&self, outputs: usize) -> usize {
        (outputs - 1) * self.advance + 1
    }

    /// The points of a row of kept results, over which loops run in whole vectors.
    pub const fn kept(&self) -> usize {
        self.wanted(self.step).next_multiple_of(product::POINTS)
    }

    /// The points that some outputs read.
    pub const fn used(&self, outputs: usize) -> usize {
        self.wanted(outputs) + self.taps - 1
    }
}

/// The multiples of `unit` that are worth trying. Their other factors are 2, 3 and 5.
fn sizes(whole: Cut, unit: usize) -> impl Iterator<Item = usize> {
    let enough = whole.used(whole.step).min((16 * whole.taps).max(1024)).div_ceil(unit);
    let powers = move |first: usize, prime: usize| {
        std::iter::successors(Some(first), move |n| Some(n * prime))
            .take_while(move |&n| n <= enough + enough / 3 + 1)
    };
    let smooth = powers(1, 5).flat_map(move |n| powers(n, 3)).flat_map(move |n| powers(n, 2));
    smooth.map(move |n| n * unit).filter(move |&size| size >= whole.taps)
}

/// A tiling of a whole problem.
#[derive(Debug, Clone, Copy)]
pub(super) struct Choice {
    pub shape: Shape,
    pub y: Cut,
    pub x: Cut,
    /// What it takes one core.
    pub seconds: f64,
    /// Whether a tile of `f32` can be taken again in `f64`.
    pub retries: bool,
    /// The bytes that the bound on memory leaves beside the spectra.
    pub room: usize,
}

impl Choice {
    /// The best tiling within the [`allowance`], if there is one.
    pub fn best(problem: &Problem, recipe: &Recipe, level: SimdLevel) -> Option<Self> {
        let (grid, size) =
            (&Grid::new(problem), if recipe.arithmetic == Arithmetic::F64 { 8 } else { 4 });
        let (tame, lanes) = (spectral::is_tame(problem, recipe), level.bytes() / size);
        let model = Model { grid, size, lanes, tame };
        let (y, x) =
            (Cut::whole(&grid.y, grid.advance()), Cut::whole(&grid.x, Phases::of(&grid.x).advance));
        let down = sizes(y, 2 * lanes).map(|rows| {
            let period = if y.taps == 1 { 1 } else { rows / 2 };
            Side::new(y.within(rows), rows, period, period)
        });
        let across = sizes(x, product::POINTS).map(|columns| {
            let period = if x.taps == 1 { product::POINTS } else { columns };
            Side::new(x.within(columns), columns, period, period / product::POINTS)
        });
        let across: Vec<Side> = across.collect();
        let interleaved = Some(grid.channels)
            .filter(|channels| (grid.parts + 1..=MAX_CHANNELS).contains(channels));
        let (allowance, mut best) = (allowance(grid, size) as f64, None::<(f64, Self)>);
        for y in down {
            for (x, channels) in across
                .iter()
                .flat_map(|x| interleaved.into_iter().chain([grid.parts]).map(move |c| (x, c)))
            {
                let shape =
                    Shape { rows: y.size, columns: x.size, channels, period: (y.period, x.period) };
                let estimate = model.estimate(&y, x, channels);
                let (seconds, y, x) = (estimate.seconds(), y.cut, x.cut);
                if best.is_some_and(|(best, _)| best <= seconds) {
                    continue;
                }
                let needs = |retries| needs(shape, (y, x), size, tame, retries);
                let fits = |(spectra, tile)| spectra + tile <= allowance;
                let wants_retries = size == 4 && !tame;
                let retries = wants_retries && fits(needs(true));
                let (spectra, tile) = needs(retries);
                let room = allowance - spectra;
                let price = estimate.price((room / tile) as usize)
                    * if retries == wants_retries { 1.0 } else { RETRY_WORTH };
                if tile <= room && best.is_none_or(|(best, _)| price < best) {
                    let (seconds, room) =
                        (estimate.shared_seconds((room / tile) as usize), room as usize);
                    best = Some((price, Self { shape, y, x, seconds, retries, room }));
                }
            }
        }
        best.map(|(_, choice)| choice)
    }
}

/// The bytes of the spectra, and a bound on those of one tile with its tables, masks and kept results.
fn needs(shape: Shape, (y, x): (Cut, Cut), size: usize, tame: bool, retries: bool) -> (f64, f64) {
    let [rows, columns, channels, size] =
        [shape.rows, shape.columns, shape.channels, size].map(|n| n as f64);
    let row = columns * channels * size + 400.0;
    let kept = if tame { 0.0 } else { y.step as f64 * (row * x.kept() as f64 / columns + 400.0) };
    let tile = (rows + 16.0) * row;
    let (spectra, further) = if retries { (3.0, tile) } else { (1.0, kept) };
    (spectra * rows * columns * size, tile * (1.0 + 0.625 / size) + further)
}

/// The extra memory that a run may take: three times the padded image, and most of 16 MiB.
fn allowance(grid: &Grid, size: usize) -> usize {
    let padded = |axis: &Axis| {
        axis.input
            .max(axis.position(axis.output - 1, axis.taps - 1).abs_diff(-axis.before) as usize + 1)
    };
    let factors = [padded(&grid.y), padded(&grid.x), grid.planes, grid.elements(), size];
    factors.into_iter().fold(3, usize::saturating_mul).saturating_add(15 << 20)
}
