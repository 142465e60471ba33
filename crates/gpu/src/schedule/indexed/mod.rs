//! Schedules for the kernel that loads through tables: what it sums, and the shape of each thread's patch.

mod cost;
mod tiles;

use faltung_core::{DType, Pair, Term};

use super::phases::Phased;
use super::{Pass, Schedule, Scheduler, Step};
use crate::constants::Contents;
use crate::kernels::{CHUNK, Indexed, Spec, Sums, Taps, Types};
use tiles::best_tiling;

/// The most products that are unrolled without their zero taps, and the most in the body of a loop.
const UNROLLED_PRODUCTS: usize = 1400;
const LOOPED_PRODUCTS: usize = 512;
const LONGEST_PIECE: usize = 64;
/// Up to so many equal taps, sharing their sums saves nothing.
const LEAST_UNIFORM: usize = 4;
/// The outputs of a thread's patch in each pass. Odd numbers across keep neighbouring patches in different banks.
/// A single output does not repay staging.
const PATCHES: [Pair<usize>; 5] = [
    Pair { y: 1, x: 1 },
    Pair { y: 2, x: 1 },
    Pair { y: 4, x: 3 },
    Pair { y: 8, x: 5 },
    Pair { y: 16, x: 7 },
];
/// The most that a thread can have in the largest block.
const REGISTERS: usize = (1 << 16) / Indexed::MOST_THREADS;

/// What a kernel sums, before its patches are chosen. The fields are those of [`Indexed`].
struct Lines<'a> {
    types: Types,
    rows: Vec<&'a [f64]>,
    columns: Vec<&'a [f64]>,
    impulse: Option<usize>,
    is_staged: bool,
}

impl Scheduler<'_> {
    /// For taps that are listed row by row.
    pub(super) fn indexed_dense(self, pass: Pass, taps: &[f64]) -> Option<Schedule> {
        let width = pass.x.taps;
        if pass.y.taps == 1 && width > 1 {
            return self.indexed_terms(pass, &[Term { column: vec![1.0], row: taps.into() }]);
        }
        (taps.len() * pass.sums.size() < self.target.shared_bytes).then_some(())?;
        let (pass, types, gain) = match pass.tile_dtype() == pass.input.layout.dtype() {
            true => pass.weighted(taps),
            false => (pass, pass.types(), 1.0),
        };
        let column = |j| taps[j..].iter().step_by(width).map(|tap| tap * gain).collect();
        let columns: Vec<Vec<f64>> = (0..width).map(column).collect();
        let [staged, unstaged] = [true, false].map(|is_staged| {
            let columns = columns.iter().map(Vec::as_slice).collect();
            self.indexed(pass, Lines { types, rows: Vec::new(), columns, impulse: None, is_staged })
        });
        Some(staged?.or_faster([unstaged]))
    }

    pub(super) fn indexed_terms(self, pass: Pass, terms: &[Term]) -> Option<Schedule> {
        let (mut rows, columns): (Vec<_>, Vec<_>) =
            terms.iter().map(|term| (&term.row[..], &term.column[..])).unzip();
        let impulse = match rows[..] {
            [_, .., last] if last.iter().filter(|&&tap| tap != 0.0).eq([&1.0]) => {
                rows.pop();
                last.iter().position(|&tap| tap != 0.0)
            }
            _ => None,
        };
        self.indexed(pass, Lines { types: pass.types(), rows, columns, impulse, is_staged: true })
    }

    fn indexed(self, pass: Pass, lines: Lines) -> Option<Schedule> {
        let Lines { types, impulse, is_staged, .. } = lines;
        let (rows, columns) = (&lines.rows[..], &lines.columns[..]);
        let usable = pass.input.pitch_fits_32_bits() && !pass.input.layout.shape().is_empty();
        usable.then_some(())?;
        let axes = Pair { y: Phased::new(pass.y), x: Phased::new(pass.x) };
        let per_vector = CHUNK / pass.sums.size();
        let best_with = |&patch: &Pair<usize>| {
            let across = match rows {
                [] => None,
                _ => Some(self.sums(&pass, rows, axes.x.kept_step(), (patch.x, per_vector))?),
            };
            let down = match is_staged {
                true => self.sums(&pass, columns, axes.y.kept_step(), (patch.y, 1))?,
                false => self.unstaged_sums(columns, axes.y.kept_step(), patch.y)?,
            };
            let spec = Indexed {
                types,
                constant: pass.reads_cval(),
                batch: is_staged.then_some(0),
                across,
                down,
                impulse,
                step_across: axes.x.kept_step(),
            };
            (spec.registers() <= REGISTERS).then_some(())?;
            let price = cost::Price::new(self.target, &pass, &spec);
            let ((threads, seconds), sizes) = best_tiling(&pass, &spec, axes, |sizes| {
                (sizes.shared_bytes() <= self.target.shared_bytes).then(|| price.best(sizes))
            })?;
            Some((seconds, threads, Indexed { batch: sizes.batch, ..spec }, sizes))
        };
        let patches = PATCHES[usize::from(is_staged)..].iter();
        let (seconds, threads, spec, sizes) =
            patches.filter_map(best_with).min_by(|a, b| a.0.total_cmp(&b.0))?;

        let padded = |line: &&[f64]| {
            let mut bytes = pass.encode_taps(line.iter().copied());
            bytes.resize(bytes.len().next_multiple_of(CHUNK), 0);
            bytes
        };
        let taps: Vec<u8> = rows.iter().chain(columns).flat_map(padded).collect();
        let mut parameter = bytemuck::bytes_of(&sizes.arguments(&pass, axes)?).to_vec();
        let constants = match spec.has_taps_in_parameter() {
            true => {
                parameter.extend(taps);
                None
            }
            false => Some(Contents::Bytes(taps)),
        };
        let step = Step::new(Spec::Indexed(spec), pass, sizes.grid.x, sizes.grid.y);
        let (shared_bytes, is_light) = (sizes.shared_bytes(), sizes.is_light(self.target));
        Some(
            Step { taps: parameter, constants, threads, shared_bytes, is_light, seconds, ..step }
                .into(),
        )
    }

    /// The sums of a thread that reads its own samples.
    fn unstaged_sums(self, lines: &[&[f64]], step: usize, outputs: usize) -> Option<Sums> {
        let len = lines[0].len();
        (lines.len() * len < REGISTERS).then_some(())?;
        let used: Vec<_> = lines.iter().copied().flatten().map(|&tap| tap != 0.0).collect();
        (self.recipe.run_length(used.len()) >= used.len()).then_some(())?;
        let (piece, taps) = ((len + 1).next_multiple_of(4), Taps::Unrolled(used));
        Some(Sums { lines: lines.len(), len, step, outputs, piece, two_levels: false, taps })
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
