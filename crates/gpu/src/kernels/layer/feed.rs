//! Keeps the rings of patches and weights filled ahead of the products.
//!
//! Each team loads its own patches. On Hopper the teams share the weights and wait for each other only through them:
//! the last team to finish with a stage's weights starts the copy that replaces them.

use faltung_ptx::{Arch, Ptr, Shared, Val, Var};

use super::Products;
use super::loader::{Origin, PatchLoader};
use super::products::Share;
use crate::kernels::CHUNK;

/// The bytes for a slot's signal, and for the meeting of the teams that are done with it.
pub(super) const SLOT_STATE: usize = 24;

/// A place in a team's sequence of stages.
#[derive(Clone, Copy)]
struct Cursor<'k> {
    tile: Var<'k, i32>,
    stage: Var<'k, i32>,
}

impl<'k> Cursor<'k> {
    fn new(share: Share<'k>, tile: Val<'k, i32>) -> Self {
        Self { tile: share.layer.k.var(tile), stage: share.layer.k.var(0) }
    }

    /// Returns the tile and the stage, and moves on.
    fn advance(self, share: Share<'k>) -> (Val<'k, i32>, Val<'k, i32>) {
        let (tile, stage) = (self.tile.get(), self.stage.get());
        let last = (stage + 1).eq(share.stages);
        self.tile.set(tile + last.select(share.tile_step, 0));
        self.stage.set(last.select(0, stage + 1));
        (tile, stage)
    }
}

pub(super) struct Feed<'s, 'k> {
    spec: &'s Products,
    share: Share<'k>,
    loader: PatchLoader<'k>,
    patches: Cursor<'k>,
    weights: Cursor<'k>,
    /// The stages that the team has begun.
    begun: Var<'k, i32>,
}

impl<'s, 'k> Feed<'s, 'k> {
    /// Starts the first loads. The whole block calls this.
    pub fn start(spec: &'s Products, share: Share<'k>) -> Self {
        let k = share.layer.k;
        let feed = Self {
            spec,
            share,
            loader: PatchLoader::new(spec.patch, share.layer, (share.thread, spec.team_threads())),
            patches: Cursor::new(share, share.first_tile + share.team),
            weights: Cursor::new(share, share.first_tile),
            begun: k.var(0),
        };
        if feed.in_bulk() {
            k.repeat(0, spec.weight_slots() as i32, 1, |slot| {
                let next = feed.weights.advance(share);
                k.when(k.thread().eq(0), || {
                    feed.state(slot).offset(8).make_meeting(spec.teams);
                    feed.state(slot).make_signal();
                    feed.load_weights(slot, next);
                });
            });
        }
        k.take_turn();
        if spec.patch.held().is_some() {
            // The second round stores the first patch, and leaves the next in registers.
            k.rolled_loop(2, |_| feed.load_patch(k.constant(0)));
        }
        k.repeat(0, spec.ring as i32 - 1, 1, |slot| feed.copy(slot));
        k.barrier();
        feed
    }

    fn in_bulk(&self) -> bool {
        self.share.layer.k.arch() == Arch::Sm90a
    }

    fn patch_at(&self, slot: Val<'k, i32>) -> Ptr<'k, Shared> {
        let nth = self.share.team.mul_add(self.spec.patch_slots() as i32, slot);
        self.share.layer.k.shared_memory() + nth * self.spec.slot_bytes() as i32
    }

    fn weights_at(&self, slot: Val<'k, i32>) -> Ptr<'k, Shared> {
        let (spec, k) = (self.spec, self.share.layer.k);
        let first = spec.teams * spec.patch_slots() * spec.slot_bytes();
        k.shared_memory().offset(first) + slot * spec.weight_bytes() as i32
    }

    /// The patch of the stage that the team began last.
    pub fn latest_patch(&self) -> Ptr<'k, Shared> {
        self.patch_at((self.begun.get() - 1).div_rem(self.spec.patch_slots() as i32).1)
    }

    fn state(&self, slot: Val<'k, i32>) -> Ptr<'k, Shared> {
        let first = self.spec.shared_bytes() - self.spec.weight_slots() * SLOT_STATE;
        self.share.layer.k.shared_memory().offset(first) + slot * SLOT_STATE as i32
    }

    fn load_weights(&self, slot: Val<'k, i32>, (tile, stage): (Val<'k, i32>, Val<'k, i32>)) {
        let (Share { layer, first_tile, first_stage, tiles, .. }, spec) = (self.share, self.spec);
        let (k, bytes) = (layer.k, spec.weight_bytes());
        let (wanted, slot) = if spec.resident.is_some() {
            (tile.eq(first_tile), stage)
        } else {
            (tile.lt(tiles), slot)
        };
        k.when(wanted, || {
            let nth = k.block()[1].mul_add(layer.get(|a| &a.stages), first_stage + stage);
            let (from, to) =
                (layer.weights() + nth.widening_mul(bytes as i32), self.weights_at(slot));
            if self.in_bulk() {
                return to.copy_in_bulk(from, bytes, self.state(slot));
            }
            let step = (k.threads() * CHUNK) as i32;
            k.repeat(k.thread() * CHUNK as i32, bytes as i32, step, |byte| {
                (to + byte).copy_from(from + byte, CHUNK)
            });
        });
    }

    /// Sends for the team's next patch. A slot gets that, or the one before it if patches are held in registers.
    fn load_patch(&self, slot: Val<'k, i32>) {
        let (share, (tile, stage)) = (self.share, self.patches.advance(self.share));
        let origin = Origin {
            group: share.group,
            stage: share.first_stage + stage,
            new_tile: stage.eq(0),
            first_output: &|| self.spec.first_output(share, tile),
        };
        if self.spec.patch.held().is_some() {
            self.loader.put(self.patch_at(slot));
            // This waits for loads, so it comes before the next ones.
            if self.spec.in_place {
                share.layer.k.publish_to_products();
            }
            self.loader.fetch(origin);
        } else {
            self.loader.copy(self.patch_at(slot), origin);
        }
    }

    /// Starts the batch of this thread's copies for the team's next stage.
    fn copy(&self, slot: Val<'k, i32>) {
        if self.spec.patch.held().is_none() {
            self.load_patch(slot);
        }
        if !self.in_bulk() {
            self.load_weights(slot, self.weights.advance(self.share));
        }
        self.share.layer.k.end_batch();
    }

    /// Waits for the team's next stage, which is `stage` of its tile, and returns its patch and its weights.
    pub fn next(&self, stage: Val<'k, i32>) -> [Ptr<'k, Shared>; 2] {
        let (k, spec) = (self.share.layer.k, self.spec);
        let (lap, slot) = self.begun.get().div_rem(spec.ring as i32);
        let (parity, weight_slot) =
            if spec.resident.is_some() { (k.constant(0), stage) } else { (lap & 1, slot) };
        self.begun.increase(1);
        k.wait_for_batches(spec.ring - 2);
        if spec.in_place && spec.patch.held().is_none() {
            k.publish_to_products();
        }
        spec.meet(self.share);
        if self.in_bulk() {
            self.state(weight_slot).wait_for_signal(parity);
        }
        [self.latest_patch(), self.weights_at(weight_slot)]
    }

    /// Refills the slot of the stage before the current one.
    pub fn refill(&self) {
        let (k, spec, begun) = (self.share.layer.k, self.spec, self.begun.get());
        let (lap, slot) = (begun + (spec.ring as i32 - 2)).div_rem(spec.ring as i32);
        if self.in_bulk() && spec.resident.is_none() {
            k.when(begun.ge(2) & self.share.thread.eq(0), || {
                let next = self.weights.advance(self.share);
                let replace = || self.load_weights(slot, next);
                self.state(slot).offset(8).when_last(spec.teams, (lap + 1) & 1, replace);
            });
        }
        if spec.patch.held().is_some() {
            self.load_patch(begun & 1);
        }
        self.copy(slot);
    }
}
