//! The expected time of a transform kernel. The figures are fitted on an H100.

use faltung_core::DType;

use crate::Target;
use crate::kernels::Fft;
use crate::schedule::phases::Phased;
use crate::schedule::step::INSTRUCTION_RATE;
use crate::schedule::{Operand, Pass};

const LAUNCH_SECONDS: f64 = 3e-6;
/// What a task of a pass waits for others, and what deciding on further rounds takes.
const TASK_SECONDS: f64 = 1.3e-6;
const DECISION_SECONDS: f64 = 7.5e-6;

// The instructions for a point: to move it, to watch its size, to go through one stage of the transform,
// and to go through the table.
const MOVING: f64 = 44.0;
const SURVEYING: f64 = 29.0;
const STAGE: f64 = 22.0;
const TABLE: f64 = 110.0;
/// More for short rows and for few of them, divided by their length and by their number.
const SHORT: f64 = 490.0;
const FEW: f64 = 175.0;
/// For each byte from an element to the next of its channel, up to a sector.
const APART: f64 = 1.7;

/// The time of the image's own traffic, in copies.
const COPIES: f64 = 0.6;
/// Between passes, an image of so many bytes leaves the cache, and each channel then moves the others too.
const CACHE_BYTES: f64 = 5e7;
const EVICTED: f64 = 0.45;

/// `tasks` counts those of one pass, and `at_once` those that can be under way.
pub(super) fn seconds(
    target: &Target,
    pass: &Pass,
    spec: &Fft,
    tasks: usize,
    at_once: usize,
) -> f64 {
    let network = spec.network;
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
    let moving = MOVING
        + SURVEYING * sampled
        + SHORT / f64::from(1 << network.bits.x)
        + APART * (input_apart + kept * output_apart) * 4.0 / pass.sums.size() as f64;
    let transforming = STAGE * network.stage_count() as f64;
    let point = match spec.passes {
        false => moving + transforming,
        true => (moving + TABLE + FEW / f64::from(1 << network.bits.y) + 2.0 * transforming) / 3.0,
    } * if pass.sums == DType::F64 { 0.96 * target.f64_penalty } else { 1.0 };

    // Few threads on a multiprocessor cannot hide their stalls.
    let together = tasks.min(at_once).div_ceil(target.multiprocessors) as f64;
    let idle = 0.4 + 105.0 / network.threads() as f64;
    let turn = (together + idle) * network.points() as f64 * point / INSTRUCTION_RATE;
    let [read, written] = [pass.input, pass.output].map(|array| array.layout.bytes() as f64);
    let traffic = COPIES * (read + written) / target.bandwidth;
    if !spec.passes {
        let turns = tasks.div_ceil(target.multiprocessors) as f64 / together;
        return LAUNCH_SECONDS + traffic + turns * turn;
    }
    let others = |array: Operand, apart: f64| (apart / size(array) - 1.0).max(0.0);
    let again = (read * others(pass.input, input_apart)
        + 2.0 * written * others(pass.output, output_apart))
        * EVICTED
        * ((read + written) / CACHE_BYTES).min(1.0);
    let turns = 3.0 * (tasks as f64 / at_once as f64).max(1.0);
    let waiting = turns * TASK_SECONDS + sampled * DECISION_SECONDS;
    LAUNCH_SECONDS + traffic + again / target.bandwidth + turns * turn + waiting
}
