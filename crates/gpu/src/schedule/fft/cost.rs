//! The expected time of a transform kernel. The figures are fitted on an H100.

use faltung_core::DType;

use super::Tiling;
use crate::Target;
use crate::schedule::phases::Phased;
use crate::schedule::step::INSTRUCTION_RATE;
use crate::schedule::{Operand, Pass};

const LAUNCH_SECONDS: f64 = 1.15e-6;
/// What a task of a pass waits for others, where it is drawn and where it has a block of its own.
const TASK_SECONDS: [f64; 2] = [1.7e-6, 0.8e-6];
/// What deciding on further rounds takes, in a block and between passes.
const DECISION_SECONDS: [f64; 2] = [0.9e-6, 6.85e-6];

// The instructions for a point: to load it, to store it, to watch its size, to go through one stage of the transform,
// and to go through the table.
const LOADING: f64 = 41.0;
const STORING: f64 = 5.6;
const SURVEYING: f64 = 16.4;
const STAGE: f64 = 15.8;
const TABLE: f64 = 75.0;
/// More for short rows, for few of them, and for few in a pass, divided by their length or their number.
const SHORT: f64 = 457.0;
const FEW: f64 = 136.0;
const FEW_LINES: f64 = 100.0;
/// For each byte from an element to the next of its channel, up to a sector.
const APART: f64 = 1.63;

/// The time of the image's own traffic, in copies.
const COPIES: f64 = 0.3;
/// The bytes that stay in the cache from one pass to the next.
const CACHE_BYTES: f64 = 4e7;
/// Beyond those: the copies of the table's traffic, and of the other channels that each one moves too.
const SPILLED: f64 = 0.81;
const EVICTED: f64 = 0.07;
/// The share of a slot's time in which it waits for its next job.
const CHANGING: f64 = 0.44;

/// `tasks` counts those of one pass, and `at_once` those that can be under way.
pub(super) fn seconds(
    target: &Target,
    pass: &Pass,
    tiling: &Tiling,
    tasks: usize,
    at_once: usize,
) -> f64 {
    let Tiling { ref spec, advance, jobs, slots, is_stepwise, .. } = *tiling;
    let (network, bits) = (spec.network, spec.tile_bits());
    let sampled = f64::from(spec.sampled.is_some());
    let size = |array: Operand| array.layout.dtype().size() as f64;
    let (y, x) = (Phased::new(pass.y), Phased::new(pass.x));
    let apart = |array: Operand, pixels: usize| {
        (array.layout.strides().column.unsigned_abs() as f64 * pixels as f64 * size(array))
            .min(32.0)
    };
    let (input_apart, output_apart) =
        (apart(pass.input, pass.x.dilation), apart(pass.output, x.phases));
    let kept = 1.0 / (y.step as f64 * x.step as f64);
    let (rows, tile_points) = (f64::from(1 << network.bits.y), f64::from(1 << (bits.y + bits.x)));
    let moving = LOADING
        + STORING * kept * (advance.y * advance.x) as f64 / tile_points
        + SURVEYING * sampled
        + SHORT / f64::from(1 << network.bits.x)
        + FEW / rows
        + APART * (input_apart + kept * output_apart) * 4.0 / pass.sums.size() as f64;
    let transforming = STAGE * network.stage_count() as f64;
    let point = match spec.passes {
        false => moving + transforming,
        true => (moving + TABLE + FEW_LINES / rows + 2.0 * transforming) / 3.0,
    } * if pass.sums == DType::F64 { 0.98 * target.f64_penalty } else { 1.0 };

    // Few threads on a multiprocessor cannot hide their stalls.
    let together = tasks.min(at_once).div_ceil(target.multiprocessors) as f64;
    let idle = 0.57 + 185.0 / network.threads() as f64;
    let turn = (together + idle) * network.points() as f64 * point / INSTRUCTION_RATE;
    let [read, written] = [pass.input, pass.output].map(|array| array.layout.bytes() as f64);
    let traffic = COPIES * (read + written);
    let deciding = sampled * DECISION_SECONDS[usize::from(spec.passes)];
    if !spec.passes {
        let turns = tasks.div_ceil(target.multiprocessors) as f64 / together;
        return LAUNCH_SECONDS + traffic / target.bandwidth + turns * turn + deciding;
    }
    let others = |array: Operand, apart: f64| (apart / size(array) - 1.0).max(0.0);
    let evicted = (read * others(pass.input, input_apart)
        + 2.0 * written * others(pass.output, output_apart))
        * EVICTED
        * ((read + written) / CACHE_BYTES).min(1.0);
    let tile_bytes = tile_points * network.point_bytes() as f64;
    let excess = (slots as f64 * tile_bytes / CACHE_BYTES - 1.0).clamp(0.0, 1.0);
    let spilled = SPILLED * excess * 4.0 * jobs as f64 * tile_bytes;
    let turns = 3.0 * (tasks as f64 / at_once as f64).max(1.0);
    let working = (turns * (turn + TASK_SECONDS[usize::from(is_stepwise)]) + deciding)
        * (1.0 + CHANGING * f64::from(jobs > slots) / slots as f64);
    LAUNCH_SECONDS + (traffic + evicted + spilled) / target.bandwidth + working
}
