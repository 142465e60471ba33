//! The filters that are known by name, beyond the two blurs.

use std::str::FromStr;

use crate::error::choose;
use crate::kernel::{gaussian_radius, gaussian_taps};
use crate::planner::MAX_DIRECT_TAPS;
use crate::{Error, Filter, Kernel, Pair, Result, require};

/// One of an image's two axes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Direction {
    /// Down the image.
    Y,
    /// Across the image.
    X,
}

impl FromStr for Direction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("direction", name, &[("x", Self::X), ("y", Self::Y)])
    }
}

fn tabulate(rows: usize, columns: usize, weight: impl Fn(usize, usize) -> f64) -> Result<Kernel> {
    require!(
        rows.saturating_mul(columns) <= MAX_DIRECT_TAPS,
        "the kernel would be {rows}x{columns}, and the limit is 2^26 taps"
    );
    let weights: Vec<f64> = (0..rows * columns).map(|k| weight(k / columns, k % columns)).collect();
    Kernel::dense(rows, columns, &weights)
}

fn bell(sigma: f64) -> Result<Vec<f64>> {
    gaussian_taps(sigma, gaussian_radius(sigma))
}

impl Kernel {
    /// Sharpening: the image plus `amount` times its difference from a Gaussian blur. It sums to 1.
    pub fn unsharp(sigma: impl Into<Pair<f64>>, amount: f64) -> Result<Self> {
        require!(amount.is_finite(), "the amount must be finite, not {amount}");
        let sigma = sigma.into();
        let (column, row) = (bell(sigma.y)?, bell(sigma.x)?);
        tabulate(column.len(), row.len(), |i, j| {
            let is_centre = (i, j) == (column.len() / 2, row.len() / 2);
            f64::from(is_centre) * (1.0 + amount) - amount * column[i] * row[j]
        })
    }

    /// `-1 0 1` along a direction and `1 2 1` across it, so a slope of 1 gives 8.
    pub fn sobel(direction: Direction) -> Self {
        let (slope, smooth) = ([-1, 0, 1], [1, 2, 1]);
        match direction {
            Direction::Y => Self::separable(&slope, &smooth),
            Direction::X => Self::separable(&smooth, &slope),
        }
        .expect("the weights are finite")
    }

    /// The sum of the four neighbours, less four times the pixel.
    pub fn laplace() -> Self {
        Self::dense(3, 3, &[0, 1, 0, 1, -4, 1, 0, 1, 0]).expect("the weights are finite")
    }

    /// The Laplacian of a Gaussian of radius `int(4σ + 0.5)`, which is negative on a bright blob.
    ///
    /// Cutting it off would leave a response to flat areas, so each second derivative is taken about the
    /// taps' own variance, and sums to zero.
    pub fn laplacian_of_gaussian(sigma: impl Into<Pair<f64>>) -> Result<Self> {
        let factors = |sigma: f64| {
            let smooth = bell(sigma)?;
            require!(smooth.len() > 1, "a derivative needs a sigma of at least 0.125, not {sigma}");
            let square = |tap: usize| (tap.abs_diff(smooth.len() / 2) as f64).powi(2);
            let taps = || smooth.iter().enumerate();
            let variance: f64 = taps().map(|(tap, weight)| square(tap) * weight).sum();
            let curve =
                taps().map(|(tap, weight)| weight * (square(tap) - variance) / sigma.powi(4));
            Ok((curve.collect::<Vec<_>>(), smooth))
        };
        let sigma = sigma.into();
        let ((curve_y, smooth_y), (curve_x, smooth_x)) = (factors(sigma.y)?, factors(sigma.x)?);
        tabulate(smooth_y.len(), smooth_x.len(), |i, j| {
            curve_y[i] * smooth_x[j] + smooth_y[i] * curve_x[j]
        })
    }

    /// The mean over the pixels whose centres are at most `radius` away: the blur of a lens out of focus.
    pub fn disk(radius: f64) -> Result<Self> {
        require!(
            radius.is_finite() && radius >= 0.0,
            "the radius must be finite and not negative, not {radius}"
        );
        let reach = radius as usize;
        let side = reach.saturating_mul(2).saturating_add(1);
        let square = |tap: usize| tap.abs_diff(reach).pow(2);
        let inside = |i, j| f64::from((square(i) + square(j)) as f64 <= radius * radius);
        tabulate(side, side, inside)?.normalized()
    }
}

impl Filter {
    /// Sharpening; see [`Kernel::unsharp`].
    pub fn unsharp(sigma: impl Into<Pair<f64>>, amount: f64) -> Result<Self> {
        Kernel::unsharp(sigma, amount).map(Self::correlate)
    }

    /// A [derivative](Self::derivative) along one direction; see [`Kernel::sobel`].
    pub fn sobel(direction: Direction) -> Self {
        Self::derivative(Kernel::sobel(direction))
    }

    /// A [derivative](Self::derivative); see [`Kernel::laplace`].
    pub fn laplace() -> Self {
        Self::derivative(Kernel::laplace())
    }

    /// A [derivative](Self::derivative); see [`Kernel::laplacian_of_gaussian`].
    pub fn laplacian_of_gaussian(sigma: impl Into<Pair<f64>>) -> Result<Self> {
        Kernel::laplacian_of_gaussian(sigma).map(Self::derivative)
    }

    /// The mean over a disk; see [`Kernel::disk`].
    pub fn disk(radius: f64) -> Result<Self> {
        Kernel::disk(radius).map(Self::correlate)
    }
}
