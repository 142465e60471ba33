//! Finds the structure in a kernel, whichever way it arrived.

use crate::Kernel;
use crate::kernel::Form;

/// A column and a row whose outer product stands for a kernel.
pub(crate) struct Factors {
    pub column: Vec<f64>,
    pub row: Vec<f64>,
    /// A bound on the L1 distance of the product from the kernel, as a share of the kernel's L1 norm.
    residual: f64,
}

pub(crate) fn l1_norm(taps: &[f64]) -> f64 {
    taps.iter().map(|tap| tap.abs()).sum()
}

pub(crate) fn all_whole(taps: &[f64]) -> bool {
    taps.iter().all(|tap| tap.fract() == 0.0)
}

/// The weight of a kernel whose weights are all equal and not zero.
pub(crate) fn uniform_weight(kernel: &Kernel) -> Option<f64> {
    let all_equal = |weights: &[f64]| weights.iter().all(|&weight| weight == weights[0]);
    let uniform = match &kernel.form {
        Form::Dense(weights) => all_equal(weights),
        Form::Separable { column, row } => all_equal(column) && all_equal(row),
        Form::Uniform(_) => true,
    };
    Some(kernel.weight(0, 0)).filter(|&weight| uniform && weight != 0.0)
}

/// Factors with the kernel's zeros and signs, if any come within `tolerance`. Whole weights get whole factors
/// or none, so that integer results stay exact. A factor that can be symmetric within the tolerance is.
pub(crate) fn factorize(kernel: &Kernel, tolerance: f64) -> Option<Factors> {
    let mut factors = match &kernel.form {
        Form::Dense(weights) => factorize_dense(weights, kernel.columns(), tolerance)?,
        Form::Separable { column, row } => {
            Factors { column: column.to_vec(), row: row.to_vec(), residual: 0.0 }
        }
        Form::Uniform(weight) => Factors {
            column: vec![*weight; kernel.rows()],
            row: vec![1.0; kernel.columns()],
            residual: 0.0,
        },
    };
    balance(&mut factors);
    let Factors { column, row, residual } = &mut factors;
    *residual += symmetrize(row, l1_norm(column), tolerance - *residual);
    *residual += symmetrize(column, l1_norm(row), tolerance - *residual);
    Some(factors)
}

fn factorize_dense(weights: &[f64], columns: usize, tolerance: f64) -> Option<Factors> {
    let largest =
        (0..weights.len()).max_by(|&a, &b| weights[a].abs().total_cmp(&weights[b].abs()))?;
    let (pivot_row, pivot_column) = (largest / columns, largest % columns);
    let row = &weights[pivot_row * columns..][..columns];
    let whole = all_whole(weights) && weights[largest].abs() < 2_f64.powi(53);
    let divisor = if whole { row.iter().copied().fold(0.0, gcd) } else { weights[largest].abs() };
    if divisor == 0.0 {
        return Some(Factors {
            column: vec![0.0; weights.len() / columns],
            row: row.into(),
            residual: 0.0,
        });
    }
    let row: Vec<f64> = row.iter().map(|weight| weight / divisor).collect();
    let column: Vec<f64> =
        weights.chunks(columns).map(|line| line[pivot_column] / row[pivot_column]).collect();

    let norm = l1_norm(weights);
    let allowed = if whole { 0.0 } else { tolerance * norm };
    let mut distance = 0.0;
    for (line, factor) in weights.chunks(columns).zip(&column) {
        for (weight, tap) in line.iter().zip(&row) {
            let product = factor * tap;
            distance += (weight - product).abs();
            if distance > allowed || weight.partial_cmp(&0.0) != product.partial_cmp(&0.0) {
                return None;
            }
        }
    }
    Some(Factors { column, row, residual: distance / norm })
}

/// Replaces each tap by the mean of itself and its mirror image, if that keeps zeros and signs and moves the taps by
/// no more than `tolerance` of their L1 norm. Returns by how much it has moved them.
fn symmetrize(taps: &mut [f64], other_gain: f64, tolerance: f64) -> f64 {
    let pairs = || taps.iter().zip(taps.iter().rev());
    let distance: f64 = pairs().take(taps.len() / 2).map(|(a, b)| (a - b).abs()).sum();
    let share = distance / l1_norm(taps);
    // Whole weights that differ do so by 1 or more, even where their factors are not whole.
    let keeps_whole = distance * other_gain < 0.5;
    let keeps_signs = pairs().all(|(a, b)| a.partial_cmp(&0.0) == b.partial_cmp(&0.0));
    if !(share <= tolerance && keeps_whole && keeps_signs) {
        return 0.0;
    }
    for (tap, mirrored) in (0..taps.len() / 2).zip((0..taps.len()).rev()) {
        taps[tap] = taps[tap].midpoint(taps[mirrored]);
        taps[mirrored] = taps[tap];
    }
    share
}

fn gcd(a: f64, b: f64) -> f64 {
    if b == 0.0 { a.abs() } else { gcd(b, a % b) }
}

/// Gives both passes about the same gain, so that neither overflows or vanishes where the result would not.
fn balance(Factors { column, row, .. }: &mut Factors) {
    let (column_gain, row_gain) = (l1_norm(column), l1_norm(row));
    if column_gain == 0.0 || row_gain == 0.0 {
        column.iter_mut().chain(row).for_each(|tap| *tap = 0.0);
    } else if !(all_whole(column) && all_whole(row)) {
        // A power of two changes no digit, so factors such as 1/2 and 2 stay exact.
        let shift =
            ((row_gain.log2() - column_gain.log2()) / 2.0).round().clamp(-1000.0, 1000.0).exp2();
        column.iter_mut().for_each(|tap| *tap *= shift);
        row.iter_mut().for_each(|tap| *tap /= shift);
    }
}
