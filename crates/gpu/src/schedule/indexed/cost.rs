//! The expected time of an indexed kernel. The figures are fitted on an H100. Work is counted in the instructions
//! that a multiprocessor could have issued in its time, over all lanes.

use faltung_core::{DType, gcd};

use super::{Pass, Sizes};
use crate::Target;
use crate::kernels::{CHUNK, Indexed, Sums, Taps, WARP};
use crate::schedule::step::INSTRUCTION_RATE;

const LAUNCH_SECONDS: f64 = 1.25e-6;
const BLOCK_SECONDS: f64 = 0.55e-9;
/// More for each of the first blocks, whose start nothing hides.
const FIRST_BLOCK_SECONDS: f64 = 1e-9;
const THREAD: f64 = 3.0;
const TABLE_ENTRY: f64 = 3.6;
const TASK: f64 = 39.0;
const LOAD: f64 = 8.2;
const CONSTANT_LOAD: f64 = 4.0;
const STORE: f64 = 14.8;
const LOOP: f64 = 30.0;
const SHARED_BYTE: f64 = 1.23;
const CONFLICT: f64 = 0.17;
/// For each byte of the sectors that a block reads and writes.
const BYTE_READ: f64 = 3.55;
const BYTE_WRITTEN: f64 = 9.3;
/// The share of a copy's time that is not in those.
const MEMORY: f64 = 0.87;
/// The cycles that a thread waits in a task of each phase, that it takes for an instruction, and that pass between
/// a block and the next one in its place.
const WAITS: [f64; 3] = [495.0, 125.0, 125.0];
const INSTRUCTION_CYCLES: f64 = 1.1;
const WAVE_CYCLES: f64 = 2100.0;

const LANES: f64 = 128.0;
const SECTOR: usize = 32;

/// What a tiling's time depends on, beside its sizes.
pub(super) struct Price<'a> {
    target: &'a Target,
    pass: &'a Pass,
    registers: usize,
    /// For each element.
    loading: f64,
    /// For a task of each pass.
    summing: [f64; 2],
}

impl<'a> Price<'a> {
    pub(super) fn new(target: &'a Target, pass: &'a Pass, spec: &Indexed) -> Self {
        let size = pass.sums.size();
        let product = match pass.sums {
            DType::F64 => target.f64_penalty,
            DType::I32 => 2.0,
            _ => 1.0,
        };
        let task = |sums: &Sums, width: usize, storing: f64, conflicts: f64| {
            let (taps, looping) = match &sums.taps {
                Taps::Unrolled(used) => (used.iter().filter(|&&used| used).count(), 0.0),
                _ => (sums.lines * sums.len, LOOP),
            };
            let pieces = (sums.lines * sums.len.div_ceil(sums.piece)).min(taps);
            let outputs = sums.outputs * width;
            let (inputs, products) = if sums.taps == Taps::Uniform {
                let inputs = taps + sums.lines * sums.spread();
                (inputs, inputs * width + 2 * sums.lines * outputs)
            } else {
                let totals = pieces * usize::from(sums.two_levels);
                (taps + pieces * sums.spread(), (taps + totals) * outputs)
            };
            let tests = taps * usize::from(sums.taps == Taps::Tested);
            let issued = products as f64 * product + (tests as f64 + pieces as f64 * looping);
            let bytes = (inputs * width + taps / 4) * size;
            (issued + TASK + outputs as f64 * storing).hypot(SHARED_BYTE * conflicts * bytes as f64)
        };
        let across = spec.across.as_ref().map_or(0.0, |sums| task(sums, CHUNK / size, 1.0, 1.0));
        // Under an even step, neighbouring threads' columns share banks.
        let sharing = if spec.across.is_none() { gcd(spec.step_across, 8) } else { 1 };
        let conflicts = 1.0 + CONFLICT * (sharing - 1) as f64;
        let patch_registers = 2 * spec.down.outputs * (1 + usize::from(spec.across.is_some()));
        Self {
            target,
            pass,
            registers: (32 + patch_registers + 4 * (size - 4)).next_multiple_of(8),
            loading: LOAD + CONSTANT_LOAD * f64::from(spec.constant),
            summing: [across, task(&spec.down, 1, STORE, conflicts)],
        }
    }

    /// The bytes of the sectors that hold a row of a tile, whose pixels are `gap` apart.
    fn sectors(sizes: &Sizes, columns: usize, element: usize, gap: usize) -> f64 {
        let (side_by_side, all) = (sizes.tiling.sequences, sizes.sequences);
        let (samples, piece) = (columns / side_by_side, (side_by_side - 1) * element + SECTOR);
        let span = samples * all * element * gap + SECTOR;
        (if side_by_side == all { span } else { span.min(samples * piece) }) as f64
    }

    /// The best number of threads, and its seconds.
    pub(super) fn best(&self, sizes: &Sizes) -> (usize, f64) {
        let Self { target, pass, .. } = *self;
        let (input, output) = (pass.input.layout, pass.output.layout);
        let blocks = sizes.grid.y * sizes.grid.x * output.shape().planes;
        let each = blocks.div_ceil(target.multiprocessors) as f64;

        let work = [sizes.batch as f64 * self.loading, self.summing[0], self.summing[1]];
        let phases = || sizes.tasks.into_iter().zip(work);
        let entries = sizes.rows + sizes.input_columns + sizes.output_columns;
        let issued =
            phases().map(|(tasks, work)| tasks.next_multiple_of(WARP) as f64 * work).sum::<f64>()
                + TABLE_ENTRY * entries as f64;
        let gap = gcd(pass.x.stride, pass.x.dilation).max(pass.x.stride / pass.x.taps);
        let read = sizes.rows as f64
            * Self::sectors(sizes, sizes.input_columns, input.dtype().size(), gap);
        let written = sizes.tiling.outputs.y as f64
            * Self::sectors(sizes, sizes.output_columns, output.dtype().size(), 1);
        let caching = each * (BYTE_READ * read + BYTE_WRITTEN * written);
        let moving =
            MEMORY * (input.bytes() + output.bytes()) as f64 / target.bandwidth * INSTRUCTION_RATE;

        // The four overlap only in part, so their squares are added.
        let (transfers, fitting) =
            (caching.powi(2) + moving.powi(2), target.shared_bytes / (sizes.shared_bytes() + 1024));
        let with = |threads: usize| {
            let resident = fitting.min((1 << 16) / self.registers / threads).max(1);
            let turns = phases().zip(WAITS).map(|((tasks, work), wait)| {
                tasks.div_ceil(threads) as f64 * (wait + INSTRUCTION_CYCLES * work)
            });
            let waves = (each / resident as f64).max(1.0);
            let waiting = (waves * turns.sum::<f64>() + (waves - 1.0) * WAVE_CYCLES) * LANES;
            let total =
                transfers + waiting.powi(2) + (each * (issued + THREAD * threads as f64)).powi(2);
            (threads, total)
        };
        let (threads, total) = [128, 256, 512]
            .map(with)
            .into_iter()
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .expect("there are three");
        let first_blocks = blocks.min(target.multiprocessors) as f64;
        let starting = blocks as f64 * BLOCK_SECONDS + first_blocks * FIRST_BLOCK_SECONDS;
        let seconds = total.sqrt() / INSTRUCTION_RATE;
        (threads, LAUNCH_SECONDS + starting + seconds)
    }
}
