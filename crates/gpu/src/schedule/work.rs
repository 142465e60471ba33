//! A problem with its recipes, ready to be scheduled on any arrays of its shapes.

use std::cell::RefCell;

use faltung_core::planner::{self, Costs};
use faltung_core::{Interpolation, Method, Problem, Recipe, Result};

use super::{Buffer, Operand, Pass, Schedule, Step};
use crate::Target;
use crate::kernels::{Fft, Missing, Spec};

#[derive(Debug)]
pub(crate) struct Work {
    pub problem: Problem,
    /// Where missing pixels are interpolated, this is the recipe for the values.
    pub recipe: Recipe,
    /// The two problems that interpolate, and the recipe for the weights.
    interpolation: Option<(Interpolation, Recipe)>,
}

/// Prices a recipe by scheduling it, and keeps the first of the fastest schedules, which is the planner's choice.
struct Pricing<'a> {
    target: &'a Target,
    fastest: RefCell<Option<Schedule>>,
}

impl Costs for Pricing<'_> {
    fn seconds(&self, problem: &Problem, candidate: &Recipe) -> f64 {
        let schedule = Pass::whole(problem)
            .and_then(|pass| Schedule::new(self.target, problem, pass, candidate));
        let Ok(schedule) = schedule else { return f64::INFINITY };
        let (seconds, mut fastest) = (schedule.seconds(), self.fastest.borrow_mut());
        if fastest.as_ref().is_none_or(|fastest| seconds < fastest.seconds()) {
            *fastest = Some(schedule);
        }
        seconds
    }
}

fn plan(target: &Target, problem: &Problem) -> Result<(Recipe, Schedule)> {
    let pricing = Pricing { target, fastest: RefCell::default() };
    let recipe = planner::plan(problem, &pricing)?;
    Ok((recipe, pricing.fastest.into_inner().expect("the chosen recipe was priced")))
}

impl Work {
    /// The work, and its schedule for the problem's own arrays.
    pub(crate) fn new(target: &Target, problem: Problem) -> Result<(Self, Schedule)> {
        Pass::whole(&problem)?;
        if !problem.interpolates() {
            let (recipe, schedule) = plan(target, &problem)?;
            return Ok((Self { problem, recipe, interpolation: None }, schedule));
        }
        let parts = problem.interpolation()?;
        let (recipe, weights) = (plan(target, &parts.values)?.0, plan(target, &parts.weights)?.0);
        let work = Self { problem, recipe, interpolation: Some((parts, weights)) };
        let schedule = work.schedule(target, work.pass()?)?;
        Ok((work, schedule))
    }

    /// The pass over the whole of the problem's own arrays.
    pub(crate) fn pass(&self) -> Result<Pass> {
        Ok(Pass::whole(&self.problem)?.computing(&self.recipe))
    }

    /// Whether bands of the output can be computed on their own at little cost. Transforms have tiles of their
    /// own, and sample the whole image.
    pub(crate) fn splits_into_bands(&self) -> bool {
        self.interpolation.is_none() && self.recipe.method() != Method::Fft
    }

    pub(crate) fn schedule(&self, target: &Target, pass: Pass) -> Result<Schedule> {
        let Some((parts, weights_recipe)) =
            self.interpolation.as_ref().filter(|_| !pass.output.layout.shape().is_empty())
        else {
            return Schedule::new(target, &self.problem, pass, &self.recipe);
        };
        let between = |problem, from, to| {
            let whole = Pass::whole(problem)?;
            Ok(Pass {
                input: Operand { buffer: from, ..whole.input },
                output: Operand { buffer: to, ..whole.output },
                ..whole
            })
        };
        let mut values = between(&parts.values, Buffer::Values, Buffer::ValueSums)?;
        let weights = between(&parts.weights, Buffer::Present, Buffer::WeightSums)?;
        let sums = values.output.layout.dtype();
        if pass.output.layout.dtype() == sums {
            values.output = pass.output;
        }

        let (gain, least) = (parts.total, parts.least);
        let elementwise = |after, pass: Pass, table| {
            let (pass, layout) = (Pass { sums, ..pass }, pass.input.layout);
            let (across, down) = (
                layout.row_len().div_ceil(Missing::THREADS),
                layout.shape().height.div_ceil(Missing::ROWS),
            );
            let step = Step::new(
                Spec::Missing(Missing { types: pass.types(), after }),
                pass,
                across,
                down,
            );
            let step = Step { table: Some(table), gain, least, ..step }.costing(target, 0.0);
            if layout.shape().is_empty() { Schedule::default() } else { step.into() }
        };
        let mut schedule = elementwise(false, Pass::copy(pass.input, values.input), weights.input)
            .then(Schedule::new(target, &parts.values, values, &self.recipe)?)
            .then(Schedule::new(target, &parts.weights, weights, weights_recipe)?);
        // A transform of one round can divide as it stores, which spares the weights a trip through memory.
        let mut is_renormalized = false;
        for step in &mut schedule.steps {
            if let Spec::Fft(fft @ Fft { sampled: None, .. }) = &mut step.spec
                && step.pass.output.buffer == Buffer::WeightSums
                && (fft.types.sums, fft.types.scaled) == (sums, false)
                && pass.output.pitch_fits_32_bits()
            {
                (fft.renormalizes, fft.types.output) = (true, pass.output.layout.dtype());
                (step.pass.output, step.kept) = (pass.output, Some(values.output));
                (step.gain, step.least, is_renormalized) = (gain, least, true);
            }
        }
        if is_renormalized {
            return Ok(schedule);
        }
        Ok(schedule.then(elementwise(true, Pass::copy(values.output, pass.output), weights.output)))
    }
}
