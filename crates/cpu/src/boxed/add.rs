//! The inner loops of the box method. Integer sums wrap, so that only their final values need to fit.

use faltung_core::DType;
use fearless_simd::prelude::*;

use crate::SimdLevel;
use crate::level::{load, store, vectorized};

const VECTORS: usize = 4;

/// Sums of lines of `u16`, `i32`, `f32` or `f64`. They run on to the end of a block of vectors.
#[derive(Debug, Clone, Copy)]
pub(super) struct Adder {
    pub level: SimdLevel,
    pub dtype: DType,
}

/// Calls a function that is generic over the level and a vector with the one for the adder's type.
macro_rules! with_vector {
    ($adder:expr, $function:ident($($argument:expr),*)) => {{
        #[inline(always)]
        unsafe fn at_level<S: Simd>(simd: S, dtype: DType, arguments: Arguments) {
            // SAFETY: the promise of the function that this is expanded in.
            unsafe {
                match dtype {
                    DType::U16 => $function::<S, S::u16s>(simd, arguments),
                    DType::I32 => $function::<S, S::i32s>(simd, arguments),
                    DType::F32 => $function::<S, S::f32s>(simd, arguments),
                    _ => $function::<S, S::f64s>(simd, arguments),
                }
            }
        }
        let (dtype, arguments) = ($adder.dtype, ($($argument),*));
        // SAFETY: as above.
        vectorized!($adder.level, simd => unsafe { at_level(simd, dtype, arguments) })
    }};
}

/// Terms, destination, its length in bytes, and a period in bytes.
type Arguments<'a> = (&'a [*const u8], *mut u8, usize, usize);

impl Adder {
    /// `to = terms[0] + terms[1] + ...`
    ///
    /// # Safety
    /// There is a term, and all lines reach to the end of the block that holds element `len - 1`. A term
    /// is either `to` itself or apart from it.
    pub unsafe fn sum(self, terms: &[*const u8], to: *mut u8, len: usize) {
        with_vector!(self, sum(terms, to, len * self.dtype.size(), 0));
    }

    /// `to = terms[0] - terms[1]`
    ///
    /// # Safety
    /// As for [`sum`](Self::sum).
    pub unsafe fn difference(self, terms: &[*const u8; 2], to: *mut u8, len: usize) {
        with_vector!(self, difference(&terms[..], to, len * self.dtype.size(), 0));
    }

    /// `to[i] = to[i - period] + terms[0][i] + ...` for four terms, starting from zeros.
    ///
    /// # Safety
    /// As for [`sum`](Self::sum); the period is a whole number of vectors.
    pub unsafe fn accumulate(self, terms: &[*const u8; 4], to: *mut u8, len: usize, period: usize) {
        let size = self.dtype.size();
        with_vector!(self, accumulate(&terms[..], to, len * size, period * size));
    }
}

#[inline(always)]
unsafe fn sum<S: Simd, V: SimdBase<S>>(simd: S, (terms, to, bytes, _): Arguments) {
    let Some((first, others)) = terms.split_first() else { return };
    for x in (0..bytes).step_by(VECTORS * S::u8s::LEN) {
        // SAFETY: the promise of `Adder::sum`.
        unsafe {
            let mut sums = [V::splat(simd, Default::default()); VECTORS];
            for (v, sum) in sums.iter_mut().enumerate() {
                *sum = load(simd, first.add(x + v * S::u8s::LEN));
            }
            for term in others {
                for (v, sum) in sums.iter_mut().enumerate() {
                    *sum += load::<S, V>(simd, term.add(x + v * S::u8s::LEN));
                }
            }
            for (v, &sum) in sums.iter().enumerate() {
                store(sum, to.add(x + v * S::u8s::LEN));
            }
        }
    }
}

#[inline(always)]
unsafe fn difference<S: Simd, V: SimdBase<S>>(simd: S, (terms, to, bytes, _): Arguments) {
    let &[plus, minus] = terms else { return };
    for x in (0..bytes).step_by(S::u8s::LEN) {
        // SAFETY: the promise of `Adder::difference`.
        unsafe {
            store(load::<S, V>(simd, plus.add(x)) - load::<S, V>(simd, minus.add(x)), to.add(x))
        };
    }
}

#[inline(always)]
unsafe fn accumulate<S: Simd, V: SimdBase<S>>(simd: S, (terms, to, bytes, period): Arguments) {
    let &[a, b, c, d] = terms else { return };
    for start in (0..period.min(bytes)).step_by(S::u8s::LEN) {
        let (mut total, mut x) = (V::splat(simd, Default::default()), start);
        while x < bytes {
            // SAFETY: the promise of `Adder::accumulate`.
            unsafe {
                total += (load::<S, V>(simd, a.add(x)) + load::<S, V>(simd, b.add(x)))
                    + (load::<S, V>(simd, c.add(x)) + load::<S, V>(simd, d.add(x)));
                store(total, to.add(x));
            }
            x += period;
        }
    }
}
