//! What becomes of one page: its kind of pixel, its type, its size and its metadata.

use anyhow::Result;
use faltung::Image;
use faltung_io::{Color, Error, Format, Header, Metadata, Page, Picture};

use super::bands::Bands;
use super::tone::Tone;
use super::{Args, Operation};

pub struct PagePlan {
    /// The page's number in the input.
    pub number: usize,
    pub input: Header,
    pub result: Header,
    pub tone: Tone,
    pub bands: Bands,
    /// The profile by which inks become RGB.
    inks: Option<Vec<u8>>,
}

impl PagePlan {
    pub fn new(
        args: &Args,
        operation: &Operation,
        number: usize,
        page: &Page,
        format: Format,
    ) -> Result<Self> {
        let mut input = page.header;
        if !format.holds(input.color) && format.holds(input.color.as_picture()) {
            input.color = input.color.as_picture();
        }
        let color = match (input.color, args.background) {
            (Color::GrayAlpha, Some(background)) if background != [background[0]; 3] => Color::Rgb,
            (color, None) if format.holds(color) => color,
            (color, _) => color.without_alpha(),
        };
        let color = if format.holds(color) || matches!(color, Color::Bands(_)) {
            color
        } else {
            Color::Rgb
        };
        let axes = operation.filter().axes(input.shape())?;
        let dtype = args.dtype.unwrap_or(operation.usual_dtype(input.dtype));
        let result = Header { height: axes.y.output, width: axes.x.output, dtype, color };
        result.require_at_most(args.max_pixels).map_err(super::job::advise)?;
        let tone = Tone::new(args, input, dtype)?;
        let inks =
            page.metadata.icc.clone().filter(|_| input.color == Color::Cmyk && color == Color::Rgb);
        Ok(Self { number, input, result, tone, bands: Bands::new(input, axes), inks })
    }

    /// The output's page, with the input's metadata as far as it stays true.
    pub fn describe(&self, args: &Args, operation: &Operation, page: &Page) -> Page {
        let mut metadata = page.metadata.clone();
        if self.input.color.without_alpha() != self.result.color.without_alpha() {
            metadata.icc = None;
        }
        if args.dtype.is_some() || operation.is_derivative() {
            metadata.wide_integer = None;
        }
        if self.result != page.header
            || metadata.wide_integer != page.metadata.wide_integer
            || args.page.is_some()
        {
            metadata.forget_structure();
        }
        Page { header: self.result, metadata }
    }

    /// Brings rows to the output's kind of pixel. Alpha goes unasked only if it is all opaque.
    pub fn convert(
        &self,
        rows: Image,
        background: Option<[u8; 3]>,
        format: Format,
    ) -> faltung_io::Result<Picture> {
        let metadata = Metadata { icc: self.inks.clone(), ..Metadata::default() };
        let mut picture = Picture::new(rows, self.input.color, metadata)?;
        if !self.result.color.has_alpha() {
            if background.is_none() && picture.has_transparency() {
                return Err(Error::CannotHoldColor { format, color: self.input.color });
            }
            picture = picture.flatten(background.unwrap_or_default())?;
        }
        if self.result.color == Color::Rgb { picture.into_rgb() } else { Ok(picture) }
    }
}
