//! Folded sums of bytes, in fixed point.

use fearless_simd::prelude::*;

use super::{Fold, Taps};
use crate::scratch::LINE;
use crate::sweep::bytes::Narrow;
use crate::sweep::dot::has_many_registers;
use crate::sweep::fixed::Rounding;
use crate::vector::{average, load, mul_high, pack_words, pair_high, pair_low, pin, store};

/// The order that puts the even units of a vector in the low bytes of its words and the odd units in the high bytes,
/// and its inverse.
#[derive(Debug, Clone, Copy)]
pub(in crate::sweep) struct ByteOrder {
    split: [u8; LINE],
    merge: [u8; LINE],
    unit: usize,
}

impl ByteOrder {
    /// Smaller units stay within 16 bytes, where shuffles are quickest.
    const WIDE_UNIT: usize = 16;

    fn new(unit: usize) -> Self {
        let (mut split, mut merge) = ([0; LINE], [0; LINE]);
        let block = if unit < Self::WIDE_UNIT { Self::WIDE_UNIT } else { LINE };
        for (place, source) in split.iter_mut().enumerate() {
            let (word, plane) = (place / 2, place % 2);
            let byte = (word & !(unit - 1)) * 2 + plane * unit + (word & (unit - 1));
            (*source, merge[byte]) = ((byte % block) as u8, (place % block) as u8);
        }
        Self { split, merge, unit }
    }

    #[inline(always)]
    fn apply<S: Simd>(&self, simd: S, order: &[u8; LINE], bytes: S::u8s) -> S::u8s {
        let order = S::u8s::from_slice(simd, &order[..S::u8s::LEN]);
        match self.unit {
            1 => bytes,
            ..Self::WIDE_UNIT => bytes.swizzle_dyn_within_blocks(order),
            _ => bytes.swizzle_dyn(order),
        }
    }

    #[inline(always)]
    unsafe fn load<S: Simd>(&self, simd: S, from: *const u8) -> S::u16s {
        // SAFETY: the promise of `Fold::split`.
        self.apply(simd, &self.split, unsafe { load(simd, from) }).bitcast()
    }

    /// Merges the high bytes of two planes.
    #[inline(always)]
    unsafe fn store<S: Simd>(&self, simd: S, [even, odd]: [S::u16s; 2], to: *mut u8) {
        let words = (even >> 8) | (odd & 0xff00);
        // SAFETY: the promise of `Fold::merge`.
        unsafe { store(self.apply(simd, &self.merge, words.bitcast()), to) };
    }
}

impl Fold for Narrow {
    type Weight = i32;
    type Vector<S: Simd> = S::u16s;
    type Term<S: Simd> = S::u16s;
    type Sum<S: Simd> = S::u16s;
    type Shuffle = ByteOrder;
    const SIZE: usize = 2;
    const PIXEL_SIZE: usize = 1;

    fn shuffle(unit: usize) -> ByteOrder {
        ByteOrder::new(unit)
    }

    #[inline(always)]
    unsafe fn split<S: Simd>(simd: S, order: &ByteOrder, from: *const u8) -> [S::u16s; 2] {
        // SAFETY: the caller's promise.
        let words = unsafe { order.load(simd, from) };
        [words << 8, words & 0xff00]
    }

    #[inline(always)]
    unsafe fn merge<S: Simd>(
        simd: S,
        order: &ByteOrder,
        rounding: Rounding,
        mut planes: [S::u16s; 2],
        to: *mut u8,
    ) {
        if rounding.to_even {
            planes = [Self::break_tie::<S>(planes[0]), Self::break_tie::<S>(planes[1])];
        }
        // SAFETY: the caller's promise.
        unsafe { order.store(simd, planes, to) };
    }

    #[inline(always)]
    fn start<S: Simd>(simd: S, rounding: Rounding) -> S::u16s {
        S::u16s::splat(simd, rounding.bias as u16)
    }

    #[inline(always)]
    fn fold<S: Simd>(a: S::u16s, b: S::u16s) -> S::u16s {
        average::<S>(a, b)
    }

    #[inline(always)]
    fn middle<S: Simd>(value: S::u16s) -> S::u16s {
        value
    }

    #[inline(always)]
    fn add<S: Simd, const TERMS: usize, const PINNED: bool>(
        sum: &mut S::u16s,
        terms: [S::u16s; 2],
        weights: &[i32; 2],
    ) {
        for i in 0..TERMS {
            *sum =
                pin(*sum
                    + mul_high::<S>(terms[i], S::i32s::splat(sum.token(), weights[i]).bitcast()));
        }
    }

    #[inline(always)]
    fn total<S: Simd>(sum: S::u16s, _: Rounding) -> S::u16s {
        sum
    }
}

/// Lines of 16 bits and exact sums of 32, for taps that [`Narrow`] cannot take. The second pass leaves 8.8
/// fixed point, less 128. One instruction multiplies two values: two folded terms where the taps are `SYMMETRIC`,
/// and otherwise the two halves of a term.
pub(in crate::sweep) struct Wide<const SYMMETRIC: bool>;

impl<const SYMMETRIC: bool> Wide<SYMMETRIC> {
    /// A pass of `count` taps, whose `weights` stop at the middle if they are symmetric.
    pub(super) fn taps(count: usize, weights: &[i16], rounding: Rounding) -> Taps<Self> {
        let partner = |tap: usize| {
            let partner = if SYMMETRIC { tap + 1 } else { count - 1 - tap };
            weights.get(partner).filter(|_| partner != tap).map_or(0, |&weight| weight)
        };
        Taps::new(count, (0..count.div_ceil(2)).map(|tap| [weights[tap], partner(tap)]), rounding)
    }
}

impl<const SYMMETRIC: bool> Fold for Wide<SYMMETRIC> {
    type Weight = [i16; 2];
    type Vector<S: Simd> = S::i16s;
    type Term<S: Simd> = [S::i16s; 2];
    type Sum<S: Simd> = [S::i32s; 2];
    type Shuffle = ByteOrder;
    const SIZE: usize = 2;
    const PIXEL_SIZE: usize = 1;
    const UNROLLS: bool = false;

    #[inline(always)]
    fn needs_registers(vector_bytes: usize) -> bool {
        !has_many_registers(vector_bytes)
    }

    fn shuffle(unit: usize) -> ByteOrder {
        ByteOrder::new(unit)
    }

    #[inline(always)]
    unsafe fn split<S: Simd>(simd: S, order: &ByteOrder, from: *const u8) -> [S::i16s; 2] {
        // SAFETY: the caller's promise.
        let words = unsafe { order.load(simd, from) };
        [(words & 0xff).cast_signed(), (words >> 8).cast_signed()]
    }

    #[inline(always)]
    unsafe fn merge<S: Simd>(
        simd: S,
        order: &ByteOrder,
        _: Rounding,
        [even, odd]: [S::i16s; 2],
        to: *mut u8,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            order.store(simd, [even.cast_unsigned() ^ 0x8000, odd.cast_unsigned() ^ 0x8000], to)
        };
    }

    #[inline(always)]
    fn start<S: Simd>(simd: S, rounding: Rounding) -> [S::i32s; 2] {
        [S::i32s::splat(simd, rounding.bias); 2]
    }

    #[inline(always)]
    fn fold<S: Simd>(a: S::i16s, b: S::i16s) -> [S::i16s; 2] {
        if SYMMETRIC { [a + b; 2] } else { [a, b] }
    }

    #[inline(always)]
    fn middle<S: Simd>(value: S::i16s) -> [S::i16s; 2] {
        [value; 2]
    }

    /// The weight of a missing second value is zero.
    #[inline(always)]
    fn add<S: Simd, const TERMS: usize, const PINNED: bool>(
        sum: &mut [S::i32s; 2],
        terms: [[S::i16s; 2]; 2],
        weights: &[[i16; 2]; 2],
    ) {
        for i in 0..if SYMMETRIC { 1 } else { TERMS } {
            let [a, b] = if SYMMETRIC { [terms[0][0], terms[1][0]] } else { terms[i] };
            let weights: S::i16s = S::i32s::splat(a.token(), bytemuck::cast(weights[i])).bitcast();
            sum[0] += pair_low::<S>(a, b).pairwise_dot_product(weights);
            sum[1] += pair_high::<S>(a, b).pairwise_dot_product(weights);
        }
    }

    #[inline(always)]
    fn total<S: Simd>([low, high]: [S::i32s; 2], rounding: Rounding) -> S::i16s {
        pack_words::<S>(low >> rounding.shift, high >> rounding.shift)
    }
}
