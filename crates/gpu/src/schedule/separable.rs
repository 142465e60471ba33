//! Schedules for separable kernels.

use faltung_core::{DType, Pair, Result};

use super::direct::OVERHEAD;
use super::{Pass, Schedule, Scheduler, Step, knob};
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
        match knob("SEP", 0) {
            1 => return Ok(fused.unwrap()),
            2 => return self.two_passes(pass, column, row),
            _ => {}
        }
        Ok(self.two_passes(pass, column, row)?.or_faster([fused]))
    }

    pub(super) fn two_passes(self, pass: Pass, column: &[f64], row: &[f64]) -> Result<Schedule> {
        let (down, across) = pass.split(column)?;
        Ok(self.direct(down, column)?.then(self.direct(across, row)?))
    }

    pub(super) fn fused(self, pass: Pass, types: Types, taps: Pair<LineTaps>) -> Option<Step> {
        if pass.y.stride > 1 || pass.x.stride > 1 {
            return None;
        }
        let columns = pass.patch_columns(knob("SV", CHUNK / pass.sums.size()));
        let patch = Patch { rows: knob("SR", 4), columns, warps: knob("SW", 8) };
        let run = knob("SN", if pass.sums == DType::F64 { 8 } else { 16 });
        let tile = pass.tile(WARP, patch.strip(), Pair { y: 1, x: pass.x.taps });
        let work = |taps: &LineTaps, outputs: usize| match taps {
            LineTaps::Weighted(used) => 1.2 * used.len() as f64,
            LineTaps::Ones(len) => 3.0 + 3.0 * *len as f64 / outputs as f64,
        };
        let across = work(&taps.x, run.div_ceil(pass.channels())) + OVERHEAD;
        let down = work(&taps.y, patch.rows) + OVERHEAD / 2.0;
        let dilation = Pair { y: pass.y.dilation, x: pass.x.dilation };
        let spec = Separable { types, tile, patch, run, taps, dilation };
        let shared_bytes = spec.shared_bytes();
        let resident =
            self.target.shared_bytes / (shared_bytes + patch.staging_bytes(types.output));
        if resident == 0 {
            return None;
        }

        // A long walk spreads the rows that only fill the ring; many short ones keep every multiprocessor busy.
        let (lag, height) = (spec.lag(), pass.y.output);
        let strips = pass.output.layout.row_len().div_ceil(patch.strip());
        let slots = (self.target.multiprocessors * resident.min(6)) as f64;
        let row_work = |span: usize| (span + lag) as f64 * across + span as f64 * down;
        let rounds = |span: usize| {
            (strips * pass.output.layout.shape().planes * height.div_ceil(span)) as f64 / slots
        };
        let time = |span: usize| (rounds(span).max(1.0) + 0.5) * row_work(span);
        let spans = (1..=16).map(|tiles| (lag / WARP + tiles) * WARP - lag);
        let mut span = spans.min_by(|&a, &b| time(a).total_cmp(&time(b)))?;
        if knob("ST", 0) > 0 {
            span = (lag / WARP + knob("ST", 0)) * WARP - lag;
        }

        let step = Step::new(Spec::Separable(spec), pass, strips, height.div_ceil(span));
        Some(
            Step { shared_bytes, span, ..step }
                .costing(self.target, patch.strip() as f64 * row_work(span)),
        )
    }
}
