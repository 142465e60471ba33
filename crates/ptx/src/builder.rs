use std::cell::RefCell;
use std::marker::PhantomData;

use bytemuck::Pod;

use crate::instruction::{Atom, Entry, Operand, REGISTER_CLASSES, SHARED_ARRAY, Statement};
use crate::{Arch, IntoVal, Number, Param, Ptr, Scalar, Shared, Type, Val};

/// One kernel under construction. Its blocks are one-dimensional.
#[derive(Debug)]
pub struct Builder {
    entry: RefCell<Entry>,
}

impl Builder {
    /// Starts a kernel for blocks of `threads` threads.
    pub fn new(name: &'static str, threads: usize, arch: Arch) -> Self {
        let entry = Entry {
            name,
            arch,
            threads,
            resident_blocks: None,
            parameters: Vec::new(),
            registers: [0; 3],
            labels: 0,
            body: Vec::new(),
        };
        Self { entry: RefCell::new(entry) }
    }

    /// The module's text.
    pub fn finish(self) -> String {
        self.entry.into_inner().to_string()
    }

    /// The architecture that the kernel is for.
    pub fn arch(&self) -> Arch {
        self.entry.borrow().arch
    }

    /// The threads in a block.
    pub fn threads(&self) -> usize {
        self.entry.borrow().threads
    }

    /// Lets the compiler use as many registers as leave room for this many blocks on a multiprocessor.
    pub fn resident_blocks(&self, blocks: usize) {
        self.entry.borrow_mut().resident_blocks = Some(blocks);
    }

    /// Declares the next parameter: `size` bytes, aligned to 16.
    pub fn parameter_bytes(&self, size: usize) -> Ptr<'_, Param> {
        let parameters = &mut self.entry.borrow_mut().parameters;
        parameters.push(size);
        Ptr::new(self, Atom::Parameter(parameters.len() - 1))
    }

    /// Declares the next parameter, which the host passes as the bytes of an `A`.
    pub fn parameter<A: Pod>(&self) -> Parameter<'_, A> {
        Parameter::at(self.parameter_bytes(size_of::<A>()))
    }

    /// The start of the block's dynamic shared memory.
    pub fn shared_memory(&self) -> Ptr<'_, Shared> {
        Ptr::new(self, self.symbol(SHARED_ARRAY).atom)
    }

    /// The thread's index in its block.
    pub fn thread(&self) -> Val<'_, i32> {
        self.symbol("%tid.x")
    }

    /// The block's index along x, y and z.
    pub fn block(&self) -> [Val<'_, i32>; 3] {
        ["%ctaid.x", "%ctaid.y", "%ctaid.z"].map(|name| self.symbol(name))
    }

    /// The blocks along x and y.
    pub fn grid(&self) -> [Val<'_, i32>; 2] {
        ["%nctaid.x", "%nctaid.y"].map(|name| self.symbol(name))
    }

    /// The threads that the block has, which may be fewer than [`threads`](Self::threads).
    pub fn launched_threads(&self) -> Val<'_, i32> {
        self.symbol("%ntid.x")
    }

    fn symbol(&self, name: &'static str) -> Val<'_, i32> {
        self.compute(&["mov"], &[Type::U32], &[Atom::Symbol(name)])
    }

    /// An immediate.
    pub fn constant<T: Number>(&self, value: T) -> Val<'_, T> {
        Val::new(self, Atom::Immediate(T::TYPE, value.bits()))
    }

    /// A register that can be assigned to, for values that cross a branch or a loop.
    pub fn var<'k, T: Scalar>(&'k self, initial: impl IntoVal<'k, T>) -> Var<'k, T> {
        Var(initial.into_val(self).copied())
    }

    /// A [`var`](Self::var) that must be assigned to before it is read.
    pub fn unset<T: Scalar>(&self) -> Var<'_, T> {
        Var(self.register())
    }

    /// Runs `body` in the threads where `condition` holds.
    pub fn when(&self, condition: Val<'_, bool>, body: impl FnOnce()) {
        let end = self.label();
        self.push(Statement::Branch(Some((condition.atom, false)), end));
        body();
        self.push(Statement::Label(end));
    }

    /// `if` and `else`.
    pub fn either(&self, condition: Val<'_, bool>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        let end = self.label();
        self.when(condition, || {
            then();
            self.push(Statement::Branch(None, end));
        });
        otherwise();
        self.push(Statement::Label(end));
    }

    /// A run-time loop over `start`, `start + step`, ... below `end`.
    pub fn repeat<'k>(
        &'k self,
        start: impl IntoVal<'k, i32>,
        end: impl IntoVal<'k, i32>,
        step: impl IntoVal<'k, i32>,
        body: impl FnOnce(Val<'k, i32>),
    ) {
        let (index, end) = (self.var(start), end.into_val(self));
        self.when(index.get().lt(end), || {
            self.do_while(|| {
                let current = index.get();
                body(current);
                let next = current + step;
                index.set(next);
                next.lt(end)
            });
        });
    }

    /// A run-time loop over `0..count`, at least once, that the assembler does not unroll.
    pub fn rolled_loop<'k>(&'k self, count: i32, body: impl FnOnce(Val<'k, i32>)) {
        let index = self.var(0);
        self.do_while(|| {
            self.emit(&[".pragma \"nounroll\""], &[], Vec::new());
            body(index.get());
            index.increase(1);
            index.get().lt(count)
        });
    }

    /// Runs `body` again for as long as it returns true.
    pub fn do_while<'k>(&'k self, body: impl FnOnce() -> Val<'k, bool>) {
        let top = self.label();
        self.push(Statement::Label(top));
        let again = body();
        self.push(Statement::Branch(Some((again.atom, true)), top));
    }

    fn label(&self) -> Atom {
        let labels = &mut self.entry.borrow_mut().labels;
        *labels += 1;
        Atom::Label(*labels)
    }

    fn push(&self, statement: Statement) {
        self.entry.borrow_mut().body.push(statement);
    }

    pub(crate) fn register<T: Scalar>(&self) -> Val<'_, T> {
        let class = REGISTER_CLASSES.iter().position(|&class| class == T::TYPE.bits());
        let count = &mut self.entry.borrow_mut().registers[class.expect("every type has a class")];
        *count += 1;
        Val::new(self, Atom::Register(T::TYPE.bits(), *count - 1))
    }

    pub(crate) fn emit(&self, words: &[&'static str], types: &[Type], operands: Vec<Operand>) {
        self.push(Statement::Instruction {
            words: words.to_vec(),
            types: types.to_vec(),
            operands,
        });
    }

    /// Emits an instruction whose result goes to a fresh register.
    pub(crate) fn compute<T: Scalar>(
        &self,
        words: &[&'static str],
        types: &[Type],
        sources: &[Atom],
    ) -> Val<'_, T> {
        let result = self.register();
        let operands = [result.atom].into_iter().chain(sources.iter().copied());
        self.emit(words, types, operands.map(Operand::from).collect());
        result
    }
}

/// An assignable register.
#[derive(Debug, Clone, Copy)]
pub struct Var<'k, T>(pub(crate) Val<'k, T>);

impl<'k, T: Scalar> Var<'k, T> {
    /// The value at this point; later assignments do not change it.
    pub fn get(self) -> Val<'k, T> {
        self.0.copied()
    }

    /// Assigns.
    pub fn set(self, value: impl IntoVal<'k, T>) {
        let k = self.0.builder;
        k.emit(&["mov"], &[T::TYPE], vec![self.0.atom.into(), value.into_val(k).atom.into()]);
    }
}

impl<'k, T: Number> Var<'k, T> {
    /// Adds to the value.
    pub fn increase(self, amount: impl IntoVal<'k, T>) {
        self.set(self.0 + amount);
    }

    /// Adds `a * b` to the value, rounding once.
    pub fn add_product(self, a: Val<'k, T>, b: Val<'k, T>) {
        a.mul_add_into(b, self.0, self.0);
    }
}

/// A kernel parameter that is a Rust struct, so that the host and the kernel share one definition.
#[derive(Debug, Clone, Copy)]
pub struct Parameter<'k, A> {
    address: Ptr<'k, Param>,
    marker: PhantomData<A>,
}

impl<'k, A: Pod> Parameter<'k, A> {
    /// The `A` that a parameter starts with.
    pub const fn at(address: Ptr<'k, Param>) -> Self {
        Self { address, marker: PhantomData }
    }

    /// The same parameter, `zero` bytes further on. The assembler cannot read it before it knows that number.
    pub fn after(self, zero: Val<'k, i32>) -> Self {
        Self::at(self.address + zero)
    }

    /// The field that `select` refers to.
    pub fn field<F>(self, select: impl Fn(&A) -> &F) -> Parameter<'k, F> {
        let probe = A::zeroed();
        let offset = std::ptr::from_ref(select(&probe)).addr() - (&raw const probe).addr();
        Parameter { address: self.address.offset(offset), marker: PhantomData }
    }

    /// Loads the field that `select` refers to.
    pub fn get<T: Number>(self, select: impl Fn(&A) -> &T) -> Val<'k, T> {
        self.field(select).address.load()
    }

    /// Loads the parameter's first bytes as a `T`.
    pub fn read_as<T: Number>(self) -> Val<'k, T> {
        self.address.load()
    }
}
