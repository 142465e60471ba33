use std::sync::Arc;

use faltung_core::{Filter, Layout, Problem, Recipe, Result, View, ViewMut, planner};

use crate::driver::Function;
use crate::memory::Allocation;
use crate::schedule::{Buffer, Operand, Pass, Schedule};
use crate::staging::{Piece, Upload};
use crate::{DeviceView, DeviceViewMut, Gpu};

/// A problem, scheduled and compiled for one GPU.
#[derive(Debug)]
pub struct Plan {
    gpu: Gpu,
    problem: Problem,
    recipe: Recipe,
    program: Program,
}

/// A schedule with its kernels.
#[derive(Debug)]
struct Program {
    schedule: Schedule,
    functions: Vec<Arc<Function>>,
    scratch_bytes: [usize; Buffer::SCRATCH.len()],
}

impl Program {
    fn new(gpu: &Gpu, pass: Pass, recipe: &Recipe) -> Result<Self> {
        let schedule = Schedule::new(&gpu.target(), pass, recipe)?;
        let functions = schedule
            .steps
            .iter()
            .map(|step| gpu.device.kernel(&step.spec))
            .collect::<Result<_>>()?;
        Ok(Self {
            scratch_bytes: Buffer::SCRATCH.map(|buffer| schedule.bytes_of(buffer)),
            schedule,
            functions,
        })
    }

    /// # Safety
    /// The addresses hold the arrays of the pass that this was made for.
    unsafe fn queue(&self, gpu: &Gpu, input: u64, output: u64) -> Result<()> {
        let mut addresses = [input, output, 0, 0, 0, 0];
        let mut scratch = [const { None }; Buffer::SCRATCH.len()];
        for ((buffer, bytes), memory) in
            Buffer::SCRATCH.into_iter().zip(self.scratch_bytes).zip(&mut scratch)
        {
            if bytes > 0 {
                addresses[buffer as usize] = memory.insert(Allocation::new(gpu, bytes)?).address;
            }
        }
        for (step, function) in self.schedule.steps.iter().zip(&self.functions) {
            for (launch, args) in step.launches(|buffer| addresses[buffer as usize]) {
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
        let pass = Pass::whole(&problem)?;
        let recipe = planner::plan(&problem, &self.target())?;
        Ok(Plan { gpu: self.clone(), program: Program::new(self, pass, &recipe)?, problem, recipe })
    }
}

impl Plan {
    /// What was planned for.
    pub const fn problem(&self) -> &Problem {
        &self.problem
    }

    /// What the planner chose.
    pub const fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    /// The names of the kernels that a run on device arrays launches.
    pub fn kernels(&self) -> impl Iterator<Item = &'static str> {
        self.program.schedule.steps.iter().map(|step| step.spec.name())
    }

    /// Queues the filter on arrays in device memory, and returns without waiting. The two may overlap.
    pub fn run_on_device(&self, input: DeviceView<'_>, output: DeviceViewMut<'_>) -> Result<()> {
        let (gpu, DeviceViewMut(output)) = (&self.gpu, output);
        self.problem.require_layouts(input.layout, output.layout)?;
        input.require_usable_on(gpu).and(output.require_usable_on(gpu))?;
        if !input.layout.may_overlap(input.address, &output.layout, output.address) {
            // SAFETY: the views have the planned layouts.
            return unsafe { self.program.queue(gpu, input.address, output.address) };
        }
        let aside = gpu.allocate(self.problem.output())?;
        let mut pass = Pass::whole(&self.problem)?;
        pass.output.layout = aside.layout();
        let back = Problem::new(&Filter::copy(), aside.layout(), self.problem.output())?;
        // SAFETY: each program was made for the arrays that it is given.
        unsafe {
            Program::new(gpu, pass, &self.recipe)?.queue(gpu, input.address, aside.address())?;
            gpu.plan(back)?.program.queue(gpu, aside.address(), output.address)
        }
    }

    /// Filters host arrays, and returns when the output is complete. Bands of the output are computed and brought
    /// back while the rest of the input is still on its way.
    pub fn run(&self, input: View<'_>, output: ViewMut<'_>) -> Result<()> {
        let (input, output) = self.problem.bind(input, output)?;
        let whole = Pass::whole(&self.problem)?.computing(&self.recipe);
        let on_device =
            |dtype, like: Layout| self.gpu.allocate(Layout::interleaved(dtype, like.shape())?);
        let source = on_device(whole.tile_dtype(), input.layout())?;
        let result = on_device(output.layout().dtype(), output.layout())?;

        let needs = |piece: &Piece| (piece.planes.end - 1, whole.y.sources(piece.rows.clone()).end);
        let mut pieces = Piece::cut(result.layout());
        // Under a wrapping border, the first rows need the last.
        pieces.sort_by_cached_key(needs);
        let mut upload = Upload::new(&self.gpu, input, source.view());
        self.gpu.receive(result.view(), output, &pieces, |piece| {
            upload.send_before(needs(piece))?;
            let planes = Piece { rows: 0..whole.y.input, ..piece.clone() };
            let (from, to) = (planes.of(source.view())?, piece.of(result.view())?);
            let input = Operand { layout: from.layout, ..whole.input };
            let output = Operand { layout: to.layout, ..whole.output };
            let pass = Pass { y: whole.y.band(piece.rows.clone()), input, output, ..whole };
            // SAFETY: the program was made for these parts of the two images.
            unsafe {
                Program::new(&self.gpu, pass, &self.recipe)?.queue(
                    &self.gpu,
                    from.address,
                    to.address,
                )
            }
        })
    }
}
