//! PTX's types and state spaces.

use crate::softfloat::Format;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Bits,
    Unsigned,
    Signed,
    Float(Format),
    Predicate,
}

/// A scalar, or two of them packed into one register.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Type {
    pub class: Class,
    /// Of the whole register.
    pub bits: u32,
    pub packed: bool,
}

impl Type {
    pub const PRED: Self = Self::new(Class::Predicate, 1);
    pub const U32: Self = Self::new(Class::Unsigned, 32);
    pub const S32: Self = Self::new(Class::Signed, 32);
    pub const U64: Self = Self::new(Class::Unsigned, 64);
    pub const F32: Self = Self::new(Class::Float(Format::F32), 32);
    pub const F64: Self = Self::new(Class::Float(Format::F64), 64);

    pub const fn new(class: Class, bits: u32) -> Self {
        Self { class, bits, packed: false }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let scalar = name.strip_suffix("x2");
        let float = |format, bits| Self::new(Class::Float(format), bits);
        let ty = match scalar.unwrap_or(name) {
            "pred" => Self::PRED,
            "f64" => Self::F64,
            "f32" => Self::F32,
            "tf32" => float(Format::TF32, 32),
            "f16" => float(Format::F16, 16),
            "bf16" => float(Format::BF16, 16),
            "e4m3" => float(Format::E4M3, 8),
            "e5m2" => float(Format::E5M2, 8),
            other => {
                let (class, bits) = match other.split_at_checked(1)? {
                    ("b", bits) => (Class::Bits, bits),
                    ("u", bits) => (Class::Unsigned, bits),
                    ("s", bits) => (Class::Signed, bits),
                    _ => return None,
                };
                Self::new(class, bits.parse().ok().filter(|bits| matches!(bits, 8 | 16 | 32 | 64))?)
            }
        };
        match scalar {
            Some(_) => {
                matches!(ty.bits, 8 | 16).then_some(Self { bits: ty.bits * 2, packed: true, ..ty })
            }
            None => Some(ty),
        }
    }

    pub fn bytes(self) -> u32 {
        self.bits.div_ceil(8)
    }

    /// Whether a value takes two rows.
    pub fn is_wide(self) -> bool {
        self.bits == 64
    }

    pub fn is_signed(self) -> bool {
        self.class == Class::Signed
    }

    pub fn is_integer(self) -> bool {
        matches!(self.class, Class::Bits | Class::Unsigned | Class::Signed)
    }

    pub fn format(self) -> Option<Format> {
        match self.class {
            Class::Float(format) => Some(format),
            _ => None,
        }
    }

    /// The least and the greatest value of an integer type.
    pub fn range(self) -> (i128, i128) {
        if self.is_signed() {
            (-1 << (self.bits - 1), (1 << (self.bits - 1)) - 1)
        } else {
            (0, (1 << self.bits) - 1)
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Register,
    Generic,
    Global,
    Constant,
    Shared,
    Local,
    Parameter,
}

impl Space {
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "reg" => Self::Register,
            "global" => Self::Global,
            "const" => Self::Constant,
            // Every block is a cluster of its own.
            "shared" | "shared::cta" | "shared::cluster" => Self::Shared,
            "local" => Self::Local,
            "param" | "param::entry" | "param::func" => Self::Parameter,
            _ => return None,
        })
    }
}
