//! PTX text as a tree. The grammar knows no opcodes, so an unknown instruction still parses.

mod operands;
mod parser;
mod tokens;

pub use parser::parse;

use crate::error::LineTable;
use crate::types::{Space, Type};

#[derive(Default)]
pub struct Unit<'a> {
    pub variables: Vec<Variable<'a>>,
    /// Definitions only: prototypes are dropped.
    pub functions: Vec<Function<'a>>,
    pub lines: LineTable,
}

#[derive(Clone)]
pub struct Variable<'a> {
    pub at: u32,
    pub name: &'a str,
    pub space: Space,
    /// `None` for a type that the machine lacks, such as `.texref`.
    pub ty: Option<Type>,
    /// The N of `.vN`, or 1.
    pub vector: u32,
    pub align: u32,
    pub bytes: u32,
    /// The N of `%r<N>`.
    pub range: Option<u32>,
    pub external: bool,
    /// With the index of the element that each value sets.
    pub initial: Vec<(u32, Initial<'a>)>,
}

#[derive(Clone)]
pub enum Initial<'a> {
    Number(Number),
    /// The address of a variable or function, or just one `byte` of it.
    Address {
        name: &'a str,
        offset: i64,
        byte: Option<u32>,
    },
}

#[derive(Default)]
pub struct Function<'a> {
    pub at: u32,
    pub name: &'a str,
    pub is_kernel: bool,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    /// `.maxntid`
    pub largest_block: Option<[u32; 3]>,
    /// `.reqntid`
    pub required_block: Option<[u32; 3]>,
    /// The position of a directive that asks for clusters of several blocks.
    pub cluster: Option<u32>,
    pub body: Vec<Statement<'a>>,
}

pub enum Statement<'a> {
    Declare(Box<Variable<'a>>),
    Label(&'a str),
    /// `name: .branchtargets a, b;`
    Targets(&'a str, Vec<&'a str>),
    Instruction(Instruction<'a>),
    Open,
    Close,
}

pub struct Instruction<'a> {
    pub at: u32,
    pub guard: Option<Operand<'a>>,
    pub opcode: &'a str,
    /// Without their dots.
    pub modifiers: Vec<&'a str>,
    pub operands: Vec<Operand<'a>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Integer(i64),
    /// `0f3F800000`
    Single(u32),
    Double(f64),
}

impl Number {
    /// The bits of this literal where a `ty` is expected.
    pub fn bits(self, ty: Type) -> u64 {
        use crate::softfloat::Round::Nearest;
        match (self, ty.format().filter(|_| !ty.packed)) {
            (Self::Integer(x), _) if ty == Type::PRED => u64::from(x != 0),
            (Self::Integer(x), Some(format)) if ty.bits >= 32 => {
                format.narrow_integer(x.into(), Nearest)
            }
            (Self::Integer(x), _) => x as u64,
            (Self::Single(x), _) if ty == Type::F64 => f64::from(f32::from_bits(x)).to_bits(),
            (Self::Single(x), _) => x.into(),
            (Self::Double(x), _) if ty.is_wide() => x.to_bits(),
            (Self::Double(x), Some(format)) => format.narrow(x, Nearest),
            (Self::Double(x), None) => (x as f32).to_bits().into(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Operand<'a> {
    Number(Number),
    Name(&'a str),
    /// `%tid.x`
    Component(&'a str, &'a str),
    /// `name+4`
    Offset(&'a str, i64),
    /// `!p`
    Not(&'a str),
    /// `[name+4]`, or `[4]`
    Address(Option<&'a str>, i64),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `(a, b)`
    List(Vec<Operand<'a>>),
    /// `a|b`
    Pair(Box<[Operand<'a>; 2]>),
    /// `[handle, {x, y}]`, as textures and tensor maps have it
    Coordinates(Vec<Operand<'a>>),
}
