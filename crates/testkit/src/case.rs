use std::ops::Range;

use faltung_core::{Border, DType, Filter, Kernel, Method, Mode, Nan, Result, Shape};
use fastrand::Rng;

use crate::array::indices;
use crate::{Arrangement, Array, oracle};

/// A kernel as a test states it.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub enum Weights {
    Dense { columns: usize, weights: Vec<f64> },
    Separable { column: Vec<f64>, row: Vec<f64> },
    Uniform { rows: usize, columns: usize, weight: f64 },
}

impl Weights {
    /// The mean over a window.
    pub fn mean(rows: usize, columns: usize) -> Self {
        Self::Uniform { rows, columns, weight: 1.0 / (rows * columns) as f64 }
    }

    /// Rows and columns.
    pub fn size(&self) -> (usize, usize) {
        match self {
            Self::Dense { columns, weights } => (weights.len() / columns, *columns),
            Self::Separable { column, row } => (column.len(), row.len()),
            Self::Uniform { rows, columns, .. } => (*rows, *columns),
        }
    }

    /// Every weight, row by row.
    pub fn table(&self) -> Vec<f64> {
        match self {
            Self::Dense { weights, .. } => weights.clone(),
            Self::Separable { column, row } => {
                column.iter().flat_map(|factor| row.iter().map(move |tap| factor * tap)).collect()
            }
            Self::Uniform { rows, columns, weight } => vec![*weight; rows * columns],
        }
    }

    fn kernel(&self) -> Result<Kernel> {
        match self {
            Self::Dense { columns, weights } => Kernel::dense(self.size().0, *columns, weights),
            Self::Separable { column, row } => Kernel::separable(column, row),
            Self::Uniform { weight, .. } => Kernel::uniform(self.size(), *weight),
        }
    }
}

/// What the input holds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Data {
    /// Noise over an integer type's whole range, or of both signs.
    Noise,
    /// Noise that is never negative and often zero.
    NonNegative,
    /// Noise with NaN, infinities and huge values planted, where the type has them.
    Wild,
    /// A noisy sky near 1 with sparse peaks of up to a million.
    Stars,
    /// Noise with the top left quarter at -9999, and one NaN in a hundred.
    Gaps,
    /// Magnitudes that fall by thirty decades from the first element to the last.
    Fading,
    /// A noisy sky near 1 with a column, a row or a rectangle of 1e20, or several: a transform's errors gather
    /// along them.
    Bars,
    /// One value everywhere.
    Flat(f64),
}

/// The rows and columns of each of the [`Data::Bars`]. They leave most of a large image dark.
fn bars(rng: &mut Rng, Shape { height, width, .. }: Shape) -> Vec<[Range<usize>; 2]> {
    let count = rng.usize(1..=3);
    let bar = |_| {
        let kind = rng.usize(..3);
        [(0, height), (1, width)].map(|(axis, side)| {
            let start = rng.usize(..=side);
            match kind {
                2 => start..start + rng.usize(..=side / 2),
                _ if kind == axis => 0..side,
                _ => start..start + rng.usize(1..=2),
            }
        })
    };
    (0..count).map(bar).collect()
}

/// One call, with pairs in the order rows, columns.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct Case {
    pub shape: Shape,
    pub input: (DType, Arrangement),
    pub output: (DType, Arrangement),
    pub data: Data,
    pub seed: u64,
    pub weights: Weights,
    pub convolve: bool,
    pub mode: Mode,
    pub border: (Border, Border),
    pub cval: f64,
    pub anchor: Option<(usize, usize)>,
    pub stride: (usize, usize),
    pub dilation: (usize, usize),
    pub method: Method,
    pub nan: Nan,
}

impl Case {
    /// A correlation of contiguous noise with default options.
    pub fn new(dtype: DType, shape: Shape, weights: Weights) -> Self {
        Self {
            shape,
            input: (dtype, Arrangement::Interleaved),
            output: (dtype, Arrangement::Interleaved),
            data: Data::Noise,
            seed: 1,
            weights,
            convolve: false,
            mode: Mode::Same,
            border: (Border::Symmetric, Border::Symmetric),
            cval: 0.0,
            anchor: None,
            stride: (1, 1),
            dilation: (1, 1),
            method: Method::Auto,
            nan: Nan::Propagate,
        }
    }

    /// The filter that this case describes.
    pub fn filter(&self) -> Filter {
        let kernel = self.weights.kernel().unwrap();
        let filter =
            if self.convolve { Filter::convolve(kernel) } else { Filter::correlate(kernel) };
        let filter = (filter.mode(self.mode).border(self.border).cval(self.cval))
            .stride(self.stride)
            .dilation(self.dilation)
            .nan(self.nan)
            .method(self.method);
        match self.anchor {
            Some(anchor) => filter.anchor(anchor),
            None => filter,
        }
    }

    /// The input, the same at every call.
    pub fn input(&self) -> Array {
        let (dtype, arrangement) = self.input;
        let (low, high) = if dtype.is_integer() { dtype.range() } else { (-200.0, 300.0) };
        let planted = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e20, -9999.0];
        let rarity = (2 * self.weights.table().len()).max(20);
        let mut rng = Rng::with_seed(self.seed);
        let mut array = Array::marked(dtype, self.shape, arrangement);
        let Shape { height, width, .. } = self.shape;
        let bars = if self.data == Data::Bars { bars(&mut rng, self.shape) } else { Vec::new() };
        let lit =
            |y, x| bars.iter().any(|[rows, columns]| rows.contains(&y) && columns.contains(&x));
        let mut places = indices(self.shape).enumerate();
        array.fill(|| match (self.data, places.next().unwrap()) {
            (Data::Flat(value), _) => value,
            (Data::NonNegative, _) => high * (2.0 * rng.f64() - 1.0).max(0.0),
            (Data::Wild, _) if rng.usize(..rarity) == 0 => planted[rng.usize(..planted.len())],
            (Data::Stars, _) if rng.usize(..rarity) == 0 => 1e6_f64.powf(rng.f64().sqrt()),
            (Data::Bars, (_, [_, y, x, _])) if lit(y, x) => 1e20,
            (Data::Stars | Data::Bars, _) => 1.0 + rng.f64(),
            (Data::Gaps, _) if rng.usize(..100) == 0 => f64::NAN,
            (Data::Gaps, (_, [_, y, x, _])) if 2 * y < height && 2 * x < width => -9999.0,
            (Data::Gaps, _) => rng.f64() * if dtype.is_integer() { 3.0 } else { 0.1 },
            (Data::Fading, (i, _)) => {
                high * rng.f64() * 1e-30_f64.powf(i as f64 / self.shape.len() as f64)
            }
            (Data::Noise | Data::Wild, _) => low + (high - low) * rng.f64(),
        });
        array
    }

    /// An array for the result.
    pub fn blank_output(&self) -> Array {
        Array::marked(self.output.0, oracle::output_shape(self), self.output.1)
    }

    /// Lets `run` fill the output from the input, and panics unless the result keeps the accuracy contract
    /// and nothing else was written.
    pub fn check(&self, run: impl FnOnce(&Filter, &Array, &mut Array) -> Result<()>) {
        self.check_on(&self.input(), run);
    }

    /// Like [`check`](Self::check), on an [`input`](Self::input) that the test has filled itself.
    pub fn check_on(
        &self,
        input: &Array,
        run: impl FnOnce(&Filter, &Array, &mut Array) -> Result<()>,
    ) {
        let mut output = self.blank_output();
        let verdict = run(&self.filter(), input, &mut output)
            .map_err(|error| error.to_string())
            .and_then(|()| oracle::compare(self, input.view(), output.view()));
        if let Err(fault) = verdict {
            panic!("{fault}\nin {self:?}");
        }
        assert!(output.surroundings_untouched(), "wrote outside the output in {self:?}");
    }
}
