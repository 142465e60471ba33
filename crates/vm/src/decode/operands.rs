//! Reading and writing an instruction's operands.

use super::scope::Symbol;
use super::{Decoded, Decoder, Value, function_address};
use crate::isa;
use crate::program::{Action, Guard, Input, RowId, Uniform, fixed};
use crate::syntax::{Number, Operand};
use crate::types::{Space, Type};

/// A memory operand: `base + offset` in `space`.
#[derive(Clone, Copy)]
pub struct Address {
    pub space: Space,
    pub base: Value,
    pub offset: i64,
}

impl<'a> Decoder<'_, 'a> {
    pub(super) fn symbol(&self, name: &str) -> Decoded<Symbol<'a>> {
        let found = self.scopes.find(name).or_else(|| self.linker.symbols.names.get(name).copied());
        found.ok_or_else(|| format!("`{name}` is not declared, or not supported"))
    }

    pub fn operand(&mut self, index: usize) -> Decoded<&'a Operand<'a>> {
        self.operands_used = self.operands_used.max(index + 1);
        self.operands
            .get(index)
            .ok_or_else(|| format!("expected more than {} operands", self.operands.len()))
    }

    pub fn name(&mut self, index: usize) -> Decoded<&'a str> {
        match self.operand(index)? {
            Operand::Name(name) => Ok(name),
            _ => Err(format!("operand {} must be a name", index + 1)),
        }
    }

    pub fn immediate(&mut self, index: usize) -> Decoded<u32> {
        match self.operand(index)? {
            &Operand::Number(Number::Integer(value @ 0..=0xffff_ffff)) => Ok(value as u32),
            _ => Err(format!("operand {} must be a whole number", index + 1)),
        }
    }

    pub fn input(&mut self, index: usize, ty: Type) -> Decoded<Value> {
        let operand = self.operand(index)?;
        self.read(operand, ty)
    }

    /// The `N` operands after the destination.
    pub fn inputs<const N: usize>(&mut self, ty: Type) -> Decoded<[Value; N]> {
        let mut values = [Value::constant(0); N];
        for (index, value) in values.iter_mut().enumerate() {
            *value = self.input(index + 1, ty)?;
        }
        Ok(values)
    }

    /// Writes the destination.
    pub fn output(&mut self, ty: Type, value: Value) -> Decoded {
        let operand = self.operand(0)?;
        self.write(operand, ty, value)
    }

    /// Writes a destination that may be `d|p`.
    pub fn output_pair(
        &mut self,
        ty: Type,
        value: Value,
        second: impl FnOnce(&mut Self) -> Value,
    ) -> Decoded {
        let Operand::Pair(pair) = self.operand(0)? else { return self.output(ty, value) };
        let second = second(self);
        self.write(&pair[0], ty, value)?;
        self.write(&pair[1], Type::PRED, second)
    }

    /// The elements of `{a, b}` or of a vector register. One element needs no braces.
    pub fn elements(&mut self, index: usize, count: usize) -> Decoded<Vec<Operand<'a>>> {
        match self.operand(index)? {
            Operand::Vector(elements) if elements.len() == count => Ok(elements.clone()),
            Operand::Name(name) if (2..=4).contains(&count) => Ok(["x", "y", "z", "w"][..count]
                .iter()
                .map(|component| Operand::Component(name, component))
                .collect()),
            scalar if count == 1 => Ok(vec![scalar.clone()]),
            _ => Err(format!("operand {} must have {count} elements", index + 1)),
        }
    }

    pub fn input_vector(&mut self, index: usize, count: usize, ty: Type) -> Decoded<Vec<Value>> {
        self.elements(index, count)?.iter().map(|element| self.read(element, ty)).collect()
    }

    pub fn output_vector(&mut self, ty: Type, values: &[Value]) -> Decoded {
        self.elements(0, values.len())?
            .iter()
            .zip(values)
            .try_for_each(|(element, &value)| self.write(element, ty, value))
    }

    /// The first row and the declared type, if the operand is a register.
    pub fn register(&mut self, operand: &Operand) -> Option<(RowId, Type)> {
        let (name, component) = match *operand {
            Operand::Name(name) => (name, None),
            Operand::Component(name, component) => (name, Some(component)),
            _ => return None,
        };
        let Symbol::Register(variable, number) = self.scopes.find(name)? else { return None };
        let element = match component {
            None if variable.vector == 1 => 0,
            Some(component) if variable.vector > 1 && component.len() == 1 => {
                "xyzwrgba".find(component)? as u32 % 4
            }
            _ => return None,
        };
        let ty = variable.ty.filter(|_| element < variable.vector)?;
        let width = 1 + u32::from(ty.is_wide());
        let first = *self.registers.entry((variable.at, number)).or_insert_with(|| {
            let first = self.temporary.len();
            self.temporary.resize(first + (width * variable.vector) as usize, false);
            first as RowId
        });
        Some((first + element * width, ty))
    }

    /// As [`Self::register`], and checks that it can hold a `ty`.
    fn register_for(&mut self, operand: &Operand, ty: Type) -> Decoded<Option<(RowId, Type)>> {
        match self.register(operand) {
            Some((_, declared))
                if declared.bits < ty.bits || (declared == Type::PRED) != (ty == Type::PRED) =>
            {
                Err(format!(
                    "a {}-bit register stands for a {}-bit operand",
                    declared.bits, ty.bits
                ))
            }
            register => Ok(register),
        }
    }

    pub(super) fn guard_of(&mut self, operand: &Operand) -> Decoded<Guard> {
        let (Operand::Name(name) | Operand::Not(name)) = *operand else {
            return Err("a guard must be a predicate".into());
        };
        match self.register_for(&Operand::Name(name), Type::PRED)? {
            Some((row, _)) => Ok(Guard { row, wanted: matches!(operand, Operand::Name(_)) }),
            None => Err(format!("`{name}` is not a declared predicate")),
        }
    }

    pub fn read(&mut self, operand: &Operand, ty: Type) -> Decoded<Value> {
        if let Some((row, _)) = self.register_for(operand, ty)? {
            return Ok(if ty.is_wide() {
                Value::wide(Value::row(row), Value::row(row + 1))
            } else {
                Value::row(row)
            });
        }
        match *operand {
            Operand::Number(number) => Ok(Value::constant(number.bits(ty))),
            Operand::Not(name) if ty == Type::PRED => {
                let value = self.read(&Operand::Name(name), ty)?;
                Ok(self.fast([value], |x: bool| !x))
            }
            Operand::Vector(ref elements) if elements.len() == 1 => self.read(&elements[0], ty),
            Operand::Component(name, component) => self
                .special(name, component)?
                .ok_or_else(|| format!("`{name}.{component}` is not declared, or not supported")),
            Operand::Name(name) | Operand::Offset(name, _) => {
                if let Some(value) = self.special(name, "")? {
                    return Ok(value);
                }
                let Address { base, offset, .. } = self.locate(name, Space::Generic)?;
                let extra = if let Operand::Offset(_, extra) = *operand { extra } else { 0 };
                Ok(isa::displace(self, base, offset.wrapping_add(extra)))
            }
            _ => Err("expected a register or a number".into()),
        }
    }

    /// A register that is wider than `ty` gets the value extended.
    pub fn write(&mut self, operand: &Operand, ty: Type, mut value: Value) -> Decoded {
        let Some((row, declared)) = self.register_for(operand, ty)? else {
            return match operand {
                Operand::Name("_") => Ok(()),
                Operand::Vector(elements) if elements.len() == 1 => {
                    self.write(&elements[0], ty, value)
                }
                Operand::Name(name) => Err(format!("`{name}` is not a declared register")),
                _ => Err("the destination must be a register".into()),
            };
        };
        if declared.bits > ty.bits {
            value = self.extend(value, ty, declared.is_wide());
        }
        (row..)
            .zip(value.inputs(declared.is_wide()))
            .for_each(|(row, input)| self.assign(row, input));
        Ok(())
    }

    /// Sets a row, if possible by redirecting the operation that computed `input`.
    pub fn assign(&mut self, row: RowId, input: Input) {
        if let Input::Row(source) = input
            && self.temporary[source as usize]
        {
            for op in self.ops[self.first_op..].iter_mut().rev() {
                if op.outputs.contains(&row) {
                    break;
                }
                if let Some(output) = op.outputs.iter_mut().find(|output| **output == source) {
                    *output = row;
                    return;
                }
                if op.inputs.contains(&input) || op.inputs.contains(&Input::Row(row)) {
                    break;
                }
            }
        }
        self.emit(Action::Copy, [input], [row]);
    }

    pub fn address(&mut self, index: usize, space: Space) -> Decoded<Address> {
        let &Operand::Address(name, offset) = self.operand(index)? else {
            return Err(format!("operand {} must be an address such as `[%rd1+4]`", index + 1));
        };
        let Some(name) = name else {
            return Ok(Address { space, base: Value::constant(0), offset });
        };
        let address = self.locate(name, space)?;
        Ok(Address { offset: address.offset.wrapping_add(offset), ..address })
    }

    pub fn frame_address(&self, offset: u32) -> Address {
        let base =
            if self.function.is_kernel { Value::constant(0) } else { Value::row(fixed::FRAME) };
        Address { space: Space::Local, base, offset: offset.into() }
    }

    /// The address that a register holds, in `space`, or that a variable has, in its own space.
    fn locate(&mut self, name: &str, space: Space) -> Decoded<Address> {
        let at = |space, base| Address { space, base, offset: 0 };
        let address = match self.symbol(name)? {
            Symbol::Register(variable, _) => {
                let ty = if variable.ty.is_some_and(Type::is_wide) { Type::U64 } else { Type::U32 };
                let Some((row, _)) = self.register_for(&Operand::Name(name), ty)? else {
                    return Err(format!("`{name}` is not a scalar register of up to 64 bits"));
                };
                let high = if ty.is_wide() { Value::row(row + 1) } else { Value::constant(0) };
                return Ok(at(space, Value::wide(Value::row(row), high)));
            }
            Symbol::Frame(variable, offset) if variable.space == space => {
                return Ok(self.frame_address(offset));
            }
            Symbol::Frame(_, offset) => self.frame_address(offset),
            Symbol::KernelParameter(offset) => at(Space::Parameter, Value::constant(offset)),
            Symbol::Function(index) => at(Space::Generic, Value::constant(function_address(index))),
            Symbol::Static(variable) if variable.space == Space::Shared && variable.external => {
                self.linker.dynamic_shared_align =
                    self.linker.dynamic_shared_align.max(variable.align);
                at(Space::Shared, self.compute(Action::Read(Uniform::DynamicShared), &[], false))
            }
            Symbol::Static(variable) if variable.space == Space::Shared => at(
                Space::Shared,
                Value::constant(self.linker.shared_address(
                    variable.at,
                    variable.name,
                    variable.bytes,
                    variable.align,
                )? as u32),
            ),
            Symbol::Static(variable) => match self.linker.symbols.globals.get(&variable.at) {
                Some(&index) => at(
                    variable.space,
                    self.compute(Action::Read(Uniform::Variable(index)), &[], true),
                ),
                None => return Err(format!("`{name}` depends on another module")),
            },
            Symbol::Label(_) | Symbol::Targets(_) => return Err(format!("`{name}` is a label")),
        };
        if space != Space::Generic && space != address.space {
            return Err(format!("`{name}` is in another state space"));
        }
        Ok(address)
    }
}
