//! Turning stored pixels the way that EXIF says they are to be seen.

use faltung_core::{Image, Layout, Strides};
use rayon::prelude::*;

use crate::picture::{bytes, bytes_mut};
use crate::{Header, Metadata, Result};

/// How to find an upright pixel among the stored ones: count back along either axis, then exchange the two.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Orientation {
    flip_y: bool,
    flip_x: bool,
    transpose: bool,
}

/// The side of the squares that are copied at a time, so that a transposition stays in cache.
const TILE: usize = 32;

impl Orientation {
    /// A missing or unknown value means upright, as it does to viewers.
    pub(crate) fn from_exif(value: Option<u32>) -> Self {
        let value = value.unwrap_or(1);
        Self {
            flip_y: matches!(value, 3 | 4 | 7 | 8),
            flip_x: matches!(value, 2 | 3 | 6 | 7),
            transpose: matches!(value, 5..=8),
        }
    }

    /// From the stored header to the upright one, or back.
    pub(crate) fn turn_header(self, header: Header) -> Header {
        let transposed = Header { height: header.width, width: header.height, ..header };
        if self.transpose { transposed } else { header }
    }

    pub(crate) fn turn_description(self, header: &mut Header, metadata: &mut Metadata) {
        *header = self.turn_header(*header);
        if let (true, Some(resolution)) = (self.transpose, &mut metadata.resolution) {
            std::mem::swap(&mut resolution.y, &mut resolution.x);
        }
    }

    /// The stored samples as an upright array, and the offset of its origin among them.
    pub(crate) fn upright_layout(self, stored: Header) -> Result<(Layout, usize)> {
        let layout = stored.layout()?;
        let layout = if self.transpose { layout.transposed() } else { layout };
        let Strides { row, column, .. } = layout.strides();
        let (row, column) =
            (if self.flip_y { -row } else { row }, if self.flip_x { -column } else { column });
        let strides = Strides { row, column, ..layout.strides() };
        let layout = Layout::strided(layout.dtype(), layout.shape(), strides)?;
        Ok((layout, layout.extent().start.unsigned_abs()))
    }

    /// `header` is the upright one.
    pub(crate) fn upright(self, stored: Image, header: Header) -> Result<Image> {
        if self == Self::default() {
            return Ok(stored);
        }
        let size = header.color.channels() * header.dtype.size();
        let mut image = header.allocate()?;
        let from = bytes(&stored)?;
        let bands = bytes_mut(&mut image)?.par_chunks_mut(TILE * header.width * size);
        bands.enumerate().for_each(|(index, band)| match size {
            // A constant size turns the copy of a pixel from a call into a move.
            1 => self.fill_band(header, from, index * TILE, band, 1),
            3 => self.fill_band(header, from, index * TILE, band, 3),
            _ => self.fill_band(header, from, index * TILE, band, size),
        });
        Ok(image)
    }

    #[inline(always)]
    fn fill_band(self, upright: Header, from: &[u8], top: usize, band: &mut [u8], size: usize) {
        let Header { height, width, .. } = upright;
        let (y_step, x_step) = if self.transpose { (1, height) } else { (width, 1) };
        for left in (0..width).step_by(TILE) {
            for (y, row) in (top..).zip(band.chunks_exact_mut(width * size)) {
                let y = if self.flip_y { height - 1 - y } else { y };
                for (x, to) in (left..left + TILE).zip(row[left * size..].chunks_exact_mut(size)) {
                    let x = if self.flip_x { width - 1 - x } else { x };
                    to.copy_from_slice(&from[(y * y_step + x * x_step) * size..][..size]);
                }
            }
        }
    }
}
