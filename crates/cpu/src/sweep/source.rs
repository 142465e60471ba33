//! Where passes get their input.

use crate::grid::{Arrays, Grid, Tile};
use crate::rows::{Joiner, Loan, Numbers, Reader};
use crate::scratch::{LINE, Scratch};
use crate::vector::{Ahead, prefetch_bytes};

/// Shorter rows are left to the hardware's prefetcher.
pub(super) const MIN_PREFETCHED: usize = 256;
/// So are the bytes of a halo beyond these.
const MAX_PREFETCHED_HALO: usize = 1024;

/// What a line is made of.
#[derive(Clone, Copy)]
pub(super) enum Rows<'a> {
    Single(&'a Reader),
    /// Every `step`-th row before the number `end`.
    Joined {
        joiner: &'a Joiner,
        step: usize,
        end: usize,
    },
}

/// The input rows that come next.
pub(super) struct Source<'a> {
    pub grid: &'a Grid,
    pub scratch: Scratch,
    pub arrays: Arrays,
    pub tile: &'a Tile,
    pub rows: Rows<'a>,
    pub loan: Loan,
    /// The number of the next row, and that of the first in the window.
    pub number: usize,
    pub top: usize,
    /// The elements to compute in a line.
    pub len: usize,
}

impl Source<'_> {
    /// A row, counted from the next one.
    #[inline(always)]
    fn row(&self, row: usize) -> Option<*const u8> {
        self.grid.input_row(self.arrays, self.tile, self.number + row)
    }

    /// Fills what is not lent of `line`, and returns where the lent parts find their line.
    ///
    /// # Safety
    /// The reader is prepared, and `line` holds one of its lines.
    #[inline(always)]
    pub unsafe fn read(&self, row: usize, line: *mut u8) -> *const u8 {
        // SAFETY: the caller's promise.
        unsafe {
            match self.rows {
                Rows::Single(reader) => {
                    let row = self.row(row);
                    reader.read_rest(self.scratch, row, line, &self.loan);
                    row.map_or(line, |row| reader.line_in(self.scratch, row))
                }
                Rows::Joined { joiner, step, end } => {
                    let first = self.number + row;
                    let numbers =
                        Numbers { first, step, count: end.saturating_sub(first).div_ceil(step) };
                    joiner.read((self.grid, self.scratch, self.arrays, self.tile), numbers, line);
                    line
                }
            }
        }
    }

    /// Prefetches `count` rows, after `skipped`: their ends at once, and the rest as a loop passes over the tile.
    #[inline]
    pub fn ahead<const ROWS: usize>(&self, skipped: usize, count: usize) -> Ahead<ROWS> {
        let Grid { x, input, parts, .. } = self.grid;
        let mut ahead = Ahead::none(self.scratch.start());
        if let Rows::Joined { step, end, .. } = self.rows {
            // What follows the batch in memory is most often the next one, also from plane to plane.
            let last =
                self.grid.input_row(self.arrays, self.tile, end - 1).filter(|_| self.grid.is_far());
            if let Some(last) = last.filter(|_| count > 0) {
                let first = (self.number - self.top) % step;
                ahead.size = input.dtype.size() * x.stride / parts;
                for (row, place) in ahead.rows.iter_mut().enumerate() {
                    *place = last.wrapping_add((first + row) * self.len * ahead.size);
                }
            }
        } else if input.packed && count > 0 && self.len >= MIN_PREFETCHED {
            let start = (x.position(self.tile.strip.columns.start, 0).max(0) as isize)
                .wrapping_mul(input.column);
            let halo = x.reach().saturating_mul(input.column as usize).min(MAX_PREFETCHED_HALO);
            ahead.size = input.dtype.size() * x.stride / parts;
            for (row, place) in ahead.rows.iter_mut().enumerate().take(count) {
                *place =
                    self.row(skipped + row).unwrap_or(self.arrays.input).wrapping_offset(start);
                prefetch_bytes(place.wrapping_add(self.len.wrapping_mul(ahead.size)), halo + LINE);
            }
        }
        ahead
    }
}
