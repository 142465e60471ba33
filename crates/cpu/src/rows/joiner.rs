//! Joins rows of the input into a line, and resolves their border, stride and layout on the way.

use std::ptr::null;

use faltung_core::DType;

use super::intake::Intake;
use super::{Joint, Moves, Spans};
use crate::SimdLevel;
use crate::grid::{Arrays, Grid, Tile};
use crate::plan::Setup;
use crate::scratch::{Buffer, Scratch};

#[derive(Debug)]
pub(crate) struct Joiner {
    moves: Moves,
    /// The input's elements from one row of a line to the next, and from one span to the next.
    row_len: usize,
    span_len: usize,
    spans: usize,
    /// Unless lines hold the input's own elements: those, and the way from there.
    intake: Option<(Buffer, Intake)>,
}

/// The numbers of the input rows in a line.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Numbers {
    pub first: usize,
    pub step: usize,
    pub count: usize,
}

/// The offset of the last element in the memory of an input row, and the bytes that a move takes.
fn end_and_width(level: SimdLevel, grid: &Grid) -> (isize, usize) {
    let Grid { x, input, .. } = grid;
    let reaches = [(x.input, input.column), (grid.elements(), input.channel)]
        .map(|(len, step)| (len - 1) as isize * step);
    let bytes = reaches[0].unsigned_abs() + reaches[1].unsigned_abs() + input.dtype.size();
    let loadable = if input.dense || level.masks() { bytes } else { 0 };
    (reaches[0].max(0) + reaches[1].max(0), Moves::width(level, input.dtype, loadable))
}

impl Joiner {
    /// About how many moves a row takes.
    pub fn moves(level: SimdLevel, grid: &Grid, joint: Joint) -> f64 {
        let (Grid { x, input, .. }, width) = (grid, end_and_width(level, grid).1 as f64);
        let [size, pixel, channel] = [input.dtype.size() as isize, input.column, input.channel]
            .map(|bytes| bytes.unsigned_abs() as f64);
        let channels = grid.elements() as f64;
        let for_pixel = (channels * channel.max(size).min(width) / width).ceil();
        let for_step = (pixel * x.stride as f64 / width).min(for_pixel);
        (joint.pixels * Spans::new(x, usize::MAX).count) as f64 * for_step + 1.0
    }

    /// For lines of `dtype` that are laid out by `spans`.
    pub fn new(setup: &mut Setup, joint: Joint, spans: Spans, dtype: DType) -> Self {
        let (grid, level) = (&setup.grid, setup.level);
        let (&Grid { x, input, cval, .. }, channels) = (grid, grid.elements());
        let (row_len, span_len) = (joint.pitch / grid.parts, spans.pitch * channels);
        let (end, width) = end_and_width(level, grid);
        let mut moves = Moves::new(level, input.dtype, width, end, cval);
        let fold = x.fold();
        for span in 0..spans.count {
            let columns = (0..joint.pixels).map(|pixel| fold.source(x.position(pixel, span)));
            let sources = columns.flat_map(|column| {
                let start = column.map(|column| column as isize * input.column);
                (0..channels).map(move |channel| Some(start? + channel as isize * input.channel))
            });
            moves.list(sources, span * span_len..span * span_len + row_len);
        }
        let intake = Some(Intake::new(level, grid, dtype, 1.0)).filter(|intake| !intake.is_copy());
        let intake = intake.map(|intake| {
            (setup.space.reserve(1, spans.pixels() * channels, input.dtype.size()), intake)
        });
        Self { moves, row_len, span_len, spans: spans.count, intake }
    }

    /// Fills `line` with the input's rows of these `numbers`.
    ///
    /// # Safety
    /// `scratch` is this thread's, the arrays are the grid's, and the line and its spans hold so many rows.
    pub unsafe fn read(
        &self,
        (grid, scratch, arrays, tile): (&Grid, Scratch, Arrays, &Tile),
        Numbers { first, step, count }: Numbers,
        line: *mut u8,
    ) {
        let joined = self.intake.as_ref().map_or(line, |(joined, _)| scratch.row(*joined, 0));
        let (mut rows, size) = ([null(); Moves::ROWS], grid.input.dtype.size());
        let pitch = self.row_len * size;
        // SAFETY: the caller's promise; the moves were listed for the grid's rows.
        unsafe {
            for top in (0..count.div_ceil(Moves::ROWS)).map(|chunk| chunk * Moves::ROWS) {
                let rows = &mut rows[..Moves::ROWS.min(count - top)];
                grid.input_rows(arrays, tile, first + top * step, step, rows);
                self.moves.run(rows, joined.add(top * pitch), pitch as isize);
            }
            let Some((_, intake)) = &self.intake else { return };
            for start in (0..self.spans).map(|span| span * self.span_len) {
                intake.run(
                    joined.add(start * size),
                    intake.place(line, start),
                    count * self.row_len,
                );
            }
        }
    }
}
