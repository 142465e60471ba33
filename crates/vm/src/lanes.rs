//! Rows of lanes, masks over them, and the loops that turn a scalar function into a row function.

use std::ops::{BitAnd, BitOr, Range, Sub};

pub const WARP: usize = 32;
/// Warps that share one instruction dispatch. Such a set of warps is a group.
pub const GROUP_WARPS: usize = 8;
pub const BLOCK_WARPS: usize = crate::limits::BLOCK_THREADS as usize / WARP;
pub const LANES: usize = WARP * GROUP_WARPS;

/// 32 bits of one register, for each thread of a group.
#[derive(Clone)]
#[repr(align(64))]
pub struct Row(pub [u32; LANES]);

impl Default for Row {
    fn default() -> Self {
        Self([0; LANES])
    }
}

/// The positions of the set bits, lowest first.
pub fn ones(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let next = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        next
    })
}

/// The first `count` lanes of a warp, or all of them.
pub fn first_lanes(count: usize) -> u32 {
    ((1u64 << count.min(WARP)) - 1) as u32
}

/// Whether the `offsets` of a warp ascend by `step` from lane to lane.
#[inline(always)]
pub fn is_run(offsets: &[u32; WARP], step: u32) -> bool {
    let strays =
        |lane: usize| offsets[lane].wrapping_sub(offsets[0]) ^ step.wrapping_mul(lane as u32);
    strays(WARP - 1) == 0 && (0..WARP).fold(0, |any, lane| any | strays(lane)) == 0
}

/// A set of the lanes of a group, one word a warp.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mask(pub [u32; GROUP_WARPS]);

impl Mask {
    pub fn first(count: usize) -> Self {
        Self(std::array::from_fn(|warp| first_lanes(count.saturating_sub(warp * WARP))))
    }

    pub fn of_warp(warp: usize, bits: u32) -> Self {
        Self(std::array::from_fn(|index| if index == warp { bits } else { 0 }))
    }

    pub fn of_lane(lane: usize) -> Self {
        Self::of_warp(lane / WARP, 1 << (lane % WARP))
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0.iter().fold(0, |any, bits| any | bits) == 0
    }

    pub fn contains(self, lane: usize) -> bool {
        self.0.get(lane / WARP).is_some_and(|bits| bits >> (lane % WARP) & 1 == 1)
    }

    /// The warps that have a lane in the set, each with those lanes.
    pub fn warps(self) -> impl Iterator<Item = (usize, u32)> {
        self.0.into_iter().enumerate().filter(|&(_, bits)| bits != 0)
    }

    pub fn lanes(self) -> impl Iterator<Item = usize> {
        self.warps().flat_map(|(warp, bits)| ones(bits).map(move |lane| warp * WARP + lane))
    }

    /// From the lowest lane to the highest.
    pub fn span(self) -> Range<usize> {
        let Some(first) = self.0.iter().position(|&bits| bits != 0) else { return 0..0 };
        let last = self.0.iter().rposition(|&bits| bits != 0).unwrap_or(first);
        first * WARP + self.0[first].trailing_zeros() as usize
            ..(last + 1) * WARP - self.0[last].leading_zeros() as usize
    }

    /// Visits each lane; whole warps get a loop that the compiler can unroll.
    #[inline(always)]
    pub fn for_each(self, mut visit: impl FnMut(usize)) {
        for warp in 0..GROUP_WARPS {
            match self.0[warp] {
                u32::MAX => (0..WARP).for_each(|lane| visit(warp * WARP + lane)),
                bits => ones(bits).for_each(|lane| visit(warp * WARP + lane % WARP)),
            }
        }
    }

    /// The whole warps whose `offsets` ascend by `step` from lane to lane.
    pub fn runs(mut self, offsets: &[u32; LANES], step: u32) -> Self {
        for (bits, offsets) in self.0.iter_mut().zip(offsets.as_chunks().0) {
            if *bits != u32::MAX || !is_run(offsets, step) {
                *bits = 0;
            }
        }
        self
    }

    /// The lanes that pass `test`, which is also called for the other lanes of their warps.
    #[inline(always)]
    pub fn filter(mut self, mut test: impl FnMut(usize) -> bool) -> Self {
        for warp in 0..GROUP_WARPS {
            if self.0[warp] != 0 {
                let mut passed = 0;
                for lane in 0..WARP {
                    passed |= u32::from(test(warp * WARP + lane)) << lane;
                }
                self.0[warp] &= passed;
            }
        }
        self
    }
}

macro_rules! mask_operator {
    ($trait:ident, $method:ident, $combine:expr) => {
        impl $trait for Mask {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                Self(std::array::from_fn(|warp| $combine(self.0[warp], other.0[warp])))
            }
        }
    };
}
mask_operator!(BitAnd, bitand, |a, b| a & b);
mask_operator!(BitOr, bitor, |a, b| a | b);
mask_operator!(Sub, sub, |a, b: u32| a & !b);

/// Runs `body`, which must inline, compiled for the widest vectors that this processor has.
#[inline(always)]
pub fn vectorised<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;

        #[target_feature(enable = "avx2,fma,avx512f")]
        fn avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        if has!("avx2") && has!("fma") {
            // SAFETY: each function runs only once the features that it enables have been detected.
            return unsafe { if has!("avx512f") { avx512(body) } else { avx2(body) } };
        }
    }
    body()
}

/// A scalar that lives in one row, or in two. A narrow one ignores the upper bits of its row.
pub trait Word: Copy + Send + Sync + 'static {
    const WIDE: bool;
    fn join(low: u32, high: u32) -> Self;
    fn split(self) -> [u32; 2];
}

macro_rules! word {
    ($($ty:ty: $wide:literal, $join:expr, $split:expr;)*) => {$(
        impl Word for $ty {
            const WIDE: bool = $wide;
            #[inline(always)]
            fn join(low: u32, high: u32) -> Self {
                $join(low, high)
            }
            #[inline(always)]
            fn split(self) -> [u32; 2] {
                $split(self)
            }
        }
    )*};
}
word! {
    bool: false, |low, _| low != 0, |x| [u32::from(x), 0];
    u32: false, |low, _| low, |x| [x, 0];
    i32: false, |low, _| low as i32, |x| [x as u32, 0];
    f32: false, |low, _| f32::from_bits(low), |x: f32| [x.to_bits(), 0];
    u64: true, |low, high| u64::from(high) << 32 | u64::from(low), |x| [x as u32, (x >> 32) as u32];
    i64: true, |low, high| u64::join(low, high) as i64, |x| (x as u64).split();
    f64: true, |low, high| f64::from_bits(u64::join(low, high)), |x: f64| x.to_bits().split();
    [u32; 2]: true, |low, high| [low, high], |x| x;
}

/// The most rows that a row function reads.
pub const MAX_INPUTS: usize = 8;

/// Fills a low row and, for a wide result, a high row, from rows of the same length.
pub type RowFunction = Box<dyn Fn(&mut [u32], &mut [u32], &[&[u32]; MAX_INPUTS]) + Send + Sync>;

/// A function of `N` [`Word`]s. It also runs on the stale values of idle lanes, so it must be total.
pub trait Scalar<Arguments, const N: usize>: Send + Sync + 'static {
    const WIDE_INPUTS: [bool; N];
    const WIDE_OUTPUT: bool;
    fn apply(&self, low: &mut [u32], high: &mut [u32], inputs: &[&[u32]; MAX_INPUTS]);
}

macro_rules! scalar {
    ($count:literal: $($ty:ident $rows:ident),*) => {
        impl<F, R: Word, $($ty: Word),*> Scalar<($($ty,)*), $count> for F
        where
            F: Fn($($ty),*) -> R + Send + Sync + 'static,
        {
            const WIDE_INPUTS: [bool; $count] = [$($ty::WIDE),*];
            const WIDE_OUTPUT: bool = R::WIDE;

            #[inline(always)]
            fn apply(&self, low: &mut [u32], high: &mut [u32], inputs: &[&[u32]; MAX_INPUTS]) {
                let count = low.len();
                let high = &mut high[..count];
                let mut taken = 0;
                let mut take = |wide: bool| {
                    let first = taken;
                    taken += 1 + usize::from(wide);
                    (&inputs[first][..count], &inputs[taken - 1][..count])
                };
                $(let $rows = take($ty::WIDE);)*
                for lane in 0..count {
                    let result = self($($ty::join($rows.0[lane], $rows.1[lane])),*).split();
                    low[lane] = result[0];
                    if R::WIDE {
                        high[lane] = result[1];
                    }
                }
            }
        }
    };
}
scalar!(1: A a);
scalar!(2: A a, B b);
scalar!(3: A a, B b, C c);
scalar!(4: A a, B b, C c, D d);
