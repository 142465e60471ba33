//! A PTX virtual machine: runs CUDA kernels on the CPU, and checks them as it goes.
//!
//! ```
//! use faltung_vm::{Checks, Launch, Machine, Module};
//!
//! let module = Module::parse(
//!     ".visible .entry twice(.param .u64 data) {
//!         .reg .b32 %i, %x;
//!         .reg .b64 %p;
//!         ld.param.u64 %p, [data];
//!         mov.u32 %i, %tid.x;
//!         mad.wide.u32 %p, %i, 4, %p;
//!         ld.global.f32 %x, [%p];
//!         add.f32 %x, %x, %x;
//!         st.global.f32 [%p], %x;
//!     }",
//! )?;
//! let mut machine = Machine::new();
//! let data = machine.upload(&[1.0f32, 2.0, 3.0])?;
//! let launch = Launch::new(1, 3).checks(Checks::ALL);
//! machine.launch(module.kernel("twice")?, launch, &[data.into()])?;
//! assert_eq!(machine.download(data)?, [2.0, 4.0, 6.0]);
//! # Ok::<(), faltung_vm::Error>(())
//! ```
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
