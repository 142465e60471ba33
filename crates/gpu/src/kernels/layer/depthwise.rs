//! Layers in which each filter reads one channel.
//!
//! A thread computes a run of outputs down the image, for a few neighbouring filters. Threads lie side by side in the
//! order of the tensor, so all loads are coalesced, and the cache serves what they share. For each column of the
//! kernel, every value that is loaded feeds all the outputs of the run that read it.

use std::collections::BTreeMap;

use faltung_core::{Format, Real};
use faltung_ptx::{Val, Var};

use super::{Epilogue, Layer, is_inside, position};

/// Weights are `f32`, by column, row and filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Depthwise {
    pub real: Real,
    pub format: Format,
    pub filters: usize,
    /// The filters and the outputs of a thread.
    pub vector: usize,
    pub run: usize,
    /// The taps, stride and dilation down the image.
    pub rows: [usize; 3],
    /// The taps across it, if they are few enough to unroll.
    pub columns: Option<usize>,
    pub epilogue: Epilogue,
}

impl Depthwise {
    /// For each row that a run reads, counted from the first: the outputs that read it, and through which tap.
    pub(crate) fn readers(&self) -> BTreeMap<usize, Vec<(usize, usize)>> {
        let ([taps, stride, dilation], mut readers) = (self.rows, BTreeMap::<_, Vec<_>>::new());
        for (output, tap) in
            (0..self.run).flat_map(|output| (0..taps).map(move |tap| (output, tap)))
        {
            readers.entry(output * stride + tap * dilation).or_default().push((output, tap));
        }
        readers
    }

    pub(super) fn generate(&self, layer: Layer<'_>) {
        let Layer { k, y, x, .. } = layer;
        // Room for many loads in flight counts for more than many warps.
        k.resident_blocks(3);
        let (vectors, run) = ((self.filters / self.vector) as i32, self.run as i32);
        let (width, height) = (x.get(|x| &x.outputs), y.get(|y| &y.outputs));
        let runs = (height + (run - 1)).div_rem(run).0;
        let (sample, nth_vector, nth_run, column) = if self.format == Format::Nhwc {
            let (pixel, vector) = layer.thread().div_rem(vectors);
            let (line, column) = pixel.div_rem(width);
            let (sample, nth) = line.div_rem(runs);
            (sample, vector, nth, column)
        } else {
            let (line, column) = layer.thread().div_rem(width);
            let (plane, nth) = line.div_rem(runs);
            let (sample, vector) = plane.div_rem(vectors);
            (sample, vector, nth, column)
        };
        let (filter, first_row) = (nth_vector * self.vector as i32, nth_run * run);

        k.when(sample.lt(layer.get(|a| &a.batch)), || {
            let biases = self.epilogue.biases(layer, filter, 0, self.vector).repeat(self.run);
            let sums: Vec<_> = biases.into_iter().map(|bias| k.var(bias)).collect();
            let channel = if self.vector > 1 {
                filter
            } else {
                filter.div_rem(layer.get(|a| &a.group_filters)).0
            };
            let top = position(y, first_row, k.constant(0));
            let add = |tap| {
                self.add_column(
                    layer,
                    [sample, channel, top, position(x, column, tap)],
                    (filter, tap),
                    &sums,
                )
            };
            match self.columns {
                Some(taps) => (0..taps as i32).for_each(|tap| add(k.constant(tap))),
                None => k.repeat(0, x.get(|x| &x.taps), 1, |tap| {
                    k.when(is_inside(x, position(x, column, tap)), || add(tap))
                }),
            }

            let output = layer.output(self.epilogue.output);
            let first = output.element([sample, filter, first_row, column]);
            for (i, sums) in sums.chunks(self.vector).enumerate() {
                let sums = sums.iter().map(|sum| sum.get());
                k.when((first_row + i as i32).lt(height), || {
                    self.epilogue.store(layer, output.stride(2).mul_add(i as i32, first), sums);
                });
            }
        });
    }

    /// Adds the products of one column of the kernel, whose first tap reads `first` for the first output.
    fn add_column<'k>(
        &self,
        layer: Layer<'k>,
        first: [Val<'k, i32>; 4],
        (filter, tap): (Val<'k, i32>, Val<'k, i32>),
        sums: &[Var<'k, f32>],
    ) {
        let (input, taps) = (layer.input(self.real), self.rows[0]);
        let own =
            layer.weights() + tap.mul_add((taps * self.filters) as i32, filter).widening_mul(4);
        let weights = |row: usize| {
            let vectors =
                (0..self.vector).step_by(4).map(|i| own.offset(4 * (row * self.filters + i)));
            vectors.flat_map(|vector| vector.load_vector(self.vector.min(4))).collect()
        };
        let weights: Vec<Vec<Val<f32>>> = (0..taps).map(weights).collect();
        // One comparison tells whether a row and the column are both inside.
        let rows =
            is_inside(layer.x, first[3]).select(layer.y.get(|y| &y.len), 0).reinterpret::<u32>();
        let element = input.element(first);
        for (row, readers) in self.readers() {
            let inside = (first[2] + row as i32).reinterpret::<u32>().lt(rows);
            let words =
                input.load_words(input.stride(2).mul_add(row as i32, element), self.vector, inside);
            for i in 0..self.vector {
                let value = input.widen(&words, i);
                readers.iter().for_each(|&(output, tap)| {
                    sums[output * self.vector + i].add_product(value, weights[tap][i])
                });
            }
        }
    }
}
