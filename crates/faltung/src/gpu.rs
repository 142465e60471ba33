//! The part of the engine that only GPUs have.

use std::sync::LazyLock;

use faltung_core::Problem;
use faltung_gpu::{Gpu, Target};

use crate::plan::Backend;
use crate::{
    Arch, Device, DeviceImage, DeviceView, DeviceViewMut, Engine, Error, Filter, Layout, Plan,
    Result, View,
};

/// Starting the driver and compiling a first kernel.
const START_SECONDS: f64 = 0.25;
/// The bytes a second between host arrays and a GPU, both ways together.
const TRANSFER_RATE: f64 = 20e9;
const TRANSFER_LATENCY: f64 = 50e-6;

static VM: LazyLock<Gpu> = LazyLock::new(|| Gpu::vm(Target::typical(Arch::Sm90a), false));

pub(crate) fn devices() -> impl Iterator<Item = (Device, String)> {
    let real = (0..Gpu::cuda_count().unwrap_or(0))
        .filter_map(|i| Some((Device::Cuda(i), Gpu::cuda(i).ok()?)));
    real.chain([(Device::Vm, VM.clone())]).map(|(device, gpu)| (device, gpu.to_string()))
}

/// The name and the PTX of each kernel that a typical GPU of a generation would run. No GPU is needed.
pub fn emit_ptx(filter: &Filter, input: Layout, arch: Arch) -> Result<Vec<(&'static str, String)>> {
    Target::typical(arch).emit(&Problem::new(filter, input, filter.output_layout(input)?)?)
}

pub(crate) fn needs_gpu(device: Device) -> Error {
    Error::Invalid(format!("device arrays need a GPU, and this is \"{device}\""))
}

impl Engine {
    /// An NVIDIA GPU. The first call for each starts it, which takes about 0.1 s.
    ///
    /// Arrays can stay on the GPU between calls:
    ///
    /// ```
    /// use faltung::{Engine, Filter, Image, Shape};
    ///
    /// let gpu = Engine::cuda(0).unwrap_or_else(|_| Engine::vm());
    /// let image = gpu.upload(Image::new(vec![0.0_f32, 0.0, 6.0, 0.0], Shape::new(1, 4))?.view())?;
    /// let mut result = gpu.allocate(image.layout())?;
    /// let plan = gpu.plan(&Filter::box_mean((1, 2))?, image.layout(), result.layout())?;
    /// plan.run_on_device(image.view(), result.view_mut())?;
    /// assert_eq!(result.download()?.as_slice::<f32>()?, [0.0, 0.0, 3.0, 3.0]);
    /// # Ok::<(), faltung::Error>(())
    /// ```
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Ok(Self { device: Device::Cuda(ordinal), gpu: Some(Gpu::cuda(ordinal)?), ..Self::cpu() })
    }

    /// The kernels of an H100, run on the CPU by the PTX virtual machine.
    pub fn vm() -> Self {
        Self { device: Device::Vm, gpu: Some(VM.clone()), ..Self::cpu() }
    }

    /// Queues a GPU's work on a CUDA stream rather than the legacy default stream.
    ///
    /// # Safety
    /// `stream` is a stream of the device's primary context, and outlives the plans and images made from the
    /// result. The caller orders it with any other stream that uses the same device memory.
    #[must_use]
    pub unsafe fn on_stream(self, stream: usize) -> Self {
        // SAFETY: the caller's promise is the one needed.
        Self { gpu: self.gpu.map(|gpu| unsafe { gpu.on_stream(stream) }), ..self }
    }

    fn gpu(&self) -> Result<&Gpu> {
        self.gpu.as_ref().ok_or_else(|| needs_gpu(self.device))
    }

    /// A device array of unspecified contents with the type, shape and order of dimensions of `like`.
    pub fn allocate(&self, like: Layout) -> Result<DeviceImage> {
        self.gpu()?.allocate(like)
    }

    /// Copies a host array to the device.
    pub fn upload(&self, image: View<'_>) -> Result<DeviceImage> {
        self.gpu()?.upload(image)
    }

    /// The address of a device array's first pixel, for another library. Fails if it is on another device.
    pub fn address_of(&self, image: DeviceView<'_>) -> Result<u64> {
        self.gpu()?.address_of(image)
    }

    /// Waits for the work queued on the device.
    pub fn synchronize(&self) -> Result<()> {
        self.gpu()?.synchronize()
    }

    /// A plan for the first GPU, if there is one and it beats the CPU's even with all its overheads.
    pub(crate) fn faster_on_gpu(&self, on_cpu: &faltung_cpu::Plan) -> Option<faltung_gpu::Plan> {
        let problem = on_cpu.problem();
        let start = if Gpu::is_cuda_open(0) { 0.0 } else { START_SECONDS };
        let bytes = problem.input().bytes() as f64 + problem.output().bytes() as f64;
        let allowed =
            on_cpu.recipe().expected_seconds() - start - TRANSFER_LATENCY - bytes / TRANSFER_RATE;
        let gpu = (allowed > 0.0).then(|| Gpu::cuda(0))?.ok()?;
        let repays = gpu.target().expected_seconds(problem).ok()? < allowed;
        repays.then(|| gpu.with_cpu(self.cpu.clone()).plan(problem.clone()))?.ok()
    }
}

impl Plan {
    /// Queues the filter on device arrays of the planned layouts, and returns without waiting.
    pub fn run_on_device(&self, input: DeviceView<'_>, output: DeviceViewMut<'_>) -> Result<()> {
        match &self.backend {
            Backend::Gpu(plan) => plan.run_on_device(input, output),
            Backend::Cpu(_) => Err(needs_gpu(Device::Cpu)),
            Backend::GpuOrCpu(..) => Err(needs_gpu(Device::Auto)),
        }
    }
}
