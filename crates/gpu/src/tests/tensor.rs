//! 8-bit images on tensor cores.

use faltung_core::{DType, Method, Shape};
use faltung_testkit::{Case, Data, Family, Rng, Weights};

use super::contract::{check_all, random_cases};

/// Random geometry, layouts and weights, on bytes.
fn on_bytes(family: Family, count: u64, kernel: (usize, usize)) -> Vec<Case> {
    let cases = random_cases(family, count, (90, 130), kernel).into_iter().enumerate();
    cases
        .map(|(i, case)| Case {
            input: (DType::U8, case.input.1),
            output: (if i % 5 == 0 { DType::I8 } else { DType::U8 }, case.output.1),
            shape: Shape {
                width: case.shape.width.next_multiple_of(if i % 3 == 1 { 1 } else { 16 }),
                ..case.shape
            },
            stride: (1, 1),
            cval: 200.0,
            method: family.method(),
            ..case
        })
        .collect()
}

/// Blurs and edge filters of photographs, whose results do not saturate.
pub(super) fn photograph_cases() -> Vec<Case> {
    let bell = |sigma: f64, order: i32| -> Vec<f64> {
        let radius = (4.0 * sigma) as i32;
        let height = |x: f64| x.powi(order) * (-0.5 * x * x).exp() / (sigma * 2.507);
        (-radius..=radius).map(|i| height(f64::from(i) / sigma)).collect()
    };
    let mut rng = Rng::with_seed(11);
    let mut spread = |side: usize| {
        let weights = (0..side * side).map(|_| 2.0 * rng.f64() / (side * side) as f64).collect();
        (Weights::Dense { columns: side, weights }, Method::Direct)
    };
    let separable = |column, row| (Weights::Separable { column, row }, Method::Separable);
    let kernels = [
        spread(7),
        spread(15),
        separable(bell(2.0, 0), bell(2.0, 0)),
        separable(bell(8.0, 0), bell(1.0, 1)),
        separable(bell(30.0, 0), bell(0.5, 0)),
        separable(bell(0.5, 1), bell(30.0, 0)),
        (Weights::mean(30, 8), Method::Box),
    ];
    let case = |(weights, method), data| Case {
        method,
        data,
        ..Case::new(DType::U8, Shape::new(70, 150).channels(3), weights)
    };
    let data = [Data::Noise, Data::NonNegative, Data::Flat(255.0)];
    kernels.into_iter().flat_map(|kernel| data.map(|data| case(kernel.clone(), data))).collect()
}

#[test]
fn dense_kernels_keep_the_contract() {
    check_all(&on_bytes(Family::Dense, 45, (12, 12)), &["tensor_dense"]);
}

#[test]
fn separable_kernels_and_boxes_keep_the_contract() {
    let cases = [Family::Separable, Family::Box].map(|family| on_bytes(family, 30, (40, 20)));
    check_all(&cases.concat(), &["tensor_separable"]);
}

#[test]
fn photographs_keep_the_contract() {
    let (dense, separable): (Vec<_>, Vec<_>) =
        photograph_cases().into_iter().partition(|case| case.method == Method::Direct);
    check_all(&dense, &["tensor_dense"]);
    check_all(&separable, &["tensor_separable"]);
}
