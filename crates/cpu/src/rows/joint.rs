//! Short rows cost more to start than to compute, so many are joined end to end, each with its border. The passes
//! take that for one long line; what they compute across the seams is dropped on the way out.

use std::ops::Range;

use super::Spans;
use crate::grid::{Grid, Phases};
use crate::scratch::LINE;

/// The elements that are joined at a time, if the kernel is low: few enough for the first-level cache.
const BATCH: usize = 4096;
/// Each move is set up for only the rows of one line, so a batch has at least these rows of output.
const MIN_ROWS: usize = 32;
/// A batch reads its halo anew, so it is this many halos high,
const HALOS: usize = 6;
/// as far as it then stays in the second-level cache.
const MAX_BATCH: usize = 48 << 10;
/// Longer rows have nothing to gain.
const MAX_ROW: usize = 4096;

/// How whole rows are joined.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Joint {
    /// The pixels of a row in each span of a line, with its border.
    pub pixels: usize,
    /// The elements from one row to the next.
    pub pitch: usize,
    /// The most rows of output in a batch.
    pub rows: usize,
}

impl Joint {
    /// `None` where rows are too long or the kernel too large.
    pub fn new(grid: &Grid, vector: usize) -> Option<Self> {
        let Grid { x, y, input, cval, .. } = *grid;
        let spans = Spans::new(&x, usize::MAX);
        let pixels = x.output + spans.extra;
        let row = pixels.saturating_mul(spans.count).saturating_mul(grid.channels);
        // The constant is joined in the input's type.
        if row > MAX_ROW || grid.group > 1 || !input.dtype.holds(cval) || x.input == 0 {
            return None;
        }
        let (advance, halo) = (grid.advance(), y.taps - grid.advance());
        let read = ((BATCH / row).max(MIN_ROWS) * advance).max(HALOS * halo).min(MAX_BATCH / row);
        let all = y.output.div_ceil(Phases::of(&y).count);
        let rows = (read.checked_sub(halo)? / advance).min(all);
        // Stores that span two cache lines are slow enough to pay for some idle lanes.
        let len = pixels * grid.channels;
        let aligned = len.next_multiple_of(vector / input.dtype.size() * grid.parts);
        let pitch = if aligned - len <= len / 7 { aligned } else { len };
        (rows > 0).then_some(Self { pixels, pitch, rows })
    }

    /// The pixels of a line that holds so many rows, with room for a vector that runs past the last.
    pub const fn width(&self, rows: usize, channels: usize) -> usize {
        (rows * self.pitch + 2 * LINE).div_ceil(channels)
    }

    /// Cuts `rows` into batches of about equal height, in whole blocks.
    pub fn batches(&self, rows: Range<usize>, block: usize) -> impl Iterator<Item = Range<usize>> {
        let height = match rows.len() {
            all if all <= self.rows => self.rows,
            all => all.div_ceil(all.div_ceil(self.rows)).next_multiple_of(block),
        };
        let tops = std::iter::successors(Some(rows.start), move |top| Some(top + height));
        tops.map(move |top| top..rows.end.min(top + height)).take_while(|batch| !batch.is_empty())
    }
}
