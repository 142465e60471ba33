//! Window sums of floats down the columns of a strip. Nothing is subtracted, so a NaN or a wild value stays in
//! its own windows and rounding errors do not build up.
//!
//! The windows are taken in groups of `height`, at fixed rows whatever the tile. Each is the sum of a *suffix* of
//! the rows that the group's first window reads, less its last one, and a *prefix* of the block of `height` rows
//! that starts with that last one. The totals of earlier blocks stand in for most of a long suffix.

use std::slice;

use faltung_core::DType;
use fearless_simd::prelude::*;

use super::add::Adder;
use super::{Context, Down};
use crate::level::vectorized;
use crate::plan::Setup;
use crate::rows::{Reader, Spans};
use crate::scratch::Buffer;
use crate::sweep::Float;
use crate::vector::{Ahead, load, overlapping, store};

pub(super) struct Blocks {
    adder: Adder,
    reader: Reader,
    scale: f64,
    height: usize,
    /// The blocks that lie wholly within all of a group's suffixes.
    whole: usize,
    /// The rows of the longest suffix that are in none of those.
    loose: usize,
    /// A window's rows where the input cannot lend them, and where each row is.
    ring: Buffer,
    rows: Buffer,
    /// From each loose row on; the last one is the sum of the whole blocks.
    suffixes: Buffer,
    /// Zeros, and the last two prefixes.
    prefixes: Buffer,
    totals: Buffer,
    terms: Buffer,
}

/// The height of a block that leaves the least to add beyond one suffix and one prefix for each row.
fn block_height(taps: usize) -> usize {
    let least = taps.isqrt().max(16);
    let extra = |height: usize| 64 * (taps % height + taps / height) / height;
    (least..=least + 8)
        .filter(|_| taps >= 2 * least)
        .min_by_key(|&height| extra(height))
        .unwrap_or(taps)
}

impl Blocks {
    /// Each value is scaled before it is added.
    pub fn new(setup: &mut Setup, pixels: usize, dtype: DType, scale: f64) -> Self {
        let (taps, len) = (setup.grid.y.taps, pixels.saturating_mul(setup.grid.channels));
        let height = block_height(taps);
        let whole = taps / height - 1;
        let loose = taps - 1 - whole * height;
        let [ring, suffixes, prefixes, totals] = [taps, loose + 1, 3, whole + 1]
            .map(|rows| setup.space.reserve(rows, len, dtype.size()));
        Self {
            adder: Adder { level: setup.level, dtype },
            reader: Reader::new(setup, Spans::plain(pixels), 1, dtype, 1.0),
            scale,
            height,
            whole,
            loose,
            ring,
            suffixes,
            prefixes,
            totals,
            rows: setup.space.table::<*const u8>(taps),
            terms: setup.space.table::<*const u8>(whole),
        }
    }

    /// # Safety
    /// As for [`Step::run`].
    unsafe fn add(&self, step: &Step) {
        // SAFETY: the caller's promise.
        vectorized!(self.adder.level, simd => unsafe {
            match self.adder.dtype {
                DType::F32 => step.run::<_, f32>(simd, self.scale),
                _ => step.run::<_, f64>(simd, self.scale),
            }
        });
    }
}

impl Down for Blocks {
    fn reader(&self) -> &Reader {
        &self.reader
    }

    unsafe fn sweep(
        &self,
        context: Context,
        sums: *mut u8,
        len: usize,
        mut emit: impl FnMut(usize, Option<Ahead<1>>),
    ) {
        let (grid, scratch, arrays, tile) = context;
        let &Self { height, whole, loose, .. } = self;
        let (taps, advance, zeros) = (grid.y.taps, grid.advance(), scratch.row(self.prefixes, 0));
        let (first, mut next) = (tile.rows.start * advance, tile.rows.start);
        let lends = len * self.adder.dtype.size() >= self.adder.level.bytes();
        let place =
            |number: usize| scratch.table::<*const u8>(self.rows).wrapping_add(number % taps);
        let total = |block: usize| scratch.row(self.totals, block % (whole + 1));
        let suffix =
            |row| if whole == 0 && row == loose { zeros } else { scratch.row(self.suffixes, row) };
        let mut prefix = zeros;
        // SAFETY: the caller's promise; the lines were reserved for as many elements, with room for a vector more.
        unsafe {
            zeros.write_bytes(0, len * self.adder.dtype.size());
            let sum_suffixes = |top: usize| {
                let (group, start) = (top / height, top - top % height);
                if whole > 0 {
                    let terms = slice::from_raw_parts_mut(scratch.table(self.terms), whole);
                    terms
                        .iter_mut()
                        .zip(group..)
                        .for_each(|(term, block)| *term = total(block).cast_const());
                    self.adder.sum(terms, (suffix(loose), None), len, None);
                }
                for row in (top - start..loose).rev() {
                    let (before, after) = (suffix(row + 1), suffix(row));
                    self.add(&Step { row: *place(start + row), before, after, window: None, len });
                }
            };
            for number in first..(tile.rows.end - 1) * advance + taps {
                let (source, line) =
                    (grid.input_row(arrays, tile, number), scratch.row(self.ring, number % taps));
                let row = if lends {
                    self.reader.borrow(scratch, source, line)
                } else {
                    self.reader.read(scratch, source, line);
                    line
                };
                *place(number) = row;
                if number < first - first % height + loose {
                    continue;
                }
                let (block, within) = ((number - loose) / height, (number - loose) % height);
                let top = (number + 1).checked_sub(taps).filter(|&top| top >= first);
                if let Some(top) = top.filter(|&top| within == 0 || top == first) {
                    sum_suffixes(top);
                }
                let before = if within == 0 { zeros } else { prefix };
                prefix = if within + 1 == height {
                    total(block)
                } else {
                    scratch.row(self.prefixes, 1 + within % 2)
                };
                let window =
                    (top == Some(next * advance)).then(|| (suffix(within).cast_const(), sums));
                self.add(&Step { row, before, after: prefix, window, len });
                if window.is_some() {
                    emit(
                        next,
                        Some(self.reader.ahead(scratch, grid.input_row(arrays, tile, number + 1))),
                    );
                    next += 1;
                }
            }
        }
    }
}

/// Takes a row into a sum.
struct Step {
    row: *const u8,
    before: *const u8,
    after: *mut u8,
    /// A suffix to add to the new sum, and where that total goes.
    window: Option<(*const u8, *mut u8)>,
    len: usize,
}

impl Step {
    /// # Safety
    /// Each line holds `len` elements and at least a vector, and those that are written lie apart from the others.
    #[inline(always)]
    unsafe fn run<S: Simd, F: Float>(&self, simd: S, scale: f64) {
        let &Self { row, before, after, window, len } = self;
        let (scale, lanes) = (F::Native::<S>::splat(simd, F::from_f64(scale)), F::Native::<S>::LEN);
        for x in overlapping(len.max(lanes), lanes).map(|x| x * size_of::<F>()) {
            // SAFETY: the caller's promise.
            unsafe {
                let sum = load::<S, F::Native<S>>(simd, row.add(x))
                    .mul_add(scale, load::<S, F::Native<S>>(simd, before.add(x)));
                store(sum, after.add(x));
                if let Some((suffix, to)) = window {
                    store(sum + load::<S, F::Native<S>>(simd, suffix.add(x)), to.add(x));
                }
            }
        }
    }
}
