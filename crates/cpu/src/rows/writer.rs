//! Lines go out, in the output's type and layout.

use std::slice;

use faltung_core::DType;
use fearless_simd::prelude::*;

use crate::SimdLevel;
use crate::convert::{Conversion, scatter};
use crate::grid::{Grid, Strip};
use crate::level::vectorized;
use crate::missing::{Division, Pairing};
use crate::plan::Setup;
use crate::scratch::{Buffer, Scratch};
use crate::vector::{overlapping, stream};

/// How a converted line reaches its row.
#[derive(Debug, Clone, Copy)]
enum Route {
    InPlace,
    Streamed,
    /// Through a table of offsets.
    Scattered(Buffer),
}

/// Turns lines of sums into rows of the output.
#[derive(Debug)]
pub(crate) struct Writer {
    level: SimdLevel,
    dtype: DType,
    /// Where missing pixels are interpolated: how pairs of sums are divided, and a line for the quotients.
    division: Option<(Pairing, Division, Buffer)>,
    conversion: Conversion,
    converted: Buffer,
    route: Route,
}

impl Writer {
    pub fn new(setup: &mut Setup, strip: usize, sums: DType, scale: f64) -> Self {
        let (&Grid { output, parts, .. }, level) = (&setup.grid, setup.level);
        let (len, size) = (strip * setup.grid.elements(), output.dtype.size());
        let division = setup.division.filter(|_| parts == 2).map(|rule| {
            (Pairing { level, dtype: sums, scale }, rule, setup.space.reserve(1, len, sums.size()))
        });
        Self {
            level,
            dtype: output.dtype,
            division,
            // A scale cancels out of a quotient.
            conversion: Conversion::new(
                level,
                sums,
                output.dtype,
                if parts == 2 { 1.0 } else { scale },
            ),
            converted: setup.space.reserve(1, len, size),
            route: if !output.packed {
                Route::Scattered(setup.space.table::<isize>(len))
            } else if setup.streams && len * size >= 1024 && cfg!(target_arch = "x86_64") {
                Route::Streamed
            } else {
                Route::InPlace
            },
        }
    }

    /// The bytes of a row for each element of a line, where prefetching the row helps.
    pub fn ahead_size(&self) -> Option<usize> {
        let size = self.conversion.size >> u8::from(self.division.is_some());
        self.is_in_place().then_some(size)
    }

    /// Whether a line is best computed in its row, and not written at all.
    pub const fn is_transparent(&self) -> bool {
        self.division.is_none() && self.only_copies()
    }

    /// Whether a row's elements are consecutive and written with ordinary stores.
    pub const fn is_in_place(&self) -> bool {
        matches!(self.route, Route::InPlace)
    }

    const fn only_copies(&self) -> bool {
        self.conversion.is_copy && self.is_in_place()
    }

    /// # Safety
    /// `scratch` is this thread's, and the strip is a tile's.
    pub unsafe fn prepare(&self, grid: &Grid, scratch: Scratch, strip: &Strip) {
        let Route::Scattered(offsets) = self.route else { return };
        // SAFETY: the table has an entry for each element of a strip.
        unsafe {
            grid.list_offsets(
                &grid.output,
                strip.planes,
                0..strip.columns.len(),
                scratch.table(offsets),
            )
        };
    }

    /// # Safety
    /// `scratch` is prepared for a strip of `len` elements, which `line` holds and which starts at `row`.
    #[inline]
    pub unsafe fn write(&self, scratch: Scratch, line: *const u8, row: *mut u8, len: usize) {
        // SAFETY: the caller's promise; a thread finishes its streams when it runs out of tiles.
        unsafe {
            match self.route {
                Route::InPlace => self.finish_at(scratch, line, row, len),
                Route::Streamed => {
                    let (line, len) = self.finish(scratch, line, len);
                    let bytes = len * self.conversion.size;
                    vectorized!(self.level, simd => stream(simd, line, row, bytes));
                }
                Route::Scattered(offsets) => {
                    let (line, len) = self.finish(scratch, line, len);
                    let offsets = slice::from_raw_parts(scratch.table(offsets), len);
                    scatter(self.dtype, line, row, offsets);
                }
            }
        }
    }

    /// Cuts a line of [joined](super::Joint) rows apart.
    ///
    /// # Safety
    /// `scratch` is prepared for the whole width, the line holds the rows and is no longer than the strip that the
    /// writer was made for, and the rows are the output's.
    pub unsafe fn write_joined(&self, scratch: Scratch, line: *const u8, rows: &Parted) {
        let (halved, size) = (u8::from(self.division.is_some()), self.conversion.size);
        // SAFETY: the caller's promise.
        unsafe {
            let (line, _) = self.finish(scratch, line, (rows.count - 1) * rows.pitch + rows.len);
            let (len, pitch) = (rows.len >> halved, (rows.pitch >> halved) * size);
            if let Route::Scattered(offsets) = self.route {
                let offsets = slice::from_raw_parts(scratch.table(offsets), len);
                return rows.each(line, pitch, |from, to| scatter(self.dtype, from, to, offsets));
            }
            vectorized!(self.level, simd => rows.copy(simd, line, pitch, len * size));
        }
    }

    /// A line of `len` sums as elements of the output, and how many those are.
    #[inline]
    unsafe fn finish(&self, scratch: Scratch, line: *const u8, len: usize) -> (*const u8, usize) {
        if self.division.is_none() && self.conversion.is_copy {
            return (line, len);
        }
        let converted = scratch.row(self.converted, 0);
        // SAFETY: the promise of `write`; the buffer was reserved for a strip.
        unsafe { self.finish_at(scratch, line, converted, len) };
        (converted, len >> u8::from(self.division.is_some()))
    }

    #[inline]
    unsafe fn finish_at(&self, scratch: Scratch, line: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the promise of `write`; the quotients were reserved for a strip.
        unsafe {
            match self.division {
                None => self.conversion.run(line, to, len),
                Some((pairing, rule, _)) if self.conversion.is_copy => {
                    pairing.divide(rule, line, to, len / 2);
                }
                Some((pairing, rule, quotients)) => {
                    pairing.divide(rule, line, scratch.row(quotients, 0), len / 2);
                    self.conversion.run(scratch.row(quotients, 0), to, len / 2);
                }
            }
        }
    }
}

/// Some rows of the output that are joined in a line.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Parted {
    pub first: *mut u8,
    /// The bytes from one to the next,
    pub step: isize,
    /// and the elements of the line.
    pub pitch: usize,
    /// The elements of the line that make up a row.
    pub len: usize,
    /// At least one.
    pub count: usize,
}

impl Parted {
    #[inline(always)]
    fn each(&self, mut from: *const u8, pitch: usize, deliver: impl Fn(*const u8, *mut u8)) {
        let Self { first: mut to, step, count, .. } = *self;
        for _ in 0..count {
            deliver(from, to);
            (from, to) = (from.wrapping_add(pitch), to.wrapping_offset(step));
        }
    }

    /// Copies so many `bytes` to each row. A call of `memcpy` would take longer than a short row does.
    #[inline(always)]
    unsafe fn copy<S: Simd>(&self, _: S, line: *const u8, pitch: usize, bytes: usize) {
        macro_rules! in_pieces {
            ($($piece:literal)+) => {
                match bytes {
                    $($piece.. if $piece <= S::u8s::LEN => self.each(line, pitch, #[inline(always)] |from, to| {
                        for x in overlapping(bytes, $piece) {
                            to.add(x).copy_from_nonoverlapping(from.add(x), $piece);
                        }
                    }),)+
                    _ => {}
                }
            };
        }
        // SAFETY: the promise of `Writer::write_joined`.
        unsafe { in_pieces!(64 32 16 4 1) }
    }
}
