//! Every test runs on the virtual machine with all checks on, and on a GPU where there is one.

mod assembly;
mod contract;
mod families;
mod growth;
mod layers;
mod parts;
mod spectral;
mod tensor;
mod transfers;

use std::cell::Cell;
use std::io::Write;
use std::sync::LazyLock;

use faltung_core::{Problem, Result};
use faltung_testkit::{Array, Case};

use crate::{Arch, DeviceImage, DeviceView, DeviceViewMut, Gpu, Target};

/// With one multiprocessor, small test images get the kernels that large ones get on a real GPU.
fn small_target(arch: Arch) -> Target {
    Target { multiprocessors: 1, ..Target::typical(arch) }
}

thread_local! {
    /// The kernel that this thread's plans take wherever it can serve, so that coverage does not hang on prices.
    pub(crate) static FAVOURITE: Cell<&'static str> = const { Cell::new("") };
}

/// Written past the test harness's capture, so that a skip is seen.
fn say_skipped(what: &str, why: impl std::fmt::Display) {
    writeln!(std::io::stderr(), "SKIPPED {what}: {why}").unwrap();
}

static REAL: LazyLock<Option<Gpu>> = LazyLock::new(|| {
    Gpu::cuda(0).inspect_err(|why| say_skipped("the tests on a real GPU", why)).ok()
});

/// Each generation, and a whole GPU, on which the test images get the kernels for small ones.
fn targets() -> [Target; 4] {
    let [turing, ampere, hopper] = Arch::ALL.map(small_target);
    [turing, ampere, hopper, Target::typical(Arch::Sm90a)]
}

/// For each target: the virtual machine, and the real GPU if it can pose as that target.
static DEVICES: LazyLock<[Vec<Gpu>; 4]> = LazyLock::new(|| {
    targets().map(|target| {
        let real = REAL.as_ref().map(Gpu::target).filter(|real| target.arch <= real.arch);
        let real = real.map(|real| {
            let shared_bytes = real.shared_bytes.min(target.shared_bytes);
            Gpu::cuda_as(0, Target { shared_bytes, ..target }).unwrap()
        });
        [Gpu::vm(target, true)].into_iter().chain(real).collect()
    })
});

/// The devices of one target, which changes with `turn`.
pub(crate) fn devices(turn: usize) -> &'static [Gpu] {
    &DEVICES[turn % 4]
}

fn problem_of(case: &Case) -> Problem {
    let (filter, (input, output)) = (case.filter(), (case.input, case.output));
    let output = Array::marked(output.0, filter.output_shape(case.shape).unwrap(), output.1);
    Problem::new(&filter, Array::marked(input.0, case.shape, input.1).layout, output.layout)
        .unwrap()
}

/// Runs a case on device arrays of exactly its layouts, and returns the kernels that ran.
fn check_on_device(gpu: &Gpu, case: &Case) -> Vec<&'static str> {
    let mut kernels = Vec::new();
    case.check(|filter, input, output| -> Result<()> {
        let plan = gpu.plan(Problem::new(filter, input.layout, output.layout)?)?;
        let (source, result) =
            (gpu.upload(input.buffer.view())?, gpu.upload(output.buffer.view())?);
        let origin = |array: &Array, image: &DeviceImage| {
            image.address() + (array.origin * array.layout.dtype().size()) as u64
        };
        // SAFETY: each array lies inside the buffer that was uploaded whole.
        let (from, to) = unsafe {
            let to = DeviceViewMut::from_raw(origin(output, &result), output.layout);
            (DeviceView::from_raw(origin(input, &source), input.layout), to)
        };
        plan.run_on_device(from, to)?;
        output.buffer = result.download()?;
        kernels = plan.kernels().collect();
        Ok(())
    });
    kernels
}

fn check_from_host(gpu: &Gpu, case: &Case) {
    case.check(|filter, input, output| {
        gpu.plan(Problem::new(filter, input.layout, output.layout)?)?
            .run(input.view(), output.view_mut())
    });
}
