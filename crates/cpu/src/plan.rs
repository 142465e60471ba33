//! A recipe, ready to run.

use std::borrow::Cow;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, iter};

use faltung_core::{Algorithm, Arithmetic, Problem, Recipe, Result, View, ViewMut};

use crate::copy::Copier;
use crate::cost::Feed;
use crate::grid::{Arrays, Grid, Strip, Tile};
use crate::long_rows::{LongRows, Steps};
use crate::missing::Division;
use crate::rows::Joint;
use crate::scratch::{Scratch, Space};
use crate::stop::Stop;
use crate::tiling::{Tiling, Wishes};
use crate::{Cpu, SimdLevel, boxed, cost, fft, pool, sweep, vector};

/// An algorithm, prepared for one problem.
pub(crate) trait Worker: Send + Sync {
    /// Fills the tables in `scratch` that depend on the strip alone.
    ///
    /// # Safety
    /// `scratch` is this thread's own and as large as the worker reserved, and the strip is a tile's.
    unsafe fn prepare(&self, grid: &Grid, scratch: Scratch, strip: &Strip);

    /// Computes a tile.
    ///
    /// # Safety
    /// `scratch` is prepared for the tile's strip, `arrays` have the grid's layouts, and no other thread
    /// writes this tile.
    unsafe fn compute(&self, grid: &Grid, scratch: Scratch, arrays: Arrays, tile: &Tile);

    /// Computes a tile in several `planes`, of which the first is its own.
    ///
    /// # Safety
    /// As for [`compute`](Self::compute).
    unsafe fn compute_in(
        &self,
        grid: &Grid,
        scratch: Scratch,
        arrays: Arrays,
        tile: &Tile,
        planes: Planes,
    ) {
        for plane in planes {
            // SAFETY: the caller's promise.
            unsafe { self.compute(grid, scratch, arrays, &Tile { plane, ..tile.clone() }) };
        }
    }
}

/// The first planes of some groups.
pub(crate) type Planes = std::iter::StepBy<std::ops::Range<usize>>;

/// A worker and the tiles that it was made for.
pub(crate) type Built = (Tiling, Box<dyn Worker>);

/// What a worker is built from, and the memory that it has reserved.
pub(crate) struct Setup {
    pub grid: Grid,
    pub level: SimdLevel,
    pub space: Space,
    /// Whether to write the output past the cache.
    pub streams: bool,
    /// The threads that are worth using while they are awake, and those that are worth waking.
    pub threads: usize,
    pub woken: usize,
    /// What the work is expected to take one thread.
    seconds: f64,
    /// The rule for the writer, where missing pixels are interpolated.
    pub division: Option<Division>,
    /// How rows are joined, where that is quicker than taking them one by one.
    pub joint: Option<Joint>,
}

impl Setup {
    pub fn tiling(&self, wishes: Wishes) -> Tiling {
        Tiling::new(&self.grid, wishes, self.threads, self.seconds)
    }

    /// Bands of whole rows, for a method that takes them so.
    pub fn bands(&self, block_rows: usize) -> Tiling {
        let extra_rows = self.grid.y.taps as f64 * 0.6;
        self.tiling(Wishes { columns: None, block_rows, extra_rows, extra_columns: 0.0 })
    }
}

/// A worker with its tiles.
struct Strips {
    setup: Setup,
    tiling: Tiling,
    worker: Box<dyn Worker>,
}

enum Work {
    /// The output is empty.
    None,
    Strips(Box<Strips>),
    Transform(Box<dyn fft::Convolver>),
    LongRows(Box<LongRows>),
}

/// A problem with its recipe, which runs any number of times and from any number of threads at once.
pub struct Plan {
    problem: Problem,
    recipe: Recipe,
    work: Work,
    large_scratch: Mutex<Vec<u8>>,
}

impl Plan {
    pub(crate) fn new(cpu: &Cpu, problem: Problem, recipe: Recipe) -> Result<Self> {
        let (seconds, feed) = cost::alone(cpu, &problem, &recipe);
        let joint = if let Feed::Joined(joint) = feed { Some(joint) } else { None };
        let threads = cost::threads(cpu, seconds);
        let division = problem
            .interpolates()
            .then(|| problem.interpolation())
            .transpose()?
            .map(Division::from);
        let setup = |grid| Setup {
            division,
            joint,
            grid,
            level: cpu.level(),
            space: Space::default(),
            streams: cost::streams(&problem, &recipe, threads),
            threads: cost::threads_awake(cpu, seconds),
            woken: threads,
            seconds,
        };
        let work = match &recipe.algorithm {
            _ if problem.output().shape().is_empty() => Work::None,
            Algorithm::Fft { kernel } => {
                let whole = fft::seconds(&problem, &recipe, cpu.level());
                match Steps::best(cpu, &problem, &recipe, whole) {
                    Some(steps) => Work::LongRows(Box::new(LongRows::new(cpu, steps)?)),
                    None => Work::Transform(fft::build(
                        setup(Grid::new(&problem)),
                        &problem,
                        &recipe,
                        kernel,
                    )?),
                }
            }
            _ => {
                let grid = Grid::new(&problem);
                let mut setup =
                    setup(if let Feed::Uncopied(_) = feed { grid } else { grid.with_long_rows() });
                let recipe = oriented(&recipe, &setup.grid);
                let (tiling, worker) = match (&recipe.algorithm, feed) {
                    (Algorithm::Copy, _) => Copier::build(&mut setup),
                    (Algorithm::Box, _) => boxed::build(&mut setup, &problem, &recipe)?,
                    (_, Feed::Uncopied(kernel)) => kernel.build(&mut setup),
                    _ => sweep::build(&mut setup, &recipe),
                };
                Work::Strips(Box::new(Strips { setup, tiling, worker }))
            }
        };
        Ok(Self { problem, recipe, work, large_scratch: Mutex::default() })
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
        self.run_until(input, output, &|| false)
    }

    /// Like [`run`](Self::run), but the calling thread asks `stop` before each of its tiles. Once that returns
    /// true, the run ends with [`Error::Interrupted`](faltung_core::Error::Interrupted).
    pub fn run_until(
        &self,
        input: View,
        output: ViewMut,
        stop: &(dyn Fn() -> bool + Sync),
    ) -> Result<()> {
        let (input, output) = self.problem.bind(input, output)?;
        match &self.work {
            Work::LongRows(rows) => rows.run(input, output, stop),
            // SAFETY: `bind` has checked the layouts.
            _ => unsafe { self.run_bound(input, (input, output), stop) },
        }
    }

    /// Runs on a rearranged copy of `image`, whose ordinary level is the one that counts. Its planes and rows have
    /// become planes.
    pub(crate) fn run_on_part_of(
        &self,
        image: View,
        (input, output): (View, ViewMut),
        stop: &(dyn Fn() -> bool + Sync),
    ) -> Result<()> {
        // SAFETY: `bind` has checked the layouts.
        unsafe { self.run_bound(image, self.problem.bind(input, output)?, stop) }
    }

    /// # Safety
    /// The arrays have the layouts that the problem walks.
    #[inline]
    unsafe fn run_bound(
        &self,
        image: View,
        (input, mut output): (View, ViewMut),
        stop: &(dyn Fn() -> bool + Sync),
    ) -> Result<()> {
        let (stop, kept) = (Stop::new(stop), &self.large_scratch);
        let arrays = &Arrays { input: input.as_ptr(), output: output.as_mut_ptr() };
        // SAFETY: the caller's promise.
        unsafe {
            match &self.work {
                Work::None => {}
                Work::LongRows(_) => unreachable!("pieces are too many to be broken again"),
                Work::Transform(fft) => fft.run(arrays, image, kept, &stop)?,
                Work::Strips(strips) => strips.run(arrays, kept, &stop)?,
            }
        }
        stop.outcome()
    }
}

/// The batches of tiles that the caller has claimed, in the low half, and those that helpers have. Each claim takes
/// its cache line from another core, so nothing else lies there.
#[derive(Default)]
#[repr(align(128))]
struct Claims(AtomicU64);

impl Claims {
    /// Claims one after the other of so many `batches`. The caller starts at the first and helpers at the last, so
    /// that from one run to the next most rows stay in the same core's cache.
    fn of(&self, seat: usize, batches: usize) -> impl Iterator<Item = usize> {
        let mut claimed = 0;
        iter::from_fn(move || {
            let own = if seat == 0 { 1 } else { 1 << 32 };
            let both = (claimed < batches).then(|| self.0.fetch_add(own, Ordering::Relaxed))?;
            let (by_caller, by_helpers) = (both as u32 as usize, (both >> 32) as usize);
            claimed = by_caller + by_helpers + 1;
            (claimed <= batches)
                .then(|| if seat == 0 { by_caller } else { batches - 1 - by_helpers })
        })
    }
}

impl Strips {
    /// # Safety
    /// The arrays have the grid's layouts.
    unsafe fn run(&self, arrays: &Arrays, kept: &Mutex<Vec<u8>>, stop: &Stop) -> Result<()> {
        let (Setup { space, threads, woken, .. }, count) = (&self.setup, self.tiling.count);
        let (seats, claims, arrays) = (count.min(*threads), &Claims::default(), *arrays);
        space.provide(seats, kept, |scratch_of| {
            pool::share_in_series(*woken, seats, &move |seat| {
                let Self { setup: Setup { grid, .. }, tiling, worker } = self;
                let (scratch, mut prepared, batch) =
                    (scratch_of(seat), Strip::default(), tiling.batch);
                let claims = claims.of(seat, count.div_ceil(batch));
                let tiles = claims.flat_map(|claim| claim * batch..count.min((claim + 1) * batch));
                for index in tiles.take_while(|_| stop.allows(seat)) {
                    let (tile, planes) = tiling.tile(grid, index);
                    if tile.rows.is_empty() {
                        continue;
                    }
                    // SAFETY: each seat has its own scratch, each tile is claimed once, and the rest
                    // is the caller's promise.
                    unsafe {
                        if prepared != tile.strip {
                            prepared = tile.strip.clone();
                            worker.prepare(grid, scratch, &prepared);
                        }
                        worker.compute_in(grid, scratch, arrays, &tile, planes);
                    }
                }
                vector::finish_streams();
            });
        })
    }
}

/// The recipe with its taps along the grid's axes, in the form that runs.
pub(crate) fn oriented<'a>(recipe: &'a Recipe, grid: &Grid) -> Cow<'a, Recipe> {
    let Grid { y, x, .. } = grid;
    let algorithm = match &recipe.algorithm {
        Algorithm::Direct { taps } if grid.transposed => {
            let (rows, columns) = (y.taps, x.taps);
            Algorithm::Direct {
                taps: (0..taps.len()).map(|i| taps[i % columns * rows + i / columns]).collect(),
            }
        }
        Algorithm::Separable { column, row } if grid.transposed => {
            Algorithm::Separable { column: row.clone(), row: column.clone() }
        }
        // The box method sums every column between the first and the last that it reads.
        Algorithm::Box if x.dilation > x.output.max(64) || x.stride > 16 * x.taps => {
            let (weight, scale) =
                if recipe.exact { (1.0, recipe.scale) } else { (recipe.scale, 1.0) };
            let algorithm =
                Algorithm::Separable { column: vec![1.0; y.taps], row: vec![weight; x.taps] };
            return Cow::Owned(Recipe {
                algorithm,
                scale,
                arithmetic: Arithmetic::F64,
                exact: recipe.exact,
                estimates: Vec::new(),
            });
        }
        _ => return Cow::Borrowed(recipe),
    };
    Cow::Owned(Recipe { algorithm, estimates: Vec::new(), ..*recipe })
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut plan = f.debug_struct("Plan");
        plan.field("problem", &self.problem).field("recipe", &self.recipe);
        match &self.work {
            Work::None => plan.finish(),
            Work::Strips(strips) => plan.field("tiling", &strips.tiling).finish(),
            Work::Transform(fft) => plan.field("tiling", fft).finish(),
            Work::LongRows(rows) => plan.field("steps", rows).finish(),
        }
    }
}
