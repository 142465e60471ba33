//! Window sums of integers down the columns of a strip.

use faltung_core::DType;

use super::{Context, Down, Emit, Sums};
use crate::SimdLevel;
use crate::level::vectorized;
use crate::plan::Setup;
use crate::rows::{Reader, Spans};
use crate::scratch::Buffer;
use crate::vector::prefetch_bytes;

/// Exact sums, which take in one row and give up another. Both are read from the input, so there is no
/// ring.
pub(super) struct Running {
    level: SimdLevel,
    reader: Reader,
    /// Zeros, the row that enters and the row that leaves, in the input's type.
    lines: Buffer,
    sweep: unsafe fn(&Self, Context, Sums, Emit),
}

impl Running {
    /// Whether it can add up such elements in such `sums`, if those are exact.
    pub fn serves(input: DType, sums: DType) -> bool {
        sums.is_integer() || input == DType::I32
    }

    pub fn new(setup: &mut Setup, pixels: usize, sums: DType) -> Self {
        let dtype = setup.grid.input.dtype;
        Self {
            level: setup.level,
            reader: Reader::new(setup, Spans::plain(pixels), 1, dtype, 1.0),
            lines: setup.space.reserve(3, pixels.saturating_mul(setup.grid.channels), dtype.size()),
            sweep: match (dtype, sums) {
                (DType::U8, DType::U16) => Self::sweep_as::<u8, u16, 32>,
                (DType::U8, _) => Self::sweep_as::<u8, i32, 16>,
                (DType::I8, _) => Self::sweep_as::<i8, i32, 16>,
                (DType::U16, _) => Self::sweep_as::<u16, i32, 16>,
                (DType::I16, _) => Self::sweep_as::<i16, i32, 16>,
                _ => Self::sweep_as::<i32, f64, 8>,
            },
        }
    }

    /// [`Down::sweep`], for elements of `T` and sums of `U`, of which `N` fill a cache line.
    unsafe fn sweep_as<T: Copy, U: Sum + From<T>, const N: usize>(
        &self,
        context: Context,
        sums: Sums,
        emit: Emit,
    ) {
        let (grid, scratch, arrays, tile) = context;
        let (taps, advance, zeros) = (grid.y.taps, grid.advance(), scratch.row(self.lines, 0));
        let (first, cval) = (tile.rows.start * advance, U::whole(grid.cval));
        let next = if grid.input.packed {
            grid.input.row.wrapping_mul((grid.y.dilation * sums.rows) as isize)
        } else {
            0
        };
        // SAFETY: the promise of `sweep`; the lines were reserved for as many elements.
        vectorized!(self.level, _ => unsafe {
            zeros.write_bytes(0, sums.len * size_of::<T>());
            sums.first.write_bytes(0, sums.len * size_of::<U>());
            let nothing = (zeros.cast_const(), U::default());
            // `cval` need not fit the input's type, so it is added apart from the row.
            macro_rules! fetch {
                ($number:expr, $line:literal) => {
                    match grid.input_row(arrays, tile, $number) {
                        None => (nothing.0, cval),
                        row => (self.reader.borrow(scratch, row, scratch.row(self.lines, $line)), nothing.1),
                    }
                };
            }
            let (mut number, mut before, mut top) = (first, sums.first, tile.rows.start);
            let mut last = [U::default(); N];
            for row in tile.rows.clone() {
                let after = sums.line(row - top);
                while number < row * advance + taps {
                    let entering = fetch!(number, 1);
                    let leaving = if number < first + taps { nothing } else { fetch!(number - taps, 2) };
                    let (rows, constant) = ([entering.0.cast(), leaving.0.cast()], entering.1.minus(leaving.1));
                    slide::<T, U, N>((before.cast(), after.cast(), &mut last), rows, constant, sums.len, next);
                    (number, before) = (number + 1, after);
                }
                if row + 1 == tile.rows.end.min(top + sums.rows) {
                    emit(top..row + 1, None);
                    top = row + 1;
                }
            }
        });
    }
}

impl Down for Running {
    fn reader(&self) -> &Reader {
        &self.reader
    }

    unsafe fn sweep(&self, context: Context, sums: Sums, emit: Emit) {
        // SAFETY: the caller's promise; `new` has chosen the function by the types.
        unsafe { (self.sweep)(self, context, sums, emit) }
    }
}

/// A sum of whole numbers. An integer wraps around.
trait Sum: Copy + Default {
    fn whole(value: f64) -> Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
}

macro_rules! sums {
    ($($type:ty: $plus:path, $minus:path;)+) => {$(
        impl Sum for $type {
            fn whole(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                $minus(self, other)
            }
        }
    )+};
}

sums! {
    u16: u16::wrapping_add, u16::wrapping_sub;
    i32: i32::wrapping_add, i32::wrapping_sub;
    f64: std::ops::Add::add, std::ops::Sub::sub;
}

/// `after = before + entering - leaving + constant`. It prefetches the rows that lie `next` bytes on.
///
/// The last block overlaps the one before it. Reading it back would wait for both stores, so its sums stay in `last`.
///
/// # Safety
/// All hold `len` elements. The two sums are the same or apart, and lie apart from the rows.
#[inline(always)]
unsafe fn slide<T: Copy, U: Sum + From<T>, const N: usize>(
    (before, after, last): (*const U, *mut U, &mut [U; N]),
    rows @ [entering, leaving]: [*const T; 2],
    constant: U,
    len: usize,
    next: isize,
) {
    // Reading first tells the compiler that the writes change nothing that is read.
    macro_rules! sums {
        ($x:expr) => {
            sums!($x, N, before.add($x).cast::<[U; N]>().read())
        };
        ($x:expr, $count:expr, $before:expr) => {{
            let mut sums: [U; $count] = $before;
            let entering = entering.add($x).cast::<[T; $count]>().read();
            let leaving = leaving.add($x).cast::<[T; $count]>().read();
            for lane in 0..$count {
                let change = U::from(entering[lane]).minus(leaving[lane].into());
                sums[lane] = sums[lane].plus(change.plus(constant));
            }
            sums
        }};
    }
    let fetch = |x: usize| {
        for row in rows {
            prefetch_bytes(
                row.wrapping_add(x).cast::<u8>().wrapping_offset(next),
                2 * N * size_of::<T>(),
            );
        }
    };
    // SAFETY: the caller's promise.
    unsafe {
        let put = |x: usize, sums: [U; N]| after.add(x).cast::<[U; N]>().write(sums);
        if len < N {
            return (0..len % N).for_each(|x| *after.add(x) = sums!(x, 1, [*before.add(x)])[0]);
        }
        *last = sums!(len - N, N, *last);
        let Some(overlapped) = ((len - 1) / N).checked_sub(1).map(|block| block * N) else {
            return put(0, *last);
        };
        let mut x = 0;
        while x + N < overlapped {
            fetch(x);
            put(x, sums!(x));
            put(x + N, sums!(x + N));
            x += 2 * N;
        }
        fetch(x);
        if x < overlapped {
            put(x, sums!(x));
        }
        let sums = sums!(overlapped);
        put(len - N, *last);
        put(overlapped, sums);
    }
}
