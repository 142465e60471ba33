//! Folded sums in floating point.

use fearless_simd::prelude::*;

use super::Fold;
use crate::sweep::fixed::Rounding;
use crate::sweep::float::{Float, one_nan};
use crate::vector::{load, pin, recast, store};

/// Floating-point lines are scaled down by this, so that the sum of two finite values is finite.
pub(super) const HEADROOM: f64 = 4.0;

impl<F: Float> Fold for F {
    type Weight = F;
    type Vector<S: Simd> = F::Native<S>;
    type Term<S: Simd> = F::Native<S>;
    /// Two sums, so that neither waits for the other's latency.
    type Sum<S: Simd> = [F::Native<S>; 2];
    /// The bytes in a unit.
    type Shuffle = usize;
    const SIZE: usize = size_of::<F>();
    const PIXEL_SIZE: usize = size_of::<F>();

    fn shuffle(unit: usize) -> usize {
        unit * size_of::<F>()
    }

    #[inline(always)]
    unsafe fn split<S: Simd>(simd: S, &unit: &usize, from: *const u8) -> [F::Native<S>; 2] {
        // SAFETY: the caller's promise.
        let (even, odd) = unsafe {
            match unit {
                4 => unzip::<S, S::u32s>(simd, from),
                8 => unzip::<S, S::u64s>(simd, from),
                16 => deal::<S, 16>(simd, from),
                32 => deal::<S, 32>(simd, from),
                _ => deal::<S, 64>(simd, from),
            }
        };
        let scale = F::from_f64(1.0 / HEADROOM);
        [recast::<S, _, F::Native<S>>(even) * scale, recast::<S, _, F::Native<S>>(odd) * scale]
    }

    #[inline(always)]
    unsafe fn merge<S: Simd>(
        _: S,
        &unit: &usize,
        _: Rounding,
        planes: [F::Native<S>; 2],
        to: *mut u8,
    ) {
        let planes: [S::u8s; 2] =
            [recast(one_nan::<S, F>(planes[0])), recast(one_nan::<S, F>(planes[1]))];
        // SAFETY: the caller's promise.
        unsafe {
            match unit {
                4 => zip::<S, S::u32s>(planes, to),
                8 => zip::<S, S::u64s>(planes, to),
                16 => collect::<S, 16>(planes, to),
                32 => collect::<S, 32>(planes, to),
                _ => collect::<S, 64>(planes, to),
            }
        }
    }

    #[inline(always)]
    fn start<S: Simd>(simd: S, _: Rounding) -> Self::Sum<S> {
        [F::Native::<S>::splat(simd, F::default()); 2]
    }

    #[inline(always)]
    fn fold<S: Simd>(a: F::Native<S>, b: F::Native<S>) -> F::Native<S> {
        a + b
    }

    #[inline(always)]
    fn middle<S: Simd>(value: F::Native<S>) -> F::Native<S> {
        value
    }

    #[inline(always)]
    fn add<S: Simd, const TERMS: usize, const PINNED: bool>(
        sum: &mut Self::Sum<S>,
        terms: [F::Native<S>; 2],
        weights: &[F; 2],
    ) {
        for i in 0..TERMS {
            sum[i] = terms[i].mul_add(F::Native::<S>::splat(terms[i].token(), weights[i]), sum[i]);
            if PINNED {
                sum[i] = pin(sum[i]);
            }
        }
    }

    #[inline(always)]
    fn total<S: Simd>([a, b]: Self::Sum<S>, _: Rounding) -> F::Native<S> {
        a + b
    }
}

#[inline(always)]
unsafe fn unzip<S: Simd, V: SimdBase<S, ByteVector = S::u8s>>(
    simd: S,
    from: *const u8,
) -> (S::u8s, S::u8s) {
    // SAFETY: the promise of `Fold::split`.
    let [a, b]: [S::u8s; 2] = unsafe { [load(simd, from), load(simd, from.add(S::u8s::LEN))] };
    let (even, odd) = V::from_bytes(a).deinterleave(V::from_bytes(b));
    (even.to_bytes(), odd.to_bytes())
}

#[inline(always)]
unsafe fn zip<S: Simd, V: SimdBase<S, ByteVector = S::u8s>>([even, odd]: [S::u8s; 2], to: *mut u8) {
    let (a, b) = V::from_bytes(even).interleave(V::from_bytes(odd));
    // SAFETY: the promise of `Fold::merge`.
    unsafe {
        store(a.to_bytes(), to);
        store(b.to_bytes(), to.add(S::u8s::LEN));
    }
}

/// [`unzip`] for units of so many bytes, which are larger than any lane.
#[inline(always)]
unsafe fn deal<S: Simd, const UNIT: usize>(simd: S, from: *const u8) -> (S::u8s, S::u8s) {
    let mut planes = [S::u8s::splat(simd, 0); 2];
    for unit in 0..S::u8s::LEN / UNIT * 2 {
        let to = &mut planes[unit % 2].as_mut_slice()[unit / 2 * UNIT..][..UNIT];
        // SAFETY: the promise of `Fold::split`.
        to.copy_from_slice(unsafe { &*from.add(UNIT * unit).cast::<[u8; UNIT]>() });
    }
    (planes[0], planes[1])
}

/// The reverse of [`deal`].
#[inline(always)]
unsafe fn collect<S: Simd, const UNIT: usize>(planes: [S::u8s; 2], to: *mut u8) {
    for unit in 0..S::u8s::LEN / UNIT * 2 {
        let from = &planes[unit % 2].as_slice()[unit / 2 * UNIT..][..UNIT];
        // SAFETY: the promise of `Fold::merge`.
        unsafe { to.add(UNIT * unit).copy_from_nonoverlapping(from.as_ptr(), UNIT) };
    }
}
