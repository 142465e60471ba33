//! The CPU back end against the oracle, and its promises about threads and memory.

mod boxes;
mod contract;
mod fft;
mod memory;
mod threads;

use faltung_core::{Filter, Problem, Result};
use faltung_cpu::{Cpu, Plan};
use faltung_testkit::{Array, Case};

fn plan(cpu: &Cpu, filter: &Filter, input: &Array, output: &Array) -> Result<Plan> {
    cpu.plan(Problem::new(filter, input.layout, output.layout)?)
}

fn check(cpu: &Cpu, case: &Case) {
    case.check(|filter, input, output| {
        plan(cpu, filter, input, output)?.run(input.view(), output.view_mut())
    });
}

fn output_for(case: &Case) -> Array {
    Array::marked(case.output.0, case.filter().output_shape(case.shape).unwrap(), case.output.1)
}
