//! A block's walk down a strip, a tile at a time, for `span` rows of output.

use faltung_ptx::Val;

use super::arguments::Context;
use super::{Patch, Tile, WARP};

impl Tile {
    /// The block calls `consume` on each tile, which lies at the start of shared memory. While the next one loads,
    /// each warp calls `produce` for its patches of the outputs that lie `lag` rows further up, with the patch's
    /// first row among those and in the image.
    pub(super) fn walk<'k>(
        &self,
        context: Context<'k>,
        patch: Patch,
        lag: usize,
        consume: impl FnOnce(),
        produce: impl FnOnce(Val<'k, i32>, Val<'k, i32>),
    ) {
        let (k, span) = (context.k, context.args.get(|a| &a.span));
        let start = context.block_y * span;
        let end = (start + span).min(context.y.get(|y| &y.outputs));
        let (element, warp) = (self.block_element(context), k.thread().div_rem(WARP as i32).0);
        let (lag, tile_rows) = (lag as i32, self.rows as i32);
        k.repeat(start - tile_rows, end + lag, tile_rows, |top| {
            // The first turn only starts the first load, so that the loader's code stands once.
            k.when(top.ge(start), || {
                Self::arrive(context);
                consume();
                k.barrier();
            });
            let next = top + tile_rows;
            k.when(next.lt(end + lag), || {
                self.load(context, k.shared_memory(), next - context.y.get(|y| &y.before), element);
            });
            let (rows, warps) = (patch.rows as i32, patch.warps as i32);
            k.repeat(warp * rows, tile_rows, warps * rows, |down| {
                let first_row = top - lag + down;
                k.when(first_row.ge(start) & first_row.lt(end), || produce(down, first_row));
            });
        });
    }
}
