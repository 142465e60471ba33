//! Reads some rows of some of a tile's columns from the image.

use faltung_ptx::{Global, Number, Ptr, Val, Var};

use super::tasks::{Held, Words};
use super::{Block, sums};

/// The shape of what one thread reads.
#[derive(Clone, Copy)]
pub(super) struct Samples {
    columns: usize,
    rows: usize,
    /// The first row is always a multiple of this.
    alignment: usize,
}

pub(super) fn pointer<'k>(low: Val<'k, i32>, high: Val<'k, i32>) -> Ptr<'k, Global> {
    Val::<u64>::from_words(&[low.reinterpret(), high.reinterpret()]).pointer()
}

impl Samples {
    pub fn new(columns: usize, rows: usize, rows_apart: usize) -> Self {
        Self { columns, rows, alignment: 4.min(1 << rows_apart.trailing_zeros()) }
    }

    /// The tables' entries from this row on, and from this column on along its sequence. Under a constant border, two
    /// more words say where the rows' marks are and whether any sample is the constant.
    pub fn locate<'k>(
        self,
        block: Block<'k>,
        row: Val<'k, i32>,
        column: Val<'k, i32>,
    ) -> Words<'k> {
        let entries = sums::in_vectors(block.row_table() + row * 4, self.alignment);
        let mut words: Words = (0..self.rows).map(entries).collect();
        let first = block.part(|a| &a.input_table) + column * 8;
        let entry_bytes = block.args.get(|a| &a.tile_sequences.by) * 8;
        words.extend(
            (0..self.columns as i32).flat_map(|j| (first + entry_bytes * j).load_vector::<i32>(2)),
        );
        if block.spec.constant {
            // Constants lie only at the ends.
            let marks = (block.args.get(|a| &a.rows) + row) * 4;
            let mark = |row: usize| (block.row_table() + marks).offset(4 * row).load::<i32>();
            let columns = words[self.rows + 1] | words[words.len() - 1];
            words.extend([marks, mark(0) | mark(self.rows - 1) | columns]);
        }
        words
    }

    /// Reads the samples that are `wanted`, each given by its column and row.
    pub fn read<'k, T: Number>(
        self,
        block @ Block { k, spec, .. }: Block<'k>,
        held: Held<'k, T>,
        words: &[Val<'k, i32>],
        wanted: &[(usize, usize)],
    ) -> Vec<Val<'k, T>> {
        let (rows, rest) = words.split_at(self.rows);
        let (columns, border) = rest.split_at(2 * self.columns);
        let unmarked = |high: Val<'k, i32>| if spec.constant { high & i32::MAX } else { high };
        let tops: Vec<_> = columns.chunks(2).map(|top| pointer(top[0], unmarked(top[1]))).collect();
        let read = |&(column, row): &(usize, usize)| {
            k.var(spec.types.load::<T>(tops[column] + rows[row].widening_mul(held.row_bytes)))
        };
        let values: Vec<_> = wanted.iter().map(read).collect();
        // Loads under conditions would wait for each other, so the constant replaces a pixel that was read.
        if let [marks, any] = *border {
            k.when(any.lt(0), || {
                let mut mark = sums::in_vectors::<i32>(block.row_table() + marks, self.alignment);
                for (value, &(column, row)) in values.iter().zip(wanted) {
                    let is_pixel = (mark(row) | columns[2 * column + 1]).ge(0);
                    value.set(is_pixel.select(value.get(), held.cval));
                }
            });
        }
        values.into_iter().map(Var::get).collect()
    }
}
