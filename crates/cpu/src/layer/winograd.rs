//! 3x3 layers by Winograd's minimal filtering. A tile of `M` x `M` outputs takes `(M + 2)²` products for each
//! channel and filter, as one matrix product for each of those points.

use std::fmt;

use faltung_core::{Axis, LayerProblem, Result};
use fearless_simd::prelude::*;

use super::activation::at_least;
use super::blocks::{Blocks, Wishes};
use super::gemm::{self, Product};
use super::moves::MAX_LANES;
use super::sink::{Sink, Target};
use super::weights::{Order, Weights};
use super::window::Window;
use super::{BLOCK_BYTES, Built, Job, Method, Setup};
use crate::level::vectorized;
use crate::scratch::Buffer;
use crate::vector::{load, opaque, store};

/// Tiles of 4 are evaluated at 0, ±A, ±B and infinity. These points round several times less than ±1 and ±2,
/// and their powers are exact.
const A: f32 = 0.625;
const B: f32 = 1.5;
/// The side of the largest transformed tile.
const SIDE: usize = 6;
/// With this many tiles in a block, its weights arrive from memory faster than they are used.
const LEAST_TILES: usize = 32;
/// Packed weights up to this size are expected in the last-level cache.
const CACHED_BYTES: f64 = 24e6;

struct Winograd<const M: usize> {
    weights: Weights,
    sink: Sink,
    window: Window,
    pixels: Buffer,
    /// For each point, the channels of every tile.
    spectra: Buffer,
    /// For each point, a panel's sums for every tile.
    products: Buffer,
    rows: Vec<usize>,
    terms: Vec<usize>,
}

pub(super) fn cycles(problem: &LayerProblem, lanes: usize, side: usize) -> f64 {
    let LayerProblem { batch, channels, filters, y, x, .. } = *problem;
    let fits = |axis: Axis| (axis.taps, axis.stride, axis.dilation) == (3, 1, 1);
    if !fits(y) || !fits(x) || problem.layer.options().groups > 1 {
        return f64::INFINITY;
    }
    let tiles = (batch * y.output.div_ceil(side) * x.output.div_ceil(side)).max(4) as f64;
    let points = ((side + 2) * (side + 2)) as f64;
    let products = tiles * points * (channels + 4) as f64 * gemm::panels(filters, 1, lanes).1;
    let bytes = 4.0 * points * (channels * filters) as f64;
    let fetching = bytes / if bytes > CACHED_BYTES { 4.0 } else { 16.0 };
    let transforms =
        tiles * points * 4.0 * (channels.div_ceil(lanes) + filters.div_ceil(lanes)) as f64;
    products.max(fetching) + transforms
}

pub(super) fn build<const M: usize>(setup: &mut Setup) -> Result<Built> {
    let (channels, points) = (setup.problem.channels, (M + 2) * (M + 2));
    let (panels, _) = gemm::panels(setup.problem.filters, 1, setup.lanes);
    let pitch = channels.next_multiple_of(setup.lanes);
    let wishes = Wishes {
        cell: [M, M],
        most_cells: (BLOCK_BYTES / (4 * points * pitch.max(panels.width))).max(LEAST_TILES),
        widest: usize::MAX,
        extra_cells: 3.0,
        parts: panels.count(),
    };
    let blocks = Blocks::new(setup, wishes);
    let tiles = blocks.size.iter().product::<usize>() / (M * M);
    let window = Window::interleaved(setup, [blocks.size[1], blocks.size[2]], pitch);
    let method = Winograd::<M> {
        weights: Weights::new(
            &setup.problem,
            panels,
            Order::Points(points, transform_kernel::<M>),
        )?,
        sink: Sink::new(setup, &blocks, panels.width, panels.are_full()),
        window,
        pixels: setup.space.table::<f32>(window.len),
        spectra: setup.space.reserve(points, tiles * pitch, 4),
        products: setup.space.reserve(points, tiles * panels.width, 4),
        rows: (0..tiles).map(|tile| tile * pitch).collect(),
        terms: (0..channels).collect(),
    };
    Ok((blocks, Box::new(method)))
}

/// Evaluates a 3x3 kernel at every pair of points, divided by the points' Lagrange denominators.
fn transform_kernel<const M: usize>(kernel: &[f32], points: &mut [f32]) {
    let evaluate = |[g0, g1, g2]: [f64; 3]| {
        let at = |p: f64, denominator: f64| (g0 + p * g1 + p * p * g2) * denominator.recip();
        if M == 2 {
            return [-g0, at(1.0, 2.0), at(-1.0, 2.0), g2, 0.0, 0.0];
        }
        let (a, b) = (f64::from(A), f64::from(B));
        let (of_a, of_b) = (2.0 * a * a * (a * a - b * b), 2.0 * b * b * (b * b - a * a));
        [at(0.0, a * a * b * b), at(a, of_a), at(-a, of_a), at(b, of_b), at(-b, of_b), g2]
    };
    let rows = [0, 3, 6].map(|row| evaluate([0, 1, 2].map(|tap| f64::from(kernel[row + tap]))));
    for j in 0..M + 2 {
        for (i, &value) in evaluate(rows.map(|row| row[j]))[..M + 2].iter().enumerate() {
            points[i * (M + 2) + j] = value as f32;
        }
    }
}

/// From `M + 2` inputs to as many points.
#[inline(always)]
fn forward<S: Simd, const M: usize>(d: [S::f32s; SIDE]) -> [S::f32s; SIDE] {
    if M == 2 {
        return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1], d[4], d[5]];
    }
    let (even_a, odd_a) = (d[2].mul_add(-B * B, d[4]), d[1].mul_add(-B * B, d[3]));
    let (even_b, odd_b) = (d[2].mul_add(-A * A, d[4]), d[1].mul_add(-A * A, d[3]));
    [
        d[0].mul_add(A * A * B * B, d[2].mul_add(-A * A - B * B, d[4])),
        odd_a.mul_add(A, even_a),
        odd_a.mul_add(-A, even_a),
        odd_b.mul_add(B, even_b),
        odd_b.mul_add(-B, even_b),
        d[1].mul_add(A * A * B * B, d[3].mul_add(-A * A - B * B, d[5])),
    ]
}

/// From `M + 2` points to `M` outputs.
#[inline(always)]
fn backward<S: Simd, const M: usize>(m: [S::f32s; SIDE]) -> [S::f32s; 4] {
    let (even_a, odd_a) = (m[1] + m[2], m[1] - m[2]);
    if M == 2 {
        return [m[0] + even_a, odd_a + m[3], m[4], m[5]];
    }
    let (even_b, odd_b) = (m[3] + m[4], m[3] - m[4]);
    [
        m[0] + even_a + even_b,
        odd_b.mul_add(B, odd_a * A),
        even_b.mul_add(B * B, even_a * (A * A)),
        odd_b.mul_add(B * B * B, odd_a.mul_add(A * A * A, m[5])),
    ]
}

/// Loads `M + 2` vectors that lie `step` values apart.
#[inline(always)]
unsafe fn load_line<S: Simd, const M: usize>(
    simd: S,
    from: *const f32,
    step: usize,
) -> [S::f32s; SIDE] {
    let (mut line, mut from) = ([S::f32s::splat(simd, 0.0); SIDE], from.cast::<u8>());
    for vector in &mut line[..M + 2] {
        // SAFETY: the caller's promise.
        *vector = unsafe { load(simd, from) };
        from = opaque(from.wrapping_add(4 * step));
    }
    line
}

/// The values from one row of a buffer to the next.
fn pitch_of(job: &Job, buffer: Buffer) -> usize {
    (job.scratch.row(buffer, 1).addr() - job.scratch.row(buffer, 0).addr()) / 4
}

#[expect(clippy::needless_range_loop, reason = "tiles are walked by columns")]
impl<const M: usize> Winograd<M> {
    /// Transforms the tiles of the window, whose first is the block's tile number `first`.
    #[inline(always)]
    unsafe fn transform_input<S: Simd>(
        &self,
        simd: S,
        job: &Job,
        [down, across]: [usize; 2],
        first: usize,
    ) {
        let [_, row, pixel] = self.window.strides;
        let (pixels, point) = (job.scratch.table::<f32>(self.pixels), pitch_of(job, self.spectra));
        let mut spectrum = job.scratch.table::<f32>(self.spectra).wrapping_add(first * pixel);
        for y in 0..down {
            for x in 0..across {
                for channel in (0..pixel).step_by(S::f32s::LEN) {
                    // SAFETY: the window holds whole tiles of whole vectors, and the spectra have room for them.
                    unsafe {
                        let from = pixels.add(M * (y * row + x * pixel) + channel);
                        let mut half = [[S::f32s::splat(simd, 0.0); SIDE]; SIDE];
                        for j in 0..M + 2 {
                            let column =
                                forward::<S, M>(load_line::<S, M>(simd, from.add(j * pixel), row));
                            for i in 0..M + 2 {
                                half[i][j] = column[i];
                            }
                        }
                        let mut to = spectrum.cast::<u8>();
                        for &line in &half[..M + 2] {
                            for &vector in &forward::<S, M>(line)[..M + 2] {
                                store(vector, to);
                                to = opaque(to.wrapping_add(4 * point)).cast_mut();
                            }
                        }
                        spectrum = spectrum.add(S::f32s::LEN);
                    }
                }
            }
        }
    }

    /// Turns a tile's products into the `size` outputs of it that exist, at `to`.
    #[inline(always)]
    unsafe fn transform_output<S: Simd>(
        &self,
        simd: S,
        job: &Job,
        tile: usize,
        to: Target,
        size: [usize; 2],
    ) {
        let (width, point) = (self.weights.panels.width, pitch_of(job, self.products));
        let products = job.scratch.table::<f32>(self.products).wrapping_add(tile * width);
        let (floor, [_, row, pixel]) = (S::f32s::splat(simd, to.floor), to.strides);
        for lane in (0..width).step_by(S::f32s::LEN) {
            // SAFETY: the products hold the tile, and the target the outputs that exist.
            unsafe {
                let bias: S::f32s = load(simd, self.weights.bias(job.part).add(lane).cast());
                let mut half = [[bias; SIDE]; M];
                for j in 0..M + 2 {
                    let column =
                        load_line::<S, M>(simd, products.add(j * point + lane), (M + 2) * point);
                    let column = backward::<S, M>(column);
                    for i in 0..M {
                        half[i][j] = column[i];
                    }
                }
                for (i, line) in half.into_iter().enumerate() {
                    for (j, &sum) in backward::<S, M>(line)[..M].iter().enumerate() {
                        if i < size[0] && j < size[1] {
                            store(
                                at_least::<S>(sum + bias, floor),
                                to.start.add(i * row + j * pixel + lane).cast(),
                            );
                        }
                    }
                }
            }
        }
    }
}

impl<const M: usize> Method for Winograd<M> {
    unsafe fn compute(&self, setup: &Setup, job: &Job) {
        static ZEROS: [f32; 4 * MAX_LANES] = [0.0; 4 * MAX_LANES];
        let (block, level, scratch) = (&job.block, setup.level, job.scratch);
        let [samples, rows, columns] = block.size();
        let (down, across) = (rows.div_ceil(M), columns.div_ceil(M));
        for (i, sample) in block.samples.clone().enumerate().filter(|_| !job.repeats_block) {
            let (top, left) = (block.rows.start, block.columns.start);
            let ranges = [0..setup.problem.channels, top..top + down * M, left..left + across * M];
            // SAFETY: the buffers are made for the whole tiles of the largest block.
            unsafe {
                self.window.fill(setup, job, ranges, sample, scratch.table(self.pixels));
                vectorized!(level, simd => self.transform_input(simd, job, [down, across], i * down * across));
            }
        }
        let width = self.weights.panels.width;
        for point in 0..(M + 2) * (M + 2) {
            let product = Product {
                input: scratch.row(self.spectra, point).cast(),
                rows: &self.rows[..samples * down * across],
                terms: &self.terms,
                weights: self
                    .weights
                    .panel(job.part)
                    .wrapping_add(point * self.terms.len() * width),
                width,
                bias: ZEROS.as_ptr(),
                floor: f32::NEG_INFINITY,
                sums: scratch.row(self.products, point).cast(),
                pitch: width,
            };
            // SAFETY: as above.
            unsafe { product.compute(level) };
        }
        let filters = self.weights.panels.filters(job.part);
        let target = self.sink.target(setup, job, filters.start);
        let [sample, row, pixel] = target.strides;
        vectorized!(level, simd => for line in 0..samples * down {
            let (n, y) = (line / down, line % down * M);
            for x in 0..across {
                let start = target.start.wrapping_add(n * sample + y * row + x * M * pixel);
                let (to, size) = (Target { start, ..target }, [rows - y, columns - x * M]);
                // SAFETY: the target holds the block.
                unsafe { self.transform_output(simd, job, line * across + x, to, size) };
            }
        });
        // SAFETY: the caller's promise.
        unsafe { self.sink.finish(setup, job, filters) };
    }
}

impl<const M: usize> fmt::Display for Winograd<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Winograd F({M}x{M}, 3x3)")
    }
}
