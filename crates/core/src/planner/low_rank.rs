//! Approximates a dense kernel by a few outer products, with a certified residual.

use super::{fits_f32, keep_normal, needs_f64_bound};
use crate::analysis::{all_whole, l1_norm, uniform_weight};
use crate::spectral::has_tame_bytes;
use crate::{Algorithm, Arithmetic, DType, Problem, Recipe};

/// One outer product.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs)]
pub struct Term {
    pub column: Vec<f64>,
    pub row: Vec<f64>,
}

/// More terms than this lose to a transform.
const MAX_TERMS: usize = 4;

/// Terms whose sum is within `tolerance` of the weights, as a share of their L1 norm.
///
/// Each term is the row and the column through the largest weight that is left. Unlike a truncated SVD, that keeps
/// a row or column of zeros exactly zero, and costs one sweep a term.
fn approximate(weights: &[f64], columns: usize, tolerance: f64) -> Option<Vec<Term>> {
    let (allowed, mut left, mut terms) =
        (tolerance * l1_norm(weights), weights.to_vec(), Vec::new());
    while l1_norm(&left) > allowed {
        if terms.len() == MAX_TERMS {
            return None;
        }
        let pivot = largest(&left, |_| true)?;
        terms.push(take_term(&mut left, columns, pivot));
    }
    Some(terms)
}

/// An outer product and a term of one tap, if the weights are those, as an unsharp mask's are.
fn with_impulse(weights: &[f64], columns: usize, tolerance: f64) -> Option<Vec<Term>> {
    let (peak, mut left) = (largest(weights, |_| true)?, weights.to_vec());
    let (row, column) = (peak / columns, peak % columns);
    let pivot =
        largest(weights, |i| i / columns != row && i % columns != column && weights[i] != 0.0)?;
    let product = take_term(&mut left, columns, pivot);
    let mut impulse = Term { column: vec![0.0; weights.len() / columns], row: vec![0.0; columns] };
    (impulse.column[row], impulse.row[column]) = (std::mem::take(&mut left[peak]), 1.0);
    let allowed = tolerance * l1_norm(weights);
    (l1_norm(&left) <= allowed && impulse.column[row].abs() > allowed)
        .then(|| vec![product, impulse])
}

/// The place of the largest magnitude among those that are `eligible`.
fn largest(weights: &[f64], eligible: impl Fn(usize) -> bool) -> Option<usize> {
    let places = (0..weights.len()).filter(|&place| eligible(place));
    places.max_by(|&a, &b| weights[a].abs().total_cmp(&weights[b].abs()))
}

/// Subtracts the term that has the row and the column through `pivot`.
fn take_term(left: &mut [f64], columns: usize, pivot: usize) -> Term {
    let row = &left[pivot - pivot % columns..][..columns];
    let norm = l1_norm(row);
    let row: Vec<f64> = row.iter().map(|weight| weight / norm).collect();
    let column: Vec<f64> =
        left.chunks(columns).map(|line| line[pivot % columns] / row[pivot % columns]).collect();
    for (line, factor) in left.chunks_mut(columns).zip(&column) {
        line.iter_mut().zip(&row).for_each(|(weight, tap)| *weight -= factor * tap);
    }
    Term { column, row }
}

/// Whether the terms have taps exactly where the weights do, so that a NaN reaches the same outputs.
fn has_footprint(terms: &[Term], weights: &[f64], columns: usize) -> bool {
    let reads = |i: usize| {
        terms.iter().any(|term| term.column[i / columns] != 0.0 && term.row[i % columns] != 0.0)
    };
    weights.iter().enumerate().all(|(i, &weight)| reads(i) == (weight != 0.0))
}

pub(super) fn recipe(problem: &Problem) -> Option<Recipe> {
    let (kernel, wide) = (problem.kernel(), needs_f64_bound(problem));
    // Terms of both signs cancel, so their roundings count for more; the rest of the budget is the residual's.
    let (roundings, residual) = if wide { (700.0, 2e-14) } else { (120.0, 2e-6) };
    let depth = (kernel.rows() + kernel.columns()) as f64 / 2.0 + 4.0;
    let weights: Vec<f64> = (depth <= roundings).then(|| kernel.weights().collect())?;
    let must_be_exact = problem.input().dtype().is_integer()
        && (all_whole(&weights) || uniform_weight(kernel).is_some());
    let terms = with_impulse(&weights, kernel.columns(), residual);
    let mut terms = terms
        .or_else(|| approximate(&weights, kernel.columns(), residual))
        .filter(|_| !must_be_exact)?;
    // Bytes are never far above the image's ordinary level, so terms may cancel where the kernel has a zero.
    if !has_tame_bytes(problem) && !has_footprint(&terms, &weights, kernel.columns()) {
        return None;
    }

    let gains: Vec<f64> = terms.iter().map(|term| l1_norm(&term.column)).collect();
    let positive = |taps: &[f64]| taps.iter().all(|&tap| tap >= 0.0);
    let keeps_sign = !positive(&weights)
        || terms.iter().all(|term| positive(&term.column) && positive(&term.row));
    let accurate =
        !terms.is_empty() && gains.iter().sum::<f64>() * depth <= roundings * kernel.magnitude();
    let narrow = !wide
        && !matches!(problem.input().dtype(), DType::I32 | DType::F64)
        && fits_f32(problem, 1.0, &gains);
    if narrow {
        terms
            .iter_mut()
            .flat_map(|term| [&mut term.column, &mut term.row])
            .for_each(|taps| keep_normal(taps));
    }
    let arithmetic = if narrow { Arithmetic::F32 } else { Arithmetic::F64 };
    let algorithm = Algorithm::LowRank { terms };
    (keeps_sign && accurate).then_some(Recipe {
        algorithm,
        scale: 1.0,
        arithmetic,
        exact: false,
        estimates: Vec::new(),
    })
}
