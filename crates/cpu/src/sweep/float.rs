//! The floating-point arithmetics of the inner loop.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::dot::{Lane, has_many_registers};
use crate::convert::Pixel;
use crate::vector::{VECTORS, load, store};

/// What becomes of floating-point sums.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deliver {
    Store,
    Add,
}

/// `f32` or `f64`.
pub(crate) trait Float: Pixel + SimdFloatElement {}
impl Float for f32 {}
impl Float for f64 {}

/// Makes all NaNs the same. Which of two an instruction passes on depends on the order of its operands, and so
/// on an output's place in its block, which the thread count moves.
#[inline(always)]
pub(crate) fn one_nan<S: Simd, F: Float>(sums: F::Native<S>) -> F::Native<S> {
    sums.simd_eq(sums).select(sums, F::Native::<S>::splat(sums.token(), F::from_f64(f64::NAN)))
}

impl<F: Float> Lane for F {
    type Weight = F;
    type Vector<S: Simd> = F::Native<S>;
    type Finish = Deliver;
    const SIZE: usize = size_of::<F>();
    const PIXEL_SIZE: usize = size_of::<F>();

    #[inline(always)]
    fn rows(vector_bytes: usize) -> usize {
        match vector_bytes {
            _ if has_many_registers(vector_bytes) => 4,
            32 => 3,
            _ => 2,
        }
    }

    #[inline(always)]
    fn mul_add<S: Simd>(
        input: F::Native<S>,
        weight: F::Native<S>,
        sum: F::Native<S>,
    ) -> F::Native<S> {
        input.mul_add(weight, sum)
    }

    #[inline(always)]
    unsafe fn finish<S: Simd>(
        simd: S,
        mut sums: [F::Native<S>; VECTORS],
        how: Deliver,
        to: *mut u8,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if how == Deliver::Add {
                for (v, sum) in sums.iter_mut().enumerate() {
                    *sum += load::<S, F::Native<S>>(simd, to.add(v * S::u8s::LEN));
                }
            }
            for (v, &sum) in sums.iter().enumerate() {
                store(one_nan::<S, F>(sum), to.add(v * S::u8s::LEN));
            }
        }
    }
}

/// The first passes of two terms at once, which share their loads. A block has both for each input row.
pub(super) struct Twins<F>(PhantomData<F>);

impl<F: Float> Lane for Twins<F> {
    type Weight = F;
    type Vector<S: Simd> = F::Native<S>;
    type Finish = Deliver;
    const SIZE: usize = size_of::<F>();
    const PIXEL_SIZE: usize = size_of::<F>();
    const STARTS: usize = 2;

    #[inline(always)]
    fn rows(vector_bytes: usize) -> usize {
        F::rows(vector_bytes) / 2 * 2
    }

    #[inline(always)]
    fn mul_add<S: Simd>(
        input: F::Native<S>,
        weight: F::Native<S>,
        sum: F::Native<S>,
    ) -> F::Native<S> {
        input.mul_add(weight, sum)
    }

    #[inline(always)]
    unsafe fn finish<S: Simd>(simd: S, sums: [F::Native<S>; VECTORS], how: Deliver, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { F::finish(simd, sums, how, to) }
    }
}
