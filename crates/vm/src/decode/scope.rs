//! The names inside one function, and the layout of its frame.

use std::collections::HashMap;

use super::place;
use crate::program::Slot;
use crate::syntax::{Function, Statement, Variable};
use crate::types::Space;

#[derive(Clone, Copy)]
pub enum Symbol<'a> {
    /// With its number in a range such as `%r<9>`.
    Register(&'a Variable<'a>, u32),
    /// Global, constant or shared.
    Static(&'a Variable<'a>),
    /// Local, or a parameter of a call, at this offset in the frame.
    Frame(&'a Variable<'a>, u32),
    KernelParameter(u32),
    Function(usize),
    /// The index of the label's statement.
    Label(u32),
    Targets(&'a [&'a str]),
}

#[derive(Default)]
struct Scope<'a> {
    parent: Option<usize>,
    names: HashMap<&'a str, Symbol<'a>>,
    ranges: HashMap<&'a str, &'a Variable<'a>>,
    /// The end of this scope's variables in the frame. Sibling scopes reuse the same bytes.
    frame_end: u32,
}

/// Every scope is filled in advance, because a jump can name a later label.
pub struct Scopes<'a> {
    scopes: Vec<Scope<'a>>,
    current: usize,
    opened: usize,
    pub frame_bytes: u32,
    pub parameters: Vec<Slot>,
    pub results: Vec<Slot>,
}

impl<'a> Scopes<'a> {
    pub fn new(function: &'a Function<'a>) -> Self {
        let (parameters, results) = Default::default();
        let mut this = Self {
            scopes: vec![Scope::default()],
            current: 0,
            opened: 0,
            frame_bytes: 0,
            parameters,
            results,
        };
        if function.is_kernel {
            let mut end = 0;
            for variable in &function.parameters {
                this.define(
                    variable.name,
                    Symbol::KernelParameter(place(&mut end, variable).start),
                );
            }
        } else {
            this.parameters = function
                .parameters
                .iter()
                .map(|variable| this.declare_in_frame(variable))
                .collect();
            this.results =
                function.results.iter().map(|variable| this.declare_in_frame(variable)).collect();
        }
        for (index, statement) in function.body.iter().enumerate() {
            match statement {
                Statement::Open => {
                    let frame_end = this.scopes[this.current].frame_end;
                    this.scopes.push(Scope {
                        parent: Some(this.current),
                        frame_end,
                        ..Scope::default()
                    });
                    this.open();
                }
                Statement::Close => this.close(),
                Statement::Label(name) => this.define(name, Symbol::Label(index as u32)),
                Statement::Targets(name, labels) => this.define(name, Symbol::Targets(labels)),
                Statement::Declare(variable) => match variable.space {
                    Space::Register if variable.range.is_some() => {
                        this.scopes[this.current].ranges.insert(variable.name, variable);
                    }
                    Space::Register => this.define(variable.name, Symbol::Register(variable, 0)),
                    Space::Local | Space::Parameter => drop(this.declare_in_frame(variable)),
                    _ => this.define(variable.name, Symbol::Static(variable)),
                },
                Statement::Instruction(_) => {}
            }
        }
        Self { opened: 0, ..this }
    }

    fn define(&mut self, name: &'a str, symbol: Symbol<'a>) {
        self.scopes[self.current].names.insert(name, symbol);
    }

    /// A `.reg` parameter gets a slot too, through which its value is passed.
    fn declare_in_frame(&mut self, variable: &'a Variable<'a>) -> Slot {
        // A scope's later variables must not overlap those of its earlier children.
        let end = &mut self.scopes[self.current].frame_end;
        if variable.space == Space::Local || self.current == 0 {
            *end = self.frame_bytes;
        }
        let slot = place(end, variable);
        self.frame_bytes = self.frame_bytes.max(slot.end);
        let in_register = variable.space == Space::Register;
        self.define(
            variable.name,
            if in_register {
                Symbol::Register(variable, 0)
            } else {
                Symbol::Frame(variable, slot.start)
            },
        );
        slot
    }

    pub fn open(&mut self) {
        self.opened += 1;
        self.current = self.opened;
    }

    pub fn close(&mut self) {
        self.current = self.scopes[self.current].parent.unwrap_or(0);
    }

    pub fn find(&self, name: &str) -> Option<Symbol<'a>> {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = name[prefix.len()..].parse().ok();
        let mut chain = std::iter::successors(Some(&self.scopes[self.current]), |scope| {
            Some(&self.scopes[scope.parent?])
        });
        chain.find_map(|scope| {
            let in_range = || {
                let (number, variable) = (number?, *scope.ranges.get(prefix)?);
                (number < variable.range?).then_some(Symbol::Register(variable, number))
            };
            in_range().or_else(|| scope.names.get(name).copied())
        })
    }
}
