//! The ways to cut a layer into tiles and stages for tensor cores, and what each is expected to take.

use faltung_core::{Axis, Format, Pair, Precision, Real, gcd};
use faltung_ptx::Arch;

use super::schedule::{Launch, Scheduler};
use crate::kernels::CHUNK;
use crate::kernels::layer::{Epilogue, InputPatch, LayerKernel, PatchAxis, Products, STEP_BYTES};

/// Past these, a kernel takes too long to compile, or has too few registers.
const MAX_STEPS: usize = 36;
const MAX_LOADS: usize = 16;
const MAX_PENDING: usize = 32;

/// `outputs` along an axis under `taps` of its kernel, passing from one sample to the next `crossings` times.
fn patch_axis(axis: Axis, outputs: usize, taps: usize, crossings: usize) -> PatchAxis {
    let step = if taps == 1 { axis.stride } else { gcd(axis.stride, axis.dilation) };
    let (stride, dilation) = (axis.stride / step, axis.dilation / step);
    let span = (taps - 1) * dilation + 1;
    let len = (outputs - 1) * stride + span + crossings * span.saturating_sub(stride);
    PatchAxis { outputs, taps, stride, dilation, step, len }
}

impl Scheduler<'_> {
    /// Every launch of [`Products`] that is worth pricing.
    pub(super) fn product_launches(self) -> Vec<Launch> {
        let (problem, mut launches) = (self.problem, Vec::new());
        let (options, real) = (problem.layer.options(), problem.layer.real());
        let split = real == Real::F32 && options.precision == Precision::Full;
        let all_chunks = (self.depth() * real.size()).div_ceil(CHUNK);
        let widest = self.group_filters().next_power_of_two().clamp(8, 128);
        let teams: &[_] = match self.target.arch {
            Arch::Sm90a => &[(1, 4), (2, 4), (3, 4), (4, 4)],
            _ => &[(1, 4), (1, 8)],
        };
        let blocks =
            teams.iter().flat_map(|&(teams, warps)| [1, 2, 4].map(|slices| (teams, warps, slices)));
        for (filters, (teams, warps, slices)) in [widest, widest / 2, widest / 4]
            .into_iter()
            .flat_map(|filters| blocks.clone().map(move |block| (filters, block)))
        {
            let stages = [1, 2, 4, 8, 16]
                .into_iter()
                .filter(|&chunks| chunks < 2 * all_chunks && chunks >= all_chunks.min(2));
            for (chunks, rows) in stages.flat_map(|chunks| {
                [(chunks, problem.y.taps), (chunks, 1)].into_iter().take(problem.y.taps)
            }) {
                if filters < widest.min(32) || rows * problem.x.taps * chunks > 2 * MAX_STEPS {
                    continue;
                }
                for in_place in [false, true] {
                    let Some(patch) = self.patch(16 * warps * slices, (rows, chunks), in_place)
                    else {
                        continue;
                    };
                    let (ring, resident, epilogue) = (2, None, self.epilogue());
                    let mut spec = Products {
                        patch,
                        split,
                        teams,
                        warps,
                        slices,
                        filters,
                        in_place,
                        ring,
                        resident,
                        vectors: false,
                        epilogue,
                    };
                    spec.vectors = self.aligned
                        && options.format == Format::Nhwc
                        && self.group_filters().is_multiple_of(spec.run());
                    launches.extend(
                        self.shares(spec, all_chunks.div_ceil(chunks) * (problem.y.taps / rows)),
                    );
                }
            }
        }
        launches
    }

    /// The patch for the best shape of a tile of at most so many outputs.
    fn patch(
        self,
        outputs: usize,
        (rows, chunks): (usize, usize),
        in_place: bool,
    ) -> Option<InputPatch> {
        let (problem, real) = (self.problem, self.problem.layer.real());
        let (y, x, lines) = (problem.y, problem.x, self.batch * problem.y.output);
        let together = self.aligned
            && problem.layer.options().format == Format::Nhwc
            && (self.depth() * real.size()).is_multiple_of(CHUNK);
        let shaped = |width: usize| {
            let height = if in_place {
                outputs / width
            } else {
                lines.div_ceil(lines.div_ceil(outputs / width))
            };
            let crossings = if y.output.is_multiple_of(height) {
                0
            } else {
                (height - 1).div_ceil(y.output).min(self.batch - 1)
            };
            let axes = Pair {
                y: patch_axis(y, height, rows, crossings),
                x: patch_axis(x, width, x.taps, 0),
            };
            let gathered = (!together).then_some(self.depth().min(CHUNK / real.size()));
            let patch = InputPatch {
                real,
                axes,
                pitch: 0,
                chunks,
                planar: in_place || !together,
                gathered,
            };
            // Eight outputs in a row read different banks, also where they pass to the next row of the tile.
            let least = patch.phase_len() * axes.x.stride;
            let seamless =
                |pitch: &usize| width.is_multiple_of(8) || (pitch * axes.y.stride) % 8 == width % 8;
            InputPatch { pitch: (least..least + 8).find(seamless).unwrap_or(least), ..patch }
        };
        if in_place {
            let possible =
                self.target.arch == Arch::Sm90a && real != Real::F32 && y.output.is_multiple_of(8);
            return possible.then(|| shaped(8));
        }
        let work = |patch: &InputPatch| {
            let Pair { y: down, x: across } = patch.axes;
            // Memory favours long rows, most of all where pixels lie side by side.
            let row = across.len + if together { 1 } else { 8 };
            self.tiles(patch) as f64
                * (outputs as f64
                    + 0.08 * (down.len * row) as f64
                    + 0.01 * (down.len * patch.pitch) as f64)
        };
        let widths = (1..=x.output.min(outputs)).filter(|&width| {
            width.is_multiple_of(8) || x.output.div_ceil(x.output.div_ceil(width)) == width
        });
        widths.map(shaped).min_by(|a, b| work(a).total_cmp(&work(b)))
    }

    fn tiles(self, patch: &InputPatch) -> usize {
        (self.batch * self.problem.y.output).div_ceil(patch.axes.y.outputs)
            * self.problem.x.output.div_ceil(patch.axes.x.outputs)
    }

    /// The ways to share a kernel's stages among blocks, and to buffer them.
    fn shares(self, spec: Products, stages: usize) -> Vec<Launch> {
        let (tiles, columns) = (
            self.tiles(&spec.patch).div_ceil(spec.teams),
            self.group_filters().div_ceil(spec.filters) * self.problem.layer.options().groups,
        );
        let mut launches = Vec::new();
        let idle = self.target.multiprocessors / (tiles * columns);
        let mut counts =
            vec![1, idle.clamp(1, 32), (2 * idle).clamp(1, 32), (idle / 2).clamp(1, 32)];
        counts.iter_mut().for_each(|count| *count = stages.div_ceil(*count));
        counts.sort_unstable();
        counts.dedup();
        for (block_stages, ring) in
            counts.into_iter().flat_map(|count| [(count, 2), (count, 3), (count, 4)])
        {
            let parts = stages.div_ceil(block_stages);
            for resident in [None, Some(block_stages)] {
                let epilogue = if parts > 1 { Epilogue::PARTIAL } else { spec.epilogue };
                let spec = Products { ring, resident, epilogue, ..spec.clone() };
                let Some(together) = self.resident_blocks(&spec) else { continue };
                let most = (together * self.target.multiprocessors / (columns * parts)).max(1);
                let grid = [tiles.div_ceil(tiles.div_ceil(most)), columns, parts];
                let seconds = self.product_seconds(&spec, grid, together, (tiles, block_stages));
                launches.push(Launch {
                    stages: [stages, block_stages],
                    ..Launch::new(LayerKernel::Products(spec), grid, seconds)
                });
            }
        }
        launches
    }

    /// The blocks that a multiprocessor holds, if any.
    fn resident_blocks(self, spec: &Products) -> Option<usize> {
        let (loads, by_memory) =
            (spec.loads(), (self.target.shared_bytes + 1024) / (spec.shared_bytes() + 1024));
        let fits = loads <= MAX_LOADS
            && spec.pending() <= MAX_PENDING
            && spec.registers(self.target.arch) <= 255;
        Some(by_memory.min(spec.blocks_by_registers(self.target.arch)))
            .filter(|&blocks| fits && blocks > 0)
    }

    /// A model of a multiprocessor's clocks, fitted on an H100.
    fn product_seconds(
        self,
        spec: &Products,
        grid: [usize; 3],
        together: usize,
        (tiles, stages): (usize, usize),
    ) -> f64 {
        let (target, patch) = (self.target, &spec.patch);
        let blocks = grid.iter().product::<usize>();
        let (turns, own_tiles) =
            (blocks.div_ceil(target.multiprocessors) as f64, tiles.div_ceil(grid[0]) as f64);
        let together = turns.min(together as f64);
        let teams = together * spec.teams as f64;
        let [steps, parts, filters, outputs, warps] =
            [spec.steps(), spec.parts(), spec.filters, spec.outputs(), spec.warps]
                .map(|count| count as f64);

        // What one team's tile takes of each resource.
        let (hopper, stages) = (target.arch == Arch::Sm90a, stages as f64);
        let sharing = spec.teams as f64 * if spec.resident.is_some() { own_tiles } else { 1.0 };
        let loaded = stages
            * ((patch.loaded_chunks() * CHUNK) as f64 + spec.weight_bytes() as f64 / sharing);
        let stored =
            outputs * filters * if spec.vectors { spec.epilogue.output.size() as f64 } else { 8.0 };
        // Rows that pass through registers hold Hopper's tensor cores up.
        let product = match (hopper, spec.in_place) {
            (true, true) => (filters / 2.0).max(filters / 4.0 + 16.0) + 4.0,
            (true, false) => filters / 2.0 + 13.0 + 4.0 * spec.slices.min(2) as f64,
            (false, _) => filters.max(24.0),
        };
        let multiplying = stages * steps * parts * outputs / 64.0 * product;
        let weight_readers = if hopper { outputs / 64.0 } else { warps };
        let reading =
            (stages * steps * STEP_BYTES as f64 * (outputs + parts * filters * weight_readers)
                + loaded
                + stored)
                / 128.0;
        let (loads, values) = (spec.loads() as f64, patch.gathered.unwrap_or(1) as f64);
        let converting = if patch.real == Real::F32 { 8.0 * parts } else { 0.0 };
        let in_stage =
            steps * spec.slices as f64 * (converting + 3.0 * parts) + 8.0 * loads * values + 60.0;
        let in_tile = 20.0 * loads + 200.0 + stored / warps / 32.0;
        let issuing = warps * (stages * in_stage + in_tile) / 3.0;
        let from_cache =
            (loaded + stored) / (2800.0 / blocks.min(target.multiprocessors) as f64).min(48.0);

        // Copies that scatter to planes go a chunk at a time.
        let scattered = if patch.planar && patch.gathered.is_none() {
            2.0 * stages * patch.loaded_chunks() as f64
        } else {
            0.0
        };
        let from_cache = from_cache.max(scattered);

        let busy =
            multiplying.max(reading).max(from_cache).max(issuing) + 0.05 * issuing + 50.0 * stages;
        // Memory answers more slowly the busier it is.
        let waiting = stages * (1100.0 + teams * loaded / stages / 50.0) / (spec.ring - 1) as f64;
        let alone = (multiplying.max(2.0 * stages * in_stage) + 300.0 * stages).max(waiting)
            + 3.0 * in_tile;
        let ahead = spec.resident.unwrap_or(spec.ring).min(4) as f64;
        let first_stage = spec.weight_bytes() as f64 * ahead / 100.0
            + (spec.teams * spec.ring * patch.bytes()) as f64 / 60.0
            + 1000.0;
        let tile = (teams * busy).max(0.85 * alone + 0.15 * teams * busy);
        // Even where memory sets the pace, a launch gains from more teams, in smaller blocks and with shorter rings.
        let drag = 0.2 / teams + 0.01 * (spec.teams - 1) as f64 + 0.015 * (spec.ring - 2) as f64;
        // Two-byte results that are stored one by one gain more from wide tiles.
        let drag = if spec.vectors || patch.real == Real::F32 { drag } else { 0.0 };
        self.seconds(turns / together * (own_tiles * tile + first_stage)) * (1.0 + drag)
    }
}
