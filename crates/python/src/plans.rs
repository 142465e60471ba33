//! The plans of recent calls, so that repeating a call does not repeat its planning.

use std::cell::RefCell;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use faltung::{Device, Engine, Filter, Kernel, Pair, Plan};
use pyo3::prelude::*;

use crate::array::Array;
use crate::error::{Result, guard};
use crate::known::{Arguments, Call};
use crate::options::{Options, count};
use crate::walk::Walk;

const RECENT_PLANS: usize = 16;

/// 0 stands for all cores.
pub static THREADS: AtomicUsize = AtomicUsize::new(0);
/// Newest first.
static RECENT: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
/// A CUDA graph may refer to a plan's device memory, and nothing tells us when the graph is gone.
static IN_GRAPHS: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

thread_local! {
    pub static LAST_PLAN: RefCell<Option<Arc<str>>> = const { RefCell::new(None) };
}

/// All that a plan depends on, cheapest to compare first.
#[derive(PartialEq)]
pub struct Request {
    input: Array,
    output: Array,
    axes: Option<Pair<i64>>,
    device: Device,
    stream: Option<usize>,
    threads: usize,
    cval_bits: u64,
    filter: Filter,
}

/// What serves a request.
pub struct Prepared {
    pub plan: Plan,
    pub walk: Walk,
    /// The form of the output.
    pub output: Array,
}

struct Entry {
    request: Request,
    prepared: Arc<Prepared>,
    description: Arc<str>,
    /// The arguments that last led to the request.
    call: Option<Call>,
}

impl Request {
    pub fn new(
        options: &Options<'_>,
        input: &Array,
        output: &Array,
        stream: Option<usize>,
    ) -> Self {
        Self {
            input: input.form(),
            output: output.form(),
            axes: options.axes,
            device: options.device,
            stream,
            threads: THREADS.load(Ordering::Relaxed),
            cval_bits: options.cval.to_bits(),
            filter: options.filter.clone(),
        }
    }

    pub fn engine(&self) -> faltung::Result<Engine> {
        engine(self.device, self.stream, self.threads)
    }

    fn plan(self, walk: Walk) -> faltung::Result<Entry> {
        let filter = self.filter.clone().cval(f64::from_bits(self.cval_bits));
        let plan = self.engine()?.plan(&filter, walk.input, walk.output)?;
        let description = plan.to_string().into();
        let prepared = Arc::new(Prepared { plan, walk, output: self.output.form() });
        Ok(Entry { description, prepared, request: self, call: None })
    }
}

pub fn engine(device: Device, stream: Option<usize>, threads: usize) -> faltung::Result<Engine> {
    let engine = Engine::open(device)?.threads(threads);
    Ok(match stream {
        // SAFETY: the array's library gave this as its current stream on the device.
        Some(stream) => unsafe { engine.on_stream(stream) },
        None => engine,
    })
}

/// Taking the token keeps the lock inside the GIL, so a fork never copies it while it is held.
pub fn lock<'a, T>(_: Python<'_>, entries: &'a Mutex<T>) -> MutexGuard<'a, T> {
    entries.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Entry {
    /// Makes this the thread's latest plan.
    fn select(&self) -> Arc<Prepared> {
        LAST_PLAN.with_borrow_mut(|last| {
            if !last.as_ref().is_some_and(|last| Arc::ptr_eq(last, &self.description)) {
                *last = Some(self.description.clone());
            }
        });
        self.prepared.clone()
    }
}

fn find(entries: &mut [Entry], wanted: impl Fn(&Entry) -> bool) -> Option<Arc<Prepared>> {
    let index = entries.iter().position(wanted)?;
    if index > 0 {
        entries[..=index].rotate_right(1);
    }
    Some(entries[0].select())
}

fn find_or_plan(
    py: Python<'_>,
    cache: &Mutex<Vec<Entry>>,
    capacity: usize,
    request: Request,
    walk: Walk,
    keep_gil: bool,
) -> Result<Arc<Prepared>> {
    if let Some(prepared) = find(&mut lock(py, cache), |entry| entry.request == request) {
        return Ok(prepared);
    }
    let entry = if keep_gil { request.plan(walk) } else { py.detach(|| request.plan(walk)) }?;
    let mut entries = lock(py, cache);
    entries.insert(0, entry);
    entries.truncate(capacity);
    Ok(entries[0].select())
}

/// What served a recent request like this one, whose arguments therefore need no checking.
pub fn repeat(py: Python<'_>, request: &Request) -> Option<Arc<Prepared>> {
    find(&mut lock(py, &RECENT), |entry| entry.request == *request)
}

/// What served a recent call with these arguments, which therefore need no reading.
pub fn recall(
    arguments: &Arguments<'_, '_>,
    input: &Array,
    output: Option<&Array>,
) -> Option<Arc<Prepared>> {
    find(&mut lock(arguments.make.py(), &RECENT), |Entry { request, call, .. }| {
        request.input.has_form(input)
            && output.is_none_or(|output| request.output.has_form(output))
            && request.threads == THREADS.load(Ordering::Relaxed)
            && call.as_ref().is_some_and(|call| call.has(arguments))
    })
}

/// Notes a call for [`recall`].
pub fn note(py: Python<'_>, prepared: &Arc<Prepared>, call: Call) {
    let mut entries = lock(py, &RECENT);
    if let Some(entry) = entries.iter_mut().find(|entry| Arc::ptr_eq(&entry.prepared, prepared)) {
        entry.call = Some(call);
    }
}

pub fn get(py: Python<'_>, request: Request, walk: Walk, keep_gil: bool) -> Result<Arc<Prepared>> {
    find_or_plan(py, &RECENT, RECENT_PLANS, request, walk, keep_gil)
}

/// The kernel of the newest plan whose kernel is `wanted`.
pub fn recent_kernel(py: Python<'_>, wanted: impl Fn(&Kernel) -> bool) -> Option<Kernel> {
    let entries = lock(py, &RECENT);
    entries.iter().map(|entry| entry.request.filter.kernel()).find(|kernel| wanted(kernel)).cloned()
}

/// A plan that lives as long as the process.
pub fn get_for_graph(py: Python<'_>, request: Request, walk: Walk) -> Result<Arc<Prepared>> {
    find_or_plan(py, &IN_GRAPHS, usize::MAX, request, walk, false)
}

/// What the planner chose for this thread's latest filter or layer, or None before the first.
#[pyfunction]
pub fn last_plan() -> Option<String> {
    LAST_PLAN.with_borrow(|description| description.as_deref().map(str::to_owned))
}

/// Limits the CPU threads of each later call in this process. None or 0 means all cores.
#[pyfunction]
pub fn set_threads(threads: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
    let threads = guard(|| threads.map_or(Ok(0), |threads| count("threads", threads)))?;
    THREADS.store(threads, Ordering::Relaxed);
    Ok(())
}

/// The most CPU threads that a call may use.
#[pyfunction]
pub fn get_threads() -> usize {
    let limit = NonZero::new(THREADS.load(Ordering::Relaxed));
    limit.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZero::get)
}

/// The usable values of `device=`, each with a description.
#[pyfunction]
pub fn devices(py: Python<'_>) -> PyResult<Bound<'_, pyo3::types::PyDict>> {
    use pyo3::types::IntoPyDict;
    guard(|| {
        let devices = py.detach(faltung::devices).into_iter();
        Ok(devices.map(|(device, about)| (device.to_string(), about)).into_py_dict(py)?)
    })
}
