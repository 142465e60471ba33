//! FITS: a series of units, each a header of 80-character cards and then big-endian data.

mod cards;
mod read;
mod write;

pub use cards::FitsHeader;
pub(super) use read::open;
pub(super) use write::{pack, write};

use crate::Sample;
use crate::sample::Kind;

/// Headers and data are padded to a multiple of this.
const BLOCK: usize = 2880;

/// FITS has unsigned bytes and signed wider integers. The other kind is stored less this `BZERO`, which flips
/// the top bit.
fn zero_of(sample: Sample) -> i128 {
    match (sample.kind, sample.size) {
        (Kind::Signed, 1) => -128,
        (Kind::Unsigned, size @ 2..) => 1 << (8 * size - 1),
        _ => 0,
    }
}

/// Adds or removes [`zero_of`] in big-endian data.
fn flip_top_bits(sample: Sample, stored: &mut [u8]) {
    if zero_of(sample) != 0 {
        stored.iter_mut().step_by(sample.size).for_each(|byte| *byte ^= 0x80);
    }
}
