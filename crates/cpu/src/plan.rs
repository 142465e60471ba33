//! A recipe, ready to run.

use std::fmt;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use faltung_core::{Algorithm, Arithmetic, Problem, Recipe, Result, View, ViewMut};

use crate::copy::Copier;
use crate::grid::{Arrays, Grid, Tile};
use crate::scratch::{Scratch, Space};
use crate::sweep::Sweep;
use crate::tiling::{Tiling, Wishes};
use crate::{Cpu, SimdLevel, boxed, cost, pool};

/// An algorithm, prepared for one problem.
pub(crate) trait Worker: Send + Sync {
    /// Fills the tables in `scratch` that depend on a tile's columns alone.
    ///
    /// # Safety
    /// `scratch` is this thread's own and as large as the worker reserved, and `columns` are a tile's.
    unsafe fn prepare(&self, grid: &Grid, scratch: Scratch, columns: Range<usize>);

    /// Computes a tile.
    ///
    /// # Safety
    /// `scratch` is prepared for the tile's columns, `arrays` have the grid's layouts, and no other thread
    /// writes this tile.
    unsafe fn compute(&self, grid: &Grid, scratch: Scratch, arrays: Arrays, tile: &Tile);
}

/// What a worker is built from, and what it leaves behind: its tiling and its memory.
pub(crate) struct Setup {
    pub grid: Grid,
    pub level: SimdLevel,
    pub space: Space,
    threads: usize,
}

impl Setup {
    pub fn tiling(&self, wishes: Wishes) -> Tiling {
        Tiling::new(&self.grid, wishes, self.threads)
    }
}

/// A problem with its recipe, which runs any number of times and from any number of threads at once.
pub struct Plan {
    problem: Problem,
    recipe: Recipe,
    /// `None` where the output is empty.
    work: Option<(Setup, Tiling, Box<dyn Worker>)>,
    large_scratch: Mutex<Vec<u8>>,
}

impl Plan {
    pub(crate) fn new(cpu: &Cpu, problem: Problem, recipe: Recipe) -> Self {
        let work = (!problem.output().shape().is_empty()).then(|| {
            let mut setup = Setup {
                grid: Grid::new(&problem),
                level: cpu.level(),
                space: Space::default(),
                threads: cost::threads(cpu, &problem, &recipe),
            };
            let (tiling, worker) = match (&recipe.algorithm, recipe.arithmetic) {
                (Algorithm::Copy, _) => Copier::build(&mut setup),
                (Algorithm::Box, _) => boxed::build(&mut setup, &problem, &recipe),
                (_, Arithmetic::F64) => Sweep::<f64>::build(&mut setup, &recipe),
                (_, _) => Sweep::<f32>::build(&mut setup, &recipe),
            };
            (setup, tiling, worker)
        });
        Self { problem, recipe, work, large_scratch: Mutex::default() }
    }

    /// What it computes.
    pub const fn problem(&self) -> &Problem {
        &self.problem
    }

    /// How it computes it.
    pub const fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    /// Filters `input` into `output`, which have the layouts that the problem was made from. Only a
    /// thread's first run allocates; if that fails, nothing has been written.
    pub fn run(&self, input: View, output: ViewMut) -> Result<()> {
        let (input, mut output) = self.problem.bind(input, output)?;
        let Some((Setup { grid, space, threads, .. }, tiling, worker)) = &self.work else {
            return Ok(());
        };
        let arrays = &Arrays { input: input.as_ptr(), output: output.as_mut_ptr() };
        let seats = tiling.count.min(*threads);
        // Many small tiles are claimed several at a time.
        let batch = (tiling.count / (32 * seats)).max(1);
        let next = AtomicUsize::new(0);
        space.provide(seats, &self.large_scratch, |scratch_of| {
            pool::share(seats, &|seat| {
                let (scratch, mut prepared) = (scratch_of(seat), 0..0);
                let claims = std::iter::repeat_with(|| next.fetch_add(batch, Ordering::Relaxed));
                let indices = claims.flat_map(|first| first..first + batch);
                for index in indices.take_while(|&index| index < tiling.count) {
                    let tile = tiling.tile(grid, index);
                    if tile.rows.is_empty() {
                        continue;
                    }
                    // SAFETY: each seat has its own scratch, each tile is claimed once, and `bind` has
                    // checked the layouts.
                    unsafe {
                        if prepared != tile.columns {
                            prepared = tile.columns.clone();
                            worker.prepare(grid, scratch, prepared.clone());
                        }
                        worker.compute(grid, scratch, *arrays, &tile);
                    }
                }
            });
        })
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut plan = f.debug_struct("Plan");
        plan.field("problem", &self.problem).field("recipe", &self.recipe);
        plan.field("tiling", &self.work.as_ref().map(|(_, tiling, _)| tiling)).finish()
    }
}
