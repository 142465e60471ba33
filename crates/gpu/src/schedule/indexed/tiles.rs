//! The shape of an indexed kernel's tiles, and what follows from it.

use faltung_core::{Pair, gcd};

use crate::Target;
use crate::kernels::{CHUNK, Divisor, Indexed, IndexedArgs, IndexedAxis};
use crate::schedule::Pass;
use crate::schedule::phases::Phased;

/// The bytes that the cache moves as one.
pub(super) const SECTOR: usize = 32;

impl Phased {
    /// The samples from one output to the next, without those that neither reads.
    pub(super) fn kept_step(self) -> usize {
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
pub(super) struct Tiling {
    /// Of one phase.
    pub outputs: Pair<usize>,
    pub sequences: usize,
}

/// A tiling's sizes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sizes {
    pub tiling: Tiling,
    /// In a whole row.
    pub sequences: usize,
    pub batch: Option<usize>,
    pub rows: usize,
    pub input_columns: usize,
    pub output_columns: usize,
    pub vectors: usize,
    pub tasks: [usize; 3],
    pub pitch: usize,
    /// The ends of the taps, of the three tables, of the tile and of the terms' sums.
    pub ends: [usize; 6],
    pub interleaved: Pair<usize>,
    /// The blocks of one plane, and of all.
    pub grid: Pair<usize>,
    pub blocks: usize,
}

/// The sequences that a row is made of.
fn sequences(pass: &Pass, x: Phased) -> usize {
    x.in_use() * pass.channels()
}

/// Improves a tile's height, its width, its sequences and the bytes that its rows of output are a multiple of in turn,
/// which is far quicker than trying all together.
pub(super) fn best_tiling(
    pass: &Pass,
    spec: &Indexed,
    axes: Pair<Phased>,
    price: impl Fn(&Sizes) -> Option<(usize, f64)>,
) -> Option<((usize, f64), Sizes)> {
    const CHOICES: [&[usize]; 4] = [
        &[1, 2, 3, 4, 6, 8, 12, 16],
        &[16, 32, 48, 64, 96, 128, 160, 192, 256],
        &[1, 4, 8, 16, 32],
        &[1, SECTOR],
    ];
    let (all, across) =
        (sequences(pass, axes.x), spec.across.as_ref().map_or(1, |sums| sums.outputs));
    let tiling = |[patches, elements, most, alignment]: [usize; 4]| {
        let sequences = all.div_ceil(all.div_ceil(most));
        let y = axes.y.evened(patches * spec.down.outputs, spec.down.outputs);
        let aligned = alignment / gcd(alignment, sequences * pass.output.layout.dtype().size());
        let unit = across * aligned / gcd(across, aligned);
        let x = axes.x.evened((elements / sequences / unit * unit).max(unit), unit);
        Tiling { outputs: Pair { y, x }, sequences }
    };
    let improved = |(mut chosen, order): ([usize; 4], [usize; 4])| {
        let mut best = None::<((usize, f64), Sizes)>;
        for dimension in order.into_iter().cycle().take(6) {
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
    let starts = [([4, 64, 8, SECTOR], [2, 0, 1, 3]), ([12, 32, 4, 1], [1, 0, 2, 3])];
    starts.into_iter().filter_map(improved).min_by(|a, b| a.0.1.total_cmp(&b.0.1))
}

impl Sizes {
    fn new(pass: &Pass, spec: &Indexed, axes: Pair<Phased>, tiling: Tiling) -> Self {
        let (Tiling { outputs, sequences: side_by_side, .. }, size) = (tiling, pass.sums.size());
        let samples = axes.y.samples(outputs.y);
        // Longer batches keep more loads in flight, but only where they add few rows and leave enough tasks.
        let batch =
            spec.batch.map(|_| if samples > 40 || (25..=32).contains(&samples) { 16 } else { 8 });
        let rows = samples.next_multiple_of(batch.unwrap_or(4));
        let vectors = (samples * size).div_ceil(CHUNK);
        let (input_columns, output_columns) =
            (axes.x.samples(outputs.x) * side_by_side, outputs.x * side_by_side);
        let pitch = batch.map_or(0, |_| rows * size + CHUNK);
        let (terms, patches) =
            spec.across.as_ref().map_or((0, 0), |sums| (sums.lines, output_columns / sums.outputs));
        let parts = [
            spec.tap_bytes(),
            (4 * rows) << usize::from(spec.constant),
            8 * input_columns,
            8 * (1 + output_columns),
            input_columns * pitch,
            terms * output_columns * pitch,
        ];
        let mut end = 0;
        let interleaved =
            Pair { y: axes.y.in_use(), x: sequences(pass, axes.x).div_ceil(side_by_side) };
        let grid = Pair {
            y: interleaved.y * axes.y.outputs.div_ceil(outputs.y),
            x: interleaved.x * axes.x.outputs.div_ceil(outputs.x),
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
                batch.map_or(0, |batch| rows / batch * input_columns),
                vectors * patches,
                outputs.y / spec.down.outputs * output_columns,
            ],
            pitch,
            ends: parts.map(|bytes| {
                end += bytes.next_multiple_of(CHUNK);
                end
            }),
            interleaved,
            grid,
            blocks: grid.y * grid.x * pass.output.layout.shape().planes,
        }
    }

    pub const fn shared_bytes(&self) -> usize {
        self.ends[5]
    }

    /// Any other blocks hold up those that work beside them by more than their early start saves.
    pub const fn is_light(&self, target: &Target) -> bool {
        self.batch.is_none() && self.blocks <= target.multiprocessors / 4
    }

    pub fn arguments(&self, pass: &Pass, axes: Pair<Phased>) -> Option<IndexedArgs> {
        let Self { tiling, input_columns, output_columns, tasks, ends, interleaved, .. } = *self;
        let output = pass.output.layout;
        let row_bytes = output.strides().row * output.dtype().size() as isize;
        let fits = |axis: Phased, samples: usize| {
            axis.fits(samples.saturating_mul(axis.step.div_ceil(axis.kept_step())))
        };
        (fits(axes.y, self.rows) && fits(axes.x, input_columns)).then_some(())?;
        let axis = |phased: Phased, outputs: usize, interleaved| IndexedAxis {
            phases: phased.phases as i32,
            outputs: outputs as i32,
            interleaved: Divisor::new(interleaved),
        };
        let [_, input_table, output_table, tile, between, _] = ends.map(|end| end as i32);
        Some(IndexedArgs {
            y: axis(axes.y, tiling.outputs.y, interleaved.y),
            x: axis(axes.x, tiling.outputs.x, interleaved.x),
            channels: Divisor::new(pass.channels()),
            sequences: self.sequences as i32,
            tile_sequences: Divisor::new(tiling.sequences),
            rows: self.rows as i32,
            input_columns: Divisor::new(input_columns),
            output_columns: Divisor::new(output_columns),
            vectors: Divisor::new(self.vectors),
            tasks: tasks.map(|tasks| tasks as i32),
            pitch: self.pitch as i32,
            input_table,
            output_table,
            tile,
            between,
            output_step: row_bytes.saturating_mul(axes.y.phases as isize).try_into().ok()?,
        })
    }
}
