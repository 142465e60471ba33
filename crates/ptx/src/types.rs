/// The oldest GPU generation that a kernel must run on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Arch {
    /// Turing and later.
    Sm75,
    /// Ampere and later: asynchronous copies.
    Sm80,
    /// Hopper alone.
    Sm90a,
}

impl Arch {
    /// Every architecture.
    pub const ALL: [Self; 3] = [Self::Sm75, Self::Sm80, Self::Sm90a];

    /// The name in PTX and on `ptxas`'s command line.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sm75 => "sm_75",
            Self::Sm80 => "sm_80",
            Self::Sm90a => "sm_90a",
        }
    }
}

/// A PTX type. Those narrower than 32 bits exist in memory only, and widen into 32-bit registers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Type {
    Pred,
    U8,
    S8,
    U16,
    S16,
    F16,
    Bf16,
    F16x2,
    Bf16x2,
    Tf32,
    B32,
    U32,
    S32,
    F32,
    B64,
    U64,
    S64,
    F64,
}

impl Type {
    /// Bytes in memory.
    pub const fn size(self) -> usize {
        match self {
            Self::Pred | Self::U8 | Self::S8 => 1,
            Self::U16 | Self::S16 | Self::F16 | Self::Bf16 => 2,
            Self::F16x2 | Self::Bf16x2 | Self::Tf32 => 4,
            Self::B32 | Self::U32 | Self::S32 | Self::F32 => 4,
            Self::B64 | Self::U64 | Self::S64 | Self::F64 => 8,
        }
    }

    pub(crate) const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The type of the registers that hold this one, which bitwise instructions also take.
    pub(crate) const fn bits(self) -> Self {
        match self {
            Self::Pred => Self::Pred,
            _ if self.size() == 8 => Self::B64,
            _ => Self::B32,
        }
    }
}

/// A Rust type that stands for a register type.
pub trait Scalar: Copy + 'static {
    /// The PTX type.
    const TYPE: Type;

    /// The bits of an immediate.
    fn bits(self) -> u64;
}

/// A scalar with arithmetic.
pub trait Number: Scalar + Default {}

/// `f32` or `f64`.
pub trait Float: Number {
    /// Rounds to this type.
    fn nearest(value: f64) -> Self;
}

impl Float for f32 {
    fn nearest(value: f64) -> Self {
        value as Self
    }
}

impl Float for f64 {
    fn nearest(value: f64) -> Self {
        value
    }
}

/// A whole number.
pub trait Integer: Number {}

macro_rules! scalars {
    ($($rust:ty: $ptx:ident $(+ $class:ident)*, $bits:expr;)+) => {$(
        impl Scalar for $rust {
            const TYPE: Type = Type::$ptx;

            fn bits(self) -> u64 {
                $bits(self)
            }
        }
        $(impl $class for $rust {})*
    )+};
}

scalars! {
    bool: Pred, u64::from;
    u32: U32 + Number + Integer, u64::from;
    u64: U64 + Number + Integer, u64::from;
    i32: S32 + Number + Integer, |value| i64::from(value).cast_unsigned();
    i64: S64 + Number + Integer, i64::cast_unsigned;
    f32: F32 + Number, |value| u64::from(f32::to_bits(value));
    f64: F64 + Number, f64::to_bits;
}
