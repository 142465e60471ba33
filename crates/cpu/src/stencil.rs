//! A table of taps, compiled into the lists of terms that the inner loop walks.

use std::ops::Range;

use faltung_core::Recipe;

use crate::SimdLevel;
use crate::dot::{Deliver, Dot, Float, Lane, MAX_ROWS, Terms, VECTORS};

/// Listing a weight for every row of a block is not worth the memory beyond this many taps.
const MAX_STAGGERED_TAPS: usize = 1 << 20;

/// Where a term's input starts: in which of the block's lines, and how many lanes in.
#[derive(Debug, Clone, Copy)]
struct Place {
    line: usize,
    lane: usize,
}

/// The terms that one running sum takes.
#[derive(Debug)]
struct Run {
    terms: Terms,
    places: Range<usize>,
    weights: usize,
}

/// The weighted sums that make a block of output rows from a window of lines.
#[derive(Debug)]
pub(crate) struct Stencil<L> {
    level: SimdLevel,
    /// The height of a block.
    rows: usize,
    runs: Vec<Run>,
    places: Vec<Place>,
    weights: Vec<L>,
}

impl<L: Lane> Stencil<L> {
    pub fn empty(level: SimdLevel) -> Self {
        let rows = L::rows(level.bytes());
        Self { level, rows, runs: Vec::new(), places: Vec::new(), weights: Vec::new() }
    }

    /// Adds a run in which each row of the block reads lines of its own, `advance` after those of the row
    /// before. `taps` are the first row's lines, lanes and weights; zeros are left out.
    pub fn push_apart(&mut self, taps: impl Iterator<Item = (usize, usize, L)>, advance: usize) {
        let (places, weights) = (self.places.len(), self.weights.len());
        self.reserve(taps.size_hint().1.unwrap_or(0));
        for (line, lane, weight) in taps.filter(|&(.., weight)| weight != L::default()) {
            self.places
                .extend((0..self.rows).map(|row| Place { line: line + row * advance, lane }));
            self.weights.push(weight);
        }
        let terms = Terms::Apart(self.weights.len() - weights);
        if self.runs.is_empty() || self.weights.len() > weights {
            self.runs.push(Run { terms, places: places..self.places.len(), weights });
        }
    }

    /// Adds a run in which the rows share their loads. Row `r` reads the lines `lines(r)`, which all
    /// overlap or touch, and there multiplies lane `lane(column)` by `weight(r, line, column)`.
    pub fn push_staggered(
        &mut self,
        lines: impl Fn(usize) -> Range<usize>,
        columns: Range<usize>,
        lane: impl Fn(usize) -> usize,
        weight: impl Fn(usize, usize, usize) -> L,
    ) {
        let (rows, places, weights) = (self.rows, self.places.len(), self.weights.len());
        self.reserve((lines(rows - 1).end - lines(0).start) * columns.len());
        let event = |n: usize| if n < rows { lines(n).start } else { lines(n - rows).end };
        let mut counts = [0; 2 * MAX_ROWS - 1];
        for (stage, count) in counts.iter_mut().enumerate().take(2 * rows - 1) {
            let active = (stage + 1).saturating_sub(rows)..rows.min(stage + 1);
            for line in event(stage)..event(stage + 1) {
                for column in columns.clone() {
                    let mut term = [L::default(); MAX_ROWS];
                    active.clone().for_each(|row| term[row] = weight(row, line, column));
                    if term != [L::default(); MAX_ROWS] {
                        self.places.push(Place { line, lane: lane(column) });
                        self.weights.extend(term.into_iter().take(rows));
                        *count += 1;
                    }
                }
            }
        }
        let places = places..self.places.len();
        self.runs.push(Run { terms: Terms::Staggered(counts), places, weights });
    }

    fn reserve(&mut self, terms: usize) {
        self.places.reserve(terms * self.rows);
        self.weights.reserve(terms * self.rows);
    }

    /// The lanes across a block.
    pub fn block_width(&self) -> usize {
        VECTORS * self.level.bytes() / size_of::<L>()
    }

    /// Whether the sums are complete when they first leave the registers.
    pub const fn is_one_run(&self) -> bool {
        self.runs.len() == 1
    }

    /// The size of the table that [`apply`](Self::apply) needs.
    pub fn most_inputs(&self) -> usize {
        self.runs.iter().map(|run| run.places.len()).max().unwrap_or(0)
    }

    /// Computes `len` lanes of a block's rows. The first run ends with `finish[0]`, others with `finish[1]`.
    ///
    /// # Safety
    /// `line` gives each line that the stencil reads, `table` has room for [`most_inputs`](Self::most_inputs),
    /// and the lines and the rows `to` reach for `len` lanes, which are at least a block, and whole blocks
    /// unless it [`is_one_run`](Self::is_one_run).
    #[inline]
    pub unsafe fn apply(
        &self,
        line: impl Fn(usize) -> *mut u8,
        table: *mut *const u8,
        (initial, finish): (L, [L::Finish; 2]),
        to: [*mut u8; MAX_ROWS],
        len: usize,
    ) {
        for (index, run) in self.runs.iter().enumerate() {
            let places = &self.places[run.places.clone()];
            // SAFETY: the caller's promise.
            let inputs = unsafe { std::slice::from_raw_parts_mut(table, places.len()) };
            for (input, place) in inputs.iter_mut().zip(places) {
                *input = line(place.line).wrapping_add(place.lane * size_of::<L>());
            }
            let (weights, finish) = (&self.weights[run.weights..], finish[index.min(1)]);
            let dot = Dot { terms: run.terms, inputs, weights, initial, finish, to, len };
            // SAFETY: the run was listed for this level; the rest is the caller's promise.
            unsafe { dot.run(self.level) };
        }
    }
}

impl<L: Float> Stencil<L> {
    pub const FINISH: [Deliver; 2] = [Deliver::Store, Deliver::Add];

    /// One pass of `recipe`, whose `taps` are a table of `columns`. Every output adds its terms in the same
    /// order, whichever row of a block it falls in.
    pub fn new(
        level: SimdLevel,
        recipe: &Recipe,
        (taps, columns): (&[f64], usize),
        lane: impl Fn(usize) -> usize + Copy,
        advance: usize,
    ) -> Self {
        let mut stencil = Self::empty(level);
        let rows = taps.len() / columns;
        let (patch_rows, patch_columns) = patch_size(recipe, taps, (rows, columns));
        let weight = |row: usize, column: usize| L::from_f64(taps[row * columns + column]);
        for top in (0..rows).step_by(patch_rows) {
            for left in (0..columns).step_by(patch_columns) {
                let (height, across) =
                    (patch_rows.min(rows - top), left..columns.min(left + patch_columns));
                let width = across.len();
                let patch = (0..height * width).map(|i| (top + i / width, left + i % width));
                let shares_loads = height >= (stencil.rows - 1) * advance
                    && height > advance
                    && taps.len() <= MAX_STAGGERED_TAPS
                    && patch.clone().all(|(row, column)| weight(row, column) != L::default());
                if shares_loads {
                    let lines = |row| top + row * advance..top + row * advance + height;
                    let weight = |row, line, column| weight(line - row * advance, column);
                    stencil.push_staggered(lines, across, lane, weight);
                } else {
                    let taps = patch.map(|(row, column)| (row, lane(column), weight(row, column)));
                    stencil.push_apart(taps, advance);
                }
            }
        }
        stencil
    }
}

/// The rows and columns of taps that one running sum takes, so that the roundings within a patch and those
/// between patches stay within the recipe's budget together.
fn patch_size(recipe: &Recipe, taps: &[f64], (rows, columns): (usize, usize)) -> (usize, usize) {
    let run = recipe.run_length(taps.len());
    if run >= taps.len() || recipe.fits_one_run(taps) {
        return (rows, columns);
    }
    let evenly = |len: usize, most: usize| len.div_ceil(len.div_ceil(most));
    let height = evenly(rows, (run / columns).max(16).min(run));
    let roundings =
        |&width: &usize| height * width + rows.div_ceil(height) * columns.div_ceil(width);
    let widths = (1..=run / height).rev().map(|most| evenly(columns, most));
    let within_budget =
        widths.clone().find(|width| roundings(width) <= run + taps.len().div_ceil(run));
    (height, within_budget.or_else(|| widths.min_by_key(roundings)).unwrap_or(1))
}
