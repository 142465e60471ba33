//! Conv2d layers against the oracle, with every method and SIMD level.

use faltung_core::{Activation, Conv2d, Format, LayerProblem, Padding, Real};
use faltung_cpu::{Cpu, SimdLevel};
use faltung_testkit::Rng;
use faltung_testkit::layer::LayerCase;

/// Checks a case, and that other thread counts give the same bits. Returns the plan's description.
fn check(level: SimdLevel, case: &LayerCase) -> String {
    let mut description = String::new();
    case.check(|problem, input, output| {
        let plan = |threads| {
            Cpu::new().with_level(level).with_threads(threads).plan_layer(problem.clone())
        };
        description = plan(1)?.to_string();
        plan(1)?.run(input, output)?;
        let alone = output.to_vec();
        for threads in [2, 7] {
            output.fill(0xff);
            plan(threads)?.run(input, output)?;
            assert!(alone == output, "{threads} threads change the bits of {case:?}");
        }
        Ok(())
    });
    description
}

/// Checks a case in both formats at every level, and that the best level takes a `method`.
fn check_everywhere(case: &LayerCase, method: &str) {
    for level in SimdLevel::available() {
        for &format in Format::ALL {
            let description = check(level, &LayerCase { format, ..case.clone() });
            assert!(description.contains(method), "{description} for {case:?}");
        }
    }
}

#[test]
fn random_layers_match_the_oracle() {
    let mut rng = Rng::with_seed(5);
    for level in SimdLevel::available() {
        for _ in 0..250 {
            check(level, &LayerCase::random(&mut rng));
        }
    }
}

#[test]
fn random_layers_of_many_blocks_match_the_oracle() {
    let mut rng = Rng::with_seed(6);
    let levels = SimdLevel::available();
    for round in 0..60 {
        let mut case = LayerCase::random(&mut rng);
        let (long, short) = (rng.usize(100..250), rng.usize(..12));
        let more = if rng.bool() { [long, short] } else { [short, long] };
        case.input = [1, case.input[1], case.input[2] + more[0], case.input[3] + more[1]];
        case.filters = case.groups * (case.filters / case.groups).min(18);
        check(levels[round % levels.len()], &case);
    }
}

#[test]
fn random_layers_of_narrow_groups_match_the_oracle() {
    let mut rng = Rng::with_seed(8);
    for level in SimdLevel::available() {
        for _ in 0..60 {
            let (groups, fan) = (rng.usize(1..=20), 2 << rng.u8(..3));
            let mut case =
                LayerCase { groups, filters: groups * fan, ..LayerCase::random(&mut rng) };
            case.input[1] = groups * rng.usize(1..=fan);
            check(level, &case);
        }
    }
}

#[test]
fn each_method_is_taken_where_it_pays() {
    let plain = |input, filters| LayerCase::new(input, filters, (3, 3));
    check_everywhere(&plain([2, 48, 23, 30], 80), "F(4x4");
    check_everywhere(&LayerCase { real: Real::Bf16, ..plain([9, 200, 2, 2], 64) }, "F(2x2");
    check_everywhere(
        &LayerCase { stride: (2, 2), ..LayerCase::new([2, 3, 41, 50], 64, (7, 7)) },
        "pairs of rows",
    );
    check_everywhere(&LayerCase { stride: (2, 2), ..plain([2, 100, 19, 24], 128) }, "at stride 2");
    check_everywhere(&LayerCase { groups: 3, ..plain([1, 90, 16, 15], 120) }, "F(4x4");
    for (depth, fan, side) in [(1, 2, 3), (2, 2, 11)] {
        let case = LayerCase::new([2, 21 * depth, 30, 17], 21 * fan, (side, side));
        check_everywhere(&LayerCase { groups: 21, ..case }, "depthwise");
    }
    check_everywhere(
        &LayerCase { groups: 2, ..LayerCase::new([3, 24, 6, 30], 40, (6, 5)) },
        "pairs of rows",
    );
    for side in [3, 5, 6, 7, 31] {
        let case = LayerCase::new([2, 35, 20, 28], 35, (side, side));
        check_everywhere(
            &LayerCase { groups: 35, activation: Activation::Relu, ..case },
            "depthwise",
        );
    }
}

#[test]
fn winograd_keeps_full_precision_at_any_depth_and_scale() {
    for scale in [1e-20, 1e20] {
        let case =
            LayerCase { scale, bias: false, ..LayerCase::new([1, 2048, 12, 12], 16, (3, 3)) };
        assert!(check(SimdLevel::available()[0], &case).contains("F(4x4"));
    }
}

#[test]
fn tensors_beyond_the_cache_match_the_oracle() {
    for (groups, &format) in [1, 4].into_iter().zip(Format::ALL) {
        let case = LayerCase { groups, format, ..LayerCase::new([2, 4, 500, 540], 4, (1, 2)) };
        check(SimdLevel::available()[0], &case);
    }
}

#[test]
fn huge_strides_dilations_and_paddings_take_no_memory() {
    let far = 1 << 30;
    for groups in [1, 20] {
        let case = LayerCase { groups, ..LayerCase::new([2, 20, 9, 11], 20, (3, 3)) };
        check_everywhere(&LayerCase { dilation: (far, far), ..case.clone() }, "");
        check_everywhere(&LayerCase { stride: (far, far), ..case.clone() }, "");
        check_everywhere(&LayerCase { stride: (far, far), padding: Padding::Keep, ..case }, "");
    }
}

fn run(layer: &Conv2d, shape: [usize; 4], input: &[f32]) -> Vec<f32> {
    let problem = LayerProblem::new(layer, shape).unwrap();
    let mut output = vec![0.0_f32; problem.output_nchw().iter().product()];
    let plan = Cpu::new().plan_layer(problem).unwrap();
    plan.run(bytemuck::cast_slice(input), bytemuck::cast_slice_mut(&mut output)).unwrap();
    output
}

/// Equal terms round the same way every time, which is the worst case for a long sum.
#[test]
fn flat_images_under_flat_weights_keep_full_precision() {
    let mut rng = Rng::with_seed(7);
    for (shape @ [filters, depth, side, _], groups) in
        [([16, 512, 3, 3], 1), ([16, 160, 3, 3], 1), ([16, 512, 5, 5], 1), ([16, 1, 31, 31], 16)]
    {
        for _ in 0..40 {
            let (weight, value, terms) = (rng.f32() + 0.1, rng.f32() + 0.1, depth * side * side);
            let layer = Conv2d::new(shape, &vec![weight; filters * terms]).unwrap().groups(groups);
            let input = [1, depth * groups, side + 11, side + 11];
            let output = run(&layer, input, &vec![value; input.iter().product()]);
            let exact = f64::from(weight) * f64::from(value) * terms as f64;
            let squares: f64 =
                output.iter().map(|&sum| (f64::from(sum) / exact - 1.0).powi(2)).sum();
            let error = (squares / output.len() as f64).sqrt();
            assert!(error < 1e-5, "{error:e} for {shape:?} of {weight} on {value}");
        }
    }
}

#[test]
fn activations_keep_nan_and_survive_extremes() {
    let identity = Conv2d::new([1, 1, 1, 1], &[1.0_f32]).unwrap();
    let apply = |activation, input: &[f32]| {
        run(&identity.clone().activation(activation), [1, 1, 1, input.len()], input)
    };
    for &activation in Activation::ALL {
        assert!(apply(activation, &[1.0, f32::NAN, -1.0])[1].is_nan(), "{activation}");
    }
    let extremes = [-3e38, -200.0, 0.0, 200.0, 3e38];
    assert_eq!(apply(Activation::Sigmoid, &extremes), [0.0, 0.0, 0.5, 1.0, 1.0]);
    assert_eq!(apply(Activation::Silu, &extremes), [0.0, 0.0, 0.0, 200.0, 3e38]);
    assert_eq!(apply(Activation::Gelu, &extremes), [0.0, 0.0, 0.0, 200.0, 3e38]);
    assert_eq!(apply(Activation::Softmax, &[-3e38, 3e38, 0.0, 3e38]), [0.0, 0.5, 0.0, 0.5]);
    assert_eq!(apply(Activation::Softmax, &[-1e30, -1e30]), [0.5, 0.5]);
}
