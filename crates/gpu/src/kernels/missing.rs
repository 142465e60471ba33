//! The two element-wise steps around the filters that interpolate missing pixels.

use faltung_core::DType;
use faltung_ptx::{Builder, Float, Global, Parameter, Ptr, Val};

use super::arguments::{Context, Plane};
use super::element::store_raw;
use super::{Args, ArrayArgs, Types};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Missing {
    pub types: Types,
    /// Before the filters: writes the input, with zero for NaN, to the output, and to the table a byte that says
    /// whether it was a number. After them: the input is [`renormalized`] by the table.
    pub after: bool,
}

/// [`Interpolation::combine`](faltung_core::Interpolation::combine), with `gain` for the total weight.
pub(super) fn renormalized<'k, T: Float>(
    args: Parameter<'k, Args>,
    value: Val<'k, T>,
    weight: Val<'k, T>,
) -> Val<'k, T> {
    let (total, least) =
        (args.field(|a| &a.gain).read_as::<T>(), args.field(|a| &a.least).read_as());
    weight.abs().lt(least).select(T::nearest(f64::NAN), value * (total / weight))
}

impl Missing {
    /// A block covers this many elements of this many rows.
    pub(crate) const THREADS: usize = 256;
    pub(crate) const ROWS: usize = 8;

    pub(super) fn generate<'k, T: Float>(&self, k: &'k Builder) {
        let context @ Context { args, .. } = Context::new(k);
        let arrays: [fn(&Args) -> &ArrayArgs; 3] = [|a| &a.input, |a| &a.output, |a| &a.table];
        let planes = arrays.map(|array| context.plane_of(array));
        let element = context.block_x.mul_add(Self::THREADS as i32, k.thread());
        let (first_row, height) =
            (context.block_y * Self::ROWS as i32, context.y.get(|y| &y.outputs));

        k.when(element.lt(planes[0].row_len()), || {
            let (pixel, channel) = element.div_rem(args.get(|a| &a.channels));
            let [input, output, table] = planes.map(|plane: Plane<'k>| {
                let across = plane.across(pixel, channel);
                move |row: Val<'k, i32>| -> Ptr<'k, Global> { plane.row(row) + across }
            });
            // All loads come first, from rows that exist, so that they overlap.
            let read = |i: usize| {
                let row = (first_row + i as i32).min(height - 1);
                (row, self.types.load::<T>(input(row)), self.after.then(|| table(row).load::<T>()))
            };
            for (i, (row, value, weight)) in
                (0..Self::ROWS).map(read).collect::<Vec<_>>().into_iter().enumerate()
            {
                k.when((first_row + i as i32).lt(height), || {
                    let result = if let Some(weight) = weight {
                        renormalized(args, value, weight)
                    } else {
                        store_raw(table(row), DType::U8, &[value.is_nan().select(0, 1)]);
                        value.is_nan().select(T::default(), value)
                    };
                    store_raw(output(row), self.types.output, &self.types.finish(args, result));
                });
            }
        });
    }
}
