//! Schedules for copies and for the direct method.

use faltung_core::{DType, Pair, Result, Shape};

use super::{Buffer, Operand, Pass, Schedule, Scheduler, Step, knob};
use crate::kernels::{
    CHUNK, Direct, DirectTaps, Gather, Halo, Patch, Spec, TABLE_CHUNK, Tile, Types, WARP,
};

/// The most products that a kernel unrolls. The driver takes about 0.1 ms to compile each.
const MAX_UNROLLED: usize = 3700;
/// The most taps in a piece.
const PIECE: usize = 64;
/// Instructions for each output beside its products: moving it in, converting it and moving it out.
pub(super) const OVERHEAD: f64 = 6.0;

impl Pass {
    /// The tile under `rows` by `columns` outputs, for a stencil of so many taps.
    pub(super) fn tile(&self, rows: usize, columns: usize, stencil: Pair<usize>) -> Tile {
        let (dtype, channels) = (self.input.layout.dtype(), self.channels());
        // Whole chunks of the left halo move the tile instead, so that few anchors need a kernel of their own.
        let left =
            (self.x.before * channels as i64).rem_euclid((CHUNK / dtype.size()) as i64) as usize;
        let right = ((stencil.x - 1) * self.x.dilation * channels).saturating_sub(left);
        let halo = Halo { top: 0, bottom: (stencil.y - 1) * self.y.dilation, left, right };
        Tile { dtype, channels, rows, columns, halo }
    }

    /// The fewest consecutive outputs that make whole words on the way in and out, raised towards `wanted` while
    /// they make at most a chunk.
    pub(super) fn patch_columns(&self, wanted: usize) -> usize {
        let sizes = [self.input, self.output].map(|operand| operand.layout.dtype().size());
        wanted.min(CHUNK / sizes[0].max(sizes[1])).max(4 / sizes[0].min(sizes[1]))
    }
}

impl Scheduler<'_> {
    /// Runs `schedule` on arrays that tiles can serve, copying into and out of such where these are not.
    pub(super) fn tiled(
        self,
        pass: Pass,
        schedule: impl FnOnce(Pass) -> Option<Schedule>,
    ) -> Option<Schedule> {
        let fit = |operand: Operand, buffer, dtype| match operand.layout {
            layout if layout.has_packed_rows() && layout.dtype() == dtype => Some(operand),
            layout => Operand::scratch(buffer, dtype, layout.shape()).ok(),
        };
        let input = fit(pass.input, Buffer::PackedInput, pass.tile_dtype())?;
        let output = fit(pass.output, Buffer::PackedOutput, pass.output.layout.dtype())?;
        let copy = |from: Operand, to: Operand| {
            if from.buffer == to.buffer || from.layout.shape().is_empty() {
                return Some(Schedule::default());
            }
            self.copy(Pass { sums: pass.sums, ..Pass::copy(from, to) }).ok()
        };
        let middle = schedule(Pass { input, output, ..pass })?;
        Some(copy(pass.input, input)?.then(middle).then(copy(output, pass.output)?))
    }

    pub(super) fn copy(self, mut pass: Pass) -> Result<Schedule> {
        let dtype = pass.output.layout.dtype();
        let mut types = pass.types();
        if pass.input.layout.dtype() == dtype {
            // Without arithmetic or conversion, every bit arrives.
            pass.sums = if dtype.is_integer() { DType::I32 } else { dtype };
            pass.cval = dtype.store(pass.cval);
            types = Types { sums: pass.sums, scaled: false, ..types };
        }
        let as_they_are =
            [pass.input, pass.output].iter().all(|operand| operand.layout.has_packed_rows())
                && pass.tile_dtype() == types.input;
        let patch =
            Patch { rows: knob("CR", 4), columns: pass.patch_columns(8), warps: knob("CW", 8) };
        let tiled = self
            .direct_step(pass, types, patch, 1.into(), DirectTaps::Copy)
            .filter(|_| as_they_are);
        let gather = self.gather_step(pass, Gather { types, weighted: false }, 1);
        Ok(Schedule::from(gather).or_faster([tiled.map(Schedule::from)]))
    }

    pub(super) fn direct(self, pass: Pass, taps: &[f64]) -> Result<Schedule> {
        let used = taps.iter().filter(|&&tap| tap != 0.0).count();
        let mut gather =
            self.gather_step(pass, Gather { types: pass.types(), weighted: true }, used);
        gather.span = self.recipe.run_length(taps.len());
        let unrolled = self.tiled(pass, |pass| self.unrolled(pass, taps, used));
        let pieces = if unrolled.is_some() {
            None
        } else {
            self.tiled(pass, |pass| self.pieces(pass, taps))
        };
        Ok(with_table(gather, pass.encode_taps(taps.iter().copied()))?
            .or_faster([unrolled, pieces]))
    }

    fn gather_step(self, pass: Pass, gather: Gather, taps: usize) -> Step {
        let (across, down) =
            (pass.output.layout.row_len().div_ceil(WARP), pass.y.output.div_ceil(Gather::ROWS));
        let instructions = (WARP * Gather::ROWS) as f64 * (30.0 + 14.0 * taps as f64);
        Step::new(Spec::Gather(gather), pass, across, down).costing(self.target, instructions)
    }

    fn unrolled(self, pass: Pass, taps: &[f64], used: usize) -> Option<Schedule> {
        if taps.len() * pass.sums.size() > TABLE_CHUNK || !self.recipe.fits_one_run(taps) {
            return None;
        }
        let (pass, types, factor) = pass.weighted(taps);
        let columns = pass.patch_columns(knob("DV", if pass.sums == DType::F64 { 4 } else { 8 }));
        let stencil = Pair { y: pass.y.taps, x: pass.x.taps };
        let shapes = [(knob("DR", 4), knob("DW", 8)), (4, 4), (2, 8), (2, 4), (1, 4)];
        let mut patches = shapes.into_iter().map(|(rows, warps)| Patch { rows, columns, warps });
        let step = patches.find_map(|patch| {
            let mask = DirectTaps::Unrolled(taps.iter().map(|&tap| tap != 0.0).collect());
            (patch.rows * columns * used <= knob("DU", MAX_UNROLLED))
                .then(|| self.direct_step(pass, types, patch, stencil, mask))?
        })?;
        Some(Step { taps: pass.encode_taps(taps.iter().map(|tap| tap * factor)), ..step }.into())
    }

    fn pieces(self, pass: Pass, taps: &[f64]) -> Option<Schedule> {
        let (pass, types, factor) = pass.weighted(taps);
        let (rows, columns) = (pass.y.taps, pass.x.taps);
        // Pieces side by side start a whole number of chunks apart, which keeps their tiles aligned.
        let most = (PIECE.min(self.recipe.run_length(taps.len())) / CHUNK).max(1) * CHUNK;
        let width = columns.min((most / rows / CHUNK).max(1) * CHUNK);
        let stencil = Pair { y: rows.min(most / width), x: width };
        let patch = |warps| Patch { rows: 4, columns: pass.patch_columns(4), warps };
        let step = ([8, 4, 2].into_iter()).find_map(|warps| {
            self.direct_step(pass, types, patch(warps), stencil, DirectTaps::Pieces)
        })?;

        let mut table = Vec::new();
        for top in (0..rows).step_by(stencil.y) {
            for left in (0..columns).step_by(stencil.x) {
                let places = (left..left + stencil.x)
                    .flat_map(|j| (top..top + stencil.y).map(move |i| (i, j)));
                let tap = |(i, j)| {
                    if i < rows && j < columns { taps[i * columns + j] * factor } else { 0.0 }
                };
                table.extend(pass.encode_taps(places.map(tap)));
                table.resize(table.len().next_multiple_of(CHUNK), 0);
            }
        }
        with_table(step, table).ok()
    }

    fn direct_step(
        self,
        pass: Pass,
        types: Types,
        patch: Patch,
        stencil: Pair<usize>,
        taps: DirectTaps,
    ) -> Option<Step> {
        let Pass { y, x, .. } = pass;
        // Under a stride, a thread's outputs must be whole pixels for its window to have a fixed shape.
        if x.stride > 1 && !patch.columns.is_multiple_of(pass.channels()) {
            return None;
        }
        let rows = patch.rows * patch.warps;
        let tile = pass.tile(rows * y.stride, patch.strip() * x.stride, stencil);
        // Several blocks must share a multiprocessor, so that one loads while another computes.
        if tile.bytes() + patch.staging_bytes(types.output) > self.target.shared_bytes / 2 {
            return None;
        }
        let (pieces, products) = match &taps {
            DirectTaps::Copy => (1, 0.0),
            DirectTaps::Unrolled(used) => {
                (1, 1.1 * used.iter().filter(|&&used| used).count() as f64)
            }
            DirectTaps::Pieces => (
                y.taps.div_ceil(stencil.y) * x.taps.div_ceil(stencil.x),
                1.5 * (stencil.y * stencil.x) as f64,
            ),
        };
        let instructions = pieces as f64
            * ((rows * patch.strip()) as f64 * (products + OVERHEAD) + tile.bytes() as f64);
        let (stride, dilation) =
            (Pair { y: y.stride, x: x.stride }, Pair { y: y.dilation, x: x.dilation });
        let spec = Spec::Direct(Direct { types, tile, patch, stencil, stride, dilation, taps });
        let step = Step::new(
            spec,
            pass,
            pass.output.layout.row_len().div_ceil(patch.strip()),
            y.output.div_ceil(rows),
        );
        Some(Step { shared_bytes: tile.bytes(), ..step }.costing(self.target, instructions))
    }
}

/// The launches that fill the table, and then `step`, which reads it.
fn with_table(step: Step, mut bytes: Vec<u8>) -> Result<Schedule> {
    bytes.resize(bytes.len().next_multiple_of(TABLE_CHUNK), 0);
    let table = Some(Operand::scratch(Buffer::Table, DType::U8, Shape::new(1, bytes.len()))?);
    let fill = Step { table, grid: [1; 3], ..Step::new(Spec::FillTable, step.pass, 1, 1) };
    let chunks = bytes.chunks(TABLE_CHUNK).enumerate();
    let fills = chunks.map(|(span, chunk)| Step { span, taps: chunk.into(), ..fill.clone() });
    Ok(Schedule { steps: fills.chain([Step { table, ..step }]).collect() })
}
