//! The two things that can run PTX. Both get the same text and the same arguments.

mod cuda;
mod vm;

use std::any::Any;

use faltung_core::Result;

pub(crate) use cuda::Cuda;
pub(crate) use vm::Vm;

/// A queue of work, as the CUDA driver names it. Zero is the legacy default stream.
pub(crate) type Stream = usize;

/// A compiled kernel; only the driver that made it knows what it is.
pub(crate) type Function = dyn Any + Send + Sync;

/// Read-only device memory and what frees it.
#[derive(Debug)]
pub(crate) struct Constants {
    pub address: u64,
    _owner: Box<dyn Any + Send + Sync>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Launch {
    pub grid: [u32; 3],
    pub threads: u32,
    pub shared_bytes: u32,
}

/// Host memory that the device can copy to and from in the background, and a stream of its own for that.
#[derive(Debug)]
pub(crate) struct Slot {
    /// Aligned for any element.
    pub memory: *mut u8,
    pub bytes: usize,
    pub stream: Stream,
}

// SAFETY: a slot owns its memory.
unsafe impl Send for Slot {}

/// The unsafe methods need streams and slots that are alive, and device addresses that stay valid for what is
/// done with them until the stream has done it.
pub(crate) trait Driver: Send + Sync {
    fn description(&self) -> String;
    fn compile(&self, name: &str, ptx: &str) -> Result<Box<Function>>;
    fn new_slot(&self, bytes: usize) -> Result<Slot>;

    /// Device memory that holds `bytes` from now on, on every stream, until it is dropped.
    fn make_constants(&self, bytes: &[u8]) -> Result<Constants>;

    unsafe fn delete_slot(&self, slot: &Slot);
    unsafe fn allocate(&self, bytes: usize, stream: Stream) -> Result<u64>;
    unsafe fn free(&self, address: u64, stream: Stream);
    unsafe fn launch(
        &self,
        function: &Function,
        launch: Launch,
        parameters: &[&[u8]],
        stream: Stream,
    ) -> Result<()>;
    /// Queues a copy of the slot's first bytes on its stream.
    unsafe fn upload(&self, from: &Slot, to: u64, bytes: usize) -> Result<()>;
    unsafe fn download(&self, from: u64, to: &Slot, bytes: usize) -> Result<()>;
    /// Makes what is queued on `later` from now on wait for what has been queued on `earlier`.
    unsafe fn order(&self, earlier: Stream, later: Stream) -> Result<()>;
    unsafe fn synchronize(&self, stream: Stream) -> Result<()>;
}
