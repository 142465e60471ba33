use std::fmt;
use std::str::FromStr;

use crate::error::choose;
use crate::{Error, Result};

/// The type of an image's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum DType {
    U8,
    I8,
    U16,
    I16,
    I32,
    F32,
    F64,
}

/// Evaluates an expression with a type name bound to the [`Element`] that a [`DType`] stands for.
///
/// ```
/// use faltung_core::{DType, with_element};
/// assert_eq!(with_element!(DType::I16, T => size_of::<T>()), 2);
/// ```
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@arms $dtype, $T, $body, U8 u8, I8 i8, U16 u16, I16 i16, I32 i32, F32 f32, F64 f64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),+) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $type;
                $body
            })+
        }
    };
}

impl DType {
    /// Every element type.
    pub const ALL: [Self; 7] =
        [Self::U8, Self::I8, Self::U16, Self::I16, Self::I32, Self::F32, Self::F64];

    /// The Rust name of the type, such as `u8`.
    pub fn name(self) -> &'static str {
        with_element!(self, T => T::NAME)
    }

    /// Bytes per element.
    #[inline]
    pub const fn size(self) -> usize {
        with_element!(self, T => size_of::<T>())
    }

    /// Whether the type holds whole numbers only.
    #[inline]
    pub const fn is_integer(self) -> bool {
        !matches!(self, Self::F32 | Self::F64)
    }

    /// The smallest and the largest finite value.
    #[inline]
    pub fn range(self) -> (f64, f64) {
        with_element!(self, T => (T::MIN.to_f64(), T::MAX.to_f64()))
    }

    /// `value` as this type would store it: rounded and saturated.
    pub fn store(self, value: f64) -> f64 {
        with_element!(self, T => T::from_f64(value).to_f64())
    }

    /// Whether storing `value` keeps it.
    pub fn holds(self, value: f64) -> bool {
        self.store(value) == value || value.is_nan() && !self.is_integer()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("type", name, &Self::ALL.map(|dtype| (dtype.name(), dtype)))
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A number that images can be made of: `u8`, `i8`, `u16`, `i16`, `i32`, `f32` or `f64`.
pub trait Element:
    sealed::Sealed + bytemuck::Pod + Default + PartialOrd + fmt::Debug + Send + Sync
{
    /// The run-time tag of this type.
    const DTYPE: DType;
    /// The type's name.
    const NAME: &'static str;

    /// Converts without loss.
    fn to_f64(self) -> f64;

    /// The rounding rule of every result: to nearest with ties to even, saturating. An integer type stores
    /// NaN as 0.
    fn from_f64(value: f64) -> Self;
}

/// Exact up to 2^51, far past where any integer type saturates. The standard method is a call into the C
/// library on baseline x86.
#[inline]
fn round_ties_even(value: f64) -> f64 {
    const ROUNDER: f64 = 1.5 * (1_u64 << 52) as f64;
    value + ROUNDER - ROUNDER
}

macro_rules! elements {
    ($($variant:ident $type:ident $round:expr;)+) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$variant;
            const NAME: &'static str = stringify!($type);

            #[inline]
            fn to_f64(self) -> f64 {
                self.into()
            }

            #[inline]
            fn from_f64(value: f64) -> Self {
                $round(value) as $type
            }
        }
    )+};
}

elements! {
    U8 u8 round_ties_even;
    I8 i8 round_ties_even;
    U16 u16 round_ties_even;
    I16 i16 round_ties_even;
    I32 i32 round_ties_even;
    F32 f32 std::convert::identity;
    F64 f64 std::convert::identity;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_round_to_even_and_saturate() {
        let halves = (-600..600).map(|half| f64::from(half) / 2.0);
        let far = [2147483646.5, 2147483647.5, 3e15, 5e15, 1e300, f64::INFINITY, f64::NAN];
        for value in halves.chain(far).flat_map(|value| [value.next_down(), value, -value]) {
            assert_eq!(i32::from_f64(value), value.round_ties_even() as i32, "{value}");
            assert_eq!(u8::from_f64(value), value.round_ties_even() as u8, "{value}");
        }
    }
}
