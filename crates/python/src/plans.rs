//! The plans of recent calls, so that repeating a call does not repeat its planning.

use std::cell::RefCell;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use faltung::{Device, Engine, Filter, Kernel, Layout, Plan};
use pyo3::prelude::*;

use crate::error::{Result, guard};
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
    input: Layout,
    output: Layout,
    device: Device,
    stream: Option<usize>,
    threads: usize,
    cval_bits: u64,
    filter: Filter,
}

struct Entry {
    request: Request,
    plan: Arc<Plan>,
    description: Arc<str>,
}

impl Request {
    pub fn new(options: Options<'_>, walk: &Walk, stream: Option<usize>) -> Self {
        Self {
            input: walk.input,
            output: walk.output,
            device: options.device,
            stream,
            threads: THREADS.load(Ordering::Relaxed),
            cval_bits: options.cval.to_bits(),
            filter: options.filter,
        }
    }

    pub fn engine(&self) -> faltung::Result<Engine> {
        engine(self.device, self.stream, self.threads)
    }

    fn plan(self) -> faltung::Result<Entry> {
        let filter = self.filter.clone().cval(f64::from_bits(self.cval_bits));
        let plan = self.engine()?.plan(&filter, self.input, self.output)?;
        Ok(Entry { description: plan.to_string().into(), plan: Arc::new(plan), request: self })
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

fn find_or_plan(
    py: Python<'_>,
    cache: &Mutex<Vec<Entry>>,
    capacity: usize,
    request: Request,
    keep_gil: bool,
) -> Result<Arc<Plan>> {
    let mut entries = lock(py, cache);
    if let Some(index) = entries.iter().position(|entry| entry.request == request) {
        entries[..=index].rotate_right(1);
    } else {
        drop(entries);
        let entry = if keep_gil { request.plan() } else { py.detach(|| request.plan()) }?;
        entries = lock(py, cache);
        entries.insert(0, entry);
        entries.truncate(capacity);
    }
    LAST_PLAN.set(Some(entries[0].description.clone()));
    Ok(entries[0].plan.clone())
}

pub fn get(py: Python<'_>, request: Request, keep_gil: bool) -> Result<Arc<Plan>> {
    find_or_plan(py, &RECENT, RECENT_PLANS, request, keep_gil)
}

/// The kernel of the newest plan whose kernel is `wanted`.
pub fn recent_kernel(py: Python<'_>, wanted: impl Fn(&Kernel) -> bool) -> Option<Kernel> {
    let entries = lock(py, &RECENT);
    entries.iter().map(|entry| entry.request.filter.kernel()).find(|kernel| wanted(kernel)).cloned()
}

/// A plan that lives as long as the process.
pub fn get_for_graph(py: Python<'_>, request: Request) -> Result<Arc<Plan>> {
    find_or_plan(py, &IN_GRAPHS, usize::MAX, request, false)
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
