use std::borrow::Cow;
use std::io::{Cursor, Read, Write};

use faltung_core::DType;
use png::chunk::{self, ChunkType};
use png::{BitDepth, ColorType, Compression, Info, PixelDimensions, Transformations, Unit};

use super::{Decoder, big_endian, in_memory, swap_big_endian};
use crate::picture::bytes;
use crate::{Color, Error, Header, Metadata, Picture, Resolution, Result};

const INCHES_PER_METRE: f64 = 1.0 / 0.0254;

struct Png(png::Reader<Cursor<Vec<u8>>>);

pub(super) fn open(reader: Box<dyn Read>) -> Result<Box<dyn Decoder>> {
    let mut decoder = png::Decoder::new(in_memory(reader)?);
    decoder.set_transformations(Transformations::EXPAND);
    decoder.set_ignore_text_chunk(true);
    let reader = decoder.read_info().map_err(Error::damaged)?;
    if reader.info().animation_control.is_some_and(|animation| animation.num_frames > 1) {
        return Err(Error::unsupported("animated PNG is not supported"));
    }
    Ok(Box::new(Png(reader)))
}

impl Decoder for Png {
    fn header(&self) -> Header {
        let ((width, height), (color, depth)) = (self.0.info().size(), self.0.output_color_type());
        let color = match color {
            ColorType::Grayscale => Color::Gray,
            ColorType::GrayscaleAlpha => Color::GrayAlpha,
            ColorType::Rgb | ColorType::Indexed => Color::Rgb,
            ColorType::Rgba => Color::Rgba,
        };
        let dtype = if depth == BitDepth::Sixteen { DType::U16 } else { DType::U8 };
        Header { height: height as usize, width: width as usize, dtype, color }
    }

    fn metadata(&self) -> Metadata {
        let info = self.0.info();
        let resolution = info.pixel_dims.map(|PixelDimensions { xppu, yppu, unit }| {
            let is_ratio = unit == Unit::Unspecified;
            let inches = if is_ratio { 1.0 } else { INCHES_PER_METRE };
            Resolution { y: f64::from(yppu) / inches, x: f64::from(xppu) / inches, is_ratio }
        });
        // Some writers copy the prefix of JPEG's segment into the chunk.
        let exif = info.exif_metadata.as_deref();
        Metadata {
            icc: info.icc_profile.as_deref().map(Vec::from),
            exif: exif.map(|exif| exif.strip_prefix(b"Exif\0\0").unwrap_or(exif).to_vec()),
            resolution,
            png_color_chunks: color_chunks(info),
        }
    }

    fn decode(&mut self, samples: &mut [u8]) -> Result<()> {
        self.0.next_frame(samples).and_then(|_| self.0.finish()).map_err(Error::damaged)?;
        swap_big_endian(samples, self.header().dtype);
        Ok(())
    }
}

fn color_chunks(info: &Info) -> Vec<([u8; 4], Vec<u8>)> {
    let code_points = info.coding_independent_code_points.map(|points| {
        let full_range = points.is_video_full_range_image.into();
        vec![
            points.color_primaries,
            points.transfer_function,
            points.matrix_coefficients,
            full_range,
        ]
    });
    let chunks = [
        (chunk::gAMA, info.gama_chunk.map(|gamma| gamma.into_scaled().to_be_bytes().into())),
        (chunk::cHRM, info.chrm_chunk.map(|primaries| primaries.to_be_bytes().into())),
        (chunk::sRGB, info.srgb.map(|intent| vec![intent as u8])),
        (chunk::cICP, code_points),
    ];
    chunks.into_iter().filter_map(|(name, content)| Some((name.0, content?))).collect()
}

pub(crate) fn encode(picture: &Picture, metadata: &Metadata, out: &mut dyn Write) -> Result<()> {
    let Header { height, width, dtype, color } = picture.header();
    let mut info = Info::with_size(width as u32, height as u32);
    info.bit_depth = if dtype == DType::U16 { BitDepth::Sixteen } else { BitDepth::Eight };
    info.color_type = match color {
        Color::Gray => ColorType::Grayscale,
        Color::GrayAlpha => ColorType::GrayscaleAlpha,
        Color::Rgb => ColorType::Rgb,
        Color::Rgba | Color::Cmyk => ColorType::Rgba,
    };
    info.icc_profile = metadata.icc.as_deref().map(Cow::from);
    info.exif_metadata = metadata.exif.as_deref().map(Cow::from);
    info.pixel_dims = metadata.resolution.map(|Resolution { y, x, is_ratio }| {
        let (unit, inches) =
            if is_ratio { (Unit::Unspecified, 1.0) } else { (Unit::Meter, INCHES_PER_METRE) };
        let [yppu, xppu] = [y, x].map(|density| (density * inches).round() as u32);
        PixelDimensions { xppu, yppu, unit }
    });
    let samples = big_endian(bytes(&picture.image)?, dtype);
    let write = || {
        let mut encoder = png::Encoder::with_info(out, info)?;
        encoder.set_compression(Compression::Fast);
        let mut writer = encoder.write_header()?;
        for (name, content) in &metadata.png_color_chunks {
            writer.write_chunk(ChunkType(*name), content)?;
        }
        writer.write_image_data(&samples)?;
        writer.finish()
    };
    write().map_err(|error| match error {
        png::EncodingError::IoError(error) => error.into(),
        other => Error::unsupported(other),
    })
}
