//! Weights as whole numbers of one or two bytes, and the error that this makes.

/// The largest weight of one signed byte, and of two.
const LARGEST: [f64; 2] = [127.0, 32639.0];

pub(super) struct FixedPoint {
    pub taps: Vec<i32>,
    /// What a tap of 1 stands for.
    pub unit: f64,
    /// Each weight as it will act, less the one that was asked for.
    errors: Vec<f64>,
}

/// The least and the greatest sum of values in `low..=high` under some weights.
fn span(weights: impl Iterator<Item = f64>, (low, high): (f64, f64)) -> (f64, f64) {
    weights.fold((0.0, 0.0), |(least, most), weight| {
        let (a, b) = (weight * low, weight * high);
        (least + a.min(b), most + a.max(b))
    })
}

impl FixedPoint {
    /// Weights whose sums over values up to `input` fit 32 bits.
    pub fn new(weights: &[f64], input: f64) -> Self {
        let sizes = || weights.iter().map(|weight| weight.abs()).filter(|&size| size > 0.0);
        let room = f64::from(i32::MAX) / input - weights.len() as f64;
        let finest =
            (sizes().fold(0.0, f64::max) / LARGEST[1]).max(sizes().sum::<f64>() / room.max(1.0));
        // Whole weights, and multiples of the smallest, stay exact and often need one byte only.
        let divides = |&unit: &f64| {
            unit >= finest && sizes().all(|size| (size / unit - (size / unit).round()).abs() < 1e-9)
        };
        let unit =
            [1.0, sizes().fold(f64::MAX, f64::min)].into_iter().find(divides).unwrap_or(finest);
        let taps: Vec<i32> = weights.iter().map(|weight| (weight / unit).round() as i32).collect();
        let errors =
            taps.iter().zip(weights).map(|(&tap, weight)| f64::from(tap) * unit - weight).collect();
        Self { taps, unit, errors }
    }

    /// The bytes that each tap takes.
    pub fn bytes(&self) -> usize {
        if self.taps.iter().all(|&tap| f64::from(tap).abs() <= LARGEST[0]) { 1 } else { 2 }
    }

    /// The range of a sum, in units, for values in a range.
    pub fn range(&self, values: (f64, f64)) -> (f64, f64) {
        span(self.taps.iter().copied().map(f64::from), values)
    }

    /// The largest error of a sum, for values in a range.
    pub fn error(&self, values: (f64, f64)) -> f64 {
        let (least, most) = span(self.errors.iter().copied(), values);
        most.max(-least)
    }
}
