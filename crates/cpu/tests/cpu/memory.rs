//! What plans and runs ask of the allocator.

use faltung_core::{DType, Error, Method, Shape};
use faltung_cpu::Cpu;
use faltung_testkit::{Case, Family, Limits, Meter, Rng, Usage, Weights};

use crate::{output_for, plan};

#[global_allocator]
static METER: Meter = Meter;

/// The most bytes that planning and a first run hold, on a thread that has no scratch yet.
fn cold_bytes(case: &Case) -> usize {
    let (filter, input, mut output) = (case.filter(), case.input(), output_for(case));
    let cpu = Cpu::new().with_threads(1);
    let run = || {
        plan(&cpu, &filter, &input, &output).unwrap().run(input.view(), output.view_mut()).unwrap()
    };
    Usage::of_new_thread(usize::MAX, run).peak
}

#[test]
fn a_warm_run_allocates_nothing() {
    let mut rng = Rng::with_seed(5);
    for index in 0..200 {
        let case = Case::random(
            &mut rng,
            Family::ALL[index % 4],
            Limits { image: (100, 300), kernel: (12, 12) },
        );
        let (input, mut output) = (case.input(), output_for(&case));
        let plan = plan(&Cpu::new().with_threads(3), &case.filter(), &input, &output).unwrap();
        let mut run = || plan.run(input.view(), output.view_mut()).unwrap();
        run();
        assert_eq!(Usage::of(run).total, 0, "{case:?}");
    }
}

#[test]
fn scratch_does_not_grow_with_the_image() {
    let mut rng = Rng::with_seed(6);
    for family in Family::ALL {
        let weights = Weights::random(&mut rng, family, (9, 9));
        let bytes = |height, width| {
            let case = Case::new(DType::F32, Shape::new(height, width), weights.clone());
            cold_bytes(&Case { method: family.method(), ..case })
        };
        assert!(bytes(10_000, 100) < 1 << 20, "{family:?}");
        assert!(bytes(2, 500_000) < 1 << 20, "{family:?}");
    }
}

#[test]
fn a_large_dense_kernel_needs_little_memory() {
    let weights = Weights::random(&mut Rng::with_seed(7), Family::Dense, (101, 101));
    assert!(cold_bytes(&Case::new(DType::F64, Shape::new(128, 128), weights)) < 2 << 20);
}

#[test]
fn scratch_that_cannot_be_had_is_an_error() {
    let case = Case::new(DType::F32, Shape::new(4, 1000), Weights::mean(1000, 3));
    let case = Case { method: Method::Box, ..case };
    let (input, mut output) = (case.input(), output_for(&case));
    let plan = plan(&Cpu::new(), &case.filter(), &input, &output).unwrap();
    Usage::of_new_thread(1 << 20, || {
        let result = plan.run(input.view(), output.view_mut());
        assert!(matches!(result, Err(Error::OutOfMemory(_))), "{result:?}");
    });
    plan.run(input.view(), output.view_mut()).unwrap();
}
