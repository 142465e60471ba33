//! Every method keeps the accuracy contract at every SIMD level.

use std::f64::consts::TAU;

use faltung_core::{Border, DType, Kernel, Method, Mode, Shape};
use faltung_cpu::{Cpu, SimdLevel};
use faltung_testkit::{Case, Data, Family, Limits, Rng, Weights};

use crate::{check, output_for, plan};

fn random_cases(family: Family, draws: &[(usize, Limits)]) {
    for (seed, level) in (1..).zip(SimdLevel::available()) {
        let (cpu, mut rng) = (Cpu::new().with_level(level), Rng::with_seed(seed));
        for &(count, limits) in draws {
            (0..count).for_each(|_| check(&cpu, &Case::random(&mut rng, family, limits)));
        }
    }
}

const SMALL: Limits = Limits { image: (20, 70), kernel: (7, 7) };
const LARGE_KERNEL: Limits = Limits { image: (12, 20), kernel: (30, 30) };
/// Rows too long to be joined, under kernels of some height.
const LONG: Limits = Limits { image: (14, 900), kernel: (9, 9) };
const WIDE: Limits = Limits { image: (6, 3000), kernel: (3, 5) };

#[test]
fn pad() {
    random_cases(Family::Pad, &[(600, SMALL), (20, WIDE)]);
}

#[test]
fn direct() {
    random_cases(Family::Dense, &[(600, SMALL), (60, LARGE_KERNEL), (40, LONG), (20, WIDE)]);
}

#[test]
fn separable() {
    random_cases(Family::Separable, &[(600, SMALL), (60, LARGE_KERNEL), (40, LONG), (20, WIDE)]);
}

#[test]
fn box_sums() {
    random_cases(Family::Box, &[(600, SMALL), (100, LARGE_KERNEL), (20, WIDE)]);
}

/// Random cases as `change` leaves them, for paths that plain draws seldom reach.
fn changed_cases(
    family: Family,
    count: usize,
    limits: Limits,
    change: impl Fn(&mut Case, &mut Rng),
) {
    for (seed, level) in (100..).zip(SimdLevel::available()) {
        let (cpu, mut rng) = (Cpu::new().with_level(level), Rng::with_seed(seed));
        for _ in 0..count {
            let mut case = Case::random(&mut rng, family, limits);
            change(&mut case, &mut rng);
            check(&cpu, &case);
        }
    }
}

fn on_bytes(case: &mut Case, rng: &mut Rng) {
    (case.input.0, case.output.0) = (DType::U8, DType::U8);
    case.cval = f64::from(rng.u8(..));
}

/// Mirrors the taps of a separable case and keeps their sum.
pub fn make_symmetric(case: &mut Case, rng: &mut Rng) {
    let mirrored =
        |taps: &[f64]| taps.iter().zip(taps.iter().rev()).map(|(a, b)| (a + b) / 2.0).collect();
    if let Weights::Separable { column, row } = &case.weights {
        case.weights = Weights::Separable { column: mirrored(column), row: mirrored(row) };
    }
    case.stride = (1, 1);
    if rng.u8(..8) == 0 {
        case.shape.channels = [rng.usize(6..=16), 8, 16, 32][rng.usize(..4)];
    }
}

#[test]
fn direct_on_bytes() {
    changed_cases(Family::Dense, 400, Limits { image: (12, 150), kernel: (6, 6) }, on_bytes);
    changed_cases(Family::Dense, 40, LARGE_KERNEL, on_bytes);
    changed_cases(Family::Dense, 30, LONG, on_bytes);
}

#[test]
fn symmetric_taps() {
    changed_cases(Family::Separable, 500, SMALL, make_symmetric);
    changed_cases(Family::Separable, 40, LARGE_KERNEL, make_symmetric);
    changed_cases(Family::Separable, 30, LONG, make_symmetric);
}

#[test]
fn symmetric_taps_on_bytes() {
    let change = |case: &mut Case, rng: &mut Rng| {
        on_bytes(case, rng);
        make_symmetric(case, rng);
    };
    changed_cases(Family::Separable, 400, SMALL, change);
    changed_cases(Family::Separable, 100, LARGE_KERNEL, change);
    changed_cases(Family::Separable, 30, LONG, change);
}

#[test]
fn boxes_by_every_method() {
    let change = |case: &mut Case, rng: &mut Rng| {
        case.method = [Method::Auto, Method::Direct, Method::Separable][rng.usize(..3)];
        if rng.bool() {
            on_bytes(case, rng);
        }
    };
    changed_cases(Family::Box, 600, SMALL, change);
}

/// Sums of many equal terms are where rounding errors line up.
#[test]
fn long_sums_of_a_flat_image() {
    let dense = |side: usize| {
        let mut weights = vec![0.1; side * side];
        weights[0] = 0.2;
        Weights::Dense { columns: side, weights }
    };
    let ramp: Vec<f64> = (0..400).map(|tap| 0.1 + f64::from(tap) * 1e-6).collect();
    let kernels = [
        dense(13),
        dense(45),
        dense(76),
        dense(101),
        Weights::Separable { column: ramp.clone(), row: ramp },
        Weights::Separable { column: vec![0.1; 300], row: [0.3, 0.1, 0.3].repeat(90) },
        Weights::mean(300, 300),
        Weights::mean(1400, 2),
        Weights::mean(2, 1400),
    ];
    for level in SimdLevel::available() {
        for weights in &kernels {
            for (dtype, value) in
                [(DType::F32, 0.1), (DType::F64, 0.1), (DType::U16, 65535.0), (DType::U8, 255.0)]
            {
                let case = Case::new(dtype, Shape::new(4, 3), weights.clone());
                check(&Cpu::new().with_level(level), &Case { data: Data::Flat(value), ..case });
            }
        }
    }
}

/// Rasters use the lowest `f32` for missing data.
#[test]
fn means_of_huge_values_stay_finite() {
    let bell = vec![0.1, 0.2, 0.39, 0.2, 0.1];
    let gaussian = Weights::Separable { column: bell.clone(), row: bell };
    let mean = Weights::Uniform { rows: 9, columns: 9, weight: 0.012 };
    for (weights, method) in [(gaussian, Method::Separable), (mean, Method::Box)] {
        let case = Case::new(DType::F32, Shape::new(9, 40), weights);
        check(&Cpu::new(), &Case { data: Data::Flat(f32::MIN.into()), method, ..case });
    }
}

#[test]
fn tall_thin_images() {
    for family in Family::ALL {
        changed_cases(family, 25, Limits { image: (5, 5), kernel: (6, 6) }, |case, rng| {
            case.shape.height += rng.usize(800..1400);
        });
    }
}

#[test]
fn stacks_of_small_planes() {
    for family in Family::ALL {
        changed_cases(family, 40, Limits { image: (6, 6), kernel: (5, 5) }, |case, rng| {
            case.shape.planes = rng.usize(14..50);
        });
    }
}

#[test]
fn conversions_without_padding() {
    changed_cases(Family::Pad, 500, SMALL, |case, _| {
        (case.mode, case.stride) = (Mode::Same, (1, 1))
    });
}

/// Nothing may be sized by a stride, a dilation or the distance to the image.
#[test]
fn huge_steps() {
    for family in [Family::Dense, Family::Separable, Family::Box] {
        changed_cases(family, 30, Limits { image: (9, 9), kernel: (4, 4) }, |case, rng| {
            let step = |rng: &mut Rng| [1, 7, 1000, 1 << 36][rng.usize(..4)];
            (case.stride, case.dilation) = ((step(rng), step(rng)), (step(rng), step(rng)));
            (case.mode, case.border) = (Mode::Same, (Border::Nearest, Border::Constant));
        });
    }
}

#[test]
fn sums_of_outer_products() {
    let mut served = 0;
    for (seed, level) in (200..).zip(SimdLevel::available()) {
        let (cpu, mut rng) = (Cpu::new().with_level(level), Rng::with_seed(seed));
        for _ in 0..120 {
            let size = (rng.usize(5..24), rng.usize(5..24));
            let case = Case {
                weights: Weights::low_rank(&mut rng, size),
                mode: [Mode::Same, Mode::Full][rng.usize(..2)],
                anchor: None,
                method: Method::LowRank,
                ..Case::random(&mut rng, Family::Dense, Limits { image: (14, 90), kernel: (1, 1) })
            };
            // The planner refuses terms that cancel too much.
            if plan(&cpu, &case.filter(), &case.input(), &output_for(&case)).is_ok() {
                check(&cpu, &case);
                served += 1;
            }
        }
    }
    assert!(served > 100 * SimdLevel::available().len(), "only {served} cases had a plan");
}

#[test]
fn unsharp_masks() {
    for (count, image) in [(60, (14, 90)), (8, (14, 700))] {
        changed_cases(Family::Dense, count, Limits { image, kernel: (1, 1) }, |case, rng| {
            let mask =
                Kernel::unsharp((0.4 + rng.f64(), 0.4 + 2.0 * rng.f64()), 0.3 + rng.f64()).unwrap();
            case.weights =
                Weights::Dense { columns: mask.columns(), weights: mask.weights().collect() };
            (case.mode, case.anchor, case.method) = (Mode::Same, None, Method::LowRank);
        });
    }
}

/// They are broken into pieces, and so is a long kernel.
#[test]
fn transforms_of_single_rows() {
    changed_cases(Family::Dense, 24, Limits { image: (2, 1), kernel: (1, 400) }, |case, rng| {
        case.weights = Weights::random(&mut rng.fork(), Family::Dense, (1, rng.usize(2..400)));
        case.shape = Shape { width: rng.usize(700..2500), ..case.shape }
            .planes(rng.usize(1..3))
            .channels(rng.usize(1..3));
        (case.stride, case.dilation, case.anchor) = ((1, 1), (1, 1), None);
        (case.mode, case.method) =
            ([Mode::Same, Mode::Valid, Mode::Full][rng.usize(..3)], Method::Fft);
    });
}

/// Between arrays without gaps, they go straight from row to row.
#[test]
fn small_kernels_on_plain_arrays() {
    for family in [Family::Dense, Family::Separable, Family::Box] {
        changed_cases(family, 200, Limits { image: (21, 70), kernel: (7, 7) }, |case, rng| {
            let floats = if matches!(case.input.0, DType::I32 | DType::F64) {
                DType::F64
            } else {
                DType::F32
            };
            let plain = Case::new(case.input.0, case.shape, case.weights.clone());
            (case.input, case.output) =
                (plain.input, ([floats, case.input.0][rng.usize(..2)], plain.output.1));
            case.cval = f64::from(rng.u8(..100));
            if family == Family::Box {
                case.method = Method::Separable;
                if rng.bool() {
                    on_bytes(case, rng);
                }
            }
        });
    }
}

/// Short rows are joined in batches.
#[test]
fn many_short_rows() {
    for family in [Family::Dense, Family::Separable, Family::Box] {
        changed_cases(family, 12, Limits { image: (300, 60), kernel: (7, 7) }, |_, _| {});
    }
}

#[test]
fn missing_pixels_are_interpolated() {
    for family in Family::ALL {
        for (count, limits) in [(200, SMALL), (20, LARGE_KERNEL), (6, WIDE)] {
            changed_cases(family, count, limits, |case, rng| {
                *case = Case::random_interpolation(rng, family, limits);
                match rng.u8(..8) {
                    0 | 1 if family != Family::Pad => case.method = Method::Fft,
                    2 | 3 if case.weights.table().iter().all(|&tap| tap >= 0.0) => {
                        make_symmetric(case, rng)
                    }
                    4 if limits.image == SMALL.image => case.shape.planes = 17,
                    _ => {}
                }
            });
        }
    }
}

/// Long tails are where 8-bit filters leave taps out.
#[test]
fn wide_gaussians_on_bytes() {
    changed_cases(
        Family::Separable,
        30,
        Limits { image: (10, 120), kernel: (1, 1) },
        |case, rng| {
            let mut bell = || {
                let (sigma, taps) = (2.0 + 8.0 * rng.f64(), rng.usize(20..90));
                let offsets = (0..taps).map(|tap| (tap as f64 - (taps - 1) as f64 / 2.0) / sigma);
                let bell: Vec<f64> = offsets.map(|x| (-0.5 * x * x).exp()).collect();
                bell.iter().map(|tap| tap / bell.iter().sum::<f64>()).collect()
            };
            case.weights = Weights::Separable { column: bell(), row: bell() };
            (case.mode, case.anchor, case.stride) = (Mode::Same, None, (1, 1));
            on_bytes(case, rng);
        },
    );
}

/// A Hann window from a formula, which is symmetric only to within rounding.
fn hann(taps: usize) -> Vec<f64> {
    let weight = |tap: usize| 1.0 - (TAU * (tap + 1) as f64 / (taps + 1) as f64).cos();
    (0..taps).map(|tap| weight(tap) / (taps + 1) as f64).collect()
}

/// Random cases of unit stride, with a column and a row from `taps`.
fn separable_cases(count: usize, bytes: bool, taps: impl Fn(&mut Rng) -> Vec<f64>) {
    let limits = Limits { image: (10, 120), kernel: (1, 1) };
    changed_cases(Family::Separable, count, limits, |case, rng| {
        case.weights = Weights::Separable { column: taps(rng), row: taps(rng) };
        (case.mode, case.anchor, case.stride) = (Mode::Same, None, (1, 1));
        case.method = Method::Separable;
        if bytes {
            on_bytes(case, rng);
        }
    });
}

#[test]
fn nearly_symmetric_taps_of_any_length() {
    for bytes in [false, true] {
        separable_cases(80, bytes, |rng| {
            let (noise, zeros) =
                ([0.0, 1e-14, 3e-7, 3e-5][rng.usize(..4)], vec![0.0; rng.usize(..3)]);
            let mut taps = hann(rng.usize(1..24));
            taps.iter_mut().for_each(|tap| *tap *= 1.0 + noise * rng.f64());
            [&zeros[..], &taps, &zeros].concat()
        });
    }
}

/// Negative taps lift the first pass's sums, and gains above 1 take bits from the second's.
#[test]
fn signed_and_lopsided_taps_on_bytes() {
    separable_cases(250, true, |rng| {
        let (below, gain) = ([0.0, 0.2, 0.5, 1.0][rng.usize(..4)], [0.3, 1.0, 1.4][rng.usize(..3)]);
        let mut taps: Vec<f64> = (0..rng.usize(1..16)).map(|_| rng.f64() - below).collect();
        if rng.bool() {
            taps.extend(taps.clone().iter().rev().skip(rng.usize(..2)));
        }
        let magnitude: f64 = taps.iter().map(|tap| tap.abs()).sum();
        taps.iter().map(|tap| tap * gain / magnitude).collect()
    });
}

/// Small means of bytes divide in 16 bits, and tall float windows are summed in blocks.
#[test]
fn boxes_on_long_rows() {
    let limits = Limits { image: (8, 300), kernel: (1, 1) };
    changed_cases(Family::Box, 120, limits, |case, rng| {
        (case.mode, case.anchor) = (Mode::Same, None);
        if rng.u8(..3) > 0 {
            case.weights = Weights::mean(rng.usize(1..17), rng.usize(1..18));
            on_bytes(case, rng);
        } else {
            case.weights = Weights::mean(rng.usize(14..130), rng.usize(1..4));
            case.shape = Shape::new(rng.usize(1..90), case.shape.width.min(70));
            case.input.0 = [DType::F32, DType::F64][rng.usize(..2)];
        }
    });
}

/// Prefix sums carry from one block of vectors to the next, at every step between taps.
#[test]
fn wide_boxes_of_integers() {
    changed_cases(Family::Box, 80, Limits { image: (4, 200), kernel: (1, 1) }, |case, rng| {
        (case.mode, case.anchor, case.cval) = (Mode::Same, None, 7.0);
        case.weights = Weights::mean(rng.usize(1..4), rng.usize(9..60));
        (case.input.0, case.dilation.1) =
            ([DType::U16, DType::I16][rng.usize(..2)], rng.usize(1..5));
        if rng.bool() {
            case.weights = Weights::mean(rng.usize(10..40), rng.usize(7..40));
            on_bytes(case, rng);
        }
    });
}

/// A Laplacian of Gaussian with a whole σ has zeros on its diagonals, where its terms only cancel.
#[test]
fn terms_take_no_nan_through_a_zero() {
    let weight = |i: i32| {
        let squared = f64::from((i / 13 - 6).pow(2) + (i % 13 - 6).pow(2));
        (squared - 8.0) * (-squared / 8.0).exp() / 100.0
    };
    let weights = Weights::Dense { columns: 13, weights: (0..169).map(weight).collect() };
    let case =
        |dtype| Case { data: Data::Wild, ..Case::new(dtype, Shape::new(40, 90), weights.clone()) };
    check(&Cpu::new(), &case(DType::F32));
    check(&Cpu::new(), &Case { method: Method::LowRank, ..case(DType::U8) });
}
