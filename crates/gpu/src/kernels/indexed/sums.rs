//! Some consecutive outputs of a sum of one-dimensional correlations, with the taps in shared memory.

use std::collections::HashMap;

use faltung_ptx::{Builder, Number, Ptr, Shared, Val, Var};

use crate::kernels::CHUNK;

/// How a tap of zero is kept from spreading a NaN.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Zeros {
    /// The code is unrolled, over the taps that are marked here line by line.
    LeftOut(Vec<bool>),
    /// It loops over lines and pieces, and tests each tap.
    Tested,
    /// It loops, and there is no such tap or no such value.
    Harmless,
}

/// `out[o] = Σ tap[line][j] · in[line][o · step + j]`
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Sums {
    pub lines: usize,
    pub len: usize,
    pub step: usize,
    pub outputs: usize,
    /// A line is cut into pieces of so many taps, a multiple of four.
    pub piece: usize,
    /// Whether each piece is summed on its own first, which keeps the rounding error of many taps small.
    pub two_levels: bool,
    pub zeros: Zeros,
}

/// Reads consecutive values, each vector of them once.
pub(super) fn in_vectors<'k, T: Number>(
    start: Ptr<'k, Shared>,
    per_vector: usize,
) -> impl FnMut(usize) -> Val<'k, T> {
    let mut vectors = HashMap::new();
    move |nth| {
        let first = nth - nth % per_vector;
        let load = || start.offset(first * T::TYPE.size()).load_vector(per_vector);
        vectors.entry(first).or_insert_with(load)[nth - first]
    }
}

/// A loop over `0..count`, which is written out where that is asked for or costs nothing.
pub(super) fn each<'k>(
    k: &'k Builder,
    count: usize,
    unrolled: bool,
    mut body: impl FnMut(Val<'k, i32>),
) {
    if unrolled || count <= 1 {
        (0..count).for_each(|nth| body(k.constant(nth as i32)));
    } else {
        k.rolled_loop(count as i32, body);
    }
}

impl Sums {
    pub(crate) const fn line_bytes(&self, tap_bytes: usize) -> usize {
        (self.len * tap_bytes).next_multiple_of(CHUNK)
    }

    /// Each input and output is `width` values. `inputs(line, first)` reads a line's inputs from that one on.
    pub(super) fn generate<'k, T: Number, Read: FnMut(usize) -> Vec<Val<'k, T>>>(
        &self,
        k: &'k Builder,
        taps: Ptr<'k, Shared>,
        width: usize,
        inputs: impl Fn(Val<'k, i32>, Val<'k, i32>) -> Read,
    ) -> Vec<Val<'k, T>> {
        let size = T::TYPE.size();
        let zeros = || (0..self.outputs * width).map(|_| k.var(T::default())).collect::<Vec<_>>();
        let totals = zeros();
        let mut marks = match &self.zeros {
            Zeros::LeftOut(used) => Some(used.iter()),
            _ => None,
        };
        let unrolled = marks.is_some();
        let mut piece = |line: Val<'k, i32>, first: Val<'k, i32>, len: usize| {
            let used: Vec<usize> = (0..len)
                .filter(|_| marks.as_mut().is_none_or(|marks| marks.next() == Some(&true)))
                .collect();
            if used.is_empty() {
                return;
            }
            let taps = taps + line.mul_add(self.line_bytes(size) as i32, first * size as i32);
            let sums = if self.two_levels { zeros() } else { totals.clone() };
            self.add_products(k, &sums, &used, in_vectors(taps, CHUNK / size), inputs(line, first));
            if self.two_levels {
                totals.iter().zip(sums).for_each(|(total, sum)| total.increase(sum.get()));
            }
        };
        each(k, self.lines, unrolled, |line| {
            let (whole, rest) = (self.len / self.piece, self.len % self.piece);
            each(k, whole, unrolled, |nth| piece(line, nth * self.piece as i32, self.piece));
            piece(line, k.constant((self.len - rest) as i32), rest);
        });
        totals.into_iter().map(Var::get).collect()
    }

    fn add_products<'k, T: Number>(
        &self,
        k: &'k Builder,
        sums: &[Var<'k, T>],
        used: &[usize],
        mut tap: impl FnMut(usize) -> Val<'k, T>,
        mut read: impl FnMut(usize) -> Vec<Val<'k, T>>,
    ) {
        let outputs: Vec<_> = sums.chunks(sums.len() / self.outputs).collect();
        let mut inputs = HashMap::new();
        let mut input = |output: usize, j: usize| {
            let nth = output * self.step + j;
            inputs.entry(nth).or_insert_with(|| read(nth)).clone()
        };
        let add = |output: usize, values: Vec<Val<'k, T>>, tap| {
            outputs[output].iter().zip(values).for_each(|(sum, value)| sum.add_product(value, tap));
        };
        if self.zeros == Zeros::Tested {
            for &j in used {
                let (tap, values): (_, Vec<_>) =
                    (tap(j), (0..self.outputs).map(|o| input(o, j)).collect());
                k.when(tap.ne(T::default()), || {
                    values
                        .into_iter()
                        .enumerate()
                        .for_each(|(output, values)| add(output, values, tap));
                });
            }
            return;
        }
        // In this order, each input feeds all its outputs and is then dropped.
        let mut products: Vec<_> =
            used.iter().flat_map(|&j| (0..self.outputs).map(move |output| (output, j))).collect();
        products.sort_by_key(|&(output, j)| output * self.step + j);
        products.into_iter().for_each(|(output, j)| add(output, input(output, j), tap(j)));
    }
}
