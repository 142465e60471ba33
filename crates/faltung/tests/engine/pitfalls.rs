//! Inputs that other libraries get wrong, on every device and every method that can serve them.

use faltung::{Border, DType, Element, Engine, Filter, Image, Kernel, Method, Mode, Shape, View};
use faltung_testkit::{Case, Family, Rng, Weights};

use crate::{engines, real_gpu};

fn results<T: Element, U: Element>(filter: &Filter, data: &[T], rows: usize) -> Vec<Vec<U>> {
    results_with(filter, data, rows, |_| true)
}

fn results_with<T: Element, U: Element>(
    filter: &Filter,
    data: &[T],
    rows: usize,
    wanted: fn(&Method) -> bool,
) -> Vec<Vec<U>> {
    let input = View::new(data, Shape::new(rows, data.len() / rows)).unwrap();
    let mut results = Vec::new();
    for engine in engines() {
        for method in Method::ALL.into_iter().filter(wanted) {
            match engine.apply(&filter.clone().method(method).dtype(U::DTYPE), input) {
                Ok(image) => results.push(image.into_vec().unwrap()),
                Err(error) => assert!(
                    method != Method::Auto && error.to_string().contains("cannot serve"),
                    "{error}"
                ),
            }
        }
    }
    results
}

/// Every method but a forced transform, whose floats are only as exact as the contract.
fn sums(method: &Method) -> bool {
    *method != Method::Fft
}

fn assert_gives<T: Element, U: Element>(filter: &Filter, data: &[T], rows: usize, expected: &[U]) {
    results_with::<T, U>(filter, data, rows, sums)
        .iter()
        .for_each(|result| assert_eq!(result, expected));
    let largest = expected.iter().fold(0.0, |largest, value| value.to_f64().abs().max(largest));
    let slack = match U::DTYPE {
        DType::F32 => 1e-5 * largest,
        DType::F64 => 1e-13 * largest,
        _ => 0.0,
    };
    for result in results_with::<T, U>(filter, data, rows, |method| !sums(method)) {
        let close = |(a, b): (&U, &U)| (a.to_f64() - b.to_f64()).abs() <= slack;
        assert!(
            result.len() == expected.len() && result.iter().zip(expected).all(close),
            "{result:?}"
        );
    }
}

fn ones(side: usize) -> Filter {
    Filter::correlate(Kernel::dense(side, side, &vec![1; side * side]).unwrap())
}

#[test]
fn an_even_kernel_is_centred_as_in_scipy() {
    let (impulse, kernel) =
        ([0., 0., 0., 0., 1., 0., 0., 0., 0.], Kernel::dense(1, 2, &[1, 2]).unwrap());
    assert_gives(
        &Filter::correlate(kernel.clone()),
        &impulse,
        1,
        &[0., 0., 0., 0., 2., 1., 0., 0., 0.],
    );
    assert_gives(&Filter::convolve(kernel), &impulse, 1, &[0., 0., 0., 1., 2., 0., 0., 0., 0.]);
}

#[test]
fn a_border_holds_far_from_the_image() {
    assert_gives(&ones(17), &[1_f32, 2., 3., 4.], 2, &[697_f32, 714., 731., 748.]);
}

#[test]
fn a_gaussian_taller_than_the_image_keeps_it_flat() {
    for result in results::<f32, f32>(&Filter::gaussian(3.0).unwrap(), &[1.0; 40], 2) {
        assert!(result.iter().all(|value| (value - 1.0).abs() < 1e-5), "{result:?}");
    }
}

#[test]
fn valid_never_swaps_the_operands() {
    let image = View::new(&[0_f32; 4], Shape::new(2, 2)).unwrap();
    let message = Engine::cpu().apply(&ones(3).mode(Mode::Valid), image).unwrap_err().to_string();
    assert!(message.contains("3x3") && message.contains("2x2"), "{message}");
}

#[test]
fn a_nan_stays_in_its_footprint() {
    let mut image = [1_f32; 64 * 64];
    image[32 * 64 + 32] = f32::NAN;
    let dense = Kernel::dense(15, 15, &(1..=225).collect::<Vec<i32>>()).unwrap();
    for (filter, spread) in [(Filter::correlate(dense), 225), (Filter::box_mean(7).unwrap(), 49)] {
        for result in results::<f32, f32>(&filter, &image, 64) {
            assert_eq!(result.iter().filter(|value| value.is_nan()).count(), spread);
        }
    }
}

#[test]
fn a_box_forgets_what_has_left_its_window() {
    let mut spike = [1_f32; 24];
    spike[4] = 1e20;
    let filter = Filter::box_mean((1, 7)).unwrap();
    assert!(
        results::<f32, f32>(&filter, &spike, 1)
            .iter()
            .all(|result| (result[23] - 1.0).abs() < 1e-6)
    );
    let mut fading = [0_f32; 12];
    fading[..3].copy_from_slice(&[0.1, 0.7, 0.3]);
    assert!(
        results_with::<f32, f32>(&filter, &fading, 1, sums).iter().all(|result| result[11] == 0.0)
    );
}

#[test]
fn white_stays_white() {
    let mean = Filter::correlate(Kernel::dense(5, 5, &[1.0_f32 / 25.0; 25]).unwrap());
    assert_gives(&mean, &[255_u8; 400], 20, &[255_u8; 400]);
    assert_gives(&Filter::box_mean(300).unwrap(), &[65535_u16; 12], 3, &[65535_u16; 12]);
}

#[test]
fn a_sum_saturates_unless_the_output_is_wider() {
    assert_gives(&ones(3).mode(Mode::Valid), &[200_u8; 9], 3, &[255_u8]);
    assert_gives(&ones(3).mode(Mode::Valid), &[200_u8; 9], 3, &[1800_i32]);
}

#[test]
fn tiny_weights_count() {
    let filter = Filter::correlate(Kernel::dense(3, 3, &[1e-17; 9]).unwrap()).mode(Mode::Valid);
    assert!(
        results::<f32, f32>(&filter, &[1e20; 9], 3)
            .iter()
            .all(|result| (result[0] - 9000.0).abs() < 0.09)
    );
}

/// An impulse in the last row, under `[1 2 3]` down the image and under a box.
fn assert_impulse_at_the_end(engine: &Engine, height: usize, width: usize) {
    let mut image = Image::new(vec![0_u8; height * width], Shape::new(height, width)).unwrap();
    image.as_mut_slice::<u8>().unwrap()[height * width - 2] = 9;
    let mut ramp = [0; 9];
    [ramp[1], ramp[4], ramp[7]] = [1, 2, 3];
    let kernels = [
        Kernel::dense(3, 3, &ramp),
        Kernel::separable(&[1; 9], &[1; 9]),
        Kernel::uniform((200, 1), 1.0),
    ];
    for (kernel, total) in kernels.into_iter().zip([45, 9 * 5 * width.min(6), 9 * 100]) {
        let result = engine
            .apply(&Filter::correlate(kernel.unwrap()).border(Border::Constant), image.view())
            .unwrap();
        let (start, end) = result.as_slice::<u8>().unwrap().split_at((height - 100) * width);
        assert!(start.iter().all(|&value| value == 0));
        assert_eq!(end.iter().map(|&value| usize::from(value)).sum::<usize>(), total);
    }
}

#[test]
fn a_very_tall_image_meets_no_grid_limit() {
    for engine in [Engine::cpu()].into_iter().chain(real_gpu("the very tall image")) {
        assert_impulse_at_the_end(&engine, 600_000, 3);
    }
}

#[test]
#[ignore = "needs 5 GiB of memory"]
fn an_image_of_over_two_billion_pixels_meets_no_32_bit_limit() {
    for engine in [Engine::cpu()].into_iter().chain(real_gpu("the huge image")) {
        assert_impulse_at_the_end(&engine, 46341, 46341);
    }
}

#[test]
fn device_arrays_meet_no_grid_or_32_bit_limit() {
    let Some(gpu) = real_gpu("the huge device arrays") else { return };
    for shape in
        [Shape::new(2_200_000, 3), Shape::new(3, 3).planes(70_000), Shape::new(46341, 46341)]
    {
        let mut image = Image::new(vec![0_u8; shape.len()], shape).unwrap();
        image.as_mut_slice::<u8>().unwrap()[shape.len() - 2] = 9;
        let source = gpu.upload(image.view()).unwrap();
        let mut result = gpu.allocate(source.layout()).unwrap();
        for size in [(3, 3), (9, 9), (200, 1)] {
            let filter =
                Filter::correlate(Kernel::uniform(size, 1.0).unwrap()).border(Border::Constant);
            let plan = gpu.plan(&filter, source.layout(), result.layout()).unwrap();
            plan.run_on_device(source.view(), result.view_mut()).unwrap();
            let expected = Engine::cpu().apply(&filter, image.view()).unwrap();
            assert!(
                result.download().unwrap().as_slice::<u8>() == expected.as_slice(),
                "{plan} on {shape}"
            );
        }
    }
}

/// The GPU's tiles are 32 rows by 128 columns of `f32`.
#[test]
fn a_valid_correlation_agrees_with_the_cpu_across_two_tile_periods() {
    let weights = Weights::random(&mut Rng::with_seed(3), Family::Dense, (10, 10));
    let slack =
        2e-5 * 300.0 * weights.table().iter().map(|weight| weight.abs()).sum::<f64>() as f32;
    let case =
        Case { mode: Mode::Valid, ..Case::new(DType::F32, Shape::new(9 + 65, 9 + 257), weights) };
    let (filter, image) = (case.filter(), case.input());
    let whole = Engine::cpu().apply(&filter, image.view()).unwrap();
    let whole = whole.as_slice::<f32>().unwrap();

    // The virtual machine meets every width and every height; a GPU meets every pair of them.
    let sizes = (1..=65).flat_map(|height| (1..=257).map(move |width| (height, width)));
    let vm = Engine::open(faltung::Device::Vm).ok().map(|vm| (vm, false));
    for (engine, every_pair) in
        vm.into_iter().chain(real_gpu("the tile periods").map(|gpu| (gpu, true)))
    {
        for (height, width) in
            sizes.clone().filter(|(height, width)| every_pair || width % 65 + 1 == *height)
        {
            let result = engine
                .apply(&filter, image.view().crop(0..height + 9, 0..width + 9).unwrap())
                .unwrap();
            for (row, expected) in
                result.as_slice::<f32>().unwrap().chunks(width).zip(whole.chunks(257))
            {
                assert!(
                    row.iter().zip(expected).all(|(a, b)| (a - b).abs() <= slack),
                    "{height}x{width}"
                );
            }
        }
    }
}
