//! Kinds of pixel, and the conversions between them that formats call for.

use std::fmt;

use faltung_core::{DType, Element, with_element};
use moxcms::{ColorProfile, Layout, TransformOptions};
use rayon::prelude::*;

use crate::{Error, Header, Picture, Result, full_scale};

/// What the channels of a pixel mean. Alpha comes last and is not premultiplied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Color {
    Gray,
    GrayAlpha,
    Rgb,
    Rgba,
    /// Amounts of ink: zero is bare paper.
    Cmyk,
    /// Channels of no stated meaning.
    Bands(u16),
}

impl Color {
    /// Samples per pixel.
    pub const fn channels(self) -> usize {
        match self {
            Self::Gray => 1,
            Self::GrayAlpha => 2,
            Self::Rgb => 3,
            Self::Rgba | Self::Cmyk => 4,
            Self::Bands(count) => count as usize,
        }
    }

    /// Whether the last channel is opacity.
    pub const fn has_alpha(self) -> bool {
        matches!(self, Self::GrayAlpha | Self::Rgba)
    }

    /// What such channels usually mean in a picture.
    pub const fn as_picture(self) -> Self {
        match self {
            Self::Bands(1) => Self::Gray,
            Self::Bands(2) => Self::GrayAlpha,
            Self::Bands(3) => Self::Rgb,
            Self::Bands(4) => Self::Rgba,
            other => other,
        }
    }

    /// What [`Picture::flatten`] makes of it on a grey background.
    pub const fn without_alpha(self) -> Self {
        match self {
            Self::GrayAlpha => Self::Gray,
            Self::Rgba => Self::Rgb,
            other => other,
        }
    }
}

impl fmt::Display for Color {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gray => "grey",
            Self::GrayAlpha => "grey+alpha",
            Self::Rgb => "RGB",
            Self::Rgba => "RGBA",
            Self::Cmyk => "CMYK",
            Self::Bands(count) => return write!(f, "{count}-channel"),
        })
    }
}

/// Pixels in one parallel task.
const BATCH: usize = 1 << 14;

impl Picture {
    /// Whether any pixel is less than opaque.
    pub fn has_transparency(&self) -> bool {
        let Header { dtype, color, .. } = self.header();
        let channels = color.channels();
        color.has_alpha()
            && with_element!(dtype, T => self.image.as_slice::<T>().is_ok_and(|samples| {
                let opaque = T::from_f64(full_scale(dtype));
                samples.chunks_exact(channels).any(|pixel| pixel[channels - 1] < opaque)
            }))
    }

    /// Removes alpha by laying the picture on an 8-bit RGB background.
    pub fn flatten(self, background: [u8; 3]) -> Result<Self> {
        if !self.color.has_alpha() {
            return Ok(self);
        }
        let is_gray = background == [background[0]; 3];
        let picture = if is_gray { self } else { self.into_rgb()? };
        let Header { dtype, color, .. } = picture.header();
        let full = full_scale(dtype);
        let background = background.map(|level| f64::from(level) * full / 255.0);
        with_element!(dtype, T => picture.map_pixels::<T>(color.without_alpha(), |from, to| {
            let opacity = from[to.len()].to_f64() / full;
            for ((to, from), behind) in to.iter_mut().zip(from).zip(background) {
                *to = T::from_f64(behind + (from.to_f64() - behind) * opacity);
            }
        }))
    }

    /// Converts grey or CMYK to RGB, keeping alpha. A CMYK picture with a profile becomes sRGB. The profile
    /// is dropped, as it cannot describe RGB.
    pub fn into_rgb(mut self) -> Result<Self> {
        let Header { dtype, color, .. } = self.header();
        if matches!(color, Color::Rgb | Color::Rgba | Color::Bands(_)) {
            return Ok(self);
        }
        let profile = self.metadata.icc.take();
        if let (Color::Cmyk, Some(profile)) = (color, profile) {
            return self.through_profile(&profile);
        }
        let full = full_scale(dtype);
        let rgb = if color.has_alpha() { Color::Rgba } else { Color::Rgb };
        with_element!(dtype, T => self.map_pixels::<T>(rgb, |from, to| {
            if let [inks @ .., black] = from && color == Color::Cmyk {
                for (to, ink) in to.iter_mut().zip(inks) {
                    *to = T::from_f64((full - ink.to_f64()) * (1.0 - black.to_f64() / full));
                }
            } else {
                to[..2].fill(from[0]);
                to[2..].copy_from_slice(from);
            }
        }))
    }

    fn through_profile(self, profile: &[u8]) -> Result<Self> {
        let unusable = |cause| Error::Unsupported(format!("the CMYK profile is unusable: {cause}"));
        let (srgb, options) = (ColorProfile::new_srgb(), TransformOptions::default());
        // To moxcms, `Rgba` stands for any four channels.
        let (from, to) = (Layout::Rgba, Layout::Rgb);
        let inks = ColorProfile::new_from_slice(profile).map_err(unusable)?;
        if self.header().dtype == DType::U16 {
            let transform =
                inks.create_transform_16bit(from, &srgb, to, options).map_err(unusable)?;
            return self.map_batches(Color::Rgb, &|from, to| {
                transform.transform(from, to).map_err(unusable)
            });
        }
        let transform = inks.create_transform_8bit(from, &srgb, to, options).map_err(unusable)?;
        self.map_batches(Color::Rgb, &|from, to| transform.transform(from, to).map_err(unusable))
    }

    fn map_pixels<T: Element>(
        self,
        color: Color,
        convert: impl Fn(&[T], &mut [T]) + Sync,
    ) -> Result<Self> {
        let channels = self.color.channels();
        self.map_batches(color, &|from, to| {
            let pixels = from.chunks_exact(channels).zip(to.chunks_exact_mut(color.channels()));
            pixels.for_each(|(from, to)| convert(from, to));
            Ok(())
        })
    }

    fn map_batches<T: Element>(self, color: Color, convert: &Conversion<T>) -> Result<Self> {
        let mut image = Header { color, ..self.header() }.allocate()?;
        let from = self.image.as_slice()?.par_chunks(BATCH * self.color.channels());
        let to = image.as_mut_slice()?.par_chunks_mut(BATCH * color.channels());
        from.zip(to).try_for_each(|(from, to)| convert(from, to))?;
        Ok(Self { image, color, ..self })
    }
}

type Conversion<'a, T> = dyn Fn(&[T], &mut [T]) -> Result<()> + Sync + 'a;
