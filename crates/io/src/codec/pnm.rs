use std::io::SeekFrom;

use faltung_core::{DType, Element};
use image::ImageDecoder;
use image::codecs::pnm::{PnmDecoder, PnmSubtype, SampleEncoding};

use super::{Access, Decoder, Input, Opened, Output, Strips, require_bytes};
use crate::{Color, Error, Format, Header, Metadata, Page, Result, Sample, full_scale};

/// A file of text or of bits. Decoding uses it up.
impl Decoder for Option<PnmDecoder<Box<dyn Input>>> {
    fn read(&mut self, _: usize, _: usize, samples: &mut [u8]) -> Result<()> {
        self.take().expect("a source is decoded once").read_image(samples).map_err(Error::damaged)
    }
}

/// A file of whole bytes.
struct Binary {
    reader: Box<dyn Input>,
    start: u64,
    header: Header,
    white: f64,
}

pub(super) fn open(reader: Box<dyn Input>) -> Result<Opened> {
    let decoder = PnmDecoder::new(reader).map_err(Error::damaged)?;
    let ((width, height), pixel) = (decoder.dimensions(), decoder.color_type());
    let color = match (pixel.has_color(), pixel.has_alpha()) {
        (false, false) => Color::Gray,
        (false, true) => Color::GrayAlpha,
        (true, false) => Color::Rgb,
        (true, true) => Color::Rgba,
    };
    let dtype =
        if pixel.bytes_per_pixel() > pixel.channel_count() { DType::U16 } else { DType::U8 };
    let header = Header { height: height as usize, width: width as usize, dtype, color };
    let page = (header, Metadata::default());
    let subtype = decoder.subtype();
    let format = if subtype == PnmSubtype::ArbitraryMap { Format::Pam } else { Format::Pnm };
    if matches!(subtype, PnmSubtype::Bitmap(_))
        || subtype.sample_encoding() == SampleEncoding::Ascii
    {
        return Ok(Opened::single(format, Access::Whole, page, Some(decoder)));
    }
    let (mut reader, details) = decoder.into_inner();
    let (start, white) = (reader.stream_position()?, details.maximal_sample().into());
    Ok(Opened::single(format, Access::Random, page, Binary { reader, start, header, white }))
}

impl Decoder for Binary {
    fn read(&mut self, _: usize, top: usize, samples: &mut [u8]) -> Result<()> {
        let Self { start, header, white, .. } = *self;
        self.reader.seek(SeekFrom::Start(start))?;
        require_bytes(&mut *self.reader, [header.height, header.row_bytes()])?;
        self.reader.seek(SeekFrom::Start(start + (top * header.row_bytes()) as u64))?;
        Sample::of(header.dtype).big_endian(true).read(&mut self.reader, samples)?;
        let factor = full_scale(header.dtype) / white;
        let scaled = |level: f64| (level * factor).round();
        if factor != 1.0 && header.dtype == DType::U8 {
            samples.iter_mut().for_each(|level| *level = scaled(level.to_f64()) as u8);
        } else if factor != 1.0 {
            for level in samples.as_chunks_mut().0 {
                *level = (scaled(u16::from_ne_bytes(*level).into()) as u16).to_ne_bytes();
            }
        }
        Ok(())
    }
}

// The `image` crate's encoder picks no header for a 16-bit PPM.
pub(super) fn write(page: &Page, mut strips: Strips, out: &mut dyn Output) -> Result<()> {
    let Header { height, width, dtype, color } = page.header;
    let magic = if color == Color::Gray { "P5" } else { "P6" };
    writeln!(out, "{magic}\n{width} {height}\n{}", full_scale(dtype))?;
    strips.copy(page, out)
}

pub(super) fn write_pam(page: &Page, mut strips: Strips, out: &mut dyn Output) -> Result<()> {
    let Header { height, width, dtype, color } = page.header;
    let model = if color.without_alpha() == Color::Gray { "GRAYSCALE" } else { "RGB" };
    let alpha = if color.has_alpha() { "_ALPHA" } else { "" };
    writeln!(out, "P7\nWIDTH {width}\nHEIGHT {height}\nDEPTH {}", color.channels())?;
    writeln!(out, "MAXVAL {}\nTUPLTYPE {model}{alpha}\nENDHDR", full_scale(dtype))?;
    strips.copy(page, out)
}
