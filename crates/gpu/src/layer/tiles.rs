//! The ways to cut a layer into tiles and stages for tensor cores.

use faltung_core::{Axis, Format, Pair, Precision, Real, gcd};
use faltung_ptx::Arch;

use super::model::Load;
use super::schedule::{Launch, Scheduler};
use crate::kernels::CHUNK;
use crate::kernels::layer::{
    Arrangement, Epilogue, Gather, InputPatch, LayerKernel, PatchAxis, Products, Stores,
};

/// Past these, a kernel takes too long to compile, or has too few registers.
const MAX_STEPS: usize = 36;
const MAX_LOADS: usize = 16;
const MAX_PENDING: usize = 64;
/// The shared memory that the driver takes for each block.
const RESERVED_BYTES: usize = 1024;

/// `outputs` along an axis under `taps` of its kernel, passing from one sample to the next `crossings` times.
fn patch_axis(axis: Axis, outputs: usize, taps: usize, crossings: usize) -> PatchAxis {
    let step = if taps == 1 { axis.stride } else { gcd(axis.stride, axis.dilation) };
    let (stride, dilation) = (axis.stride / step, axis.dilation / step);
    let span = (taps - 1) * dilation + 1;
    let len = (outputs - 1) * stride + span + crossings * span.saturating_sub(stride);
    PatchAxis { outputs, taps, stride, dilation, step, len, lead: 0 }
}

/// What a stage takes, and how.
#[derive(Clone, Copy)]
struct Stage {
    /// Of the kernel.
    rows: usize,
    chunks: usize,
    gather: Option<Gather>,
    in_place: bool,
}

impl Scheduler<'_> {
    /// Every launch of [`Products`] that is worth pricing.
    pub(super) fn product_launches(self) -> Vec<Launch> {
        let mut launches = Vec::new();
        let blocks: &[_] = match self.target.arch {
            Arch::Sm90a => &[(4, 4)],
            _ => &[(4, 1), (8, 1)],
        };
        let widths = self.filter_counts();
        for (stage, &(warps, most_teams), slices) in (self.stages().into_iter())
            .flat_map(|stage| blocks.iter().map(move |block| (stage, block)))
            .flat_map(|(stage, block)| [1, 2, 4].map(|slices| (stage, block, slices)))
        {
            let Some(patch) = self.patch(16 * warps * slices, stage) else { continue };
            for (&filters, teams) in widths
                .iter()
                .flat_map(|filters| (1..=most_teams).map(move |teams| (filters, teams)))
            {
                let spec = Products {
                    patch,
                    split: self.split(),
                    teams,
                    warps,
                    slices,
                    filters,
                    in_place: stage.in_place,
                    ring: 2,
                    resident: Some(1),
                    stores: Stores::Single,
                    epilogue: self.epilogue(),
                };
                // No other buffers are smaller than these.
                if self.resident_blocks(&spec).is_some() {
                    for stores in self.stores(&spec) {
                        self.shares(Products { stores, ..spec.clone() }, &mut launches);
                    }
                }
            }
        }
        launches
    }

    /// The filters that a block may take: for each number of blocks, the fewest that cover a group.
    fn filter_counts(self) -> Vec<usize> {
        let counts: &[usize] = match self.target.arch {
            Arch::Sm90a => &[8, 16, 32, 64, 96, 128, 160, 192, 256],
            _ => &[8, 16, 32, 64, 128],
        };
        let all = self.group_filters();
        let mut counts = counts.to_vec();
        counts.retain(|&count| count >= all.min(32));
        counts.dedup_by_key(|count| all.div_ceil(*count));
        counts
    }

    fn split(self) -> bool {
        let layer = &self.problem.layer;
        layer.real() == Real::F32 && layer.options().precision == Precision::Full
    }

    fn all_chunks(self) -> usize {
        (self.depth() * self.problem.layer.real().size()).div_ceil(CHUNK)
    }

    fn stages(self) -> Vec<Stage> {
        let (problem, real) = (self.problem, self.problem.layer.real());
        let planes = problem.layer.options().format == Format::Nchw;
        let longest = if planes && self.aligned { gcd(problem.x.input, 4) } else { 1 };
        // Where NCHW would be gathered one value at a time, a launch may transpose it first.
        let whole = (self.depth() * real.size()).is_multiple_of(CHUNK)
            && if planes { longest == 1 } else { self.aligned };
        let runs = [1, 2, 4].into_iter().filter(|&run| run <= longest && (planes || !whole));
        let gathers = runs.map(|run| Some(Gather::new(real, self.depth(), run)));
        let (all, taps) = (self.all_chunks(), problem.y.taps);
        let mut stages = Vec::new();
        for gather in gathers.chain(whole.then_some(None)) {
            for chunks in [1, 2, 4, 8, 16].into_iter().filter(|&n| n < 2 * all && n >= all.min(2)) {
                // Products would cut `f32` values short instead of rounding them.
                let readable = self.target.arch == Arch::Sm90a
                    && real != Real::F32
                    && (chunks <= 8 || gather.is_some());
                for rows in [taps, 1].into_iter().take(taps) {
                    if rows * problem.x.taps * chunks <= 2 * MAX_STEPS {
                        let stage = Stage { rows, chunks, gather, in_place: false };
                        stages.push(stage);
                        stages.extend(readable.then_some(Stage { in_place: true, ..stage }));
                    }
                }
            }
        }
        stages
    }

    fn stores(self, spec: &Products) -> Vec<Stores> {
        if self.problem.layer.options().format == Format::Nhwc {
            let run = Products { stores: Stores::Filters, ..spec.clone() }.run();
            let whole = self.aligned && self.group_filters().is_multiple_of(run);
            return vec![if whole { Stores::Filters } else { Stores::Single }];
        }
        let widest = if self.aligned { CHUNK / spec.epilogue.output.size() } else { 1 };
        let run = gcd(gcd(self.problem.x.output, spec.patch.axes.x.outputs), widest);
        let possible = self.target.arch == Arch::Sm90a
            && spec.filters >= 16
            && spec.outputs() <= run * spec.team_threads();
        // Single words still fill whole sectors of memory.
        let single = !possible || spec.patch.real == Real::F32;
        (single.then_some(Stores::Single).into_iter())
            .chain(possible.then_some(Stores::Pixels(run)))
            .collect()
    }

    /// The patch for the best shape of a tile of at most so many outputs.
    fn patch(self, outputs: usize, stage: Stage) -> Option<InputPatch> {
        let (x, real) = (self.problem.x, self.problem.layer.real());
        let work = |patch: &InputPatch| {
            let Pair { y: down, x: across } = patch.axes;
            // Memory favours long rows, most of all where pixels lie side by side.
            let ends = match self.problem.layer.options().format {
                Format::Nchw if across.outputs < x.output => 96 / real.size(),
                Format::Nhwc if stage.gather.is_some() => 8,
                _ => 1,
            };
            self.tiles(patch) as f64
                * ((outputs << usize::from(self.split())) as f64
                    + 0.08 * (down.len * (across.len + ends)) as f64
                    + 0.01 * (down.len * patch.pitch) as f64)
        };
        let even = stage.gather.map_or(1, |gather| gather.run);
        let widths = (1..=x.output.next_multiple_of(8).min(outputs)).filter(|&width| {
            let least = x.output.div_ceil(x.output.div_ceil(width)).next_multiple_of(even);
            least == width || width.is_multiple_of(8) && (width <= x.output || stage.in_place)
        });
        let patches = widths.filter_map(|width| self.shaped(outputs, width, stage));
        patches.min_by(|a, b| work(a).total_cmp(&work(b)))
    }

    /// The patch for a tile of a given width, if a stage can take that.
    fn shaped(self, outputs: usize, width: usize, stage: Stage) -> Option<InputPatch> {
        let (y, x, Stage { rows, chunks, gather, in_place }) =
            (self.problem.y, self.problem.x, stage);
        let (lines, most) = (self.batch * y.output, outputs / width);
        let height = if in_place { most } else { lines.div_ceil(lines.div_ceil(most)) };
        let crossings = match y.output.is_multiple_of(height) {
            true => 0,
            false => (height - 1).div_ceil(y.output).min(self.batch - 1),
        };
        let (down, mut across) =
            (patch_axis(y, height, rows, crossings), patch_axis(x, width, x.taps, 0));
        // Runs are aligned, and the columns in each are stored in the same pattern.
        let run = gather.map_or(1, |gather| gather.run);
        if run > 1 && (across.step > 1 || gcd(run, across.stride) < run.min(across.stride)) {
            return None;
        }
        across.lead = (-x.before).rem_euclid(run as i64) as usize;
        across.len = (across.lead + across.len).next_multiple_of(run);

        // Eight outputs in a row read different banks, also where they pass to the next row of the tile.
        let least = across.len.next_multiple_of(across.stride);
        let seamless =
            |pitch: &usize| width.is_multiple_of(8) || (pitch * down.stride) % 8 == width % 8;
        let patch = InputPatch {
            real: self.problem.layer.real(),
            axes: Pair { y: down, x: across },
            pitch: (least..least + 8).find(seamless).unwrap_or(least),
            chunks,
            arrangement: match (gather, in_place) {
                (None, false) => Arrangement::Padded,
                (None, true) if chunks > 1 => Arrangement::Swizzled,
                _ => Arrangement::Planar,
            },
            by_rows: rows < y.taps,
            gather,
        };
        let squares = width.is_multiple_of(8)
            && height.is_multiple_of(8)
            && (rows == 1 || y.output.is_multiple_of(8));
        (!in_place || width * height == outputs && (squares || patch.is_dense())).then_some(patch)
    }

    fn tiles(self, patch: &InputPatch) -> usize {
        (self.batch * self.problem.y.output).div_ceil(patch.axes.y.outputs)
            * self.problem.x.output.div_ceil(patch.axes.x.outputs)
    }

    /// The ways to share a kernel's stages among blocks, and to buffer them.
    fn shares(self, spec: Products, launches: &mut Vec<Launch>) {
        let rows = self.problem.y.taps / spec.patch.axes.y.taps;
        let stages = self.all_chunks().div_ceil(spec.patch.chunks) * rows;
        let (tiles, columns) = (
            self.tiles(&spec.patch).div_ceil(spec.teams),
            self.group_filters().div_ceil(spec.filters) * self.problem.layer.options().groups,
        );
        let idle = self.target.multiprocessors / (tiles * columns);
        let mut counts =
            vec![1, idle.clamp(1, 32), (2 * idle).clamp(1, 32), (idle / 2).clamp(1, 32)];
        counts.iter_mut().for_each(|count| *count = stages.div_ceil(*count));
        counts.sort_unstable();
        counts.dedup();
        for (block_stages, ring) in
            counts.into_iter().flat_map(|count| [2, 3, 4].map(|ring| (count, ring)))
        {
            let parts = stages.div_ceil(block_stages);
            // A longer ring has to hold something: patches, or weights that do not stay.
            let stay = ring == 2 || spec.patch.held().is_none();
            for resident in [None].into_iter().chain(stay.then_some(Some(block_stages))) {
                let epilogue = if parts > 1 { Epilogue::PARTIAL } else { spec.epilogue };
                let stores = match spec.stores {
                    Stores::Pixels(run) => Stores::Pixels(run.min(CHUNK / epilogue.output.size())),
                    other => other,
                };
                let spec = Products { ring, resident, epilogue, stores, ..spec.clone() };
                let Some(room) = self.resident_blocks(&spec) else { continue };
                let most = (room * self.target.multiprocessors / (columns * parts)).max(1);
                let grid = [tiles.div_ceil(tiles.div_ceil(most)), columns, parts];
                let (blocks, tiles) = (grid.iter().product(), tiles.div_ceil(grid[0]));
                let load = Load { blocks, room, tiles, stages: block_stages };
                launches.push(Launch {
                    seconds: self.product_seconds(&spec, load),
                    shared_bytes: spec.shared_bytes().max(self.even_share(load)),
                    kernel: LayerKernel::Products(spec),
                    grid,
                    stages: [stages, block_stages],
                });
            }
        }
    }

    /// Blocks that start early go wherever there is room. Those that stay for several tiles ask for so much shared
    /// memory that no multiprocessor gets more than its share of them.
    fn even_share(self, load: Load) -> usize {
        let share = load.blocks.div_ceil(self.target.multiprocessors);
        if self.target.arch < Arch::Sm90a || share == 1 || load.tiles == 1 {
            return 0;
        }
        ((self.target.shared_bytes + RESERVED_BYTES) / (share + 1) + 1)
            .saturating_sub(RESERVED_BYTES)
    }

    /// The blocks that a multiprocessor holds, if any.
    fn resident_blocks(self, spec: &Products) -> Option<usize> {
        let (loads, by_memory) = (
            spec.loads(),
            (self.target.shared_bytes + RESERVED_BYTES) / (spec.shared_bytes() + RESERVED_BYTES),
        );
        let fits = loads <= MAX_LOADS
            && spec.pending() <= MAX_PENDING
            && spec.registers(self.target.arch) <= 255;
        Some(by_memory.min(spec.blocks_by_registers(self.target.arch)))
            .filter(|&blocks| fits && blocks > 0)
    }
}
