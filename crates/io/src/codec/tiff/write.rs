use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::description;
use super::directory::{LONG, SHORT, TiffField, Writer};
use super::tags::*;
use crate::codec::{Output, Strips};
use crate::sample::Kind;
use crate::{Color, Header, Metadata, Page, Result, Target};

/// Whether a compressed page holds the differences between neighbours.
fn is_predicted(page: &Page) -> bool {
    page.sample().kind != Kind::Float && page.sample().size <= 2
}

pub(crate) fn pack(page: &Page, samples: &[u8], compress: bool) -> Result<Vec<u8>> {
    let mut stored = page.sample().encode(samples);
    if !compress {
        return Ok(stored);
    }
    if is_predicted(page) {
        let (row_bytes, pixel_bytes) =
            (page.header.row_bytes(), page.header.row_bytes() / page.header.width);
        for (row, plain) in stored.chunks_exact_mut(row_bytes).zip(samples.chunks_exact(row_bytes))
        {
            subtract(&mut row[pixel_bytes..], plain, page.sample().size);
        }
    }
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::new(3));
    encoder.write_all(&stored)?;
    Ok(encoder.finish()?)
}

fn subtract(samples: &mut [u8], others: &[u8], size: usize) {
    if size == 1 {
        return samples.iter_mut().zip(others).for_each(|(a, b)| *a = a.wrapping_sub(*b));
    }
    for (a, b) in samples.as_chunks_mut().0.iter_mut().zip(others.as_chunks().0) {
        *a = u16::from_ne_bytes(*a).wrapping_sub(u16::from_ne_bytes(*b)).to_ne_bytes();
    }
}

/// No less than a page takes in the file, even if it does not compress.
fn most_bytes(page: &Page) -> u64 {
    let Metadata { icc, exif, tiff_fields, .. } = &page.metadata;
    let blocks =
        [icc, exif].into_iter().flatten().chain(tiff_fields.iter().map(|field| &field.bytes));
    let samples = page.header.shape().len() * page.sample().size;
    let tables = 1024 + page.header.height + 8 * page.header.color.channels();
    (samples + samples / 100 + tables + blocks.map(Vec::len).sum::<usize>()) as u64
}

pub(crate) fn write(
    pages: &[Page],
    mut strips: Strips,
    compress: bool,
    out: &mut dyn Output,
) -> Result<()> {
    let mut writer = Writer::new(out, pages.iter().map(most_bytes).sum::<u64>() > u32::MAX.into())?;
    for page in pages {
        let (mut offsets, mut lengths) = (Vec::new(), Vec::new());
        for strip in strips.of(page) {
            let strip = strip?;
            offsets.push(writer.append(&strip)?);
            lengths.push(strip.len() as u64);
        }
        let mut fields = structure(page, compress);
        fields.push(TiffField::new(STRIP_OFFSETS, writer.flavor.offset_kind(), &offsets));
        fields.push(TiffField::new(STRIP_LENGTHS, writer.flavor.offset_kind(), &lengths));
        fields.extend(description::write(&page.metadata, &mut writer)?);
        writer.append_page(fields)?;
    }
    Ok(())
}

fn structure(page: &Page, compress: bool) -> Vec<TiffField> {
    let (Header { height, width, color, .. }, sample) = (page.header, page.sample());
    let channels = color.channels();
    let (photometric, colors) = match color.without_alpha() {
        Color::Rgb => (RGB, 3),
        Color::Cmyk => (CMYK, 4),
        _ => (BLACK_IS_ZERO, 1),
    };
    let format = match sample.kind {
        Kind::Unsigned | Kind::Bool => 1,
        Kind::Signed => 2,
        Kind::Float => 3,
    };
    let mut fields = vec![
        TiffField::new(WIDTH, LONG, &[width as u64]),
        TiffField::new(HEIGHT, LONG, &[height as u64]),
        TiffField::new(BITS, SHORT, &vec![8 * sample.size as u64; channels]),
        TiffField::new(COMPRESSION, SHORT, &[if compress { DEFLATE } else { UNCOMPRESSED }]),
        TiffField::new(PHOTOMETRIC, SHORT, &[photometric]),
        TiffField::new(SAMPLES, SHORT, &[channels as u64]),
        TiffField::new(ROWS_PER_STRIP, LONG, &[Target::STRIP.min(height) as u64]),
        TiffField::new(PLANAR, SHORT, &[1]),
        TiffField::new(SAMPLE_FORMAT, SHORT, &vec![format; channels]),
    ];
    if compress && is_predicted(page) {
        fields.push(TiffField::new(PREDICTOR, SHORT, &[2]));
    }
    if channels > colors {
        let meaning = if color.has_alpha() { STRAIGHT_ALPHA } else { 0 };
        fields.push(TiffField::new(EXTRA_SAMPLES, SHORT, &vec![meaning; channels - colors]));
    }
    fields
}
