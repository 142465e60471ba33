//! The place of the PTX virtual machine among the devices. It is not connected yet, and says so.

use faltung_core::{Error, Result};

use super::{Driver, Function, Launch, Slot, Stream};

pub(crate) struct Vm;

impl Vm {
    pub(crate) const fn new(_checked: bool) -> Self {
        Self
    }
}

fn missing<T>() -> Result<T> {
    Err(Error::Device("the virtual machine is not connected yet".into()))
}

impl Driver for Vm {
    fn description(&self) -> String {
        "PTX virtual machine".into()
    }
    fn compile(&self, _: &str, _: &str) -> Result<Box<Function>> {
        missing()
    }
    fn new_slot(&self, _: usize) -> Result<Slot> {
        missing()
    }
    unsafe fn delete_slot(&self, _: &Slot) {}
    unsafe fn allocate(&self, _: usize, _: Stream) -> Result<u64> {
        missing()
    }
    unsafe fn free(&self, _: u64, _: Stream) {}
    unsafe fn launch(&self, _: &Function, _: Launch, _: &[&[u8]], _: Stream) -> Result<()> {
        missing()
    }
    unsafe fn upload(&self, _: &Slot, _: u64, _: usize) -> Result<()> {
        missing()
    }
    unsafe fn download(&self, _: u64, _: &Slot, _: usize) -> Result<()> {
        missing()
    }
    unsafe fn order(&self, _: Stream, _: Stream) -> Result<()> {
        missing()
    }
    unsafe fn synchronize(&self, _: Stream) -> Result<()> {
        missing()
    }
}
