//! Boxes on `i32` and `f64`, which have paths of their own.

use faltung_core::{Border, DType, Method, Mode, Shape};
use faltung_cpu::{Cpu, SimdLevel};
use faltung_testkit::{Arrangement, Case, Data, Family, Limits, Rng, Weights};

use crate::threads::{bits, run};
use crate::{check, plan};

/// A random mean that keeps `dtype`, on rows without gaps.
fn mean(rng: &mut Rng, dtype: DType, limits: Limits) -> Case {
    let mut case = Case::random(rng, Family::Box, limits);
    let arrangements = [Arrangement::Interleaved, Arrangement::Cropped, Arrangement::BottomUp];
    [case.input, case.output] = [(); 2].map(|()| (dtype, arrangements[rng.usize(..3)]));
    let (rows, columns) = case.weights.size();
    (case.weights, case.cval) = (Weights::mean(rows, columns), f64::from(rng.i8(..)));
    case
}

fn wide_type(rng: &mut Rng) -> DType {
    [DType::F64, DType::F64, DType::I32][rng.usize(..3)]
}

#[test]
fn wide_sums_keep_the_contract() {
    let (cpu, mut rng) = (Cpu::new(), Rng::with_seed(1));
    for (count, image, kernel) in
        [(400, (30, 50), (9, 12)), (100, (70, 24), (60, 5)), (100, (17, 90), (4, 70))]
    {
        for _ in 0..count {
            let dtype = wide_type(&mut rng);
            let case = mean(&mut rng, dtype, Limits { image, kernel });
            check(&cpu, &Case { stride: (1, 1), ..case });
        }
    }
}

/// Strips and bands start within blocks of sums, and a strip's border may repeat the columns of another.
#[test]
fn wide_sums_do_not_depend_on_their_tiles() {
    let (cpu, mut rng) = (Cpu::new(), Rng::with_seed(2));
    for index in 0..40 {
        let (dtype, is_tall) = (wide_type(&mut rng), index % 2 == 0);
        let mut case = mean(&mut rng, dtype, Limits { image: (9, 9), kernel: (1, 1) });
        let (height, width, window) =
            if is_tall { (300, 60, (50, 4)) } else { (16, 2600, (3, 30)) };
        case.shape = Shape::new(height + rng.usize(..9), width + rng.usize(..99));
        case.shape.channels = rng.usize(1..4);
        case.weights = Weights::mean(rng.usize(1..=window.0), rng.usize(2..=window.1));
        (case.mode, case.anchor, case.stride) = (Mode::Same, None, (1, 1));
        if index % 4 == 1 {
            case.border.1 = Border::Wrap;
        }
        let input = case.input();
        let [alone, shared] =
            [1, 16].map(|threads| run(&cpu.clone().with_threads(threads), &case, &input));
        assert!(bits(&alone) == bits(&shared), "16 threads differ from one in {case:?}");
        check(&cpu.clone().with_threads(5), &case);
    }
}

#[test]
fn strips_may_lie_wholly_in_the_padding() {
    let (shape, mode) =
        (Shape { channels: 2, ..Shape::new(8, 1500) }, Mode::Padded((1, 1), (1400, 1400)));
    let case =
        Case { mode, method: Method::Box, ..Case::new(DType::F64, shape, Weights::mean(3, 20)) };
    for border in [Border::Constant, Border::Nearest, Border::Symmetric, Border::Wrap] {
        check(&Cpu::new(), &Case { border: (border, border), ..case.clone() });
    }
}

/// Equal terms are where rounding errors line up, and huge ones must not overflow on the way.
#[test]
fn the_largest_transposed_box_on_a_flat_image() {
    let case = Case::new(DType::F64, Shape::new(3, 8), Weights::mean(1024, 512));
    for value in [0.1, 0.9 * f64::MAX] {
        check(&Cpu::new(), &Case { data: Data::Flat(value), method: Method::Box, ..case.clone() });
    }
}

/// Small boxes sum values of up to 25 bits in `i32`, and must notice even a single larger one.
#[test]
fn small_boxes_of_i32_at_any_magnitude() {
    let limit = f64::from(1 << 24);
    for (seed, level) in (1..).zip(SimdLevel::available()) {
        let (cpu, mut rng) = (Cpu::new().with_level(level), Rng::with_seed(seed));
        for _ in 0..300 {
            let mut case = mean(&mut rng, DType::I32, Limits { image: (90, 40), kernel: (9, 9) });
            case.method = Method::Separable;
            let (mut input, rarity) = (case.input(), [1, 300, 3000, u32::MAX][rng.usize(..4)]);
            let large = [i32::MIN.into(), i32::MAX.into(), 4.0 * limit][rng.usize(..3)];
            input.fill(|| match rng.u32(..rarity) {
                0 => large,
                _ => ((2.0 * rng.f64() - 1.0) * limit).floor(),
            });
            case.check_on(&input, |filter, input, output| {
                plan(&cpu, filter, input, output)?.run(input.view(), output.view_mut())
            });
        }
        for value in [-limit - 1.0, -limit, limit - 1.0, limit] {
            for rows in [16, 17] {
                let case = Case::new(DType::I32, Shape::new(20, 40), Weights::mean(rows, 8));
                check(&cpu, &Case { data: Data::Flat(value), method: Method::Separable, ..case });
            }
        }
    }
}
