//! A PTX virtual machine: runs CUDA kernels on the CPU, and checks them as it goes.
//!
//! It needs no GPU and no CUDA toolkit, only PTX text from `nvcc -ptx`, NVRTC or Triton. This tests
//! `extern "C" __global__ void add(const float *a, const float *b, float *sum, size_t count)`:
//!
//! ```
//! use faltung_vm::{Checks, Launch, Machine, Module};
//!
//! let module = Module::parse(include_str!("../tests/kernels/basic.ptx"))?;
//! let mut machine = Machine::new();
//! let (a, b) = (machine.upload(&[1.0f32, 2.0, 3.0])?, machine.upload(&[10.0f32, 20.0, 30.0])?);
//! let sum = machine.alloc::<f32>(3)?;
//! let launch = Launch::new(1, 32).checks(Checks::ALL);
//! machine.launch(module.kernel("add")?, launch, &[a.into(), b.into(), sum.into(), 3u64.into()])?;
//! assert_eq!(machine.download(sum)?, [11.0, 22.0, 33.0]);
//! # Ok::<(), faltung_vm::Error>(())
//! ```
//!
//! # Checks
//!
//! Bounds, alignment, use after free, deadlocks and endless loops are always checked. [`Checks`] adds
//! races, uninitialised reads and unfinished asynchronous copies. A [`Fault`] names the instruction, the
//! thread and the memory, and the source line too if the PTX was compiled with `-lineinfo`.
//!
//! # Limits
//!
//! It runs PTX for sm_75 to sm_90a, with tensor cores, `cp.async`, `mbarrier`, `printf` and `malloc`.
//! Textures, surfaces, dynamic parallelism, clusters, `grid.sync()`, tensor maps and a few rare
//! instructions are missing. Each disables only the kernels that reach it: see [`Kernel::unsupported`].
//! Approximate and tensor-core instructions are more exact than a GPU's, so their last bits differ.
//! A block may wait for an earlier block, but not for a later one. [`limits`] has the sizes that are refused.
//!
//! # Inside
//!
//! Text flows through `syntax` (a tree), `decode` and `isa` (operations on rows of 32-bit lanes) and
//! `exec` (scheduling and memory), which `check` watches. A new instruction starts in the table in `isa`.

mod check;
mod decode;
mod error;
mod exec;
mod heap;
mod isa;
mod lanes;
mod launch;
pub mod limits;
mod machine;
mod memory;
mod module;
mod program;
mod softfloat;
mod syntax;
mod types;

pub use error::{Error, Fault, FaultKind, Place, Site, SourceError};
pub use launch::{Argument, Checks, Dim3, Launch};
pub use machine::{Buffer, Machine};
pub use module::{Kernel, Module, Parameter};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/vm.md")]
struct Manual;
