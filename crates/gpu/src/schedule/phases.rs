//! A dilated correlation is several plain ones, each on a sub-image of its own.

use faltung_core::{Axis, gcd};

/// Output `i` belongs to phase `i % phases`. The outputs of a phase read *samples* that are one dilation apart.
#[derive(Debug, Clone, Copy)]
pub(super) struct Phased {
    /// A single tap is given the stride as its dilation, so that what no output reads is no sample.
    pub axis: Axis,
    pub phases: usize,
    /// The outputs of the longest phase.
    pub outputs: usize,
    /// The samples from one output of a phase to the next.
    pub step: usize,
}

impl Phased {
    pub fn new(axis: Axis) -> Self {
        let axis = if axis.taps > 1 { axis } else { Axis { dilation: axis.stride, ..axis } };
        let common = gcd(axis.stride, axis.dilation);
        let phases = axis.dilation / common;
        Self { axis, phases, outputs: axis.output.div_ceil(phases), step: axis.stride / common }
    }

    /// The phases that have outputs.
    pub fn in_use(self) -> usize {
        self.phases.min(self.axis.output)
    }

    /// Whether positions fit 32 bits, up to so many samples past the last output's.
    pub fn fits(self, samples: usize) -> bool {
        let Axis { output, stride, dilation, .. } = self.axis;
        let last = (output + self.phases) as f64 * stride as f64;
        last + samples as f64 * dilation as f64 <= f64::from(1 << 30)
    }
}
