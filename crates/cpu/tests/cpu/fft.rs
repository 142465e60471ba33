//! The FFT method: the accuracy contract, equal bits on any number of threads, and the bound on memory.

use faltung_core::{Border, DType, Error, Method, Mode, Shape};
use faltung_cpu::{Cpu, SimdLevel};
use faltung_testkit::{Case, Data, Family, Limits, Rng, Usage, Weights};

use crate::threads::{bits, run};
use crate::{check, output_for, plan};

fn at_each_level(seed: u64, mut test: impl FnMut(&Cpu, &mut Rng)) {
    for (seed, level) in (seed..).zip(SimdLevel::available()) {
        test(&Cpu::new().with_level(level), &mut Rng::with_seed(seed));
    }
}

fn random_cases(count: usize, limits: Limits) {
    at_each_level(200, |cpu, rng| {
        (0..count).for_each(|_| check(cpu, &Case::random_fft(rng, limits)))
    });
}

/// Positive weights that sum to 1.
fn smoothing(rng: &mut Rng, (rows, columns): (usize, usize)) -> Weights {
    let weights: Vec<f64> = (0..rows * columns).map(|_| rng.f64() + 0.01).collect();
    let sum: f64 = weights.iter().sum();
    Weights::Dense { columns, weights: weights.iter().map(|weight| weight / sum).collect() }
}

fn forced(dtype: DType, shape: Shape, weights: Weights) -> Case {
    Case { method: Method::Fft, ..Case::new(dtype, shape, weights) }
}

/// Checks a case on an image that holds `value(row, column, channel)`.
fn check_picture(cpu: &Cpu, case: &Case, mut value: impl FnMut(usize, usize, usize) -> f64) {
    let (Shape { width, channels, .. }, mut input, mut indices) = (case.shape, case.input(), 0..);
    input.fill(|| {
        indices
            .next()
            .map_or(0.0, |i| value(i / channels / width, i / channels % width, i % channels))
    });
    case.check_on(&input, |filter, input, output| {
        plan(cpu, filter, input, output)?.run(input.view(), output.view_mut())
    });
}

#[test]
fn small_images() {
    random_cases(1000, Limits { image: (20, 70), kernel: (7, 7) });
}

#[test]
fn kernels_larger_than_the_image() {
    random_cases(120, Limits { image: (12, 20), kernel: (50, 50) });
}

#[test]
fn many_tiles() {
    random_cases(25, Limits { image: (400, 400), kernel: (5, 5) });
    random_cases(30, Limits { image: (6, 4000), kernel: (2, 40) });
    random_cases(30, Limits { image: (4000, 6), kernel: (40, 2) });
}

#[test]
fn an_empty_image_is_all_border() {
    let case = forced(DType::F32, Shape::new(0, 3), smoothing(&mut Rng::with_seed(1), (3, 3)));
    let border = (Border::Constant, Border::Constant);
    check(&Cpu::new(), &Case { mode: Mode::Padded((2, 3), (1, 1)), border, cval: 4.5, ..case });
}

/// Lines and edges are where a transform's errors gather, and far more than `f64` resolves is left to the rounds.
#[test]
fn wild_shapes_of_any_magnitude_leave_the_rest_alone() {
    let single = [
        (1.0, 1e3),
        (1.0, 1e6),
        (1.0, -1e20),
        (1.0, 3e38),
        (1e-33, 1e-27),
        (1e-33, 1.0),
        (1e30, -3.4e38),
    ];
    let double = [(1.0, 1e6), (1e-300, 1e-290), (1.0, 1.7e308), (1e300, -1e308)];
    let levels = single
        .map(|pair| (DType::F32, pair))
        .into_iter()
        .chain(double.map(|pair| (DType::F64, pair)));
    at_each_level(210, |cpu, rng| {
        for ((dtype, (sky, wild)), shape) in
            levels.clone().flat_map(|levels| (0..5).map(move |shape| (levels, shape)))
        {
            let (size, side) =
                (Shape::new(rng.usize(60..130), rng.usize(60..200)), rng.usize(2..8));
            let weights =
                if rng.bool() { smoothing(rng, (side, side)) } else { Weights::mean(side, side) };
            let (top, left) = (rng.usize(10..40), rng.usize(10..40));
            check_picture(cpu, &forced(dtype, size, weights), |y, x, _| {
                let distance = (y.abs_diff(top).pow(2) + x.abs_diff(left).pow(2)) as f64;
                let lit = [y == top, x == left, y < top && x < left, y + left == x + top];
                let share =
                    lit.get(shape).map_or_else(|| (-distance / 4.0).exp(), |&lit| lit.into());
                sky * (1.0 + rng.f64()) + wild * share
            });
        }
    });
}

#[test]
fn each_channel_keeps_its_own_level() {
    at_each_level(220, |cpu, rng| {
        for channels in [2, 3, 4, 7, 9] {
            let case =
                forced(DType::F32, Shape::new(70, 90).channels(channels), smoothing(rng, (5, 7)));
            // The faintest channel is the commonest magnitude, and so sets the array's level.
            check_picture(cpu, &case, |y, _, channel| match channel {
                0 => 1e-20 * if rng.usize(..500) == 0 { 1e25 } else { 1.0 + rng.f64() },
                1 if y < 20 => 1e30 * rng.f64(),
                2 => 1e-20 * rng.f64(),
                _ => 0.0,
            });
        }
    });
}

#[test]
fn a_constant_border_is_no_part_of_the_level() {
    at_each_level(230, |cpu, rng| {
        for cval in [90.0, -1e4, 3e38, f64::INFINITY] {
            let case = forced(DType::F32, Shape::new(60, 60), smoothing(rng, (9, 9)));
            check(
                cpu,
                &Case {
                    data: Data::Flat(1.0),
                    border: (Border::Constant, Border::Wrap),
                    cval,
                    ..case
                },
            );
        }
    });
}

#[test]
fn infinities_keep_their_signs_under_wide_kernels() {
    at_each_level(240, |cpu, rng| {
        for _ in 0..12 {
            let size = (rng.usize(1..12), rng.usize(30..150));
            let weights = if rng.bool() {
                smoothing(rng, size)
            } else {
                Weights::random(rng, Family::Dense, size)
            };
            let case = forced(DType::F32, Shape::new(30, 200).channels(rng.usize(1..4)), weights);
            check(cpu, &Case { data: Data::Wild, seed: rng.u64(..), ..case });
        }
    });
}

/// Kernels this large make tiles that a team shares, and the tall images leave it the last of many.
#[test]
fn bits_do_not_depend_on_the_thread_count() {
    at_each_level(250, |cpu, rng| {
        for index in 0..14 {
            let mut case = Case::random_fft(rng, Limits { image: (20, 20), kernel: (5, 5) });
            let (size, image) =
                if index % 2 == 0 { (rng.usize(80..200), 300) } else { (rng.usize(20..60), 900) };
            case.weights = Weights::random(rng, Family::Dense, (size, size));
            case.shape =
                Shape::new(image, rng.usize(200..400)).channels(case.shape.channels.min(3));
            (case.mode, case.dilation) = (Mode::Same, (1, 1));
            let input = case.input();
            let [alone, few, many] =
                [1, 3, 16].map(|threads| run(&cpu.clone().with_threads(threads), &case, &input));
            assert!(bits(&alone) == bits(&few) && bits(&alone) == bits(&many), "{:?}", case.shape);
        }
    });
}

/// A stride keeps the oracle quick, and leaves the tile as large as without one.
#[test]
fn tiles_that_a_team_shares_keep_the_contract() {
    at_each_level(260, |cpu, rng| {
        for data in [Data::Noise, Data::Wild, Data::Stars, Data::Fading, Data::Bars] {
            let size = (rng.usize(100..200), rng.usize(100..200));
            let case = forced(
                DType::F32,
                Shape::new(330, 370).channels(rng.usize(1..3)),
                smoothing(rng, size),
            );
            check(&cpu.clone().with_threads(5), &Case { data, stride: (19, 23), ..case });
        }
    });
}

/// The kernel is an outer product, so that the planner's own copies of it take no room.
fn blur(dtype: DType, shape: Shape, (rows, columns): (usize, usize)) -> Case {
    let taps =
        |count: usize| (0..count).map(|tap| (1.0 + (tap % 7) as f64) / count as f64).collect();
    forced(dtype, shape, Weights::Separable { column: taps(rows), row: taps(columns) })
}

/// Stars make the run take all the memory that it ever can.
#[test]
fn memory_stays_within_three_padded_images() {
    let cases = [
        (DType::F32, Shape::new(1000, 1500), (301, 301)),
        (DType::F32, Shape::new(700, 900).channels(3), (200, 90)),
        (DType::F32, Shape::new(1500, 1500), (31, 31)),
        (DType::F64, Shape::new(900, 900), (900, 900)),
        (DType::F32, Shape::new(30, 30), (2051, 2051)),
        (DType::F32, Shape::new(2, 100_000), (1, 20_000)),
    ];
    for (dtype, shape, (rows, columns)) in cases {
        let case = blur(dtype, shape, (rows, columns));
        let (filter, mut input, mut output) = (case.filter(), case.input(), output_for(&case));
        let mut index = 0..;
        input.fill(|| if index.next().is_some_and(|i| i % 499 == 0) { 1e7 } else { 1.0 });
        let Usage { peak, .. } = Usage::of_new_thread(usize::MAX, || {
            let plan = plan(&Cpu::new().with_threads(64), &filter, &input, &output).unwrap();
            plan.run(input.view(), output.view_mut()).unwrap();
        });
        let padded = (shape.height + rows - 1) * (shape.width + columns - 1) * shape.channels;
        assert!(peak <= 3 * padded * dtype.size() + (16 << 20), "{peak} bytes for {shape}");
    }
}

#[test]
fn a_spectrum_that_cannot_be_had_is_an_error() {
    let case = blur(DType::F32, Shape::new(10, 10), (1500, 1500));
    let (filter, input, output) = (case.filter(), case.input(), output_for(&case));
    Usage::of_new_thread(1 << 20, || {
        let result = plan(&Cpu::new(), &filter, &input, &output);
        assert!(matches!(result, Err(Error::OutOfMemory(_))), "{result:?}");
    });
}

/// Each tile then holds one output of one of the dilation's phases.
#[test]
fn a_stride_may_be_wider_than_a_tile_of_a_dilated_kernel() {
    let weights = Weights::random(&mut Rng::with_seed(1), Family::Dense, (3, 3));
    let case = Case::new(DType::F32, Shape::new(5, 9000), weights);
    check(&Cpu::new(), &Case { stride: (1, 1025), dilation: (1, 2), method: Method::Fft, ..case });
}
