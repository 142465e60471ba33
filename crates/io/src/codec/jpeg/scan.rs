//! Encoding the pixels of a baseline scan. In the `jpeg-encoder` crate this took longer than decoding and a
//! wide blur together.

use fearless_simd::{Level, Simd, dispatch};

use super::tables::{Codes, Component};
use super::transform::{Blocks, LANES, SPAN, Tile, factors, separate};
use crate::Header;

/// One restart interval. With `is_subsampled`, the components after the first have half the resolution.
pub fn encode(
    samples: &[u8],
    header: Header,
    components: &[Component],
    is_subsampled: bool,
) -> Vec<u8> {
    let side = if is_subsampled { 2 } else { 1 };
    let mut area = Box::new(Area {
        samples,
        header,
        side,
        factors: components.iter().map(|component| factors(&component.steps)).collect(),
        tiles: [Tile::ZERO; 4],
        shrunk: [Tile::ZERO; 2],
        blocks: [Blocks::ZERO; 6],
    });
    let (level, mut bits, mut levels) = (Level::new(), Bits::default(), [0; 4]);
    for top in (0..header.height).step_by(8 * side) {
        for left in (0..header.width).step_by(SPAN * side) {
            dispatch!(level, simd => area.transform(simd, top, left));
            let (first, others) = area.blocks.split_at(side * side);
            for unit in 0..(header.width - left).div_ceil(8 * side).min(LANES) {
                for y in 0..side {
                    for x in unit * side..(unit + 1) * side {
                        bits.block(
                            &first[y * side + x / LANES],
                            x % LANES,
                            &components[0],
                            &mut levels[0],
                        );
                    }
                }
                for ((blocks, component), level) in
                    others.iter().zip(&components[1..]).zip(&mut levels[1..])
                {
                    bits.block(blocks, unit, component, level);
                }
            }
        }
    }
    bits.finish()
}

/// Room for [`LANES`] coding units.
struct Area<'a> {
    samples: &'a [u8],
    header: Header,
    /// The first component's blocks along a unit's side.
    side: usize,
    factors: Vec<[f32; 64]>,
    tiles: [Tile; 4],
    shrunk: [Tile; 2],
    /// Those of the first component, row by row, and then one for each other.
    blocks: [Blocks; 6],
}

impl Area<'_> {
    #[inline(always)]
    fn transform<S: Simd>(&mut self, simd: S, top: usize, left: usize) {
        let parts = self.side * self.side;
        for index in 0..parts + self.factors.len() - 1 {
            if index < parts {
                self.load(top + index / 2 * 8, left + index % 2 * SPAN);
            }
            if index < parts && parts > 1 {
                for (shrunk, tile) in self.shrunk.iter_mut().zip(&self.tiles[1..]) {
                    shrunk.shrink_from(simd, tile, index);
                }
            }
            let component = (index + 1).saturating_sub(parts);
            let is_shrunk = component > 0 && parts > 1;
            let tile = if is_shrunk {
                &mut self.shrunk[component - 1]
            } else {
                &mut self.tiles[component]
            };
            tile.transform(simd, &self.factors[component], &mut self.blocks[index]);
        }
    }

    /// Beyond the picture, its last row and column repeat.
    #[inline(always)]
    fn load(&mut self, top: usize, left: usize) {
        let Header { height, width, color, .. } = self.header;
        let (channels, mut padded) = (color.channels(), [0; 4 * SPAN]);
        for row in 0..8 {
            let line =
                &self.samples[(top + row).min(height - 1) * width * channels..][..width * channels];
            let mut pixels = &line[left.min(width - 1) * channels..];
            if pixels.len() < SPAN * channels {
                padded[..pixels.len()].copy_from_slice(pixels);
                (pixels.len()..SPAN * channels).for_each(|at| padded[at] = padded[at - channels]);
                pixels = &padded;
            }
            separate(pixels, color, row, &mut self.tiles);
        }
    }
}

#[derive(Default)]
struct Bits {
    bytes: Vec<u8>,
    /// The low `len` bits are yet to be stored.
    pending: u64,
    len: u32,
}

impl Bits {
    const END_OF_BLOCK: usize = 0;
    const SIXTEEN_ZEROS: usize = 0xF0;

    /// `level` is the first coefficient of the component's previous block.
    #[inline(always)]
    fn block(&mut self, blocks: &Blocks, lane: usize, component: &Component, level: &mut i32) {
        let first = blocks.coefficients[0][lane];
        self.number(&component.dc, 0, first - std::mem::replace(level, first));
        let mut used =
            (u64::from(blocks.used[1][lane]) << 32 | u64::from(blocks.used[0][lane])) & !1;
        let mut next = 1;
        while used != 0 {
            let place = used.trailing_zeros();
            for _ in 0..(place - next) / 16 {
                self.put(component.ac[Self::SIXTEEN_ZEROS]);
            }
            self.number(
                &component.ac,
                (place - next) % 16,
                blocks.coefficients[place as usize][lane],
            );
            (used, next) = (used & (used - 1), place + 1);
        }
        if next < 64 {
            self.put(component.ac[Self::END_OF_BLOCK]);
        }
    }

    /// The code for the zeros before a value and for its size, and then its bits, less 1 if it is negative.
    #[inline(always)]
    fn number(&mut self, codes: &Codes, zeros: u32, value: i32) {
        let size = (value.unsigned_abs() << 1 | 1).ilog2();
        let (code, len) = codes[(zeros << 4 | size) as usize % 256];
        self.put((code << size | (value + (value >> 31)) as u32 & ((1 << size) - 1), len + size));
    }

    #[inline(always)]
    fn put(&mut self, (bits, len): (u32, u32)) {
        self.pending = self.pending << len | u64::from(bits);
        self.len += len;
        if self.len >= 32 {
            self.len -= 32;
            self.bytes.extend_from_slice(&((self.pending >> self.len) as u32).to_be_bytes());
        }
    }

    /// Fills the last byte with ones, and follows each 0xFF with the zero that tells it from a marker.
    fn finish(mut self) -> Vec<u8> {
        let len = self.bytes.len() + self.len.div_ceil(8) as usize;
        self.put((u32::MAX, 32));
        let mut stuffed = Vec::with_capacity(len + len / 64);
        for part in self.bytes[..len].split_inclusive(|&byte| byte == 0xFF) {
            stuffed.extend_from_slice(part);
            stuffed.extend(part.ends_with(&[0xFF]).then_some(0));
        }
        stuffed
    }
}
