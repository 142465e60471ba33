//! The problem as the loops see it: strides in bytes, and rows in the order of a sweep.

use std::ops::Range;

use faltung_core::{Axis, DType, Fold, Layout, Problem};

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
}

impl Side {
    fn new(layout: Layout) -> Self {
        let size = layout.dtype().size() as isize;
        let [plane, row, column, channel] = layout.strides().to_array().map(|step| step * size);
        Self {
            dtype: layout.dtype(),
            plane,
            row,
            column,
            channel,
            packed: layout.has_packed_rows(),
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
    pub plane: usize,
    /// Which of the [`Phases`] of rows.
    pub phase: usize,
    /// Rows, counted within the phase.
    pub rows: Range<usize>,
    pub columns: Range<usize>,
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

pub(crate) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[derive(Debug, Clone)]
pub(crate) struct Grid {
    pub y: Axis,
    pub x: Axis,
    pub planes: usize,
    pub channels: usize,
    pub input: Side,
    pub output: Side,
    pub cval: f64,
    pub phases: Phases,
    fold: Fold,
}

impl Grid {
    pub fn new(problem: &Problem) -> Self {
        let (y, shape) = (problem.y(), problem.output().shape());
        Self {
            y,
            x: problem.x(),
            planes: shape.planes,
            channels: shape.channels,
            input: Side::new(problem.input()),
            output: Side::new(problem.output()),
            cval: problem.cval(),
            phases: Phases::of(&y),
            fold: y.fold(),
        }
    }

    /// How many new input rows each output row of a phase needs. The rows that a phase reads are numbered
    /// without gaps: its `i`-th output reads `taps` of them, from `i * advance` on.
    pub fn advance(&self) -> usize {
        self.phases.advance.min(self.y.taps)
    }

    /// The start of the input row with this number, or `None` where it is all `cval`.
    #[inline]
    pub fn input_row(&self, arrays: Arrays, tile: &Tile, number: usize) -> Option<*const u8> {
        let Axis { taps, dilation, .. } = self.y;
        let point = match self.phases.advance {
            advance if advance > taps => number / taps * advance + number % taps,
            _ => number,
        };
        let row = self.fold.source(self.y.position(tile.phase, 0) + (point * dilation) as i64)?;
        let offset = tile.plane as isize * self.input.plane + row as isize * self.input.row;
        Some(arrays.input.wrapping_offset(offset))
    }

    /// The tile's first output in a row of its phase.
    #[inline]
    pub fn output_row(&self, arrays: Arrays, tile: &Tile, row: usize) -> *mut u8 {
        let Side { plane, row: pitch, column, .. } = self.output;
        let row = tile.phase + row * self.phases.count;
        let offset = tile.plane as isize * plane + row as isize * pitch;
        arrays.output.wrapping_offset(offset + tile.columns.start as isize * column)
    }
}
