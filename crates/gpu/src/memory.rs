use std::sync::Arc;

use faltung_core::{Image, Layout, Result, View, ViewMut, require};

use crate::Gpu;
use crate::staging::{Piece, Upload};

/// Device memory, freed in the order of its stream.
#[derive(Debug)]
pub(crate) struct Allocation {
    gpu: Gpu,
    pub address: u64,
}

impl Allocation {
    pub(crate) fn new(gpu: &Gpu, bytes: usize) -> Result<Self> {
        // SAFETY: the stream is the default one or was vouched for.
        let address = unsafe { gpu.device.driver.allocate(bytes.max(1), gpu.stream) }?;
        Ok(Self { gpu: gpu.clone(), address })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: all work on this memory was queued on, or ordered before, this stream.
        unsafe { self.gpu.device.driver.free(self.address, self.gpu.stream) };
    }
}

/// An owned, contiguous array in device memory. It stays there between calls.
#[derive(Debug)]
pub struct DeviceImage {
    memory: Allocation,
    layout: Layout,
}

/// A borrowed array in device memory.
#[derive(Debug, Clone, Copy)]
pub struct DeviceView<'a> {
    pub(crate) address: u64,
    pub(crate) layout: Layout,
    /// The device that the memory is on, unless the caller vouched for that.
    owner: Option<&'a Gpu>,
}

/// A mutably borrowed array in device memory.
#[derive(Debug)]
pub struct DeviceViewMut<'a>(pub(crate) DeviceView<'a>);

impl Gpu {
    /// An array of unspecified contents with the type, shape and order of dimensions of `like`.
    pub fn allocate(&self, like: Layout) -> Result<DeviceImage> {
        let (dtype, shape) = (like.dtype(), like.shape());
        let memory = Allocation::new(self, like.bytes())?;
        Ok(DeviceImage { memory, layout: like.contiguous_like(dtype, shape)? })
    }

    /// The address of an array's first pixel, for another library. Fails if it is on another device.
    pub fn address_of(&self, image: DeviceView<'_>) -> Result<u64> {
        image.require_usable_on(self).map(|()| image.address)
    }

    /// Copies a host array to the device.
    pub fn upload(&self, image: View<'_>) -> Result<DeviceImage> {
        let copy = self.allocate(image.layout())?;
        // SAFETY: the layout names the same elements.
        let image = unsafe { View::from_raw(image.as_ptr(), image.layout().outermost_first()) };
        Upload::new(self, image, copy.interleaved()).send_before((usize::MAX, 0))?;
        Ok(copy)
    }
}

impl DeviceImage {
    /// Type, shape and strides.
    pub const fn layout(&self) -> Layout {
        self.layout
    }

    /// The device address of the first pixel.
    pub const fn address(&self) -> u64 {
        self.memory.address
    }

    /// Lends the image as an input.
    pub const fn view(&self) -> DeviceView<'_> {
        DeviceView { address: self.address(), layout: self.layout, owner: Some(&self.memory.gpu) }
    }

    /// Lends the image as an output.
    pub const fn view_mut(&mut self) -> DeviceViewMut<'_> {
        DeviceViewMut(self.view())
    }

    /// Copies the image to the host, once the work queued on it is done.
    pub fn download(&self) -> Result<Image> {
        let mut image = Image::zeros(self.layout)?;
        let from = self.interleaved();
        // SAFETY: the image has this one's layout, so the renamed layout names its elements too.
        let to = unsafe { ViewMut::from_raw(image.view_mut().as_mut_ptr(), from.layout) }?;
        self.memory.gpu.receive(from, to, &Piece::cut(from.layout), |_| Ok(()))?;
        Ok(image)
    }

    fn interleaved(&self) -> DeviceView<'_> {
        DeviceView { layout: self.layout.outermost_first(), ..self.view() }
    }
}

impl DeviceView<'_> {
    /// Views device memory that something else owns.
    ///
    /// # Safety
    /// Every element of `layout` at `address` is memory of the device that the view is used on, and stays so until
    /// the work queued on it is done.
    pub const unsafe fn from_raw(address: u64, layout: Layout) -> Self {
        Self { address, layout, owner: None }
    }

    /// Type, shape and strides.
    pub const fn layout(&self) -> Layout {
        self.layout
    }

    pub(crate) fn require_usable_on(&self, gpu: &Gpu) -> Result<()> {
        let dtype = self.layout.dtype();
        require!(
            self.address.is_multiple_of(dtype.size() as u64),
            "the array is not aligned for {dtype}"
        );
        let same_device = |owner: &Gpu| Arc::ptr_eq(&owner.device, &gpu.device);
        require!(
            self.owner.is_none_or(same_device),
            "the array is on another device than the plan"
        );
        Ok(())
    }
}

impl DeviceViewMut<'_> {
    /// Views device memory that something else owns.
    ///
    /// # Safety
    /// As for [`DeviceView::from_raw`], and the memory may be written.
    pub const unsafe fn from_raw(address: u64, layout: Layout) -> Self {
        Self(DeviceView { address, layout, owner: None })
    }

    /// Type, shape and strides.
    pub const fn layout(&self) -> Layout {
        self.0.layout
    }
}
