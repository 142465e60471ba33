//! The innermost part of a tile's convolution: the last stages across, the product with the spectrum, and the
//! first stages back. These butterflies join neighbours in a row, so a vector's worth of rows is transposed into a
//! small buffer, where each lane is a row. That also takes interleaved channels apart.

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;

use super::butterfly::{Complex, Pass, forward, unrolled};
use super::stages::Stage;
use super::{MAX_CHANNELS, Real};
use crate::SimdLevel;
use crate::level::vectorized;
use crate::scratch::LINE;
use crate::vector::{load, prefetch_bytes, store};

/// The radices of the stages that run here,
pub(super) const RADICES: [usize; 2] = [4, 4];
/// and their product, which is a whole number of vectors at any level.
pub(super) const POINTS: usize = 16;
/// The most elements of a row in the buffer.
const SEGMENT: usize = POINTS * MAX_CHANNELS;

/// How far ahead, in bytes, the spectrum is fetched.
const BINS_AHEAD: usize = 2048;

#[repr(align(64))]
struct Buffer(#[expect(dead_code)] [u8; 2 * SEGMENT * LINE]);

/// What to do between the transform and its inverse. The pointer is to these rows' part of the spectrum.
#[derive(Debug, Clone, Copy)]
pub(super) enum Middle {
    Multiply(*const u8),
    /// Store the conjugate, which turns a later product into a correlation, and go no further.
    Record(*mut u8),
}

/// As many complex rows as a vector has lanes.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub origin: *mut u8,
    pub offsets: &'a [usize],
    pub imaginary: usize,
    pub pixels: usize,
    pub channels: usize,
}

/// # Safety
/// The rows are this thread's to change, `stages` are the last two for their length, and the spectrum has a
/// complex vector for each pixel.
pub(super) unsafe fn run<T: Real>(
    level: SimdLevel,
    rows: Rows,
    stages: &[Stage<T>],
    middle: Middle,
) {
    // SAFETY: the caller's promise.
    vectorized!(level, simd => unsafe { run_at_level(simd, rows, stages, middle) });
}

#[inline(always)]
unsafe fn run_at_level<S: Simd, T: Real>(simd: S, rows: Rows, stages: &[Stage<T>], middle: Middle) {
    let vector = size_of::<T::Native<S>>();
    let pixel = 2 * vector * rows.channels;
    let mut buffer = MaybeUninit::<Buffer>::uninit();
    let buffer = buffer.as_mut_ptr().cast::<u8>();
    // Knowing the bound, the compiler would unroll every loop over a segment.
    let most = std::hint::black_box((MAX_CHANNELS / 2 / rows.channels).max(1) * POINTS);
    let mut first = 0;
    while first < rows.pixels {
        let pixels = most.min(rows.pixels - first);
        let outer = Pass {
            twiddles: stages[0].twiddles_from(first / POINTS),
            blocks: pixels / POINTS,
            width: 4 * pixel,
            leg: 4 * pixel,
            imaginary: vector,
        };
        let inner = Pass { leg: pixel, ..outer };
        let mut twiddles = stages[1].twiddles_from(first / 4);
        // SAFETY: the caller's promise; the buffer holds a segment, and is filled before it is read.
        unsafe {
            exchange::<S, T, true>(simd, rows, first, pixels, buffer);
            outer.blocks::<S, 4, false>(simd, buffer, 2);
            for block in 0..pixels / 4 {
                let bins = (first + 4 * block) * 2 * vector;
                for channel in 0..rows.channels {
                    let at = buffer.add(4 * block * pixel + channel * 2 * vector);
                    let mut points = forward::<S, T, 4>(simd, inner.load(simd, at), twiddles);
                    match middle {
                        Middle::Multiply(spectrum) => {
                            prefetch_bytes(spectrum.wrapping_add(bins + BINS_AHEAD), 8 * vector);
                            unrolled!(k < 4 => {
                                let bin = spectrum.add(bins + k * 2 * vector);
                                points[k] = points[k].times(Complex::load(simd, bin, vector));
                            });
                            inner.store_inverse(simd, points, twiddles, at);
                        }
                        Middle::Record(spectrum) => unrolled!(k < 4 => {
                            points[k].im = -points[k].im;
                            points[k].store(spectrum.add(bins + k * 2 * vector), vector);
                        }),
                    }
                }
                twiddles = twiddles.add(3);
            }
            if matches!(middle, Middle::Multiply(_)) {
                outer.blocks::<S, 4, true>(simd, buffer, 2);
                exchange::<S, T, false>(simd, rows, first, pixels, buffer);
            }
        }
        first += pixels;
    }
}

/// Transposes some pixels of the rows into the buffer, or back.
#[inline(always)]
unsafe fn exchange<S: Simd, T: Real, const INWARDS: bool>(
    simd: S,
    rows: Rows,
    first: usize,
    pixels: usize,
    buffer: *mut u8,
) {
    let (vector, lanes) = (size_of::<T::Native<S>>(), T::Native::<S>::LEN);
    let offsets = &rows.offsets[..lanes];
    let spaced: &[usize; 16] = &const {
        let (mut offsets, mut lane) = ([0; 16], 0);
        while lane < 16 {
            offsets[lane] = lane * 2 * size_of::<T::Native<S>>();
            lane += 1;
        }
        offsets
    };
    let start = rows.origin.wrapping_add(first * rows.channels * size_of::<T>());
    for square in 0..2 * pixels * rows.channels / lanes {
        let (column, part) = (square / 2, square % 2);
        let outside = (start.wrapping_add(column * vector + part * rows.imaginary), offsets);
        let inside = (buffer.wrapping_add((2 * column * lanes + part) * vector), &spaced[..lanes]);
        let (from, to) = if INWARDS { (outside, inside) } else { (inside, outside) };
        // SAFETY: the promise of `run`.
        unsafe { transpose::<S, T>(simd, from, to) };
    }
}

/// An address, and the offsets from it of a square's vectors.
type Square<'a> = (*mut u8, &'a [usize]);

#[inline(always)]
unsafe fn transpose<S: Simd, T: Real>(simd: S, from: Square, to: Square) {
    #[cfg(target_arch = "x86_64")]
    if const { size_of::<T::Native<S>>() == 32 } {
        // SAFETY: the caller's promise, and only AVX2 has vectors of this size.
        return unsafe { transpose_halves::<T>(from, to) };
    }
    let half = T::Native::<S>::LEN / 2;
    // Each round of perfect shuffles moves one bit of the row's index into the column's.
    let mut pairs = [[T::Native::<S>::splat(simd, T::default()); 8]; 2];
    unrolled!(k < T::Native::<S>::LEN / 2 => {
        // SAFETY: the caller's promise.
        unsafe {
            pairs[0][k] = load(simd, from.0.add(from.1[k]));
            pairs[1][k] = load(simd, from.0.add(from.1[half + k]));
        }
    });
    unrolled!(_round < T::Native::<S>::LEN.ilog2() as usize => { pairs = shuffled::<S, T>(pairs); });
    unrolled!(k < T::Native::<S>::LEN / 2 => {
        // SAFETY: the caller's promise.
        unsafe {
            store(pairs[0][k], to.0.add(to.1[k]));
            store(pairs[1][k], to.0.add(to.1[half + k]));
        }
    });
}

#[inline(always)]
fn shuffled<S: Simd, T: Real>(halves: [[T::Native<S>; 8]; 2]) -> [[T::Native<S>; 8]; 2] {
    let (mut next, half) = (halves, T::Native::<S>::LEN / 2);
    unrolled!(k < T::Native::<S>::LEN / 2 => {
        let (low, high) = halves[0][k].interleave(halves[1][k]);
        next[2 * k / half][2 * k % half] = low;
        next[(2 * k + 1) / half][(2 * k + 1) % half] = high;
    });
    next
}

/// AVX2 shuffles cheaply only within 128 bits, so the loads exchange the halves.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn transpose_halves<T>(from: Square, to: Square) {
    use std::arch::x86_64::*;
    let half = 16 / size_of::<T>();
    for side in 0..2 {
        // SAFETY: the promise of `transpose`.
        unsafe {
            let mut rows = [_mm256_setzero_ps(); 4];
            unrolled!(k < 16 / size_of::<T>() => {
                let from = (from.0.add(16 * side), from.1);
                let (low, high) = (from.0.add(from.1[k]), from.0.add(from.1[half + k]));
                rows[k] = _mm256_loadu2_m128(high.cast(), low.cast());
            });
            let [a, b, c, d] = rows;
            let [a, b, c, d] = match half {
                4 => [
                    _mm256_unpacklo_ps(a, b),
                    _mm256_unpacklo_ps(c, d),
                    _mm256_unpackhi_ps(a, b),
                    _mm256_unpackhi_ps(c, d),
                ],
                _ => [a, b, c, d],
            };
            let columns = [
                _mm256_shuffle_ps::<0x44>(a, b),
                _mm256_shuffle_ps::<0xee>(a, b),
                _mm256_shuffle_ps::<0x44>(c, d),
                _mm256_shuffle_ps::<0xee>(c, d),
            ];
            unrolled!(k < 16 / size_of::<T>() => {
                _mm256_storeu_ps(to.0.add(to.1[side * half + k]).cast(), columns[k]);
            });
        }
    }
}
