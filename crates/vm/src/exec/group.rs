//! The scheduler of a group of warps.
//!
//! Lanes at the same operation form a path and execute together. The path with the lowest program counter
//! runs first, which brings divergent lanes back together. A path that polls memory in a loop steps aside.

use super::block::Block;
use super::call::Frame;
use super::copies::Copies;
use super::registers::{Active, Passing, Registers};
use super::{Grid, Ran, Trap};
use crate::error::FaultKind;
use crate::lanes::{Mask, WARP};
use crate::program::{Action, Op, WarpRow, fixed};

/// Strong reads after which a backward jump lets the other paths run.
const POLLS_PER_TURN: u32 = 32;

#[derive(Clone, Copy)]
pub struct Path {
    pub pc: u32,
    pub mask: Mask,
}

pub struct Group {
    pub first_thread: usize,
    lanes: usize,
    pub registers: Registers,
    /// The lanes that have not exited.
    pub live: Mask,
    /// Sorted, with the lowest program counter last.
    ready: Vec<Path>,
    polling: Vec<Path>,
    pub at_barrier: Vec<Path>,
    pub at_collective: Vec<Path>,
    pub polls: u32,
    pub copies: Copies,
    /// For each lane, the calls that it is in.
    pub stacks: Vec<Vec<Frame>>,
    /// Room for the inputs and outputs of a collective.
    pub warp_rows: Vec<WarpRow>,
}

impl Group {
    pub fn new(grid: &Grid, first_thread: usize, lanes: usize) -> Self {
        let mut registers = Registers::new(grid.program.rows, lanes);
        let live = Mask::first(lanes);
        let threads = first_thread as u32..(first_thread + lanes) as u32;
        let positions: Vec<_> =
            threads.clone().map(|thread| grid.launch.block.position(thread.into())).collect();
        for (axis, row) in (fixed::THREAD_X..fixed::THREAD).enumerate() {
            if positions.iter().all(|position| position[axis] == positions[0][axis]) {
                registers.broadcast(row, positions[0][axis], &Active::new(live, live));
            } else {
                registers
                    .row_mut(row, true)
                    .iter_mut()
                    .zip(&positions)
                    .for_each(|(lane, position)| *lane = position[axis]);
            }
        }
        registers
            .row_mut(fixed::THREAD, true)
            .iter_mut()
            .zip(threads)
            .for_each(|(lane, thread)| *lane = thread);
        Self {
            first_thread,
            lanes,
            registers,
            live,
            ready: Vec::new(),
            polling: Vec::new(),
            at_barrier: Vec::new(),
            at_collective: Vec::new(),
            polls: 0,
            copies: Copies::default(),
            stacks: Vec::new(),
            warp_rows: Vec::new(),
        }
    }

    pub fn start(&mut self, entry: u32) {
        self.live = Mask::first(self.lanes);
        self.polls = 0;
        self.registers.clear(fixed::FRAME);
        self.copies.clear();
        self.stacks.iter_mut().for_each(Vec::clear);
        self.schedule(entry, self.live);
    }

    pub fn has_exited(&self) -> bool {
        self.live.is_empty()
    }

    pub fn is_polling(&self) -> bool {
        !self.polling.is_empty()
    }

    pub fn first_warp(&self) -> usize {
        self.first_thread / WARP
    }

    pub fn schedule(&mut self, pc: u32, mask: Mask) {
        if !mask.is_empty() {
            match self.ready.binary_search_by(|path| pc.cmp(&path.pc)) {
                Ok(index) => self.ready[index].mask = self.ready[index].mask | mask,
                Err(index) => self.ready.insert(index, Path { pc, mask }),
            }
        }
    }

    /// Runs until every lane has exited, waits or polls. Returns whether anything ran.
    pub fn run(&mut self, block: &mut Block) -> Ran<bool> {
        while let Some(path) = self.polling.pop() {
            self.schedule(path.pc, path.mask);
        }
        self.leave_barriers(block);
        let progress = !self.ready.is_empty();
        while let Some(Path { mut pc, mask }) = self.ready.pop() {
            self.follow(block, &mut pc, mask).map_err(|mut trap| {
                trap.actor.pc = pc;
                trap
            })?;
        }
        Ok(progress)
    }

    /// Runs one path until it splits, waits, or catches up with another.
    fn follow(&mut self, block: &mut Block, pc: &mut u32, mask: Mask) -> Ran {
        let ops = &block.grid.program.ops[..];
        let next_path = self.ready.last().map_or(u32::MAX, |path| path.pc);
        let everyone = Active::new(mask, self.live);
        while *pc < next_path {
            if !block.step() {
                return Err(block.out_of_steps(self.first_thread + everyone.span.start));
            }
            let op = &ops[*pc as usize];
            let guarded;
            let active =
                match op.guard.map_or(Passing::All, |guard| self.registers.passing(guard, &mask)) {
                    Passing::All => &everyone,
                    Passing::Some(passing) => {
                        guarded = Active::new(passing, self.live);
                        &guarded
                    }
                    Passing::None => {
                        *pc += 1;
                        continue;
                    }
                };
            match &op.action {
                Action::Map(function) => self.registers.map(function, op, active),
                Action::Copy => self.registers.copy(op.inputs[0], op.outputs[0], active),
                Action::Read(uniform) => {
                    let value = block.read(*uniform);
                    (0..).zip(&op.outputs).for_each(|(half, &row)| {
                        self.registers.broadcast(row, (value >> (32 * half)) as u32, active)
                    });
                }
                Action::Load(access) => self.load(block, *pc, op, access, active)?,
                Action::Store(access) => self.store(block, *pc, op, access, active)?,
                Action::Atomic(access, update) => {
                    self.atomic(block, *pc, op, access, update, active)?
                }
                Action::Fence => block.checker.iter_mut().for_each(|checker| checker.order.fence()),
                Action::StartCopy { to, from } => {
                    self.start_copies(block, *pc, op, [to, from], active)?
                }
                Action::CommitCopies => self.copies.commit(active.mask),
                Action::AwaitCopies { age } => self.await_copies(block, *age, active.mask)?,
                Action::BulkCopy { to, from } => {
                    self.bulk_copy(block, *pc, op, [to, from], active.mask)?
                }
                Action::Allocate => self.allocate(block, op, active.mask)?,
                Action::Free => self.free(block, op, active.mask)?,
                Action::Print => self.print(block, op, active.mask)?,
                Action::AssertionFailed => {
                    return Err(self.failed_assertion(block, op, active.span.start));
                }
                Action::Trap => {
                    return Err(Trap::new(
                        FaultKind::Trap,
                        self.first_thread + active.span.start,
                        "the kernel aborted",
                    ));
                }
                Action::ActiveMask => {
                    let row = self.registers.row_mut(op.outputs[0], active.whole);
                    active.mask.for_each(|lane| row[lane] = active.mask.0[lane / WARP]);
                }
                Action::Collective(_) if self.converged(op, active.mask)? => {
                    active
                        .mask
                        .warps()
                        .for_each(|(warp, lanes)| self.exchange(block, warp, &[(*pc, lanes)]));
                }
                Action::Jump(target) if active.mask == mask && self.polls < POLLS_PER_TURN => {
                    *pc = *target;
                    continue;
                }
                _ => {
                    self.schedule(*pc + 1, mask - active.mask);
                    return self.divert(block, op, Path { pc: *pc, mask: active.mask });
                }
            }
            *pc += 1;
        }
        self.schedule(*pc, mask);
        Ok(())
    }

    /// Executes an operation after which the lanes do not simply go on to the next.
    #[inline(never)]
    fn divert(&mut self, block: &mut Block, op: &Op, path: Path) -> Ran {
        match &op.action {
            Action::Jump(target) => self.jump(path.pc, *target, path.mask),
            Action::JumpTable(targets) => {
                for lane in path.mask.lanes() {
                    let index = self.registers.get(op.inputs[0], lane);
                    let Some(&target) = targets.get(index as usize) else {
                        return Err(self.invalid(
                            lane,
                            format!("index {index} into {} branch targets", targets.len()),
                        ));
                    };
                    self.jump(path.pc, target, Mask::of_lane(lane));
                }
            }
            Action::Call(call) => self.call(block, op, call, path)?,
            Action::Return => self.return_from_call(block, path.mask),
            Action::Barrier { wait } => self.arrive(block, op, *wait, path)?,
            Action::Collective(_) => {
                self.at_collective.push(path);
                self.resolve_collectives(block);
            }
            _ => {
                self.live = self.live - path.mask;
                block.barriers.exit(self.first_warp(), path.mask, block.checker.as_mut());
                self.resolve_collectives(block);
            }
        }
        Ok(())
    }

    fn jump(&mut self, from: u32, to: u32, mask: Mask) {
        if to <= from && self.polls >= POLLS_PER_TURN {
            self.polls = 0;
            self.polling.push(Path { pc: to, mask });
        } else {
            self.schedule(to, mask);
        }
    }

    pub fn invalid(&self, lane: usize, detail: String) -> Box<Trap> {
        Trap::new(FaultKind::InvalidOperand, self.first_thread + lane, detail)
    }

    /// The report for a block in which nothing can run, if lanes of this group are waiting.
    pub fn deadlock(&self, block: &Block) -> Option<Box<Trap>> {
        let path = self.at_collective.first().or(self.at_barrier.first())?;
        let (lane, op) = (path.mask.span().start, &block.grid.program.ops[path.pc as usize]);
        let operand = self.registers.get(op.inputs[0], lane);
        let detail = match op.action {
            Action::Collective(_) => {
                format!("some lanes of mask {operand:#010x} never come to this instruction")
            }
            _ => block.barriers.describe(operand),
        };
        let mut trap = Trap::new(FaultKind::Deadlock, self.first_thread + lane, detail);
        trap.actor.pc = path.pc;
        Some(trap)
    }
}
