//! Conv2d layers on an engine.

use std::fmt;

use faltung_core::{LayerProblem, prefer_huge_pages, require};

use crate::{Conv2d, Device, Engine, Error, Result, Value};

/// A layer prepared for one device and one input shape. Threads can share it, and it prints what it chose.
pub struct LayerPlan {
    device: Device,
    problem: LayerProblem,
    backend: Backend,
}

#[allow(clippy::large_enum_variant, reason = "plans are few")]
enum Backend {
    Cpu(faltung_cpu::LayerPlan),
    #[cfg(feature = "gpu")]
    Gpu(faltung_gpu::LayerPlan),
}

impl Engine {
    /// Prepares a layer for contiguous inputs of a shape, which is in the layer's [`Format`](crate::Format).
    /// [`Device::Auto`] takes the CPU.
    pub fn plan_layer(&self, layer: &Conv2d, input_shape: [usize; 4]) -> Result<LayerPlan> {
        let problem = LayerProblem::new(layer, input_shape)?;
        #[cfg(feature = "gpu")]
        if let Some(gpu) = &self.gpu {
            let backend = Backend::Gpu(gpu.plan_layer(problem.clone())?);
            return Ok(LayerPlan { device: self.device, problem, backend });
        }
        let backend = Backend::Cpu(self.cpu.plan_layer(problem.clone())?);
        Ok(LayerPlan { device: Device::Cpu, problem, backend })
    }

    /// Applies a layer to a host tensor, and returns the output with its shape.
    ///
    /// ```
    /// use faltung::{Activation, Conv2d, Engine};
    ///
    /// let slope = Conv2d::new([1, 1, 1, 2], &[-1.0_f32, 1.0])?.activation(Activation::Relu);
    /// let (rises, shape) = Engine::cpu().apply_layer(&slope, &[1.0_f32, 4.0, 2.0, 7.0], [1, 1, 1, 4])?;
    /// assert_eq!((rises, shape), (vec![3.0, 0.0, 5.0], [1, 1, 1, 3]));
    /// # Ok::<(), faltung::Error>(())
    /// ```
    pub fn apply_layer<T: Value>(
        &self,
        layer: &Conv2d,
        input: &[T],
        shape: [usize; 4],
    ) -> Result<(Vec<T>, [usize; 4])> {
        let plan = self.plan_layer(layer, shape)?;
        let shape = plan.output_shape();
        let mut output = bytemuck::try_zeroed_vec(shape.iter().product()).map_err(|()| {
            Error::OutOfMemory(format!("an output of shape {shape:?} does not fit"))
        })?;
        prefer_huge_pages(bytemuck::cast_slice_mut(&mut output));
        plan.run(input, &mut output).map(|()| (output, shape))
    }
}

impl LayerPlan {
    /// Where it runs.
    pub const fn device(&self) -> Device {
        self.device
    }

    /// In the layer's format.
    pub const fn output_shape(&self) -> [usize; 4] {
        self.problem.layer.options().format.arrange(self.problem.output_nchw())
    }

    /// Runs on host tensors of the planned shapes and the layer's type, and returns when the output is complete.
    pub fn run<T: Value>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        self.run_until(input, output, &|| false)
    }

    /// Like [`run`](Self::run), but on the CPU it can be stopped as by [`Plan::run_until`](crate::Plan::run_until).
    pub fn run_until<T: Value>(
        &self,
        input: &[T],
        output: &mut [T],
        stop: &(dyn Fn() -> bool + Sync),
    ) -> Result<()> {
        let real = self.problem.layer.real();
        require!(T::REAL == real, "the layer's weights are {real}, but the input is {}", T::REAL);
        let (input, output) = (bytemuck::cast_slice(input), bytemuck::cast_slice_mut(output));
        match &self.backend {
            Backend::Cpu(plan) => plan.run_until(input, output, stop),
            #[cfg(feature = "gpu")]
            Backend::Gpu(plan) => plan.run(input, output),
        }
    }

    /// Queues the layer on contiguous device arrays of the tensors' sizes, and returns without waiting. `f16` and
    /// `bf16` values lie in arrays of `u16`.
    #[cfg(feature = "gpu")]
    pub fn run_on_device(
        &self,
        input: crate::DeviceView<'_>,
        output: crate::DeviceViewMut<'_>,
    ) -> Result<()> {
        match &self.backend {
            Backend::Gpu(plan) => plan.run_on_device(input, output),
            Backend::Cpu(_) => Err(crate::gpu::needs_gpu(Device::Cpu)),
        }
    }
}

impl fmt::Display for LayerPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.backend {
            Backend::Cpu(plan) => write!(f, "{}: {plan}", self.device),
            #[cfg(feature = "gpu")]
            Backend::Gpu(plan) => write!(f, "{}: {plan}", self.device),
        }
    }
}

impl fmt::Debug for LayerPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LayerPlan({self})")
    }
}
