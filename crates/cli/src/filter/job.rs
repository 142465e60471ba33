//! One input to one output: check, decode, convert, filter, encode.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use faltung::{DType, Engine, Image};
use faltung_io::{Color, Error, Format, Header, Picture, Source, Target};

use super::pixels::{Pixels, Planner};
use super::tone::Tone;
use super::{Args, Operation};

/// What is the same for every file.
pub struct Job<'a> {
    pub args: &'a Args,
    pub operation: &'a Operation<'a>,
    pub engine: &'a Engine,
}

impl Job<'_> {
    pub fn run(&self, input: &Path, output: &Path) -> Result<()> {
        let reading = |error| advise(error).context(format!("cannot read {}", input.display()));
        let writing = || format!("cannot write {}", output.display());

        let start = Instant::now();
        let target = self.target(output).with_context(writing)?;
        let format = target.format();
        let source = Source::open(input, self.args.max_pixels).map_err(reading)?;
        let expected = self.result_header(source.header(), format)?;
        self.check(expected, format).map_err(advise).with_context(writing)?;
        let picture = source.decode().map_err(reading)?;
        self.explain_step("read", picture.header(), start)?;

        let start = Instant::now();
        let picture =
            self.convert(picture, expected.color, format).map_err(advise).with_context(writing)?;
        let metadata = picture.metadata.clone();
        let result = Picture::new(self.filter(picture, expected.dtype)?, expected.color, metadata)?;
        self.explain_step("filtered to", result.header(), start)?;

        let start = Instant::now();
        target.write(&result).map_err(advise).with_context(writing)?;
        self.explain_step("wrote", format, start)
    }

    fn target(&self, output: &Path) -> Result<Target> {
        let target = Target::new(output)?;
        if let Some(dtype) = self.args.dtype {
            target.format().require_type(dtype).map_err(advise)?;
        }
        let Some(quality) = self.args.quality else { return Ok(target) };
        ensure!(target.format() == Format::Jpeg, "--quality applies to JPEG only");
        Ok(target.quality(quality))
    }

    fn result_header(&self, input: Header, format: Format) -> Result<Header> {
        let holds = |color| format.colors().contains(&color);
        let color = match (input.color, self.args.background) {
            (Color::GrayAlpha, Some(background)) if background != [background[0]; 3] => Color::Rgb,
            (color, None) if holds(color) => color,
            (color, _) => color.without_alpha(),
        };
        let color = if holds(color) { color } else { Color::Rgb };
        let shape = self.operation.output_shape(input.shape())?;
        let dtype = self.args.dtype.unwrap_or(self.operation.usual_dtype(input.dtype));
        Ok(Header { height: shape.height, width: shape.width, dtype, color })
    }

    fn check(&self, result: Header, format: Format) -> faltung_io::Result<()> {
        result.require_at_most(self.args.max_pixels)?;
        format.require_holds(result)
    }

    /// Brings the picture to the output's kind of pixel. Alpha goes unasked only if it is all opaque.
    fn convert(
        &self,
        mut picture: Picture,
        color: Color,
        format: Format,
    ) -> faltung_io::Result<Picture> {
        if !color.has_alpha() {
            if self.args.background.is_none() && picture.has_transparency() {
                return Err(Error::CannotHoldColor { format, color: picture.header().color });
            }
            picture = picture.flatten(self.args.background.unwrap_or_default())?;
        }
        if color == Color::Rgb { picture.into_rgb() } else { Ok(picture) }
    }

    fn filter(&self, picture: Picture, dtype: DType) -> Result<Image> {
        let (operation, input) = (self.operation, picture.image().layout());
        if self.args.explain {
            let filter = operation.filter().dtype(dtype);
            crate::print(self.engine.plan(&filter, input, filter.output_layout(input)?)?)?;
        }
        let tone = &Tone::new(self.args, picture.header(), dtype)?;
        Pixels { operation, tone, planner: &Planner::new(self.engine.clone()), dtype }
            .filter(picture)
    }

    fn explain_step(&self, step: &str, what: impl std::fmt::Display, start: Instant) -> Result<()> {
        if self.args.explain {
            crate::print(format!("{step} {what} in {:.1?}", start.elapsed()))?;
        }
        Ok(())
    }
}

/// Adds the option that gets past an error.
fn advise(error: Error) -> anyhow::Error {
    let advice = match &error {
        Error::TooManyPixels { .. } => "raise it with --max-pixels".into(),
        Error::CannotHoldType { format, .. } => {
            let options: Vec<_> =
                format.dtypes().iter().map(|dtype| format!("--dtype {dtype}")).collect();
            format!("convert them with {}", options.join(" or "))
        }
        Error::CannotHoldColor { color, .. } if color.has_alpha() => {
            "remove the transparency with --background white, or write a .png".into()
        }
        Error::CannotHoldColor { .. } => "write a .ppm or a .png".into(),
        _ => return error.into(),
    };
    anyhow!("{error}: {advice}")
}
