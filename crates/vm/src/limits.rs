//! What the machine refuses. The launch limits are those of compute capability 9.0.

/// Bytes of PTX text in a module.
pub const SOURCE_BYTES: usize = 32 << 20;
/// Depth of nested braces.
pub const NESTING: usize = 64;
/// Decoded operations in a kernel and the functions that it calls. An instruction is usually one.
pub const KERNEL_OPERATIONS: usize = 1 << 20;
/// Decoded operations in all the kernels of a module.
pub const MODULE_OPERATIONS: usize = 1 << 22;
/// 32-bit registers that a thread has live at once.
pub const LIVE_REGISTERS: usize = 16384;
/// Threads in a block.
pub const BLOCK_THREADS: u32 = 1024;
/// Extent of a block along x, y and z.
pub const BLOCK: [u32; 3] = [1024, 1024, 64];
/// Extent of a grid along x, y and z.
pub const GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
/// Bytes of static and dynamic shared memory in a block.
pub const SHARED_BYTES: u32 = 227 << 10;
/// Shared variables that a kernel uses.
pub const SHARED_VARIABLES: usize = 2048;
/// Bytes of parameters of a kernel.
pub const PARAMETER_BYTES: u32 = 32764;
/// Bytes of registers that the calls of a thread have saved.
pub const SAVED_REGISTER_BYTES: u32 = 128 << 10;
/// Bytes of local memory of a thread, over all its calls. `alloca` may take as many again.
pub const STACK_BYTES: u32 = 64 << 10;
/// `cp.async` instructions, each by up to 256 converged threads, that have not been waited for.
pub const PENDING_COPIES: usize = 8192;
/// Bytes in one allocation.
pub const ALLOCATION_BYTES: usize = u32::MAX as usize - 255;
/// Calls of `malloc` in a launch.
pub const HEAP_ALLOCATIONS: usize = 1 << 20;
/// Bytes that a launch may get from `malloc`, counting those that it frees again.
pub const HEAP_BYTES: u64 = 1 << 30;
/// Bytes that a launch may print. Later output is dropped, as on a GPU.
pub const OUTPUT_BYTES: usize = 8 << 20;
/// Default for [`Machine::set_memory_limit`](crate::Machine::set_memory_limit).
pub const DEFAULT_MEMORY_BYTES: u64 = 8 << 30;
/// Default for [`Launch::steps`](crate::Launch::steps).
pub const DEFAULT_STEPS: u64 = 1 << 28;
