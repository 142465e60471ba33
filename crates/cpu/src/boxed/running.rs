//! Window sums of integers down the columns of a strip.

use std::slice;

use faltung_core::DType;

use super::{Context, Down};
use crate::SimdLevel;
use crate::level::vectorized;
use crate::plan::Setup;
use crate::rows::{Reader, Spans};
use crate::scratch::Buffer;
use crate::vector::{Ahead, prefetch_bytes};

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
        mut emit: impl FnMut(usize, Option<Ahead<1>>),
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
                emit(row, None);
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

/// `sums += entering - leaving + constant`. It prefetches the rows that lie `next` bytes on.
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
