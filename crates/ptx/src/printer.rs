//! The only place where PTX becomes text.

use std::fmt::{Display, Formatter, Result};

use crate::Type;
use crate::instruction::{Atom, Entry, Operand, REGISTER_CLASSES, SHARED_ARRAY, Statement};

/// The ISA of CUDA 12.0, the first with `sm_90a`.
const ISA_VERSION: &str = "8.0";

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(match self {
            Self::Pred => ".pred",
            Self::U8 => ".u8",
            Self::S8 => ".s8",
            Self::U16 => ".u16",
            Self::S16 => ".s16",
            Self::F16 => ".f16",
            Self::Bf16 => ".bf16",
            Self::F16x2 => ".f16x2",
            Self::Bf16x2 => ".bf16x2",
            Self::Tf32 => ".tf32",
            Self::B32 => ".b32",
            Self::U32 => ".u32",
            Self::S32 => ".s32",
            Self::F32 => ".f32",
            Self::B64 => ".b64",
            Self::U64 => ".u64",
            Self::S64 => ".s64",
            Self::F64 => ".f64",
        })
    }
}

const fn register_prefix(class: Type) -> &'static str {
    match class {
        Type::Pred => "%p",
        Type::B64 => "%d",
        _ => "%r",
    }
}

impl Display for Atom {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match *self {
            Self::Register(class, number) => write!(f, "{}{number}", register_prefix(class)),
            Self::Immediate(Type::F32, bits) => write!(f, "0f{bits:08X}"),
            Self::Immediate(Type::F64, bits) => write!(f, "0d{bits:016X}"),
            Self::Immediate(_, bits) => write!(f, "{}", bits.cast_signed()),
            Self::Symbol(name) => f.write_str(name),
            Self::Parameter(number) => write!(f, "param{number}"),
            Self::Label(number) => write!(f, "$L{number}"),
        }
    }
}

fn list(f: &mut Formatter<'_>, items: &[impl Display], separator: &str) -> Result {
    (items.iter().enumerate())
        .try_for_each(|(i, item)| write!(f, "{}{item}", if i == 0 { "" } else { separator }))
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Atom(atom) => atom.fmt(f),
            Self::Vector(atoms) => {
                f.write_str("{")?;
                list(f, atoms, ", ")?;
                f.write_str("}")
            }
            Self::Address(base, 0) => write!(f, "[{base}]"),
            Self::Address(base, offset) => write!(f, "[{base}+{offset}]"),
        }
    }
}

impl Display for Statement {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Instruction { words, types, operands } => {
                f.write_str("    ")?;
                list(f, words, ".")?;
                list(f, types, "")?;
                f.write_str(if operands.is_empty() { "" } else { " " })?;
                list(f, operands, ", ")?;
                f.write_str(";")
            }
            Self::Branch(None, target) => write!(f, "    bra {target};"),
            Self::Branch(Some((predicate, true)), target) => {
                write!(f, "    @{predicate} bra {target};")
            }
            Self::Branch(Some((predicate, false)), target) => {
                write!(f, "    @!{predicate} bra {target};")
            }
            Self::Label(label) => write!(f, "{label}:"),
        }
    }
}

impl Display for Entry {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        writeln!(f, ".version {ISA_VERSION}\n.target {}\n.address_size 64\n", self.arch.name())?;
        writeln!(f, ".extern .shared .align 1024 .b8 {SHARED_ARRAY}[];\n")?;
        let parameters: Vec<String> = (self.parameters.iter().enumerate())
            .map(|(i, size)| format!("\n    .param .align 16 .b8 {}[{size}]", Atom::Parameter(i)))
            .collect();
        writeln!(f, ".visible .entry {}({}\n)", self.name, parameters.join(","))?;
        writeln!(f, ".maxntid {}, 1, 1", self.threads)?;
        if let Some(blocks) = self.resident_blocks {
            writeln!(f, ".minnctapersm {blocks}")?;
        }
        writeln!(f, "{{")?;
        for (class, count) in REGISTER_CLASSES.into_iter().zip(self.registers) {
            writeln!(f, "    .reg {class} {}<{}>;", register_prefix(class), count.max(1))?;
        }
        self.body.iter().try_for_each(|statement| writeln!(f, "{statement}"))?;
        writeln!(f, "    ret;\n}}")
    }
}
