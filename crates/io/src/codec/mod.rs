//! One module for each family of formats.

pub(crate) mod jpeg;
pub(crate) mod png;
pub(crate) mod pnm;

use std::borrow::Cow;
use std::io::{Cursor, Read};

use faltung_core::DType;

use crate::{Error, Header, Metadata, Result};

/// A file that has been read as far as its pixels.
pub(crate) trait Decoder {
    /// The pixels as they are stored, before any orientation.
    fn header(&self) -> Header;

    /// What has been found so far.
    fn metadata(&self) -> Metadata;

    /// Fills a buffer of the header's size with interleaved samples in native byte order. Called once.
    fn decode(&mut self, samples: &mut [u8]) -> Result<()>;
}

/// Chooses the decoder by the first bytes.
pub(crate) fn open(mut reader: Box<dyn Read>) -> Result<Box<dyn Decoder>> {
    let mut start = Vec::new();
    reader.by_ref().take(16).read_to_end(&mut start)?;
    let open = match start[..] {
        [0xFF, 0xD8, 0xFF, ..] => jpeg::open,
        [0x89, b'P', b'N', b'G', ..] => png::open,
        [b'P', b'1'..=b'7', ..] => pnm::open,
        [] => return Err(Error::unsupported("the file is empty")),
        _ => return Err(Error::unsupported("not a JPEG, PNG or PNM file")),
    };
    open(Box::new(Cursor::new(start).chain(reader)))
}

/// For the decoders that need to seek, which a pipe cannot.
fn in_memory(mut reader: Box<dyn Read>) -> Result<Cursor<Vec<u8>>> {
    let mut content = Vec::new();
    reader.read_to_end(&mut content)?;
    Ok(Cursor::new(content))
}

/// Converts samples between native and big-endian byte order.
fn swap_big_endian(samples: &mut [u8], dtype: DType) {
    if dtype == DType::U16 {
        for sample in samples.as_chunks_mut().0 {
            *sample = u16::from_ne_bytes(*sample).to_be_bytes();
        }
    }
}

fn big_endian(samples: &[u8], dtype: DType) -> Cow<'_, [u8]> {
    let mut samples = Cow::from(samples);
    if dtype.size() > 1 {
        swap_big_endian(samples.to_mut(), dtype);
    }
    samples
}
