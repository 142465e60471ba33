//! Schedules for transforms: the shape of the tiles, and whether they fit in a block.

mod cost;

use faltung_core::spectral::Guard;
use faltung_core::{Axis, Border, DType, Kernel, Layout, Pair, Shape};

use super::phases::Phased;
use super::{Buffer, Operand, Pass, Schedule, Scheduler, Step};
use crate::constants::Contents;
use crate::kernels::{Divisor, Fft, FftArgs, Network, STATE_WORDS, Spec, encode};
use crate::spectra::Spectra;

/// The threads that a multiprocessor has registers for.
const RESIDENT_THREADS: usize = 512;
/// The binary logarithms of the sides of tiles in global memory.
const LARGE_TILE_BITS: std::ops::RangeInclusive<usize> = 7..=13;
/// The extra memory that is allowed beside three times the padded image.
const SPARE_BYTES: usize = 16 << 20;

/// A pass by transforms, before its tiles are chosen.
#[derive(Clone, Copy)]
struct Transformed<'a> {
    pass: Pass,
    kernel: &'a Kernel,
    guard: Guard,
    /// The image whose level counts, and the gain of any pass between it and this one.
    original: (Operand, f64),
    /// How many spectra its rounds can need.
    spectra: usize,
    /// Whether no weight is negative.
    positive: bool,
}

/// A choice of tiles.
struct Tiling {
    spec: Fft,
    advance: Pair<usize>,
    tiles: Pair<usize>,
    /// Jobs in all, and in global memory at a time.
    jobs: usize,
    slots: usize,
    /// Whether each pass has a launch of its own.
    is_stepwise: bool,
    seconds: f64,
}

impl Scheduler<'_> {
    pub(super) fn fft(self, pass: Pass, kernel: &Kernel) -> Option<Schedule> {
        self.on_planes(pass, |pass| self.transform_pass(pass, kernel, 1, (pass.input, 1.0)))
    }

    pub(super) fn separable_fft(
        self,
        pass: Pass,
        column: &Kernel,
        row: &Kernel,
    ) -> Option<Schedule> {
        self.on_planes(pass, |pass| {
            let (mut down, mut across) = pass.split(&column.weights().collect::<Vec<_>>()).ok()?;
            down.output.layout = Layout::planar(pass.sums, down.output.layout.shape()).ok()?;
            across.input = down.output;
            let first = self.transform_pass(down, column, 2, (pass.input, 1.0))?;
            Some(first.then(self.transform_pass(
                across,
                row,
                2,
                (pass.input, column.magnitude()),
            )?))
        })
    }

    /// Transforms take one channel at a time, so it may pay to sort the channels into planes and back.
    fn on_planes(
        self,
        pass: Pass,
        schedule: impl Fn(Pass) -> Option<Schedule>,
    ) -> Option<Schedule> {
        let planar = |Operand { layout, .. }, buffer| {
            Some(Operand { buffer, layout: Layout::planar(layout.dtype(), layout.shape()).ok()? })
        };
        let sorted = || {
            (pass.input.layout.strides().column.abs() > 2).then_some(())?;
            let input = planar(pass.input, Buffer::PackedInput)?;
            self.by_way_of(pass, input, planar(pass.output, Buffer::PackedOutput)?, &schedule)
        };
        Some(schedule(pass)?.or_faster([sorted()]))
    }

    fn transform_pass(
        self,
        pass: Pass,
        kernel: &Kernel,
        passes: usize,
        original: (Operand, f64),
    ) -> Option<Schedule> {
        let usable = pass.input.pitch_fits_32_bits() && pass.output.pitch_fits_32_bits();
        (usable && !original.0.layout.shape().is_empty()).then_some(())?;
        let pass = Pass { y: Phased::new(pass.y).axis, x: Phased::new(pass.x).axis, ..pass };
        let guard = Guard::new(self.problem, self.recipe, kernel, passes);
        let positive = kernel.weights().all(|weight| weight >= 0.0);
        let finite = original.0.layout.dtype().is_integer() && pass.cval.is_finite();
        let spectra = if finite {
            1
        } else if positive {
            2
        } else {
            3
        };
        let transformed = Transformed { pass, kernel, guard, original, spectra, positive };

        let along = Pair { y: pass.y.taps > 1, x: pass.x.taps > 1 };
        let per_thread = [32, 16, 8].into_iter().filter(|points| points * pass.sums.size() <= 128);
        let blocks = per_thread.flat_map(|points| [512, 256, 128].map(|threads| (points, threads)));
        let tilings = blocks.flat_map(|(points_a_thread, threads): (usize, usize)| {
            let all = (threads * points_a_thread).ilog2() as usize;
            let network = move |x, transformed| Network {
                dtype: pass.sums,
                bits: Pair { y: all - x, x },
                transformed,
                points_a_thread,
            };
            let fused = (2..=all).map(move |x| (network(x, along), false));
            let lines = LARGE_TILE_BITS.filter(move |&x| x <= all && all <= 2 * x);
            let in_passes = lines.map(move |x| (network(x, Pair { y: false, x: true }), true));
            (fused.chain(in_passes))
                .filter_map(|(network, passes)| self.tiling(transformed, network, passes))
        });
        self.launches(transformed, tilings.min_by(|a, b| a.seconds.total_cmp(&b.seconds))?)
    }

    fn tiling(self, transformed: Transformed, network: Network, passes: bool) -> Option<Tiling> {
        let Transformed { pass, guard, original, positive, .. } = transformed;
        let constant = pass.reads_cval();
        let is_signed = pass.input.layout.dtype().range().0 < 0.0 || constant && pass.cval < 0.0;
        let spec = Fft {
            types: pass.types(),
            network,
            passes,
            sampled: (!guard.tame).then(|| original.0.layout.dtype()),
            constant,
            watches_signs: positive && is_signed,
            dilated: pass.y.dilation > 1 || pass.x.dilation > 1,
            exact: self.recipe.exact,
            renormalizes: false,
        };
        let advance = |axis: Axis, bits: usize| {
            let advance = (1_usize << bits).checked_sub(axis.taps - 1);
            advance.filter(|&advance| advance > 0 && Phased::new(axis).fits(2 << bits))
        };
        let advance = Pair {
            y: advance(pass.y, spec.tile_bits().y)?,
            x: advance(pass.x, spec.tile_bits().x)?,
        };
        let resident = (self.target.shared_bytes / spec.shared_bytes())
            .min(RESIDENT_THREADS / network.threads());
        (resident > 0 && !network.transformed_bits().is_empty()).then_some(())?;
        let tiles = |axis: Axis, advance: usize| {
            let phased = Phased::new(axis);
            phased.in_use() * ((phased.outputs - 1) * phased.step + 1).div_ceil(advance)
        };
        let tiles = Pair { y: tiles(pass.y, advance.y), x: tiles(pass.x, advance.x) };
        let planes = pass.input.layout.shape().planes;
        let all = (tiles.y * tiles.x).checked_mul(planes * pass.channels())?;
        let jobs = all.div_ceil(2);
        let (tasks_a_pass, blocks) =
            (1 << (spec.tile_bits().y - network.bits.y), resident * self.target.multiprocessors);
        // Tasks are numbered in 32 bits, through up to 512 rounds.
        (if passes { jobs * tasks_a_pass < 1 << 20 } else { jobs < 1 << 30 }).then_some(())?;

        // Enough slots that a pass is over before the next one's tasks are drawn, if memory allows.
        let tile_bytes = tasks_a_pass * network.points() * network.point_bytes();
        let padded = |axis: Axis| axis.input.max(axis.footprint(0..axis.output).count());
        let image_bytes =
            planes * pass.channels() * padded(pass.y) * padded(pass.x) * pass.sums.size();
        let sorted = [pass.input, pass.output]
            .into_iter()
            .filter(|array| matches!(array.buffer, Buffer::PackedInput | Buffer::PackedOutput));
        let taken = sorted.map(Operand::bytes).sum::<usize>()
            + if spec.keeps_in_output() || guard.tame { 0 } else { image_bytes }
            + transformed.spectra * tile_bytes / 2;
        let room = (3 * image_bytes + SPARE_BYTES).saturating_sub(taken) / tile_bytes;
        let slots = ((3 * blocks / 2).div_ceil(tasks_a_pass) + 1).min(room).clamp(1, jobs);
        let slots = jobs.div_ceil(jobs.div_ceil(slots));

        let (tasks, at_once) = match passes {
            false => (jobs, blocks),
            true => (tasks_a_pass * jobs, blocks.min(slots * tasks_a_pass)),
        };
        let over_budget = if passes && room == 0 { 10.0 } else { 1.0 };
        let is_stepwise = passes && guard.tame && tasks <= at_once;
        let tiling = Tiling { spec, advance, tiles, jobs, slots, is_stepwise, seconds: 0.0 };
        let seconds = over_budget * cost::seconds(self.target, &pass, &tiling, tasks, at_once);
        Some(Tiling { seconds, ..tiling })
    }

    fn launches(self, transformed: Transformed, tiling: Tiling) -> Option<Schedule> {
        let Transformed {
            pass,
            kernel,
            guard,
            original: (original, earlier_gain),
            spectra: count,
            positive,
        } = transformed;
        let Tiling { spec, advance, tiles, jobs, slots, is_stepwise, seconds } = tiling;
        let (network, shape) = (spec.network, original.layout.shape());
        let len =
            |bits: usize, transformed: bool| if transformed || spec.passes { 1 << bits } else { 1 };
        let len = Pair {
            y: len(spec.tile_bits().y, network.transformed.y),
            x: len(spec.tile_bits().x, network.transformed.x),
        };
        let spectra = Spectra { network, len, half: spec.passes, count, kernel: kernel.clone() };

        let tasks = jobs << (spec.tile_bits().y - network.bits.y);
        let real = |value| u64::from_le_bytes(encode(pass.sums, value));
        let args = FftArgs {
            magnitude: real(kernel.magnitude()),
            taps: real(kernel.weights().filter(|&weight| weight != 0.0).count() as f64),
            floor: real(if positive { 0.0 } else { f64::NEG_INFINITY }),
            leak: real(guard.leak),
            limit_per_noise: real(guard.limit_per_noise),
            earlier_gain: real(earlier_gain),
            spectra: [0, 1, 2].map(|nth| spectra.offset(nth.min(count - 1)) as i64),
            sampled: [shape.planes, shape.height, shape.width].map(|side| side as u32),
            advance: [advance.y as i32, advance.x as i32],
            counts: [shape.channels, tiles.x, tiles.y].map(Divisor::new),
            tiles: (tiles.y * tiles.x * shape.planes * shape.channels) as i32,
            jobs: if spec.passes { jobs as i32 } else { 0 },
            slots: Divisor::new(slots),
            last_slots: Divisor::new((jobs - 1) % slots + 1),
            sweep: Divisor::new(3 * tasks + if spec.sampled.is_some() { jobs } else { 0 }),
            phases: [pass.y, pass.x].map(|axis| Divisor::new(Phased::new(axis).in_use())),
            strides: [pass.y, pass.x].map(|axis| Divisor::new(axis.stride)),
            first_task: -1,
        };
        let apart = spec.sampled.is_some() && !spec.keeps_in_output();
        let layout = Layout::planar(pass.sums, pass.output.layout.shape()).ok()?;
        let kept = Operand { buffer: Buffer::Kept, layout };
        let mut step = Step {
            taps: bytemuck::bytes_of(&args).into(),
            shared_bytes: spec.shared_bytes(),
            original: Some(original),
            kept: apart.then_some(kept),
            constants: Some(Contents::Spectra(spectra)),
            seconds,
            grid: [jobs, 1, 1],
            ..Step::new(Spec::Fft(spec.clone()), pass, jobs, 1)
        };
        if !spec.passes {
            return Some(step.into());
        }
        let tile = Shape::new(len.y, 2 * len.x).planes(slots);
        let state = Operand::scratch(
            Buffer::State,
            DType::I32,
            Shape::new(1, (2 + slots + jobs) * STATE_WORDS),
        )
        .ok()?;
        let blocks = self.target.multiprocessors * (RESIDENT_THREADS / network.threads());
        (step.table, step.state) =
            (Operand::scratch(Buffer::Table, pass.sums, tile).ok(), Some(state));
        step.grid = [blocks.min(tasks), 1, 1];
        if !is_stepwise {
            return Some(self.zeros(state)?.then(step.into()));
        }

        // Of the state, only the signs are then needed.
        step.state = step.state.filter(|_| spec.watches_signs);
        let clearing = if spec.watches_signs { self.zeros(state)? } else { Schedule::default() };
        let steps = [0, 1, 2].map(|pass| {
            let args = FftArgs { first_task: (pass * tasks) as i32, ..args };
            Step { taps: bytemuck::bytes_of(&args).into(), seconds: seconds / 3.0, ..step.clone() }
        });
        Some(clearing.then(Schedule { steps: steps.into() }))
    }

    /// Clears an array, by padding an empty one.
    fn zeros(self, array: Operand) -> Option<Schedule> {
        let nothing =
            Operand::scratch(array.buffer, array.layout.dtype(), Shape::new(0, 0)).ok()?;
        let pass = Pass::copy(array, array);
        let padding = |axis: Axis| Axis { input: 0, border: Border::Constant, ..axis };
        self.copy(Pass { y: padding(pass.y), x: padding(pass.x), input: nothing, ..pass }).ok()
    }
}
