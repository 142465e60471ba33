mod scan;
mod tables;
mod transform;
mod verify;

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use faltung_core::DType;
use jpeg_encoder::{
    ColorType, Encoder, EncodingError, PixelDensity, PixelDensityUnit, SamplingFactor,
};
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, ScanlineReadStatus};

use super::{Access, Decoder, Input, Opened, Output, Strips, in_memory};
use crate::{Color, Error, Format, Header, Metadata, Page, Resolution, Result, Target};

const BASELINE_FRAME: u8 = 0xC0;
const HUFFMAN_TABLES: u8 = 0xC4;
const FIRST_RESTART: u8 = 0xD0;
const END_OF_IMAGE: u8 = 0xD9;
const START_OF_SCAN: u8 = 0xDA;
const QUANTIZATION_TABLES: u8 = 0xDB;
const JFIF: u8 = 0xE0;
const APPLICATION_DATA: std::ops::RangeInclusive<u8> = JFIF..=0xEF;

/// Up to this quality, colour is stored at half resolution.
const SUBSAMPLED_QUALITY: u8 = 90;

/// An 8x8 block takes at least one bit, and at the sparsest sampling stands for 4x8x8 pixels.
const MOST_PIXELS_PER_BYTE: usize = 8 * 4 * 64;

pub(crate) struct Jpeg {
    decoder: JpegDecoder<ZCursor<Content>>,
    /// Before any orientation.
    pub header: Header,
    content: Content,
    verified_len: OnceCell<Option<usize>>,
}

#[derive(Clone)]
struct Content(Arc<Vec<u8>>);

impl AsRef<[u8]> for Content {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Jpeg {
    pub(crate) fn file(&self) -> &[u8] {
        &self.content.0
    }

    /// The file up to its end marker, if it is one whole baseline scan of grey or YCbCr.
    pub(crate) fn verified(&self) -> Option<&[u8]> {
        let space = self.decoder.input_colorspace();
        let is_plain = matches!(space, Some(ColorSpace::Luma | ColorSpace::YCbCr));
        let verify = || is_plain.then(|| verify::sound_len(self.file(), self.header))?;
        Some(&self.file()[..(*self.verified_len.get_or_init(verify))?])
    }
}

pub(super) fn open(reader: Box<dyn Input>) -> Result<Opened> {
    let content = Content(Arc::new(in_memory(reader)?));
    let resolution = resolution(&content.0);
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    // Stray bytes between header segments are common and harmless.
    let lenient = options.set_strict_mode(false);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(content.clone()), lenient);
    decoder.decode_headers().map_err(decoding_error)?;
    let (color, space) = match decoder.input_colorspace() {
        Some(ColorSpace::Luma) => (Color::Gray, ColorSpace::Luma),
        Some(ColorSpace::CMYK | ColorSpace::YCCK) => (Color::Cmyk, ColorSpace::CMYK),
        _ => (Color::Rgb, ColorSpace::RGB),
    };
    // A lenient decoder would make up the pixels that are missing.
    decoder.set_options(options.set_strict_mode(true).jpeg_set_out_colorspace(space));
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let header = Header { height, width, dtype: DType::U8, color };
    let (icc, exif) = (decoder.icc_profile(), decoder.exif().cloned());
    let page = (header, Metadata { icc, exif, resolution, ..Metadata::default() });
    let jpeg = Jpeg { decoder, header, content, verified_len: OnceCell::new() };
    Ok(Opened::single(Format::Jpeg, Access::Forward, page, jpeg))
}

fn decoding_error(error: DecodeErrors) -> Error {
    match error {
        DecodeErrors::Unsupported(_) => Error::unsupported(error.to_string().trim()),
        _ => Error::damaged(error),
    }
}

impl Decoder for Jpeg {
    fn as_jpeg(&self) -> Option<&Self> {
        Some(self)
    }

    fn read(&mut self, _: usize, top: usize, samples: &mut [u8]) -> Result<()> {
        // For a progressive file, the decoder would clear gigabytes before it noticed.
        if self.header.height * self.header.width / MOST_PIXELS_PER_BYTE > self.file().len() {
            return Err(Error::damaged(format!("it is too short to be {}", self.header)));
        }
        let row_bytes = self.header.row_bytes();
        let mut session = self.decoder.scanline_output();
        session.start().map_err(decoding_error)?;
        while session.output_scanline() < top + samples.len() / row_bytes {
            let status = match session.output_scanline().checked_sub(top) {
                Some(done) => session.read_scanlines(&mut samples[done * row_bytes..], row_bytes),
                None => session.skip_scanlines(top - session.output_scanline()),
            };
            if !matches!(status.map_err(decoding_error)?, ScanlineReadStatus::RowsProcessed { .. })
            {
                return Err(Error::damaged("it ends early"));
            }
        }
        if self.header.color == Color::Cmyk {
            // Files follow Photoshop, which stores ink inverted.
            samples.iter_mut().for_each(|sample| *sample = !*sample);
        }
        Ok(())
    }
}

/// The marker of each header segment, and where its content claims to lie.
fn all_segments(file: &[u8]) -> impl Iterator<Item = (u8, Range<usize>)> {
    let mut at = 2;
    std::iter::from_fn(move || {
        let &[0xFF, marker, high, low] = file.get(at..at + 4)? else { return None };
        let start = at + 4;
        at += 2 + usize::from(u16::from_be_bytes([high, low]));
        Some((marker, start..at))
    })
}

fn segments(file: &[u8], wanted: u8) -> impl Iterator<Item = Range<usize>> {
    all_segments(file).filter_map(move |(marker, content)| (marker == wanted).then_some(content))
}

fn resolution(file: &[u8]) -> Option<Resolution> {
    let jfif = file.get(segments(file, JFIF).next()?)?.strip_prefix(b"JFIF\0")?;
    let &[_, _, unit, x_high, x_low, y_high, y_low] = jfif.first_chunk()?;
    let per_inch = if unit == 2 { 2.54 } else { 1.0 };
    let [y, x] = [[y_high, y_low], [x_high, x_low]]
        .map(|density| f64::from(u16::from_be_bytes(density)) * per_inch);
    (unit != 0 || x != y).then_some(Resolution { y, x, is_ratio: unit == 0 })
}

pub(crate) fn is_subsampled(color: Color, quality: u8) -> bool {
    color == Color::Rgb && quality <= SUBSAMPLED_QUALITY
}

/// Encodes a strip as one restart interval.
pub(super) fn pack(page: &Page, samples: &[u8], quality: u8) -> Result<Vec<u8>> {
    let strip = Header { height: samples.len() / page.header.row_bytes(), ..page.header };
    let header = file_header(strip, &Metadata::default(), quality).map_err(Error::unsupported)?;
    let components = tables::components(&header).expect("the encoder declares its tables");
    Ok(scan::encode(samples, strip, &components, is_subsampled(strip.color, quality)))
}

pub(super) fn write(
    page: &Page,
    mut strips: Strips,
    quality: u8,
    out: &mut dyn Output,
) -> Result<()> {
    out.write_all(&file_header(page.header, &page.metadata, quality).map_err(Error::unsupported)?)?;
    for (index, strip) in strips.of(page).enumerate() {
        if index > 0 {
            out.write_all(&[0xFF, FIRST_RESTART + ((index - 1) % 8) as u8])?;
        }
        out.write_all(&strip?)?;
    }
    Ok(out.write_all(&[0xFF, END_OF_IMAGE])?)
}

/// Writes another encoder's `file`, with the page's metadata in place of its own.
pub(crate) fn write_with_metadata(page: &Page, file: &[u8], out: &mut dyn Output) -> Result<()> {
    let metadata_end = |file| {
        let first = all_segments(file).find(|(marker, _)| !APPLICATION_DATA.contains(marker));
        let missing = || Error::unsupported("the encoder's result is no JPEG file");
        first.map(|(_, content)| content.start - 4).ok_or_else(missing)
    };
    let own = file_header(page.header, &page.metadata, Target::DEFAULT_QUALITY)
        .map_err(Error::unsupported)?;
    out.write_all(&own[..metadata_end(&own)?])?;
    Ok(out.write_all(&file[metadata_end(file)?..])?)
}

/// All that precedes the pixels: the start of a file of one pixel, with the true size put in.
fn file_header(
    Header { height, width, color, .. }: Header,
    Metadata { icc, exif, resolution, .. }: &Metadata,
    quality: u8,
) -> std::result::Result<Vec<u8>, EncodingError> {
    let mut file = Vec::new();
    let mut encoder = Encoder::new(&mut file, quality);
    let (sampling, unit) = match is_subsampled(color, quality) {
        true => (SamplingFactor::F_2_2, 16),
        false => (SamplingFactor::F_1_1, 8),
    };
    encoder.set_sampling_factor(sampling);
    encoder.set_restart_interval((Target::STRIP / unit * width.div_ceil(unit)) as u16);
    exif.iter().try_for_each(|exif| encoder.add_exif_metadata(exif))?;
    icc.iter().try_for_each(|icc| encoder.add_icc_profile(icc))?;
    if let Some(Resolution { y, x, is_ratio }) = *resolution {
        use PixelDensityUnit::{Inches, PixelAspectRatio};
        let unit = if is_ratio { PixelAspectRatio } else { Inches };
        let density = [x, y].map(|density| density.round().max(1.0) as u16).into();
        encoder.set_density(PixelDensity { density, unit });
    }
    let color = match color {
        Color::Gray => ColorType::Luma,
        Color::Cmyk => ColorType::Cmyk,
        _ => ColorType::Rgb,
    };
    encoder.encode(&[0; 4], 1, 1, color)?;
    let [frame, scan] = [BASELINE_FRAME, START_OF_SCAN]
        .map(|marker| segments(&file, marker).next().expect("the encoder writes baseline files"));
    file[frame][1..5]
        .copy_from_slice([height, width].map(|side| (side as u16).to_be_bytes()).as_flattened());
    file.truncate(scan.end);
    Ok(file)
}
