//! Every method keeps the accuracy contract at every SIMD level.

use faltung_cpu::{Cpu, SimdLevel};
use faltung_testkit::{Case, Family, Limits, Rng};

use crate::check;

fn random_cases(family: Family, draws: &[(usize, Limits)]) {
    for (seed, level) in (1..).zip(SimdLevel::available()) {
        let (cpu, mut rng) = (Cpu::new().with_level(level), Rng::with_seed(seed));
        for &(count, limits) in draws {
            (0..count).for_each(|_| check(&cpu, &Case::random(&mut rng, family, limits)));
        }
    }
}

const SMALL: Limits = Limits { image: (20, 70), kernel: (7, 7) };
const LARGE_KERNEL: Limits = Limits { image: (12, 20), kernel: (30, 30) };
const WIDE: Limits = Limits { image: (6, 3000), kernel: (3, 5) };

#[test]
fn pad() {
    random_cases(Family::Pad, &[(600, SMALL), (20, WIDE)]);
}

#[test]
fn direct() {
    random_cases(Family::Dense, &[(600, SMALL), (60, LARGE_KERNEL), (20, WIDE)]);
}

#[test]
fn separable() {
    random_cases(Family::Separable, &[(600, SMALL), (60, LARGE_KERNEL), (20, WIDE)]);
}

#[test]
fn box_sums() {
    random_cases(Family::Box, &[(600, SMALL), (100, LARGE_KERNEL), (20, WIDE)]);
}
