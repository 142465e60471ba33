//! A one-dimensional correlation in registers.

use faltung_ptx::{Builder, Number, Param, Ptr, Val};

/// The shape of a one-dimensional kernel.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum LineTaps {
    /// Which taps are not zero.
    Weighted(Vec<bool>),
    /// This many taps of 1.
    Ones(usize),
}

impl LineTaps {
    pub(crate) const fn len(&self) -> usize {
        match self {
            Self::Weighted(used) => used.len(),
            Self::Ones(len) => *len,
        }
    }
}

/// A sum that starts with its first term, not with a zero.
#[derive(Clone, Copy)]
pub(super) struct Sum<'k, T>(Option<Val<'k, T>>);

impl<'k, T: Number> Sum<'k, T> {
    pub const EMPTY: Self = Self(None);

    pub fn add(&mut self, term: Val<'k, T>) -> Val<'k, T> {
        *self.0.insert(self.0.map_or(term, |sum| sum + term))
    }

    pub fn add_product(&mut self, value: Val<'k, T>, tap: Val<'k, T>) {
        self.0 = Some(self.0.map_or_else(|| value * tap, |sum| value.mul_add(tap, sum)));
    }

    pub fn total(self, k: &'k Builder) -> Val<'k, T> {
        self.0.unwrap_or_else(|| k.constant(T::default()))
    }
}

/// Loads the taps that `used` marks from a parameter that lists them all.
pub(super) fn load_taps<'k, T: Number>(
    from: Ptr<'k, Param>,
    used: &[bool],
) -> Vec<Option<Val<'k, T>>> {
    let load = |i: usize| from.offset(i * T::TYPE.size()).load();
    used.iter().enumerate().map(|(i, used)| used.then(|| load(i))).collect()
}

/// Consecutive outputs of `out[o] = Σ tap[j] · in[o + j · step]`. Inputs are fed in order and used at once, so
/// that only the outputs stay in registers.
#[derive(Clone)]
pub(super) struct Line<'k, T> {
    len: usize,
    /// `None` where all taps are 1.
    taps: Option<Vec<Option<Val<'k, T>>>>,
    step: usize,
    sums: Vec<Sum<'k, T>>,
    /// For each phase of the step, the inputs so far past the first window.
    tails: Vec<Sum<'k, T>>,
}

impl<'k, T: Number> Line<'k, T> {
    pub fn ones(len: usize, step: usize, outputs: usize) -> Self {
        let sums = vec![Sum::EMPTY; outputs];
        Self { len, taps: None, step, tails: sums.clone(), sums }
    }

    pub fn new(taps: &LineTaps, weights: Ptr<'k, Param>, step: usize, outputs: usize) -> Self {
        let loaded = match taps {
            LineTaps::Weighted(used) => Some(load_taps(weights, used)),
            LineTaps::Ones(_) => None,
        };
        Self { taps: loaded, ..Self::ones(taps.len(), step, outputs) }
    }

    /// The inputs that some output reads, in the order in which to feed them.
    pub fn inputs(&self) -> Vec<usize> {
        let end = self.sums.len() + (self.len - 1) * self.step;
        (0..end).filter(|&input| self.readers(input).next().is_some()).collect()
    }

    /// The outputs that read an input, each with the tap that it reads it through.
    fn readers(&self, input: usize) -> impl Iterator<Item = (usize, usize)> + use<T> {
        let (len, step) = (self.len, self.step);
        let outputs = (input % step..self.sums.len().min(input + 1)).step_by(step);
        outputs
            .map(move |output| (output, (input - output) / step))
            .filter(move |&(_, tap)| tap < len)
    }

    pub fn feed(&mut self, input: usize, value: Val<'k, T>) {
        let windows = (self.sums.len() - input % self.step).div_ceil(self.step);
        if self.taps.is_none() && self.len >= windows {
            return self.feed_overlapping(input, value, windows);
        }
        for (output, tap) in self.readers(input) {
            match self.taps.as_ref().map(|taps| taps[tap]) {
                Some(Some(weight)) => self.sums[output].add_product(value, weight),
                Some(None) => {}
                None => _ = self.sums[output].add(value),
            }
        }
    }

    /// Windows that all share a middle are a suffix of the first plus a prefix of what follows it. That takes
    /// no subtraction, so nothing drifts and a NaN stays in the windows that hold it.
    fn feed_overlapping(&mut self, input: usize, value: Val<'k, T>, windows: usize) {
        let (phase, index, step) = (input % self.step, input / self.step, self.step);
        let slot = |window: usize| phase + window * step;
        if index >= self.len {
            let prefix = self.tails[phase].add(value);
            self.sums[slot(index - self.len + 1)].add(prefix);
            return;
        }
        let mut suffix = self.sums[slot(index.min(windows - 1))].add(value);
        if index == self.len - 1 {
            for window in (0..windows - 1).rev() {
                suffix = self.sums[slot(window)].add(suffix);
            }
        }
    }

    pub fn finish(self, k: &'k Builder) -> Vec<Val<'k, T>> {
        self.sums.into_iter().map(|sum| sum.total(k)).collect()
    }
}
