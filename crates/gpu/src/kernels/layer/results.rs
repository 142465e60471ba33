//! The totals of a tile of products: how they start, and how they leave.

use faltung_core::{Pair, Real};
use faltung_ptx::{Ptr, Shared, Type, Val, Var};

use super::products::Share;
use super::{Products, factor, load_bytes};
use crate::kernels::{CHUNK, WARP};

/// What one store takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Stores {
    Single,
    /// A [`run`](Products::run) of filters.
    Filters,
    /// So many neighbouring pixels, once Hopper has transposed the tile in shared memory.
    Pixels(usize),
}

impl Products {
    /// The consecutive filters whose sums a thread holds.
    pub(crate) fn run(&self) -> usize {
        match self.stores {
            Stores::Filters => self.patch.per_chunk().min(self.filters / 4),
            _ => 2,
        }
    }

    /// The filter in a column of the product. A thread gets two columns of every eight.
    pub(crate) fn filter_in(&self, column: usize) -> usize {
        let (eight, thread, run) = (column / 8, column % 8 / 2, self.run());
        (eight / (run / 2) * 4 + thread) * run + eight % (run / 2) * 2 + column % 2
    }

    /// From one filter's results to the next in a transposed tile. The gap puts them in different banks.
    pub(super) const fn plane_bytes(&self) -> usize {
        self.outputs() * self.epilogue.output.size() + CHUNK
    }

    /// The thread's first filter, within its group.
    fn first_filter<'k>(&self, share: Share<'k>) -> Val<'k, i32> {
        (share.thread & 3).mul_add(self.run() as i32, share.first_filter)
    }

    /// The filters that are stored together, as their distance from the thread's first and their places among the
    /// sums of the thread's first output. Those of its second lie two further on.
    fn runs(&self) -> Vec<(i32, Vec<usize>)> {
        let columns: Vec<_> = (0..self.filters / 4).map(|i| i / 2 * 8 + i % 2).collect();
        let place = |column: &usize| column / 8 * 4 + column % 2;
        let run = |columns: &[usize]| {
            (self.filter_in(columns[0]) as i32, columns.iter().map(place).collect())
        };
        let len = if self.stores == Stores::Filters { self.run() } else { 1 };
        columns.chunks(len).map(run).collect()
    }

    /// A tile's totals as they start.
    pub(super) fn biases<'k>(&self, share: Share<'k>) -> Vec<Var<'k, f32>> {
        let (layer, k) = (share.layer, share.layer.k);
        let filter = share.group.mul_add(layer.get(|a| &a.group_filters), self.first_filter(share));
        let mut slice = vec![k.constant(0.0); self.filters / 2];
        for (further, places) in self.runs() {
            let biases = self.epilogue.biases(layer, filter, further as usize, places.len());
            for (bias, place) in biases.into_iter().zip(places) {
                (slice[place], slice[place + 2]) = (bias, bias);
            }
        }
        slice.repeat(self.slices).into_iter().map(|bias| k.var(bias)).collect()
    }

    /// The element of one of the group's filters at a tile's `nth` output, and whether that output exists.
    fn place<'k>(
        &self,
        share: Share<'k>,
        first: Pair<Val<'k, i32>>,
        [nth, filter]: [Val<'k, i32>; 2],
    ) -> (Val<'k, i32>, Val<'k, bool>) {
        let (layer, Pair { y, x }) = (share.layer, self.patch.axes);
        let (down, across) = nth.div_rem(x.outputs as i32);
        let (sample, row) = (first.y + down).div_rem(layer.y.get(|y| &y.outputs));
        let column = first.x + across;
        let exists = down.lt(y.outputs as i32)
            & sample.lt(layer.get(|a| &a.batch))
            & column.lt(layer.x.get(|x| &x.outputs));
        let filter = share.group.mul_add(layer.get(|a| &a.group_filters), filter);
        let element = layer.output(self.epilogue.output).element([sample, filter, row, column]);
        (layer.k.block()[2].mul_add(layer.get(|a| &a.outputs), element), exists)
    }

    /// The two outputs of a slice whose sums the thread holds.
    fn own_outputs<'k>(&self, share: Share<'k>, slice: usize) -> [Val<'k, i32>; 2] {
        [0, 8].map(|row| self.output_in(share, slice, ((share.thread >> 2) & 7) + row))
    }

    /// Stores the totals of the tile that starts at `first`. The team has no more use for the patch at `spare`.
    pub(super) fn store<'k>(
        &self,
        share: Share<'k>,
        first: Pair<Val<'k, i32>>,
        totals: &[Var<'k, f32>],
        spare: Ptr<'k, Shared>,
    ) {
        if let Stores::Pixels(run) = self.stores {
            return self.store_pixels(share, first, totals, spare, run);
        }
        let (layer, filter) = (share.layer, self.first_filter(share));
        let output = layer.output(self.epilogue.output);
        let own = (0..self.slices).flat_map(|slice| self.own_outputs(share, slice));
        let places: Vec<_> = own.map(|nth| self.place(share, first, [nth, filter])).collect();
        let remaining = layer.get(|a| &a.group_filters) - filter;
        for (further, run) in self.runs() {
            for (i, &(element, exists)) in places.iter().enumerate() {
                let totals = &totals[i / 2 * self.filters / 2 + i % 2 * 2..];
                let element = match self.stores {
                    Stores::Filters => element + further,
                    _ => output.stride(1).mul_add(further, element),
                };
                layer.k.when(remaining.ge(further + 1) & exists, || {
                    self.epilogue.store(layer, element, run.iter().map(|&at| totals[at].get()));
                });
            }
        }
    }

    /// Passes as many filters at a time through `spare` as it holds. Each thread stores one run of pixels.
    fn store_pixels<'k>(
        &self,
        share: Share<'k>,
        first: Pair<Val<'k, i32>>,
        totals: &[Var<'k, f32>],
        spare: Ptr<'k, Shared>,
        run: usize,
    ) {
        let (layer, k, plane) = (share.layer, share.layer.k, self.plane_bytes());
        let (output, runs) = (layer.output(self.epilogue.output), self.outputs() / run);
        let (bytes, at_once) = (run * output.real.size(), self.slot_bytes() / plane / 16 * 16);
        let (own_plane, own_run) = share.thread.div_rem(runs as i32);
        let filter = share.first_filter + own_plane;
        let (element, exists) = self.place(share, first, [own_run * run as i32, filter]);
        let remaining = exists.select(layer.get(|a| &a.group_filters) - filter, 0);
        let from = spare + own_plane.mul_add(plane as i32, own_run * bytes as i32);

        for start in (0..self.filters).step_by(at_once) {
            let filters = start..self.filters.min(start + at_once);
            self.meet(share);
            for (slice, totals) in totals.chunks(self.filters / 2).enumerate() {
                for filter in filters.clone().step_by(16) {
                    let results = [0, 1, 2, 3, 4, 5, 6, 7]
                        .map(|i| self.epilogue.activate(totals[filter / 2 + i].get()));
                    self.transpose(share, slice, results, spare.offset((filter - start) * plane));
                }
            }
            self.meet(share);
            for filter in filters.step_by(self.team_threads() / runs) {
                let words = load_bytes(from.offset((filter - start) * plane), bytes);
                let to = output.at(output.stride(1).mul_add(filter as i32, element));
                k.when(remaining.ge(filter as i32 + 1), || match bytes {
                    2 => to.store_as(Type::U16, words[0]),
                    _ => to.store_vector(&words),
                });
            }
        }
    }

    /// Puts a warp's results for 16 outputs and 16 filters in the planes from `to` on.
    fn transpose<'k>(
        &self,
        share: Share<'k>,
        slice: usize,
        results: [Val<'k, f32>; 8],
        to: Ptr<'k, Shared>,
    ) {
        let (lane, plane, real) =
            (share.thread & (WARP as i32 - 1), self.plane_bytes(), self.epilogue.output);
        if real == Real::F32 {
            let own = self.own_outputs(share, slice);
            for (i, result) in results.into_iter().enumerate() {
                let first = to + (lane & 3).mul_add(2 * plane as i32, own[i / 2 % 2] * 4);
                first.offset((i / 4 * 8 + i % 2) * plane).store(result);
            }
            return;
        }
        let filter = (lane >> 4).mul_add(8, lane & 7);
        let to = to + filter.mul_add(plane as i32, self.output_in(share, slice, lane & 8) * 2);
        to.store_transposed(
            [0, 2, 4, 6].map(|i| results[i].pack_with(results[i + 1], factor(real))),
        );
    }
}
