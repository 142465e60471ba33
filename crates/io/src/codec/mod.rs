//! One module for each family of formats.

pub(crate) mod fits;
pub(crate) mod jpeg;
pub(crate) mod npy;
pub(crate) mod png;
pub(crate) mod pnm;
pub(crate) mod tiff;
pub(crate) mod webp;

use std::io::{BufRead, Read, Seek, SeekFrom, Write};

use crate::{Error, Format, Header, Metadata, Page, Result, Target};

/// The most pictures in one file.
const MOST_PAGES: usize = 1 << 20;
/// As in NumPy. Each page keeps a list of them.
const MOST_DIMENSIONS: usize = 64;

pub(crate) trait Input: BufRead + Seek + Send {}
impl<T: BufRead + Seek + Send> Input for T {}

/// What a file is written to.
pub trait Output: Write + Seek {}
impl<T: Write + Seek> Output for T {}

/// Which rows of a page a decoder can be asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// All at once, once.
    Whole,
    /// Any that lie below those that it has delivered.
    Forward,
    Random,
}

pub(crate) trait Decoder: Send {
    /// Fills a buffer with whole rows from `top` on, as they are stored, before any orientation. The
    /// samples are interleaved, and in native byte order.
    fn read(&mut self, page: usize, top: usize, samples: &mut [u8]) -> Result<()>;

    fn as_jpeg(&self) -> Option<&jpeg::Jpeg> {
        None
    }
}

/// A file that has been read but for its pixels.
pub(crate) struct Opened {
    pub format: Format,
    pub access: Access,
    pub pages: Vec<Page>,
    pub decoder: Box<dyn Decoder>,
}

impl Opened {
    fn single(
        format: Format,
        access: Access,
        (header, metadata): (Header, Metadata),
        decoder: impl Decoder + 'static,
    ) -> Self {
        Self { format, access, pages: vec![Page { header, metadata }], decoder: Box::new(decoder) }
    }
}

/// The bytes at a file's start that [`recognize`] needs.
pub(crate) const SIGNATURE_LEN: u64 = 16;

type Open = fn(Box<dyn Input>) -> Result<Opened>;

/// Chooses the decoder by the first bytes.
pub(crate) fn recognize(start: &[u8]) -> Result<Open> {
    Ok(match start {
        [0xFF, 0xD8, 0xFF, ..] => jpeg::open,
        [0x89, b'P', b'N', b'G', ..] => png::open,
        [b'P', b'1'..=b'7', b'\t'..=b' ' | b'#', ..] => pnm::open,
        [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => tiff::open,
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => webp::open,
        _ if start.starts_with(b"SIMPLE  =") => fits::open,
        _ if start.starts_with(b"\x93NUMPY") => npy::open,
        [] => return Err(Error::unsupported("the file is empty")),
        [0x1F, 0x8B, ..] => return Err(Error::unsupported("the file is gzipped: unpack it first")),
        _ => return Err(Error::unsupported("not a JPEG, PNG, PNM, TIFF, WebP, FITS or .npy file")),
    })
}

/// Pages as [`pack`] has prepared them, [`Target::STRIP`] rows at a time.
pub(crate) struct Strips<'a>(pub &'a mut dyn Iterator<Item = Vec<u8>>);

impl Strips<'_> {
    /// Those of the next page.
    fn of(&mut self, page: &Page) -> impl Iterator<Item = Result<Vec<u8>>> {
        let missing = || Error::unsupported("the pixels ended before the picture did");
        (0..page.header.height.div_ceil(Target::STRIP))
            .map(move |_| self.0.next().ok_or_else(missing))
    }

    fn copy(&mut self, page: &Page, out: &mut dyn Output) -> Result<()> {
        self.of(page).try_for_each(|strip| Ok(out.write_all(&strip?)?))
    }
}

/// The part of encoding that needs no other strip.
pub(crate) fn pack(target: &Target, page: &Page, samples: &[u8]) -> Result<Vec<u8>> {
    match target.format() {
        Format::Jpeg => jpeg::pack(page, samples, target.quality),
        Format::Tiff => tiff::pack(page, samples, target.compress),
        Format::Fits => Ok(fits::pack(page, samples)),
        Format::Npy | Format::WebP => Ok(page.sample().encode(samples)),
        Format::Png | Format::Pgm | Format::Ppm | Format::Pnm | Format::Pam => {
            Ok(page.sample().big_endian(true).encode(samples))
        }
    }
}

pub(crate) fn write(
    target: &Target,
    pages: &[Page],
    strips: Strips,
    out: &mut dyn Output,
) -> Result<()> {
    match target.format() {
        Format::Jpeg => jpeg::write(&pages[0], strips, target.quality, out),
        Format::Png => png::write(&pages[0], strips, out),
        Format::Pgm | Format::Ppm | Format::Pnm => pnm::write(&pages[0], strips, out),
        Format::Pam => pnm::write_pam(&pages[0], strips, out),
        Format::WebP => webp::write(&pages[0], strips, out),
        Format::Tiff => tiff::write(pages, strips, target.compress, out),
        Format::Fits => fits::write(pages, strips, out),
        Format::Npy => npy::write(pages, strips, out),
    }
}

/// The length of a file. The position stays.
fn length(reader: &mut dyn Input) -> Result<u64> {
    let (position, length) = (reader.stream_position()?, reader.seek(SeekFrom::End(0))?);
    reader.seek(SeekFrom::Start(position))?;
    Ok(length)
}

/// The product of `factors`, if that many bytes follow the position.
fn require_bytes(reader: &mut dyn Input, factors: impl IntoIterator<Item = usize>) -> Result<u64> {
    let needed = factors.into_iter().fold(1_u64, |size, factor| size.saturating_mul(factor as u64));
    let left = length(reader)?.saturating_sub(reader.stream_position()?);
    let short =
        || Error::damaged(format!("its header calls for {needed} bytes, and {left} follow"));
    (needed <= left).then_some(needed).ok_or_else(short)
}

fn require_few(pages: usize) -> Result<usize> {
    let excess = || Error::unsupported(format!("the file has more than {MOST_PAGES} pages"));
    (pages <= MOST_PAGES).then_some(pages).ok_or_else(excess)
}

fn require_few_dimensions(count: usize) -> Result<usize> {
    let excess =
        || Error::unsupported(format!("the array has more than {MOST_DIMENSIONS} dimensions"));
    (count <= MOST_DIMENSIONS).then_some(count).ok_or_else(excess)
}

/// The sides of the array that like pages form, outermost first, without the pages' own.
fn stack_of(pages: &[Page]) -> Vec<usize> {
    match &pages[0].metadata.stack {
        stack if stack.iter().product::<usize>() == pages.len() => stack.clone(),
        _ if pages.len() == 1 => vec![],
        _ => vec![pages.len()],
    }
}

fn in_memory(mut reader: impl Read) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    reader.read_to_end(&mut content)?;
    Ok(content)
}

fn zeros(len: usize) -> Result<Vec<u8>> {
    let lack = |()| faltung_core::Error::OutOfMemory(format!("{len} bytes do not fit"));
    Ok(bytemuck::try_zeroed_vec(len).map_err(lack)?)
}

/// Copies the elements of one plane into their places among `channels` interleaved ones.
fn interleave(plane: &[u8], size: usize, channels: usize, pixels: &mut [u8]) {
    if channels == 1 {
        return pixels[..plane.len()].copy_from_slice(plane);
    }
    for (from, to) in plane.chunks_exact(size).zip(pixels.chunks_mut(size * channels)) {
        to[..size].copy_from_slice(from);
    }
}

/// Some writers copy the prefix of JPEG's segment into another format's EXIF.
fn bare_exif(exif: &[u8]) -> Vec<u8> {
    exif.strip_prefix(b"Exif\0\0").unwrap_or(exif).to_vec()
}
