use std::sync::Arc;

use faltung_core::{Filter, Problem, Recipe, Result};

use crate::driver::{Constants, Function};
use crate::host::PiecePrograms;
use crate::memory::Allocation;
use crate::schedule::{Buffer, Pass, Schedule, Step, Work};
use crate::{DeviceView, DeviceViewMut, Gpu};

/// A problem, scheduled and compiled for one GPU. A captured CUDA graph needs its plans for as long as it is used.
#[derive(Debug)]
pub struct Plan {
    pub(crate) gpu: Gpu,
    pub(crate) work: Work,
    program: Program,
    pub(crate) piece_programs: PiecePrograms,
}

/// A schedule with each step's kernel and constants.
#[derive(Debug)]
pub(crate) struct Program {
    schedule: Schedule,
    loaded: Vec<(Arc<Function>, Option<Arc<Constants>>)>,
    scratch_bytes: [usize; Buffer::COUNT],
}

impl Program {
    pub(crate) fn new(gpu: &Gpu, work: &Work, pass: Pass) -> Result<Self> {
        Self::load(gpu, work.schedule(&gpu.target(), pass)?)
    }

    fn load(gpu: &Gpu, schedule: Schedule) -> Result<Self> {
        let load = |step: &Step| {
            let constants = step.constants.as_ref().map(|contents| gpu.device.constants(contents));
            Ok((gpu.device.kernel(&step.spec)?, constants.transpose()?))
        };
        let loaded = schedule.steps.iter().map(load).collect::<Result<_>>()?;
        Ok(Self { scratch_bytes: schedule.scratch_bytes(), schedule, loaded })
    }

    /// # Safety
    /// The addresses hold the arrays of the pass that this was made for.
    pub(crate) unsafe fn queue(&self, gpu: &Gpu, input: u64, output: u64) -> Result<()> {
        let (mut addresses, mut scratch) = ([0; Buffer::COUNT], [const { None }; Buffer::COUNT]);
        (addresses[Buffer::Input as usize], addresses[Buffer::Output as usize]) = (input, output);
        for (buffer, bytes) in
            self.scratch_bytes.into_iter().enumerate().filter(|&(_, bytes)| bytes > 0)
        {
            addresses[buffer] = scratch[buffer].insert(Allocation::new(gpu, bytes)?).address;
        }
        for (step, (function, constants)) in self.schedule.steps.iter().zip(&self.loaded) {
            let constants = constants.as_ref().map_or(0, |constants| constants.address);
            for (launch, args) in step.launches(|buffer| addresses[buffer as usize], constants) {
                let parameters = [bytemuck::bytes_of(&args), &step.taps];
                let parameters = &parameters[..if step.taps.is_empty() { 1 } else { 2 }];
                // SAFETY: a step touches only its operands, and scratch is freed in stream order.
                unsafe { gpu.device.driver.launch(&**function, launch, parameters, gpu.stream) }?;
            }
        }
        Ok(())
    }
}

impl Gpu {
    /// Chooses a recipe and compiles its kernels, unless the device already has them.
    pub fn plan(&self, problem: Problem) -> Result<Plan> {
        let (work, schedule) = Work::new(&self.target(), problem)?;
        let program = Program::load(self, schedule)?;
        Ok(Plan { gpu: self.clone(), work, program, piece_programs: PiecePrograms::default() })
    }
}

impl Plan {
    /// What was planned for.
    pub const fn problem(&self) -> &Problem {
        &self.work.problem
    }

    /// What the planner chose.
    pub const fn recipe(&self) -> &Recipe {
        &self.work.recipe
    }

    /// The names of the kernels that a run on device arrays launches.
    pub fn kernels(&self) -> impl Iterator<Item = &'static str> {
        self.program.schedule.steps.iter().map(|step| step.spec.name())
    }

    /// Queues the filter on arrays in device memory, and returns without waiting. The two may overlap.
    pub fn run_on_device(&self, input: DeviceView<'_>, output: DeviceViewMut<'_>) -> Result<()> {
        let (gpu, DeviceViewMut(output)) = (&self.gpu, output);
        self.problem().require_layouts(input.layout, output.layout)?;
        input.require_usable_on(gpu).and(output.require_usable_on(gpu))?;
        if !input.layout.may_overlap(input.address, &output.layout, output.address) {
            // SAFETY: the views have the planned layouts.
            return unsafe { self.program.queue(gpu, input.address, output.address) };
        }
        let aside = gpu.allocate(self.problem().output())?;
        let mut pass = self.work.pass()?;
        pass.output.layout = aside.layout();
        let back = Problem::new(&Filter::copy(), aside.layout(), self.problem().output())?;
        // SAFETY: each program was made for the arrays that it is given.
        unsafe {
            Program::new(gpu, &self.work, pass)?.queue(gpu, input.address, aside.address())?;
            gpu.plan(back)?.program.queue(gpu, aside.address(), output.address)
        }
    }
}
