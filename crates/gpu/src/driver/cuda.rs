//! An NVIDIA GPU, through the driver library, which is loaded at run time.

use std::ffi::{CStr, CString, c_void};
use std::fmt::Display;
use std::ptr::null_mut;

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUjit_option, CUresult};
use faltung_core::{Error, Result};
use faltung_ptx::Arch;

use super::{Constants, Driver, Function, Launch, Slot, Stream};
use crate::Target;

/// The oldest driver that knows our PTX.
const OLDEST_DRIVER: i32 = 12_000;
/// The first that can capture an early start in a graph.
const EARLY_START_DRIVER: i32 = 12_030;
/// Freed memory is kept for reuse up to this share of the GPU's.
const KEPT_SHARE: u64 = 16;

/// A device's primary context, which PyTorch, CuPy and JAX use too. It lives as long as the process.
pub(crate) struct Cuda {
    context: Context,
    pool: usize,
    pub target: Target,
    /// Whether a kernel is launched while the one before it still runs. Its text must then wait for that one.
    pub starts_early: bool,
    description: String,
}

/// Releases a module or an allocation. Either call waits for the work that still uses it.
struct Release {
    context: Context,
    handle: u64,
    call: unsafe fn(u64) -> Outcome<()>,
}

impl Drop for Release {
    fn drop(&mut self) {
        // SAFETY: the handle is the call's kind and this is its only owner. A failure means a dead context.
        _ = self.context.setting_up("release a resource", || unsafe { (self.call)(self.handle) });
    }
}

struct Kernel {
    function: usize,
    _module: Release,
}

#[derive(Clone, Copy)]
struct Context(usize);

type Outcome<T> = std::result::Result<T, DriverError>;

fn failure(doing: impl Display, error: DriverError) -> Error {
    let reason = error
        .error_string()
        .map_or_else(|_| format!("{:?}", error.0), |text| text.to_string_lossy().into());
    match error.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
            Error::OutOfMemory(format!("the GPU could not {doing}"))
        }
        _ => Error::Device(format!("CUDA could not {doing}: {reason}")),
    }
}

/// Only to be asked once the library is known to be there.
fn driver_version() -> Option<i32> {
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { sys::cuDriverGetVersion(&raw mut version) }.result().ok().map(|()| version)
}

impl Cuda {
    /// The number of GPUs, or why there are none.
    pub(crate) fn count() -> Result<usize> {
        // SAFETY: this only tries to load the driver library. Every other call panics without it.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Device(
                "there is no GPU: the NVIDIA driver (libcuda) is not installed".into(),
            ));
        }
        if driver_version().is_some_and(|version| version < OLDEST_DRIVER) {
            return Err(Error::Device(
                "the NVIDIA driver is too old: CUDA 12 (driver 525) is needed".into(),
            ));
        }
        let count = result::init().and_then(|()| result::device::get_count());
        count.map(|count| count as usize).map_err(|error| failure("find a GPU", error))
    }

    pub(crate) fn open(ordinal: usize) -> Result<Self> {
        let count = Self::count()?;
        if ordinal >= count {
            return Err(Error::Device(format!(
                "there is no GPU cuda:{ordinal}: this machine has {count}"
            )));
        }
        let failed = |error| failure("open the GPU", error);
        let device = result::device::get(ordinal as i32).map_err(failed)?;
        // SAFETY: `device` came from the driver.
        let attribute =
            |attribute| unsafe { result::device::get_attribute(device, attribute) }.map_err(failed);
        let name = result::device::get_name(device).map_err(failed)?;
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let arch = match (major, minor) {
            (9, 0) => Arch::Sm90a,
            (8.., _) => Arch::Sm80,
            (7, 5..) => Arch::Sm75,
            _ => {
                return Err(Error::Device(format!(
                    "the {name} is sm_{major}{minor}, and sm_75 or later is needed"
                )));
            }
        };
        let clock_khz = f64::from(attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?);
        let bus_bits =
            f64::from(attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?);
        let target = Target {
            arch,
            shared_bytes: attribute(
                Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            )? as usize,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?
                as usize,
            // Two transfers a clock, of which a copy reaches nine tenths.
            bandwidth: (0.9 * 2e3 * clock_khz * bus_bits / 8.0).max(1e10),
            f64_penalty: attribute(
                Attribute::CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO,
            )?
            .into(),
        };

        // SAFETY: `device` came from the driver.
        let (memory, context) =
            unsafe { (result::device::total_mem(device), result::primary_ctx::retain(device)) };
        let memory = memory.map_err(failed)? as u64;
        let description =
            format!("{name}, sm_{major}{minor}, {:.0} GiB", memory as f64 / f64::from(1 << 30));
        let mut cuda = Self {
            context: Context(context.map_err(failed)?.expose_provenance()),
            pool: 0,
            starts_early: arch >= Arch::Sm90a && driver_version() >= Some(EARLY_START_DRIVER),
            target,
            description,
        };
        // SAFETY: the properties are plain data, for which zeros are the defaults.
        cuda.pool = cuda.context.setting_up("make a memory pool", || unsafe {
            let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
            properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
            properties.location.id = device;
            let (pool, mut kept) =
                (result::mem_pool::create(&raw const properties)?, memory / KEPT_SHARE);
            let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            result::mem_pool::set_attribute(pool, threshold, (&raw mut kept).cast())?;
            Ok(pool.expose_provenance())
        })?;
        Ok(cuda)
    }
}

impl Context {
    /// Runs driver calls in this context, and gives the thread its own context back.
    fn within<T>(&self, doing: impl Display, calls: impl FnOnce() -> Outcome<T>) -> Result<T> {
        // SAFETY: the context is retained for good, and the pop undoes the push.
        let outcome = unsafe {
            sys::cuCtxPushCurrent_v2(self.0 as sys::CUcontext).result().and_then(|()| {
                let outcome = calls();
                sys::cuCtxPopCurrent_v2(null_mut());
                outcome
            })
        };
        outcome.map_err(|error| failure(doing, error))
    }

    /// Like [`within`](Self::within), for calls that queue nothing and so may be made while a graph is captured.
    fn setting_up<T>(&self, doing: impl Display, calls: impl FnOnce() -> Outcome<T>) -> Result<T> {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is to a live value; the second exchange undoes the first.
        self.within(doing, || unsafe {
            sys::cuThreadExchangeStreamCaptureMode(&raw mut mode).result()?;
            let outcome = calls();
            sys::cuThreadExchangeStreamCaptureMode(&raw mut mode).result().and(outcome)
        })
    }
}

impl Driver for Cuda {
    fn description(&self) -> String {
        self.description.clone()
    }

    fn compile(&self, name: &str, ptx: &str) -> Result<Box<Function>> {
        let [name, ptx] =
            [name, ptx].map(|text| CString::new(text).expect("generated text has no NUL"));
        let mut log = [0_u8; 2048];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
        // SAFETY: the text ends in a NUL, and the log is as long as the options say.
        let compiled = self.context.setting_up("compile a kernel", || unsafe {
            let mut module = null_mut();
            sys::cuModuleLoadDataEx(
                &raw mut module,
                ptx.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            )
            .result()?;
            let unload = |module| result::module::unload(module as _);
            let owner = Release {
                context: self.context,
                handle: module.expose_provenance() as u64,
                call: unload,
            };
            let function = result::module::get_function(module, name)?;
            let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            result::function::set_function_attribute(
                function,
                limit,
                self.target.shared_bytes as i32,
            )?;
            Ok(Kernel { function: function.expose_provenance(), _module: owner })
        });
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        match compiled {
            Ok(kernel) => Ok(Box::new(kernel)),
            Err(Error::Device(message)) => Err(Error::Device(format!("{message}\n{log}"))),
            Err(error) => Err(error),
        }
    }

    fn new_slot(&self, bytes: usize) -> Result<Slot> {
        self.context.setting_up("pin host memory", || {
            // SAFETY: this allocates. No flags: write-combined memory would make downloads crawl.
            let memory = unsafe { result::malloc_host(bytes, 0) }?.cast();
            let stream = result::stream::create(result::stream::StreamKind::NonBlocking)?
                .expose_provenance();
            Ok(Slot { memory, bytes, stream })
        })
    }

    fn make_constants(&self, bytes: &[u8]) -> Result<Constants> {
        // SAFETY: the copy fills the new allocation, and is over before `bytes` is given back.
        self.context.setting_up(format_args!("allocate {} bytes", bytes.len()), || unsafe {
            let address = result::malloc_sync(bytes.len())?;
            let owner = Box::new(Release {
                context: self.context,
                handle: address,
                call: result::free_sync,
            });
            // A stream of its own neither waits for other work nor becomes part of a graph being captured.
            let stream = result::stream::create(result::stream::StreamKind::NonBlocking)?;
            let copied = result::memcpy_htod_async(address, bytes, stream)
                .and(result::stream::synchronize(stream));
            copied
                .and(result::stream::destroy(stream))
                .map(|()| Constants { address, _owner: owner })
        })
    }

    unsafe fn delete_slot(&self, slot: &Slot) {
        // SAFETY: the slot came from `new_slot`. A failure here means a dead context, which frees everything.
        _ = self.context.setting_up("free host memory", || unsafe {
            result::stream::destroy(slot.stream as _).and(result::free_host(slot.memory.cast()))
        });
    }

    unsafe fn allocate(&self, bytes: usize, stream: Stream) -> Result<u64> {
        // SAFETY: the pool lives as long as the context, and the caller vouches for the stream.
        self.context.within(format_args!("allocate {bytes} bytes"), || unsafe {
            result::mem_pool::alloc_async(self.pool as _, bytes, stream as _)
        })
    }

    unsafe fn free(&self, address: u64, stream: Stream) {
        // SAFETY: the caller vouches for both. A failure here means a dead context, which frees everything.
        _ = self
            .context
            .within("free memory", || unsafe { result::free_async(address, stream as _) });
    }

    unsafe fn launch(
        &self,
        function: &Function,
        launch: Launch,
        parameters: &[&[u8]],
        stream: Stream,
    ) -> Result<()> {
        let Kernel { function, .. } =
            function.downcast_ref().expect("this driver compiled the kernel");
        let mut pointers = [null_mut(); 2];
        pointers
            .iter_mut()
            .zip(parameters)
            .for_each(|(to, from)| *to = from.as_ptr().cast_mut().cast());
        let Launch { grid, threads, mut shared_bytes } = launch;
        // Blocks that start early pile up on whichever multiprocessors are free, unless only two fit on each.
        let blocks: u64 = grid.into_iter().map(u64::from).product();
        if self.starts_early && blocks <= self.target.multiprocessors as u64 {
            shared_bytes = shared_bytes.max(self.target.shared_bytes as u32 / 3);
        }
        // SAFETY: the driver copies the parameters, and the caller vouches for the addresses in them.
        self.context.within("launch a kernel", || unsafe {
            let mut early: sys::CUlaunchAttribute = std::mem::zeroed();
            early.id =
                sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
            early.value.programmaticStreamSerializationAllowed = 1;
            let config = sys::CUlaunchConfig {
                gridDimX: grid[0],
                gridDimY: grid[1],
                gridDimZ: grid[2],
                blockDimX: threads,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: shared_bytes,
                hStream: stream as _,
                attrs: &raw mut early,
                numAttrs: self.starts_early.into(),
            };
            sys::cuLaunchKernelEx(
                &raw const config,
                *function as _,
                pointers.as_mut_ptr(),
                null_mut(),
            )
            .result()
        })
    }

    unsafe fn upload(&self, from: &Slot, to: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        self.context.within("copy to the GPU", || unsafe {
            sys::cuMemcpyHtoDAsync_v2(to, from.memory.cast(), bytes, from.stream as _).result()
        })
    }

    unsafe fn download(&self, from: u64, to: &Slot, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        self.context.within("copy from the GPU", || unsafe {
            sys::cuMemcpyDtoHAsync_v2(to.memory.cast(), from, bytes, to.stream as _).result()
        })
    }

    unsafe fn order(&self, earlier: Stream, later: Stream) -> Result<()> {
        // SAFETY: the caller vouches for the streams; the driver keeps a destroyed event until it has fired.
        self.context.within("order two streams", || unsafe {
            let event = result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
            let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
            let ordered = (result::event::record(event, earlier as _))
                .and_then(|()| result::stream::wait_event(later as _, event, flags));
            ordered.and(result::event::destroy(event))
        })
    }

    unsafe fn synchronize(&self, stream: Stream) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        self.context.within("finish the queued work", || unsafe {
            result::stream::synchronize(stream as _)
        })
    }
}
