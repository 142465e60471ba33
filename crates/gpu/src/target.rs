use faltung_core::{Problem, Result};
use faltung_ptx::Arch;

use crate::schedule::{Schedule, Work};

/// What scheduling needs to know about a GPU.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Target {
    /// The instructions that kernels may use.
    pub arch: Arch,
    /// The most shared memory that a block can have, which is about all that a multiprocessor has.
    pub shared_bytes: usize,
    /// The number of multiprocessors.
    pub multiprocessors: usize,
    /// The bytes a second that a plain copy reads and writes.
    pub bandwidth: f64,
    /// How many times slower `f64` arithmetic is than `f32`.
    pub f64_penalty: f64,
}

impl Target {
    /// A typical GPU of a generation: a T4, an A100 or an H100.
    pub const fn typical(arch: Arch) -> Self {
        let (shared_kib, multiprocessors, bandwidth, f64_penalty) = match arch {
            Arch::Sm75 => (64, 40, 0.27e12, 32.0),
            Arch::Sm80 => (163, 108, 1.4e12, 2.0),
            Arch::Sm90a => (227, 132, 3.0e12, 2.0),
        };
        Self { arch, shared_bytes: shared_kib << 10, multiprocessors, bandwidth, f64_penalty }
    }

    pub(crate) fn schedule(&self, problem: &Problem) -> Result<Schedule> {
        Ok(Work::new(self, problem.clone())?.1)
    }

    /// The seconds that this GPU is expected to take for a problem whose arrays it holds.
    pub fn expected_seconds(&self, problem: &Problem) -> Result<f64> {
        Ok(self.schedule(problem)?.seconds())
    }

    /// The name and the PTX of each kernel that this GPU would run for a problem, in order.
    pub fn emit(&self, problem: &Problem) -> Result<Vec<(&'static str, String)>> {
        let schedule = self.schedule(problem)?;
        let mut specs: Vec<_> = schedule.steps.iter().map(|step| &step.spec).collect();
        specs.dedup();
        Ok(specs.into_iter().map(|spec| (spec.name(), spec.ptx(self.arch))).collect())
    }
}
