//! Running a program: a grid of blocks, a block of groups, a group of up to 256 lanes.

mod access;
mod barrier;
mod block;
mod call;
mod collective;
mod copies;
mod group;
mod heap;
mod print;
mod registers;
mod spaces;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use crate::check::{Checker, History};
use crate::error::{Error, Fault, FaultKind, Site};
use crate::launch::{Argument, Checks, Launch};
use crate::memory::{Memory, Words, window_of};
use crate::module::Kernel;
use crate::program::Program;
use block::Worker;

/// A thread at an operation.
#[derive(Debug, Clone, Copy, Default)]
pub struct Actor {
    pub block: u64,
    pub thread: u32,
    pub pc: u32,
}

/// A fault, before it is put into words.
pub struct Trap {
    pub kind: FaultKind,
    pub detail: String,
    /// Whoever raises it gives the thread; its group and block add the rest.
    pub actor: Actor,
    pub other: Option<Actor>,
    /// A generic address.
    pub address: Option<u64>,
}

impl Trap {
    #[cold]
    pub fn new(kind: FaultKind, thread: usize, detail: impl Into<String>) -> Box<Self> {
        let actor = Actor { thread: thread as u32, ..Actor::default() };
        Box::new(Self { kind, detail: detail.into(), actor, other: None, address: None })
    }

    pub fn at(mut self: Box<Self>, address: u64) -> Box<Self> {
        self.address = Some(address);
        self
    }
}

pub type Ran<T = ()> = Result<T, Box<Trap>>;

/// What all the blocks of a launch share.
pub struct Grid<'a> {
    kernel: &'a Kernel,
    program: &'a Program,
    launch: Launch,
    arguments: &'a [Argument],
    memory: &'a Memory,
    variables: &'a [u64],
    parameters: Words,
    parameter_bytes: u32,
    next_block: AtomicU64,
    /// The lowest block that has faulted. Later ones give up.
    faulted_block: AtomicU64,
    steps: AtomicU64,
    /// Held for each strong access, which makes atomics of any width indivisible and orders memory.
    strong: Mutex<()>,
    output: Mutex<Vec<u8>>,
    /// Host threads.
    workers: u64,
    stop: &'a (dyn Fn() -> bool + Sync),
    interrupted: AtomicBool,
}

/// How often the caller is asked whether to stop, while its thread has no block to run.
const IDLE_INTERVAL: Duration = Duration::from_millis(20);

fn out_of_memory() -> Error {
    Error::Memory("the host is out of memory".into())
}

fn workers(launch: &Launch) -> u64 {
    static CORES: OnceLock<usize> = OnceLock::new();
    let cores = *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from));
    let wanted = if launch.checks == Checks::NONE { launch.workers.unwrap_or(cores) } else { 1 };
    (wanted.clamp(1, 4 * cores) as u64).min(launch.grid.count())
}

impl<'a> Grid<'a> {
    pub fn new(
        kernel: &'a Kernel,
        launch: Launch,
        arguments: &'a [Argument],
        memory: &'a Memory,
        variables: &'a [u64],
        stop: &'a (dyn Fn() -> bool + Sync),
    ) -> Result<Self, Error> {
        let parameter_bytes = kernel.parameters().last().map_or(0, |last| last.offset + last.bytes);
        let parameters = Words::new(parameter_bytes as usize).ok_or_else(out_of_memory)?;
        for (parameter, Argument(bytes)) in kernel.parameters().iter().zip(arguments) {
            parameters.write(parameter.offset, bytes);
        }
        Ok(Self {
            kernel,
            program: kernel.program()?,
            launch,
            arguments,
            memory,
            variables,
            parameters,
            parameter_bytes,
            next_block: 0.into(),
            faulted_block: u64::MAX.into(),
            steps: 0.into(),
            strong: Mutex::default(),
            output: Mutex::default(),
            workers: workers(&launch),
            stop,
            interrupted: false.into(),
        })
    }

    pub fn into_output(self) -> Vec<u8> {
        self.output.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    fn shared_bytes(&self) -> u32 {
        self.program.dynamic_shared_offset + self.launch.shared_bytes
    }

    /// For the calling thread only. To stop, every block gives up as if an earlier one had faulted.
    fn ask_caller(&self) {
        if (self.stop)() {
            self.interrupted.store(true, Relaxed);
            self.faulted_block.store(0, Relaxed);
        }
    }

    /// Runs blocks until none is left. They start in order, so a block may wait for an earlier one.
    fn work(&self, checker: Option<Checker>, is_caller: bool) -> Result<Option<Box<Trap>>, Error> {
        let mut worker = Worker::new(self, checker, is_caller).ok_or_else(out_of_memory)?;
        // Neighbouring blocks use neighbouring memory, so a worker takes several at once.
        let count = self.launch.grid.count();
        let batch = (count / self.workers / 32).clamp(1, 16);
        let batches = std::iter::repeat_with(|| self.next_block.fetch_add(batch, Relaxed));
        let blocks = batches.flat_map(|first| first..first.saturating_add(batch));
        for block in blocks.take_while(|&block| block < count.min(self.faulted_block.load(Relaxed)))
        {
            if let Err(mut trap) = worker.run(block) {
                self.faulted_block.fetch_min(block, Relaxed);
                trap.actor.block = block;
                return Ok(Some(trap));
            }
        }
        Ok(None)
    }

    fn site(&self, actor: Actor) -> Site {
        let (source, at) = (&self.kernel.image.source, self.program.ops[actor.pc as usize].at);
        let (block, thread) = (
            self.launch.grid.position(actor.block),
            self.launch.block.position(actor.thread.into()),
        );
        Site {
            line: source.line(at),
            text: source.statement(at),
            source: self.kernel.image.lines.describe(at),
            block,
            thread,
        }
    }

    fn report(&self, trap: Trap) -> Fault {
        let mut place = trap.address.and_then(|address| spaces::place(self, address));
        if let (Some(place), Some(address)) = (&mut place, trap.address) {
            let points_there = |Argument(bytes): &Argument| {
                bytes[..]
                    .try_into()
                    .is_ok_and(|bytes| window_of(u64::from_le_bytes(bytes)) == window_of(address))
            };
            if let Some(index) = self.arguments.iter().position(points_there) {
                place.allocation += &format!(" (argument {index})");
            }
        }
        let detail = match (trap.address, &place) {
            (Some(address), None) => format!("{} at address {address:#x}", trap.detail),
            _ => trap.detail,
        };
        let (site, other) = (self.site(trap.actor), trap.other.map(|actor| self.site(actor)));
        Fault { kind: trap.kind, kernel: self.kernel.name().to_owned(), detail, site, other, place }
    }
}

/// Runs every block, and returns the steps taken or the fault of the lowest block.
pub fn run(grid: &Grid, history: &mut History) -> Result<u64, Error> {
    let checks = grid.launch.checks;
    let outcomes = if checks == Checks::NONE {
        // Threads of its own, not a pool: blocks may spin, and a pool would not survive a `fork`.
        std::thread::scope(|scope| {
            let (busy, all_done) = mpsc::channel::<()>();
            let spawn = move |_| {
                let busy = busy.clone();
                let help = move || (grid.work(None, false), drop(busy)).0;
                std::thread::Builder::new().spawn_scoped(scope, help).ok()
            };
            let helpers: Vec<_> = (1..grid.workers).filter_map(spawn).collect();
            let own = grid.work(None, true);
            while all_done.recv_timeout(IDLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                grid.ask_caller();
            }
            let joined = helpers.into_iter().map(|helper| {
                helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            joined.chain([own]).collect()
        })
    } else {
        let checker = Checker::new(checks, &grid.program.ops, history, grid.memory.available());
        vec![grid.work(Some(checker), true)]
    };
    if grid.interrupted.load(Relaxed) {
        return Err(Error::Interrupted);
    }
    let traps =
        outcomes.into_iter().filter_map(Result::transpose).collect::<Result<Vec<_>, _>>()?;
    // A block that waits for one that faulted runs out of steps, but is not the cause.
    match traps
        .into_iter()
        .min_by_key(|trap| (trap.kind == FaultKind::StepBudget, trap.actor.block))
    {
        Some(trap) => Err(Box::new(grid.report(*trap)).into()),
        None => Ok(grid.steps.load(Relaxed)),
    }
}
