//! The inner loops of the box method. Integer sums wrap, so that only their final values need to fit.

use faltung_core::DType;
use fearless_simd::prelude::*;

use crate::SimdLevel;
use crate::level::vectorized;
use crate::vector::{Ahead, LOAD_ORDER, VECTORS, load, pin, store};

/// Sums of lines of `u16`, `i32`, `f32` or `f64`. They run on to the end of a block of vectors.
#[derive(Debug, Clone, Copy)]
pub(super) struct Adder {
    pub level: SimdLevel,
    pub dtype: DType,
}

/// What an operation reads and writes.
struct Lines<'a> {
    terms: &'a [*const u8],
    to: *mut u8,
    len: usize,
    /// What it prefetches meanwhile.
    ahead: Ahead<1>,
}

#[derive(Clone, Copy)]
enum Operation {
    Sum,
    Difference,
    Accumulate { period: usize },
}

impl Adder {
    /// `to = terms[0] + terms[1] + ...`
    ///
    /// # Safety
    /// There is a term, and all lines reach to the end of the block that holds element `len - 1`. A term
    /// is either `to` itself or apart from it.
    pub unsafe fn sum(self, terms: &[*const u8], to: *mut u8, len: usize, ahead: Option<Ahead<1>>) {
        // SAFETY: the caller's promise.
        unsafe { self.run(Operation::Sum, terms, to, len, ahead) };
    }

    /// `to = terms[0] - terms[1]`
    ///
    /// # Safety
    /// As for [`sum`](Self::sum).
    pub unsafe fn difference(
        self,
        terms: &[*const u8; 2],
        to: *mut u8,
        len: usize,
        ahead: Option<Ahead<1>>,
    ) {
        // SAFETY: the caller's promise.
        unsafe { self.run(Operation::Difference, terms, to, len, ahead) };
    }

    /// `to[i] = to[i - period] + terms[0][i] + ... + terms[3][i]`, starting from zeros.
    ///
    /// # Safety
    /// As for [`sum`](Self::sum); the period is a whole number of vectors.
    pub unsafe fn accumulate(self, terms: &[*const u8; 4], to: *mut u8, len: usize, period: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.run(Operation::Accumulate { period }, terms, to, len, None) };
    }

    unsafe fn run(
        self,
        operation: Operation,
        terms: &[*const u8],
        to: *mut u8,
        len: usize,
        ahead: Option<Ahead<1>>,
    ) {
        #[inline(always)]
        unsafe fn at_level<S: Simd>(simd: S, dtype: DType, operation: Operation, lines: &Lines) {
            // SAFETY: the promise of the operation.
            unsafe {
                match dtype {
                    DType::U16 => lines.run::<S, S::u16s>(simd, operation),
                    DType::I32 => lines.run::<S, S::i32s>(simd, operation),
                    DType::F32 => lines.run::<S, S::f32s>(simd, operation),
                    _ => lines.run::<S, S::f64s>(simd, operation),
                }
            }
        }
        let lines = &Lines { terms, to, len, ahead: ahead.unwrap_or(Ahead::none(to)) };
        // SAFETY: the promise of the operation.
        vectorized!(self.level, simd => unsafe { at_level(simd, self.dtype, operation, lines) });
    }
}

impl Lines<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd, V: SimdBase<S>>(&self, simd: S, operation: Operation) {
        // SAFETY: the promise of the operation. Matching a slice tells the compiler its length.
        unsafe {
            match (operation, self.terms) {
                (Operation::Accumulate { period }, &[a, b, c, d]) => {
                    self.accumulate::<S, V>(simd, [a, b, c, d], period)
                }
                (Operation::Difference, &[a, b]) => self.combine::<S, V, true>(simd, a, &[b]),
                (_, &[a, b]) => self.combine::<S, V, false>(simd, a, &[b]),
                (_, &[a, b, c]) => self.combine::<S, V, false>(simd, a, &[b, c]),
                (_, &[a, b, c, d]) => self.combine::<S, V, false>(simd, a, &[b, c, d]),
                (_, &[a, b, c, d, e]) => self.combine::<S, V, false>(simd, a, &[b, c, d, e]),
                (_, &[first, ref others @ ..]) => self.combine::<S, V, false>(simd, first, others),
                (_, []) => {}
            }
        }
    }

    #[inline(always)]
    unsafe fn combine<S: Simd, V: SimdBase<S>, const SUBTRACTS: bool>(
        &self,
        simd: S,
        first: *const u8,
        others: &[*const u8],
    ) {
        let (&Self { to, len, ahead, .. }, width) = (self, VECTORS * V::LEN);
        for block in 0..len.div_ceil(width) {
            ahead.fetch(1, block * width, width, size_of::<V::Element>());
            let x = block * VECTORS * S::u8s::LEN;
            // SAFETY: the promise of `Adder::sum`.
            unsafe {
                let mut sums = [V::splat(simd, Default::default()); VECTORS];
                for v in LOAD_ORDER {
                    sums[v] = load(simd, first.add(x + v * S::u8s::LEN));
                }
                for term in others {
                    for v in LOAD_ORDER {
                        let term: V = load(simd, term.add(x + v * S::u8s::LEN));
                        sums[v] = pin(if SUBTRACTS { sums[v] - term } else { sums[v] + term });
                    }
                }
                for (v, &sum) in sums.iter().enumerate() {
                    store(sum, to.add(x + v * S::u8s::LEN));
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn accumulate<S: Simd, V: SimdBase<S>>(
        &self,
        simd: S,
        [a, b, c, d]: [*const u8; 4],
        period: usize,
    ) {
        let (to, [bytes, period]) =
            (self.to, [self.len, period].map(|len| len * size_of::<V::Element>()));
        for start in (0..period.min(bytes)).step_by(S::u8s::LEN) {
            let (mut total, mut x) = (V::splat(simd, Default::default()), start);
            while x < bytes {
                // SAFETY: the promise of `Adder::accumulate`.
                unsafe {
                    let first = load::<S, V>(simd, a.add(x)) + load::<S, V>(simd, b.add(x));
                    total +=
                        pin(first + (load::<S, V>(simd, c.add(x)) + load::<S, V>(simd, d.add(x))));
                    store(total, to.add(x));
                }
                x += period;
            }
        }
    }
}
