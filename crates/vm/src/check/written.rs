//! Which bytes of an allocation have been written.

use std::ops::{Range, RangeInclusive};

use super::Touch;
use crate::lanes::{LANES, WARP};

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

fn set(map: &mut [u32], bytes: Range<u32>) {
    if bytes.is_empty() {
        return;
    }
    let (head, tail) =
        (u32::MAX << (bytes.start % 32), u32::MAX >> (bytes.end.wrapping_neg() % 32));
    match &mut map[bytes.start as usize / 32..bytes.end.div_ceil(32) as usize] {
        [first, middle @ .., last] => {
            (*first, *last) = (*first | head, *last | tail);
            middle.fill(u32::MAX);
        }
        words => words[0] |= head & tail,
    }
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
            set(map, range);
        }
    }

    pub fn add(&mut self, touch: &Touch) {
        if let Some(map) = self.map(touch.storage_bytes) {
            let runs = touch.lanes.runs(touch.offsets, touch.bytes);
            for (warp, _) in runs.warps() {
                let first = touch.offsets[warp * WARP];
                set(map, first..first + WARP as u32 * touch.bytes);
            }
            (touch.lanes - runs).for_each(|lane| {
                let (word, bits) = bits(touch, lane);
                map[word] |= bits;
            });
        }
    }

    /// The first lane that touches an unwritten byte, and that byte's offset.
    pub fn find_missing(
        &mut self,
        touch: &Touch,
        extent: &RangeInclusive<u32>,
    ) -> Option<(usize, u32)> {
        let map = self.map(touch.storage_bytes)?;
        let around = &map[*extent.start() as usize / 32..=*extent.end() as usize / 32];
        if around.len() <= 4 * LANES
            && around.iter().fold(u32::MAX, |all, bits| all & bits) == u32::MAX
        {
            return None;
        }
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
