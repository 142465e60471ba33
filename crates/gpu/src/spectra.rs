//! The constants that a transform kernel reads, computed in `f64` on the host.

use faltung_core::{Kernel, Pair};
use rustfft::FftPlanner;
use rustfft::num_complex::Complex64;

use crate::kernels::{Network, encode};

/// All that the constants depend on.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Spectra {
    pub network: Network,
    /// The transform's length down and across; 1 along an axis that is not transformed.
    pub len: Pair<usize>,
    /// Whether only the columns up to the middle are stored, each with its first row repeated.
    pub half: bool,
    /// How many of the weights, their non-zero pattern and their signs have a spectrum.
    pub count: usize,
    pub kernel: Kernel,
}

impl Spectra {
    const fn stored(&self) -> Pair<usize> {
        if self.half { Pair { y: self.len.y + 1, x: self.len.x / 2 + 1 } } else { self.len }
    }

    /// Where the `nth` spectrum starts; after the last, the size of all.
    pub(crate) fn offset(&self, nth: usize) -> usize {
        self.network.twiddle_bytes()
            + nth * self.stored().y * self.stored().x * self.network.point_bytes()
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.offset(self.count));
        self.append(&mut bytes, self.network.twiddles());
        let sign = |weight: f64| if weight == 0.0 { 0.0 } else { weight.signum() };
        let views: [&dyn Fn(f64) -> f64; 3] =
            [&|weight| weight, &|weight| sign(weight).abs(), &sign];
        for view in &views[..self.count] {
            self.append_spectrum(&mut bytes, &self.kernel.weights().map(view).collect::<Vec<_>>());
        }
        bytes
    }

    fn append(&self, bytes: &mut Vec<u8>, values: impl IntoIterator<Item = f64>) {
        let dtype = self.network.dtype;
        values
            .into_iter()
            .for_each(|value| bytes.extend_from_slice(&encode(dtype, value)[..dtype.size()]));
    }

    /// A correlation multiplies by the conjugate spectrum, which is the inverse transform of real weights. It is
    /// scaled so that the round trip has a gain of at most 1.
    fn append_spectrum(&self, bytes: &mut Vec<u8>, weights: &[f64]) {
        let (len, stored, mut planner) = (self.len, self.stored(), FftPlanner::new());
        let (across, down) = (planner.plan_fft_inverse(len.x), planner.plan_fft_inverse(len.y));
        let norm = weights.iter().map(|weight| weight.abs()).sum::<f64>();
        let mut scratch = vec![
            Complex64::ZERO;
            across.get_inplace_scratch_len().max(down.get_inplace_scratch_len())
        ];
        let mut transformed =
            |fft: &dyn rustfft::Fft<f64>, values: &mut dyn Iterator<Item = Complex64>| {
                let mut line = vec![Complex64::ZERO; fft.len()];
                line.iter_mut().zip(values).for_each(|(place, value)| *place = value);
                fft.process_with_scratch(&mut line, &mut scratch);
                line
            };
        let rows: Vec<_> = (weights.chunks(self.kernel.columns()))
            .map(|row| transformed(&*across, &mut row.iter().map(|weight| (weight / norm).into())))
            .collect();
        let scale = 1.0 / (len.y * len.x) as f64;
        for x in 0..stored.x {
            let column = transformed(&*down, &mut rows.iter().map(|row| row[x] * scale));
            self.append(
                bytes,
                column.iter().cycle().take(stored.y).flat_map(|value| [value.re, value.im]),
            );
        }
    }
}
