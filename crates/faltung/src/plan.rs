use std::fmt;

use crate::{Device, Recipe, Result, View, ViewMut};

/// A filter prepared for one device and one pair of layouts. Threads can share it, and it prints what it chose.
pub struct Plan {
    pub(crate) device: Device,
    pub(crate) backend: Backend,
}

#[allow(clippy::large_enum_variant, reason = "a box would cost every small call an allocation")]
pub(crate) enum Backend {
    Cpu(faltung_cpu::Plan),
    #[cfg(feature = "gpu")]
    Gpu(faltung_gpu::Plan),
    /// Nobody asked for the GPU, so its running out of memory is no reason to fail.
    #[cfg(feature = "gpu")]
    GpuOrCpu(faltung_gpu::Plan, faltung_cpu::Plan),
}

impl Plan {
    /// Where it runs.
    pub const fn device(&self) -> Device {
        self.device
    }

    /// How it computes.
    pub fn recipe(&self) -> &Recipe {
        match &self.backend {
            Backend::Cpu(plan) => plan.recipe(),
            #[cfg(feature = "gpu")]
            Backend::Gpu(plan) | Backend::GpuOrCpu(plan, _) => plan.recipe(),
        }
    }

    /// Filters host arrays of the planned layouts, and returns when the output is complete. What does not fit in
    /// a GPU's free memory goes through it in parts.
    pub fn run(&self, input: View<'_>, output: ViewMut<'_>) -> Result<()> {
        self.run_until(input, output, &|| false)
    }

    /// Like [`run`](Self::run), but the calling thread asks `stop` between the pieces of its work. Once that
    /// returns true, the run ends with [`Error::Interrupted`](crate::Error::Interrupted).
    pub fn run_until(
        &self,
        input: View<'_>,
        mut output: ViewMut<'_>,
        stop: &(dyn Fn() -> bool + Sync),
    ) -> Result<()> {
        match &self.backend {
            Backend::Cpu(plan) => plan.run_until(input, output.reborrow(), stop),
            #[cfg(feature = "gpu")]
            Backend::Gpu(plan) => plan.run_until(input, output, stop),
            #[cfg(feature = "gpu")]
            Backend::GpuOrCpu(gpu, cpu) => match gpu.run_until(input, output.reborrow(), stop) {
                Err(crate::Error::OutOfMemory(_)) => cpu.run_until(input, output, stop),
                outcome => outcome,
            },
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.device, self.recipe())?;
        #[cfg(feature = "gpu")]
        if let Backend::Gpu(plan) | Backend::GpuOrCpu(plan, _) = &self.backend {
            let mut kernels: Vec<_> = plan.kernels().collect();
            kernels.dedup();
            write!(f, "; kernels: {}", kernels.join(", "))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plan({self})")
    }
}
