//! Turns elements of the input into those of a line.

use faltung_core::DType;

use crate::SimdLevel;
use crate::convert::Conversion;
use crate::grid::Grid;
use crate::missing::Pairing;

/// A conversion, and where missing pixels are interpolated, the pairing that follows it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Intake {
    pub conversion: Conversion,
    pairing: Option<Pairing>,
    /// The bytes of a line for each element of the input.
    size: usize,
}

impl Intake {
    /// For lines of `dtype`. It multiplies by `scale`.
    pub fn new(level: SimdLevel, grid: &Grid, dtype: DType, scale: f64) -> Self {
        let pairing = (grid.parts == 2).then_some(Pairing { level, dtype, scale });
        let scale = if pairing.is_some() { 1.0 } else { scale };
        let conversion = Conversion::new(level, grid.input.dtype, dtype, scale);
        Self { conversion, pairing, size: dtype.size() * grid.parts }
    }

    pub const fn is_copy(&self) -> bool {
        self.conversion.is_copy && self.pairing.is_none()
    }

    /// Where an element of the input goes in `line`.
    #[inline]
    pub const fn place(&self, line: *mut u8, element: usize) -> *mut u8 {
        line.wrapping_add(element * self.size)
    }

    /// Takes in `len` consecutive elements.
    ///
    /// # Safety
    /// They are readable at `from`, and their place in a line is writable at `to`.
    #[inline]
    pub unsafe fn run(&self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.pairing {
                Some(pairing) if self.conversion.is_copy => pairing.split(from, to, len),
                _ => self.through(to, len, |to| self.conversion.run(from, to, len)),
            }
        }
    }

    /// Takes in `len` elements, which `convert` writes where it is told.
    ///
    /// # Safety
    /// Their place in a line is writable at `to`.
    #[inline]
    pub unsafe fn through(&self, to: *mut u8, len: usize, convert: impl FnOnce(*mut u8)) {
        // Elements that are to become pairs wait in the second half of their place.
        let converted = to.wrapping_add(len * (self.size - self.conversion.size));
        convert(converted);
        if let Some(pairing) = self.pairing {
            // SAFETY: the caller's promise.
            unsafe { pairing.split(converted, to, len) };
        }
    }
}
