//! Chooses a [`Recipe`]. Planning is pure: it runs nothing and touches no device.

mod low_rank;
mod transforms;

pub use low_rank::Term;

use crate::analysis::{all_whole, factorize, l1_norm, uniform_weight};
use crate::{Algorithm, Arithmetic, DType, Error, Method, Problem, Recipe, Result, require};

/// What a back end tells the planner.
pub trait Costs {
    /// The seconds that `candidate` would take: infinitely many if this back end cannot run it.
    fn seconds(&self, problem: &Problem, candidate: &Recipe) -> f64;

    /// Whether its transforms find the outputs that read a NaN by counting, in a type that must resolve the count.
    fn counts_missing(&self) -> bool {
        true
    }
}

/// The most taps that a method takes without using the kernel's structure.
pub const MAX_DIRECT_TAPS: usize = 1 << 26;
/// Past this many taps, the direct method is not worth pricing against one that uses the kernel's structure.
const COMPETITIVE_DIRECT_TAPS: usize = 256;
/// A factorisation's share of the error budget; the first admits weights that were rounded to `f32`.
const F32_RESIDUAL: f64 = 3e-7;
const F64_RESIDUAL: f64 = 1e-14;
/// Below these many taps, no transform and no sum of terms is worth pricing.
const COMPETITIVE_FFT_TAPS: usize = 64;
/// Taps side by side share no loads, so a kernel of one or two rows loses to a transform sooner.
const COMPETITIVE_FFT_ROW_TAPS: usize = 20;
const COMPETITIVE_LOW_RANK_TAPS: usize = 49;

/// The cheapest recipe that keeps the accuracy contract, among those of the method that was asked for.
pub fn plan(problem: &Problem, costs: &impl Costs) -> Result<Recipe> {
    let mut priced: Vec<(f64, Recipe)> = (candidates(problem, costs)?.into_iter())
        .map(|candidate| (costs.seconds(problem, &candidate), candidate))
        .filter(|(seconds, _)| seconds.is_finite())
        .collect();
    require!(
        !priced.is_empty(),
        "the method \"{}\" cannot serve this {}x{} kernel on this device",
        problem.method(),
        problem.y().taps,
        problem.x().taps
    );
    priced.sort_by(|a, b| a.0.total_cmp(&b.0));
    let estimates = priced.iter().map(|(seconds, recipe)| (recipe.method(), *seconds)).collect();
    Ok(Recipe { estimates, ..priced.swap_remove(0).1 })
}

/// At least one recipe.
fn candidates(problem: &Problem, costs: &impl Costs) -> Result<Vec<Recipe>> {
    let (kernel, method) = (problem.kernel(), problem.method());
    let (rows, columns) = (kernel.rows(), kernel.columns());
    let taps = rows.saturating_mul(columns);
    let uniform = uniform_weight(kernel);
    if taps == 1 && uniform == Some(1.0) {
        return Ok(vec![recipe(problem, Algorithm::Copy, 1.0)]);
    }
    // Summing whole numbers first and scaling once is what rounds an integer mean correctly.
    let unit_taps = uniform.filter(|_| problem.input().dtype().is_integer());
    let wanted = |candidate| method == Method::Auto || method == candidate;

    let mut found = Vec::new();
    if let Some(weight) = uniform.filter(|_| wanted(Method::Box)) {
        found.push(recipe(problem, Algorithm::Box, weight));
    }
    let factorized = separable(problem, unit_taps);
    let worth =
        |candidate, least_taps| method == candidate || method == Method::Auto && taps >= least_taps;
    if worth(Method::Fft, if rows <= 2 { COMPETITIVE_FFT_ROW_TAPS } else { COMPETITIVE_FFT_TAPS }) {
        let counts = costs.counts_missing();
        found.extend(transforms::recipes(problem, unit_taps, factorized.as_ref(), counts));
    }
    if worth(Method::LowRank, COMPETITIVE_LOW_RANK_TAPS)
        && (method != Method::Auto || factorized.is_none())
    {
        found.extend(low_rank::recipe(problem));
    }
    let competitive =
        method == Method::Direct || factorized.is_none() || taps <= COMPETITIVE_DIRECT_TAPS;
    found.extend(factorized.filter(|_| wanted(Method::Separable)));
    if wanted(Method::Direct) && competitive && taps <= MAX_DIRECT_TAPS {
        let taps = unit_taps.map_or_else(|| kernel.weights().collect(), |_| vec![1.0; taps]);
        found.push(recipe(problem, Algorithm::Direct { taps }, unit_taps.unwrap_or(1.0)));
    }
    if found.is_empty() {
        let need = match method {
            Method::Box => "its weights must all be equal and not zero",
            Method::Separable => "it must be the outer product of a column and a row",
            Method::LowRank => {
                "no sum of up to four outer products has its zeros and keeps the accuracy contract"
            }
            Method::Fft => {
                "it is all zeros, too large, or its whole weights could not give exact results"
            }
            Method::Auto | Method::Direct => "it has more than 2^26 taps",
        };
        return Err(Error::Invalid(format!(
            "the method \"{method}\" cannot serve this {rows}x{columns} kernel: {need}"
        )));
    }
    Ok(found)
}

fn separable(problem: &Problem, unit_taps: Option<f64>) -> Option<Recipe> {
    let kernel = problem.kernel();
    if let Some(weight) = unit_taps {
        let (column, row) = (vec![1.0; kernel.rows()], vec![1.0; kernel.columns()]);
        return Some(recipe(problem, Algorithm::Separable { column, row }, weight));
    }
    let factors =
        factorize(kernel, if needs_f64_bound(problem) { F64_RESIDUAL } else { F32_RESIDUAL })?;
    let algorithm = Algorithm::Separable { column: factors.column, row: factors.row };
    Some(recipe(problem, algorithm, 1.0))
}

/// Whether the scale, the gain of each pass and `cval` are so far inside the range of `f32` that products with
/// ordinary data are normal numbers too.
fn fits_f32(problem: &Problem, scale: f64, gains: &[f64]) -> bool {
    let moderate = |value: &f64| *value == 0.0 || (1e-18..1e18).contains(&value.abs());
    let cval = problem.cval();
    gains.iter().chain([&scale]).all(moderate)
        && (!cval.is_finite() || cval == 0.0 || (cval as f32).is_normal())
}

fn needs_f64_bound(problem: &Problem) -> bool {
    matches!(problem.output().dtype(), DType::I32 | DType::F64)
}

/// Completes a copy, a direct sum, two passes or a box with the narrowest arithmetic that keeps the contract.
fn recipe(problem: &Problem, algorithm: Algorithm, scale: f64) -> Recipe {
    let (rows, columns) = (problem.y().taps, problem.x().taps);
    let (passes, longest_pass): (&[&[f64]], usize) = match &algorithm {
        Algorithm::Direct { taps } => (&[taps], taps.len()),
        Algorithm::Separable { column, row } => (&[column, row], rows.max(columns)),
        _ => (&[], rows.max(columns)),
    };
    let is_box = algorithm == Algorithm::Box;
    let mut gains = [if is_box { rows as f64 * columns as f64 } else { 1.0 }, 1.0];
    gains.iter_mut().zip(passes).for_each(|(gain, taps)| *gain = l1_norm(taps));
    let gain = gains[0] * gains[1];
    let whole_sums = (problem.whole_input_bound())
        .filter(|_| passes.iter().all(|taps| all_whole(taps)))
        .map(|input| input * gain.max(1.0));
    let scaled_in_f32 = fits_f32(problem, scale, &gains) && !needs_f64_bound(problem);

    let mut recipe = Recipe {
        algorithm,
        scale,
        arithmetic: Arithmetic::F64,
        exact: false,
        estimates: Vec::new(),
    };
    if let Some(bound) = whole_sums {
        recipe.exact = bound <= 2_f64.powi(53);
        if bound <= 2_f64.powi(24) && (scaled_in_f32 || scale == 1.0) {
            recipe.arithmetic = Arithmetic::F32;
        } else if is_box && bound < 2_f64.powi(31) && scaled_in_f32 {
            recipe.arithmetic = Arithmetic::I32;
        }
    } else {
        let input = problem.input().dtype();
        let integer_mean = input.is_integer() && (is_box || scale != 1.0);
        let two_level_roundings = 2 * (longest_pass.isqrt() + 1);
        if scaled_in_f32
            && !matches!(input, DType::I32 | DType::F64)
            && !integer_mean
            && two_level_roundings <= recipe.roundings_per_pass()
        {
            recipe.arithmetic = Arithmetic::F32;
        }
    }
    match (recipe.arithmetic, &mut recipe.algorithm) {
        (Arithmetic::F32, Algorithm::Direct { taps }) => keep_normal(taps),
        (Arithmetic::F32, Algorithm::Separable { column, row }) => {
            [column, row].into_iter().for_each(|taps| keep_normal(taps))
        }
        _ => {}
    }
    recipe
}

/// Raises taps that `f32` would flush or slow down on, so that they still pass a NaN or an infinity on.
fn keep_normal(taps: &mut [f64]) {
    for tap in taps.iter_mut().filter(|tap| **tap != 0.0) {
        *tap = tap.abs().max(1e-30).copysign(*tap);
    }
}
