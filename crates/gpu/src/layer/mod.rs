//! Conv2d layers: their schedule, their packed weights and their plans.

mod model;
pub(crate) mod schedule;
mod tiles;
mod weights;

use std::fmt;
use std::sync::Arc;

use faltung_core::{Format, LayerProblem, Result, require};

use crate::constants::Contents;
use crate::driver::{self, Constants, Function};
use crate::kernels::layer::{LayerArgs, LayerKernel, TensorArgs};
use crate::kernels::{CHUNK, Spec};
use crate::memory::Allocation;
use crate::{DeviceView, DeviceViewMut, Gpu};
use schedule::{Launch, Scheduler, main_launch, reshaped, samples_a_launch};
pub(crate) use weights::Packing;

/// A layer on inputs of one shape, compiled for one GPU, with its weights there.
#[derive(Debug)]
pub struct LayerPlan {
    gpu: Gpu,
    problem: LayerProblem,
    program: Program,
}

#[derive(Debug)]
struct Program {
    /// The layer as the kernels see it.
    problem: LayerProblem,
    /// The samples that the launches take at a time.
    batch: usize,
    launches: Vec<(Launch, Arc<Function>)>,
    constants: Arc<Constants>,
    bias_bytes: usize,
}

impl Program {
    fn new(
        gpu: &Gpu,
        problem: &LayerProblem,
        aligned: bool,
        choose: impl FnOnce(Vec<Vec<Launch>>) -> Vec<Launch>,
    ) -> Result<Self> {
        let (target, batch) = (&gpu.target(), samples_a_launch(problem)?);
        let problem = reshaped(problem);
        let launches =
            choose(Scheduler { target, problem: &problem, batch, aligned }.candidates()?);
        let packing = Packing::new(&problem.layer, &main_launch(&launches).kernel);
        let compile = |launch: Launch| {
            gpu.device
                .kernel(&Spec::Layer(launch.kernel.clone()))
                .map(|function| (launch, function))
        };
        Ok(Self {
            problem,
            batch,
            launches: launches.into_iter().map(compile).collect::<Result<_>>()?,
            bias_bytes: packing.bias_bytes(),
            constants: gpu.device.constants(&Contents::Layer(packing))?,
        })
    }

    /// # Safety
    /// The addresses hold the problem's tensors, which do not overlap and are as aligned as this was made for.
    unsafe fn queue(&self, gpu: &Gpu, addresses: [u64; 2]) -> Result<()> {
        let problem = &self.problem;
        let (layer, options) = (&problem.layer, problem.layer.options());
        let strides = [problem.input_nchw(), problem.output_nchw()]
            .map(|shape| options.format.strides(shape));
        for first in (0..problem.batch).step_by(self.batch) {
            let batch = self.batch.min(problem.batch - first);
            let [mut input, output] = [0, 1].map(|i| TensorArgs {
                address: addresses[i] + (first * strides[i][0] * layer.real().size()) as u64,
                strides: strides[i].map(|stride| stride as i32),
            });
            let (outputs, mut scratch) = (batch * strides[1][0], [const { None }; 3]);
            for (i, (launch, function)) in self.launches.iter().enumerate() {
                let mut result = output;
                let mut bytes = 4 * launch.grid[2] * outputs;
                if matches!(launch.kernel, LayerKernel::Transpose(_)) {
                    result.strides = Format::Nhwc.strides(problem.input_nchw()).map(|n| n as i32);
                    bytes = batch * strides[0][0] * layer.real().size();
                }
                if i + 1 < self.launches.len() {
                    result.address = scratch[i].insert(Allocation::new(gpu, bytes)?).address;
                }
                let args = LayerArgs {
                    input: std::mem::replace(&mut input, result),
                    output: result,
                    bias: self.constants.address,
                    weights: self.constants.address + self.bias_bytes as u64,
                    y: problem.y.into(),
                    x: problem.x.into(),
                    batch: batch as i32,
                    filters: problem.filters as i32,
                    depth: layer.weight_shape()[1] as i32,
                    group_filters: (problem.filters / options.groups) as i32,
                    outputs: outputs as i32,
                    blocks: launch.grid[0] as i32,
                    stages: launch.stages[0] as i32,
                    block_stages: launch.stages[1] as i32,
                };
                let (threads, shared_bytes) =
                    (launch.kernel.threads() as u32, launch.shared_bytes as u32);
                let launch = driver::Launch {
                    grid: launch.grid.map(|blocks| blocks as u32),
                    threads,
                    shared_bytes,
                };
                // SAFETY: a kernel touches only its two tensors and the constants, and scratch is freed in stream order.
                unsafe {
                    gpu.device.driver.launch(
                        &**function,
                        launch,
                        &[bytemuck::bytes_of(&args)],
                        gpu.stream,
                    )
                }?;
            }
        }
        Ok(())
    }
}

fn fastest(mut candidates: Vec<Vec<Launch>>) -> Vec<Launch> {
    candidates.swap_remove(0)
}

impl Gpu {
    /// Chooses and compiles a layer's kernels and packs its weights, unless the device already has them.
    pub fn plan_layer(&self, problem: LayerProblem) -> Result<LayerPlan> {
        problem.require_unchanged()?;
        self.plan_layer_by(problem, fastest)
    }

    pub(crate) fn plan_layer_by(
        &self,
        problem: LayerProblem,
        choose: impl FnOnce(Vec<Vec<Launch>>) -> Vec<Launch>,
    ) -> Result<LayerPlan> {
        Ok(LayerPlan {
            gpu: self.clone(),
            program: Program::new(self, &problem, true, choose)?,
            problem,
        })
    }
}

impl LayerPlan {
    /// What was planned for.
    pub const fn problem(&self) -> &LayerProblem {
        &self.problem
    }

    /// The names of the kernels that a run launches.
    pub fn kernels(&self) -> impl Iterator<Item = &'static str> {
        self.program.launches.iter().map(|(launch, _)| launch.kernel.name())
    }

    /// Queues the layer on contiguous tensors in device memory, and returns without waiting. Only the arrays' sizes
    /// in bytes count, not their shapes.
    pub fn run_on_device(&self, input: DeviceView<'_>, output: DeviceViewMut<'_>) -> Result<()> {
        let (gpu, problem, DeviceViewMut(output)) = (&self.gpu, &self.problem, output);
        problem.check_sizes([input, output].map(|array| array.layout.bytes()))?;
        for array in [input, output] {
            array.require_usable_on(gpu)?;
            let whole = array.layout.extent() == (0..array.layout.shape().len() as isize);
            let aligned = array.address.is_multiple_of(problem.layer.real().size() as u64);
            require!(whole && aligned, "a layer's tensors must be contiguous and aligned");
        }
        require!(
            !input.layout.may_overlap(input.address, &output.layout, output.address),
            "a layer's output must not overlap its input"
        );
        let addresses = [input.address, output.address];
        // SAFETY: the tensors were checked above.
        unsafe {
            if (addresses[0] | addresses[1]).is_multiple_of(CHUNK as u64) {
                return self.program.queue(gpu, addresses);
            }
            Program::new(gpu, problem, false, fastest)?.queue(gpu, addresses)
        }
    }

    /// Applies the layer to the bytes of contiguous host tensors, and returns when the output is complete.
    pub fn run(&self, input: &[u8], output: &mut [u8]) -> Result<()> {
        self.problem.check_tensors(input, output)?;
        self.gpu.through_device(input, output, |from, to| self.run_on_device(from, to))
    }
}

impl fmt::Display for LayerPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.program.launches.iter().map(|(launch, _)| launch.seconds).sum::<f64>();
        write!(
            f,
            "{} (expected: {:.3} ms)",
            self.kernels().collect::<Vec<_>>().join(", "),
            seconds * 1e3
        )
    }
}
