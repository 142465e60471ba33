//! Threads change nothing but the time.

use std::thread;

use faltung_core::{
    DType, Error, Filter, Method, Mode, Nan, Problem, Shape, View, ViewMut, with_element,
};
use faltung_cpu::{Cpu, SimdLevel};
use faltung_testkit::{Arrangement, Array, Case, Family, Limits, Rng, Weights};

use crate::{check, output_for, plan};

pub(crate) fn bits(array: &Array) -> &[u8] {
    with_element!(array.layout.dtype(), T => bytemuck::cast_slice(array.buffer.as_slice::<T>().unwrap()))
}

pub(crate) fn run(cpu: &Cpu, case: &Case, input: &Array) -> Array {
    let mut output = output_for(case);
    plan(cpu, &case.filter(), input, &output)
        .unwrap()
        .run(input.view(), output.view_mut())
        .unwrap();
    output
}

/// Random cases that are large enough to be cut into strips and bands.
fn large_cases(seed: u64, count: usize, kernel: (usize, usize)) -> impl Iterator<Item = Case> {
    let mut rng = Rng::with_seed(seed);
    (0..count).map(move |index| {
        let mut case =
            Case::random(&mut rng, Family::ALL[index % 4], Limits { image: (20, 20), kernel });
        let elements = case.shape.planes * case.shape.channels;
        case.shape.height += rng.usize(40..120);
        case.shape.width += rng.usize(600..4000) / elements;
        if rng.bool() {
            case.stride = (1, 1);
            crate::contract::make_symmetric(&mut case, &mut rng);
        }
        case
    })
}

#[test]
fn large_images_keep_the_contract() {
    for (seed, level) in (1..).zip(SimdLevel::available()) {
        let cpu = Cpu::new().with_level(level).with_threads(7);
        large_cases(seed, 24, (5, 5)).for_each(|case| check(&cpu, &case));
    }
}

#[test]
fn bits_do_not_depend_on_the_thread_count() {
    for (seed, level) in (10..).zip(SimdLevel::available()) {
        for mut case in large_cases(seed, 60, (40, 40)) {
            if case.seed % 2 == 0 {
                case.method = Method::Auto;
            }
            if case.seed % 3 == 0 && case.weights.table().iter().sum::<f64>().abs() > 0.01 {
                case.nan = Nan::Interpolate;
            }
            let (input, cpu) = (case.input(), Cpu::new().with_level(level));
            let alone = run(&cpu.clone().with_threads(1), &case, &input);
            for threads in [3, 16] {
                let shared = run(&cpu.clone().with_threads(threads), &case, &input);
                let differs = bits(&shared) != bits(&alone);
                assert!(!differs, "{threads} threads at {level} differ from one in {case:?}");
            }
        }
    }
}

/// Large outputs of floats leave while the next rows are computed, at whatever alignment each row has. Those
/// whose elements are not consecutive do not.
#[test]
fn drained_outputs_are_the_same() {
    let bell = vec![0.05, 0.1, 0.2, 0.3, 0.2, 0.1, 0.05];
    let dense = Weights::random(&mut Rng::with_seed(3), Family::Dense, (3, 3));
    let separable = Weights::Separable { column: bell.clone(), row: bell };
    let case = Case::new(DType::F64, Shape::new(1025, 3071), dense.clone());
    let input = case.input();
    for (weights, method) in [(dense, Method::Direct), (separable, Method::Separable)] {
        for level in SimdLevel::available() {
            let [drained, scattered] =
                [Arrangement::Interleaved, Arrangement::Scattered].map(|arrangement| {
                    let case = Case {
                        weights: weights.clone(),
                        method,
                        output: (DType::F64, arrangement),
                        ..case.clone()
                    };
                    run(&Cpu::new().with_level(level), &case, &input)
                });
            let (drained, scattered) = (drained.view(), scattered.view());
            let mut indices = (0..1025).flat_map(|y| (0..3071).map(move |x| [0, y, x, 0]));
            assert!(
                indices.all(|index| drained.get(index) == scattered.get(index)),
                "{method} at {level}"
            );
        }
    }
}

/// Outputs this large are written past the cache.
#[test]
fn streamed_outputs_are_the_same() {
    let shape = Shape::new(1025, 3071);
    let case = Case {
        output: (DType::F64, Arrangement::Cropped),
        ..Case::new(DType::U8, shape, Weights::mean(3, 3))
    };
    let input = case.input();
    let [plain, streamed] =
        [1, 8].map(|threads| run(&Cpu::new().with_threads(threads), &case, &input));
    assert!(bits(&plain) == bits(&streamed));

    let pad = Case::new(DType::I32, Shape::new(700, 801), Weights::mean(1, 1));
    check(&Cpu::new(), &Case { mode: Mode::Padded((1, 2), (3, 2)), ..pad });
}

fn busy_case() -> Case {
    Case::new(DType::F32, Shape::new(600, 500), Weights::mean(9, 9))
}

#[test]
fn one_plan_runs_from_many_threads_at_once() {
    let (case, cpu) = (busy_case(), Cpu::new().with_threads(4));
    let input = case.input();
    let expected = run(&cpu, &case, &input);
    let plan = plan(&cpu, &case.filter(), &input, &expected).unwrap();
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                for _ in 0..30 {
                    let mut output = output_for(&case);
                    plan.run(input.view(), output.view_mut()).unwrap();
                    assert!(bits(&output) == bits(&expected));
                }
            });
        }
    });
}

/// The parent forks while another thread keeps its pool busy, so some children inherit a held lock.
#[cfg(target_os = "linux")]
#[test]
fn a_forked_child_starts_threads_of_its_own() {
    let (case, cpu) = (busy_case(), Cpu::new().with_threads(4));
    let input = case.input();
    let expected = run(&cpu, &case, &input);
    thread::scope(|scope| {
        scope.spawn(|| (0..200).for_each(|_| drop(run(&cpu, &case, &input))));
        for _ in 0..20 {
            // SAFETY: the child uses only the allocator, which glibc and musl hand over in a fork, and this
            // crate; it leaves without running destructors, or is ended by the alarm if it hangs.
            let status = unsafe {
                let child = libc::fork();
                if child == 0 {
                    libc::alarm(20);
                    let right = bits(&run(&cpu, &case, &input)) == bits(&expected);
                    let threads = std::fs::read_dir("/proc/self/task").map_or(0, Iterator::count);
                    libc::_exit(i32::from(!right || threads != 4));
                }
                let mut status = -1;
                libc::waitpid(child, &raw mut status, 0);
                status
            };
            assert_eq!(status, 0);
        }
    });
}

#[test]
fn a_run_stops_when_its_caller_says_so() {
    let shape = Shape::new(1500, 700);
    let (input, caller) = (vec![1_f32; shape.len()], thread::current().id());
    let input = View::new(&input, shape).unwrap();
    for (method, threads) in [Method::Separable, Method::Fft].into_iter().zip([1, 3]) {
        let filter = Filter::box_mean(9).unwrap().method(method);
        let problem = Problem::new(&filter, input.layout(), input.layout()).unwrap();
        let plan = Cpu::new().with_threads(threads).plan(problem).unwrap();
        let mut output = vec![0_f32; shape.len()];
        let mut run = |stop: bool| {
            let asked = || {
                assert_eq!(thread::current().id(), caller);
                stop
            };
            let outcome = plan.run_until(input, ViewMut::new(&mut output, shape).unwrap(), &asked);
            (outcome, output.contains(&0.0))
        };
        // Helpers may finish the whole run before its caller gets to a tile.
        let stopped = run(true);
        assert!(
            stopped == (Err(Error::Interrupted), true) || threads > 1 && stopped == (Ok(()), false)
        );
        assert_eq!(run(false), (Ok(()), false));
    }
}
