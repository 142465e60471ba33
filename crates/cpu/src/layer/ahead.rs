//! Fetches what the next job reads and writes while this one computes. A job's copies come in bursts, during
//! which nothing would hide the memory's latency.

use std::cell::Cell;
use std::ops::Range;

use faltung_core::{Axis, Format};

use super::Setup;
use super::blocks::Block;
use super::moves::Values;
use crate::scratch::LINE;
use crate::vector::prefetch_bytes;

/// More would push this job's data out of the second-level cache.
const MOST_LINES: usize = 6 << 10;

/// Equally long runs of a tensor's bytes, in two nested loops of a count and a pitch.
#[derive(Debug, Clone, Copy, Default)]
struct Region {
    start: *const u8,
    lines: usize,
    inner: (usize, usize),
    outer: (usize, usize),
}

impl Region {
    fn new(
        tensor: Values,
        format: Format,
        shape: [usize; 4],
        sample: usize,
        ranges: [Range<usize>; 3],
    ) -> Self {
        let [image, strides @ ..] = format.strides(shape).map(|stride| stride * tensor.real.size());
        let first =
            sample * image + (0..3).map(|axis| ranges[axis].start * strides[axis]).sum::<usize>();
        let [channels, rows, columns] = [0, 1, 2].map(|axis| (ranges[axis].len(), strides[axis]));
        let [mut outer, mut inner, (count, size)] = match format {
            Format::Nchw => [channels, rows, columns],
            Format::Nhwc => [rows, columns, channels],
        };
        let mut bytes = count * size;
        while inner.1 == bytes && bytes > 0 {
            (bytes, inner, outer) = (bytes * inner.0, outer, (1, 0));
        }
        let start = tensor.as_f32().cast::<u8>().wrapping_add(first).cast_const();
        Self { start, lines: (start.addr() % LINE + bytes).div_ceil(LINE), inner, outer }
    }

    const fn runs(&self) -> usize {
        self.inner.0 * self.outer.0
    }
}

#[derive(Debug, Default)]
pub(super) struct Ahead {
    regions: [Region; 2],
    /// The lines to fetch in 2^16 cycles.
    pace: usize,
    /// What is due, in 2^-16 lines.
    due: Cell<usize>,
    /// The next run, counted through both regions.
    run: Cell<usize>,
    /// The next line, and how many are left of its run.
    line: Cell<(*const u8, usize)>,
}

impl Ahead {
    /// For the first sample of a block, to be fetched within so many `cycles`.
    pub fn new(
        setup: &Setup,
        [input, output]: [Values; 2],
        block: &Block,
        [channels, filters]: [Range<usize>; 2],
        cycles: f64,
    ) -> Self {
        let (problem, sample) = (&setup.problem, block.samples.start);
        let format = problem.layer.options().format;
        let inside = |axis: Axis, outputs: &Range<usize>| {
            let (footprint, len) = (axis.footprint(outputs.clone()), axis.input as i64);
            footprint.start.clamp(0, len) as usize..footprint.end.clamp(0, len) as usize
        };
        let read = [channels, inside(problem.y, &block.rows), inside(problem.x, &block.columns)];
        let written = [filters, block.rows.clone(), block.columns.clone()];
        let regions = [
            Region::new(input, format, problem.input_nchw(), sample, read),
            Region::new(output, format, problem.output_nchw(), sample, written),
        ];
        let lines: usize = regions.iter().map(|region| region.lines * region.runs()).sum();
        Self {
            regions,
            pace: ((lines.min(MOST_LINES) << 16) as f64 / cycles) as usize,
            ..Self::default()
        }
    }

    /// Fetches as much as goes with so many cycles of work.
    #[inline(always)]
    pub fn fetch(&self, cycles: usize) {
        self.due.set(self.due.get() + cycles * self.pace);
        if self.due.get() >= 4 << 16 {
            self.fetch_due();
        }
    }

    #[inline(always)]
    fn fetch_due(&self) {
        let mut due = self.due.replace(self.due.get() & 0xffff) >> 16;
        while due > 0 {
            let (mut line, mut left) = self.line.get();
            if left == 0 {
                let (mut run, [first, second]) =
                    (self.run.replace(self.run.get() + 1), &self.regions);
                let region = if run < first.runs() {
                    first
                } else {
                    run -= first.runs();
                    second
                };
                if run >= region.runs() {
                    return;
                }
                let offset =
                    run / region.inner.0 * region.outer.1 + run % region.inner.0 * region.inner.1;
                (line, left) = (region.start.wrapping_add(offset), region.lines);
            }
            let count = due.min(left);
            prefetch_bytes(line, count * LINE);
            self.line.set((line.wrapping_add(count * LINE), left - count));
            due -= count;
        }
    }
}
