//! Chooses the arithmetic of a separable recipe's folded passes, and makes their weights.

use faltung_core::{Algorithm, Arithmetic, DType, Recipe};

use super::bytes::Wide;
use super::float::HEADROOM;
use super::{Fold, Taps};
use crate::sweep::bytes::Narrow;
use crate::sweep::fixed::{self, Bounds, Rounding};
use crate::sweep::float::Float;

/// The share of each pass that 8-bit filters try to do without; it costs 0.014 of a level.
const TRIMMED_WEIGHT: f64 = 1.1e-4;
/// With fewer taps in both passes together, splitting floats costs more than folding saves.
const MIN_FLOAT_TAPS: usize = 13;

/// The pass across and the pass down, in the fastest arithmetic that keeps the contract.
pub(in crate::sweep) enum Folded {
    Narrow([Taps<Narrow>; 2]),
    Wide([Taps<Wide<true>>; 2]),
    Skewed([Taps<Wide<false>>; 2]),
    F32([Taps<f32>; 2]),
    F64([Taps<f64>; 2]),
}

impl Folded {
    /// `None` unless the recipe is separable and an arithmetic serves it, whose elements have at most so many bytes.
    pub fn of(recipe: &Recipe, size: usize, tolerance: Option<f64>) -> Option<Self> {
        let Algorithm::Separable { column, row } = &recipe.algorithm else { return None };
        let (column, row) = (without_outer_zeros(column), without_outer_zeros(row));
        let symmetric = [column, row].iter().all(|taps| taps.iter().eq(taps.iter().rev()));
        let gain = magnitude(row);
        let tolerance = tolerance.filter(|_| gain.is_normal() && Narrow::SIZE <= size);
        let fixed = tolerance.and_then(|tolerance| {
            let passes = [(row, 1.0 / gain), (column, gain * recipe.scale)]
                .map(|(taps, scale)| Pass::of(taps, scale, symmetric));
            if symmetric {
                Self::symmetric_on_bytes(&passes, tolerance)
            } else {
                wide(&passes, tolerance).map(Self::Skewed)
            }
        });
        fixed.or_else(|| match recipe.arithmetic {
            _ if !symmetric || column.len() + row.len() < MIN_FLOAT_TAPS => None,
            Arithmetic::F64 => {
                (f64::SIZE <= size).then(|| float(column, row, recipe))?.map(Self::F64)
            }
            _ => (f32::SIZE <= size).then(|| float(column, row, recipe))?.map(Self::F32),
        })
    }

    fn symmetric_on_bytes(passes: &[Pass; 2], tolerance: f64) -> Option<Self> {
        // What the weights' rounding leaves of the tolerance can pay for dropping a bell's outermost taps.
        let trimmed = || {
            let smooths = passes.iter().all(|pass| fixed::smooths(&pass.shares));
            smooths.then(|| wide(&passes.each_ref().map(Pass::trimmed), tolerance))?
        };
        (narrow(passes, tolerance).map(Self::Narrow))
            .or_else(|| trimmed().or_else(|| wide(passes, tolerance)).map(Self::Wide))
    }
}

fn magnitude(taps: &[f64]) -> f64 {
    taps.iter().map(|tap| tap.abs()).sum()
}

/// Drops as many zeros from either end, such as those of a Hann window.
fn without_outer_zeros(mut taps: &[f64]) -> &[f64] {
    while let [0.0, inner @ .., 0.0] = taps
        && !inner.is_empty()
    {
        taps = inner;
    }
    taps
}

/// The taps of a pass. Symmetric ones stop at the middle.
struct Pass {
    count: usize,
    weights: Vec<f64>,
    /// How many of the first weights stand for two taps.
    doubled: usize,
    /// Each weight's share of the whole sum.
    shares: Vec<f64>,
    /// The sum of the taps that were dropped from both ends.
    dropped: f64,
}

impl Pass {
    fn of(taps: &[f64], scale: f64, symmetric: bool) -> Self {
        let (count, doubled) = (taps.len(), if symmetric { taps.len() / 2 } else { 0 });
        let weights: Vec<f64> = taps[..count - doubled].iter().map(|tap| tap * scale).collect();
        let share =
            |(tap, weight): (usize, &f64)| if tap < doubled { 2.0 * weight } else { *weight };
        let shares = weights.iter().enumerate().map(share).collect();
        Self { count, weights, doubled, shares, dropped: 0.0 }
    }

    /// Symmetric smoothing taps, without the outer ones that add up to no more than [`TRIMMED_WEIGHT`].
    fn trimmed(&self) -> Self {
        let (mut taps, mut dropped) = (0, 0.0);
        while taps + 1 < self.shares.len() && dropped + self.shares[taps] <= TRIMMED_WEIGHT {
            (taps, dropped) = (taps + 1, dropped + self.shares[taps]);
        }
        Self {
            count: self.count - 2 * taps,
            weights: self.weights[taps..].into(),
            doubled: self.doubled - taps,
            shares: self.shares[taps..].into(),
            dropped,
        }
    }

    /// The sum of `term` over all taps, whose weights are `fixed`.
    fn total(&self, fixed: &[i16], term: fn(i64) -> i64) -> i64 {
        fixed.iter().chain(&fixed[..self.doubled]).map(|&weight| term(weight.into())).sum()
    }
}

fn narrow([across, down]: &[Pass; 2], tolerance: f64) -> Option<[Taps<Narrow>; 2]> {
    let mut bounds = Bounds::INPUT;
    let first = bounds.narrow_sum(&across.shares, across.doubled)?;
    let second = bounds.narrow_sum(&down.shares, down.doubled)?;
    let rounding = bounds.rounding(8, tolerance)?;
    Some([
        Taps::new(across.count, first.into_iter().map(Narrow::twice), Rounding::default()),
        Taps::new(down.count, second.into_iter().map(Narrow::twice), rounding),
    ])
}

/// The first pass has a gain of 1, and its sums are lifted so that none is negative. The ring holds those levels
/// less 128, so that with up to 7 bits of fraction the sum of two fits 16 bits. What the results leave of 32 bits
/// is fraction, which the second pass shares between the ring and its weights.
fn wide<const SYMMETRIC: bool>(
    [across, down]: &[Pass; 2],
    tolerance: f64,
) -> Option<[Taps<Wide<SYMMETRIC>>; 2]> {
    let (first_bits, mut bounds) = (fixed::fraction_bits(&across.weights, 22)?, Bounds::INPUT);
    let first = bounds.wide_sum(&across.weights, across.doubled, first_bits);
    let one = f64::from(1 << first_bits);
    if 255.0 * across.total(&first, i64::abs) as f64 > 255.5 * one {
        return None;
    }
    let lift = 255 * across.total(&first, |weight| (-weight).max(0));
    bounds.omit(across.dropped);

    let ((a, b), (c, d)) = (fixed::gains(&across.shares), fixed::gains(&down.shares));
    let (positive, negative) = (a * c + b * d, a * d + b * c);
    // The results less 128, with the half that rounds them and their errors.
    let extent = (255.0 * positive - 127.3).max(255.0 * negative + 127.7);
    let bits = (16..=24).rev().find(|&bits| extent * f64::from(1 << bits) < f64::from(i32::MAX))?;
    [7, 6, 5].into_iter().find_map(|ring_bits: u32| {
        let (second_bits, mut bounds) =
            (fixed::fraction_bits(&down.weights, bits - ring_bits)?, bounds);
        bounds.truncate(ring_bits);
        bounds = bounds.through(&down.shares);
        bounds.omit(down.dropped);
        let second = bounds.wide_sum(&down.weights, down.doubled, second_bits);
        bounds.offset(lift as f64 / one * (c - d));
        let Rounding { bias, shift, .. } = bounds.rounding(ring_bits + second_bits, tolerance)?;
        // Where the weights do not sum to 1, the 128 that the ring lacks is not the 128 that the result does.
        let excess = down.total(&second, |weight| weight) - (1 << second_bits);
        let bias = bias.wrapping_add((excess * (128 << ring_bits)) as i32);
        let centred = Rounding {
            bias: lift as i32 - (128 << first_bits),
            shift: first_bits.checked_sub(ring_bits)?,
            to_even: false,
        };
        let rounding = Rounding { bias, shift: shift.checked_sub(8)?, to_even: false };
        Some([Wide::taps(across.count, &first, centred), Wide::taps(down.count, &second, rounding)])
    })
}

fn float<F: Float>(column: &[f64], row: &[f64], recipe: &Recipe) -> Option<[Taps<F>; 2]> {
    // A first pass without gain keeps the headroom for the second; a power of two changes no digit.
    let gain = magnitude(row).log2().ceil().exp2();
    let [across, down] = [Pass::of(row, 1.0 / gain, true), Pass::of(column, gain * HEADROOM, true)]
        .map(|pass| {
            let weights = pass.weights.iter().map(|&weight| F::from_f64(weight));
            let smallest =
                if F::DTYPE == DType::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
            // A zero is not normal either, and would let a NaN through.
            let normal = weights
                .clone()
                .all(|weight| (smallest..f64::INFINITY).contains(&weight.to_f64().abs()));
            // Folding adds a rounding, but using two running sums saves far more.
            (normal && recipe.fits_one_run(&pass.shares))
                .then(|| Taps::new(pass.count, weights, Rounding::default()))
        });
    Some([across?, down?])
}
