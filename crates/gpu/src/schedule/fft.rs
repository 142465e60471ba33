//! Schedules for transforms: the shape of the tiles, and whether they fit in a block.

use faltung_core::spectral::Guard;
use faltung_core::{Axis, Border, DType, Kernel, Layout, Pair, Shape};

use super::{Buffer, Operand, Pass, Schedule, Scheduler, Step};
use crate::constants::Contents;
use crate::kernels::{Fft, FftArgs, Network, STATE_WORDS, Spec, encode};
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
}

/// A choice of tiles.
struct Tiling {
    spec: Fft,
    advance: Pair<usize>,
    tiles: Pair<usize>,
    /// Jobs in one plane, and in global memory at a time.
    jobs: usize,
    slots: usize,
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
        let transformed = Transformed { pass, kernel, guard, original, spectra };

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
        self.launches(
            transformed,
            tilings.min_by(|a, b| a.seconds.total_cmp(&b.seconds))?,
            positive,
        )
    }

    fn tiling(self, transformed: Transformed, network: Network, passes: bool) -> Option<Tiling> {
        let Transformed { pass, guard, original, .. } = transformed;
        let spec = Fft {
            types: pass.types(),
            network,
            passes,
            sampled: (!guard.tame).then(|| original.0.layout.dtype()),
            constant: pass.y.reads_cval() || pass.x.reads_cval(),
            exact: self.recipe.exact,
            renormalizes: false,
        };
        let advance = |axis: Axis, bits: usize| {
            (1_usize << bits).checked_sub(axis.reach()).filter(|&advance| advance > 0)
        };
        let advance = Pair {
            y: advance(pass.y, spec.tile_bits().y)?,
            x: advance(pass.x, spec.tile_bits().x)?,
        };
        let resident = (self.target.shared_bytes / spec.shared_bytes())
            .min(RESIDENT_THREADS / network.threads());
        (resident > 0 && !network.transformed_bits().is_empty()).then_some(())?;
        let tiles =
            |axis: Axis, advance: usize| ((axis.output - 1) * axis.stride + 1).div_ceil(advance);
        let tiles = Pair { y: tiles(pass.y, advance.y), x: tiles(pass.x, advance.x) };
        let (planes, jobs) =
            (pass.input.layout.shape().planes, (tiles.y * tiles.x).div_ceil(2) * pass.channels());
        let (tasks_a_pass, blocks) =
            (1 << (spec.tile_bits().y - network.bits.y), resident * self.target.multiprocessors);
        // Tasks are numbered in 32 bits, through up to 512 rounds.
        (if passes { jobs * planes * tasks_a_pass < 1 << 20 } else { jobs < 1 << 30 })
            .then_some(())?;

        // Enough slots that a pass is over before the next one's tasks are drawn, if memory allows.
        let tile_bytes = tasks_a_pass * network.points() * network.point_bytes();
        let padded = |axis: Axis| axis.input.max(axis.footprint(0..axis.output).count());
        let image_bytes =
            planes * pass.channels() * padded(pass.y) * padded(pass.x) * pass.sums.size();
        let spare =
            (2 * image_bytes + SPARE_BYTES).saturating_sub(transformed.spectra * tile_bytes / 2);
        let room = (spare + if spec.keeps_in_output() || guard.tame { image_bytes } else { 0 })
            / tile_bytes;
        let slots = ((3 * blocks / 2).div_ceil(tasks_a_pass) + 1).min(room).clamp(1, jobs * planes);
        let slots = (jobs * planes).div_ceil((jobs * planes).div_ceil(slots));

        // Fitted on an H100: instructions for each point of a block, and the stalls that few blocks cannot hide.
        let moving = if guard.tame { 45.0 } else { 60.0 } + 100.0 / (1 << network.bits.x) as f64;
        let apart = |array: Operand| {
            (array.layout.strides().column.unsigned_abs() * array.layout.dtype().size()).min(32)
                as f64
        };
        let moving = moving
            + (apart(pass.input) + apart(pass.output) - 8.0).max(0.0)
                * if passes { 4.0 } else { 1.0 }
                * 4.0
                / pass.sums.size() as f64;
        let moving = moving + 160.0 / network.points_a_thread as f64 - 5.0;
        let (per_point, tasks) = match passes {
            false => (moving + 7.0 * network.transformed_bits().len() as f64, jobs * planes),
            true => (
                (moving
                    + 160.0
                    + 100.0 / (1 << network.bits.y) as f64
                    + 14.0 * network.bits.x as f64)
                    / 3.0,
                3 * tasks_a_pass * jobs * planes,
            ),
        };
        let at_once = if passes { blocks.min(slots * tasks_a_pass) } else { blocks };
        let turns = if passes {
            (tasks as f64 / at_once as f64).max(3.0)
        } else {
            tasks.div_ceil(at_once) as f64
        };
        let sharing = (tasks.min(at_once).div_ceil(self.target.multiprocessors) as f64
            + 0.5 * 256.0 / network.threads() as f64
            + 0.25)
            * network.points() as f64;
        let over_budget = if passes && room == 0 { 10.0 } else { 1.0 };
        let instructions = turns * sharing * per_point * self.target.multiprocessors as f64;
        Some(Tiling {
            spec,
            advance,
            tiles,
            jobs,
            slots,
            seconds: over_budget * pass.seconds(self.target, 1.0, instructions),
        })
    }

    fn launches(
        self,
        transformed: Transformed,
        tiling: Tiling,
        positive: bool,
    ) -> Option<Schedule> {
        let Transformed { pass, kernel, guard, original: (original, earlier_gain), spectra: count } =
            transformed;
        let Tiling { spec, advance, tiles, jobs, slots, seconds } = tiling;
        let (network, shape) = (spec.network, original.layout.shape());
        let len =
            |bits: usize, transformed: bool| if transformed || spec.passes { 1 << bits } else { 1 };
        let len = Pair {
            y: len(spec.tile_bits().y, network.transformed.y),
            x: len(spec.tile_bits().x, network.transformed.x),
        };
        let dilation = Pair { y: pass.y.dilation, x: pass.x.dilation };
        let spectra =
            Spectra { network, len, half: spec.passes, dilation, count, kernel: kernel.clone() };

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
            tiles_across: tiles.x as i32,
            tiles: (tiles.y * tiles.x) as i32,
            jobs: if spec.passes { (jobs * shape.planes) as i32 } else { 0 },
            slots: slots as i32,
            unused: 0,
        };
        let apart = spec.sampled.is_some() && !spec.keeps_in_output();
        let kept = Operand::scratch(Buffer::Kept, pass.sums, pass.output.layout.shape()).ok()?;
        let mut step = Step {
            taps: bytemuck::bytes_of(&args).into(),
            shared_bytes: spec.shared_bytes(),
            original: Some(original),
            kept: apart.then_some(kept),
            constants: Some(Contents::Spectra(spectra)),
            seconds,
            ..Step::new(Spec::Fft(spec.clone()), pass, jobs, 1)
        };
        if !spec.passes {
            return Some(step.into());
        }
        let tile = Shape::new(len.y, 2 * len.x).planes(slots);
        let state = Operand::scratch(
            Buffer::State,
            DType::I32,
            Shape::new(1, (2 + slots + args.jobs as usize) * STATE_WORDS),
        )
        .ok()?;
        let tasks = (args.jobs as usize) << (network.bits.x - network.bits.y);
        let blocks = self.target.multiprocessors * (RESIDENT_THREADS / network.threads());
        (step.table, step.state) =
            (Operand::scratch(Buffer::Table, pass.sums, tile).ok(), Some(state));
        step.grid = [blocks.min(tasks), 1, 1];
        Some(self.zeros(state)?.then(step.into()))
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
