//! Writes the outputs that a warp holds in registers.

use faltung_core::DType;
use faltung_ptx::{Number, Ptr, Shared, Val};

use super::arguments::Context;
use super::element::{Raw, load_raw, store_raw};
use super::{Types, WARP};

/// The outputs that one thread computes together. The threads of a warp sit side by side, and the warps of a
/// block one below the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Patch {
    pub rows: usize,
    /// Consecutive elements of a flat row.
    pub columns: usize,
    pub warps: usize,
}

impl Patch {
    /// The elements that a warp, and so a block, covers in a row.
    pub(crate) const fn strip(self) -> usize {
        WARP * self.columns
    }

    /// The shared memory that unaligned rows pass through, so that they too are written in full sectors.
    pub(crate) const fn staging_bytes(self, dtype: DType) -> usize {
        self.warps * self.strip() * dtype.size()
    }

    /// Stores `sums`, row by row, from `first_row` of the block's strip. The whole warp calls this.
    pub(super) fn store<'k, T: Number>(
        self,
        context: Context<'k>,
        types: Types,
        staging: Ptr<'k, Shared>,
        first_row: Val<'k, i32>,
        sums: &[Val<'k, T>],
    ) {
        let rows: Vec<_> =
            sums.chunks(self.columns).map(|row| types.pack(context.args, row)).collect();
        self.store_packed(context, types.output, staging, first_row, &rows);
    }

    /// The same for rows that are already packed.
    pub(super) fn store_packed<'k>(
        self,
        context: Context<'k>,
        dtype: DType,
        staging: Ptr<'k, Shared>,
        first_row: Val<'k, i32>,
        rows: &[Raw<'k>],
    ) {
        let (k, output, size) = (context.k, context.plane_of(|a| &a.output), dtype.size());
        let (warp, lane) = k.thread().div_rem(WARP as i32);
        let first_element = context.block_x * self.strip() as i32;
        let rows_left = context.y.get(|y| &y.outputs) - first_row;
        let elements_left = output.row_len() - first_element;
        let each_row = |elements_a_lane: usize, store: &dyn Fn(_, &[_])| {
            let element = lane.mul_add(elements_a_lane as i32, first_element);
            let mut to = output.row(first_row) + element * size as i32;
            for (i, words) in rows.iter().enumerate() {
                k.when(rows_left.ge(i as i32 + 1), || store(to, words));
                to = to + output.pitch();
            }
        };
        let aligned = || {
            k.when((lane * self.columns as i32).lt(elements_left), || {
                each_row(self.columns, &|to: Ptr<'k, _>, words| to.store_vector(words));
            });
        };
        let staged = || {
            let staging = staging + warp * (self.strip() * size) as i32;
            let (packed, spread) =
                (staging + lane * (self.columns * size) as i32, staging + lane * size as i32);
            let own_left = elements_left - lane;
            each_row(1, &|to, words| {
                packed.store_vector(words);
                k.warp_barrier();
                for element in (0..self.strip()).step_by(WARP) {
                    let raw = load_raw(spread.offset(element * size), dtype);
                    k.when(own_left.ge(element as i32 + 1), || {
                        store_raw(to.offset(element * size), dtype, &raw);
                    });
                }
                k.warp_barrier();
            });
        };
        k.either(output.aligned(), aligned, staged);
    }
}
