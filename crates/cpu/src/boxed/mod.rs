//! The box method: sums down the columns of a strip, then sums across each row of those.

mod across;
mod add;
mod blocks;
mod joined;
mod running;
mod scan;

use std::ops::Range;
use std::slice;

use faltung_core::{Arithmetic, Axis, Border, DType, Problem, Recipe};

use self::across::Across;
use self::add::Mean;
use self::blocks::Blocks;
use self::joined::JoinedBox;
use self::running::Running;
use crate::convert::{Conversion, fill, gather_pixels};
use crate::cost::{self, Pace};
use crate::grid::{Arrays, Grid, Strip, Tile};
use crate::plan::{Built, Setup, Worker};
use crate::rows::{Reader, Writer};
use crate::scratch::{Buffer, Scratch};
use crate::tiling::Wishes;
use crate::vector::Ahead;

/// The lines of a strip stay in the first-level cache, unless the window is too wide for that.
const LINE_BYTES: usize = 8 << 10;

type Context<'a> = (&'a Grid, Scratch, Arrays, &'a Tile);

/// Window sums down the columns of a strip, at a cost that does not depend on the window's height.
trait Down: Send + Sync {
    fn reader(&self) -> &Reader;

    /// For each of the tile's rows, writes the sums of `len` columns to `sums` and calls `emit`, which
    /// leaves them as they are and prefetches the input that it is given.
    ///
    /// # Safety
    /// The reader is prepared for `len` elements, and `sums` is a line of scratch that holds as many.
    unsafe fn sweep(
        &self,
        context: Context,
        sums: *mut u8,
        len: usize,
        emit: impl FnMut(usize, Option<Ahead<1>>),
    );
}

/// The positions that a strip reads, and those among them whose columns are summed. The others are border,
/// and copy their sums.
#[derive(Debug, Clone)]
struct Reach {
    read: Range<i64>,
    summed: Range<i64>,
}

impl Reach {
    fn new(x: &Axis, columns: Range<usize>) -> Self {
        let (read, sources) = (x.footprint(columns.clone()), x.sources(columns));
        let within = |position: usize| (position as i64).clamp(read.start, read.end);
        let inside = within(0)..within(x.input);
        let self_contained = x.border == Border::Constant
            || inside.start <= sources.start as i64 && sources.end as i64 <= inside.end;
        Self { summed: if self_contained { inside } else { read.clone() }, read }
    }

    /// The summed part of a line of all that is read, and the length of that line, in elements.
    fn elements(&self, channels: usize) -> (Range<usize>, usize) {
        let element = |position: i64| (position - self.read.start) as usize * channels;
        (element(self.summed.start)..element(self.summed.end), element(self.read.end))
    }
}

struct BoxSum<D> {
    dtype: DType,
    /// The sum of a column of the constant border.
    constant_sum: [f64; 2],
    down: D,
    /// Where the columns are summed in a narrower type: their sums, and the way into the line.
    widened: Option<(Buffer, Conversion)>,
    across: Across,
    reach: Buffer,
    /// For each pixel of the border, where its sums are; then, under a stride, the pixels that are kept.
    offsets: [Buffer; 2],
    /// Those pixels, or the means of a row that is shorter than a block.
    kept: Buffer,
    writer: Writer,
    /// Does what the writer would, within the last pass across.
    mean: Option<Mean>,
}

/// The types of the sums down the columns and of those across them.
fn sum_types(grid: &Grid, problem: &Problem, recipe: &Recipe) -> (DType, DType) {
    let column =
        problem.whole_input_bound().map_or(f64::INFINITY, |bound| bound * grid.y.taps as f64);
    let is_small =
        grid.input.dtype == DType::U8 && grid.cval >= 0.0 && column * grid.x.taps as f64 <= 65535.0;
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
        DType::U16 if grid.cval <= 255.0 => Mean::fixed(grid.y.taps * grid.x.taps, scale),
        DType::I32 => Some(Mean::Float(scale as f32)),
        _ => None,
    }
}

pub(crate) fn pace(grid: &Grid, problem: &Problem, recipe: &Recipe) -> Pace {
    let (down, across) = sum_types(grid, problem, recipe);
    let [down_vectors, vectors] = [down, across].map(|dtype| dtype.size() as f64 / 4.0);
    let read = match grid.y.taps {
        _ if down == DType::U16 => 0.15,
        _ if down.is_integer() => 0.6,
        ..32 => down_vectors * (0.7 + cost::conversion(grid, grid.input, down)),
        _ => down_vectors * (1.6 + cost::conversion(grid, grid.input, down)),
    };
    let finish = if mean(grid, across, recipe.scale).is_some() {
        0.0
    } else {
        cost::conversion(grid, grid.output, across)
    };
    let written =
        vectors * across::nanoseconds(grid.x.taps, down == DType::I32) + vectors.max(0.75) * finish;
    // These passes are too short to hide the wait for memory as well as those of the other methods do.
    let waits = cost::exceeds_cache(grid.outputs().saturating_mul(2), grid.output.dtype);
    let written = written + if waits { 0.5 * grid.output.dtype.size() as f64 } else { 0.0 };
    let width = grid.x.stride as f64 + grid.x.reach() as f64 / grid.x.output as f64;
    Pace { read: read * grid.x.stride as f64, written: written * width }
}

/// The pace on [joined](crate::rows::Joint) rows, if they can be.
pub(crate) fn joined_pace(grid: &Grid, problem: &Problem, recipe: &Recipe) -> Option<Pace> {
    let (sums, Grid { x, y, .. }) = (sum_types(grid, problem, recipe).1, grid);
    let vectors = sums.size() as f64 / 4.0;
    let finish = cost::conversion(grid, grid.output, sums);
    let [down, across] = [y, x].map(|axis| across::nanoseconds(axis.taps, false));
    let across = across.min(across::nanoseconds(x.taps, sums == DType::I32));
    (x.stride == 1 && y.stride == 1).then_some(Pace {
        read: vectors * (0.3 + 0.3 * down),
        written: vectors * (0.7 * down + across + finish),
    })
}

pub(crate) fn build(setup: &mut Setup, problem: &Problem, recipe: &Recipe) -> Built {
    let Grid { y, x, channels, .. } = setup.grid;
    let types @ (down, across) = sum_types(&setup.grid, problem, recipe);
    // Scaling first keeps sums of huge values finite; whole numbers are scaled last, to round once.
    let scales = if recipe.exact { (1.0, recipe.scale) } else { (recipe.scale, 1.0) };
    if let Some(joint) = setup.joint {
        return (setup.bands(1), Box::new(JoinedBox::new(setup, joint, across, scales)));
    }
    // Integers keep no prefixes and suffixes.
    let line_bytes = LINE_BYTES * if down.is_integer() { 3 } else { 1 };
    let positions = (line_bytes / across.size() / channels).max(6 * x.reach());
    let tiling = setup.tiling(Wishes {
        columns: Some(positions / x.stride),
        block_rows: 1,
        extra_rows: y.taps as f64 * if down.is_integer() { 0.2 } else { 0.5 },
        extra_columns: (x.reach() / x.stride) as f64,
    });
    let widest = Reach::new(&x, 0..tiling.strip);
    let summed = if tiling.strip == x.output { &widest.summed } else { &widest.read };
    let summed = (summed.end - summed.start) as usize;
    let worker: Box<dyn Worker> = if down.is_integer() {
        let down = Running::new(setup, summed, down);
        Box::new(BoxSum::new(setup, down, tiling.strip, types, scales))
    } else {
        let down = Blocks::new(setup, summed, down, scales.0);
        Box::new(BoxSum::new(setup, down, tiling.strip, types, scales))
    };
    (tiling, worker)
}

impl<D: Down> BoxSum<D> {
    fn new(
        setup: &mut Setup,
        down: D,
        strip: usize,
        (columns, dtype): (DType, DType),
        scales: (f64, f64),
    ) -> Self {
        let Grid { y, x, channels, .. } = setup.grid;
        let read = ((strip - 1) * x.stride + x.reach() + 1).saturating_mul(channels);
        let kept = if x.stride > 1 { strip * channels } else { 0 };
        // So many sums of 31 bits still add up exactly in `f64`.
        let subtracts = dtype == DType::I32 || columns == DType::I32 && read < 1 << 22;
        let writer = Writer::new(setup, strip, dtype, scales.1);
        let mean = mean(&setup.grid, dtype, scales.1).filter(|_| writer.is_in_place());
        Self {
            dtype,
            constant_sum: setup.grid.constant().map(|part| part * scales.0 * y.taps as f64),
            down,
            widened: (columns != dtype).then(|| {
                (
                    setup.space.reserve(1, read, columns.size()),
                    Conversion::new(setup.level, columns, dtype, 1.0),
                )
            }),
            across: Across::new(
                setup,
                (x.taps, x.dilation.saturating_mul(channels)),
                read,
                dtype,
                subtracts,
            ),
            reach: setup.space.table::<Reach>(1),
            offsets: [read, kept].map(|len| setup.space.table::<isize>(len / channels)),
            kept: setup.space.reserve(1, kept, dtype.size()),
            writer,
            mean,
        }
    }
}

impl<D: Down> Worker for BoxSum<D> {
    unsafe fn prepare(&self, grid: &Grid, scratch: Scratch, strip: &Strip) {
        let (reach, fold) = (Reach::new(&grid.x, strip.columns.clone()), grid.x.fold());
        let Reach { read, summed } = reach.clone();
        let (channels, size) = (grid.channels, self.dtype.size());
        let [border, kept] = self.offsets.map(|table| scratch.table::<isize>(table));
        // SAFETY: the tables have an entry for each pixel that a strip reads, and for each that it keeps.
        unsafe {
            let point = |table: *mut isize, pixel: usize, source: usize| {
                *table.add(pixel) = (source * channels * size) as isize;
            };
            for position in (read.start..summed.start).chain(summed.end..read.end) {
                if let Some(source) = fold.source(position) {
                    let pixel = |position: i64| (position - read.start) as usize;
                    point(border, pixel(position), pixel(source as i64));
                }
            }
            if grid.x.stride > 1 {
                (0..strip.columns.len())
                    .for_each(|pixel| point(kept, pixel, pixel * grid.x.stride));
            }
            scratch.table::<Reach>(self.reach).write(reach);
            self.down.reader().prepare(
                grid,
                scratch,
                strip,
                summed.start,
                (summed.end - summed.start) as usize,
            );
            self.across.prepare(scratch, (summed.start - read.start) as usize * channels);
            self.writer.prepare(grid, scratch, strip);
        }
    }

    unsafe fn compute(&self, grid: &Grid, scratch: Scratch, arrays: Arrays, tile: &Tile) {
        let (size, len) = (self.dtype.size(), tile.strip.columns.len() * grid.channels);
        let [border, kept] = self.offsets.map(|table| scratch.table::<isize>(table));
        // SAFETY: `prepare` has written the reach and the tables, and every buffer was reserved for a strip.
        unsafe {
            let (summed, read) = (*scratch.table::<Reach>(self.reach)).elements(grid.channels);
            let edges = [0..summed.start, summed.end..read]
                .map(|edge| edge.start / grid.channels..edge.end / grid.channels);
            let line = self.across.line(scratch);
            let inside = line.add(summed.start * size);
            let columns = self.widened.map_or(inside, |(columns, _)| scratch.row(columns, 0));
            self.down.sweep((grid, scratch, arrays, tile), columns, summed.len(), |row, input| {
                if let Some((_, conversion)) = &self.widened {
                    conversion.run(columns, inside, summed.len());
                }
                for pixels in edges.iter().filter(|edge| !edge.is_empty()) {
                    let to = line.add(pixels.start * grid.channels * size);
                    if grid.x.border == Border::Constant {
                        fill(self.dtype, to, pixels.len() * grid.channels, self.constant_sum);
                    } else {
                        let offsets = slice::from_raw_parts(border.add(pixels.start), pixels.len());
                        gather_pixels(line, offsets, to, grid.channels * size);
                    }
                }
                let row = grid.output_row(arrays, tile, row);
                let is_long = len >= self.across.block();
                let in_place = is_long && grid.x.stride == 1 && self.writer.is_transparent();
                // Short rows take the same mean, lest the tiling decide how a tie is rounded.
                let to = match &self.mean {
                    Some(mean) if is_long => Some((row, Some(mean))),
                    Some(mean) => Some((scratch.row(self.kept, 0), Some(mean))),
                    None => in_place.then_some((row, None)),
                };
                let next =
                    row.wrapping_offset(grid.output.row.wrapping_mul(grid.phases.count as isize));
                let output = (self.writer.ahead_size().filter(|_| grid.x.stride == 1))
                    .map(|size| Ahead { rows: [next.cast_const()], size });
                let mut sums = self.across.sum(scratch, read, to, [input, output]);
                if sums == row {
                    return;
                }
                if self.mean.is_some() {
                    return row.copy_from_nonoverlapping(sums, len);
                }
                if grid.x.stride > 1 {
                    let offsets = slice::from_raw_parts(kept, tile.strip.columns.len());
                    gather_pixels(sums, offsets, scratch.row(self.kept, 0), grid.channels * size);
                    sums = scratch.row(self.kept, 0);
                }
                self.writer.write(scratch, sums, row, len);
            });
        }
    }
}
