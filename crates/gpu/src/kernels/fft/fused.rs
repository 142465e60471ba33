//! A block does one job: it loads, transforms, multiplies, inverts and stores without leaving its multiprocessor.

use std::ops::Add;

use faltung_ptx::{Float, Ptr, Space, Val};

use super::butterflies::Complex;
use super::network::{Side, Transform};
use super::rounds::{FINDINGS, Kind, ROUND, Round, report};
use super::{Fft, Job, Kernel};

impl<'k> Kernel<'k> {
    pub(super) fn fused<T: Float, S: Space>(self, twiddles: Ptr<'k, S>)
    where
        Ptr<'k, S>: Add<Val<'k, i32>, Output = Ptr<'k, S>>,
    {
        let (k, notes) = (self.k, self.notes());
        let job = self.job(self.context.block_x);
        let is_crowded = T::TYPE.size() == 8 && self.spec.network.fills_registers();
        // With f64 no register is free: a zero that the compiler cannot see through has the job worked out anew.
        let job = || match is_crowded {
            true => {
                let zero: Val<i32> = notes.offset(4 * FINDINGS).load();
                self.job(self.context.block_x + zero)
            }
            false => job,
        };
        let clear = |words: usize| {
            k.when(k.thread().lt(words as i32), || (notes + k.thread() * 4).store(k.constant(0)));
        };
        let transform = Transform::new(k.thread(), self.spec.network, twiddles, None);
        clear(Fft::NOTES);
        if self.spec.sampled.is_none() {
            if is_crowded {
                k.barrier();
            }
            self.round(&transform, job, || Round::<T>::first(k), || ());
            return self.store_pixels(job(), Round::<T>::first(k), notes, None);
        }
        let round = || Round::<T>::load(notes.offset(ROUND));
        k.do_while(|| {
            k.barrier();
            // Drawing the samples before the transform hides their wait, where there are registers for them.
            let early = self
                .round(&transform, job, round, || (!is_crowded).then(|| self.sample::<T>(job())));
            let next = || {
                let findings: Vec<Val<u32>> =
                    (0..FINDINGS).map(|i| notes.offset(4 * i).load()).collect();
                self.next_round(round(), &findings, early.unwrap_or_else(|| self.sample(job())))
            };
            // Knowing this early spares the last round a copy for the next. No register is free to hold more.
            let is_last = (!self.spec.keeps_in_output()).then(|| next().is(Kind::Done));
            self.store_pixels(job(), round(), notes, is_last.map(|is_last| !is_last));
            let next = next();
            let again = !next.is(Kind::Done);
            k.when(again, || {
                k.barrier();
                clear(FINDINGS);
                k.when(k.thread().eq(0), || next.store(notes.offset(ROUND)));
            });
            again
        });
    }

    /// Leaves the result in shared memory. `meanwhile` runs once the pixels are loaded.
    fn round<T: Float, S: Space, R>(
        self,
        transform: &Transform<'k, S>,
        job: impl Fn() -> Job<'k>,
        round: impl Fn() -> Round<'k, T>,
        meanwhile: impl FnOnce() -> R,
    ) -> R
    where
        Ptr<'k, S>: Add<Val<'k, i32>, Output = Ptr<'k, S>>,
    {
        let (k, network, findings) = (self.k, self.spec.network, self.notes());
        self.load_pixels(job(), k.constant(0), round(), findings);
        let made = meanwhile();

        let factors = || {
            // A spectrum is stored column by column.
            let column = if network.transformed.y { 1 << network.bits.y } else { 1 };
            let stored = |bit| {
                (network.frequency(bit).x * column + network.frequency(bit).y)
                    * network.point_bytes()
            };
            let (own, offsets) = transform.locate(Side::Frequencies, &stored);
            let spectrum = self.spectrum(round()) + own;
            offsets.into_iter().enumerate().map(move |(i, offset)| {
                // This keeps the compiler from loading more factors ahead than it has registers for.
                if T::TYPE.size() == 8 && network.fills_registers() && i % 4 == 0 {
                    k.warp_barrier();
                }
                Complex::from_parts(&spectrum.offset(offset).uncached().load_vector(2))
            })
        };
        let early: Option<Vec<_>> = (!network.fills_registers()).then(|| factors().collect());
        if self.spec.shares_twiddles() {
            k.wait_for_copies();
        }
        let points = transform.read::<T>();
        self.list_output_rows(job(), k.constant(0));
        let points = transform.forward(points).into_iter();
        let times = |(point, factor): (Complex<'k, T>, _)| point.times(factor);
        let points = transform.inverse(match early {
            Some(factors) => points.zip(factors).map(times).collect(),
            None => points.zip(factors()).map(times).collect(),
        });

        transform.write(&points);
        if self.spec.sampled.is_some() {
            report(
                k,
                findings,
                &round().survey(&points.iter().flat_map(|point| point.parts()).collect::<Vec<_>>()),
            );
        }
        k.barrier();
        made
    }
}
