//! Some consecutive outputs of a sum of one-dimensional correlations, with the taps in shared memory.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use faltung_ptx::{Builder, Number, Ptr, Shared, Val, Var};

use crate::kernels::CHUNK;

/// What the code makes of the taps. One that is zero must not spread a NaN.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Taps {
    /// It is unrolled, over the taps that are marked here line by line.
    Unrolled(Vec<bool>),
    /// It loops over lines and pieces, and tests each tap.
    Tested,
    /// It loops, and no tap is zero or no value a NaN.
    Looped,
    /// Those of a line are equal and not zero, and the outputs' windows have a middle in common.
    Uniform,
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
    pub taps: Taps,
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

    /// The distance from the first output's window to the last one's.
    pub(crate) const fn spread(&self) -> usize {
        (self.outputs - 1) * self.step
    }

    /// The line and the place of each input that unrolled sums read.
    pub(crate) fn inputs(&self) -> Vec<(usize, usize)> {
        let Taps::Unrolled(used) = &self.taps else { return Vec::new() };
        let taps = (0..used.len()).filter(|&tap| used[tap]);
        let reads =
            |tap| (0..self.outputs).map(move |o| (tap / self.len, o * self.step + tap % self.len));
        taps.flat_map(reads).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// One line alone, or any line if they share their code.
    pub(super) fn line(&self, nth: usize) -> Self {
        let taps = match &self.taps {
            Taps::Unrolled(used) => Taps::Unrolled(used[nth * self.len..][..self.len].into()),
            shared => shared.clone(),
        };
        Self { lines: 1, taps, ..*self }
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
        if self.taps == Taps::Uniform {
            each(k, self.lines, false, |line| {
                let tap = (taps + line * self.line_bytes(size) as i32).load();
                let windows = self.windows(k, tap, width, |first| inputs(line, first));
                totals.iter().zip(windows).for_each(|(total, sum)| total.increase(sum));
            });
            return totals.into_iter().map(Var::get).collect();
        }
        let mut marks = match &self.taps {
            Taps::Unrolled(used) => Some(used.iter()),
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

    /// A window is the middle that all share, a suffix of what comes before it and a prefix of what follows. That takes
    /// no subtraction, so a NaN stays in the windows that hold it.
    fn windows<'k, T: Number, Read: FnMut(usize) -> Vec<Val<'k, T>>>(
        &self,
        k: &'k Builder,
        tap: Val<'k, T>,
        width: usize,
        inputs: impl Fn(Val<'k, i32>) -> Read,
    ) -> Vec<Val<'k, T>> {
        let zeros = |count: usize| (0..count).map(|_| k.var(T::default())).collect::<Vec<_>>();
        let add = |sums: &[Var<'k, T>], read: &mut Read, inputs: Range<usize>| {
            let values = inputs.flat_map(read);
            sums.iter().cycle().zip(values).for_each(|(sum, value)| sum.add_product(value, tap));
        };
        let (suffix, prefix, mut read) = (zeros(width), zeros(width), inputs(k.constant(0)));
        let add_piece = |read: &mut Read, inputs: Range<usize>| {
            // Four sums side by side do not wait for each other.
            let sums = zeros(if inputs.is_empty() { 0 } else { 4 });
            add(&sums, read, inputs);
            suffix.iter().cycle().zip(sums).for_each(|(total, sum)| total.increase(sum.get()));
        };
        let start = self.spread().next_multiple_of(4).min(self.len);
        let whole = (self.len - start) / self.piece;
        each(k, whole, false, |nth| {
            add_piece(&mut inputs(nth.mul_add(self.piece as i32, start as i32)), 0..self.piece);
        });
        add_piece(&mut read, start + whole * self.piece..self.len);
        add(&suffix, &mut read, self.spread()..start);

        let between =
            |output: usize, from: usize| from + (output - 1) * self.step..from + output * self.step;
        let mut windows = vec![Vec::new(); self.outputs];
        for output in (0..self.outputs).rev() {
            windows[output] = suffix.iter().map(|sum| sum.get()).collect();
            if output > 0 {
                add(&suffix, &mut read, between(output, 0));
            }
        }
        for (output, window) in windows.iter_mut().enumerate().skip(1) {
            add(&prefix, &mut read, between(output, self.len));
            window.iter_mut().zip(&prefix).for_each(|(sum, more)| *sum = *sum + more.get());
        }
        windows.concat()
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
        if self.taps == Taps::Tested {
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
