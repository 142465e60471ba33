//! Picture files, their metadata, and kernels from files or text.
//!
//! A [`Source`] is a file whose header has been read. It decodes to an upright [`Picture`], which a
//! [`Target`] writes atomically; both can also work in bands of rows. Errors give the cause and leave
//! naming the file to the caller.
//!
//! ```no_run
//! use faltung_io::{DEFAULT_MAX_PIXELS, Source, Target};
//! let target = Target::new("photo.png".as_ref())?;
//! let picture = Source::open("photo.jpg".as_ref(), DEFAULT_MAX_PIXELS)?.decode()?;
//! target.write(&picture)?;
//! # Ok::<(), faltung_io::Error>(())
//! ```

mod atomic;
mod codec;
mod color;
mod error;
mod exif;
mod format;
mod kernel;
mod kernel_text;
mod orientation;
mod picture;
mod sample;
mod source;
mod target;

pub use atomic::Destination;
pub use codec::Output;
pub use codec::fits::FitsHeader;
pub use codec::npy::read_npy_header;
pub use codec::tiff::TiffField;
pub use color::Color;
pub use error::{Error, Result};
pub use format::Format;
pub use kernel::read_kernel;
pub use kernel_text::parse_kernel;
pub use picture::{Header, Metadata, Page, Picture, Resolution, bytes, bytes_mut, full_scale};
pub use sample::Sample;
pub use source::{DEFAULT_MAX_PIXELS, Source, StoredJpeg};
pub use target::{Band, Encoder, JpegSettings, Target};
