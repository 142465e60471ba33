//! A tile of any shape, loaded element by element through tables of its rows and columns.
//!
//! The tables hold all that is irregular: borders, channels, strides in memory, and dilations, whose outputs fall
//! into *phases* that each read a sub-image of their own. So one text serves every layout and every size of tile, and
//! all that work is done while the kernel before this one is still running. That makes it the quickest way through
//! small images, narrow ones and stacks.
//!
//! Shared memory holds a tile column by column, already in the type of the sums. An optional pass across it
//! gives one such array for each separable term; a pass down adds up those, or the columns under a dense kernel.
//! Under a small dense kernel the tile need not be *staged* there: each thread reads its own samples.

mod samples;
mod sums;
mod tables;
mod tasks;

use bytemuck::{Pod, Zeroable};
use faltung_ptx::{Builder, Number, Parameter, Ptr, Shared, Val};

use super::arguments::Context;
use super::divisor::{Divisor, divide};
use super::{CHUNK, TABLE_CHUNK, Types, WARP};
pub(crate) use sums::{Sums, Taps};
pub(crate) use tables::IndexedAxis;
use tasks::Held;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Indexed {
    pub types: Types,
    /// Whether either border is the constant.
    pub constant: bool,
    /// The rows of a column that a thread stages together, if the tile is staged.
    pub batch: Option<usize>,
    /// Its lines are the terms' rows.
    pub across: Option<Sums>,
    /// Its lines are the terms' columns, or those of a dense kernel.
    pub down: Sums,
    /// If the last term's row is a single 1, as an unsharp mask's is: where. That term has no pass across.
    pub impulse: Option<usize>,
    /// The samples from one output of a phase to the next, across the image.
    pub step_across: usize,
}

/// The start of the second parameter. The taps follow, if they fit; otherwise they are the constants.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct IndexedArgs {
    pub y: IndexedAxis,
    pub x: IndexedAxis,
    pub channels: Divisor,
    /// A row is so many interleaved sequences, one for each channel and phase; a tile takes some side by side.
    pub sequences: i32,
    pub tile_sequences: Divisor,
    pub rows: i32,
    /// The elements in a row of the tile, and of its outputs.
    pub input_columns: Divisor,
    pub output_columns: Divisor,
    /// The 16-byte vectors in a column that the pass across computes.
    pub vectors: Divisor,
    /// How many loads of a batch, and patches of each pass, a block's threads share.
    pub tasks: [i32; 3],
    /// The bytes from one column to the next: an odd number of vectors, so that neighbours use different banks.
    pub pitch: i32,
    /// Where each part of shared memory starts. The taps and the table of rows come first.
    pub input_table: i32,
    pub output_table: i32,
    pub tile: i32,
    pub between: i32,
    /// The bytes from an output to the next of its phase, down the image.
    pub output_step: i32,
}

impl Indexed {
    /// A block has a power of two of threads, from four warps up to this.
    pub(crate) const MOST_THREADS: usize = 512;

    pub(crate) fn tap_bytes(&self) -> usize {
        let bytes = |sums: &Sums| sums.lines * sums.line_bytes(self.types.sums.size());
        self.across.iter().chain([&self.down]).map(bytes).sum()
    }

    pub(crate) fn has_taps_in_parameter(&self) -> bool {
        size_of::<IndexedArgs>() + self.tap_bytes() <= TABLE_CHUNK
    }

    /// About as many as a thread takes.
    pub(crate) fn registers(&self) -> usize {
        let Sums { lines, len, outputs, .. } = self.down;
        let words = self.types.sums.size() / 4;
        if self.batch.is_some() {
            return if self.across.is_some() && outputs * words >= 16 { 72 } else { 64 };
        }
        let addresses = 2 * lines + len + self.down.spread();
        (24 + addresses + (self.down.inputs().len() + outputs) * words).next_multiple_of(8)
    }

    pub(super) fn generate<'k, T: Number>(&'k self, k: &'k Builder) {
        // Left alone, the assembler saves registers by making a thread's loads wait for each other.
        if self.batch.is_none() {
            k.resident_blocks(if self.registers() > 64 { 1 } else { 2 });
        }
        let context = Context::early(k);
        k.when(context.args.get(|a| &a.is_light).ne(0), || k.let_next_start());
        let listed = if self.has_taps_in_parameter() { self.tap_bytes() } else { 0 };
        let parameter = k.parameter_bytes(size_of::<IndexedArgs>() + listed);
        let block = Block {
            spec: self,
            k,
            context,
            args: Parameter::at(parameter),
            shared: k.shared_memory().held(),
            warp_start: (k.thread() & -(WARP as i32)).held(),
        };

        block.share_from(3, k.constant((self.tap_bytes() / CHUNK) as i32), |nth| {
            let byte = nth * CHUNK as i32;
            let words: Vec<Val<u32>> = match listed {
                0 => (context.args.get(|a| &a.constants).pointer() + byte).load_vector(4),
                _ => (parameter.offset(size_of::<IndexedArgs>()) + byte).load_vector(4),
            };
            (block.shared + byte).store_vector(&words);
        });
        block.fill_tables();
        let held = Held::<T>::new(block);
        k.barrier();

        let stage = self.batch.map(|batch| block.stage(held, batch));
        let across = self.across.as_ref().map(|sums| block.sum_across(held, sums));
        let down = if stage.is_some() { block.sum_down(held) } else { block.sum_unstaged(held) };
        k.take_turn();
        for part in stage.into_iter().chain(across) {
            part();
            k.barrier();
        }
        down();
    }
}

/// A block under construction.
#[derive(Clone, Copy)]
struct Block<'k> {
    spec: &'k Indexed,
    k: &'k Builder,
    context: Context<'k>,
    args: Parameter<'k, IndexedArgs>,
    shared: Ptr<'k, Shared>,
    /// The index of the warp's first thread.
    warp_start: Val<'k, i32>,
}

impl<'k> Block<'k> {
    /// Shares tasks among the threads, starting with one of the block's quarters, so that four short lists are worked
    /// through side by side.
    fn share_from(self, quarter: i32, tasks: Val<'k, i32>, task: impl FnOnce(Val<'k, i32>)) {
        let (k, threads) = (self.k, self.k.launched_threads());
        let first = (self.warp_start - (threads >> 2) * quarter) & (threads - 1);
        // Unless it sees whole warps branch, the assembler has all of them read each list's parameters.
        k.when(first.lt(tasks), || {
            k.repeat(first + (k.thread() & (WARP as i32 - 1)), tasks, threads, task);
        });
    }

    fn part(self, start: impl Fn(&IndexedArgs) -> &i32) -> Ptr<'k, Shared> {
        self.shared + self.args.get(start)
    }

    fn row_table(self) -> Ptr<'k, Shared> {
        self.shared.offset(self.spec.tap_bytes())
    }

    /// A tile's column that an output column reads first, where outputs are `step` samples apart.
    fn first_read(self, column: Val<'k, i32>, step: usize) -> Val<'k, i32> {
        if step == 1 {
            return column;
        }
        let sequence = divide(column, self.args.field(|a| &a.tile_sequences)).1;
        (column - sequence).mul_add(step as i32, sequence)
    }
}
