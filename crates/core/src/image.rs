use std::any::Any;
use std::fmt;

use crate::{Element, Error, Layout, Result, Shape, View, ViewMut, with_element};

/// An owned, contiguous array in host memory.
///
/// ```
/// use faltung_core::{Image, Shape};
/// let image = Image::new(vec![0_u8; 24], Shape::new(2, 4).channels(3))?;
/// assert_eq!(image.as_slice::<u8>()?.len(), 24);
/// # Ok::<(), faltung_core::Error>(())
/// ```
pub struct Image {
    layout: Layout,
    /// A `Vec` of the layout's element type.
    elements: Box<dyn Any + Send + Sync>,
}

impl Image {
    /// Takes over elements whose channels are interleaved.
    pub fn new<T: Element>(elements: Vec<T>, shape: Shape) -> Result<Self> {
        Ok(Self { layout: View::new(&elements, shape)?.layout(), elements: Box::new(elements) })
    }

    /// An image of zeros with the type, shape and order of dimensions of `like`.
    pub fn zeros(like: Layout) -> Result<Self> {
        let (dtype, shape) = (like.dtype(), like.shape());
        let no_memory = |()| Error::OutOfMemory(format!("a {shape} image of {dtype} does not fit"));
        let elements: Box<dyn Any + Send + Sync> = with_element!(dtype, T => {
            let mut elements = bytemuck::try_zeroed_vec::<T>(shape.len()).map_err(no_memory)?;
            prefer_huge_pages(bytemuck::cast_slice_mut(&mut elements));
            Box::new(elements)
        });
        Ok(Self { layout: like.contiguous_like(dtype, shape)?, elements })
    }

    /// Type, shape and strides.
    pub const fn layout(&self) -> Layout {
        self.layout
    }

    /// The size.
    pub const fn shape(&self) -> Shape {
        self.layout.shape()
    }

    /// The elements in memory order. Fails if they are not of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let elements = self.elements.downcast_ref::<Vec<T>>();
        elements.map(Vec::as_slice).ok_or_else(|| wrong_type::<T>(self.layout))
    }

    /// The elements in memory order. Fails if they are not of type `T`.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        let elements = self.elements.downcast_mut::<Vec<T>>();
        elements.map(Vec::as_mut_slice).ok_or_else(|| wrong_type::<T>(self.layout))
    }

    /// The elements in memory order, without a copy. Fails if they are not of type `T`.
    pub fn into_vec<T: Element>(self) -> Result<Vec<T>> {
        self.elements.downcast().map(|elements| *elements).map_err(|_| wrong_type::<T>(self.layout))
    }

    /// Lends the image as an input.
    pub fn view(&self) -> View<'_> {
        let (shape, strides) = (self.shape(), self.layout.strides());
        with_element!(self.layout.dtype(), T => {
            self.as_slice::<T>().and_then(|elements| View::strided(elements, 0, shape, strides))
        })
        .expect("an image matches its layout")
    }

    /// Lends the image as an output.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        let (shape, strides) = (self.shape(), self.layout.strides());
        with_element!(self.layout.dtype(), T => {
            self.as_mut_slice::<T>().and_then(|elements| ViewMut::strided(elements, 0, shape, strides))
        })
        .expect("an image matches its layout")
    }
}

/// Asks Linux to back fresh memory with huge pages. Faulting small ones in takes longer than most filters.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn prefer_huge_pages(memory: &mut [u8]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let skipped = (memory.as_ptr().addr().wrapping_neg() % HUGE_PAGE).min(memory.len());
        let len = (memory.len() - skipped) / HUGE_PAGE * HUGE_PAGE;
        if len > 0 {
            // SAFETY: these are whole pages of `memory`, and the advice changes no contents. A refusal is harmless.
            unsafe {
                libc::madvise(memory[skipped..].as_mut_ptr().cast(), len, libc::MADV_HUGEPAGE)
            };
        }
    }
}

fn wrong_type<T: Element>(layout: Layout) -> Error {
    Error::Invalid(format!("the image holds {}, not {}", layout.dtype(), T::DTYPE))
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({})", self.layout)
    }
}
