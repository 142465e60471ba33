//! Runs on host arrays: whole where the device has the memory, and otherwise in parts.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use faltung_core::{Axis, DType, Error, Layout, Pair, Problem, Result, Shape, View, ViewMut};

use crate::gpu::lock;
use crate::plan::Program;
use crate::schedule::{Operand, Pass, Work};
use crate::staging::{Piece, Upload};
use crate::{DeviceView, DeviceViewMut, Gpu, Plan};

/// The program for each piece of one work's output, so that later runs schedule nothing.
pub(crate) type PiecePrograms = Mutex<HashMap<Piece, Arc<Program>>>;

type Stop<'a> = &'a (dyn Fn() -> bool + Sync);

impl Plan {
    /// Filters host arrays, and returns when the output is complete.
    pub fn run(&self, input: View<'_>, output: ViewMut<'_>) -> Result<()> {
        self.run_until(input, output, &|| false)
    }

    /// Like [`run`](Self::run), but ends with [`Error::Interrupted`] once `stop` returns true.
    pub fn run_until(&self, input: View<'_>, output: ViewMut<'_>, stop: Stop<'_>) -> Result<()> {
        let (gpu, problem) = (&self.gpu, self.problem());
        let (input, mut output) = problem.bind(input, output)?;
        match gpu.filter(&self.work, &self.piece_programs, input, 0.into(), output.reborrow(), stop)
        {
            Err(lack @ Error::OutOfMemory(_)) => {
                gpu.filter_in_parts(problem, input, output, stop, lack)
            }
            outcome => outcome,
        }
    }
}

/// Ranges of the output's planes, rows and columns.
#[derive(Clone)]
struct Part([Range<usize>; 3]);

impl Part {
    /// Where its input starts, and the axes that compute it from there.
    fn window(&self, problem: &Problem) -> (Pair<i64>, Pair<Axis>) {
        let [y, x] = [(problem.y(), &self.0[1]), (problem.x(), &self.0[2])].map(
            |(axis, outputs)| match axis.window(outputs.clone()) {
                (cut, window) if window.input < axis.input => (cut.start, window),
                _ => (0, axis.band(outputs.clone())),
            },
        );
        ((y.0, x.0).into(), (y.1, x.1).into())
    }

    /// Of its input and its output. Scratch grows with them.
    fn bytes(&self, problem: &Problem) -> f64 {
        let (_, Pair { y, x }) = self.window(problem);
        let plane = |array: Layout, rows: usize, columns: usize| {
            rows as f64 * columns as f64 * (array.shape().channels * array.dtype().size()) as f64
        };
        self.0[0].len() as f64
            * (plane(problem.input(), y.input, x.input)
                + plane(problem.output(), y.output, x.output))
    }

    /// The two halves that need least memory, unless they share nearly all their input. Whole planes and then whole
    /// rows are preferred, as they move faster.
    fn halves(&self, problem: &Problem) -> Option<[Self; 2]> {
        let cuts = [1.0, 1.05, 1.2].into_iter().enumerate();
        let cuts = cuts.filter(|&(axis, _)| self.0[axis].len() > 1).map(|(axis, handicap)| {
            let middle = self.0[axis].start.midpoint(self.0[axis].end);
            let mut halves = [self.clone(), self.clone()];
            (halves[0].0[axis].end, halves[1].0[axis].start) = (middle, middle);
            (halves[0].bytes(problem).max(halves[1].bytes(problem)), handicap, halves)
        });
        (cuts.filter(|&(bytes, ..)| bytes < 0.95 * self.bytes(problem)))
            .min_by(|a, b| (a.0 * a.1).total_cmp(&(b.0 * b.1)))
            .map(|(.., halves)| halves)
    }
}

impl Gpu {
    /// Halves a problem, which failed with `lack`, until its parts fit. Trying is the only sure test, since others
    /// share the memory.
    fn filter_in_parts(
        &self,
        problem: &Problem,
        input: View<'_>,
        mut output: ViewMut<'_>,
        stop: Stop<'_>,
        lack: Error,
    ) -> Result<()> {
        let Shape { planes, height, width, .. } = output.layout().shape();
        let whole = Part([0..planes, 0..height, 0..width]);
        let mut pending: Vec<_> = whole.halves(problem).ok_or(lack)?.into_iter().rev().collect();
        let mut too_large = f64::INFINITY;
        while let Some(part) = pending.pop() {
            let (bytes, halves) = (part.bytes(problem), part.halves(problem));
            if bytes < too_large || halves.is_none() {
                let (Part([planes, rows, columns]), (origin, axes)) =
                    (part.clone(), part.window(problem));
                let (work, _) = Work::new(&self.target(), problem.part(planes.len(), axes)?)?;
                let from = input.crop_planes(planes.clone())?;
                let to = output.reborrow().crop_planes(planes)?.crop(rows, columns)?;
                match self.filter(&work, &PiecePrograms::default(), from, origin, to, stop) {
                    // Its like would fail too.
                    Err(Error::OutOfMemory(_)) if halves.is_some() => too_large = 0.8 * bytes,
                    Err(error) => return Err(error),
                    Ok(()) => continue,
                }
            }
            pending.extend(halves.into_iter().flatten().rev());
        }
        Ok(())
    }

    /// Filters the window of `input` that starts at `origin`. Bands of the output are computed and brought back
    /// while the rest of the input is still on its way.
    fn filter(
        &self,
        work: &Work,
        programs: &PiecePrograms,
        input: View<'_>,
        origin: Pair<i64>,
        output: ViewMut<'_>,
        stop: Stop<'_>,
    ) -> Result<()> {
        let whole = work.pass()?;
        let on_device =
            |dtype, like: Layout| self.allocate(Layout::interleaved(dtype, like.shape())?);
        let source = on_device(whole.tile_dtype(), whole.input.layout)?;
        let result = on_device(output.layout().dtype(), output.layout())?;

        let compute = |upload: &mut Upload, piece: &Piece| {
            // Some kernels read the first row in place of a constant border, and then drop it.
            let rows = whole.y.sources(piece.rows.clone()).end.max(1);
            upload.send_before((piece.planes.end - 1, rows))?;
            let planes = Piece { rows: 0..whole.y.input, ..piece.clone() };
            let (from, to) = (planes.of(source.view())?, piece.of(result.view())?);
            let input = Operand { layout: from.layout, ..whole.input };
            let output = Operand { layout: to.layout, ..whole.output };
            let pass = Pass { y: whole.y.band(piece.rows.clone()), input, output, ..whole };
            let known = lock(programs).get(piece).cloned();
            let program = known.map_or_else(|| Program::new(self, work, pass).map(Arc::new), Ok)?;
            lock(programs).insert(piece.clone(), program.clone());
            // SAFETY: the program was made for these parts of the two images.
            unsafe { program.queue(self, from.address, to.address) }
        };
        let mut upload = Upload::new(self, input, source.view()).starting_at(origin);
        let (mut pieces, banded) = (Piece::cut(result.layout()), work.splits_into_bands());
        if !banded && !pieces.is_empty() {
            upload.send_before((usize::MAX, 0))?;
            let planes = 0..output.layout().shape().planes;
            compute(&mut upload, &Piece { planes, rows: 0..whole.y.output })?;
        }
        // Under a wrapping border, the first rows need the last.
        pieces.sort_by_cached_key(|piece| {
            (piece.planes.end, whole.y.sources(piece.rows.clone()).end)
        });
        self.receive(result.view(), output, &pieces, |piece| match banded {
            _ if stop() => Err(Error::Interrupted),
            true => compute(&mut upload, piece),
            false => Ok(()),
        })
    }

    /// Copies `input` to the device, lets `queue` compute from it there, and fills `output` with the result.
    pub(crate) fn through_device(
        &self,
        input: &[u8],
        output: &mut [u8],
        queue: impl FnOnce(DeviceView<'_>, DeviceViewMut<'_>) -> Result<()>,
    ) -> Result<()> {
        // Rows of one byte can be cut into pieces anywhere.
        let [from, to] = [input.len(), output.len()].map(|bytes| Shape::new(bytes, 1));
        let mut result = self.allocate(Layout::interleaved(DType::U8, to)?)?;
        let source = self.upload(View::new(input, from)?)?;
        queue(source.view(), result.view_mut())?;
        let pieces = Piece::cut(result.layout());
        self.receive(result.view(), ViewMut::new(output, to)?, &pieces, |_| Ok(()))
    }
}
