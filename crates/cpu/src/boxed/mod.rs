//! The box method: sums down the columns of a strip, then sums across each row of those.

mod across;
mod add;
mod blocks;
mod edges;
mod running;
mod scan;
mod turned;

use std::ops::Range;
use std::slice;

use faltung_core::{Arithmetic, DType, Error, Problem, Recipe, Result};

use self::across::Across;
pub(crate) use self::add::Divisor;
use self::add::Mean;
use self::blocks::Blocks;
use self::edges::{Edges, Reach};
use self::running::Running;
use crate::convert::{Conversion, gather_pixels};
use crate::grid::{Arrays, Grid, Strip, Tile};
use crate::plan::{Built, Setup, Worker};
use crate::rows::{Moves, Parted, Reader, Writer};
use crate::scratch::{Buffer, LINE, Scratch};
use crate::tiling::Wishes;
use crate::vector::Ahead;
use crate::{SimdLevel, cost};

/// The lines of a strip stay in the first-level cache, unless the window is too wide for that.
const LINE_BYTES: usize = 8 << 10;
/// Fewer rows than these are not worth the copy that parts them again.
const MIN_BATCH: usize = 4;

type Context<'a> = (&'a Grid, Scratch, Arrays, &'a Tile);
/// Takes the sums of some of a tile's rows and leaves them as they are. It may prefetch the input that it is given.
type Emit<'a> = &'a mut dyn FnMut(Range<usize>, Option<Ahead<1>>);

/// Where the sums of `len` columns go, for a batch of so many `rows`.
#[derive(Clone, Copy)]
struct Sums {
    first: *mut u8,
    /// The bytes from one row to the next.
    pitch: usize,
    rows: usize,
    len: usize,
}

impl Sums {
    const fn line(&self, row: usize) -> *mut u8 {
        self.first.wrapping_add(row * self.pitch)
    }
}

/// Window sums down the columns of a strip, at a cost that does not depend on the window's height.
trait Down: Send + Sync {
    fn reader(&self) -> &Reader;

    /// Makes ready for lines of `len` elements.
    ///
    /// # Safety
    /// `scratch` is this thread's, and the lines are no longer than those that it was made for.
    unsafe fn prepare(&self, scratch: Scratch, len: usize);

    /// Writes the sums of the tile's rows, batch by batch, and calls `emit` after each.
    ///
    /// # Safety
    /// It and its reader are prepared for the sums' length, and they lie in scratch, with room for a vector more.
    unsafe fn sweep(&self, context: Context, sums: Sums, emit: Emit);
}

struct BoxSum {
    dtype: DType,
    down: Box<dyn Down>,
    /// Where the columns are summed in a narrower type: that, their sums, and the way into the line.
    widened: Option<(DType, Buffer, Conversion)>,
    edges: Edges,
    /// The rows that are joined end to end, to be summed across as one.
    batch: usize,
    across: Across,
    /// Under a stride, the offsets of the pixels that are kept.
    offsets: Buffer,
    /// Those pixels, or means that cannot be written in place.
    kept: Buffer,
    writer: Writer,
    /// Does what the writer would, within the last pass across.
    mean: Option<Mean>,
}

/// The types of the sums down the columns and of those across them.
fn sum_types(grid: &Grid, problem: &Problem, recipe: &Recipe) -> (DType, DType) {
    let column =
        problem.whole_input_bound().map_or(f64::INFINITY, |bound| bound * grid.y.taps as f64);
    let is_small = grid.input.dtype == DType::U8
        && grid.cval >= 0.0
        && grid.x.input * grid.channels >= LINE / 2
        && column * grid.x.taps as f64 <= 65535.0;
    match recipe.arithmetic {
        Arithmetic::F64 if recipe.exact && column <= i32::MAX.into() => (DType::I32, DType::F64),
        Arithmetic::F64 => (DType::F64, DType::F64),
        Arithmetic::F32 if !recipe.exact => (DType::F32, DType::F32),
        _ if is_small => (DType::U16, DType::U16),
        _ => (DType::I32, DType::I32),
    }
}

/// How the last pass across makes bytes of `sums` with this `scale`, if it can.
fn mean(grid: &Grid, sums: DType, scale: f64) -> Option<Mean> {
    match sums {
        _ if grid.output.dtype != DType::U8 || grid.x.stride > 1 => None,
        DType::U16 if grid.cval <= 255.0 => {
            Divisor::new(grid.y.taps * grid.x.taps, scale).map(Mean::Fixed)
        }
        DType::I32 => Some(Mean::Float(scale as f32)),
        _ => None,
    }
}

/// Whether the columns have running sums, and not [blocks](Blocks).
fn runs(grid: &Grid, recipe: &Recipe, sums: DType) -> bool {
    recipe.exact && Running::serves(grid.input.dtype, sums)
}

/// The rows in a batch, if each has so many elements of `dtype`.
fn batch(len: usize, dtype: DType) -> usize {
    let rows = (LINE_BYTES / dtype.size() / len).min(Moves::ROWS);
    if rows < MIN_BATCH { 1 } else { rows }
}

/// The factors on each value and on each sum. Scaling first keeps sums of huge values finite; whole numbers are scaled
/// last, to round once.
const fn scales(recipe: &Recipe) -> (f64, f64) {
    if recipe.exact { (1.0, recipe.scale) } else { (recipe.scale, 1.0) }
}

/// The nanoseconds for a plane.
pub(crate) fn nanoseconds(
    level: SimdLevel,
    grid: &Grid,
    problem: &Problem,
    recipe: &Recipe,
) -> f64 {
    let in_lines = in_lines(level, grid, problem, recipe);
    turned::nanoseconds(level, grid).map_or(in_lines, |turned| turned.min(in_lines))
}

/// The same, unless the sums are [turned].
fn in_lines(level: SimdLevel, grid: &Grid, problem: &Problem, recipe: &Recipe) -> f64 {
    let lanes = level.bytes() as f64 / 4.0;
    let (Grid { x, y, channels, .. }, (down, across)) = (grid, sum_types(grid, problem, recipe));
    let [down_vectors, vectors] = [down, across].map(|dtype| dtype.size() as f64 / 4.0);
    let runs = runs(grid, recipe, down);
    let (read, row) = match y.taps {
        _ if runs => (0.5 * down_vectors, 3.0),
        ..32 => (down_vectors * (0.9 + cost::conversion(grid, grid.input, down)), 9.0),
        _ => (down_vectors * (1.4 + cost::conversion(grid, grid.input, down)), 9.0),
    };
    let read = read + cost::gathering(grid, 1);
    let finish = if mean(grid, across, recipe.scale).is_some() {
        0.0
    } else {
        cost::conversion(grid, grid.output, across)
    };
    // These passes are too short to hide the wait for memory as well as those of the other methods do.
    let waits = cost::exceeds_cache(grid.outputs().saturating_mul(2), grid.output.dtype);
    let size = grid.output.dtype.size() as f64;
    let positions = (x.output - 1) * x.stride + x.reach() + 1;
    let batch = batch(positions.saturating_mul(*channels), across);
    let stored = vectors.max(0.75) * finish
        + size
            * if waits {
                0.5
            } else if batch > 1 {
                0.1
            } else {
                0.0
            }
        + cost::scattering(grid)
        + if x.stride > 1 { 0.35 * lanes / *channels as f64 } else { 0.0 };
    let summed = vectors * across::nanoseconds(x.taps, runs && across != DType::U16);
    let line = |pixels: usize| pixels as f64 * *channels as f64 / lanes;
    let read =
        (read * line(positions.min(x.input)) + row) * cost::rows_read(grid, grid.phases.count);
    let written = summed * line(positions) + stored * line(x.output) + 2.0 + 35.0 / batch as f64;
    read + written * y.output as f64 + 150.0
}

pub(crate) fn build(setup: &mut Setup, problem: &Problem, recipe: &Recipe) -> Result<Built> {
    let Grid { y, x, channels, .. } = setup.grid;
    let in_lines = in_lines(setup.level, &setup.grid, problem, recipe);
    if turned::nanoseconds(setup.level, &setup.grid).is_some_and(|turned| turned < in_lines) {
        return Ok(turned::build(setup, recipe));
    }
    let (columns, dtype) = sum_types(&setup.grid, problem, recipe);
    let runs = runs(&setup.grid, recipe, columns);
    // Running sums keep no prefixes and suffixes.
    let line_bytes = LINE_BYTES * if runs { 3 } else { 1 };
    let positions = (line_bytes / dtype.size() / channels).max(6 * x.reach());
    let tiling = setup.tiling(Wishes {
        columns: Some(positions / x.stride),
        block_rows: 1,
        extra_rows: y.taps as f64 * if runs { 0.2 } else { 0.5 },
        extra_columns: (x.reach() / x.stride) as f64,
    });
    let (strip, widest) = (tiling.strip, Reach::new(&x, 0..tiling.strip));
    let summed = if strip == x.output { &widest.summed } else { &widest.read };
    let summed = (summed.end - summed.start) as usize;
    let scales = scales(recipe);
    let read = ((strip - 1) * x.stride + x.reach() + 1).saturating_mul(channels);
    let batch = batch(read, dtype);
    let len = read * batch;
    if len > isize::MAX as usize / 64 {
        return Err(Error::OutOfMemory("a row with this box's border does not fit".into()));
    }
    let down: Box<dyn Down> = if runs {
        Box::new(Running::new(setup, summed, columns, batch))
    } else {
        Box::new(Blocks::new(setup, summed, columns, scales.0))
    };
    let total = problem.whole_input_bound().map(|bound| bound * y.taps as f64 * len as f64);
    let subtracts = dtype == DType::I32
        || runs && dtype == DType::F64 && total.is_some_and(|total| total < 2_f64.powi(52));
    let mean = mean(&setup.grid, dtype, scales.1);
    let (finished, scale) = if mean.is_some() { (DType::U8, 1.0) } else { (dtype, scales.1) };
    let worker = BoxSum {
        dtype,
        down,
        widened: (columns != dtype).then(|| {
            let conversion = Conversion::new(setup.level, columns, dtype, 1.0);
            (columns, setup.space.reserve(1, len, columns.size()), conversion)
        }),
        edges: Edges::new(setup, strip, dtype, scales.0)?,
        batch,
        across: Across::new(setup, len, dtype, subtracts),
        offsets: setup.space.table::<isize>(if x.stride > 1 { strip } else { 0 }),
        kept: setup.space.reserve(
            1,
            if x.stride > 1 { strip * channels } else { len },
            finished.size(),
        ),
        writer: Writer::new(setup, if batch > 1 { len / channels } else { strip }, finished, scale),
        mean,
    };
    Ok((tiling, Box::new(worker)))
}

impl Worker for BoxSum {
    unsafe fn prepare(&self, grid: &Grid, scratch: Scratch, strip: &Strip) {
        let edging = self.edges.of(grid, &strip.columns);
        let (summed, offsets) = (&edging.reach.summed, scratch.table::<isize>(self.offsets));
        // SAFETY: all were made for the tiling's strips.
        unsafe {
            for pixel in (0..strip.columns.len()).filter(|_| grid.x.stride > 1) {
                *offsets.add(pixel) =
                    (pixel * grid.x.stride * grid.channels * self.dtype.size()) as isize;
            }
            let pixels = (summed.end - summed.start) as usize;
            self.down.reader().prepare(grid, scratch, strip, summed.start, pixels);
            self.down.prepare(scratch, edging.summed.len());
            self.across.prepare(scratch, edging.summed.start);
            edging.fill(self.across.line(scratch), self.batch);
            self.writer.prepare(grid, scratch, strip);
        }
    }

    unsafe fn compute(&self, grid: &Grid, scratch: Scratch, arrays: Arrays, tile: &Tile) {
        let Self { across, writer, .. } = self;
        let (edging, pixels) = (self.edges.of(grid, &tile.strip.columns), tile.strip.columns.len());
        let (size, len, pitch) = (self.dtype.size(), pixels * grid.channels, edging.len);
        let (kept, step) =
            (scratch.row(self.kept, 0), grid.output.row.wrapping_mul(grid.phases.count as isize));
        let is_whole = self.batch == 1 && grid.x.stride == 1;
        let is_far = grid.is_far();
        let in_place = is_whole && len >= across.block() && writer.is_transparent();
        // SAFETY: the scratch is prepared, and every buffer was reserved for a batch.
        unsafe {
            let line = across.line(scratch);
            let inside = line.add(edging.summed.start * size);
            let (first, element) = self
                .widened
                .map_or((inside, size), |(dtype, sums, _)| (scratch.row(sums, 0), dtype.size()));
            let sums =
                Sums { first, pitch: pitch * element, rows: self.batch, len: edging.summed.len() };
            self.down.sweep((grid, scratch, arrays, tile), sums, &mut |rows, input| {
                let count = rows.len();
                if let Some((_, _, conversion)) = &self.widened {
                    conversion.run(sums.first, inside, (count - 1) * pitch + sums.len);
                }
                edging.complete(line, count, self.widened.is_some() || sums.len * size < LINE);
                let first = grid.output_row(arrays, tile, rows.start);
                // Every row takes the same mean, lest the tiling decide how a tie is rounded.
                let to = if in_place { Some(first) } else { self.mean.and(Some(kept)) };
                let next = writer.ahead_size().map(|size| Ahead {
                    rows: [first.wrapping_offset(step.wrapping_mul(count as isize)).cast_const()],
                    size,
                });
                let ahead = [input, next.filter(|_| grid.x.stride == 1)]
                    .map(|ahead| ahead.filter(|_| is_whole || is_far));
                let sums = across.sum(
                    scratch,
                    count * pitch,
                    to.map(|to| (to, self.mean.as_ref())),
                    ahead,
                );
                if grid.x.stride > 1 {
                    let offsets = slice::from_raw_parts(scratch.table(self.offsets), pixels);
                    for row in 0..count {
                        gather_pixels(
                            sums.add(row * pitch * size),
                            offsets,
                            kept,
                            grid.channels * size,
                        );
                        writer.write(
                            scratch,
                            kept,
                            first.wrapping_offset(step.wrapping_mul(row as isize)),
                            len,
                        );
                    }
                } else if self.batch > 1 {
                    writer.write_joined(scratch, sums, &Parted { first, step, pitch, len, count });
                } else if !in_place {
                    writer.write(scratch, sums, first, len);
                }
            });
        }
    }
}
