//! The inner loop for symmetric taps. It adds the two values under each weight before it multiplies, and
//! computes two neighbouring outputs at once, so that one load serves what would be four products.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::bytes::Narrow;
use super::dot::has_many_registers;
use super::fixed::Rounding;
use super::float::Float;
use crate::vector::{
    average, load, mul_high, opaque, pack_words, pair_high, pair_low, pin, recast, store,
};

/// An arithmetic for sums under symmetric taps.
///
/// Its lines are split into two planes, of the even and of the odd units of `unit` elements.
pub(super) trait Fold: Send + Sync + 'static {
    type Weight: Copy + Default + Send + Sync;
    type Vector<S: Simd>: SimdBase<S>;
    type Sum<S: Simd>: Copy;
    /// What splitting and merging need to know.
    type Shuffle: Copy + Send + Sync;
    /// The bytes of a line for each element,
    const SIZE: usize;
    /// and those of an element before it is split and after it is merged.
    const PIXEL_SIZE: usize;
    /// Whether it is used for few taps.
    const UNROLLS: bool = true;

    /// Whether the sums of two places do not fit the registers together.
    #[inline(always)]
    fn needs_registers(_vector_bytes: usize) -> bool {
        false
    }

    fn shuffle(unit: usize) -> Option<Self::Shuffle>;

    /// The even and the odd units among as many pixels at `from` as fill two vectors.
    ///
    /// # Safety
    /// The pixels are readable.
    unsafe fn split<S: Simd>(
        simd: S,
        shuffle: &Self::Shuffle,
        from: *const u8,
    ) -> [Self::Vector<S>; 2];

    /// The reverse of [`split`](Self::split), for finished sums.
    ///
    /// # Safety
    /// The pixels are writable.
    unsafe fn merge<S: Simd>(
        simd: S,
        shuffle: &Self::Shuffle,
        rounding: Rounding,
        planes: [Self::Vector<S>; 2],
        to: *mut u8,
    );

    fn start<S: Simd>(simd: S, rounding: Rounding) -> Self::Sum<S>;
    fn fold<S: Simd>(a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// Adds the first `TERMS` of two terms.
    fn add<S: Simd, const TERMS: usize, const PINNED: bool>(
        sum: &mut Self::Sum<S>,
        terms: [Self::Vector<S>; 2],
        weights: &[Self::Weight; 2],
    );
    fn total<S: Simd>(sum: Self::Sum<S>, rounding: Rounding) -> Self::Vector<S>;
}

/// One pass: its weights from the outside in, two at a time.
pub(super) struct Taps<F: Fold> {
    pub count: usize,
    weights: Vec<[F::Weight; 2]>,
    pub rounding: Rounding,
}

impl<F: Fold> Taps<F> {
    pub fn new(count: usize, weights: impl Iterator<Item = F::Weight>, rounding: Rounding) -> Self {
        let mut pairs = vec![[F::Weight::default(); 2]; count / 4 + 1];
        pairs
            .as_flattened_mut()
            .iter_mut()
            .zip(weights)
            .for_each(|(place, weight)| *place = weight);
        Self { count, weights: pairs, rounding }
    }

    /// For each of `blocks`, calls `deliver` with the sums `[output][place]` over the inputs
    /// `output..output + count`, at the two `places` where the block's first input lies.
    ///
    /// # Safety
    /// At each place, `count + 1` inputs are readable.
    #[inline(always)]
    pub unsafe fn sweep<S: Simd>(
        &self,
        simd: S,
        walk: Walk,
        blocks: Range<usize>,
        places: impl Fn(usize) -> [*const u8; 2],
        mut deliver: impl FnMut(usize, [[F::Vector<S>; 2]; 2]),
    ) {
        let rounding = self.rounding;
        macro_rules! run {
            ($count:expr, $weights:expr, $unrolled:literal) => {
                for block in blocks {
                    let ([a, b], terms) = (places(block), ($count, walk, $weights, rounding));
                    let [[a0, a1], [b0, b1]] = if $unrolled || F::needs_registers(S::u8s::LEN) {
                        [
                            sums::<S, F, 1, $unrolled>(simd, terms, a, [0])[0],
                            sums::<S, F, 1, $unrolled>(simd, terms, b, [0])[0],
                        ]
                    } else {
                        sums::<S, F, 2, $unrolled>(
                            simd,
                            terms,
                            a,
                            [0, b.addr().wrapping_sub(a.addr())],
                        )
                    };
                    deliver(block, [[a0, b0], [a1, b1]]);
                }
            };
        }
        // With few taps, the loop over them costs as much as the sums. A known count unrolls it, and a local
        // copy of the weights stays in registers.
        macro_rules! by_count {
            ($($count:literal)+) => {
                match self.count {
                    $($count if F::UNROLLS => {
                        let weights = self.weights.as_ptr().cast::<[[F::Weight; 2]; $count / 4 + 1]>().read();
                        run!($count, &weights[..], true)
                    })+
                    count => run!(count, &self.weights[..], false),
                }
            };
        }
        // SAFETY: the caller's promise; `new` has made that many weights.
        unsafe { by_count!(3 5 7 9 11 13 15 17) }
    }
}

/// The bytes from an even input to the next input, and to the next even one.
#[derive(Debug, Clone, Copy)]
pub(super) struct Walk {
    pub one: usize,
    pub two: usize,
}

/// A count of taps, the way through their inputs, their weights and the rounding.
type Terms<'a, F> = (usize, Walk, &'a [[<F as Fold>::Weight; 2]], Rounding);

/// The sums `[place][output]`, at places that lie `offsets` from the `first` input.
#[inline(always)]
unsafe fn sums<S: Simd, F: Fold, const PLACES: usize, const UNROLLED: bool>(
    simd: S,
    (count, Walk { one, two }, weights, rounding): Terms<F>,
    first: *const u8,
    offsets: [usize; PLACES],
) -> [[F::Vector<S>; 2]; PLACES] {
    let mut sums = [[F::start(simd, rounding); 2]; PLACES];
    let (mut low, mut high) =
        (opaque(first), opaque(first.wrapping_add(count / 2 * two + count % 2 * one)));
    let one_back = if count % 2 == 1 { one.wrapping_neg() } else { one.wrapping_sub(two) };
    // SAFETY: the promise of `Taps::sweep`; `low` and `high` stop where they meet.
    unsafe {
        macro_rules! at {
            ($input:expr, $place:expr) => {
                load::<S, F::Vector<S>>(simd, $input.wrapping_add(offsets[$place]))
            };
        }
        let mut ends = [[at!(low, 0); 2]; PLACES];
        for (place, ends) in ends.iter_mut().enumerate() {
            *ends = [at!(low, place), at!(high, place)];
        }
        // Moves both ends inwards, and gives each output's next term.
        macro_rules! step {
            ($place:expr, $low:expr, $high:expr) => {{
                let [a, b] = ends[$place];
                let (c, d) = (at!($low, $place), at!($high, $place));
                ends[$place] = [c, d];
                [F::fold::<S>(a, d), F::fold::<S>(c, b)]
            }};
            ($place:expr) => {
                step!($place, low.wrapping_add(one), high.wrapping_add(one_back))
            };
        }
        macro_rules! add {
            ($terms:expr, $weights:expr, |$place:ident| $first:expr, $second:expr) => {
                for $place in 0..PLACES {
                    let (first, second) = ($first, $second);
                    for output in 0..2 {
                        let terms = [first[output], second[output]];
                        F::add::<S, $terms, UNROLLED>(&mut sums[$place][output], terms, $weights);
                    }
                }
            };
        }
        let (last, whole) = weights.split_last().unwrap_unchecked();
        for weights in whole {
            let next = (low.wrapping_add(two), high.wrapping_sub(two));
            add!(2, weights, |place| step!(place), step!(place, next.0, next.1));
            (low, high) = next;
        }
        // With an odd count, the ends finish as each output's middle value.
        match count % 4 {
            1 => add!(1, last, |place| ends[place], ends[place]),
            2 => add!(1, last, |place| step!(place), ends[place]),
            3 => add!(2, last, |place| step!(place), ends[place]),
            _ => {}
        }
        for (totals, [a, b]) in ends.iter_mut().zip(sums) {
            *totals = [F::total::<S>(a, rounding), F::total::<S>(b, rounding)];
        }
        ends
    }
}

/// Floating-point lines are scaled down by this, so that the sum of two finite values is finite.
pub(super) const HEADROOM: f64 = 4.0;

impl<F: Float> Fold for F {
    type Weight = F;
    type Vector<S: Simd> = F::Native<S>;
    /// Two sums, so that neither waits for the other's latency.
    type Sum<S: Simd> = [F::Native<S>; 2];
    /// The bytes in a unit.
    type Shuffle = usize;
    const SIZE: usize = size_of::<F>();
    const PIXEL_SIZE: usize = size_of::<F>();

    fn shuffle(unit: usize) -> Option<usize> {
        Some(unit * size_of::<F>()).filter(|&bytes| bytes <= 16)
    }

    #[inline(always)]
    unsafe fn split<S: Simd>(simd: S, &unit: &usize, from: *const u8) -> [F::Native<S>; 2] {
        // SAFETY: the caller's promise.
        let (even, odd) = unsafe {
            match unit {
                4 => unzip::<S, S::u32s>(simd, from),
                8 => unzip::<S, S::u64s>(simd, from),
                _ => {
                    let mut planes = [S::u8s::splat(simd, 0); 2];
                    for block in 0..S::u8s::LEN / 8 {
                        let to = &mut planes[block % 2].as_mut_slice()[block / 2 * 16..][..16];
                        to.copy_from_slice(&*from.add(16 * block).cast::<[u8; 16]>());
                    }
                    (planes[0], planes[1])
                }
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
        let planes: [S::u8s; 2] = [recast(planes[0]), recast(planes[1])];
        // SAFETY: the caller's promise.
        unsafe {
            match unit {
                4 => zip::<S, S::u32s>(planes, to),
                8 => zip::<S, S::u64s>(planes, to),
                _ => {
                    for block in 0..S::u8s::LEN / 8 {
                        let from = &planes[block % 2].as_slice()[block / 2 * 16..][..16];
                        to.add(16 * block).copy_from_nonoverlapping(from.as_ptr(), 16);
                    }
                }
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

/// The order that puts the even units of 16 bytes in the low bytes of eight words and the odd units in
/// the high bytes, and its inverse.
#[derive(Debug, Clone, Copy)]
pub(super) struct ByteOrder {
    split: [u8; 16],
    merge: [u8; 16],
    is_identity: bool,
}

impl ByteOrder {
    fn new(unit: usize) -> Option<Self> {
        let (mut split, mut merge) = ([0; 16], [0; 16]);
        for place in (0..16).filter(|_| unit <= 8) {
            let (word, plane) = (place / 2, place % 2);
            let byte = (word & !(unit - 1)) * 2 + plane * unit + (word & (unit - 1));
            (split[place], merge[byte]) = (byte as u8, place as u8);
        }
        (unit <= 8).then_some(Self { split, merge, is_identity: unit == 1 })
    }

    #[inline(always)]
    fn apply<S: Simd>(&self, simd: S, order: [u8; 16], bytes: S::u8s) -> S::u8s {
        if self.is_identity {
            return bytes;
        }
        bytes.swizzle_dyn_within_blocks(S::u8s::block_splat(order.simd_into(simd)))
    }

    #[inline(always)]
    unsafe fn load<S: Simd>(&self, simd: S, from: *const u8) -> S::u16s {
        // SAFETY: the promise of `Fold::split`.
        self.apply(simd, self.split, unsafe { load(simd, from) }).bitcast()
    }

    /// Merges the high bytes of two planes.
    #[inline(always)]
    unsafe fn store<S: Simd>(&self, simd: S, [even, odd]: [S::u16s; 2], to: *mut u8) {
        let words = (even >> 8) | (odd & 0xff00);
        // SAFETY: the promise of `Fold::merge`.
        unsafe { store(self.apply(simd, self.merge, words.bitcast()), to) };
    }
}

impl Fold for Narrow {
    type Weight = i32;
    type Vector<S: Simd> = S::u16s;
    type Sum<S: Simd> = S::u16s;
    type Shuffle = ByteOrder;
    const SIZE: usize = 2;
    const PIXEL_SIZE: usize = 1;

    fn shuffle(unit: usize) -> Option<ByteOrder> {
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

/// Lines of 16 bits and exact sums of 32, for smoothing taps that are too many for [`Narrow`]. The second
/// pass leaves 8.8 fixed point, less 128.
pub(super) struct Wide;

impl Fold for Wide {
    type Weight = i16;
    type Vector<S: Simd> = S::i16s;
    type Sum<S: Simd> = [S::i32s; 2];
    type Shuffle = ByteOrder;
    const SIZE: usize = 2;
    const PIXEL_SIZE: usize = 1;
    const UNROLLS: bool = false;

    #[inline(always)]
    fn needs_registers(vector_bytes: usize) -> bool {
        !has_many_registers(vector_bytes)
    }

    fn shuffle(unit: usize) -> Option<ByteOrder> {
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
    fn fold<S: Simd>(a: S::i16s, b: S::i16s) -> S::i16s {
        a + b
    }

    /// The weight of a missing second term is zero.
    #[inline(always)]
    fn add<S: Simd, const TERMS: usize, const PINNED: bool>(
        sum: &mut [S::i32s; 2],
        [a, b]: [S::i16s; 2],
        &weights: &[i16; 2],
    ) {
        let weights: S::i16s = S::i32s::splat(a.token(), bytemuck::cast(weights)).bitcast();
        sum[0] += pair_low::<S>(a, b).pairwise_dot_product(weights);
        sum[1] += pair_high::<S>(a, b).pairwise_dot_product(weights);
    }

    #[inline(always)]
    fn total<S: Simd>([low, high]: [S::i32s; 2], rounding: Rounding) -> S::i16s {
        pack_words::<S>(low >> rounding.shift, high >> rounding.shift)
    }
}
