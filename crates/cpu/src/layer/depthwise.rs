//! Layers whose groups are narrower than a vector, depthwise ones above all. A vector holds the filters of
//! neighbouring groups, and a row of outputs stays in registers while the taps slide over it.

use std::fmt;
use std::ops::Range;

use faltung_core::{Format, LayerProblem, Result};
use fearless_simd::prelude::*;

use super::activation::at_least;
use super::blocks::{Blocks, Wishes};
use super::gemm::MAX_TERMS;
use super::sink::{Sink, Target};
use super::weights::{Order, Panels, Weights};
use super::window::{Span, Window};
use super::{BLOCK_BYTES, Built, Job, Method, Setup};
use crate::level::vectorized;
use crate::scratch::Buffer;
use crate::vector::{load, opaque, store};

/// The outputs that are summed together: as many as 32 registers hold, or 16.
const LONG: usize = 14;
const SHORT: usize = 8;
/// The most output columns in a block.
const WIDEST: usize = 128;

struct Depthwise {
    /// A panel for each vector of filters.
    weights: Weights,
    /// The channels and the filters of a group.
    depth: usize,
    fan: usize,
    /// The vectors of filters in a job.
    vectors: usize,
    run: usize,
    sink: Sink,
    window: Window,
    pixels: Buffer,
    /// A window for each channel of a group, with that channel in the lanes of all its filters. If a group has
    /// only one filter, this is `pixels`.
    spread: Buffer,
}

pub(super) fn cycles(problem: &LayerProblem, lanes: usize) -> f64 {
    let LayerProblem { batch, channels, filters, y, x, .. } = *problem;
    let groups = problem.layer.options().groups;
    let (depth, fan) = (channels / groups, filters / groups);
    if depth > fan || fan == lanes || !lanes.is_multiple_of(fan) || y.taps.max(x.taps) > MAX_TERMS {
        return f64::INFINITY;
    }
    let vectors = batch * y.output * x.output * filters.div_ceil(lanes);
    vectors as f64 * vector_cycles(problem) as f64
}

const fn vector_cycles(problem: &LayerProblem) -> usize {
    problem.layer.weight_shape()[1] * (problem.y.taps * problem.x.taps / 2 + 2) + 6
}

pub(super) fn build(setup: &mut Setup) -> Result<Built> {
    let LayerProblem { channels, filters, y, x, .. } = setup.problem;
    let (lanes, groups) = (setup.lanes, setup.problem.layer.options().groups);
    let (depth, fan) = (channels / groups, filters / groups);
    let padded = |run: usize| x.output.div_ceil(run) * (run + 2);
    let run = if lanes == 16 && padded(LONG) <= padded(SHORT) { LONG } else { SHORT };
    let across = x.output.div_ceil(run).min(WIDEST / run);
    // Interleaved channels are read in long pieces, as far as that leaves room for rows enough to repay the halo.
    let line_bytes = 4 * lanes * (depth + usize::from(fan > 1)) * Span::new(x, across * run).len();
    let least_rows = (3 * y.taps).div_ceil(y.stride).min(y.output);
    let (all, fitting) =
        (filters.div_ceil(lanes), 3 * BLOCK_BYTES / (line_bytes * Span::new(y, least_rows).len()));
    let vectors = match setup.problem.layer.options().format {
        Format::Nchw => 1,
        Format::Nhwc => all.div_ceil(all.div_ceil(fitting.max(1))),
    };
    let rows = (BLOCK_BYTES / 2 / (line_bytes * vectors * y.stride.min(y.taps))).max(least_rows);
    let wishes = Wishes {
        cell: [1, run],
        most_cells: rows * across,
        widest: across,
        extra_cells: across as f64,
        parts: all.div_ceil(vectors),
    };
    let blocks = Blocks::new(setup, wishes);
    // An odd pitch spreads the pixels over all sets of the cache.
    let window =
        Window::interleaved(setup, [blocks.size[1], blocks.size[2]], (vectors | 1) * lanes);
    let pixels = setup.space.table::<f32>(window.len);
    let spread =
        if fan > 1 { setup.space.table::<f32>(window.len.saturating_mul(depth)) } else { pixels };
    let method = Depthwise {
        weights: Weights::new(&setup.problem, Panels::new(filters, 1, lanes), Order::Channels)?,
        depth,
        fan,
        vectors,
        run,
        sink: Sink::new(setup, &blocks, vectors * lanes, filters.is_multiple_of(lanes)),
        window,
        pixels,
        spread,
    };
    Ok((blocks, Box::new(method)))
}

/// Adds `TAPS` neighbouring taps to each sum. More than one need outputs and taps that are both `step` apart.
#[inline(always)]
unsafe fn slide<S: Simd, const RUN: usize, const TAPS: usize>(
    simd: S,
    sums: &mut [S::f32s; RUN],
    (from, step): (*const f32, usize),
    weights: *const f32,
) {
    let mut taps = [S::f32s::splat(simd, 0.0); TAPS];
    let mut from = from.cast::<u8>();
    // SAFETY: the caller's window holds whole runs, and its panel these taps.
    unsafe {
        for (t, tap) in taps.iter_mut().enumerate() {
            *tap = load(simd, weights.add(t * S::f32s::LEN).cast());
        }
        macro_rules! inputs {
            ($($i:literal)+) => {$(if const { $i < RUN + TAPS - 1 } {
                let value: S::f32s = load(simd, from);
                from = opaque(from.wrapping_add(4 * step));
                for (t, &tap) in taps.iter().enumerate() {
                    if let Some(sum) = sums.get_mut(usize::wrapping_sub($i, t)) {
                        *sum = value.mul_add(tap, *sum);
                    }
                }
            })+};
        }
        inputs!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
    }
    let _ = from;
}

impl Depthwise {
    /// Fills the spread windows from the plain one.
    #[inline(always)]
    unsafe fn spread<S: Simd>(&self, simd: S, job: &Job) {
        let (lanes, len) = (S::f32s::LEN, self.window.len);
        let (from, to) =
            (job.scratch.table::<f32>(self.pixels), job.scratch.table::<f32>(self.spread));
        for channel in 0..self.depth {
            let source = |byte: usize| 4 * (byte / 4 / self.fan * self.depth + channel) + byte % 4;
            let sources = S::u8s::from_fn(simd, |byte| source(byte) as u8);
            for vector in 0..self.vectors {
                let first = vector * lanes / self.fan * self.depth;
                for pixel in (0..len).step_by(self.window.strides[2]) {
                    // SAFETY: a pixel has room for the job's vectors, and they read no further than they lie.
                    unsafe {
                        let channels: S::u8s = load(simd, from.add(pixel + first).cast());
                        let place = to.add(channel * len + pixel + vector * lanes);
                        store(channels.swizzle_dyn(sources), place.cast());
                    }
                }
            }
        }
    }

    /// Computes one vector of filters for a run of outputs, and stores the first `count`.
    #[inline(always)]
    unsafe fn sum_run<S: Simd, const RUN: usize>(
        &self,
        simd: S,
        from: *const f32,
        (panel, tap_rows): (usize, Range<usize>),
        (to, count): (Target, usize),
    ) {
        let (lanes, [_, row, pixel]) = (S::f32s::LEN, self.window.strides);
        let (down, (step, across)) = (self.window.y.steps().1, self.window.x.steps());
        let (height, taps) = (self.window.y.axis.taps, self.window.x.axis.taps);
        let (mut bias, mut bias_pitch) = (self.weights.bias(panel), 0);
        let (weights, mut tap_row) = (self.weights.panel(panel), tap_rows.start);
        let mut channel = if tap_rows.is_empty() { self.depth } else { 0 };
        loop {
            let (mut sums, mut terms) = ([S::f32s::splat(simd, 0.0); RUN], 0);
            // SAFETY: the window holds whole runs, and the target `count` outputs.
            unsafe {
                while channel < self.depth && terms + taps <= MAX_TERMS {
                    let from = from.add(channel * self.window.len + tap_row * down * row);
                    let weights = weights.add((channel * height + tap_row) * taps * lanes);
                    let mut tap = 0;
                    while tap < taps {
                        let from = (from.add(tap * across * pixel), step * pixel);
                        let weights = weights.add(tap * lanes);
                        let together = if step == across { taps - tap } else { 1 };
                        tap += if together == 3 || together == 6 {
                            slide::<S, RUN, 3>(simd, &mut sums, from, weights);
                            3
                        } else if together >= 4 {
                            slide::<S, RUN, 4>(simd, &mut sums, from, weights);
                            4
                        } else {
                            slide::<S, RUN, 1>(simd, &mut sums, from, weights);
                            1
                        };
                    }
                    (tap_row, terms) = (tap_row + 1, terms + taps);
                    if tap_row == tap_rows.end {
                        (channel, tap_row) = (channel + 1, tap_rows.start);
                    }
                }
                let is_last = channel == self.depth;
                let floor =
                    S::f32s::splat(simd, if is_last { to.floor } else { f32::NEG_INFINITY });
                let mut place = to.start.cast::<u8>();
                for (i, sum) in sums.into_iter().enumerate() {
                    if i < count {
                        store(
                            at_least::<S>(sum + load::<S, S::f32s>(simd, bias.cast()), floor),
                            place,
                        );
                        place = opaque(place.wrapping_add(4 * to.strides[2])).cast_mut();
                        bias = opaque(bias.wrapping_add(bias_pitch).cast()).cast();
                    }
                }
                if is_last {
                    return;
                }
            }
            (bias, bias_pitch) = (to.start.cast_const(), to.strides[2]);
        }
    }

    /// Computes the window's outputs for some panels.
    #[inline(always)]
    unsafe fn sum_window<S: Simd, const RUN: usize>(
        &self,
        simd: S,
        setup: &Setup,
        job: &Job,
        panels: Range<usize>,
        target: Target,
    ) {
        let (y, [_, row, pixel]) = (setup.problem.y, self.window.strides);
        let (pixels, columns) = (job.scratch.table::<f32>(self.spread), job.block.columns.len());
        for (i, output) in job.block.rows.clone().enumerate() {
            // Rows of padding add nothing.
            let taps_before = |position: i64| {
                ((position - y.position(output, 0)).max(0) as usize)
                    .div_ceil(y.dilation)
                    .min(y.taps)
            };
            let tap_rows = taps_before(0)..taps_before(y.input as i64);
            for x in (0..columns).step_by(RUN) {
                let from = i * self.window.y.steps().0 * row + x * self.window.x.steps().0 * pixel;
                let to = i * target.strides[1] + x * target.strides[2];
                for (v, panel) in panels.clone().enumerate() {
                    let lane = v * S::f32s::LEN;
                    job.ahead.fetch(RUN * vector_cycles(&setup.problem));
                    // SAFETY: the window and the target hold the block.
                    unsafe {
                        let to =
                            (Target { start: target.start.add(to + lane), ..target }, columns - x);
                        let taps = (panel, tap_rows.clone());
                        self.sum_run::<S, RUN>(simd, pixels.add(from + lane), taps, to);
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn any_run<S: Simd>(
        &self,
        simd: S,
        setup: &Setup,
        job: &Job,
        panels: Range<usize>,
        target: Target,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.fan > 1 {
                self.spread(simd, job);
            }
            if const { S::f32s::LEN == 16 } && self.run == LONG {
                self.sum_window::<S, LONG>(simd, setup, job, panels, target);
            } else {
                self.sum_window::<S, SHORT>(simd, setup, job, panels, target);
            }
        }
    }
}

impl Method for Depthwise {
    fn part(&self, setup: &Setup, part: usize) -> [Range<usize>; 2] {
        let width = self.vectors * setup.lanes;
        let filters = part * width..setup.problem.filters.min((part + 1) * width);
        [filters.start / self.fan * self.depth..filters.end / self.fan * self.depth, filters]
    }

    unsafe fn compute(&self, setup: &Setup, job: &Job) {
        let (block, first) = (&job.block, job.part * self.vectors);
        let end = self.weights.panels.count().min(first + self.vectors);
        let [channels, filters] = self.part(setup, job.part);
        let mut target = self.sink.target(setup, job, filters.start);
        // SAFETY: the window is made for the whole runs of the largest block.
        unsafe {
            for sample in block.samples.clone() {
                let ranges = [channels.clone(), block.rows.clone(), block.columns.clone()];
                self.window.fill(setup, job, ranges, sample, job.scratch.table(self.pixels));
                vectorized!(setup.level, simd => self.any_run(simd, setup, job, first..end, target));
                target.start = target.start.wrapping_add(target.strides[0]);
            }
            self.sink.finish(setup, job, filters);
        }
    }
}

impl fmt::Display for Depthwise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("depthwise")
    }
}
