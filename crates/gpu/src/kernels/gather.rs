//! Reads each tap straight from global memory. It serves what tiles cannot: any strides, and steps so long that
//! neighbouring outputs share nothing.

use faltung_ptx::{Builder, Number, Parameter, Val};

use super::arguments::{Context, source};
use super::element::store_raw;
use super::{AxisArgs, Types, WARP};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Gather {
    pub types: Types,
    /// Whether the table lists taps, row by row; they are summed in runs of `span`. Otherwise this is a copy.
    pub weighted: bool,
}

impl Gather {
    pub(crate) const THREADS: usize = 256;
    /// A block covers this many rows of one warp's width.
    pub(crate) const ROWS: usize = 32;
    const ROWS_A_THREAD: usize = Self::ROWS * WARP / Self::THREADS;

    pub(super) fn generate<'k, T: Number>(&self, k: &'k Builder) {
        let context @ Context { args, y, x, .. } = Context::new(k);
        let (input, output) = (context.plane_of(|a| &a.input), context.plane_of(|a| &a.output));
        let (warp, lane) = k.thread().div_rem(WARP as i32);
        let element = context.block_x.mul_add(WARP as i32, lane);
        let first_row = context.block_y * Self::ROWS as i32 + warp * Self::ROWS_A_THREAD as i32;
        let last_row = y.get(|y| &y.outputs) - 1;

        k.when(element.lt(output.row_len()) & first_row.le(last_row), || {
            let (pixel, channel) = element.div_rem(args.get(|a| &a.channels));
            // Rows past the end repeat the last, which keeps their reads inside what the outputs need.
            let rows: Vec<_> =
                (0..Self::ROWS_A_THREAD as i32).map(|i| (first_row + i).min(last_row)).collect();
            let resolve =
                |axis: Parameter<'k, AxisArgs>, output: Val<'k, i32>, tap: Val<'k, i32>| {
                    let start = output * axis.get(|a| &a.stride) - axis.get(|a| &a.before);
                    source(axis, axis.get(|a| &a.dilation).mul_add(tap, start))
                };
            let source_rows =
                |tap| rows.iter().map(|&row| resolve(y, row, tap)).collect::<Vec<_>>();
            let read = |source_rows: &[_], tap| {
                let source_pixel = resolve(x, pixel, tap);
                let across = input.across(source_pixel, channel);
                let read = |&source_row| {
                    let value = k.var(args.field(|a| &a.cval).read_as::<T>());
                    k.when(source_pixel.min(source_row).ge(0), || {
                        value.set(self.types.load::<T>(input.row(source_row) + across));
                    });
                    value.get()
                };
                source_rows.iter().map(read).collect::<Vec<_>>()
            };

            let sums = if self.weighted {
                Self::sum_taps(context, source_rows, read)
            } else {
                read(&source_rows(k.constant(0)), k.constant(0))
            };
            for (&row, sum) in rows.iter().zip(sums) {
                let to = output.row(row) + output.across(pixel, channel);
                store_raw(to, self.types.output, &self.types.finish(args, sum));
            }
        });
    }

    fn sum_taps<'k, T: Number>(
        Context { k, args, y, x, .. }: Context<'k>,
        source_rows: impl Fn(Val<'k, i32>) -> Vec<Val<'k, i32>>,
        read: impl Fn(&[Val<'k, i32>], Val<'k, i32>) -> Vec<Val<'k, T>>,
    ) -> Vec<Val<'k, T>> {
        let zeros = || [(); Self::ROWS_A_THREAD].map(|()| k.var(T::default()));
        let (sums, totals, run) = (zeros(), zeros(), k.var(0));
        let table = k.var(args.get(|a| &a.table.address));
        k.repeat(0, y.get(|y| &y.taps), 1, |tap_row| {
            let rows = source_rows(tap_row);
            k.repeat(0, x.get(|x| &x.taps), 1, |tap_column| {
                let tap = table.get().pointer().load::<T>();
                table.increase(T::TYPE.size() as u64);
                k.when(tap.ne(T::default()), || {
                    sums.iter()
                        .zip(read(&rows, tap_column))
                        .for_each(|(sum, value)| sum.add_product(value, tap));
                    run.increase(1);
                    k.when(run.get().eq(args.get(|a| &a.span)), || {
                        for (total, sum) in totals.iter().zip(sums) {
                            total.increase(sum.get());
                            sum.set(T::default());
                        }
                        run.set(0);
                    });
                });
            });
        });
        totals.iter().zip(sums).map(|(total, sum)| total.get() + sum.get()).collect()
    }
}
