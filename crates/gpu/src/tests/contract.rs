//! Each kernel against the oracle.

use std::collections::BTreeSet;

use faltung_core::{Border, DType, Method, Mode, Shape};
use faltung_testkit::{Arrangement, Case, Data, Family, Limits, Rng, Weights};
use rayon::prelude::*;

use super::{check_from_host, check_on_device, devices};

pub(super) fn random_cases(
    family: Family,
    count: u64,
    image: (usize, usize),
    kernel: (usize, usize),
) -> Vec<Case> {
    let case = |seed| Case::random(&mut Rng::with_seed(seed), family, Limits { image, kernel });
    (0..count).map(|i| case(1000 * kernel.0 as u64 + i)).collect()
}

/// Checks the cases, and that between them they ran each of `kernels`.
pub(super) fn check_all(cases: &[Case], kernels: &[&str]) {
    let run = |(i, case): (usize, &Case)| {
        if i % 4 == 0 {
            devices(i).iter().for_each(|gpu| check_from_host(gpu, case));
        }
        devices(i).iter().flat_map(|gpu| check_on_device(gpu, case)).collect::<Vec<_>>()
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
    check_all(&random_cases(Family::Dense, 150, (80, 200), (7, 7)), &["direct", "gather"]);
}

#[test]
fn large_dense_kernels_keep_the_contract() {
    check_all(&random_cases(Family::Dense, 30, (40, 70), (45, 45)), &["pieces"]);
}

#[test]
fn separable_kernels_keep_the_contract() {
    check_all(
        &random_cases(Family::Separable, 120, (110, 170), (14, 14)),
        &["separable", "direct"],
    );
}

#[test]
fn boxes_keep_the_contract() {
    check_all(&random_cases(Family::Box, 90, (100, 150), (12, 12)), &["separable"]);
    check_all(&random_cases(Family::Box, 60, (40, 50), (150, 70)), &["box", "row_groups"]);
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
    check_all(&everyday_cases(), &["copy", "direct", "separable"]);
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
}

#[test]
fn a_box_wider_than_shared_memory_is_summed_transposed() {
    for dtype in [DType::F32, DType::U8] {
        let case = Case::new(dtype, Shape::new(40, 130), Weights::mean(2, 6000));
        let case = Case { border: (Border::Constant, Border::Constant), cval: 3.0, ..case };
        for gpu in devices(0) {
            assert_eq!(check_on_device(gpu, &case), ["box", "row_groups", "box"]);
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
