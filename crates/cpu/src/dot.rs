//! The inner loop of the direct and the separable method: weighted sums of lines, for a block of several
//! rows and [`VECTORS`] vectors that stays in registers.

use faltung_core::DType;
use fearless_simd::prelude::*;

use crate::SimdLevel;
use crate::level::{load, store, vectorized};

/// The width of a block.
pub(crate) const VECTORS: usize = 4;
/// The greatest height of a block.
pub(crate) const MAX_ROWS: usize = 4;

type Block<V, const ROWS: usize> = [[V; VECTORS]; ROWS];

/// What a vector's lanes hold, which is also the type of a weight.
pub(crate) trait Lane: Copy + Default + PartialEq + Send + Sync + 'static {
    type Vector<S: Simd>: SimdBase<S, Element = Self>;
    /// What can become of a block's sums.
    type Finish: Copy;
    const DTYPE: DType;
    /// The height of a block: as many sums as the registers hold beside the operands.
    fn rows(vector_bytes: usize) -> usize;

    fn mul_add<S: Simd>(
        input: Self::Vector<S>,
        weight: Self::Vector<S>,
        sum: Self::Vector<S>,
    ) -> Self::Vector<S>;

    /// # Safety
    /// The block that starts `x` lanes into each of the rows `to` is writable.
    unsafe fn finish<S: Simd, const ROWS: usize>(
        simd: S,
        sums: Block<Self::Vector<S>, ROWS>,
        finish: Self::Finish,
        to: &[*mut u8; MAX_ROWS],
        x: usize,
    );
}

/// What becomes of floating-point sums.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deliver {
    Store,
    Add,
}

/// A floating-point lane.
pub(crate) trait Float: Lane<Finish = Deliver> + faltung_core::Element {}

macro_rules! float_lanes {
    ($($type:ty: $vector:ident, $dtype:ident;)+) => {$(
        impl Float for $type {}

        impl Lane for $type {
            type Vector<S: Simd> = S::$vector;
            type Finish = Deliver;
            const DTYPE: DType = DType::$dtype;

            #[inline(always)]
            fn rows(vector_bytes: usize) -> usize {
                match vector_bytes {
                    _ if cfg!(target_arch = "aarch64") => 4,
                    64 => 4,
                    32 => 3,
                    _ => 2,
                }
            }

            #[inline(always)]
            fn mul_add<S: Simd>(input: S::$vector, weight: S::$vector, sum: S::$vector) -> S::$vector {
                input.mul_add(weight, sum)
            }

            #[inline(always)]
            unsafe fn finish<S: Simd, const ROWS: usize>(
                simd: S,
                sums: Block<S::$vector, ROWS>,
                finish: Deliver,
                to: &[*mut u8; MAX_ROWS],
                x: usize,
            ) {
                // SAFETY: the caller's promise.
                unsafe { deliver(simd, sums, finish, to, x * size_of::<Self>()) }
            }
        }
    )+};
}

float_lanes! {
    f32: f32s, F32;
    f64: f64s, F64;
}

#[inline(always)]
unsafe fn deliver<S: Simd, V: SimdBase<S>, const ROWS: usize>(
    simd: S,
    sums: Block<V, ROWS>,
    how: Deliver,
    to: &[*mut u8; MAX_ROWS],
    offset: usize,
) {
    macro_rules! each {
        (|$sum:ident, $place:ident| $action:expr) => {
            for row in 0..ROWS {
                for (v, &$sum) in sums[row].iter().enumerate() {
                    let $place = to[row].wrapping_add(offset + v * S::u8s::LEN);
                    // SAFETY: the promise of `Lane::finish`.
                    unsafe { $action };
                }
            }
        };
    }
    match how {
        Deliver::Store => each!(|sum, place| store(sum, place)),
        Deliver::Add => each!(|sum, place| store(sum + load::<S, V>(simd, place), place)),
    }
}

/// How the terms of a block's rows are listed.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Terms {
    /// This many terms, each with one weight and an input for every row.
    Apart(usize),
    /// Terms with one input and a weight for every row, so that one load feeds several products. The rows
    /// join one by one and then leave one by one, and these are the numbers of terms between those events.
    Staggered([usize; 2 * MAX_ROWS - 1]),
}

/// One sweep along some rows.
pub(crate) struct Dot<'a, L: Lane> {
    pub terms: Terms,
    pub inputs: &'a [*const u8],
    pub weights: &'a [L],
    /// What each sum starts from.
    pub initial: L,
    pub finish: L::Finish,
    pub to: [*mut u8; MAX_ROWS],
    /// The lanes in a row: at least a block. A last block that is not whole overlaps the one before it.
    pub len: usize,
}

impl<L: Lane> Dot<'_, L> {
    /// # Safety
    /// `terms` describes `inputs` and `weights` for this level's block height, and `len` lanes are
    /// readable at each input and writable in each row.
    pub unsafe fn run(&self, level: SimdLevel) {
        // SAFETY: the caller's promise.
        vectorized!(level, simd => unsafe { self.at_level(simd) });
    }

    #[inline(always)]
    unsafe fn at_level<S: Simd>(&self, simd: S) {
        // SAFETY: the promise of `run`.
        unsafe {
            match L::rows(S::u8s::LEN) {
                2 => self.sweep::<S, 2>(simd),
                3 => self.sweep::<S, 3>(simd),
                _ => self.sweep::<S, 4>(simd),
            }
        }
    }

    #[inline(always)]
    unsafe fn sweep<S: Simd, const ROWS: usize>(&self, simd: S) {
        let width = VECTORS * L::Vector::<S>::LEN;
        let mut next = 0;
        while next < self.len {
            let x = next.min(self.len - width);
            next += width;
            let mut cursor = Cursor::<S, L, ROWS> {
                simd,
                sums: [[L::Vector::splat(simd, self.initial); VECTORS]; ROWS],
                input: self.inputs.as_ptr(),
                weight: self.weights.as_ptr(),
                offset: x * size_of::<L>(),
            };
            // SAFETY: the promise of `run`.
            unsafe {
                match &self.terms {
                    Terms::Apart(count) => cursor.apart(*count),
                    Terms::Staggered(counts) => {
                        cursor.staggered::<0>(counts);
                        cursor.staggered::<1>(counts);
                        cursor.staggered::<2>(counts);
                        cursor.staggered::<3>(counts);
                        cursor.staggered::<4>(counts);
                        cursor.staggered::<5>(counts);
                        cursor.staggered::<6>(counts);
                    }
                }
                L::finish(simd, cursor.sums, self.finish, &self.to, x);
            }
        }
    }
}

/// A block's sums, and its place in the lists of inputs and weights.
struct Cursor<S: Simd, L: Lane, const ROWS: usize> {
    simd: S,
    sums: Block<L::Vector<S>, ROWS>,
    input: *const *const u8,
    weight: *const L,
    offset: usize,
}

impl<S: Simd, L: Lane, const ROWS: usize> Cursor<S, L, ROWS> {
    #[inline(always)]
    unsafe fn apart(&mut self, count: usize) {
        for _ in 0..count {
            // SAFETY: the promise of `Dot::run`.
            unsafe {
                let weight = L::Vector::splat(self.simd, *self.weight);
                for row in 0..ROWS {
                    let input = (*self.input.add(row)).add(self.offset);
                    for (v, sum) in self.sums[row].iter_mut().enumerate() {
                        *sum =
                            L::mul_add(load(self.simd, input.add(v * S::u8s::LEN)), weight, *sum);
                    }
                }
                (self.input, self.weight) = (self.input.add(ROWS), self.weight.add(1));
            }
        }
    }

    #[inline(always)]
    unsafe fn staggered<const STAGE: usize>(&mut self, counts: &[usize; 2 * MAX_ROWS - 1]) {
        if STAGE >= 2 * ROWS - 1 {
            return;
        }
        for _ in 0..counts[STAGE] {
            // SAFETY: the promise of `Dot::run`.
            unsafe {
                let input = (*self.input).add(self.offset);
                for v in 0..VECTORS {
                    let input = load(self.simd, input.add(v * S::u8s::LEN));
                    for row in (STAGE + 1).saturating_sub(ROWS)..ROWS.min(STAGE + 1) {
                        let weight = L::Vector::splat(self.simd, *self.weight.add(row));
                        self.sums[row][v] = L::mul_add(input, weight, self.sums[row][v]);
                    }
                }
                (self.input, self.weight) = (self.input.add(1), self.weight.add(ROWS));
            }
        }
    }
}
