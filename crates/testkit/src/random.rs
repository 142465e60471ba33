use faltung_core::{Border, DType, Method, Mode, Nan, Shape};
use fastrand::Rng;

use crate::{Arrangement, Case, Data, Weights};

/// The kind of kernel that a random case draws.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// The 1x1 identity under a padding.
    Pad,
    /// No structure.
    Dense,
    /// An outer product.
    Separable,
    /// Equal weights.
    Box,
}

impl Family {
    /// Every family.
    pub const ALL: [Self; 4] = [Self::Pad, Self::Dense, Self::Separable, Self::Box];

    /// The method made for this family.
    pub const fn method(self) -> Method {
        match self {
            Self::Pad | Self::Dense => Method::Direct,
            Self::Separable => Method::Separable,
            Self::Box => Method::Box,
        }
    }
}

/// The largest image and kernel that a random case draws, rows first.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub struct Limits {
    pub image: (usize, usize),
    pub kernel: (usize, usize),
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// `usual` two times in three.
pub(crate) fn mostly<T: Copy>(rng: &mut Rng, usual: T, others: &[T]) -> T {
    if rng.u8(..3) > 0 { usual } else { pick(rng, others) }
}

fn size(rng: &mut Rng, (rows, columns): (usize, usize)) -> (usize, usize) {
    let mut side = |most: usize| {
        let most = mostly(rng, most, &[most.min(5)]);
        rng.usize(1..=most)
    };
    (side(rows), side(columns))
}

/// Smoothing, signed or whole taps, as `style` says; some are zero in one draw out of three.
fn taps(rng: &mut Rng, count: usize, style: u8) -> Vec<f64> {
    let holes = mostly(rng, 0.0, &[0.3]);
    let mut taps: Vec<f64> = (0..count)
        .map(|_| match style {
            _ if rng.f64() < holes => 0.0,
            0 => rng.f64() + 0.01,
            1 => rng.f64() - 0.4,
            _ => f64::from(rng.i8(-3..=5)),
        })
        .collect();
    let sum: f64 = taps.iter().sum();
    if style == 0 && sum > 0.0 {
        taps.iter_mut().for_each(|tap| *tap /= sum);
    }
    taps
}

impl Weights {
    /// Random weights of a family, which sometimes arrive as a dense table.
    pub fn random(rng: &mut Rng, family: Family, (rows, columns): (usize, usize)) -> Self {
        let style = rng.u8(..3);
        let weights = match family {
            Family::Pad => Self::mean(1, 1),
            Family::Dense => Self::Dense { columns, weights: taps(rng, rows * columns, style) },
            Family::Separable => {
                Self::Separable { column: taps(rng, rows, style), row: taps(rng, columns, style) }
            }
            Family::Box => {
                let weight = mostly(rng, 1.0 / (rows * columns) as f64, &[1.0, -2.0, 0.013]);
                Self::Uniform { rows, columns, weight }
            }
        };
        if rng.u8(..4) > 0 {
            return weights;
        }
        Self::Dense { columns: weights.size().1, weights: weights.table() }
    }
}

impl Weights {
    /// A Laplacian of Gaussian, a difference of Gaussians or a Gabor kernel: sums of two outer products.
    pub fn low_rank(rng: &mut Rng, (rows, columns): (usize, usize)) -> Self {
        let (kind, phase) = (rng.u8(..3), rng.f64());
        let weight = |i: usize| {
            let [y, x] = [(i / columns, rows), (i % columns, columns)]
                .map(|(at, side)| 7.0 * (at as f64 + 0.5) / side as f64 - 3.5);
            let bell =
                |sigma: f64| (-(x * x + y * y) / (2.0 * sigma * sigma)).exp() / (sigma * sigma);
            0.1 * match kind {
                0 => (x * x + y * y - 2.1) * bell(1.0),
                1 => bell(0.7) - bell(1.1),
                _ => (2.0 * x + y + phase).cos() * bell(1.0),
            }
        };
        Self::Dense { columns, weights: (0..rows * columns).map(weight).collect() }
    }
}

impl Case {
    /// A [`random`](Self::random) call on a transform, often with the data that is hardest for one.
    pub fn random_fft(rng: &mut Rng, limits: Limits) -> Self {
        let family = pick(
            rng,
            &[Family::Dense, Family::Dense, Family::Dense, Family::Separable, Family::Box],
        );
        let case = Self::random(rng, family, limits);
        let data = pick(
            rng,
            &[case.data, case.data, Data::Wild, Data::Stars, Data::Gaps, Data::Fading, Data::Bars],
        );
        let usable = case.weights.table().iter().any(|&weight| weight != 0.0);
        if usable {
            Self { data, method: Method::Fft, ..case }
        } else {
            Self::random_fft(rng, limits)
        }
    }

    /// A [`random`](Self::random) call that interpolates missing pixels.
    pub fn random_interpolation(rng: &mut Rng, family: Family, limits: Limits) -> Self {
        let case = Self::random(rng, family, limits);
        let table = case.weights.table();
        if table.iter().sum::<f64>().abs()
            <= 0.01 * table.iter().map(|weight| weight.abs()).sum::<f64>()
        {
            return Self::random_interpolation(rng, family, limits);
        }
        let input = (mostly(rng, DType::F32, &[DType::F64, case.input.0]), case.input.1);
        let cval = mostly(rng, case.cval, &[f64::NAN]);
        Self {
            input,
            cval,
            data: pick(rng, &[Data::Wild, Data::Gaps]),
            nan: Nan::Interpolate,
            ..case
        }
    }

    /// A call with a small image and a small result, but with steps and margins up to the limits and past them.
    pub fn random_extreme(rng: &mut Rng) -> Self {
        let family = pick(rng, &Family::ALL);
        let case = Self::random(rng, family, Limits { image: (9, 40), kernel: (4, 4) });
        let mut huge = || {
            let size = (1_usize << rng.u32(8..=40)) + rng.usize(..3) - 1;
            if rng.bool() { size } else { rng.usize(1..3) }
        };
        let [stride, dilation, rows, columns] = [(); 4].map(|()| (huge(), huge()));
        let (taps_y, taps_x) = case.weights.size();
        let reach = ((taps_y - 1) * dilation.0, (taps_x - 1) * dilation.1);
        let (mode, margin) = match rng.u8(..3) {
            0 => (Mode::Same, (0, 0)),
            1 => (Mode::Full, reach),
            _ => (
                Mode::Padded((rows.0 + reach.0, rows.1), (columns.0, columns.1 + reach.1)),
                (rows.0 + rows.1, columns.0 + columns.1),
            ),
        };
        let stride = (stride.0.max(margin.0 / 9), stride.1.max(margin.1 / 9));
        let method = pick(rng, &[case.method, Method::Auto, Method::Auto, Method::Fft]);
        Self { mode, stride, dilation, method, anchor: None, ..case }
    }

    /// A valid call that draws on every option, forced to the family's method.
    pub fn random(rng: &mut Rng, family: Family, limits: Limits) -> Self {
        let (height, width) = size(rng, limits.image);
        let shape = Shape::new(height, width)
            .channels(pick(rng, &[1, 1, 1, 2, 3, 3, 4, 5]))
            .planes(mostly(rng, 1, &[1, 2, 3]));
        let kernel_size = size(rng, limits.kernel);
        let weights = Weights::random(rng, family, kernel_size);
        let (rows, columns) = weights.size();
        let dtype = pick(rng, &[&DType::ALL[..], &[DType::U8, DType::U8, DType::F32]].concat());
        let arrangement = mostly(rng, Arrangement::Interleaved, &Arrangement::ALL);
        let mut steps = || mostly(rng, (1, 1), &[(1, 1), (2, 2), (1, 2), (3, 1), (2, 5)]);
        let (stride, dilation) = (steps(), steps());
        let reach = ((rows - 1) * dilation.0, (columns - 1) * dilation.1);
        let mut padding = |len: usize, reach: usize| {
            let before = rng.usize(..reach + 9);
            (before, (reach + 1).saturating_sub(len + before) + rng.usize(..9))
        };
        let padded = Mode::Padded(padding(height, reach.0), padding(width, reach.1));
        let valid = if height > reach.0 && width > reach.1 { Mode::Valid } else { Mode::Same };
        let mode = match family {
            Family::Pad => padded,
            _ => pick(rng, &[Mode::Same, Mode::Same, Mode::Same, valid, Mode::Full, padded]),
        };
        let level = if dtype.is_integer() { dtype.range().1 } else { 0.1 };
        Self {
            shape,
            input: (dtype, arrangement),
            output: (mostly(rng, dtype, &DType::ALL), mostly(rng, arrangement, &Arrangement::ALL)),
            data: pick(
                rng,
                &[Data::Noise, Data::Noise, Data::NonNegative, Data::Wild, Data::Flat(level)],
            ),
            seed: rng.u64(..),
            weights,
            convolve: rng.bool(),
            mode,
            border: (pick(rng, &Border::ALL), pick(rng, &Border::ALL)),
            cval: mostly(rng, 0.0, &[7.0, 7.0, -300.0, 2.25, 1e6, f64::NAN]),
            anchor: (mode == Mode::Same && rng.bool())
                .then(|| (rng.usize(..rows), rng.usize(..columns))),
            stride,
            dilation,
            method: family.method(),
            nan: Nan::Propagate,
        }
    }
}
