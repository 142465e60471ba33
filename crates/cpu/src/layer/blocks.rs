//! Divides the output into jobs and shares them out. No result depends on where it is cut.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Setup;

/// Some output pixels.
#[derive(Debug, Clone)]
pub(super) struct Block {
    pub samples: Range<usize>,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Block {
    pub fn size(&self) -> [usize; 3] {
        [self.samples.len(), self.rows.len(), self.columns.len()]
    }
}

/// What a method asks of its blocks. A cell is the pixels that it computes together.
#[derive(Debug, Clone, Copy)]
pub(super) struct Wishes {
    /// The rows and columns of a cell.
    pub cell: [usize; 2],
    pub most_cells: usize,
    /// The most cells across. Unless this limits them, a block's pixels are consecutive in the output.
    pub widest: usize,
    /// What starting a job costs, in cells.
    pub extra_cells: f64,
    /// The parts into which the filters are split.
    pub parts: usize,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Blocks {
    /// The samples, rows and columns of the largest block, in whole cells.
    pub size: [usize; 3],
    pub parts: usize,
    extent: [usize; 3],
}

impl Blocks {
    pub fn new(setup: &Setup, wishes: Wishes) -> Self {
        let Wishes { cell: [tall, wide], parts, .. } = wishes;
        let extent = [setup.problem.batch.max(1), setup.problem.y.output, setup.problem.x.output];
        let (down, across) = (extent[1].div_ceil(tall), extent[2].div_ceil(wide));
        let evenly = |len: usize, most: usize| len.div_ceil(len.div_ceil(most.max(1)));
        let cut = |cells: usize| {
            let columns = evenly(across, cells.min(wishes.widest));
            let rows = evenly(down, cells / across.min(wishes.widest));
            let samples = evenly(extent[0], cells / (down * across));
            Self { size: [samples, rows * tall, columns * wide], parts, extent }
        };
        let time = |blocks: &Self| {
            let cells = blocks.size.iter().product::<usize>() / (tall * wide);
            // Threads start and run unevenly, so some wait for part of a job at the end.
            let straggler = if setup.threads > 1 { 0.25 } else { 0.0 };
            (cells as f64 + wishes.extra_cells)
                * (blocks.jobs().div_ceil(setup.threads) as f64 + straggler)
        };
        let fewer = |&cells: &usize| (cells > 1).then_some(cells * 7 / 8);
        let choices = std::iter::successors(Some(wishes.most_cells.max(1)), fewer).map(cut);
        choices.min_by(|a, b| time(a).total_cmp(&time(b))).expect("there is a first choice")
    }

    fn counts(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.extent[axis].div_ceil(self.size[axis]))
    }

    pub fn jobs(&self) -> usize {
        self.counts().iter().product::<usize>() * self.parts
    }

    pub fn block(&self, number: usize) -> Block {
        let [_, down, across] = self.counts();
        let range = |axis: usize, index: usize| {
            index * self.size[axis]..self.extent[axis].min((index + 1) * self.size[axis])
        };
        Block {
            samples: range(0, number / across / down),
            rows: range(1, number / across % down),
            columns: range(2, number % across),
        }
    }
}

const MAX_SHARES: usize = 64;

/// The batches taken from the front of a share, in the low half, and from its back.
#[derive(Default)]
#[repr(align(64))]
struct Taken(AtomicU64);

/// Each thread works through consecutive jobs of its own, which share their input and find the same cache from
/// one run to the next. Then it takes others' from the back.
pub(super) struct Queue {
    jobs: usize,
    batch: usize,
    seats: usize,
    shares: [Taken; MAX_SHARES],
}

impl Queue {
    pub fn new(jobs: usize, threads: usize) -> Self {
        let (seats, shares) = (threads.min(jobs), std::array::from_fn(|_| Taken::default()));
        Self { jobs, batch: jobs.div_ceil(256 * seats), seats, shares }
    }

    pub const fn seats(&self) -> usize {
        self.seats
    }

    /// Calls `work` for jobs that no other call gets, until there are none.
    pub fn drain(&self, seat: usize, mut work: impl FnMut(usize)) {
        let (shares, batches) = (self.seats.min(MAX_SHARES), self.jobs.div_ceil(self.batch));
        for share in (seat..seat + shares).map(|share| share % shares) {
            let (start, end) = (batches * share / shares, batches * (share + 1) / shares);
            loop {
                let taken = self.shares[share]
                    .0
                    .fetch_add(if share == seat { 1 } else { 1 << 32 }, Relaxed);
                let (front, back) = (taken as u32 as usize, (taken >> 32) as usize);
                if start + front + back >= end {
                    break;
                }
                let first = self.batch * if share == seat { start + front } else { end - 1 - back };
                (first..self.jobs.min(first + self.batch)).for_each(&mut work);
            }
        }
    }
}
