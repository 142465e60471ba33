//! Schedules for the kernel that loads through tables: the shape of its tiles, and of each thread's patch.

mod cost;

use faltung_core::{Axis, DType, Pair, Term, gcd};

use super::{Pass, Schedule, Scheduler, Step};
use crate::constants::Contents;
use crate::kernels::{CHUNK, Divisor, Indexed, IndexedArgs, IndexedAxis, Spec, Sums, Zeros};

/// The most products that are unrolled without their zero taps, and the most in the body of a loop.
const UNROLLED_PRODUCTS: usize = 900;
const LOOPED_PRODUCTS: usize = 512;
const LONGEST_PIECE: usize = 64;
/// The outputs of a thread's patch in each pass. Odd numbers across keep neighbouring patches in different banks.
const PATCHES: [Pair<usize>; 4] =
    [Pair { y: 2, x: 1 }, Pair { y: 4, x: 3 }, Pair { y: 8, x: 5 }, Pair { y: 16, x: 7 }];

/// An axis as phases that each have no dilation.
#[derive(Debug, Clone, Copy)]
struct Phased {
    axis: Axis,
    phases: usize,
    /// The outputs of the longest phase.
    outputs: usize,
    /// The samples from one output of a phase to the next, without those that neither reads.
    step: usize,
}

impl Phased {
    fn new(axis: Axis) -> Self {
        let dilation = if axis.taps > 1 { axis.dilation } else { 1 };
        let common = gcd(axis.stride, dilation);
        let (phases, step) = (dilation / common, (axis.stride / common).min(axis.taps));
        Self { axis, phases, outputs: axis.output.div_ceil(phases), step }
    }

    const fn samples(self, outputs: usize) -> usize {
        (outputs - 1) * self.step + self.axis.taps
    }

    /// The fewest outputs, in whole patches, that need no more tiles than `most` does.
    fn evened(self, most: usize, patch: usize) -> usize {
        self.outputs.div_ceil(self.outputs.div_ceil(most.max(1))).next_multiple_of(patch)
    }

    /// Whether the positions of a tile's samples fit 32 bits, those past the last output too.
    fn fits(self, samples: usize) -> bool {
        let Axis { output, stride, dilation, .. } = self.axis;
        let outputs = output as f64 + (samples as f64 + 1.0) * self.phases as f64;
        outputs * stride as f64 + self.step as f64 * dilation as f64 <= f64::from(1 << 30)
    }
}

/// A block's share of the work.
#[derive(Debug, Clone, Copy)]
struct Tiling {
    /// Of one phase.
    outputs: Pair<usize>,
    sequences: usize,
}

/// A tiling's sizes.
#[derive(Debug, Clone, Copy)]
struct Sizes {
    tiling: Tiling,
    /// In a whole row.
    sequences: usize,
    batch: usize,
    rows: usize,
    input_columns: usize,
    output_columns: usize,
    vectors: usize,
    tasks: [usize; 3],
    pitch: usize,
    /// The ends of the taps, of the three tables, of the tile and of the terms' sums.
    ends: [usize; 6],
    interleaved: Pair<usize>,
    grid: Pair<usize>,
}

impl Scheduler<'_> {
    /// For taps that are listed row by row.
    pub(super) fn indexed_dense(self, pass: Pass, taps: &[f64]) -> Option<Schedule> {
        let width = pass.x.taps;
        if pass.y.taps == 1 && width > 1 {
            return self.indexed_terms(pass, &[Term { column: vec![1.0], row: taps.into() }]);
        }
        (taps.len() * pass.sums.size() < self.target.shared_bytes).then_some(())?;
        let columns: Vec<Vec<f64>> =
            (0..width).map(|j| taps[j..].iter().step_by(width).copied().collect()).collect();
        self.indexed(pass, &[], &columns.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }

    pub(super) fn indexed_terms(self, pass: Pass, terms: &[Term]) -> Option<Schedule> {
        let (rows, columns): (Vec<_>, Vec<_>) =
            terms.iter().map(|term| (&term.row[..], &term.column[..])).unzip();
        self.indexed(pass, &rows, &columns)
    }

    fn indexed(self, pass: Pass, rows: &[&[f64]], columns: &[&[f64]]) -> Option<Schedule> {
        let usable = pass.input.pitch_fits_32_bits() && pass.output.pitch_fits_32_bits();
        (usable && !pass.input.layout.shape().is_empty()).then_some(())?;
        let axes = Pair { y: Phased::new(pass.y), x: Phased::new(pass.x) };
        let per_vector = CHUNK / pass.sums.size();
        let best_with = |patch: Pair<usize>| {
            let across = match rows {
                [] => None,
                _ => Some(self.sums(&pass, rows, axes.x.step, (patch.x, per_vector))?),
            };
            let spec = Indexed {
                types: pass.types(),
                constant: pass.y.reads_cval() || pass.x.reads_cval(),
                batch: 0,
                across,
                down: self.sums(&pass, columns, axes.y.step, (patch.y, 1))?,
                step_across: axes.x.step,
            };
            let price = cost::Price::new(self.target, &pass, &spec);
            let sized =
                tilings(&pass, &spec, axes).map(|tiling| Sizes::new(&pass, &spec, axes, tiling));
            let fitting = sized.filter(|sizes| sizes.shared_bytes() <= self.target.shared_bytes);
            let priced = fitting.map(|sizes| (price.best(&sizes), sizes));
            let ((threads, seconds), sizes) = priced.min_by(|a, b| a.0.1.total_cmp(&b.0.1))?;
            Some((seconds, threads, Indexed { batch: sizes.batch, ..spec }, sizes))
        };
        let (seconds, threads, spec, sizes) =
            PATCHES.into_iter().filter_map(best_with).min_by(|a, b| a.0.total_cmp(&b.0))?;

        let padded = |line: &&[f64]| {
            let mut bytes = pass.encode_taps(line.iter().copied());
            bytes.resize(bytes.len().next_multiple_of(CHUNK), 0);
            bytes
        };
        let taps: Vec<u8> = rows.iter().chain(columns).flat_map(padded).collect();
        let mut parameter = bytemuck::bytes_of(&sizes.arguments(&pass, axes, threads)?).to_vec();
        let constants = match spec.has_taps_in_parameter() {
            true => {
                parameter.extend(taps);
                None
            }
            false => Some(Contents::Bytes(taps)),
        };
        let step = Step::new(Spec::Indexed(spec), pass, sizes.grid.x, sizes.grid.y);
        let shared_bytes = sizes.shared_bytes();
        Some(Step { taps: parameter, constants, threads, shared_bytes, seconds, ..step }.into())
    }

    /// One pass over these lines of taps, for patches of so many outputs that are each so many values wide.
    fn sums(
        self,
        pass: &Pass,
        lines: &[&[f64]],
        step: usize,
        (outputs, width): (usize, usize),
    ) -> Option<Sums> {
        // The rows of terms are summed apart, by the same code.
        let (len, together) = (lines[0].len(), if width > 1 { 1 } else { lines.len() });
        let taps = || lines.iter().flat_map(|line| line.iter().copied());
        let used = taps().filter(|&tap| tap != 0.0).count();
        let is_finite = pass.input.layout.dtype().is_integer() && pass.cval.abs() < 1e18;
        let zeros = if together == lines.len() && used * outputs * width <= UNROLLED_PRODUCTS {
            Zeros::LeftOut(taps().map(|tap| tap != 0.0).collect())
        } else if is_finite || used == lines.len() * len {
            Zeros::Harmless
        } else {
            Zeros::Tested
        };
        let piece = (LOOPED_PRODUCTS / (outputs * width)).min(LONGEST_PIECE) / 4 * 4;
        let pieces = (together * len.div_ceil(piece)).min(used);
        let terms = (together * len).min(used);
        let two_levels = self.recipe.run_length(terms) < terms;
        let roundings = piece.min(len) + pieces;
        (!two_levels || self.recipe.run_length(roundings) >= roundings).then_some(())?;
        // Wider patches of `f64` have too few registers.
        (pass.sums != DType::F64 || outputs <= 8).then_some(())?;
        Some(Sums { lines: lines.len(), len, step, outputs, piece, two_levels, zeros })
    }
}

/// The sequences that a row is made of.
fn sequences(pass: &Pass, x: Phased) -> usize {
    x.phases.min(x.axis.output) * pass.channels()
}

fn tilings(pass: &Pass, spec: &Indexed, axes: Pair<Phased>) -> impl Iterator<Item = Tiling> {
    let patch =
        Pair { y: spec.down.outputs, x: spec.across.as_ref().map_or(1, |sums| sums.outputs) };
    let all = sequences(pass, axes.x);
    let distinct = |mut sizes: Vec<usize>| {
        sizes.dedup();
        sizes.into_iter()
    };
    let side_by_side =
        distinct([1, 4, 8, 16, 32].map(|most| all.div_ceil(all.div_ceil(most))).into());
    side_by_side.flat_map(move |sequences| {
        let heights = [1, 2, 4, 8, 16].map(|patches| axes.y.evened(patches * patch.y, patch.y));
        let width = move |elements: usize| {
            axes.x.evened((elements / sequences / patch.x * patch.x).max(patch.x), patch.x)
        };
        distinct(heights.into()).flat_map(move |y| {
            distinct([16, 32, 64, 128, 256].map(width).into())
                .map(move |x| Tiling { outputs: Pair { y, x }, sequences })
        })
    })
}

impl Sizes {
    fn new(pass: &Pass, spec: &Indexed, axes: Pair<Phased>, tiling: Tiling) -> Self {
        let (Tiling { outputs, sequences: side_by_side, .. }, size) = (tiling, pass.sums.size());
        let samples = axes.y.samples(outputs.y);
        let batch =
            if samples > 40 || samples.next_multiple_of(8).is_multiple_of(16) { 16 } else { 8 };
        let (rows, vectors) = (samples.next_multiple_of(batch), (samples * size).div_ceil(CHUNK));
        let (input_columns, output_columns) =
            (axes.x.samples(outputs.x) * side_by_side, outputs.x * side_by_side);
        let pitch = rows * size + CHUNK;
        let (terms, patches) =
            spec.across.as_ref().map_or((0, 0), |sums| (sums.lines, output_columns / sums.outputs));
        let parts = [
            spec.tap_bytes(),
            4 * rows,
            8 * input_columns,
            8 * output_columns,
            input_columns * pitch,
            terms * output_columns * pitch,
        ];
        let mut end = 0;
        let interleaved = Pair {
            y: axes.y.phases.min(pass.y.output),
            x: sequences(pass, axes.x).div_ceil(side_by_side),
        };
        Self {
            tiling,
            sequences: sequences(pass, axes.x),
            batch,
            rows,
            input_columns,
            output_columns,
            vectors,
            tasks: [
                rows / batch * input_columns,
                vectors * patches,
                outputs.y / spec.down.outputs * output_columns,
            ],
            pitch,
            ends: parts.map(|bytes| {
                end += bytes.next_multiple_of(CHUNK);
                end
            }),
            interleaved,
            grid: Pair {
                y: interleaved.y * axes.y.outputs.div_ceil(outputs.y),
                x: interleaved.x * axes.x.outputs.div_ceil(outputs.x),
            },
        }
    }

    const fn shared_bytes(&self) -> usize {
        self.ends[5]
    }

    fn arguments(&self, pass: &Pass, axes: Pair<Phased>, threads: usize) -> Option<IndexedArgs> {
        let Self { tiling, input_columns, output_columns, tasks, ends, interleaved, grid, .. } =
            *self;
        (axes.y.fits(self.rows) && axes.x.fits(input_columns)).then_some(())?;
        let axis = |phased: Phased, outputs: usize, interleaved, blocks| {
            let interleaved = Divisor::new(interleaved, blocks)?;
            Some(IndexedAxis { phases: phased.phases as i32, outputs: outputs as i32, interleaved })
        };
        let all = self.sequences;
        let [row_table, input_table, output_table, tile, between, _] = ends.map(|end| end as i32);
        Some(IndexedArgs {
            y: axis(axes.y, tiling.outputs.y, interleaved.y, grid.y)?,
            x: axis(axes.x, tiling.outputs.x, interleaved.x, grid.x)?,
            channels: Divisor::new(pass.channels(), all)?,
            sequences: all as i32,
            threads: threads as i32,
            tile_sequences: Divisor::new(tiling.sequences, input_columns)?,
            input_columns: Divisor::new(input_columns, tasks[0])?,
            output_columns: Divisor::new(output_columns, tasks[2])?,
            vectors: Divisor::new(self.vectors, tasks[1])?,
            tasks: tasks.map(|tasks| tasks as i32),
            pitch: self.pitch as i32,
            row_table,
            input_table,
            output_table,
            tile,
            between,
            unused: [0; 3],
        })
    }
}
