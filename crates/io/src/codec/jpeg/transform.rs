//! From pixels to quantised coefficients, for 16 blocks at a time: one in each lane of a vector.

use std::f32::consts::{FRAC_1_SQRT_2, PI, SQRT_2};

use fearless_simd::prelude::*;
use fearless_simd::{Simd, f32x16, i32x16, u32x16};

use crate::Color;

pub const LANES: usize = 16;
/// The pixels across a tile.
pub const SPAN: usize = 8 * LANES;

/// One component of a row of blocks, centred on zero.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Tile([[f32; SPAN]; 8]);

/// A transformed tile.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Blocks {
    /// By place in the zigzag order, then by block.
    pub coefficients: [[i32; LANES]; 64],
    /// A bit for each coefficient that is not zero: the first 32, and the rest.
    pub used: [[u32; LANES]; 2],
}

/// Where each frequency, counted row by row, stands in the zigzag order.
const PLACES: [usize; 64] = {
    let (mut places, mut place, mut step) = ([0; 64], 0, 0);
    while step < 15 * 8 {
        let (diagonal, along) = (step / 8, step % 8);
        if along <= diagonal && diagonal - along < 8 {
            let other = diagonal - along;
            places[if diagonal % 2 == 1 { along * 8 + other } else { other * 8 + along }] = place;
            place += 1;
        }
        step += 1;
    }
    places
};

/// For each frequency, the factor that both completes [`dct`] and quantises.
pub fn factors(steps: &[u8; 64]) -> [f32; 64] {
    let gain = |k: usize| if k == 0 { 1.0 } else { SQRT_2 * (k as f32 * PI / 16.0).cos() };
    std::array::from_fn(|k| 1.0 / (8.0 * gain(k / 8) * gain(k % 8) * f32::from(steps[PLACES[k]])))
}

/// Fills one row of each component's tile from [`SPAN`] pixels.
#[inline(always)]
pub fn separate(pixels: &[u8], color: Color, row: usize, tiles: &mut [Tile; 4]) {
    let [a, b, c, d] = tiles;
    let (a, b, c, d) = (&mut a.0[row], &mut b.0[row], &mut c.0[row], &mut d.0[row]);
    match color {
        Color::Rgb => {
            for (x, &[red, green, blue]) in pixels[..3 * SPAN].as_chunks().0.iter().enumerate() {
                let (red, green, blue) = (f32::from(red), f32::from(green), f32::from(blue));
                let luma = 0.299 * red + 0.587 * green + 0.114 * blue;
                (a[x], b[x], c[x]) =
                    (luma - 128.0, (blue - luma) * (1.0 / 1.772), (red - luma) * (1.0 / 1.402));
            }
        }
        Color::Cmyk => {
            // Files follow Photoshop, which stores ink inverted.
            for (x, inks) in pixels[..4 * SPAN].as_chunks::<4>().0.iter().enumerate() {
                [a[x], b[x], c[x], d[x]] = inks.map(|ink| 127.0 - f32::from(ink));
            }
        }
        _ => {
            a.iter_mut().zip(&pixels[..SPAN]).for_each(|(to, &grey)| *to = f32::from(grey) - 128.0)
        }
    }
}

impl Tile {
    pub const ZERO: Self = Self([[0.0; SPAN]; 8]);

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, row: usize, vector: usize) -> f32x16<S> {
        f32x16::from_slice(simd, &self.0[row][vector * LANES..][..LANES])
    }

    #[inline(always)]
    fn store<S: Simd>(&mut self, row: usize, vector: usize, value: f32x16<S>) {
        value.store_slice(&mut self.0[row][vector * LANES..][..LANES]);
    }

    /// Fills a quarter, counted row by row, with the means of a tile's 2x2 squares.
    #[inline(always)]
    pub fn shrink_from<S: Simd>(&mut self, simd: S, whole: &Self, quarter: usize) {
        for y in 0..4 {
            for x in 0..4 {
                let left = whole.load(simd, 2 * y, 2 * x) + whole.load(simd, 2 * y + 1, 2 * x);
                let right =
                    whole.load(simd, 2 * y, 2 * x + 1) + whole.load(simd, 2 * y + 1, 2 * x + 1);
                let mean = (left.unzip_low(right) + left.unzip_high(right)) * 0.25;
                self.store(quarter / 2 * 4 + y, quarter % 2 * 4 + x, mean);
            }
        }
    }

    /// Uses the tile up.
    #[inline(always)]
    pub fn transform<S: Simd>(&mut self, simd: S, factors: &[f32; 64], blocks: &mut Blocks) {
        let mut lines = [f32x16::splat(simd, 0.0); 8];
        for vector in 0..8 {
            for (row, line) in lines.iter_mut().enumerate() {
                *line = self.load(simd, row, vector);
            }
            for (row, line) in dct(lines).into_iter().enumerate() {
                self.store(row, vector, line);
            }
        }
        let mut used = [[0; LANES]; 2];
        for row in 0..8 {
            for (vector, line) in lines.iter_mut().enumerate() {
                *line = self.load(simd, row, vector);
            }
            // Three rounds bring the same column of every block together.
            for (k, line) in (8 * row..).zip(dct(unzip(unzip(unzip(lines))))) {
                // Adding this leaves the rounded number in the low bits.
                const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
                let bits: i32x16<S> = (line * factors[k] + ROUNDER).bitcast();
                (bits - ROUNDER.to_bits() as i32).store_slice(&mut blocks.coefficients[PLACES[k]]);
            }
        }
        for (used, coefficients) in used.iter_mut().zip(blocks.coefficients.chunks_exact(32)) {
            let (zero, mut mask) = (i32x16::splat(simd, 0), i32x16::splat(simd, 0));
            for lanes in coefficients.iter().rev() {
                let is_zero = i32x16::from_slice(simd, lanes).simd_eq(zero);
                mask = is_zero.select(mask + mask, mask + mask + 1);
            }
            mask.bitcast::<u32x16<S>>().store_slice(used);
        }
        blocks.used = used;
    }
}

impl Blocks {
    pub const ZERO: Self = Self { coefficients: [[0; LANES]; 64], used: [[0; LANES]; 2] };
}

/// The even elements of all eight vectors, and then the odd ones.
#[inline(always)]
fn unzip<S: Simd>([a, b, c, d, e, f, g, h]: [f32x16<S>; 8]) -> [f32x16<S>; 8] {
    [
        a.unzip_low(b),
        c.unzip_low(d),
        e.unzip_low(f),
        g.unzip_low(h),
        a.unzip_high(b),
        c.unzip_high(d),
        e.unzip_high(f),
        g.unzip_high(h),
    ]
}

/// The transform of Arai, Agui and Nakajima, which leaves a gain on each frequency.
#[inline(always)]
fn dct<S: Simd>(x: [f32x16<S>; 8]) -> [f32x16<S>; 8] {
    const SINE: f32 = 0.382_683_43;
    const COSINE: f32 = 0.923_879_5;
    let sums = [x[0] + x[7], x[1] + x[6], x[2] + x[5], x[3] + x[4]];
    let gaps = [x[0] - x[7], x[1] - x[6], x[2] - x[5], x[3] - x[4]];
    let (outer, inner, tilt) = (sums[0] + sums[3], sums[1] + sums[2], sums[0] - sums[3]);
    let turn = (sums[1] - sums[2] + tilt) * FRAC_1_SQRT_2;

    let (low, middle, high) =
        (gaps[3] + gaps[2], (gaps[2] + gaps[1]) * FRAC_1_SQRT_2, gaps[1] + gaps[0]);
    let (fast, slow) = (low * COSINE - high * SINE, low * SINE + high * COSINE);
    let (plus, minus) = (gaps[0] + middle, gaps[0] - middle);
    [
        outer + inner,
        plus + slow,
        tilt + turn,
        minus - fast,
        outer - inner,
        minus + fast,
        tilt - turn,
        plus - slow,
    ]
}
