use std::fmt;
use std::str::FromStr;

use crate::error::choose;
use crate::{Error, Result, require};

/// The constant border that a second pass sees, once a first with these `taps` has run over `cval`.
pub fn cval_after(taps: &[f64], cval: f64) -> f64 {
    taps.iter().filter(|&&tap| tap != 0.0).map(|tap| tap * cval).sum()
}

/// What lies outside the image along one axis, at any distance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Border {
    /// `c c c | 1 2 3 4`, where `c` is the filter's `cval`.
    Constant,
    /// `1 1 1 | 1 2 3 4`
    Nearest,
    /// `3 2 1 | 1 2 3 4`
    Symmetric,
    /// `4 3 2 | 1 2 3 4`
    Reflect101,
    /// `2 3 4 | 1 2 3 4`
    Wrap,
}

impl Border {
    /// Every border.
    pub const ALL: [Self; 5] =
        [Self::Constant, Self::Nearest, Self::Symmetric, Self::Reflect101, Self::Wrap];

    /// The name that [`FromStr`] accepts.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Constant => "constant",
            Self::Nearest => "nearest",
            Self::Symmetric => "symmetric",
            Self::Reflect101 => "reflect101",
            Self::Wrap => "wrap",
        }
    }

    /// This border on an axis of `len` elements.
    pub(crate) fn fold(self, len: usize) -> Fold {
        let len = len as i64;
        let (period, mirror) = match self {
            Self::Constant | Self::Nearest | Self::Wrap => (len, 0),
            Self::Symmetric => (2 * len, 2 * len - 1),
            Self::Reflect101 => (2 * len - 2, 2 * len - 2),
        };
        Fold {
            len,
            constant: self == Self::Constant,
            clamp: self == Self::Nearest,
            period: period.max(1),
            mirror,
        }
    }
}

/// A border reduced to numbers, so that one formula serves them all and a GPU kernel can take any as an
/// argument.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fold {
    /// The length of the axis.
    pub len: i64,
    /// Outside indices have no source.
    pub constant: bool,
    /// Outside indices take the nearer end.
    pub clamp: bool,
    /// Otherwise the pattern repeats at this distance,
    pub period: i64,
    /// and a position `p >= len` within a period stands for `mirror - p`.
    pub mirror: i64,
}

impl Fold {
    /// The index whose value appears at `index`, or `None` where the constant does.
    #[inline]
    pub fn source(&self, index: i64) -> Option<usize> {
        let source = if (0..self.len).contains(&index) {
            index
        } else if self.constant {
            return None;
        } else if self.clamp {
            index.min(self.len - 1).max(0)
        } else {
            // Most borders are within one period, which spares a division.
            let position = match if index < 0 { index + self.period } else { index } {
                near if (0..self.period).contains(&near) => near,
                _ if index > 0 && index - self.period < self.period => index - self.period,
                _ => index.rem_euclid(self.period),
            };
            if position < self.len { position } else { self.mirror - position }
        };
        Some(source as usize)
    }
}

impl fmt::Display for Border {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Border {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        require!(
            !["reflect", "mirror"].iter().any(|word| word.eq_ignore_ascii_case(name)),
            "the border {name:?} means different things in different libraries: use \"symmetric\" \
             (3 2 1 | 1 2 3 4, SciPy's reflect) or \"reflect101\" (4 3 2 | 1 2 3 4, SciPy's mirror, \
             NumPy's and PyTorch's reflect)"
        );
        choose("border", name, &Self::ALL.map(|border| (border.name(), border)))
    }
}
