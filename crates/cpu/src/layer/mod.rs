//! Conv2d layers. Every method keeps channels in the lanes of its vectors and works in `f32`; [`window`] and
//! [`sink`] deal with types, layouts and padding on the way in and out.

mod activation;
mod blocks;
mod depthwise;
mod direct;
mod gemm;
mod moves;
mod sink;
mod softmax;
mod weights;
mod window;
mod winograd;

use std::fmt;
use std::sync::Mutex;

use faltung_core::{LayerProblem, Real, Result};

use self::blocks::{Block, Blocks, Queue};
use self::moves::Values;
use crate::scratch::{Scratch, Space, allocate};
use crate::{Cpu, SimdLevel, cost, pool};

/// The estimates of the methods are in cycles, with two vector products in each.
const CYCLE_SECONDS: f64 = 0.3e-9;
/// How much of the second-level cache a block's input may take.
const BLOCK_BYTES: usize = 256 << 10;

/// A way to compute a layer. A job is one part of the filters on one block of the output.
trait Method: fmt::Display + Send + Sync {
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
}

/// A layer prepared for one input shape, which runs any number of times and from any number of threads at once.
pub struct LayerPlan {
    setup: Setup,
    blocks: Blocks,
    method: Box<dyn Method>,
    large_scratch: Mutex<Vec<u8>>,
}

impl Cpu {
    /// Chooses a method for a layer and packs the weights for it, unless an earlier plan has.
    pub fn plan_layer(&self, problem: LayerProblem) -> Result<LayerPlan> {
        let (level, lanes) = (self.level(), self.level().bytes() / size_of::<f32>());
        // The thread count has no say in the method, and so none in the bits.
        type Build = fn(&mut Setup) -> Result<Built>;
        let methods: [(f64, Build); 4] = [
            (direct::cycles(&problem, lanes), direct::build),
            (depthwise::cycles(&problem, lanes), depthwise::build),
            (winograd::cycles(&problem, lanes, 2), winograd::build::<2>),
            (winograd::cycles(&problem, lanes, 4), winograd::build::<4>),
        ];
        let (cycles, build) =
            methods.into_iter().fold(methods[0], |a, b| if b.0 < a.0 { b } else { a });
        let threads = cost::threads_awake(self, cycles * CYCLE_SECONDS);
        let mut setup = Setup { problem, level, lanes, threads, space: Space::default() };
        let (blocks, method) = build(&mut setup)?;
        Ok(LayerPlan { setup, blocks, method, large_scratch: Mutex::default() })
    }
}

impl LayerPlan {
    /// What it computes.
    pub const fn problem(&self) -> &LayerProblem {
        &self.setup.problem
    }

    /// Computes the layer on the bytes of contiguous tensors, which are aligned for their values.
    pub fn run(&self, input: &[u8], output: &mut [u8]) -> Result<()> {
        let problem = self.problem();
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
                    let (number, part) = (index / self.blocks.parts, index % self.blocks.parts);
                    let repeats_block = last.replace(number) == Some(number);
                    let block = self.blocks.block(number);
                    let job = Job { input, output: sums, scratch, block, part, repeats_block };
                    // SAFETY: the tensors are checked, each seat has its own scratch, and each job is claimed once.
                    unsafe { self.method.compute(&self.setup, &job) };
                });
            });
        })?;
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
