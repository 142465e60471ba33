use std::fmt;
use std::str::FromStr;

use faltung_cpu::Cpu;

use crate::{Error, Result};

/// Where a filter runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub enum Device {
    /// The first GPU where a job repays starting it and moving the arrays, and otherwise the CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// An NVIDIA GPU, by its CUDA ordinal.
    Cuda(usize),
    /// The GPU kernels on the PTX virtual machine. It is slow, and meant for tests.
    Vm,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            Self::Vm => f.write_str("vm"),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let device = match name.to_ascii_lowercase().as_str() {
            "auto" => Some(Self::Auto),
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            "vm" => Some(Self::Vm),
            other => {
                other.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok()).map(Self::Cuda)
            }
        };
        device.ok_or_else(|| {
            Error::Invalid(format!("unknown device {name:?}: use auto, cpu, cuda, cuda:N or vm"))
        })
    }
}

/// The devices that work here, each with a description. This starts every GPU.
pub fn devices() -> Vec<(Device, String)> {
    let cpu = Cpu::new();
    let found = [(Device::Cpu, format!("{} threads, {}", cpu.threads(), cpu.level()))].into_iter();
    #[cfg(feature = "gpu")]
    let found = found.chain(crate::gpu::devices());
    found.collect()
}
