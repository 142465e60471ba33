//! The one-dimensional algorithms whose squares are Winograd's tiles.

use fearless_simd::prelude::*;

pub(super) const MAX_OUTPUTS: usize = 4;
pub(super) const MAX_SIDE: usize = 6;

/// Three taps on some outputs, as `backward(forward(inputs) · evaluate(taps))`. Spare entries hold anything.
pub(super) trait Tile: Send + Sync + 'static {
    const OUTPUTS: usize;
    const STRIDE: usize = 1;
    /// The inputs, and the products.
    const SIDE: usize = (Self::OUTPUTS - 1) * Self::STRIDE + 3;
    const POINTS: usize = Self::SIDE * Self::SIDE;

    fn evaluate(taps: [f64; 3]) -> [f64; MAX_SIDE];
    fn forward<S: Simd>(inputs: [S::f32s; MAX_SIDE]) -> [S::f32s; MAX_SIDE];
    fn backward<S: Simd>(products: [S::f32s; MAX_SIDE]) -> [S::f32s; MAX_OUTPUTS];

    /// Evaluates a 3x3 kernel along both axes.
    fn transform_kernel(kernel: &[f32], points: &mut [f32]) {
        let rows =
            [0, 3, 6].map(|row| Self::evaluate([0, 1, 2].map(|tap| kernel[row + tap].into())));
        for j in 0..Self::SIDE {
            let column = Self::evaluate(rows.map(|row| row[j]));
            for (i, &value) in column[..Self::SIDE].iter().enumerate() {
                points[i * Self::SIDE + j] = value as f32;
            }
        }
    }
}

/// Two outputs from the points 0, ±1 and infinity.
pub(super) struct Small;

impl Tile for Small {
    const OUTPUTS: usize = 2;

    fn evaluate([g0, g1, g2]: [f64; 3]) -> [f64; MAX_SIDE] {
        [g0, 0.5 * (g0 + g1 + g2), 0.5 * (g0 - g1 + g2), g2, 0.0, 0.0]
    }

    #[inline(always)]
    fn forward<S: Simd>(d: [S::f32s; MAX_SIDE]) -> [S::f32s; MAX_SIDE] {
        [d[0] - d[2], d[2] + d[1], d[2] - d[1], d[3] - d[1], d[4], d[5]]
    }

    #[inline(always)]
    fn backward<S: Simd>(m: [S::f32s; MAX_SIDE]) -> [S::f32s; MAX_OUTPUTS] {
        [m[1] + m[2] + m[0], m[1] - m[2] + m[3], m[4], m[5]]
    }
}

/// Four outputs from the points 0, ±A, ±B and infinity.
pub(super) struct Large;

/// These round less than the usual 1 and 2, and their powers are exact.
const A: f32 = 0.625;
const B: f32 = 1.5;

impl Tile for Large {
    const OUTPUTS: usize = 4;

    fn evaluate([g0, g1, g2]: [f64; 3]) -> [f64; MAX_SIDE] {
        // Each value is divided by its point's Lagrange denominator.
        let at = |p: f64, denominator: f64| (g0 + p * g1 + p * p * g2) * denominator.recip();
        let (a, b) = (f64::from(A), f64::from(B));
        let (of_a, of_b) = (2.0 * a * a * (a * a - b * b), 2.0 * b * b * (b * b - a * a));
        [at(0.0, a * a * b * b), at(a, of_a), at(-a, of_a), at(b, of_b), at(-b, of_b), g2]
    }

    #[inline(always)]
    fn forward<S: Simd>(d: [S::f32s; MAX_SIDE]) -> [S::f32s; MAX_SIDE] {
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

    #[inline(always)]
    fn backward<S: Simd>(m: [S::f32s; MAX_SIDE]) -> [S::f32s; MAX_OUTPUTS] {
        let (even_a, odd_a) = (m[1] + m[2], m[1] - m[2]);
        let (even_b, odd_b) = (m[3] + m[4], m[3] - m[4]);
        [
            m[0] + even_a + even_b,
            odd_b.mul_add(B, odd_a * A),
            even_b.mul_add(B * B, even_a * (A * A)),
            odd_b.mul_add(B * B * B, odd_a.mul_add(A * A * A, m[5])),
        ]
    }
}

/// Two outputs at stride 2, which share a product with the input between them: five instead of six.
pub(super) struct Strided;

impl Tile for Strided {
    const OUTPUTS: usize = 2;
    const STRIDE: usize = 2;

    fn evaluate([g0, g1, g2]: [f64; 3]) -> [f64; MAX_SIDE] {
        [g0, g1, g0 + g2, g1, g2, 0.0]
    }

    #[inline(always)]
    fn forward<S: Simd>(d: [S::f32s; MAX_SIDE]) -> [S::f32s; MAX_SIDE] {
        [d[0] - d[2], d[1], d[2], d[3], d[4] - d[2], d[5]]
    }

    #[inline(always)]
    fn backward<S: Simd>(m: [S::f32s; MAX_SIDE]) -> [S::f32s; MAX_OUTPUTS] {
        [m[0] + m[1] + m[2], m[2] + m[3] + m[4], m[4], m[5]]
    }
}
