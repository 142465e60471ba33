//! The PTX virtual machine as a device. It does everything at once, so streams need no ordering.

use std::sync::{Arc, Mutex};

use faltung_core::{Error, Result};
use faltung_vm::{Argument, Checks, Machine, Module};

use super::{Constants, Driver, Function, Launch, Slot, Stream};
use crate::gpu::lock;

pub(crate) struct Vm {
    machine: Arc<Mutex<Machine>>,
    checked: bool,
}

/// Frees an allocation.
struct Release(Arc<Mutex<Machine>>, u64);

impl Drop for Release {
    fn drop(&mut self) {
        _ = lock(&self.0).free(self.1);
    }
}

impl Vm {
    pub(crate) fn new(checked: bool, memory_bytes: u64) -> Self {
        let mut machine = Machine::new();
        machine.set_memory_limit(memory_bytes);
        Self { machine: Arc::new(machine.into()), checked }
    }
}

fn failure(error: faltung_vm::Error) -> Error {
    Error::Device(format!("in the virtual machine: {error}"))
}

fn no_memory(error: faltung_vm::Error) -> Error {
    Error::OutOfMemory(format!("in the virtual machine: {error}"))
}

impl Driver for Vm {
    fn description(&self) -> String {
        "PTX virtual machine".into()
    }

    fn compile(&self, _name: &str, ptx: &str) -> Result<Box<Function>> {
        Ok(Box::new(Module::parse(ptx).map_err(failure)?))
    }

    fn new_slot(&self, bytes: usize) -> Result<Slot> {
        let words = bytemuck::try_zeroed_slice_box::<u64>(bytes.div_ceil(8))
            .map_err(|()| Error::OutOfMemory(format!("{bytes} bytes for staging do not fit")))?;
        Ok(Slot { memory: Box::into_raw(words).cast(), bytes, stream: 0 })
    }

    fn make_constants(&self, bytes: &[u8]) -> Result<Constants> {
        let address = lock(&self.machine).upload(bytes).map_err(no_memory)?.address();
        Ok(Constants { address, _owner: Box::new(Release(self.machine.clone(), address)) })
    }

    unsafe fn delete_slot(&self, slot: &Slot) {
        let words =
            std::ptr::slice_from_raw_parts_mut(slot.memory.cast::<u64>(), slot.bytes.div_ceil(8));
        // SAFETY: this is the box that `new_slot` gave up.
        drop(unsafe { Box::from_raw(words) });
    }

    unsafe fn allocate(&self, bytes: usize, _: Stream) -> Result<u64> {
        lock(&self.machine).alloc::<u8>(bytes).map(u64::from).map_err(no_memory)
    }

    unsafe fn free(&self, address: u64, _: Stream) {
        _ = lock(&self.machine).free(address);
    }

    unsafe fn launch(
        &self,
        function: &Function,
        launch: Launch,
        parameters: &[&[u8]],
        _: Stream,
    ) -> Result<()> {
        let module: &Module = function.downcast_ref().expect("this driver compiled the kernel");
        // Our kernels end by construction, however long a large image takes.
        let launch = (faltung_vm::Launch::new(launch.grid, launch.threads)
            .shared_bytes(launch.shared_bytes))
        .checks(Checks::every(self.checked))
        .steps(u64::MAX);
        let arguments: Vec<Argument> = parameters.iter().map(|&bytes| bytes.into()).collect();
        lock(&self.machine)
            .launch(&module.kernels()[0], launch, &arguments)
            .map(drop)
            .map_err(failure)
    }

    unsafe fn upload(&self, from: &Slot, to: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the slot.
        lock(&self.machine)
            .write(to, unsafe { std::slice::from_raw_parts(from.memory, bytes) })
            .map_err(failure)
    }

    unsafe fn download(&self, from: u64, to: &Slot, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the slot.
        lock(&self.machine)
            .read(from, unsafe { std::slice::from_raw_parts_mut(to.memory, bytes) })
            .map_err(failure)
    }

    unsafe fn order(&self, _: Stream, _: Stream) -> Result<()> {
        Ok(())
    }

    unsafe fn synchronize(&self, _: Stream) -> Result<()> {
        Ok(())
    }
}
