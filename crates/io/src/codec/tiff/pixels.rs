//! What a page's samples mean.

use faltung_core::{DType, Element, Image, with_element};

use super::directory::Directory;
use super::tags::*;
use crate::picture::bytes_mut;
use crate::sample::Kind;
use crate::{Color, Error, Header, Result, Sample, full_scale};

pub struct Pixels {
    pub header: Header,
    /// A sample of under 8 bits counts as a byte.
    pub sample: Sample,
    pub bits: usize,
    /// Stored samples in a pixel.
    pub count: usize,
    photometric: u64,
    is_premultiplied: bool,
    palette: Vec<[u8; 3]>,
}

impl Pixels {
    pub fn new(page: &Directory) -> Result<Self> {
        let side = |tag| page.number(tag).and_then(|side| u32::try_from(side).ok());
        let (height, width) =
            side(HEIGHT).zip(side(WIDTH)).ok_or_else(|| Error::damaged("a page has no size"))?;
        let (bits, sample) = sample(page)?;
        let count = page.number(SAMPLES).unwrap_or(1) as u16;
        let photometric = page.number(PHOTOMETRIC).unwrap_or(BLACK_IS_ZERO);
        let extra = page.number(EXTRA_SAMPLES);
        let color = match (photometric, count, extra) {
            (WHITE_IS_ZERO | BLACK_IS_ZERO, 1, _) => Color::Gray,
            (WHITE_IS_ZERO | BLACK_IS_ZERO, 2, Some(PREMULTIPLIED_ALPHA | STRAIGHT_ALPHA)) => {
                Color::GrayAlpha
            }
            (RGB, 3, _) => Color::Rgb,
            (RGB, 4, None | Some(PREMULTIPLIED_ALPHA | STRAIGHT_ALPHA)) => Color::Rgba,
            (BLACK_IS_ZERO, 2.., _) | (RGB, 4.., _) => Color::Bands(count),
            (PALETTE, 1, _) | (YCBCR, 3, _) if sample.dtype() == DType::U8 => Color::Rgb,
            (CMYK, 4, _) => Color::Cmyk,
            _ => {
                return Err(Error::unsupported(format!(
                    "the photometric interpretation {photometric} with {count} samples of {bits} bits is not supported"
                )));
            }
        };
        if photometric == YCBCR
            && page.number(COMPRESSION) != Some(JPEG)
            && page.numbers(SUBSAMPLING) != [1, 1]
        {
            return Err(Error::unsupported(
                "subsampled YCbCr is supported only with JPEG compression",
            ));
        }
        Ok(Self {
            header: Header {
                height: height as usize,
                width: width as usize,
                dtype: sample.dtype(),
                color,
            },
            sample,
            bits,
            count: count.into(),
            photometric,
            is_premultiplied: color.has_alpha() && extra == Some(PREMULTIPLIED_ALPHA),
            palette: if photometric == PALETTE { palette(page, 1 << bits)? } else { vec![] },
        })
    }

    /// Makes rows of the picture from interleaved samples in native byte order.
    pub fn interpret(&self, stored: &[u8], rows: usize) -> Result<Image> {
        let mut image = Header { height: rows, ..self.header }.allocate()?;
        let bytes = bytes_mut(&mut image)?;
        if self.photometric == PALETTE {
            let pixels = bytes.as_chunks_mut().0.iter_mut().zip(stored);
            pixels.for_each(|(pixel, &index)| *pixel = self.palette[usize::from(index)]);
            return Ok(image);
        }
        self.sample.read(stored, bytes)?;
        if self.bits < 8 {
            let white = (1 << self.bits) - 1;
            bytes
                .iter_mut()
                .for_each(|level| *level = ((u16::from(*level) * 255 + white / 2) / white) as u8);
        }
        if self.photometric == YCBCR {
            bytes.as_chunks_mut().0.iter_mut().for_each(|pixel| *pixel = rgb(*pixel));
        }
        if self.photometric == WHITE_IS_ZERO || self.is_premultiplied {
            with_element!(self.header.dtype, T => self.straighten::<T>(image.as_mut_slice()?));
        }
        Ok(image)
    }

    /// Makes zero black, and colours independent of alpha.
    fn straighten<T: Element>(&self, samples: &mut [T]) {
        let white = full_scale(T::DTYPE);
        for pixel in samples.chunks_exact_mut(self.count) {
            if let (true, [colors @ .., alpha]) = (self.is_premultiplied, &mut *pixel)
                && *alpha > T::default()
            {
                let factor = white / alpha.to_f64();
                colors.iter_mut().for_each(|color| *color = T::from_f64(color.to_f64() * factor));
            }
            if self.photometric == WHITE_IS_ZERO {
                pixel[0] = T::from_f64(white - pixel[0].to_f64());
            }
        }
    }
}

fn sample(page: &Directory) -> Result<(usize, Sample)> {
    let bits = page.number(BITS).unwrap_or(1);
    let kind = match (page.number(SAMPLE_FORMAT).unwrap_or(1), bits) {
        _ if page.numbers(BITS).iter().any(|&other| other != bits) => {
            return Err(Error::unsupported("channels of different depths are not supported"));
        }
        (1 | 4, 1 | 2 | 4 | 8 | 16 | 32 | 64) => Kind::Unsigned,
        (2, 8 | 16 | 32 | 64) => Kind::Signed,
        (3, 16 | 32 | 64) => Kind::Float,
        (format, _) => {
            return Err(Error::unsupported(format!(
                "samples of {bits} bits in format {format} are not supported"
            )));
        }
    };
    Ok((bits as usize, Sample::new(kind, bits.div_ceil(8) as usize)?))
}

fn palette(page: &Directory, len: usize) -> Result<Vec<[u8; 3]>> {
    let levels = page.numbers(COLOR_MAP);
    if levels.len() != 3 * len {
        return Err(Error::damaged("its palette has the wrong size"));
    }
    // Old writers store 8-bit levels.
    let shift = if levels.iter().all(|&level| level < 256) { 0 } else { 8 };
    Ok((0..len)
        .map(|index| [0, 1, 2].map(|channel| (levels[channel * len + index] >> shift) as u8))
        .collect())
}

fn rgb([luma, blue, red]: [u8; 3]) -> [u8; 3] {
    let [blue, red] = [blue, red].map(|chroma| f64::from(chroma) - 128.0);
    [1.402 * red, -0.344_136 * blue - 0.714_136 * red, 1.772 * blue]
        .map(|difference| u8::from_f64(f64::from(luma) + difference))
}
