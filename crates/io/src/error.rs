use std::fmt::Display;

use faltung_core::{DType, Shape};

use crate::{Color, Format};

/// Why a file could not be read or written. Causes that a caller can remedy have variants of their own.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Core(#[from] faltung_core::Error),
    /// The content does not follow its format.
    #[error("the file is truncated or damaged ({0})")]
    Damaged(String),
    /// The file or the request may be sound, but is not something that this crate does.
    #[error("{0}")]
    Unsupported(String),
    #[error("{}x{} pixels exceed the limit of {limit}", shape.height, shape.width)]
    TooManyPixels { shape: Shape, limit: u64 },
    #[error("{format} cannot hold {dtype} samples")]
    CannotHoldType { format: Format, dtype: DType },
    #[error("{format} cannot hold {color} pixels")]
    CannotHoldColor { format: Format, color: Color },
    #[error("{format} cannot hold these {count} pages")]
    CannotHoldPages { format: Format, count: usize },
    /// A kernel table is ragged, ambiguous or not made of numbers. Lines count from 1.
    #[error("line {line}: {cause}")]
    Table { line: usize, cause: String },
}

/// The result of any fallible call in this crate.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn damaged(cause: impl Display) -> Self {
        Self::Damaged(cause.to_string().trim().to_owned())
    }

    pub(crate) fn unsupported(cause: impl Display) -> Self {
        Self::Unsupported(cause.to_string())
    }
}
