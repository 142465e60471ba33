//! A block does one job: it loads, transforms, multiplies, inverts and stores without leaving its multiprocessor.

use faltung_ptx::{Float, Val};

use super::butterflies::Complex;
use super::network::{Side, Transform};
use super::rounds::{FINDINGS, Finding, Kind, Round, report};
use super::{Job, Kernel};

impl<'k> Kernel<'k> {
    pub(super) fn fused<T: Float>(self) {
        let k = self.k;
        let job = self.job(self.context.plane, self.context.block_x);
        let Some(samples) = self.sample::<T>(job) else {
            return self.round(job, Round::<T>::first(k));
        };

        let current = Round::<T>::first(k).assignable();
        k.do_while(|| {
            let round = current.get();
            self.round(job, round);
            let findings: Vec<Val<u32>> =
                (0..FINDINGS).map(|i| self.notes().offset(4 * i).load()).collect();
            let next = self.next_round(round, &findings, samples);
            current.set(next);
            let again = !next.is(Kind::Done);
            k.when(again, || k.barrier());
            again
        });
    }

    fn round<T: Float>(self, job: Job<'k>, round: Round<'k, T>) {
        let (k, network, findings) = (self.k, self.spec.network, self.notes());
        k.when(k.thread().lt(FINDINGS as i32), || (findings + k.thread() * 4).store(k.constant(0)));
        self.load_pixels(job, k.constant(0), round, findings);

        let transform = Transform::new(k.thread(), network, self.constants(), None);
        let points = transform.read::<T>();
        self.list_output_rows(job, k.constant(0));
        // A spectrum is stored column by column.
        let column = if network.transformed.y { 1 << network.bits.y } else { 1 };
        let stored = |bit| {
            (network.frequency(bit).x * column + network.frequency(bit).y) * network.point_bytes()
        };
        let (own, offsets) = transform.locate(Side::Frequencies, &stored);
        let spectrum = self.spectrum(round) + own;
        let factor =
            |offset| Complex::from_parts(&spectrum.offset(offset).uncached().load_vector(2));
        let product = transform
            .forward(points)
            .into_iter()
            .zip(offsets)
            .map(|(point, offset)| point.times(factor(offset)));
        let points = transform.inverse(product.collect());

        transform.write(&points);
        if self.spec.sampled.is_some() {
            report(
                k,
                findings,
                &round.survey(&points.iter().flat_map(|point| point.parts()).collect::<Vec<_>>()),
            );
        }
        k.barrier();
        self.store_pixels(job, round, findings.offset(4 * Finding::Negative as usize).load());
    }
}
