//! The host's side of a device: memory and launches.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;

use crate::check::History;
use crate::decode::Target;
use crate::error::Error;
use crate::exec::{self, Grid};
use crate::launch::{Argument, Launch};
use crate::memory::{Memory, window_of};
use crate::module::{Image, Kernel, Module};
use crate::types::Space;

/// A handle to an array in a [`Machine`]'s memory.
#[derive(Debug, PartialEq, Eq)]
pub struct Buffer<T> {
    address: u64,
    len: usize,
    element: PhantomData<T>,
}

impl<T> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Buffer<T> {}

impl<T> Buffer<T> {
    /// The device address of the first element.
    pub fn address(self) -> u64 {
        self.address
    }

    /// The count of elements.
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }
}

impl<T> From<Buffer<T>> for u64 {
    fn from(buffer: Buffer<T>) -> Self {
        buffer.address
    }
}

/// A virtual GPU. Wherever it takes an address, that is a [`Buffer`] or a `u64`.
#[derive(Default)]
pub struct Machine {
    memory: Memory,
    history: History,
    /// The addresses of the variables of each module that has been used and has any.
    instances: Vec<(Arc<Image>, Vec<u64>)>,
    output: Vec<u8>,
}

impl Machine {
    /// A machine with no allocations.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits the bytes in all allocations together with the records that the checks keep of them.
    pub fn set_memory_limit(&mut self, bytes: u64) {
        self.memory.limit = bytes;
    }

    /// Allocates `len` uninitialised elements, aligned to at least 256 bytes. Every bit of them is set.
    pub fn alloc<T: Pod>(&mut self, len: usize) -> Result<Buffer<T>, Error> {
        let address = self.memory.allocate(len.saturating_mul(size_of::<T>()), None, false)?;
        Ok(Buffer { address, len, element: PhantomData })
    }

    /// Allocates a copy of `data`.
    pub fn upload<T: Pod>(&mut self, data: &[T]) -> Result<Buffer<T>, Error> {
        let buffer = self.alloc(data.len())?;
        self.write(buffer, data)?;
        Ok(buffer)
    }

    /// Copies a whole buffer to the host.
    pub fn download<T: Pod>(&self, buffer: Buffer<T>) -> Result<Vec<T>, Error> {
        let mut data = vec![T::zeroed(); buffer.len];
        self.read(buffer, &mut data)?;
        Ok(data)
    }

    /// Copies `data` to any address inside an allocation.
    pub fn write<T: Pod>(&mut self, address: impl Into<u64>, data: &[T]) -> Result<(), Error> {
        let (address, bytes) = (address.into(), bytemuck::cast_slice(data));
        let (allocation, offset) = self.memory.find(address, bytes.len())?;
        allocation.words.write(offset, bytes);
        self.history.initialise(
            window_of(address),
            offset..offset + bytes.len() as u32,
            allocation.bytes,
        );
        Ok(())
    }

    /// Fills `data` from any address inside an allocation.
    pub fn read<T: Pod>(&self, address: impl Into<u64>, data: &mut [T]) -> Result<(), Error> {
        let (allocation, offset) = self.memory.find(address.into(), size_of_val(data))?;
        allocation.words.read(offset, bytemuck::cast_slice_mut(data));
        Ok(())
    }

    /// Frees the allocation that starts at `address`. Any later use of it is an error.
    pub fn free(&mut self, address: impl Into<u64>) -> Result<(), Error> {
        let address = address.into();
        self.memory.free(address)?;
        self.history.forget(window_of(address));
        Ok(())
    }

    /// Frees every allocation, drops any output, and returns module variables to their initial values.
    pub fn reset(&mut self) {
        self.memory.free_all();
        *self = Self { memory: std::mem::take(&mut self.memory), ..Self::default() };
    }

    /// This machine's copy of a module's `.global` or `.const` variable.
    pub fn variable<T: Pod>(&mut self, module: &Module, name: &str) -> Result<Buffer<T>, Error> {
        let globals = &module.image.globals;
        let Some(index) = globals.iter().position(|global| global.name == name) else {
            return Err(Error::NotFound(format!(
                "the module has no global or constant variable named `{name}`"
            )));
        };
        let len = (globals[index].bytes as usize).checked_div(size_of::<T>()).unwrap_or(0);
        Ok(Buffer { address: self.instance(&module.image)?[index], len, element: PhantomData })
    }

    /// Takes what the latest launch printed, even if it then faulted.
    pub fn take_output(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.output)).into_owned()
    }

    /// Runs a kernel to its end, and returns the steps that it took.
    ///
    /// After a fault the machine is still usable, and memory holds whatever was stored until then.
    pub fn launch(
        &mut self,
        kernel: &Kernel,
        launch: Launch,
        arguments: &[Argument],
    ) -> Result<u64, Error> {
        self.launch_until(kernel, launch, arguments, &|| false)
    }

    /// Like [`launch`](Self::launch), but the calling thread asks `stop` now and then. Once that returns true, the
    /// launch ends with [`Error::Interrupted`].
    pub fn launch_until(
        &mut self,
        kernel: &Kernel,
        launch: Launch,
        arguments: &[Argument],
        stop: &(dyn Fn() -> bool + Sync),
    ) -> Result<u64, Error> {
        kernel.validate(&launch, arguments)?;
        let variables = self.instance(&kernel.image)?;
        let grid = Grid::new(kernel, launch, arguments, &self.memory, &variables, stop)?;
        let result = exec::run(&grid, &mut self.history);
        self.output = grid.into_output();
        self.memory.end_launch().into_iter().for_each(|window| self.history.forget(window));
        for (&window, allocation) in &self.memory.allocations {
            if allocation.written_unchecked.swap(false, Relaxed) {
                self.history.initialise(window, 0..allocation.bytes, allocation.bytes);
            }
        }
        result
    }

    /// The addresses of a module's variables, which are set up on first use.
    fn instance(&mut self, image: &Arc<Image>) -> Result<Vec<u64>, Error> {
        if let Some((_, addresses)) =
            self.instances.iter().find(|(known, _)| Arc::ptr_eq(known, image))
        {
            return Ok(addresses.clone());
        }
        let total: u64 = image.globals.iter().map(|global| u64::from(global.bytes)).sum();
        if total > self.memory.available() {
            return Err(Error::Memory(format!(
                "the module's variables need {total} bytes, more than the machine has left"
            )));
        }
        let allocate = |global: &crate::decode::Global| {
            self.memory.allocate(
                global.bytes as usize,
                Some(global.name.clone()),
                global.space == Space::Constant,
            )
        };
        let addresses = image.globals.iter().map(allocate).collect::<Result<Vec<_>, _>>()?;
        for (global, &address) in image.globals.iter().zip(&addresses) {
            self.write(address, &vec![0u8; global.bytes as usize])?;
            for patch in &global.initial {
                let value = match patch.target {
                    Target::Absolute => patch.value,
                    Target::Global(index) => addresses[index].wrapping_add(patch.value),
                };
                self.write(
                    address + u64::from(patch.offset),
                    &value.to_le_bytes()[patch.bytes.clone()],
                )?;
            }
        }
        if !addresses.is_empty() {
            self.instances.push((image.clone(), addresses.clone()));
        }
        Ok(addresses)
    }
}
