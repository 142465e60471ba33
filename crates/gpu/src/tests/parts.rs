//! Host arrays that are larger than the device's memory.

use faltung_core::{Border, DType, Error, Layout, Method, Nan, Problem, Shape};
use faltung_testkit::layer::LayerCase;
use faltung_testkit::{Case, Data, Family, Limits, Rng, Weights};
use rayon::prelude::*;

use super::contract::random_cases;
use super::{check_from_host, small_target};
use crate::{Arch, Gpu};

/// Checks a case on the smallest of some machines that can run it. Returns whether that had less memory than the
/// two arrays take.
fn check_in_little_memory(case: &Case) -> bool {
    let mut was_cut = false;
    case.check(|filter, input, output| {
        let problem = Problem::new(filter, input.layout, output.layout)?;
        let whole = (input.layout.bytes() + output.layout.bytes()) as u64;
        let mut memory = whole / 4 + 1;
        loop {
            let gpu = Gpu::vm_with_memory(small_target(Arch::Sm80), false, memory);
            was_cut = memory < whole;
            match gpu
                .plan(problem.clone())
                .and_then(|plan| plan.run(input.view(), output.view_mut()))
            {
                Err(Error::OutOfMemory(_)) => memory *= 3,
                outcome => return outcome,
            }
        }
    });
    was_cut
}

fn count_cut(cases: &[Case]) -> usize {
    cases.par_iter().filter(|case| check_in_little_memory(case)).count()
}

#[test]
fn parts_keep_the_contract_under_any_geometry() {
    for family in Family::ALL {
        assert!(count_cut(&random_cases(family, 30, (60, 70), (6, 6))) >= 20, "{family:?}");
    }
}

#[test]
fn parts_interpolate_missing_pixels() {
    let (mut rng, limits) = (Rng::with_seed(3), Limits { image: (60, 70), kernel: (5, 5) });
    let case = |i: usize| Case::random_interpolation(&mut rng, Family::ALL[1 + i % 3], limits);
    assert!(count_cut(&(0..15).map(case).collect::<Vec<_>>()) >= 8);
}

#[test]
fn parts_of_a_transform_meet_at_every_border() {
    let weights = Weights::random(&mut Rng::with_seed(4), Family::Dense, (4, 3));
    let cases = Border::ALL.map(|border| Case {
        border: (border, border),
        cval: 2.0,
        method: Method::Fft,
        data: if border == Border::Wrap { Data::Wild } else { Data::Noise },
        ..Case::new(DType::F32, Shape::new(400, 300), weights.clone())
    });
    assert_eq!(count_cut(&cases), cases.len());
}

#[test]
fn rows_too_long_to_fit_are_cut_too() {
    let cases = Border::ALL.map(|border| Case {
        border: (border, border),
        nan: if border == Border::Wrap { Nan::Interpolate } else { Nan::Propagate },
        data: Data::Gaps,
        ..Case::new(DType::F32, Shape::new(3, 2000).planes(2), Weights::mean(7, 9))
    });
    assert_eq!(count_cut(&cases), cases.len());
}

#[test]
fn a_kernel_that_reads_more_than_fits_is_an_error() {
    let case = Case::new(DType::F32, Shape::new(100, 100), Weights::mean(90, 90));
    let (input, mut output) = (case.input(), case.blank_output());
    let gpu = Gpu::vm_with_memory(small_target(Arch::Sm80), false, 20_000);
    let plan =
        gpu.plan(Problem::new(&case.filter(), input.layout, output.layout).unwrap()).unwrap();
    assert!(matches!(plan.run(input.view(), output.view_mut()), Err(Error::OutOfMemory(_))));
}

#[test]
fn calls_that_ran_out_of_memory_leave_none_behind() {
    const MEMORY: usize = 1 << 20;
    let gpu = Gpu::vm_with_memory(small_target(Arch::Sm80), false, MEMORY as u64);
    let ballast = |bytes| gpu.allocate(Layout::interleaved(DType::U8, Shape::new(1, bytes))?);
    let filter = Case::new(DType::F32, Shape::new(30, 30), Weights::mean(40, 40));
    let (filter, layer) =
        (Case { nan: Nan::Interpolate, ..filter }, LayerCase::new([1, 8, 12, 12], 8, (3, 3)));
    let plan = gpu.plan_layer(layer.problem()).unwrap();
    let free = (0..=MEMORY).rev().step_by(4).find(|&bytes| ballast(bytes).is_ok()).unwrap();

    // Each size of the remainder fails at a later allocation.
    for left in (0..9000).step_by(1000) {
        let _ballast = ballast(free - left).unwrap();
        let (input, mut output) = (filter.input(), filter.blank_output());
        let problem = Problem::new(&filter.filter(), input.layout, output.layout).unwrap();
        let filtered = gpu.plan(problem).unwrap().run(input.view(), output.view_mut());
        let (x, mut y) = ([0_f32; 8 * 12 * 12], [0_f32; 8 * 12 * 12]);
        let layered = plan.run(bytemuck::cast_slice(&x), bytemuck::cast_slice_mut(&mut y));
        for outcome in [filtered, layered] {
            assert!(matches!(outcome, Err(Error::OutOfMemory(_))), "{left}: {outcome:?}");
        }
    }
    check_from_host(&gpu, &filter);
    layer.check(|_, x, y| plan.run(x, y));
    ballast(free).unwrap();
}
