//! Division by a number that the host knows. The GPU's own takes about 25 instructions, one after the other.

use bytemuck::{Pod, Zeroable};
use faltung_ptx::{Parameter, Val};

/// `n / by` is `n · reciprocal / 2^(31 + shift)`, for any `n` from 0 to `i32::MAX`.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Divisor {
    pub by: i32,
    reciprocal: u32,
    shift: u32,
}

impl Divisor {
    pub(crate) fn new(by: usize) -> Self {
        let shift = by.next_power_of_two().ilog2();
        let reciprocal = (1_u64 << (31 + shift)).div_ceil(by.max(1) as u64) as u32;
        Self { by: by as i32, reciprocal, shift }
    }
}

/// The quotient and the remainder.
pub(super) fn divide<'k>(
    dividend: Val<'k, i32>,
    divisor: Parameter<'k, Divisor>,
) -> (Val<'k, i32>, Val<'k, i32>) {
    let high = (dividend * 2).reinterpret::<u32>().mul_high(divisor.get(|d| &d.reciprocal));
    let quotient = high.shifted_right(divisor.get(|d| &d.shift)).reinterpret::<i32>();
    (quotient, dividend - quotient * divisor.get(|d| &d.by))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotients_are_exact_up_to_the_largest_dividend() {
        let (mut rng, most) = (faltung_testkit::Rng::with_seed(1), i32::MAX as u64);
        let near_powers = (0..31).flat_map(|bits| [1 << bits, (1 << bits) + 1, (2 << bits) - 1]);
        for by in near_powers.chain((0..2000).map(|i| rng.u64(1..=most >> (i % 31)))) {
            let Divisor { reciprocal, shift, .. } = Divisor::new(by as usize);
            for n in [0, by - 1, by, most / by * by - 1, most / by * by, most] {
                assert_eq!((n * u64::from(reciprocal)) >> (31 + shift), n / by, "{n} / {by}");
            }
        }
    }
}
