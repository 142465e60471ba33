//! Prefix sums of `i32` along a line, within registers. They need a quick permutation of a whole vector, as
//! AVX-512 has.

use fearless_simd::prelude::*;

use crate::SimdLevel;
use crate::level::vectorized;
use crate::vector::{VECTORS, load, store};

const LANES: usize = 16;
/// For each byte of a vector, the byte that it is taken from.
type Order = [u8; 4 * LANES];

#[derive(Debug)]
pub(super) struct Scan {
    level: SimdLevel,
    /// Moves up by 1, 2, 4 and 8 steps, as far as those are within a vector, and the lanes that are then valid.
    doublings: Vec<(Order, [i32; LANES])>,
    /// Takes each lane of a block's vectors to the last one before the block that is whole steps away.
    carries: [Order; VECTORS],
}

fn order(source: impl Fn(usize) -> usize) -> Order {
    std::array::from_fn(|byte| (4 * source(byte / 4) + byte % 4) as u8)
}

impl Scan {
    /// For sums of elements that lie `step` apart.
    pub fn new(level: SimdLevel, step: usize) -> Option<Box<Self>> {
        (level.bytes() == 4 * LANES && step < LANES).then(|| {
            let shifts = (0..4).map(|power| step << power).filter(|&shift| shift < LANES);
            let doubling = |shift: usize| {
                (
                    order(|lane| lane.saturating_sub(shift)),
                    std::array::from_fn(|lane| -i32::from(lane >= shift)),
                )
            };
            let carries =
                std::array::from_fn(|v| order(|lane| LANES - step + (v * LANES + lane) % step));
            Box::new(Self { level, doublings: shifts.map(doubling).collect(), carries })
        })
    }

    /// `to[i] = from[i] + to[i - step]`, starting from zeros and wrapping around.
    ///
    /// # Safety
    /// Both lines reach to the end of the block of vectors that holds element `len - 1`.
    pub unsafe fn run(&self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise; `new` has seen the level's width.
        vectorized!(self.level, simd => unsafe {
            match self.doublings.len() {
                1 => self.sweep::<_, 1>(simd, from, to, len),
                2 => self.sweep::<_, 2>(simd, from, to, len),
                3 => self.sweep::<_, 3>(simd, from, to, len),
                _ => self.sweep::<_, 4>(simd, from, to, len),
            }
        });
    }

    #[inline(always)]
    unsafe fn sweep<S: Simd, const DOUBLINGS: usize>(
        &self,
        simd: S,
        from: *const u8,
        to: *mut u8,
        len: usize,
    ) {
        if S::i32s::LEN != LANES {
            return;
        }
        let zero = S::i32s::splat(simd, 0);
        let (mut doublings, mut carries) =
            ([(zero.to_bytes(), zero); DOUBLINGS], [zero.to_bytes(); VECTORS]);
        for (vectors, (order, valid)) in doublings.iter_mut().zip(&self.doublings) {
            *vectors = (SimdBase::from_slice(simd, order), S::i32s::from_slice(simd, valid));
        }
        for (vector, order) in carries.iter_mut().zip(&self.carries) {
            *vector = SimdBase::from_slice(simd, order);
        }
        let mut last = zero;
        for block in 0..len.div_ceil(VECTORS * LANES) {
            // Only what came before the block waits for the previous one, so blocks overlap in time.
            let (before, mut within) = (last, zero);
            for (v, &carry) in carries.iter().enumerate() {
                let x = (block * VECTORS + v) * S::u8s::LEN;
                // SAFETY: the promise of `run`.
                let mut sums: S::i32s = unsafe { load(simd, from.add(x)) };
                for (order, valid) in doublings {
                    sums += sums.swizzle_dyn(order) & valid;
                }
                within = if v == 0 { sums } else { sums + within.swizzle_dyn(carries[0]) };
                last = within + before.swizzle_dyn(carry);
                // SAFETY: as above.
                unsafe { store(last, to.add(x)) };
            }
        }
    }
}
