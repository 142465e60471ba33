//! The border across: columns outside the image are not summed, but take the sums of those that they repeat.

use std::ops::Range;
use std::ptr::null;

use faltung_core::{Axis, Border, DType, Result};

use crate::convert::fill;
use crate::grid::Grid;
use crate::plan::Setup;
use crate::rows::Moves;

/// The positions that a strip reads, and those among them whose columns are summed.
#[derive(Debug, Clone)]
pub(super) struct Reach {
    pub read: Range<i64>,
    pub summed: Range<i64>,
}

impl Reach {
    pub fn new(x: &Axis, columns: Range<usize>) -> Self {
        let (read, sources) = (x.footprint(columns.clone()), x.sources(columns));
        let within = |position: usize| (position as i64).clamp(read.start, read.end);
        let inside = within(0)..within(x.input);
        let self_contained = x.border == Border::Constant
            || inside.start <= sources.start as i64 && sources.end as i64 <= inside.end;
        Self { summed: if self_contained { inside } else { read.clone() }, read }
    }

    /// The summed part of a line of all that is read, and the length of that line, in elements.
    pub fn elements(&self, channels: usize) -> (Range<usize>, usize) {
        let element = |position: i64| (position - self.read.start) as usize * channels;
        (element(self.summed.start)..element(self.summed.end), element(self.read.end))
    }
}

/// A strip that reads the border.
struct Edged {
    first_column: usize,
    reach: Reach,
    moves: Moves,
}

pub(super) struct Edges {
    dtype: DType,
    /// The sum of a column of the constant border, if the border is that.
    constant: Option<[f64; 2]>,
    strips: Vec<Edged>,
}

impl Edges {
    /// For strips of so many columns, and sums of `dtype` whose terms have this `scale`.
    pub fn new(setup: &Setup, strip: usize, dtype: DType, scale: f64) -> Result<Self> {
        let (&Grid { y, x, channels, .. }, level, size) = (&setup.grid, setup.level, dtype.size());
        let constant = (x.border == Border::Constant)
            .then(|| setup.grid.constant().map(|part| part * scale * y.taps as f64));
        let mut strips = Vec::new();
        for first_column in (0..x.output).step_by(strip) {
            let columns = first_column..x.output.min(first_column + strip);
            let Range { start, end } = x.footprint(columns.clone());
            if start >= 0 && end <= x.input as i64 {
                continue;
            }
            let (reach, fold) = (Reach::new(&x, columns), x.fold());
            let (summed, len) = reach.elements(channels);
            let (width, last) =
                (Moves::width(level, dtype, summed.len() * size), summed.end as isize - 1);
            let mut moves = Moves::new(level, dtype, width, last * size as isize, 0.0);
            if constant.is_none() {
                moves.reserve(len - summed.len())?;
                let edges = [
                    (start..reach.summed.start, 0..summed.start),
                    (reach.summed.end..end, summed.end..len),
                ];
                for (edge, place) in edges {
                    let pixels = edge
                        .filter_map(|position| fold.source(position))
                        .map(|source| (source as i64 - start) as usize);
                    let elements =
                        pixels.flat_map(|pixel| pixel * channels..(pixel + 1) * channels);
                    moves.list(elements.map(|element| Some((element * size) as isize)), place);
                }
            }
            strips.push(Edged { first_column, reach, moves });
        }
        Ok(Self { dtype, constant, strips })
    }

    /// The line of a tile's columns.
    pub fn of(&self, grid: &Grid, columns: &Range<usize>) -> Edging<'_> {
        let place = self.strips.binary_search_by_key(&columns.start, |strip| strip.first_column);
        let edged = place.ok().map(|place| &self.strips[place]);
        let inside = || Reach {
            read: grid.x.footprint(columns.clone()),
            summed: grid.x.footprint(columns.clone()),
        };
        let reach = edged.map_or_else(inside, |edged| edged.reach.clone());
        let (summed, len) = reach.elements(grid.channels);
        Edging { edges: self, moves: edged.map(|edged| &edged.moves), reach, summed, len }
    }
}

/// The line of one strip.
pub(super) struct Edging<'a> {
    edges: &'a Edges,
    moves: Option<&'a Moves>,
    pub reach: Reach,
    /// The elements that are summed, and those that there are.
    pub summed: Range<usize>,
    pub len: usize,
}

impl Edging<'_> {
    /// Fills so many lines that follow each other from `first` on with the constant border, if they have one.
    ///
    /// # Safety
    /// They are this thread's own.
    pub unsafe fn fill(&self, first: *mut u8, count: usize) {
        if let Some(constant) = self.moves.and(self.edges.constant) {
            // SAFETY: the caller's promise.
            unsafe { fill(self.edges.dtype, first, count * self.len, constant) };
        }
    }

    /// Completes up to [`Moves::ROWS`] such lines. A constant border is still there, unless the sums have `overrun` it.
    ///
    /// # Safety
    /// They are this thread's own, with room for a vector more.
    pub unsafe fn complete(&self, first: *mut u8, count: usize, overrun: bool) {
        let (Edges { dtype, constant, .. }, Some(moves)) = (self.edges, self.moves) else { return };
        let pitch = self.len * dtype.size();
        let lines = (0..count).map(|row| first.wrapping_add(row * pitch));
        // SAFETY: the caller's promise; the moves were listed for this strip.
        unsafe {
            if let Some(constant) = *constant {
                return lines.filter(|_| overrun).for_each(|line| {
                    fill(*dtype, line, self.summed.start, constant);
                    fill(
                        *dtype,
                        line.add(self.summed.end * dtype.size()),
                        self.len - self.summed.end,
                        constant,
                    );
                });
            }
            // From the last line up, so that no load waits for a store that reached into its line.
            let mut rows = [null(); Moves::ROWS];
            rows.iter_mut().zip(lines.rev()).for_each(|(row, line)| *row = line.cast_const());
            moves.run(&rows[..count], rows[0].cast_mut(), -(pitch as isize));
        }
    }
}
