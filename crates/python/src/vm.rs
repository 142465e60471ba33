//! The native half of `faltung.vm`. It sees only bytes.

use std::sync::{Mutex, MutexGuard, PoisonError};

use faltung_vm::{Argument, Checks, Error, Launch, Machine, Module};
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::error::guard;
use crate::signals::detach_until_signal;

pyo3::import_exception!(faltung.vm, KernelError);

fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Fault(fault) => {
            let ([x, y, z], [i, j, k]) = (fault.site.block, fault.site.thread);
            KernelError::new_err((
                message,
                fault.kind.to_string(),
                fault.site.line,
                (x, y, z),
                (i, j, k),
            ))
        }
        Error::Memory(_) => PyMemoryError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// The bytes of an argument, and their host address if they are a buffer.
type Given = (PyBackedBytes, Option<u64>);

/// Copies the buffers to the machine and returns their addresses there. Buffers that overlap on the host do so on
/// the device.
fn upload(
    machine: &mut Machine,
    given: &[Given],
    allocations: &mut Vec<u64>,
) -> Result<Vec<Option<u64>>, Error> {
    let range = |(index, (bytes, start)): (usize, &Given)| {
        start.map(|start| (start, start + bytes.len() as u64, index))
    };
    let mut ranges: Vec<_> = given.iter().enumerate().filter_map(range).collect();
    ranges.sort_unstable();
    let (mut addresses, mut rest) = (vec![None; given.len()], &ranges[..]);
    while let Some(&(first, mut last, _)) = rest.first() {
        let mut count = 1;
        while let Some(&(_, end, _)) = rest.get(count).filter(|next| next.0 < last) {
            (last, count) = (last.max(end), count + 1);
        }
        let base = machine.alloc::<u8>((last - first) as usize)?.address();
        allocations.push(base);
        for &(start, _, index) in &rest[..count] {
            machine.write(base + (start - first), &given[index].0)?;
            addresses[index] = Some(base + (start - first));
        }
        rest = &rest[count..];
    }
    Ok(addresses)
}

/// A module with a machine of its own, which holds its variables.
#[pyclass(frozen, module = "faltung._native")]
pub struct PtxModule {
    module: Module,
    machine: Mutex<Machine>,
}

impl PtxModule {
    /// Never with the GIL held: a launch takes that to look for signals.
    fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The new contents of each buffer that changed.
    fn run(
        &self,
        name: &str,
        launch: Launch,
        given: &[Given],
        printed: &mut String,
        stop: &(dyn Fn() -> bool + Sync),
    ) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let (kernel, mut machine, mut allocations) =
            (self.module.kernel(name)?, self.machine(), Vec::new());
        let changes = upload(&mut machine, given, &mut allocations).and_then(|addresses| {
            let argument = |((bytes, _), address): (&Given, &Option<u64>)| {
                address.map_or_else(|| bytes[..].into(), Argument::from)
            };
            let arguments: Vec<_> = given.iter().zip(&addresses).map(argument).collect();
            machine.launch_until(kernel, launch, &arguments, stop)?;
            let change = |((old, _), address): (&Given, Option<u64>)| {
                let mut new = old.to_vec();
                address.map_or(Ok(()), |address| machine.read(address, &mut new))?;
                Ok((new != old[..]).then_some(new))
            };
            given.iter().zip(addresses).map(change).collect()
        });
        *printed = machine.take_output();
        allocations.into_iter().try_for_each(|address| machine.free(address))?;
        changes
    }
}

#[pymethods]
impl PtxModule {
    #[new]
    fn new(ptx: &str) -> PyResult<Self> {
        guard(|| {
            Ok(Self { module: Module::parse(ptx).map_err(exception)?, machine: Mutex::default() })
        })
    }

    fn kernels(&self) -> Vec<(&str, Option<String>)> {
        self.module
            .kernels()
            .iter()
            .map(|kernel| (kernel.name(), kernel.unsupported().map(ToString::to_string)))
            .collect()
    }

    fn launch(
        &self,
        py: Python<'_>,
        name: &str,
        shape: ([u32; 3], [u32; 3], u32),
        arguments: Vec<Given>,
        check: bool,
        steps: Option<u64>,
    ) -> PyResult<Vec<Option<Vec<u8>>>> {
        guard(|| {
            let (grid, block, shared_bytes) = shape;
            let launch =
                Launch::new(grid, block).shared_bytes(shared_bytes).checks(Checks::every(check));
            let (launch, mut printed) =
                (steps.map_or(launch, |steps| launch.steps(steps)), String::new());
            let changes = detach_until_signal(py, |stop| {
                self.run(name, launch, &arguments, &mut printed, stop)
            });
            if !printed.is_empty() {
                py.import("sys")?.getattr("stdout")?.call_method1("write", (printed,))?;
            }
            Ok(changes?.map_err(exception)?)
        })
    }

    fn read(&self, py: Python<'_>, name: &str) -> PyResult<Vec<u8>> {
        py.detach(|| {
            let mut machine = self.machine();
            let variable = machine.variable(&self.module, name);
            variable.and_then(|variable| machine.download(variable)).map_err(exception)
        })
    }

    fn write(&self, py: Python<'_>, name: &str, bytes: &[u8]) -> PyResult<()> {
        py.detach(|| {
            let mut machine = self.machine();
            let variable = machine.variable::<u8>(&self.module, name).map_err(exception)?;
            // Too many bytes are a bad argument, and no lack of memory.
            machine.write(variable, bytes).map_err(|error| PyValueError::new_err(error.to_string()))
        })
    }
}
