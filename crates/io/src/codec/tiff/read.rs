//! Finding pages, and assembling rows from their strips or tiles.

use std::collections::HashSet;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use faltung_core::Image;
use tiff::TiffError;
use tiff::decoder::Limits;

use super::description;
use super::directory::{Allowance, Directory, Flavor};
use super::pixels::Pixels;
use super::tags::*;
use crate::codec::{Access, Decoder, Input, Opened, interleave, length, require_few, zeros};
use crate::picture::bytes;
use crate::{Error, Format, Page, Result};

/// The most rows that are taken from an uncompressed strip at a time. One strip may be the whole page.
const PLAIN_ROWS: usize = 32;

/// The bits of the subfile type that mark a smaller version of another page, or its mask.
const DERIVED: u64 = 0b101;

/// How a page is cut into chunks: strips or tiles.
struct Chunks {
    height: usize,
    width: usize,
    planes: usize,
    offsets: Vec<u64>,
    /// Whether they are strips that need no decoder.
    are_plain: bool,
    /// What the decoder is shown in place of the file's own bytes.
    patches: Vec<(u64, Vec<u8>)>,
}

struct Tiff {
    reader: Box<dyn Input>,
    flavor: Flavor,
    pages: Vec<(Pixels, Chunks)>,
    /// The page and the rows that were last assembled.
    block: Option<(usize, Range<usize>, Image)>,
}

pub(crate) fn open(mut reader: Box<dyn Input>) -> Result<Opened> {
    let (flavor, mut offset) = Flavor::read(&mut *reader)?;
    let file_len = length(&mut *reader)?;
    let (mut pages, mut stored, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    let allowance = &mut Allowance::new(file_len);
    while offset != 0 && seen.insert(offset) {
        require_few(seen.len())?;
        let directory = flavor.read_directory(&mut *reader, offset, allowance)?;
        if pages.is_empty() || directory.number(SUBFILE_TYPE).unwrap_or(0) & DERIVED == 0 {
            let pixels = Pixels::new(&directory)?;
            let mut chunks = Chunks::new(&directory, &pixels, file_len)?;
            chunks.patches = patches(flavor, offset, &directory, &pixels, &chunks);
            let mut metadata = description::read(&mut *reader, flavor, &directory, allowance)?;
            metadata.wide_integer = pixels.sample.wide_integer();
            pages.push(Page { header: pixels.header, metadata });
            stored.push((pixels, chunks));
        }
        offset = directory.next;
    }
    let decoder = Box::new(Tiff { reader, flavor, pages: stored, block: None });
    Ok(Opened { format: Format::Tiff, access: Access::Random, pages, decoder })
}

/// Makes the decoder start at this page, and take it for grey, so that it delivers every sample unchanged.
/// It also sees whole tiles only, as its LZW reader can fail on those that it crops.
fn patches(
    flavor: Flavor,
    offset: u64,
    page: &Directory,
    pixels: &Pixels,
    chunks: &Chunks,
) -> Vec<(u64, Vec<u8>)> {
    let mut values = vec![(PHOTOMETRIC, BLACK_IS_ZERO)];
    if page.find(TILE_OFFSETS).is_some() {
        values.push((HEIGHT, pixels.header.height.next_multiple_of(chunks.height) as u64));
        values.push((WIDTH, pixels.header.width.next_multiple_of(chunks.width) as u64));
    }
    let fields = values.into_iter().filter_map(|(tag, value)| {
        let (field, at) = page.find(tag)?;
        let size = field.bytes.len();
        (size <= 8 && u128::from(value) >> (8 * size) == 0)
            .then(|| (*at, flavor.encode(value, size)))
    });
    let size = flavor.offset_size();
    fields.chain([(size as u64, flavor.encode(offset, size))]).collect()
}

impl Chunks {
    fn new(page: &Directory, pixels: &Pixels, file_len: u64) -> Result<Self> {
        let (rows, columns) = (pixels.header.height, pixels.header.width);
        let number = |tag, default| page.number(tag).map_or(default, |number| number as usize);
        let is_tiled = page.find(TILE_OFFSETS).is_some();
        let (height, width, offsets, lengths) = match is_tiled {
            true => (number(TILE_HEIGHT, 0), number(TILE_WIDTH, 0), TILE_OFFSETS, TILE_LENGTHS),
            false => {
                (number(ROWS_PER_STRIP, rows).min(rows), columns, STRIP_OFFSETS, STRIP_LENGTHS)
            }
        };
        let planes = if number(PLANAR, 1) == 2 { pixels.count } else { 1 };
        let (offsets, lengths) = (page.numbers(offsets), page.numbers(lengths));
        let is_sane = |chunk: usize, side: usize| (1..=side.max(4096) * 2).contains(&chunk);
        if !(is_sane(height, rows) && is_sane(width, columns))
            || (rows.div_ceil(height) * columns.div_ceil(width)).checked_mul(planes)
                != Some(offsets.len())
        {
            return Err(Error::damaged("its strips or tiles do not match its size"));
        }
        if number(FILL_ORDER, 1) != 1 {
            return Err(Error::unsupported(
                "bits in reverse order (FillOrder 2) are not supported",
            ));
        }
        let is_compressed = page.number(COMPRESSION).is_some_and(|method| method != UNCOMPRESSED);
        let are_plain = !is_tiled && !is_compressed && number(PREDICTOR, 1) == 1;
        let lengths = lengths.into_iter().chain(std::iter::repeat(0));
        if offsets
            .iter()
            .zip(lengths)
            .any(|(at, len)| at.saturating_add(if are_plain { 0 } else { len }) > file_len)
        {
            return Err(Error::damaged("its pixels reach beyond its end"));
        }
        Ok(Self { height, width, planes, offsets, are_plain, patches: vec![] })
    }

    /// The rows that are assembled together with one.
    fn block_of(&self, row: usize, page_height: usize) -> Range<usize> {
        let top = row / self.height * self.height;
        let end = page_height.min(top + self.height);
        if self.are_plain { row..end.min(row + PLAIN_ROWS) } else { top..end }
    }
}

type Decompressor<'a> = tiff::decoder::Decoder<Patched<'a>>;

impl Decoder for Tiff {
    fn read(&mut self, page: usize, top: usize, samples: &mut [u8]) -> Result<()> {
        let (pixels, chunks) = &self.pages[page];
        let mut file = Patched { reader: &mut *self.reader, position: 0, patches: &chunks.patches };
        file.rewind()?;
        let mut supply = match chunks.are_plain {
            true => Supply::Plain(file.reader, self.flavor),
            false => Supply::Coded(Box::new(
                Decompressor::new(file).map_err(explain)?.with_limits(Limits::unlimited()),
            )),
        };
        let row_bytes = pixels.header.row_bytes();
        for (row, to) in (top..).zip(samples.chunks_exact_mut(row_bytes)) {
            let block =
                self.block.take().filter(|(known, rows, _)| *known == page && rows.contains(&row));
            let (_, rows, image) = self.block.insert(match block {
                Some(block) => block,
                None => {
                    let rows = chunks.block_of(row, pixels.header.height);
                    (page, rows.clone(), assemble(pixels, chunks, rows, &mut supply)?)
                }
            });
            to.copy_from_slice(&bytes(image)?[(row - rows.start) * row_bytes..][..row_bytes]);
        }
        Ok(())
    }
}

enum Supply<'a> {
    Plain(&'a mut dyn Input, Flavor),
    Coded(Box<Decompressor<'a>>),
}

fn assemble(
    pixels: &Pixels,
    chunks: &Chunks,
    rows: Range<usize>,
    supply: &mut Supply,
) -> Result<Image> {
    let (width, size) = (pixels.header.width, pixels.sample.size);
    let (across, down) =
        (width.div_ceil(chunks.width), pixels.header.height.div_ceil(chunks.height));
    let pixel_bytes = pixels.count * size;
    let mut stored = zeros(rows.len() * width * pixel_bytes)?;
    for (plane, column) in
        (0..chunks.planes).flat_map(|plane| (0..across).map(move |column| (plane, column)))
    {
        let index = (plane * down + rows.start / chunks.height) * across + column;
        let left = column * chunks.width;
        let line_samples = chunks.width.min(width - left) * pixels.count / chunks.planes;
        let used_bytes = (line_samples * pixels.bits).div_ceil(8);
        let mut line_bytes = used_bytes;
        let mut chunk;
        match supply {
            Supply::Plain(reader, flavor) => {
                let skipped = rows.start % chunks.height * line_bytes;
                reader.seek(SeekFrom::Start(chunks.offsets[index] + skipped as u64))?;
                chunk = zeros(rows.len() * line_bytes)?;
                reader.read_exact(&mut chunk)?;
                pixels.sample.big_endian(flavor.big_endian).swap(&mut chunk);
            }
            Supply::Coded(decoder) => {
                let layout = decoder.image_chunk_buffer_layout(index as u32).map_err(explain)?;
                line_bytes = layout.row_stride.map_or(0, usize::from).max(used_bytes);
                chunk = zeros(chunks.height * line_bytes)?;
                decoder.read_chunk_bytes(index as u32, &mut chunk).map_err(explain)?;
            }
        }
        for (line, row) in
            chunk.chunks_exact(line_bytes).zip(stored.chunks_exact_mut(width * pixel_bytes))
        {
            let to = &mut row[left * pixel_bytes + plane * size..];
            match pixels.bits {
                bits @ ..8 => interleave(&unpack(line, bits)[..line_samples], 1, chunks.planes, to),
                _ => interleave(&line[..used_bytes], size, chunks.planes, to),
            }
        }
    }
    pixels.interpret(&stored, rows.len())
}

/// A byte for each group of bits, the highest first.
fn unpack(line: &[u8], bits: usize) -> Vec<u8> {
    let groups = |&byte: &u8| (0..8).step_by(bits).map(move |shift| byte << shift >> (8 - bits));
    line.iter().flat_map(groups).collect()
}

fn explain(error: TiffError) -> Error {
    match error {
        TiffError::UnsupportedError(cause) => Error::unsupported(cause),
        other => Error::damaged(other),
    }
}

/// A file with a few bytes replaced.
struct Patched<'a> {
    reader: &'a mut dyn Input,
    position: u64,
    patches: &'a [(u64, Vec<u8>)],
}

impl Read for Patched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.reader.read(buffer)?;
        for (at, &byte) in self.patches.iter().flat_map(|(start, bytes)| (*start..).zip(bytes)) {
            if let Some(to) =
                at.checked_sub(self.position).and_then(|at| buffer[..len].get_mut(at as usize))
            {
                *to = byte;
            }
        }
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for Patched<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = self.reader.seek(to)?;
        Ok(self.position)
    }
}
