//! Divides the output into tiles. No result depends on where they are cut.

use crate::grid::{Grid, Strip, Tile};
use crate::plan::Planes;

/// What an algorithm asks of its tiles.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wishes {
    /// The most columns in a strip; it may always have as many as hold [`GRAIN`] elements, or four times that.
    /// `None` keeps rows whole.
    pub columns: Option<usize>,
    /// The rows that are computed together. Bands are whole blocks, so that none is wasted.
    pub block_rows: usize,
    /// What starting a tile costs, in rows of output.
    pub extra_rows: f64,
    /// What each row of a tile costs beyond its own columns, in columns.
    pub extra_columns: f64,
}

/// Strips of columns, cut into bands of rows, for each plane and phase.
#[derive(Debug, Clone)]
pub(crate) struct Tiling {
    /// The most columns in a tile.
    pub strip: usize,
    band: usize,
    strips: usize,
    bands: usize,
    /// The bands in a stack: one for each helper.
    stack: usize,
    phases: usize,
    /// Small planes go so many to a tile.
    planes: usize,
    pub count: usize,
    /// The tiles that are claimed at a time.
    pub batch: usize,
}

/// Strips are whole multiples of this many elements, which is a whole number of blocks at any level.
const GRAIN: usize = 64;
/// The fixed cost of a row, in elements.
const ROW_OVERHEAD: f64 = 96.0;
/// What a row loses when two threads that work side by side fight over the cache lines where they meet.
const SEAM_SECONDS: f64 = 150e-9;
/// To claim a tile and to set about it.
const START_SECONDS: f64 = 300e-9;
/// So planes that take less than this go several to a tile.
const LEAST_SECONDS: f64 = 1.5e-6;
/// A tile that goes to another thread than in the last run takes its output along from cache to cache, which can cost
/// many times its sums. So a run of less work than this is shared in fixed parts, and a longer one in few claims.
const SHORT_SECONDS: f64 = 80e-6;
/// A run can be stopped only between tiles, so none should take longer than this,
const TILE_SECONDS: f64 = 0.05;
/// unless that makes its band shorter than so many times what starting it costs.
const BAND_PER_START: f64 = 16.0;

impl Tiling {
    /// For work that would take one thread so many `seconds`.
    pub fn new(grid: &Grid, wishes: Wishes, threads: usize, seconds: f64) -> Self {
        let phases = grid.phases.count.min(grid.y.output);
        let (rows, columns) = (grid.y.output.div_ceil(phases), grid.x.output);
        let grain = if grid.channels <= 4 { GRAIN } else { GRAIN.div_ceil(grid.channels) };
        let seconds_per_element = seconds / (grid.outputs() as f64 * grid.parts as f64);
        let cut = |strips: usize, bands: usize| {
            let strip = columns.div_ceil(strips).next_multiple_of(grain).min(columns);
            let row_seconds = seconds_per_element * strip as f64 * grid.channels as f64;
            let tallest = (TILE_SECONDS / row_seconds).max(BAND_PER_START * wishes.extra_rows);
            let bands = bands.max(rows.div_ceil((tallest as usize).max(1)));
            let band = rows.div_ceil(bands).next_multiple_of(wishes.block_rows).min(rows);
            let (strips, bands) = (columns.div_ceil(strip), rows.div_ceil(band));
            let planes = match grid.group {
                1 => (LEAST_SECONDS / (row_seconds * band as f64)) as usize,
                group => group,
            };
            let planes = planes.clamp(1, grid.planes.max(grid.group));
            let count = grid.planes.div_ceil(planes) * phases * strips * bands;
            let rounds = ((seconds / SHORT_SECONDS * 2.0) as usize).clamp(1, 32);
            Self {
                count,
                batch: match rounds {
                    1 => count.div_ceil(threads),
                    _ => (count / (rounds * threads)).max(1),
                },
                planes,
                strip,
                band,
                strips,
                bands,
                stack: (threads - 1).max(1),
                phases,
            }
        };
        // Rounding a strip up to the grain must not take it past the wish.
        let widest = wishes.columns.map_or(columns, |most| (most / grain * grain).max(grain));
        let fewest = cut(columns.div_ceil(widest), 1);
        if threads == 1 {
            return fewest;
        }
        let waits = if seconds < SHORT_SECONDS { 0.0 } else { 0.4 };
        let time = |tiling: &Self| {
            // Phases interleave their rows, so threads that work on the same ones meet in each.
            let across = tiling.count / (tiling.phases * tiling.strips);
            let side_by_side =
                tiling.strips > 1 && tiling.bands < threads || phases > 1 && across < threads;
            let seam = if side_by_side { SEAM_SECONDS / seconds_per_element } else { 0.0 };
            let overhead = wishes.extra_columns + (ROW_OVERHEAD + seam) / grid.channels as f64;
            let tile = (tiling.band as f64 + wishes.extra_rows) * (tiling.strip as f64 + overhead);
            let start = START_SECONDS / seconds_per_element / grid.channels as f64;
            // Threads start and run unevenly, so some wait for part of a tile at the end.
            (tile * (tiling.planes / grid.group) as f64 + start)
                * (tiling.count.div_ceil(threads) as f64 + waits)
        };
        let mut best = fewest.clone();
        let factors: &[usize] =
            if wishes.columns.is_some() { &[1, 2, 3, 4, 6, 8, 16] } else { &[1] };
        for strips in factors.iter().map(|factor| fewest.strips * factor) {
            let across = cut(strips, 1).count;
            for rounds in [1, 2, 3, 4, 8, 16, phases] {
                let candidate = cut(strips, (rounds * threads / across).max(1));
                if time(&candidate) < time(&best) {
                    best = candidate;
                }
            }
        }
        best
    }

    /// Indices run through the phases, down a stack of bands and then across. So helpers, which claim
    /// neighbouring ones, are never in the same rows, and neither is the caller, who starts from the other end.
    ///
    /// It gives the tile in its first group of planes, and the first planes of all its groups.
    pub fn tile(&self, grid: &Grid, index: usize) -> (Tile, Planes) {
        let (index, phase) = (index / self.phases, index % self.phases);
        let (index, place) =
            (index / (self.bands * self.strips), index % (self.bands * self.strips));
        let top = place / (self.stack * self.strips) * self.stack;
        let (place, stack) = (place - top * self.strips, self.stack.min(self.bands - top));
        let (strip, band) = (place / stack, top + place % stack);
        let plane = index * self.planes;
        let rows = (grid.y.output - phase).div_ceil(grid.phases.count);
        let tile = Tile {
            plane,
            phase,
            rows: band * self.band..((band + 1) * self.band).min(rows),
            strip: Strip {
                columns: strip * self.strip..((strip + 1) * self.strip).min(grid.x.output),
                planes: grid.group.min(grid.planes - plane),
            },
        };
        (tile, (plane..grid.planes.min(plane + self.planes)).step_by(grid.group))
    }
}
