//! The FFT method on every device: what a transform is apt to get wrong, and that no choice of method shows.

use faltung::{DType, Device, Engine, Error, Filter, Kernel, Method, Nan, Shape, View};
use faltung_testkit::{Case, Data, Family, Limits, Meter, Rng, Usage, Weights};

use crate::engines;

#[global_allocator]
static METER: Meter = Meter;

fn transformed(filter: &Filter, image: &[f32], side: usize) -> Vec<Vec<f32>> {
    let (filter, image) =
        (filter.clone().method(Method::Fft), View::new(image, Shape::new(side, side)).unwrap());
    let apply = |engine: &Engine| engine.apply(&filter, image).unwrap().into_vec().unwrap();
    engines().iter().map(apply).collect()
}

#[test]
fn a_nan_spoils_exactly_the_outputs_that_read_it() {
    let mut image = [1_f32; 64 * 64];
    image[32 * 64 + 32] = f32::NAN;
    let dense = Kernel::dense(15, 15, &(1..=225).collect::<Vec<i32>>()).unwrap();
    for (kernel, radius) in [(dense, 7), (Kernel::box_mean(7).unwrap(), 3)] {
        let sum = kernel.sum() as f32;
        for result in transformed(&Filter::correlate(kernel), &image, 64) {
            for (i, value) in result.into_iter().enumerate() {
                let reads_it = (i / 64).abs_diff(32).max((i % 64).abs_diff(32)) <= radius;
                let right =
                    if reads_it { value.is_nan() } else { (value / sum - 1.0).abs() <= 1e-5 };
                assert!(right, "output {i} is {value}");
            }
        }
    }
}

/// The virtual machine's device memory is the host's, so this sees all that a GPU would allocate. It also
/// sees the machine's own registers, which take several MiB more whenever this thread runs a block.
#[test]
fn a_large_kernel_on_a_small_image_takes_a_few_mebibytes() {
    let case = |seed| {
        let weights = Weights::random(&mut Rng::with_seed(seed), Family::Dense, (101, 101));
        Case { method: Method::Fft, ..Case::new(DType::F64, Shape::new(128, 128), weights) }
    };
    let (image, filters) = (case(0).input(), [1, 2].map(|seed| case(seed).filter()));
    for (device, _) in faltung::devices() {
        let engine = Engine::open(device).unwrap();
        let most = if device == Device::Vm { 16 << 20 } else { 6 << 20 };
        // The first call also compiles. The second has new weights, and so a spectrum of its own.
        let [_, Usage { peak, .. }] = filters.each_ref().map(|filter| {
            Usage::of_new_thread(usize::MAX, || drop(engine.apply(filter, image.view()).unwrap()))
        });
        assert!((128 * 128 * 8..most).contains(&peak), "{peak} bytes on {device}");
    }
}

#[test]
fn missing_pixels_are_filled_in_unless_the_whole_window_is_missing() {
    let filter = Filter::box_mean(3).unwrap().nan(Nan::Interpolate);
    let mut ramp: Vec<f32> = (0..25_u8).map(f32::from).collect();
    ramp[12] = f32::NAN;
    for result in transformed(&filter, &ramp, 5) {
        assert!((result[12] - 12.0).abs() < 24e-5, "{result:?}");
    }
    (1..4).for_each(|row| ramp[5 * row + 1..][..3].fill(f32::NAN));
    for result in transformed(&filter, &ramp, 5) {
        assert!(
            result.iter().enumerate().all(|(i, value)| value.is_nan() == (i == 12)),
            "{result:?}"
        );
    }
}

/// Each result is held against the oracle, so any two agree within twice the contract's bound.
#[test]
fn every_method_on_every_device_keeps_the_contract_on_the_same_hard_data() {
    let (mut rng, engines, mut served) = (Rng::with_seed(12), engines(), Vec::new());
    let limits = Limits { image: (40, 60), kernel: (10, 10) };
    for (index, data) in
        [Data::Wild, Data::Stars, Data::Gaps, Data::Bars].repeat(4).into_iter().enumerate()
    {
        let family = [Family::Dense, Family::Separable, Family::Box][index % 3];
        let case = Case::random(&mut rng, family, limits);
        let dtype = if index % 5 == 4 { DType::F64 } else { DType::F32 };
        let (input, output) = ((dtype, case.input.1), (dtype, case.output.1));
        for method in Method::ALL {
            let case = Case { data, input, output, method, ..case.clone() };
            let (source, result) = (case.input().layout, case.blank_output().layout);
            for engine in &engines {
                let plan = match engine.plan(&case.filter(), source, result) {
                    Err(Error::Invalid(why))
                        if method != Method::Auto && why.contains("cannot serve") =>
                    {
                        continue;
                    }
                    plan => plan.unwrap(),
                };
                case.check(|_, input, output| plan.run(input.view(), output.view_mut()));
                served.push(method);
            }
        }
    }
    assert!(Method::ALL.iter().all(|method| served.contains(method)), "{served:?}");
}
