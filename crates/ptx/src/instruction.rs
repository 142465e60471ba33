//! What the builder records and the printer prints.

use crate::Type;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Atom {
    /// A register of a class given by [`Type::bits`].
    Register(Type, u32),
    Immediate(Type, u64),
    /// A special register or the shared array.
    Symbol(&'static str),
    Parameter(usize),
    Label(u32),
}

#[derive(Debug, Clone)]
pub(crate) enum Operand {
    Atom(Atom),
    Vector(Vec<Atom>),
    Address(Atom, i32),
}

impl From<Atom> for Operand {
    fn from(atom: Atom) -> Self {
        Self::Atom(atom)
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Statement {
    Instruction {
        /// The opcode and its modifiers.
        words: Vec<&'static str>,
        types: Vec<Type>,
        operands: Vec<Operand>,
    },
    /// A jump, taken if the predicate has the given value, or always.
    Branch(Option<(Atom, bool)>, Atom),
    Label(Atom),
}

/// A finished kernel.
#[derive(Debug)]
pub(crate) struct Entry {
    pub name: &'static str,
    pub arch: crate::Arch,
    pub threads: usize,
    pub resident_blocks: Option<usize>,
    /// The size of each parameter.
    pub parameters: Vec<usize>,
    /// How many registers there are of each of [`REGISTER_CLASSES`].
    pub registers: [u32; 3],
    pub labels: u32,
    pub body: Vec<Statement>,
}

pub(crate) const REGISTER_CLASSES: [Type; 3] = [Type::Pred, Type::B32, Type::B64];
pub(crate) const SHARED_ARRAY: &str = "shared_memory";
