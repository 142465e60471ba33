//! The inner loops of the box method. Integer sums wrap, so that only their final values need to fit.

use std::convert::identity;

use faltung_core::DType;
use fearless_simd::prelude::*;

use crate::SimdLevel;
use crate::level::vectorized;
use crate::sweep::one_nan;
use crate::vector::{Ahead, LOAD_ORDER, VECTORS, load, mul_high, overlapping, pin, store};

/// Sums of lines of `u16`, `i32`, `f32` or `f64`. They take at least a [block](Self::block).
#[derive(Debug, Clone, Copy)]
pub(super) struct Adder {
    pub level: SimdLevel,
    pub dtype: DType,
}

/// Divides `u16` sums of an odd count of bytes by that count, as `(sum + half) * factor >> (16 + shift)`. The
/// factor is rounded up by less than 2^-15 of itself, which moves a mean by less than 0.008.
#[derive(Debug, Clone, Copy)]
pub(super) struct Mean {
    half: u16,
    factor: u16,
    shift: u32,
}

impl Mean {
    /// `None` unless `scale` makes the mean of `count` bytes, and that has no ties.
    pub fn new(count: usize, scale: f64) -> Option<Self> {
        let serves = (3..256).contains(&count) && count % 2 == 1 && scale == 1.0 / count as f64;
        serves.then(|| {
            let shift = count.ilog2();
            Self {
                half: count as u16 / 2,
                factor: (1_usize << (16 + shift)).div_ceil(count) as u16,
                shift,
            }
        })
    }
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
enum Operation<'a> {
    Sum,
    Difference,
    Mean(&'a Mean),
    Accumulate { period: usize },
}

impl Adder {
    /// The elements in a block.
    pub fn block(self) -> usize {
        VECTORS * self.level.bytes() / self.dtype.size()
    }

    /// `to = terms[0] + terms[1] + ...`
    ///
    /// # Safety
    /// There is a term, all lines hold `len` elements and at least a block, and `to` lies apart from the terms.
    pub unsafe fn sum(self, terms: &[*const u8], to: *mut u8, len: usize, ahead: Option<Ahead<1>>) {
        // SAFETY: the caller's promise.
        unsafe { self.run(Operation::Sum, terms, to, len, ahead) };
    }

    /// The sum of `u16` terms, as a mean in bytes.
    ///
    /// # Safety
    /// As for [`sum`](Self::sum).
    pub unsafe fn mean(
        self,
        mean: &Mean,
        terms: &[*const u8],
        to: *mut u8,
        len: usize,
        ahead: Option<Ahead<1>>,
    ) {
        // SAFETY: the caller's promise.
        unsafe { self.run(Operation::Mean(mean), terms, to, len, ahead) };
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
    /// As for [`sum`](Self::sum); the lines end with a whole vector, and the period is a whole number of them.
    pub unsafe fn accumulate(self, terms: &[*const u8; 4], to: *mut u8, len: usize, period: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.run(Operation::Accumulate { period }, terms, to, len, None) };
    }

    #[inline]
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
                match (dtype, operation) {
                    (_, Operation::Mean(mean)) => lines.mean(simd, *mean),
                    (DType::U16, _) => lines.run::<S, S::u16s>(simd, operation, identity),
                    (DType::I32, _) => lines.run::<S, S::i32s>(simd, operation, identity),
                    (DType::F32, _) => lines.run::<S, S::f32s>(
                        simd,
                        operation,
                        #[inline(always)]
                        |sums| one_nan::<S, f32>(sums),
                    ),
                    _ => lines.run::<S, S::f64s>(
                        simd,
                        operation,
                        #[inline(always)]
                        |sums| one_nan::<S, f64>(sums),
                    ),
                }
            }
        }
        let lines = &Lines { terms, to, len, ahead: ahead.unwrap_or(Ahead::none(to)) };
        let (operation, dtype) = (&operation, self.dtype);
        // SAFETY: the promise of the operation.
        vectorized!(self.level, simd => unsafe { at_level(simd, dtype, *operation, lines) });
    }
}

impl Lines<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd, V: SimdBase<S>>(
        &self,
        simd: S,
        operation: Operation,
        finish: impl Fn(V) -> V,
    ) {
        let to = self.to;
        // SAFETY: the promise of the operation.
        unsafe {
            macro_rules! keep {
                () => {
                    #[inline(always)]
                    |x, sums| {
                        for (v, sum) in sums.into_iter().enumerate() {
                            store(
                                finish(sum),
                                to.add(x * size_of::<V::Element>() + v * S::u8s::LEN),
                            );
                        }
                    }
                };
            }
            match (operation, self.terms) {
                (Operation::Accumulate { period }, &[a, b, c, d]) => {
                    self.accumulate::<S, V>(simd, [a, b, c, d], period)
                }
                (Operation::Difference, &[a, b]) => {
                    self.combine::<S, V, true>(simd, a, &[b], keep!())
                }
                _ => self.sum::<S, V>(simd, keep!()),
            }
        }
    }

    #[inline(always)]
    unsafe fn mean<S: Simd>(&self, simd: S, Mean { half, factor, shift }: Mean) {
        let (to, factor) = (self.to, S::u16s::splat(simd, factor));
        // SAFETY: the promise of `Adder::mean`.
        unsafe {
            self.sum::<S, S::u16s>(
                simd,
                #[inline(always)]
                |x, sums| {
                    for (v, &[a, b]) in sums.as_chunks().0.iter().enumerate() {
                        let (a, b) =
                            (mul_high::<S>(a + half, factor), mul_high::<S>(b + half, factor));
                        store((a >> shift).relaxed_narrow(b >> shift), to.add(x + v * S::u8s::LEN));
                    }
                },
            );
        }
    }

    #[inline(always)]
    unsafe fn sum<S: Simd, V: SimdBase<S>>(&self, simd: S, deliver: impl Fn(usize, [V; VECTORS])) {
        // SAFETY: the promise of the operation. Matching a slice tells the compiler its length.
        unsafe {
            match *self.terms {
                [a, b, c] => self.combine::<S, V, false>(simd, a, &[b, c], deliver),
                [a, b, c, d] => self.combine::<S, V, false>(simd, a, &[b, c, d], deliver),
                [a, b, c, d, e] => self.combine::<S, V, false>(simd, a, &[b, c, d, e], deliver),
                [first, ref others @ ..] => {
                    self.combine::<S, V, false>(simd, first, others, deliver)
                }
                [] => {}
            }
        }
    }

    /// Calls `deliver` with the first element of each block, and its sums.
    #[inline(always)]
    unsafe fn combine<S: Simd, V: SimdBase<S>, const SUBTRACTS: bool>(
        &self,
        simd: S,
        first: *const u8,
        others: &[*const u8],
        deliver: impl Fn(usize, [V; VECTORS]),
    ) {
        let (&Self { len, ahead, .. }, width) = (self, VECTORS * V::LEN);
        for start in overlapping(len.max(width), width) {
            ahead.fetch(1, start, width, size_of::<V::Element>());
            let x = start * size_of::<V::Element>();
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
                deliver(start, sums);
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
