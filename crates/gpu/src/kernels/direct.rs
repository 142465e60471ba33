//! One product for each tap, from a tile in shared memory. A block computes one tile of outputs.

use faltung_core::Pair;
use faltung_ptx::{Builder, Number, Val};

use super::arguments::Context;
use super::line::{Sum, load_taps};
use super::tile::Window;
use super::{CHUNK, Patch, Tile, Types, WARP};

/// How the taps reach the kernel.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum DirectTaps {
    /// There is one, and it is 1.
    Copy,
    /// As a parameter, row by row. Only those marked here are multiplied.
    Unrolled(Vec<bool>),
    /// In the table, cut into pieces of the stencil's size that each get a tile of their own. Pieces are
    /// listed row by row, and the taps of a piece column by column.
    Pieces,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Direct {
    pub types: Types,
    pub tile: Tile,
    pub patch: Patch,
    pub stencil: Pair<usize>,
    pub stride: Pair<usize>,
    pub dilation: Pair<usize>,
    pub taps: DirectTaps,
}

impl Direct {
    /// The place in a thread's window that an output of its patch reads through a tap.
    const fn reads(&self, output: usize, tap_row: usize, tap_column: usize) -> (usize, usize) {
        let (row, column) = (output / self.patch.columns, output % self.patch.columns);
        let channels = self.tile.channels;
        let pixel = column / channels * self.stride.x + tap_column * self.dilation.x;
        (row * self.stride.y + tap_row * self.dilation.y, pixel * channels + column % channels)
    }

    const fn outputs(&self) -> usize {
        self.patch.rows * self.patch.columns
    }

    pub(super) fn generate<T: Number>(&self, k: &Builder) {
        let (context, shared) = (Context::new(k), k.shared_memory());
        let (warp, lane) = k.thread().div_rem(WARP as i32);
        let row = context.block_y * self.tile.rows as i32 - context.y.get(|y| &y.before);
        let element = self.tile.block_element(context);
        let load = |row, element| {
            self.tile.load(context, shared, row, element);
            Tile::arrive(context);
            let first_row = warp * (self.patch.rows * self.stride.y) as i32;
            Window::new(
                self.tile,
                self.types,
                shared,
                first_row,
                (lane, self.patch.columns * self.stride.x),
            )
        };

        let sums: Vec<Val<T>> = match &self.taps {
            DirectTaps::Copy => {
                let mut window = load(row, element);
                (0..self.outputs())
                    .map(|output| self.reads(output, 0, 0))
                    .map(|(y, x)| window.get(y, x))
                    .collect()
            }
            DirectTaps::Unrolled(used) => self.unrolled(k, used, load(row, element)),
            DirectTaps::Pieces => self.in_pieces(context, |down, across| {
                let (rows, elements) = (self.dilation.y, self.dilation.x * self.tile.channels);
                load(down.mul_add(rows as i32, row), across.mul_add(elements as i32, element))
            }),
        };
        let first_row =
            context.block_y.mul_add(self.patch.warps as i32, warp) * self.patch.rows as i32;
        self.patch.store(context, self.types, shared.offset(self.tile.bytes()), first_row, &sums);
    }

    /// Goes through the window row by row, so that each value feeds all its outputs and is then dropped.
    fn unrolled<'k, T: Number>(
        &self,
        k: &'k Builder,
        used: &[bool],
        mut window: Window<'k, T>,
    ) -> Vec<Val<'k, T>> {
        let taps = load_taps::<T>(k.parameter_bytes(used.len() * T::TYPE.size()), used);
        let mut products = Vec::new();
        for (i, tap) in taps.into_iter().enumerate().filter_map(|(i, tap)| Some((i, tap?))) {
            let reads = |output| self.reads(output, i / self.stencil.x, i % self.stencil.x);
            products.extend((0..self.outputs()).map(|output| (reads(output), output, tap)));
        }
        products.sort_by_key(|&(place, ..)| place);
        let mut sums = vec![Sum::EMPTY; self.outputs()];
        for ((row, column), output, tap) in products {
            sums[output].add_product(window.get(row, column), tap);
        }
        sums.into_iter().map(|sum| sum.total(k)).collect()
    }

    /// Sums each piece on its own first, which keeps the rounding error of a long kernel small.
    fn in_pieces<'k, T: Number>(
        &self,
        context: Context<'k>,
        load: impl FnOnce(Val<'k, i32>, Val<'k, i32>) -> Window<'k, T>,
    ) -> Vec<Val<'k, T>> {
        let (k, size, piece) = (context.k, T::TYPE.size(), self.stencil.y * self.stencil.x);
        let zeros = || (0..self.outputs()).map(|_| k.var(T::default())).collect::<Vec<_>>();
        let totals = zeros();
        let table = k.var(context.args.get(|a| &a.table.address));
        k.repeat(0, context.y.get(|y| &y.taps), self.stencil.y as i32, |down| {
            k.repeat(0, context.x.get(|x| &x.taps), self.stencil.x as i32, |across| {
                let (mut window, sums, taps) = (load(down, across), zeros(), table.get().pointer());
                for first in (0..piece).step_by(CHUNK / size) {
                    let vector = taps.offset(first * size).load_vector::<T>(CHUNK / size);
                    for (i, tap) in (first..piece).zip(vector) {
                        let reads =
                            |output| self.reads(output, i % self.stencil.y, i / self.stencil.y);
                        let values: Vec<_> =
                            (0..sums.len()).map(reads).map(|(y, x)| window.get(y, x)).collect();
                        k.when(tap.ne(T::default()), || {
                            sums.iter()
                                .zip(values)
                                .for_each(|(sum, value)| sum.add_product(value, tap));
                        });
                    }
                }
                totals.iter().zip(sums).for_each(|(total, sum)| total.increase(sum.get()));
                table.increase((piece * size).next_multiple_of(CHUNK) as u64);
                k.barrier();
            });
        });
        totals.into_iter().map(|total| total.get()).collect()
    }
}
