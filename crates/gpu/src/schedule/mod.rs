//! Turns a recipe into kernel launches. Scheduling is pure: it touches no device and generates no text.

mod boxes;
mod direct;
mod pass;
mod separable;
mod step;

use faltung_core::{Algorithm, Recipe, Result};

use crate::Target;
pub(crate) use pass::{Buffer, Operand, Pass};
pub(crate) use step::Step;

/// Launches that run one after the other.
#[derive(Debug, Default)]
pub(crate) struct Schedule {
    pub steps: Vec<Step>,
}

/// What every part of the scheduler consults.
#[derive(Clone, Copy)]
struct Scheduler<'a> {
    target: &'a Target,
    recipe: &'a Recipe,
}

impl Schedule {
    pub(crate) fn new(target: &Target, pass: Pass, recipe: &Recipe) -> Result<Self> {
        if pass.output.layout.shape().is_empty() {
            return Ok(Self::default());
        }
        let (scheduler, pass) = (Scheduler { target, recipe }, pass.computing(recipe));
        match &recipe.algorithm {
            Algorithm::Copy => scheduler.copy(pass),
            Algorithm::Direct { taps } => scheduler.direct(pass, taps),
            Algorithm::Separable { column, row } => scheduler.separable(pass, column, row),
            Algorithm::Box => scheduler.box_sums(pass),
            _ => Err(faltung_core::Error::Invalid(format!(
                "the GPU has no method \"{}\"",
                recipe.method()
            ))),
        }
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.steps.iter().map(|step| step.seconds).sum()
    }

    /// The bytes that a buffer needs.
    pub(crate) fn bytes_of(&self, buffer: Buffer) -> usize {
        let operands = self.steps.iter().flat_map(Step::operands);
        operands.filter(|operand| operand.buffer == buffer).map(Operand::bytes).max().unwrap_or(0)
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
