use std::marker::PhantomData;
use std::ops::Add;

use crate::instruction::{Atom, Operand};
use crate::{Arch, Builder, Number, Type, Val};

/// An address space.
pub trait Space: Copy {
    /// The space's name in PTX.
    const NAME: &'static str;
}

macro_rules! spaces {
    ($($doc:literal $space:ident $name:literal),+) => {$(
        #[doc = $doc]
        #[derive(Debug, Clone, Copy)]
        pub struct $space;

        impl Space for $space {
            const NAME: &'static str = $name;
        }
    )+};
}

spaces!(
    "Device memory." Global "global",
    "A block's own memory." Shared "shared",
    "The kernel's parameters." Param "param"
);

/// A byte address. Constant offsets cost nothing, as they become part of the access.
#[derive(Debug, Clone, Copy)]
pub struct Ptr<'k, S> {
    pub(crate) builder: &'k Builder,
    base: Atom,
    offset: i32,
    /// The cache operator of its accesses, if any.
    caching: &'static [&'static str],
    marker: PhantomData<S>,
}

fn vector<T>(values: &[Val<'_, T>]) -> (&'static [&'static str], Operand) {
    let atoms = || values.iter().map(|value| value.atom).collect();
    match values.len() {
        1 => (&[], values[0].atom.into()),
        2 => (&["v2"], Operand::Vector(atoms())),
        4 => (&["v4"], Operand::Vector(atoms())),
        other => panic!("PTX has no vectors of {other}"),
    }
}

impl<'k, S: Space> Ptr<'k, S> {
    pub(crate) const fn new(builder: &'k Builder, base: Atom) -> Self {
        Self { builder, base, offset: 0, caching: &[], marker: PhantomData }
    }

    /// The address `bytes` further on.
    pub fn offset(self, bytes: usize) -> Self {
        Self { offset: self.offset + i32::try_from(bytes).expect("offsets fit 32 bits"), ..self }
    }

    pub(crate) const fn operand(self) -> Operand {
        Operand::Address(self.base, self.offset)
    }

    /// Loads one value.
    pub fn load<T: Number>(self) -> Val<'k, T> {
        self.load_as(T::TYPE)
    }

    /// Loads a value that may be narrower than its register, extending it as `stored` says.
    pub fn load_as<T: Number>(self, stored: Type) -> Val<'k, T> {
        self.load_all(stored, 1)[0]
    }

    /// Loads 1, 2 or 4 values with one access, which must be aligned to its whole size.
    pub fn load_vector<T: Number>(self, count: usize) -> Vec<Val<'k, T>> {
        self.load_all(T::TYPE, count)
    }

    fn load_all<T: Number>(self, stored: Type, count: usize) -> Vec<Val<'k, T>> {
        let values: Vec<_> = (0..count).map(|_| self.builder.register()).collect();
        let (width, operand) = vector(&values);
        let words = [&["ld", S::NAME], self.caching, width].concat();
        self.builder.emit(&words, &[stored], vec![operand, self.operand()]);
        values
    }

    /// Stores one value.
    pub fn store<T: Number>(self, value: Val<'k, T>) {
        self.store_as(T::TYPE, value);
    }

    /// Stores the low bytes of a value.
    pub fn store_as<T: Number>(self, stored: Type, value: Val<'k, T>) {
        self.store_all(stored, &[value]);
    }

    /// Stores consecutive values in accesses of up to 16 bytes, each aligned to its whole size.
    pub fn store_vector<T: Number>(self, values: &[Val<'k, T>]) {
        for (i, part) in values.chunks(16 / T::TYPE.size()).enumerate() {
            self.offset(16 * i).store_all(T::TYPE, part);
        }
    }

    fn store_all<T: Number>(self, stored: Type, values: &[Val<'k, T>]) {
        let values: Vec<_> = values.iter().map(|value| value.in_register()).collect();
        let (width, operand) = vector(&values);
        let words = [&["st", S::NAME], self.caching, width].concat();
        self.builder.emit(&words, &[stored], vec![self.operand(), operand]);
    }
}

impl<'k> Ptr<'k, Shared> {
    /// Starts copying 4, 8 or 16 aligned bytes here; [`Builder::wait_for_copies`] completes it.
    pub fn copy_from(self, source: Ptr<'k, Global>, bytes: usize) {
        let k = self.builder;
        if k.arch() < Arch::Sm80 {
            return self.store_vector(&source.load_vector::<u32>(bytes / 4));
        }
        self.start_copy(source, bytes, None);
    }

    /// From `sm_80` on: like [`copy_from`](Self::copy_from) where `present` holds, and elsewhere writes zeros.
    pub fn copy_or_clear(self, source: Ptr<'k, Global>, bytes: usize, present: Val<'k, bool>) {
        self.start_copy(source, bytes, Some(present.select(bytes as u32, 0)));
    }

    fn start_copy(self, source: Ptr<'k, Global>, bytes: usize, read: Option<Val<'k, u32>>) {
        // Only whole 16-byte copies may bypass the L1 cache.
        let mut words =
            vec!["cp", "async", if bytes == 16 { "cg" } else { "ca" }, "shared", "global"];
        words.extend(source.caching);
        let sizes = [self.builder.constant(bytes as u32)]
            .into_iter()
            .chain(read)
            .map(|size| size.atom.into());
        self.builder.emit(
            &words,
            &[],
            [self.operand(), source.operand()].into_iter().chain(sizes).collect(),
        );
    }

    /// The same address, kept in a register. From `sm_90a` on, the assembler would otherwise work it out from a slow
    /// special register wherever it is used.
    pub fn held(self) -> Self {
        let below = self.builder.thread() - (1 << 20);
        Self { base: Val::new(self.builder, self.base).max(below).atom, ..self }
    }

    /// The address in units of 16 bytes, as a matrix descriptor has it.
    pub(crate) fn in_chunks(self) -> Val<'k, u32> {
        ((Val::<u32>::new(self.builder, self.base) & 0x3FFFF) >> 4)
            + self.offset.cast_unsigned() / 16
    }
}

impl<'k> Ptr<'k, Global> {
    /// Accesses go past the multiprocessor's own cache: for what other blocks write, and for what it reads once.
    pub const fn uncached(self) -> Self {
        Self { caching: &["cg"], ..self }
    }

    /// A copy from here brings its whole line into the second-level cache, for the copies that will follow.
    pub const fn with_neighbours(self) -> Self {
        Self { caching: &["L2::128B"], ..self }
    }

    /// The address as a number.
    pub fn address(self) -> Val<'k, u64> {
        Val::new(self.builder, self.base) + i64::from(self.offset).cast_unsigned()
    }
}

impl<'k> Add<Val<'k, i64>> for Ptr<'k, Global> {
    type Output = Self;

    fn add(self, bytes: Val<'k, i64>) -> Self {
        Self { base: (bytes + Val::new(self.builder, self.base)).atom, ..self }
    }
}

impl<'k> Add<Val<'k, i32>> for Ptr<'k, Global> {
    type Output = Self;

    fn add(self, bytes: Val<'k, i32>) -> Self {
        self + bytes.convert::<i64>()
    }
}

impl<'k> Add<Val<'k, i32>> for Ptr<'k, Shared> {
    type Output = Self;

    fn add(self, bytes: Val<'k, i32>) -> Self {
        Self { base: (bytes + Val::new(self.builder, self.base)).atom, ..self }
    }
}

impl<'k> Add<Val<'k, i32>> for Ptr<'k, Param> {
    type Output = Self;

    fn add(self, bytes: Val<'k, i32>) -> Self {
        let base = Val::<i64>::new(self.builder, self.base).in_register();
        Self { base: (base + bytes.convert::<i64>()).atom, ..self }
    }
}
