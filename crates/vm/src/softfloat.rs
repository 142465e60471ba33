//! Correctly rounded arithmetic in every format and rounding mode.
//!
//! Each format widens exactly to `f64`, so operands are `f64` and only the result names a format.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Round {
    Nearest,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Round {
    #[inline(always)]
    pub fn to_integer(self, x: f64) -> f64 {
        match self {
            Self::Nearest => x.round_ties_even(),
            Self::NearestAway => x.round(),
            Self::Zero => x.trunc(),
            Self::Down => x.floor(),
            Self::Up => x.ceil(),
        }
    }
}

/// `±digits · 2^exponent`. An inexact value is odd, with its last bit far below any format's precision.
#[derive(Clone, Copy)]
struct Exact {
    negative: bool,
    digits: u128,
    exponent: i32,
}

impl Exact {
    fn new(x: f64) -> Self {
        let (field, fraction) = ((x.to_bits() >> 52 & 0x7ff) as i32, x.to_bits() & ((1 << 52) - 1));
        let digits = fraction | u64::from(field > 0) << 52;
        Self {
            negative: x.is_sign_negative(),
            digits: digits.into(),
            exponent: field.max(1) - 1075,
        }
    }

    /// The same non-zero value with `width` significant bits.
    fn widened(self, width: u32) -> Self {
        let shift = self.digits.leading_zeros() - (128 - width);
        Self { digits: self.digits << shift, exponent: self.exponent - shift as i32, ..self }
    }

    fn plus(self, other: Self) -> Self {
        let (a, b) = (self.widened(126), other.widened(126));
        let (large, small) =
            if (a.exponent, a.digits) >= (b.exponent, b.digits) { (a, b) } else { (b, a) };
        let shift = (large.exponent - small.exponent).min(127);
        let aligned = small.digits >> shift | u128::from(small.digits & ((1 << shift) - 1) != 0);
        let digits =
            if a.negative == b.negative { large.digits + aligned } else { large.digits - aligned };
        Self { digits, ..large }
    }
}

/// A binary floating-point format, by the widths of its fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Format {
    exponent: u8,
    fraction: u8,
}

impl Format {
    pub const F64: Self = Self { exponent: 11, fraction: 52 };
    pub const F32: Self = Self { exponent: 8, fraction: 23 };
    pub const TF32: Self = Self { exponent: 8, fraction: 10 };
    pub const F16: Self = Self { exponent: 5, fraction: 10 };
    pub const BF16: Self = Self { exponent: 8, fraction: 7 };
    pub const E5M2: Self = Self { exponent: 5, fraction: 2 };
    /// Has no infinity: its top exponent holds numbers, and one NaN.
    pub const E4M3: Self = Self { exponent: 4, fraction: 3 };

    pub fn bits(self) -> u32 {
        u32::from(1 + self.exponent + self.fraction)
    }

    pub fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// The NaN that the hardware produces.
    pub fn nan(self) -> u64 {
        if self == Self::F64 { 0xfff8 << 48 } else { self.sign() - 1 }
    }

    /// The pattern just above the largest finite number.
    pub fn infinity(self) -> u64 {
        if self == Self::E4M3 { self.nan() } else { ((1 << self.exponent) - 1) << self.fraction }
    }

    /// The exponent of the smallest normal number.
    pub fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent - 1))
    }

    fn signed(self, negative: bool, magnitude: u64) -> u64 {
        if negative { self.sign() | magnitude } else { magnitude }
    }

    /// Replaces a subnormal number by a zero of its sign.
    #[inline(always)]
    pub fn flush(self, bits: u64) -> u64 {
        if (bits & (self.sign() - 1)) >> self.fraction == 0 { bits & self.sign() } else { bits }
    }

    /// The value of the low bits of `bits`.
    #[inline(always)]
    pub fn widen(self, bits: u64) -> f64 {
        if self == Self::F64 {
            return f64::from_bits(bits);
        }
        let magnitude = bits & (self.sign() - 1);
        let value = if magnitude < self.infinity() {
            let rescale = f64::from_bits(((2045 + self.least_exponent()) as u64) << 52);
            f64::from_bits(magnitude << (52 - self.fraction)) * rescale
        } else if magnitude == self.infinity() && self != Self::E4M3 {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits & self.sign() == 0 { value } else { -value }
    }

    pub fn narrow(self, x: f64, round: Round) -> u64 {
        if x.is_nan() {
            self.nan()
        } else if x.is_infinite() {
            self.signed(x < 0.0, self.infinity())
        } else {
            self.round(Exact::new(x), round)
        }
    }

    pub fn narrow_integer(self, x: i128, round: Round) -> u64 {
        self.round(Exact { negative: x < 0, digits: x.unsigned_abs(), exponent: 0 }, round)
    }

    fn round(self, x: Exact, round: Round) -> u64 {
        if x.digits == 0 {
            return self.signed(x.negative, 0);
        }
        let x = x.widened(127);
        let exponent = (x.exponent + 126).max(self.least_exponent());
        let dropped = (exponent - i32::from(self.fraction) - x.exponent) as u32;
        let (kept, rest) = match dropped {
            ..128 => ((x.digits >> dropped) as u64, x.digits << (128 - dropped)),
            _ => (0, 1),
        };
        const HALF: u128 = 1 << 127;
        let outwards = round == if x.negative { Round::Down } else { Round::Up };
        let (increment, may_overflow) = match round {
            Round::Nearest => (rest > HALF || (rest == HALF && kept & 1 == 1), true),
            Round::NearestAway => (rest >= HALF, true),
            _ => (outwards && rest != 0, outwards),
        };
        // The leading bit of `kept` adds one to the exponent field, and so does a carry out of it.
        let field = ((exponent - self.least_exponent()) as u64).min(1 << self.exponent);
        let magnitude = (field << self.fraction) + kept + u64::from(increment);
        self.signed(x.negative, magnitude.min(self.infinity() - u64::from(!may_overflow)))
    }

    pub fn multiply(self, a: f64, b: f64, round: Round) -> u64 {
        // The zero that changes the sign of no product.
        self.multiply_add(a, b, if round == Round::Down { 0.0 } else { -0.0 }, round)
    }

    pub fn multiply_add(self, a: f64, b: f64, c: f64, round: Round) -> u64 {
        if !(a.is_finite() && b.is_finite() && c.is_finite()) {
            return self.narrow(a.mul_add(b, c), round);
        }
        let [a, b, c] = [a, b, c].map(Exact::new);
        let product = Exact {
            negative: a.negative != b.negative,
            digits: a.digits * b.digits,
            exponent: a.exponent + b.exponent,
        };
        let mut sum = match (product.digits, c.digits) {
            (0, _) => c,
            (_, 0) => product,
            _ => product.plus(c),
        };
        if sum.digits == 0 && product.negative != c.negative {
            sum.negative = round == Round::Down;
        }
        self.round(sum, round)
    }

    pub fn divide(self, a: f64, b: f64, round: Round) -> u64 {
        if !(a.is_finite() && b.is_finite()) || a == 0.0 || b == 0.0 {
            return self.narrow(a / b, round);
        }
        let (a, b) = (Exact::new(a).widened(126), Exact::new(b));
        let digits = (a.digits / b.digits) | u128::from(a.digits % b.digits != 0);
        self.round(
            Exact { negative: a.negative != b.negative, digits, exponent: a.exponent - b.exponent },
            round,
        )
    }

    pub fn square_root(self, a: f64, round: Round) -> u64 {
        if !a.is_finite() || a <= 0.0 {
            return self.narrow(a.sqrt(), round);
        }
        let a = Exact::new(a).widened(125);
        let a = a.widened(125 + (a.exponent & 1) as u32);
        let root = a.digits.isqrt();
        let digits = root | u128::from(root * root != a.digits);
        self.round(Exact { negative: false, digits, exponent: a.exponent / 2 }, round)
    }
}
