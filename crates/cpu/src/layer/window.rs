//! The input that a block reads, copied into scratch as `f32` with its padding.

use std::ops::Range;

use faltung_core::{Axis, Format};

use super::moves::{self, Lines, Repeat, Values};
use super::{Job, Setup};

/// What the outputs of a block read along one axis.
#[derive(Debug, Clone, Copy)]
pub(super) struct Span {
    pub axis: Axis,
    outputs: usize,
    /// Whether each tap has its own copy of what it reads. That skips the gaps of wide strides and dilations.
    gathered: bool,
}

/// Consecutive places of a span, and the input index of the first unless they are padding.
struct Run {
    at: usize,
    len: usize,
    source: Option<usize>,
}

impl Span {
    pub fn new(axis: Axis, outputs: usize) -> Self {
        let dense = Self { axis, outputs, gathered: false };
        Self { gathered: dense.len() > 2 * axis.taps * outputs, ..dense }
    }

    pub const fn len(&self) -> usize {
        let (output, tap) = self.steps();
        (self.outputs - 1) * output + (self.axis.taps - 1) * tap + 1
    }

    /// The places from one output to the next, and from one tap to the next.
    pub const fn steps(&self) -> (usize, usize) {
        if self.gathered { (1, self.outputs) } else { (self.axis.stride, self.axis.dilation) }
    }

    fn for_runs(&self, outputs: Range<usize>, mut each: impl FnMut(Run)) {
        let mut split = |at: usize, start: i64, len: usize| {
            let place = |position: i64| (position - start).clamp(0, len as i64) as usize;
            let (first, end) = (place(0), place(self.axis.input as i64));
            let source = (start + first as i64) as usize;
            for (from, to, source) in
                [(0, first, None), (first, end, Some(source)), (end, len, None)]
            {
                if from < to {
                    each(Run { at: at + from, len: to - from, source });
                }
            }
        };
        if !self.gathered {
            let footprint = self.axis.footprint(outputs);
            return split(0, footprint.start, (footprint.end - footprint.start) as usize);
        }
        let together = if self.axis.stride == 1 { outputs.len() } else { 1 };
        for tap in 0..self.axis.taps {
            for i in (0..outputs.len()).step_by(together) {
                split(tap * self.outputs + i, self.axis.position(outputs.start + i, tap), together);
            }
        }
    }
}

/// The layout of one sample's window.
#[derive(Debug, Clone, Copy)]
pub(super) struct Window {
    pub y: Span,
    pub x: Span,
    /// The values from one channel, row and column to the next.
    pub strides: [usize; 3],
    pub len: usize,
    planar: bool,
}

impl Window {
    /// Pixels of `pitch` values, for so many output rows and columns.
    pub fn interleaved(setup: &Setup, [rows, columns]: [usize; 2], pitch: usize) -> Self {
        let (y, x) = (Span::new(setup.problem.y, rows), Span::new(setup.problem.x, columns));
        let row = x.len().saturating_mul(pitch);
        Self { y, x, strides: [1, row, pitch], len: row.saturating_mul(y.len()), planar: false }
    }

    /// All channels, in the input's own order.
    pub fn like_input(setup: &Setup, size: [usize; 2]) -> Self {
        let channels = setup.problem.channels;
        let window = Self::interleaved(setup, size, channels);
        if setup.problem.layer.options().format == Format::Nhwc {
            return window;
        }
        // An odd number of cache lines spreads the planes over all sets of the cache.
        let plane = ((window.len / channels).div_ceil(16) | 1) * 16;
        Self {
            strides: [plane, window.x.len(), 1],
            len: plane.saturating_mul(channels),
            planar: true,
            ..window
        }
    }

    /// Copies what some output rows and columns of a sample read.
    ///
    /// # Safety
    /// The job's input is the problem's, `to` has room for the window, and the ranges fit it.
    pub unsafe fn fill(
        &self,
        setup: &Setup,
        job: &Job,
        [channels, rows, columns]: [Range<usize>; 3],
        sample: usize,
        to: *mut f32,
    ) {
        let (format, level) = (setup.problem.layer.options().format, setup.level);
        let [image, plane, line, step] = format.strides(setup.problem.input_nchw());
        let first = job.input.at(sample * image + channels.start * plane);
        let ([channel, row, pixel], depth) = (self.strides, channels.len());
        let copy = |y: &Run, x: Run| {
            let to = Values::wide(to).at(y.at * row + x.at * pixel);
            let (planes, lines) =
                (Repeat::new(depth, plane, channel), Repeat::new(y.len, line, row));
            let from = y.source.zip(x.source).map(|(y, x)| first.at(y * line + x * step));
            // SAFETY: the runs lie within the window, and their sources within the image.
            unsafe {
                match (from, self.planar, format) {
                    (None, true, _) => moves::clear(level, to.as_f32(), x.len, [planes, lines]),
                    (None, false, _) => {
                        moves::clear(level, to.as_f32(), x.len * pixel, [Repeat::ONCE, lines])
                    }
                    (Some(from), true, _) => moves::copy(level, from, to, x.len, [planes, lines]),
                    (Some(from), false, Format::Nhwc) => {
                        moves::copy(
                            level,
                            from,
                            to,
                            depth,
                            [lines, Repeat::new(x.len, step, pixel)],
                        );
                    }
                    (Some(from), false, Format::Nchw) => {
                        let from = Lines { start: from, count: depth, pitch: plane };
                        moves::transpose(
                            level,
                            from,
                            Lines { start: to, count: x.len, pitch: pixel },
                            lines,
                        );
                    }
                }
            }
        };
        self.y.for_runs(rows, |y| self.x.for_runs(columns.clone(), |x| copy(&y, x)));
    }
}
