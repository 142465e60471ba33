//! The edges of every algorithm: rows of the input become lines in scratch, and lines of sums become rows of
//! the output. Whatever is not consecutive in memory goes through a table of offsets.

mod reader;
mod shuffle;
mod writer;

pub(crate) use self::reader::{Loan, Reader, Spans};
pub(crate) use self::writer::Writer;
