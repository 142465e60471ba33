use std::fmt;
use std::path::Path;

use faltung_core::DType;

use crate::{Color, Error, Header, Result};

/// A file format, and what it can hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Baseline JPEG.
    Jpeg,
    /// PNG.
    Png,
    /// Grey PNM.
    Pgm,
    /// Colour PNM.
    Ppm,
    /// PGM or PPM, as the picture needs.
    Pnm,
    /// The PNM variant that has alpha.
    Pam,
}

const EXTENSIONS: [(&str, Format); 7] = [
    ("jpg", Format::Jpeg),
    ("jpeg", Format::Jpeg),
    ("png", Format::Png),
    ("pgm", Format::Pgm),
    ("ppm", Format::Ppm),
    ("pnm", Format::Pnm),
    ("pam", Format::Pam),
];

impl Format {
    /// The format that a file name's extension asks for, in any letter case.
    pub fn from_path(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default();
        let found = EXTENSIONS.iter().find(|(known, _)| extension.eq_ignore_ascii_case(known));
        found.map(|&(_, format)| format).ok_or_else(|| {
            let known = EXTENSIONS.map(|(known, _)| known).join(", .");
            Error::Unsupported(format!("the extension chooses the format: use one of .{known}"))
        })
    }

    /// The sample types that it holds, narrowest first.
    pub const fn dtypes(self) -> &'static [DType] {
        match self {
            Self::Jpeg => &[DType::U8],
            Self::Png | Self::Pgm | Self::Ppm | Self::Pnm | Self::Pam => &[DType::U8, DType::U16],
        }
    }

    /// The kinds of pixel that it holds.
    pub const fn colors(self) -> &'static [Color] {
        match self {
            Self::Jpeg => &[Color::Gray, Color::Rgb, Color::Cmyk],
            Self::Png | Self::Pam => &[Color::Gray, Color::GrayAlpha, Color::Rgb, Color::Rgba],
            Self::Pgm => &[Color::Gray],
            Self::Ppm => &[Color::Rgb],
            Self::Pnm => &[Color::Gray, Color::Rgb],
        }
    }

    const fn longest_side(self) -> usize {
        match self {
            // The header has room for 65535, but libjpeg, and so most viewers, stop here.
            Self::Jpeg => 65_500,
            _ => i32::MAX as usize,
        }
    }

    /// Fails unless it holds samples of this type.
    pub fn require_type(self, dtype: DType) -> Result<()> {
        let held = self.dtypes().contains(&dtype);
        held.then_some(()).ok_or(Error::CannotHoldType { format: self, dtype })
    }

    /// Fails unless it holds such a picture as it is.
    pub fn require_holds(self, header: Header) -> Result<()> {
        let Header { height, width, dtype, color } = header;
        self.require_type(dtype)?;
        if !self.colors().contains(&color) {
            return Err(Error::CannotHoldColor { format: self, color });
        }
        let longest = self.longest_side();
        if height.min(width) == 0 || height.max(width) > longest {
            return Err(Error::Unsupported(format!(
                "{self} holds 1 to {longest} pixels a side, not {height}x{width}"
            )));
        }
        Ok(())
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}
