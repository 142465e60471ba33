//! Estimates of running time, for the planner and for deciding how many threads to wake. The figures here and in
//! each method's `pace` are fitted to one core of a Zen 5, with the arrays in its third-level cache.

use faltung_core::planner::Costs;
use faltung_core::{Algorithm, Arithmetic, DType, Problem, Recipe};

use crate::grid::{Grid, Side};
use crate::long_rows::Steps;
use crate::plan::oriented;
use crate::rows::{Joiner, Joint};
use crate::uncopied::Uncopied;
use crate::vector::VECTORS;
use crate::{Cpu, boxed, fft, sweep};

/// The nanoseconds to convert a vector of sums on its way in or out.
const CONVERSION: f64 = 0.65;
/// The same for elements that are not consecutive: where they are shuffled, and where they are moved one by one.
const SHUFFLE: f64 = 1.0;
const GATHER: f64 = 5.0;
/// The work that repays one more thread, and one of a few that need not be woken.
const SECONDS_PER_THREAD: f64 = 20e-6;
const SECONDS_PER_AWAKE_THREAD: f64 = 3.5e-6;
const FEW_THREADS: usize = 4;
/// Bytes read and written by one core in a second.
const CORE_BANDWIDTH: f64 = 100e9;
/// The cores that it takes to saturate the memory.
const MEMORY_CORES: f64 = 6.0;

/// How a method that sweeps down strips gets its input.
pub(crate) enum Feed {
    /// In lines of one row,
    Rows,
    /// in lines of many,
    Joined(Joint),
    /// or where it lies.
    Uncopied(Uncopied),
}

impl Costs for Cpu {
    /// The thread count scales every candidate by the same law, which keeps their order.
    fn seconds(&self, problem: &Problem, candidate: &Recipe) -> f64 {
        let (compute, memory, _) = one_core(self, problem, candidate);
        let threads = self.threads() as f64;
        let alone = compute + memory;
        let shared = compute / threads + memory / threads.min(MEMORY_CORES);
        1e-6 + alone.min(shared + SECONDS_PER_THREAD)
    }

    fn counts_missing(&self) -> bool {
        false
    }
}

/// The seconds that a recipe would take one thread, and how it gets its input for that.
pub(crate) fn alone(cpu: &Cpu, problem: &Problem, recipe: &Recipe) -> (f64, Feed) {
    let (compute, memory, feed) = one_core(cpu, problem, recipe);
    (compute + memory, feed)
}

/// How many threads so many seconds of work are worth.
pub(crate) fn threads(cpu: &Cpu, seconds: f64) -> usize {
    ((seconds / SECONDS_PER_THREAD) as usize).clamp(1, cpu.threads())
}

/// The same, where the helpers are still awake from the last run.
pub(crate) fn threads_awake(cpu: &Cpu, seconds: f64) -> usize {
    threads(cpu, seconds)
        .max(((seconds / SECONDS_PER_AWAKE_THREAD) as usize).min(cpu.threads()).min(FEW_THREADS))
}

/// Whether so many elements of an array are too many to stay in the cache.
pub(crate) fn exceeds_cache(elements: usize, dtype: DType) -> bool {
    elements.saturating_mul(dtype.size()) >= 24 << 20
}

/// Whether to write past the cache. That saves fetching the output's lines, but takes a pass of its own, so
/// it pays only where memory sets the pace and the output would not stay in the cache anyway.
pub(crate) fn streams(problem: &Problem, recipe: &Recipe, threads: usize) -> bool {
    let (elements, dtype) = (problem.output().shape().len(), problem.output().dtype());
    match recipe.algorithm {
        Algorithm::Copy => elements * dtype.size() >= 2 << 20,
        _ => exceeds_cache(elements, dtype) && threads as f64 >= MEMORY_CORES,
    }
}

/// The nanoseconds that passes spend on the elements of one vector of `f32`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pace {
    /// In each row of the input,
    pub read: f64,
    /// and in each row of the output.
    pub written: f64,
}

impl Pace {
    /// The pace of passes that would have this one on `f32` alone, with the recipe's sums and the grid's arrays.
    pub fn in_floats(self, grid: &Grid, recipe: &Recipe) -> Self {
        let sums = if recipe.arithmetic == Arithmetic::F64 { DType::F64 } else { DType::F32 };
        let vectors = sums.size() as f64 / 4.0;
        let edge = |side| conversion(grid, side, sums);
        Self {
            read: vectors * (self.read + edge(grid.input)),
            written: vectors * (self.written + edge(grid.output)),
        }
    }
}

/// The nanoseconds that a vector of `sums` takes on its way from or to one of the grid's arrays.
pub(crate) fn conversion(grid: &Grid, side: Side, sums: DType) -> f64 {
    if side.dtype == sums && grid.parts == 1 { 0.0 } else { CONVERSION }
}

/// The seconds that one core spends computing, and moving the arrays, which is the same for every recipe.
fn one_core(cpu: &Cpu, problem: &Problem, recipe: &Recipe) -> (f64, f64, Feed) {
    let (input, output) = (problem.input(), problem.output());
    let bytes = output.shape().len() as f64 * (input.dtype().size() + output.dtype().size()) as f64;
    let memory = bytes / CORE_BANDWIDTH;
    let (compute, feed) = match recipe.algorithm {
        Algorithm::SeparableFft { .. } => (f64::INFINITY, Feed::Rows),
        _ if output.shape().is_empty() => (0.0, Feed::Rows),
        Algorithm::Copy => (0.0, Feed::Rows),
        Algorithm::Fft { .. } => {
            let whole = fft::seconds(problem, recipe, cpu.level());
            let seconds =
                Steps::best(cpu, problem, recipe, whole).map_or(whole, |steps| steps.seconds);
            ((seconds - memory).max(0.0), Feed::Rows)
        }
        _ => in_strips(cpu, problem, recipe),
    };
    (compute, memory, feed)
}

/// The seconds of computing for the methods that sweep down strips, with the quickest feed.
fn in_strips(cpu: &Cpu, problem: &Problem, recipe: &Recipe) -> (f64, Feed) {
    let (level, plain) = (cpu.level(), Grid::new(problem));
    let uncopied = Uncopied::new(level, &plain, recipe).map(|kernel| {
        (kernel.nanoseconds(level, &plain) * plain.planes as f64, Feed::Uncopied(kernel))
    });
    let grid = &plain.with_long_rows();
    let (recipe, groups) = (&*oriented(recipe, grid), grid.planes.div_ceil(grid.group) as f64);
    let (nanoseconds, feed) = if recipe.algorithm == Algorithm::Box {
        (groups * boxed::nanoseconds(level, grid, problem, recipe), Feed::Rows)
    } else {
        let pace = sweep::pace(level, grid, recipe);
        let joined = Joint::new(grid, level.bytes())
            .map(|joint| (groups * joined(cpu, grid, joint, pace), Feed::Joined(joint)));
        let single = (groups * row_by_row(cpu, grid, recipe, pace), Feed::Rows);
        joined.into_iter().chain(uncopied).fold(single, |a, b| if b.0 < a.0 { b } else { a })
    };
    (1e-9 * nanoseconds, feed)
}

/// The input rows that a plane reads, if it starts so many times.
pub(crate) fn rows_read(grid: &Grid, starts: usize) -> f64 {
    let starts = starts.min(grid.y.output);
    (grid.y.output - starts) as f64 * grid.advance() as f64 + starts as f64 * grid.y.taps as f64
}

/// What a reader of pixels that lie `stride` apart adds for a vector of `f32`.
pub(crate) fn gathering(grid: &Grid, stride: usize) -> f64 {
    match grid.input {
        Side { packed: true, .. } if stride == 1 => 0.0,
        Side { dense, .. } => stride.min(grid.x.taps) as f64 * if dense { SHUFFLE } else { GATHER },
    }
}

/// What the writer does.
pub(crate) fn scattering(grid: &Grid) -> f64 {
    if grid.output.packed { 0.0 } else { GATHER }
}

/// The nanoseconds for a plane whose rows are joined.
fn joined(cpu: &Cpu, grid: &Grid, joint: Joint, Pace { read, written }: Pace) -> f64 {
    let (rows, phases) = (grid.y.output, grid.phases.count.min(grid.y.output));
    let batches = (phases * rows.div_ceil(phases).div_ceil(joint.rows)).min(rows);
    let vectors = (joint.pitch * 4) as f64 / cpu.level().bytes() as f64;
    let stored = (grid.x.output * grid.elements()) as f64
        * if grid.output.packed {
            0.4 * grid.output.dtype.size() as f64 / cpu.level().bytes() as f64
        } else {
            0.3
        };
    let row_read = read * vectors + 1.5 + 0.6 * Joiner::moves(cpu.level(), grid, joint);
    row_read * rows_read(grid, batches)
        + (written * vectors + 1.0 + stored) * rows as f64
        + (50.0 + 100.0 * grid.advance() as f64) * batches as f64
}

/// The nanoseconds for a plane whose rows are not.
fn row_by_row(cpu: &Cpu, grid: &Grid, recipe: &Recipe, Pace { read, written }: Pace) -> f64 {
    // What a row costs however short it is.
    let row = if matches!(recipe.algorithm, Algorithm::Direct { .. }) { 24.0 } else { 36.0 };
    let row =
        row + if grid.x.stride > 1 { 12.0 * grid.x.stride.min(grid.x.taps) as f64 } else { 0.0 };
    let (read, written) = (read + gathering(grid, grid.x.stride), written + scattering(grid));
    let rows_read = rows_read(grid, grid.phases.count);
    let block = VECTORS * cpu.level().bytes() / 4;
    let vectors =
        VECTORS as f64 * (grid.x.output as f64 * grid.channels as f64 / block as f64).ceil();
    (read * rows_read + written * grid.y.output as f64) * vectors + row * rows_read
}
