//! The rules of [`faltung_core::spectral`] on the device: what a round is, and what follows it.

use faltung_core::spectral::{
    HISS_ROUNDINGS, LEVEL_OVER_MEDIAN, MEDIAN_MARGIN, PEAK_ROUNDINGS, WORST_ROUNDINGS,
};
use faltung_ptx::{Builder, Float, Global, Ptr, Space, Type, Val};

use super::{Job, Kernel};
use crate::kernels::{Types, WARP};

/// What a round transforms, and what it does with the result.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// The finite values; it is the result.
    First,
    /// The values up to the limit; it replaces results that it is close to.
    Smaller,
    /// One for each value that is not finite. A result that reads any becomes a NaN that carries their number.
    Count,
    /// The signs of the infinities. A result whose count they make up, all agreeing, becomes infinite.
    Signs,
    Done,
}

/// A job's state from one round to the next. All zeros stand for the first round.
#[derive(Clone, Copy)]
pub(super) struct Round<'k, T> {
    pub kind: Val<'k, i32>,
    pub limit: Val<'k, T>,
    /// How far a result may lie from the last round's and still replace it.
    pub slack: Val<'k, T>,
    /// Whether the first round met values that are not finite.
    pub missing: Val<'k, i32>,
}

/// What a round finds out. Each is the largest of a word over all the threads of a job.
#[derive(Clone, Copy)]
pub(super) enum Finding {
    InputPeak,
    InputMean,
    Negative,
    /// Values were left out; in a count, some of them are infinite.
    Dropped,
    OutputPeak,
    OutputMean,
    /// The complement of the smallest magnitude.
    OutputLeast,
}

pub(super) const FINDINGS: usize = 7;
/// Where a job's current round lies, in bytes from its findings. No register is free to hold it.
pub(super) const ROUND: usize = 32;

/// A word that orders magnitudes: the high word of their bits.
pub(super) fn key<T: Float>(magnitude: Val<'_, T>) -> Val<'_, u32> {
    magnitude.to_words()[T::TYPE.size() / 4 - 1]
}

fn from_key<T: Float>(key: Val<'_, u32>) -> Val<'_, T> {
    Val::from_words(&[key.builder().constant(0), key][2 - T::TYPE.size() / 4..])
}

/// Merges one word from each thread of the block into the findings.
pub(super) fn report<'k>(
    k: &'k Builder,
    findings: Ptr<'k, impl Space>,
    words: &[(Finding, Val<'k, u32>)],
) {
    let largest: Vec<_> = words.iter().map(|&(finding, word)| (finding, word.warp_max())).collect();
    k.when((k.thread() & (WARP as i32 - 1)).eq(0), || {
        largest
            .into_iter()
            .for_each(|(finding, word)| findings.offset(4 * finding as usize).raise_to(word));
    });
}

impl<'k, T: Float> Round<'k, T> {
    pub fn first(k: &'k Builder) -> Self {
        let (zero, nothing) = (k.constant(0), k.constant(T::default()));
        Self { kind: zero, limit: nothing, slack: nothing, missing: zero }
    }

    /// Reads the 24 bytes that [`store`](Self::store) writes.
    pub fn load(from: Ptr<'k, impl Space>) -> Self {
        let [kind, missing] = [0, 4].map(|byte| from.offset(byte).load());
        let [limit, slack] = [8, 16].map(|byte| from.offset(byte).load());
        Self { kind, limit, slack, missing }
    }

    pub fn store(self, to: Ptr<'k, impl Space>) {
        to.store_vector(&[self.kind, self.missing]);
        to.offset(8).store(self.limit);
        to.offset(16).store(self.slack);
    }

    pub fn is(self, kind: Kind) -> Val<'k, bool> {
        self.kind.eq(kind as i32)
    }

    pub fn on_values(self) -> Val<'k, bool> {
        self.kind.le(Kind::Smaller as i32)
    }

    /// The largest magnitude that is read as itself.
    pub fn largest_kept(self) -> Val<'k, T> {
        let finite = if T::TYPE == Type::F32 { f32::MAX.into() } else { f64::MAX };
        self.is(Kind::Smaller).select(self.limit, T::nearest(finite))
    }

    /// The power of two that values are multiplied by, or with `sign` -1 its inverse. The sum of a whole tile of
    /// the largest values must not overflow, and once only small values are left they must not vanish.
    pub fn gain(self, sign: i32) -> Val<'k, T> {
        let small = self.is(Kind::Smaller) & self.limit.lt(T::nearest(1e-6));
        small.select(T::nearest(2_f64.powi(40 * sign)), T::nearest(2_f64.powi(-26 * sign)))
    }

    /// Takes the magnitudes of a thread's results, all of them.
    pub fn survey(self, values: &[Val<'k, T>]) -> [(Finding, Val<'k, u32>); 3] {
        let fold = |merge: fn(Val<'k, T>, Val<'k, T>) -> Val<'k, T>| {
            values[1..].iter().fold(values[0].abs(), |all, value| merge(all, value.abs()))
                * self.gain(-1)
        };
        [
            (Finding::OutputPeak, key(fold(Val::max))),
            (Finding::OutputMean, key(fold(|a, b| a + b) * T::nearest(1.0 / values.len() as f64))),
            (Finding::OutputLeast, key(fold(Val::min)) ^ u32::MAX),
        ]
    }
}

/// The magnitudes of three pixels that a thread has drawn: one from each tile's own plane and channel, and one from any.
pub(super) type Samples<'k, T> = [Val<'k, T>; 3];

impl<'k> Kernel<'k> {
    /// The spectrum that a round multiplies by.
    pub(super) fn spectrum<T: Float>(self, round: Round<'k, T>) -> Ptr<'k, Global> {
        let [weights, pattern, signs] = [0, 1, 2].map(|i| self.args.get(|a| &a.spectra[i]));
        self.constants()
            + round.on_values().select(weights, round.is(Kind::Count).select(pattern, signs))
    }

    pub(super) fn sample<T: Float>(self, job: Job<'k>) -> Samples<'k, T> {
        let input = self.spec.sampled.expect("only a kernel with rounds draws samples");
        let types = Types { input, ..self.spec.types };
        let [planes, rows, columns] = [0, 1, 2].map(|i| self.args.get(|a| &a.sampled[i]));
        // Multiples of irrational fractions cover a range evenly and match no pattern in an image.
        let draw = |fraction: u32, len| {
            ((self.k.thread().reinterpret::<u32>() + 1) * fraction).mul_high(len).reinterpret()
        };
        let (row, pixel) = (draw(0xC13F_A9A9, rows), draw(0x91E1_0DA5, columns));
        let channels = self.context.args.get(|a| &a.channels).reinterpret();
        let anywhere = (draw(0x9E37_79B9, planes), draw(0x6A09_E667, channels));
        let own = |tile: usize| (job.planes[tile], job.channels[tile]);
        [own(0), own(1), anywhere].map(|(plane, channel)| {
            let image = self.context.on_plane(plane).plane_of(|a| &a.original);
            types.load::<T>(image.row(row) + image.across(pixel, channel)).abs()
                * self.real(|a| &a.earlier_gain)
        })
    }

    /// The round after this one. The whole block calls this, with the same findings.
    pub(super) fn next_round<T: Float>(
        self,
        round: Round<'k, T>,
        findings: &[Val<'k, u32>],
        samples: Samples<'k, T>,
    ) -> Round<'k, T> {
        let found = |finding: Finding| from_key::<T>(findings[finding as usize]);
        let (rounding, tiniest) = if T::TYPE == Type::F32 {
            (f64::from(f32::EPSILON) / 2.0, 2_f64.powi(-136))
        } else {
            (f64::EPSILON / 2.0, 1e-319)
        };
        let error = |peak, mean| {
            let hiss = found(peak).sqrt()
                * found(mean).min(found(peak)).sqrt()
                * T::nearest(HISS_ROUNDINGS * rounding);
            found(peak).mul_add(T::nearest(PEAK_ROUNDINGS * rounding), hiss)
        };
        let leaked = error(Finding::InputPeak, Finding::InputMean) * self.real(|a| &a.leak);
        let underflow = round.gain(-1) * T::nearest(tiniest);
        let worst = found(Finding::InputPeak) * T::nearest(WORST_ROUNDINGS * rounding);
        let noise =
            error(Finding::OutputPeak, Finding::OutputMean).max(leaked).min(worst) + underflow;
        let limit = noise * self.real(|a| &a.limit_per_noise);

        let least = from_key::<T>(findings[Finding::OutputLeast as usize] ^ u32::MAX);
        let enough = self.k.var(
            !round.on_values() | findings[Finding::InputPeak as usize].eq(0) | limit.le(least),
        );
        self.k.when(!enough.get(), || enough.set(self.level_reaches(limit, samples)));

        let dropped = findings[Finding::Dropped as usize].ne(0);
        let missing = (round.is(Kind::First) & dropped).select(1, round.missing);
        let after_values = missing.ne(0).select(Kind::Count as i32, Kind::Done as i32);
        let after_masks =
            (round.is(Kind::Count) & dropped).select(Kind::Signs as i32, Kind::Done as i32);
        let kind = enough
            .get()
            .select(round.on_values().select(after_values, after_masks), Kind::Smaller as i32);
        let slack = limit.mul_add(T::nearest(WORST_ROUNDINGS * rounding), noise);
        Round { kind, limit, slack: slack * self.real(|a| &a.magnitude), missing }
    }

    /// Whether the samples show that the image's ordinary level is at least `limit`.
    fn level_reaches<T: Float>(self, limit: Val<'k, T>, samples: Samples<'k, T>) -> Val<'k, bool> {
        let k = self.k;
        let finite = |sample: Val<'k, T>| sample.lt(T::nearest(f64::INFINITY));
        let [first, second, any] = samples.map(|sample| {
            let counted = finite(sample) & sample.ne(T::default());
            let lead = k.count(counted & (sample * T::nearest(LEVEL_OVER_MEDIAN)).ge(limit)) * 2;
            let count = k.count(counted);
            (lead - count).ge(1)
                & ((lead - count) * (lead - count)).ge(count * MEDIAN_MARGIN as i32)
        });
        if !self.spec.constant {
            return first & second & any;
        }
        // The level is at most the image's largest value, and the round's peak may have been the constant.
        let cval = self.context.args.field(|a| &a.cval).read_as::<T>().abs();
        first
            & second
            & any
            & (!(finite(cval) & limit.le(cval))
                | k.count(finite(samples[0]) & limit.le(samples[0])).ge(1))
    }
}
