//! What plans and runs ask of the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::thread;

use faltung_core::{DType, Error, Method, Shape};
use faltung_cpu::Cpu;
use faltung_testkit::{Case, Family, Limits, Rng, Weights};

use crate::{output_for, plan};

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
    /// The bytes that are held, and the most that have been.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
    static LARGEST_GRANTED: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// Counts each thread's requests, and refuses those over its limit.
struct Meter;

// SAFETY: it passes requests on to the system's allocator, or fails them.
unsafe impl GlobalAlloc for Meter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        if layout.size() > LARGEST_GRANTED.get() {
            return std::ptr::null_mut();
        }
        hold(layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        hold(-(layout.size() as isize));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static METER: Meter = Meter;

fn hold(bytes: isize) {
    let (held, most) = HELD.get();
    HELD.set((held + bytes, most.max(held + bytes)));
}

/// The most bytes that `work` holds at once, on a new thread that is granted no more than `largest` at a time.
pub(crate) fn peak_of(largest: usize, work: impl FnOnce() + Send) -> usize {
    let measured = || {
        LARGEST_GRANTED.set(largest);
        work();
        HELD.get().1 as usize
    };
    thread::scope(|scope| scope.spawn(measured).join().unwrap())
}

fn allocated_by(work: impl FnOnce()) -> usize {
    let before = ALLOCATED.get();
    work();
    ALLOCATED.get() - before
}

/// The bytes that planning and a first run ask for, on a thread that has no scratch yet.
fn cold_bytes(case: &Case) -> usize {
    let (filter, input, mut output) = (case.filter(), case.input(), output_for(case));
    let cpu = Cpu::new().with_threads(1);
    let run = || {
        plan(&cpu, &filter, &input, &output).unwrap().run(input.view(), output.view_mut()).unwrap()
    };
    thread::scope(|scope| scope.spawn(|| allocated_by(run)).join().unwrap())
}

#[test]
fn a_warm_run_allocates_nothing() {
    let mut rng = Rng::with_seed(5);
    for index in 0..200 {
        let case = Case::random(
            &mut rng,
            Family::ALL[index % 4],
            Limits { image: (100, 300), kernel: (12, 12) },
        );
        let (input, mut output) = (case.input(), output_for(&case));
        let plan = plan(&Cpu::new().with_threads(3), &case.filter(), &input, &output).unwrap();
        let mut run = || plan.run(input.view(), output.view_mut()).unwrap();
        run();
        assert_eq!(allocated_by(run), 0, "{case:?}");
    }
}

#[test]
fn scratch_does_not_grow_with_the_image() {
    let mut rng = Rng::with_seed(6);
    for family in Family::ALL {
        let weights = Weights::random(&mut rng, family, (9, 9));
        let bytes = |height, width| {
            let case = Case::new(DType::F32, Shape::new(height, width), weights.clone());
            cold_bytes(&Case { method: family.method(), ..case })
        };
        assert!(bytes(10_000, 100) < 1 << 20, "{family:?}");
        assert!(bytes(2, 500_000) < 1 << 20, "{family:?}");
    }
}

#[test]
fn a_large_dense_kernel_needs_little_memory() {
    let weights = Weights::random(&mut Rng::with_seed(7), Family::Dense, (101, 101));
    assert!(cold_bytes(&Case::new(DType::F64, Shape::new(128, 128), weights)) < 3 << 20);
}

#[test]
fn scratch_that_cannot_be_had_is_an_error() {
    let case = Case::new(DType::F32, Shape::new(4, 1000), Weights::mean(1000, 3));
    let case = Case { method: Method::Box, ..case };
    let (input, mut output) = (case.input(), output_for(&case));
    let plan = plan(&Cpu::new(), &case.filter(), &input, &output).unwrap();
    let starved = || {
        LARGEST_GRANTED.set(1 << 20);
        plan.run(input.view(), output.view_mut())
    };
    let result = thread::scope(|scope| scope.spawn(starved).join().unwrap());
    assert!(matches!(result, Err(Error::OutOfMemory(_))), "{result:?}");
    plan.run(input.view(), output.view_mut()).unwrap();
}
