use image_webp::{ColorType, DecodingError, EncodingError, WebPDecoder, WebPEncoder};

use faltung_core::DType;

use super::{Access, Decoder, Input, Opened, Output, Strips, bare_exif, require_bytes};
use crate::{Color, Error, Format, Header, Metadata, Page, Result};

impl Decoder for WebPDecoder<Box<dyn Input>> {
    fn read(&mut self, _: usize, _: usize, samples: &mut [u8]) -> Result<()> {
        self.read_image(samples).map_err(Error::damaged)
    }
}

pub(super) fn open(mut reader: Box<dyn Input>) -> Result<Opened> {
    // The decoder would make up the end of a lossy picture.
    let mut start = [0; 8];
    reader.read_exact(&mut start)?;
    require_bytes(&mut *reader, [u32::from_le_bytes(start.as_chunks().0[1]) as usize])?;
    reader.rewind()?;

    let mut decoder = WebPDecoder::new(reader).map_err(Error::damaged)?;
    if decoder.is_animated() {
        return Err(Error::unsupported("animated WebP is not supported"));
    }
    let (width, height) = decoder.dimensions();
    let color = if decoder.has_alpha() { Color::Rgba } else { Color::Rgb };
    let header = Header { height: height as usize, width: width as usize, dtype: DType::U8, color };
    let metadata = metadata(&mut decoder).map_err(Error::damaged)?;
    Ok(Opened::single(Format::WebP, Access::Whole, (header, metadata), decoder))
}

fn metadata(
    decoder: &mut WebPDecoder<Box<dyn Input>>,
) -> std::result::Result<Metadata, DecodingError> {
    let (icc, exif) = (decoder.icc_profile()?, decoder.exif_metadata()?);
    Ok(Metadata { icc, exif: exif.as_deref().map(bare_exif), ..Metadata::default() })
}

pub(super) fn write(page: &Page, mut strips: Strips, out: &mut dyn Output) -> Result<()> {
    let Page { header, metadata } = page;
    let mut samples = std::io::Cursor::new(Vec::new());
    strips.copy(page, &mut samples)?;
    let mut encoder = WebPEncoder::new(out);
    encoder.set_exif_metadata(metadata.exif.clone().unwrap_or_default());
    // Grey is stored as RGB, which a grey profile cannot describe.
    if header.color.without_alpha() == Color::Rgb {
        encoder.set_icc_profile(metadata.icc.clone().unwrap_or_default());
    }
    let color = match header.color {
        Color::Gray => ColorType::L8,
        Color::GrayAlpha => ColorType::La8,
        Color::Rgb => ColorType::Rgb8,
        _ => ColorType::Rgba8,
    };
    let written =
        encoder.encode(samples.get_ref(), header.width as u32, header.height as u32, color);
    written.map_err(|error| match error {
        EncodingError::IoError(error) => error.into(),
        other => Error::unsupported(other),
    })
}
