use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::codec::{self, Decoder};
use crate::orientation::Orientation;
use crate::picture::bytes_mut;
use crate::{Error, Header, Picture, Result, exif};

/// The usual limit on a picture's size: above any camera's, below what a damaged header tends to claim.
pub const DEFAULT_MAX_PIXELS: u64 = 2_000_000_000;

/// A picture file whose header has been read, but not its pixels.
pub struct Source {
    decoder: Box<dyn Decoder>,
}

impl Source {
    /// Opens a file or a pipe. The content decides the format, whatever the name.
    pub fn open(path: &Path, max_pixels: u64) -> Result<Self> {
        Self::from_reader(File::open(path)?, max_pixels)
    }

    /// Reads from a stream.
    pub fn from_reader(reader: impl Read + 'static, max_pixels: u64) -> Result<Self> {
        let decoder = codec::open(Box::new(reader))?;
        let header = decoder.header();
        if header.shape().is_empty() {
            return Err(Error::damaged(format!("it claims to be {header}")));
        }
        header.require_at_most(max_pixels)?;
        Ok(Self { decoder })
    }

    /// What [`decode`](Self::decode) will return, unless the file's orientation follows its pixels.
    pub fn header(&self) -> Header {
        let exif = self.decoder.metadata().exif;
        let orientation = exif.and_then(|mut exif| exif::take_orientation(&mut exif));
        Orientation::from_exif(orientation).upright_header(self.decoder.header())
    }

    /// Decodes the pixels and turns them upright. The EXIF that comes with them says that they are.
    pub fn decode(mut self) -> Result<Picture> {
        let header = self.decoder.header();
        let mut image = header.allocate()?;
        self.decoder.decode(bytes_mut(&mut image)?)?;
        let mut metadata = self.decoder.metadata();
        drop(self);
        let orientation = metadata.exif.as_deref_mut().and_then(exif::take_orientation);
        Orientation::from_exif(orientation).upright(Picture::new(image, header.color, metadata)?)
    }
}
