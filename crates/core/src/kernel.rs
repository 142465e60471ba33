use std::sync::Arc;

use crate::{Pair, Result, require};

/// A table of finite weights. Cloning one is cheap.
///
/// The constructor that made a kernel does not decide how it runs: the planner finds a box or a separable
/// kernel in a dense table too.
#[derive(Debug, Clone, PartialEq)]
pub struct Kernel {
    rows: usize,
    columns: usize,
    pub(crate) form: Form,
}

#[derive(Debug, Clone)]
pub(crate) enum Form {
    Dense(Arc<[f64]>),
    Separable { column: Arc<[f64]>, row: Arc<[f64]> },
    Uniform(f64),
}

impl PartialEq for Form {
    fn eq(&self, other: &Self) -> bool {
        // Caches compare a kernel with its own clones all the time.
        let same = |a: &Arc<[f64]>, b| Arc::ptr_eq(a, b) || a == b;
        match (self, other) {
            (Self::Dense(a), Self::Dense(b)) => same(a, b),
            (Self::Separable { column, row }, Self::Separable { column: a, row: b }) => {
                same(column, a) && same(row, b)
            }
            (Self::Uniform(a), Self::Uniform(b)) => a == b,
            _ => false,
        }
    }
}

impl Kernel {
    /// The most taps along one axis.
    pub const MAX_SIDE: usize = 1 << 20;

    fn from_form(rows: usize, columns: usize, form: Form) -> Result<Self> {
        require!(rows > 0 && columns > 0, "the kernel is empty ({rows}x{columns})");
        require!(
            rows.max(columns) <= Self::MAX_SIDE,
            "the kernel is {rows}x{columns}, and the limit is {} taps a side",
            Self::MAX_SIDE
        );
        let kernel = Self { rows, columns, form };
        require!(
            kernel.magnitude().is_finite(),
            "the kernel's weights must be finite, and so must the sum of their magnitudes"
        );
        Ok(kernel)
    }

    /// Weights given row by row.
    pub fn dense(rows: usize, columns: usize, weights: &[impl Copy + Into<f64>]) -> Result<Self> {
        require!(
            rows.checked_mul(columns) == Some(weights.len()),
            "a {rows}x{columns} kernel cannot be made of {} weights",
            weights.len()
        );
        Self::from_form(rows, columns, Form::Dense(widen(weights)))
    }

    /// The outer product of a column (applied down the image) and a row (applied across it).
    pub fn separable(
        column: &[impl Copy + Into<f64>],
        row: &[impl Copy + Into<f64>],
    ) -> Result<Self> {
        let form = Form::Separable { column: widen(column), row: widen(row) };
        Self::from_form(column.len(), row.len(), form)
    }

    /// The same weight everywhere; a weight of 1 gives window sums.
    pub fn uniform(size: impl Into<Pair<usize>>, weight: f64) -> Result<Self> {
        let Pair { y: rows, x: columns } = size.into();
        Self::from_form(rows, columns, Form::Uniform(weight))
    }

    /// The mean over a window.
    pub fn box_mean(size: impl Into<Pair<usize>>) -> Result<Self> {
        let size = size.into();
        Self::uniform(size, 1.0 / (size.y as f64 * size.x as f64))
    }

    /// A Gaussian of radius `int(4σ + 0.5)` that sums to 1. A σ of 0 leaves its axis alone.
    pub fn gaussian(sigma: impl Into<Pair<f64>>) -> Result<Self> {
        let sigma = sigma.into();
        Self::gaussian_with_radius(sigma, (gaussian_radius(sigma.y), gaussian_radius(sigma.x)))
    }

    /// A Gaussian cut off at `radius` that sums to 1.
    pub fn gaussian_with_radius(
        sigma: impl Into<Pair<f64>>,
        radius: impl Into<Pair<usize>>,
    ) -> Result<Self> {
        Self::gaussian_derivative(sigma, 0, radius)
    }

    /// The weights whose correlation with an image gives derivatives of its blur by
    /// [`gaussian_with_radius`](Self::gaussian_with_radius). The order along each axis is at most 100.
    pub fn gaussian_derivative(
        sigma: impl Into<Pair<f64>>,
        order: impl Into<Pair<usize>>,
        radius: impl Into<Pair<usize>>,
    ) -> Result<Self> {
        let (sigma, order, radius) = (sigma.into(), order.into(), radius.into());
        Self::separable(
            &differentiated(gaussian_taps(sigma.y, radius.y)?, sigma.y, order.y)?,
            &differentiated(gaussian_taps(sigma.x, radius.x)?, sigma.x, order.x)?,
        )
    }

    /// The kernel scaled to sum to 1. Fails where it sums to zero, as a derivative does.
    pub fn normalized(&self) -> Result<Self> {
        let sum = self.sum();
        require!(!self.sums_to_zero(), "the kernel sums to zero, so it cannot be normalised");
        let divided = |weights: &[f64]| weights.iter().map(|weight| weight / sum).collect();
        let form = match &self.form {
            Form::Dense(weights) => Form::Dense(divided(weights)),
            Form::Separable { column, row } => {
                Form::Separable { column: divided(column), row: row.clone() }
            }
            Form::Uniform(weight) => Form::Uniform(weight / sum),
        };
        Self::from_form(self.rows, self.columns, form)
    }

    /// The height.
    pub const fn rows(&self) -> usize {
        self.rows
    }

    /// The width.
    pub const fn columns(&self) -> usize {
        self.columns
    }

    /// The sum of the weights.
    pub fn sum(&self) -> f64 {
        self.sum_of(|weight| weight)
    }

    /// Whether the sum is no more than what rounding the weights to `f32` can leave of zero.
    pub(crate) fn sums_to_zero(&self) -> bool {
        self.sum().abs() <= 1e-7 * self.magnitude()
    }

    /// The sum of the weights' magnitudes.
    pub fn magnitude(&self) -> f64 {
        self.sum_of(f64::abs)
    }

    /// Every weight, row by row.
    pub fn weights(&self) -> impl Iterator<Item = f64> + '_ {
        (0..self.rows).flat_map(move |i| (0..self.columns).map(move |j| self.weight(i, j)))
    }

    /// The weights row by row, if the kernel was made by [`dense`](Self::dense).
    pub fn table(&self) -> Option<&[f64]> {
        if let Form::Dense(weights) = &self.form { Some(weights) } else { None }
    }

    /// The column and the row, if the kernel was made of them.
    pub fn factors(&self) -> Option<(&[f64], &[f64])> {
        if let Form::Separable { column, row } = &self.form { Some((column, row)) } else { None }
    }

    pub(crate) fn weight(&self, i: usize, j: usize) -> f64 {
        match &self.form {
            Form::Dense(weights) => weights[i * self.columns + j],
            Form::Separable { column, row } => column[i] * row[j],
            Form::Uniform(weight) => *weight,
        }
    }

    /// The sum of `term` over all weights, for a `term` that distributes over products.
    fn sum_of(&self, term: fn(f64) -> f64) -> f64 {
        let sum = |weights: &[f64]| weights.iter().map(|&weight| term(weight)).sum::<f64>();
        match &self.form {
            Form::Dense(weights) => sum(weights),
            Form::Separable { column, row } => sum(column) * sum(row),
            Form::Uniform(weight) => term(*weight) * self.rows as f64 * self.columns as f64,
        }
    }

    /// Turned by half a turn.
    pub(crate) fn flipped(&self) -> Self {
        let reversed = |weights: &[f64]| weights.iter().rev().copied().collect();
        let form = match &self.form {
            Form::Dense(weights) => Form::Dense(reversed(weights)),
            Form::Separable { column, row } => {
                Form::Separable { column: reversed(column), row: reversed(row) }
            }
            Form::Uniform(weight) => Form::Uniform(*weight),
        };
        Self { form, ..*self }
    }

    pub(crate) fn transposed(&self) -> Self {
        let form = match &self.form {
            Form::Dense(weights) => Form::Dense(
                (0..weights.len()).map(|k| self.weight(k % self.rows, k / self.rows)).collect(),
            ),
            Form::Separable { column, row } => {
                Form::Separable { column: row.clone(), row: column.clone() }
            }
            Form::Uniform(weight) => Form::Uniform(*weight),
        };
        Self { rows: self.columns, columns: self.rows, form }
    }

    /// The 1x1 kernel that changes nothing.
    pub(crate) const fn identity() -> Self {
        Self { rows: 1, columns: 1, form: Form::Uniform(1.0) }
    }
}

fn widen(weights: &[impl Copy + Into<f64>]) -> Arc<[f64]> {
    weights.iter().map(|&weight| weight.into()).collect()
}

/// The taps of a Gaussian, times the Hermite polynomial that differentiating it `order` times brings out.
fn differentiated(mut taps: Vec<f64>, sigma: f64, order: usize) -> Result<Vec<f64>> {
    require!(order <= 100, "the order {order} exceeds the limit of 100");
    require!(order == 0 || sigma > 0.0, "a Gaussian of sigma 0 has no derivative");
    let radius = (taps.len() / 2) as f64;
    for (i, tap) in taps.iter_mut().enumerate() {
        let (offset, mut lower) = (i as f64 - radius, 0.0);
        for n in 0..order {
            (lower, *tap) = (*tap, (offset * *tap - n as f64 * lower) / (sigma * sigma));
        }
    }
    Ok(taps)
}

pub(crate) fn gaussian_radius(sigma: f64) -> usize {
    (4.0 * sigma + 0.5) as usize
}

pub(crate) fn gaussian_taps(sigma: f64, radius: usize) -> Result<Vec<f64>> {
    require!(
        sigma.is_finite() && sigma >= 0.0,
        "sigma must be finite and not negative, not {sigma}"
    );
    if sigma == 0.0 {
        return Ok(vec![1.0]);
    }
    require!(
        radius < Kernel::MAX_SIDE / 2,
        "a Gaussian of sigma {sigma} and radius {radius} exceeds the limit of {} taps a side",
        Kernel::MAX_SIDE
    );
    let bell = |tap: usize| (-0.5 * (tap.abs_diff(radius) as f64 / sigma).powi(2)).exp();
    let mut taps: Vec<f64> = (0..=2 * radius).map(bell).collect();
    let sum: f64 = taps.iter().sum();
    taps.iter_mut().for_each(|tap| *tap /= sum);
    Ok(taps)
}
