use std::marker::PhantomData;
use std::ops::Range;

use crate::{Element, Layout, Result, Shape, Strides, require};

/// A borrowed array in host memory, of any element type and strides.
#[derive(Debug, Clone, Copy)]
pub struct View<'a> {
    origin: *const u8,
    layout: Layout,
    borrow: PhantomData<&'a [u8]>,
}

/// A mutably borrowed array in host memory. No two of its indices share an element.
#[derive(Debug)]
pub struct ViewMut<'a> {
    origin: *mut u8,
    layout: Layout,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: a view is a shared borrow of plain numbers.
unsafe impl Send for View<'_> {}
// SAFETY: as above.
unsafe impl Sync for View<'_> {}
// SAFETY: a mutable view is an exclusive borrow of plain numbers.
unsafe impl Send for ViewMut<'_> {}
// SAFETY: `&ViewMut` offers no safe way to write.
unsafe impl Sync for ViewMut<'_> {}

fn require_filled(layout: &Layout, len: usize) -> Result<()> {
    let shape = layout.shape();
    require!(len == shape.len(), "a {shape} image has {} elements, not {len}", shape.len());
    Ok(())
}

fn require_inside(layout: &Layout, origin: usize, len: usize) -> Result<()> {
    let Range { start, end } = layout.extent();
    require!(
        origin.checked_add_signed(start).is_some()
            && origin.checked_add_signed(end).is_some_and(|end| end <= len),
        "{layout}, starting at element {origin}, reaches outside a buffer of {len} elements"
    );
    Ok(())
}

impl<'a> View<'a> {
    /// Views contiguous data whose channels are interleaved.
    pub fn new<T: Element>(data: &'a [T], shape: Shape) -> Result<Self> {
        let layout = Layout::interleaved(T::DTYPE, shape)?;
        require_filled(&layout, data.len())?;
        Self::strided(data, 0, shape, layout.strides())
    }

    /// Views `data` with any strides. The first pixel is `data[origin]`.
    pub fn strided<T: Element>(
        data: &'a [T],
        origin: usize,
        shape: Shape,
        strides: Strides,
    ) -> Result<Self> {
        let layout = Layout::strided(T::DTYPE, shape, strides)?;
        require_inside(&layout, origin, data.len())?;
        // SAFETY: every element of the layout lies in `data`, which is borrowed for 'a.
        Ok(unsafe { Self::from_raw(data.as_ptr().wrapping_add(origin).cast(), layout) })
    }

    /// Views memory that something else owns.
    ///
    /// # Safety
    /// `origin` is aligned for the element type, and for `'a` every element of `layout` is readable and is
    /// not written.
    pub unsafe fn from_raw(origin: *const u8, layout: Layout) -> Self {
        Self { origin, layout, borrow: PhantomData }
    }

    /// Type, shape and strides.
    pub const fn layout(&self) -> Layout {
        self.layout
    }

    /// The address of the first pixel.
    pub const fn as_ptr(&self) -> *const u8 {
        self.origin
    }

    /// The element at `[plane, row, column, channel]`, or `None` outside the shape.
    pub fn get(&self, index: [usize; 4]) -> Option<f64> {
        let offset = self.layout.offset(index)?;
        // SAFETY: the index is inside the layout, whose elements are readable and aligned.
        Some(crate::with_element!(self.layout.dtype(), T => unsafe {
            self.origin.cast::<T>().offset(offset).read().to_f64()
        }))
    }

    /// A window of every plane. Borders apply at the window's edges.
    pub fn crop(self, rows: Range<usize>, columns: Range<usize>) -> Result<Self> {
        self.layout.crop(rows, columns).map(|part| self.part(part))
    }

    /// A range of the planes.
    pub fn crop_planes(self, planes: Range<usize>) -> Result<Self> {
        self.layout.crop_planes(planes).map(|part| self.part(part))
    }

    fn part(self, (layout, offset): (Layout, isize)) -> Self {
        let origin = self.origin.wrapping_offset(offset * layout.dtype().size() as isize);
        Self { origin, layout, ..self }
    }

    /// Rows and columns exchanged, without a copy.
    pub fn transposed(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }
}

impl<'a> ViewMut<'a> {
    /// Views contiguous data whose channels are interleaved.
    pub fn new<T: Element>(data: &'a mut [T], shape: Shape) -> Result<Self> {
        let strides = View::new(data, shape)?.layout.strides();
        Self::strided(data, 0, shape, strides)
    }

    /// Views `data` with any strides that give each index its own element. The first pixel is `data[origin]`.
    pub fn strided<T: Element>(
        data: &'a mut [T],
        origin: usize,
        shape: Shape,
        strides: Strides,
    ) -> Result<Self> {
        let layout = View::strided(data, origin, shape, strides)?.layout;
        // SAFETY: every element of the layout lies in `data`, which is borrowed exclusively for 'a.
        unsafe { Self::from_raw(data.as_mut_ptr().wrapping_add(origin).cast(), layout) }
    }

    /// Views memory that something else owns. Fails if two indices would share an element.
    ///
    /// # Safety
    /// `origin` is aligned for the element type, and for `'a` every element of `layout` is writable and is
    /// accessed through this view alone.
    pub unsafe fn from_raw(origin: *mut u8, layout: Layout) -> Result<Self> {
        layout.require_distinct_elements()?;
        Ok(Self { origin, layout, borrow: PhantomData })
    }

    /// [`from_raw`](Self::from_raw) without its check.
    ///
    /// # Safety
    /// As for `from_raw`, and no two indices share an element, as holds for the output of any plan.
    pub unsafe fn from_raw_unchecked(origin: *mut u8, layout: Layout) -> Self {
        Self { origin, layout, borrow: PhantomData }
    }

    /// Type, shape and strides.
    pub const fn layout(&self) -> Layout {
        self.layout
    }

    /// The address of the first pixel.
    pub const fn as_mut_ptr(&mut self) -> *mut u8 {
        self.origin
    }

    /// Lends the elements for reading.
    pub const fn view(&self) -> View<'_> {
        View { origin: self.origin, layout: self.layout, borrow: PhantomData }
    }

    /// Lends the elements for writing.
    pub const fn reborrow(&mut self) -> ViewMut<'_> {
        ViewMut { origin: self.origin, layout: self.layout, borrow: PhantomData }
    }

    /// A window of every plane.
    pub fn crop(self, rows: Range<usize>, columns: Range<usize>) -> Result<Self> {
        self.view().crop(rows, columns).map(Self::part)
    }

    /// A range of the planes.
    pub fn crop_planes(self, planes: Range<usize>) -> Result<Self> {
        self.view().crop_planes(planes).map(Self::part)
    }

    /// Only for parts of a mutable view that is being given up.
    const fn part(part: View<'_>) -> Self {
        Self { origin: part.origin.cast_mut(), layout: part.layout, borrow: PhantomData }
    }
}
