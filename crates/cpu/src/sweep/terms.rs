//! The direct, the separable and the low-rank method in floating point, for any taps.

use std::array;

use faltung_core::{Algorithm, Recipe};

use super::dot::{Lane, MAX_ROWS, Target};
use super::float::{Deliver, Float, Twins};
use super::stencil::{Rates, Stencil, Table, used};
use super::{Parts, Passes, Rhythm, Source, Window};
use crate::SimdLevel;
use crate::cost::Pace;
use crate::grid::Grid;
use crate::plan::Setup;
use crate::rows::Spans;
use crate::scratch::Buffer;
use crate::vector::{Ahead, VECTORS};

/// A column and a row.
type Term<'a> = (&'a [f64], &'a [f64]);

/// The terms whose outer products add up to the kernel, and how many of the first are twins. The direct method
/// has none.
fn terms(recipe: &Recipe) -> (Vec<Term<'_>>, usize) {
    let terms: Vec<Term> = match &recipe.algorithm {
        Algorithm::Separable { column, row } => vec![(column, row)],
        Algorithm::LowRank { terms } => {
            terms.iter().map(|term| (&term.column[..], &term.row[..])).collect()
        }
        _ => Vec::new(),
    };
    // A twin multiplies by zero where only the other has a tap, which must take no NaN where the other does not.
    let within = |a: &[f64], b: &[f64]| a.iter().zip(b).all(|(&a, &b)| a == 0.0 || b != 0.0);
    let adds_no_reads = |a: Term, b: Term| within(b.1, a.1) || within(a.0, b.0);
    let pairs = terms
        .as_chunks()
        .0
        .iter()
        .take_while(|&&[a, b]| adds_no_reads(a, b) && adds_no_reads(b, a));
    let twins = 2 * pairs.count();
    (terms, twins)
}

struct Floats<F: Float> {
    /// The first passes of the terms.
    twins: Vec<Stencil<Twins<F>>>,
    across: Vec<Stencil<F>>,
    /// The bytes between the terms' parts of a line of the ring.
    term_bytes: usize,
    /// The lines that the first passes read; none for the direct method.
    inputs: Buffer,
    /// The elements from the first tap of a row to the last.
    reach: usize,
    down: Stencil<F>,
}

pub(super) fn build<F: Float>(setup: &mut Setup, recipe: &Recipe) -> Parts {
    let Grid { y, x, channels, .. } = setup.grid;
    let (level, advance, size) = (setup.level, setup.grid.advance(), size_of::<F>());
    let (terms, twins) = terms(recipe);
    let rows = F::rows(level.bytes());
    let batch = if terms.is_empty() { 1 } else { rows };
    let window = (rows - 1) * advance + y.taps;
    let rhythm = Rhythm { rows_in: batch, lines_in: batch, rows_out: rows, window, slides: false };
    let (tiling, width) =
        rhythm.tiling(setup, size * terms.len().max(1), usize::MAX, !terms.is_empty());
    let spans = Spans::new(&x, width);
    let line_len = spans.pixels().saturating_mul(channels);
    let start = |column| spans.start(column).saturating_mul(channels);
    let term_len = (width * channels).next_multiple_of(VECTORS * level.bytes() / size);

    let (twins, singles) = terms.split_at(twins);
    let twins = twins.chunks(2).map(|pair| {
        let weight = |_, tap: usize, twin: usize| F::from_f64(pair[twin].1[tap]);
        Stencil::new(
            level,
            Table { lines: 1, columns: x.taps, weight, start },
            None,
            recipe.run_length(x.taps),
        )
    });
    let across = singles.iter().map(|(_, row)| {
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
        twins: twins.collect(),
        across: across.collect(),
        term_bytes: term_len * size,
        inputs: setup.space.reserve(if terms.is_empty() { 0 } else { rows }, line_len, size),
        reach: x.reach().saturating_mul(channels),
        down,
    };
    let (ring_bytes, sums) = (ring_len.saturating_mul(size), (F::DTYPE, recipe.scale));
    Parts {
        tiling,
        passes: Box::new(passes),
        rhythm,
        width,
        spans,
        input: F::DTYPE,
        ring_bytes,
        sums,
    }
}

pub(super) fn pace(grid: &Grid, recipe: &Recipe) -> Pace {
    const RATES: Rates = Rates { shared: 0.12, depth: 3, single: 0.31 };
    const ONE_TERM: Rates = Rates { shared: 0.14, single: 0.38, ..RATES };
    // So few taps hide behind the wait for memory, whether or not they share their loads.
    const FEW_TAPS: (usize, Rates) = (4, Rates { single: RATES.shared, ..RATES });
    let mut pace = Pace { read: 0.0, written: 0.25 };
    if let Algorithm::Direct { taps } = &recipe.algorithm {
        pace.read += 0.45;
        let rates = if used(taps) <= FEW_TAPS.0 { FEW_TAPS.1 } else { RATES };
        pace.written += rates.of(taps, grid.x.taps * grid.advance());
    }
    let (terms, twins) = terms(recipe);
    let rates = if terms.len() == 1 { ONE_TERM } else { RATES };
    for (index, (column, row)) in terms.iter().enumerate() {
        pace.read += 0.45 + rates.of(row, row.len()) * if index < twins { 0.62 } else { 1.0 };
        // Several terms are added up outside the registers.
        pace.written += rates.of(column, grid.advance()) + if terms.len() > 1 { 1.2 } else { 0.0 };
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

    fn distance(&self, len: usize) -> usize {
        len * size_of::<F>()
    }

    fn finishes_at_once(&self) -> bool {
        self.down.is_one_run()
    }

    /// The direct method copies its rows: at a pitch that is a power of two they would evict each other.
    fn borrows(&self) -> Option<(usize, usize)> {
        (self.inputs.rows > 0).then(|| (self.block_width(), self.reach))
    }

    unsafe fn fill(&self, source: &Source, lines: Window) {
        let rows = self.inputs.rows;
        // SAFETY: the caller's promise; the lines were reserved for a strip.
        unsafe {
            if rows == 0 {
                source.read(0, lines[0]);
                return;
            }
            let own: [_; MAX_ROWS] =
                array::from_fn(|row| source.scratch.row(self.inputs, row.min(rows - 1)));
            let mut lent = own;
            (0..rows).for_each(|row| lent[row] = source.read(row, own[row]).cast_mut());
            let (len, none) =
                (source.len.next_multiple_of(self.block_width()), Ahead::none(own[0]));
            let ahead = source.ahead(rows, rows);
            let target = |place: &dyn Fn(usize) -> (usize, usize)| Target {
                rows: array::from_fn(|row| {
                    let (row, term) = place(row);
                    lines[row.min(rows - 1)].wrapping_add(term * self.term_bytes)
                }),
                len,
                height: rows,
                drain: None,
                next: Ahead::none(own[0]),
            };
            for (part, is_lent) in source.loan.parts(len) {
                let window = if is_lent { &lent } else { &own };
                for (pair, twins) in self.twins.iter().enumerate() {
                    for top in (0..rows).step_by(twins.rows / 2) {
                        let target = target(&|row| (top + row / 2, 2 * pair + row % 2));
                        let ahead = if pair + top == 0 { &ahead } else { &none };
                        twins.apply(&window[top..], Self::start(), (&target, part.clone()), ahead);
                    }
                }
                for (term, across) in (2 * self.twins.len()..).zip(&self.across) {
                    let ahead = if term == 0 { &ahead } else { &none };
                    across.apply(
                        window,
                        Self::start(),
                        (&target(&|row| (row, term)), part.clone()),
                        ahead,
                    );
                }
            }
        }
    }

    unsafe fn combine(&self, source: &Source, window: Window, target: &Target) {
        let ahead = source.ahead(0, if self.inputs.rows == 0 { self.down.rows } else { 0 });
        // SAFETY: the caller's promise.
        unsafe { self.down.apply(window, Self::start(), (target, 0..target.len), &ahead) };
    }
}
