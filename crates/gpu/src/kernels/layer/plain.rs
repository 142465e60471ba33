//! Any layer without tensor cores. A thread computes a few filters at one pixel; blocks along y take the others.

use faltung_core::Real;

use super::{Epilogue, Layer, is_inside, position};

/// The filters of a thread. Weights are `f32`, by group, run of filters, row, column, channel and filter.
pub(crate) const PLAIN_FILTERS: usize = 16;

pub(super) fn generate(layer: Layer<'_>, real: Real, epilogue: Epilogue) {
    let Layer { k, y, x, .. } = layer;
    let (line, column) = layer.thread().div_rem(x.get(|x| &x.outputs));
    let (sample, row) = line.div_rem(y.get(|y| &y.outputs));
    let (depth, group_filters) = (layer.get(|a| &a.depth), layer.get(|a| &a.group_filters));
    let (run, run_len) = (k.block()[1], PLAIN_FILTERS as i32);
    let (group, own_run) = run.div_rem((group_filters + (run_len - 1)).div_rem(run_len).0);
    let zeros = || [(); PLAIN_FILTERS].map(|()| k.var(0.0_f32));

    k.when(sample.lt(layer.get(|a| &a.batch)), || {
        let (input, totals, columns) = (layer.input(real), zeros(), x.get(|x| &x.taps));
        let taps = y.get(|y| &y.taps) * columns;
        k.repeat(0, taps, 1, |tap| {
            let (down, across) = tap.div_rem(columns);
            let (down, across) = (position(y, row, down), position(x, column, across));
            let inside = is_inside(y, down) & is_inside(x, across);
            k.when(inside, || {
                // A sum for each tap keeps the rounding error of a deep layer small.
                let (sums, first) = (zeros(), input.element([sample, group * depth, down, across]));
                let weights =
                    layer.weights() + run.mul_add(taps, tap).widening_mul(depth * (4 * run_len));
                k.repeat(0, depth, 1, |channel| {
                    let value = input.widen(
                        &input.load_words(channel.mul_add(input.stride(1), first), 1, inside),
                        0,
                    );
                    let weights = weights + channel * (4 * run_len);
                    let weights = (0..PLAIN_FILTERS)
                        .step_by(4)
                        .flat_map(|i| weights.offset(4 * i).load_vector(4));
                    sums.iter()
                        .zip(weights)
                        .for_each(|(sum, weight)| sum.add_product(value, weight));
                });
                totals.iter().zip(sums).for_each(|(total, sum)| total.increase(sum.get()));
            });
        });
        for (i, total) in totals.into_iter().enumerate() {
            let own = own_run.mul_add(run_len, i as i32);
            k.when(own.lt(group_filters), || {
                let filter = group.mul_add(group_filters, own);
                let element = layer.output(epilogue.output).element([sample, filter, row, column]);
                epilogue.store(
                    layer,
                    element,
                    [total.get() + epilogue.biases(layer, filter, 0, 1)[0]],
                );
            });
        }
    });
}
