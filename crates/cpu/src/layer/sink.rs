//! Where a job's sums go: straight into the output if it has their order and type, or else through scratch.

use std::ops::Range;

use faltung_core::{Activation, Format, Real};

use super::blocks::Blocks;
use super::moves::{self, Lines, Repeat, Values};
use super::{Job, Setup, activation};
use crate::scratch::Buffer;

/// Room for whole vectors of filters, for each pixel of a block.
#[derive(Debug, Clone, Copy)]
pub(super) struct Target {
    pub start: *mut f32,
    /// The values from one sample, row and pixel to the next.
    pub strides: [usize; 3],
    /// The least value that may be stored, which is all there is to a ReLU.
    pub floor: f32,
}

#[derive(Debug)]
pub(super) struct Sink {
    tile: Option<Buffer>,
    width: usize,
}

impl Sink {
    /// For jobs of at most `width` filters, which are `exact` if they compute no spare lanes.
    pub fn new(setup: &mut Setup, blocks: &Blocks, width: usize, exact: bool) -> Self {
        let options = setup.problem.layer.options();
        let is_wide = setup.problem.layer.real() == Real::F32 || options.activation.is_softmax();
        let in_place = exact && is_wide && options.format == Format::Nhwc;
        let len = blocks.size.iter().product::<usize>() * width;
        Self { tile: (!in_place).then(|| setup.space.table::<f32>(len)), width }
    }

    /// The job's first output for a filter, and the strides of the samples, filters, rows and columns.
    fn origin(setup: &Setup, job: &Job, filter: usize) -> (Values, [usize; 4]) {
        let strides = setup.problem.layer.options().format.strides(setup.problem.output_nchw());
        let place =
            [job.block.samples.start, filter, job.block.rows.start, job.block.columns.start];
        (job.output.at(place.iter().zip(strides).map(|(at, stride)| at * stride).sum()), strides)
    }

    pub fn target(&self, setup: &Setup, job: &Job, first_filter: usize) -> Target {
        let is_relu = setup.problem.layer.options().activation == Activation::Relu;
        let floor = if is_relu { 0.0 } else { f32::NEG_INFINITY };
        let Some(tile) = self.tile else {
            let (origin, [sample, _, row, pixel]) = Self::origin(setup, job, first_filter);
            return Target { start: origin.as_f32(), strides: [sample, row, pixel], floor };
        };
        let [_, rows, columns] = job.block.size();
        let strides = [rows * columns, columns, 1].map(|pixels| pixels * self.width);
        Target { start: job.scratch.table(tile), strides, floor }
    }

    /// Activates the sums in the job's target, and brings them into the output.
    ///
    /// # Safety
    /// As for [`Method::compute`](super::Method::compute), and these are the job's filters.
    pub unsafe fn finish(&self, setup: &Setup, job: &Job, filters: Range<usize>) {
        let (options, level) = (setup.problem.layer.options(), setup.level);
        let Target { start, strides: [sample, row, pixel], .. } =
            self.target(setup, job, filters.start);
        let (output, [image, plane, line, step]) = Self::origin(setup, job, filters.start);
        let [samples, mut rows, mut columns] = job.block.size();
        if columns == setup.problem.x.output {
            (rows, columns) = (1, rows * columns);
        }
        let (lines, pixels) = (Repeat::new(rows, row, line), Repeat::new(columns, pixel, step));
        for n in 0..samples {
            let (sums, to) = (Values::wide(start).at(n * sample), output.at(n * image));
            // SAFETY: the target holds the block, and so does the output.
            unsafe {
                activation::apply(
                    level,
                    options.activation,
                    sums.as_f32(),
                    filters.len(),
                    [lines, pixels],
                );
                match options.format {
                    _ if self.tile.is_none() => {}
                    Format::Nhwc => moves::copy(level, sums, to, filters.len(), [lines, pixels]),
                    Format::Nchw => {
                        let from = Lines { start: sums, count: columns, pitch: pixel };
                        moves::transpose(
                            level,
                            from,
                            Lines { start: to, count: filters.len(), pitch: plane },
                            lines,
                        );
                    }
                }
            }
        }
    }
}
