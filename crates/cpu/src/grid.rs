//! The problem as the loops see it: strides in bytes, and rows in the order of a sweep.

use std::ops::Range;
use std::ptr::null;

use faltung_core::{Axis, DType, Fold, Layout, Problem, Shape, gcd};

use crate::missing;

/// One of the two arrays, with its strides in bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Side {
    pub dtype: DType,
    pub plane: isize,
    pub row: isize,
    pub column: isize,
    pub channel: isize,
    /// Whether a row's elements are consecutive.
    pub packed: bool,
    /// Whether they fill the row's memory, in any order.
    pub dense: bool,
}

impl Side {
    fn new(layout: Layout) -> Self {
        let (size, channels) = (layout.dtype().size() as isize, layout.shape().channels as isize);
        let [plane, row, column, channel] = layout.strides().to_array().map(|step| step * size);
        Self {
            dtype: layout.dtype(),
            plane,
            row,
            column,
            channel,
            packed: layout.has_packed_rows(),
            dense: Some(column.abs()) == channels.checked_mul(size)
                && (channels == 1 || channel.abs() == size),
        }
    }
}

/// The addresses of the first pixels of a run's arrays.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Arrays {
    pub input: *const u8,
    pub output: *mut u8,
}

// SAFETY: the input is only read, and threads write different tiles of the output.
unsafe impl Sync for Arrays {}

/// The outputs that one thread computes in one go.
#[derive(Debug, Clone)]
pub(crate) struct Tile {
    /// The first plane of a group.
    pub plane: usize,
    /// Which of the [`Phases`] of rows.
    pub phase: usize,
    /// Rows, counted within the phase.
    pub rows: Range<usize>,
    pub strip: Strip,
}

/// What the tables of offsets depend on, and so what tiles can share.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Strip {
    pub columns: Range<usize>,
    /// The planes in the group.
    pub planes: usize,
}

/// An axis without its dilation. Outputs that lie `count` apart read the same lattice of positions, each
/// starting `advance` points of it after the last; so do taps that lie `advance` apart, `count` outputs on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Phases {
    pub count: usize,
    pub advance: usize,
}

impl Phases {
    pub fn of(axis: &Axis) -> Self {
        let common = gcd(axis.stride, axis.dilation);
        Self { count: axis.dilation / common, advance: axis.stride / common }
    }
}

/// A row of fewer bytes fills no vector even when it is joined, so an image of so many rows is read down its columns.
const THIN_ROW: usize = 16;
const TALL: usize = 256;
/// A plane with rows of fewer elements costs more to start than to compute.
const SHORT_ROW: usize = 16;
/// The planes that make up one row of a stack of small images.
const GROUP: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct Grid {
    pub y: Axis,
    pub x: Axis,
    /// Whether the axes, and so the kernel's, are the problem's exchanged.
    pub transposed: bool,
    /// The planes that are filtered together, as if each had more channels.
    pub group: usize,
    pub planes: usize,
    /// The elements in a pixel of a line: the parts of the channels of all of a group's planes.
    pub channels: usize,
    /// The elements of a line for each of an array: a [pair](crate::missing) where missing pixels are
    /// interpolated, and otherwise one.
    pub parts: usize,
    pub input: Side,
    pub output: Side,
    pub cval: f64,
    pub phases: Phases,
    fold: Fold,
}

impl Grid {
    pub fn new(problem: &Problem) -> Self {
        let (y, Shape { planes, channels, .. }) = (problem.y(), problem.output().shape());
        // With one tap of 1 there is nothing to interpolate from, and the recipe is a copy.
        let is_copy = y.taps == 1 && problem.x().taps == 1 && problem.kernel().sum() == 1.0;
        let parts = if problem.interpolates() && !is_copy { 2 } else { 1 };
        Self {
            y,
            x: problem.x(),
            transposed: false,
            group: 1,
            planes,
            channels: channels.saturating_mul(parts),
            parts,
            input: Side::new(problem.input()),
            output: Side::new(problem.output()),
            cval: problem.cval(),
            phases: Phases::of(&y),
            fold: y.fold(),
        }
    }

    /// The same work, rearranged where its rows are short.
    pub fn with_long_rows(self) -> Self {
        let Self { mut y, mut x, mut planes, channels, .. } = self;
        let mut sides = [self.input, self.output];

        // Where nothing looks at its neighbours, rows that follow each other in memory are one row, and so
        // are such planes.
        let is_identity = |axis: &Axis| {
            axis.taps == 1 && axis.stride == 1 && axis.before == 0 && axis.input == axis.output
        };
        let adjoin = |step: fn(&Side) -> isize, pixels: usize| {
            sides.iter().all(|side| {
                side.packed && Some(step(side)) == side.column.checked_mul(pixels as isize)
            })
        };
        if is_identity(&x) && is_identity(&y) && adjoin(|side| side.row, x.input) {
            (y, x) = (Axis::identity(1), Axis::identity(y.input * x.input));
            if adjoin(|side| side.plane, x.input) {
                (planes, x) = (1, Axis::identity(planes * x.input));
            }
        }

        let len = x.output * channels;
        let transposed = len.saturating_mul(self.input.dtype.size()) < THIN_ROW && y.output >= TALL;
        let is_small = len < SHORT_ROW && y.output < 4 * SHORT_ROW;
        let group = if is_small && planes >= GROUP { GROUP } else { 1 };
        if transposed {
            (y, x) = (x, y);
        }
        for side in &mut sides {
            if transposed {
                (side.row, side.column) = (side.column, side.row);
            }
            side.packed &= !transposed && group == 1;
            side.dense &= !transposed && group == 1;
        }
        let ([input, output], channels) = (sides, channels * group);
        let (phases, fold) = (Phases::of(&y), y.fold());
        Self { y, x, transposed, group, planes, channels, input, output, phases, fold, ..self }
    }

    /// The elements of an array in a pixel.
    pub const fn elements(&self) -> usize {
        self.channels / self.parts
    }

    /// The elements of the output, with the planes that fill up the last group.
    pub const fn outputs(&self) -> usize {
        (self.planes.div_ceil(self.group) * self.y.output * self.x.output)
            .saturating_mul(self.elements())
    }

    /// Whether the arrays are too large for a core's own cache, so that short rows are worth prefetching.
    pub const fn is_far(&self) -> bool {
        self.outputs() > (1 << 20) / (self.input.dtype.size() + self.output.dtype.size())
    }

    /// What the even and the odd elements of a line hold where they read `cval`.
    pub fn constant(&self) -> [f64; 2] {
        if self.parts == 2 { missing::pair(self.cval) } else { [self.cval; 2] }
    }

    /// Fills `table` with the offsets of the elements of pixels that lie in these `columns`. A group that
    /// is short of planes repeats its last one.
    ///
    /// # Safety
    /// The table has room for them.
    #[inline]
    pub unsafe fn list_offsets(
        &self,
        side: &Side,
        planes: usize,
        columns: impl Iterator<Item = usize>,
        table: *mut isize,
    ) {
        let (mut entry, own) = (table, self.elements() / self.group);
        // SAFETY: the caller's promise.
        let mut push = |offset| unsafe {
            *entry = offset;
            entry = entry.add(1);
        };
        for start in columns.map(|column| column as isize * side.column) {
            if own == 1 && self.group == 1 {
                push(start);
                continue;
            }
            for plane in 0..self.group {
                let start = start + plane.min(planes - 1) as isize * side.plane;
                (0..own as isize).for_each(|channel| push(start + channel * side.channel));
            }
        }
    }

    /// How many new input rows each output row of a phase needs. The rows that a phase reads are numbered
    /// without gaps: its `i`-th output reads `taps` of them, from `i * advance` on.
    pub fn advance(&self) -> usize {
        self.phases.advance.min(self.y.taps)
    }

    /// The start of the input row with this number, or `None` where it is all `cval`.
    #[inline(always)]
    pub fn input_row(&self, arrays: Arrays, tile: &Tile, number: usize) -> Option<*const u8> {
        let row = self.fold.source(self.position(tile, number))?;
        let offset = tile.plane as isize * self.input.plane + row as isize * self.input.row;
        Some(arrays.input.wrapping_offset(offset))
    }

    /// The starts of every `step`-th input row from the number `first` on; null where a row is all `cval`.
    #[inline]
    pub fn input_rows(
        &self,
        arrays: Arrays,
        tile: &Tile,
        first: usize,
        step: usize,
        rows: &mut [*const u8],
    ) {
        let (Axis { taps, dilation, .. }, pitch) = (self.y, self.input.row);
        let plane = arrays.input.wrapping_offset(tile.plane as isize * self.input.plane);
        let (advance, fold) = (self.phases.advance, self.fold);
        // Where numbers skip rows, a step of whole windows skips as many.
        let points = match step {
            _ if advance <= taps => Some(step),
            _ => step.is_multiple_of(taps).then(|| step / taps * advance),
        };
        let start = |position| {
            fold.source(position).map_or(null(), |row| plane.wrapping_offset(row as isize * pitch))
        };
        let Some(points) = points else {
            let numbers = (first..).step_by(step);
            return rows
                .iter_mut()
                .zip(numbers)
                .for_each(|(row, n)| *row = start(self.position(tile, n)));
        };
        let mut position = self.position(tile, first);
        for row in rows {
            *row = start(position);
            position = position.wrapping_add(points.wrapping_mul(dilation) as i64);
        }
    }

    /// The position of the input row with this number.
    #[inline]
    fn position(&self, tile: &Tile, number: usize) -> i64 {
        let Axis { taps, dilation, .. } = self.y;
        let point = match self.phases.advance {
            advance if advance > taps => number / taps * advance + number % taps,
            _ => number,
        };
        // A block's spare rows may lie anywhere, even so far out that this wraps; any row will do for them.
        self.y.position(tile.phase, 0).wrapping_add(point.wrapping_mul(dilation) as i64)
    }

    /// The tile's first output in a row of its phase.
    #[inline]
    pub fn output_row(&self, arrays: Arrays, tile: &Tile, row: usize) -> *mut u8 {
        let Side { plane, row: pitch, column, .. } = self.output;
        let row = tile.phase + row * self.phases.count;
        let offset = tile.plane as isize * plane + row as isize * pitch;
        arrays.output.wrapping_offset(offset + tile.strip.columns.start as isize * column)
    }
}
