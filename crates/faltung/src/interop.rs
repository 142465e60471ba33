//! Views of other crates' arrays, behind the features `image` and `ndarray`. Nothing is copied.

#[cfg(feature = "image")]
pub mod image {
    //! Views of `image` buffers. Alpha is filtered like any other channel.
    //!
    //! ```
    //! use faltung::{Engine, Filter, interop::image::{view, view_mut}};
    //!
    //! let photo = image::RgbImage::from_pixel(8, 6, image::Rgb([10, 20, 30]));
    //! let mut blurred = image::RgbImage::new(8, 6);
    //! Engine::cpu().apply_into(&Filter::gaussian(2.0)?, view(&photo)?, view_mut(&mut blurred)?)?;
    //! assert_eq!(blurred, photo);
    //! # Ok::<(), faltung::Error>(())
    //! ```

    use std::ops::{Deref, DerefMut};

    use ::image::{ImageBuffer, Pixel};

    use crate::{Element, Result, Shape, View, ViewMut};

    fn shape<P: Pixel>(image: &ImageBuffer<P, impl Deref<Target = [P::Subpixel]>>) -> Shape {
        Shape::new(image.height() as usize, image.width() as usize)
            .channels(P::CHANNEL_COUNT.into())
    }

    /// Lends a buffer as an input.
    pub fn view<P: Pixel<Subpixel: Element>>(
        image: &ImageBuffer<P, impl Deref<Target = [P::Subpixel]>>,
    ) -> Result<View<'_>> {
        View::new(&image.deref()[..shape(image).len()], shape(image))
    }

    /// Lends a buffer as an output.
    pub fn view_mut<P: Pixel<Subpixel: Element>>(
        image: &mut ImageBuffer<P, impl DerefMut<Target = [P::Subpixel]>>,
    ) -> Result<ViewMut<'_>> {
        let shape = shape(image);
        ViewMut::new(&mut image.deref_mut()[..shape.len()], shape)
    }
}

#[cfg(feature = "ndarray")]
pub mod ndarray {
    //! Views of `ndarray` arrays: rows and columns; those and channels; or planes, rows, columns and channels.
    //! Any other order is a `permuted_axes` away.
    //!
    //! ```
    //! use faltung::{Engine, Filter, interop::ndarray::{view, view_mut}};
    //!
    //! let (x, mut mean) = (ndarray::array![[0.0, 4.0], [2.0, 8.0]], ndarray::Array2::<f64>::zeros((2, 2)));
    //! Engine::cpu().apply_into(&Filter::box_mean((1, 2))?, view(x.t())?, view_mut(mean.view_mut())?)?;
    //! assert_eq!(mean, ndarray::array![[0.0, 1.0], [4.0, 6.0]]);
    //! # Ok::<(), faltung::Error>(())
    //! ```

    use ::ndarray::{ArrayView, ArrayViewMut, Dimension};

    use crate::{Element, Error, Layout, Result, Shape, Strides, View, ViewMut};

    fn layout<T: Element>(sides: &[usize], steps: &[isize]) -> Result<Layout> {
        let ([planes, height, width, channels], [plane, row, column, channel]) =
            match (sides, steps) {
                (&[h, w], &[r, c]) => ([1, h, w, 1], [0, r, c, 0]),
                (&[h, w, n], &[r, c, s]) => ([1, h, w, n], [0, r, c, s]),
                (&[p, h, w, n], &[q, r, c, s]) => ([p, h, w, n], [q, r, c, s]),
                _ => {
                    return Err(Error::Invalid(format!(
                        "an image has 2 to 4 dimensions, not {}",
                        sides.len()
                    )));
                }
            };
        Layout::strided(
            T::DTYPE,
            Shape { planes, height, width, channels },
            Strides { plane, row, column, channel },
        )
    }

    /// Lends an array as an input.
    pub fn view<T: Element>(array: ArrayView<'_, T, impl Dimension>) -> Result<View<'_>> {
        // SAFETY: the layout is the array's, which is borrowed for as long as the view.
        Ok(unsafe {
            View::from_raw(array.as_ptr().cast(), layout::<T>(array.shape(), array.strides())?)
        })
    }

    /// Lends an array as an output.
    pub fn view_mut<T: Element>(
        mut array: ArrayViewMut<'_, T, impl Dimension>,
    ) -> Result<ViewMut<'_>> {
        // SAFETY: the layout is the array's, which is borrowed exclusively for as long as the view.
        unsafe {
            ViewMut::from_raw(
                array.as_mut_ptr().cast(),
                layout::<T>(array.shape(), array.strides())?,
            )
        }
    }
}
