//! Schedules for separable kernels.

use faltung_core::{DType, Pair, Result, Term};

use super::direct::{THREAD_OVERHEAD, with_reads};
use super::{Pass, Schedule, Scheduler, Step};
use crate::kernels::{CHUNK, LineTaps, Patch, Separable, Spec, Types, WARP};

/// The most taps in a fused pass; past this, the ring leaves room for too few blocks.
pub(super) const MAX_FUSED_TAPS: usize = 130;

impl Scheduler<'_> {
    pub(super) fn separable(self, pass: Pass, column: &[f64], row: &[f64]) -> Result<Schedule> {
        let fused = self.tiled(pass, |pass| {
            let fits =
                |taps: &[f64]| taps.len() <= MAX_FUSED_TAPS && self.recipe.fits_one_run(taps);
            (fits(column) && fits(row)).then_some(())?;
            let (pass, types, factor) = pass.weighted(row);
            let used =
                |taps: &[f64]| LineTaps::Weighted(taps.iter().map(|&tap| tap != 0.0).collect());
            let step = self.fused(pass, types, Pair { y: used(column), x: used(row) })?;
            let taps = row.iter().map(|tap| tap * factor).chain(column.iter().copied());
            Some(Step { taps: pass.encode_taps(taps), ..step }.into())
        });
        let tensor = self.tiled(pass, |pass| self.tensor_separable(pass, column, row));
        Ok(self.by_factors(pass, column, row)?.or_faster([fused, tensor]))
    }

    /// The ways that serve any layout: a launch for each pass, or an indexed one for both.
    pub(super) fn by_factors(self, pass: Pass, column: &[f64], row: &[f64]) -> Result<Schedule> {
        let (down, across) = pass.split(column)?;
        let indexed = self.indexed_terms(pass, &[Term { column: column.into(), row: row.into() }]);
        Ok(self.direct(down, column)?.then(self.direct(across, row)?).or_faster([indexed]))
    }

    pub(super) fn fused(self, pass: Pass, types: Types, taps: Pair<LineTaps>) -> Option<Step> {
        if pass.y.stride > 1 || pass.x.stride > 1 {
            return None;
        }
        let columns = pass.patch_columns(CHUNK / pass.sums.size());
        // Long runs convert fewer elements, but their small blocks need a short ring to fill a multiprocessor.
        let long_runs =
            types.input.size() == 1 && pass.sums != DType::F64 && pass.y.reach() <= WARP;
        let (rows, warps) = if long_runs { (8, 4) } else { (4, 8) };
        let patch = Patch { rows, columns, warps };
        let run = patch.strip() / warps;
        let work = |taps: &LineTaps, outputs: usize, step: usize, stored: DType| {
            let inputs = (outputs + (taps.len() - 1) * step).min(outputs * taps.len()) as f64
                / outputs as f64;
            let sums = match taps {
                LineTaps::Weighted(used) => used.len() as f64,
                LineTaps::Ones(_) => 2.0 + inputs,
            };
            with_reads(sums, inputs, stored, pass.sums) + THREAD_OVERHEAD / 2.0 / run as f64
        };
        let across = work(&taps.x, run, pass.x.dilation * pass.channels(), types.input);
        let down = work(&taps.y, rows, pass.y.dilation, pass.sums) + 2.0;
        let tile = pass.tile(WARP, patch.strip(), Pair { y: 1, x: pass.x.taps });
        let spec = Separable {
            types,
            tile,
            patch,
            run,
            taps,
            dilation: Pair { y: pass.y.dilation, x: pass.x.dilation },
        };
        let (shared_bytes, lag) = (spec.shared_bytes(), spec.lag());
        self.walk(pass, Spec::Separable(spec), shared_bytes, lag, (across, down))
    }
}
