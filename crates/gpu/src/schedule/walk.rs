//! How far a block walks down its strip.

use super::{Pass, Scheduler, Step};
use crate::kernels::{Spec, Tile, WARP};

/// A block's wait for global memory, with the work that cannot overlap it.
const WAIT_SECONDS: f64 = 1.45e-6;
/// The instructions that an element of a ragged row adds.
const RAGGED_ELEMENT: f64 = 14.0;

impl Scheduler<'_> {
    /// The step for a kernel whose outputs trail its input by `lag` rows, and that spends so many instructions on
    /// each element of an input row and on each output.
    pub(super) fn walk(
        self,
        pass: Pass,
        spec: Spec,
        shared_bytes: usize,
        lag: usize,
        (across, down): (f64, f64),
    ) -> Option<Step> {
        let patch = spec.patch()?;
        let resident = (self.target.shared_bytes
            / (shared_bytes + patch.staging_bytes(pass.output.layout.dtype())))
        .min(6);
        if resident == 0 {
            return None;
        }

        // A long walk spreads the rows that only fill the ring. Short ones finish together, and keep the blocks in
        // flight close to each other in memory.
        let height = pass.y.output;
        let strips = pass.output.layout.row_len().div_ceil(patch.strip());
        // On a small image the block at an edge finishes last, since it resolves its border element by element.
        let outside = pass.x.before.max(0) as usize * pass.channels() * WARP / Tile::EDGE_ROWS;
        let across = across + RAGGED_ELEMENT * pass.input.raggedness();
        let waits = (1 + outside.div_ceil(spec.threads())) as f64 + pass.input.raggedness();
        let step_seconds = waits * WAIT_SECONDS;
        let walk = |more_tiles: usize| {
            let span = (lag / WARP + more_tiles) * WARP - lag;
            let blocks = strips * pass.output.layout.shape().planes * height.div_ceil(span);
            let turns = blocks.max(self.target.multiprocessors)
                + resident * self.target.multiprocessors / 4;
            let block = patch.strip() as f64 * ((span + lag) as f64 * across + span as f64 * down);
            let stalls = if resident == 1 { 1.5 } else { 1.0 };
            let slowdown = 1.0 + 0.025 * more_tiles as f64 + 0.25 * lag as f64 / span as f64;
            let busy = pass.seconds(
                self.target,
                slowdown,
                turns as f64 * block * stalls + pass.edge_instructions(),
            );
            (span, busy.hypot((span + lag).div_ceil(WARP) as f64 * step_seconds))
        };
        let (span, seconds) = (1..=12).map(walk).min_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(Step {
            shared_bytes,
            span,
            seconds,
            ..Step::new(spec, pass, strips, height.div_ceil(span))
        })
    }
}
