//! One block at a time, on one host thread.

use std::sync::atomic::Ordering::Relaxed;

use super::barrier::Barriers;
use super::group::Group;
use super::spaces::Spaces;
use super::{Grid, Ran, Trap};
use crate::check::Checker;
use crate::error::FaultKind;
use crate::lanes::{LANES, Row};
use crate::memory::shared_address;
use crate::program::Uniform;

/// Steps that a block takes between looks at the launch's budget.
const STEP_BATCH: u64 = 1024;

/// What the groups of a block share.
pub struct Block<'a> {
    pub grid: &'a Grid<'a>,
    pub spaces: Spaces<'a>,
    pub barriers: Barriers,
    pub checker: Option<Checker<'a>>,
    /// Byte offsets of the access in progress.
    pub offsets: Box<Row>,
    number: u64,
    position: [u32; 3],
    /// Taken on this host thread, and how many of them the launch has been told of.
    steps: u64,
    steps_reported: u64,
    /// Whether this host thread made the launch.
    is_caller: bool,
}

impl Block<'_> {
    pub fn read(&self, uniform: Uniform) -> u64 {
        let launch = &self.grid.launch;
        match uniform {
            Uniform::BlockIndex(axis) => self.position[axis].into(),
            Uniform::BlockExtent(axis) => launch.block.0[axis].into(),
            Uniform::GridExtent(axis) => launch.grid.0[axis].into(),
            Uniform::DynamicSharedBytes => launch.shared_bytes.into(),
            Uniform::SharedBytes => self.grid.shared_bytes().into(),
            Uniform::DynamicShared => shared_address(0, self.grid.program.dynamic_shared_offset),
            // Fast enough that a timed wait ends well within the budget.
            Uniform::Clock => self.steps * 64,
            Uniform::Variable(index) => self.grid.variables[index],
        }
    }

    /// Counts work beyond the step that an operation always takes.
    #[inline]
    pub fn spend(&mut self, steps: u64) {
        self.steps += steps;
    }

    /// Counts an operation. Returns false once the block must stop.
    #[inline]
    pub fn step(&mut self) -> bool {
        self.steps += 1;
        self.steps - self.steps_reported < STEP_BATCH || self.report_steps()
    }

    #[cold]
    fn report_steps(&mut self) -> bool {
        if self.is_caller {
            self.grid.ask_caller();
        }
        let new = self.steps - std::mem::replace(&mut self.steps_reported, self.steps);
        self.grid.steps.fetch_add(new, Relaxed) + new <= self.grid.launch.steps
            && self.number < self.grid.faulted_block.load(Relaxed)
    }

    pub fn out_of_steps(&self, thread: usize) -> Box<Trap> {
        Trap::new(
            FaultKind::StepBudget,
            thread,
            format!("still running after {} steps", self.grid.launch.steps),
        )
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        self.report_steps();
    }
}

/// A block's storage, which is reused for one block after another.
pub struct Worker<'a> {
    block: Block<'a>,
    groups: Vec<Group>,
}

impl<'a> Worker<'a> {
    pub fn new(grid: &'a Grid<'a>, checker: Option<Checker<'a>>, is_caller: bool) -> Option<Self> {
        let threads = grid.launch.block.count() as usize;
        let groups = (0..threads)
            .step_by(LANES)
            .map(|first| Group::new(grid, first, LANES.min(threads - first)))
            .collect();
        let block = Block {
            grid,
            spaces: Spaces::new(grid)?,
            barriers: Barriers::default(),
            checker,
            offsets: Box::default(),
            number: 0,
            position: [0; 3],
            steps: 0,
            steps_reported: 0,
            is_caller,
        };
        Some(Self { block, groups })
    }

    pub fn run(&mut self, number: u64) -> Ran {
        let Self { block, groups } = self;
        let grid = block.grid;
        (block.number, block.position) = (number, grid.launch.grid.position(number));
        block.spaces.shared.poison();
        block.barriers.start(grid.launch.block.count() as usize);
        let zeroed = grid.program.reserved_shared.clone();
        zeroed.clone().step_by(4).for_each(|offset| block.spaces.shared.set(offset, 4, 0));
        if let Some(checker) = &mut block.checker {
            checker.start_block(number, zeroed, grid.shared_bytes().next_multiple_of(4));
        }
        groups.iter_mut().for_each(|group| group.start(grid.program.entry));
        // Setting up costs time as well, which a huge grid of empty blocks must pay for.
        block.spend(
            u64::from(grid.shared_bytes() / 1024) + (grid.program.rows / 64 * groups.len()) as u64,
        );
        loop {
            let mut progress = false;
            for group in groups.iter_mut() {
                progress |= group.run(block)?;
            }
            if groups.iter().all(Group::has_exited) {
                return Ok(());
            }
            if !progress {
                return groups.iter().find_map(|group| group.deadlock(block)).map_or(Ok(()), Err);
            }
            if grid.workers > 1 && groups.iter().any(Group::is_polling) {
                std::thread::yield_now();
            }
        }
    }
}
