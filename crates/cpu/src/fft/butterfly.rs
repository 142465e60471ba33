//! The inner loops of the transform. Each lane of a vector belongs to a different butterfly, and real and
//! imaginary parts lie in different vectors, so nothing is shuffled.

use std::f64::consts::FRAC_1_SQRT_2;

use fearless_simd::prelude::*;

use super::Real;
use crate::SimdLevel;
use crate::level::vectorized;
use crate::vector::{load, store};

/// Repeats a block for each index below a constant. Arrays of vectors stay in registers only if every loop
/// over them is unrolled, and the optimiser gives up on long ones.
macro_rules! unrolled {
    ($index:ident < $count:expr => $body:block) => {
        unrolled!(@each $index, $count, $body, 0 1 2 3 4 5 6 7)
    };
    (@each $index:ident, $count:expr, $body:block, $($value:literal)+) => {{$(
        if const { $value < $count } {
            let $index: usize = const { $value % $count };
            $body
        }
    )+}};
}
pub(super) use unrolled;

/// A complex number in each lane.
pub(super) struct Complex<S: Simd, T: Real> {
    pub re: T::Native<S>,
    pub im: T::Native<S>,
}

impl<S: Simd, T: Real> Clone for Complex<S, T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: Simd, T: Real> Copy for Complex<S, T> {}

impl<S: Simd, T: Real> Complex<S, T> {
    #[inline(always)]
    pub fn splat(simd: S, [re, im]: [T; 2]) -> Self {
        Self { re: SimdBase::splat(simd, re), im: SimdBase::splat(simd, im) }
    }

    /// # Safety
    /// There is a vector at `at`, and one `imaginary` bytes on.
    #[inline(always)]
    pub unsafe fn load(simd: S, at: *const u8, imaginary: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self { re: load(simd, at), im: load(simd, at.add(imaginary)) } }
    }

    /// # Safety
    /// As for [`load`](Self::load).
    #[inline(always)]
    pub unsafe fn store(self, at: *mut u8, imaginary: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            store(self.re, at);
            store(self.im, at.add(imaginary));
        }
    }

    /// With the parts exchanged before and after, a forward transform is an inverse one.
    #[inline(always)]
    pub fn exchanged(self) -> Self {
        Self { re: self.im, im: self.re }
    }

    #[inline(always)]
    pub fn times(self, other: Self) -> Self {
        Self {
            re: self.re.mul_sub(other.re, self.im * other.im),
            im: self.re.mul_add(other.im, self.im * other.re),
        }
    }

    /// Times `ρ` to the `power`, where `twiddles` start at its first power.
    #[inline(always)]
    unsafe fn twiddled(self, simd: S, twiddles: *const [T; 2], power: usize) -> Self {
        match power.checked_sub(1) {
            // SAFETY: the caller's promise.
            Some(index) => unsafe {
                // Read as a pair, they would reach the vectors by way of a general register.
                let twiddle = twiddles.add(index).cast::<T>();
                self.times(Self::splat(simd, [*twiddle, *twiddle.add(1)]))
            },
            None => self,
        }
    }

    /// `self + other` and `self − other`.
    #[inline(always)]
    fn both(self, other: Self) -> (Self, Self) {
        (
            Self { re: self.re + other.re, im: self.im + other.im },
            Self { re: self.re - other.re, im: self.im - other.im },
        )
    }

    /// `self − i·other` and `self + i·other`.
    #[inline(always)]
    fn both_turned(self, other: Self) -> (Self, Self) {
        (
            Self { re: self.re + other.im, im: self.im - other.re },
            Self { re: self.re - other.im, im: self.im + other.re },
        )
    }

    /// `self + factor·other`.
    #[inline(always)]
    fn plus(self, factor: f64, other: Self) -> Self {
        let factor = T::from_f64(factor);
        Self { re: other.re.mul_add(factor, self.re), im: other.im.mul_add(factor, self.im) }
    }

    /// `self − i·factor·other` and `self + i·factor·other`.
    #[inline(always)]
    fn both_turned_by(self, factor: f64, other: Self) -> (Self, Self) {
        let (plus, minus) = (T::from_f64(factor), T::from_f64(-factor));
        (
            Self { re: other.im.mul_add(plus, self.re), im: other.re.mul_add(minus, self.im) },
            Self { re: other.im.mul_add(minus, self.re), im: other.re.mul_add(plus, self.im) },
        )
    }
}

#[inline(always)]
fn dft3<S: Simd, T: Real>([a, b, c]: [Complex<S, T>; 3]) -> [Complex<S, T>; 3] {
    const SIN_THIRD: f64 = 0.866_025_403_784_438_6;
    let (sum, difference) = b.both(c);
    let (first, second) = a.plus(-0.5, sum).both_turned_by(SIN_THIRD, difference);
    [a.both(sum).0, first, second]
}

#[inline(always)]
fn dft4<S: Simd, T: Real>([a, b, c, d]: [Complex<S, T>; 4]) -> [Complex<S, T>; 4] {
    let ((ac, a_c), (bd, b_d)) = (a.both(c), b.both(d));
    let ((y0, y2), (y1, y3)) = (ac.both(bd), a_c.both_turned(b_d));
    [y0, y1, y2, y3]
}

#[inline(always)]
fn dft5<S: Simd, T: Real>([a, b, c, d, e]: [Complex<S, T>; 5]) -> [Complex<S, T>; 5] {
    const SIN_FIFTH: f64 = 0.951_056_516_295_153_5;
    const SINE_RATIO: f64 = 0.618_033_988_749_894_9;
    const QUARTER_ROOT_5: f64 = 0.559_016_994_374_947_5;
    let ((be, b_e), (cd, c_d)) = (b.both(e), c.both(d));
    let (sum, difference) = be.both(cd);
    let centre = a.plus(-0.25, sum);
    let (near, far) =
        (centre.plus(QUARTER_ROOT_5, difference), centre.plus(-QUARTER_ROOT_5, difference));
    let (y1, y4) = near.both_turned_by(SIN_FIFTH, b_e.plus(SINE_RATIO, c_d));
    let (y3, y2) = far.both_turned_by(SIN_FIFTH, c_d.plus(-SINE_RATIO, b_e));
    [a.both(sum).0, y1, y2, y3, y4]
}

/// 2 and 3 are coprime, so the two steps need no twiddles between them.
#[inline(always)]
fn dft6<S: Simd, T: Real>([a, b, c, d, e, f]: [Complex<S, T>; 6]) -> [Complex<S, T>; 6] {
    let ((ad, a_d), (cf, c_f), (eb, e_b)) = (a.both(d), c.both(f), e.both(b));
    let ([y0, y4, y2], [y3, y1, y5]) = (dft3([ad, cf, eb]), dft3([a_d, c_f, e_b]));
    [y0, y1, y2, y3, y4, y5]
}

#[inline(always)]
fn dft8<S: Simd, T: Real>([a, b, c, d, e, f, g, h]: [Complex<S, T>; 8]) -> [Complex<S, T>; 8] {
    let ([e0, e1, e2, e3], [o0, o1, o2, o3]) = (dft4([a, c, e, g]), dft4([b, d, f, h]));
    let (o1, o3) = (o1.both_turned(o1).0, o3.both_turned(o3).0);
    let ((y0, y4), (y2, y6)) = (e0.both(o0), e2.both_turned(o2));
    let (y1, y5) = (e1.plus(FRAC_1_SQRT_2, o1), e1.plus(-FRAC_1_SQRT_2, o1));
    let (y3, y7) = e3.both_turned_by(FRAC_1_SQRT_2, o3);
    [y0, y1, y2, y3, y4, y5, y6, y7]
}

/// A radix, as a type.
pub(super) struct Radix<const R: usize>;

pub(super) trait Dft<const R: usize> {
    fn dft<S: Simd, T: Real>(points: [Complex<S, T>; R]) -> [Complex<S, T>; R];
}

#[inline(always)]
fn dft2<S: Simd, T: Real>([a, b]: [Complex<S, T>; 2]) -> [Complex<S, T>; 2] {
    let (sum, difference) = a.both(b);
    [sum, difference]
}

macro_rules! radices {
    ($($radix:literal $dft:ident),+) => {
        $(impl Dft<$radix> for Radix<$radix> {
            #[inline(always)]
            fn dft<S: Simd, T: Real>(points: [Complex<S, T>; $radix]) -> [Complex<S, T>; $radix] {
                $dft(points)
            }
        })+

        impl<T: Real> Pass<T> {
            /// Runs the pass from `origin` plus each of `rows`.
            ///
            /// # Safety
            /// All that it reaches is this thread's to change, and there are twiddles for its blocks.
            pub unsafe fn run<const INVERSE: bool>(
                self,
                level: SimdLevel,
                radix: usize,
                origin: *mut u8,
                rows: &[usize],
            ) {
                match radix {
                    $($radix => vectorized!(level, simd => for &row in rows {
                        // SAFETY: the caller's promise.
                        unsafe { self.blocks::<_, $radix, INVERSE>(simd, origin.add(row), 1) }
                    }),)+
                    _ => unreachable!("no stage has radix {radix}"),
                }
            }
        }
    };
}

radices!(2 dft2, 3 dft3, 4 dft4, 5 dft5, 6 dft6, 8 dft8);

/// One stage on consecutive blocks. Distances are in bytes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Pass<T> {
    pub twiddles: *const [T; 2],
    pub blocks: usize,
    /// How much of a leg to work on.
    pub width: usize,
    /// From one input of a butterfly to the next.
    pub leg: usize,
    /// From a real part to its imaginary part.
    pub imaginary: usize,
}

impl<T: Real> Pass<T> {
    /// Runs the pass from `start`, with butterflies `step` vectors apart.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(always)]
    pub unsafe fn blocks<S: Simd, const R: usize, const INVERSE: bool>(
        self,
        simd: S,
        mut start: *mut u8,
        step: usize,
    ) where
        Radix<R>: Dft<R>,
    {
        let mut twiddles = self.twiddles;
        for _ in 0..self.blocks {
            let (mut at, end) = (start, start.wrapping_add(self.width));
            loop {
                // SAFETY: the caller's promise.
                unsafe {
                    let points = self.load::<S, R>(simd, at);
                    if INVERSE {
                        self.store_inverse(simd, points, twiddles, at);
                    } else {
                        let points = forward(simd, points, twiddles);
                        unrolled!(k < R => { points[k].store(at.add(k * self.leg), self.imaginary); });
                    }
                }
                at = at.wrapping_add(step * size_of::<T::Native<S>>());
                if at >= end {
                    break;
                }
            }
            (start, twiddles) = (start.wrapping_add(R * self.leg), twiddles.wrapping_add(R - 1));
        }
    }

    /// # Safety
    /// A butterfly of this pass starts at `at`.
    #[inline(always)]
    pub unsafe fn load<S: Simd, const R: usize>(self, simd: S, at: *mut u8) -> [Complex<S, T>; R] {
        let mut points = [Complex::splat(simd, [T::default(); 2]); R];
        unrolled!(k < R => {
            // SAFETY: the caller's promise.
            points[k] = unsafe { Complex::load(simd, at.add(k * self.leg), self.imaginary) };
        });
        points
    }

    /// Undoes [`forward`] but for a factor of `R`. Each result is stored before the next twiddle is loaded, which
    /// keeps the compiler from holding them all in registers.
    ///
    /// # Safety
    /// As for [`load`](Self::load), and there are `R − 1` twiddles.
    #[inline(always)]
    pub unsafe fn store_inverse<S: Simd, const R: usize>(
        self,
        simd: S,
        mut points: [Complex<S, T>; R],
        twiddles: *const [T; 2],
        at: *mut u8,
    ) where
        Radix<R>: Dft<R>,
    {
        unrolled!(k < R => { points[k] = points[k].exchanged(); });
        points = Radix::dft(points);
        unrolled!(k < R => {
            // SAFETY: the caller's promise.
            unsafe { points[k].twiddled(simd, twiddles, k).exchanged().store(at.add(k * self.leg), self.imaginary) };
        });
    }
}

/// Twiddles and transforms.
///
/// # Safety
/// There are `R − 1` twiddles.
#[inline(always)]
pub(super) unsafe fn forward<S: Simd, T: Real, const R: usize>(
    simd: S,
    mut points: [Complex<S, T>; R],
    twiddles: *const [T; 2],
) -> [Complex<S, T>; R]
where
    Radix<R>: Dft<R>,
{
    unrolled!(k < R => {
        // SAFETY: the caller's promise.
        points[k] = unsafe { points[k].twiddled(simd, twiddles, k) };
    });
    Radix::dft(points)
}
