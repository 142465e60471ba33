//! The input under a tile of outputs, in shared memory.
//!
//! A patch holds a few 16-byte chunks of each pixel's channels, one plane for each. The samples of a batch lie one
//! below the other, each with its padding, so a tile of small images can span several. A tap is then a constant
//! distance from an output's first pixel, and no value is stored twice.

use faltung_core::{Pair, Real};
use faltung_ptx::{Ptr, Shared, Type, Val};

use super::{Layer, is_inside};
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
    /// The positions that are loaded.
    pub len: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct InputPatch {
    pub real: Real,
    pub axes: Pair<PatchAxis>,
    /// The pixels from one stored row to the next.
    pub pitch: usize,
    pub chunks: usize,
    /// If a chunk's values do not lie together in the input: how many of them can be channels.
    pub gathered: Option<usize>,
}

/// A tile's first output, with the rows of all samples counted together, and what a stage takes of its sums.
#[derive(Clone, Copy)]
pub(super) struct Origin<'k> {
    pub output: Pair<Val<'k, i32>>,
    pub group: Val<'k, i32>,
    pub stage: Val<'k, i32>,
    /// False past the end of the block's work.
    pub wanted: Val<'k, bool>,
}

impl InputPatch {
    pub(crate) const fn per_chunk(&self) -> usize {
        CHUNK / self.real.size()
    }

    /// Columns are sorted by their remainder under the stride, so that neighbouring outputs read neighbours.
    pub(crate) const fn phase_len(&self) -> usize {
        self.axes.x.len.div_ceil(self.axes.x.stride)
    }

    /// Neighbouring threads write to different planes, which so start in different banks.
    const fn plane_bytes(&self) -> usize {
        ((self.axes.y.len * self.pitch).next_multiple_of(8) + 8_usize.div_ceil(self.chunks) % 8)
            * CHUNK
    }

    pub(crate) const fn bytes(&self) -> usize {
        (self.chunks * self.plane_bytes()).next_multiple_of(128)
    }

    pub(crate) const fn loaded_chunks(&self) -> usize {
        self.axes.y.len * self.axes.x.len * self.chunks
    }

    /// The row and column of the kernel, and the chunk, of each part of a stage's depth.
    pub(crate) fn units(&self) -> impl Iterator<Item = [usize; 3]> + Clone + use<> {
        let (columns, chunks) = (self.axes.x.taps, self.chunks);
        (0..self.axes.y.taps * columns * chunks)
            .map(move |i| [i / chunks / columns, i / chunks % columns, i % chunks])
    }

    /// The bytes from an output's first pixel to a unit.
    pub(super) const fn distance(&self, [row, column, chunk]: [usize; 3]) -> usize {
        let Pair { y, x } = self.axes;
        let across = column * x.dilation;
        let pixel = row * y.dilation * self.pitch
            + across % x.stride * self.phase_len()
            + across / x.stride;
        chunk * self.plane_bytes() + pixel * CHUNK
    }

    /// The rows of one sample with its padding.
    fn period<'k>(&self, layer: Layer<'k>) -> Val<'k, i32> {
        let y = self.axes.y;
        (layer.y.get(|y| &y.outputs) - 1)
            .mul_add(y.stride as i32, ((y.taps - 1) * y.dilation + 1) as i32)
    }

    /// The first row that a row of outputs reads, both counted through all samples.
    fn first_row<'k>(&self, layer: Layer<'k>, output: Val<'k, i32>) -> Val<'k, i32> {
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
        let row = (top + down.min(self.axes.y.outputs as i32 - 1)).min(last);
        (self.first_row(layer, row) - self.first_row(layer, top)).mul_add(self.pitch as i32, across)
            * CHUNK as i32
    }

    /// Starts loading a patch. The whole block calls this, and later what it returns.
    pub(super) fn load<'k>(
        &self,
        layer: Layer<'k>,
        to: Ptr<'k, Shared>,
        origin: Origin<'k>,
    ) -> impl FnOnce() + use<'k> {
        let (k, input, Pair { y, x }) = (layer.k, layer.input(self.real), self.axes);
        let (depth, per_chunk, size) =
            (layer.get(|a| &a.depth), self.per_chunk(), self.real.size());
        let (channels, kernel_rows) =
            origin.stage.div_rem(layer.y.get(|y| &y.taps).div_rem(y.taps as i32).0);
        let above =
            layer.y.get(|y| &y.before) - kernel_rows * y.taps as i32 * layer.y.get(|y| &y.dilation);
        let left = origin.output.x * layer.x.get(|x| &x.stride) - layer.x.get(|x| &x.before);
        let (first_row, samples) = (
            self.first_row(layer, origin.output.y),
            origin.wanted.select(layer.get(|a| &a.batch), 0),
        );

        let (items, mut pending) = (self.loaded_chunks() as i32, Vec::new());
        for first in (0..items).step_by(k.threads()) {
            // Threads past the end of the patch stand still.
            let (item, own) = ((k.thread() + first).min(items - 1), (k.thread() + first).lt(items));
            let (pixel, chunk) = match self.gathered {
                None => item.div_rem(self.chunks as i32),
                Some(_) => {
                    let (chunk, pixel) = item.div_rem((y.len * x.len) as i32);
                    (pixel, chunk)
                }
            };
            let (row, column) = pixel.div_rem(x.len as i32);
            let (turn, phase) = column.div_rem(x.stride as i32);
            let stored =
                row.mul_add(self.pitch as i32, phase.mul_add(self.phase_len() as i32, turn));
            let to = to + chunk.mul_add(self.plane_bytes() as i32, stored * CHUNK as i32);

            let (sample, row) = (first_row + row).div_rem(self.period(layer));
            let (row, column) = (row * y.step as i32 - above, column.mul_add(x.step as i32, left));
            let channel = channels.mul_add(self.chunks as i32, chunk) * per_chunk as i32;
            let inside = sample.lt(samples) & is_inside(layer.y, row) & is_inside(layer.x, column);
            let element =
                input.element([sample, origin.group.mul_add(depth, channel), row, column]);
            let value = |i: usize| {
                (
                    input.stride(1).mul_add(i as i32, element),
                    inside & (channel + i as i32).lt(depth),
                )
            };
            let copy = |i: usize, bytes| {
                let (element, present) = value(i);
                to.offset(i * size).copy_or_clear(
                    input.at(present.select(element, 0)),
                    bytes,
                    present,
                );
            };
            match self.gathered {
                None => k.when(own, || copy(0, CHUNK)),
                Some(_) if size == 4 => k.when(own, || (0..per_chunk).for_each(|i| copy(i, size))),
                // Nothing copies two bytes in the background, so they wait in registers.
                Some(count) => {
                    let load = |(element, present): (Val<'k, i32>, Val<'k, bool>)| {
                        let word = input.at(present.select(element, 0)).load_as::<u32>(Type::U16);
                        (word, present)
                    };
                    pending.push((to, own, (0..count).map(value).map(load).collect::<Vec<_>>()));
                }
            }
        }
        move || {
            for (to, own, values) in pending {
                let value = |i: usize| {
                    values.get(i).map_or(k.constant(0), |&(word, present)| present.select(word, 0))
                };
                let words: Vec<_> =
                    (0..4).map(|i| value(2 * i).permute(value(2 * i + 1), [0, 1, 4, 5])).collect();
                k.when(own, || to.store_vector(&words));
            }
        }
    }
}
