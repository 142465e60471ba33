//! The inner loops of the box method. Integer sums wrap, so that only their final values need to fit.

use std::convert::identity;

use faltung_core::DType;
use fearless_simd::prelude::*;

use crate::SimdLevel;
use crate::level::vectorized;
use crate::sweep::one_nan;
use crate::vector::{
    Ahead, LOAD_ORDER, VECTORS, load, mul_high, overlapping, pin, round_up_to, store, to_bytes,
};

/// Where results go, and whether as means in bytes.
pub(super) type Destination<'a> = (*mut u8, Option<&'a Mean>);

/// Sums of lines of `u16`, `i32`, `f32` or `f64`. They take at least a [block](Self::block).
#[derive(Debug, Clone, Copy)]
pub(super) struct Adder {
    pub level: SimdLevel,
    pub dtype: DType,
}

/// Turns sums into bytes within the pass that makes them.
#[derive(Debug, Clone, Copy)]
pub(super) enum Mean {
    /// For `u16`.
    Fixed(Divisor),
    /// For `i32`: a scale.
    Float(f32),
}

/// `sum * factor >> (16 + shift)` is `sum / count`, rounded down.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Divisor {
    count: u16,
    factor: u16,
    shift: u32,
}

impl Divisor {
    /// For `u16` sums of `count` bytes. `None` unless `scale` makes their mean and 16 bits divide exactly.
    pub fn new(count: usize, scale: f64) -> Option<Self> {
        if !(2..=256).contains(&count) || scale != 1.0 / count as f64 {
            return None;
        }
        let (half, shift) = (count / 2, (count - 1).ilog2());
        let one = 1_usize << (16 + shift);
        let factor = one.div_ceil(count);
        let is_exact = (factor * count - one) * (255 * count + half) < one;
        is_exact.then_some(Self { count: count as u16, factor: factor as u16, shift })
    }

    /// To nearest, with ties to even.
    #[inline(always)]
    pub fn divide<S: Simd>(self, sums: S::u16s) -> S::u16s {
        let (sums, factor) = (sums + self.count / 2, S::u16s::splat(sums.token(), self.factor));
        let up = mul_high::<S>(sums, factor) >> self.shift;
        if self.count % 2 == 1 {
            return up;
        }
        (up * self.count).simd_eq(sums).select(up & !1, up)
    }
}

/// What an operation reads and writes.
struct Lines<'a> {
    terms: &'a [*const u8],
    to: *mut u8,
    /// How a sum or a difference becomes bytes, if it does.
    mean: Option<&'a Mean>,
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
    /// The elements in a block.
    pub fn block(self) -> usize {
        VECTORS * self.level.bytes() / self.dtype.size()
    }

    /// `to = terms[0] + terms[1] + ...`
    ///
    /// # Safety
    /// There is a term, all lines hold `len` elements and at least a block, and `to` lies apart from the terms.
    pub unsafe fn sum(
        self,
        terms: &[*const u8],
        to: Destination,
        len: usize,
        ahead: Option<Ahead<1>>,
    ) {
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
        to: Destination,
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
        unsafe { self.run(Operation::Accumulate { period }, terms, (to, None), len, None) };
    }

    #[inline]
    unsafe fn run(
        self,
        operation: Operation,
        terms: &[*const u8],
        (to, mean): Destination,
        len: usize,
        ahead: Option<Ahead<1>>,
    ) {
        #[inline(always)]
        unsafe fn at_level<S: Simd>(simd: S, dtype: DType, operation: Operation, lines: &Lines) {
            // SAFETY: the promise of the operation.
            unsafe {
                match (dtype, lines.mean) {
                    (_, Some(&Mean::Fixed(divisor))) => lines.fixed_mean(simd, divisor),
                    (_, Some(&Mean::Float(scale))) => lines.float_mean(simd, operation, scale),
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
        let lines = &Lines { terms, to, mean, len, ahead: ahead.unwrap_or(Ahead::none(to)) };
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
    unsafe fn fixed_mean<S: Simd>(&self, simd: S, divisor: Divisor) {
        let to = self.to;
        // SAFETY: the promise of `Adder::sum`.
        unsafe {
            self.sum::<S, S::u16s>(
                simd,
                #[inline(always)]
                |x, sums| {
                    for (v, &[a, b]) in sums.as_chunks().0.iter().enumerate() {
                        let (a, b) = (divisor.divide::<S>(a), divisor.divide::<S>(b));
                        // Past the end of a short row, the lanes may hold anything.
                        store(a.saturating_narrow(b), to.add(x + v * S::u8s::LEN));
                    }
                },
            );
        }
    }

    #[inline(always)]
    unsafe fn float_mean<S: Simd>(&self, simd: S, operation: Operation, scale: f32) {
        let to = self.to;
        // SAFETY: the promise of the operation.
        unsafe {
            macro_rules! keep {
                () => {
                    #[inline(always)]
                    |x, mut sums: [S::i32s; VECTORS]| {
                        for sum in &mut sums {
                            *sum = round_up_to::<S>(sum.to_float::<S::f32s>() * scale, 255.0);
                        }
                        store(to_bytes::<S>(sums), to.add(x));
                    }
                };
            }
            match (operation, self.terms) {
                (Operation::Difference, &[a, b]) => {
                    self.combine::<S, _, true>(simd, a, &[b], keep!())
                }
                (_, [first, others @ ..]) => {
                    self.combine::<S, _, false>(simd, *first, others, keep!())
                }
                (_, []) => {}
            }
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
            if ahead.size > 0 {
                ahead.fetch(1, start, width, size_of::<V::Element>());
            }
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
