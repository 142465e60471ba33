//! Judges the input's ordinary level from a fixed pseudo-random sample.

use faltung_core::spectral::{LEVEL_OVER_MEDIAN, median_is_above};
use faltung_core::{Shape, View};

use super::{MAX_CHANNELS, PerChannel};

/// The sizes of the samples. The first settles most images; the second is drawn only if it does not.
const SAMPLES: [usize; 2] = [64, 1024];
/// A sample gives up after this many draws for each value that it wants, as in an image of mostly zeros.
const PATIENCE: usize = 8;

/// What a sample proves about the finite, non-zero magnitudes.
#[derive(Debug, Clone, Copy)]
struct Bounds {
    median: f64,
    largest: f64,
}

/// The samples of one part of the array, as far as they have been drawn.
#[derive(Debug, Clone, Copy, Default)]
struct Samples([Option<Bounds>; SAMPLES.len()]);

impl Samples {
    /// Whether the part of `shape` that starts at `origin` has an ordinary level of at least `limit`.
    fn reach(
        &mut self,
        input: View,
        (origin, shape): ([usize; 2], Shape),
        limit: f64,
        seen: f64,
    ) -> bool {
        self.0.iter_mut().zip(SAMPLES).any(|(bounds, size)| {
            let bounds = bounds.get_or_insert_with(|| draw(input, origin, shape, size));
            (LEVEL_OVER_MEDIAN * bounds.median).min(bounds.largest.max(seen)) >= limit
        })
    }
}

fn draw(input: View, [plane, channel]: [usize; 2], shape: Shape, size: usize) -> Bounds {
    let (mut rng, complete) = (fastrand::Rng::with_seed(size as u64), shape.len() <= size);
    let index = |mut number: usize| {
        let [p, y, x, c] = shape.to_array().map(|side| {
            if side == 1 {
                0
            } else if complete {
                let digit = number % side;
                number /= side;
                digit
            } else {
                rng.u64(..side as u64) as usize
            }
        });
        [plane + p, y, x, channel + c]
    };
    let draws = (0..if complete { shape.len() } else { PATIENCE * size }).map(index);
    let magnitudes = draws.filter_map(|index| input.get(index)).map(f64::abs);
    let mut sample = [0.0; SAMPLES[1]];
    let slots = sample[..size].iter_mut().zip(magnitudes.filter(|m| m.is_finite() && *m > 0.0));
    let count = slots.map(|(slot, magnitude)| *slot = magnitude).count();
    let sample = &mut sample[..count];
    let proves =
        |above: &usize| if complete { 2 * above > count } else { median_is_above(*above, count) };
    Bounds {
        largest: sample.iter().copied().fold(0.0, f64::max),
        median: (count / 2..=count)
            .find(proves)
            .map_or(0.0, |above| *sample.select_nth_unstable_by(count - above, f64::total_cmp).1),
    }
}

/// One thread's samples. Every thread draws the same ones.
#[derive(Debug)]
pub(super) struct Ordinary<'a> {
    input: View<'a>,
    /// The planes that are filtered for each of the input's.
    parts: usize,
    whole: Samples,
    /// The samples of recent channels, with their plane and number.
    recent: PerChannel<([usize; 2], Samples)>,
}

impl<'a> Ordinary<'a> {
    pub fn new(input: View<'a>, planes: usize) -> Self {
        Self {
            input,
            parts: planes / input.layout().shape().planes,
            whole: Samples::default(),
            recent: Default::default(),
        }
    }

    /// Whether the ordinary level is at least `limit`, both in the whole array and in one channel of one plane,
    /// where a magnitude of `seen` is known to be.
    pub fn reaches(&mut self, [plane, channel]: [usize; 2], limit: f64, seen: f64) -> bool {
        let origin = [plane / self.parts, channel];
        let (shape, own) = (self.input.layout().shape(), &mut self.recent[channel % MAX_CHANNELS]);
        if own.0 != origin {
            *own = (origin, Samples::default());
        }
        let part = shape.planes(1).channels(1);
        own.1.reach(self.input, (origin, part), limit, seen)
            && (part == shape || self.whole.reach(self.input, ([0, 0], shape), limit, seen))
    }
}
