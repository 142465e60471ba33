//! A block does one job: it loads, transforms, multiplies, inverts and stores without leaving its multiprocessor.

use faltung_ptx::{Float, Val};

use super::butterflies::Complex;
use super::network::{Side, Transform};
use super::rounds::{FINDINGS, Finding, Kind, ROUND, Round, report};
use super::{Fft, Job, Kernel};

impl<'k> Kernel<'k> {
    pub(super) fn fused<T: Float>(self) {
        let (k, notes) = (self.k, self.notes());
        let job = self.job(self.context.plane, self.context.block_x);
        // With f64 no register is free: a zero that the compiler cannot see through has the job worked out anew.
        let job = || match self.spec.sampled {
            Some(_) if T::TYPE.size() == 8 => {
                let zero: Val<i32> = notes.offset(4 * FINDINGS).load();
                self.job(self.context.plane + zero, self.context.block_x + zero)
            }
            _ => job,
        };
        let clear = |words: usize| {
            k.when(k.thread().lt(words as i32), || (notes + k.thread() * 4).store(k.constant(0)));
        };
        clear(Fft::NOTES);
        if self.spec.sampled.is_none() {
            return self.round(job, || Round::<T>::first(k));
        }
        // Loading the samples first hides their wait, where there are registers for them.
        let early = (T::TYPE.size() == 4).then(|| self.sample::<T>(job()));
        let round = || Round::<T>::load(notes.offset(ROUND));
        k.do_while(|| {
            k.barrier();
            self.round(job, round);
            let findings: Vec<Val<u32>> =
                (0..FINDINGS).map(|i| notes.offset(4 * i).load()).collect();
            let samples = early.unwrap_or_else(|| self.sample(job()));
            let next = self.next_round(round(), &findings, samples);
            let again = !next.is(Kind::Done);
            k.when(again, || {
                k.barrier();
                clear(FINDINGS);
                k.when(k.thread().eq(0), || next.store(notes.offset(ROUND)));
            });
            again
        });
    }

    fn round<T: Float>(self, job: impl Fn() -> Job<'k>, round: impl Fn() -> Round<'k, T>) {
        let (k, network, findings) = (self.k, self.spec.network, self.notes());
        self.load_pixels(job(), k.constant(0), round(), findings);

        let transform = Transform::new(k.thread(), network, self.constants(), None);
        let points = transform.read::<T>();
        self.list_output_rows(job(), k.constant(0));
        let points = transform.forward(points);
        // A spectrum is stored column by column.
        let column = if network.transformed.y { 1 << network.bits.y } else { 1 };
        let stored = |bit| {
            (network.frequency(bit).x * column + network.frequency(bit).y) * network.point_bytes()
        };
        let (own, offsets) = transform.locate(Side::Frequencies, &stored);
        let spectrum = self.spectrum(round()) + own;
        let product = points.into_iter().zip(offsets).enumerate().map(|(i, (point, offset))| {
            // This keeps the compiler from loading more factors ahead than it has registers for.
            if T::TYPE.size() == 8 && i % 4 == 0 {
                k.warp_barrier();
            }
            point.times(Complex::from_parts(&spectrum.offset(offset).uncached().load_vector(2)))
        });
        let points = transform.inverse(product.collect());

        transform.write(&points);
        if self.spec.sampled.is_some() {
            report(
                k,
                findings,
                &round().survey(&points.iter().flat_map(|point| point.parts()).collect::<Vec<_>>()),
            );
        }
        k.barrier();
        self.store_pixels(job(), round(), findings.offset(4 * Finding::Negative as usize).load());
    }
}
