//! What a NaN in the input means.

use std::str::FromStr;

use crate::error::choose;
use crate::{Error, Problem, Result};

/// What to make of a NaN in the input or in `cval`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub enum Nan {
    /// Every output that reads it through a non-zero tap is NaN.
    #[default]
    Propagate,
    /// It is a missing pixel: it is left out, and the remaining weights are scaled up to the kernel's sum. An
    /// output with next to no weight left is NaN.
    Interpolate,
}

impl FromStr for Nan {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose(
            "NaN rule",
            name,
            &[("propagate", Self::Propagate), ("interpolate", Self::Interpolate)],
        )
    }
}

/// [`Nan::Interpolate`] as two ordinary problems on contiguous, interleaved arrays, and a division.
#[derive(Debug, Clone)]
pub struct Interpolation {
    /// Filters the input with each NaN replaced by zero. Both its arrays hold `f32`, or both `f64`.
    pub values: Problem,
    /// Filters a `u8` array that is 0 at each NaN and 1 elsewhere, into the type of `values`.
    pub weights: Problem,
    /// The kernel's sum.
    pub total: f64,
    /// Less remaining weight than this cannot be told from rounding error.
    pub least: f64,
}

impl Interpolation {
    /// One output, from the results of the two problems.
    #[inline]
    pub fn combine(&self, value: f64, weight: f64) -> f64 {
        if weight.abs() < self.least { f64::NAN } else { value * (self.total / weight) }
    }
}
