//! Vector operations that `fearless_simd` lacks: one instruction on x86, and a portable equivalent elsewhere.

#[cfg(target_arch = "x86_64")]
use std::arch::{asm, x86_64::*};

use fearless_simd::prelude::*;

use crate::scratch::LINE;

/// The vectors across a block of an inner loop.
pub(crate) const VECTORS: usize = 4;
/// Of unaligned 256-bit loads every other one spans two cache lines. The rest can issue in pairs only if
/// they are next to each other.
pub(crate) const LOAD_ORDER: [usize; VECTORS] = [0, 2, 1, 3];

/// # Safety
/// A whole vector is readable at `from`, which is aligned for its elements.
#[inline(always)]
pub(crate) unsafe fn load<S: Simd, V: SimdBase<S>>(simd: S, from: *const u8) -> V {
    // SAFETY: the caller's promise.
    V::load_array(simd, unsafe { from.cast::<V::Array>().read() })
}

/// Loads at least the bytes whose bits are set in `wanted`.
///
/// # Safety
/// They are readable at `from`, and so is the whole vector unless the level [masks](crate::SimdLevel::masks).
#[inline(always)]
pub(crate) unsafe fn load_some<S: Simd, V: SimdBase<S, Element = u8>>(
    simd: S,
    from: *const u8,
    wanted: u64,
) -> V {
    // SAFETY: the caller's promise; the width of the level's vectors tells which level it is.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        match (S::u8s::LEN, V::LEN) {
            (64, 64) => {
                return std::mem::transmute_copy(&_mm512_maskz_loadu_epi8(wanted, from.cast()));
            }
            (64, 32) => {
                return std::mem::transmute_copy(&_mm256_maskz_loadu_epi8(
                    wanted as u32,
                    from.cast(),
                ));
            }
            (64, 16) => {
                return std::mem::transmute_copy(&_mm_maskz_loadu_epi8(wanted as u16, from.cast()));
            }
            _ => {}
        }
        let _ = wanted;
        load(simd, from)
    }
}

/// # Safety
/// A whole vector is writable at `to`, which is aligned for its elements.
#[inline(always)]
pub(crate) unsafe fn store<S: Simd, V: SimdBase<S>>(vector: V, to: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe { to.cast::<V::Array>().write(vector.to_array()) }
}

/// Stores the bytes of `vector` that are not `kept`.
///
/// # Safety
/// A whole vector at `to` is this thread's own.
#[inline(always)]
pub(crate) unsafe fn store_some<S: Simd, V: SimdBase<S, Element = u8>>(
    vector: V,
    kept: V::Mask,
    to: *mut u8,
) {
    // SAFETY: the caller's promise; the width of the level's vectors tells which level it is.
    unsafe {
        // Loading what is kept would wait for any store that overlaps it.
        #[cfg(target_arch = "x86_64")]
        match (S::u8s::LEN, V::LEN, !kept.to_bitmask()) {
            (64, 64, stored) => {
                return _mm512_mask_storeu_epi8(
                    to.cast(),
                    stored,
                    std::mem::transmute_copy(&vector),
                );
            }
            (64, 16, stored) => {
                return _mm_mask_storeu_epi8(
                    to.cast(),
                    stored as u16,
                    std::mem::transmute_copy(&vector),
                );
            }
            _ => {}
        }
        store(kept.select(load::<S, V>(vector.token(), to), vector), to);
    }
}

/// Stores only the first so many `bytes` of `vector`. A store that is no wider than their constant `most` spans fewer
/// cache lines.
///
/// # Safety
/// They are writable at `to`.
#[inline(always)]
pub(crate) unsafe fn store_first<S: Simd>(vector: S::u8s, [bytes, most]: [usize; 2], to: *mut u8) {
    debug_assert!(bytes <= most);
    // SAFETY: the caller's promise; the width of the level's vectors tells which level it is.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if S::u8s::LEN == 64 {
            let (vector, mask, to) =
                (std::mem::transmute_copy(&vector), u64::MAX >> (64 - bytes), to.cast());
            return match most {
                ..=16 => _mm_mask_storeu_epi8(to, mask as u16, _mm512_castsi512_si128(vector)),
                17..=32 => _mm256_mask_storeu_epi8(to, mask as u32, _mm512_castsi512_si256(vector)),
                _ => _mm512_mask_storeu_epi8(to, mask, vector),
            };
        }
        to.copy_from_nonoverlapping(vector.as_slice().as_ptr(), bytes);
    }
}

/// The starts of blocks of `width` that cover `0..len`, which is at least one block. The last overlaps the
/// one before it, which is far faster than a scalar tail.
#[inline(always)]
pub(crate) fn overlapping(len: usize, width: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(width)).map(move |block| (block * width).min(len - width))
}

/// Defines functions by their intrinsics for 128, 256 and 512 bits, and by a body for other processors,
/// whose vectors all have 128 bits.
macro_rules! operations {
    ($(
        $(#[$doc:meta])*
        $visibility:vis fn $name:ident($($argument:ident: $type:ident),+) -> $result:ident
            = $sse2:ident | $avx2:ident | $avx512:ident | $portable:block
    )+) => {$(
        $(#[$doc])*
        #[inline(always)]
        $visibility fn $name<S: Simd>($($argument: S::$type),+) -> S::$result {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a vector proves that its level is there, the width tells which level that is, and
            // vectors of one width are plain bits.
            unsafe {
                use std::mem::transmute_copy as bits;
                match S::u8s::LEN {
                    64 => bits(&$avx512($(bits(&$argument)),+)),
                    32 => bits(&$avx2($(bits(&$argument)),+)),
                    _ => bits(&$sse2($(bits(&$argument)),+)),
                }
            }
            #[cfg(not(target_arch = "x86_64"))]
            $portable
        }
    )+};
}

/// Defines the two operations that need assembly, for one width of x86 vectors.
macro_rules! assembly {
    ($($mul_high:ident, $pin:ident: $type:ident in $class:ident, $feature:literal, $text:literal, $first:ident;)+) => {$(
        // The intrinsic is a wide multiplication to LLVM, which does not put it together again once it has
        // hoisted a weight out of a loop.
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = $feature)]
        #[inline]
        fn $mul_high(a: $type, b: $type) -> $type {
            let product;
            // SAFETY: the instructions are the feature's and touch only these registers.
            unsafe {
                asm!($text, $first($class) product, in($class) a, in($class) b, options(pure, nomem, nostack, preserves_flags));
            }
            product
        }

        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = $feature)]
        #[inline]
        fn $pin(mut value: $type) -> $type {
            // SAFETY: there is no instruction.
            unsafe { asm!("/* {0} */", inout($class) value, options(nomem, nostack, preserves_flags)) };
            value
        }
    )+};
}

assembly! {
    mul_high_128, pin_128: __m128i in xmm_reg, "sse2", "movdqa {0}, {1}; pmulhuw {0}, {2}", out;
    mul_high_256, pin_256: __m256i in ymm_reg, "avx2", "vpmulhuw {0}, {1}, {2}", lateout;
    mul_high_512, pin_512: __m512i in zmm_reg, "avx512bw", "vpmulhuw {0}, {1}, {2}", lateout;
}

/// `bitcast` between vectors that are not known to be of one size until they are compiled.
#[inline(always)]
pub(crate) fn recast<S: Simd, V: SimdBase<S>, W: SimdBase<S>>(vector: V) -> W {
    const { assert!(size_of::<V>() == size_of::<W>()) };
    // SAFETY: vectors are plain bits, with a token of no size.
    unsafe { std::mem::transmute_copy(&vector) }
}

/// Hides where an address comes from, so that the compiler reaches its neighbours from it, and does not
/// keep, advance and spill each of them.
#[inline(always)]
pub(crate) fn opaque(mut address: *const u8) -> *const u8 {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    #[expect(clippy::pointers_in_nomem_asm_block, reason = "it is not dereferenced")]
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags));
    }
    address
}

/// Makes the compiler finish a sum here. In unrolled code it would put that off and spill the terms.
#[inline(always)]
pub(crate) fn pin<S: Simd, V: SimdBase<S>>(sum: V) -> V {
    recast::<S, _, _>(pin_bytes::<S>(recast::<S, _, _>(sum)))
}

operations! {
    fn pin_bytes(a: u8s) -> u8s = pin_128 | pin_256 | pin_512 | { a }

    /// `a * b / 65536`, rounded down.
    pub(crate) fn mul_high(a: u16s, b: u16s) -> u16s
        = mul_high_128 | mul_high_256 | mul_high_512 | {
        let (low, high) = a.widening_mul(b);
        (low >> 16).narrow(high >> 16)
    }

    /// `(a + b) / 2`, rounded up.
    pub(crate) fn average(a: u16s, b: u16s) -> u16s
        = _mm_avg_epu16 | _mm256_avg_epu16 | _mm512_avg_epu16 | { (a | b) - ((a ^ b) >> 1) }

    /// The first halves of each 128 bits, interleaved.
    pub(crate) fn pair_low(a: i16s, b: i16s) -> i16s
        = _mm_unpacklo_epi16 | _mm256_unpacklo_epi16 | _mm512_unpacklo_epi16 | { a.zip_low(b) }

    /// The second halves of each 128 bits, interleaved.
    pub(crate) fn pair_high(a: i16s, b: i16s) -> i16s
        = _mm_unpackhi_epi16 | _mm256_unpackhi_epi16 | _mm512_unpackhi_epi16 | { a.zip_high(b) }

    /// Narrows each 128 bits of both, saturating. It restores the order that pairing has changed.
    pub(crate) fn pack_words(a: i32s, b: i32s) -> i16s
        = _mm_packs_epi32 | _mm256_packs_epi32 | _mm512_packs_epi32 | { a.saturating_narrow(b) }

    /// Narrows each 128 bits of both, saturating.
    fn pack_bytes(a: i16s, b: i16s) -> u8s
        = _mm_packus_epi16 | _mm256_packus_epi16 | _mm512_packus_epi16 | {
        a.max(0).cast_unsigned().saturating_narrow(b.max(0).cast_unsigned())
    }

    /// The lesser, or `b` if it is NaN.
    fn lesser(a: f32s, b: f32s) -> f32s
        = _mm_min_ps | _mm256_min_ps | _mm512_min_ps | { a.simd_lt(b).select(a, b) }

    /// The nearest integer, ties to even. NaN and what is below the range give at most 0.
    fn round(a: f32s) -> i32s
        = _mm_cvtps_epi32 | _mm256_cvtps_epi32 | _mm512_cvtps_epi32 | {
        a.round_ties_even().to_int_precise()
    }
}

/// Four vectors as one of bytes, saturating.
#[inline(always)]
pub(crate) fn to_bytes<S: Simd>([a, b, c, d]: [S::i32s; 4]) -> S::u8s {
    let packed = pack_bytes::<S>(pack_words::<S>(a, b), pack_words::<S>(c, d));
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `operations`.
    unsafe {
        use std::mem::transmute_copy as bits;
        if S::u8s::LEN == 64 {
            let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            return bits(&_mm512_permutexvar_epi32(order, bits(&packed)));
        } else if S::u8s::LEN == 32 {
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            return bits(&_mm256_permutevar8x32_epi32(bits(&packed), order));
        }
    }
    packed
}

/// Two vectors as one of words, saturating.
#[inline(always)]
pub(crate) fn to_words<S: Simd>([a, b]: [S::i32s; 2]) -> S::i16s {
    let packed = pack_words::<S>(a, b);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `operations`.
    unsafe {
        use std::mem::transmute_copy as bits;
        if S::u8s::LEN == 64 {
            let order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
            return bits(&_mm512_permutexvar_epi64(order, bits(&packed)));
        } else if S::u8s::LEN == 32 {
            return bits(&_mm256_permute4x64_epi64::<0b11_01_10_00>(bits(&packed)));
        }
    }
    packed
}

/// Swaps the vectors and the lanes of eight by eight `f64`. Only for a level whose vectors have that many.
#[inline(always)]
pub(crate) fn turn<S: Simd>(vectors: [S::f64s; 8]) -> [S::f64s; 8] {
    #[cfg(target_arch = "x86_64")]
    if S::u8s::LEN == 64 {
        // SAFETY: as in `operations`.
        unsafe {
            use std::mem::transmute_copy as bits;
            let mut all: [__m512d; 8] = bits(&vectors);
            for a in [0, 2, 4, 6] {
                let (x, y) = (all[a], all[a + 1]);
                (all[a], all[a + 1]) = (_mm512_unpacklo_pd(x, y), _mm512_unpackhi_pd(x, y));
            }
            for (a, b) in [(0, 2), (1, 3), (4, 6), (5, 7), (0, 4), (1, 5), (2, 6), (3, 7)] {
                let (x, y) = (all[a], all[b]);
                (all[a], all[b]) =
                    (_mm512_shuffle_f64x2::<0x88>(x, y), _mm512_shuffle_f64x2::<0xdd>(x, y));
            }
            return bits(&all);
        }
    }
    let _ = vectors;
    unreachable!("only AVX-512 has vectors of eight `f64`")
}

/// The nearest integer up to `most`, ties to even, for a pack to saturate below. NaN gives at most 0.
#[inline(always)]
pub(crate) fn round_up_to<S: Simd>(value: S::f32s, most: f32) -> S::i32s {
    round::<S>(lesser::<S>(S::f32s::splat(value.token(), most), value))
}

/// Fetches the rows that come next into the cache while an inner loop works on others. The hardware's own
/// prefetcher is idle then, because the loop reads only scratch.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ahead<const ROWS: usize> {
    /// Any addresses will do; a prefetch cannot fault.
    pub rows: [*const u8; ROWS],
    /// The bytes of a row for each of the loop's elements.
    pub size: usize,
}

impl<const ROWS: usize> Ahead<ROWS> {
    /// Fetches only `cached`, which costs less than a branch or an address that is not mapped.
    pub const fn none(cached: *const u8) -> Self {
        Self { rows: [cached; ROWS], size: 0 }
    }

    /// Fetches `len` elements from `x` on in the first `rows`, in steps that suit elements of `size`.
    #[inline(always)]
    pub fn fetch(&self, rows: usize, x: usize, len: usize, size: usize) {
        for line in 0..(len * size).div_ceil(LINE) {
            for row in &self.rows[..rows] {
                prefetch(row.wrapping_add((x + line * LINE / size).wrapping_mul(self.size)));
            }
        }
    }
}

impl Ahead<1> {
    /// The first or the second half of a row, for a loop over all its `len` elements.
    #[inline]
    pub const fn half(self, which: usize, len: usize) -> Self {
        let size = self.size / 2;
        Self { rows: [self.rows[0].wrapping_add(which * len * size)], size }
    }
}

/// Prefetches `bytes` from any address on.
#[inline(always)]
pub(crate) fn prefetch_bytes(address: *const u8, bytes: usize) {
    for line in 0..bytes.div_ceil(LINE) {
        prefetch(address.wrapping_add(line * LINE));
    }
}

#[inline(always)]
fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and the address is not dereferenced.
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// # Safety
/// A vector is writable at `to` and aligned there, and [`finish_streams`] comes before anything else touches it.
#[inline(always)]
pub(crate) unsafe fn store_past_cache<S: Simd>(vector: S::u8s, to: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        match S::u8s::LEN {
            64 => _mm512_stream_si512(to.cast(), std::mem::transmute_copy(&vector)),
            32 => _mm256_stream_si256(to.cast(), std::mem::transmute_copy(&vector)),
            _ => _mm_stream_si128(to.cast(), std::mem::transmute_copy(&vector)),
        }
        #[cfg(not(target_arch = "x86_64"))]
        store(vector, to);
    }
}

/// Copies `bytes` past the cache, which saves fetching the lines that are overwritten.
///
/// # Safety
/// As for `copy_nonoverlapping`, and [`finish_streams`] comes before anything else touches `to`.
#[inline(always)]
pub(crate) unsafe fn stream<S: Simd>(simd: S, from: *const u8, to: *mut u8, bytes: usize) {
    let head = (to.addr().wrapping_neg() % LINE).min(bytes);
    let tail = bytes - (bytes - head) % LINE;
    // SAFETY: the caller's promise; between head and tail the destination is aligned.
    unsafe {
        from.copy_to_nonoverlapping(to, head);
        let mut x = head;
        while x < tail {
            store_past_cache::<S>(load(simd, from.add(x)), to.add(x));
            x += S::u8s::LEN;
        }
        from.add(tail).copy_to_nonoverlapping(to.add(tail), bytes - tail);
    }
}

/// Makes what this thread has streamed visible in order with its other writes.
pub(crate) fn finish_streams() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE.
    unsafe {
        _mm_sfence();
    }
}
