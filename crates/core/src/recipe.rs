use std::fmt;
use std::str::FromStr;

use crate::error::choose;
use crate::{Error, Kernel, Result, Term};

/// A family of algorithms. All give the same answer, within the accuracy contract.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Method {
    /// Whichever the planner expects to be fastest.
    #[default]
    Auto,
    /// One product for each tap. It serves any kernel.
    Direct,
    /// One pass along each axis, for an outer product of a column and a row.
    Separable,
    /// Window sums, for a kernel whose weights are all equal.
    Box,
    /// A few separable terms, for a kernel that is nearly their sum.
    LowRank,
    /// Fourier transforms of overlapping tiles.
    Fft,
}

impl Method {
    /// Every method.
    pub const ALL: [Self; 6] =
        [Self::Auto, Self::Direct, Self::Separable, Self::Box, Self::LowRank, Self::Fft];

    /// The name that [`FromStr`] accepts.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Direct => "direct",
            Self::Separable => "separable",
            Self::Box => "box",
            Self::LowRank => "lowrank",
            Self::Fft => "fft",
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("method", name, &Self::ALL.map(|method| (method.name(), method)))
    }
}

/// An algorithm with its taps. A tap of zero must not be multiplied in, lest a NaN spread through it.
#[derive(Debug, Clone, PartialEq)]
pub enum Algorithm {
    /// Each output is one input or `cval`, converted; between equal types it keeps its bits.
    Copy,
    /// A sum over all taps, which are listed row by row.
    #[allow(missing_docs)]
    Direct { taps: Vec<f64> },
    /// Two passes, in either order.
    #[allow(missing_docs)]
    Separable { column: Vec<f64>, row: Vec<f64> },
    /// The sum over the window; the weight is the recipe's `scale`.
    Box,
    /// The sum of separable terms. An infinity may come out of them as NaN.
    #[allow(missing_docs)]
    LowRank { terms: Vec<Term> },
    /// Overlap-save by the rules of [`spectral`](crate::spectral).
    #[allow(missing_docs)]
    Fft { kernel: Kernel },
    /// The same, as a pass down the image and one across it.
    #[allow(missing_docs)]
    SeparableFft { column: Kernel, row: Kernel },
}

/// The narrowest type that can hold the sums within the accuracy contract.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    /// Integer sums, scaled in `f32`. Only [`Algorithm::Box`] is given this.
    I32,
    #[allow(missing_docs)]
    F32,
    #[allow(missing_docs)]
    F64,
}

/// How a problem will be computed: plain data, chosen by [`plan`](crate::planner::plan).
#[derive(Debug, Clone, PartialEq)]
pub struct Recipe {
    /// What is summed.
    pub algorithm: Algorithm,
    /// A factor on each sum, applied before the result is rounded.
    pub scale: f64,
    /// The type of the sums.
    pub arithmetic: Arithmetic,
    /// Whether every partial sum is a whole number that `arithmetic` holds exactly. Then terms can be added
    /// in any order and subtracted again, and the result must not be approximated. For a transform: whether
    /// the sums are whole numbers that it resolves, and must be rounded to before they are scaled.
    pub exact: bool,
    /// The seconds that the back end expected of each method that could serve, fastest first.
    pub estimates: Vec<(Method, f64)>,
}

impl Recipe {
    /// How many `f32` roundings may lie between an input and the result. The contract's 1e-5 is 167 of them;
    /// the rest go to rounding the taps and to the residual of a factorisation.
    pub const ROUNDINGS: usize = 156;

    /// The family of the algorithm.
    pub const fn method(&self) -> Method {
        match self.algorithm {
            Algorithm::Copy | Algorithm::Direct { .. } => Method::Direct,
            Algorithm::Separable { .. } => Method::Separable,
            Algorithm::Box => Method::Box,
            Algorithm::LowRank { .. } => Method::LowRank,
            Algorithm::Fft { .. } | Algorithm::SeparableFft { .. } => Method::Fft,
        }
    }

    /// The seconds that the back end expects this recipe to take.
    pub fn expected_seconds(&self) -> f64 {
        self.estimates.first().map_or(0.0, |&(_, seconds)| seconds)
    }

    /// The error, in levels, that fixed-point weights may add to an 8-bit result before it is rounded, for a
    /// kernel of so many `taps`.
    pub fn byte_tolerance(&self, taps: f64) -> f64 {
        // A little of the contract's 0.05, and of its 0.01 for a mean, is kept for the other errors.
        let (general, mean) = (0.0498, 0.0098);
        if self.exact && self.scale.fract() == 0.0 {
            0.0
        } else if self.scale == 1.0 {
            general
        } else if taps % 2.0 == 1.0 && self.scale == 1.0 / taps {
            // The mean of an odd count of whole numbers is never nearer to a tie than this.
            (0.49 / taps).clamp(mean, general)
        } else {
            mean
        }
    }

    /// The roundings that one pass of the algorithm may spend.
    pub const fn roundings_per_pass(&self) -> usize {
        match self.algorithm {
            Algorithm::Copy | Algorithm::Direct { .. } => Self::ROUNDINGS,
            _ => Self::ROUNDINGS / 2,
        }
    }

    /// How many of a pass's `terms` one running sum may take before it is added to a second-level total.
    pub fn run_length(&self, terms: usize) -> usize {
        // The f64 bound of 1e-13 is 900 roundings.
        let budget =
            self.roundings_per_pass() * if self.arithmetic == Arithmetic::F64 { 5 } else { 1 };
        if self.exact || terms <= budget {
            return terms.max(1);
        }
        let within_budget = |&run: &usize| run + terms.div_ceil(run) <= budget;
        (1..budget).rev().find(within_budget).unwrap_or(terms.isqrt())
    }

    /// Whether one running sum over a pass's `taps`, in this order, keeps the contract. It often does beyond
    /// [`run_length`](Self::run_length), because early partial sums are small and round finely.
    pub fn fits_one_run(&self, taps: &[f64]) -> bool {
        let (mut partial, mut roundings) = (0.0, 0.0);
        for tap in taps.iter().filter(|&&tap| tap != 0.0) {
            partial += tap.abs();
            roundings += partial;
        }
        self.run_length(taps.len()) >= taps.len()
            || roundings <= partial * self.roundings_per_pass() as f64
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.algorithm {
            Algorithm::Copy => return f.write_str("copy"),
            Algorithm::Direct { taps } => {
                write!(f, "direct, {} taps", taps.iter().filter(|&&tap| tap != 0.0).count())?;
            }
            Algorithm::Separable { column, row } => {
                write!(f, "separable, {} + {} taps", column.len(), row.len())?;
            }
            Algorithm::Box => f.write_str("box")?,
            Algorithm::LowRank { terms } => write!(f, "lowrank, {} terms", terms.len())?,
            Algorithm::Fft { .. } => f.write_str("fft")?,
            Algorithm::SeparableFft { .. } => f.write_str("fft, one axis at a time")?,
        }
        let sums = format!("{:?}", self.arithmetic).to_lowercase();
        write!(f, ", {}{sums} sums", if self.exact { "exact " } else { "" })?;
        let estimates: Vec<String> = (self.estimates.iter())
            .map(|(method, seconds)| format!("{method} {:.3} ms", seconds * 1e3))
            .collect();
        write!(f, " (expected: {})", estimates.join(", "))
    }
}
