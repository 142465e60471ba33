//! Copies, conversions and transpositions between tensors and scratch.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::slice;

use faltung_core::{Real, bf16, f16};
use fearless_simd::prelude::*;
use half::slice::HalfFloatSliceExt;

use crate::SimdLevel;
use crate::level::vectorized;
use crate::vector::{load, overlapping, store};

/// The most `f32` values in a vector.
pub(super) const MAX_LANES: usize = 16;

/// An address of values of a type.
#[derive(Debug, Clone, Copy)]
pub(super) struct Values {
    address: *mut u8,
    pub real: Real,
}

// SAFETY: it is only an address; whoever writes through it shows that the jobs' parts are apart.
unsafe impl Sync for Values {}

impl Values {
    pub const fn new(address: *mut u8, real: Real) -> Self {
        Self { address, real }
    }

    pub const fn wide(address: *mut f32) -> Self {
        Self::new(address.cast(), Real::F32)
    }

    #[inline(always)]
    pub const fn at(self, index: usize) -> Self {
        Self { address: self.address.wrapping_add(index * self.real.size()), ..self }
    }

    pub const fn as_f32(self) -> *mut f32 {
        self.address.cast()
    }
}

/// A loop of a move: how often it runs, and how many values the source and the destination advance.
#[derive(Debug, Clone, Copy)]
pub(super) struct Repeat {
    pub count: usize,
    pub from: usize,
    pub to: usize,
}

impl Repeat {
    pub const ONCE: Self = Self::new(1, 0, 0);

    pub const fn new(count: usize, from: usize, to: usize) -> Self {
        Self { count, from, to }
    }
}

/// The first `count` lanes, and zeros.
///
/// # Safety
/// So many values, at most a vector's, are readable.
#[inline(always)]
pub(super) unsafe fn load_first<S: Simd>(simd: S, from: *const f32, count: usize) -> S::f32s {
    // SAFETY: the caller's promise; only AVX-512 has 16 lanes.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if S::f32s::LEN == 16 {
            return std::mem::transmute_copy(&_mm512_maskz_loadu_ps(
                ((1_u32 << count) - 1) as u16,
                from,
            ));
        }
        if count == S::f32s::LEN {
            return load(simd, from.cast());
        }
        S::f32s::from_fn(simd, |lane| if lane < count { from.add(lane).read() } else { 0.0 })
    }
}

/// # Safety
/// `count` values, at most a vector's, are writable.
#[inline(always)]
pub(super) unsafe fn store_first<S: Simd>(vector: S::f32s, to: *mut f32, count: usize) {
    // SAFETY: the caller's promise; only AVX-512 has 16 lanes.
    unsafe {
        if count == S::f32s::LEN {
            return store::<S, _>(vector, to.cast());
        }
        #[cfg(target_arch = "x86_64")]
        if S::f32s::LEN == 16 {
            return _mm512_mask_storeu_ps(
                to,
                ((1_u32 << count) - 1) as u16,
                std::mem::transmute_copy(&vector),
            );
        }
        vector.as_slice().as_ptr().copy_to_nonoverlapping(to, count);
    }
}

/// Evaluates `$body` for each vector of a run of values, with its start and its number of lanes.
macro_rules! for_vectors {
    ($simd:ident, $at:ident, $count:ident in $len:expr => $body:block) => {
        let (len, lanes) = ($len, $simd::f32s::LEN);
        let mut $at = 0;
        while $at < len {
            let $count = lanes.min(len - $at);
            $body
            $at += lanes;
        }
    };
}
pub(super) use for_vectors;

/// # Safety
/// `len` values are readable and writable, and apart. One side is `f32`.
#[inline(always)]
unsafe fn copy_run<S: Simd>(simd: S, from: Values, to: Values, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if from.real != to.real {
            return convert(from, to, len);
        }
        let (from, to) = (from.as_f32(), to.as_f32());
        if len < S::f32s::LEN {
            return store_first::<S>(load_first(simd, from, len), to, len);
        }
        for at in overlapping(len, S::f32s::LEN) {
            store(load::<S, S::f32s>(simd, from.add(at).cast()), to.add(at).cast());
        }
    }
}

/// # Safety
/// As for [`copy_run`], and the other side is not `f32`.
#[inline(never)]
unsafe fn convert(from: Values, to: Values, len: usize) {
    macro_rules! slices {
        ($from:ty, $to:ty) => {
            // SAFETY: the caller's promise.
            unsafe {
                (
                    slice::from_raw_parts(from.address.cast::<$from>(), len),
                    slice::from_raw_parts_mut(to.address.cast::<$to>(), len),
                )
            }
        };
    }
    match (from.real, to.real) {
        (Real::F16, _) => {
            let (from, to) = slices!(f16, f32);
            from.convert_to_f32_slice(to);
        }
        (Real::Bf16, _) => {
            let (from, to) = slices!(bf16, f32);
            from.convert_to_f32_slice(to);
        }
        (_, Real::F16) => {
            let (from, to) = slices!(f32, f16);
            to.convert_from_f32_slice(from);
        }
        _ => {
            let (from, to) = slices!(f32, bf16);
            to.convert_from_f32_slice(from);
        }
    }
}

/// Copies runs of `len` values, in two nested loops.
///
/// # Safety
/// As for [`copy_run`], for every run.
pub(super) unsafe fn copy(
    level: SimdLevel,
    from: Values,
    to: Values,
    len: usize,
    [outer, inner]: [Repeat; 2],
) {
    let joined = inner.from == len && inner.to == len;
    let (len, inner) = if joined { (len * inner.count, Repeat::ONCE) } else { (len, inner) };
    vectorized!(level, simd => for i in 0..outer.count {
        for j in 0..inner.count {
            let (from, to) = (from.at(i * outer.from + j * inner.from), to.at(i * outer.to + j * inner.to));
            // SAFETY: the caller's promise.
            unsafe { copy_run(simd, from, to, len) };
        }
    });
}

/// Clears runs of `len` values, in two nested loops.
///
/// # Safety
/// Every run is writable.
pub(super) unsafe fn clear(
    level: SimdLevel,
    to: *mut f32,
    len: usize,
    [outer, inner]: [Repeat; 2],
) {
    #[inline(always)]
    unsafe fn clear_run<S: Simd>(simd: S, to: *mut f32, len: usize) {
        for_vectors!(S, at, count in len => {
            // SAFETY: the caller's promise.
            unsafe { store_first::<S>(S::f32s::splat(simd, 0.0), to.add(at), count) };
        });
    }
    vectorized!(level, simd => for i in 0..outer.count {
        for j in 0..inner.count {
            // SAFETY: the caller's promise.
            unsafe { clear_run(simd, to.add(i * outer.to + j * inner.to), len) };
        }
    });
}

/// Equally long runs of values, `pitch` apart.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lines {
    pub start: Values,
    pub count: usize,
    pub pitch: usize,
}

/// Makes value `j` of source line `i` value `i` of destination line `j`, and repeats that further on.
///
/// # Safety
/// As for [`copy_run`], for every line.
pub(super) unsafe fn transpose(level: SimdLevel, from: Lines, to: Lines, repeat: Repeat) {
    // SAFETY: the caller's promise.
    vectorized!(level, simd => unsafe { transpose_lines(simd, from, to, repeat) });
}

#[inline(always)]
unsafe fn transpose_lines<S: Simd>(simd: S, from: Lines, to: Lines, repeat: Repeat) {
    let lanes = S::f32s::LEN;
    let (tall, wide) = (from.count.min(lanes), to.count.min(lanes));
    // A square that is cut short, or not of f32, passes through here.
    let mut spare = [S::f32s::splat(simd, 0.0); MAX_LANES];
    let spare = Values::wide(spare.as_mut_ptr().cast());
    let reads_directly = from.start.real == Real::F32 && wide == lanes;
    let writes_directly = to.start.real == Real::F32 && tall == lanes && wide == lanes;
    // The far-apart lines are a tensor's planes, and few of them are walked at a time.
    let planes_first = from.pitch > to.pitch;
    let sides = if planes_first {
        [(from.count, tall), (to.count, wide)]
    } else {
        [(to.count, wide), (from.count, tall)]
    };
    for plane in overlapping(sides[0].0, sides[0].1) {
        for round in 0..repeat.count {
            for pixel in overlapping(sides[1].0, sides[1].1) {
                let (i, j) = if planes_first { (plane, pixel) } else { (pixel, plane) };
                let source = from.start.at(round * repeat.from + i * from.pitch + j);
                let target = to.start.at(round * repeat.to + j * to.pitch + i);
                // SAFETY: the square lies within the lines, and `spare` holds a whole one.
                unsafe {
                    let mut read = (source.as_f32(), from.pitch);
                    if !reads_directly || tall < lanes {
                        for line in 0..tall {
                            copy_run(
                                simd,
                                source.at(line * from.pitch),
                                spare.at(line * lanes),
                                wide,
                            );
                        }
                        read = (spare.as_f32(), lanes);
                    }
                    let write = if writes_directly {
                        (target.as_f32(), to.pitch)
                    } else {
                        (spare.as_f32(), lanes)
                    };
                    transpose_square(simd, read, write);
                    for line in 0..if writes_directly { 0 } else { wide } {
                        copy_run(simd, spare.at(line * lanes), target.at(line * to.pitch), tall);
                    }
                }
            }
        }
    }
}

/// Transposes as many vectors as one has lanes, which may be in place.
#[inline(always)]
unsafe fn transpose_square<S: Simd>(simd: S, from: (*mut f32, usize), to: (*mut f32, usize)) {
    let (lanes, half) = (S::f32s::LEN, S::f32s::LEN / 2);
    let mut lines = [S::f32s::splat(simd, 0.0); MAX_LANES];
    let mut address = from.0.cast::<u8>().cast_const();
    for line in &mut lines[..lanes] {
        // SAFETY: the caller's promise.
        *line = unsafe { load(simd, address) };
        address = crate::vector::opaque(address.wrapping_add(4 * from.1));
    }
    // Each round of perfect shuffles moves one bit of the line's index into the lane's.
    macro_rules! rounds {
        ($($least:literal)+) => {$(if lanes >= $least {
            let before = lines;
            for k in 0..half {
                (lines[2 * k], lines[2 * k + 1]) = before[k].interleave(before[half + k]);
            }
        })+};
    }
    rounds!(2 4 8 16);
    let mut address = to.0.cast::<u8>();
    for &line in &lines[..lanes] {
        // SAFETY: the caller's promise.
        unsafe { store(line, address) };
        address = crate::vector::opaque(address.wrapping_add(4 * to.1)).cast_mut();
    }
}
