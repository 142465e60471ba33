//! From a syntax tree to programs: one for each kernel, with the functions that it can reach.

mod builder;
mod globals;
mod operands;
mod rows;
mod scope;
mod special;

use std::collections::{HashMap, HashSet};

pub use builder::{Decoder, Value};
pub use globals::{Global, Target};
pub use operands::Address;

use crate::error::Problem;
use crate::limits;
use crate::memory::{FUNCTION_WINDOW, SHARED_VARIABLE_SHIFT, shared_address, window_base};
use crate::module::Parameter;
use crate::program::{Action, Callee, Program, SharedVariable};
use crate::syntax::{Function, Unit, Variable};
use globals::Symbols;

/// The error says what is wrong with the instruction being decoded.
pub type Decoded<T = ()> = Result<T, String>;

pub struct DecodedModule<'a> {
    pub globals: Vec<Global>,
    pub kernels: Vec<(&'a Function<'a>, Vec<Parameter>, Result<Program, Problem>)>,
}

pub fn module<'a>(unit: &'a Unit<'a>) -> Result<DecodedModule<'a>, Problem> {
    let (symbols, globals) = Symbols::collect(unit)?;
    let mut budget = limits::MODULE_OPERATIONS;
    let mut kernels = Vec::new();
    for (index, function) in
        unit.functions.iter().enumerate().filter(|(_, function)| function.is_kernel)
    {
        let mut end = 0;
        let parameters = function.parameters.iter().map(|variable| {
            let offset = place(&mut end, variable).start;
            Parameter { name: variable.name.to_owned(), bytes: variable.bytes, offset }
        });
        let parameters = parameters.collect();
        let allowance = budget.min(limits::KERNEL_OPERATIONS);
        let mut linker = Linker::new(&symbols, allowance);
        let program = match function.cluster {
            Some(at) => {
                Err(Problem { at, message: "thread block clusters are not supported".into() })
            }
            None if end > limits::PARAMETER_BYTES => Err(Problem {
                at: function.at,
                message: format!("the parameters have over {} bytes", limits::PARAMETER_BYTES),
            }),
            None => linker.link(index),
        };
        budget -= allowance - linker.budget;
        kernels.push((function, parameters, program));
    }
    Ok(DecodedModule { globals, kernels })
}

/// Lays a variable out after `end`, and moves `end` past it.
fn place(end: &mut u32, variable: &Variable) -> std::ops::Range<u32> {
    let start = end.checked_next_multiple_of(variable.align).unwrap_or(u32::MAX);
    *end = start.saturating_add(variable.bytes);
    start..*end
}

fn function_address(index: usize) -> u64 {
    window_base(FUNCTION_WINDOW) + 16 * index as u64
}

/// What the functions of one kernel share while they are decoded.
struct Linker<'a> {
    symbols: &'a Symbols<'a>,
    /// Operations that may still be made.
    budget: usize,
    reached: HashSet<usize>,
    undecoded: Vec<usize>,
    calls_indirectly: bool,
    /// Whether any of them has an `alloca`.
    allocates: bool,
    program: Program,
    /// By the position of the declaration.
    shared_addresses: HashMap<u32, u64>,
    dynamic_shared_align: u32,
}

impl<'a> Linker<'a> {
    fn new(symbols: &'a Symbols<'a>, budget: usize) -> Self {
        Self {
            symbols,
            budget,
            reached: HashSet::new(),
            undecoded: Vec::new(),
            calls_indirectly: false,
            allocates: false,
            program: Program::default(),
            shared_addresses: HashMap::new(),
            dynamic_shared_align: 16,
        }
    }

    fn reach(&mut self, function: usize) {
        if self.reached.insert(function) {
            self.undecoded.push(function);
        }
    }

    fn spend(&mut self, operations: usize) -> Decoded {
        let left = self.budget.checked_sub(operations);
        self.budget = left.unwrap_or(0);
        left.map(drop).ok_or_else(|| {
            let (kernel, module) = (limits::KERNEL_OPERATIONS, limits::MODULE_OPERATIONS);
            format!("too much code: the limit is {kernel} operations in a kernel and {module} in a module")
        })
    }

    /// Where cooperative groups keep the barriers and the exchanges of tiles of several warps.
    fn reserved_shared(&mut self) -> Decoded<u64> {
        const BYTES: u32 = 288;
        let address = self.shared_address(u32::MAX, "%reserved_smem_offset_1", BYTES, 16)?;
        let offset = address as u32 % (1 << SHARED_VARIABLE_SHIFT);
        self.program.reserved_shared = offset..offset + BYTES;
        Ok(address)
    }

    /// The address of the variable that is declared at `at`.
    fn shared_address(&mut self, at: u32, name: &str, bytes: u32, align: u32) -> Decoded<u64> {
        if let Some(&address) = self.shared_addresses.get(&at) {
            return Ok(address);
        }
        let Program { shared, static_shared_bytes, .. } = &mut self.program;
        let offset = static_shared_bytes.checked_next_multiple_of(align).unwrap_or(u32::MAX);
        *static_shared_bytes = offset.saturating_add(bytes);
        if *static_shared_bytes > limits::SHARED_BYTES || shared.len() == limits::SHARED_VARIABLES {
            let (bytes, count) = (limits::SHARED_BYTES, limits::SHARED_VARIABLES);
            return Err(format!(
                "too much shared memory: the limit is {bytes} bytes in {count} variables"
            ));
        }
        shared.push(SharedVariable {
            description: format!("shared variable `{name}`"),
            offset,
            bytes,
        });
        let address = shared_address(shared.len(), offset);
        self.shared_addresses.insert(at, address);
        Ok(address)
    }

    fn link(&mut self, kernel: usize) -> Result<Program, Problem> {
        self.reach(kernel);
        let mut bodies = Vec::new();
        while let Some(index) = self.undecoded.pop() {
            bodies.push((index, builder::function(self, &self.symbols.functions[index])?));
        }
        let mut program = std::mem::take(&mut self.program);
        // The lowest program counter runs first, so with callees first a caller's other lanes wait for them.
        for (index, mut body) in bodies.into_iter().rev() {
            let entry = program.ops.len() as u32;
            for op in &mut body.ops {
                op.action.targets_mut().iter_mut().for_each(|target| *target += entry);
            }
            program.ops.append(&mut body.ops);
            program.rows = program.rows.max(body.rows);
            program.stack_bytes = program.stack_bytes.saturating_add(body.frame_bytes);
            if index == kernel {
                program.entry = entry;
            } else {
                let builder::Body { parameters, results, frame_bytes, .. } = body;
                program.callees.push(Callee {
                    address: function_address(index),
                    entry,
                    parameters,
                    results,
                    frame_bytes,
                });
            }
        }
        program.callees.sort_by_key(|callee| callee.address);
        let nests = program.ops[..program.entry as usize]
            .iter()
            .any(|op| matches!(op.action, Action::Call(_)));
        program.stack_bytes = match (self.allocates, nests) {
            (true, _) => 2 * limits::STACK_BYTES,
            (false, true) => limits::STACK_BYTES,
            (false, false) => program.stack_bytes.min(limits::STACK_BYTES),
        };
        program.dynamic_shared_offset =
            program.static_shared_bytes.next_multiple_of(self.dynamic_shared_align);
        Ok(program)
    }
}
