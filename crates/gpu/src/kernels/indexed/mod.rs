//! A tile of any shape, loaded element by element through tables of its rows and columns.
//!
//! The tables hold all that is irregular: borders, channels, strides in memory, and dilations, whose outputs fall
//! into *phases* that each read a sub-image of their own. So one text serves every layout and every size of tile, and
//! all that work is done while the kernel before this one is still running. That makes it the quickest way through
//! small images, narrow ones and stacks.
//!
//! Shared memory holds a tile column by column, already in the type of the sums. An optional pass across it
//! gives one such array for each separable term; a pass down adds up those, or the columns under a dense kernel.

mod sums;
mod tables;

use bytemuck::{Pod, Zeroable};
use faltung_ptx::{Builder, Number, Parameter, Ptr, Shared, Val, Var};

use super::arguments::Context;
use super::element::store_raw;
use super::{CHUNK, TABLE_CHUNK, Types};
pub(crate) use sums::{Sums, Taps};
use tables::Rows;
pub(crate) use tables::{Divisor, IndexedAxis};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Indexed {
    pub types: Types,
    /// Whether either border is the constant.
    pub constant: bool,
    /// The rows of a column that a thread loads together.
    pub batch: usize,
    /// Its lines are the terms' rows.
    pub across: Option<Sums>,
    /// Its lines are the terms' columns, or those of a dense kernel.
    pub down: Sums,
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
    /// A power of two.
    pub threads: i32,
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
    /// Where each part of shared memory starts. The taps come first.
    pub row_table: i32,
    pub input_table: i32,
    pub output_table: i32,
    pub tile: i32,
    pub between: i32,
    pub unused: [i32; 2],
}

impl Indexed {
    pub(crate) const MOST_THREADS: usize = 512;

    pub(crate) fn tap_bytes(&self) -> usize {
        let bytes = |sums: &Sums| sums.lines * sums.line_bytes(self.types.sums.size());
        self.across.iter().chain([&self.down]).map(bytes).sum()
    }

    pub(crate) fn has_taps_in_parameter(&self) -> bool {
        size_of::<IndexedArgs>() + self.tap_bytes() <= TABLE_CHUNK
    }

    pub(super) fn generate<'k, T: Number>(&'k self, k: &'k Builder) {
        let context = Context::new(k);
        let listed = if self.has_taps_in_parameter() { self.tap_bytes() } else { 0 };
        let parameter = k.parameter_bytes(size_of::<IndexedArgs>() + listed);
        let block = Block {
            spec: self,
            k,
            context,
            args: Parameter::at(parameter),
            shared: k.shared_memory().held(),
        };

        block.share_from(3, k.constant((self.tap_bytes() / CHUNK) as i32), |nth| {
            let byte = nth * CHUNK as i32;
            let words: Vec<Val<u32>> = match listed {
                0 => (context.args.get(|a| &a.constants).pointer() + byte).load_vector(4),
                _ => (parameter.offset(size_of::<IndexedArgs>()) + byte).load_vector(4),
            };
            (block.shared + byte).store_vector(&words);
        });
        let outputs = block.fill_tables();
        k.barrier();
        k.take_turn();
        block.load::<T>();
        k.barrier();
        if let Some(across) = &self.across {
            block.sum_across::<T>(across);
            k.barrier();
        }
        block.sum_down::<T>(outputs);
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
}

impl<'k> Block<'k> {
    /// Shares so many tasks among the threads.
    fn share(self, tasks: Val<'k, i32>, task: impl FnOnce(Val<'k, i32>)) {
        self.k.repeat(self.k.thread(), tasks, self.args.get(|a| &a.threads), task);
    }

    /// The same, starting with one of the block's quarters, so that four short lists are worked through side by side.
    fn share_from(self, quarter: i32, tasks: Val<'k, i32>, task: impl FnOnce(Val<'k, i32>)) {
        let threads = self.args.get(|a| &a.threads);
        let first = (self.k.thread() - (threads >> 2) * quarter) & (threads - 1);
        self.k.repeat(first, tasks, threads, task);
    }

    fn part(self, start: impl Fn(&IndexedArgs) -> &i32) -> Ptr<'k, Shared> {
        self.shared + self.args.get(start)
    }

    fn pitch(self) -> Val<'k, i32> {
        self.args.get(|a| &a.pitch)
    }

    /// A tile's column that an output column reads first, where outputs are `step` samples apart.
    fn first_read(self, column: Val<'k, i32>, step: usize) -> Val<'k, i32> {
        if step == 1 {
            return column;
        }
        let sequence = tables::divide(column, self.args.field(|a| &a.tile_sequences)).1;
        (column - sequence).mul_add(step as i32, sequence)
    }

    /// The bytes from a column to the next of its sequence.
    fn sample_bytes(self) -> Val<'k, i32> {
        self.args.get(|a| &a.tile_sequences.by) * self.pitch()
    }

    fn load<T: Number>(self) {
        let &Indexed { types, batch, constant, .. } = self.spec;
        let row_bytes = self.context.plane_of(|a| &a.input).pitch().convert::<i32>();
        self.share(self.args.get(|a| &a.tasks[0]), |task| {
            let (group, column) = tables::divide(task, self.args.field(|a| &a.input_columns));
            let top = (self.part(|a| &a.input_table) + column * 8).load::<u64>();
            let listed = self.part(|a| &a.row_table) + group * (4 * batch) as i32;
            let entries = |table: Ptr<'k, Shared>| -> Vec<Val<'k, i32>> {
                (0..batch).step_by(4).flat_map(|i| table.offset(4 * i).load_vector(4)).collect()
            };
            let (rows, start) =
                (entries(listed), if constant { top & (u64::MAX >> 1) } else { top });
            let read =
                |row: Val<'k, i32>| types.load::<T>(start.pointer() + row.widening_mul(row_bytes));
            let values: Vec<_> = rows.into_iter().map(|row| self.k.var(read(row))).collect();
            // Loads under conditions would wait for each other, so the constant replaces a pixel that was read.
            if constant {
                let (marks, sign) =
                    (listed + self.args.get(|a| &a.rows) * 4, top.to_words()[1].reinterpret());
                let ends = marks.load::<i32>() | marks.offset(4 * (batch - 1)).load::<i32>();
                self.k.when((ends | sign).lt(0), || {
                    let cval = self.context.args.field(|a| &a.cval).read_as::<T>();
                    for (value, mark) in values.iter().zip(entries(marks)) {
                        value.set((mark | sign).ge(0).select(value.get(), cval));
                    }
                });
            }
            let place = column.mul_add(self.pitch(), group * (batch * T::TYPE.size()) as i32);
            let values: Vec<_> = values.into_iter().map(Var::get).collect();
            (self.part(|a| &a.tile) + place).store_vector(&values);
        });
    }

    /// A thread takes a vector's worth of rows, and some consecutive outputs of one sequence.
    fn sum_across<T: Number>(self, across: &Sums) {
        let (k, size, sample_bytes) = (self.k, T::TYPE.size(), self.sample_bytes());
        let term_bytes = self.args.get(|a| &a.output_columns.by) * self.pitch();
        self.share(self.args.get(|a| &a.tasks[1]), |task| {
            let (patch, vector) = tables::divide(task, self.args.field(|a| &a.vectors));
            let place = |step| self.first_read(patch, step).mul_add(self.pitch(), vector * 16);
            let from = self.part(|a| &a.tile) + place(across.outputs * across.step);
            let to = self.part(|a| &a.between) + place(across.outputs);
            let mut lines = (0..across.lines).map(|nth| across.line(nth));
            sums::each(k, across.lines, matches!(across.taps, Taps::Unrolled(_)), |term| {
                let one_term = lines.next().expect("each term has a line");
                let taps = self.shared + term * across.line_bytes(size) as i32;
                let results = one_term.generate::<T, _>(k, taps, CHUNK / size, |_, first| {
                    let start = from + first * sample_bytes;
                    move |nth| (start + sample_bytes * nth as i32).load_vector(CHUNK / size)
                });
                for (nth, values) in results.chunks(CHUNK / size).enumerate() {
                    let place = term.mul_add(term_bytes, sample_bytes * nth as i32);
                    (to + place).store_vector(values);
                }
            });
        });
    }

    /// A thread takes some consecutive outputs of one column, and neighbouring threads neighbouring columns.
    fn sum_down<T: Number>(self, outputs: Rows<'k>) {
        let (k, Indexed { types, down, across, .. }) = (self.k, self.spec);
        let size = T::TYPE.size();
        let taps = self.shared.offset(self.spec.tap_bytes() - down.lines * down.line_bytes(size));
        let (source, step, line_bytes) = match across {
            None => (self.part(|a| &a.tile), self.spec.step_across, self.sample_bytes()),
            Some(_) => {
                let term_bytes = self.args.get(|a| &a.output_columns.by) * self.pitch();
                (self.part(|a| &a.between), 1, term_bytes)
            }
        };
        let patch_bytes = down.outputs * down.step * size;
        let per_vector = CHUNK.min(1 << patch_bytes.trailing_zeros()) / size;

        self.share(self.args.get(|a| &a.tasks[2]), |task| {
            let (patch, column) = tables::divide(task, self.args.field(|a| &a.output_columns));
            let top = (self.part(|a| &a.output_table) + column * 8).load::<u64>();
            let first = patch * down.outputs as i32;
            k.when(first.lt(outputs.count), || {
                let place =
                    self.first_read(column, step).mul_add(self.pitch(), patch * patch_bytes as i32);
                let results = down.generate::<T, _>(k, taps, 1, |line, first| {
                    let start = source + (line.mul_add(line_bytes, place) + first * size as i32);
                    let mut values = sums::in_vectors(start, per_vector);
                    move |nth| vec![values(nth)]
                });
                let left = top.ne(0).select(outputs.count - first, 0);
                let start = top.pointer() + first.widening_mul(outputs.step_bytes);
                for (nth, result) in (0..).zip(results) {
                    let element = types.finish(self.context.args, result);
                    let to = start + outputs.step_bytes.widening_mul(nth);
                    k.when(left.ge(nth + 1), || store_raw(to, types.output, &element));
                }
            });
        });
    }
}
