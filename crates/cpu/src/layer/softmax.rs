//! Both softmaxes, as a second pass over the sums.

use faltung_core::{Activation, Format, Real};
use fearless_simd::prelude::*;

use super::Setup;
use super::activation::exp;
use super::blocks::Queue;
use super::moves::{self, Repeat, Values, for_vectors, load_first, store_first};
use crate::level::vectorized;
use crate::pool;

/// The pixels of a job, where their channels lie in planes.
const PIXELS: usize = 256;

/// Takes the softmax of `sums` in place, and rounds it into `output` if that is of another type.
///
/// # Safety
/// Both have the problem's output shape, which is not empty, and `sums` is `f32`.
pub(super) unsafe fn apply(setup: &Setup, sums: Values, output: Values) {
    let (options, level) = (setup.problem.layer.options(), setup.level);
    let [batch, filters, rows, columns] = setup.problem.output_nchw();
    // A softmax has `members` that are `pitch` apart; `pitch` softmaxes lie side by side in each of the sets.
    let (sets, members, pitch) = match (options.activation, options.format) {
        (Activation::Softmax, _) => (batch, filters * rows * columns, 1),
        (_, Format::Nhwc) => (batch * rows * columns, filters, 1),
        (_, Format::Nchw) => (batch, filters, rows * columns),
    };
    let across = pitch.div_ceil(PIXELS);
    let queue = Queue::new(sets * across, setup.threads);
    pool::share(queue.seats(), &|seat| {
        queue.drain(seat, |job| {
            let first = job % across * PIXELS;
            let (at, width) = (job / across * members * pitch + first, PIXELS.min(pitch - first));
            let start = sums.at(at).as_f32();
            // SAFETY: these softmaxes lie within the tensors, and are this job's alone.
            unsafe {
                vectorized!(level, simd => match pitch {
                    1 => along(simd, start, members),
                    _ => side_by_side(simd, start, width, members, pitch),
                });
                if output.real != Real::F32 {
                    let loops = [Repeat::ONCE, Repeat::new(members, pitch, pitch)];
                    moves::copy(level, sums.at(at), output.at(at), width, loops);
                }
            }
        });
    });
}

/// Kahan's sum, whose error does not grow with the number of terms.
#[inline(always)]
fn add<S: Simd>([total, lost]: [S::f32s; 2], term: S::f32s) -> [S::f32s; 2] {
    let sum = total + (term - lost);
    [sum, (sum - total) - (term - lost)]
}

/// One softmax of consecutive values.
#[inline(always)]
unsafe fn along<S: Simd>(simd: S, start: *mut f32, len: usize) {
    let lane = S::f32s::from_fn(simd, |lane| lane as f32);
    let lowest = S::f32s::splat(simd, f32::NEG_INFINITY);
    let (mut peak, mut total) = (lowest, [S::f32s::splat(simd, 0.0); 2]);
    // SAFETY: the values are the caller's.
    unsafe {
        for_vectors!(S, at, count in len => {
            peak = peak.max(lane.simd_lt(count as f32).select(load_first(simd, start.add(at), count), lowest));
        });
        let peak = peak.reduce_max();
        for_vectors!(S, at, count in len => {
            let x = lane.simd_lt(count as f32).select(load_first(simd, start.add(at), count), lowest);
            let term = exp::<S>(x - peak);
            total = add::<S>(total, term);
            store_first::<S>(term, start.add(at), count);
        });
        let scale = total[0].reduce_sum().recip();
        for_vectors!(S, at, count in len => {
            store_first::<S>(load_first(simd, start.add(at), count) * scale, start.add(at), count);
        });
    }
}

/// A softmax in each of `width` columns.
#[inline(always)]
unsafe fn side_by_side<S: Simd>(
    simd: S,
    start: *mut f32,
    width: usize,
    members: usize,
    pitch: usize,
) {
    for_vectors!(S, at, count in width => {
        let places = (0..members).map(|member| start.wrapping_add(at + member * pitch));
        let mut peak = S::f32s::splat(simd, f32::NEG_INFINITY);
        let mut total = [S::f32s::splat(simd, 0.0); 2];
        // SAFETY: the values are the caller's.
        unsafe {
            for place in places.clone() {
                peak = peak.max(load_first(simd, place, count));
            }
            for place in places.clone() {
                let term = exp::<S>(load_first(simd, place, count) - peak);
                total = add::<S>(total, term);
                store_first::<S>(term, place, count);
            }
            let scale = total[0].recip();
            for place in places {
                store_first::<S>(load_first(simd, place, count) * scale, place, count);
            }
        }
    });
}
