use std::path::Path;

use crate::atomic::Destination;
use crate::codec::{jpeg, png, pnm};
use crate::{Format, Metadata, Picture, Result, exif};

/// A picture file that is yet to be written.
#[derive(Debug)]
pub struct Target {
    destination: Destination,
    format: Format,
    quality: u8,
}

impl Target {
    /// The JPEG quality unless another is chosen.
    pub const DEFAULT_QUALITY: u8 = 90;

    /// Takes the format from the extension, and checks that the file can be written.
    pub fn new(path: &Path) -> Result<Self> {
        let format = Format::from_path(path)?;
        Ok(Self { destination: Destination::new(path)?, format, quality: Self::DEFAULT_QUALITY })
    }

    /// Sets the JPEG quality, from 1 to 100.
    #[must_use]
    pub fn quality(self, quality: u8) -> Self {
        Self { quality, ..self }
    }

    /// The format.
    pub const fn format(&self) -> Format {
        self.format
    }

    /// Writes the whole file or, on any failure, leaves what was there. Converts nothing: a picture that
    /// the format cannot hold is an error.
    pub fn write(&self, picture: &Picture) -> Result<()> {
        let header = picture.header();
        self.format.require_holds(header)?;
        let exif = picture.metadata.exif.as_deref().and_then(|old| exif::updated(old, header));
        let metadata = Metadata { exif, ..picture.metadata.clone() };
        self.destination.write(|out| match self.format {
            Format::Jpeg => jpeg::encode(picture, &metadata, self.quality, out),
            Format::Png => png::encode(picture, &metadata, out),
            Format::Pgm | Format::Ppm | Format::Pnm => pnm::encode(picture, out),
            Format::Pam => pnm::encode_pam(picture, out),
        })
    }
}
