use faltung_core::Problem;
use faltung_cpu::Cpu;

use crate::plan::Backend;
use crate::{Device, Filter, Image, Layout, Plan, Result, View, ViewMut};

/// Runs filters on one device. It is cheap to make and to clone, and threads can share it.
#[derive(Debug, Clone)]
pub struct Engine {
    pub(crate) device: Device,
    pub(crate) cpu: Cpu,
    #[cfg(feature = "gpu")]
    pub(crate) gpu: Option<faltung_gpu::Gpu>,
}

impl Engine {
    /// All of the CPU's cores, with its widest SIMD instructions.
    pub fn cpu() -> Self {
        Self {
            device: Device::Cpu,
            cpu: Cpu::new(),
            #[cfg(feature = "gpu")]
            gpu: None,
        }
    }

    /// Any device. Fails if it is not there.
    pub fn open(device: Device) -> Result<Self> {
        match device {
            Device::Auto | Device::Cpu => Ok(Self { device, ..Self::cpu() }),
            #[cfg(feature = "gpu")]
            Device::Cuda(ordinal) => Self::cuda(ordinal),
            #[cfg(feature = "gpu")]
            Device::Vm => Ok(Self::vm()),
            #[cfg(not(feature = "gpu"))]
            _ => Err(crate::Error::Device(format!(
                "there is no {device}: this build lacks the gpu feature"
            ))),
        }
    }

    /// What it was opened for.
    pub const fn device(&self) -> Device {
        self.device
    }

    /// Limits the CPU threads; 0 means all cores. Results do not depend on it.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        let cpu = self.cpu.with_threads(threads);
        Self {
            device: self.device,
            #[cfg(feature = "gpu")]
            gpu: self.gpu.map(|gpu| gpu.with_cpu(cpu.clone())),
            cpu,
        }
    }

    /// Prepares a filter for arrays of these layouts; [`Filter::output_layout`] gives the usual output.
    pub fn plan(&self, filter: &Filter, input: Layout, output: Layout) -> Result<Plan> {
        let problem = Problem::new(filter, input, output)?;
        #[cfg(feature = "gpu")]
        if let Some(gpu) = &self.gpu {
            return Ok(Plan { device: self.device, backend: Backend::Gpu(gpu.plan(problem)?) });
        }
        let plan = self.cpu.plan(problem)?;
        #[cfg(feature = "gpu")]
        if self.device == Device::Auto
            && let Some(faster) = self.faster_on_gpu(&plan)
        {
            return Ok(Plan { device: Device::Cuda(0), backend: Backend::GpuOrCpu(faster, plan) });
        }
        Ok(Plan { device: Device::Cpu, backend: Backend::Cpu(plan) })
    }

    /// Filters a host array into a new image.
    pub fn apply(&self, filter: &Filter, input: View<'_>) -> Result<Image> {
        let layout = filter.output_layout(input.layout())?;
        let plan = self.plan(filter, input.layout(), layout)?;
        let mut output = Image::zeros(layout)?;
        plan.run(input, output.view_mut())?;
        Ok(output)
    }

    /// Filters a host array into another, whose element type is the result's.
    pub fn apply_into(&self, filter: &Filter, input: View<'_>, output: ViewMut<'_>) -> Result<()> {
        self.plan(filter, input.layout(), output.layout())?.run(input, output)
    }
}
