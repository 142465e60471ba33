//! Transforms and interpolation against the oracle.

use faltung_core::{Border, DType, Method, Mode, Nan, Shape};
use faltung_testkit::{Case, Data, Family, Limits, Rng, Weights};

use super::contract::check_all;
use super::{check_on_device, devices};

#[test]
fn fused_transforms_keep_the_contract() {
    let limits = Limits { image: (90, 150), kernel: (14, 14) };
    let cases: Vec<_> =
        (0..90).map(|seed| Case::random_fft(&mut Rng::with_seed(seed), limits)).collect();
    check_all(&cases, &["fft"]);
}

/// The same filter with its dilation written out as zeros: a large kernel that keeps the oracle quick.
fn spread(case: Case) -> Case {
    let ((rows, columns), (down, across), taps) =
        (case.weights.size(), case.dilation, case.weights.table());
    let width = (columns - 1) * across + 1;
    let mut weights = vec![0.0; ((rows - 1) * down + 1) * width];
    for (i, tap) in taps.into_iter().enumerate() {
        weights[i / columns * down * width + i % columns * across] = tap;
    }
    Case { weights: Weights::Dense { columns: width, weights }, dilation: (1, 1), ..case }
}

/// Kernels that reach far, by dilation or by zeros, and outputs thinned by a stride.
pub(super) fn large_cases() -> Vec<Case> {
    let mut rng = Rng::with_seed(11);
    let data = [
        Data::Noise,
        Data::Stars,
        Data::Wild,
        Data::Gaps,
        Data::Fading,
        Data::NonNegative,
        Data::Bars,
    ];
    let types = [
        (DType::F32, DType::F32),
        (DType::F32, DType::U16),
        (DType::F64, DType::F64),
        (DType::U8, DType::U8),
    ];
    let mut cases = Vec::new();
    for (i, data) in data.into_iter().enumerate() {
        for (j, (input, output)) in types.into_iter().enumerate() {
            let family = if (i + j) % 4 == 3 { Family::Separable } else { Family::Dense };
            let (shape, dilation) = match (i + 2 * j) % 3 {
                0 => (Shape::new(150, 420).channels(2), (14, 17)),
                1 => (Shape::new(200, 90).planes(3), (16, 9)),
                _ => (Shape::new(60, 70), (3, 5)),
            };
            let case = Case::new(input, shape, Weights::random(&mut rng, family, (9, 8)));
            let border = (Border::ALL[rng.usize(..5)], Border::ALL[rng.usize(..5)]);
            let output = (output, case.output.1);
            let case = Case {
                output,
                data,
                dilation,
                border,
                cval: 3.0,
                stride: (2, 1),
                method: Method::Fft,
                ..case
            };
            cases.push(if (i + j) % 3 == 2 { case } else { spread(case) });
        }
    }
    cases
}

#[test]
fn large_transforms_keep_the_contract() {
    check_all(&large_cases(), &["fft", "fft_passes"]);
}

#[test]
fn a_few_jobs_of_one_round_have_a_launch_for_each_pass() {
    let weights = Weights::Dense { columns: 3, weights: vec![0.1, 0.2, 0.1, 0.3, 0.05, 0.2] };
    // Only signed values need a record that is cleared first.
    for (dtype, clearing) in [(DType::U8, 0), (DType::I8, 1)] {
        let case = Case::new(dtype, Shape::new(150, 190).channels(3), weights.clone());
        let case = spread(Case { dilation: (130, 70), method: Method::Fft, ..case });
        for gpu in devices(3) {
            assert_eq!(check_on_device(gpu, &case)[clearing..], ["fft_passes"; 3]);
        }
    }
}

#[test]
fn the_longest_transforms_keep_the_contract() {
    let case = |(size, dilation)| Case {
        data: Data::Stars,
        mode: Mode::Valid,
        dilation,
        method: Method::Fft,
        ..Case::new(
            DType::F32,
            Shape::new(dilation.0 * 2 + 40, dilation.1 * 2 + 30),
            Weights::random(&mut Rng::with_seed(4), Family::Dense, size),
        )
    };
    check_all(
        &[((3, 3), (300, 280)), ((1, 3), (1, 1500)), ((3, 1), (900, 1)), ((3, 3), (560, 20))]
            .map(case)
            .map(spread),
        &["fft_passes"],
    );
}

#[test]
fn transforms_keep_the_contract_at_both_ends_of_the_range() {
    let weights = Weights::Dense { columns: 3, weights: vec![0.1, 0.2, 0.1, 0.3, 0.05, 0.2] };
    let flat = [
        (DType::F32, -3.4e38),
        (DType::F32, 1e-35),
        (DType::F64, 1.7e308),
        (DType::F64, 1e-300),
        (DType::F32, 0.0),
    ];
    let case = |(dtype, value), dilation| Case {
        data: Data::Flat(value),
        dilation,
        method: Method::Fft,
        ..Case::new(dtype, Shape::new(50, 60), weights.clone())
    };
    check_all(
        &[flat.map(|flat| case(flat, (1, 1))), flat.map(|flat| spread(case(flat, (140, 70))))]
            .concat(),
        &["fft", "fft_passes"],
    );
}

pub(super) fn missing_cases(count: u64) -> Vec<Case> {
    let case = |seed| {
        let family = [Family::Dense, Family::Separable, Family::Box][seed as usize % 3];
        let case = Case::random_interpolation(
            &mut Rng::with_seed(seed),
            family,
            Limits { image: (60, 300), kernel: (8, 8) },
        );
        if seed % 4 == 3 { Case { method: Method::Fft, ..case } } else { case }
    };
    (0..count).map(case).collect()
}

#[test]
fn missing_pixels_are_interpolated() {
    check_all(&missing_cases(40), &["find_missing", "renormalize", "fft"]);
}

#[test]
fn a_transform_renormalises_as_it_stores() {
    let weights =
        Weights::Dense { columns: 9, weights: (1..=81).map(|i| f64::from(i % 7) + 0.5).collect() };
    let cases = [DType::F32, DType::U16, DType::F64].map(|output| {
        let case = Case::new(DType::F32, Shape::new(70, 90).channels(2), weights.clone());
        Case {
            output: (output, case.output.1),
            data: Data::Gaps,
            nan: Nan::Interpolate,
            method: Method::Fft,
            ..case
        }
    });
    for (i, case) in cases.iter().enumerate() {
        for gpu in devices(i) {
            assert!(!check_on_device(gpu, case).contains(&"renormalize"));
        }
    }
    let (shape, dilation) = (Shape::new(150, 190), (16, 17));
    let in_passes = spread(Case { shape, dilation, ..cases[0].clone() });
    for gpu in devices(3) {
        assert!(check_on_device(gpu, &in_passes).ends_with(&["fft_passes"; 4]));
    }
}
