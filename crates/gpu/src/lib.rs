//! The NVIDIA back end: kernels generated as PTX, run by the driver or by the virtual machine.
//!
//! A recipe becomes a *schedule*, a list of kernel launches that is plain data. A [`Plan`] compiles those
//! kernels and launches them on a [`Gpu`].

mod constants;
mod driver;
mod gpu;
mod host;
mod kernels;
mod layer;
mod memory;
mod plan;
mod schedule;
mod spectra;
mod staging;
mod target;

pub use faltung_ptx::Arch;
pub use gpu::Gpu;
pub use layer::LayerPlan;
pub use memory::{DeviceImage, DeviceView, DeviceViewMut};
pub use plan::Plan;
pub use target::Target;

#[cfg(test)]
mod tests;
