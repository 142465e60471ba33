//! Conv2d layers. Every method keeps channels in the lanes of its vectors and works in `f32`; [`window`] and
//! [`sink`] deal with types, layouts and padding on the way in and out.

mod activation;
mod ahead;
mod blocks;
mod depthwise;
mod direct;
mod gemm;
mod moves;
mod paired;
mod sink;
mod softmax;
mod tiles;
mod weights;
mod window;
mod winograd;

use std::fmt;
use std::ops::Range;
use std::sync::Mutex;

use faltung_core::{LayerProblem, Real, Result};

use self::ahead::Ahead;
use self::blocks::{Block, Blocks, Queue};
use self::moves::Values;
use self::tiles::{Large, Small, Strided};
use crate::scratch::{Scratch, Space, allocate};
use crate::stop::Stop;
use crate::{Cpu, SimdLevel, cost, pool};

/// The estimates of the methods are in cycles, with two vector products in each.
const CYCLE_SECONDS: f64 = 0.3e-9;
/// How much of the second-level cache a block's input may take.
const BLOCK_BYTES: usize = 256 << 10;
/// Tensors up to this size together are expected in the last-level cache.
const CACHED_BYTES: usize = 16 << 20;

/// A way to compute a layer. A job is one part of the filters on one block of the output.
trait Method: fmt::Display + Send + Sync {
    /// The channels that a part reads beyond those of the part before it, and its filters.
    fn part(&self, setup: &Setup, part: usize) -> [Range<usize>; 2];

    /// # Safety
    /// The tensors are the problem's, the scratch is this thread's own, and no other thread has this job.
    unsafe fn compute(&self, setup: &Setup, job: &Job);
}

type Built = (Blocks, Box<dyn Method>);

/// What a method is built from, and the memory that it has reserved.
struct Setup {
    problem: LayerProblem,
    level: SimdLevel,
    /// The values in a vector.
    lanes: usize,
    threads: usize,
    space: Space,
}

struct Job {
    input: Values,
    output: Values,
    scratch: Scratch,
    block: Block,
    part: usize,
    /// Whether this thread's last job had the same block, so that the scratch still holds its input.
    repeats_block: bool,
    ahead: Ahead,
}

/// A layer prepared for one input shape, which runs any number of times and from any number of threads at once.
pub struct LayerPlan {
    setup: Setup,
    blocks: Blocks,
    method: Box<dyn Method>,
    /// What a job is expected to take, if the tensors are large enough to be worth fetching ahead.
    job_cycles: Option<f64>,
    large_scratch: Mutex<Vec<u8>>,
}

impl Cpu {
    /// Chooses a method for a layer and packs the weights for it, unless an earlier plan has.
    pub fn plan_layer(&self, problem: LayerProblem) -> Result<LayerPlan> {
        problem.require_unchanged()?;
        let (level, lanes) = (self.level(), self.level().bytes() / size_of::<f32>());
        // The thread count has no say in the method, and so none in the bits.
        type Build = fn(&mut Setup) -> Result<Built>;
        let methods: [(f64, Build); 6] = [
            (direct::cycles(&problem, lanes), direct::build),
            (paired::cycles(&problem, lanes), paired::build),
            (depthwise::cycles(&problem, lanes), depthwise::build),
            (winograd::cycles::<Small>(&problem, lanes), winograd::build::<Small>),
            (winograd::cycles::<Large>(&problem, lanes), winograd::build::<Large>),
            (winograd::cycles::<Strided>(&problem, lanes), winograd::build::<Strided>),
        ];
        let (cycles, build) =
            methods.into_iter().fold(methods[0], |a, b| if b.0 < a.0 { b } else { a });
        let threads = cost::threads_awake(self, cycles * CYCLE_SECONDS);
        let mut setup = Setup { problem, level, lanes, threads, space: Space::default() };
        let (blocks, method) = build(&mut setup)?;
        let tensors = [setup.problem.input_nchw(), setup.problem.output_nchw()];
        let values: usize = tensors.iter().map(|shape| shape.iter().product::<usize>()).sum();
        let job_cycles = (values * setup.problem.layer.real().size() > CACHED_BYTES)
            .then(|| cycles / blocks.jobs() as f64);
        Ok(LayerPlan { setup, blocks, method, job_cycles, large_scratch: Mutex::default() })
    }
}

impl LayerPlan {
    /// What it computes.
    pub const fn problem(&self) -> &LayerProblem {
        &self.setup.problem
    }

    fn ahead(&self, tensors: [Values; 2], job: usize) -> Ahead {
        let Some(cycles) = self.job_cycles.filter(|_| job < self.blocks.jobs()) else {
            return Ahead::default();
        };
        let block = self.blocks.block(job / self.blocks.parts);
        let ranges = self.method.part(&self.setup, job % self.blocks.parts);
        Ahead::new(&self.setup, tensors, &block, ranges, 0.8 * cycles)
    }

    /// Computes the layer on the bytes of contiguous tensors, which are aligned for their values.
    pub fn run(&self, input: &[u8], output: &mut [u8]) -> Result<()> {
        self.run_until(input, output, &|| false)
    }

    /// Like [`run`](Self::run), but the calling thread asks `stop` before each of its jobs.
    pub fn run_until(
        &self,
        input: &[u8],
        output: &mut [u8],
        stop: &(dyn Fn() -> bool + Sync),
    ) -> Result<()> {
        let (problem, stop) = (self.problem(), Stop::new(stop));
        problem.check_tensors(input, output)?;
        if output.is_empty() {
            return Ok(());
        }
        let (real, softmax) =
            (problem.layer.real(), problem.layer.options().activation.is_softmax());
        let len = output.len() / real.size();
        let input = Values::new(input.as_ptr().cast_mut(), real);
        let output = Values::new(output.as_mut_ptr(), real);
        // A softmax needs all its sums before any is rounded.
        let mut wide = allocate(if softmax && real != Real::F32 { 4 * len + 4 } else { 0 })?;
        let sums = if wide.is_empty() {
            output
        } else {
            Values::wide(bytemuck::pod_align_to_mut::<u8, f32>(&mut wide).1.as_mut_ptr())
        };

        let queue = Queue::new(self.blocks.jobs(), self.setup.threads);
        self.setup.space.provide(queue.seats(), &self.large_scratch, |scratch_of| {
            pool::share(queue.seats(), &|seat| {
                let (scratch, mut last) = (scratch_of(seat), None);
                queue.drain(seat, |index| {
                    if !stop.allows(seat) {
                        return;
                    }
                    let (number, part) = (index / self.blocks.parts, index % self.blocks.parts);
                    let repeats_block = last.replace(number) == Some(number);
                    let block = self.blocks.block(number);
                    let ahead = self.ahead([input, sums], index + 1);
                    let job =
                        Job { input, output: sums, scratch, block, part, repeats_block, ahead };
                    // SAFETY: the tensors are checked, each seat has its own scratch, and each job is claimed once.
                    unsafe { self.method.compute(&self.setup, &job) };
                });
            });
        })?;
        stop.outcome()?;
        if softmax {
            // SAFETY: both have the output's shape.
            unsafe { softmax::apply(&self.setup, sums, output) };
        }
        Ok(())
    }
}

impl fmt::Display for LayerPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.method, self.setup.level)
    }
}

impl fmt::Debug for LayerPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LayerPlan({self}, {:?})", self.blocks)
    }
}
