//! Random Conv2d layers, and a naive `f64` loop to hold them against.

use faltung_core::{
    Activation, Conv2d, Format, LayerProblem, Padding, Precision, Real, Result, Value, bf16, f16,
};
use fastrand::Rng;

use crate::random::{mostly, pick};

/// A layer and its input, as plain data. Pairs are rows first.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct LayerCase {
    /// Batch, channels, height and width, whatever the format.
    pub input: [usize; 4],
    pub filters: usize,
    pub kernel: (usize, usize),
    pub stride: (usize, usize),
    pub dilation: (usize, usize),
    pub padding: Padding,
    pub groups: usize,
    pub activation: Activation,
    pub format: Format,
    pub precision: Precision,
    pub real: Real,
    pub bias: bool,
    /// The size of the input, the bias and the sums.
    pub scale: f64,
    pub seed: u64,
}

macro_rules! with_value {
    ($real:expr, $case:ident.$method:ident($($argument:expr),*)) => {
        match $real {
            Real::F32 => $case.$method::<f32>($($argument),*),
            Real::F16 => $case.$method::<f16>($($argument),*),
            Real::Bf16 => $case.$method::<bf16>($($argument),*),
        }
    };
}

impl LayerCase {
    /// An `f32` NCHW layer with a bias, `same` padding and no activation.
    pub const fn new(input: [usize; 4], filters: usize, kernel: (usize, usize)) -> Self {
        Self {
            input,
            filters,
            kernel,
            stride: (1, 1),
            dilation: (1, 1),
            padding: Padding::Same,
            groups: 1,
            activation: Activation::None,
            format: Format::Nchw,
            precision: Precision::Full,
            real: Real::F32,
            bias: true,
            scale: 1.0,
            seed: 1,
        }
    }

    /// A small valid layer that draws on every option.
    pub fn random(rng: &mut Rng) -> Self {
        let (groups, depth, fan) = match rng.u8(..8) {
            0 | 1 => (rng.usize(2..=40), 1, mostly(rng, 1, &[1, 2, 3])),
            2 => (rng.usize(2..=4), rng.usize(1..=20), rng.usize(1..=20)),
            3 => (1, rng.usize(1..=4), rng.usize(1..=70)),
            4 | 5 => (1, 8 * rng.usize(1..=8), 8 * rng.usize(1..=9)),
            _ => (1, rng.usize(1..=40), rng.usize(1..=40)),
        };
        let any = (rng.usize(1..=7), rng.usize(1..=7));
        let kernel = pick(rng, &[(3, 3), (3, 3), (1, 1), any, any]);
        let stride = mostly(rng, (1, 1), &[(2, 2), (2, 2), (1, 2), (3, 1), (2, 4)]);
        let dilation = mostly(rng, (1, 1), &[(1, 1), (2, 2), (1, 3), (2, 1)]);
        let (height, width) = (rng.usize(1..=12), rng.usize(1..=20));
        let mut sides = |len: usize, reach: usize| {
            let before = rng.usize(..reach + 3);
            (before, (reach + 1).saturating_sub(len + before) + rng.usize(..3))
        };
        let sides = Padding::Sides(
            sides(height, (kernel.0 - 1) * dilation.0),
            sides(width, (kernel.1 - 1) * dilation.1),
        );
        let real = mostly(rng, Real::F32, &[Real::F16, Real::Bf16]);
        let activation = pick(rng, Activation::ALL);
        // A sigmoid or a softmax of huge sums is a step, which no rounding survives.
        let scales = real != Real::F16 && grows(activation);
        Self {
            stride,
            dilation,
            padding: pick(rng, &[Padding::Same, Padding::Same, Padding::Keep, sides, sides]),
            groups,
            activation,
            format: pick(rng, Format::ALL),
            precision: mostly(rng, Precision::Full, Precision::ALL),
            real,
            bias: rng.bool(),
            scale: if scales { mostly(rng, 1.0, &[1e-20, 1e-6, 1e6, 1e20]) } else { 1.0 },
            seed: rng.u64(..),
            ..Self::new([rng.usize(1..=3), groups * depth, height, width], groups * fan, kernel)
        }
    }

    /// The layer, with seeded weights.
    pub fn layer(&self) -> Conv2d {
        with_value!(self.real, self.typed_layer())
    }

    /// The layer on the input's shape.
    pub fn problem(&self) -> LayerProblem {
        LayerProblem::new(&self.layer(), self.format.arrange(self.input))
            .unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    fn typed_layer<T: Value>(&self) -> Conv2d {
        let shape = [self.filters, self.input[1] / self.groups, self.kernel.0, self.kernel.1];
        let terms: usize = shape[1..].iter().product();
        let weights = self.noise(1, self.filters * terms, 3.0 / (terms as f64).sqrt());
        let mut layer = Conv2d::new::<T>(shape, &weights).unwrap();
        if self.bias {
            layer = layer.with_bias::<T>(&self.noise(2, self.filters, self.scale)).unwrap();
        }
        (layer.stride(self.stride).dilation(self.dilation).padding(self.padding))
            .groups(self.groups)
            .activation(self.activation)
            .format(self.format)
            .precision(self.precision)
    }

    fn noise<T: Value>(&self, stream: u64, len: usize, size: f64) -> Vec<T> {
        let mut rng = Rng::with_seed(self.seed.wrapping_mul(3).wrapping_add(stream));
        (0..len).map(|_| T::from_f32(((2.0 * rng.f64() - 1.0) * size) as f32)).collect()
    }

    /// Hands the problem, the input and an output full of NaNs to `run`, and panics unless the result is as
    /// close to the oracle's as the type and the precision promise. Both slices are aligned for their values.
    pub fn check(&self, run: impl FnOnce(&LayerProblem, &[u8], &mut [u8]) -> Result<()>) {
        with_value!(self.real, self.typed_check(Box::new(run)));
    }

    fn typed_check<T: Value>(&self, run: Box<Run>) {
        let problem = self.problem();
        let input: Vec<T> = self.noise(0, self.input.iter().product(), self.scale);
        let wide: Vec<f32> = input.iter().map(|&value| value.into()).collect();
        let (shape, expected, typical) = self.oracle(&problem.layer, &wide);
        assert_eq!(problem.output_nchw(), shape, "{self:?}");

        let mut output = vec![T::from_f32(f32::NAN); expected.len()];
        run(&problem, bytemuck::cast_slice(&input), bytemuck::cast_slice_mut(&mut output))
            .unwrap_or_else(|error| panic!("{error}: {self:?}"));
        let errors: Vec<f64> = (output.iter().zip(&expected))
            .map(|(&got, want)| (f64::from(got.into()) - want).abs())
            .collect();

        let norm = |values: &[f64]| values.iter().map(|value| value * value).sum::<f64>().sqrt();
        // Among a handful of outputs, all may cancel or be cut off; then the size of their terms counts.
        let size = norm(&expected).max(if grows(self.activation) { 0.5 * typical } else { 0.0 });
        let bound = match (self.real, self.precision) {
            (Real::F32, Precision::Full) => 1e-5 * size,
            (Real::F32, Precision::Tf32) => 2e-3 * size,
            // Below 2^-14, f16 is evenly spaced.
            (Real::F16, _) => 5e-4 * size + 3e-8 * (expected.len() as f64).sqrt(),
            (Real::Bf16, _) => 4e-3 * size,
        };
        let worst = (0..errors.len()).max_by(|&a, &b| errors[a].total_cmp(&errors[b]));
        if let Some(at) = worst {
            let (error, got, want): (_, f32, _) = (norm(&errors), output[at].into(), expected[at]);
            assert!(
                error <= bound,
                "relative L2 error {:e}; output {at} of {:?} is {got:e}, not {want:e}: {self:?}",
                error / size,
                self.format.arrange(shape),
            );
        }
    }

    /// The zeros before an axis, and its number of outputs.
    fn axis(&self, len: usize, of: fn((usize, usize)) -> usize) -> (usize, usize) {
        let (stride, span) = (of(self.stride), (of(self.kernel) - 1) * of(self.dilation) + 1);
        let (before, all) = match self.padding {
            Padding::Sides(y, x) => (of((y.0, x.0)), of((y.0 + y.1, x.0 + x.1))),
            Padding::Same => {
                let all = ((len - 1) / stride * stride + span).saturating_sub(len);
                (all / 2, all)
            }
            Padding::Keep => {
                let all = (stride - 1) * (len - 1) + span - 1;
                (all / 2, all)
            }
        };
        (before, (len + all - span) / stride + 1)
    }

    /// The output's NCHW shape, its values in the case's format, and the L2 norm of all the sums' terms.
    fn oracle(&self, layer: &Conv2d, input: &[f32]) -> ([usize; 4], Vec<f64>, f64) {
        let [batch, channels, height, width] = self.input;
        let (top, rows) = self.axis(height, |pair| pair.0);
        let (left, columns) = self.axis(width, |pair| pair.1);
        let shape = [batch, self.filters, rows, columns];
        let index = |[_, cs, ys, xs]: [usize; 4], [n, c, y, x]: [usize; 4]| match self.format {
            Format::Nchw => ((n * cs + c) * ys + y) * xs + x,
            Format::Nhwc => ((n * ys + y) * xs + x) * cs + c,
        };
        let (depth, taps) = (channels / self.groups, self.kernel.0 * self.kernel.1);
        let mut output = vec![0.0; shape.iter().product()];
        let mut squares = 0.0;
        let pixels = || (0..rows).flat_map(|y| (0..columns).map(move |x| (y, x)));
        for (n, filter) in (0..batch).flat_map(|n| (0..self.filters).map(move |f| (n, f))) {
            let first = filter / (self.filters / self.groups) * depth;
            for (y, x) in pixels() {
                let mut sum = layer.bias().map_or(0.0, |bias| f64::from(bias[filter]));
                squares += sum * sum;
                for tap in 0..taps {
                    let row = y * self.stride.0 + tap / self.kernel.1 * self.dilation.0;
                    let column = x * self.stride.1 + tap % self.kernel.1 * self.dilation.1;
                    let (row, column) = (row.wrapping_sub(top), column.wrapping_sub(left));
                    for c in (0..depth).take_while(|_| row < height && column < width) {
                        let term = f64::from(input[index(self.input, [n, first + c, row, column])])
                            * f64::from(layer.weights()[(filter * depth + c) * taps + tap]);
                        sum += term;
                        squares += term * term;
                    }
                }
                output[index(shape, [n, filter, y, x])] = activate(self.activation, sum);
            }
        }
        for n in 0..batch {
            let pixel = |(y, x)| (0..self.filters).map(move |f| index(shape, [n, f, y, x]));
            match self.activation {
                Activation::Softmax => softmax(&mut output, pixels().flat_map(pixel).collect()),
                Activation::SoftmaxChannels => {
                    pixels().for_each(|at| softmax(&mut output, pixel(at).collect()));
                }
                _ => {}
            }
        }
        (shape, output, squares.sqrt())
    }
}

type Run<'a> = dyn FnOnce(&LayerProblem, &[u8], &mut [u8]) -> Result<()> + 'a;

/// Whether an activation's values grow with the sums.
fn grows(activation: Activation) -> bool {
    activation != Activation::Sigmoid && !activation.is_softmax()
}

fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Relu => x.max(0.0),
        Activation::LeakyRelu => x.max(0.01 * x),
        Activation::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::Gelu => 0.5 * x * libm::erfc(-x / std::f64::consts::SQRT_2),
        Activation::None | Activation::Softmax | Activation::SoftmaxChannels => x,
    }
}

fn softmax(values: &mut [f64], members: Vec<usize>) {
    let peak = members.iter().map(|&at| values[at]).fold(f64::MIN, f64::max);
    let total: f64 = members.iter().map(|&at| (values[at] - peak).exp()).sum();
    members.into_iter().for_each(|at| values[at] = (values[at] - peak).exp() / total);
}
