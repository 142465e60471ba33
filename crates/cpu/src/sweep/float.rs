//! The direct and the separable method in floating point, for any taps.

use std::array;

use faltung_core::{Algorithm, Element, Recipe};
use fearless_simd::prelude::*;

use super::dot::{Lane, MAX_ROWS, Target, has_many_registers};
use super::stencil::{Stencil, Table};
use super::{Passes, Rhythm, Source, Sweep, Window};
use crate::grid::Grid;
use crate::plan::{Built, Setup};
use crate::rows::{Reader, Spans};
use crate::scratch::Buffer;
use crate::vector::{VECTORS, load, store};

/// What becomes of floating-point sums.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deliver {
    Store,
    Add,
}

/// `f32` or `f64`.
pub(crate) trait Float: Element + SimdFloatElement {}
impl Float for f32 {}
impl Float for f64 {}

impl<F: Float> Lane for F {
    type Weight = F;
    type Vector<S: Simd> = F::Native<S>;
    type Finish = Deliver;
    const SIZE: usize = size_of::<F>();
    const PIXEL_SIZE: usize = size_of::<F>();

    #[inline(always)]
    fn rows(vector_bytes: usize) -> usize {
        match vector_bytes {
            _ if has_many_registers(vector_bytes) => 4,
            32 => 3,
            _ => 2,
        }
    }

    #[inline(always)]
    fn mul_add<S: Simd>(
        input: F::Native<S>,
        weight: F::Native<S>,
        sum: F::Native<S>,
    ) -> F::Native<S> {
        input.mul_add(weight, sum)
    }

    #[inline(always)]
    unsafe fn finish<S: Simd>(
        simd: S,
        mut sums: [F::Native<S>; VECTORS],
        how: Deliver,
        to: *mut u8,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if how == Deliver::Add {
                for (v, sum) in sums.iter_mut().enumerate() {
                    *sum += load::<S, F::Native<S>>(simd, to.add(v * S::u8s::LEN));
                }
            }
            for (v, &sum) in sums.iter().enumerate() {
                store(sum, to.add(v * S::u8s::LEN));
            }
        }
    }
}

struct Floats<F: Float> {
    /// The first pass of the separable method, and the lines that it reads.
    across: Option<(Stencil<F>, Buffer)>,
    /// The elements from the first tap of a row to the last.
    reach: usize,
    down: Stencil<F>,
}

pub(super) fn build<F: Float>(setup: &mut Setup, recipe: &Recipe) -> Built {
    let Grid { y, x, channels, .. } = setup.grid;
    let (level, advance, size) = (setup.level, setup.grid.advance(), size_of::<F>());
    let rows = F::rows(level.bytes());
    let separable = matches!(recipe.algorithm, Algorithm::Separable { .. });
    let batch = if separable { rows } else { 1 };
    let window = (rows - 1) * advance + y.taps;
    let rhythm = Rhythm { rows_in: batch, lines_in: batch, rows_out: rows, window, slides: false };
    let tiling = rhythm.tiling(setup, size, usize::MAX, separable);
    let spans = Spans::new(&x, tiling.strip);
    let line_len = spans.pixels().saturating_mul(channels);

    let stencil = |taps: &[f64], columns: usize, advance: usize| {
        let table = Table {
            lines: taps.len() / columns,
            columns,
            weight: |line: usize, column: usize, _| F::from_f64(taps[line * columns + column]),
            start: |column| spans.start(column).saturating_mul(channels),
        };
        let advance = Some(advance).filter(|&advance| advance > 1);
        let mut stencil = Stencil::<F>::new(level, table, advance, recipe.run_length(taps.len()));
        let in_order =
            || stencil.weights().iter().map(|weight| weight.to_f64()).collect::<Vec<_>>();
        if !stencil.is_one_run() && recipe.fits_one_run(&in_order()) {
            stencil.join_runs();
        }
        stencil
    };
    let (across, down) = match &recipe.algorithm {
        Algorithm::Separable { column, row } => {
            let lines = setup.space.reserve(rows, line_len, size);
            (Some((stencil(row, x.taps, 1), lines)), stencil(column, 1, advance))
        }
        Algorithm::Direct { taps } => (None, stencil(taps, x.taps, advance)),
        _ => unreachable!("the others have workers of their own"),
    };
    let passes = Floats { across, reach: x.reach().saturating_mul(channels), down };
    let ring_len = if separable { tiling.strip * channels } else { line_len };
    let reader = Reader::new(setup, spans, x.stride, F::DTYPE, 1.0);
    let sums = (F::DTYPE, recipe.scale);
    Sweep::build(setup, tiling, (passes, reader, rhythm), ring_len.saturating_mul(size), sums)
}

impl<F: Float> Floats<F> {
    fn start() -> (F, [Deliver; 2]) {
        (F::default(), [Deliver::Store, Deliver::Add])
    }
}

impl<F: Float> Passes for Floats<F> {
    fn block_width(&self) -> usize {
        self.down.block_width()
    }

    fn finishes_at_once(&self) -> bool {
        self.down.is_one_run()
    }

    /// The direct method copies its rows: at a pitch that is a power of two they would evict each other.
    fn borrows(&self) -> Option<(usize, usize)> {
        self.across.as_ref().map(|(across, _)| (across.block_width(), self.reach))
    }

    unsafe fn fill(&self, source: &Source, lines: Window) {
        // SAFETY: the caller's promise; the lines were reserved for a strip.
        unsafe {
            let Some((across, inputs)) = &self.across else {
                source.read(0, lines[0]);
                return;
            };
            let last = across.rows - 1;
            let own: [_; MAX_ROWS] =
                array::from_fn(|row| source.scratch.row(*inputs, row.min(last)));
            let mut lent = own;
            (0..across.rows).for_each(|row| lent[row] = source.read(row, own[row]).cast_mut());
            let target = Target {
                rows: array::from_fn(|row| lines[row.min(last)]),
                len: source.len.next_multiple_of(across.block_width()),
                height: across.rows,
                next: 0,
            };
            let ahead = source.ahead(across.rows, across.rows);
            for (part, is_lent) in source.loan.parts(target.len) {
                across.apply(
                    if is_lent { &lent } else { &own },
                    Self::start(),
                    (&target, part),
                    &ahead,
                );
            }
        }
    }

    unsafe fn combine(&self, source: &Source, window: Window, target: &Target) {
        let ahead = source.ahead(0, if self.across.is_some() { 0 } else { self.down.rows });
        // SAFETY: the caller's promise.
        unsafe { self.down.apply(window, Self::start(), (target, 0..target.len), &ahead) };
    }
}
