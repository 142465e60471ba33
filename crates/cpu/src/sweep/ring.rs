//! Sweeps down a strip row by row, with a ring of lines.

use std::{array, slice};

use super::dot::{TALLEST_BLOCK, Target};
use super::drain::Drain;
use super::source::{MIN_PREFETCHED, Rows, Source};
use super::{Parts, Passes, Rhythm, Window};
use crate::cost;
use crate::grid::{Arrays, Grid, Strip, Tile};
use crate::plan::{Setup, Worker};
use crate::rows::{Reader, Writer};
use crate::scratch::{Buffer, Scratch};
use crate::vector::{Ahead, prefetch_bytes};

/// A ring that slides has room for two windows and this many lines, so that it seldom has to.
const SPARE_LINES: usize = 32;
/// A row of fewer bytes is mostly ragged ends.
const MIN_DRAINED: usize = 1024;

pub(super) struct Sweep {
    passes: Box<dyn Passes>,
    reader: Reader,
    rhythm: Rhythm,
    ring: Buffer,
    /// The addresses of the ring's lines, twice over, so that any window is a slice.
    lines: Buffer,
    sums: Buffer,
    /// Whether to prefetch rows that are computed in place. The hardware does that better if they are in a
    /// cache, unless they are written in pieces, as by passes that slide.
    fetches_in_place: bool,
    /// Whether blocks leave through a [`Drain`]. Then there are sums for two.
    drains: bool,
    writer: Writer,
}

impl Sweep {
    pub fn new(setup: &mut Setup, parts: Parts) -> Self {
        let Parts {
            passes,
            rhythm,
            width: strip,
            spans,
            input,
            ring_bytes,
            sums: (dtype, scale),
            ..
        } = parts;
        let reader = Reader::new(setup, spans, setup.grid.x.stride, input, 1.0);
        let spare = if rhythm.slides { rhythm.window + SPARE_LINES } else { 0 };
        let lines = rhythm.window.next_multiple_of(rhythm.lines_in) + spare;
        let len = strip * setup.grid.channels;
        let Grid { output, parts, .. } = setup.grid;
        let is_large = cost::exceeds_cache(setup.grid.outputs(), output.dtype);
        let is_final =
            dtype == output.dtype && scale == 1.0 && parts == 1 && passes.finishes_at_once();
        let drains = is_large
            && is_final
            && !dtype.is_integer()
            && output.packed
            && cfg!(target_arch = "x86_64");
        setup.streams |= drains;
        Self {
            drains,
            passes,
            reader,
            rhythm,
            ring: setup.space.reserve(lines, ring_bytes, 1),
            lines: setup.space.table::<*mut u8>(2 * lines),
            sums: setup.space.reserve(rhythm.rows_out << u8::from(drains), len, dtype.size()),
            fetches_in_place: rhythm.slides || is_large,
            writer: Writer::new(setup, strip, dtype, scale),
        }
    }
}

impl Worker for Sweep {
    unsafe fn prepare(&self, grid: &Grid, scratch: Scratch, strip: &Strip) {
        let (table, count) = (scratch.table::<*mut u8>(self.lines), self.ring.rows);
        // SAFETY: all were made for the tiling's strips.
        unsafe {
            self.reader.prepare_strip(grid, scratch, strip);
            self.writer.prepare(grid, scratch, strip);
            for (entry, line) in (0..count).chain(0..count).enumerate() {
                table.add(entry).write(scratch.row(self.ring, line));
            }
        }
    }

    unsafe fn compute(&self, grid: &Grid, scratch: Scratch, arrays: Arrays, tile: &Tile) {
        let Self { passes, reader, writer, .. } = self;
        let Rhythm { rows_in, lines_in, rows_out, window, slides } = self.rhythm;
        let len = tile.strip.columns.len() * grid.channels;
        let in_place =
            writer.is_transparent() && passes.finishes_at_once() && len >= passes.block_width();
        let computed = if in_place { len } else { len.next_multiple_of(passes.block_width()) };
        let lines_out = rows_out * grid.advance() * lines_in / rows_in;
        // Rows that are computed in place are being written already, so those of the next block are fetched.
        let pitch = grid.output.row.wrapping_mul(grid.phases.count as isize);
        let lead = if in_place { rows_out } else { 0 };
        let fetched = writer
            .ahead_size()
            .filter(|_| len >= MIN_PREFETCHED && (self.fetches_in_place || !in_place));
        let number = tile.rows.start * grid.advance();
        // SAFETY: the scratch is prepared.
        let loan =
            passes.borrows().map(|(block, reach)| unsafe { reader.loan(scratch, block, reach) });
        let loan = loan.unwrap_or_default();
        let rows = Rows::Single(reader);
        let mut source =
            Source { grid, scratch, arrays, tile, rows, loan, number, top: number, len };
        let wrap = |line: usize| if line >= self.ring.rows { line - self.ring.rows } else { line };
        let block = |first: usize| -> [_; TALLEST_BLOCK] {
            array::from_fn(|row| scratch.row(self.sums, first + row.min(rows_out - 1)))
        };
        let (mut sums, mut drain) = (block(0), None);
        let bytes = len * grid.output.dtype.size();
        let (mut oldest, mut filled) = (0, 0);
        // SAFETY: `prepare` has written the table, and every buffer was reserved for a strip.
        unsafe {
            let lines: Window =
                slice::from_raw_parts(scratch.table(self.lines), 2 * self.ring.rows);
            for top in tile.rows.clone().step_by(rows_out) {
                if slides && oldest + window > self.ring.rows {
                    (0..filled)
                        .for_each(|line| passes.move_line(lines[oldest + line], lines[line], len));
                    oldest = 0;
                }
                while filled < window {
                    passes.fill(&source, &lines[oldest + filled..][..lines_in]);
                    (source.number, filled) = (source.number + rows_in, filled + lines_in);
                }
                source.top = top * grid.advance();
                let height = rows_out.min(tile.rows.end - top);
                let first = grid.output_row(arrays, tile, top);
                let output = |row: usize| first.wrapping_offset(pitch.wrapping_mul(row as isize));
                let mut target = Target {
                    drain: drain.as_ref(),
                    rows: sums,
                    height,
                    next: Ahead::none(scratch.start()),
                    len: computed,
                };
                if in_place {
                    (0..height).for_each(|row| target.rows[row] = output(row));
                }
                if let Some(size) = fetched {
                    let rows =
                        array::from_fn(|row| output(lead + row.min(height - 1)).cast_const());
                    for row in &rows[..height] {
                        prefetch_bytes(row.wrapping_add(len * size).wrapping_sub(1), 1);
                    }
                    target.next = Ahead { rows, size };
                }
                passes.combine(&source, &lines[oldest..][..window], &target);
                let finished = (0..height).map(|row| (sums[row].cast_const(), output(row)));
                drain = None;
                if self.drains && bytes >= MIN_DRAINED && top + 2 * rows_out <= tile.rows.end {
                    drain = Some(Drain::new(finished, bytes));
                    sums = block(if sums[0] == scratch.row(self.sums, 0) { rows_out } else { 0 });
                } else if !in_place {
                    finished.for_each(|(sums, row)| writer.write(scratch, sums, row, len));
                }
                (oldest, filled) = (wrap(oldest + lines_out), filled - lines_out);
            }
        }
    }
}
