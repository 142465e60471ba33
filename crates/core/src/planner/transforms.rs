//! The recipes that use Fourier transforms.

use super::{MAX_DIRECT_TAPS, fits_f32, needs_f64_bound};
use crate::{Algorithm, Arithmetic, DType, Kernel, Problem, Recipe, spectral};

/// A two-dimensional transform, and one-dimensional ones where the kernel has factors.
pub(super) fn recipes(
    problem: &Problem,
    unit_taps: Option<f64>,
    factorized: Option<&Recipe>,
    counts_missing: bool,
) -> Vec<Recipe> {
    let (rows, columns) = (problem.y().taps, problem.x().taps);
    let complete = |algorithm, whole: bool, gain: f64, longest_pass: usize| {
        let scale = unit_taps.unwrap_or(1.0);
        let whole_sums = problem.whole_input_bound().filter(|_| whole).map(|input| input * gain);
        let input = problem.input().dtype();
        let counts = counts_missing && !(input.is_integer() && problem.cval().is_finite());
        let bound = whole_sums.unwrap_or(if counts { longest_pass as f64 } else { 0.0 });
        let narrow = !matches!(input, DType::I32 | DType::F64)
            && (unit_taps.is_none() || whole_sums.is_some());
        let f32_serves = narrow && fits_f32(problem, scale, &[gain]) && !needs_f64_bound(problem);
        let arithmetic = [Arithmetic::F32, Arithmetic::F64]
            .into_iter()
            .skip(usize::from(!f32_serves))
            .find(|&arithmetic| gain > 0.0 && spectral::resolves(arithmetic, bound))?;
        Some(Recipe {
            algorithm,
            scale,
            arithmetic,
            exact: whole_sums.is_some(),
            estimates: Vec::new(),
        })
    };

    let mut found = Vec::new();
    let whole_factors = factorized.is_some_and(|recipe| recipe.exact);
    if let Some(Recipe { algorithm: Algorithm::Separable { column, row }, .. }) = factorized
        && rows.min(columns) > 1
        && let (Ok(down), Ok(across)) =
            (Kernel::dense(rows, 1, column), Kernel::dense(1, columns, row))
    {
        let gain = down.magnitude() * across.magnitude();
        let algorithm = Algorithm::SeparableFft { column: down, row: across };
        found.extend(complete(algorithm, whole_factors, gain, rows.max(columns)));
    }
    let kernel = unit_taps
        .map_or_else(|| Ok(problem.kernel().clone()), |_| Kernel::uniform((rows, columns), 1.0));
    if let Some(kernel) = kernel.ok().filter(|_| rows * columns <= MAX_DIRECT_TAPS) {
        let whole = whole_factors || kernel.weights().all(|weight| weight.fract() == 0.0);
        let gain = kernel.magnitude();
        found.extend(complete(Algorithm::Fft { kernel }, whole, gain, rows * columns));
    }
    found
}
