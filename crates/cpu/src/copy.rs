//! Padding, and changes of type and layout.

use crate::grid::{Arrays, Grid, Strip, Tile};
use crate::plan::{Built, Setup, Worker};
use crate::rows::{Reader, Spans, Writer};
use crate::scratch::{Buffer, Scratch};
use crate::tiling::Wishes;

pub(crate) struct Copier {
    reader: Reader,
    writer: Writer,
    line: Buffer,
}

impl Copier {
    pub fn build(setup: &mut Setup) -> Built {
        let Grid { x, input, output, channels, .. } = setup.grid;
        let elements =
            if input.packed && output.packed && x.stride == 1 { 1 << 15 } else { 1 << 9 };
        let wishes = Wishes {
            columns: Some(elements / channels),
            block_rows: 1,
            extra_rows: 1.0,
            extra_columns: 256.0,
        };
        let tiling = setup.tiling(wishes);
        let copier = Self {
            reader: Reader::new(setup, Spans::plain(tiling.strip), x.stride, output.dtype, 1.0),
            writer: Writer::new(setup, tiling.strip, output.dtype, 1.0),
            line: setup.space.reserve(1, tiling.strip * channels, output.dtype.size()),
        };
        (tiling, Box::new(copier))
    }
}

impl Worker for Copier {
    unsafe fn prepare(&self, grid: &Grid, scratch: Scratch, strip: &Strip) {
        // SAFETY: both were made for the tiling's strips.
        unsafe {
            self.reader.prepare_strip(grid, scratch, strip);
            self.writer.prepare(grid, scratch, strip);
        }
    }

    unsafe fn compute(&self, grid: &Grid, scratch: Scratch, arrays: Arrays, tile: &Tile) {
        let (line, len) = (scratch.row(self.line, 0), tile.strip.columns.len() * grid.channels);
        for row in tile.rows.clone() {
            let (from, to) =
                (grid.input_row(arrays, tile, row), grid.output_row(arrays, tile, row));
            // SAFETY: with one tap, a line has exactly the tile's `len` elements.
            unsafe {
                if self.writer.is_transparent() {
                    self.reader.read(scratch, from, to);
                } else {
                    self.writer.write(scratch, self.reader.borrow(scratch, from, line), to, len);
                }
            }
        }
    }
}
