use std::fmt;
use std::sync::Arc;

use faltung_core::{DType, Image, Layout, Shape, with_element};

use crate::codec::tiff::{DESCRIPTION, GEOGRAPHY};
use crate::{Color, Error, FitsHeader, Result, Sample, TiffField};

/// Pixels with their meaning and the metadata that came with them.
#[derive(Debug)]
pub struct Picture {
    pub(crate) image: Image,
    pub(crate) color: Color,
    /// What is carried from file to file.
    pub metadata: Metadata,
}

/// One of the pictures in a file, without its pixels.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs)]
pub struct Page {
    pub header: Header,
    pub metadata: Metadata,
}

/// The size of a picture and the kind of its pixels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Header {
    pub height: usize,
    pub width: usize,
    pub dtype: DType,
    pub color: Color,
}

/// What a file says about its pixels. A format keeps the parts that it has a place for.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Metadata {
    /// The ICC profile.
    pub icc: Option<Vec<u8>>,
    /// EXIF, from its TIFF header on. Writing updates the size in it and erases its previews.
    pub exif: Option<Vec<u8>>,
    /// The pixel density.
    pub resolution: Option<Resolution>,
    /// The name and content of the chunks by which a PNG describes its colours without a profile.
    pub png_color_chunks: Vec<([u8; 4], Vec<u8>)>,
    /// A TIFF's description, page name and GeoTIFF tags.
    pub tiff_fields: Vec<TiffField>,
    /// A FITS header, which the planes of a cube share.
    pub fits: Option<Arc<FitsHeader>>,
    /// The outer dimensions of the array that this page is a part of.
    pub stack: Vec<usize>,
    /// The integer type (`u32`, `i64` or `u64`) that `f64` samples stand in for, and are written as.
    pub wide_integer: Option<Sample>,
}

impl Metadata {
    /// Drops a TIFF's description, in which programs keep the size, type and count of the pages.
    pub fn forget_structure(&mut self) {
        self.tiff_fields.retain(|field| field.tag != DESCRIPTION);
    }

    /// Whether it ties pixels to places on the earth or in the sky.
    pub fn has_coordinates(&self) -> bool {
        self.tiff_fields.iter().any(|field| GEOGRAPHY.contains(&field.tag))
            || self.fits.as_ref().is_some_and(|header| header.text("CRPIX1").is_some())
    }
}

impl Page {
    /// How its samples are written.
    pub(crate) fn sample(&self) -> Sample {
        self.metadata.wide_integer.unwrap_or(Sample::of(self.header.dtype))
    }
}

/// Pixels per inch down and across, or only their ratio.
#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub struct Resolution {
    pub y: f64,
    pub x: f64,
    pub is_ratio: bool,
}

/// The sample value of white and of full opacity.
pub fn full_scale(dtype: DType) -> f64 {
    if dtype.is_integer() { dtype.range().1 } else { 1.0 }
}

impl Picture {
    /// Takes over one interleaved plane with the channels of `color`.
    pub fn new(image: Image, color: Color, metadata: Metadata) -> Result<Self> {
        let picture = Self { image, color, metadata };
        let (found, needed) = (picture.image.layout(), picture.header().layout()?);
        if found != needed {
            return Err(Error::Unsupported(format!("a {color} picture is {needed}, not {found}")));
        }
        Ok(picture)
    }

    /// The pixels.
    pub const fn image(&self) -> &Image {
        &self.image
    }

    /// The pixels, without a copy.
    pub fn into_image(self) -> Image {
        self.image
    }

    /// The size and the kind of pixel.
    pub const fn header(&self) -> Header {
        let Shape { height, width, .. } = self.image.shape();
        Header { height, width, dtype: self.image.layout().dtype(), color: self.color }
    }
}

impl Header {
    /// The shape of the pixels.
    pub const fn shape(self) -> Shape {
        Shape::new(self.height, self.width).channels(self.color.channels())
    }

    /// The layout of the pixels.
    pub fn layout(self) -> Result<Layout> {
        Ok(Layout::interleaved(self.dtype, self.shape())?)
    }

    /// Fails if there are more pixels than `limit`.
    pub fn require_at_most(self, limit: u64) -> Result<()> {
        let within = self.height as u128 * self.width as u128 <= limit.into();
        within.then_some(()).ok_or(Error::TooManyPixels { shape: self.shape(), limit })
    }

    pub(crate) fn require_plausible(self, max_pixels: u64) -> Result<()> {
        if self.height.min(self.width) == 0 {
            return Err(Error::damaged(format!("it claims to be {self}")));
        }
        self.require_at_most(max_pixels)?;
        self.layout().map(drop)
    }

    /// The size of a row in memory.
    pub const fn row_bytes(self) -> usize {
        self.width * self.color.channels() * self.dtype.size()
    }

    /// Zeros.
    pub fn allocate(self) -> Result<Image> {
        Ok(Image::zeros(self.layout()?)?)
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{} {} {}", self.height, self.width, self.color, self.dtype)
    }
}

/// An image's samples in native byte order.
pub fn bytes(image: &Image) -> Result<&[u8]> {
    Ok(with_element!(image.layout().dtype(), T => bytemuck::cast_slice(image.as_slice::<T>()?)))
}

/// The same, to be written.
pub fn bytes_mut(image: &mut Image) -> Result<&mut [u8]> {
    let dtype = image.layout().dtype();
    Ok(with_element!(dtype, T => bytemuck::cast_slice_mut(image.as_mut_slice::<T>()?)))
}
