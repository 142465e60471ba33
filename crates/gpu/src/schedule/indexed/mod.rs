//! Schedules for the kernel that loads through tables: the shape of its tiles, and of each thread's patch.

mod cost;

use faltung_core::{DType, Pair, Term};

use super::phases::Phased;
use super::{Pass, Schedule, Scheduler, Step};
use crate::constants::Contents;
use crate::kernels::{CHUNK, Divisor, Indexed, IndexedArgs, IndexedAxis, Spec, Sums, Taps};

/// The most products that are unrolled without their zero taps, and the most in the body of a loop.
const UNROLLED_PRODUCTS: usize = 1400;
const LOOPED_PRODUCTS: usize = 512;
const LONGEST_PIECE: usize = 64;
/// Up to so many equal taps, sharing their sums saves nothing.
const LEAST_UNIFORM: usize = 4;
/// The outputs of a thread's patch in each pass. Odd numbers across keep neighbouring patches in different banks.
const PATCHES: [Pair<usize>; 4] =
    [Pair { y: 2, x: 1 }, Pair { y: 4, x: 3 }, Pair { y: 8, x: 5 }, Pair { y: 16, x: 7 }];

impl Phased {
    /// The samples from one output to the next, without those that neither reads.
    fn kept_step(self) -> usize {
        self.step.min(self.axis.taps)
    }

    fn samples(self, outputs: usize) -> usize {
        (outputs - 1) * self.kept_step() + self.axis.taps
    }

    /// The fewest outputs, in whole patches, that need no more tiles than `most` does.
    fn evened(self, most: usize, patch: usize) -> usize {
        self.outputs.div_ceil(self.outputs.div_ceil(most.max(1))).next_multiple_of(patch)
    }
}

/// A block's share of the work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
        let usable = pass.input.pitch_fits_32_bits() && !pass.input.layout.shape().is_empty();
        usable.then_some(())?;
        let axes = Pair { y: Phased::new(pass.y), x: Phased::new(pass.x) };
        let per_vector = CHUNK / pass.sums.size();
        let best_with = |patch: Pair<usize>| {
            let across = match rows {
                [] => None,
                _ => Some(self.sums(&pass, rows, axes.x.kept_step(), (patch.x, per_vector))?),
            };
            let spec = Indexed {
                types: pass.types(),
                constant: pass.y.reads_cval() || pass.x.reads_cval(),
                batch: 0,
                across,
                down: self.sums(&pass, columns, axes.y.kept_step(), (patch.y, 1))?,
                step_across: axes.x.kept_step(),
            };
            let price = cost::Price::new(self.target, &pass, &spec);
            let ((threads, seconds), sizes) = best_tiling(&pass, &spec, axes, |sizes| {
                (sizes.shared_bytes() <= self.target.shared_bytes).then(|| price.best(sizes))
            })?;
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
        let spread = (outputs - 1) * step;
        let is_uniform = |line: &&[f64]| line[0] != 0.0 && line.iter().all(|&tap| tap == line[0]);
        let taps = if len > spread.max(LEAST_UNIFORM) && lines.iter().all(is_uniform) {
            Taps::Uniform
        } else if used * outputs * width <= UNROLLED_PRODUCTS {
            Taps::Unrolled(taps().map(|tap| tap != 0.0).collect())
        } else if is_finite || used == lines.len() * len {
            Taps::Looped
        } else {
            Taps::Tested
        };
        let piece = (LOOPED_PRODUCTS / (outputs * width)).min(LONGEST_PIECE) / 4 * 4;
        let pieces = (together * len.div_ceil(piece)).min(used);
        let terms = (together * len).min(used);
        let two_levels = self.recipe.run_length(terms) < terms;
        let roundings = match taps {
            Taps::Uniform => {
                piece * width / 4 + (len / piece + 1) * 4 / width + spread + together + 4
            }
            _ => piece.min(len) + pieces,
        };
        (!two_levels || self.recipe.run_length(roundings) >= roundings).then_some(())?;
        // Wider patches of `f64` have too few registers.
        (pass.sums != DType::F64 || outputs <= 8).then_some(())?;
        Some(Sums { lines: lines.len(), len, step, outputs, piece, two_levels, taps })
    }
}

/// The sequences that a row is made of.
fn sequences(pass: &Pass, x: Phased) -> usize {
    x.in_use() * pass.channels()
}

/// Improves a tile's height, its width and its sequences in turn, which is far quicker than trying all together.
fn best_tiling(
    pass: &Pass,
    spec: &Indexed,
    axes: Pair<Phased>,
    price: impl Fn(&Sizes) -> Option<(usize, f64)>,
) -> Option<((usize, f64), Sizes)> {
    const CHOICES: [&[usize]; 3] =
        [&[1, 2, 3, 4, 6, 8, 12, 16], &[16, 32, 48, 64, 96, 128, 192, 256], &[1, 4, 8, 16, 32]];
    let (all, across) =
        (sequences(pass, axes.x), spec.across.as_ref().map_or(1, |sums| sums.outputs));
    let tiling = |[patches, elements, most]: [usize; 3]| {
        let sequences = all.div_ceil(all.div_ceil(most));
        let y = axes.y.evened(patches * spec.down.outputs, spec.down.outputs);
        let x = axes.x.evened((elements / sequences / across * across).max(across), across);
        Tiling { outputs: Pair { y, x }, sequences }
    };
    let improved = |(mut chosen, order): ([usize; 3], [usize; 3])| {
        let mut best = None::<((usize, f64), Sizes)>;
        for dimension in order.into_iter().cycle().take(5) {
            let mut last = best.map(|(_, sizes)| sizes.tiling);
            for &choice in CHOICES[dimension] {
                let mut tried = chosen;
                tried[dimension] = choice;
                let tiling = tiling(tried);
                if last.replace(tiling) == Some(tiling) {
                    continue;
                }
                let sizes = Sizes::new(pass, spec, axes, tiling);
                if let Some(priced) =
                    price(&sizes).filter(|new| best.is_none_or(|(old, _)| new.1 < old.1))
                {
                    (chosen, best) = (tried, Some((priced, sizes)));
                }
            }
            if best.is_none() {
                chosen[dimension] = CHOICES[dimension][0];
            }
        }
        best
    };
    let starts = [([4, 64, 8], [2, 0, 1]), ([12, 32, 4], [1, 0, 2])];
    starts.into_iter().filter_map(improved).min_by(|a, b| a.0.1.total_cmp(&b.0.1))
}

impl Sizes {
    fn new(pass: &Pass, spec: &Indexed, axes: Pair<Phased>, tiling: Tiling) -> Self {
        let (Tiling { outputs, sequences: side_by_side, .. }, size) = (tiling, pass.sums.size());
        let samples = axes.y.samples(outputs.y);
        // Longer batches keep more loads in flight, but only where they add few rows and leave enough tasks.
        let batch = if samples > 40 || (25..=32).contains(&samples) { 16 } else { 8 };
        let (rows, vectors) = (samples.next_multiple_of(batch), (samples * size).div_ceil(CHUNK));
        let (input_columns, output_columns) =
            (axes.x.samples(outputs.x) * side_by_side, outputs.x * side_by_side);
        let pitch = rows * size + CHUNK;
        let (terms, patches) =
            spec.across.as_ref().map_or((0, 0), |sums| (sums.lines, output_columns / sums.outputs));
        let parts = [
            spec.tap_bytes(),
            (4 * rows) << usize::from(spec.constant),
            8 * input_columns,
            8 * output_columns,
            input_columns * pitch,
            terms * output_columns * pitch,
        ];
        let mut end = 0;
        let interleaved =
            Pair { y: axes.y.in_use(), x: sequences(pass, axes.x).div_ceil(side_by_side) };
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
        let output = pass.output.layout;
        let row_bytes = output.strides().row.unsigned_abs() * output.dtype().size();
        i32::try_from(row_bytes.saturating_mul(axes.y.phases)).ok()?;
        let fits = |axis: Phased, samples: usize| {
            axis.fits(samples.saturating_mul(axis.step.div_ceil(axis.kept_step())))
        };
        (fits(axes.y, self.rows) && fits(axes.x, input_columns)).then_some(())?;
        let axis = |phased: Phased, outputs: usize, interleaved, blocks| {
            let interleaved = Divisor::new(interleaved, blocks)?;
            Some(IndexedAxis { phases: phased.phases as i32, outputs: outputs as i32, interleaved })
        };
        let all = self.sequences;
        let [row_table, input_table, output_table, tile, between, _] = ends.map(|end| end as i32);
        Some(IndexedArgs {
            y: axis(
                axes.y,
                tiling.outputs.y,
                interleaved.y,
                grid.y.max(pass.y.output + interleaved.y),
            )?,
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
            rows: self.rows as i32,
            unused: [0; 2],
        })
    }
}
