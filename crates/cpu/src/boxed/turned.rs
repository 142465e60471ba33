//! Boxes with sums of `f64`, eight rows at a time. Their sums down are made in registers and *turned*, so that a
//! vector holds one column of all eight. A sum across is then a suffix plus a prefix of whole vectors, whatever the
//! window's width.
//!
//! Nothing is subtracted, and blocks lie at fixed rows and columns whatever the tile.

use std::ops::Range;
use std::ptr::null;
use std::slice;

use faltung_core::{Border, DType, Recipe};
use fearless_simd::prelude::*;

use super::scales;
use crate::convert::{Pixel, fill};
use crate::grid::{Arrays, Grid, Strip, Tile};
use crate::level::vectorized;
use crate::plan::{Built, Setup, Worker};
use crate::scratch::{Buffer, LINE, Scratch};
use crate::tiling::Wishes;
use crate::uncopied::{Lane, widened};
use crate::vector::{load, opaque, overlapping, prefetch_bytes, store, store_first, turn};
use crate::{SimdLevel, cost};

/// The rows of a group, which are the lanes of a vector.
const ROWS: usize = LINE / size_of::<f64>();
/// Up to these sides, a sum is rounded under 700 times. The contract allows 900.
const MAX_TAPS: (usize, usize) = (1024, 512);
/// The most elements that a window reaches over, which keeps a line under 2 MiB.
const MAX_REACH: usize = 4 << 10;
/// The elements in a strip, unless the window is too wide for that,
const STRIP: usize = 2 << 10;
/// and how far ahead in each row they are prefetched.
const AHEAD: usize = 64;

type Vector<S> = <f64 as Lane>::Vector<S>;

pub(super) struct Turned {
    level: SimdLevel,
    /// The factors on each value and on each sum.
    scales: (f64, f64),
    /// The blocks of [`ROWS`] rows that lie within all the windows of a group.
    whole: usize,
    /// A vector for each column: a margin, the strip's line, the columns beyond it that its border repeats, and `cval`.
    line: Buffer,
    layout: Buffer,
    /// For each column of the line that is border, its place and that of its source.
    repeats: Buffer,
    /// A row of `cval`.
    constant: Buffer,
    /// The totals of those blocks, and the sum of the ones that have come in since the others became suffixes.
    totals: Buffer,
}

/// The columns of a strip, in elements.
struct Layout {
    /// Those that are summed, and where they start in the line.
    runs: [(Range<usize>, usize); 2],
    repeats: usize,
}

/// The elements from the first of a window to its last.
fn reach(grid: &Grid) -> usize {
    grid.x.reach().saturating_mul(grid.channels)
}

/// The nanoseconds for a plane, unless this cannot serve.
pub(super) fn nanoseconds(level: SimdLevel, grid: &Grid) -> Option<f64> {
    let &Grid { y, x, channels, input, output, .. } = grid;
    let has_types = matches!(input.dtype, DType::I32 | DType::F64)
        && output.dtype == input.dtype
        && input.dtype.holds(grid.cval);
    let is_plain = input.packed && output.packed && grid.parts == 1 && grid.group == 1;
    // The columns that a border repeats must be one run.
    let (before, after) = x.overhang();
    let wraps_once = x.border != Border::Wrap || before.max(after) <= x.input;
    let fits = wraps_once
        && y.taps <= MAX_TAPS.0
        && (2..=MAX_TAPS.1).contains(&x.taps)
        && reach(grid) <= MAX_REACH
        && x.input * channels >= ROWS
        && (grid.advance(), x.stride) == (1, 1);
    (level.bytes() == LINE && has_types && is_plain && fits).then(|| {
        let phases = grid.phases.count.min(y.output);
        let groups = y.output.div_ceil(phases).div_ceil(ROWS) as f64;
        let [read, written] =
            [x.output + x.reach(), x.output].map(|len| len as f64 * channels as f64);
        let summed = read.min((x.input * channels) as f64);
        let group = 60.0 + 1.4 * summed + 0.6 * read + 1.1 * written;
        let start = (y.taps / ROWS).saturating_sub(1) as f64 * (50.0 + 0.7 * summed);
        phases as f64 * (start + groups * group) + 100.0
    })
}

pub(super) fn build(setup: &mut Setup, recipe: &Recipe) -> Built {
    let (&Grid { y, x, channels, input, .. }, reach) = (&setup.grid, reach(&setup.grid));
    let tiling = setup.tiling(Wishes {
        columns: Some((STRIP / channels).max(6 * x.reach())),
        block_rows: ROWS,
        extra_rows: y.taps as f64 * 0.2,
        extra_columns: x.reach() as f64 * 0.6,
    });
    let (len, whole) = (tiling.strip * channels + reach, (y.taps / ROWS).saturating_sub(1));
    let space = &mut setup.space;
    let worker = Turned {
        level: setup.level,
        scales: scales(recipe),
        whole,
        line: space.reserve(1, reach + 2 * len + 4 * ROWS, LINE),
        layout: space.table::<Layout>(1),
        repeats: space.table::<[usize; 2]>(len),
        constant: space.reserve(1, len + ROWS, input.dtype.size()),
        totals: space.reserve(whole + 1, 2 * len + 4 * ROWS, size_of::<f64>()),
    };
    (tiling, Box::new(worker))
}

impl Worker for Turned {
    unsafe fn prepare(&self, grid: &Grid, scratch: Scratch, strip: &Strip) {
        let (&Grid { y, x, channels, .. }, fold) = (grid, grid.x.fold());
        let read = x.footprint(strip.columns.clone());
        let within = |position: usize| (position as i64).clamp(read.start, read.end);
        let inside = within(0)..within(x.input);
        let border = (read.start..inside.start).chain(inside.end..read.end);
        let sources = border.map(|position| (position, fold.source(position)));
        let is_beyond = |source: &usize| !inside.contains(&(*source as i64));
        let beyond = sources.clone().filter_map(|(_, source)| source.filter(is_beyond));
        let beyond = beyond.map(|source| source..source + 1);
        let beyond = beyond.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0);

        let place =
            |position: i64| reach(grid) + ROWS + (position - read.start) as usize * channels;
        let (constant, spare) = (place(read.end) + ROWS, place(read.end) + 2 * ROWS);
        // A run is at least a vector long. What it gains for that lands in a margin or on the border.
        let run = |pixels: Range<usize>, place: usize| {
            if pixels.is_empty() {
                return (0..0, 0);
            }
            let (start, end) = (pixels.start * channels, pixels.end * channels);
            let first = start.min(x.input * channels - ROWS);
            (first..end.max(first + ROWS), place - (start - first))
        };
        let runs = [
            run(inside.start as usize..inside.end as usize, place(inside.start)),
            run(beyond.clone(), spare),
        ];
        let mut repeats = 0;
        // SAFETY: all were reserved for the tiling's strips, whose borders repeat no more columns than they have.
        unsafe {
            for (position, source) in sources {
                for channel in 0..channels {
                    let source = match source {
                        None => constant,
                        Some(pixel) if is_beyond(&pixel) => {
                            spare + (pixel - beyond.start) * channels + channel
                        }
                        Some(pixel) => place(pixel as i64) + channel,
                    };
                    let repeat = [place(position) + channel, source];
                    scratch.table::<[usize; 2]>(self.repeats).add(repeats).write(repeat);
                    repeats += 1;
                }
            }
            let column = grid.cval * self.scales.0 * y.taps as f64;
            fill(DType::F64, scratch.row(self.line, 0).add(constant * LINE), ROWS, [column; 2]);
            if y.border == Border::Constant {
                let len = runs[0].0.len().max(runs[1].0.len());
                fill(grid.input.dtype, scratch.row(self.constant, 0), len, [grid.cval; 2]);
            }
            scratch.table::<Layout>(self.layout).write(Layout { runs, repeats });
        }
    }

    unsafe fn compute(&self, grid: &Grid, scratch: Scratch, arrays: Arrays, tile: &Tile) {
        // SAFETY: the caller's promise.
        vectorized!(self.level, simd => unsafe {
            match grid.input.dtype {
                DType::I32 => self.sweep::<_, i32>(simd, grid, scratch, arrays, tile),
                _ => self.sweep::<_, f64>(simd, grid, scratch, arrays, tile),
            }
        });
    }
}

impl Turned {
    /// [`Worker::compute`], on elements of `T`.
    #[inline(always)]
    unsafe fn sweep<S: Simd, T: Pixel>(
        &self,
        simd: S,
        grid: &Grid,
        scratch: Scratch,
        arrays: Arrays,
        tile: &Tile,
    ) {
        if const { S::u8s::LEN != LINE } {
            return;
        }
        let (whole, taps, line) = (self.whole, grid.y.taps, scratch.row(self.line, 0));
        let loose = taps - 1 - whole * ROWS;
        let fetches = cost::exceeds_cache(grid.outputs().saturating_mul(4), T::DTYPE);
        // SAFETY: the promise of `compute`; `prepare` has kept the runs within a row, and all places within the line.
        unsafe {
            let Layout { runs, repeats } = &*scratch.table(self.layout);
            let repeats =
                slice::from_raw_parts(scratch.table::<[usize; 2]>(self.repeats), *repeats);
            let first = tile.rows.start / ROWS;
            // A group's windows end in the block that is `whole` blocks on.
            for block in first..tile.rows.end.div_ceil(ROWS) + whole {
                let top =
                    block.checked_sub(whole).filter(|&group| group >= first).map(|g| g * ROWS);
                let (mut starts, slot) = ([null(); 3 * ROWS], block % whole.max(1));
                let (upper, lower) = starts[..loose + ROWS].split_at_mut(loose);
                grid.input_rows(arrays, tile, block * ROWS + loose, 1, lower);
                if let Some(top) = top {
                    grid.input_rows(arrays, tile, top, 1, upper);
                }
                let mut column = 0;
                for &(ref run, place) in runs.iter().filter(|(run, _)| !run.is_empty()) {
                    let mut rows = [scratch.row(self.constant, 0).cast_const(); 3 * ROWS];
                    for (row, start) in rows.iter_mut().zip(&starts[..loose + ROWS]) {
                        if !start.is_null() {
                            *row = start.add(run.start * size_of::<T>());
                        }
                    }
                    let down = Down::<S> {
                        rows: &rows,
                        loose,
                        scale: Vector::<S>::splat(simd, self.scales.0),
                    };
                    let onward =
                        grid.input.row.wrapping_mul((grid.y.dilation.wrapping_mul(ROWS)) as isize);
                    for x in overlapping(run.len(), ROWS) {
                        if fetches {
                            let next = following::<T>(x, run.len(), onward)
                                .wrapping_add((x * size_of::<T>()) as isize);
                            for row in 0..ROWS {
                                prefetch_bytes(rows[loose + row].wrapping_offset(next), 1);
                                if whole > 0 {
                                    prefetch_bytes(
                                        rows[loose.saturating_sub(1 + row)].wrapping_offset(next),
                                        1,
                                    );
                                }
                            }
                        }
                        let mut sums = [Vector::<S>::splat(simd, 0.0); ROWS];
                        match taps {
                            ROWS.. => {
                                down.prefixes::<T>(&mut sums, (0, x));
                                let shared =
                                    self.exchange(simd, scratch, (slot, column), sums[ROWS - 1]);
                                column += LINE;
                                if top.is_none() {
                                    continue;
                                }
                                down.add_suffixes::<T>(&mut sums, (0, x), shared);
                            }
                            4.. => down.short_windows::<T, 4>(&mut sums, x),
                            2.. => down.short_windows::<T, 2>(&mut sums, x),
                            _ => down.short_windows::<T, 1>(&mut sums, x),
                        }
                        for (lane, sums) in turn::<S>(sums).into_iter().enumerate() {
                            store(sums, line.add((place + x + lane) * LINE));
                        }
                    }
                }
                if let Some(top) = top {
                    for &[to, from] in repeats {
                        store(
                            load::<S, Vector<S>>(simd, line.add(from * LINE)),
                            line.add(to * LINE),
                        );
                    }
                    let first = grid.output_row(arrays, tile, top);
                    let height = ROWS.min(tile.rows.end - top);
                    self.across::<S, T>(
                        simd,
                        grid,
                        line,
                        &tile.strip.columns,
                        (first, height, fetches),
                    );
                }
            }
        }
    }

    /// The sum of the last `whole` totals of a vector of columns, of which the oldest then gives way to `total`.
    /// Whenever all have been replaced, they become suffixes.
    #[inline(always)]
    unsafe fn exchange<S: Simd>(
        &self,
        simd: S,
        scratch: Scratch,
        (slot, column): (usize, usize),
        total: Vector<S>,
    ) -> Vector<S> {
        let (zero, whole) = (Vector::<S>::splat(simd, 0.0), self.whole);
        if whole == 0 {
            return zero;
        }
        let place = |slot| scratch.row(self.totals, slot).wrapping_add(column);
        // SAFETY: the totals were reserved for all the vectors of both runs.
        unsafe {
            let (mut suffix, mut prefix) = (zero, zero);
            if slot == 0 {
                for slot in (0..whole).rev() {
                    suffix += load::<S, Vector<S>>(simd, place(slot));
                    store(suffix, place(slot));
                }
            } else {
                (suffix, prefix) = (load(simd, place(slot)), load(simd, place(whole)));
            }
            store(total, place(slot));
            store(prefix + total, place(whole));
            suffix + prefix
        }
    }

    /// Sums a complete line across, in place, and writes so many rows from the `first` on.
    #[inline(always)]
    unsafe fn across<S: Simd, T: Pixel>(
        &self,
        simd: S,
        grid: &Grid,
        line: *mut u8,
        columns: &Range<usize>,
        (first, height, fetches): (*mut u8, usize, bool),
    ) {
        let (reach, step) = (reach(grid), grid.x.dilation * grid.channels);
        let (start, len) = (reach + ROWS, columns.len() * grid.channels);
        let pitch = grid.output.row.wrapping_mul(grid.phases.count as isize);
        let (zero, scale) = (Vector::<S>::splat(simd, 0.0), self.scales.1);
        let at = |place: usize| line.wrapping_add(place * LINE);
        // The first block may start in the margin, whose sums are dropped.
        let mut block = start - columns.start * grid.channels % reach;
        // SAFETY: the line reaches a block past the last output and a vector more; the rows are the tile's.
        unsafe {
            while block < start + len {
                let end = (block + reach).min(start + len);
                for mut place in block..end.min(block + step) {
                    let (mut suffix, mut prefix, mut last) = (zero, zero, place + reach);
                    while last > place {
                        last -= step;
                        suffix += load::<S, Vector<S>>(simd, at(last));
                        store(suffix, at(last));
                    }
                    while place < end {
                        prefix += load::<S, Vector<S>>(simd, at(place + reach));
                        store(prefix + load::<S, Vector<S>>(simd, at(place)), at(place));
                        place += step;
                    }
                }
                block = end;
            }
            let (mut x, onward) = (0, pitch.wrapping_mul(ROWS as isize));
            while x < len {
                let mut sums = [zero; ROWS];
                for (lane, sums) in sums.iter_mut().enumerate() {
                    *sums = load(simd, at(start + x + lane));
                }
                let mut to = first.add(x * size_of::<T>());
                let next = following::<T>(x, len, onward);
                for (row, mut sums) in turn::<S>(sums).into_iter().enumerate() {
                    if row >= height {
                        break;
                    }
                    if fetches {
                        prefetch_bytes(to.wrapping_offset(next), 1);
                    }
                    if T::DTYPE.is_integer() {
                        sums *= scale;
                    }
                    let rounded = <f64 as Lane>::round::<S, T, false>(sums, Default::default());
                    store_first::<S>(
                        rounded,
                        [ROWS.min(len - x) * size_of::<T>(), ROWS * size_of::<T>()],
                        to,
                    );
                    to = opaque(to.wrapping_offset(pitch)).cast_mut();
                }
                x += ROWS;
            }
        }
    }
}

/// The bytes from element `x` to the one that is prefetched there, in a row of `len` that goes on `onward`.
#[inline(always)]
fn following<T>(x: usize, len: usize, onward: isize) -> isize {
    let ahead = (AHEAD * size_of::<T>()) as isize;
    if x + AHEAD < len {
        ahead
    } else {
        onward.wrapping_add(ahead - (len * size_of::<T>()) as isize)
    }
}

/// The rows of a group's windows that are in no total: the first `loose` ones, and the last [`ROWS`].
///
/// Its methods are safe to call where each of those holds a vector from element `x` on.
struct Down<'a, S: Simd> {
    rows: &'a [*const u8; 3 * ROWS],
    loose: usize,
    scale: Vector<S>,
}

impl<S: Simd> Down<'_, S> {
    #[inline(always)]
    unsafe fn add<T: Pixel>(&self, row: usize, x: usize, sum: Vector<S>) -> Vector<S> {
        // SAFETY: the caller's promise.
        unsafe {
            let from = self.rows.get_unchecked(row).add(x * size_of::<T>());
            let values = widened::<S, T, f64>(sum.token(), from);
            // A fused product would make each addition wait twice as long for the one before it.
            sum + if T::DTYPE.is_integer() { values } else { values * self.scale }
        }
    }

    /// The sums of ever more rows from the `first` on.
    #[inline(always)]
    unsafe fn prefixes<T: Pixel>(&self, sums: &mut [Vector<S>], (first, x): (usize, usize)) {
        let mut prefix = Vector::<S>::splat(self.scale.token(), 0.0);
        for (row, sum) in sums.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            prefix = unsafe { self.add::<T>(self.loose + first + row, x, prefix) };
            *sum = prefix;
        }
    }

    /// Completes the windows from the `first` on, given their prefixes and the sum of their whole blocks.
    #[inline(always)]
    unsafe fn add_suffixes<T: Pixel>(
        &self,
        sums: &mut [Vector<S>],
        (first, x): (usize, usize),
        mut suffix: Vector<S>,
    ) {
        let last = sums.len() - 1;
        // SAFETY: the caller's promise.
        unsafe {
            for row in last..self.loose {
                suffix = self.add::<T>(first + row, x, suffix);
            }
            sums[last] += suffix;
            for row in (0..last).rev() {
                suffix = self.add::<T>(first + row, x, suffix);
                sums[row] += suffix;
            }
        }
    }

    /// Windows that are shorter than a group share their rows `HEIGHT` at a time.
    #[inline(always)]
    unsafe fn short_windows<T: Pixel, const HEIGHT: usize>(
        &self,
        sums: &mut [Vector<S>; ROWS],
        x: usize,
    ) {
        let zero = Vector::<S>::splat(self.scale.token(), 0.0);
        for part in 0..ROWS / HEIGHT {
            let (sums, place) = (&mut sums[part * HEIGHT..][..HEIGHT], (part * HEIGHT, x));
            // SAFETY: the caller's promise.
            unsafe {
                self.prefixes::<T>(sums, place);
                self.add_suffixes::<T>(sums, place, zero);
            }
        }
    }
}
