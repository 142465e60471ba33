//! Divides the output into tiles. No result depends on where they are cut.

use crate::grid::{Grid, Strip, Tile};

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
    pub count: usize,
}

/// Strips are whole multiples of this many elements, which is a whole number of blocks at any level.
const GRAIN: usize = 64;
/// The fixed cost of a row, in elements.
const ROW_OVERHEAD: f64 = 96.0;
/// What a row loses when two threads that work side by side fight over the cache lines where they meet.
const SEAM_SECONDS: f64 = 150e-9;
/// To claim a tile and to set about it.
const START_SECONDS: f64 = 300e-9;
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
            Self {
                strip,
                band,
                strips,
                bands,
                stack: (threads - 1).max(1),
                phases,
                count: grid.planes.div_ceil(grid.group) * phases * strips * bands,
            }
        };
        // Rounding a strip up to the grain must not take it past the wish.
        let widest = wishes.columns.map_or(columns, |most| (most / grain * grain).max(grain));
        let fewest = cut(columns.div_ceil(widest), 1);
        if threads == 1 {
            return fewest;
        }
        let time = |tiling: &Self| {
            let side_by_side = tiling.strips > 1 && tiling.bands < threads;
            let seam = if side_by_side { SEAM_SECONDS / seconds_per_element } else { 0.0 };
            let overhead = wishes.extra_columns + (ROW_OVERHEAD + seam) / grid.channels as f64;
            let tile = (tiling.band as f64 + wishes.extra_rows) * (tiling.strip as f64 + overhead);
            let start = START_SECONDS / seconds_per_element / grid.channels as f64;
            // Threads start and run unevenly, so some wait for part of a tile at the end.
            (tile + start) * (tiling.count.div_ceil(threads) as f64 + 0.4)
        };
        let mut best = fewest.clone();
        let factors: &[usize] =
            if wishes.columns.is_some() { &[1, 2, 3, 4, 6, 8, 16] } else { &[1] };
        for strips in factors.iter().map(|factor| fewest.strips * factor) {
            let across = cut(strips, 1).count;
            for rounds in [1, 2, 3, 4, 8, 16] {
                let candidate = cut(strips, (rounds * threads / across).max(1));
                if time(&candidate) < time(&best) {
                    best = candidate;
                }
            }
        }
        best
    }

    /// Indices run down a stack of bands and then across. So helpers, which claim neighbouring ones, are never in
    /// the same rows, and neither is the caller, who starts from the other end.
    pub fn tile(&self, grid: &Grid, index: usize) -> Tile {
        let (index, place) =
            (index / (self.bands * self.strips), index % (self.bands * self.strips));
        let top = place / (self.stack * self.strips) * self.stack;
        let (place, stack) = (place - top * self.strips, self.stack.min(self.bands - top));
        let (strip, band) = (place / stack, top + place % stack);
        let (plane, phase) = (index / self.phases * grid.group, index % self.phases);
        let rows = (grid.y.output - phase).div_ceil(grid.phases.count);
        Tile {
            plane,
            phase,
            rows: band * self.band..((band + 1) * self.band).min(rows),
            strip: Strip {
                columns: strip * self.strip..((strip + 1) * self.strip).min(grid.x.output),
                planes: grid.group.min(grid.planes - plane),
            },
        }
    }
}
