//! The [`Decoder`], with which `isa` reads an instruction's modifiers and builds its operations.

use std::collections::HashMap;

use super::scope::{Scopes, Symbol};
use super::{Decoded, Linker, function_address, rows};
use crate::error::Problem;
use crate::lanes::{RowFunction, Scalar, Word, vectorised};
use crate::program::{Action, Guard, Input, Op, RowId, Slot, fixed};
use crate::syntax::{Function, Instruction, Operand, Statement};
use crate::types::{Space, Type};
use crate::{isa, limits};

/// A value of up to 64 bits. Whatever lies above the width of its type is unspecified.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Value {
    pub low: Input,
    pub high: Input,
}

impl Value {
    pub fn constant(value: impl Word) -> Self {
        let [low, high] = value.split().map(Input::Constant);
        Self { low, high }
    }

    pub fn row(row: RowId) -> Self {
        Input::Row(row).into()
    }

    pub fn wide(low: Self, high: Self) -> Self {
        Self { low: low.low, high: high.low }
    }

    /// The values of type `ty` that consecutive rows hold.
    pub fn gather(rows: Vec<Self>, ty: Type) -> Vec<Self> {
        if ty.is_wide() {
            rows.chunks(2).map(|pair| Self::wide(pair[0], pair[1])).collect()
        } else {
            rows
        }
    }

    pub fn halves(self) -> [Self; 2] {
        [self.low.into(), self.high.into()]
    }

    /// The low row, and the high one if `wide`.
    pub fn inputs(self, wide: bool) -> impl Iterator<Item = Input> {
        [self.low, self.high].into_iter().take(1 + usize::from(wide))
    }
}

impl From<Input> for Value {
    fn from(low: Input) -> Self {
        Self { low, high: Input::Constant(0) }
    }
}

pub struct Body {
    pub ops: Vec<Op>,
    pub rows: usize,
    pub frame_bytes: u32,
    pub parameters: Vec<Slot>,
    pub results: Vec<Slot>,
}

pub struct Decoder<'l, 'a> {
    pub(super) linker: &'l mut Linker<'a>,
    pub(super) scopes: Scopes<'a>,
    pub function: &'a Function<'a>,
    pub(super) ops: Vec<Op>,
    /// For each virtual row, whether it lives only within one instruction.
    pub(super) temporary: Vec<bool>,
    /// The first row of each register, by its declaration's position and its number.
    pub(super) registers: HashMap<(u32, u32), RowId>,
    /// The carry flag of `add.cc` and its kin.
    pub carry: RowId,

    pub opcode: &'a str,
    pub operands: &'a [Operand<'a>],
    /// Those not yet taken.
    pub modifiers: Vec<&'a str>,
    /// Applies to every operation made from now on.
    guard: Option<Guard>,
    pub(super) operands_used: usize,
    pub(super) first_op: usize,
    at: u32,
}

pub(super) fn function<'a>(
    linker: &mut Linker<'a>,
    function: &'a Function<'a>,
) -> Result<Body, Problem> {
    let at_header = |message| Problem { at: function.at, message };
    linker
        .spend(function.body.len() / 4 + function.parameters.len() + function.results.len())
        .map_err(at_header)?;
    let mut decoder = Decoder {
        linker,
        scopes: Scopes::new(function),
        function,
        ops: Vec::new(),
        temporary: vec![false; fixed::COUNT as usize + 1],
        registers: HashMap::new(),
        carry: fixed::COUNT,
        opcode: "",
        operands: &[],
        modifiers: Vec::new(),
        guard: None,
        operands_used: 0,
        first_op: 0,
        at: function.at,
    };
    isa::enter(&mut decoder).map_err(at_header)?;
    let mut starts = Vec::with_capacity(function.body.len());
    for statement in &function.body {
        starts.push(decoder.ops.len() as u32);
        match statement {
            Statement::Open => decoder.scopes.open(),
            Statement::Close => decoder.scopes.close(),
            Statement::Instruction(instruction) => {
                decoder
                    .instruction(instruction)
                    .map_err(|message| Problem { at: instruction.at, message })?;
            }
            _ => {}
        }
    }
    decoder.guard = None;
    isa::leave(&mut decoder).map_err(at_header)?;

    let Decoder { mut ops, temporary, scopes, .. } = decoder;
    if scopes.frame_bytes > limits::STACK_BYTES {
        return Err(at_header(format!(
            "a thread needs over {} bytes of local memory",
            limits::STACK_BYTES
        )));
    }
    let frame_bytes = scopes.frame_bytes.next_multiple_of(16);
    ops.iter_mut()
        .flat_map(|op| op.action.targets_mut())
        .for_each(|target| *target = starts[*target as usize]);
    let rows = rows::allocate(&mut ops, &temporary);
    if rows > limits::LIVE_REGISTERS {
        return Err(at_header(format!(
            "over {} registers are live at once",
            limits::LIVE_REGISTERS
        )));
    }
    for op in &mut ops {
        if let Action::Call(call) = &mut op.action {
            (call.frame_bytes, call.saved) = (frame_bytes, fixed::ALLOCATED..rows as RowId);
        }
    }
    Ok(Body { ops, rows, frame_bytes, parameters: scopes.parameters, results: scopes.results })
}

impl<'a> Decoder<'_, 'a> {
    fn instruction(&mut self, instruction: &'a Instruction<'a>) -> Decoded {
        (self.at, self.opcode, self.operands) =
            (instruction.at, instruction.opcode, &instruction.operands);
        (self.first_op, self.operands_used, self.guard) = (self.ops.len(), 0, None);
        self.modifiers.clone_from(&instruction.modifiers);
        if self.modifiers.len() > 16 {
            return Err("too many modifiers".into());
        }
        self.guard = instruction.guard.as_ref().map(|guard| self.guard_of(guard)).transpose()?;
        isa::decode(self)?;
        if let Some(modifier) = self.modifiers.first() {
            return Err(format!(
                "`.{modifier}` is not supported on this form of `{}`",
                self.opcode
            ));
        }
        if self.operands_used < self.operands.len() {
            return Err(format!("expected {} operands", self.operands_used));
        }
        self.protect_guard();
        let rows: usize =
            self.ops[self.first_op..].iter().map(|op| op.inputs.len() + op.outputs.len()).sum();
        self.linker.spend((self.ops.len() - self.first_op).max(rows / 16))
    }

    /// Lets an instruction of several operations overwrite its own guard.
    fn protect_guard(&mut self) {
        let (Some(guard), Some((_, earlier))) =
            (self.guard, self.ops[self.first_op..].split_last())
        else {
            return;
        };
        if earlier.iter().any(|op| op.outputs.contains(&guard.row)) {
            let copy = self.temporary();
            let guards = self.ops[self.first_op..].iter_mut().filter_map(|op| op.guard.as_mut());
            guards.filter(|other| other.row == guard.row).for_each(|other| other.row = copy);
            self.guard = None;
            self.emit(Action::Copy, [Input::Row(guard.row)], [copy]);
            self.ops[self.first_op..].rotate_right(1);
        }
    }

    /// Takes the first modifier that `parse` knows.
    pub fn take<T>(&mut self, parse: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (index, value) = self
            .modifiers
            .iter()
            .enumerate()
            .find_map(|(index, name)| Some((index, parse(name)?)))?;
        self.modifiers.remove(index);
        Some(value)
    }

    /// Takes the first modifier that is one of `names`.
    pub fn any_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take(|name| names.contains(&name).then_some(name))
    }

    pub fn one_of(&mut self, names: &[&str]) -> Decoded<&'a str> {
        self.any_of(names).ok_or_else(|| format!("expected one of .{}", names.join(", .")))
    }

    /// Takes a modifier, if it is there.
    pub fn has(&mut self, name: &str) -> bool {
        self.any_of(&[name]).is_some()
    }

    /// Takes the next type.
    pub fn ty(&mut self) -> Decoded<Type> {
        self.take(Type::parse)
            .ok_or_else(|| format!("`{}` lacks a type that is supported", self.opcode))
    }

    pub fn space(&mut self) -> Space {
        self.take(|name| Space::parse(name).filter(|&space| space != Space::Register))
            .unwrap_or(Space::Generic)
    }

    pub fn unsupported<T>(&self) -> Decoded<T> {
        Err(format!("this form of `{}` is not supported", self.opcode))
    }

    pub fn temporary(&mut self) -> RowId {
        self.temporary.push(true);
        self.temporary.len() as RowId - 1
    }

    pub fn emit(
        &mut self,
        action: Action,
        inputs: impl IntoIterator<Item = Input>,
        outputs: impl IntoIterator<Item = RowId>,
    ) {
        let (inputs, outputs) = (inputs.into_iter().collect(), outputs.into_iter().collect());
        self.ops.push(Op { action, guard: self.guard, inputs, outputs, at: self.at });
    }

    /// Restricts the operations that `build` makes to the lanes where `condition` holds.
    pub fn only_where<T>(&mut self, condition: Value, build: impl FnOnce(&mut Self) -> T) -> T {
        let (outer, row) = (self.guard.take(), self.temporary());
        self.emit(Action::Copy, [Input::Constant(0)], [row]);
        self.guard = outer;
        self.emit(Action::Copy, [condition.low], [row]);
        self.guard = Some(Guard { row, wanted: true });
        let built = build(self);
        self.guard = outer;
        built
    }

    /// Makes an operation with `count` new rows for its outputs.
    pub fn produce(&mut self, action: Action, inputs: &[Input], count: usize) -> Vec<Value> {
        let rows: Vec<_> = (0..count).map(|_| self.temporary()).collect();
        self.emit(action, inputs.iter().copied(), rows.iter().copied());
        rows.into_iter().map(Value::row).collect()
    }

    /// Makes an operation with one result.
    pub fn compute(&mut self, action: Action, inputs: &[Input], wide: bool) -> Value {
        match self.produce(action, inputs, 1 + usize::from(wide))[..] {
            [low, high] => Value::wide(low, high),
            ref rows => rows[0],
        }
    }

    /// Applies a function that is worth compiling for each vector instruction set.
    pub fn fast<A, F: Scalar<A, N>, const N: usize>(
        &mut self,
        values: [Value; N],
        function: F,
    ) -> Value {
        let rows: RowFunction = Box::new(move |low, high, inputs| {
            vectorised(
                #[inline(always)]
                || function.apply(low, high, inputs),
            );
        });
        self.map(rows, &values, &F::WIDE_INPUTS, F::WIDE_OUTPUT)
    }

    /// Applies a function that is rare or cannot be vectorised.
    pub fn slow<A, F: Scalar<A, N>, const N: usize>(
        &mut self,
        values: [Value; N],
        function: F,
    ) -> Value {
        self.map(
            Box::new(move |low, high, inputs| function.apply(low, high, inputs)),
            &values,
            &F::WIDE_INPUTS,
            F::WIDE_OUTPUT,
        )
    }

    fn map(
        &mut self,
        function: RowFunction,
        values: &[Value],
        wide_inputs: &[bool],
        wide_output: bool,
    ) -> Value {
        let inputs: Vec<_> =
            values.iter().zip(wide_inputs).flat_map(|(value, &wide)| value.inputs(wide)).collect();
        self.compute(Action::Map(function), &inputs, wide_output)
    }

    /// Applies a bitwise operation to each row of a `ty`.
    pub fn by_halves<const N: usize>(
        &mut self,
        ty: Type,
        values: [Value; N],
        operation: impl Fn(&mut Self, [Value; N]) -> Value,
    ) -> Value {
        let low = operation(self, values);
        if ty.is_wide() {
            Value::wide(low, operation(self, values.map(|value| value.high.into())))
        } else {
            low
        }
    }

    /// Gives a value of an integer type all of 32 bits or, if `wide`, of 64.
    pub fn extend(&mut self, value: Value, ty: Type, wide: bool) -> Value {
        if ty.is_wide() {
            return value;
        }
        let spare = 32 - ty.bits;
        let low = match (value.low, ty.is_signed()) {
            _ if spare == 0 => value.low.into(),
            (Input::Constant(x), true) => Value::constant((x as i32) << spare >> spare),
            (Input::Constant(x), false) => Value::constant(x << spare >> spare),
            (_, true) => self.fast([value], move |x: i32| x << spare >> spare),
            (_, false) => self.fast([value], move |x: u32| x << spare >> spare),
        };
        if wide && ty.is_signed() {
            Value::wide(low, self.fast([low], |x: i32| x >> 31))
        } else {
            low
        }
    }

    pub fn label(&self, name: &str) -> Decoded<u32> {
        match self.symbol(name)? {
            Symbol::Label(statement) => Ok(statement),
            _ => Err(format!("`{name}` is not a label")),
        }
    }

    pub fn labels(&mut self, name: &str) -> Decoded<Box<[u32]>> {
        let Symbol::Targets(labels) = self.symbol(name)? else {
            return Err(format!("`{name}` is not a `.branchtargets`"));
        };
        self.linker.spend(labels.len())?;
        labels.iter().map(|label| self.label(label)).collect()
    }

    /// The address of a function that is called by name or through a register, if the module has it.
    pub fn callee(&mut self, name: &'a str) -> Decoded<Option<Value>> {
        let symbols = self.linker.symbols;
        match self.symbol(name) {
            Err(_) => Ok(None),
            Ok(Symbol::Function(index)) if !symbols.functions[index].is_kernel => {
                self.linker.reach(index);
                Ok(Some(Value::constant(function_address(index))))
            }
            Ok(Symbol::Register(..)) => {
                if !std::mem::replace(&mut self.linker.calls_indirectly, true) {
                    self.linker.spend(symbols.address_taken.len())?;
                    symbols.address_taken.iter().for_each(|&index| self.linker.reach(index));
                }
                self.read(&Operand::Name(name), Type::U64).map(Some)
            }
            Ok(_) => Err(format!("`{name}` is not a device function")),
        }
    }

    /// The local address from which `alloca` takes bytes, past all frames.
    pub fn dynamic_stack(&mut self) -> u32 {
        self.linker.allocates = true;
        limits::STACK_BYTES
    }

    pub fn parameter_slot(&self, index: usize) -> Option<Slot> {
        self.scopes.parameters.get(index).cloned()
    }

    pub fn result_slot(&self, index: usize) -> Option<Slot> {
        self.scopes.results.get(index).cloned()
    }

    /// Where an argument or a result of a call lies: its own slot if it is a `.param`, or else a new one
    /// together with the type to pass through it.
    pub fn call_slot(&mut self, operand: &Operand) -> Decoded<(Slot, Option<Type>)> {
        let symbol =
            if let Operand::Name(name) = operand { Some(self.symbol(name)?) } else { None };
        let ty = match symbol {
            Some(Symbol::Frame(variable, offset)) => {
                return Ok((offset..offset.saturating_add(variable.bytes), None));
            }
            Some(Symbol::Register(variable, _)) => variable.ty.unwrap_or(Type::U64),
            _ if matches!(operand, Operand::Number(crate::syntax::Number::Single(_))) => Type::F32,
            _ => Type::U64,
        };
        let start = self.scopes.frame_bytes.min(limits::STACK_BYTES).next_multiple_of(8);
        self.scopes.frame_bytes = start + 8;
        Ok((start..start + ty.bytes(), Some(ty)))
    }
}
