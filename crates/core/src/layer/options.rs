//! The named choices of a layer.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};

use crate::error::choose;
use crate::{Error, Result};

/// Declares an enum whose variants parse from, and print as, their names.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident $what:literal { $($(#[$about:meta])* $variant:ident $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
        pub enum $name {
            $($(#[$about])* $variant,)+
        }

        impl $name {
            /// Every choice.
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self> {
                choose($what, name, &[$(($text, Self::$variant)),+])
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $text),+ })
            }
        }
    };
}

named! {
    /// What is applied to each sum, after the bias. A NaN stays one.
    Activation "activation" {
        /// Nothing.
        #[default]
        None "none",
        /// `max(x, 0)`.
        Relu "relu",
        /// `x`, or [`LEAK`](Self::LEAK) times that below zero.
        LeakyRelu "leaky_relu",
        /// `1 / (1 + exp(-x))`.
        Sigmoid "sigmoid",
        /// `x · sigmoid(x)`.
        Silu "silu",
        /// `x · Φ(x)`, with the exact normal distribution.
        Gelu "gelu",
        /// A softmax over each sample's whole output.
        Softmax "softmax",
        /// A softmax over each pixel's channels.
        SoftmaxChannels "softmax_channels",
    }
}

impl Activation {
    /// The slope of [`LeakyRelu`](Self::LeakyRelu) below zero, as in PyTorch.
    pub const LEAK: f32 = 0.01;

    /// The `P` of `erfc(z) = t · exp(P(t) - z²)` with `t = 1 / (1 + z / 2)`, lowest power first. It is the fit of
    /// Numerical Recipes, good to a relative 1.2e-7, from which the back ends get [`Gelu`](Self::Gelu).
    #[doc(hidden)]
    pub const ERFC: [f32; 10] = [
        -1.265_512_2,
        1.000_023_7,
        0.374_091_96,
        0.096_784_18,
        -0.186_288_06,
        0.278_868_07,
        -1.135_204,
        1.488_515_9,
        -0.822_152_23,
        0.170_872_77,
    ];

    /// Whether an output depends on other sums than its own. Those are kept in `f32` until the softmax is taken.
    pub const fn is_softmax(self) -> bool {
        matches!(self, Self::Softmax | Self::SoftmaxChannels)
    }
}

named! {
    /// The order of a contiguous tensor's dimensions.
    Format "layout" {
        /// Batch, channel, row, column.
        #[default]
        Nchw "nchw",
        /// Batch, row, column, channel.
        Nhwc "nhwc",
    }
}

impl Format {
    /// A shape in this order, from batch, channels, height and width.
    pub const fn arrange(self, [n, c, h, w]: [usize; 4]) -> [usize; 4] {
        match self {
            Self::Nchw => [n, c, h, w],
            Self::Nhwc => [n, h, w, c],
        }
    }

    /// The inverse of [`arrange`](Self::arrange).
    pub const fn to_nchw(self, shape: [usize; 4]) -> [usize; 4] {
        match self {
            Self::Nchw => shape,
            Self::Nhwc => [shape[0], shape[3], shape[1], shape[2]],
        }
    }

    /// The elements from one sample, channel, row and column to the next, for a shape given in that order.
    pub const fn strides(self, [_, c, h, w]: [usize; 4]) -> [usize; 4] {
        match self {
            Self::Nchw => [c * h * w, h * w, w, 1],
            Self::Nhwc => [c * h * w, 1, w * c, c],
        }
    }
}

named! {
    /// How exactly `f32` values are multiplied.
    Precision "precision" {
        /// A relative L2 error under 1e-5.
        #[default]
        Full "full",
        /// A device may round the factors to 11 significant bits.
        Tf32 "tf32",
    }
}

named! {
    /// The type of a layer's weights, input and output. Sums are always `f32`.
    #[allow(missing_docs)]
    Real "type" {
        #[default]
        F32 "f32",
        F16 "f16",
        Bf16 "bf16",
    }
}

impl Real {
    /// The bytes of one value.
    pub const fn size(self) -> usize {
        if matches!(self, Self::F32) { 4 } else { 2 }
    }
}

mod sealed {
    pub trait Sealed {}
}

/// `f32`, [`f16`](struct@f16) or [`bf16`].
pub trait Value: sealed::Sealed + bytemuck::Pod + Into<f32> + Send + Sync {
    /// The type's name at run time.
    const REAL: Real;

    /// Rounds to nearest.
    fn from_f32(value: f32) -> Self;
}

macro_rules! values {
    ($($rust:ty: $real:ident, $round:expr;)+) => {$(
        impl sealed::Sealed for $rust {}

        impl Value for $rust {
            const REAL: Real = Real::$real;

            #[inline]
            fn from_f32(value: f32) -> Self {
                $round(value)
            }
        }
    )+};
}

values! {
    f32: F32, std::convert::identity;
    f16: F16, f16::from_f32;
    bf16: Bf16, bf16::from_f32;
}
