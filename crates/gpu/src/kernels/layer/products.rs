//! A layer as a product of matrices on tensor cores: outputs by depth, times depth by filters.
//!
//! A block keeps its filters, and each of its *teams* takes one tile of outputs after another. The depth is cut into
//! *stages*, each a patch of the input with the weights for it, which load ahead through a ring.
//! A *step* multiplies two of a stage's units.
//! Blocks along y take other filters and groups, and those along z other stages.
//!
//! A full `f32` product is that of both factors rounded to TF32, plus one product in `bf16` that has each factor times
//! what the rounding left of the other. Both types have the range of `f32`, so nothing needs scaling. Tensor cores
//! truncate their sums, so those of each stage are added to the totals apart.

use std::collections::HashMap;

use faltung_core::Pair;
use faltung_ptx::{Arch, Factor, Left, Ptr, Shared, SharedMatrix, Val, Var};

use super::feed::{Feed, SLOT_STATE};
use super::{Epilogue, InputPatch, Layer, Stores, factor};
use crate::kernels::{CHUNK, WARP};

/// The depth of a step.
pub(crate) const STEP_BYTES: usize = 2 * CHUNK;
/// The outputs in one of a warp's products.
const ROWS: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Products {
    pub patch: InputPatch,
    /// Whether `f32` values are split for full precision.
    pub split: bool,
    /// On Hopper a team has four warps, and elsewhere a block has one team.
    pub teams: usize,
    pub warps: usize,
    /// The products that a warp makes in each step.
    pub slices: usize,
    pub filters: usize,
    /// Whether Hopper's products read the patch by themselves. Unless the patch is dense, a slice is then a square of
    /// outputs, whose rows are evenly spaced.
    pub in_place: bool,
    /// The stages in the ring.
    pub ring: usize,
    /// The stages of a block's sums, if all their weights stay in shared memory.
    pub resident: Option<usize>,
    pub stores: Stores,
    pub epilogue: Epilogue,
}

/// What a team works on.
#[derive(Clone, Copy)]
pub(super) struct Share<'k> {
    pub layer: Layer<'k>,
    pub team: Val<'k, i32>,
    /// The thread's number in its team.
    pub thread: Val<'k, i32>,
    pub group: Val<'k, i32>,
    /// The block's first filter in the group.
    pub first_filter: Val<'k, i32>,
    pub first_stage: Val<'k, i32>,
    pub stages: Val<'k, i32>,
    /// The first team's first tile, the distance to its next, and the tiles of the whole layer.
    pub first_tile: Val<'k, i32>,
    pub tile_step: Val<'k, i32>,
    pub tiles: Val<'k, i32>,
    tiles_across: Val<'k, i32>,
}

fn div_ceil(value: Val<'_, i32>, divisor: usize) -> Val<'_, i32> {
    (value + (divisor as i32 - 1)).div_rem(divisor as i32).0
}

impl Products {
    pub(crate) const fn team_threads(&self) -> usize {
        self.warps * WARP
    }

    pub(crate) const fn threads(&self) -> usize {
        self.teams * self.team_threads()
    }

    /// The outputs in a tile.
    pub(crate) const fn outputs(&self) -> usize {
        self.warps * self.slices * ROWS
    }

    pub(crate) const fn parts(&self) -> usize {
        1 + self.split as usize
    }

    pub(crate) const fn steps(&self) -> usize {
        (self.patch.axes.y.taps * self.patch.axes.x.taps * self.patch.chunks).div_ceil(2)
    }

    /// A stage's weights: by step, part, unit and column, a chunk each.
    pub(crate) const fn weight_bytes(&self) -> usize {
        self.steps() * self.parts() * self.filters * STEP_BYTES
    }

    pub(crate) fn weight_slots(&self) -> usize {
        self.resident.unwrap_or(self.ring)
    }

    /// The patches in a team's ring. Those that are held in registers on their way need no more than two.
    pub(crate) fn patch_slots(&self) -> usize {
        if self.patch.held().is_some() { 2 } else { self.ring }
    }

    /// The room for a patch, through which results may leave. A swizzle repeats after eight pixels.
    pub(crate) fn slot_bytes(&self) -> usize {
        let planes =
            if matches!(self.stores, Stores::Pixels(_)) { self.filters.min(32) } else { 0 };
        let line = if self.in_place { self.patch.pixel_bytes() } else { CHUNK };
        self.patch.bytes().max(planes * self.plane_bytes()).next_multiple_of(8 * line)
    }

    pub(crate) fn shared_bytes(&self) -> usize {
        self.teams * self.patch_slots() * self.slot_bytes()
            + self.weight_slots() * (self.weight_bytes() + SLOT_STATE)
    }

    /// The steps whose products are started together, as far as registers allow.
    fn batch(&self) -> usize {
        if self.in_place { self.steps() } else { (4 / (self.slices * self.parts())).clamp(1, 3) }
    }

    /// The runs of chunks in a patch that each thread loads.
    pub(crate) fn loads(&self) -> usize {
        (self.patch.loaded_chunks() / self.patch.run()).div_ceil(self.team_threads())
    }

    /// The words on their way to a patch that a thread holds.
    pub(crate) fn pending(&self) -> usize {
        self.patch.held().map_or(0, |gather| gather.words(self.patch.real)) * self.loads()
    }

    /// The registers that a thread needs, with some to spare.
    pub(crate) fn registers(&self, arch: Arch) -> usize {
        let sums = self.slices * self.filters / 2 * self.parts();
        let right = if arch == Arch::Sm90a { 0 } else { (self.filters / 2).min(32) };
        let left = if self.in_place { 0 } else { 8 * self.batch() * self.slices * self.parts() };
        (sums + left + right + self.pending() + 3 * self.loads() + 40).next_multiple_of(8)
    }

    /// The blocks that a multiprocessor has registers for.
    pub(crate) fn blocks_by_registers(&self, arch: Arch) -> usize {
        (1 << 16) / (self.registers(arch) * self.threads())
    }

    pub(super) fn first_output<'k>(
        &self,
        share: Share<'k>,
        tile: Val<'k, i32>,
    ) -> Pair<Val<'k, i32>> {
        let ((down, across), Pair { y, x }) = (tile.div_rem(share.tiles_across), self.patch.axes);
        Pair { y: down * y.outputs as i32, x: across * x.outputs as i32 }
    }

    /// The number in its tile of the output in one of the 16 rows that a warp has of a slice.
    pub(super) fn output_in<'k>(
        &self,
        share: Share<'k>,
        slice: usize,
        row: Val<'k, i32>,
    ) -> Val<'k, i32> {
        let (warp, width) = (share.thread.div_rem(WARP as i32).0, self.patch.axes.x.outputs);
        let row = warp.mul_add(ROWS as i32, row);
        let nth = match self.in_place && !self.patch.is_dense() {
            true => (row >> 3).mul_add(width as i32, row & 7),
            false => row,
        };
        nth + self.first_in(slice) as i32
    }

    fn first_in(&self, slice: usize) -> usize {
        let width = self.patch.axes.x.outputs;
        match self.in_place && !self.patch.is_dense() {
            true => 8 * slice / width * 8 * width + 8 * slice % width,
            false => slice * self.warps * ROWS,
        }
    }

    /// Waits for the whole team.
    pub(super) fn meet(&self, share: Share<'_>) {
        share.layer.k.team_barrier(share.team + 1, self.team_threads());
    }

    pub(super) fn generate(&self, layer: Layer<'_>) {
        let (k, Pair { y, x }) = (layer.k, self.patch.axes);
        k.resident_blocks(self.blocks_by_registers(k.arch()));
        let ([block_x, block_y, block_z], teams) = (k.block(), self.teams as i32);
        let (team, thread) = k.thread().div_rem(self.team_threads() as i32);
        // A barrier whose name is not known in advance takes up all sixteen.
        let team = if self.teams == 1 { k.constant(0) } else { team };
        let (group, filter_tile) =
            block_y.div_rem(div_ceil(layer.get(|a| &a.group_filters), self.filters));
        let first_stage = block_z * layer.get(|a| &a.block_stages);
        let stages = layer.get(|a| &a.block_stages).min(layer.get(|a| &a.stages) - first_stage);
        let tiles_across = div_ceil(layer.x.get(|x| &x.outputs), x.outputs);
        let tiles = div_ceil(layer.get(|a| &a.batch) * layer.y.get(|y| &y.outputs), y.outputs)
            * tiles_across;
        let (first_tile, tile_step) = (block_x * teams, layer.get(|a| &a.blocks) * teams);
        let share = Share {
            layer,
            team,
            thread,
            group,
            first_filter: filter_tile * self.filters as i32,
            first_stage,
            stages,
            first_tile,
            tile_step,
            tiles,
            tiles_across,
        };

        // The last batch of samples may leave a block without work.
        k.when(first_tile.lt(tiles), || {
            let feed = Feed::start(self, share);
            // A team past the last tile still does its part in passing the weights on.
            k.repeat(first_tile, tiles, tile_step, |tile| {
                let output = self.first_output(share, tile + team);
                let read_by = |slice| match self.in_place {
                    true => k.constant(self.first_in(slice) as i32),
                    false => self.output_in(share, slice, thread & 15),
                };
                let first_pixel = |slice| self.patch.first_pixel(layer, output.y, read_by(slice));
                let pixels: Vec<_> = (0..self.slices).map(first_pixel).collect();
                let totals = self.biases(share);
                k.repeat(0, stages, 1, |stage| {
                    let [patch, weights] = feed.next(stage);
                    let pixels: Vec<_> = pixels.iter().map(|&pixel| patch + pixel).collect();
                    self.stage(&feed, &pixels, weights, &totals);
                });
                self.store(share, output, &totals, feed.latest_patch());
            });
            k.wait_for_copies();
        });
    }

    /// Adds a stage to the totals, and loads another meanwhile.
    fn stage<'k>(
        &self,
        feed: &Feed<'_, 'k>,
        pixels: &[Ptr<'k, Shared>],
        weights: Ptr<'k, Shared>,
        totals: &[Var<'k, f32>],
    ) {
        let (k, mut addresses) = (totals[0].get().builder(), HashMap::new());
        let hopper = k.arch() == Arch::Sm90a;
        let fresh = |_| if hopper { k.unset() } else { k.var(0.0) };
        let sums: Vec<_> =
            if self.split { (0..totals.len()).map(fresh).collect() } else { totals.to_vec() };
        // A last unit that has no partner is taken twice, the second time with weights of zero.
        let units: Vec<_> =
            self.patch.units().into_iter().map(|unit| self.patch.distance(unit)).collect();
        let steps: Vec<_> = units
            .chunks(2)
            .map(|pair| (pair[0], pair[pair.len() - 1] - pair[0]))
            .enumerate()
            .collect();
        let (upper, lane) = ((k.thread() >> 4) & 1, k.thread() & (WARP as i32 - 1));
        let (always, never) = (lane.ge(0), lane.lt(0));

        for (nth, batch) in steps.chunks(self.batch()).enumerate() {
            let mut products = Vec::new();
            for (&(step, (first, apart)), slice) in
                batch.iter().flat_map(|step| (0..self.slices).map(move |slice| (step, slice)))
            {
                if self.in_place {
                    let (line, down) =
                        (self.patch.pixel_bytes(), self.patch.axes.y.stride * self.patch.pitch);
                    let eight = line * if self.patch.is_dense() { 8 } else { down };
                    let start = pixels[slice].offset(first);
                    let rows = SharedMatrix { start, half: apart, eight, line };
                    products.push((0, step, slice, (factor(self.patch.real), Left::Shared(rows))));
                    continue;
                }
                let rows = *addresses
                    .entry((slice, apart))
                    .or_insert_with(|| pixels[slice] + upper * apart as i32);
                let parts = self.factors(rows.offset(first).load_matrices()).into_iter();
                let parts =
                    parts.map(|(factor, words)| (factor, Left::Registers(words))).enumerate();
                products.extend(parts.map(|(part, factors)| (part, step, slice, factors)));
            }
            products.sort_by_key(|&(part, ..)| part);
            let mut loaded = HashMap::new();
            for (i, &(part, step, slice, (factor, a))) in products.iter().enumerate() {
                let b = weights.offset((step * self.parts() + part) * self.filters * STEP_BYTES);
                let sums = &sums[slice * self.filters / 2..][..self.filters / 2];
                if let (false, Left::Registers(a)) = (hopper, a) {
                    let b = loaded.entry((part, step)).or_insert_with(|| self.columns(b, lane));
                    sums.chunks(4)
                        .zip(b.chunks(2))
                        .for_each(|(sums, b)| k.multiply(factor, &a, b, sums));
                    continue;
                }
                if i == 0 || products[i - 1].0 != part {
                    k.product_fence();
                }
                let half = self.filters * CHUNK;
                let b = SharedMatrix { start: b, half, eight: 8 * CHUNK, line: CHUNK };
                k.start_product(
                    factor,
                    a,
                    b,
                    sums,
                    if self.split && step + part == 0 { never } else { always },
                );
            }
            if hopper {
                k.end_products();
            }
            if nth == 0 {
                feed.refill();
            }
            if hopper {
                k.wait_for_products(1);
            }
        }
        if hopper {
            k.wait_for_products(0);
        }
        if self.split {
            totals.iter().zip(sums).for_each(|(total, sum)| total.increase(sum.get()));
        }
    }

    /// The left factors of a step's products, from the input's words.
    fn factors<'k>(&self, words: [Val<'k, u32>; 4]) -> Vec<(Factor, [Val<'k, u32>; 4])> {
        let own = factor(self.patch.real);
        if own != Factor::Tf32 {
            return vec![(own, words)];
        }
        let values = words.map(Val::reinterpret::<f32>);
        let rounded = values.map(Val::round_to_tf32);
        let rest =
            || [0, 1, 2, 3].map(|i| values[i].pack_with(values[i] - rounded[i], Factor::Bf16));
        [(own, rounded.map(Val::reinterpret))]
            .into_iter()
            .chain(self.split.then(|| (Factor::Bf16, rest())))
            .collect()
    }

    /// The right factors of a step's products, two words for every eight columns.
    fn columns<'k>(&self, weights: Ptr<'k, Shared>, lane: Val<'k, i32>) -> Vec<Val<'k, u32>> {
        let column = ((lane & 7) + (lane >> 4) * 8) & (self.filters as i32 - 1);
        let own = weights + ((lane >> 3) & 1).mul_add(self.filters as i32, column) * CHUNK as i32;
        (0..self.filters)
            .step_by(16)
            .flat_map(|first| own.offset(first * CHUNK).load_matrices())
            .collect()
    }
}
