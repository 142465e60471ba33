//! Bad input gets an error that names the cause.

use faltung::{
    Border, DType, Device, Engine, Error, Filter, Image, Kernel, Layout, Method, Mode, Result,
    Shape, Strides, View, ViewMut,
};
use faltung_testkit::{Case, Rng};

use crate::engines;

#[track_caller]
fn assert_names<T: std::fmt::Debug>(outcome: Result<T>, causes: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    assert!(causes.iter().all(|cause| message.contains(cause)), "{message}");
}

#[test]
fn bad_kernels() {
    assert_names(Kernel::dense(0, 3, &[0.0; 0]), &["empty"]);
    assert_names(Kernel::dense(2, 2, &[1.0; 3]), &["2x2", "3 weights"]);
    assert_names(Kernel::dense(1, 2, &[1.0, f64::NAN]), &["finite"]);
    assert_names(Kernel::separable(&[f64::INFINITY], &[0.0]), &["finite"]);
    assert_names(Kernel::box_mean(0), &["empty"]);
    assert_names(Kernel::box_mean(usize::MAX), &["limit"]);
    assert_names(Kernel::gaussian(-1.0), &["sigma", "-1"]);
    assert_names(Kernel::gaussian(f64::NAN), &["sigma"]);
    assert_names(Kernel::gaussian(1e30), &["limit"]);
    assert_names(Kernel::dense(1, 2, &[1, -1]).unwrap().normalized(), &["sums to zero"]);
}

#[test]
fn bad_options() {
    let image = View::new(&[0_u8; 20], Shape::new(4, 5)).unwrap();
    let blur = || Filter::gaussian(1.0).unwrap();
    let diagonal = Filter::correlate(Kernel::dense(2, 2, &[1, 0, 0, 1]).unwrap());
    for engine in engines() {
        let apply = |filter: Filter| engine.apply(&filter, image);
        assert_names(apply(blur().stride((1, 0))), &["stride"]);
        assert_names(apply(blur().dilation(0)), &["dilation"]);
        assert_names(apply(blur().dilation(1 << 39)), &["overflows"]);
        assert_names(apply(blur().anchor((0, 9))), &["anchor 9", "9x9"]);
        assert_names(apply(blur().anchor(0).mode(Mode::Full)), &["anchor", "same"]);
        assert_names(apply(Filter::pad((usize::MAX, 1), (0, 0))), &["overflows"]);
        assert_names(apply(Filter::pad((1 << 39, 0), (1 << 39, 0))), &["overflows"]);
        assert_names(apply(blur().method(Method::Box)), &["box", "equal"]);
        assert_names(apply(diagonal.clone().method(Method::Separable)), &["outer product"]);
    }
}

#[test]
fn bad_arrays() {
    let (mut data, filter) = ([0_f32; 20], Filter::copy());
    let strides = |row| Strides { plane: 0, row, column: 1, channel: 0 };
    assert_names(View::new(&data, Shape::new(3, 5)), &["15", "20"]);
    assert_names(View::strided(&data, 0, Shape::new(4, 5), strides(6)), &["outside"]);
    assert_names(View::strided(&data, 0, Shape::new(4, 5), strides(-5)), &["outside"]);
    assert_names(ViewMut::strided(&mut data, 0, Shape::new(4, 5), strides(4)), &["overlaps"]);
    assert_names(Layout::interleaved(DType::F64, Shape::new(1 << 40, 1 << 40)), &["overflows"]);

    let input = Image::new(vec![0_f32; 20], Shape::new(5, 4)).unwrap();
    for engine in engines() {
        let output = ViewMut::new(&mut data, Shape::new(4, 5)).unwrap();
        assert_names(engine.apply_into(&filter, input.view(), output), &["4x5", "5x4"]);
        let plan = engine.plan(&filter, input.layout(), input.layout()).unwrap();
        assert_names(
            plan.run(input.view(), ViewMut::new(&mut data, Shape::new(4, 5)).unwrap()),
            &["4x5", "5x4"],
        );
    }
}

#[test]
fn an_output_larger_than_memory() {
    let outcome = Engine::cpu().apply(
        &Filter::pad((1 << 28, 0), (1 << 28, 0)),
        View::new(&[0_u8], Shape::new(1, 1)).unwrap(),
    );
    assert!(matches!(outcome, Err(Error::OutOfMemory(_))), "{outcome:?}");
}

#[test]
fn an_empty_image_gives_an_empty_result_and_has_no_mirror_image() {
    let empty = View::new(&[0_u8; 0], Shape::new(0, 5)).unwrap();
    for engine in engines() {
        assert_eq!(
            engine.apply(&Filter::gaussian(2.0).unwrap(), empty).unwrap().shape(),
            Shape::new(0, 5)
        );
        assert_names(
            engine.apply(&Filter::pad((1, 1), (1, 1)).border(Border::Wrap), empty),
            &["empty"],
        );
    }
}

#[test]
fn bad_names() {
    assert_names("reflect".parse::<Border>(), &["symmetric", "reflect101"]);
    assert_names("Mirror".parse::<Border>(), &["symmetric", "reflect101"]);
    assert_names("reflect".parse::<Mode>(), &["border", "valid"]);
    assert_names("u64".parse::<DType>(), &["u64", "i32"]);
    assert_names("gpu".parse::<Device>(), &["cuda:N"]);
    assert_names(Engine::open(Device::Cuda(99)), &["GPU"]);
}

#[test]
fn enormous_steps_and_margins_give_the_right_result_or_an_error() {
    for engine in engines() {
        let is_computed = |&seed: &u64| {
            let case = Case::random_extreme(&mut Rng::with_seed(seed));
            match engine.plan(&case.filter(), case.input().layout, case.blank_output().layout) {
                // A GPU's transforms also compute what a stride skips.
                Ok(plan)
                    if plan.device() != Device::Cpu && plan.recipe().expected_seconds() > 3e-5 =>
                {
                    return false;
                }
                Ok(plan) => {
                    case.check(|_, input, output| plan.run(input.view(), output.view_mut()))
                }
                Err(Error::Invalid(_)) => return false,
                Err(error) => panic!("{error}: {case:?}"),
            }
            true
        };
        assert!((0..300).filter(is_computed).count() > 50);
    }
}
