//! Estimates of running time, for the planner and for deciding how many threads to wake.

use faltung_core::planner::Costs;
use faltung_core::{Algorithm, Arithmetic, Problem, Recipe};

use crate::{Cpu, fft};

const CYCLE: f64 = 1.0 / 3.0e9;
/// The work that repays one more thread.
const SECONDS_PER_THREAD: f64 = 20e-6;
/// Bytes read and written by one core in a cycle.
const CORE_BANDWIDTH: f64 = 12.0;
/// The cores that it takes to saturate the memory.
const MEMORY_CORES: f64 = 6.0;

impl Costs for Cpu {
    /// The thread count scales every candidate by the same law, which keeps their order.
    fn seconds(&self, problem: &Problem, candidate: &Recipe) -> f64 {
        let (compute, memory) = one_core(self, problem, candidate);
        let threads = self.threads() as f64;
        let alone = compute + memory;
        let shared = compute / threads + memory / threads.min(MEMORY_CORES);
        1e-6 + alone.min(shared + SECONDS_PER_THREAD)
    }

    fn counts_missing(&self) -> bool {
        false
    }
}

/// How many threads a recipe is worth.
pub(crate) fn threads(cpu: &Cpu, problem: &Problem, recipe: &Recipe) -> usize {
    let (compute, memory) = one_core(cpu, problem, recipe);
    (((compute + memory) / SECONDS_PER_THREAD) as usize).clamp(1, cpu.threads())
}

/// Whether to write past the cache. That saves fetching the output's lines, but takes a pass of its own, so
/// it pays only where memory sets the pace and the output would not stay in the cache anyway.
pub(crate) fn streams(problem: &Problem, recipe: &Recipe, threads: usize) -> bool {
    let bytes = problem.output().shape().len() * problem.output().dtype().size();
    match recipe.algorithm {
        Algorithm::Copy => bytes >= 2 << 20,
        _ => bytes >= 24 << 20 && threads as f64 >= MEMORY_CORES,
    }
}

/// The seconds that one core spends computing, and moving the arrays, which is the same for every recipe.
fn one_core(cpu: &Cpu, problem: &Problem, recipe: &Recipe) -> (f64, f64) {
    let (y, x, shape) = (problem.y(), problem.x(), problem.output().shape());
    let used = |taps: &[f64]| taps.iter().filter(|&&tap| tap != 0.0).count() as f64;
    let (rows, advance) = (y.output as f64, y.stride.min(y.taps) as f64);
    let rows_read = rows * advance + (y.taps - 1) as f64;
    // Cycles for a column of vectors.
    let cycles = match &recipe.algorithm {
        Algorithm::Copy => 0.0,
        // A transform has a model of its own, below.
        Algorithm::Fft { .. } => 0.0,
        Algorithm::LowRank { .. } | Algorithm::SeparableFft { .. } => f64::INFINITY,
        Algorithm::Direct { taps } => 2.0 * rows_read + rows * (1.0 + 0.56 * used(taps)),
        Algorithm::Separable { column, row } => {
            rows_read * (3.0 + 0.75 * used(row)) + rows * (1.0 + 0.56 * used(column))
        }
        Algorithm::Box => {
            let across = (x.taps as f64).min(3.0 * (x.taps as f64).ln() + 2.0);
            let width = x.stride as f64 + x.reach() as f64 / x.output.max(1) as f64;
            width * (4.0 * rows_read + rows * (3.0 + 0.75 * across))
        }
    };
    let lanes = cpu.level().bytes() / if recipe.arithmetic == Arithmetic::F64 { 8 } else { 4 };
    let columns = (shape.width as f64 * shape.channels as f64 / lanes as f64).ceil();
    let bytes = shape.len() as f64
        * (problem.input().dtype().size() + problem.output().dtype().size()) as f64;
    let memory = bytes / CORE_BANDWIDTH * CYCLE;
    let compute = match recipe.algorithm {
        Algorithm::Fft { .. } => (fft::seconds(problem, recipe, cpu.level()) - memory).max(0.0),
        _ => cycles * columns * shape.planes as f64 * CYCLE,
    };
    (compute, memory)
}
