//! Cutting a page into bands of rows, each of which is filtered as a picture of its own.

use std::ops::Range;

use faltung::{Axis, Border, Image, Mode, Pair};
use faltung_io::{Header, Result, Source, Target, bytes_mut};

use super::spares::Spares;

/// A band this large repays its overheads, and still leaves several for each core in a photograph.
const BAND_BYTES: usize = 4 << 20;

/// A band is at least this many times as high as the rows that it shares with the next.
const REACHES: usize = 4;

/// The cut does not depend on the number of threads, and so neither does the result.
pub struct Bands {
    input: Header,
    axes: Pair<Axis>,
    /// The outputs of each.
    pub outputs: Vec<Range<usize>>,
}

/// What makes the filter give a band's outputs, in place of its own mode, border and anchor.
#[derive(Clone, Copy)]
pub struct Window {
    pub mode: Mode,
    pub border: Pair<Border>,
}

impl Bands {
    pub fn new(input: Header, axes: Pair<Axis>) -> Self {
        let y = axes.y;
        let rows = (BAND_BYTES / input.row_bytes()).max(REACHES * y.reach());
        let height = rows.div_ceil(y.stride).max(1).next_multiple_of(Target::STRIP);
        // The first and the last band must hold all the rows that their borders repeat.
        let (above, below) = y.overhang();
        let leaves_enough = |top: &usize| (y.output - 1 - top) * y.stride >= y.reach();
        let cuts = (height..y.output)
            .step_by(height)
            .filter(|top| above.max(below) <= y.reach() && leaves_enough(top));
        let edges: Vec<usize> = [0].into_iter().chain(cuts).chain([y.output]).collect();
        Self { input, axes, outputs: edges.windows(2).map(|edges| edges[0]..edges[1]).collect() }
    }

    /// The input's rows in the first band.
    pub fn height(&self) -> usize {
        let rows = self.positions(0);
        (rows.end - rows.start) as usize
    }

    /// Whether the rows that a border repeats are read, since they lie at the far end.
    fn wraps(&self) -> bool {
        self.axes.y.border == Border::Wrap && self.axes.y.reads_border() && self.outputs.len() > 1
    }

    fn positions(&self, band: usize) -> Range<i64> {
        match self.outputs.len() {
            1 => 0..self.input.height as i64,
            _ => self.axes.y.window(self.outputs[band].clone()).0,
        }
    }

    /// `None` for a page in one piece.
    pub fn window(&self, band: usize) -> Option<Window> {
        let Pair { y, x } = self.axes;
        let rows = y.window(self.outputs[band].clone()).1.overhang();
        // Columns that a stride skips at the end need no padding, and give no further output.
        let mode = Mode::Padded(rows, x.overhang());
        (self.outputs.len() > 1)
            .then_some(Window { mode, border: Pair { y: y.border, x: x.border } })
    }

    /// Reads the bands in order. `carried` takes rows from one to the next, so that each is decoded once.
    pub fn read(
        &self,
        band: usize,
        source: &mut Source,
        page: usize,
        carried: &mut Vec<u8>,
        spares: &Spares,
    ) -> Result<Image> {
        if self.outputs.len() == 1 {
            return Ok(source.decode_page(page)?.into_image());
        }
        if self.wraps() {
            source.allow_any_order(page)?;
        }
        let (Range { start, end }, row_bytes) = (self.positions(band), self.input.row_bytes());
        let mut image =
            spares.take(Header { height: (end - start) as usize, ..self.input }.layout()?)?;
        let samples = bytes_mut(&mut image)?;
        samples[..carried.len()].copy_from_slice(carried);
        let mut done = carried.len();
        while done < samples.len() {
            let top =
                (start + (done / row_bytes) as i64).rem_euclid(self.input.height as i64) as usize;
            let len = (samples.len() - done).min((self.input.height - top) * row_bytes);
            source.read_rows(page, top, &mut samples[done..done + len])?;
            done += len;
        }
        let next = if band + 1 < self.outputs.len() { self.positions(band + 1).start } else { end };
        carried.clear();
        carried.extend_from_slice(&samples[(next.min(end) - start) as usize * row_bytes..]);
        Ok(image)
    }
}
