//! The box method on [joined](Joint) rows, where the sums down are sums along the line too, a row's pitch apart.

use faltung_core::DType;

use super::across::Across;
use super::add::Mean;
use super::mean;
use crate::grid::{Arrays, Grid, Strip, Tile};
use crate::plan::{Setup, Worker};
use crate::rows::{Joiner, Joint, Numbers, Parted, Spans, Writer};
use crate::scratch::{Buffer, Scratch};

pub(super) struct JoinedBox {
    joint: Joint,
    joiner: Joiner,
    down: Across,
    across: Across,
    /// How the last pass makes bytes, if it does, and where.
    mean: Option<(Mean, Buffer)>,
    writer: Writer,
}

impl JoinedBox {
    /// For sums of `dtype` without a stride, with a factor on what goes in and one on what comes out.
    pub fn new(setup: &mut Setup, joint: Joint, dtype: DType, scales: (f64, f64)) -> Self {
        let Grid { y, x, channels, .. } = setup.grid;
        let [read, written] = [y.taps - 1, 0].map(|halo| joint.width(joint.rows + halo, channels));
        let mean = mean(&setup.grid, dtype, scales.1);
        let (finished, scale) = if mean.is_some() { (DType::U8, 1.0) } else { (dtype, scales.1) };
        let [down, across] = [(y.taps, joint.pitch), (x.taps, x.dilation * channels)];
        Self {
            joint,
            joiner: Joiner::new(setup, joint, Spans::plain(read), dtype, scales.0),
            down: Across::new(setup, down, read * channels, dtype, false),
            across: Across::new(setup, across, written * channels, dtype, false),
            mean: mean.map(|mean| (mean, setup.space.reserve(1, written * channels, 1))),
            writer: Writer::new(setup, written, finished, scale),
        }
    }
}

impl Worker for JoinedBox {
    unsafe fn prepare(&self, grid: &Grid, scratch: Scratch, strip: &Strip) {
        // SAFETY: the caller's promise; the writer was made for more than a strip.
        unsafe {
            self.down.prepare(scratch, 0);
            self.across.prepare(scratch, 0);
            self.writer.prepare(grid, scratch, strip);
        }
    }

    unsafe fn compute(&self, grid: &Grid, scratch: Scratch, arrays: Arrays, tile: &Tile) {
        let Self { joint, joiner, down, across, writer, .. } = self;
        let (pitch, len) = (joint.pitch, grid.x.output * grid.channels);
        let step = grid.output.row.wrapping_mul(grid.phases.count as isize);
        let means = self.mean.as_ref().map(|(mean, line)| (scratch.row(*line, 0), Some(mean)));
        for batch in joint.batches(tile.rows.clone(), 1) {
            let (first, count) = (grid.output_row(arrays, tile, batch.start), batch.len());
            let read = Numbers { first: batch.start, step: 1, count: count + grid.y.taps - 1 };
            // SAFETY: the scratch is prepared, and every line was reserved for a batch.
            unsafe {
                joiner.read((grid, scratch, arrays, tile), read, down.line(scratch));
                down.sum(
                    scratch,
                    read.count * pitch,
                    Some((across.line(scratch), None)),
                    [None; 2],
                );
                let sums = across.sum(scratch, count * pitch, means, [None; 2]);
                writer.write_joined(scratch, sums, &Parted { first, step, pitch, len, count });
            }
        }
    }
}
