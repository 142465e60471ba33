//! Any layer as an implicit matrix product: a row for each output pixel, and a term for each channel and tap.
//! The terms are a table of offsets, so three channels cost three channels' work.

use std::fmt;
use std::ops::Range;

use faltung_core::{Format, LayerProblem, Real, Result};

use super::blocks::{Blocks, Wishes};
use super::gemm::{self, Product};
use super::sink::Sink;
use super::weights::{Order, Panels, Weights};
use super::window::Window;
use super::{BLOCK_BYTES, Built, Job, Method, Setup};
use crate::scratch::Buffer;

/// Beyond this many pixels a block gains nothing more from its weights.
const MOST_PIXELS: usize = 512;
const LEAST_PIXELS: usize = 48;

struct Direct {
    weights: Weights,
    sink: Sink,
    /// A window for each sample of a block, unless the input can be read where it is.
    windows: Option<(Window, Buffer)>,
    /// The offsets of a block's pixels, and of a pixel's terms.
    rows: Vec<usize>,
    terms: Vec<usize>,
    /// The offset from one group's channels to the next one's.
    group_step: usize,
}

pub(super) fn cycles(problem: &LayerProblem, lanes: usize) -> f64 {
    let terms: usize = problem.layer.weight_shape()[1..].iter().product();
    let pixels = problem.batch * problem.y.output * problem.x.output;
    let (_, per_term) = gemm::panels(problem.filters, problem.layer.options().groups, lanes);
    pixels.max(4) as f64 * (terms + 8) as f64 * per_term
}

pub(super) fn wishes(setup: &Setup, panels: Panels) -> Wishes {
    let LayerProblem { channels, y, x, .. } = setup.problem;
    let pixel_bytes = 4 * channels * y.stride.min(y.taps) * x.stride.min(2 * x.taps);
    Wishes {
        cell: [1, 1],
        most_cells: (BLOCK_BYTES / pixel_bytes).clamp(LEAST_PIXELS, MOST_PIXELS),
        widest: usize::MAX,
        extra_cells: 6.0,
        parts: panels.count(),
    }
}

pub(super) fn build(setup: &mut Setup) -> Result<Built> {
    let LayerProblem { filters, y, x, .. } = setup.problem;
    let (options, depth) = (*setup.problem.layer.options(), setup.problem.layer.weight_shape()[1]);
    let (panels, _) = gemm::panels(filters, options.groups, setup.lanes);
    let blocks = Blocks::new(setup, wishes(setup, panels));
    let [samples, height, width] = blocks.size;

    let is_ready = options.format == Format::Nhwc && setup.problem.layer.real() == Real::F32;
    let windows = (!is_ready || y.reads_border() || x.reads_border()).then(|| {
        let window = Window::like_input(setup, [height, width]);
        (window, setup.space.table::<f32>(window.len.saturating_mul(samples)))
    });
    let ([sample, channel, row, pixel], down, across) = match windows {
        Some((Window { y, x, strides: [channel, row, pixel], len, .. }, _)) => {
            ([len, channel, row, pixel], y.steps(), x.steps())
        }
        None => (
            options.format.strides(setup.problem.input_nchw()),
            (y.stride, y.dilation),
            (x.stride, x.dilation),
        ),
    };
    // A step may be huge along an axis where it is never taken.
    let step = usize::wrapping_mul;
    let rows =
        offsets([(samples, sample), (height, step(down.0, row)), (width, step(across.0, pixel))]);
    let (depth, tall, wide) =
        ((depth, channel), (y.taps, step(down.1, row)), (x.taps, step(across.1, pixel)));
    let (order, terms) = match options.format {
        Format::Nchw => (Order::Channels, offsets([depth, tall, wide])),
        Format::Nhwc => (Order::Taps, offsets([tall, wide, depth])),
    };
    let weights = Weights::new(&setup.problem, panels, order)?;
    let sink = Sink::new(setup, &blocks, panels.width, panels.are_full());
    Ok((
        blocks,
        Box::new(Direct { weights, sink, windows, rows, terms, group_step: depth.0 * channel }),
    ))
}

/// The offsets that three nested loops visit, each given by its count and its step.
pub(super) fn offsets([a, b, c]: [(usize, usize); 3]) -> Vec<usize> {
    (0..a.0 * b.0 * c.0)
        .map(|i| i / c.0 / b.0 * a.1 + i / c.0 % b.0 * b.1 + i % c.0 * c.1)
        .collect()
}

impl Method for Direct {
    fn part(&self, setup: &Setup, part: usize) -> [Range<usize>; 2] {
        self.weights.panels.part(&setup.problem, part)
    }

    unsafe fn compute(&self, setup: &Setup, job: &Job) {
        let (problem, block, panels) = (&setup.problem, &job.block, self.weights.panels);
        let input = if let Some((window, buffer)) = self.windows {
            let start = job.scratch.table::<f32>(buffer);
            for (i, sample) in block.samples.clone().enumerate().filter(|_| !job.repeats_block) {
                let ranges = [0..problem.channels, block.rows.clone(), block.columns.clone()];
                // SAFETY: there is a window for each sample of the largest block.
                unsafe { window.fill(setup, job, ranges, sample, start.add(i * window.len)) };
            }
            start
        } else {
            let row = block.samples.start * problem.y.input + block.rows.start * problem.y.stride;
            let pixel = row * problem.x.input + block.columns.start * problem.x.stride;
            job.input.at(pixel * problem.channels).as_f32()
        };
        let filters = panels.filters(job.part);
        let target = self.sink.target(setup, job, filters.start);
        let product = Product {
            input: input.wrapping_add(panels.set(job.part) * self.group_step),
            rows: &self.rows[..block.size().iter().product()],
            terms: &self.terms,
            weights: self.weights.panel(job.part),
            width: panels.width,
            bias: (self.weights.bias(job.part), 0),
            floor: target.floor,
            sums: target.start,
            pitch: target.strides[2],
        };
        // SAFETY: a block's pixels are consecutive, so a smaller one has the first of the largest one's offsets.
        unsafe {
            product.compute(setup.level, &job.ahead);
            self.sink.finish(setup, job, filters);
        }
    }
}

impl fmt::Display for Direct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("implicit GEMM")
    }
}
