//! 3x3 layers by Winograd's minimal filtering. A tile of outputs takes as many products, for each channel and
//! filter, as it reads pixels: one matrix product for each of those points.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use faltung_core::{Axis, LayerProblem, Result};
use fearless_simd::prelude::*;

use super::activation::at_least;
use super::blocks::{Blocks, Wishes};
use super::gemm::{self, Product};
use super::moves::MAX_LANES;
use super::sink::{Sink, Target};
use super::tiles::{MAX_OUTPUTS, MAX_SIDE, Tile};
use super::weights::{Order, Weights};
use super::window::Window;
use super::{BLOCK_BYTES, Built, Job, Method, Setup};
use crate::level::vectorized;
use crate::scratch::Buffer;
use crate::vector::{load, opaque, store};

/// With this many tiles in a block, its weights arrive from memory faster than they are used.
const LEAST_TILES: usize = 56;
/// Packed weights up to this size are expected in the last-level cache.
const CACHED_BYTES: f64 = 24e6;
/// What a transform takes for each vector of each point.
const TRANSFORM_CYCLES: usize = 4;

struct Winograd<T: Tile> {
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
    tile: PhantomData<T>,
}

pub(super) fn cycles<T: Tile>(problem: &LayerProblem, lanes: usize) -> f64 {
    let LayerProblem { batch, channels, filters, y, x, .. } = *problem;
    let fits = |axis: Axis| (axis.taps, axis.stride, axis.dilation) == (3, T::STRIDE, 1);
    if !fits(y) || !fits(x) {
        return f64::INFINITY;
    }
    let tiles =
        (batch * y.output.div_ceil(T::OUTPUTS) * x.output.div_ceil(T::OUTPUTS)).max(4) as f64;
    let points = T::POINTS as f64;
    let groups = problem.layer.options().groups;
    let (depth, (panels, per_term)) = (channels / groups, gemm::panels(filters, groups, lanes));
    let products = tiles * points * (depth + 4) as f64 * per_term;
    let bytes = 4.0 * points * (depth * filters) as f64;
    let fetching = bytes / if bytes > CACHED_BYTES { 4.0 } else { 16.0 };
    let transforms = tiles
        * points
        * (TRANSFORM_CYCLES * (channels.div_ceil(lanes) + panels.count() * panels.width / lanes))
            as f64;
    products.max(fetching) + transforms
}

pub(super) fn build<T: Tile>(setup: &mut Setup) -> Result<Built> {
    let (channels, points) = (setup.problem.channels, T::POINTS);
    let groups = setup.problem.layer.options().groups;
    let (panels, _) = gemm::panels(setup.problem.filters, groups, setup.lanes);
    let pitch = channels.next_multiple_of(setup.lanes);
    let wishes = Wishes {
        cell: [T::OUTPUTS, T::OUTPUTS],
        most_cells: (BLOCK_BYTES / (4 * points * pitch.max(panels.width))).max(LEAST_TILES),
        widest: usize::MAX,
        extra_cells: 3.0,
        parts: panels.count(),
    };
    let blocks = Blocks::new(setup, wishes);
    let tiles = blocks.size.iter().product::<usize>() / (T::OUTPUTS * T::OUTPUTS);
    let window = Window::interleaved(setup, [blocks.size[1], blocks.size[2]], pitch);
    let method = Winograd::<T> {
        weights: Weights::new(
            &setup.problem,
            panels,
            Order::Points { name: 0, points, transform: &T::transform_kernel },
        )?,
        sink: Sink::new(setup, &blocks, panels.width, panels.are_full()),
        window,
        pixels: setup.space.table::<f32>(window.len),
        spectra: setup.space.reserve(points, tiles * pitch, 4),
        products: setup.space.reserve(points, tiles * panels.width, 4),
        rows: (0..tiles).map(|tile| tile * pitch).collect(),
        terms: (0..channels / groups).collect(),
        tile: PhantomData,
    };
    Ok((blocks, Box::new(method)))
}

/// Loads a tile's side of vectors that lie `step` values apart.
#[inline(always)]
unsafe fn load_line<S: Simd, T: Tile>(
    simd: S,
    from: *const f32,
    step: usize,
) -> [S::f32s; MAX_SIDE] {
    let (mut line, mut from) = ([S::f32s::splat(simd, 0.0); MAX_SIDE], from.cast::<u8>());
    for vector in &mut line[..T::SIDE] {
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
impl<T: Tile> Winograd<T> {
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
                    job.ahead.fetch(TRANSFORM_CYCLES * T::POINTS);
                    // SAFETY: the window holds whole tiles of whole vectors, and the spectra have room for them.
                    unsafe {
                        let from =
                            pixels.add(T::OUTPUTS * T::STRIDE * (y * row + x * pixel) + channel);
                        let mut half = [[S::f32s::splat(simd, 0.0); MAX_SIDE]; MAX_SIDE];
                        for j in 0..T::SIDE {
                            let column =
                                T::forward::<S>(load_line::<S, T>(simd, from.add(j * pixel), row));
                            for i in 0..T::SIDE {
                                half[i][j] = column[i];
                            }
                        }
                        let mut to = spectrum.cast::<u8>();
                        for &line in &half[..T::SIDE] {
                            for &vector in &T::forward::<S>(line)[..T::SIDE] {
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
            job.ahead.fetch(TRANSFORM_CYCLES * T::POINTS);
            // SAFETY: the products hold the tile, and the target the outputs that exist.
            unsafe {
                let bias: S::f32s = load(simd, self.weights.bias(job.part).add(lane).cast());
                let mut half = [[bias; MAX_SIDE]; MAX_OUTPUTS];
                for j in 0..T::SIDE {
                    let column =
                        load_line::<S, T>(simd, products.add(j * point + lane), T::SIDE * point);
                    let column = T::backward::<S>(column);
                    for i in 0..T::OUTPUTS {
                        half[i][j] = column[i];
                    }
                }
                for (i, line) in half.into_iter().take(T::OUTPUTS).enumerate() {
                    for (j, &sum) in T::backward::<S>(line)[..T::OUTPUTS].iter().enumerate() {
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

impl<T: Tile> Method for Winograd<T> {
    fn part(&self, setup: &Setup, part: usize) -> [Range<usize>; 2] {
        self.weights.panels.part(&setup.problem, part)
    }

    unsafe fn compute(&self, setup: &Setup, job: &Job) {
        static ZEROS: [f32; 4 * MAX_LANES] = [0.0; 4 * MAX_LANES];
        let (block, level, scratch) = (&job.block, setup.level, job.scratch);
        let [samples, rows, columns] = block.size();
        let (down, across) = (rows.div_ceil(T::OUTPUTS), columns.div_ceil(T::OUTPUTS));
        for (i, sample) in block.samples.clone().enumerate().filter(|_| !job.repeats_block) {
            let (top, left) = (block.rows.start, block.columns.start);
            let ranges = [
                0..setup.problem.channels,
                top..top + down * T::OUTPUTS,
                left..left + across * T::OUTPUTS,
            ];
            // SAFETY: the buffers are made for the whole tiles of the largest block.
            unsafe {
                self.window.fill(setup, job, ranges, sample, scratch.table(self.pixels));
                vectorized!(level, simd => self.transform_input(simd, job, [down, across], i * down * across));
            }
        }
        let width = self.weights.panels.width;
        let first_channel = self.weights.panels.set(job.part) * self.terms.len();
        for point in 0..T::POINTS {
            let product = Product {
                input: scratch.row(self.spectra, point).cast::<f32>().wrapping_add(first_channel),
                rows: &self.rows[..samples * down * across],
                terms: &self.terms,
                weights: self
                    .weights
                    .panel(job.part)
                    .wrapping_add(point * self.terms.len() * width),
                width,
                bias: (ZEROS.as_ptr(), 0),
                floor: f32::NEG_INFINITY,
                sums: scratch.row(self.products, point).cast(),
                pitch: width,
            };
            // SAFETY: as above.
            unsafe { product.compute(level, &job.ahead) };
        }
        let filters = self.weights.panels.filters(job.part);
        let target = self.sink.target(setup, job, filters.start);
        let [sample, row, pixel] = target.strides;
        vectorized!(level, simd => for line in 0..samples * down {
            let (n, y) = (line / down, line % down * T::OUTPUTS);
            for x in 0..across {
                let start = target.start.wrapping_add(n * sample + y * row + x * T::OUTPUTS * pixel);
                let (to, size) = (Target { start, ..target }, [rows - y, columns - x * T::OUTPUTS]);
                // SAFETY: the target holds the block.
                unsafe { self.transform_output(simd, job, line * across + x, to, size) };
            }
        });
        // SAFETY: the caller's promise.
        unsafe { self.sink.finish(setup, job, filters) };
    }
}

impl<T: Tile> fmt::Display for Winograd<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Winograd F({0}x{0}, 3x3)", T::OUTPUTS)?;
        if T::STRIDE > 1 { write!(f, " at stride {}", T::STRIDE) } else { Ok(()) }
    }
}
