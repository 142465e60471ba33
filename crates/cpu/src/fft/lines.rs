//! What happens to a tile's rows before and after the transform. Channels do not mix in a transform, so each has
//! its own statistics and factors.

use fearless_simd::prelude::*;

use super::{MAX_CHANNELS, PerChannel, Real};
use crate::SimdLevel;
use crate::level::vectorized;
use crate::vector::{load, store};

/// The most lanes in a vector.
const LANES: usize = 16;

/// A number for each channel, repeated to match as many vectors as there are channels.
#[derive(Debug, Clone, Copy)]
pub(super) struct Pattern<T>([T; LANES * MAX_CHANNELS]);

impl<T: Real> Pattern<T> {
    pub fn new(channels: usize, value: impl Fn(usize) -> f64) -> Self {
        let mut pattern = [T::from_f64(value(0)); LANES * MAX_CHANNELS];
        for channel in 1..channels {
            let value = T::from_f64(value(channel));
            pattern[channel..].iter_mut().step_by(channels).for_each(|lane| *lane = value);
        }
        Self(pattern)
    }

    #[inline(always)]
    fn vector<S: Simd>(&self, simd: S, phase: usize) -> T::Native<S> {
        let lanes = T::Native::<S>::LEN;
        SimdBase::from_slice(simd, &self.0[phase * lanes..][..lanes])
    }
}

/// Statistics of some values.
#[derive(Debug, Clone, Copy)]
pub(super) struct Extent {
    pub low: f64,
    pub high: f64,
    /// The sum of the magnitudes.
    pub sum: f64,
}

impl Extent {
    pub const EMPTY: Self = Self { low: f64::INFINITY, high: f64::NEG_INFINITY, sum: 0.0 };

    #[inline]
    pub fn join(self, other: Self) -> Self {
        Self {
            low: if other.low < self.low { other.low } else { self.low },
            high: if other.high > self.high { other.high } else { self.high },
            sum: self.sum + other.sum,
        }
    }

    /// The largest magnitude.
    pub fn peak(self) -> f64 {
        self.high.max(-self.low).max(0.0)
    }
}

/// Reads magnitudes from `ceiling` up, and NaN, as zero, and multiplies the rest by `scale`.
#[derive(Debug)]
pub(super) struct Sieve<T> {
    pub ceiling: Pattern<T>,
    pub scale: Pattern<T>,
}

/// Takes a result back to the input's units: times `scale`, and then no lower than `floor`, and finite.
#[derive(Debug)]
pub(super) struct Restore<T> {
    pub scale: Pattern<T>,
    pub floor: Pattern<T>,
}

impl<T: Real> Restore<T> {
    /// For results that have been restored already.
    pub fn nothing() -> Self {
        Self { scale: Pattern::new(1, |_| 1.0), floor: Pattern::new(1, |_| -T::MAX.to_f64()) }
    }

    #[inline(always)]
    fn apply<S: Simd>(
        value: T::Native<S>,
        scale: T::Native<S>,
        floor: T::Native<S>,
    ) -> T::Native<S> {
        (value * scale).max(floor).min(T::MAX)
    }
}

/// The first pixels of rows. The loops run on to a whole number of vectors for each channel, which a tile's
/// rows have room for.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lines {
    pub level: SimdLevel,
    pub pixels: usize,
    pub channels: usize,
}

impl Lines {
    /// The offsets of the vectors whose lanes have the same channels as vector `phase`.
    #[inline(always)]
    fn offsets<S: Simd, T: Real>(self, _: S, phase: usize) -> impl Iterator<Item = usize> {
        (0..self.pixels.div_ceil(T::Native::<S>::LEN))
            .map(move |group| (group * self.channels + phase) * size_of::<T::Native<S>>())
    }

    /// The statistics of an even number of rows, once they have been through `sieve`.
    ///
    /// # Safety
    /// The rows are this thread's to change.
    pub unsafe fn scan<T: Real>(
        self,
        rows: &[*mut u8],
        sieve: Option<&Sieve<T>>,
    ) -> PerChannel<Extent> {
        // SAFETY: the caller's promise.
        vectorized!(self.level, simd => unsafe { self.scan_at_level(simd, rows, sieve) })
    }

    #[inline(always)]
    unsafe fn scan_at_level<S: Simd, T: Real>(
        self,
        simd: S,
        rows: &[*mut u8],
        sieve: Option<&Sieve<T>>,
    ) -> PerChannel<Extent> {
        let zero = T::Native::<S>::splat(simd, T::default());
        let (mut extents, mut channel) = ([Extent::EMPTY; MAX_CHANNELS], 0);
        for phase in 0..self.channels {
            let (mut low, mut high, mut sum) = (zero + T::MAX, zero - T::MAX, zero);
            let (ceiling, scale) = match sieve {
                Some(Sieve { ceiling, scale }) => {
                    (ceiling.vector(simd, phase), scale.vector(simd, phase))
                }
                None => (zero, zero),
            };
            for &[first, second] in rows.as_chunks().0 {
                for x in self.offsets::<S, T>(simd, phase) {
                    // SAFETY: the promise of `scan`.
                    unsafe {
                        let mut a: T::Native<S> = load(simd, first.add(x));
                        let mut b: T::Native<S> = load(simd, second.add(x));
                        if sieve.is_some() {
                            a = a.abs().simd_lt(ceiling).select(a, zero) * scale;
                            b = b.abs().simd_lt(ceiling).select(b, zero) * scale;
                            store(a, first.add(x));
                            store(b, second.add(x));
                        }
                        (low, high) = (low.min(a.min(b)), high.max(a.max(b)));
                        sum += a.abs() + b.abs();
                    }
                }
            }
            if self.channels == 1 {
                let [low, high, sum] =
                    [low.reduce_min(), high.reduce_max(), sum.reduce_sum()].map(T::to_f64);
                extents[0] = Extent { low, high, sum };
                break;
            }
            for lane in 0..T::Native::<S>::LEN {
                let (low, high, sum) =
                    (low[lane].to_f64(), high[lane].to_f64(), sum[lane].to_f64());
                extents[channel] = extents[channel].join(Extent { low, high, sum });
                channel = if channel + 1 == self.channels { 0 } else { channel + 1 };
            }
        }
        extents
    }

    /// Sets a bit of `up` for each +∞ or NaN of a row, and one of `down` for each −∞ or NaN.
    ///
    /// # Safety
    /// The row is readable.
    pub unsafe fn mark<T: Real>(self, row: *const u8, up: &mut [u64], down: &mut [u64]) {
        #[inline(always)]
        unsafe fn word<S: Simd, T: Real>(simd: S, from: *const u8, len: usize) -> (u64, u64) {
            let (lanes, mut up, mut down) = (T::Native::<S>::LEN, 0, 0);
            for index in 0..len.div_ceil(lanes) {
                // SAFETY: the promise of `mark`.
                let value: T::Native<S> =
                    unsafe { load(simd, from.add(index * lanes * size_of::<T>())) };
                up |= (!value.simd_le(T::MAX)).to_bitmask() << (index * lanes);
                down |= (!value.simd_ge(-T::MAX)).to_bitmask() << (index * lanes);
            }
            (up, down)
        }
        let len = self.pixels * self.channels;
        vectorized!(self.level, simd => for (index, (up, down)) in up.iter_mut().zip(down).enumerate() {
            let (from, left) = (row.wrapping_add(64 * index * size_of::<T>()), len.saturating_sub(64 * index));
            // SAFETY: the caller's promise.
            (*up, *down) = unsafe { word::<_, T>(simd, from, left.min(64)) };
        });
    }

    /// Makes an element +∞ where only `up` has its bit set, −∞ where only `down` has, and NaN where both have.
    ///
    /// # Safety
    /// The row is this thread's to change.
    pub unsafe fn spoil<T: Real>(self, row: *mut u8, up: &[u64], down: &[u64]) {
        #[inline(always)]
        unsafe fn word<S: Simd, T: Real>(simd: S, to: *mut u8, len: usize, up: u64, down: u64) {
            let lanes = T::Native::<S>::LEN;
            let infinity = T::Native::<S>::splat(simd, T::from_f64(f64::INFINITY));
            let nan = T::Native::<S>::splat(simd, T::from_f64(f64::NAN));
            for index in 0..len.div_ceil(lanes) {
                let up =
                    <T::Native<S> as SimdBase<S>>::Mask::from_bitmask(simd, up >> (index * lanes));
                let down = <T::Native<S> as SimdBase<S>>::Mask::from_bitmask(
                    simd,
                    down >> (index * lanes),
                );
                // SAFETY: the promise of `spoil`.
                unsafe {
                    let to = to.add(index * lanes * size_of::<T>());
                    store(
                        up.select(
                            down.select(nan, infinity),
                            down.select(-infinity, load(simd, to)),
                        ),
                        to,
                    );
                }
            }
        }
        let len = self.pixels * self.channels;
        vectorized!(self.level, simd => for index in 0..len.div_ceil(64) {
            if up[index] | down[index] != 0 {
                let (to, left) = (row.wrapping_add(64 * index * size_of::<T>()), len - 64 * index);
                // SAFETY: the caller's promise.
                unsafe { word::<_, T>(simd, to, left.min(64), up[index], down[index]) };
            }
        });
    }

    /// Replaces what is `kept` of a row by its new result wherever the two are within `tolerance`, and lowers
    /// `least` to the magnitudes that are then kept.
    ///
    /// # Safety
    /// `row` is readable, and `kept` is this thread's to change.
    pub unsafe fn merge<T: Real>(
        self,
        (row, kept): (*const u8, *mut u8),
        restore: &Restore<T>,
        tolerance: &Pattern<T>,
        least: &mut Pattern<T>,
    ) {
        vectorized!(self.level, simd => for phase in 0..self.channels {
            let (scale, floor) = (restore.scale.vector(simd, phase), restore.floor.vector(simd, phase));
            let (tolerance, mut lowest) = (tolerance.vector(simd, phase), least.vector(simd, phase));
            for x in self.offsets::<_, T>(simd, phase) {
                // SAFETY: the caller's promise.
                unsafe {
                    let new = Restore::<T>::apply(load(simd, row.add(x)), scale, floor);
                    let old = load(simd, kept.add(x));
                    let merged = distance(new, old).simd_gt(tolerance).select(old, new);
                    store(merged, kept.add(x));
                    lowest = lowest.min(merged.abs());
                }
            }
            let lanes = lowest.as_slice().len();
            lowest.store_slice(&mut least.0[phase * lanes..][..lanes]);
        });
    }

    /// Restores a row in place, multiplies it by `gain`, and rounds it to whole numbers if they are to be `exact`.
    ///
    /// # Safety
    /// The row is this thread's to change.
    pub unsafe fn finish<T: Real>(self, row: *mut u8, restore: &Restore<T>, gain: T, exact: bool) {
        let rounder = if exact { T::ROUNDER } else { T::default() };
        vectorized!(self.level, simd => for phase in 0..self.channels {
            let (scale, floor) = (restore.scale.vector(simd, phase), restore.floor.vector(simd, phase));
            for x in self.offsets::<_, T>(simd, phase) {
                // SAFETY: the caller's promise.
                unsafe {
                    let value = Restore::<T>::apply(load(simd, row.add(x)), scale, floor);
                    store(value.mul_add(gain, rounder) - rounder, row.add(x));
                }
            }
        });
    }

    /// The least of each channel's lanes, as far as [`merge`](Self::merge) uses them.
    pub fn least<T: Real>(self, lanes: &Pattern<T>) -> PerChannel<f64> {
        let mut least = [f64::INFINITY; MAX_CHANNELS];
        for pixel in lanes.0.chunks(self.channels).take(self.level.bytes() / size_of::<T>()) {
            least.iter_mut().zip(pixel).for_each(|(least, lane)| *least = least.min(lane.to_f64()));
        }
        least
    }
}

#[inline(always)]
fn distance<S: Simd, V: SimdBase<S>>(a: V, b: V) -> V {
    (a - b).abs()
}
