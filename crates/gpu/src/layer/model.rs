//! What a launch of products is expected to take. Times are a multiprocessor's clocks unless they say otherwise.
//!
//! The numbers are fitted to 2,400 kernels for 80 layers on an H100, and miss nine in ten by less than a quarter.

use faltung_core::{Format, Real};
use faltung_ptx::Arch;

use super::schedule::{CLOCK_RATE, LAUNCH_SECONDS, Scheduler};
use crate::kernels::CHUNK;
use crate::kernels::layer::{Products, STEP_BYTES, Stores};

/// The work of a launch's blocks.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub blocks: usize,
    /// The blocks that a multiprocessor has room for.
    pub room: usize,
    /// The tiles of one team, and the stages of each.
    pub tiles: usize,
    pub stages: usize,
}

/// Bytes, and how many times as many they cost, as memory moves whole sectors and lines.
struct Traffic {
    bytes: f64,
    waste: f64,
}

/// The time of activities that overlap, but not perfectly.
fn overlapped<const N: usize>(times: [f64; N]) -> f64 {
    times.iter().map(|time| time.powi(3)).sum::<f64>().cbrt()
}

/// The tensor cores' time for a team's stage.
fn multiplying(spec: &Products, arch: Arch) -> f64 {
    let filters = spec.filters as f64;
    let product = match (arch, spec.in_place) {
        (Arch::Sm90a, true) => (filters / 2.0).max(filters / 4.0 + 16.0) + 4.4,
        (Arch::Sm90a, false) => filters / 2.0 + 0.84 + if spec.slices > 1 { 3.9 } else { 0.0 },
        _ => filters.max(24.0),
    };
    (spec.steps() * spec.parts() * spec.outputs() / 64) as f64 * product
}

/// A thread's instructions in each stage, and in each tile besides.
fn instructions(spec: &Products) -> (f64, f64) {
    let (patch, loads) = (&spec.patch, spec.loads() as f64);
    let product = 3.2 + if patch.real == Real::F32 { 3.9 } else { 0.0 };
    let step = product * spec.parts() as f64 + if spec.in_place { 0.0 } else { 5.3 };
    let load = match (patch.held(), patch.gather) {
        (Some(gather), _) => 5.9 * gather.channels as f64 + 11.0 * gather.run as f64,
        (None, Some(_)) => 4.0 * 3.9,
        (None, None) => 3.9,
    };
    let locating = 19.0 * loads;
    let in_stage = (spec.steps() * spec.slices) as f64 * step
        + loads * load
        + if patch.by_rows { locating } else { 0.0 };
    let together = match spec.stores {
        Stores::Single => 1,
        Stores::Filters => spec.run(),
        Stores::Pixels(run) => run,
    };
    let stores = (spec.slices * spec.filters / 2) as f64 / together as f64;
    (in_stage + 120.0, locating + 8.3 * stores + 80.0)
}

/// The bytes that pass through shared memory for a team's stage, but for the arrival of the weights.
fn shared_bytes(spec: &Products, arch: Arch) -> f64 {
    let readers = if arch == Arch::Sm90a { spec.slices } else { spec.warps };
    let lines = spec.outputs() + spec.parts() * spec.filters * readers;
    let conflicts = match (spec.patch.held(), spec.patch.gather) {
        (Some(_), _) => 0.58,
        (None, Some(_)) => 5.0 * 0.58,
        (None, None) => 0.0,
    };
    (spec.steps() * lines * STEP_BYTES) as f64
        + (spec.patch.loaded_chunks() * CHUNK) as f64 * (1.0 + conflicts)
}

impl Scheduler<'_> {
    /// The outputs of a tile that follow each other in a plane.
    fn row(self, spec: &Products) -> usize {
        let (y, x, tile) = (self.problem.y, self.problem.x, spec.patch.axes);
        if tile.x.outputs < x.output {
            tile.x.outputs
        } else {
            tile.y.outputs.min(y.output) * x.output
        }
    }

    /// What a team loads for a stage's patch.
    fn loaded(self, spec: &Products) -> Traffic {
        let (patch, size) = (&spec.patch, spec.patch.real.size());
        let chunk = patch.gather.map_or(CHUNK, |gather| gather.channels * size);
        let ends = match (patch.gather, self.problem.layer.options().format) {
            (None, _) => 16.0 / (patch.chunks * CHUNK) as f64,
            (_, Format::Nchw) => 34.0 / (self.row(spec) * self.problem.x.stride * size) as f64,
            (_, Format::Nhwc) => 0.0,
        };
        Traffic { bytes: (patch.loaded_chunks() * chunk) as f64, waste: 1.0 + ends }
    }

    /// What a team stores for a tile.
    fn stored(self, spec: &Products) -> Traffic {
        let (y, x, size) = (self.problem.y, self.problem.x, spec.epilogue.output.size());
        let apart = x.output * if spec.patch.axes.x.outputs < x.output { 1 } else { y.output };
        let end = if (apart * size).is_multiple_of(32) { 43.0 } else { 4.7 * 43.0 };
        let ends = match spec.stores {
            Stores::Filters => 0.0,
            Stores::Single => 0.42 * end / (self.row(spec).min(8) * size) as f64,
            Stores::Pixels(_) => end / (self.row(spec) * size) as f64,
        };
        let results = spec.outputs() * spec.filters.min(self.group_filters());
        Traffic { bytes: (results * size) as f64, waste: 1.0 + ends }
    }

    pub(super) fn product_seconds(self, spec: &Products, load: Load) -> f64 {
        let (target, patch) = (self.target, &spec.patch);
        let turns = load.blocks.div_ceil(target.multiprocessors);
        let teams = (turns.min(load.room) * spec.teams) as f64;
        let (tiles, stages) = (load.tiles as f64, load.stages as f64);
        let (loaded, stored) = (self.loaded(spec), self.stored(spec));
        let (patch_bytes, weight_bytes) = (loaded.bytes * loaded.waste, spec.weight_bytes() as f64);
        let own_weights =
            weight_bytes / spec.teams as f64 / if spec.resident.is_some() { tiles } else { 1.0 };
        let (multiplying, (in_stage, in_tile)) =
            (multiplying(spec, target.arch), instructions(spec));

        // What a tile takes of the tensor cores, shared memory, the cache and the schedulers, which teams share.
        let passes = if matches!(spec.stores, Stores::Pixels(_)) { 3.0 } else { 1.0 };
        let shared =
            stages * (shared_bytes(spec, target.arch) + own_weights) + passes * stored.bytes;
        let cached = stages * (patch_bytes + 0.27 * own_weights) + stored.bytes * stored.waste;
        let busy = overlapped([
            stages * multiplying,
            shared / 128.0,
            cached / (3300.0 / load.blocks.min(target.multiprocessors) as f64).min(67.0),
            spec.warps as f64 * (stages * in_stage + in_tile) / 2.5,
        ]);

        // What a stage takes a team that has all those to itself: its own work, or the wait for what it needs next.
        let (ring, ahead) = ((spec.ring - 1) as f64, (spec.patch_slots() - 1) as f64);
        let fence = if spec.in_place && patch.held().is_some() { 110.0 } else { 0.0 };
        let stage = [
            multiplying.hypot(3.3 * in_stage) + 150.0 + fence,
            (840.0 + teams * (patch_bytes + own_weights) / 89.0) / ahead,
            if spec.resident.is_some() { 0.0 } else { (470.0 + weight_bytes / 120.0) / ring },
        ];
        let stage = overlapped(stage.map(|time| time * time)).sqrt();
        // The teams of one block keep in step, so their stores overlap less with products.
        let in_step = 0.14 * (spec.teams - 1) as f64 * in_tile;
        let tile = overlapped([teams * busy + in_step, stages * stage + 2.0 * in_tile]);
        let start = weight_bytes * spec.weight_slots().min(4) as f64 / 370.0
            + teams * ahead.min(stages * tiles) * patch_bytes / 34.0
            + 140.0;
        let computing = turns.div_ceil(load.room) as f64 * (tiles * tile + start) / CLOCK_RATE;

        // Where memory sets the pace, more teams, smaller blocks, more bytes on their way and less waste still help.
        let pixels = patch.axes.y.len * patch.axes.x.len;
        let steps = self.problem.y.stride * self.problem.x.stride;
        let halo = pixels as f64 / (patch.axes.y.outputs * patch.axes.x.outputs * steps) as f64;
        let drag = 0.15 / teams
            + 0.007 * (spec.teams - 1) as f64
            + 8900.0 / (teams * (ahead * loaded.bytes + stored.bytes / stages))
            + 0.0078 * (ring - 1.0)
            + 0.074 * (stored.waste - 1.0)
            + 0.033 * (halo * loaded.waste - 1.0);
        let weights = self.problem.layer.weights().len() * patch.real.size() * spec.parts();
        let bytes = self.tensor_bytes() + 0.42 * weights as f64;
        let moving = 0.82 * bytes / target.bandwidth * (1.0 + drag);
        // The next launch can make its start early only where there is room for it.
        let crowded = if turns < load.room { 0.0 } else { 0.39 * LAUNCH_SECONDS };
        LAUNCH_SECONDS + crowded + overlapped([moving, computing])
    }
}
