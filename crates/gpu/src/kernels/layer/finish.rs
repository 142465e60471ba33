//! The kernels that follow the products. Their input is `f32`, laid out like the output.

use faltung_core::Real;
use faltung_ptx::{Number, Val};

use super::epilogue::exp;
use super::{Epilogue, Layer};

/// Adds partial sums in a fixed order, one output a thread.
pub(super) fn total(layer: Layer<'_>, parts: usize, epilogue: Epilogue) {
    let (element, outputs) = (layer.thread(), layer.get(|a| &a.outputs));
    layer.k.when(element.lt(outputs), || {
        let input = layer.input(Real::F32);
        let part = |nth: usize| input.at(outputs.mul_add(nth as i32, element)).load::<f32>();
        let parts: Vec<_> = (0..parts).map(part).collect();
        let channel_stride = layer.output(epilogue.output).stride(1);
        let filter = element.div_rem(channel_stride).0.div_rem(layer.get(|a| &a.filters)).1;
        let bias = epilogue.biases(layer, filter, 0, 1)[0];
        epilogue.store(layer, element, [parts.into_iter().fold(bias, |sum, part| sum + part)]);
    });
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Softmax {
    /// Whether it is taken over a pixel's channels rather than a whole sample.
    pub channels: bool,
    /// The threads that share one softmax: a power of two.
    pub team: usize,
    pub output: Real,
}

impl Softmax {
    pub(crate) const fn threads(self) -> usize {
        if self.team > 128 { self.team } else { 128 }
    }

    pub(super) fn generate(self, layer: Layer<'_>) {
        let (k, input, output) = (layer.k, layer.input(Real::F32), layer.output(self.output));
        let (len, step) = match self.channels {
            true => (layer.get(|a| &a.filters), output.stride(1)),
            false => (output.stride(0), k.constant(1)),
        };
        let (own, member) = k.thread().div_rem(self.team as i32);
        let nth = k.block()[0].mul_add((self.threads() / self.team) as i32, own);
        let (outer, inner) = nth.div_rem(step);
        let first = (outer * len).mul_add(step, inner);
        // Teams past the end have nothing to do, but come to the barriers.
        let len = first.lt(layer.get(|a| &a.outputs)).select(len, 0);
        let each = |visit: &dyn Fn(_, Val<'_, f32>)| {
            k.repeat(member, len, self.team as i32, |i| {
                let element = i.mul_add(step, first);
                visit(element, input.at(element).load());
            });
        };

        let (largest, sum) = (k.var(f32::NEG_INFINITY), k.var(0.0_f64));
        each(&|_, x| largest.set(largest.get().max(x)));
        let largest = self.across_team(largest.get(), Val::max);
        each(&|_, x| sum.increase(exp(x - largest).convert()));
        let scale = self.across_team(sum.get(), |a, b| a + b).convert::<f32>().reciprocal();
        each(&|element, x| output.store(element, &[exp(x - largest) * scale]));
    }

    /// Every member gets the same combination of all their values.
    fn across_team<'k, T: Number>(
        self,
        own: Val<'k, T>,
        merge: fn(Val<'k, T>, Val<'k, T>) -> Val<'k, T>,
    ) -> Val<'k, T> {
        let k = own.builder();
        let slot = |thread: Val<'k, i32>| k.shared_memory() + thread * 8;
        (0..self.team.ilog2()).fold(own, |own, bit| {
            k.barrier();
            slot(k.thread()).store(own);
            k.barrier();
            merge(own, slot(k.thread() ^ (1 << bit)).load())
        })
    }
}
