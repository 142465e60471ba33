//! The FFT method: overlap-save on tiles that are read, transformed, multiplied, transformed back and written in
//! one go. A thread has a small tile to itself; a large one is the work of all.

mod butterfly;
mod footprint;
mod lines;
mod model;
mod ordinary;
mod pipeline;
mod product;
mod rounds;
mod schedule;
mod shape;
mod spectrum;
mod stages;
mod team;
mod transform;

use std::sync::{Arc, Mutex, OnceLock};
use std::{fmt, mem};

use faltung_core::spectral::{self, Guard};
use faltung_core::{Arithmetic, Element, Error, Kernel, Problem, Recipe, Result, View};
use fearless_simd::SimdFloatElement;

use self::ordinary::Ordinary;
use self::pipeline::Pipeline;
use self::rounds::{Outcome, Place, Task};
use self::schedule::Schedule;
use self::shape::Choice;
use self::spectrum::Spectrum;
use self::team::{Shared, Team};
use crate::SimdLevel;
use crate::grid::{Arrays, Grid, Strip, Tile};
use crate::plan::Setup;
use crate::scratch::{Buffer, Scratch, Space};
use crate::stop::Stop;

/// Up to this many channels stay interleaved in a tile. More than that are taken one at a time.
const MAX_CHANNELS: usize = 8;
type PerChannel<T> = [T; MAX_CHANNELS];

/// An output this large is written past the cache. A tile's rows are too short for the hardware to fetch them in time.
const STREAMED_BYTES: usize = 2 << 20;

/// A type that transforms compute in.
trait Real: Element + SimdFloatElement + 'static {
    const MAX: Self;
    /// Adding and subtracting this rounds to a whole number.
    const ROUNDER: Self;
    /// A tile whose peak is within this factor of 1 can neither overflow nor vanish. The square of the factor
    /// brings any other peak that close.
    const MODERATE: f64;
}

impl Real for f32 {
    const MAX: Self = Self::MAX;
    const ROUNDER: Self = 1.5 * (1 << 23) as Self;
    const MODERATE: f64 = (1_u64 << 56) as f64;
}

impl Real for f64 {
    const MAX: Self = Self::MAX;
    const ROUNDER: Self = 1.5 * (1_u64 << 52) as Self;
    const MODERATE: f64 = Self::from_bits((1023 + 500) << 52);
}

/// The seconds that one core would take: infinitely many if no tile fits the bound on memory.
pub(crate) fn seconds(problem: &Problem, recipe: &Recipe, level: SimdLevel) -> f64 {
    if problem.output().shape().is_empty() {
        return 0.0;
    }
    Choice::best(problem, recipe, level).map_or(f64::INFINITY, |choice| choice.seconds)
}

/// A transform of either type, ready to run.
pub(crate) trait Convolver: fmt::Debug + Send + Sync {
    /// Computes the whole output, by the ordinary level of `image`. `kept` is as for [`Space::provide`].
    ///
    /// # Safety
    /// The arrays have the problem's layouts.
    unsafe fn run(
        &self,
        arrays: &Arrays,
        image: View,
        kept: &Mutex<Vec<u8>>,
        stop: &Stop,
    ) -> Result<()>;
}

pub(crate) fn build(
    setup: Setup,
    problem: &Problem,
    recipe: &Recipe,
    kernel: &Kernel,
) -> Result<Box<dyn Convolver>> {
    Ok(match recipe.arithmetic {
        Arithmetic::F64 => Box::new(Fft::<f64>::new(setup, problem, recipe, kernel)?),
        Arithmetic::F32 | Arithmetic::I32 => {
            Box::new(Fft::<f32>::new(setup, problem, recipe, kernel)?)
        }
    })
}

/// Takes a tile in one round of `f64` where `f32` would need several. Most images never need its spectrum.
struct Retry {
    pipeline: Pipeline<f64>,
    spectrum: OnceLock<Result<Arc<Spectrum>>>,
}

struct Fft<T> {
    /// The problem as a tile sees it: its own channels alone, and its own phase's columns of the output.
    grid: Grid,
    /// The bytes from one of the output's columns to the next.
    output_column: isize,
    /// The tiles that a pixel's channels are divided among.
    layers: usize,
    choice: Choice,
    schedule: Schedule,
    woken: usize,
    kernel: Kernel,
    pipeline: Pipeline<T>,
    spectrum: Arc<Spectrum>,
    retry: Option<Retry>,
    space: Space,
    /// Nested memory for each thread, and for each tile in progress.
    seats: Buffer,
    slots: Buffer,
}

impl<T: Real> Fft<T> {
    fn new(mut setup: Setup, problem: &Problem, recipe: &Recipe, kernel: &Kernel) -> Result<Self> {
        let choice = Choice::best(problem, recipe, setup.level)
            .ok_or_else(|| Error::OutOfMemory("no tile for this kernel is small enough".into()))?;
        let (Choice { shape, y, x, .. }, grid) = (choice, &mut setup.grid);
        let (layers, output_column) = (grid.channels / shape.channels, grid.output.column);
        grid.channels = shape.channels;
        grid.input.packed &= layers == 1;
        grid.output.packed &= layers == 1 && x.phases == 1;
        grid.output.column *= x.phases as isize;

        setup.streams = problem.output().shape().len() * grid.output.dtype.size() >= STREAMED_BYTES;

        let guard = Guard::new(problem, recipe, kernel, 1);
        let (pipeline, mut slot) = Pipeline::<T>::new(&mut setup, &choice, recipe, kernel, guard);
        let retry = choice.retries.then(|| {
            let guard =
                Guard { tame: true, rounding: spectral::rounding(Arithmetic::F64), ..guard };
            let (pipeline, wider) = Pipeline::new(&mut setup, &choice, recipe, kernel, guard);
            // A tile is in one pipeline at a time.
            slot = std::cmp::max_by_key(slot, wider, |space| space.bytes());
            Retry { pipeline, spectrum: OnceLock::new() }
        });

        let (seat, mut space) = (mem::take(&mut setup.space), Space::default());
        let threads = setup.threads.min(choice.room / 16 / seat.bytes()).max(1);
        let tiles = setup.grid.planes * layers * y.count() * x.count();
        let slots = choice.room.saturating_sub(threads * seat.bytes()) / slot.bytes();
        let schedule = Schedule::new(tiles, pipeline.transform.bytes, threads, slots);
        let team = Schedule::team(pipeline.transform.bytes / shape.channels, threads);
        // SAFETY: it is given no tile.
        let spectrum = unsafe { Spectrum::of::<T>(kernel, setup.level, shape, team, None) }?;
        Ok(Self {
            seats: space.nest(seat, schedule.seats()),
            slots: space.nest(slot, schedule.slots()),
            spectrum,
            grid: setup.grid,
            output_column,
            layers,
            choice,
            schedule,
            woken: setup.woken,
            kernel: kernel.clone(),
            pipeline,
            retry,
            space,
        })
    }

    /// Where a tile is, unless it is empty. Neighbouring indices go through the channels, which read the same memory,
    /// and then down, so that no two threads write the ends of the same rows at once.
    fn place(
        &self,
        arrays: Arrays,
        scratch: Scratch,
        team: Team,
        index: usize,
    ) -> Option<Place<'_>> {
        let (Choice { y, x, .. }, grid) = (self.choice, &self.grid);
        let (index, channel) = (index / self.layers, index % self.layers);
        let (index, (phase, rows)) = (index / y.count(), y.tile(index % y.count()));
        let (plane, (column_phase, columns)) = (index / x.count(), x.tile(index % x.count()));
        let shift =
            channel as isize * grid.output.channel + column_phase as isize * self.output_column;
        (!rows.is_empty() && !columns.is_empty()).then(|| Place {
            grid,
            y,
            x,
            arrays: Arrays {
                input: arrays.input.wrapping_offset(channel as isize * grid.input.channel),
                output: arrays.output.wrapping_offset(shift),
            },
            position: grid.x.position(column_phase + columns.start * x.phases, 0),
            tile: Tile { plane, phase, rows, strip: Strip { columns, planes: 1 } },
            channel,
            team,
            seats: (scratch, self.seats),
            slot: scratch.nested(self.slots, team.number),
        })
    }

    /// # Safety
    /// As for [`Task::compute`].
    unsafe fn compute(&self, place: &Place, ordinary: &mut Ordinary) {
        let task = Task { place, pipeline: &self.pipeline, spectrum: &self.spectrum };
        let wider = self.retry.as_ref().map(|retry| &retry.pipeline.guard);
        // SAFETY: the caller's promise. Between tasks the slot is free, and has room for a tile of `f64`.
        unsafe {
            let (Outcome::Declined, Some(Retry { pipeline, spectrum })) =
                (task.compute(ordinary, wider), &self.retry)
            else {
                return;
            };
            let spectrum = spectrum.get_or_init(|| {
                let tile = Some(Shared(place.slot.table(pipeline.points)));
                Spectrum::of::<f64>(
                    &self.kernel,
                    pipeline.level,
                    self.choice.shape,
                    place.team,
                    tile,
                )
            });
            match spectrum {
                Ok(spectrum) => Task { place, pipeline, spectrum }.compute(ordinary, None),
                Err(_) => task.compute(ordinary, None),
            };
        }
    }
}

impl<T: Real> Convolver for Fft<T> {
    unsafe fn run(
        &self,
        arrays: &Arrays,
        image: View,
        kept: &Mutex<Vec<u8>>,
        stop: &Stop,
    ) -> Result<()> {
        let strip = Strip { columns: 0..self.choice.x.step, planes: 1 };
        let writers =
            [Some(&self.pipeline.writer), self.retry.as_ref().map(|retry| &retry.pipeline.writer)];
        // SAFETY: the caller's promise; the schedule gives each tile to one team, whose seats are its own.
        self.space.provide(1, kept, |scratch_of| unsafe {
            let scratch = &scratch_of(0);
            for seat in (0..self.seats.rows).map(|seat| scratch.nested(self.seats, seat)) {
                writers
                    .iter()
                    .flatten()
                    .for_each(|writer| writer.prepare(&self.grid, seat, &strip));
            }
            self.schedule.run(self.woken, &|team, tiles| {
                let ordinary = &mut Ordinary::new(image, self.grid.planes);
                let tiles = tiles.take_while(|_| stop.allows(team.number));
                let places = tiles.filter_map(|index| self.place(*arrays, *scratch, team, index));
                places.for_each(|place| self.compute(&place, ordinary));
            });
        })
    }
}

impl<T> fmt::Debug for Fft<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fft").field(&self.choice.shape).field(&self.schedule).finish()
    }
}
