//! The activations, on vectors. Each keeps a NaN.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use faltung_core::Activation;
use fearless_simd::prelude::*;

use super::moves::{Repeat, for_vectors, load_first, store_first};
use crate::SimdLevel;
use crate::level::vectorized;

#[inline(always)]
pub(super) fn at_least<S: Simd>(x: S::f32s, floor: S::f32s) -> S::f32s {
    x.simd_lt(floor).select(floor, x)
}

/// The coefficients start with the lowest power's.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(x: S::f32s, coefficients: [f32; N]) -> S::f32s {
    let mut sum = S::f32s::splat(x.token(), coefficients[N - 1]);
    for &coefficient in coefficients[..N - 1].iter().rev() {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// `exp(x)` for `x` up to about 0. What would be subnormal is 0.
#[inline(always)]
pub(super) fn exp<S: Simd>(x: S::f32s) -> S::f32s {
    /// Adding this rounds to an integer, and leaves that as a biased exponent in the low bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    /// ln 2, in a part whose small multiples are exact and the rest.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const TAYLOR: [f32; 8] =
        [1.0, 1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
    let zero = S::f32s::splat(x.token(), 0.0);
    let bounded = at_least::<S>(x, zero - 87.0);
    let rounded = bounded.mul_add(LOG2_E, ROUNDER);
    let power = rounded - ROUNDER;
    let rest = power.mul_add(-LN_2[1], power.mul_add(-LN_2[0], bounded));
    let value = polynomial::<S, 8>(rest, TAYLOR) * S::f32s::from_bits(rounded.to_bits() << 23);
    x.simd_lt(bounded).select(zero, value)
}

#[inline(always)]
fn sigmoid<S: Simd>(x: S::f32s) -> S::f32s {
    let small = exp::<S>(-x.abs());
    x.simd_lt(0.0).select(small, S::f32s::splat(x.token(), 1.0)) / (small + 1.0)
}

/// The normal distribution, with a small relative error in its lower tail too.
#[inline(always)]
fn normal<S: Simd>(x: S::f32s) -> S::f32s {
    let one = S::f32s::splat(x.token(), 1.0);
    let t = one / x.abs().mul_add(0.5 * FRAC_1_SQRT_2, one);
    let tail = t * 0.5 * exp::<S>((x * -0.5).mul_add(x, polynomial::<S, 10>(t, Activation::ERFC)));
    x.simd_lt(0.0).select(tail, one - tail)
}

/// Activates runs of `len` sums in place, in two nested loops. A ReLU has been applied by then, and a softmax
/// comes later.
///
/// # Safety
/// Every run is readable and writable.
pub(super) unsafe fn apply(
    level: SimdLevel,
    activation: Activation,
    sums: *mut f32,
    len: usize,
    [outer, inner]: [Repeat; 2],
) {
    if matches!(activation, Activation::None | Activation::Relu) || activation.is_softmax() {
        return;
    }
    vectorized!(level, simd => for i in 0..outer.count {
        for j in 0..inner.count {
            // SAFETY: the caller's promise.
            unsafe { apply_to_run(simd, activation, sums.add(i * outer.from + j * inner.from), len) };
        }
    });
}

#[inline(always)]
unsafe fn apply_to_run<S: Simd>(simd: S, activation: Activation, sums: *mut f32, len: usize) {
    for_vectors!(S, at, count in len => {
        // SAFETY: the caller's promise.
        let x = unsafe { load_first(simd, sums.add(at), count) };
        let y = match activation {
            Activation::Sigmoid => sigmoid::<S>(x),
            Activation::Silu => x * sigmoid::<S>(x),
            Activation::Gelu => x * normal::<S>(x),
            _ => at_least::<S>(x, x * Activation::LEAK),
        };
        // SAFETY: as above.
        unsafe { store_first::<S>(y, sums.add(at), count) };
    });
}
