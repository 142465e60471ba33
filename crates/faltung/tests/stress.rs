//! Long runs, many threads and a full GPU. These tests measure the whole process, so they take turns.

mod common;

use std::sync::{Mutex, MutexGuard, PoisonError};

use common::{engines, real_gpu};
use cudarc::driver::CudaContext;
use faltung::{
    Border, Conv2d, DType, Device, DeviceImage, Engine, Error, Filter, Image, Kernel, Layout,
    Method, Nan, Padding, Shape,
};
use faltung_testkit::layer::LayerCase;
use faltung_testkit::{Case, Family, Limits, Meter, Rng};

#[global_allocator]
static METER: Meter = Meter;

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn noise(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.f32()).collect()
}

/// One of several kinds of filter, with new weights that sum to about 1.
fn filter(rng: &mut Rng, kind: usize) -> Filter {
    let mut dense = |side: usize| {
        let weights = noise(rng, side * side).into_iter().map(|w| 2.0 * w / (side * side) as f32);
        Filter::correlate(Kernel::dense(side, side, &weights.collect::<Vec<_>>()).unwrap())
    };
    match kind {
        0 => dense(3),
        1 => dense(3).nan(Nan::Interpolate),
        2 => dense(9).method(Method::Fft),
        3 => Filter::box_mean(41).unwrap().method(Method::Box),
        _ => Filter::gaussian(0.9 + 0.2 * rng.f64()).unwrap(),
    }
}

/// A call on a new size with new weights. One in four keeps its arrays on the device, if there is one.
fn changing_call(engine: &Engine, rng: &mut Rng, kept_layer: &Conv2d) {
    let (height, width, kind) = (rng.usize(9..=24), rng.usize(25..=56), rng.usize(..12));
    if kind >= 10 {
        let new_layer = (kind == 10).then(|| layer(rng));
        let (layer, input) =
            (new_layer.as_ref().unwrap_or(kept_layer), noise(rng, 2 * height * width));
        engine.apply_layer(layer, &input, [1, 2, height, width]).unwrap();
        return;
    }
    let image = Image::new(noise(rng, height * width), Shape::new(height, width)).unwrap();
    let plan = engine.plan(&filter(rng, kind), image.layout(), image.layout()).unwrap();
    if plan.device() != Device::Cpu && rng.u8(..4) == 0 {
        let mut result = engine.allocate(image.layout()).unwrap();
        plan.run_on_device(engine.upload(image.view()).unwrap().view(), result.view_mut()).unwrap();
    } else {
        plan.run(image.view(), Image::zeros(image.layout()).unwrap().view_mut()).unwrap();
    }
}

fn layer(rng: &mut Rng) -> Conv2d {
    Conv2d::new([4, 2, 3, 3], &noise(rng, 72)).unwrap().padding(Padding::Same)
}

/// What `measure` gives before ten thousand calls and after each thousand. The first three thousand fill the caches.
fn along_many_calls(engine: &Engine, measure: impl Fn() -> [isize; 2]) -> [[isize; 2]; 11] {
    let mut rng = Rng::with_seed(1);
    let kept_layer = layer(&mut rng);
    std::array::from_fn(|round| {
        (0..round.min(1) * 1000).for_each(|_| changing_call(engine, &mut rng, &kept_layer));
        measure()
    })
}

/// The virtual machine's memory is the host's, so this covers it too.
#[test]
fn ten_thousand_changing_calls_leak_no_host_memory() {
    let _turn = turn();
    for engine in [Engine::cpu(), Engine::vm()] {
        let held = along_many_calls(&engine, Meter::held);
        // A leak shows in every round, and a kernel that few shapes need only in some.
        let steady =
            |two: &[[isize; 2]]| two[1][0] < two[0][0] + 20 && two[1][1] < two[0][1] + 50_000;
        assert!(held.windows(2).any(steady), "{engine:?} held {held:?}");
    }
}

/// Pinned memory and the driver's own show only in the resident size.
#[cfg(target_os = "linux")]
#[test]
fn ten_thousand_changing_calls_leak_nothing_on_a_gpu() {
    let _turn = turn();
    let Some(engine) = real_gpu("the search for leaks") else { return };
    let context = CudaContext::new(0).unwrap();
    let held = along_many_calls(&engine, || {
        engine.synchronize().unwrap();
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let resident = status.split("VmRSS:").nth(1).unwrap().split_whitespace().next().unwrap();
        let (free, all) = context.mem_get_info().unwrap();
        [resident.parse::<isize>().unwrap() << 10, (all - free) as isize]
    });
    let [resident, on_device] = [0, 1].map(|i| held[10][i] - held[3][i]);
    assert!(resident < 16 << 20 && on_device <= 4 << 20, "{held:?}");
}

#[test]
fn sixteen_threads_share_an_engine_and_its_plans() {
    let _turn = turn();
    let mut rng = Rng::with_seed(2);
    let limits = Limits { image: (40, 90), kernel: (5, 5) };
    let mut cases = Family::ALL.map(|family| Case::random(&mut rng, family, limits)).to_vec();
    cases.push(Case::random_fft(&mut rng, limits));
    cases.push(Case::random_interpolation(&mut rng, Family::Dense, limits));
    let layer = LayerCase::new([2, 8, 9, 11], 8, (3, 3));
    for engine in engines() {
        let plan = |case: &Case| {
            engine.plan(&case.filter(), case.input().layout, case.blank_output().layout).unwrap()
        };
        let plans: Vec<_> = cases.iter().map(plan).collect();
        let work = |thread: u64| {
            for (case, shared) in cases.iter().zip(&plans).cycle().skip(thread as usize).take(12) {
                let case = Case { seed: thread, ..case.clone() };
                case.check(|_, input, output| shared.run(input.view(), output.view_mut()));
                let shape = Shape { height: case.shape.height + thread as usize, ..case.shape };
                Case { shape, ..case }.check(|filter, input, output| {
                    engine.apply_into(filter, input.view(), output.view_mut())
                });
            }
            LayerCase { seed: thread, ..layer.clone() }.check(|problem, input, output| {
                let plan = engine.plan_layer(&problem.layer, layer.input)?;
                plan.run::<f32>(bytemuck::cast_slice(input), bytemuck::cast_slice_mut(output))
            });
        };
        std::thread::scope(|scope| (0..16).for_each(|i| _ = scope.spawn(move || work(i))));
    }
}

/// Each call moves several pieces, so the threads compete for the pinned memory.
#[test]
fn sixteen_threads_move_large_arrays_through_a_gpu() {
    let _turn = turn();
    let Some(engine) = real_gpu("transfers from many threads") else { return };
    let work = |thread: usize| {
        let (mut rng, shape) =
            (Rng::with_seed(thread as u64), Shape::new(1500 + 99 * thread, 3000));
        let image = Image::new(noise(&mut rng, shape.len()), shape).unwrap();
        (0..5).for_each(|kind| assert_like_the_cpu(&engine, &filter(&mut rng, kind), &image));
    };
    std::thread::scope(|scope| (0..16).for_each(|i| _ = scope.spawn(move || work(i))));
}

/// For values up to 1 under weights that sum to less than 2.
fn assert_like_the_cpu(engine: &Engine, filter: &Filter, image: &Image) {
    let [ours, cpus] =
        [engine, &Engine::cpu()].map(|engine| engine.apply(filter, image.view()).unwrap());
    let mut pairs = ours.as_slice::<f32>().unwrap().iter().zip(cpus.as_slice::<f32>().unwrap());
    let wrong = pairs.position(|(a, b)| !((a - b).abs() < 4e-5 || a.is_nan() && b.is_nan()));
    assert_eq!(wrong, None, "{filter:?} on {}", image.shape());
}

fn ballast(engine: &Engine, bytes: usize) -> faltung::Result<DeviceImage> {
    engine.allocate(Layout::interleaved(DType::U8, Shape::new(bytes, 1))?)
}

#[test]
fn a_full_gpu_is_an_error_and_a_nearly_full_one_works_in_parts() {
    let _turn = turn();
    let Some(engine) = real_gpu("running out of memory") else { return };
    let mut rng = Rng::with_seed(3);
    let mut values = noise(&mut rng, 6000 * 6000);
    values.iter_mut().step_by(1_000_003).for_each(|value| *value = f32::NAN);
    let [tall, stack, wide] =
        [Shape::new(6000, 6000), Shape::new(300, 400).planes(300), Shape::new(2, 18_000_000)]
            .map(|shape| Image::new(values.clone(), shape).unwrap());
    let (layer, blur) = (layer(&mut rng), filter(&mut rng, 4));

    // Less than one of the images takes.
    let room = ballast(&engine, 128 << 20).unwrap();
    let mut filling = Vec::new();
    for bytes in (8..36).rev().map(|bits| 1 << bits) {
        filling.extend(std::iter::from_fn(|| ballast(&engine, bytes).ok()));
    }
    let lack = |error| assert!(matches!(error, Some(Error::OutOfMemory(_))), "{error:?}");
    lack(engine.apply(&blur, tall.view()).err());
    lack(engine.apply_layer(&layer, &values, [1, 2, 3000, 6000]).err());

    drop(room);
    lack(engine.upload(wide.view()).and_then(|_kept| engine.upload(wide.view())).err());
    for (kind, border) in Border::ALL.into_iter().enumerate() {
        let filter = filter(&mut rng, kind);
        assert_like_the_cpu(&engine, &filter.clone().border(Border::Wrap), &tall);
        assert_like_the_cpu(&engine, &filter.border(border).cval(0.5), &stack);
    }
    assert_like_the_cpu(&engine, &blur.border(Border::Wrap), &wide);
    drop(filling);
    engine.apply_layer(&layer, &values, [1, 2, 3000, 6000]).unwrap();
}
