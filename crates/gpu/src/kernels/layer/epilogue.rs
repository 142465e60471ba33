//! From sums to results: the bias and the activation.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use faltung_core::{Activation, Real};
use faltung_ptx::Val;

use super::Layer;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Epilogue {
    pub bias: bool,
    /// Not a softmax, which is a kernel of its own.
    pub activation: Activation,
    pub output: Real,
}

pub(super) fn exp(x: Val<'_, f32>) -> Val<'_, f32> {
    (x * LOG2_E).exp2()
}

fn sigmoid(x: Val<'_, f32>) -> Val<'_, f32> {
    (exp(-x) + 1.0).reciprocal()
}

fn normal_distribution(x: Val<'_, f32>) -> Val<'_, f32> {
    let (k, z) = (x.builder(), x.abs() * FRAC_1_SQRT_2);
    let t = z.mul_add(0.5, 1.0).reciprocal();
    let exponent =
        Activation::ERFC.iter().rev().fold(k.constant(0.0), |sum, &term| sum.mul_add(t, term));
    let tail = exp(z.mul_add(-z, exponent)) * t * 0.5;
    x.lt(0.0).select(tail, -tail + 1.0)
}

impl Epilogue {
    /// For partial sums, which another kernel finishes.
    pub(crate) const PARTIAL: Self =
        Self { bias: false, activation: Activation::None, output: Real::F32 };

    /// What the sums of `count` consecutive filters start from. The first, `further` past `filter`, is a multiple of `count`.
    pub(super) fn biases<'k>(
        self,
        layer: Layer<'k>,
        filter: Val<'k, i32>,
        further: usize,
        count: usize,
    ) -> Vec<Val<'k, f32>> {
        if !self.bias {
            return vec![layer.k.constant(0.0); count];
        }
        let first = layer.args.get(|a| &a.bias).pointer() + filter.widening_mul(4);
        (0..count)
            .step_by(4)
            .flat_map(|i| first.offset(4 * (further + i)).load_vector(count.min(4)))
            .collect()
    }

    /// Stores the results of consecutive filters at a pixel.
    pub(super) fn store<'k>(
        self,
        layer: Layer<'k>,
        element: Val<'k, i32>,
        sums: impl IntoIterator<Item = Val<'k, f32>>,
    ) {
        let results: Vec<_> = sums.into_iter().map(|sum| self.activate(sum)).collect();
        layer.output(self.output).store(element, &results);
    }

    pub(super) fn activate(self, x: Val<'_, f32>) -> Val<'_, f32> {
        match self.activation {
            Activation::Relu => x.positive_part(),
            Activation::LeakyRelu => x.max(x * Activation::LEAK),
            Activation::Sigmoid => sigmoid(x),
            Activation::Silu => x * sigmoid(x),
            Activation::Gelu => x * normal_distribution(x),
            Activation::None | Activation::Softmax | Activation::SoftmaxChannels => x,
        }
    }
}
