//! Transforms of a few long rows under a kernel of one row.
//!
//! A tile has a row in each lane of its vectors, and would be all but empty. So each row is padded and then broken
//! into many, like a paragraph. Those overlap, and the kernel is broken at the same length.

use std::sync::Mutex;

use faltung_core::{
    Algorithm, Filter, Kernel, Layout, Mode, Problem, Recipe, Result, Shape, Strides, View, ViewMut,
};

use crate::scratch::{LINE, allocate};
use crate::{Cpu, Plan, fft};

/// The rows that fill a tile at any level.
const TILE_ROWS: usize = 32;
/// Where the kernel is broken too, each piece is read twice, whatever its length.
const SHORT_PIECE: usize = 256;
/// To pad a byte, or to deliver it.
const COPY_SECONDS: f64 = 0.05e-9;

/// The problems that make up one on long rows.
pub(crate) struct Steps {
    pad: Problem,
    filter: (Problem, Recipe),
    deliver: Problem,
    /// What they take one core.
    pub seconds: f64,
}

impl Steps {
    /// The quickest steps for a transform, if they are quicker than so many `seconds`.
    pub fn best(cpu: &Cpu, problem: &Problem, recipe: &Recipe, seconds: f64) -> Option<Self> {
        let Algorithm::Fft { kernel } = &recipe.algorithm else { return None };
        let (y, x, cval) = (problem.y(), problem.x(), problem.cval());
        let is_plain = y.taps == 1
            && y.before == 0
            && y.stride == 1
            && y.input == y.output
            && x.stride == 1
            && x.dilation == 1;
        // Overlapping rows are pieces already.
        let is_few =
            y.output <= TILE_ROWS / 2 && problem.input().require_distinct_elements().is_ok();
        if !is_plain
            || !is_few
            || x.output < SHORT_PIECE
            || !problem.input().dtype().holds(cval)
            || problem.interpolates()
        {
            return None;
        }
        let pieces = [x.output.div_ceil(TILE_ROWS), SHORT_PIECE].into_iter();
        let pieces = pieces.filter(|&piece| piece < x.output && x.taps > 1);
        let steps = pieces.filter_map(|piece| Self::new(cpu, problem, (recipe, kernel), piece));
        steps.filter(|steps| steps.seconds < seconds).min_by(|a, b| a.seconds.total_cmp(&b.seconds))
    }

    /// The steps for pieces of so many outputs.
    fn new(
        cpu: &Cpu,
        problem: &Problem,
        (recipe, kernel): (&Recipe, &Kernel),
        piece: usize,
    ) -> Option<Self> {
        let (x, input, output) = (problem.x(), problem.input(), problem.output());
        let (shape @ Shape { planes, height, channels, .. }, pieces) =
            (output.shape(), x.output.div_ceil(piece));
        let (rows, columns) = (x.taps.div_ceil(piece), x.taps.min(piece));
        let len = (pieces + rows - 1) * piece + columns - 1;
        let before = usize::try_from(x.before).ok()?;
        let padding = Mode::Padded((0, 0), (before, len.checked_sub(before + x.input)?));
        let padded = Layout::interleaved(input.dtype(), Shape { width: len, ..shape }).ok()?;
        let copy = || Some(Filter::correlate(Kernel::uniform(1, 1.0).ok()?));
        let pad = Problem::new(
            &copy()?.mode(padding).border(x.border).cval(problem.cval()),
            input,
            padded,
        )
        .ok()?;

        let mut weights: Vec<f64> = kernel.weights().collect();
        weights.resize(rows * columns, 0.0);
        let kernel = Kernel::dense(rows, columns, &weights).ok()?;
        let broken = |height_of_plane, width| {
            Shape::new(height_of_plane, width).channels(channels).planes(planes * height)
        };
        let strides = Strides {
            plane: (len * channels) as isize,
            row: (piece * channels) as isize,
            column: channels as isize,
            channel: 1,
        };
        let overlapping =
            Layout::strided(input.dtype(), broken(pieces + rows - 1, piece + columns - 1), strides)
                .ok()?;
        let results = Layout::interleaved(output.dtype(), broken(pieces, piece)).ok()?;
        let filter = Problem::new(
            &Filter::correlate(kernel.clone()).mode(Mode::Valid),
            overlapping,
            results,
        )
        .ok()?;
        let recipe =
            Recipe { algorithm: Algorithm::Fft { kernel }, estimates: Vec::new(), ..*recipe };

        let rejoined =
            Layout::interleaved(output.dtype(), Shape { width: pieces * piece, ..shape }).ok()?;
        let deliver =
            Problem::new(&copy()?, rejoined.crop(0..height, 0..x.output).ok()?.0, output).ok()?;
        let copies = COPY_SECONDS * (padded.bytes() as f64 + results.bytes() as f64);
        let seconds = fft::seconds(&filter, &recipe, cpu.level()) + copies;
        Some(Self { pad, filter: (filter, recipe), deliver, seconds })
    }
}

#[derive(Debug)]
pub(crate) struct LongRows {
    pad: Plan,
    filter: Plan,
    deliver: Plan,
    /// The padded rows and their results, kept between runs.
    memory: Mutex<Vec<u8>>,
}

impl LongRows {
    pub fn new(
        cpu: &Cpu,
        Steps { pad, filter: (filter, recipe), deliver, .. }: Steps,
    ) -> Result<Self> {
        let (pad, filter, deliver) =
            (cpu.plan(pad)?, Plan::new(cpu, filter, recipe)?, cpu.plan(deliver)?);
        Ok(Self { pad, filter, deliver, memory: Mutex::default() })
    }

    /// Takes the arrays as the problem walks them.
    pub fn run(
        &self,
        input: View,
        output: ViewMut,
        stop: &(dyn Fn() -> bool + Sync),
    ) -> Result<()> {
        let [(_, padded), (overlapping, results), (rejoined, _)] =
            [&self.pad, &self.filter, &self.deliver].map(|plan| plan.problem().given());
        let start = padded.bytes().next_multiple_of(LINE);
        let (mut kept, mut own) = (self.memory.try_lock(), Vec::new());
        let memory = kept.as_deref_mut().unwrap_or(&mut own);
        if memory.is_empty() {
            *memory = allocate(start.saturating_add(results.bytes() + LINE))?;
        }
        let first = memory.as_mut_ptr().wrapping_add(memory.as_ptr().addr().wrapping_neg() % LINE);
        // SAFETY: the memory is this run's own, initialised and aligned. The first two layouts lie within its first
        // part and the others within its second, and each view ends before the next of the same part is made.
        unsafe {
            let second = first.add(start);
            self.pad.run_until(input, ViewMut::from_raw_unchecked(first, padded), stop)?;
            let (rows, results) =
                (View::from_raw(first, overlapping), ViewMut::from_raw_unchecked(second, results));
            self.filter.run_on_part_of(input, (rows, results), stop)?;
            self.deliver.run_until(View::from_raw(second, rejoined), output, stop)
        }
    }
}
