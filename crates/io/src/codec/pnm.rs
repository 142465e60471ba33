use std::io::{BufReader, Read, Write};

use faltung_core::DType;
use image::ImageDecoder;
use image::codecs::pnm::PnmDecoder;

use super::{Decoder, big_endian};
use crate::picture::bytes;
use crate::{Color, Error, Header, Metadata, Picture, Result, full_scale};

struct Pnm {
    header: Header,
    /// Decoding uses it up.
    decoder: Option<PnmDecoder<BufReader<Box<dyn Read>>>>,
}

pub(super) fn open(reader: Box<dyn Read>) -> Result<Box<dyn Decoder>> {
    let decoder = PnmDecoder::new(BufReader::new(reader)).map_err(Error::damaged)?;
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
    Ok(Box::new(Pnm { header, decoder: Some(decoder) }))
}

impl Decoder for Pnm {
    fn header(&self) -> Header {
        self.header
    }

    fn metadata(&self) -> Metadata {
        Metadata::default()
    }

    fn decode(&mut self, samples: &mut [u8]) -> Result<()> {
        let decoder = self.decoder.take().expect("a source is decoded once");
        decoder.read_image(samples).map_err(Error::damaged)
    }
}

// The `image` crate's encoder picks no header for a 16-bit PPM.
pub(crate) fn encode(picture: &Picture, out: &mut dyn Write) -> Result<()> {
    let Header { height, width, dtype, color } = picture.header();
    let magic = if color == Color::Gray { "P5" } else { "P6" };
    writeln!(out, "{magic}\n{width} {height}\n{}", full_scale(dtype))?;
    write_samples(picture, out)
}

pub(crate) fn encode_pam(picture: &Picture, out: &mut dyn Write) -> Result<()> {
    let Header { height, width, dtype, color } = picture.header();
    let model = if color.without_alpha() == Color::Gray { "GRAYSCALE" } else { "RGB" };
    let alpha = if color.has_alpha() { "_ALPHA" } else { "" };
    writeln!(out, "P7\nWIDTH {width}\nHEIGHT {height}\nDEPTH {}", color.channels())?;
    writeln!(out, "MAXVAL {}\nTUPLTYPE {model}{alpha}\nENDHDR", full_scale(dtype))?;
    write_samples(picture, out)
}

fn write_samples(picture: &Picture, out: &mut dyn Write) -> Result<()> {
    for samples in bytes(&picture.image)?.chunks(1 << 20) {
        out.write_all(&big_endian(samples, picture.header().dtype))?;
    }
    Ok(())
}
