use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use faltung_core::{Cache, Result};
use faltung_cpu::Cpu;

use crate::Target;
use crate::constants::Contents;
use crate::driver::{Constants, Cuda, Driver, Function, Slot, Stream, Vm};
use crate::kernels::Spec;

/// A device and the stream that work is queued on. Clones share the device, its memory and its kernels.
#[derive(Clone)]
pub struct Gpu {
    pub(crate) device: Arc<Device>,
    pub(crate) stream: Stream,
    /// Copies host arrays into and out of pinned memory.
    pub(crate) cpu: Cpu,
}

pub(crate) struct Device {
    pub driver: Box<dyn Driver>,
    pub target: Target,
    kernels: Cache<Spec, Arc<Function>>,
    constants: Cache<Contents, Arc<Constants>>,
    /// Smallest first.
    pub idle_slots: Mutex<Vec<Slot>>,
}

/// What a device keeps for later plans, beside what live plans hold: bytes of PTX, and of device memory.
const KEPT_KERNELS: usize = 32 << 20;
const KEPT_CONSTANTS: usize = 256 << 20;

/// The GPUs that this process has started, by ordinal.
static OPEN: Mutex<BTreeMap<usize, Arc<Device>>> = Mutex::new(BTreeMap::new());

/// No state here can be left half-changed, so a panic elsewhere need not spread.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Device {
    fn new(driver: impl Driver + 'static, target: Target) -> Arc<Self> {
        Arc::new(Self {
            driver: Box::new(driver),
            target,
            kernels: Cache::new(KEPT_KERNELS),
            constants: Cache::new(KEPT_CONSTANTS),
            idle_slots: Mutex::default(),
        })
    }

    pub(crate) fn kernel(&self, spec: &Spec) -> Result<Arc<Function>> {
        self.kernels.get_or_make(spec.clone(), || {
            let ptx = spec.ptx(self.target.arch);
            Ok((self.driver.compile(spec.name(), &ptx)?.into(), ptx.len()))
        })
    }

    pub(crate) fn constants(&self, contents: &Contents) -> Result<Arc<Constants>> {
        self.constants.get_or_make(contents.clone(), || {
            let bytes = contents.bytes();
            Ok((self.driver.make_constants(&bytes)?.into(), bytes.len()))
        })
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        for slot in lock(&self.idle_slots).drain(..) {
            // SAFETY: an idle slot has no work in flight.
            unsafe { self.driver.delete_slot(&slot) };
        }
    }
}

impl Gpu {
    fn new(device: Arc<Device>) -> Self {
        Self { device, stream: 0, cpu: Cpu::new() }
    }

    /// The number of NVIDIA GPUs, or why there are none.
    pub fn cuda_count() -> Result<usize> {
        Cuda::count()
    }

    /// An NVIDIA GPU. The first call for a device starts it, and later ones share it.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        let mut open = lock(&OPEN);
        if let Some(device) = open.get(&ordinal) {
            return Ok(Self::new(device.clone()));
        }
        let cuda = Cuda::open(ordinal)?;
        let target = cuda.target;
        Ok(Self::new(open.entry(ordinal).or_insert(Device::new(cuda, target)).clone()))
    }

    /// Whether this process has already paid for starting a GPU.
    pub fn is_cuda_open(ordinal: usize) -> bool {
        lock(&OPEN).contains_key(&ordinal)
    }

    /// A GPU that is given the kernels and schedules of another `target`, for tests of older generations. The
    /// target must ask for no more than the GPU has.
    pub fn cuda_as(ordinal: usize, target: Target) -> Result<Self> {
        let mut cuda = Cuda::open(ordinal)?;
        cuda.starts_early &= target.arch == cuda.target.arch;
        Ok(Self::new(Device::new(cuda, target)))
    }

    /// The PTX virtual machine, posing as `target`. With `checked` it also looks for races and for reads of
    /// uninitialised memory.
    pub fn vm(target: Target, checked: bool) -> Self {
        Self::vm_with_memory(target, checked, faltung_vm::limits::DEFAULT_MEMORY_BYTES)
    }

    pub(crate) fn vm_with_memory(target: Target, checked: bool, bytes: u64) -> Self {
        Self::new(Device::new(Vm::new(checked, bytes), target))
    }

    /// Queues work on a CUDA stream rather than the legacy default stream.
    ///
    /// # Safety
    /// `stream` is a stream of this device's primary context, and outlives all that is made from the result.
    /// The caller orders it with any other stream that uses the same device memory.
    #[must_use]
    pub unsafe fn on_stream(self, stream: usize) -> Self {
        Self { stream, ..self }
    }

    /// Chooses the threads that move host arrays.
    #[must_use]
    pub fn with_cpu(self, cpu: Cpu) -> Self {
        Self { cpu, ..self }
    }

    /// What plans are made for.
    pub fn target(&self) -> Target {
        self.device.target
    }

    /// Waits for all queued work.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is the default one or was vouched for.
        unsafe { self.device.driver.synchronize(self.stream) }
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.device.driver.description())
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gpu({self})")
    }
}
