//! Runs passes once over a whole batch of short rows, which are [joined](Joint).
//!
//! Passes make a block of neighbouring rows from a window of lines. So the rows are dealt out: each line of a block
//! joins the same row of every block in the batch. The window's further lines are the first ones again, one row on.

use std::{array, slice};

use super::dot::Target;
use super::source::{Rows, Source};
use super::{Parts, Passes, Rhythm};
use crate::grid::{Arrays, Grid, Strip, Tile};
use crate::plan::{Setup, Worker};
use crate::rows::{Joiner, Joint, Loan, Parted, Writer};
use crate::scratch::{Buffer, Scratch};
use crate::vector::Ahead;

/// The pixels in a line, for blocks of `rows_out`.
pub(super) fn width(grid: &Grid, joint: Joint, rows_out: usize) -> usize {
    let halo = grid.y.taps.div_ceil(rows_out * grid.advance());
    joint.width(joint.rows.div_ceil(rows_out) + halo, grid.channels)
}

pub(super) struct Joined {
    passes: Box<dyn Passes>,
    joiner: Joiner,
    joint: Joint,
    rhythm: Rhythm,
    /// The elements that a line of input has beyond its rows: the other spans, and the last tap's reach.
    beyond: usize,
    lines: Buffer,
    window: Buffer,
    sums: Buffer,
    writer: Writer,
}

impl Joined {
    pub fn new(setup: &mut Setup, joint: Joint, parts: Parts) -> Self {
        let Parts { passes, rhythm, width, spans, input, ring_bytes, sums: (dtype, scale), .. } =
            parts;
        let (channels, Rhythm { rows_in, lines_in, rows_out, .. }) = (setup.grid.channels, rhythm);
        let lines = rows_out * setup.grid.advance() * lines_in / rows_in;
        Self {
            passes,
            joiner: Joiner::new(setup, joint, spans, input),
            joint,
            rhythm,
            beyond: (spans.pixels() - width) * channels,
            lines: setup.space.reserve(lines, ring_bytes, 1),
            window: setup.space.table::<*mut u8>(rhythm.window.max(lines)),
            sums: setup.space.reserve(rows_out, width * channels, dtype.size()),
            writer: Writer::new(setup, width, dtype, scale),
        }
    }

    fn window_len(&self) -> usize {
        self.rhythm.window.max(self.lines.rows)
    }
}

impl Worker for Joined {
    unsafe fn prepare(&self, grid: &Grid, scratch: Scratch, strip: &Strip) {
        let (table, lines) = (scratch.table::<*mut u8>(self.window), self.lines.rows);
        let row = self.passes.distance(self.joint.pitch);
        // SAFETY: the table has so many entries, and the writer was made for more than a strip.
        unsafe {
            self.writer.prepare(grid, scratch, strip);
            for line in 0..self.window_len() {
                *table.add(line) = match line.checked_sub(lines) {
                    None => scratch.row(self.lines, line),
                    Some(same) => (*table.add(same)).wrapping_add(row),
                };
            }
        }
    }

    unsafe fn compute(&self, grid: &Grid, scratch: Scratch, arrays: Arrays, tile: &Tile) {
        let Self { passes, joiner, writer, .. } = self;
        let Rhythm { rows_in, lines_in, rows_out, .. } = self.rhythm;
        let (advance, step) = (grid.advance(), rows_out * grid.advance());
        let (pitch, len) = (self.joint.pitch, grid.x.output * grid.channels);
        let sums = array::from_fn(|row| scratch.row(self.sums, row.min(rows_out - 1)));
        let output_step = grid.output.row.wrapping_mul((grid.phases.count * rows_out) as isize);
        // SAFETY: `prepare` has written the window, and every line was reserved for a batch with its halo. Where a
        // block has spare rows, those read and write only what is in the lines.
        unsafe {
            let window = slice::from_raw_parts(scratch.table(self.window), self.window_len());
            for batch in self.joint.batches(tile.rows.clone(), rows_out) {
                let (number, end) =
                    (batch.start * advance, (batch.end - 1) * advance + grid.y.taps);
                let (rows, read) =
                    (Rows::Joined { joiner, step, end }, (end - number).div_ceil(step) * pitch);
                let loan = Loan::nothing(read + self.beyond);
                let mut source = Source {
                    grid,
                    scratch,
                    arrays,
                    tile,
                    rows,
                    loan,
                    number,
                    top: number,
                    len: read,
                };
                for lines in window[..self.lines.rows].chunks(lines_in) {
                    passes.fill(&source, lines);
                    source.number += rows_in;
                }
                let computed = (batch.len() - 1) / rows_out * pitch + len;
                let mut next = Ahead::none(scratch.start());
                if let Some(size) = writer.ahead_size().filter(|_| grid.is_far()) {
                    let (first, share) = (
                        grid.output_row(arrays, tile, batch.start),
                        batch.len().div_ceil(rows_out) * len * size,
                    );
                    next = Ahead {
                        rows: array::from_fn(|row| first.wrapping_add(row * share).cast_const()),
                        size,
                    };
                }
                let target = Target {
                    drain: None,
                    rows: sums,
                    height: rows_out,
                    next,
                    len: computed.next_multiple_of(passes.block_width()),
                };
                passes.combine(&source, window, &target);
                for (row, line) in batch.clone().zip(&sums[..rows_out]) {
                    let (first, count) =
                        (grid.output_row(arrays, tile, row), (batch.end - row).div_ceil(rows_out));
                    writer.write_joined(
                        scratch,
                        *line,
                        &Parted { first, step: output_step, pitch, len, count },
                    );
                }
            }
        }
    }
}
