//! Conv2d layers through the engine.

use faltung::{Activation, Conv2d, Engine, Image, Padding, Real, Shape, Value, bf16, f16};
use faltung_testkit::Rng;
use faltung_testkit::layer::LayerCase;

use crate::engines;

/// The figures in `conv2d.json` are those of CUDANet's tests.
#[test]
fn published_cases_give_their_figures() {
    let cases: Vec<serde_json::Value> = serde_json::from_str(include_str!("conv2d.json")).unwrap();
    assert_eq!(cases.len(), 7);
    for case in cases {
        let shape =
            |key: &str| -> [usize; 4] { serde_json::from_value(case[key].clone()).unwrap() };
        let pair =
            |key: &str| -> (usize, usize) { serde_json::from_value(case[key].clone()).unwrap() };
        let values = |key: &str| -> Vec<f32> { serde_json::from_value(case[key].clone()).unwrap() };
        let activation: Activation = case["activation"].as_str().unwrap_or("none").parse().unwrap();
        let layer = Conv2d::new(shape("weight_shape"), &values("weight")).unwrap();
        let layer = layer.stride(pair("stride")).padding(pair("padding")).activation(activation);
        for engine in engines() {
            let (output, output_shape) =
                engine.apply_layer(&layer, &values("input"), shape("input_shape")).unwrap();
            assert_eq!(output_shape, shape("output_shape"));
            for (got, want) in output.into_iter().zip(values("expected")) {
                assert!((got - want).abs() <= 1e-5, "{got} is not {want} in {}", case["name"]);
            }
        }
    }
}

#[test]
fn same_padding_puts_the_odd_cell_after_the_input() {
    let layer = Conv2d::new([1, 1, 1, 3], &[1.0_f32; 3]).unwrap().stride(2).padding(Padding::Same);
    for engine in engines() {
        let (output, _) =
            engine.apply_layer(&layer, &[1.0_f32, 2.0, 3.0, 4.0], [1, 1, 1, 4]).unwrap();
        assert_eq!(output, [6.0, 7.0]);
    }
}

#[test]
fn f32_keeps_more_than_eleven_bits_by_default() {
    let identity: Vec<f32> = (0..64 * 64).map(|i| f32::from(i % 65 == 0)).collect();
    let (layer, input) =
        (Conv2d::new([64, 64, 1, 1], &identity).unwrap(), vec![2049.0_f32; 64 * 8 * 8]);
    for engine in engines() {
        assert_eq!(engine.apply_layer(&layer, &input, [1, 64, 8, 8]).unwrap().0, input);
    }
}

#[test]
fn random_layers_match_the_oracle() {
    fn check<T: Value>(engine: &Engine, case: &LayerCase) {
        case.check(|problem, input, output| {
            let plan = engine.plan_layer(&problem.layer, case.format.arrange(case.input))?;
            plan.run::<T>(bytemuck::cast_slice(input), bytemuck::cast_slice_mut(output))
        });
    }
    for engine in engines() {
        let mut rng = Rng::with_seed(22);
        for case in (0..24).map(|_| LayerCase::random(&mut rng)) {
            match case.real {
                Real::F32 => check::<f32>(&engine, &case),
                Real::F16 => check::<f16>(&engine, &case),
                Real::Bf16 => check::<bf16>(&engine, &case),
            }
        }
    }
}

#[test]
fn new_values_reach_later_plans_and_spare_earlier_ones() {
    for engine in engines() {
        let mut layer = Conv2d::new([1, 1, 1, 1], &[2.0_f32]).unwrap();
        let apply = |layer: &Conv2d| engine.apply_layer(layer, &[10.0_f32], [1; 4]).unwrap().0;
        let (earlier, mut output) = (engine.plan_layer(&layer, [1; 4]).unwrap(), [0.0_f32]);
        layer.set_weights(&[3.0_f32]).unwrap();
        assert_eq!(apply(&layer), [30.0]);
        layer.set_bias(Some(&[1.0_f32])).unwrap();
        assert_eq!(apply(&layer), [31.0]);
        earlier.run(&[10.0], &mut output).unwrap();
        assert_eq!(output, [20.0]);
    }
}

#[test]
fn tensors_can_stay_on_a_gpu() {
    let layer = Conv2d::new([1, 1, 1, 2], &[1.0_f32, 10.0]).unwrap();
    let host = |values: &[f32]| Image::new(values.to_vec(), Shape::new(1, values.len())).unwrap();
    for engine in engines() {
        let plan = engine.plan_layer(&layer, [1, 1, 1, 3]).unwrap();
        let on_cpu = plan.device() == faltung::Device::Cpu;
        let owner = if on_cpu { Engine::vm() } else { engine };
        let input = owner.upload(host(&[1.0, 2.0, 3.0]).view()).unwrap();
        let mut output = owner.upload(host(&[0.0; 2]).view()).unwrap();
        assert_eq!(plan.run_on_device(input.view(), output.view_mut()).is_err(), on_cpu);
        let expected = if on_cpu { [0.0; 2] } else { [21.0, 32.0] };
        assert_eq!(output.download().unwrap().as_slice::<f32>().unwrap(), expected);
    }
}

#[test]
fn bad_input_is_refused_with_its_numbers() {
    let layer = Conv2d::new([6, 2, 3, 3], &[1.0_f32; 108]).unwrap();
    let refuses =
        |error: faltung::Error, words: &str| assert!(error.to_string().contains(words), "{error}");
    refuses(
        Conv2d::new([6, 2, 3, 3], &[1.0_f32; 107]).unwrap_err(),
        "[6, 2, 3, 3], but 107 values",
    );
    refuses(layer.clone().with_bias(&[f16::ONE; 6]).unwrap_err(), "must be f32, not f16");
    for engine in engines() {
        let plan = |layer: Conv2d, shape| engine.plan_layer(&layer, shape);
        refuses(plan(layer.clone(), [1, 3, 5, 5]).unwrap_err(), "has 3 channels");
        refuses(
            plan(layer.clone().groups(4), [1, 8, 5, 5]).unwrap_err(),
            "4 groups do not divide the 6 filters",
        );
        refuses(
            plan(layer.clone().groups(3), [1, 7, 5, 5]).unwrap_err(),
            "3 groups do not divide the input's 7",
        );
        refuses(plan(layer.clone(), [1, 2, 2, 5]).unwrap_err(), "2x5");
        refuses(plan(layer.clone(), [usize::MAX, 2, 5, 5]).unwrap_err(), "2^40");
        assert!(
            plan(layer.clone().dilation(usize::MAX).padding(Padding::Keep), [1, 2, 5, 5]).is_err()
        );

        let (plan, mut output) = (plan(layer.clone(), [1, 2, 3, 3]).unwrap(), [7.0_f32; 6]);
        refuses(plan.run(&[1.0; 17], &mut output).unwrap_err(), "18 values, but it has 17");
        refuses(plan.run(&[1.0; 18], &mut output[1..]).unwrap_err(), "6 values, but it has 5");
        refuses(
            plan.run(&[bf16::ONE; 18], &mut [bf16::ONE; 6]).unwrap_err(),
            "f32, but the input is bf16",
        );
        assert_eq!(output, [7.0; 6]);
        assert_eq!(
            engine.apply_layer::<f32>(&layer, &[], [0, 2, 3, 3]).unwrap(),
            (vec![], [0, 6, 1, 1])
        );
    }
}
