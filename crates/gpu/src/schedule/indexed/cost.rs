//! The expected time of an indexed kernel. The figures are fitted on an H100. Work is counted in the instructions
//! that a multiprocessor could have issued in its time, over all lanes.

use faltung_core::{DType, gcd};

use super::{Pass, Sizes};
use crate::Target;
use crate::kernels::{CHUNK, Indexed, Sums, WARP, Zeros};
use crate::schedule::step::INSTRUCTION_RATE;

const LAUNCH_SECONDS: f64 = 1.37e-6;
const BLOCK_SECONDS: f64 = 0.63e-9;
const TASK: f64 = 8.0;
const LOAD: f64 = 3.6;
const CONSTANT_LOAD: f64 = 3.0;
const STORE: f64 = 2.0;
const LOOP: f64 = 14.0;
const SHARED_BYTE: f64 = 1.4;
const THREAD: f64 = 10.0;
const TABLE_ENTRY: f64 = 10.0;
/// For each byte of the sectors that a block reads and writes.
const BYTE_READ: f64 = 1.5;
const BYTE_WRITTEN: f64 = 8.0;
/// The cycles that a thread waits in a task of loading and in one of summing.
const WAITS: [f64; 3] = [440.0, 240.0, 240.0];
const MEMORY: f64 = 0.65;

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
        let task = |sums: &Sums, width: usize, storing: f64| {
            let (taps, looping) = match &sums.zeros {
                Zeros::LeftOut(used) => (used.iter().filter(|&&used| used).count(), 0.0),
                _ => (sums.lines * sums.len, LOOP),
            };
            let pieces = (sums.lines * sums.len.div_ceil(sums.piece)).min(taps);
            let (outputs, inputs) =
                (sums.outputs * width, taps + pieces * (sums.outputs - 1) * sums.step);
            let products = (taps + pieces * usize::from(sums.two_levels)) * outputs;
            let tests = taps * usize::from(sums.zeros == Zeros::Tested);
            let issued = products as f64 * product + (tests as f64 + pieces as f64 * looping);
            let bytes = (inputs * width + taps / 4) * size;
            (issued + TASK + outputs as f64 * storing).hypot(SHARED_BYTE * bytes as f64)
        };
        let across = spec.across.as_ref().map_or(0.0, |sums| task(sums, CHUNK / size, 1.0));
        let patch_registers = 2 * spec.down.outputs * (1 + usize::from(spec.across.is_some()));
        Self {
            target,
            pass,
            registers: (32 + patch_registers + 4 * (size - 4)).next_multiple_of(8),
            loading: LOAD * (size as f64).sqrt() / 2.0 + CONSTANT_LOAD * f64::from(spec.constant),
            summing: [across, task(&spec.down, 1, STORE)],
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

        let work = [TASK + sizes.batch as f64 * self.loading, self.summing[0], self.summing[1]];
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

        // The four overlap only in part, so they are added as their powers of 3/2.
        let power = |work: f64| work * work.sqrt();
        let (transfers, fitting) =
            (power(caching) + power(moving), target.shared_bytes / (sizes.shared_bytes() + 1024));
        let with = |threads: usize| {
            let resident = fitting.min((1 << 16) / self.registers / threads).max(1);
            let turns = phases()
                .zip(WAITS)
                .map(|((tasks, work), wait)| tasks.div_ceil(threads) as f64 * (wait + work));
            let waiting = (each / resident as f64).max(1.0) * turns.sum::<f64>() * LANES;
            let total =
                transfers + power(waiting) + power(each * (issued + THREAD * threads as f64));
            (threads, total)
        };
        let (threads, total) = [64, 128, 256, 512]
            .map(with)
            .into_iter()
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .expect("there are four");
        let seconds = (total * total).cbrt() / INSTRUCTION_RATE;
        (threads, LAUNCH_SECONDS + blocks as f64 * BLOCK_SECONDS + seconds)
    }
}
