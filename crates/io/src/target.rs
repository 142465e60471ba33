use std::io::{self, Cursor, Write};
use std::path::Path;

use faltung_core::{DType, Image};
use rayon::prelude::*;

use crate::atomic::Destination;
use crate::codec::{self, Output, Strips, jpeg};
use crate::picture::bytes;
use crate::{Error, Format, Header, Page, Picture, Result, exif};

/// A picture file that is yet to be written.
#[derive(Debug)]
pub struct Target {
    /// `None` for the standard output.
    destination: Option<Destination>,
    format: Format,
    pub(crate) quality: u8,
    pub(crate) compress: bool,
}

impl Target {
    /// The JPEG quality unless another is chosen.
    pub const DEFAULT_QUALITY: u8 = 90;

    /// The rows that are encoded at a time. At any width they are fewer than the 65536 coding units that a
    /// JPEG's restart interval can count.
    pub const STRIP: usize = 48;

    /// Takes the format from the extension, and checks that the file can be written.
    pub fn new(path: &Path) -> Result<Self> {
        let format = Format::from_path(path)?;
        Ok(Self::file(Destination::new(path)?, format))
    }

    /// A file of any name.
    pub fn file(destination: Destination, format: Format) -> Self {
        Self { destination: Some(destination), ..Self::stdout(format) }
    }

    /// The standard output, which gets nothing until the whole file is in memory.
    pub const fn stdout(format: Format) -> Self {
        Self { destination: None, format, quality: Self::DEFAULT_QUALITY, compress: false }
    }

    /// Sets the JPEG quality, from 1 to 100.
    #[must_use]
    pub fn quality(self, quality: u8) -> Self {
        Self { quality, ..self }
    }

    /// Whether a TIFF is compressed, with Deflate.
    #[must_use]
    pub fn compress(self, compress: bool) -> Self {
        Self { compress, ..self }
    }

    /// The format.
    pub const fn format(&self) -> Format {
        self.format
    }

    /// Writes the whole file or, on any failure, leaves what was there. Converts nothing: a picture that
    /// the format cannot hold is an error.
    pub fn write(&self, picture: &Picture) -> Result<()> {
        let page = Page { header: picture.header(), metadata: picture.metadata.clone() };
        self.write_pages(vec![page], bytes(&picture.image)?)
    }

    /// The same for pages whose samples follow each other, in native byte order.
    pub fn write_pages(&self, pages: Vec<Page>, mut samples: &[u8]) -> Result<()> {
        const ROWS: usize = 32 * Target::STRIP;
        let encoder = self.encoder(pages)?;
        let bands = encoder.pages.iter().flat_map(|page| {
            let Header { height, .. } = page.header;
            (0..height).step_by(ROWS).map(move |top| (page, ROWS.min(height - top)))
        });
        encoder.write(bands.map(|(page, rows)| {
            let band = samples.split_off(..rows * page.header.row_bytes());
            encoder.pack_bytes(page, band.ok_or_else(|| Error::unsupported("samples are missing"))?)
        }))
    }

    /// Prepares to write pages band by band. Fails unless the format holds them.
    pub fn encoder(&self, mut pages: Vec<Page>) -> Result<Encoder<'_>> {
        self.format.require_holds_all(&pages)?;
        for Page { header, metadata } in &mut pages {
            metadata.exif = metadata.exif.as_deref().and_then(|old| exif::updated(old, *header));
            metadata.wide_integer.take_if(|_| header.dtype != DType::F64);
        }
        Ok(Encoder { target: self, pages, least_strips: 1 })
    }
}

/// Writes a file from bands of rows, so that it need not fit in memory.
pub struct Encoder<'a> {
    target: &'a Target,
    pages: Vec<Page>,
    /// The fewest strips of a band that are handed to a thread.
    least_strips: usize,
}

/// How a JPEG file is to be encoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JpegSettings {
    /// From 1 to 100.
    pub quality: u8,
    /// Whether colour is stored at half resolution.
    pub is_subsampled: bool,
}

/// Rows that are ready to be written.
pub struct Band(Vec<Vec<u8>>);

impl Encoder<'_> {
    /// Keeps [`pack`](Self::pack) on the thread that calls it, which is faster when every core has a band.
    #[must_use]
    pub fn on_calling_thread(self) -> Self {
        Self { least_strips: usize::MAX, ..self }
    }

    /// Does the part of the work that any thread can do, in any order. A band starts at a multiple of
    /// [`Target::STRIP`], and ends at one or with the page.
    pub fn pack(&self, page: usize, top: usize, rows: &Image) -> Result<Band> {
        let height = rows.shape().height;
        let fits = |page: &&Page| {
            let end = top.saturating_add(height);
            Header { height, ..page.header }.layout().is_ok_and(|layout| layout == rows.layout())
                && top.is_multiple_of(Target::STRIP)
                && (end == page.header.height
                    || end < page.header.height && end.is_multiple_of(Target::STRIP))
        };
        let misfit = || Error::unsupported(format!("{} is no band of page {page}", rows.layout()));
        self.pack_bytes(self.pages.get(page).filter(fits).ok_or_else(misfit)?, bytes(rows)?)
    }

    fn pack_bytes(&self, page: &Page, samples: &[u8]) -> Result<Band> {
        let strips = samples.par_chunks(Target::STRIP * page.header.row_bytes());
        let strips = strips.with_min_len(self.least_strips);
        strips.map(|strip| codec::pack(self.target, page, strip)).collect::<Result<_>>().map(Band)
    }

    /// Writes all bands, which come in order, or on any failure leaves what was there. A failure among the
    /// bands is returned as it is.
    pub fn write<E: From<Error>>(
        &self,
        bands: impl Iterator<Item = std::result::Result<Band, E>>,
    ) -> std::result::Result<(), E> {
        let mut failure = None;
        let sound = bands.map_while(|band| band.map_err(|error| failure = Some(error)).ok());
        let strips = Strips(&mut sound.flat_map(|band| band.0));
        let written = self.deliver(|out| codec::write(self.target, &self.pages, strips, out));
        failure.map_or_else(|| Ok(written?), Err)
    }

    /// What is to be written.
    pub fn pages(&self) -> &[Page] {
        &self.pages
    }

    /// For another JPEG encoder than this crate's; `None` for any other format.
    pub fn jpeg_settings(&self) -> Option<JpegSettings> {
        let (quality, color) = (self.target.quality.clamp(1, 100), self.pages[0].header.color);
        (self.target.format == Format::Jpeg)
            .then(|| JpegSettings { quality, is_subsampled: jpeg::is_subsampled(color, quality) })
    }

    /// Writes the file that such an encoder has made of the page's pixels, with the page's metadata.
    pub fn write_jpeg(&self, file: &[u8]) -> Result<()> {
        self.deliver(|out| jpeg::write_with_metadata(&self.pages[0], file, out))
    }

    fn deliver(&self, content: impl FnOnce(&mut dyn Output) -> Result<()>) -> Result<()> {
        if let Some(destination) = &self.target.destination {
            return destination.write(content);
        }
        let mut file = Cursor::new(Vec::new());
        content(&mut file)?;
        let mut out = io::stdout().lock();
        Ok(out.write_all(file.get_ref()).and_then(|()| out.flush())?)
    }
}
