//! The inner loop for symmetric taps. It adds the two values under each weight before it multiplies, and
//! computes two neighbouring outputs at once, so that one load serves what would be four products.

mod bytes;
mod float;
mod weights;

use std::ops::Range;

use fearless_simd::prelude::*;

pub(super) use self::weights::Folded;
use super::fixed::Rounding;
use crate::vector::{load, opaque};

/// An arithmetic for sums that take their taps from both ends inwards.
///
/// Its lines are split into two planes, of the even and of the odd units of `unit` elements. A unit fits a vector.
pub(super) trait Fold: Send + Sync + 'static {
    type Weight: Copy + Default + Send + Sync;
    type Vector<S: Simd>: SimdBase<S>;
    /// What a weight multiplies.
    type Term<S: Simd>: Copy;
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

    fn shuffle(unit: usize) -> Self::Shuffle;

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
    /// The term for the values under a tap and under its mirror image,
    fn fold<S: Simd>(a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Term<S>;
    /// and for the one under the middle tap.
    fn middle<S: Simd>(value: Self::Vector<S>) -> Self::Term<S>;
    /// Adds the first `TERMS` of two terms.
    fn add<S: Simd, const TERMS: usize, const PINNED: bool>(
        sum: &mut Self::Sum<S>,
        terms: [Self::Term<S>; 2],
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

    /// Whether [`sweep`](Self::sweep) has a loop for just this count.
    pub const fn is_unrolled(&self) -> bool {
        F::UNROLLS && matches!(self.count, 5..=17) && self.count % 2 == 1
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
        unsafe { by_count!(5 7 9 11 13 15 17) }
    }
}

/// The bytes from an even input to the next input, and to the next even one. The first may wrap.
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
    let (mut low, mut high) = (
        opaque(first),
        opaque(first.wrapping_add((count / 2 * two).wrapping_add(count % 2 * one))),
    );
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
        macro_rules! middle {
            ($place:expr) => {
                [F::middle::<S>(ends[$place][0]), F::middle::<S>(ends[$place][1])]
            };
        }
        match count % 4 {
            1 => add!(1, last, |place| middle!(place), middle!(place)),
            2 => add!(1, last, |place| step!(place), middle!(place)),
            3 => add!(2, last, |place| step!(place), middle!(place)),
            _ => {}
        }
        for (totals, [a, b]) in ends.iter_mut().zip(sums) {
            *totals = [F::total::<S>(a, rounding), F::total::<S>(b, rounding)];
        }
        ends
    }
}
