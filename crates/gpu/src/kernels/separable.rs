//! Both passes of a separable kernel in one launch.
//!
//! A block walks down a strip, a tile of 32 rows at a time, for `span` rows of output. The row pass gives each
//! lane a row of the tile and writes into a ring of rows; the column pass reads the ring while the next tile
//! loads. No input row is filtered twice within a block.

use faltung_core::Pair;
use faltung_ptx::{Builder, Number, Param, Ptr, Shared, Val};

use super::arguments::Context;
use super::line::Line;
use super::tile::Window;
use super::{CHUNK, LineTaps, Patch, Tile, Types, WARP};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Separable {
    pub types: Types,
    pub tile: Tile,
    /// A thread's share of the column pass.
    pub patch: Patch,
    /// The consecutive elements that a thread computes in the row pass.
    pub run: usize,
    /// The second parameter lists the row's weights, then the column's.
    pub taps: Pair<LineTaps>,
    pub dilation: Pair<usize>,
}

impl Separable {
    /// How many rows the column pass trails the row pass by. Whole patches never straddle the ring's end, and
    /// eight rows span the banks.
    pub(crate) fn lag(&self) -> usize {
        ((self.taps.y.len() - 1) * self.dilation.y).next_multiple_of(self.patch.rows.max(8))
    }

    fn ring_rows(&self) -> usize {
        WARP + self.lag()
    }

    const fn ring_pitch(&self) -> usize {
        self.patch.strip() * self.types.sums.size() + CHUNK
    }

    pub(crate) fn shared_bytes(&self) -> usize {
        self.tile.bytes() + self.ring_rows() * self.ring_pitch()
    }

    fn advance<'k>(
        &self,
        slot: Val<'k, i32>,
        rows: impl faltung_ptx::IntoVal<'k, i32>,
    ) -> Val<'k, i32> {
        let (ahead, ring) = (slot + rows, self.ring_rows() as i32);
        ahead.lt(ring).select(ahead, ahead - ring)
    }

    pub(super) fn generate<T: Number>(&self, k: &Builder) {
        let (context, shared) = (Context::new(k), k.shared_memory());
        let weights = k.parameter_bytes((self.taps.x.len() + self.taps.y.len()) * T::TYPE.size());
        let column_weights = weights.offset(self.taps.x.len() * T::TYPE.size());
        let ring = shared.offset(self.tile.bytes());
        let (lane, head) = (k.thread() & (WARP as i32 - 1), k.var(0));
        let rows = || {
            let row = ring + self.advance(head.get(), lane) * self.ring_pitch() as i32;
            self.row_pass::<T>(context, weights, row);
            head.set(self.advance(head.get(), WARP as i32));
        };
        self.tile.walk(context, self.patch, self.lag(), rows, |down, first_row| {
            let columns = ring + lane * (self.patch.columns * T::TYPE.size()) as i32;
            let sums =
                self.column_pass::<T>(column_weights, columns, self.advance(head.get(), down));
            let staging = shared.offset(self.shared_bytes());
            self.patch.store(context, self.types, staging, first_row, &sums);
        });
    }

    fn row_pass<'k, T: Number>(
        &self,
        context: Context<'k>,
        weights: Ptr<'k, Param>,
        row: Ptr<'k, Shared>,
    ) {
        let k = context.k;
        let (warp, lane) = k.thread().div_rem(WARP as i32);
        k.repeat(warp, (self.patch.strip() / self.run) as i32, self.patch.warps as i32, |nth| {
            let mut window =
                Window::new(self.tile, self.types, k.shared_memory(), lane, (nth, self.run));
            let step = self.dilation.x * self.tile.channels;
            let mut line = Line::<T>::new(&self.taps.x, weights, step, self.run);
            for input in line.inputs() {
                let value = match self.taps.x {
                    LineTaps::Weighted(_) => window.get(0, input),
                    LineTaps::Ones(_) => self.types.damp(context.args, window.get(0, input)),
                };
                line.feed(input, value);
            }
            (row + nth * (self.run * T::TYPE.size()) as i32).store_vector(&line.finish(k));
        });
    }

    /// The thread's patch, row by row, from the ring's rows that start at `slot`.
    fn column_pass<'k, T: Number>(
        &self,
        weights: Ptr<'k, Param>,
        columns: Ptr<'k, Shared>,
        slot: Val<'k, i32>,
    ) -> Vec<Val<'k, T>> {
        let (k, Patch { rows, columns: width, .. }) = (slot.builder(), self.patch);
        let mut lines = vec![Line::<T>::new(&self.taps.y, weights, self.dilation.y, rows); width];
        let mut group = (usize::MAX, columns);
        for input in lines[0].inputs() {
            let first = input - input % rows;
            if group.0 != first {
                group =
                    (first, columns + self.advance(slot, first as i32) * self.ring_pitch() as i32);
            }
            let row = group.1.offset((input - first) * self.ring_pitch());
            let per_chunk = CHUNK / T::TYPE.size();
            for (i, lines) in lines.chunks_mut(per_chunk).enumerate() {
                let values = row.offset(i * CHUNK).load_vector(lines.len());
                lines.iter_mut().zip(values).for_each(|(line, value)| line.feed(input, value));
            }
        }
        let columns: Vec<_> = lines.into_iter().map(|line| line.finish(k)).collect();
        (0..rows * width).map(|i| columns[i % width][i / width]).collect()
    }
}
