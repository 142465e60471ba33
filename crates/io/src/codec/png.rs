use std::borrow::Cow;
use std::io::Cursor;

use faltung_core::DType;
use png::chunk::{self, ChunkType};
use png::{BitDepth, ColorType, Compression, Info, PixelDimensions, Transformations, Unit};

use super::{Access, Decoder, Input, Opened, Output, Strips, bare_exif, in_memory};
use crate::{Color, Error, Format, Header, Metadata, Page, Resolution, Result, Sample};

const INCHES_PER_METRE: f64 = 1.0 / 0.0254;

type Reader = png::Reader<Cursor<Vec<u8>>>;

pub(super) fn open(reader: Box<dyn Input>) -> Result<Opened> {
    let content = in_memory(reader)?;
    let exif = exif_chunk(&content).map(bare_exif);
    let mut decoder = png::Decoder::new(Cursor::new(content));
    decoder.set_transformations(Transformations::EXPAND);
    decoder.set_ignore_text_chunk(true);
    let reader = decoder.read_info().map_err(Error::damaged)?;
    if reader.info().animation_control.is_some_and(|animation| animation.num_frames > 1) {
        return Err(Error::unsupported("animated PNG is not supported"));
    }
    let page = (header(&reader), Metadata { exif, ..metadata(reader.info()) });
    Ok(Opened::single(Format::Png, Access::Whole, page, reader))
}

/// It may follow the pixels, where the decoder would find it too late to tell the upright size.
fn exif_chunk(file: &[u8]) -> Option<&[u8]> {
    let mut rest = file.get(8..)?;
    loop {
        let (len, after) = rest.split_first_chunk()?;
        let (name, after) = after.split_first_chunk()?;
        let (content, after) = after.split_at_checked(u32::from_be_bytes(*len) as usize)?;
        if *name == chunk::eXIf.0 {
            return Some(content);
        }
        rest = after.get(4..)?;
    }
}

fn header(reader: &Reader) -> Header {
    let ((width, height), (color, depth)) = (reader.info().size(), reader.output_color_type());
    let color = match color {
        ColorType::Grayscale => Color::Gray,
        ColorType::GrayscaleAlpha => Color::GrayAlpha,
        ColorType::Rgb | ColorType::Indexed => Color::Rgb,
        ColorType::Rgba => Color::Rgba,
    };
    let dtype = if depth == BitDepth::Sixteen { DType::U16 } else { DType::U8 };
    Header { height: height as usize, width: width as usize, dtype, color }
}

fn metadata(info: &Info) -> Metadata {
    let resolution = info.pixel_dims.map(|PixelDimensions { xppu, yppu, unit }| {
        let is_ratio = unit == Unit::Unspecified;
        let inches = if is_ratio { 1.0 } else { INCHES_PER_METRE };
        Resolution { y: f64::from(yppu) / inches, x: f64::from(xppu) / inches, is_ratio }
    });
    let icc = info.icc_profile.as_deref().map(Vec::from);
    Metadata { icc, resolution, png_color_chunks: color_chunks(info), ..Metadata::default() }
}

impl Decoder for Reader {
    fn read(&mut self, _: usize, _: usize, samples: &mut [u8]) -> Result<()> {
        self.next_frame(samples).and_then(|_| self.finish()).map_err(Error::damaged)?;
        Sample::of(header(self).dtype).big_endian(true).swap(samples);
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

pub(super) fn write(page: &Page, mut strips: Strips, out: &mut dyn Output) -> Result<()> {
    let (Header { height, width, dtype, color }, metadata) = (page.header, &page.metadata);
    let mut info = Info::with_size(width as u32, height as u32);
    info.bit_depth = if dtype == DType::U16 { BitDepth::Sixteen } else { BitDepth::Eight };
    info.color_type = match color {
        Color::Gray => ColorType::Grayscale,
        Color::GrayAlpha => ColorType::GrayscaleAlpha,
        Color::Rgb => ColorType::Rgb,
        _ => ColorType::Rgba,
    };
    info.icc_profile = metadata.icc.as_deref().map(Cow::from);
    info.exif_metadata = metadata.exif.as_deref().map(Cow::from);
    info.pixel_dims = metadata.resolution.map(|Resolution { y, x, is_ratio }| {
        let (unit, inches) =
            if is_ratio { (Unit::Unspecified, 1.0) } else { (Unit::Meter, INCHES_PER_METRE) };
        let [yppu, xppu] = [y, x].map(|density| (density * inches).round() as u32);
        PixelDimensions { xppu, yppu, unit }
    });
    let mut samples = Cursor::new(Vec::new());
    strips.copy(page, &mut samples)?;
    let write = || {
        let mut encoder = png::Encoder::with_info(out, info)?;
        encoder.set_compression(Compression::Fast);
        let mut writer = encoder.write_header()?;
        for (name, content) in &metadata.png_color_chunks {
            writer.write_chunk(ChunkType(*name), content)?;
        }
        writer.write_image_data(samples.get_ref())?;
        writer.finish()
    };
    write().map_err(|error| match error {
        png::EncodingError::IoError(error) => error.into(),
        other => Error::unsupported(other),
    })
}
