//! Brings the input into patches.

use faltung_core::Pair;
use faltung_ptx::{Ptr, Shared, Val, Var};

use super::{Arrangement, InputPatch, Layer, is_inside};
use crate::kernels::CHUNK;

/// Which part of its sums a team takes next.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a, 'k> {
    pub group: Val<'k, i32>,
    pub stage: Val<'k, i32>,
    pub new_tile: Val<'k, bool>,
    /// The tile's first output, with the rows of all samples counted together.
    pub first_output: &'a dyn Fn() -> Pair<Val<'k, i32>>,
}

/// One of a thread's parts of a patch: a chunk of each pixel in a run.
struct Item<'k> {
    /// Threads past the end of the patch stand still.
    own: Val<'k, bool>,
    pixel: Pair<Val<'k, i32>>,
    /// The first channel, counted from the stage's.
    channel: Val<'k, i32>,
    byte: Val<'k, i32>,
    /// That channel's element in the first stage of the current tile, or -1 for padding.
    element: Var<'k, i32>,
    /// What has been [fetched](PatchLoader::fetch).
    held: Vec<Var<'k, u32>>,
}

/// A thread's share of loading its team's patches. The whole team calls its methods.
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
        let (Pair { y, x }, k, run) = (patch.axes, layer.k, patch.run());
        let (items, across) = (patch.loaded_chunks() / run, x.len / run);
        // Neighbouring threads take so many chunks of the same pixels, which keeps them in different banks.
        let together = patch.gather.map_or(patch.chunks, |_| run.min(patch.chunks));
        let (first_run, first_chunk) = thread.div_rem(together as i32);
        let item = |first: usize| {
            let (mut nth, mut chunk) = (first_run + (first / together) as i32, first_chunk);
            if together < patch.chunks {
                let (lap, rest) = nth.div_rem((y.len * across) as i32);
                (nth, chunk) = (rest, lap.mul_add(together as i32, chunk));
            }
            let (row, column) = nth.div_rem(across as i32);
            let column = column * run as i32;
            let (turn, phase) = column.div_rem(x.stride as i32);
            let stored =
                row.mul_add(patch.pitch as i32, phase.mul_add(patch.phase_len() as i32, turn));
            let byte =
                chunk.mul_add(patch.chunk_bytes() as i32, stored * patch.pixel_bytes() as i32);
            let words = patch.held().map_or(0, |gather| gather.words(patch.real));
            Item {
                own: thread.lt((items - first) as i32),
                pixel: Pair { y: row, x: column },
                channel: chunk * patch.per_chunk() as i32,
                byte: match patch.arrangement {
                    Arrangement::Swizzled => byte.swizzled(patch.pixel_bytes()),
                    _ => byte,
                },
                element: k.var(-1),
                held: (0..words).map(|_| k.var(0)).collect(),
            }
        };
        Self { patch, layer, items: (0..items).step_by(threads).map(item).collect() }
    }

    /// Finds the pixels under a tile.
    fn locate(&self, origin: Origin<'_, 'k>, kernel_row: Val<'k, i32>) {
        let (layer, patch, Pair { y, x }) = (self.layer, self.patch, self.patch.axes);
        let output = (origin.first_output)();
        let above = layer.y.get(|y| &y.before) - kernel_row * layer.y.get(|y| &y.dilation);
        let left = output.x * layer.x.get(|x| &x.stride) - layer.x.get(|x| &x.before);
        let (first_row, period) = (patch.first_row(layer, output.y), patch.period(layer));
        for item in &self.items {
            let (sample, row) = (first_row + item.pixel.y).div_rem(period);
            let row = row * y.step as i32 - above;
            let column = item.pixel.x.mul_add(x.step as i32, left - x.lead as i32);
            let inside = item.own
                & sample.lt(layer.get(|a| &a.batch))
                & is_inside(layer.y, row)
                & is_inside(layer.x, column);
            let channel = origin.group.mul_add(layer.get(|a| &a.depth), item.channel);
            let element = layer.input(patch.real).element([sample, channel, row, column]);
            item.element.set(inside.select(element, -1));
        }
    }

    /// Calls `load` for each item with its element in a stage, and the channels that exist from there on.
    fn visit(&self, origin: Origin<'_, 'k>, load: impl Fn(&Item<'k>, Val<'k, i32>, Val<'k, i32>)) {
        let (layer, patch, k) = (self.layer, self.patch, self.layer.k);
        let channels = if patch.by_rows {
            let (channels, kernel_row) = origin.stage.div_rem(layer.y.get(|y| &y.taps));
            self.locate(origin, kernel_row);
            channels
        } else {
            k.when(origin.new_tile, || self.locate(origin, k.constant(0)));
            origin.stage
        };
        let channel = channels * (patch.chunks * patch.per_chunk()) as i32;
        let further = channel * layer.input(patch.real).stride(1);
        let remaining = layer.get(|a| &a.depth) - channel;
        for item in &self.items {
            let element = item.element.get();
            load(item, element + further, element.ge(0).select(remaining, 0));
        }
    }

    /// Starts copying a patch in the background.
    pub fn copy(&self, to: Ptr<'k, Shared>, origin: Origin<'_, 'k>) {
        let input = self.layer.input(self.patch.real);
        let bytes = self.patch.gather.map_or(CHUNK, |_| self.patch.real.size());
        self.visit(origin, |item, element, remaining| {
            self.layer.k.when(item.own, || {
                for i in 0..CHUNK / bytes {
                    let present = (item.channel + i as i32).lt(remaining);
                    let element = input.stride(1).mul_add(i as i32, element);
                    let from = input.at(present.select(element, 0)).with_neighbours();
                    (to + item.byte).offset(i * bytes).copy_or_clear(from, bytes, present);
                }
            });
        });
    }

    /// Starts loading a [held](InputPatch::held) patch into registers.
    pub fn fetch(&self, origin: Origin<'_, 'k>) {
        let Some(gather) = self.patch.held() else { return };
        self.visit(origin, |item, element, remaining| {
            let input = self.layer.input(self.patch.real);
            let words = gather.load(input, element, |i| (item.channel + i).lt(remaining));
            item.held.iter().zip(words).for_each(|(held, word)| held.set(word));
        });
    }

    /// Stores the patch that was fetched last.
    pub fn put(&self, to: Ptr<'k, Shared>) {
        let Some(gather) = self.patch.held() else { return };
        for item in &self.items {
            self.layer.k.when(item.own, || {
                let words: Vec<_> = item.held.iter().map(|word| word.get()).collect();
                for pixel in 0..gather.run {
                    let to = (to + item.byte).offset(self.patch.column_bytes(pixel));
                    to.store_vector(&gather.chunk(self.patch.real, &words, pixel));
                }
            });
        }
    }
}
