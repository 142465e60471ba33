//! Filtering pictures whose last channel is opacity.
//!
//! Colours are multiplied by opacity, filtered, and divided by the filtered opacity, all as floats, so that
//! hidden colours do not bleed and faint ones keep their precision. Opacity is not a colour, though:
//!
//! - Its weights always sum to 1, or a kernel that brightens or finds edges would change or erase it.
//! - A constant border is as opaque as the nearest pixel, so a cut-out gets no frame and a photograph gets
//!   the same one as without alpha.

use anyhow::Result;
use faltung::{Border, DType, Element, Filter, Image, Kernel, Layout, Shape, with_element};
use faltung_io::full_scale;

use super::pixels::Pixels;
use super::tone::Tone;

/// A kernel whose sum is a smaller part of its weights' magnitudes is a derivative, perhaps a rounded one.
const SMALLEST_SUM: f64 = 0.01;

/// `W` is the type of the floats.
pub fn filter<W: Element>(pixels: &Pixels, image: Image) -> Result<Image> {
    let Pixels { operation, tone, planner, dtype } = *pixels;
    let (opacity_kernel, sum) = match operation.is_gradient() {
        true => (Kernel::box_mean(3)?, 0.0),
        false => opacity_kernel(&operation.kernel)?,
    };
    let opacity_filter = operation.filter_with(opacity_kernel);
    let (origin, cval, opacity_filter) = match tone.enter_constant(operation.cval()) {
        left_out if left_out.is_nan() => (0.0, left_out, opacity_filter),
        // Measured from `cval`, the premultiplied border is zero whatever its opacity.
        cval => (cval, 0.0, clamped(opacity_filter, image.shape())?),
    };

    let (mut colors, mut opacity) =
        with_element!(image.layout().dtype(), T => premultiply::<T, W>(image, origin, tone)?);
    colors = pixels.apply(&colors, cval, W::DTYPE)?;
    opacity = planner.apply(opacity_filter, &opacity)?;
    with_element!(dtype, T => unpremultiply::<T, W>(&colors, &opacity, origin * sum, tone))
}

/// An opaque picture stays so under any filter.
pub fn make_opaque(image: &mut Image) -> Result<()> {
    let (dtype, channels) = (image.layout().dtype(), image.shape().channels);
    with_element!(dtype, T => {
        let opaque = T::from_f64(full_scale(dtype));
        let pixels = image.as_mut_slice::<T>()?.chunks_exact_mut(channels);
        pixels.for_each(|pixel| pixel[channels - 1] = opaque);
    });
    Ok(())
}

/// The weights for opacity, and the sum of the kernel's own.
fn opacity_kernel(kernel: &Kernel) -> Result<(Kernel, f64)> {
    let (sum, magnitude) = (kernel.sum(), kernel.magnitude());
    if sum.abs() > SMALLEST_SUM * magnitude {
        return Ok((kernel.normalized()?, sum));
    }
    // A derivative is as opaque as the pixels that it reads are on average.
    let count = kernel.rows() as f64 * kernel.columns() as f64;
    let share = |weight: f64| if magnitude > 0.0 { weight.abs() / magnitude } else { 1.0 / count };
    let shares: Vec<f64> = kernel.weights().map(share).collect();
    Ok((Kernel::dense(kernel.rows(), kernel.columns(), &shares)?, sum))
}

/// The filter with the nearest pixel in place of any constant border.
fn clamped(filter: Filter, input: Shape) -> Result<Filter> {
    let axes = filter.axes(input)?;
    let clamp = |border| if border == Border::Constant { Border::Nearest } else { border };
    Ok(filter.border((clamp(axes.y.border), clamp(axes.x.border))))
}

fn zeros(dtype: DType, shape: Shape) -> Result<Image> {
    Ok(Image::zeros(Layout::interleaved(dtype, shape)?)?)
}

/// Returns `(colour - origin) · opacity`, and opacity from 0 to 1.
fn premultiply<T: Element, W: Element>(
    image: Image,
    origin: f64,
    tone: &Tone,
) -> Result<(Image, Image)> {
    let (shape, count) = (image.shape(), image.shape().channels - 1);
    let mut colors = zeros(W::DTYPE, shape.channels(count))?;
    let mut opacity = zeros(W::DTYPE, shape.channels(1))?;
    let per_level = 1.0 / full_scale(T::DTYPE);
    let outputs = colors.as_mut_slice::<W>()?.chunks_exact_mut(count).zip(opacity.as_mut_slice()?);
    for (pixel, (color, opacity)) in image.as_slice::<T>()?.chunks_exact(count + 1).zip(outputs) {
        let weight = pixel[count].to_f64() * per_level;
        *opacity = W::from_f64(weight);
        for (to, &from) in color.iter_mut().zip(pixel) {
            *to = W::from_f64((tone.enter(from) - origin) * weight);
        }
    }
    Ok((colors, opacity))
}

/// Joins `colour / opacity + origin` and opacity. An invisible pixel is black.
fn unpremultiply<T: Element, W: Element>(
    colors: &Image,
    opacity: &Image,
    origin: f64,
    tone: &Tone,
) -> Result<Image> {
    let count = colors.shape().channels;
    let mut image = zeros(T::DTYPE, colors.shape().channels(count + 1))?;
    let opaque = full_scale(T::DTYPE);
    let inputs = colors.as_slice::<W>()?.chunks_exact(count).zip(opacity.as_slice::<W>()?);
    for (pixel, (color, opacity)) in image.as_mut_slice()?.chunks_exact_mut(count + 1).zip(inputs) {
        pixel[count] = T::from_f64(opacity.to_f64().clamp(0.0, 1.0) * opaque);
        if pixel[count] > T::default() {
            let factor = 1.0 / opacity.to_f64();
            for (to, from) in pixel.iter_mut().zip(color) {
                *to = tone.leave(from.to_f64() * factor + origin);
            }
        }
    }
    Ok(image)
}
