//! What can go wrong, and how it reads.

use std::collections::HashMap;
use std::fmt;

/// Any failure of this crate.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not PTX.
    #[error(transparent)]
    Syntax(#[from] SourceError),
    /// The kernel holds an instruction that is malformed, or that the machine lacks.
    #[error("kernel `{kernel}` cannot run: {reason}")]
    Unsupported {
        /// The kernel's name.
        kernel: String,
        /// The first such instruction.
        reason: SourceError,
    },
    /// The module has no such kernel or variable.
    #[error("{0}")]
    NotFound(String),
    /// The arguments or the dimensions do not suit the kernel. Nothing ran.
    #[error("invalid launch: {0}")]
    Launch(String),
    /// The host asked for too much memory, or used an address that is not valid.
    #[error("{0}")]
    Memory(String),
    /// The kernel went wrong while it ran.
    #[error(transparent)]
    Fault(#[from] Box<Fault>),
    /// The caller ended a launch early.
    #[error("the launch was interrupted")]
    Interrupted,
}

impl Error {
    /// The report, if a running kernel caused this error.
    pub fn fault(&self) -> Option<&Fault> {
        match self {
            Self::Fault(fault) => Some(fault),
            _ => None,
        }
    }
}

/// A problem at a place in the PTX text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}: `{text}`")]
pub struct SourceError {
    /// Counted from 1.
    pub line: u32,
    /// Counted from 1, in characters.
    pub column: u32,
    /// What is wrong.
    pub message: String,
    /// The text from that place to the end of its statement or line.
    pub text: String,
}

/// What `.file` and `.loc` say about the source that the text was compiled from.
#[derive(Debug, Default, Clone)]
pub(crate) struct LineTable {
    pub files: HashMap<u32, String>,
    /// From each byte offset on: the position, and that of the outermost call if it was inlined.
    changes: Vec<(u32, [Position; 2])>,
    outermost: HashMap<Position, Position>,
}

/// A file's number, a line and a column. Line 0 is none.
pub(crate) type Position = [u32; 3];

impl LineTable {
    pub fn record(&mut self, at: u32, position: Position, inlined_at: Option<Position>) {
        let outermost =
            inlined_at.map_or(position, |call| *self.outermost.get(&call).unwrap_or(&call));
        self.outermost.insert(position, outermost);
        self.changes.push((at, [position, outermost]));
    }

    pub fn describe(&self, at: u32) -> Option<String> {
        let &(_, positions) =
            self.changes[..self.changes.partition_point(|change| change.0 <= at)].last()?;
        let name = |[file, line, _]: Position| {
            let path = self.files.get(&file).filter(|_| line > 0)?;
            Some(format!("{}:{line}", path.rsplit(['/', '\\']).next()?))
        };
        match positions.map(name) {
            [Some(own), Some(call)] if own != call => Some(format!("{own}, inlined at {call}")),
            [own, call] => own.or(call),
        }
    }
}

/// PTX text, indexed by line.
#[derive(Debug)]
pub(crate) struct Source {
    text: String,
    line_starts: Vec<u32>,
    /// The count of characters before each chunk, so that a column on a huge line is quick to find.
    characters: Vec<u32>,
}

const CHUNK: usize = 1024;

fn count_characters(bytes: &[u8]) -> u32 {
    bytes.iter().filter(|&byte| byte >> 6 != 0b10).count() as u32
}

impl Source {
    pub fn new(text: &str) -> Self {
        let breaks = text.match_indices('\n').map(|(at, _)| at as u32 + 1);
        let totals = text.as_bytes().chunks(CHUNK).scan(0, |total, chunk| {
            *total += count_characters(chunk);
            Some(*total)
        });
        Self {
            text: text.to_owned(),
            line_starts: std::iter::once(0).chain(breaks).collect(),
            characters: std::iter::once(0).chain(totals).collect(),
        }
    }

    fn characters_before(&self, at: u32) -> u32 {
        let chunk = at as usize / CHUNK;
        self.characters[chunk] + count_characters(&self.text.as_bytes()[chunk * CHUNK..at as usize])
    }

    pub fn line(&self, at: u32) -> u32 {
        self.line_starts.partition_point(|&start| start <= at) as u32
    }

    /// The statement that starts at a byte offset, with its spacing tidied.
    pub fn statement(&self, at: u32) -> String {
        let rest = self.text.get(at as usize..).unwrap_or_default();
        // Compilers spread a call over several lines.
        let goes_on = |&c: &char| c != ';' && (c != '\n' || rest.starts_with("call"));
        let text: String = rest.chars().take(200).take_while(goes_on).collect();
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn error(&self, problem: Problem) -> SourceError {
        let line = self.line(problem.at);
        let start = self.line_starts[line as usize - 1];
        SourceError {
            line,
            column: self.characters_before(problem.at) - self.characters_before(start) + 1,
            message: problem.message,
            text: self.statement(problem.at),
        }
    }
}

/// A [`SourceError`] that still has a byte offset for a position.
#[derive(Debug)]
pub(crate) struct Problem {
    pub at: u32,
    pub message: String,
}

/// The kinds of fault in a running kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FaultKind {
    /// An access outside every allocation and variable.
    #[error("out-of-bounds access")]
    OutOfBounds,
    /// An address that is not a multiple of the size of the access.
    #[error("misaligned access")]
    Misaligned,
    /// An access to an allocation that was freed.
    #[error("use after free")]
    Freed,
    /// A store to constant memory or to a kernel parameter.
    #[error("write to read-only memory")]
    ReadOnly,
    /// Every remaining thread waits for something that cannot happen.
    #[error("deadlock")]
    Deadlock,
    /// The launch used up its steps.
    #[error("step budget exhausted")]
    StepBudget,
    /// The call stack, or the memory that the checks need, outgrew its limit.
    #[error("limit exceeded")]
    Limit,
    /// An operand has a value for which the instruction is undefined.
    #[error("invalid operand")]
    InvalidOperand,
    /// A `trap` instruction.
    #[error("trap")]
    Trap,
    /// A failed `assert`.
    #[error("assertion failed")]
    Assertion,
    /// Two threads touch the same byte, one of them writes, and nothing orders them.
    #[error("data race")]
    Race,
    /// A load of a byte that was never written.
    #[error("read of uninitialised memory")]
    Uninitialised,
    /// An access to the destination of a `cp.async` that has not been waited for.
    #[error("access to an unfinished asynchronous copy")]
    UnfinishedCopy,
}

/// One thread at one instruction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Site {
    /// The line of PTX, counted from 1.
    pub line: u32,
    /// The instruction.
    pub text: String,
    /// Such as `kernel.cu:12`, if the PTX was compiled with `-lineinfo` or `-G`.
    pub source: Option<String>,
    /// `blockIdx`.
    pub block: [u32; 3],
    /// `threadIdx`.
    pub thread: [u32; 3],
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { line, text, source, block, thread } = self;
        let source = source.as_ref().map_or(String::new(), |source| format!(" ({source})"));
        write!(f, "line {line}{source}: `{text}`, block {block:?}, thread {thread:?}")
    }
}

/// A position in device memory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    /// Such as ``shared variable `tile` `` or `allocation 2 (argument 1)`.
    pub allocation: String,
    /// Bytes from its start.
    pub offset: i64,
    /// Its length in bytes; 0 once it is freed.
    pub bytes: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "offset {} of {}", self.offset, self.allocation)?;
        if self.bytes > 0 {
            write!(f, ", which has {} bytes", self.bytes)?;
        }
        Ok(())
    }
}

/// The report of a kernel that went wrong.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    /// What happened.
    pub kind: FaultKind,
    /// The kernel's name.
    pub kernel: String,
    /// The particulars, in words.
    pub detail: String,
    /// Who did it.
    pub site: Site,
    /// The earlier access of a race, or the copy that is unfinished.
    pub other: Option<Site>,
    /// The memory concerned.
    pub place: Option<Place>,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in kernel `{}`: {}", self.kind, self.kernel, self.detail)?;
        if let Some(place) = &self.place {
            write!(f, "\n  at {place}")?;
        }
        write!(f, "\n  by {}", self.site)?;
        if let Some(other) = &self.other {
            write!(f, "\n  after {other}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Fault {}
