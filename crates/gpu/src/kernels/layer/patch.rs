//! The input under a tile of outputs, in shared memory.
//!
//! A patch holds a few 16-byte chunks of each pixel's channels. The samples of a batch lie one
//! below the other, each with its padding, so a tile of small images can span several. A tap is then a constant
//! distance from an output's first pixel, and no value is stored twice.

use faltung_core::{Pair, Real};
use faltung_ptx::Val;

use super::{Gather, Layer};
use crate::kernels::CHUNK;

/// A tile along one axis. The patch has every `step`-th position of the input, and counts in those.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PatchAxis {
    pub outputs: usize,
    /// The taps that one stage takes.
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub step: usize,
    /// The positions that are loaded, and those of them that come before the first that is read.
    pub len: usize,
    pub lead: usize,
}

/// Where the chunks of a pixel lie.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Arrangement {
    /// Together, as fast copies need, with a gap that puts eight pixels in a row in different banks.
    Padded,
    /// Together and with no gap, in the changing order that Hopper's products can read.
    Swizzled,
    /// Each in a plane of its own.
    Planar,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct InputPatch {
    pub real: Real,
    pub axes: Pair<PatchAxis>,
    /// The pixels from one stored row to the next.
    pub pitch: usize,
    pub chunks: usize,
    pub arrangement: Arrangement,
    /// Whether the kernel has several rows, of which a stage takes one.
    pub by_rows: bool,
    /// How chunks are put together, if their values lie apart in the input.
    pub gather: Option<Gather>,
}

impl InputPatch {
    pub(crate) const fn per_chunk(&self) -> usize {
        CHUNK / self.real.size()
    }

    /// Columns are sorted by their remainder under the stride, so that neighbouring outputs read neighbours.
    pub(crate) const fn phase_len(&self) -> usize {
        self.axes.x.len.div_ceil(self.axes.x.stride)
    }

    pub(super) const fn pixel_bytes(&self) -> usize {
        match self.arrangement {
            Arrangement::Padded => (self.chunks | 1) * CHUNK,
            Arrangement::Swizzled => self.chunks * CHUNK,
            Arrangement::Planar => CHUNK,
        }
    }

    /// From one of a pixel's chunks to the next. Planes start in different banks.
    pub(super) fn chunk_bytes(&self) -> usize {
        let plane = (self.axes.y.len * self.pitch).next_multiple_of(8) + 1;
        if self.arrangement == Arrangement::Planar { plane * CHUNK } else { CHUNK }
    }

    pub(crate) fn bytes(&self) -> usize {
        let pixels = self.axes.y.len * self.pitch * self.pixel_bytes();
        let planes = if self.arrangement == Arrangement::Planar { self.chunks } else { 1 };
        pixels + (planes - 1) * self.chunk_bytes()
    }

    /// Whether the tile's nth output reads the patch's nth pixel, and no other.
    pub(crate) const fn is_dense(&self) -> bool {
        self.axes.y.taps * self.axes.x.taps == 1 && self.pitch == self.axes.x.outputs
    }

    /// The pixels that a thread loads at once.
    pub(crate) fn run(&self) -> usize {
        self.gather.map_or(1, |gather| gather.run)
    }

    /// The gather, if its values wait in registers. Only single words can be copied in the background.
    pub(crate) fn held(&self) -> Option<Gather> {
        self.gather.filter(|gather| gather.run > 1 || self.real.size() < 4)
    }

    /// The bytes from the start of a stored row to one of its columns.
    pub(super) const fn column_bytes(&self, column: usize) -> usize {
        let stride = self.axes.x.stride;
        (column % stride * self.phase_len() + column / stride) * self.pixel_bytes()
    }

    pub(crate) const fn loaded_chunks(&self) -> usize {
        self.axes.y.len * self.axes.x.len * self.chunks
    }

    /// The row and column of the kernel, and the chunk, of each part of a stage's depth, in the patch's order.
    pub(crate) fn units(&self) -> Vec<[usize; 3]> {
        let (columns, chunks) = (self.axes.x.taps, self.chunks);
        let unit = |i| [i / chunks / columns, i / chunks % columns, i % chunks];
        let mut units: Vec<_> = (0..self.axes.y.taps * columns * chunks).map(unit).collect();
        units.sort_by_key(|&unit| self.distance(unit));
        units
    }

    /// The bytes from an output's first pixel to a unit.
    pub(super) fn distance(&self, [row, column, chunk]: [usize; 3]) -> usize {
        let Pair { y, x } = self.axes;
        chunk * self.chunk_bytes()
            + row * y.dilation * self.pitch * self.pixel_bytes()
            + self.column_bytes(x.lead + column * x.dilation)
    }

    /// The rows of one sample with its padding.
    pub(super) fn period<'k>(&self, layer: Layer<'k>) -> Val<'k, i32> {
        let y = self.axes.y;
        (layer.y.get(|y| &y.outputs) - 1)
            .mul_add(y.stride as i32, ((y.taps - 1) * y.dilation + 1) as i32)
    }

    /// The first row that a row of outputs reads, both counted through all samples.
    pub(super) fn first_row<'k>(&self, layer: Layer<'k>, output: Val<'k, i32>) -> Val<'k, i32> {
        if self.axes.y.taps == 1 {
            return output;
        }
        let (sample, row) = output.div_rem(layer.y.get(|y| &y.outputs));
        sample.mul_add(self.period(layer), row * self.axes.y.stride as i32)
    }

    /// The bytes from the patch's start to the first pixel of a tile's `nth` output, or of any that exists.
    pub(super) fn first_pixel<'k>(
        &self,
        layer: Layer<'k>,
        top: Val<'k, i32>,
        nth: Val<'k, i32>,
    ) -> Val<'k, i32> {
        let (down, across) = nth.div_rem(self.axes.x.outputs as i32);
        let last = layer.get(|a| &a.batch).mul_add(layer.y.get(|y| &y.outputs), -1);
        let top = top.min(last);
        let row = (top + down.min(self.axes.y.outputs as i32 - 1)).min(last);
        (self.first_row(layer, row) - self.first_row(layer, top)).mul_add(self.pitch as i32, across)
            * self.pixel_bytes() as i32
    }
}
