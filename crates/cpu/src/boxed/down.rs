//! Window sums down the columns of a strip, at a cost that does not depend on the window's height.

use std::slice;

use faltung_core::DType;

use super::add::Adder;
use crate::SimdLevel;
use crate::grid::{Arrays, Grid, Tile};
use crate::level::vectorized;
use crate::plan::Setup;
use crate::rows::{Reader, Spans};
use crate::scratch::{Buffer, Scratch};
use crate::vector::{Ahead, prefetch_bytes};

pub(super) type Context<'a> = (&'a Grid, Scratch, Arrays, &'a Tile);

pub(super) trait Down: Send + Sync {
    fn reader(&self) -> &Reader;

    /// For each of the tile's rows, writes the sums of `len` columns to `sums` and calls `emit`, which
    /// leaves them as they are.
    ///
    /// # Safety
    /// The reader is prepared for `len` elements, and `sums` is a line of scratch that holds as many.
    unsafe fn sweep(&self, context: Context, sums: *mut u8, len: usize, emit: impl FnMut(usize));
}

/// Integer sums, which take in one row and give up another. Both are read from the input, so there is no
/// ring.
pub(super) struct Running {
    level: SimdLevel,
    reader: Reader,
    size: usize,
    /// Zeros, the row that enters and the row that leaves, in the input's type.
    lines: Buffer,
    slide: unsafe fn(SimdLevel, *mut u8, [*const u8; 2], i32, usize, isize),
}

impl Running {
    pub fn new(setup: &mut Setup, pixels: usize, sums: DType) -> Self {
        let dtype = setup.grid.input.dtype;
        Self {
            level: setup.level,
            reader: Reader::new(setup, Spans::plain(pixels), 1, dtype, 1.0),
            size: sums.size(),
            lines: setup.space.reserve(3, pixels.saturating_mul(setup.grid.channels), dtype.size()),
            slide: match (dtype, sums) {
                (DType::U8, DType::U16) => slide::<u8, u16>,
                (DType::U8, _) => slide::<u8, i32>,
                (DType::I8, _) => slide::<i8, i32>,
                (DType::U16, _) => slide::<u16, i32>,
                (DType::I16, _) => slide::<i16, i32>,
                _ => unreachable!("sums of wider types do not fit 32 bits"),
            },
        }
    }
}

impl Down for Running {
    fn reader(&self) -> &Reader {
        &self.reader
    }

    unsafe fn sweep(
        &self,
        context: Context,
        sums: *mut u8,
        len: usize,
        mut emit: impl FnMut(usize),
    ) {
        let (grid, scratch, arrays, tile) = context;
        let (taps, advance, zeros) = (grid.y.taps, grid.advance(), scratch.row(self.lines, 0));
        let first = tile.rows.start * advance;
        // SAFETY: the caller's promise; the lines were reserved for as many elements.
        unsafe {
            zeros.write_bytes(0, len * grid.input.dtype.size());
            sums.write_bytes(0, len * self.size);
            // `cval` need not fit the input's type, so it is added apart from the row.
            let fetch = |number: usize, line: usize| match grid.input_row(arrays, tile, number) {
                row @ Some(_) => {
                    (self.reader.borrow(scratch, row, scratch.row(self.lines, line)), 0)
                }
                None => (zeros.cast_const(), grid.cval as i32),
            };
            let mut number = first;
            let next = if grid.input.packed {
                grid.input.row.wrapping_mul(grid.y.dilation as isize)
            } else {
                0
            };
            for row in tile.rows.clone() {
                while number < row * advance + taps {
                    let entering = fetch(number, 1);
                    let leaving = if number < first + taps {
                        (zeros.cast_const(), 0)
                    } else {
                        fetch(number - taps, 2)
                    };
                    (self.slide)(
                        self.level,
                        sums,
                        [entering.0, leaving.0],
                        entering.1 - leaving.1,
                        len,
                        next,
                    );
                    number += 1;
                }
                emit(row);
            }
        }
    }
}

/// A sum that wraps around.
trait Wrapping: Copy {
    fn plus(self, change: i32) -> Self;
}

impl Wrapping for u16 {
    #[inline(always)]
    fn plus(self, change: i32) -> Self {
        self.wrapping_add(change as Self)
    }
}

impl Wrapping for i32 {
    #[inline(always)]
    fn plus(self, change: i32) -> Self {
        self.wrapping_add(change)
    }
}

/// `sums += entering - leaving + constant`. It prefetches the rows
/// that lie `next` bytes on.
unsafe fn slide<T: Copy + Into<i32>, U: Wrapping>(
    level: SimdLevel,
    sums: *mut u8,
    rows: [*const u8; 2],
    constant: i32,
    len: usize,
    next: isize,
) {
    const BLOCK: usize = 64;
    #[inline(always)]
    fn all<T: Copy + Into<i32>, U: Wrapping>(
        sums: &mut [U],
        entering: &[T],
        leaving: &[T],
        constant: i32,
    ) {
        for ((sum, &entering), &leaving) in sums.iter_mut().zip(entering).zip(leaving) {
            *sum = sum.plus(entering.into() - leaving.into()).plus(constant);
        }
    }
    let (sums, [entering, leaving]) = (sums.cast::<U>(), rows.map(|row| row.cast::<T>()));
    // SAFETY: all three hold `len` elements, and the sums lie apart from the rows.
    vectorized!(level, _ => unsafe {
        let blocks = if constant == 0 { len / BLOCK } else { 0 };
        for x in (0..blocks).map(|block| block * BLOCK) {
            for row in [entering, leaving] {
                prefetch_bytes(row.add(x).cast::<u8>().wrapping_offset(next), BLOCK * size_of::<T>());
            }
            for x in (0..BLOCK / 32).map(|half| x + half * 32) {
                // Reading first tells the compiler that the writes change neither row.
                let (entering, leaving) = (entering.add(x).cast::<[T; 32]>().read(), leaving.add(x).cast::<[T; 32]>().read());
                all(slice::from_raw_parts_mut(sums.add(x), 32), &entering, &leaving, 0);
            }
        }
        let (x, rest) = (blocks * BLOCK, len - blocks * BLOCK);
        let [entering, leaving] = [entering, leaving].map(|row| slice::from_raw_parts(row.add(x), rest));
        all(slice::from_raw_parts_mut(sums.add(x), rest), entering, leaving, constant);
    });
}

/// A window of floats this short is simply added up.
const SHORT: usize = 8;

/// What a vector of sums of `dtype` takes.
pub(super) fn nanoseconds(taps: usize, dtype: DType) -> f64 {
    match taps {
        _ if dtype.is_integer() => 0.7,
        ..=SHORT => 1.5,
        _ => 3.0,
    }
}

/// Floating-point sums, with no subtraction. The rows are grouped in blocks, and a window is the end of one
/// block, some whole blocks and the start of another. Blocks start at fixed rows, whatever the tile.
pub(super) struct Blocks {
    adder: Adder,
    reader: Reader,
    /// The rows in a block; 1 for a [`SHORT`] window.
    height: usize,
    /// A window's rows. Once a block is complete, each of its rows holds the sum from there to its end.
    ring: Buffer,
    /// The sum of the newest block so far, and that of the whole blocks in the window.
    partial: Buffer,
    terms: Buffer,
}

impl Blocks {
    pub fn new(setup: &mut Setup, pixels: usize, dtype: DType, scale: f64) -> Self {
        let (taps, len) = (setup.grid.y.taps, pixels.saturating_mul(setup.grid.channels));
        let height = if taps <= SHORT { 1 } else { taps.isqrt().max(16).min(taps - 1) };
        Self {
            adder: Adder { level: setup.level, dtype },
            reader: Reader::new(setup, Spans::plain(pixels), 1, dtype, scale),
            height,
            ring: setup.space.reserve(taps, len, dtype.size()),
            partial: setup.space.reserve(2, len, dtype.size()),
            terms: setup.space.table::<*const u8>(taps / height),
        }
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
        mut emit: impl FnMut(usize),
    ) {
        let (grid, scratch, arrays, tile) = context;
        let (taps, advance, height) = (grid.y.taps, grid.advance(), self.height);
        let slot = |number: usize| scratch.row(self.ring, number % taps);
        let slot_ahead =
            |number| Ahead { rows: [slot(number).cast_const()], size: self.adder.dtype.size() };
        let [newest, middle] = [0, 1].map(|row| scratch.row(self.partial, row));
        let first = tile.rows.start * advance;
        let (mut number, mut prefix, mut middle_blocks) = (first, slot(first), 0..0);
        // SAFETY: the caller's promise; the lines were reserved for as many elements.
        unsafe {
            let sum_blocks = |blocks: std::ops::Range<usize>, to: *mut u8, ahead| {
                let terms = slice::from_raw_parts_mut(scratch.table(self.terms), blocks.len());
                terms
                    .iter_mut()
                    .zip(blocks)
                    .for_each(|(term, block)| *term = slot(block * height).cast_const());
                self.adder.sum(terms, to, len, ahead);
            };
            for row in tile.rows.clone() {
                let top = row * advance;
                while number < top + taps {
                    let starts_block = number % height == 0 || number == first;
                    if starts_block {
                        for above in (number.saturating_sub(height).max(first) + 1..number).rev() {
                            self.adder.sum(
                                &[slot(above), slot(above - 1)],
                                slot(above - 1),
                                len,
                                None,
                            );
                        }
                    }
                    self.reader.read(scratch, grid.input_row(arrays, tile, number), slot(number));
                    if starts_block {
                        prefix = slot(number);
                    } else {
                        self.adder.sum(
                            &[prefix, slot(number)],
                            newest,
                            len,
                            Some(slot_ahead(number + 2)),
                        );
                        prefix = newest;
                    }
                    number += 1;
                }
                let ahead = Some(self.reader.ahead(scratch, grid.input_row(arrays, tile, number)));
                let blocks = top / height + 1..(number - 1) / height;
                if height == 1 {
                    sum_blocks(top..number, sums, ahead);
                } else if blocks.is_empty() {
                    self.adder.sum(&[slot(top), prefix], sums, len, ahead);
                } else {
                    if blocks != middle_blocks {
                        sum_blocks(blocks.clone(), middle, None);
                        middle_blocks = blocks;
                    }
                    self.adder.sum(&[slot(top), middle, prefix], sums, len, ahead);
                }
                emit(row);
            }
        }
    }
}
