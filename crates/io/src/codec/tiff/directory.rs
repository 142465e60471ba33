//! The directories of tagged fields that both a TIFF file and an EXIF block are made of.

use std::io::SeekFrom;

use crate::codec::{Input, Output, length};
use crate::sample::Kind;
use crate::{Error, Result, Sample};

pub const UNDEFINED: u16 = 7;
pub const SHORT: u16 = 3;
pub const LONG: u16 = 4;
pub const RATIONAL: u16 = 5;
const LONG8: u16 = 16;

/// A tag and its values.
#[derive(Debug, Clone, PartialEq)]
pub struct TiffField {
    pub(crate) tag: u16,
    pub(super) kind: u16,
    /// In native byte order.
    pub(super) bytes: Vec<u8>,
}

/// The numbers that one value of a type consists of, and how many.
fn parts(kind: u16) -> Option<(Sample, usize)> {
    let (size, count) = match kind {
        1 | 2 | 6 | UNDEFINED => (1, 1),
        SHORT | 8 => (2, 1),
        LONG | 9 | 11 | 13 => (4, 1),
        RATIONAL | 10 => (4, 2),
        12 | LONG8 | 17 | 18 => (8, 1),
        _ => return None,
    };
    Some((Sample::new(Kind::Unsigned, size).ok()?, count))
}

fn native_bytes(number: u64, size: usize) -> Vec<u8> {
    Flavor::native(false).encode(number, size)
}

impl TiffField {
    pub(super) fn new(tag: u16, kind: u16, numbers: &[u64]) -> Self {
        let size = parts(kind).map_or(1, |(part, _)| part.size);
        Self {
            tag,
            kind,
            bytes: numbers.iter().flat_map(|&number| native_bytes(number, size)).collect(),
        }
    }

    /// Its values as unsigned numbers; a rational gives two.
    fn numbers(&self) -> impl Iterator<Item = u64> {
        let size = parts(self.kind).map_or(1, |(part, _)| part.size);
        self.bytes.chunks_exact(size).map(|number| Flavor::native(false).decode(number))
    }
}

#[derive(Default)]
pub struct Directory {
    /// Each with the position of its values.
    fields: Vec<(TiffField, u64)>,
    pub next: u64,
}

impl Directory {
    pub fn fields(&self) -> impl Iterator<Item = &TiffField> {
        self.fields.iter().map(|(field, _)| field)
    }

    pub fn find(&self, tag: u16) -> Option<&(TiffField, u64)> {
        self.fields.iter().find(|(field, _)| field.tag == tag)
    }

    pub fn numbers(&self, tag: u16) -> Vec<u64> {
        self.find(tag).map_or(vec![], |(field, _)| field.numbers().collect())
    }

    pub fn number(&self, tag: u16) -> Option<u64> {
        self.find(tag)?.0.numbers().next()
    }
}

/// The bytes that a file's directories may yet bring into memory. Pages can share values, so without a bound a small
/// file could claim its own size once for each page.
pub struct Allowance(u64);

impl Allowance {
    const SHARED_BYTES: u64 = 256 << 20;

    pub const fn new(file_len: u64) -> Self {
        Self(file_len + Self::SHARED_BYTES)
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        let excess = || Error::damaged("its directories repeat over 256 MiB of values");
        self.0 = self.0.checked_sub(bytes).ok_or_else(excess)?;
        Ok(())
    }
}

/// A file's byte order, and whether it is a BigTIFF.
#[derive(Clone, Copy)]
pub struct Flavor {
    pub big_endian: bool,
    is_big: bool,
}

impl Flavor {
    pub const fn native(is_big: bool) -> Self {
        Self { big_endian: cfg!(target_endian = "big"), is_big }
    }

    /// The size of an offset, and also where the first directory's stands.
    pub const fn offset_size(self) -> usize {
        if self.is_big { 8 } else { 4 }
    }

    pub const fn offset_kind(self) -> u16 {
        if self.is_big { LONG8 } else { LONG }
    }

    const fn count_size(self) -> usize {
        if self.is_big { 8 } else { 2 }
    }

    fn decode(self, bytes: &[u8]) -> u64 {
        let append = |number, &byte| number << 8 | u64::from(byte);
        if self.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
    }

    pub fn encode(self, number: u64, size: usize) -> Vec<u8> {
        match self.big_endian {
            true => number.to_be_bytes()[8 - size..].to_vec(),
            false => number.to_le_bytes()[..size].to_vec(),
        }
    }

    fn read_number(self, reader: &mut dyn Input, size: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        reader.read_exact(&mut bytes[..size])?;
        Ok(self.decode(&bytes[..size]))
    }

    /// Also returns the offset of the first directory.
    pub fn read(reader: &mut dyn Input) -> Result<(Self, u64)> {
        let mut start = [0; 4];
        reader.read_exact(&mut start)?;
        let flavor = Self { big_endian: start[0] == b'M', is_big: start.contains(&43) };
        reader.seek(SeekFrom::Start(flavor.offset_size() as u64))?;
        Ok((flavor, flavor.read_number(reader, flavor.offset_size())?))
    }

    /// Fields of unknown types are left out.
    pub fn read_directory(
        self,
        reader: &mut dyn Input,
        offset: u64,
        allowance: &mut Allowance,
    ) -> Result<Directory> {
        let file_len = length(reader)?;
        let outside = || Error::damaged("a directory reaches beyond its end");
        reader.seek(SeekFrom::Start(offset.min(file_len)))?;
        let (size, count) = (self.offset_size(), self.read_number(reader, self.count_size())?);
        let mut entries =
            vec![0; usize::from(u16::try_from(count).map_err(|_| outside())?) * (4 + 2 * size)];
        allowance.spend(entries.len() as u64)?;
        reader.read_exact(&mut entries)?;
        let mut directory = Directory { fields: vec![], next: self.read_number(reader, size)? };
        // Values do not overlap, so together they fit in the file.
        let mut room = file_len;
        for (index, entry) in entries.chunks_exact(4 + 2 * size).enumerate() {
            let [tag, kind] = [0, 2].map(|at| self.decode(&entry[at..at + 2]) as u16);
            let Some((part, parts)) = parts(kind) else { continue };
            let len = self.decode(&entry[4..4 + size]).saturating_mul((part.size * parts) as u64);
            room = room.checked_sub(len).ok_or_else(outside)?;
            allowance.spend(len)?;
            let (mut bytes, value) = (vec![0; len as usize], &entry[4 + size..]);
            let position = if bytes.len() <= size {
                bytes.copy_from_slice(&value[..len as usize]);
                offset + (self.count_size() + (index + 1) * entry.len() - size) as u64
            } else {
                let position = reader.seek(SeekFrom::Start(self.decode(value).min(file_len)))?;
                reader.read_exact(&mut bytes)?;
                position
            };
            part.big_endian(self.big_endian).swap(&mut bytes);
            directory.fields.push((TiffField { tag, kind, bytes }, position));
        }
        Ok(directory)
    }
}

/// Writes in native byte order.
pub struct Writer<'a> {
    out: &'a mut dyn Output,
    pub flavor: Flavor,
    len: u64,
    /// Where the offset of the next page belongs.
    link: u64,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut dyn Output, is_big: bool) -> Result<Self> {
        let flavor = Flavor::native(is_big);
        let order = u16::from_ne_bytes(if flavor.big_endian { *b"MM" } else { *b"II" });
        let start: &[u16] =
            if is_big { &[order, 43, 8, 0, 0, 0, 0, 0] } else { &[order, 42, 0, 0] };
        let mut writer = Self { out, flavor, len: 0, link: flavor.offset_size() as u64 };
        writer.append(bytemuck::cast_slice(start))?;
        Ok(writer)
    }

    /// Returns the offset.
    pub fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        self.out.write_all(bytes)?;
        self.len += bytes.len() as u64;
        Ok(self.len - bytes.len() as u64)
    }

    fn append_aligned(&mut self, bytes: &[u8]) -> Result<u64> {
        self.append(&[0][..self.len as usize % 2])?;
        self.append(bytes)
    }

    /// Returns the offset. Of two fields with one tag, the first counts.
    pub fn append_directory(&mut self, mut fields: Vec<TiffField>) -> Result<u64> {
        fields.sort_by_key(|field| field.tag);
        fields.dedup_by_key(|field| field.tag);
        let size = self.flavor.offset_size();
        let mut table = native_bytes(fields.len() as u64, self.flavor.count_size());
        for TiffField { tag, kind, mut bytes } in fields {
            let count = bytes.len() / parts(kind).map_or(1, |(part, parts)| part.size * parts);
            if bytes.len() > size {
                bytes = native_bytes(self.append_aligned(&bytes)?, size);
            }
            bytes.resize(size, 0);
            table.extend(
                [
                    &tag.to_ne_bytes()[..],
                    &kind.to_ne_bytes(),
                    &native_bytes(count as u64, size),
                    &bytes,
                ]
                .concat(),
            );
        }
        table.extend(native_bytes(0, size));
        self.append_aligned(&table)
    }

    /// Appends a directory, and links it to the one before.
    pub fn append_page(&mut self, fields: Vec<TiffField>) -> Result<()> {
        let (offset, size) = (self.append_directory(fields)?, self.flavor.offset_size());
        self.out.seek(SeekFrom::Start(self.link))?;
        self.out.write_all(&native_bytes(offset, size))?;
        self.link = self.out.seek(SeekFrom::Start(self.len))? - size as u64;
        Ok(())
    }
}
