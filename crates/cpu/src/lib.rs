//! Runs filters on the CPU, with the widest SIMD instructions that it has and on all of its cores.
//!
//! ```
//! use faltung_core::{Filter, Problem, Shape, View, ViewMut};
//! use faltung_cpu::Cpu;
//!
//! let (image, mut blurred) = ([9_u8; 64], [0_u8; 64]);
//! let input = View::new(&image, Shape::new(8, 8))?;
//! let problem = Problem::new(&Filter::gaussian(2.0)?, input.layout(), input.layout())?;
//! Cpu::new().plan(problem)?.run(input, ViewMut::new(&mut blurred, Shape::new(8, 8))?)?;
//! assert_eq!(blurred, image);
//! # Ok::<(), faltung_core::Error>(())
//! ```

mod boxed;
mod convert;
mod copy;
mod cores;
mod cost;
mod fft;
mod grid;
mod layer;
mod level;
mod long_rows;
mod missing;
mod plan;
mod pool;
mod rows;
mod scratch;
mod stop;
mod sweep;
mod tiling;
mod uncopied;
mod vector;

use faltung_core::{Problem, Result, planner};

pub use layer::LayerPlan;
pub use level::SimdLevel;
pub use plan::Plan;

/// The processor as a device: which instructions and how many threads its plans use.
#[derive(Debug, Clone)]
pub struct Cpu {
    level: SimdLevel,
    threads: usize,
}

impl Cpu {
    /// The best SIMD level, on all cores.
    pub fn new() -> Self {
        Self { level: SimdLevel::best(), threads: pool::cores() }
    }

    /// Uses at most this many threads, the caller's included; 0 stands for one on each core. The count
    /// changes no bit of any result.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        let threads = if threads == 0 { pool::cores() } else { threads.min(pool::MAX_THREADS) };
        Self { threads, ..self }
    }

    /// Uses one of [`SimdLevel::available`].
    #[must_use]
    pub fn with_level(self, level: SimdLevel) -> Self {
        Self { level, ..self }
    }

    /// The most threads that a run uses. Small jobs use fewer.
    pub const fn threads(&self) -> usize {
        self.threads
    }

    /// The instructions that plans use.
    pub const fn level(&self) -> SimdLevel {
        self.level
    }

    /// Chooses a recipe for `problem` and prepares it to run.
    pub fn plan(&self, problem: Problem) -> Result<Plan> {
        let recipe = planner::plan(&problem, self)?;
        Plan::new(self, problem, recipe)
    }
}

impl Default for Cpu {
    fn default() -> Self {
        Self::new()
    }
}
