//! Tall kernels on two output rows at a time. Two taps `g` and `h` that lie one stride apart read the rows `a`, `b`
//! and `b`, `c`, and take three products rather than four:
//!
//! ```text
//! g·a + h·b = (g + h)·b + g·(a - b)        g·b + h·c = (g + h)·b - h·(b - c)
//! ```

use std::fmt;
use std::ops::Range;
use std::slice;

use faltung_core::{Axis, LayerProblem, Result};

use super::blocks::{Blocks, Wishes};
use super::gemm::{self, Product};
use super::sink::Sink;
use super::weights::{Order, Weights};
use super::window::Window;
use super::{Built, Job, Method, Setup, direct};
use crate::level::vectorized;
use crate::scratch::Buffer;

/// A row of the kernel in one of the three sums.
struct Term {
    /// The rows of the kernel that it is made of, with their factors.
    taps: [(usize, f32); 2],
    /// The row that it reads, counted from the upper output's first.
    row: usize,
    /// Whether it reads the differences between that row and the one a stride below.
    differences: bool,
}

/// The terms of the sum that both outputs share, and of the upper and the lower one's own.
fn terms(Axis { taps, stride, .. }: Axis) -> [Vec<Term>; 3] {
    let [mut shared, mut upper, mut lower] = [const { Vec::new() }; 3];
    for g in (0..taps).filter(|tap| tap / stride % 2 == 0) {
        let (h, differences) = (g + stride, g + stride < taps);
        let alone = |tap, factor, row| Term { taps: [(tap, factor), (tap, 0.0)], row, differences };
        upper.push(alone(g, 1.0, g));
        lower.push(if differences { alone(h, -1.0, h) } else { alone(g, 1.0, h) });
        if differences {
            shared.push(Term { taps: [(g, 1.0), (h, 1.0)], row: h, differences: false });
        }
    }
    [shared, upper, lower]
}

struct Paired {
    weights: Weights,
    sink: Sink,
    window: Window,
    /// The window, and then its differences.
    pixels: Buffer,
    /// The offsets of a row's pixels, and of the terms of the three sums.
    columns: Vec<usize>,
    terms: [Vec<usize>; 3],
}

pub(super) fn cycles(problem: &LayerProblem, lanes: usize) -> f64 {
    let LayerProblem { batch, channels, filters, y, x, .. } = *problem;
    if y.dilation > 1 || y.taps <= y.stride {
        return f64::INFINITY;
    }
    let (groups, rows) =
        (problem.layer.options().groups, terms(y).iter().map(Vec::len).sum::<usize>());
    let products =
        (rows * x.taps * (channels / groups) + 32) as f64 * gemm::panels(filters, groups, lanes).1;
    let differences = 4 * channels * y.stride * x.stride.min(2 * x.taps) / lanes;
    // Each row fetches the weights anew.
    (batch * y.output.div_ceil(2) * (x.output + 2)).max(4) as f64 * (products + differences as f64)
}

pub(super) fn build(setup: &mut Setup) -> Result<Built> {
    let LayerProblem { channels, filters, y, x, .. } = setup.problem;
    let groups = setup.problem.layer.options().groups;
    let (panels, _) = gemm::panels(filters, groups, setup.lanes);
    let pixels = direct::wishes(setup, panels);
    let blocks =
        Blocks::new(setup, Wishes { cell: [2, 1], most_cells: pixels.most_cells / 2, ..pixels });
    let window = Window::like_input(setup, [blocks.size[1], blocks.size[2]]);
    let ([channel, row, pixel], (step, across)) = (window.strides, window.x.steps());

    let sums = terms(y);
    let transform = |kernel: &[f32], points: &mut [f32]| {
        for (term, points) in sums.iter().flatten().zip(points.chunks_exact_mut(x.taps)) {
            for (column, point) in points.iter_mut().enumerate() {
                *point = term
                    .taps
                    .iter()
                    .map(|(row, factor)| factor * kernel[row * x.taps + column])
                    .sum();
            }
        }
    };
    let points = sums.iter().flatten().count() * x.taps;
    let order = Order::Points { name: y.stride, points, transform: &transform };
    let within_row = direct::offsets([
        (1, 0),
        (x.taps, across.wrapping_mul(pixel)),
        (channels / groups, channel),
    ]);
    let offsets = |term: &Term| {
        let start = term.row * row + if term.differences { window.len } else { 0 };
        within_row.iter().map(move |offset| start + offset)
    };
    let method = Paired {
        weights: Weights::new(&setup.problem, panels, order)?,
        sink: Sink::new(setup, &blocks, panels.width, panels.are_full()),
        window,
        pixels: setup.space.table::<f32>(window.len.saturating_mul(2 * blocks.size[0])),
        columns: (0..blocks.size[2]).map(|column| column * step * pixel).collect(),
        terms: sums.each_ref().map(|sum| sum.iter().flat_map(offsets).collect()),
    };
    Ok((blocks, Box::new(method)))
}

impl Method for Paired {
    fn part(&self, setup: &Setup, part: usize) -> [Range<usize>; 2] {
        self.weights.panels.part(&setup.problem, part)
    }

    unsafe fn compute(&self, setup: &Setup, job: &Job) {
        let (problem, block, panels) = (&setup.problem, &job.block, self.weights.panels);
        let ([samples, rows, columns], len) = (block.size(), self.window.len);
        let (windows, down) =
            (job.scratch.table::<f32>(self.pixels), problem.y.stride * self.window.strides[1]);
        for (i, sample) in block.samples.clone().enumerate().filter(|_| !job.repeats_block) {
            let pairs = block.rows.start..block.rows.end.next_multiple_of(2);
            // SAFETY: there are two windows for each sample of the largest block, whose rows are whole pairs.
            let (pixels, differences) = unsafe {
                let start = windows.add(2 * i * len);
                self.window.fill(
                    setup,
                    job,
                    [0..problem.channels, pairs, block.columns.clone()],
                    sample,
                    start,
                );
                slice::from_raw_parts_mut(start, 2 * len).split_at_mut(len)
            };
            vectorized!(setup.level, _ => {
                for ((difference, a), b) in differences.iter_mut().zip(&*pixels).zip(&pixels[down..]) {
                    *difference = a - b;
                }
            });
        }

        let filters = panels.filters(job.part);
        let target = self.sink.target(setup, job, filters.start);
        let [sample, row, pixel] = target.strides;
        let first_channel = panels.set(job.part) * problem.layer.weight_shape()[1];
        let input = windows.wrapping_add(first_channel * self.window.strides[0]);
        let mut weights = self.weights.panel(job.part);
        for (sum, terms) in self.terms.iter().enumerate() {
            for (n, y) in (0..samples).flat_map(|n| (0..rows).step_by(2).map(move |y| (n, y))) {
                let output = |y: usize| target.start.wrapping_add(n * sample + y * row);
                // The shared sum waits in the pair's last row.
                let last = output((y + 1).min(rows - 1));
                let (sums, bias, floor) = match sum {
                    0 => (last, (self.weights.bias(job.part), 0), f32::NEG_INFINITY),
                    _ if y + sum > rows => continue,
                    _ => (output(y + sum - 1), (last.cast_const(), pixel), target.floor),
                };
                let product = Product {
                    input: input.wrapping_add(2 * n * len + y * down),
                    rows: &self.columns[..columns],
                    terms,
                    weights,
                    width: panels.width,
                    bias,
                    floor,
                    sums,
                    pitch: pixel,
                };
                // SAFETY: the windows and the target hold the block.
                unsafe { product.compute(setup.level, &job.ahead) };
            }
            weights = weights.wrapping_add(terms.len() * panels.width);
        }
        // SAFETY: the caller's promise.
        unsafe { self.sink.finish(setup, job, filters) };
    }
}

impl fmt::Display for Paired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("implicit GEMM on pairs of rows")
    }
}
