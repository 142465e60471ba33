//! The direct, the separable and the low-rank method. All sweep down a strip with a ring of lines: the
//! input's own rows for the first, rows that have been filtered across for the others.

mod bytes;
mod dot;
mod drain;
mod fixed;
mod float;
mod fold;
mod mirror;
mod stencil;
mod terms;

use std::{array, slice};

use faltung_core::{Arithmetic, DType, Recipe};

use self::dot::{TALLEST_BLOCK, Target};
use self::drain::Drain;
pub(crate) use self::float::{Float, one_nan};
use crate::cost::{self, Pace};
use crate::grid::{Arrays, Grid, Strip, Tile};
use crate::plan::{Built, Setup, Worker};
use crate::rows::{Loan, Reader, Writer};
use crate::scratch::{Buffer, LINE, Scratch};
use crate::tiling::{Tiling, Wishes};
use crate::vector::{Ahead, prefetch_bytes};

/// The fastest passes that keep the contract for a direct, separable or low-rank recipe.
pub(crate) fn build(setup: &mut Setup, recipe: &Recipe) -> Built {
    let special = bytes::build(setup, recipe).or_else(|| mirror::build(setup, recipe));
    special.unwrap_or_else(|| match recipe.arithmetic {
        Arithmetic::F64 => terms::build::<f64>(setup, recipe),
        Arithmetic::F32 | Arithmetic::I32 => terms::build::<f32>(setup, recipe),
    })
}

/// What a strip's lines may take of the second-level cache.
const RING_BYTES: usize = 256 << 10;
/// Long pieces of rows stream best from memory; longer ones than this gain nothing.
const MAX_LINE_BYTES: usize = 32 << 10;
/// A ring that slides has room for two windows and this many lines, so that it seldom has to.
const SPARE_LINES: usize = 32;
/// A row of fewer bytes is mostly ragged ends.
const MIN_DRAINED: usize = 1024;
/// Shorter rows are left to the hardware's prefetcher.
const MIN_PREFETCHED: usize = 256;
/// So are the bytes of a halo beyond these.
const MAX_PREFETCHED_HALO: usize = 1024;

/// The pace of the passes that [`build`] chooses.
pub(crate) fn pace(grid: &Grid, recipe: &Recipe) -> Pace {
    let special = bytes::pace(grid, recipe).or_else(|| mirror::pace(grid, recipe));
    special.unwrap_or_else(|| terms::pace(grid, recipe))
}

/// Consecutive lines of the ring.
type Window<'a> = &'a [*mut u8];

/// The steps in which a sweep moves down.
#[derive(Debug, Clone, Copy)]
struct Rhythm {
    /// The input rows that are read at a time,
    rows_in: usize,
    /// and the lines of the ring that they become.
    lines_in: usize,
    /// The output rows in a block,
    rows_out: usize,
    /// and the lines that they read.
    window: usize,
    /// Whether a window must lie at a constant pitch. Then it does not wrap around the ring's end, but is
    /// moved back to its start.
    slides: bool,
}

impl Rhythm {
    /// Strips whose ring, of elements of `size`, stays in the second-level cache.
    fn tiling(&self, setup: &Setup, size: usize, most_bytes: usize, separable: bool) -> Tiling {
        let Grid { y, x, channels, input, output, .. } = setup.grid;
        // What is gathered or scattered uses a part of each cache line, and the next rows must find the rest.
        let most_bytes =
            if input.packed && output.packed { most_bytes } else { most_bytes.min(512 * size) };
        let bytes = (RING_BYTES / (self.window + 2 * self.rows_out)).clamp(512, MAX_LINE_BYTES);
        setup.tiling(Wishes {
            columns: bytes.min(most_bytes) / size / channels,
            block_rows: self.rows_out,
            extra_rows: y.taps as f64 * if separable { 0.6 } else { 0.1 },
            extra_columns: x.taps as f64 * 0.1,
        })
    }
}

/// The input rows that come next.
struct Source<'a> {
    grid: &'a Grid,
    scratch: Scratch,
    arrays: Arrays,
    tile: &'a Tile,
    reader: &'a Reader,
    loan: Loan,
    number: usize,
    /// The elements in a row of the tile.
    len: usize,
}

impl Source<'_> {
    /// A row, counted from the next one.
    #[inline(always)]
    fn row(&self, row: usize) -> Option<*const u8> {
        self.grid.input_row(self.arrays, self.tile, self.number + row)
    }

    /// Fills what is not lent of `line`, and returns where the lent parts find their line.
    ///
    /// # Safety
    /// The reader is prepared, and `line` holds one of its lines.
    #[inline(always)]
    unsafe fn read(&self, row: usize, line: *mut u8) -> *const u8 {
        let row = self.row(row);
        // SAFETY: the caller's promise.
        unsafe {
            self.reader.read_rest(self.scratch, row, line, &self.loan);
            row.map_or(line, |row| self.reader.line_in(self.scratch, row))
        }
    }

    /// Prefetches `count` rows, after `skipped`: their ends at once, and the rest as a loop passes over the tile.
    #[inline]
    fn ahead<const ROWS: usize>(&self, skipped: usize, count: usize) -> Ahead<ROWS> {
        let Grid { x, input, parts, .. } = self.grid;
        let mut ahead = Ahead::none(self.scratch.start());
        if input.packed && count > 0 && self.len >= MIN_PREFETCHED {
            let start = (x.position(self.tile.strip.columns.start, 0).max(0) as isize)
                .wrapping_mul(input.column);
            let halo = x.reach().saturating_mul(input.column as usize).min(MAX_PREFETCHED_HALO);
            ahead.size = input.dtype.size() * x.stride / parts;
            for (row, place) in ahead.rows.iter_mut().enumerate().take(count) {
                *place =
                    self.row(skipped + row).unwrap_or(self.arrays.input).wrapping_offset(start);
                prefetch_bytes(place.wrapping_add(self.len.wrapping_mul(ahead.size)), halo + LINE);
            }
        }
        ahead
    }
}

/// What goes into the ring and what is made of it.
trait Passes: Send + Sync + 'static {
    /// The fewest elements that [`combine`](Self::combine) takes.
    fn block_width(&self) -> usize;

    /// Whether `combine` writes each element once and takes any length from a block on.
    fn finishes_at_once(&self) -> bool {
        true
    }

    /// The elements in a block of the loop that reads the input, and how many more each element reads,
    /// if that loop can take them from the input's own rows.
    fn borrows(&self) -> Option<(usize, usize)>;

    /// Makes the next lines from the next rows.
    ///
    /// # Safety
    /// The source's reader is prepared, and `lines` are the ring's.
    unsafe fn fill(&self, source: &Source, lines: Window);

    /// Copies a line of a strip of `len` elements, for a rhythm that slides.
    ///
    /// # Safety
    /// Both are lines of the ring.
    unsafe fn move_line(&self, _from: *const u8, _to: *mut u8, _len: usize) {}

    /// Makes a block of rows.
    ///
    /// # Safety
    /// The window's lines are filled, and the target's rows are writable.
    unsafe fn combine(&self, source: &Source, window: Window, target: &Target);
}

struct Sweep<P> {
    passes: P,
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

impl<P: Passes> Sweep<P> {
    /// `passes` put lines of `line_bytes` in the ring and make sums of `dtype`, which are then scaled.
    fn build(
        setup: &mut Setup,
        tiling: Tiling,
        (passes, reader, rhythm): (P, Reader, Rhythm),
        line_bytes: usize,
        (dtype, scale): (DType, f64),
    ) -> Built {
        let spare = if rhythm.slides { rhythm.window + SPARE_LINES } else { 0 };
        let lines = rhythm.window.next_multiple_of(rhythm.lines_in) + spare;
        let len = tiling.strip * setup.grid.channels;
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
        let sweep = Self {
            drains,
            passes,
            reader,
            rhythm,
            ring: if rhythm.slides {
                setup.space.pitched(lines, line_bytes)
            } else {
                setup.space.reserve(lines, line_bytes, 1)
            },
            lines: setup.space.table::<*mut u8>(2 * lines),
            sums: setup.space.reserve(rhythm.rows_out << u8::from(drains), len, dtype.size()),
            fetches_in_place: rhythm.slides || is_large,
            writer: Writer::new(setup, tiling.strip, dtype, scale),
        };
        (tiling, Box::new(sweep))
    }
}

impl<P: Passes> Worker for Sweep<P> {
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
        let mut source = Source { grid, scratch, arrays, tile, reader, loan, number, len };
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
