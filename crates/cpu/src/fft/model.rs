//! What a tiling costs. The rates are nanoseconds, fitted to timings of some hundred tilings on one core of a Zen 5.

use super::schedule::Schedule;
use super::shape::Cut;
use super::stages::radices;
use crate::grid::{self, Grid};
use crate::scratch::LINE;

/// The bytes that stay in a core's first cache, in its second, and in the common one.
const NEAREST: f64 = 40e3;
const NEAR: f64 = 700e3;
const FAR: f64 = 12e6;
/// The rates for gathering and scattering allow for elements that lie up to so many bytes apart.
const NARROW_STEP: usize = 16;

/// A tiling must not depend on the thread count, so it is chosen for one core and for these.
const TWO_CORES: Cores = Cores { count: 2, weight: 0.4, seconds: 12e-6 };
const MANY_CORES: Cores = Cores { count: 16, weight: 0.2, seconds: 1e-3 };
/// The share of the spectrum's making that counts against each run.
const COLD_SHARE: f64 = 0.3;

struct Cores {
    count: usize,
    /// The share of their idle time that counts.
    weight: f64,
    /// A job that is much shorter than this does not wake them all.
    seconds: f64,
}

/// One way to tile an axis.
#[derive(Debug, Clone, Copy)]
pub(super) struct Side {
    pub cut: Cut,
    pub size: usize,
    pub period: usize,
    /// The nanoseconds that its stages outside the product take for a vector, one way.
    stages: f64,
    /// The first of their radices.
    outermost: usize,
}

impl Side {
    /// A side whose stages outside the product transform `points`.
    pub fn new(cut: Cut, size: usize, period: usize, points: usize) -> Self {
        let stages = 0.25 * radices(points).count() as f64 + 0.12 * (points as f64).log2();
        Self { cut, size, period, stages, outermost: radices(points).next().unwrap_or(1) }
    }
}

/// What a tiling takes one core.
pub(super) struct Estimate {
    tiles: usize,
    tile_bytes: usize,
    /// The seconds for each tile, and to make the spectrum.
    tile: f64,
    spectrum: f64,
}

impl Estimate {
    pub fn seconds(&self) -> f64 {
        self.tiles as f64 * self.tile
    }

    /// What tilings are compared by, where there is memory for so many tiles at once. It is above the seconds.
    pub fn price(&self, slots: usize) -> f64 {
        self.idle(&TWO_CORES, slots)
            + self.idle(&MANY_CORES, slots)
            + self.seconds()
            + COLD_SHARE * self.spectrum
    }

    /// What it is compared with other methods by, whose tiles are small enough for any two cores to share.
    pub fn shared_seconds(&self, slots: usize) -> f64 {
        self.seconds() + self.idle(&TWO_CORES, slots)
    }

    fn idle(&self, cores: &Cores, slots: usize) -> f64 {
        let time = Schedule::new(self.tiles, self.tile_bytes, cores.count, slots).time;
        let idle = time * self.tile * cores.count as f64 - self.seconds();
        cores.weight * beyond(self.seconds(), cores.seconds) * idle
    }
}

pub(super) struct Model<'a> {
    pub grid: &'a Grid,
    /// The bytes of a real number, and how many are in a vector.
    pub size: usize,
    pub lanes: usize,
    pub tame: bool,
}

/// A smooth step from 0 to 1 as an amount passes a size: for bytes, the share that misses a cache.
fn beyond(amount: f64, size: f64) -> f64 {
    amount * amount / (amount * amount + size * size)
}

impl Model<'_> {
    /// The cost of tiles that hold so many `channels`.
    pub fn estimate(&self, y: &Side, x: &Side, channels: usize) -> Estimate {
        let counts =
            [self.grid.planes, self.grid.channels / channels, y.cut.count(), x.cut.count()];
        let tiles = counts.into_iter().fold(1, usize::saturating_mul);
        let spectrum = y.size as f64 * x.size as f64 * self.size as f64;
        let bytes = spectrum * channels as f64;
        let (held, row) = (bytes + spectrum, bytes / y.size as f64);
        let per_line = 0.35 * beyond(16.0 * row, NEAREST)
            + 0.95 * beyond(held, NEAR)
            + 0.3 * beyond(held, 6.0 * NEAR)
            + 8.2 * beyond(held, 2.0 * FAR);
        let tile = self.transforms(y, x, channels)
            + self.edges(y, x, channels, tiles)
            + per_line * bytes / LINE as f64;
        let spectrum = 0.5 * tile / channels as f64 + 0.3 * spectrum;
        Estimate { tiles, tile_bytes: bytes as usize, tile: 1e-9 * tile, spectrum: 1e-9 * spectrum }
    }

    /// The nanoseconds of a tile's transform, product and inverse, in the cache.
    fn transforms(&self, y: &Side, x: &Side, channels: usize) -> f64 {
        let column = (y.size * channels) as f64 / self.lanes as f64;
        let down = (x.cut.used(x.cut.step) + x.cut.wanted(x.cut.step)) as f64 * y.stages;
        500.0 + column * (down + 2.0 * x.size as f64 * (x.stages + 0.85))
    }

    /// The nanoseconds of reading, judging and writing one of so many `tiles`.
    fn edges(&self, y: &Side, x: &Side, channels: usize, tiles: usize) -> f64 {
        let Grid { input, output, parts, .. } = *self.grid;
        let (rows_read, rows_written) = (y.cut.used(y.cut.step) as f64, y.cut.step as f64);
        // In the arrays' elements.
        let line = |pixels: usize| (pixels * (channels / parts)) as f64;
        let read = rows_read * line(x.cut.used(x.cut.step));
        let written = rows_written * line(x.cut.step);
        let vectors = |elements: f64| elements * parts as f64 / self.lanes as f64;

        let whole = channels == self.grid.channels;
        let gathered = if whole && input.packed && self.grid.x.dilation == 1 {
            rows_read * line(x.cut.taps - 1) / x.cut.count() as f64
        } else {
            read
        };
        let in_place = whole && output.packed && x.cut.phases == 1 && x.cut.advance == 1;
        let copies = 0.85 * vectors(read + written)
            + 0.15 * gathered
            + if in_place { 0.0 } else { 0.6 * written };
        let groups = (y.size / 2 / y.outermost * channels) as f64;
        let statistics = if self.tame { 0.0 } else { 1.4 * vectors(read) + 80.0 * groups };
        let bytes = read * input.dtype.size() as f64 + written * output.dtype.size() as f64;
        let misses = 1.1 * bytes / LINE as f64 + 13.0 * (rows_read + rows_written);
        // A tile that takes one of many channels, or one phase of a dilation, moves whole cache lines for a few bytes.
        let unused = |side: grid::Side| {
            let step = side.column.unsigned_abs().saturating_mul(x.cut.phases) / (channels / parts);
            if side.dense { step.min(LINE).saturating_sub(NARROW_STEP) as f64 } else { 0.0 }
        };
        let wasted = 2.6 * (read * unused(input) + written * unused(output)) / LINE as f64;
        let all = tiles as f64 * bytes;
        copies
            + statistics
            + 32.0 * y.size as f64
            + misses * beyond(all, FAR)
            + wasted * beyond(all, 3.0 * NEAR)
    }
}
