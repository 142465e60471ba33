//! How a transform keeps the accuracy contract. Every back end that has one follows these rules.
//!
//! A transform spreads the rounding error of the largest value in a tile over all its outputs, and a NaN
//! everywhere. So a tile is computed in *rounds*, with the kernel scaled to `Σ|w| = 1`:
//!
//! 1. The first round transforms all finite values and reads the others as zero.
//! 2. [`Guard::noise`] bounds its error. Outputs that read a value above [`Guard::limit`] can afford that. If the
//!    image's ordinary level is above the limit too, all outputs can, and the tile is done.
//! 3. Otherwise the next round reads the values above the limit as zero. Where its result is within the sum of
//!    both rounds' noise of the stored one, it replaces it: nothing large was read there, or too little to
//!    matter. Then step 2 is repeated. Each limit is well below the last, so the rounds end.
//! 4. If there were values that are not finite, a round over their mask and the kernel's non-zero pattern counts
//!    how many each output reads. One over the signs of the infinities and of the taps finds the outputs in which
//!    all agree; the others become NaN.

use crate::{Arithmetic, DType, Kernel, Problem, Recipe};

/// The ordinary level is at least this many times the median non-zero magnitude, or else the largest one.
pub const LEVEL_OVER_MEDIAN: f64 = 100.0;

/// The error of a convolution by transforms, in units of the type's rounding error: the echo of the largest value,
/// and the worst of the hiss that grows with the root mean square. Both allow for bright lines and edges, whose
/// errors do not spread evenly but gather in their own rows and columns.
pub const PEAK_ROUNDINGS: f64 = 10.0;
#[allow(missing_docs)]
pub const HISS_ROUNDINGS: f64 = 44.0;
/// The error of a tile that is all at its largest value, which no structure exceeds.
pub const WORST_ROUNDINGS: f64 = 27.0;

/// The square of the standard deviations by which a sample must show where the median lies.
pub const MEDIAN_MARGIN: usize = 36;

/// An output that is wrongly replaced is off by twice the old round's noise and once the new round's.
const NOISE_PER_ERROR: f64 = 2.4;

/// The largest relative error of one rounding.
pub const fn rounding(arithmetic: Arithmetic) -> f64 {
    match arithmetic {
        Arithmetic::F64 => f64::EPSILON / 2.0,
        Arithmetic::I32 | Arithmetic::F32 => f32::EPSILON as f64 / 2.0,
    }
}

/// Whether a transform resolves whole numbers up to `bound`, so that rounding recovers them.
pub(crate) fn resolves(arithmetic: Arithmetic, bound: f64) -> bool {
    bound * rounding(arithmetic) * WORST_ROUNDINGS < 0.45
}

/// Whether `above` of `count` sampled magnitudes, all finite and not zero, show that the median is above the
/// threshold too.
pub fn median_is_above(above: usize, count: usize) -> bool {
    let lead = (2 * above).saturating_sub(count);
    lead > 0 && lead * lead >= MEDIAN_MARGIN * count
}

/// Whether the first round is always enough, whatever the input holds.
pub fn is_tame(problem: &Problem, recipe: &Recipe) -> bool {
    recipe.exact || has_tame_bytes(problem)
}

/// Whether all that is read is so close to the ordinary level that any output can afford its rounding errors.
pub(crate) fn has_tame_bytes(problem: &Problem) -> bool {
    // The median of a non-zero integer image is at least 1, which puts 8-bit values close to its level.
    let cval_allowed = if problem.output().dtype().size() == 1 { 255.0 } else { 0.0 };
    problem.input().dtype().size() == 1 && problem.cval().abs() <= cval_allowed
}

/// The rules for one pass of one recipe.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Guard {
    /// See [`is_tame`].
    pub tame: bool,
    /// The rounding error of the transform's type.
    pub rounding: f64,
    /// The kernel's L2 norm over its L1 norm: how much of the forward transform's error gets through.
    pub leak: f64,
    /// The [`limit`](Self::limit) for a unit of noise.
    pub limit_per_noise: f64,
}

impl Guard {
    /// The guard for a pass with `kernel`, which is one of `passes` that share the error budget.
    pub fn new(problem: &Problem, recipe: &Recipe, kernel: &Kernel, passes: usize) -> Self {
        let wide = matches!(problem.output().dtype(), DType::I32 | DType::F64);
        let (magnitude, tolerance) = (kernel.magnitude(), if wide { 1e-13 } else { 1e-5 });
        Self {
            tame: is_tame(problem, recipe),
            rounding: rounding(recipe.arithmetic),
            leak: kernel.weights().map(|weight| (weight / magnitude).powi(2)).sum::<f64>().sqrt(),
            limit_per_noise: NOISE_PER_ERROR * passes as f64 / tolerance,
        }
    }

    /// A bound on a round's error, from the largest and the mean magnitude of what went in and of all that came
    /// out, the wrapped-around margin included.
    pub fn noise(&self, input: (f64, f64), output: (f64, f64)) -> f64 {
        let roundings = |(peak, mean): (f64, f64)| {
            PEAK_ROUNDINGS * peak + HISS_ROUNDINGS * peak.sqrt() * mean.sqrt()
        };
        let expected = roundings(output).max(self.leak * roundings(input));
        self.rounding * expected.min(WORST_ROUNDINGS * input.0)
    }

    /// The magnitude that an output must read, or itself have, or the ordinary level must reach, for `noise` to be
    /// within the contract. It is at most 0.8 of the round's largest input.
    pub fn limit(&self, noise: f64) -> f64 {
        noise * self.limit_per_noise
    }
}
