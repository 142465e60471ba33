use std::fmt;
use std::path::Path;
use std::str::FromStr;

use faltung_core::DType;

use crate::{Color, Error, Header, Page, Result};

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
    /// TIFF, or BigTIFF where that is needed.
    Tiff,
    /// Lossless WebP.
    WebP,
    /// The astronomers' format.
    Fits,
    /// A NumPy array.
    Npy,
}

const EXTENSIONS: [(&str, Format); 14] = [
    ("jpg", Format::Jpeg),
    ("jpeg", Format::Jpeg),
    ("png", Format::Png),
    ("pgm", Format::Pgm),
    ("ppm", Format::Ppm),
    ("pnm", Format::Pnm),
    ("pam", Format::Pam),
    ("tif", Format::Tiff),
    ("tiff", Format::Tiff),
    ("webp", Format::WebP),
    ("fits", Format::Fits),
    ("fit", Format::Fits),
    ("fts", Format::Fits),
    ("npy", Format::Npy),
];

/// Parses an extension, in any letter case.
impl FromStr for Format {
    type Err = Error;

    fn from_str(extension: &str) -> Result<Self> {
        let found = EXTENSIONS.iter().find(|(known, _)| extension.eq_ignore_ascii_case(known));
        found.map(|&(_, format)| format).ok_or_else(|| {
            let known = EXTENSIONS.map(|(known, _)| known).join(", .");
            Error::Unsupported(format!("the extension chooses the format: use one of .{known}"))
        })
    }
}

impl Format {
    /// The format that a file name's extension asks for.
    pub fn from_path(path: &Path) -> Result<Self> {
        path.extension().unwrap_or_default().to_string_lossy().parse()
    }

    /// The sample types that it holds, narrowest first.
    pub const fn dtypes(self) -> &'static [DType] {
        match self {
            Self::Jpeg | Self::WebP => &[DType::U8],
            Self::Png | Self::Pgm | Self::Ppm | Self::Pnm | Self::Pam => &[DType::U8, DType::U16],
            Self::Tiff | Self::Fits | Self::Npy => &DType::ALL,
        }
    }

    /// Whether it holds this kind of pixel.
    pub const fn holds(self, color: Color) -> bool {
        use Color::{Bands, Cmyk, Gray, GrayAlpha, Rgb, Rgba};
        match self {
            Self::Jpeg => matches!(color, Gray | Rgb | Cmyk),
            Self::Png | Self::Pam | Self::WebP => matches!(color, Gray | GrayAlpha | Rgb | Rgba),
            Self::Pgm => matches!(color, Gray),
            Self::Ppm => matches!(color, Rgb),
            Self::Pnm | Self::Fits => matches!(color, Gray | Rgb),
            Self::Tiff | Self::Npy => !matches!(color, Bands(0)),
        }
    }

    const fn longest_side(self) -> usize {
        match self {
            // The header has room for 65535, but libjpeg, and so most viewers, stop here.
            Self::Jpeg => 65_500,
            Self::WebP => 16_383,
            _ => i32::MAX as usize,
        }
    }

    /// Fails unless it holds samples of this type.
    pub fn require_type(self, dtype: DType) -> Result<()> {
        let held = self.dtypes().contains(&dtype);
        held.then_some(()).ok_or(Error::CannotHoldType { format: self, dtype })
    }

    fn require_holds(self, header: Header) -> Result<()> {
        let Header { height, width, dtype, color } = header;
        self.require_type(dtype)?;
        if !self.holds(color) {
            return Err(Error::CannotHoldColor { format: self, color });
        }
        let longest = self.longest_side();
        if height.min(width) == 0 || height.max(width) > longest {
            return Err(Error::Unsupported(format!(
                "{self} holds 1 to {longest} pixels a side, not {height}x{width}"
            )));
        }
        header.layout().map(drop)
    }

    pub(crate) fn require_holds_all(self, pages: &[Page]) -> Result<()> {
        let kind = |page: &Page| (page.header, page.metadata.wide_integer);
        let held = match self {
            Self::Tiff | Self::Fits => true,
            Self::Npy => pages.iter().all(|page| kind(page) == kind(&pages[0])),
            _ => pages.len() == 1,
        };
        if !held || pages.is_empty() {
            return Err(Error::CannotHoldPages { format: self, count: pages.len() });
        }
        pages.iter().try_for_each(|page| self.require_holds(page.header))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WebP => f.write_str("WebP"),
            _ => f.write_str(&format!("{self:?}").to_uppercase()),
        }
    }
}
