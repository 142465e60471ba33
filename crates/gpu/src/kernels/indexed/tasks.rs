//! What a block does once it is its turn: in three *parts* it stages the tile, sums across it and sums down it.
//!
//! A small job's time is the length of one thread's path through these. So a thread *locates* its first task of each
//! part beforehand, and then needs neither a table nor a parameter.

use std::collections::HashMap;

use faltung_ptx::{Number, Val, Var};

use super::samples::{Samples, pointer};
use super::{Block, Sums, Taps, sums};
use crate::kernels::CHUNK;
use crate::kernels::divisor::divide;
use crate::kernels::element::store_raw;

/// Writes the code of a part.
pub(super) type Part<'k> = Box<dyn FnOnce() + 'k>;

/// All that a thread knows of a task.
pub(super) type Words<'k> = Vec<Val<'k, i32>>;

/// The parameters that tasks need, [held](Val::held) in registers. Those that the kernel has no use for are zero.
#[derive(Clone, Copy)]
pub(super) struct Held<'k, T> {
    threads: Val<'k, i32>,
    pub row_bytes: Val<'k, i32>,
    pub cval: Val<'k, T>,
    /// In shared memory: from a column to the next of its sequence, and from a term's sums to the next one's.
    sample_bytes: Val<'k, i32>,
    term_bytes: Val<'k, i32>,
    output_step: Val<'k, i32>,
    scale: [Val<'k, u32>; 2],
}

impl<'k, T: Number> Held<'k, T> {
    pub fn new(Block { spec, k, context, args, .. }: Block<'k>) -> Self {
        fn held_if<T: Number>(is_used: bool, value: Val<'_, T>) -> Val<'_, T> {
            if is_used { value.held() } else { value.builder().constant(T::default()) }
        }
        let bytes = |columns: Val<'k, i32>| columns * args.get(|a| &a.pitch);
        let has_terms = spec.across.as_ref().is_some_and(|across| across.lines > 1);
        let scale = spec.types.scale(context.args);
        Self {
            threads: k.launched_threads().held(),
            row_bytes: context.plane_of(|a| &a.input).pitch().convert::<i32>().held(),
            cval: held_if(spec.constant, spec.types.cval(context.args)),
            sample_bytes: held_if(spec.batch.is_some(), bytes(args.get(|a| &a.tile_sequences.by))),
            term_bytes: held_if(has_terms, bytes(args.get(|a| &a.output_columns.by))),
            output_step: args.get(|a| &a.output_step).held(),
            scale: [0, 1].map(|i| scale.get(i).map_or(k.constant(0), |word| word.held())),
        }
    }
}

impl<'k> Block<'k> {
    /// Shares the tasks of the `nth` part among the threads.
    fn share(
        self,
        (nth, threads): (usize, Val<'k, i32>),
        locate: impl Fn(Self, Val<'k, i32>) -> Words<'k> + 'k,
        work: impl FnOnce(&[Val<'k, i32>]) + 'k,
    ) -> Part<'k> {
        let (k, tasks) = (self.k, move |block: Self| block.args.get(|a| &a.tasks[nth]));
        let (left, mut words) = (k.var(tasks(self) - k.thread()), Vec::new());
        k.when(left.get().ge(1), || {
            words.extend(locate(self, k.thread()).into_iter().map(|word| k.var(word)));
        });
        Box::new(move || {
            k.when(left.get().ge(1), || {
                k.do_while(|| {
                    work(&words.iter().copied().map(Var::get).collect::<Words>());
                    left.set(left.get() - threads);
                    let more = left.get().ge(1);
                    k.when(more, || {
                        // Read ahead of the loop, the parameters would hold up its first task.
                        let later = Self { args: self.args.after(left.get() >> 30), ..self };
                        let next = locate(later, tasks(later) - left.get());
                        words.iter().zip(next).for_each(|(word, next)| word.set(next));
                    });
                    more
                });
            });
        })
    }

    /// Where a column of the tile or of the terms' sums has so many bytes.
    fn place(self, start: Val<'k, i32>, column: Val<'k, i32>, bytes: Val<'k, i32>) -> Val<'k, i32> {
        column.mul_add(self.args.get(|a| &a.pitch), start + bytes)
    }

    /// A thread takes a batch of rows of one column.
    pub(super) fn stage<T: Number>(self, held: Held<'k, T>, batch: usize) -> Part<'k> {
        let samples = Samples::new(1, batch, batch);
        let locate = move |block: Self, task| {
            let (group, column) = divide(task, block.args.field(|a| &a.input_columns));
            let (row, tile) = (group * batch as i32, block.args.get(|a| &a.tile));
            let place = block.place(tile, column, row * T::TYPE.size() as i32);
            [vec![place], samples.locate(block, row, column)].concat()
        };
        self.share((0, held.threads), locate, move |words| {
            let wanted: Vec<_> = (0..batch).map(|row| (0, row)).collect();
            (self.shared + words[0]).store_vector(&samples.read(self, held, &words[1..], &wanted));
        })
    }

    /// A thread takes a vector's worth of rows, and some consecutive outputs of one sequence.
    pub(super) fn sum_across<T: Number>(self, held: Held<'k, T>, across: &'k Sums) -> Part<'k> {
        let (k, size, Held { sample_bytes, term_bytes, .. }) = (self.k, T::TYPE.size(), held);
        let locate = move |block @ Self { args, .. }, task| {
            let (patch, vector) = divide(task, args.field(|a| &a.vectors));
            let place =
                |start, step| block.place(start, block.first_read(patch, step), vector * 16);
            vec![
                place(args.get(|a| &a.tile), across.outputs * across.step),
                place(args.get(|a| &a.between), across.outputs),
            ]
        };
        self.share((1, held.threads), locate, move |words| {
            let (from, to) = (self.shared + words[0], self.shared + words[1]);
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
        })
    }

    /// The pass down what is in shared memory.
    pub(super) fn sum_down<T: Number>(self, held: Held<'k, T>) -> Part<'k> {
        let (down, is_dense, size) = (&self.spec.down, self.spec.across.is_none(), T::TYPE.size());
        let line_bytes = if is_dense { held.sample_bytes } else { held.term_bytes };
        let patch_bytes = down.outputs * down.step * size;
        let per_vector = CHUNK.min(1 << patch_bytes.trailing_zeros()) / size;
        let locate = move |block @ Self { args, spec, .. }, patch: Val<'k, i32>, column| {
            let place = |start, column| block.place(start, column, patch * patch_bytes as i32);
            let in_tile = |tap: usize| {
                let first =
                    place(args.get(|a| &a.tile), block.first_read(column, spec.step_across));
                held.sample_bytes.mul_add(tap as i32, first)
            };
            let first = if is_dense { in_tile(0) } else { place(args.get(|a| &a.between), column) };
            [first].into_iter().chain(spec.impulse.map(in_tile)).collect()
        };
        self.share_outputs(held, locate, move |words| {
            let taps = self.spec.tap_bytes() - down.lines * down.line_bytes(size);
            down.generate::<T, _>(self.k, self.shared.offset(taps), 1, |line, first| {
                let mut place = line.mul_add(line_bytes, words[0]);
                if let Some(&impulse) = words.get(1) {
                    place = line.eq(down.lines as i32 - 1).select(impulse, place);
                }
                let place = first.mul_add(size as i32, place);
                let mut values = sums::in_vectors(self.shared + place, per_vector);
                move |nth| vec![values(nth)]
            })
        })
    }

    /// The pass down the image itself.
    pub(super) fn sum_unstaged<T: Number>(self, held: Held<'k, T>) -> Part<'k> {
        let (down, rows_apart) = (&self.spec.down, self.spec.down.outputs * self.spec.down.step);
        let samples = Samples::new(down.lines, down.spread() + down.len, rows_apart);
        let locate = move |block: Self, patch: Val<'k, i32>, column| {
            let column = block.first_read(column, block.spec.step_across);
            samples.locate(block, patch * rows_apart as i32, column)
        };
        self.share_outputs(held, locate, move |words| {
            let wanted = down.inputs();
            let values = samples.read(self, held, words, &wanted);
            let values: HashMap<_, _> = wanted.into_iter().zip(values).collect();
            down.generate::<T, _>(self.k, self.shared, 1, |line, _| {
                let (line, values) = (line.known().expect("the sums are unrolled"), &values);
                move |nth| vec![values[&(line as usize, nth)]]
            })
        })
    }

    /// A thread takes a patch of consecutive outputs of one column, and neighbouring threads neighbouring columns.
    fn share_outputs<T: Number>(
        self,
        held: Held<'k, T>,
        locate_inputs: impl Fn(Self, Val<'k, i32>, Val<'k, i32>) -> Words<'k> + 'k,
        sum: impl FnOnce(&[Val<'k, i32>]) -> Vec<Val<'k, T>> + 'k,
    ) -> Part<'k> {
        let (k, types, step) = (self.k, self.spec.types, held.output_step);
        let locate = move |block: Self, task| {
            let (patch, column) = divide(task, block.args.field(|a| &a.output_columns));
            let (table, first) =
                (block.part(|a| &a.output_table), patch * block.spec.down.outputs as i32);
            let top = (table + column * 8).offset(8).load::<u64>();
            let left = top.ne(0).select(table.load::<i32>() - first, 0);
            let start = (top.pointer() + first.widening_mul(step)).address().to_words();
            let own = vec![start[0].reinterpret(), start[1].reinterpret(), left];
            [own, locate_inputs(block, patch, column)].concat()
        };
        self.share((2, held.threads), locate, move |words| {
            let (start, left) = (pointer(words[0], words[1]), words[2]);
            k.when(left.ge(1), || {
                for (nth, result) in (0..).zip(sum(&words[3..])) {
                    let element = types.finish_with(&held.scale, result);
                    let to = start + step.widening_mul(nth);
                    k.when(left.ge(nth + 1), || store_raw(to, types.output, &element));
                }
            });
        })
    }
}
