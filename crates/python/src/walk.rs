//! Folds the axes that are not filtered into the engine's planes and channels, and loops over what is left.

use std::cmp::Reverse;

use faltung::{Layout, Pair, Shape, Strides};

use crate::array::{Array, Dims};
use crate::error::Result;

/// One axis, or several that a single stride walks, in the input and in the output.
#[derive(Clone, Copy)]
struct Batch {
    len: usize,
    strides: [isize; 2],
}

const SINGLE: Batch = Batch { len: 1, strides: [0; 2] };

/// A pair of arrays, wherever they lie, as runs of one plan.
pub struct Walk {
    pub input: Layout,
    pub output: Layout,
    outer: Dims<Batch>,
}

impl Walk {
    /// The arrays have equal lengths on all axes but `axes`, and the output is not empty.
    pub fn new(input: &Array, output: &Array, axes: Pair<usize>) -> Result<Self> {
        let mut outer = merged_batches(input, output, axes);
        let pixel_step = ([axes.y, axes.x].into_iter().filter(|&axis| input.shape[axis] > 1))
            .map(|axis| input.strides[axis].unsigned_abs())
            .min()
            .unwrap_or(0);
        let take = |index: Option<usize>, outer: &mut Dims<Batch>| {
            index.map_or(SINGLE, |index| outer.remove(index))
        };
        let inside_pixel =
            |batch: &Batch| (1..pixel_step).contains(&batch.strides[0].unsigned_abs());
        let channels = take(outer.iter().rposition(inside_pixel), &mut outer);
        let planes = take((0..outer.len()).max_by_key(|&index| outer[index].len), &mut outer);

        let layout = |array: &Array, side: usize| {
            let shape = Shape::new(array.shape[axes.y], array.shape[axes.x]);
            let strides = Strides {
                plane: planes.strides[side],
                row: array.strides[axes.y],
                column: array.strides[axes.x],
                channel: channels.strides[side],
            };
            Layout::strided(array.dtype, shape.planes(planes.len).channels(channels.len), strides)
        };
        Ok(Self { input: layout(input, 0)?, output: layout(output, 1)?, outer })
    }

    /// The address of the input and of the output in each run, given those of the arrays.
    pub fn runs(&self, origins: [u64; 2]) -> impl ExactSizeIterator<Item = [u64; 2]> {
        let sizes = [self.input, self.output].map(|layout| layout.dtype().size() as i64);
        (0..self.outer.iter().map(|batch| batch.len).product()).map(move |mut run: usize| {
            let mut addresses = origins;
            for batch in self.outer.iter().rev() {
                for side in 0..2 {
                    let elements = (run % batch.len) as i64 * batch.strides[side] as i64;
                    addresses[side] = addresses[side].wrapping_add_signed(elements * sizes[side]);
                }
                run /= batch.len;
            }
            addresses
        })
    }
}

/// The axes that are not filtered, outermost first.
fn merged_batches(input: &Array, output: &Array, axes: Pair<usize>) -> Dims<Batch> {
    let mut batches: Dims<Batch> = (0..input.shape.len())
        .filter(|&axis| axis != axes.y && axis != axes.x && input.shape[axis] > 1)
        .map(|axis| Batch {
            len: input.shape[axis],
            strides: [input.strides[axis], output.strides[axis]],
        })
        .collect();
    batches.sort_by_key(|batch| Reverse(batch.strides.map(isize::unsigned_abs)));
    batches.dedup_by(|inner, outer| {
        let continues = inner.strides.map(|stride| stride.checked_mul(inner.len as isize))
            == outer.strides.map(Some);
        if continues {
            *outer = Batch { len: outer.len * inner.len, ..*inner };
        }
        continues
    });
    batches
}
