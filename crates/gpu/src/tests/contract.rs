//! Each kernel against the oracle.

use std::collections::BTreeSet;

use faltung_core::{Border, DType, Method, Mode, Shape};
use faltung_testkit::{Arrangement, Case, Data, Family, Limits, Rng, Weights};
use rayon::prelude::*;

use super::{FAVOURITE, check_from_host, check_on_device, devices, problem_of, small_target};
use crate::Arch;
use crate::kernels::{Indexed, Spec};
use crate::schedule::Step;

pub(super) fn random_cases(
    family: Family,
    count: u64,
    image: (usize, usize),
    kernel: (usize, usize),
) -> Vec<Case> {
    let case = |seed| Case::random(&mut Rng::with_seed(seed), family, Limits { image, kernel });
    (0..count).map(|i| case(1000 * kernel.0 as u64 + i)).collect()
}

/// Checks the cases, favouring each of `kernels` in turn, and that between them they ran them all.
pub(super) fn check_all(cases: &[Case], kernels: &[&'static str]) {
    let run = |(i, case): (usize, &Case)| {
        let favourite = kernels.get(i / 4 % kernels.len().max(1)).copied().unwrap_or_default();
        let check = |gpu| {
            FAVOURITE.set(favourite);
            let ran = check_on_device(gpu, case);
            if i % 5 == 0 {
                FAVOURITE.set(favourite);
                check_from_host(gpu, case);
            }
            FAVOURITE.set("");
            ran
        };
        devices(i).iter().flat_map(check).collect::<Vec<_>>()
    };
    let ran: BTreeSet<_> = cases.par_iter().enumerate().flat_map_iter(run).collect();
    assert!(kernels.iter().all(|kernel| ran.contains(kernel)), "wanted {kernels:?}, ran {ran:?}");
}

#[test]
fn padding_keeps_the_contract() {
    check_all(&random_cases(Family::Pad, 90, (80, 300), (1, 1)), &["copy", "gather"]);
}

#[test]
fn small_dense_kernels_keep_the_contract() {
    check_all(
        &random_cases(Family::Dense, 240, (80, 200), (7, 7)),
        &["direct", "indexed_dense", "indexed_unstaged", "gather"],
    );
}

#[test]
fn large_dense_kernels_keep_the_contract() {
    check_all(&random_cases(Family::Dense, 36, (40, 70), (45, 45)), &["pieces", "indexed_dense"]);
}

#[test]
fn separable_kernels_keep_the_contract() {
    check_all(
        &random_cases(Family::Separable, 144, (110, 170), (14, 14)),
        &["separable", "indexed_separable", "direct"],
    );
}

#[test]
fn sums_of_separable_terms_keep_the_contract() {
    let mut rng = Rng::with_seed(11);
    let cases =
        random_cases(Family::Dense, 90, (60, 90), (24, 24)).into_iter().filter_map(|case| {
            let weights = Weights::low_rank(&mut rng, case.weights.size());
            Some(Case { weights, method: Method::LowRank, ..case })
                .filter(|case| small_target(Arch::Sm80).expected_seconds(&problem_of(case)).is_ok())
        });
    check_all(&cases.collect::<Vec<_>>(), &["indexed_separable"]);
}

#[test]
fn a_blur_with_an_impulse_keeps_the_contract() {
    let mut rng = Rng::with_seed(13);
    let cases =
        random_cases(Family::Dense, 40, (60, 90), (30, 30)).into_iter().filter_map(|case| {
            let (rows, columns) = case.weights.size();
            let [column, row] =
                [rows, columns].map(|len| (0..len).map(|_| 0.5 + rng.f64()).collect::<Vec<_>>());
            let blur = column
                .iter()
                .flat_map(|y| row.iter().map(move |x| -x * y / (rows * columns) as f64));
            let mut weights: Vec<f64> = blur.collect();
            weights[rng.usize(..rows * columns)] += 2.0;
            let case = Case {
                weights: Weights::Dense { columns, weights },
                method: Method::LowRank,
                ..case
            };
            let schedule = small_target(Arch::Sm80).schedule(&problem_of(&case)).ok()?;
            let has_impulse =
                |step: &Step| matches!(step.spec, Spec::Indexed(Indexed { impulse: Some(_), .. }));
            schedule.steps.iter().any(has_impulse).then_some(case)
        });
    let cases: Vec<_> = cases.collect();
    assert!(cases.len() > 12, "only {} cases", cases.len());
    check_all(&cases, &["indexed_separable"]);
}

#[test]
fn steps_of_any_length_keep_the_contract() {
    let steps = [(1, 7), (4, 6), (6, 4), (9, 1), (3, 3), (1, 500), (500, 1), (70_000, 90_000)];
    let mut rng = Rng::with_seed(12);
    let mut case = |family: Family, (stride, dilation)| Case {
        stride: (stride, stride),
        dilation: (dilation, dilation),
        border: (Border::Wrap, Border::Symmetric),
        method: family.method(),
        ..Case::new(
            DType::U16,
            Shape::new(45, 61).channels(11),
            Weights::random(&mut rng, family, (3, 5)),
        )
    };
    for kernel in ["indexed_dense", "indexed_unstaged"] {
        check_all(&steps.map(|steps| case(Family::Dense, steps)), &[kernel]);
    }
    check_all(&steps.map(|steps| case(Family::Separable, steps)), &["indexed_separable"]);
    let transformed = steps.map(|steps| Case { method: Method::Fft, ..case(Family::Dense, steps) });
    check_all(&transformed[..5], &["fft"]);
}

#[test]
fn boxes_keep_the_contract() {
    check_all(
        &random_cases(Family::Box, 90, (100, 150), (12, 12)),
        &["separable", "indexed_separable"],
    );
    check_all(
        &random_cases(Family::Box, 60, (40, 50), (150, 70)),
        &["box", "row_groups", "indexed_separable"],
    );
}

/// Images with interior tiles, aligned and not, and kernels of the sizes that people use most.
pub(super) fn everyday_cases() -> Vec<Case> {
    let mut rng = Rng::with_seed(7);
    let mut cases = Vec::new();
    for (dtype, channels) in
        [(DType::F32, 1), (DType::U8, 3), (DType::U16, 1), (DType::F64, 1), (DType::I8, 4)]
    {
        let sizes = [
            (Family::Pad, 1),
            (Family::Dense, 3),
            (Family::Dense, 7),
            (Family::Separable, 9),
            (Family::Box, 5),
        ];
        for (family, side) in sizes {
            for width in [800 / channels / 16 * 16, 799 / channels] {
                let weights = Weights::random(&mut rng, family, (side, side));
                let mode =
                    if family == Family::Pad { Mode::Padded((2, 2), (2, 2)) } else { Mode::Same };
                let case = Case::new(dtype, Shape::new(70, width).channels(channels), weights);
                cases.push(Case { mode, method: family.method(), data: Data::Wild, ..case });
            }
        }
    }
    cases
}

#[test]
fn interior_tiles_keep_the_contract() {
    for kernel in ["copy", "direct", "separable"] {
        let serves = |case: &Case| match case.weights.size().0 {
            1 => kernel == "copy",
            _ => kernel == if case.method == Method::Direct { "direct" } else { "separable" },
        };
        check_all(&everyday_cases().into_iter().filter(serves).collect::<Vec<_>>(), &[kernel]);
    }
}

/// Kernels that are long along one axis, which keeps the oracle quick.
pub(super) fn long_cases() -> Vec<Case> {
    let mut rng = Rng::with_seed(8);
    let mut cases = Vec::new();
    for (dtype, channels) in [(DType::F32, 1), (DType::U8, 3), (DType::U16, 2)] {
        for family in [Family::Separable, Family::Box] {
            for size in [(65, 3), (2, 65), (300, 2), (17, 300), (1, 1100)] {
                let shape = if size.0 > size.1 { Shape::new(200, 50) } else { Shape::new(20, 330) };
                let case = Case::new(
                    dtype,
                    shape.channels(channels),
                    Weights::random(&mut rng, family, size),
                );
                let border = (Border::ALL[rng.usize(..5)], Border::ALL[rng.usize(..5)]);
                let data = [Data::Wild, Data::Flat(65535.0), Data::Flat(0.1)][rng.usize(..3)];
                cases.push(Case { border, cval: 9.0, data, method: family.method(), ..case });
            }
        }
    }
    cases
}

#[test]
fn long_kernels_keep_the_contract() {
    check_all(&long_cases(), &["separable", "pieces", "box"]);
    check_all(&long_cases(), &["indexed_separable", "indexed_dense"]);
}

#[test]
fn a_box_wider_than_shared_memory_is_summed_transposed() {
    for dtype in [DType::F32, DType::U8] {
        let case = Case::new(dtype, Shape::new(40, 130), Weights::mean(2, 6000));
        let case = Case { border: (Border::Constant, Border::Constant), cval: 3.0, ..case };
        for gpu in devices(0) {
            FAVOURITE.set("row_groups");
            assert_eq!(check_on_device(gpu, &case), ["box", "row_groups", "box"]);
        }
    }
}

#[test]
fn a_box_on_host_bytes_takes_a_constant_that_is_no_byte() {
    let case = Case::new(DType::U8, Shape::new(40, 200), Weights::mean(20, 20));
    let case = Case { border: (Border::Constant, Border::Constant), cval: -300.0, ..case };
    for kernel in ["separable", "box", "indexed_separable"] {
        for gpu in devices(1) {
            FAVOURITE.set(kernel);
            check_from_host(gpu, &case);
        }
    }
}

#[test]
fn the_largest_floats_do_not_overflow_a_box_mean() {
    let case = |side| Case::new(DType::F32, Shape::new(40, 130), Weights::mean(side, side));
    let cases =
        [8, 32].map(|side| Case { data: Data::Flat(-3.4e38), method: Method::Box, ..case(side) });
    check_all(&cases, &[]);
}

#[test]
fn an_empty_image_is_padded_with_the_constant() {
    let cases = [(1, 1), (3, 3), (20, 20)].map(|(rows, columns)| Case {
        mode: Mode::Padded((30, 30), (100, 100)),
        border: (Border::Constant, Border::Constant),
        cval: 5.0,
        input: (DType::U8, Arrangement::Interleaved),
        ..Case::new(DType::U8, Shape::new(0, 7), Weights::mean(rows, columns))
    });
    check_all(&cases, &[]);
}
