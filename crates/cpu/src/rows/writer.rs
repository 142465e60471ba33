//! Lines go out, in the output's type and layout.

use std::slice;

use faltung_core::DType;

use crate::SimdLevel;
use crate::convert::{Conversion, scatter};
use crate::grid::{Grid, Strip};
use crate::level::vectorized;
use crate::missing::{Division, Pairing};
use crate::plan::Setup;
use crate::scratch::{Buffer, Scratch};
use crate::vector::stream;

/// How a converted line reaches its row.
#[derive(Debug, Clone, Copy)]
enum Route {
    InPlace,
    Streamed(SimdLevel),
    /// Through a table of offsets.
    Scattered(Buffer),
}

/// Turns lines of sums into rows of the output.
#[derive(Debug)]
pub(crate) struct Writer {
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
                Route::Streamed(setup.level)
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
    pub unsafe fn write(
        &self,
        scratch: Scratch,
        mut line: *const u8,
        row: *mut u8,
        mut len: usize,
    ) {
        // SAFETY: the caller's promise; a thread finishes its streams when it runs out of tiles.
        unsafe {
            if let Some((pairing, rule, quotients)) = self.division {
                len /= 2;
                if self.only_copies() {
                    return pairing.divide(rule, line, row, len);
                }
                pairing.divide(rule, line, scratch.row(quotients, 0), len);
                line = scratch.row(quotients, 0);
            }
            let converted = || {
                if self.conversion.is_copy {
                    return line;
                }
                self.conversion.run(line, scratch.row(self.converted, 0), len);
                scratch.row(self.converted, 0).cast_const()
            };
            match self.route {
                Route::InPlace => self.conversion.run(line, row, len),
                Route::Streamed(level) => {
                    let (line, bytes) = (converted(), len * self.conversion.size);
                    vectorized!(level, simd => stream(simd, line, row, bytes));
                }
                Route::Scattered(offsets) => {
                    let offsets = slice::from_raw_parts(scratch.table(offsets), len);
                    scatter(self.dtype, converted(), row, offsets);
                }
            }
        }
    }
}
