//! The two-dimensional transform of a tile, in place.
//!
//! The lower half of a real tile is the imaginary part of the upper half. Stages down the tile combine whole rows
//! and go depth first, so each works on a smaller part than the last and soon stays in the cache, whatever the
//! tile's size. At the bottom a few rows go across, through the product and back, and the stages are undone on the
//! way up. The outermost stage is left to the caller, who runs it while the rows that it has just read, or is about
//! to write, are at hand.

use faltung_core::gcd;
use std::ops::Range;

use super::Real;
use super::butterfly::Pass;
use super::product::{self, Middle, Rows};
use super::shape::Shape;
use super::stages::{Modulus, Stage, radices};
use super::team::{Shared, Team};
use crate::SimdLevel;
use crate::scratch::LINE;

/// The bytes of rows that go through all stages across together.
const ROWS_AT_ONCE: usize = 16 << 10;

/// What the stages at one depth share.
#[derive(Debug, Clone, Copy)]
pub(super) struct Work {
    pub tile: Shared,
    pub spectrum: Shared,
    /// Whether the spectrum is to be made and not applied.
    pub records: bool,
    /// The pixels of a row that are not all zero before,
    pub used: usize,
    /// and those that are wanted afterwards.
    pub wanted: usize,
}

#[derive(Debug)]
pub(super) struct Transform<T> {
    level: SimdLevel,
    pub shape: Shape,
    down: Vec<Stage<T>>,
    /// The bytes between the inputs of each stage down.
    legs: Vec<usize>,
    across: Vec<Stage<T>>,
    /// Where each complex row starts,
    offsets: Vec<usize>,
    /// and how far on its imaginary part does.
    imaginary: usize,
    /// The size of a tile.
    pub bytes: usize,
}

impl<T: Real> Transform<T> {
    pub fn new(level: SimdLevel, shape: Shape) -> Self {
        let down = Stage::list(shape.rows / 2, radices(shape.period.0), Modulus::RightAngle);
        let across = radices(shape.period.1 / product::POINTS).chain(product::RADICES);
        // An odd number of lines between the inputs of a butterfly puts them in different sets of the cache.
        let odd = |bytes: usize| (bytes.div_ceil(LINE) | 1) * LINE;
        let imaginary = odd(shape.columns * shape.channels * size_of::<T>());
        let (mut offsets, mut legs, mut bytes) = (vec![0], Vec::new(), 2 * imaginary);
        let independent = shape.rows / 2 / shape.period.0;
        for count in down.iter().rev().map(|stage| stage.radix).chain([independent]) {
            let leg = odd(bytes);
            offsets = (0..count).flat_map(|k| offsets.iter().map(move |at| k * leg + at)).collect();
            legs.push(leg);
            bytes = count * leg;
        }
        legs.pop();
        legs.reverse();
        let across = Stage::list(shape.columns, across, Modulus::Cyclic);
        Self { level, shape, down, legs, across, offsets, imaginary, bytes }
    }

    fn lanes(&self) -> usize {
        self.level.bytes() / size_of::<T>()
    }

    /// The offset of a real row.
    pub fn row(&self, row: usize) -> usize {
        match row.checked_sub(self.offsets.len()) {
            None => self.offsets[row],
            Some(row) => self.offsets[row] + self.imaginary,
        }
    }

    /// The outermost stage works on this many groups of rows, each on its own.
    pub fn groups(&self) -> usize {
        self.down.first().map_or(self.offsets.len(), Stage::leg)
    }

    /// The real rows of a group.
    pub fn group(&self, group: usize) -> impl ExactSizeIterator<Item = usize> + Clone + use<T> {
        (group..self.shape.rows).step_by(self.groups())
    }

    /// The outermost stage, on the first `pixels` of a group.
    ///
    /// # Safety
    /// `tile` is [`bytes`](Self::bytes) long, and the group is this thread's to change.
    pub unsafe fn outermost<const INVERSE: bool>(&self, tile: Shared, group: usize, pixels: usize) {
        if !self.down.is_empty() {
            // SAFETY: the caller's promise.
            unsafe { self.stage_down::<INVERSE>(tile, 0, group..group + 1, pixels) };
        }
    }

    /// All that lies between the outermost stage and its inverse. Every team does the same sums.
    ///
    /// # Safety
    /// The tile is the team's to change, and the spectrum has an element for each of its pixels.
    pub unsafe fn inner(&self, team: Team, work: Work) {
        let rows = self.offsets.len();
        let outer = self.down.len().min(1);
        // The team shares the butterflies of each stage until there are enough blocks to go round.
        let goes_round = |depth: &usize| {
            let parts = rows / self.part(*depth);
            5 * parts >= 4 * parts.next_multiple_of(team.size)
        };
        let depth = (outer..self.down.len()).find(goes_round).unwrap_or(self.down.len());
        let shared = |depth: usize, run: &(dyn Fn(Range<usize>) + Sync)| {
            let stage = &self.down[depth];
            team.each(rows / stage.radix, &|_, job| {
                let row = job / stage.leg() * stage.len + job % stage.leg();
                run(row..row + 1);
            });
        };
        // SAFETY: the caller's promise; the jobs of a step have different rows.
        unsafe {
            for depth in outer..depth {
                shared(depth, &|rows| self.stage_down::<false>(work.tile, depth, rows, work.used));
            }
            let part = self.part(depth);
            team.each(rows / part, &|_, job| self.descend(&work, depth, job * part));
            for depth in (outer..depth).rev().filter(|_| !work.records) {
                shared(depth, &|rows| self.stage_down::<true>(work.tile, depth, rows, work.wanted));
            }
        }
    }

    /// The fewest rows that are independent of all others from a stage on.
    fn part(&self, depth: usize) -> usize {
        let (block, lanes) = (self.down.get(depth).map_or(1, |stage| stage.len), self.lanes());
        block / gcd(block, lanes) * lanes
    }

    /// Takes the part that starts at row `first` through the stages from `depth` on, and back.
    unsafe fn descend(&self, work: &Work, depth: usize, first: usize) {
        // SAFETY: the promise of `inner`.
        unsafe {
            let Some(stage) = self.down.get(depth) else { return self.cross(work, first) };
            let rows = first..first + self.part(depth);
            let blocks = rows.clone().step_by(stage.len).map(|row| row..row + stage.leg());
            for block in blocks.clone() {
                self.stage_down::<false>(work.tile, depth, block, work.used);
            }
            for first in rows.step_by(self.part(depth + 1)) {
                self.descend(work, depth + 1, first);
            }
            for block in blocks.filter(|_| !work.records) {
                self.stage_down::<true>(work.tile, depth, block, work.wanted);
            }
        }
    }

    /// The butterflies whose first inputs are `rows`, all of one block.
    unsafe fn stage_down<const INVERSE: bool>(
        &self,
        tile: Shared,
        depth: usize,
        rows: Range<usize>,
        pixels: usize,
    ) {
        let stage = &self.down[depth];
        let pass = Pass {
            twiddles: stage.twiddles_from(rows.start / stage.len),
            blocks: 1,
            width: pixels * self.shape.channels * size_of::<T>(),
            leg: self.legs[depth],
            imaginary: self.imaginary,
        };
        // SAFETY: the caller's promise; a row is a whole number of vectors.
        unsafe { pass.run::<INVERSE>(self.level, stage.radix, tile.0, &self.offsets[rows]) };
    }

    /// Takes a vector's worth of rows across and back.
    unsafe fn cross(&self, work: &Work, first: usize) {
        let Shape { columns, channels, .. } = self.shape;
        let (origin, offsets) = (work.tile.0, &self.offsets[first..first + self.lanes()]);
        let (outer, inner) = self.across.split_at(self.across.len() - product::RADICES.len());
        let pass = |stage: &Stage<T>| {
            let leg = stage.leg() * channels * size_of::<T>();
            let (twiddles, blocks) = (stage.twiddles_from(0), columns / stage.len);
            Pass { twiddles, blocks, width: leg, leg, imaginary: self.imaginary }
        };
        let at_once = offsets.chunks((ROWS_AT_ONCE / (2 * self.imaginary)).max(1));
        let bins = work.spectrum.at(first * columns * 2 * size_of::<T>());
        let middle = if work.records { Middle::Record(bins) } else { Middle::Multiply(bins) };
        let rows = Rows { origin, offsets, imaginary: self.imaginary, pixels: columns, channels };
        // SAFETY: the promise of `inner`.
        unsafe {
            for rows in at_once.clone() {
                for stage in outer {
                    pass(stage).run::<false>(self.level, stage.radix, origin, rows);
                }
            }
            product::run(self.level, rows, inner, middle);
            for rows in at_once.filter(|_| !work.records) {
                for stage in outer.iter().rev() {
                    pass(stage).run::<true>(self.level, stage.radix, origin, rows);
                }
            }
        }
    }
}
