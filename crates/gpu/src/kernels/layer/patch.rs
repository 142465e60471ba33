//! The input under a tile of outputs, in shared memory.
//!
//! A patch holds a few 16-byte chunks of each pixel's channels. The samples of a batch lie one
//! below the other, each with its padding, so a tile of small images can span several. A tap is then a constant
//! distance from an output's first pixel, and no value is stored twice.

use faltung_core::{Pair, Real};
use faltung_ptx::{Ptr, Shared, Type, Val, Var};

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
    /// Whether each chunk has a plane of its own. Otherwise a pixel's chunks lie together, as fast copies need.
    pub planar: bool,
    /// If a chunk's values do not lie together in the input: how many of them can be channels.
    pub gathered: Option<usize>,
}

/// Which part of its sums a team takes next.
#[derive(Clone, Copy)]
pub(super) struct Origin<'k> {
    pub group: Val<'k, i32>,
    pub stage: Val<'k, i32>,
    pub new_tile: Val<'k, bool>,
}

impl InputPatch {
    pub(crate) const fn per_chunk(&self) -> usize {
        CHUNK / self.real.size()
    }

    /// Columns are sorted by their remainder under the stride, so that neighbouring outputs read neighbours.
    pub(crate) const fn phase_len(&self) -> usize {
        self.axes.x.len.div_ceil(self.axes.x.stride)
    }

    /// An odd number of chunks, so that eight pixels in a row lie in different banks.
    const fn pixel_bytes(&self) -> usize {
        if self.planar { CHUNK } else { (self.chunks | 1) * CHUNK }
    }

    /// From one of a pixel's chunks to the next. Planes start in different banks.
    const fn chunk_bytes(&self) -> usize {
        let plane =
            (self.axes.y.len * self.pitch).next_multiple_of(8) + 8_usize.div_ceil(self.chunks) % 8;
        if self.planar { plane * CHUNK } else { CHUNK }
    }

    pub(crate) const fn bytes(&self) -> usize {
        let pixels = self.axes.y.len * self.pitch * self.pixel_bytes();
        (pixels + (self.chunks - 1) * self.chunk_bytes()).next_multiple_of(128)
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
    pub(super) const fn distance(&self, [row, column, chunk]: [usize; 3]) -> usize {
        let Pair { y, x } = self.axes;
        let across = column * x.dilation;
        let pixel = row * y.dilation * self.pitch
            + across % x.stride * self.phase_len()
            + across / x.stride;
        chunk * self.chunk_bytes() + pixel * self.pixel_bytes()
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
        let top = top.min(last);
        let row = (top + down.min(self.axes.y.outputs as i32 - 1)).min(last);
        (self.first_row(layer, row) - self.first_row(layer, top)).mul_add(self.pitch as i32, across)
            * self.pixel_bytes() as i32
    }
}

/// One of a thread's chunks of a patch.
struct Item<'k> {
    /// Threads past the end of the patch stand still.
    own: Val<'k, bool>,
    pixel: Pair<Val<'k, i32>>,
    chunk: Val<'k, i32>,
    byte: Val<'k, i32>,
    /// The first element of the pixel in the current tile, or -1 for padding.
    element: Var<'k, i32>,
}

/// A thread's share of loading its team's patches.
pub(super) struct PatchLoader<'k> {
    patch: InputPatch,
    layer: Layer<'k>,
    items: Vec<Item<'k>>,
}

impl<'k> PatchLoader<'k> {
    pub fn new(
        patch: InputPatch,
        layer: Layer<'k>,
        (thread, threads): (Val<'k, i32>, usize),
    ) -> Self {
        let (Pair { y, x }, items) = (patch.axes, patch.loaded_chunks() as i32);
        let item = |first: i32| {
            let (pixel, chunk) = match patch.gathered {
                None => (thread + first).div_rem(patch.chunks as i32),
                Some(_) => {
                    let (chunk, pixel) = (thread + first).div_rem((y.len * x.len) as i32);
                    (pixel, chunk)
                }
            };
            let (row, column) = pixel.div_rem(x.len as i32);
            let (turn, phase) = column.div_rem(x.stride as i32);
            let stored =
                row.mul_add(patch.pitch as i32, phase.mul_add(patch.phase_len() as i32, turn));
            let byte =
                chunk.mul_add(patch.chunk_bytes() as i32, stored * patch.pixel_bytes() as i32);
            Item {
                own: thread.lt(items - first),
                pixel: Pair { y: row, x: column },
                chunk,
                byte,
                element: layer.k.var(-1),
            }
        };
        Self { patch, layer, items: (0..items).step_by(threads).map(item).collect() }
    }

    /// Finds the pixels under a tile, whose first output counts the rows of all samples together.
    fn locate(&self, output: Pair<Val<'k, i32>>, kernel_row: Val<'k, i32>) {
        let (layer, patch, Pair { y, x }) = (self.layer, self.patch, self.patch.axes);
        let above = layer.y.get(|y| &y.before) - kernel_row * layer.y.get(|y| &y.dilation);
        let left = output.x * layer.x.get(|x| &x.stride) - layer.x.get(|x| &x.before);
        let first_row = patch.first_row(layer, output.y);
        for item in &self.items {
            let (sample, row) = (first_row + item.pixel.y).div_rem(patch.period(layer));
            let (row, column) =
                (row * y.step as i32 - above, item.pixel.x.mul_add(x.step as i32, left));
            let inside = sample.lt(layer.get(|a| &a.batch))
                & is_inside(layer.y, row)
                & is_inside(layer.x, column);
            let element =
                layer.input(patch.real).element([sample, layer.k.constant(0), row, column]);
            item.element.set(inside.select(element, -1));
        }
    }

    /// Starts loading a patch. The whole team calls this, and later what it returns.
    pub fn load(
        &self,
        to: Ptr<'k, Shared>,
        origin: Origin<'k>,
        first_output: &dyn Fn() -> Pair<Val<'k, i32>>,
    ) -> impl FnOnce() + use<'k> {
        let (layer, patch, k) = (self.layer, self.patch, self.layer.k);
        let (input, depth) = (layer.input(patch.real), layer.get(|a| &a.depth));
        let (per_chunk, size) = (patch.per_chunk(), patch.real.size());
        // A stage takes all the kernel's rows, or one.
        let (channels, kernel_row, moved) = if patch.axes.y.taps > 1 {
            (origin.stage, k.constant(0), origin.new_tile)
        } else {
            let rows = layer.y.get(|y| &y.taps);
            let (channels, row) = origin.stage.div_rem(rows);
            (channels, row, origin.new_tile | rows.ne(1))
        };
        k.when(moved, || self.locate(first_output(), kernel_row));

        let mut pending = Vec::new();
        for item in &self.items {
            let (to, pixel) = (to + item.byte, item.element.get());
            let channel = channels.mul_add(patch.chunks as i32, item.chunk) * per_chunk as i32;
            let element = origin.group.mul_add(depth, channel).mul_add(input.stride(1), pixel);
            let value = |i: usize| {
                let present = pixel.ge(0) & channel.lt(depth - i as i32);
                (input.at(present.select(input.stride(1).mul_add(i as i32, element), 0)), present)
            };
            let copy = |i: usize, bytes| {
                let (from, present) = value(i);
                to.offset(i * size).copy_or_clear(from.with_neighbours(), bytes, present);
            };
            match patch.gathered {
                None => k.when(item.own, || copy(0, CHUNK)),
                Some(_) if size == 4 => {
                    k.when(item.own, || (0..per_chunk).for_each(|i| copy(i, size)))
                }
                // Nothing copies two bytes in the background, so they wait in registers.
                Some(count) => {
                    let load = |(from, present): (Ptr<'k, _>, Val<'k, bool>)| {
                        let word = k.var(0_u32);
                        k.when(present, || word.set(from.load_as::<u32>(Type::U16)));
                        word
                    };
                    pending.push((
                        to,
                        item.own,
                        (0..count).map(value).map(load).collect::<Vec<_>>(),
                    ));
                }
            }
        }
        move || {
            for (to, own, values) in pending {
                let value = |i: usize| values.get(i).map_or(k.constant(0), |word| word.get());
                let words: Vec<_> =
                    (0..4).map(|i| value(2 * i).permute(value(2 * i + 1), [0, 1, 4, 5])).collect();
                k.when(own, || to.store_vector(&words));
            }
        }
    }
}
