//! The instruction sets that the inner loops are compiled for.

use std::fmt;

use fearless_simd::{Level, Simd, SimdBase};

/// A set of SIMD instructions that this processor has.
#[derive(Debug, Clone, Copy)]
pub struct SimdLevel(pub(crate) Token);

/// Proof that the processor has a level's instructions.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Token {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Sse2(fearless_simd::Sse2),
    #[cfg(not(target_arch = "x86_64"))]
    Native(Level),
}

/// Evaluates an expression with `$simd` bound to a level's token, compiled for that level. Unlike
/// `fearless_simd::dispatch!` it leaves out SSE4.2, which would add a third to the build for little gain.
macro_rules! vectorized {
    ($level:expr, $simd:pat => $body:expr) => {
        match $level.0 {
            #[cfg(target_arch = "x86_64")]
            $crate::level::Token::Avx512(token) => vectorized!(@with token, $simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::level::Token::Avx2(token) => vectorized!(@with token, $simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::level::Token::Sse2(token) => vectorized!(@with token, $simd => $body),
            #[cfg(not(target_arch = "x86_64"))]
            $crate::level::Token::Native(level) => fearless_simd::dispatch!(level, $simd => $body),
        }
    };
    (@with $token:ident, $simd:pat => $body:expr) => {
        fearless_simd::Simd::vectorize($token, #[inline(always)] move || {
            let $simd = $token;
            $body
        })
    };
}
pub(crate) use vectorized;

impl SimdLevel {
    /// The levels that this processor has, best first.
    pub fn available() -> Vec<Self> {
        Self::detect().collect()
    }

    pub(crate) fn best() -> Self {
        Self::detect().next().expect("every target has a baseline")
    }

    fn detect() -> impl Iterator<Item = Self> {
        let level = Level::new();
        #[cfg(target_arch = "x86_64")]
        let tokens = [
            level.as_avx512().map(Token::Avx512),
            level.as_avx2().map(Token::Avx2),
            level.as_sse2().map(Token::Sse2),
        ];
        #[cfg(not(target_arch = "x86_64"))]
        let tokens = [Some(Token::Native(level))];
        tokens.into_iter().flatten().map(Self)
    }

    /// The size of a vector.
    pub(crate) fn bytes(self) -> usize {
        const fn of<S: Simd>(_: S) -> usize {
            S::u8s::LEN
        }
        vectorized!(self, simd => of(simd))
    }

    /// Whether it can reorder a vector's bytes at will, as SSE2 cannot.
    pub(crate) fn shuffles(self) -> bool {
        self.bytes() > 16 || cfg!(target_arch = "aarch64")
    }

    /// Whether it can [load some bytes](crate::vector::load_some) of a vector without touching the others.
    pub(crate) fn masks(self) -> bool {
        self.bytes() == 64
    }

    fn name(self) -> &'static str {
        match self.bytes() {
            64 => "AVX-512",
            32 => "AVX2",
            _ if cfg!(target_arch = "aarch64") => "NEON",
            _ => "baseline",
        }
    }
}

impl PartialEq for SimdLevel {
    fn eq(&self, other: &Self) -> bool {
        self.bytes() == other.bytes()
    }
}

impl Eq for SimdLevel {}

impl fmt::Display for SimdLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
