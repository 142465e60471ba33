//! A one-dimensional transform as a list of stages.
//!
//! A block of `n` points is a polynomial modulo `zⁿ − c`. A stage of radix `r` splits it into its `r` remainders
//! modulo `zⁿᐟʳ − ρ`, one for each `r`-th root `ρ` of `c`. So all butterflies of a block share their twiddles, and
//! the points stay in whatever order the stages leave them.

use std::f64::consts::FRAC_PI_2;

use super::Real;

/// The radices whose product is `len`, in as few stages as there can be. Powers of two come last, so that the
/// blocks of early stages are whole numbers of vectors.
pub(super) fn radices(len: usize) -> impl Iterator<Item = usize> + Clone {
    let power = |prime: usize| (1..).take_while(|&n| len.is_multiple_of(prime.pow(n))).count();
    let (twos, threes, fives) = (power(2), power(3), power(5));
    debug_assert_eq!(len, (3_usize.pow(threes as u32) * 5_usize.pow(fives as u32)) << twos);
    let sixes = (0..=twos.min(threes))
        .min_by_key(|sixes| ((twos - sixes).div_ceil(3), twos - sixes == 1))
        .unwrap_or(0);
    let (eights, fours, lone) = match twos - sixes {
        1 => (0, 0, 1),
        twos => {
            let fours = [0, 2, 1][twos % 3];
            ((twos - 2 * fours) / 3, fours, 0)
        }
    };
    [(5, fives), (6, sixes), (3, threes - sixes), (8, eights), (4, fours), (2, lone)]
        .into_iter()
        .flat_map(|(radix, count)| std::iter::repeat_n(radix, count))
}

/// The `c` of the first stage's blocks.
#[derive(Debug, Clone, Copy)]
pub(super) enum Modulus {
    /// 1: a cyclic convolution.
    Cyclic,
    /// `i`: with the second half of `2n` real points as the imaginary part of the first, a negacyclic
    /// convolution of them all. It needs none of the untangling that a cyclic one of real points does.
    RightAngle,
}

#[derive(Debug)]
pub(super) struct Stage<T> {
    pub radix: usize,
    /// The points in a block.
    pub len: usize,
    /// `ρ¹` to `ρʳ⁻¹` for each block in turn.
    pub twiddles: Vec<[T; 2]>,
}

impl<T: Real> Stage<T> {
    /// The stages for `len` points, in independent transforms as long as the product of `radices`.
    pub fn list(
        len: usize,
        radices: impl Iterator<Item = usize> + Clone,
        modulus: Modulus,
    ) -> Vec<Self> {
        let mut period: usize = radices.clone().product();
        // Each block's `c` is this many clockwise steps round a circle of `turn` steps.
        let first = if matches!(modulus, Modulus::Cyclic) { 0 } else { 3 };
        let (mut angles, mut turn) = (vec![first; len / period], 4);
        let stage = |radix: usize| {
            let powers = |&angle: &usize| (1..radix).map(move |k| root(k * angle, turn * radix));
            let twiddles = angles.iter().flat_map(powers).map(|w| w.map(T::from_f64)).collect();
            let roots = |&angle: &usize| (0..radix).map(move |k| angle + k * turn);
            angles = angles.iter().flat_map(roots).collect();
            turn *= radix;
            period /= radix;
            Self { radix, len: period * radix, twiddles }
        };
        radices.map(stage).collect()
    }

    /// The points between the inputs of a butterfly, which is the next stage's block.
    pub const fn leg(&self) -> usize {
        self.len / self.radix
    }

    /// The twiddles from a block on.
    pub fn twiddles_from(&self, block: usize) -> *const [T; 2] {
        self.twiddles[block * (self.radix - 1)..].as_ptr()
    }
}

/// The point `steps / turn` of the way clockwise round the unit circle. Whole quarters are taken off first, so
/// that the angle is small and rounds finely.
fn root(steps: usize, turn: usize) -> [f64; 2] {
    let quarters = (4 * steps + turn / 2) / turn;
    let rest = (4 * steps) as f64 - (quarters * turn) as f64;
    let (sin, cos) = (FRAC_PI_2 * rest / turn as f64).sin_cos();
    [[cos, -sin], [-sin, -cos], [-cos, sin], [sin, cos]][quarters % 4]
}
