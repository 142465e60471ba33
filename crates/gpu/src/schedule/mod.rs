//! Turns a recipe into kernel launches. Scheduling is pure: it touches no device and generates no text.

mod boxes;
mod direct;
mod fft;
mod fixed_point;
mod indexed;
mod pass;
mod phases;
mod separable;
mod step;
mod tensor;
mod walk;
mod work;

use faltung_core::{Algorithm, Error, Problem, Recipe, Result};

use crate::Target;
pub(crate) use pass::{Buffer, Operand, Pass};
pub(crate) use step::Step;
pub(crate) use work::Work;

/// Launches that run one after the other.
#[derive(Debug, Default)]
pub(crate) struct Schedule {
    pub steps: Vec<Step>,
}

/// What every part of the scheduler consults.
#[derive(Clone, Copy)]
struct Scheduler<'a> {
    target: &'a Target,
    problem: &'a Problem,
    recipe: &'a Recipe,
}

impl Schedule {
    pub(crate) fn new(
        target: &Target,
        problem: &Problem,
        pass: Pass,
        recipe: &Recipe,
    ) -> Result<Self> {
        if pass.output.layout.shape().is_empty() {
            return Ok(Self::default());
        }
        let (scheduler, pass) = (Scheduler { target, problem, recipe }, pass.computing(recipe));
        let unable =
            || Error::Invalid(format!("the GPU cannot run this by \"{}\"", recipe.method()));
        match &recipe.algorithm {
            Algorithm::Copy => scheduler.copy(pass),
            Algorithm::Direct { taps } => {
                let tensor = scheduler.tiled(pass, |pass| scheduler.tensor_dense(pass, taps));
                Ok(scheduler.direct(pass, taps)?.or_faster([tensor]))
            }
            Algorithm::Separable { column, row } => scheduler.separable(pass, column, row),
            Algorithm::Box => scheduler.box_sums(pass),
            Algorithm::Fft { kernel } => scheduler.fft(pass, kernel).ok_or_else(unable),
            Algorithm::SeparableFft { column, row } => {
                scheduler.separable_fft(pass, column, row).ok_or_else(unable)
            }
            Algorithm::LowRank { terms } => scheduler.indexed_terms(pass, terms).ok_or_else(unable),
        }
    }

    pub(crate) fn seconds(&self) -> f64 {
        let seconds: f64 = self.steps.iter().map(|step| step.seconds).sum();
        #[cfg(test)]
        if self.steps.iter().any(|step| step.spec.name() == crate::tests::FAVOURITE.get()) {
            return seconds * 1e-4;
        }
        seconds
    }

    /// The bytes of scratch that each buffer needs.
    pub(crate) fn scratch_bytes(&self) -> [usize; Buffer::COUNT] {
        let mut bytes = [0; Buffer::COUNT];
        let operands = self.steps.iter().flat_map(Step::operands);
        for operand in
            operands.filter(|operand| !matches!(operand.buffer, Buffer::Input | Buffer::Output))
        {
            bytes[operand.buffer as usize] = operand.bytes().max(bytes[operand.buffer as usize]);
        }
        bytes
    }

    fn then(mut self, next: Self) -> Self {
        self.steps.extend(next.steps);
        self
    }

    /// The fastest of `self` and those `others` that can serve.
    fn or_faster(self, others: impl IntoIterator<Item = Option<Self>>) -> Self {
        let faster =
            |best: Self, other: Self| if other.seconds() < best.seconds() { other } else { best };
        others.into_iter().flatten().fold(self, faster)
    }
}

impl From<Step> for Schedule {
    fn from(step: Step) -> Self {
        Self { steps: vec![step] }
    }
}
