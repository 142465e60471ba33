//! Fixed-point weights for 8-bit images, and the proof that they are close enough.
//!
//! Each step widens an interval that holds the computed value less the exact one, for any image. A constant
//! that is added before the last rounding centres it, and the weights are used only if it is then narrow
//! enough.

use faltung_core::{DType, Recipe};

use crate::grid::Grid;

/// The error, in levels, that the contract allows before rounding; `None` unless bytes are filtered to bytes.
pub(super) fn tolerance(grid: &Grid, recipe: &Recipe) -> Option<f64> {
    let bytes = grid.input.dtype == DType::U8 && grid.output.dtype == DType::U8;
    if !bytes || !DType::U8.holds(grid.cval) {
        return None;
    }
    Some(recipe.byte_tolerance(grid.y.taps as f64 * grid.x.taps as f64))
}

/// What is known about the values after some steps.
#[derive(Debug, Clone, Copy)]
pub(super) struct Bounds {
    /// The least and the greatest error, in levels.
    error: (f64, f64),
    /// In 8.8 fixed point, this many low bits are zero.
    zero_bits: u32,
}

/// How sums become bytes: `(sum + bias) >> shift`.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Rounding {
    pub bias: i32,
    pub shift: u32,
    /// The sums are exact, so ties are real and go to even: the lowest bit of the result is added too.
    pub to_even: bool,
}

impl Bounds {
    /// A byte.
    pub const INPUT: Self = Self { error: (0.0, 0.0), zero_bits: 8 };

    fn widen(&mut self, error: f64) {
        self.error = (self.error.0 + error.min(0.0), self.error.1 + error.max(0.0));
    }

    /// The bounds of a sum of these values under `weights`, before any error of its own.
    pub fn through(self, weights: &[f64]) -> Self {
        let ((low, high), (positive, negative)) = (self.error, gains(weights));
        let error = (low * positive - high * negative, high * positive - low * negative);
        Self { error, zero_bits: 16 }
    }

    /// Weights for a sum in 8.8 fixed point, in which each product is cut to 16 bits. The first `averaged`
    /// of them multiply the average of two values.
    pub fn narrow_sum(&mut self, weights: &[f64], averaged: usize) -> Option<Vec<u16>> {
        let input = *self;
        *self = self.through(weights);
        let fixed = weights.iter().enumerate().map(|(term, &weight)| {
            let fixed = (weight * 65536.0 + 0.5) as u16;
            self.widen((f64::from(fixed) / 65536.0 - weight) * 255.5);
            if term < averaged && input.zero_bits == 0 {
                self.widen(weight / 512.0);
            }
            let zero_bits =
                input.zero_bits.saturating_sub(u32::from(term < averaged)) + fixed.trailing_zeros();
            self.widen((1.0 / f64::from(1 << 16_u32.saturating_sub(zero_bits)) - 1.0) / 256.0);
            self.zero_bits = self.zero_bits.min(zero_bits.saturating_sub(16));
            fixed
        });
        smooths(weights).then(|| fixed.collect())
    }

    /// Weights with `shift` bits of fraction for an exact sum in 32 bits. The first `doubled` of them
    /// multiply two values each. An earlier step's errors must have gone [`through`](Self::through) them.
    pub fn wide_sum(&mut self, weights: &[f64], doubled: usize, shift: u32) -> Vec<i16> {
        let one = f64::from(1_u32 << shift);
        let fixed = weights.iter().enumerate().map(|(term, &weight)| {
            let fixed = (weight * one + 0.5_f64.copysign(weight)) as i16;
            let values = if term < doubled { 2.0 } else { 1.0 };
            self.widen((f64::from(fixed) / one - weight) * 255.5 * values);
            fixed
        });
        fixed.collect()
    }

    /// Leaves out taps whose weights add up to `weight`.
    pub fn omit(&mut self, weight: f64) {
        self.widen(-weight * 255.5);
    }

    /// Adds so many levels to every value.
    pub fn offset(&mut self, levels: f64) {
        self.error = (self.error.0 + levels, self.error.1 + levels);
    }

    /// Cuts the values to `bits` of fraction.
    pub fn truncate(&mut self, bits: u32) {
        self.widen(-1.0 / f64::from(1 << bits));
    }

    /// The rounding of sums with `shift` bits of fraction, if it keeps within `tolerance`.
    pub fn rounding(self, shift: u32, tolerance: f64) -> Option<Rounding> {
        let ((low, high), one) = (self.error, f64::from(1_u32 << shift));
        let centring = (-(low + high) / 2.0 * one).round();
        let error = (high + centring / one).max(-low - centring / one);
        let to_even = error == 0.0 && shift > 0;
        // Sums wrap, so only their final values need to fit.
        let bias = ((centring + one / 2.0) as i64 - i64::from(to_even)) as i32;
        (error <= tolerance).then_some(Rounding { bias, shift, to_even })
    }
}

/// The magnitudes of the positive weights' sum and of the negative ones'.
pub(super) fn gains(weights: &[f64]) -> (f64, f64) {
    let sum = |sign: f64| weights.iter().map(|weight| (sign * weight).max(0.0)).sum();
    (sum(1.0), sum(-1.0))
}

/// Whether a sum under these weights stays within the range of its values.
pub(super) fn smooths(weights: &[f64]) -> bool {
    weights.iter().all(|&weight| weight >= 0.0) && weights.iter().sum::<f64>() <= 1.0001
}

/// The most bits of fraction, up to `most`, with which the weights fit 16 bits.
pub(super) fn fraction_bits(weights: &[f64], most: u32) -> Option<u32> {
    let largest = weights.iter().fold(0.0, |largest: f64, weight| largest.max(weight.abs()));
    (0..=most).rev().find(|&bits| largest * f64::from(1_u32 << bits) <= 32767.0)
}
