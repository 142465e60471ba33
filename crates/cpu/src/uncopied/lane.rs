//! The types of the sums, and the ways into and out of them.

use faltung_core::{DType, Element};
use fearless_simd::prelude::*;

use crate::boxed::Divisor;
use crate::convert::{Pixel, ROUNDER_F32, ROUNDER_F64};
use crate::sweep::{Float, one_nan};
use crate::vector::{load, pin, recast};

/// Expands `$with` for the type `$dtype`, which is one of those that go with sums of `F`.
macro_rules! for_type {
    ($dtype:expr, $with:ident) => {
        if const { size_of::<F>() == size_of::<u16>() } {
            $with!(u8)
        } else if const { F::IS_WHOLE } {
            $with!(F)
        } else if const { size_of::<F>() == size_of::<f64>() } {
            if $dtype == DType::I32 { $with!(i32) } else { $with!(F) }
        } else {
            match $dtype {
                DType::U8 => $with!(u8),
                DType::I8 => $with!(i8),
                DType::U16 => $with!(u16),
                DType::I16 => $with!(i16),
                _ => $with!(F),
            }
        }
    };
}
pub(super) use for_type;

/// What becomes of a pass's sums.
#[derive(Debug, Clone, Copy)]
pub(super) struct Finish {
    pub dtype: DType,
    pub scale: f64,
    /// The same scale, for sums of `u16`.
    pub divisor: Divisor,
    /// Whether they need no care: integers fit once they are scaled, and floats may be any NaN.
    pub is_tame: bool,
}

/// `f32` or `f64`; or for small boxes, whose weights are all 1, `u16` on bytes and `i32` on itself.
pub(crate) trait Lane: Pixel {
    type Vector<S: Simd>: SimdBase<S, Element = Self>;
    const IS_WHOLE: bool = !matches!(Self::DTYPE, DType::F32 | DType::F64);

    fn add<S: Simd>(values: Self::Vector<S>, weight: Self, sum: Self::Vector<S>)
    -> Self::Vector<S>;

    /// A vector that starts with the `sums` as elements of `U`. Only `TAME` integers still lack their `scale`.
    fn round<S: Simd, U: Pixel, const TAME: bool>(
        sums: Self::Vector<S>,
        scale: (f64, Divisor),
    ) -> S::u8s;
}

impl<F: Float> Lane for F {
    type Vector<S: Simd> = F::Native<S>;

    #[inline(always)]
    fn add<S: Simd>(values: F::Native<S>, weight: F, sum: F::Native<S>) -> F::Native<S> {
        values.mul_add(F::Native::<S>::splat(sum.token(), weight), sum)
    }

    #[inline(always)]
    fn round<S: Simd, U: Pixel, const TAME: bool>(
        mut sums: F::Native<S>,
        (scale, _): (f64, Divisor),
    ) -> S::u8s {
        if U::DTYPE == F::DTYPE {
            return recast(if TAME { sums } else { one_nan::<S, F>(sums) });
        }
        if TAME {
            let rounder = if F::DTYPE == DType::F32 { ROUNDER_F32.into() } else { ROUNDER_F64 };
            let scale = F::Native::<S>::splat(sums.token(), F::from_f64(scale));
            sums = sums.mul_add(scale, F::Native::<S>::splat(sums.token(), F::from_f64(rounder)));
            if F::DTYPE == DType::F64 {
                let halves: S::i32s = recast(sums);
                return recast(halves.unzip_low(halves));
            }
        }
        let mut bytes = S::u8s::splat(sums.token(), 0);
        for (lane, sum) in sums.as_slice().iter().enumerate() {
            let rounded = match F::DTYPE {
                DType::F32 if TAME => U::from_low_bits((sum.to_f64() as f32).to_bits().into()),
                DType::F32 => U::round_f32(sum.to_f64() as f32),
                _ => U::round_f64(sum.to_f64()),
            };
            // SAFETY: an element is no larger than a lane, so they all fit.
            unsafe {
                bytes.as_mut_slice().as_mut_ptr().cast::<U>().add(lane).write_unaligned(rounded)
            };
        }
        bytes
    }
}

impl Lane for u16 {
    type Vector<S: Simd> = S::u16s;

    #[inline(always)]
    fn add<S: Simd>(values: S::u16s, _: Self, sum: S::u16s) -> S::u16s {
        sum + values
    }

    #[inline(always)]
    fn round<S: Simd, U: Pixel, const TAME: bool>(
        sums: S::u16s,
        (_, divisor): (f64, Divisor),
    ) -> S::u8s {
        let means = divisor.divide::<S>(sums);
        means.narrow(means)
    }
}

impl Lane for i32 {
    type Vector<S: Simd> = S::i32s;

    #[inline(always)]
    fn add<S: Simd>(values: S::i32s, _: Self, sum: S::i32s) -> S::i32s {
        sum + values
    }

    /// To the same bits as tame sums of `f64`.
    #[inline(always)]
    fn round<S: Simd, U: Pixel, const TAME: bool>(
        sums: S::i32s,
        (scale, _): (f64, Divisor),
    ) -> S::u8s {
        let (simd, mut halves) = (sums.token(), [sums; 2]);
        for (half, rounded) in halves.iter_mut().enumerate() {
            let from = sums.as_slice()[half * S::f64s::LEN..].as_ptr().cast();
            // SAFETY: half of the sums are as many as a vector of `f64` has lanes.
            let wide = unsafe { widened::<S, i32, f64>(simd, from) };
            *rounded = recast(pin(wide.mul_add(scale, ROUNDER_F64)));
        }
        recast(halves[0].unzip_low(halves[1]))
    }
}

/// A vector of `F` from as many elements of `T`.
#[inline(always)]
pub(crate) unsafe fn widened<S: Simd, T: Element, F: Lane>(
    simd: S,
    from: *const u8,
) -> F::Vector<S> {
    let mut values = F::Vector::<S>::splat(simd, F::default());
    // SAFETY: the promise of the pass's `run`.
    unsafe {
        if T::DTYPE == F::DTYPE {
            return load(simd, from);
        }
        for (lane, value) in values.as_mut_slice().iter_mut().enumerate() {
            *value = match F::DTYPE {
                DType::U16 => F::from_low_bits(from.add(lane).read().into()),
                _ => F::from_f64(from.cast::<T>().add(lane).read_unaligned().to_f64()),
            };
        }
    }
    values
}
