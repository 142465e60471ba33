//! The direct and the separable method. Both sweep down a strip with a ring of lines: the input's own rows
//! for one, rows that have been filtered across for the other.

use std::array;
use std::ops::Range;

use faltung_core::{Algorithm, Recipe};

use crate::dot::{Float, Lane, MAX_ROWS};
use crate::grid::{Arrays, Grid, Tile};
use crate::plan::{Setup, Worker};
use crate::rows::{Reader, Spans, Writer};
use crate::scratch::{Buffer, Scratch};
use crate::stencil::Stencil;
use crate::tiling::{Tiling, Wishes};

pub(crate) struct Sweep<L> {
    /// The height of a block.
    rows: usize,
    reader: Reader,
    /// The first pass of the separable method, and the lines that it reads.
    across: Option<(Stencil<L>, Buffer)>,
    ring: Buffer,
    /// The lines of the ring that a block reads, and a table of their addresses.
    window: (usize, Buffer),
    down: Stencil<L>,
    inputs: Buffer,
    sums: Buffer,
    writer: Writer,
}

impl<L: Float> Sweep<L> {
    pub fn build(setup: &mut Setup, recipe: &Recipe) -> (Tiling, Box<dyn Worker>) {
        let Grid { y, x, channels, .. } = setup.grid;
        let (level, advance, size) = (setup.level, setup.grid.advance(), size_of::<L>());
        let rows = L::rows(level.bytes());
        let window = (rows - 1) * advance + y.taps;
        let separable = matches!(recipe.algorithm, Algorithm::Separable { .. });
        let tiling = setup.tiling(Wishes {
            columns: ((256 << 10) / (window + 2 * rows) / size).clamp(256, 2048) / channels,
            extra_rows: y.taps as f64 * if separable { 0.6 } else { 0.1 },
            extra_columns: x.taps as f64 * 0.1,
        });
        let spans = Spans::new(&x, tiling.strip);
        let (len, line_len) = (tiling.strip * channels, spans.pixels().saturating_mul(channels));
        let lane = |tap: usize| spans.start(tap).saturating_mul(channels);
        let (across, down) = match &recipe.algorithm {
            Algorithm::Separable { column, row } => (
                Some(Stencil::new(level, recipe, (row, x.taps), lane, 1)),
                Stencil::new(level, recipe, (column, 1), |_| 0, advance),
            ),
            Algorithm::Direct { taps } => {
                (None, Stencil::new(level, recipe, (taps, x.taps), lane, advance))
            }
            _ => unreachable!("the others have workers of their own"),
        };
        let most_inputs = across.iter().chain([&down]).map(Stencil::<L>::most_inputs).max();
        let space = &mut setup.space;
        let sweep = Self {
            rows,
            ring: match across {
                Some(_) => space.reserve(window.next_multiple_of(rows), len, size),
                None => space.reserve(window, line_len, size),
            },
            across: across.map(|across| (across, space.reserve(rows, line_len, size))),
            window: (window, space.table::<*mut u8>(window)),
            down,
            inputs: space.table::<*const u8>(most_inputs.unwrap_or(0)),
            sums: space.reserve(rows, len, size),
            reader: Reader::new(setup, spans, x.stride, <L as Lane>::DTYPE, 1.0),
            writer: Writer::new(setup, tiling.strip, <L as Lane>::DTYPE, recipe.scale),
        };
        (tiling, Box::new(sweep))
    }
}

impl<L: Float> Worker for Sweep<L> {
    unsafe fn prepare(&self, grid: &Grid, scratch: Scratch, columns: Range<usize>) {
        // SAFETY: both were made for the tiling's strips.
        unsafe {
            self.reader.prepare(grid, scratch, grid.x.position(columns.start, 0), columns.len());
            self.writer.prepare(grid, scratch, columns.len());
        }
    }

    unsafe fn compute(&self, grid: &Grid, scratch: Scratch, arrays: Arrays, tile: &Tile) {
        let (rows, advance, len) = (self.rows, grid.advance(), tile.columns.len() * grid.channels);
        let whole_blocks = len.next_multiple_of(self.down.block_width());
        let in_place = self.writer.is_transparent()
            && self.down.is_one_run()
            && len >= self.down.block_width();
        let (inputs, window) =
            (scratch.table(self.inputs), scratch.table::<*mut u8>(self.window.1));
        let finish = (L::default(), Stencil::<L>::FINISH);
        let wrap = |slot: usize| if slot >= self.ring.rows { slot - self.ring.rows } else { slot };
        let (mut number, mut free, mut oldest) = (tile.rows.start * advance, 0, 0);
        for top in tile.rows.clone().step_by(rows) {
            // SAFETY: every buffer was reserved for a strip.
            unsafe {
                while number < top * advance + self.window.0 {
                    let read = |row, line| {
                        self.reader.read(scratch, grid.input_row(arrays, tile, number + row), line);
                    };
                    let count = if let Some((across, lines)) = &self.across {
                        (0..rows).for_each(|row| read(row, scratch.row(*lines, row)));
                        let to =
                            array::from_fn(|row| scratch.row(self.ring, free + row.min(rows - 1)));
                        across.apply(
                            |row| scratch.row(*lines, row),
                            inputs,
                            finish,
                            to,
                            whole_blocks,
                        );
                        rows
                    } else {
                        read(0, scratch.row(self.ring, free));
                        1
                    };
                    (number, free) = (number + count, wrap(free + count));
                }
                for line in 0..self.window.0 {
                    *window.add(line) = scratch.row(self.ring, wrap(oldest + line));
                }
                oldest = wrap(oldest + rows * advance);
                let height = rows.min(tile.rows.end - top);
                let to: [_; MAX_ROWS] = array::from_fn(|row| match in_place && row < height {
                    true => grid.output_row(arrays, tile, top + row),
                    false => scratch.row(self.sums, row.min(rows - 1)),
                });
                let lanes = if in_place { len } else { whole_blocks };
                self.down.apply(|line| *window.add(line), inputs, finish, to, lanes);
                for row in (0..height).filter(|_| !in_place) {
                    self.writer.write(
                        scratch,
                        to[row],
                        grid.output_row(arrays, tile, top + row),
                        len,
                    );
                }
            }
        }
    }
}
