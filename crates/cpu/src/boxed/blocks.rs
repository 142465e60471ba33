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
use super::{Context, Down, Emit, Sums};
use crate::level::vectorized;
use crate::plan::Setup;
use crate::rows::{Reader, Spans};
use crate::scratch::{Buffer, Scratch};
use crate::sweep::Float;
use crate::vector::{Ahead, load, store};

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
    /// Zeros, and the last prefix.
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
        let [ring, suffixes, prefixes, totals] = [taps, loose + 1, 2, whole + 1]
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

    /// [`Down::sweep`], in one type and at one level.
    #[inline(always)]
    unsafe fn sweep_as<S: Simd, F: Float>(
        &self,
        simd: S,
        context: Context,
        sums: Sums,
        emit: Emit,
    ) {
        let (grid, scratch, arrays, tile) = context;
        let (&Self { height, whole, loose, scale, .. }, len) = (self, sums.len);
        let (taps, advance, zeros) = (grid.y.taps, grid.advance(), scratch.row(self.prefixes, 0));
        let (first, mut next) = (tile.rows.start * advance, tile.rows.start);
        let (lends, fetches) = (len >= F::Native::<S>::LEN, grid.is_far());
        let rows = scratch.table::<*const u8>(self.rows);
        let total = |block: usize| scratch.row(self.totals, block % (whole + 1));
        let suffix =
            |row| if whole == 0 && row == loose { zeros } else { scratch.row(self.suffixes, row) };
        // The first row that is part of a prefix, and where the next one lies in its block and in the ring.
        let (mut block, mut within) = (first / height, 0);
        let (prefixed, mut slot) = (block * height + loose, 0);
        let (mut prefix, mut batch) = (zeros, next);
        // SAFETY: the promise of `sweep`; the lines were reserved for as many elements, with room for a vector more.
        unsafe {
            for number in first..(tile.rows.end - 1) * advance + taps {
                let (source, line) =
                    (grid.input_row(arrays, tile, number), scratch.row(self.ring, slot));
                let row = if lends {
                    self.reader.borrow(scratch, source, line)
                } else {
                    self.reader.read(scratch, source, line);
                    line
                };
                *rows.add(slot) = row;
                slot = if slot + 1 == taps { 0 } else { slot + 1 };
                if number < prefixed {
                    continue;
                }
                let top = (number + 1).checked_sub(taps).filter(|&top| top >= first);
                if top.is_some_and(|top| within == 0 || top == first) {
                    if whole > 0 {
                        let terms = slice::from_raw_parts_mut(scratch.table(self.terms), whole);
                        let blocks = terms.iter_mut().zip(block - whole..);
                        blocks.for_each(|(term, block)| *term = total(block).cast_const());
                        self.adder.sum(terms, (suffix(loose), None), len, None);
                    }
                    // The window's first row is the oldest in the ring.
                    let input = |row: usize| {
                        let place = slot + row - within;
                        *rows.add(if place < taps { place } else { place - taps })
                    };
                    for row in (within..loose).rev() {
                        let (before, after, next) = (
                            suffix(row + 1),
                            suffix(row),
                            input(row.saturating_sub(1).max(within)),
                        );
                        Step {
                            row: input(row),
                            before,
                            after,
                            window: None,
                            next: fetches.then_some(Ahead { rows: [next], size: size_of::<F>() }),
                            len,
                        }
                        .run::<S, F>(simd, scale);
                    }
                }
                let before = if within == 0 { zeros } else { prefix };
                let ends_block = within + 1 == height;
                prefix = if ends_block { total(block) } else { scratch.row(self.prefixes, 1) };
                // This step prefetches half of a row to come, and the passes across the rest.
                let following = fetches.then(|| {
                    self.reader.ahead(scratch, grid.input_row(arrays, tile, number + sums.rows))
                });
                let [first_half, second_half] =
                    [0, 1].map(|half| following.map(|row| row.half(half, len)));
                let step = Step {
                    row,
                    before,
                    after: prefix,
                    window: None,
                    next: if sums.rows > 1 { following } else { first_half },
                    len,
                };
                if top == Some(next * advance) {
                    let window = Some((suffix(within).cast_const(), sums.line(next - batch)));
                    Step { window, ..step }.run::<S, F>(simd, scale);
                    next += 1;
                    if next == tile.rows.end.min(batch + sums.rows) {
                        emit(batch..next, second_half.filter(|_| sums.rows == 1));
                        batch = next;
                    }
                } else {
                    step.run::<S, F>(simd, scale);
                }
                (block, within) = if ends_block { (block + 1, 0) } else { (block, within + 1) };
            }
        }
    }
}

impl Down for Blocks {
    fn reader(&self) -> &Reader {
        &self.reader
    }

    unsafe fn prepare(&self, scratch: Scratch, len: usize) {
        // SAFETY: the caller's promise; the lines were reserved for as many elements.
        unsafe { scratch.row(self.prefixes, 0).write_bytes(0, len * self.adder.dtype.size()) };
    }

    unsafe fn sweep(&self, context: Context, sums: Sums, emit: Emit) {
        // SAFETY: the caller's promise.
        vectorized!(self.adder.level, simd => unsafe {
            match self.adder.dtype {
                DType::F32 => self.sweep_as::<_, f32>(simd, context, sums, emit),
                _ => self.sweep_as::<_, f64>(simd, context, sums, emit),
            }
        });
    }
}

/// Takes a row into a sum.
struct Step {
    row: *const u8,
    before: *const u8,
    after: *mut u8,
    /// A suffix to add to the new sum, and where that total goes.
    window: Option<(*const u8, *mut u8)>,
    /// A row to prefetch.
    next: Option<Ahead<1>>,
    len: usize,
}

impl Step {
    /// # Safety
    /// Each line holds `len` elements and at least a vector, and those that are written lie apart from the others,
    /// except that `after` may be `before`.
    #[inline(always)]
    unsafe fn run<S: Simd, F: Float>(&self, simd: S, scale: f64) {
        let &Self { row, before, after, window, next, len } = self;
        let (scale, lanes) = (F::Native::<S>::splat(simd, F::from_f64(scale)), F::Native::<S>::LEN);
        let last = len.saturating_sub(lanes) * size_of::<F>();
        // SAFETY: the caller's promise.
        unsafe {
            macro_rules! take {
                ($x:expr, $before:expr) => {
                    if let Some(next) = next {
                        next.fetch(1, $x / size_of::<F>(), lanes, size_of::<F>());
                    }
                    let sum = load::<S, F::Native<S>>(simd, row.add($x)).mul_add(scale, $before);
                    store(sum, after.add($x));
                    if let Some((suffix, to)) = window {
                        store(sum + load::<S, F::Native<S>>(simd, suffix.add($x)), to.add($x));
                    }
                };
            }
            // The last vector overlaps the one before it, so it is read before that is written.
            let (end, mut x): (F::Native<S>, _) = (load(simd, before.add(last)), 0);
            while x < last {
                take!(x, load::<S, F::Native<S>>(simd, before.add(x)));
                x += S::u8s::LEN;
            }
            take!(last, end);
        }
    }
}
