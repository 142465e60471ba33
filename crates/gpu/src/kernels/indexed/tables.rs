//! Where a block's tile lies, and the tables that say where its rows and columns are in memory.

use bytemuck::{Pod, Zeroable};
use faltung_ptx::{Parameter, Val};

use super::Block;
use crate::kernels::AxisArgs;
use crate::kernels::arguments::source_up_to_end;
use crate::kernels::divisor::{Divisor, divide};

/// How the phases of an axis are shared among blocks.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct IndexedAxis {
    pub phases: i32,
    /// The outputs of one phase that a tile has.
    pub outputs: i32,
    /// The blocks that share one stretch of the axis: a block for each phase down it, or for some sequences across.
    pub interleaved: Divisor,
}

/// The source of a tile's `nth` sample. Where outputs are further apart than the kernel is long, `step` is that
/// length, and the samples between them are left out.
fn sample<'k>(
    axis: Parameter<'k, AxisArgs>,
    phases: Val<'k, i32>,
    first_output: Val<'k, i32>,
    (nth, step): (Val<'k, i32>, usize),
) -> Val<'k, i32> {
    let (later, tap) = nth.div_rem(step as i32);
    let start = later.mul_add(phases, first_output) * axis.get(|a| &a.stride);
    let position = tap.mul_add(axis.get(|a| &a.dilation), start - axis.get(|a| &a.before));
    source_up_to_end(axis, position)
}

impl<'k> Block<'k> {
    /// Lists the source of each row, and the address in row 0 of each column of input. The table of outputs starts with
    /// the number of rows that are left in the phase, and lists the address of each column's first output or 0.
    ///
    /// In place of the constant border stands the first row or column. Such a column's address has its top bit set,
    /// and such a row is negative in a second list.
    pub(super) fn fill_tables(self) {
        let Self { context, args, spec, .. } = self;
        let (y, x) = (args.field(|a| &a.y), args.field(|a| &a.x));
        let (row_phases, column_phases) = (y.get(|y| &y.phases), x.get(|x| &x.phases));
        let first_row = || {
            let (down, phase) = divide(context.block_y, y.field(|y| &y.interleaved));
            (down * y.get(|y| &y.outputs)).mul_add(row_phases, phase)
        };
        let rows = args.get(|a| &a.rows);
        self.share_from(2, rows, |nth| {
            let row = sample(context.y, row_phases, first_row(), (nth, spec.down.step));
            let entry = self.row_table() + nth * 4;
            entry.store(row.max(0));
            if spec.constant {
                (entry + rows * 4).store(row);
            }
        });

        // A column's place in its sequence, that sequence's first output and channel, and whether there is one.
        let locate = |column| {
            let (across, group) = divide(context.block_x, x.field(|x| &x.interleaved));
            let first_pixel = across * x.get(|x| &x.outputs) * column_phases;
            let (sequences, side_by_side) =
                (args.get(|a| &a.sequences), args.field(|a| &a.tile_sequences));
            let (nth, sequence) = divide(column, side_by_side);
            let sequence = group.mul_add(side_by_side.get(|d| &d.by), sequence);
            let (phase, channel) = divide(sequence.min(sequences - 1), args.field(|a| &a.channels));
            (nth, first_pixel + phase, channel, sequence.lt(sequences))
        };
        self.share_from(0, args.get(|a| &a.input_columns.by), |column| {
            let (input, (nth, first, channel, _)) =
                (context.plane_of(|a| &a.input), locate(column));
            let pixel = sample(context.x, column_phases, first, (nth, spec.step_across));
            let address = (input.origin + input.across(pixel.max(0), channel)).address();
            let marked = address | pixel.ge(0).select(0, 1 << 63);
            (self.part(|a| &a.input_table) + column * 8).store(marked);
        });
        self.share_from(1, args.get(|a| &a.output_columns.by), |column| {
            let (output, first_row) = (context.plane_of(|a| &a.output), first_row());
            let (nth, first, channel, exists) = locate(column);
            let pixel = nth.mul_add(column_phases, first);
            let address = (output.row(first_row) + output.across(pixel, channel)).address();
            let exists = exists & pixel.lt(context.x.get(|x| &x.outputs));
            let table = self.part(|a| &a.output_table);
            (table + column * 8).offset(8).store(exists.select(address, 0));
            let (left, in_use) =
                (context.y.get(|y| &y.outputs) - first_row, y.field(|y| &y.interleaved));
            let count = divide(left + in_use.get(|d| &d.by) - 1, in_use).0;
            self.k.when(column.eq(0), || table.store(count));
        });
    }
}
