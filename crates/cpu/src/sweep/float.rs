//! The direct, the separable and the low-rank method in floating point, for any taps.

use std::array;

use faltung_core::{Algorithm, Element, Recipe};
use fearless_simd::prelude::*;

use super::dot::{Lane, MAX_ROWS, Target, has_many_registers};
use super::stencil::{Stencil, Table, products, used};
use super::{Passes, Rhythm, Source, Sweep, Window};
use crate::SimdLevel;
use crate::cost::Pace;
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

/// Makes all NaNs the same. Which of two an instruction passes on depends on the order of its operands, and so
/// on an output's place in its block, which the thread count moves.
#[inline(always)]
pub(crate) fn one_nan<S: Simd, F: Float>(sums: F::Native<S>) -> F::Native<S> {
    sums.simd_eq(sums).select(sums, F::Native::<S>::splat(sums.token(), F::from_f64(f64::NAN)))
}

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
                store(one_nan::<S, F>(sum), to.add(v * S::u8s::LEN));
            }
        }
    }
}

struct Floats<F: Float> {
    /// The first pass of each separable term, and the bytes between their parts of a line of the ring.
    across: (Vec<Stencil<F>>, usize),
    /// The lines that the first passes read.
    inputs: Buffer,
    /// The elements from the first tap of a row to the last.
    reach: usize,
    down: Stencil<F>,
}

pub(super) fn build<F: Float>(setup: &mut Setup, recipe: &Recipe) -> Built {
    let Grid { y, x, channels, .. } = setup.grid;
    let (level, advance, size) = (setup.level, setup.grid.advance(), size_of::<F>());
    let terms = terms(recipe);
    let rows = F::rows(level.bytes());
    let batch = if terms.is_empty() { 1 } else { rows };
    let window = (rows - 1) * advance + y.taps;
    let rhythm = Rhythm { rows_in: batch, lines_in: batch, rows_out: rows, window, slides: false };
    let tiling = rhythm.tiling(setup, size * terms.len().max(1), usize::MAX, !terms.is_empty());
    let spans = Spans::new(&x, tiling.strip);
    let line_len = spans.pixels().saturating_mul(channels);
    let start = |column| spans.start(column).saturating_mul(channels);
    let term_len = (tiling.strip * channels).next_multiple_of(VECTORS * level.bytes() / size);

    let across = terms.iter().map(|(_, row)| {
        let table =
            Table { lines: 1, columns: x.taps, weight: |_, tap, _| F::from_f64(row[tap]), start };
        stencil(level, recipe, table, 1, row)
    });
    let (down, ring_len) = if let Algorithm::Direct { taps } = &recipe.algorithm {
        let weight = |line, column, _| F::from_f64(taps[line * x.taps + column]);
        (
            stencil(
                level,
                recipe,
                Table { lines: y.taps, columns: x.taps, weight, start },
                advance,
                taps,
            ),
            line_len,
        )
    } else {
        // The terms lie side by side in the ring, so the second pass is one stencil with a column for each.
        let weight = |line: usize, term: usize, _| F::from_f64(terms[term].0[line]);
        let table =
            Table { lines: y.taps, columns: terms.len(), weight, start: |term| term * term_len };
        (stencil(level, recipe, table, advance, terms[0].0), terms.len() * term_len)
    };
    let passes = Floats {
        across: (across.collect(), term_len * size),
        inputs: setup.space.reserve(if terms.is_empty() { 0 } else { rows }, line_len, size),
        reach: x.reach().saturating_mul(channels),
        down,
    };
    let reader = Reader::new(setup, spans, x.stride, F::DTYPE, 1.0);
    let sums = (F::DTYPE, recipe.scale);
    Sweep::build(setup, tiling, (passes, reader, rhythm), ring_len.saturating_mul(size), sums)
}

/// The columns and the rows whose outer products add up to the kernel; none for the direct method.
fn terms(recipe: &Recipe) -> Vec<(&[f64], &[f64])> {
    match &recipe.algorithm {
        Algorithm::Separable { column, row } => vec![(column, row)],
        Algorithm::LowRank { terms } => {
            terms.iter().map(|term| (&term.column[..], &term.row[..])).collect()
        }
        _ => Vec::new(),
    }
}

pub(super) fn pace(grid: &Grid, recipe: &Recipe) -> Pace {
    let (mut pace, share) = (Pace { read: 0.0, written: 0.3 }, grid.advance() == 1);
    if let Algorithm::Direct { taps } = &recipe.algorithm {
        pace.read += 0.3;
        pace.written += products(taps, grid.x.taps, share);
    }
    for (column, row) in terms(recipe) {
        pace.read += 0.3 + products(row, row.len(), false);
        pace.written += products(column, 1, share);
    }
    pace.in_floats(grid, recipe)
}

/// A pass under `taps`, with running sums as long as the recipe allows.
fn stencil<F: Float>(
    level: SimdLevel,
    recipe: &Recipe,
    table: Table<impl Fn(usize, usize, usize) -> F, impl Fn(usize) -> usize>,
    advance: usize,
    taps: &[f64],
) -> Stencil<F> {
    let advance = Some(advance).filter(|&advance| advance > 1);
    let mut stencil = Stencil::<F>::new(level, table, advance, recipe.run_length(used(taps)));
    let in_order = || stencil.weights().iter().map(|weight| weight.to_f64()).collect::<Vec<_>>();
    // Terms cancel, so the planner counts on running sums that are no longer than one of them.
    let has_terms = matches!(recipe.algorithm, Algorithm::LowRank { .. });
    if !has_terms && !stencil.is_one_run() && recipe.fits_one_run(&in_order()) {
        stencil.join_runs();
    }
    stencil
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
        self.across.0.first().map(|across| (across.block_width(), self.reach))
    }

    unsafe fn fill(&self, source: &Source, lines: Window) {
        let ((terms, term_bytes), rows) = (&self.across, self.down.rows);
        // SAFETY: the caller's promise; the lines were reserved for a strip.
        unsafe {
            if terms.is_empty() {
                source.read(0, lines[0]);
                return;
            }
            let own: [_; MAX_ROWS] =
                array::from_fn(|row| source.scratch.row(self.inputs, row.min(rows - 1)));
            let mut lent = own;
            (0..rows).for_each(|row| lent[row] = source.read(row, own[row]).cast_mut());
            let ahead = source.ahead(rows, rows);
            for (term, across) in terms.iter().enumerate() {
                let target = Target {
                    rows: array::from_fn(|row| lines[row.min(rows - 1)].add(term * term_bytes)),
                    len: source.len.next_multiple_of(across.block_width()),
                    height: rows,
                    next: 0,
                };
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
    }

    unsafe fn combine(&self, source: &Source, window: Window, target: &Target) {
        let ahead = source.ahead(0, if self.across.0.is_empty() { self.down.rows } else { 0 });
        // SAFETY: the caller's promise.
        unsafe { self.down.apply(window, Self::start(), (target, 0..target.len), &ahead) };
    }
}
