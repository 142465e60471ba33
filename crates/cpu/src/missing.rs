//! Interpolation of missing pixels. Each element comes in as a pair: its value and 1, or two zeros if it is NaN.
//! Every method filters the pairs as if the image had twice its channels, and each pair of sums goes out as
//! its quotient.

use faltung_core::{DType, Interpolation};
use fearless_simd::prelude::*;

use crate::SimdLevel;
use crate::level::vectorized;
use crate::sweep::Float;
use crate::vector::{load, store};

/// The pair that stands for `value`.
pub(crate) fn pair(value: f64) -> [f64; 2] {
    if value.is_nan() { [0.0; 2] } else { [value, 1.0] }
}

/// Turns lines of `f32` or `f64` into pairs and back.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pairing {
    pub level: SimdLevel,
    pub dtype: DType,
    /// A factor on both halves of each pair.
    pub scale: f64,
}

impl Pairing {
    /// Makes pairs of `len` elements.
    ///
    /// # Safety
    /// They are readable, and twice as many are writable at `to`. They lie apart from those or are their
    /// second half.
    pub unsafe fn split(self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        vectorized!(self.level, simd => unsafe {
            match self.dtype {
                DType::F32 => split::<_, f32>(simd, from, to, len, self.scale),
                _ => split::<_, f64>(simd, from, to, len, self.scale),
            }
        });
    }

    /// Divides `len` pairs of sums, as [`Interpolation::combine`] does.
    ///
    /// # Safety
    /// They are readable, and `len` elements apart from them are writable at `to`.
    pub unsafe fn divide(self, rule: Division, from: *const u8, to: *mut u8, len: usize) {
        let rule = Division { least: rule.least / self.scale.abs(), ..rule };
        // SAFETY: the caller's promise.
        vectorized!(self.level, simd => unsafe {
            match self.dtype {
                DType::F32 => divide::<_, f32>(simd, from, to, len, rule),
                _ => divide::<_, f64>(simd, from, to, len, rule),
            }
        });
    }
}

/// The numbers in an [`Interpolation`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Division {
    total: f64,
    least: f64,
}

impl From<Interpolation> for Division {
    fn from(Interpolation { total, least, .. }: Interpolation) -> Self {
        Self { total, least }
    }
}

#[inline(always)]
unsafe fn split<S: Simd, F: Float>(simd: S, from: *const u8, to: *mut u8, len: usize, scale: f64) {
    let (lanes, vector) = (F::Native::<S>::LEN, S::u8s::LEN);
    let zero = F::Native::<S>::splat(simd, F::default());
    let scales = F::Native::<S>::splat(simd, F::from_f64(scale));
    // SAFETY: the promise of `Pairing::split`; no write reaches an element that is still to be read.
    unsafe {
        for block in 0..len / lanes {
            let values: F::Native<S> = load(simd, from.add(block * vector));
            let present = values.simd_eq(values);
            let (a, b) =
                present.select(values * scales, zero).interleave(present.select(scales, zero));
            store(a, to.add(2 * block * vector));
            store(b, to.add((2 * block + 1) * vector));
        }
        for x in len - len % lanes..len {
            let halves = pair(from.cast::<F>().add(x).read().to_f64());
            let scaled = halves.map(|half| F::from_f64(half * F::from_f64(scale).to_f64()));
            to.cast::<[F; 2]>().add(x).write(scaled);
        }
    }
}

#[inline(always)]
unsafe fn divide<S: Simd, F: Float>(
    simd: S,
    from: *const u8,
    to: *mut u8,
    len: usize,
    rule: Division,
) {
    let (lanes, vector) = (F::Native::<S>::LEN, S::u8s::LEN);
    let total = F::Native::<S>::splat(simd, F::from_f64(rule.total));
    let least = F::Native::<S>::splat(simd, F::from_f64(rule.least));
    let nan = F::Native::<S>::splat(simd, F::from_f64(f64::NAN));
    for x in (0..len).step_by(lanes) {
        // SAFETY: the promise of `Pairing::divide`.
        unsafe {
            let (from, to) = (from.add(2 * x * size_of::<F>()), to.add(x * size_of::<F>()));
            let bytes = (len - x) * size_of::<F>();
            let mut pairs = [total; 2];
            if bytes >= vector {
                pairs = [load(simd, from), load(simd, from.add(vector))];
            } else {
                from.copy_to_nonoverlapping(pairs.as_mut_ptr().cast(), 2 * bytes);
            }
            let (values, weights) = pairs[0].deinterleave(pairs[1]);
            let results = weights.abs().simd_lt(least).select(nan, values * (total / weights));
            if bytes >= vector {
                store(results, to);
            } else {
                to.copy_from_nonoverlapping(results.to_array().as_ref().as_ptr().cast(), bytes);
            }
        }
    }
}
