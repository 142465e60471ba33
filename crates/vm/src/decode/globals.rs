//! A module's symbols, and the initial values of its variables.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::function_address;
use super::scope::Symbol;
use crate::error::Problem;
use crate::syntax::{Function, Initial, Operand, Statement, Unit, Variable};
use crate::types::Space;

/// A `.global` or `.const` variable.
#[derive(Debug)]
pub struct Global {
    pub name: String,
    pub space: Space,
    pub bytes: u32,
    /// The rest is zero.
    pub initial: Vec<Patch>,
}

/// Puts some `bytes` of `target + value` at `offset`.
#[derive(Debug)]
pub struct Patch {
    pub offset: u32,
    pub bytes: Range<usize>,
    pub target: Target,
    pub value: u64,
}

#[derive(Debug)]
pub enum Target {
    Absolute,
    Global(usize),
}

pub struct Symbols<'a> {
    pub functions: &'a [Function<'a>],
    pub names: HashMap<&'a str, Symbol<'a>>,
    /// The index of each [`Global`], by the position of its declaration.
    pub globals: HashMap<u32, usize>,
    /// The functions that an indirect call can reach.
    pub address_taken: BTreeSet<usize>,
}

impl<'a> Symbols<'a> {
    pub fn collect(unit: &'a Unit<'a>) -> Result<(Self, Vec<Global>), Problem> {
        let mut names: HashMap<_, _> = unit
            .variables
            .iter()
            .map(|variable| (variable.name, Symbol::Static(variable)))
            .collect();
        for (index, function) in unit.functions.iter().enumerate() {
            if let Some(Symbol::Function(_)) = names.insert(function.name, Symbol::Function(index))
            {
                return Err(Problem {
                    at: function.at,
                    message: format!("`{}` is defined twice", function.name),
                });
            }
        }
        let mut symbols = Self {
            functions: &unit.functions,
            names,
            globals: HashMap::new(),
            address_taken: BTreeSet::new(),
        };
        let mut variables: Vec<_> = unit.variables.iter().collect();
        for statement in unit.functions.iter().flat_map(|function| &function.body) {
            match statement {
                Statement::Declare(variable) => variables.push(variable),
                Statement::Instruction(instruction) if instruction.opcode == "mov" => {
                    if let Some(Operand::Name(name)) = instruction.operands.get(1) {
                        symbols.take_address(name);
                    }
                }
                _ => {}
            }
        }
        variables.retain(|variable| {
            matches!(variable.space, Space::Global | Space::Constant) && !variable.external
        });
        // A variable that starts with the address of something that is missing is itself missing.
        variables.retain(|variable| {
            variable.initial.iter().all(|(_, initial)| match initial {
                Initial::Address { name, .. } => symbols.names.contains_key(name),
                Initial::Number(_) => true,
            })
        });
        symbols.globals =
            variables.iter().enumerate().map(|(index, variable)| (variable.at, index)).collect();
        let globals =
            variables.iter().map(|variable| symbols.global(variable)).collect::<Result<_, _>>()?;
        Ok((symbols, globals))
    }

    fn take_address(&mut self, name: &str) -> Option<u64> {
        let &Symbol::Function(index) = self.names.get(name)? else { return None };
        if !self.functions[index].is_kernel {
            self.address_taken.insert(index);
        }
        Some(function_address(index))
    }

    fn global(&mut self, variable: &Variable) -> Result<Global, Problem> {
        let mut initial = Vec::new();
        for (ty, (index, value)) in variable.ty.into_iter().cycle().zip(&variable.initial) {
            let mut patch = Patch {
                offset: index * ty.bytes(),
                bytes: 0..ty.bytes() as usize,
                target: Target::Absolute,
                value: 0,
            };
            match *value {
                Initial::Number(number) => patch.value = number.bits(ty),
                Initial::Address { name, offset, byte } => {
                    patch.bytes = byte.map_or(patch.bytes, |byte| byte as usize..byte as usize + 1);
                    patch.value = offset as u64;
                    if let Some(address) = self.take_address(name) {
                        patch.value = patch.value.wrapping_add(address);
                    } else if let Some(Symbol::Static(other)) = self.names.get(name)
                        && let Some(&index) = self.globals.get(&other.at)
                    {
                        patch.target = Target::Global(index);
                    } else {
                        return Err(Problem {
                            at: variable.at,
                            message: format!("`{name}` has no address in this module"),
                        });
                    }
                }
            }
            initial.push(patch);
        }
        Ok(Global {
            name: variable.name.to_owned(),
            space: variable.space,
            bytes: variable.bytes,
            initial,
        })
    }
}
