use std::fs::File;
use std::io::{BufReader, Cursor, ErrorKind, Read, Seek};
use std::path::Path;

use faltung_core::{Image, Layout};

use crate::codec::jpeg::Jpeg;
use crate::codec::{self, Access, Input, Opened, SIGNATURE_LEN};
use crate::orientation::Orientation;
use crate::picture::{bytes, bytes_mut};
use crate::{Error, Format, Header, Page, Picture, Result, exif};

/// The usual limit on a picture's size: above any camera's, below what a damaged header tends to claim.
pub const DEFAULT_MAX_PIXELS: u64 = 2_000_000_000;

/// A picture file whose headers have been read, but not its pixels. All that it returns is upright.
pub struct Source {
    file: Opened,
    orientations: Vec<Orientation>,
    /// The page that is held in memory.
    loaded: Option<(usize, Image)>,
    /// The row after the last one that the decoder delivered.
    next_row: usize,
}

/// A JPEG file, for another decoder than this crate's.
pub struct StoredJpeg<'a> {
    jpeg: &'a Jpeg,
    orientation: Orientation,
}

impl<'a> StoredJpeg<'a> {
    /// The bytes of the file.
    pub fn file(&self) -> &'a [u8] {
        self.jpeg.file()
    }

    /// The pixels as they are stored, before any orientation.
    pub const fn header(&self) -> Header {
        self.jpeg.header
    }

    /// The stored samples as an upright array, and the offset of its origin among them.
    pub fn upright(&self) -> Result<(Layout, usize)> {
        self.orientation.upright_layout(self.header())
    }

    /// The file up to its end marker, if it is one baseline scan of grey or YCbCr whose codes fill the
    /// picture exactly. Such a file is safe with a decoder that does not notice damage. Only the first call
    /// takes time: about a quarter of what decoding does.
    pub fn verified(&self) -> Option<&'a [u8]> {
        self.jpeg.verified()
    }
}

impl Source {
    /// Opens a file or a pipe. The content decides the format, whatever the name.
    pub fn open(path: &Path, max_pixels: u64) -> Result<Self> {
        let mut file = File::open(path)?;
        if !file.metadata()?.is_file() {
            return Self::from_reader(file, max_pixels);
        }
        let open = codec::recognize(&signature(&mut file)?)?;
        file.rewind()?;
        Self::new(open(Box::new(BufReader::new(file))), max_pixels)
    }

    /// Reads a stream into memory.
    pub fn from_reader(mut reader: impl Read, max_pixels: u64) -> Result<Self> {
        let mut content = signature(&mut reader)?;
        let open = codec::recognize(&content)?;
        reader.read_to_end(&mut content)?;
        Self::new(open(Box::new(Cursor::new(content)) as Box<dyn Input>), max_pixels)
    }

    fn new(file: Result<Opened>, max_pixels: u64) -> Result<Self> {
        let mut file = file.map_err(name_truncation)?;
        let mut orientations = Vec::new();
        for Page { header, metadata } in &mut file.pages {
            header.require_plausible(max_pixels)?;
            let tag = metadata.exif.as_deref_mut().and_then(exif::take_orientation);
            let orientation = Orientation::from_exif(tag);
            orientation.turn_description(header, metadata);
            orientations.push(orientation);
        }
        if file.pages.is_empty() {
            return Err(Error::unsupported("the file holds no picture"));
        }
        Ok(Self { file, orientations, loaded: None, next_row: 0 })
    }

    /// The format of the content.
    pub const fn format(&self) -> Format {
        self.file.format
    }

    /// At least one. Their EXIF says that they are upright.
    pub fn pages(&self) -> &[Page] {
        &self.file.pages
    }

    /// `None` for any other format.
    pub fn as_jpeg(&self) -> Option<StoredJpeg<'_>> {
        Some(StoredJpeg { jpeg: self.file.decoder.as_jpeg()?, orientation: self.orientations[0] })
    }

    /// Decodes a file that has one page.
    pub fn decode(mut self) -> Result<Picture> {
        match self.pages().len() {
            1 => self.decode_page(0),
            count => Err(Error::unsupported(format!("the file has {count} pages, not one"))),
        }
    }

    /// Decodes a page, counted from 0.
    pub fn decode_page(&mut self, page: usize) -> Result<Picture> {
        let Page { header, metadata } = self.page(page)?.clone();
        self.load(page)?;
        let (_, image) = self.loaded.take().expect("it has just been loaded");
        Picture::new(image, header.color, metadata)
    }

    /// A page, counted from 0.
    pub fn page(&self, page: usize) -> Result<&Page> {
        self.pages().get(page).ok_or_else(|| {
            let last = self.pages().len() - 1;
            Error::unsupported(format!("there is no page {page}: the file has 0 to {last}"))
        })
    }

    /// Lets [`read_rows`](Self::read_rows) take a page's rows in any order, at the cost of memory where the
    /// format has no such access.
    pub fn allow_any_order(&mut self, page: usize) -> Result<()> {
        if self.file.access == Access::Random { Ok(()) } else { self.load(page) }
    }

    /// Fills a buffer with whole rows from `top` on, in native byte order. Each call must start below the rows
    /// of the last. Only a format or an orientation that demands it brings the whole page into memory.
    pub fn read_rows(&mut self, page: usize, top: usize, samples: &mut [u8]) -> Result<()> {
        let header = self.page(page)?.header;
        let (row_bytes, rows) = (header.row_bytes(), samples.len() / header.row_bytes());
        if rows * row_bytes != samples.len() || rows > header.height.saturating_sub(top) {
            return Err(Error::unsupported(format!(
                "the buffer is not rows of a {header} picture"
            )));
        }
        if rows == 0 {
            return Ok(());
        }
        if self.file.access == Access::Whole || self.orientations[page] != Orientation::default() {
            self.load(page)?;
        }
        match &self.loaded {
            Some((loaded, image)) if *loaded == page => {
                samples.copy_from_slice(&bytes(image)?[top * row_bytes..][..samples.len()]);
                Ok(())
            }
            _ => self.read_stored(page, top..top + rows, samples),
        }
    }

    fn read_stored(
        &mut self,
        page: usize,
        rows: std::ops::Range<usize>,
        samples: &mut [u8],
    ) -> Result<()> {
        if self.file.access != Access::Random && rows.start < self.next_row {
            return Err(Error::unsupported(format!(
                "a {} file can be read only once",
                self.format()
            )));
        }
        self.next_row = rows.end;
        self.file.decoder.read(page, rows.start, samples).map_err(name_truncation)
    }

    fn load(&mut self, page: usize) -> Result<()> {
        let header = self.page(page)?.header;
        if self.loaded.as_ref().is_none_or(|(loaded, _)| *loaded != page) {
            self.loaded = None;
            let orientation = self.orientations[page];
            let stored: Header = orientation.turn_header(header);
            let mut image = stored.allocate()?;
            self.read_stored(page, 0..stored.height, bytes_mut(&mut image)?)?;
            self.loaded = Some((page, orientation.upright(image, header)?));
        }
        Ok(())
    }
}

fn signature(reader: impl Read) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    reader.take(SIGNATURE_LEN).read_to_end(&mut start)?;
    Ok(start)
}

pub(crate) fn name_truncation(error: Error) -> Error {
    match error {
        Error::Io(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
            Error::damaged("it ends early")
        }
        other => other,
    }
}
