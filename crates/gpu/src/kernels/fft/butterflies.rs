//! Small transforms in registers.

use std::f64::consts::TAU;

use faltung_ptx::{Float, Val};

#[derive(Clone, Copy)]
pub(super) struct Complex<'k, T> {
    pub re: Val<'k, T>,
    pub im: Val<'k, T>,
}

impl<'k, T: Float> Complex<'k, T> {
    pub fn from_parts(parts: &[Val<'k, T>]) -> Self {
        Self { re: parts[0], im: parts[1] }
    }

    pub const fn parts(self) -> [Val<'k, T>; 2] {
        [self.re, self.im]
    }

    pub fn conjugate(self) -> Self {
        Self { im: -self.im, ..self }
    }

    pub fn times(self, other: Self) -> Self {
        Self {
            re: self.re.mul_add(other.re, -(self.im * other.im)),
            im: self.re.mul_add(other.im, self.im * other.re),
        }
    }

    /// `self ± other · exp(2πi · turns)`, for less than half a turn either way, in at most six instructions.
    fn butterfly(self, other: Self, turns: f64) -> (Self, Self) {
        // The factor is taken apart as `length · (1 + i·slope)`, after a quarter turn where that is steep.
        let quarters = (4.0 * turns).round();
        let Self { re, im } = match quarters as i32 {
            0 => other,
            1 => Self { re: -other.im, im: other.re },
            -1 => Self { re: other.im, im: -other.re },
            _ => Self { re: -other.re, im: -other.im },
        };
        let angle = TAU * (turns - quarters / 4.0);
        if angle == 0.0 {
            return (
                Self { re: self.re + re, im: self.im + im },
                Self { re: self.re - re, im: self.im - im },
            );
        }
        let (re, im) =
            (im.mul_add(T::nearest(-angle.tan()), re), re.mul_add(T::nearest(angle.tan()), im));
        let side = |length: f64| Self {
            re: re.mul_add(T::nearest(length), self.re),
            im: im.mul_add(T::nearest(length), self.im),
        };
        (side(angle.cos()), side(-angle.cos()))
    }
}

/// `out[k] = Σ in[n] · exp(sign · 2πi · nk / len)`, for a length that is a power of two.
pub(super) fn transform<'k, T: Float>(input: &[Complex<'k, T>], sign: f64) -> Vec<Complex<'k, T>> {
    if input.len() == 1 {
        return input.to_vec();
    }
    let half =
        |first| transform(&input[first..].iter().copied().step_by(2).collect::<Vec<_>>(), sign);
    let pairs = half(0).into_iter().zip(half(1)).enumerate();
    let (mut low, high): (Vec<_>, Vec<_>) = pairs
        .map(|(k, (even, odd))| even.butterfly(odd, sign * k as f64 / input.len() as f64))
        .unzip();
    low.extend(high);
    low
}
