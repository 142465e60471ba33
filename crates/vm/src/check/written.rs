//! Which bytes of an allocation have been written.

use std::ops::Range;

use super::Touch;

#[derive(Default)]
pub enum Written {
    #[default]
    Nothing,
    /// One bit a byte.
    Some(Vec<u32>),
    Everything,
}

/// The bits of an access, which never straddles two words of the map because it is aligned.
#[inline(always)]
fn bits(touch: &Touch, lane: usize) -> (usize, u32) {
    let offset = touch.offsets[lane];
    (offset as usize / 32, u32::MAX >> (32 - touch.bytes) << (offset % 32))
}

impl Written {
    fn map(&mut self, storage_bytes: u32) -> Option<&mut [u32]> {
        if let Self::Nothing = self {
            *self = Self::Some(vec![0; storage_bytes.div_ceil(32) as usize]);
        }
        if let Self::Some(map) = self { Some(map) } else { None }
    }

    pub fn clear(&mut self) {
        if let Self::Some(map) = self {
            map.fill(0);
        }
    }

    pub fn add_range(&mut self, range: Range<u32>, storage_bytes: u32) {
        if range == (0..storage_bytes) {
            *self = Self::Everything;
        } else if let Some(map) = self.map(storage_bytes) {
            for word in range.start / 32..range.end.div_ceil(32) {
                let below = |end: u32| !u32::MAX.unbounded_shl(end.saturating_sub(32 * word));
                map[word as usize] |= below(range.end) & !below(range.start);
            }
        }
    }

    pub fn add(&mut self, touch: &Touch) {
        if let Some(map) = self.map(touch.storage_bytes) {
            touch.lanes.for_each(|lane| {
                let (word, bits) = bits(touch, lane);
                map[word] |= bits;
            });
        }
    }

    /// The first lane that touches an unwritten byte, and that byte's offset.
    pub fn find_missing(&mut self, touch: &Touch) -> Option<(usize, u32)> {
        let map = self.map(touch.storage_bytes)?;
        let missing = |lane| {
            let (word, bits) = bits(touch, lane);
            bits & !map[word]
        };
        let mut any = 0;
        touch.lanes.for_each(|lane| any |= missing(lane));
        let lane = (any != 0).then(|| touch.lanes.lanes().find(|&lane| missing(lane) != 0))??;
        Some((lane, touch.offsets[lane] / 32 * 32 + missing(lane).trailing_zeros()))
    }
}
