//! Filtering pictures whose last channel is opacity.
//!
//! Colours are multiplied by opacity, filtered, and divided by the filtered opacity, all in `f32`, so that
//! hidden colours do not bleed and faint ones keep their precision. Opacity is not a colour, though:
//!
//! - Its weights always sum to 1, or a kernel that brightens or finds edges would change or erase it.
//! - A constant border is as opaque as the nearest pixel, so a cut-out gets no frame and a photograph gets
//!   the same one as without alpha.

use anyhow::Result;
use faltung::{Border, DType, Element, Filter, Image, Kernel, Layout, Shape, with_element};
use faltung_io::full_scale;
use rayon::prelude::*;

use super::job::Job;

/// A kernel whose sum is a smaller part of its weights' magnitudes is a derivative, perhaps a rounded one.
const SMALLEST_SUM: f64 = 0.01;

pub fn filter(job: &Job, image: Image, dtype: DType) -> Result<Image> {
    let operation = job.operation;
    let (opacity_kernel, sum) = opacity_kernel(&operation.kernel)?;
    let (color_filter, opacity_filter) =
        (operation.filter(), operation.filter_with(opacity_kernel));
    let (origin, color_filter, opacity_filter) = match operation.cval() {
        left_out if left_out.is_nan() => (0.0, color_filter, opacity_filter),
        // Measured from `cval`, the premultiplied border is zero whatever its opacity.
        cval => (cval, color_filter.cval(0.0), clamped(opacity_filter, image.shape())?),
    };
    let scale = full_scale(dtype) / full_scale(image.layout().dtype());

    let (mut colors, mut opacity) =
        with_element!(image.layout().dtype(), T => premultiply::<T>(image, origin)?);
    colors = job.apply(&color_filter, colors.view())?;
    opacity = job.apply(&opacity_filter, opacity.view())?;
    with_element!(dtype, T => unpremultiply::<T>(&colors, &opacity, origin * sum, scale))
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
fn premultiply<T: Element>(image: Image, origin: f64) -> Result<(Image, Image)> {
    let shape = image.shape();
    let (width, count) = (shape.width, shape.channels - 1);
    let mut colors = zeros(DType::F32, shape.channels(count))?;
    let mut opacity = zeros(DType::F32, shape.channels(1))?;
    let per_level = 1.0 / full_scale(T::DTYPE);
    let rows = (
        image.as_slice::<T>()?.par_chunks(width * (count + 1)),
        colors.as_mut_slice::<f32>()?.par_chunks_mut(width * count),
        opacity.as_mut_slice::<f32>()?.par_chunks_mut(width),
    );
    rows.into_par_iter().for_each(|(pixels, colors, opacities)| {
        let outputs = colors.chunks_exact_mut(count).zip(opacities);
        for (pixel, (color, opacity)) in pixels.chunks_exact(count + 1).zip(outputs) {
            let weight = pixel[count].to_f64() * per_level;
            *opacity = weight as f32;
            for (to, from) in color.iter_mut().zip(pixel) {
                *to = ((from.to_f64() - origin) * weight) as f32;
            }
        }
    });
    Ok((colors, opacity))
}

/// Joins `(colour / opacity + origin) · scale` and opacity. An invisible pixel is black.
fn unpremultiply<T: Element>(
    colors: &Image,
    opacity: &Image,
    origin: f64,
    scale: f64,
) -> Result<Image> {
    let Shape { width, channels: count, .. } = colors.shape();
    let mut image = zeros(T::DTYPE, colors.shape().channels(count + 1))?;
    let opaque = full_scale(T::DTYPE);
    let rows = (
        image.as_mut_slice::<T>()?.par_chunks_mut(width * (count + 1)),
        colors.as_slice::<f32>()?.par_chunks(width * count),
        opacity.as_slice::<f32>()?.par_chunks(width),
    );
    rows.into_par_iter().for_each(|(pixels, colors, opacities)| {
        let inputs = colors.chunks_exact(count).zip(opacities);
        for (pixel, (color, &opacity)) in pixels.chunks_exact_mut(count + 1).zip(inputs) {
            let opacity = f64::from(opacity);
            pixel[count] = T::from_f64(opacity.clamp(0.0, 1.0) * opaque);
            if pixel[count] > T::default() {
                let factor = scale / opacity;
                for (to, &from) in pixel.iter_mut().zip(color) {
                    *to = T::from_f64(f64::from(from) * factor + origin * scale);
                }
            }
        }
    });
    Ok(image)
}
