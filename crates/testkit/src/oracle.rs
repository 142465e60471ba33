//! The definition of a filter and of the accuracy contract, written as plainly as possible.

use faltung_core::{Border, DType, Method, Mode, Nan, Shape, View};

use crate::Case;
use crate::array::indices;

fn source(mut position: i64, len: i64, border: Border) -> Option<usize> {
    if !matches!(border, Border::Constant | Border::Nearest) {
        // A multiple of every period, so that the walk home is short.
        position %= 2 * len * (len - 1).max(1);
    }
    while !(0..len).contains(&position) {
        let left = position < 0;
        position = match border {
            Border::Constant => return None,
            Border::Nearest => position.clamp(0, len - 1),
            Border::Wrap => position + if left { len } else { -len },
            Border::Symmetric if left => -position - 1,
            Border::Symmetric => 2 * len - 1 - position,
            Border::Reflect101 if len == 1 => 0,
            Border::Reflect101 if left => -position,
            Border::Reflect101 => 2 * len - 2 - position,
        };
    }
    Some(position as usize)
}

/// For each output along one axis, what each weight reads.
fn reads(case: &Case, axis: usize) -> Vec<Vec<Option<usize>>> {
    let pick = |pair: (usize, usize)| [pair.0, pair.1][axis] as i64;
    let (len, taps) = (pick((case.shape.height, case.shape.width)), pick(case.weights.size()));
    let (stride, dilation) = (pick(case.stride), pick(case.dilation));
    let anchor = case.anchor.map_or(taps / 2, pick);
    let reach = (taps - 1) * dilation;
    let (before, after) = match case.mode {
        Mode::Same | Mode::Valid => (0, 0),
        Mode::Full => (reach, reach),
        Mode::Padded(rows, columns) => (pick((rows.0, columns.0)), pick((rows.1, columns.1))),
    };
    let outputs = if case.mode == Mode::Same { len } else { len + before + after - reach };
    let position = |i: i64, j: i64| match (case.mode, case.convolve) {
        (Mode::Same, false) => i + (j - anchor) * dilation,
        (Mode::Same, true) => i - (j - anchor) * dilation,
        (_, false) => i + j * dilation - before,
        (_, true) => i + (taps - 1 - j) * dilation - before,
    };
    let border = [case.border.0, case.border.1][axis];
    (0..outputs)
        .step_by(stride as usize)
        .map(|i| (0..taps).map(|j| source(position(i, j), len, border)).collect())
        .collect()
}

pub(crate) fn output_shape(case: &Case) -> Shape {
    Shape { height: reads(case, 0).len(), width: reads(case, 1).len(), ..case.shape }
}

fn ordinary_level(values: &[f64]) -> f64 {
    let mut magnitudes: Vec<f64> =
        values.iter().map(|value| value.abs()).filter(|m| m.is_finite() && *m > 0.0).collect();
    magnitudes.sort_by(f64::total_cmp);
    magnitudes.last().map_or(0.0, |largest| largest.min(100.0 * magnitudes[magnitudes.len() / 2]))
}

/// A sum that carries its own rounding error, so that the oracle is far finer than the f64 bound.
#[derive(Default)]
struct Sum {
    total: f64,
    lost: f64,
}

impl Sum {
    fn add(&mut self, term: f64) {
        let total = self.total + term;
        let taken = total - self.total;
        self.lost += (self.total - (total - taken)) + (term - taken);
        self.total = total;
    }

    fn value(&self) -> f64 {
        if self.total.is_finite() { self.total + self.lost } else { self.total }
    }
}

pub(crate) fn compare(case: &Case, input: View, output: View) -> Result<(), String> {
    let values: Vec<f64> = indices(case.shape).map(|index| input.get(index).unwrap()).collect();
    let Shape { height, width, channels, .. } = case.shape;
    let (rows, columns, weights) = (reads(case, 0), reads(case, 1), case.weights.table());
    let (level, gain) = (ordinary_level(&values), weights.iter().map(|w| w.abs()).sum::<f64>());
    let dtype = case.output.0;

    let total = weights.iter().sum::<f64>();
    let interpolates = case.nan == Nan::Interpolate;
    let whole_input = !interpolates && case.input.0.is_integer() && case.cval.fract() == 0.0;
    let whole = whole_input && dtype.is_integer() && weights.iter().all(|w| w.fract() == 0.0);
    let mean = !interpolates
        && case.input.0.is_integer()
        && weights.iter().all(|w| *w == 1.0 / weights.len() as f64);
    let non_negative = weights.iter().chain(&values).chain([&case.cval]).all(|value| *value >= 0.0);
    let flat = values.iter().all(|value| *value == values[0])
        && case.input.0.size() <= 2
        && dtype == case.input.0
        && weights.iter().all(|w| *w >= 0.0)
        && (gain - 1.0).abs() < 1e-12;

    let across = case.weights.size().1;
    let places = weights.iter().enumerate().map(|(i, &weight)| (i / across, i % across, weight));
    let taps: Vec<_> = places.filter(|&(.., weight)| weight != 0.0).collect();

    for index @ [plane, y, x, channel] in indices(output.layout().shape()) {
        let (mut sum, mut largest, mut read_cval) = (Sum::default(), level, false);
        let mut remaining = Sum::default();
        for &(i, j, weight) in &taps {
            let value = match (rows[y][i], columns[x][j]) {
                (Some(y), Some(x)) => {
                    values[((plane * height + y) * width + x) * channels + channel]
                }
                _ => {
                    read_cval = true;
                    case.cval
                }
            };
            if interpolates && value.is_nan() {
                continue;
            }
            remaining.add(weight);
            sum.add(weight * value);
            largest = largest.max(value.abs());
        }
        let (mut exact, mut bound, got) = (sum.value(), gain * largest, output.get(index).unwrap());
        if interpolates {
            let share = remaining.value().abs() / gain;
            if share > 1e-13 && share < 2e-4 {
                // Too little weight to promise either a number or a NaN.
                continue;
            }
            exact = if share > 1e-13 { exact * total / remaining.value() } else { f64::NAN };
            bound = (bound * total.abs() / gain + exact.abs()) / share;
        }
        let mut slack = bound * if matches!(dtype, DType::I32 | DType::F64) { 1e-13 } else { 1e-5 };
        if dtype.size() == 1 {
            slack += 0.05;
        }
        if whole && bound < 2_f64.powi(53) || flat && !read_cval {
            slack = 0.0;
        } else if mean && dtype.is_integer() {
            slack = slack.min(0.01);
        }
        let right = if exact.is_finite() {
            (dtype.store(exact - slack)..=dtype.store(exact + slack)).contains(&got)
        } else {
            let cancelled =
                case.method == Method::LowRank && (got.is_nan() || got == dtype.store(f64::NAN));
            got == dtype.store(exact) || got.is_nan() && exact.is_nan() || cancelled
        };
        if !right || non_negative && got < 0.0 {
            return Err(format!("output {index:?} is {got}, not {exact} within {slack:e}"));
        }
    }
    Ok(())
}
