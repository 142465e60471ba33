//! An outer product plus one tap, such as an unsharp mask: a separable filter, to which the image is then added.

use std::marker::PhantomData;

use faltung_core::{Algorithm, Recipe};
use fearless_simd::prelude::*;

use super::dot::Target;
use super::float::{Float, one_nan};
use super::{Parts, Passes, Source, Window};
use crate::SimdLevel;
use crate::level::vectorized;
use crate::plan::Setup;
use crate::rows::Loan;
use crate::scratch::Buffer;
use crate::vector::{load, store};

/// The tap apart from the outer product.
#[derive(Debug, Clone, Copy)]
pub(super) struct Impulse {
    row: usize,
    column: usize,
    weight: f64,
}

impl Impulse {
    /// The recipe for the outer product, and the tap, if a recipe is their sum.
    pub fn split(recipe: &Recipe) -> Option<(Recipe, Self)> {
        let Algorithm::LowRank { terms } = &recipe.algorithm else { return None };
        let [first, second] = &terms[..] else { return None };
        let only = |taps: &[f64]| {
            let mut used = (0..taps.len()).filter(|&tap| taps[tap] != 0.0);
            used.next().filter(|_| used.next().is_none())
        };
        let (row, column) = (only(&second.column)?, only(&second.row)?);
        let algorithm =
            Algorithm::Separable { column: first.column.clone(), row: first.row.clone() };
        let impulse = Self { row, column, weight: second.column[row] * second.row[column] };
        Some((Recipe { algorithm, estimates: Vec::new(), ..*recipe }, impulse))
    }

    /// Adds the tap to passes whose lines and sums are of `F`.
    pub fn add_to<F: Float>(self, setup: &mut Setup, parts: Parts) -> Parts {
        let (channels, spans) = (setup.grid.channels, parts.spans);
        let passes = WithImpulse::<F> {
            level: setup.level,
            passes: parts.passes,
            impulse: self,
            start: spans.start(self.column).saturating_mul(channels),
            line: setup.space.reserve(1, spans.pixels().saturating_mul(channels), size_of::<F>()),
            sums: PhantomData,
        };
        Parts { passes: Box::new(passes), ..parts }
    }
}

struct WithImpulse<F> {
    level: SimdLevel,
    passes: Box<dyn Passes>,
    impulse: Impulse,
    /// The element of a line that the tap reads for the first output, and that line.
    start: usize,
    line: Buffer,
    sums: PhantomData<F>,
}

impl<F: Float> WithImpulse<F> {
    /// `sums += weight * inputs`, in whole vectors.
    #[inline(always)]
    unsafe fn add<S: Simd>(&self, simd: S, inputs: *const u8, sums: *mut u8, len: usize) {
        let weight = F::Native::<S>::splat(simd, F::from_f64(self.impulse.weight));
        for x in (0..len.div_ceil(F::Native::<S>::LEN)).map(|vector| vector * S::u8s::LEN) {
            // SAFETY: both are lines of scratch, which have room for the rest of a vector.
            unsafe {
                let [input, sum]: [F::Native<S>; 2] =
                    [load(simd, inputs.add(x)), load(simd, sums.add(x))];
                store(one_nan::<S, F>(input.mul_add(weight, sum)), sums.add(x));
            }
        }
    }
}

impl<F: Float> Passes for WithImpulse<F> {
    fn block_width(&self) -> usize {
        self.passes.block_width()
    }

    fn distance(&self, len: usize) -> usize {
        self.passes.distance(len)
    }

    fn finishes_at_once(&self) -> bool {
        false
    }

    fn borrows(&self) -> Option<(usize, usize)> {
        self.passes.borrows()
    }

    unsafe fn fill(&self, source: &Source, lines: Window) {
        // SAFETY: the caller's promise.
        unsafe { self.passes.fill(source, lines) };
    }

    unsafe fn move_line(&self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.passes.move_line(from, to, len) };
    }

    unsafe fn combine(&self, source: &Source, window: Window, target: &Target) {
        let (line, len) = (source.scratch.row(self.line, 0), target.len);
        let whole = Source { number: source.top, loan: Loan::default(), ..*source };
        // SAFETY: the caller's promise. Passes that do not finish at once are given rows of scratch.
        unsafe {
            self.passes.combine(source, window, target);
            for (row, &sums) in target.rows[..target.height].iter().enumerate() {
                whole.read(row * source.grid.advance() + self.impulse.row, line);
                let inputs = line.add(self.start * size_of::<F>());
                vectorized!(self.level, simd => self.add(simd, inputs, sums, len));
            }
        }
    }
}
