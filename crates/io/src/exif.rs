//! Edits to an EXIF block. They are made in place, because maker notes hold offsets that moving would break.

use crate::Header;

const IMAGE_WIDTH: u32 = 0x100;
const IMAGE_HEIGHT: u32 = 0x101;
const STRIP_OFFSETS: u32 = 0x111;
const ORIENTATION: u32 = 0x112;
const STRIP_LENGTHS: u32 = 0x117;
const PREVIEW_OFFSET: u32 = 0x201;
const PREVIEW_LENGTH: u32 = 0x202;
const EXIF_DIRECTORY: u32 = 0x8769;
const PIXEL_WIDTH: u32 = 0xA002;
const PIXEL_HEIGHT: u32 = 0xA003;

/// Returns the orientation and sets it to upright.
pub(crate) fn take_orientation(exif: &mut [u8]) -> Option<u32> {
    let (mut tiff, main) = Tiff::new(exif)?;
    let field = tiff.fields(main, ORIENTATION).next()?;
    let orientation = tiff.get(field)?;
    tiff.set(field, 1);
    Some(orientation as u32)
}

/// The block for changed pixels: with their size, and without previews, which would still show what a blur
/// was meant to hide. `None` if it is not EXIF.
pub(crate) fn updated(exif: &[u8], header: Header) -> Option<Vec<u8>> {
    let mut exif = exif.to_vec();
    let (mut tiff, main) = Tiff::new(&mut exif)?;
    let details = tiff.values(main, EXIF_DIRECTORY).next();
    for (directory, tag, side) in [
        (Some(main), IMAGE_WIDTH, header.width),
        (Some(main), IMAGE_HEIGHT, header.height),
        (details, PIXEL_WIDTH, header.width),
        (details, PIXEL_HEIGHT, header.height),
    ] {
        if let Some(field) = directory.and_then(|directory| tiff.fields(directory, tag).next()) {
            tiff.set(field, side);
        }
    }
    tiff.erase_thumbnail(main);
    erase_embedded_jpegs(&mut exif);
    Some(exif)
}

/// Maker notes keep further previews, each maker under tags of its own.
fn erase_embedded_jpegs(mut rest: &mut [u8]) {
    let is_start = |bytes: &[u8]| matches!(bytes, [0xFF, 0xD8, 0xFF, 0xC4 | 0xDB | 0xE0 | 0xE1]);
    while let Some(start) = rest.windows(4).position(is_start) {
        rest = &mut rest[start..];
        let end = rest.windows(2).position(|bytes| bytes == [0xFF, 0xD9]);
        let len = end.map_or(rest.len(), |end| end + 2);
        rest[..len].fill(0);
    }
}

/// Where an unsigned number lies.
#[derive(Clone, Copy)]
struct Field {
    at: usize,
    size: usize,
}

struct Tiff<'a> {
    bytes: &'a mut [u8],
    big_endian: bool,
}

impl<'a> Tiff<'a> {
    /// Also returns the offset of the first directory.
    fn new(bytes: &'a mut [u8]) -> Option<(Self, usize)> {
        let big_endian = match bytes.get(..4)? {
            b"MM\0*" => true,
            b"II*\0" => false,
            _ => return None,
        };
        let tiff = Self { bytes, big_endian };
        let first = tiff.get(Field { at: 4, size: 4 })?;
        Some((tiff, first))
    }

    fn get(&self, Field { at, size }: Field) -> Option<usize> {
        let bytes = self.bytes.get(at..)?.get(..size)?.iter();
        let append = |number, &byte| number << 8 | usize::from(byte);
        Some(if self.big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) })
    }

    fn set(&mut self, Field { at, size }: Field, value: usize) {
        if let Some(bytes) = self.bytes.get_mut(at..at + size) {
            let value = (value as u64).min((1 << (8 * size)) - 1);
            bytes.copy_from_slice(&value.to_le_bytes()[..size]);
            if self.big_endian {
                bytes.reverse();
            }
        }
    }

    /// The offsets of a directory's entries, and of the link to the next directory that follows them.
    fn entries(&self, directory: usize) -> std::ops::Range<usize> {
        let count = self.get(Field { at: directory, size: 2 }).unwrap_or(0);
        directory + 2..directory + 2 + 12 * count
    }

    /// The numbers under a tag.
    fn fields(&self, directory: usize, tag: u32) -> impl Iterator<Item = Field> + use<> {
        let number = |at, size| self.get(Field { at, size });
        let mut entries = self.entries(directory).step_by(12);
        let entry = entries.find(|&entry| number(entry, 2) == Some(tag as usize));
        let list = entry.and_then(|entry| {
            let size = match number(entry + 2, 2)? {
                3 => 2,
                4 | 9 | 13 => 4,
                _ => return None,
            };
            let count = number(entry + 4, 4)?.min(self.bytes.len());
            let start = if count * size <= 4 { entry + 8 } else { number(entry + 8, 4)? };
            Some((0..count).map(move |index| Field { at: start + index * size, size }))
        });
        list.into_iter().flatten()
    }

    fn values(&self, directory: usize, tag: u32) -> impl Iterator<Item = usize> {
        self.fields(directory, tag).map_while(|field| self.get(field))
    }

    fn erase_thumbnail(&mut self, main: usize) {
        let link = Field { at: self.entries(main).end, size: 4 };
        let Some(thumbnail) = self.get(link).filter(|&offset| offset != 0) else { return };
        let mut ranges: Vec<(usize, usize)> =
            [(PREVIEW_OFFSET, PREVIEW_LENGTH), (STRIP_OFFSETS, STRIP_LENGTHS)]
                .into_iter()
                .flat_map(|(at, len)| self.values(thumbnail, at).zip(self.values(thumbnail, len)))
                .collect();
        // They may overlap, and no byte is visited twice.
        ranges.sort_unstable();
        let mut done = 0;
        for (start, len) in ranges {
            let end = (start + len).clamp(done, self.bytes.len());
            self.bytes[start.clamp(done, end)..end].fill(0);
            done = end;
        }
        self.set(link, 0);
    }
}
