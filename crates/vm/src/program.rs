//! A decoded kernel: what `decode` makes and `exec` runs.
//!
//! Every register is one or two rows of 32 bits, and every instruction is a few [`Op`]s on rows.

use std::ops::Range;

use crate::lanes::{RowFunction, WARP};
use crate::types::Space;

/// Barriers in a block.
pub const BARRIERS: usize = 16;

/// The number of a row: virtual at first, physical once rows are allocated.
pub type RowId = u32;

/// Rows with a fixed meaning.
pub mod fixed {
    use super::RowId;

    /// `%tid.x`; y and z follow.
    pub const THREAD_X: RowId = 0;
    /// The thread's linear index in its block.
    pub const THREAD: RowId = 3;
    /// The local address of the running function's frame.
    pub const FRAME: RowId = 4;
    /// The bytes that `alloca` has taken. A call saves it with the rows that follow.
    pub const ALLOCATED: RowId = 5;
    pub const COUNT: RowId = 6;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Row(RowId),
    Constant(u32),
}

/// Restricts an operation to the lanes where a predicate has a value.
#[derive(Debug, Clone, Copy)]
pub struct Guard {
    pub row: RowId,
    pub wanted: bool,
}

pub struct Op {
    pub action: Action,
    pub guard: Option<Guard>,
    pub inputs: Box<[Input]>,
    pub outputs: Box<[RowId]>,
    /// The byte offset of the instruction in the text.
    pub at: u32,
}

/// An address among the inputs takes two of them, low and high.
pub enum Action {
    /// A pure function, lane by lane.
    Map(RowFunction),
    Copy,
    /// Reads a value that the whole block shares.
    Read(Uniform),
    /// Inputs: the address. Outputs: the words, or one row for each element narrower than a word.
    Load(Access),
    /// Inputs: the address, then the data as for a load.
    Store(Access),
    /// Inputs: the address, and two wide operands. Outputs: the old value, if it is wanted.
    Atomic(Access, Update),
    Fence,
    /// Inputs: the address to write, the address to read, and how many bytes to read.
    StartCopy {
        to: Access,
        from: Access,
    },
    CommitCopies,
    /// Finishes the copies that at least `age` commits have followed.
    AwaitCopies {
        age: u32,
    },
    /// Inputs: as for `StartCopy`. The accesses are those of each 16 bytes.
    BulkCopy {
        to: Access,
        from: Access,
    },
    /// Input: a wide count of bytes. Output: their address.
    Allocate,
    /// Input: the address.
    Free,
    Jump(u32),
    /// Input: an index into these targets.
    JumpTable(Box<[u32]>),
    /// Input: the function's address.
    Call(Box<Call>),
    Return,
    Exit,
    Trap,
    /// Inputs: the addresses of the format and of its arguments. Output: the count of arguments.
    Print,
    /// Inputs: the addresses of the message and of the file's name, and the line.
    AssertionFailed,
    /// Inputs: the barrier, the count of threads (0 for all), a predicate.
    /// Outputs, if wanted: how many threads came with a true predicate, and how many with a false one.
    Barrier {
        wait: bool,
    },
    /// Input 0 is the mask of the lanes that meet here.
    Collective(Collective),
    /// Output: the lanes of the warp that are executing together.
    ActiveMask,
}

#[derive(Debug, Clone, Copy)]
pub enum Uniform {
    BlockIndex(usize),
    BlockExtent(usize),
    GridExtent(usize),
    DynamicSharedBytes,
    SharedBytes,
    /// The generic address of the dynamic shared memory.
    DynamicShared,
    Clock,
    /// The address of a module's variable.
    Variable(usize),
}

#[derive(Debug, Clone, Copy)]
pub struct Access {
    pub space: Space,
    /// Added to the address.
    pub offset: i64,
    /// In all; also the alignment.
    pub bytes: u32,
    /// Bytes that go to or come from one row: 1, 2 or 4.
    pub piece: u32,
    /// Whether a load extends the sign of a narrow piece.
    pub signed: bool,
    /// Atomic, volatile or with a memory order: two such accesses never race.
    pub strong: bool,
    /// Whether it is a compare-and-swap, which may race with the plain load that guesses the old value.
    pub swaps: bool,
}

/// Computes what an atomic stores, from the old value and two operands.
pub type Update = Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>;

/// One row, for one warp.
pub type WarpRow = [u32; WARP];

/// Computes outputs from the lanes that take part and their inputs.
pub type WarpFunction = Box<dyn Fn(u32, &[WarpRow], &mut [WarpRow]) + Send + Sync>;

pub struct Collective {
    /// Lanes at different instructions meet if these are equal.
    pub name: Box<str>,
    /// Whether it orders the memory accesses of its lanes.
    pub orders_memory: bool,
    pub function: WarpFunction,
}

/// Bytes of a frame.
pub type Slot = Range<u32>;

pub struct Call {
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
    /// The size of the caller's frame, after which the callee's starts.
    pub frame_bytes: u32,
    /// The rows of the caller. All functions share one set of rows.
    pub saved: Range<RowId>,
}

pub struct Callee {
    pub address: u64,
    pub entry: u32,
    pub parameters: Vec<Slot>,
    pub results: Vec<Slot>,
    pub frame_bytes: u32,
}

pub struct SharedVariable {
    pub description: String,
    /// Its position in the block's shared memory.
    pub offset: u32,
    pub bytes: u32,
}

#[derive(Default)]
pub struct Program {
    pub ops: Vec<Op>,
    pub entry: u32,
    pub rows: usize,
    /// In order of address.
    pub callees: Vec<Callee>,
    pub shared: Vec<SharedVariable>,
    pub static_shared_bytes: u32,
    /// The bytes of shared memory that the driver zeroes for cooperative groups, if the kernel uses them.
    pub reserved_shared: Range<u32>,
    /// Where dynamic shared memory starts.
    pub dynamic_shared_offset: u32,
    /// Local memory for each thread.
    pub stack_bytes: u32,
}

impl Action {
    pub fn targets_mut(&mut self) -> &mut [u32] {
        match self {
            Self::Jump(target) => std::slice::from_mut(target),
            Self::JumpTable(targets) => targets,
            _ => &mut [],
        }
    }
}
