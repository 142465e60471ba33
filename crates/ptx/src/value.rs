use std::marker::PhantomData;
use std::ops;

use crate::instruction::{Atom, Operand};
use crate::{Builder, Float, Global, Integer, Number, Ptr, Scalar, Type};

/// A register or an immediate. Floating-point operators round to nearest and are never fused or reordered.
#[derive(Debug, Clone, Copy)]
pub struct Val<'k, T> {
    pub(crate) builder: &'k Builder,
    pub(crate) atom: Atom,
    marker: PhantomData<T>,
}

/// A [`Val`], or a Rust number that becomes an immediate.
pub trait IntoVal<'k, T> {
    /// Converts.
    fn into_val(self, builder: &'k Builder) -> Val<'k, T>;
}

impl<'k, T> IntoVal<'k, T> for Val<'k, T> {
    fn into_val(self, _: &'k Builder) -> Self {
        self
    }
}

impl<'k, T: Number> IntoVal<'k, T> for T {
    fn into_val(self, builder: &'k Builder) -> Val<'k, T> {
        builder.constant(self)
    }
}

impl<'k, T: Scalar> Val<'k, T> {
    pub(crate) const fn new(builder: &'k Builder, atom: Atom) -> Self {
        Self { builder, atom, marker: PhantomData }
    }

    /// The kernel that this value belongs to.
    pub const fn builder(self) -> &'k Builder {
        self.builder
    }

    pub(crate) fn copied(self) -> Self {
        self.builder.compute(&["mov"], &[T::TYPE], &[self.atom])
    }

    /// The bits of an immediate.
    pub const fn known(self) -> Option<u64> {
        if let Atom::Immediate(_, bits) = self.atom { Some(bits) } else { None }
    }

    /// This value in a register, for the places where PTX takes no immediate.
    pub(crate) fn in_register(self) -> Self {
        if matches!(self.atom, Atom::Register(..)) { self } else { self.copied() }
    }

    fn binary<R: Scalar>(
        self,
        words: &[&'static str],
        ty: Type,
        other: impl IntoVal<'k, T>,
    ) -> Val<'k, R> {
        self.builder.compute(words, &[ty], &[self.atom, other.into_val(self.builder).atom])
    }
}

macro_rules! comparisons {
    ($($name:ident $doc:literal),+) => {$(
        #[doc = $doc]
        pub fn $name(self, other: impl IntoVal<'k, T>) -> Val<'k, bool> {
            self.binary(&["setp", stringify!($name)], T::TYPE, other)
        }
    )+};
}

impl<'k, T: Number> Val<'k, T> {
    comparisons!(eq "`==`", ne "`!=`, but false for a NaN", lt "`<`", le "`<=`", ge "`>=`");

    /// The smaller of the two.
    pub fn min(self, other: impl IntoVal<'k, T>) -> Self {
        self.binary(&["min"], T::TYPE, other)
    }

    /// The larger of the two.
    pub fn max(self, other: impl IntoVal<'k, T>) -> Self {
        self.binary(&["max"], T::TYPE, other)
    }

    /// `self * factor + addend`, rounded once.
    pub fn mul_add(self, factor: impl IntoVal<'k, T>, addend: impl IntoVal<'k, T>) -> Self {
        let (k, result) = (self.builder, self.builder.register());
        self.mul_add_into(factor.into_val(k), addend.into_val(k), result);
        result
    }

    pub(crate) fn mul_add_into(self, factor: Self, addend: Self, result: Self) {
        let words = if T::TYPE.is_float() { ["fma", "rn"] } else { ["mad", "lo"] };
        let operands = [result, self, factor, addend].map(|value| value.atom.into());
        self.builder.emit(&words, &[T::TYPE], operands.into());
    }

    /// Converts the value: floats round to nearest, ties to even, and saturate into an integer type.
    pub fn convert<U: Number>(self) -> Val<'k, U> {
        self.convert_to(U::TYPE)
    }

    /// Like [`convert`](Self::convert), to a type that may be narrower than its register.
    pub fn convert_to<U: Number>(self, to: Type) -> Val<'k, U> {
        let words: &[&str] = match (T::TYPE, to) {
            (from, to) if from == to => return self.reinterpret(),
            (Type::F32, Type::F64) => &["cvt"],
            (_, to) if to.is_float() => &["cvt", "rn"],
            (from, _) if from.is_float() => &["cvt", "rni"],
            _ => &["cvt"],
        };
        self.builder.compute(words, &[to, T::TYPE], &[self.in_register().atom])
    }

    /// The same bits as another type of the same size.
    pub fn reinterpret<U: Number>(self) -> Val<'k, U> {
        assert_eq!(T::TYPE.size(), U::TYPE.size());
        Val::new(self.builder, self.in_register().atom)
    }

    /// The value's 32-bit words, lowest first.
    pub fn to_words(self) -> Vec<Val<'k, u32>> {
        if T::TYPE.size() == 4 {
            return vec![self.reinterpret()];
        }
        let words: Vec<Val<u32>> = vec![self.builder.register(), self.builder.register()];
        let halves = Operand::Vector(words.iter().map(|word| word.atom).collect());
        self.builder.emit(&["mov"], &[Type::B64], vec![halves, self.in_register().atom.into()]);
        words
    }

    /// The inverse of [`to_words`](Self::to_words).
    pub fn from_words(words: &[Val<'k, u32>]) -> Self {
        assert_eq!(4 * words.len(), T::TYPE.size());
        if let [word] = words {
            return word.reinterpret();
        }
        let (k, value) = (words[0].builder, words[0].builder.register());
        let halves = Operand::Vector(words.iter().map(|word| word.in_register().atom).collect());
        k.emit(&["mov"], &[Type::B64], vec![value.atom.into(), halves]);
        value
    }
}

impl<'k, T: Float> Val<'k, T> {
    /// The magnitude.
    pub fn abs(self) -> Self {
        self.builder.compute(&["abs"], &[T::TYPE], &[self.atom])
    }

    /// The square root.
    pub fn sqrt(self) -> Self {
        self.builder.compute(&["sqrt", "rn"], &[T::TYPE], &[self.atom])
    }

    /// The nearest whole number, ties to even.
    pub fn round(self) -> Self {
        self.builder.compute(&["cvt", "rni"], &[T::TYPE, T::TYPE], &[self.in_register().atom])
    }

    /// Whether it is a NaN.
    pub fn is_nan(self) -> Val<'k, bool> {
        self.binary(&["setp", "nan"], T::TYPE, self)
    }
}

impl<T: Float> ops::Neg for Val<'_, T> {
    type Output = Self;

    fn neg(self) -> Self {
        self.builder.compute(&["neg"], &[T::TYPE], &[self.atom])
    }
}

impl<T: Float> ops::Div for Val<'_, T> {
    type Output = Self;

    fn div(self, divisor: Self) -> Self {
        self.binary(&["div", "rn"], T::TYPE, divisor)
    }
}

impl<'k, T: Integer> Val<'k, T> {
    /// `>>` by a number of bits that is known only at run time.
    pub fn shifted_right(self, bits: Val<'k, u32>) -> Self {
        self.builder.compute(&["shr"], &[T::TYPE], &[self.atom, bits.atom])
    }
}

impl<T: Integer> ops::Shr<usize> for Val<'_, T> {
    type Output = Self;

    fn shr(self, bits: usize) -> Self {
        self.shifted_right(self.builder.constant(bits as u32))
    }
}

impl<'k> Val<'k, bool> {
    /// `if self { then } else { otherwise }`, without a branch.
    pub fn select<T: Number>(
        self,
        then: impl IntoVal<'k, T>,
        otherwise: impl IntoVal<'k, T>,
    ) -> Val<'k, T> {
        let k = self.builder;
        k.compute(
            &["selp"],
            &[T::TYPE],
            &[then.into_val(k).atom, otherwise.into_val(k).atom, self.atom],
        )
    }
}

impl<'k> Val<'k, i32> {
    /// The whole 64-bit product.
    pub fn widening_mul(self, other: impl IntoVal<'k, i32>) -> Val<'k, i64> {
        self.binary(&["mul", "wide"], Type::S32, other)
    }

    /// Quotient and remainder of values that are not negative, which is cheaper than signed division.
    pub fn div_rem(self, divisor: impl IntoVal<'k, i32>) -> (Self, Self) {
        let divisor = divisor.into_val(self.builder);
        let unsigned = self.reinterpret::<u32>();
        // The assembler divides the long way even by a constant.
        let quotient: Self = match divisor.atom {
            Atom::Immediate(_, by) if by.is_power_of_two() => {
                return ((unsigned >> by.ilog2() as usize).reinterpret(), self & (by as i32 - 1));
            }
            Atom::Immediate(_, by) => {
                let reciprocal = (1_u64 << (32 + by.ilog2())).div_ceil(by) as u32;
                (unsigned.mul_high(reciprocal) >> by.ilog2() as usize).reinterpret()
            }
            _ => self.binary(&["div"], Type::U32, divisor),
        };
        (quotient, self - quotient * divisor)
    }
}

impl<'k> Val<'k, u32> {
    /// One word of four 8-bit or two 16-bit integers, lowest first, each saturated to `narrow`.
    pub fn pack_saturated(values: &[Val<'k, i32>], narrow: Type) -> Self {
        let (k, words) = (values[0].builder, ["cvt", "pack", "sat"]);
        match *values {
            [low, high] => k.compute(&words, &[narrow, Type::S32], &[high.atom, low.atom]),
            _ => values.chunks(2).rev().fold(k.constant(0), |above, pair| {
                k.compute(
                    &words,
                    &[narrow, Type::S32, Type::B32],
                    &[pair[1].atom, pair[0].atom, above.atom],
                )
            }),
        }
    }

    /// Picks four of the eight bytes of `self` (0 to 3) and `high` (4 to 7), lowest first. Adding 8 to an index
    /// gives that byte's sign, replicated.
    pub fn permute(self, high: impl IntoVal<'k, u32>, bytes: [usize; 4]) -> Self {
        let k = self.builder;
        let selector = k.constant(bytes.iter().rev().fold(0, |all, &byte| all << 4 | byte as u32));
        k.compute(&["prmt"], &[Type::B32], &[self.atom, high.into_val(k).atom, selector.atom])
    }

    /// The high word of the product.
    pub fn mul_high(self, other: impl IntoVal<'k, u32>) -> Self {
        self.binary(&["mul", "hi"], Type::U32, other)
    }

    /// The low word of `high:self` shifted right by `bits` modulo 32.
    pub fn funnel_right(self, high: Self, bits: Self) -> Self {
        self.builder.compute(
            &["shf", "r", "wrap"],
            &[Type::B32],
            &[self.atom, high.atom, bits.atom],
        )
    }
}

impl<'k> Val<'k, u64> {
    /// This number as an address in global memory.
    pub fn pointer(self) -> Ptr<'k, Global> {
        Ptr::new(self.builder, self.in_register().atom)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident for $bound:ident: $integer:expr, $float:expr, $ty:expr;)+) => {$(
        impl<'k, T: $bound, R: IntoVal<'k, T>> ops::$trait<R> for Val<'k, T> {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                self.binary(if T::TYPE.is_float() { &$float } else { &$integer }, $ty, other)
            }
        }
    )+};
}

operators! {
    Add add for Number: ["add"], ["add", "rn"], T::TYPE;
    Sub sub for Number: ["sub"], ["sub", "rn"], T::TYPE;
    Mul mul for Number: ["mul", "lo"], ["mul", "rn"], T::TYPE;
    BitXor bitxor for Scalar: ["xor"], ["xor"], T::TYPE.bits();
    Rem rem for Integer: ["rem"], [], T::TYPE;
    BitAnd bitand for Scalar: ["and"], ["and"], T::TYPE.bits();
    BitOr bitor for Scalar: ["or"], ["or"], T::TYPE.bits();
}

impl ops::Not for Val<'_, bool> {
    type Output = Self;

    fn not(self) -> Self {
        self.builder.compute(&["not"], &[Type::Pred], &[self.atom])
    }
}
