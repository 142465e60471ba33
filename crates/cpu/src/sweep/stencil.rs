//! A table of taps, compiled into the lists that the inner loop walks.

use std::ops::Range;

use super::dot::{Column, Dot, Lane, MAX_ROWS, Target};
use crate::SimdLevel;
use crate::vector::{Ahead, VECTORS};

/// The weighted sums that make a block of output rows from a window of lines. Every output adds its terms
/// in the same order, whichever row of a block it falls in.
pub(super) struct Stencil<L: Lane> {
    level: SimdLevel,
    /// The height of a block.
    pub rows: usize,
    /// The lines from one row's inputs to the next one's, and so between the taps of a column.
    advance: usize,
    /// The columns whose loads the rows share, and then the single taps.
    columns: Vec<Column>,
    shared: usize,
    weights: Vec<L::Weight>,
    /// Where each running sum ends, in columns and in weights.
    runs: Vec<(usize, usize)>,
}

/// A table of weights with a row for each line that an output reads.
pub(super) struct Table<W, O> {
    pub lines: usize,
    pub columns: usize,
    /// The weight at a line and a column, for each of the output rows that start in the same line.
    pub weight: W,
    /// The element of a line that a column reads for the first output.
    pub start: O,
}

impl<L: Lane> Stencil<L> {
    /// Leaves zeros out. Rows lie `advance` lines apart, or, given `None`, one input row. A running sum
    /// takes at most `run_length` terms.
    pub fn new(
        level: SimdLevel,
        table: Table<impl Fn(usize, usize, usize) -> L::Weight, impl Fn(usize) -> usize>,
        advance: Option<usize>,
        run_length: usize,
    ) -> Self {
        let rows = L::rows(level.bytes());
        // Under a stride, only one row starts in a line.
        let shares = advance.is_none() || L::STARTS == 1;
        let shortest = if shares { (rows / L::STARTS - 1).max(1) } else { usize::MAX };
        let advance = advance.unwrap_or(1);
        let mut stencil = Self {
            level,
            rows,
            advance,
            columns: Vec::with_capacity(table.columns),
            shared: 0,
            weights: Vec::with_capacity(table.lines * table.columns * L::STARTS),
            runs: Vec::new(),
        };
        let mut room = run_length;
        for shared in [true, false] {
            let starts = if shared { L::STARTS } else { 1 };
            for (column, phase) in (0..table.columns)
                .flat_map(|column| (0..advance.min(table.lines)).map(move |phase| (column, phase)))
            {
                // From here on, lines are counted among those of the phase.
                let lines = (table.lines - phase).div_ceil(advance);
                let weight = |line: usize, row| (table.weight)(phase + line * advance, column, row);
                let is_zero = |line| (0..starts).all(|row| weight(line, row) == Default::default());
                let mut line = 0;
                while line < lines {
                    let end = (line..lines).find(|&line| is_zero(line)).unwrap_or(lines);
                    while line < end && (end - line >= shortest) == shared {
                        // Both parts of a column that is cut must be long enough to share.
                        let count = match end - line {
                            _ if !shared => 1,
                            count if count <= room => count,
                            count => room.min(count - shortest),
                        };
                        if count > room || shared && count < shortest {
                            stencil.runs.push((stencil.columns.len(), stencil.weights.len()));
                            room = run_length;
                            continue;
                        }
                        let offset = (table.start)(column).saturating_mul(L::SIZE);
                        stencil.columns.push(Column {
                            line: phase + line * advance,
                            count,
                            offset,
                        });
                        for line in line..line + count {
                            stencil.weights.extend((0..starts).map(|row| weight(line, row)));
                        }
                        (line, room) = (line + count, room - count);
                    }
                    line = end + 1;
                }
            }
            if shared {
                stencil.shared = stencil.columns.len();
            }
        }
        stencil.runs.push((stencil.columns.len(), stencil.weights.len()));
        stencil
    }

    /// The weights in the order in which they are added.
    pub fn weights(&self) -> &[L::Weight] {
        &self.weights
    }

    /// Makes all terms one running sum.
    pub fn join_runs(&mut self) {
        self.runs.drain(..self.runs.len() - 1);
    }

    /// The elements across a block.
    pub fn block_width(&self) -> usize {
        VECTORS * self.level.bytes() / L::SIZE
    }

    /// Whether the sums are complete when they first leave the registers.
    pub const fn is_one_run(&self) -> bool {
        self.runs.len() == 1
    }

    /// Computes a part of the rows of `target`. The first run ends with `finish[0]`, others with `finish[1]`.
    ///
    /// # Safety
    /// The window has every line that a block reads. Lines and rows reach over the part, which is at least a
    /// block, and whole blocks unless the stencil [`is_one_run`](Self::is_one_run).
    #[inline]
    pub unsafe fn apply(
        &self,
        window: &[*mut u8],
        (initial, finish): (L::Weight, [L::Finish; 2]),
        (target, part): (&Target, Range<usize>),
        ahead: &Ahead<MAX_ROWS>,
    ) {
        let (mut first, mut weights) = (0, 0);
        for (index, &(end, next_weights)) in self.runs.iter().enumerate() {
            let (shared, singles) =
                self.columns[first..end].split_at(self.shared.clamp(first, end) - first);
            let dot = Dot::<L> {
                window,
                shared,
                singles,
                advance: self.advance,
                weights: &self.weights[weights..],
                initial,
                finish: finish[index.min(1)],
                target,
                part: part.clone(),
                ahead,
            };
            // SAFETY: the columns were listed for this level; the rest is the caller's promise.
            unsafe { dot.run(self.level) };
            (first, weights) = (end, next_weights);
        }
    }
}

/// How many of the taps are not zero.
pub(super) fn used<T: Default + PartialEq>(taps: &[T]) -> usize {
    taps.iter().filter(|&tap| *tap != T::default()).count()
}

/// The nanoseconds that a vector spends on a tap.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rates {
    /// Where a block's rows share its load, which takes a stack of `depth` taps,
    pub shared: f64,
    pub depth: usize,
    /// and where they do not.
    pub single: f64,
}

impl Rates {
    /// The time for a table of taps, in which those that lie `distance` apart are stacked.
    pub fn of<T: Default + PartialEq>(self, taps: &[T], distance: usize) -> f64 {
        let is_used = |tap: usize| taps.get(tap).is_some_and(|tap| *tap != T::default());
        let starts_stack =
            |&top: &usize| (0..self.depth).all(|below| is_used(top + below * distance));
        let (used, stacks) = (used(taps), (0..taps.len()).filter(starts_stack).count());
        let shared = used.min(self.depth * stacks);
        self.shared * shared as f64 + self.single * (used - shared) as f64
    }
}
