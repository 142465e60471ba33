//! Finds the outputs that read a NaN or an infinity through a non-zero tap, with one bit for each element.
//!
//! A tile's bits are one long string, so moving down and across is a single shift. The string is smeared over 1,
//! 2, 4, … pixels, and any run of taps is then two shifted copies of one of those.

use std::slice;
use std::sync::OnceLock;

use faltung_core::Kernel;

use super::lines::Lines;
use super::shape::Shape;
use super::team::{Shared, Team};
use crate::SimdLevel;
use crate::level::vectorized;

/// The words that one job settles.
const BAND: usize = 512;
/// How many runs go by between looks at whether a band has any clear bit left.
const RUNS_PER_LOOK: usize = 8;

/// Some of a kernel's taps.
#[derive(Debug, Default)]
struct Taps {
    /// For each power of two, where runs of that length start, as row and column. Together they cover the taps.
    runs: Vec<Vec<(u32, u32)>>,
    /// The rows that each run stands for: all of them if they are alike, or else one.
    height: usize,
}

impl Taps {
    fn new(kernel: &Kernel, chosen: fn(f64) -> bool) -> Self {
        let flags = || kernel.weights().map(chosen);
        let alike =
            flags().zip(flags().skip(kernel.columns())).all(|(above, below)| above == below);
        let height = if alike { kernel.rows() } else { 1 };
        let (mut runs, mut flags) = (Vec::<Vec<_>>::new(), flags());
        for row in 0..(kernel.rows() / height) as u32 {
            let mut start = 0;
            for (column, flag) in
                (0_u32..).zip(flags.by_ref().take(kernel.columns()).chain([false]))
            {
                if flag {
                    continue;
                }
                if let Some(power) = (column - start).checked_ilog2() {
                    runs.resize(runs.len().max(power as usize + 1), Vec::new());
                    let last = Some(column - (1 << power)).filter(|&last| last != start);
                    runs[power as usize]
                        .extend([start].into_iter().chain(last).map(|at| (row, at)));
                }
                start = column + 1;
            }
        }
        Self { runs, height }
    }
}

/// The strings of bits for a tile. Each has [`words`](Self::words) words.
#[derive(Debug, Clone, Copy)]
pub(super) struct Masks {
    /// The inputs that are +∞ or NaN, and those that are −∞ or NaN.
    pub inputs: [Shared; 2],
    /// The outputs that have a term of +∞ or NaN, and those that have one of −∞ or NaN.
    pub outputs: [Shared; 2],
    smeared: Shared,
    rows: usize,
    /// The words in a row.
    pitch: usize,
    channels: usize,
}

impl Masks {
    pub const STRINGS: usize = 5;

    pub fn new(shape: Shape, string: impl Fn(usize) -> Shared) -> Self {
        let [up, down, rising, falling, smeared] = std::array::from_fn(string);
        let Shape { rows, columns, channels, .. } = shape;
        let pitch = (columns * channels).div_ceil(64);
        Self { inputs: [up, down], outputs: [rising, falling], smeared, rows, pitch, channels }
    }

    /// Shifts reach up to a row and a word past the last row.
    pub const fn words(shape: Shape) -> usize {
        (shape.rows + 2) * (shape.columns * shape.channels).div_ceil(64)
    }

    /// A row of one of the strings.
    ///
    /// # Safety
    /// Nothing else uses it meanwhile.
    pub unsafe fn row<'a>(&self, string: Shared, row: usize) -> &'a mut [u64] {
        // SAFETY: the caller's promise.
        unsafe { words(string, row * self.pitch, self.pitch) }
    }
}

unsafe fn words<'a>(string: Shared, first: usize, len: usize) -> &'a mut [u64] {
    // SAFETY: the callers stay inside the string, and keep what they borrow apart.
    unsafe { slice::from_raw_parts_mut(string.0.cast::<u64>().add(first), len) }
}

/// The taps of a kernel by their signs. Most images never need them, so they are listed on first use.
#[derive(Debug)]
pub(super) struct Footprint {
    kernel: Kernel,
    non_zero: OnceLock<Taps>,
    signed: OnceLock<[Taps; 2]>,
}

impl Footprint {
    pub fn new(kernel: &Kernel) -> Self {
        Self { kernel: kernel.clone(), non_zero: OnceLock::new(), signed: OnceLock::new() }
    }

    /// Fills the outputs' bits, for the `lines` of the first `rows`, from the inputs'.
    ///
    /// # Safety
    /// The strings are the team's, and these outputs read nothing outside the tile.
    pub unsafe fn spread(&self, team: Team, masks: Masks, rows: usize, lines: Lines) {
        let (all, wanted) = (masks.rows * masks.pitch, rows * masks.pitch);
        // SAFETY: the caller's promise; each borrow ends before the string is used again.
        unsafe {
            // Bits past the wanted ones start out set, so that they do not keep a band from being full.
            for output in masks.outputs {
                for (word, bits) in (0..masks.pitch).cycle().zip(words(output, 0, wanted)) {
                    let clear = (lines.pixels * masks.channels).saturating_sub(64 * word).min(64);
                    *bits = u64::MAX.unbounded_shl(clear as u32);
                }
            }
            let ([up, down], [rising, falling]) = (masks.inputs, masks.outputs);
            if words(up, 0, all) == words(down, 0, all) {
                let taps = self.non_zero.get_or_init(|| Taps::new(&self.kernel, |tap| tap != 0.0));
                dilate(lines.level, team, masks, taps, up, rising, wanted);
                return words(falling, 0, wanted).copy_from_slice(words(rising, 0, wanted));
            }
            let [positive, negative] = self.signed.get_or_init(|| {
                [Taps::new(&self.kernel, |tap| tap > 0.0), Taps::new(&self.kernel, |tap| tap < 0.0)]
            });
            for (taps, from, to) in [
                (positive, up, rising),
                (positive, down, falling),
                (negative, up, falling),
                (negative, down, rising),
            ] {
                dilate(lines.level, team, masks, taps, from, to, wanted);
            }
        }
    }
}

/// Sets the bits among the first `wanted` words of `to` that read a bit of `from` through `taps`.
unsafe fn dilate(
    level: SimdLevel,
    team: Team,
    masks: Masks,
    taps: &Taps,
    from: Shared,
    to: Shared,
    wanted: usize,
) {
    let (row_bits, all) = (64 * masks.pitch, masks.rows * masks.pitch);
    // SAFETY: the promise of `spread`.
    let (from, smeared) =
        unsafe { (words(from, 0, all), words(masks.smeared, 0, all + 2 * masks.pitch)) };
    smeared[..all].copy_from_slice(from);
    smeared[all..].fill(0);
    let mut height = 1;
    while height < taps.height {
        let step = height.min(taps.height - height);
        smear(smeared, step * row_bits);
        height += step;
    }
    for (power, runs) in taps.runs.iter().enumerate() {
        if power > 0 {
            smear(smeared, masks.channels << (power - 1));
        }
        let (Some(first), Some(last), smeared) = (runs.first(), runs.last(), &*smeared) else {
            continue;
        };
        team.each(wanted.div_ceil(BAND), &|_, band| {
            let (start, len) = (band * BAND, BAND.min(wanted - band * BAND));
            let read = start + first.0 as usize * masks.pitch
                ..start + len + (last.0 as usize + 1) * masks.pitch;
            if smeared[read].iter().all(|&word| word == 0) {
                return;
            }
            // SAFETY: each job has its own band.
            let band = unsafe { words(to, start, len) };
            vectorized!(level, _ => for runs in runs.chunks(RUNS_PER_LOOK) {
                if band.iter().all(|&word| word == u64::MAX) {
                    break;
                }
                for &(row, column) in runs {
                    let shift = row as usize * row_bits + column as usize * masks.channels;
                    let from = &smeared[start + shift / 64..][..len + 1];
                    for (word, (&low, &high)) in band.iter_mut().zip(from.iter().zip(&from[1..])) {
                        *word |= straddling(low, high, shift);
                    }
                }
            });
        });
    }
}

/// The 64 bits that start `shift % 64` bits into `low`.
#[inline(always)]
const fn straddling(low: u64, high: u64, shift: usize) -> u64 {
    low >> (shift % 64) | high << 1 << (63 - shift % 64)
}

/// Sets each bit if the one `shift` further on is set.
fn smear(string: &mut [u64], shift: usize) {
    for word in 0..string.len() - shift / 64 - 1 {
        string[word] |= straddling(string[word + shift / 64], string[word + shift / 64 + 1], shift);
    }
}
