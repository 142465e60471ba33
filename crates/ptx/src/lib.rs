//! A typed builder for PTX kernels. It knows nothing of convolution.
//!
//! Registers are [`Val`]s with operators, addresses are [`Ptr`]s typed by their space, control flow is
//! structured, and Rust loops do the unrolling. Optimising is left to the driver.
//!
//! ```
//! use faltung_ptx::{Arch, Builder};
//!
//! let k = Builder::new("double", 128, Arch::Sm75);
//! let data = k.parameter::<u64>().get(|address| address).pointer();
//! let element = data + k.thread() * 4;
//! element.store(element.load::<f32>() * 2.0);
//! assert!(k.finish().contains("mul.rn.f32"));
//! ```

mod builder;
mod bulk;
mod cooperation;
mod instruction;
mod matrix;
mod memory;
mod narrow;
mod printer;
mod types;
mod value;

pub use builder::{Builder, Parameter, Var};
pub use matrix::{Factor, Left, SharedMatrix};
pub use memory::{Global, Param, Ptr, Shared, Space};
pub use types::{Arch, Float, Integer, Number, Scalar, Type};
pub use value::{IntoVal, Val};
