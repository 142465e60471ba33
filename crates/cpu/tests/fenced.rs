//! The unsafe loops touch nothing outside their arrays: here each allocation lies against a page that faults.
#![cfg(target_os = "linux")]

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use faltung_core::{Axis, Error, Image, LayerProblem, Problem};
use faltung_cpu::{Cpu, SimdLevel};
use faltung_testkit::layer::LayerCase;
use faltung_testkit::{Arrangement, Array, Case, Family, Limits, Rng};

const SEEDS: u64 = 800;
/// A multiple of any system's page.
const FENCE: usize = 64 << 10;
/// Smaller allocations are not worth a system call.
const LEAST_FENCED: usize = 64;

/// Puts each allocation between two fences, against one or the other.
struct Fenced;

#[global_allocator]
static FENCED: Fenced = Fenced;

// SAFETY: a block lies within a mapping of its own, at an offset that keeps its alignment.
unsafe impl GlobalAlloc for Fenced {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        if layout.size() < LEAST_FENCED {
            // SAFETY: the caller's promise.
            return unsafe { std::alloc::System.alloc(layout) };
        }
        let room = layout.size().next_multiple_of(FENCE);
        let at_end = COUNT.fetch_add(1, Relaxed).count_ones().is_multiple_of(2);
        let offset = if at_end { room - layout.pad_to_align().size() } else { 0 };
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: only the new mapping is changed, and what is left of it is a fence, the room and a fence.
        unsafe {
            let mapped = libc::mmap(null_mut(), room + 3 * FENCE, libc::PROT_NONE, flags, -1, 0);
            if mapped == libc::MAP_FAILED {
                return null_mut();
            }
            let skipped = mapped.addr().wrapping_neg() % FENCE;
            let start = mapped.byte_add(skipped + FENCE);
            libc::munmap(mapped, skipped);
            libc::munmap(start.byte_add(room + FENCE), FENCE - skipped);
            match libc::mprotect(start, room, libc::PROT_READ | libc::PROT_WRITE) {
                0 => start.byte_add(offset).cast(),
                _ => null_mut(),
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise. A new mapping holds zeros.
        unsafe {
            match layout.size() {
                ..LEAST_FENCED => std::alloc::System.alloc_zeroed(layout),
                _ => self.alloc(layout),
            }
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: this undoes `alloc`.
        unsafe {
            if layout.size() < LEAST_FENCED {
                return std::alloc::System.dealloc(pointer, layout);
            }
            let fence = pointer.sub(pointer.addr() % FENCE + FENCE);
            libc::munmap(fence.cast(), layout.size().next_multiple_of(FENCE) + 2 * FENCE);
        }
    }
}

/// Runs `work` at each SIMD level, on a new thread, whose scratch is therefore no larger than it asks for.
fn at_each_level(work: impl Fn(Cpu) + Sync) {
    for level in SimdLevel::available() {
        std::thread::scope(|scope| _ = scope.spawn(|| work(Cpu::new().with_level(level))));
    }
}

fn run(cpu: &Cpu, case: &Case) -> Result<(), Error> {
    let (filter, input) = (case.filter(), case.input());
    let mut output = Array::marked(case.output.0, filter.output_shape(case.shape)?, case.output.1);
    cpu.plan(Problem::new(&filter, input.layout, output.layout)?)?
        .run(input.view(), output.view_mut())
}

#[test]
fn filters_stay_inside_their_arrays() {
    for seed in 0..SEEDS {
        let (rng, family) = (&mut Rng::with_seed(seed), Family::ALL[seed as usize % 4]);
        let limits =
            Limits { image: (30, 200), kernel: if seed % 3 == 0 { (20, 40) } else { (7, 7) } };
        let case = match seed % 7 {
            0 => Case::random_fft(rng, limits),
            1 => Case::random_interpolation(rng, family, limits),
            2 | 3 => {
                // Between such arrays, small kernels load and store vectors at the very ends of rows.
                let case = Case::random(rng, family, limits);
                let plain = (case.input.0, Arrangement::Interleaved);
                Case { input: plain, output: plain, cval: 1.0, ..case }
            }
            _ => Case::random(rng, family, limits),
        };
        at_each_level(|cpu| run(&cpu, &case).unwrap_or_else(|error| panic!("{error}: {case:?}")));
    }
}

#[test]
fn enormous_steps_and_margins_are_computed_or_refused() {
    let computed = AtomicUsize::new(0);
    for seed in 0..SEEDS {
        let case = Case::random_extreme(&mut Rng::with_seed(seed));
        at_each_level(|cpu| match run(&cpu, &case) {
            Ok(()) => _ = computed.fetch_add(1, Relaxed),
            Err(error) => assert!(matches!(error, Error::Invalid(_)), "{error}: {case:?}"),
        });
    }
    assert!(computed.into_inner() as u64 > SEEDS / 2);
}

/// A window's outputs may start far inside its input, or beyond it.
#[test]
fn parts_of_a_problem_stay_inside_their_arrays() {
    for seed in 0..SEEDS / 2 {
        let (rng, limits) =
            (&mut Rng::with_seed(seed), Limits { image: (30, 200), kernel: (7, 7) });
        let case = match seed % 5 {
            4 => Case::random_fft(rng, limits),
            family => Case::random(rng, Family::ALL[family as usize], limits),
        };
        let whole =
            Problem::new(&case.filter(), case.input().layout, case.blank_output().layout).unwrap();
        let [y, x] = [whole.y(), whole.x()].map(|axis| Axis {
            input: rng.usize(1..=axis.input),
            output: rng.usize(1..=axis.output),
            before: rng.i64(-70..70),
            ..axis
        });
        let part = whole.part(2, (y, x).into()).unwrap();
        at_each_level(|cpu| {
            let [input, mut output] =
                [part.input(), part.output()].map(|array| Image::zeros(array).unwrap());
            cpu.plan(part.clone()).unwrap().run(input.view(), output.view_mut()).unwrap();
        });
    }
}

#[test]
fn a_layer_problem_that_was_tampered_with_is_refused() {
    let changes: [fn(&mut LayerProblem); 3] = [
        |problem| problem.y.taps += 1,
        |problem| problem.filters += 1,
        |problem| problem.channels += 1,
    ];
    for change in changes {
        let mut problem = LayerCase::new([1, 4, 9, 9], 4, (3, 3)).problem();
        change(&mut problem);
        assert!(matches!(Cpu::new().plan_layer(problem), Err(Error::Invalid(_))));
    }
}

#[test]
fn layers_stay_inside_their_tensors() {
    for seed in 0..SEEDS / 4 {
        let case = LayerCase::random(&mut Rng::with_seed(seed));
        at_each_level(|cpu| case.check(|problem, x, y| cpu.plan_layer(problem.clone())?.run(x, y)));
    }
}
