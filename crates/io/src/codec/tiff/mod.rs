//! TIFF and BigTIFF. The `tiff` crate decompresses; it can neither interpret palettes and extra channels nor
//! write compressed strips one by one.

mod description;
mod directory;
mod pixels;
mod read;
mod tags;
mod write;

pub use directory::TiffField;
pub(super) use read::open;
pub(crate) use tags::{DESCRIPTION, GEOGRAPHY};
pub(super) use write::{pack, write};
