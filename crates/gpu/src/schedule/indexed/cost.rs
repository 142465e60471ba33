//! The expected time of an indexed kernel. The figures are fitted on an H100. Work is counted in the instructions
//! that a multiprocessor could have issued in its time, over all lanes.

use faltung_core::{DType, gcd};

use super::Pass;
use super::tiles::{SECTOR, Sizes};
use crate::Target;
use crate::kernels::{CHUNK, Indexed, Sums, Taps, WARP};
use crate::schedule::step::INSTRUCTION_RATE;

const LAUNCH_SECONDS: f64 = 0.59e-6;
/// From one small kernel's start to the next one's: at least, for each busy multiprocessor, for each turn of a block's
/// threads at the tables, and for each byte of the taps.
const START_SECONDS: [f64; 4] = [1.04e-6, 4.2e-9, 0.1e-6, 0.34e-9];
/// What is left of that where many kernels start side by side.
const LIGHT_START_SECONDS: f64 = 0.11e-6;
const THREAD: f64 = 30.0;
const TABLE_ENTRY: f64 = 61.0;
const TASK: f64 = 16.0;
/// For an element that is staged and for one that is not, and what a constant border adds to either.
const LOAD: f64 = 7.1;
const UNSTAGED_LOAD: f64 = 5.3;
const CONSTANT_LOAD: f64 = 2.8;
const STORE: f64 = 3.0;
const LOOP: f64 = 5.0;
const CONFLICT: f64 = 0.25;
/// The share of the time that is lost where a part's warps do not divide among the four schedulers.
const UNEVEN_WARPS: f64 = 0.45;
/// For each byte of the sectors that a block reads and writes, and for an output if stores fill sectors only in part.
const BYTE_READ: f64 = 2.9;
const BYTE_WRITTEN: f64 = 4.4;
const RAGGED_STORE: f64 = 12.0;
/// The share of a copy's time that is not in those.
const MEMORY: f64 = 0.7;
/// The cycles that a thread waits in a task that reads the image, more once that has so many bytes that it is not
/// in the cache, and in any other task.
const READ_CYCLES: f64 = 595.0;
const UNCACHED: (f64, f64) = (340.0, 3e7);
const TASK_CYCLES: f64 = 270.0;
/// The cycles that a thread takes for an instruction, and that pass between a block and the next one in its place.
const INSTRUCTION_CYCLES: f64 = 0.64;
const WAVE_CYCLES: f64 = 410.0;
/// The share of a block's time by which the last wave is late.
const TAIL: f64 = 0.23;
/// Where only some of a kernel's blocks fit beside the one before it, the others pile up where that ends first.
const PILING: f64 = 0.16;
/// The share that each further task of a thread adds to an unstaged kernel.
const UNSTAGED_TURN: f64 = 0.02;

const LANES: usize = 128;

/// What a tiling's time depends on, beside its sizes.
pub(super) struct Price<'a> {
    target: &'a Target,
    pass: &'a Pass,
    registers: usize,
    /// For each element that is staged.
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
        let task = |sums: &Sums, width: usize, storing: f64, shared_byte: f64| {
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
            (issued + TASK + outputs as f64 * storing).hypot(shared_byte * bytes as f64)
        };
        let across = spec.across.as_ref().map_or(0.0, |sums| task(sums, CHUNK / size, 1.0, 1.0));
        // Under an even step, neighbouring threads' columns share banks.
        let sharing = if spec.across.is_none() { gcd(spec.step_across, 8) } else { 1 };
        let constant = CONSTANT_LOAD * f64::from(spec.constant);
        let down = if spec.batch.is_some() {
            task(&spec.down, 1, STORE, 1.0 + CONFLICT * (sharing - 1) as f64)
        } else {
            let loading = spec.down.inputs().len() as f64 * (UNSTAGED_LOAD + constant);
            task(&spec.down, 1, STORE, 0.0) + loading
        };
        let registers = spec.registers();
        Self { target, pass, registers, loading: LOAD + constant, summing: [across, down] }
    }

    /// What a block's traffic with the cache takes.
    fn caching(&self, sizes: &Sizes) -> f64 {
        let (Pass { x, input, output, .. }, all) = (*self.pass, sizes.sequences);
        let (side_by_side, rows) = (sizes.tiling.sequences, sizes.tiling.outputs.y);
        // The bytes of the sectors that hold a row of a tile, whose pixels are `gap` apart.
        let sectors = |columns: usize, element: usize, gap: usize| {
            let (samples, piece) = (columns / side_by_side, (side_by_side - 1) * element + SECTOR);
            let span = samples * all * element * gap + SECTOR;
            (if side_by_side == all { span } else { span.min(samples * piece) }) as f64
        };
        let gap = gcd(x.stride, x.dilation).max(x.stride / x.taps);
        let [read, written] = [input, output].map(|array| array.layout.dtype().size());
        let run = if side_by_side == all { sizes.output_columns } else { gcd(side_by_side, all) };
        let starts = run | output.layout.strides().row.unsigned_abs();
        let alignment = SECTOR.min(written << starts.trailing_zeros());
        let ragged = sizes.output_columns as f64 * (1.0 - alignment as f64 / SECTOR as f64);
        sizes.rows as f64 * BYTE_READ * sectors(sizes.input_columns, read, gap)
            + rows as f64
                * (BYTE_WRITTEN * sectors(sizes.output_columns, written, 1) + RAGGED_STORE * ragged)
    }

    /// The best number of threads, and its seconds.
    pub(super) fn best(&self, sizes: &Sizes) -> (usize, f64) {
        let Self { target, pass, .. } = *self;
        let bytes = (pass.input.layout.bytes() + pass.output.layout.bytes()) as f64;
        let blocks = sizes.blocks;
        let each = blocks.div_ceil(target.multiprocessors);
        let fitting = target.shared_bytes / (sizes.shared_bytes() + 1024);
        let lists = [sizes.rows, sizes.input_columns, sizes.output_columns];

        let staging = TASK + sizes.batch.unwrap_or(0) as f64 * self.loading;
        let reading = READ_CYCLES + UNCACHED.0 * (bytes / UNCACHED.1).min(1.0);
        let parts = [
            (sizes.tasks[0], staging, reading),
            (sizes.tasks[1], self.summing[0], TASK_CYCLES),
            (sizes.tasks[2], self.summing[1], sizes.batch.map_or(reading, |_| TASK_CYCLES)),
        ];
        // Issuing, waiting, the cache and memory overlap only in part, so their powers are added.
        let power = |work: f64| work * work.sqrt();
        let transfers = power(each as f64 * self.caching(sizes))
            + power(MEMORY * bytes / target.bandwidth * INSTRUCTION_RATE);
        let with = |threads: usize| {
            let resident = fitting.min((1 << 16) / self.registers / threads).max(1);
            let waves = (each as f64 / resident as f64).max(1.0);
            let setting_up = TABLE_ENTRY * lists.iter().sum::<usize>() as f64;
            let (mut issued, mut cycles) =
                (each as f64 * THREAD.mul_add(threads as f64, setting_up), 0.0);
            for (tasks, work, wait) in parts {
                let together = tasks.next_multiple_of(WARP) * each.min(resident);
                let idle = (together.next_multiple_of(LANES) - together) as f64;
                issued += (together as f64 + UNEVEN_WARPS * idle) * waves * work;
                cycles += tasks.div_ceil(threads) as f64 * (wait + INSTRUCTION_CYCLES * work);
            }
            let waiting = (waves * cycles + (waves - 1.0) * WAVE_CYCLES) * LANES as f64;
            let work = (transfers + power(issued) + power(waiting)).powi(2).cbrt();
            let late = match resident {
                _ if resident < each => TAIL * cycles * LANES as f64,
                _ if resident < 2 * each => PILING * work * (resident - each) as f64 / each as f64,
                _ => 0.0,
            };
            let turns = sizes.batch.map_or(sizes.tasks[2].div_ceil(threads) - 1, |_| 0);
            let working = (LAUNCH_SECONDS + (work + late) / INSTRUCTION_RATE)
                * UNSTAGED_TURN.mul_add(turns as f64, 1.0);
            if sizes.is_light(target) {
                return (threads, (working + LIGHT_START_SECONDS).powi(6));
            }
            let entries =
                WARP + lists.map(|list| list.next_multiple_of(WARP)).iter().sum::<usize>();
            let counts =
                [1, blocks.min(target.multiprocessors), entries.div_ceil(threads), sizes.ends[0]];
            let starting: f64 =
                counts.iter().zip(START_SECONDS).map(|(&n, each)| n as f64 * each).sum();
            // A kernel starts while the one before it works, so nearly only the longer of the two counts.
            (threads, working.powi(6) + starting.powi(6))
        };
        let (threads, total) = [128, 256, 512]
            .map(with)
            .into_iter()
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .expect("there are three");
        (threads, total.sqrt().cbrt())
    }
}
