//! The edges of every algorithm: rows of the input become lines in scratch, and lines of sums become rows of
//! the output. Whatever is not consecutive in memory is shuffled, or goes through a table of offsets.

mod intake;
mod joiner;
mod joint;
mod moves;
mod reader;
mod shuffle;
mod writer;

pub(crate) use self::joiner::{Joiner, Numbers};
pub(crate) use self::joint::Joint;
pub(crate) use self::moves::Moves;
pub(crate) use self::reader::{Loan, Reader, Spans};
pub(crate) use self::writer::{Parted, Writer};
