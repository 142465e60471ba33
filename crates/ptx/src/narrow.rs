//! Floats of fewer than 32 bits, and the approximate functions that suit them.

use crate::{Arch, Factor, Type, Val};

impl<'k> Val<'k, f32> {
    /// Rounds two values to `f16` or `bf16`, and packs them with this one lowest.
    pub fn pack_with(self, high: Self, to: Factor) -> Val<'k, u32> {
        let k = self.builder;
        if k.arch() >= Arch::Sm80 {
            let pair = if to == Factor::F16 { Type::F16x2 } else { Type::Bf16x2 };
            return k.compute(
                &["cvt", "rn"],
                &[pair, Type::F32],
                &[high.in_register().atom, self.in_register().atom],
            );
        }
        let [low, high] = [self, high].map(|value| match to {
            Factor::F16 => k.compute::<u32>(
                &["cvt", "rn"],
                &[Type::F16, Type::F32],
                &[value.in_register().atom],
            ),
            _ => {
                let bits = value.reinterpret::<u32>();
                value.is_nan().select(0x7FFF, (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16)
            }
        });
        low.permute(high, [0, 1, 4, 5])
    }

    /// The nearest value with 11 significant bits.
    pub fn round_to_tf32(self) -> Self {
        // Hopper has an instruction for the first, which older GPUs do not know.
        let ties = if self.builder.arch() == Arch::Sm90a { "rn" } else { "rna" };
        self.builder.compute(&["cvt", ties], &[Type::Tf32, Type::F32], &[self.atom])
    }

    /// The value, or zero if it is negative. A NaN stays one.
    pub fn positive_part(self) -> Self {
        if self.builder.arch() < Arch::Sm80 {
            return self.lt(0.0).select(0.0, self);
        }
        self.builder.compute(
            &["max", "NaN"],
            &[Type::F32],
            &[self.atom, self.builder.constant(0.0_f32).atom],
        )
    }

    /// Two to this power, within two units in the last place.
    pub fn exp2(self) -> Self {
        self.builder.compute(&["ex2", "approx"], &[Type::F32], &[self.atom])
    }

    /// One over this, within one unit in the last place.
    pub fn reciprocal(self) -> Self {
        self.builder.compute(&["rcp", "approx"], &[Type::F32], &[self.atom])
    }
}

impl<'k> Val<'k, u32> {
    /// The `f16` or `bf16` in the lower (0) or the upper (1) half.
    pub fn unpack(self, half: usize, from: Factor) -> Val<'k, f32> {
        if from == Factor::F16 {
            return self.builder.compute(
                &["cvt"],
                &[Type::F32, Type::F16],
                &[(self >> (16 * half)).atom],
            );
        }
        self.permute(0, [4, 4, 2 * half, 2 * half + 1]).reinterpret()
    }
}
