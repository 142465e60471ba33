//! Schedules for copies and for the direct method.

use faltung_core::{DType, Pair, Result, Shape};

use super::{Buffer, Operand, Pass, Schedule, Scheduler, Step};
use crate::kernels::{
    CHUNK, Direct, DirectTaps, Gather, Halo, Patch, Spec, TABLE_CHUNK, Tile, Types, WARP,
};

/// The most products that a kernel unrolls. The driver takes about 0.1 ms to compile each.
const MAX_UNROLLED: usize = 3700;
/// The most taps in a piece.
const PIECE: usize = 64;
/// The most products whose instructions stay in a multiprocessor's cache.
const CACHED_PRODUCTS: usize = 2000;
/// The instructions that an output adds where rows are ragged.
const RAGGED_OUTPUT: f64 = 24.0;
/// How much longer than the others a block at the image's edge takes.
const EDGE_SECONDS: f64 = 0.9e-6;
/// The instructions that a thread spends on finding, loading and storing its part of a tile.
pub(super) const THREAD_OVERHEAD: f64 = 150.0;

/// The time, in instructions, of some arithmetic and of reading elements from shared memory for it. Shared memory
/// delivers one byte for each instruction that could be issued.
pub(super) fn with_reads(arithmetic: f64, reads: f64, stored: DType, sums: DType) -> f64 {
    let issued = arithmetic + reads * if stored == sums { 0.5 } else { 1.3 };
    issued.max(1.3 * reads * stored.size() as f64 * 4.0 / sums.size() as f64)
}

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

    /// The instructions that one output takes when a patch is computed with `products` for each.
    fn instructions(&self, patch: Patch, stencil: Pair<usize>, products: usize) -> f64 {
        let outputs = patch.rows * patch.columns;
        let rows = (patch.rows - 1) * self.y.stride + (stencil.y - 1) * self.y.dilation + 1;
        let columns =
            patch.columns * self.x.stride + (stencil.x - 1) * self.x.dilation * self.channels();
        let read = rows.min(patch.rows * stencil.y) * columns.min(patch.columns * stencil.x);
        let fetching = if outputs * products > CACHED_PRODUCTS { 1.1 } else { 1.0 };
        let reads = read as f64 / outputs as f64;
        with_reads(products as f64 * fetching + 2.0, reads, self.input.layout.dtype(), self.sums)
            + THREAD_OVERHEAD / outputs as f64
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
        self.by_way_of(pass, input, output, schedule)
    }

    /// Runs `schedule` between these two arrays, copying from and to the pass's own where those are others.
    pub(super) fn by_way_of(
        self,
        pass: Pass,
        input: Operand,
        output: Operand,
        schedule: impl FnOnce(Pass) -> Option<Schedule>,
    ) -> Option<Schedule> {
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
        let patch = Patch { rows: 2, columns: pass.patch_columns(CHUNK), warps: 8 };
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
        Ok(with_table(gather, pass.encode_taps(taps.iter().copied()))?.or_faster([
            unrolled,
            pieces,
            self.indexed_dense(pass, taps),
        ]))
    }

    fn gather_step(self, pass: Pass, gather: Gather, taps: usize) -> Step {
        let (across, down) =
            (pass.output.layout.row_len().div_ceil(WARP), pass.y.output.div_ceil(Gather::ROWS));
        let instructions = (WARP * Gather::ROWS) as f64 * (30.0 + 36.0 * taps as f64);
        Step::new(Spec::Gather(gather), pass, across, down).costing(self.target, instructions)
    }

    fn unrolled(self, pass: Pass, taps: &[f64], used: usize) -> Option<Schedule> {
        if taps.len() * pass.sums.size() > TABLE_CHUNK || !self.recipe.fits_one_run(taps) {
            return None;
        }
        let (pass, types, factor) = pass.weighted(taps);
        let stencil = Pair { y: pass.y.taps, x: pass.x.taps };
        let widest = if pass.sums == DType::F64 { 4 } else { 16 };
        let mut patches =
            [(4, 16), (4, 8), (4, 4), (2, 8), (2, 4), (1, 4)].map(|(rows, wanted)| {
                let columns = pass.patch_columns(widest.min(wanted));
                // Small blocks interleave their phases best, until they no longer share the instruction cache.
                let small = rows * columns > 16 && rows * columns * used <= CACHED_PRODUCTS;
                Patch { rows, columns, warps: if small { 4 } else { 8 } }
            });
        let row_work = |patch: &Patch| {
            let covered = pass.output.layout.row_len().next_multiple_of(patch.strip());
            covered as f64 * pass.instructions(*patch, stencil, used)
        };
        patches.sort_by(|a, b| row_work(a).total_cmp(&row_work(b)));
        let affordable =
            patches.into_iter().filter(|patch| patch.rows * patch.columns * used <= MAX_UNROLLED);
        let step = affordable.flat_map(|patch| [patch, Patch { warps: 4, ..patch }]).find_map(
            |patch| {
                let mask = DirectTaps::Unrolled(taps.iter().map(|&tap| tap != 0.0).collect());
                self.direct_step(pass, types, patch, stencil, mask)
            },
        )?;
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
            DirectTaps::Copy => (1, 0),
            DirectTaps::Unrolled(used) => (1, used.iter().filter(|&&used| used).count()),
            DirectTaps::Pieces => (
                y.taps.div_ceil(stencil.y) * x.taps.div_ceil(stencil.x),
                stencil.y * stencil.x * 5 / 4,
            ),
        };
        let ragged = RAGGED_OUTPUT * pass.input.raggedness();
        let computing =
            (rows * patch.strip()) as f64 * (pass.instructions(patch, stencil, products) + ragged);
        let instructions = pieces as f64 * (computing + tile.bytes() as f64 / 4.0);
        let (stride, dilation) =
            (Pair { y: y.stride, x: x.stride }, Pair { y: y.dilation, x: x.dilation });
        let spec = Spec::Direct(Direct { types, tile, patch, stencil, stride, dilation, taps });
        let step = Step::new(
            spec,
            pass,
            pass.output.layout.row_len().div_ceil(patch.strip()),
            y.output.div_ceil(rows),
        );
        let edges = pass.edge_instructions() / step.grid.iter().product::<usize>() as f64;
        let step = step.costing(self.target, instructions + edges);
        Some(Step {
            shared_bytes: tile.bytes(),
            seconds: step.seconds + EDGE_SECONDS * (1.0 + pass.input.raggedness()),
            ..step
        })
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
