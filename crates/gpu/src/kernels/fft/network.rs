//! A transform of a block's points along one axis or both, in place.
//!
//! A point's *position* is its x in the low bits and its y above them. A stage holds some of those bits in each
//! thread's registers and transforms them; between stages, the points change hands through shared memory. The
//! forward transform works from the highest bit down and leaves each axis in bit-reversed order. The inverse
//! retraces its steps, so nothing is ever reordered.

use std::collections::HashMap;
use std::f64::consts::TAU;
use std::ops::{Add, Range};

use faltung_core::{DType, Pair};
use faltung_ptx::{Builder, Float, Ptr, Shared, Space, Val};

use super::butterflies::{Complex, transform};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Network {
    /// `F32` or `F64`.
    pub dtype: DType,
    /// The binary logarithm of each side.
    pub bits: Pair<usize>,
    pub transformed: Pair<bool>,
    pub points_a_thread: usize,
}

/// Bits of one axis that are transformed together.
struct Group {
    bits: Range<usize>,
    /// The bits of the axis that later stages transform.
    below: Range<usize>,
    /// Where its twiddle factors start in the table.
    first_twiddle: usize,
}

struct Stage {
    /// The position bit behind each bit of a register's index.
    held: Vec<usize>,
    groups: Vec<Group>,
}

/// What a position bit adds to an address or an index.
pub(super) type Weight<'a> = &'a dyn Fn(usize) -> usize;

fn spread(index: usize, bits: &[usize], weight: Weight) -> usize {
    bits.iter().enumerate().filter(|(i, _)| index >> i & 1 == 1).map(|(_, &bit)| weight(bit)).sum()
}

/// [`spread`] of a run-time index. Neighbouring bits whose weights double are moved together.
pub(super) fn spread_at_run_time<'k>(
    index: Val<'k, i32>,
    bits: &[usize],
    weight: Weight,
) -> Val<'k, i32> {
    let (mut sum, mut first) = (index.builder().constant(0), 0);
    for run in bits.chunk_by(|&a, &b| weight(b) == 2 * weight(a)) {
        if weight(run[0]) > 0 {
            sum = ((index >> first) & ((1 << run.len()) - 1)).mul_add(weight(run[0]) as i32, sum);
        }
        first += run.len();
    }
    sum
}

impl Network {
    pub(crate) const fn point_bytes(&self) -> usize {
        2 * self.dtype.size()
    }

    /// Whether a thread holds all the points that it can: half of its registers. That takes the fewest stages,
    /// whereas more threads with fewer points are sooner through a small image.
    pub(crate) const fn fills_registers(&self) -> bool {
        self.points_a_thread * self.point_bytes() >= 256
    }

    pub(crate) const fn points(&self) -> usize {
        1 << (self.bits.x + self.bits.y)
    }

    pub(crate) const fn threads(&self) -> usize {
        self.points() / self.points_a_thread
    }

    /// The bits of a thread's index within which shared memory accesses must not collide.
    const fn bank_bits(&self) -> usize {
        (128 / self.point_bytes()).ilog2() as usize
    }

    /// A position bit's share of the shared address. The padding gives any bits that differ modulo
    /// [`bank_bits`](Self::bank_bits) banks of their own.
    pub(super) fn shared_weight(&self, bit: usize) -> usize {
        (bit % self.bank_bits()..=bit)
            .step_by(self.bank_bits())
            .map(|bit| self.point_bytes() << bit)
            .sum()
    }

    pub(crate) fn shared_bytes(&self) -> usize {
        let last: usize = (0..self.bits.x + self.bits.y).map(|bit| self.shared_weight(bit)).sum();
        (last + self.point_bytes()).next_multiple_of(16)
    }

    /// What a position bit is worth in its axis, x or y, before the transform.
    pub(super) const fn place(&self, bit: usize) -> Pair<usize> {
        if bit < self.bits.x {
            Pair { y: 0, x: 1 << bit }
        } else {
            Pair { y: 1 << (bit - self.bits.x), x: 0 }
        }
    }

    /// The same after the forward transform; zero along an axis that is not transformed.
    pub(super) fn frequency(&self, bit: usize) -> Pair<usize> {
        let reversed = |place: usize, bits: usize, transformed| {
            if transformed && place > 0 { (1 << bits) / 2 / place } else { 0 }
        };
        let Pair { y, x } = self.place(bit);
        Pair {
            y: reversed(y, self.bits.y, self.transformed.y),
            x: reversed(x, self.bits.x, self.transformed.x),
        }
    }

    pub(crate) const fn transformed_bits(&self) -> Range<usize> {
        let start = if self.transformed.x { 0 } else { self.bits.x };
        start..self.bits.x + if self.transformed.y { self.bits.y } else { 0 }
    }

    pub(crate) fn stage_count(&self) -> usize {
        self.transformed_bits().len().div_ceil(self.points_a_thread.ilog2() as usize)
    }

    fn stages(&self) -> Vec<Stage> {
        let (all, held) = (self.bits.x + self.bits.y, self.points_a_thread.ilog2() as usize);
        let Range { start, mut end } = self.transformed_bits();
        let mut twiddles = 0;
        let stage = |stages_left: usize| {
            let taken = end - (end - start) / stages_left..end;
            end = taken.start;
            let fillers = (0..all).rev().filter(|bit| !taken.contains(bit));
            let held = taken.clone().chain(fillers).take(held).collect();
            let parts = [self.bits.x..all, 0..self.bits.x].map(|axis| {
                let bits = taken.start.max(axis.start)..taken.end.min(axis.end);
                let group = Group { below: axis.start..bits.start, bits, first_twiddle: twiddles };
                twiddles += group.twiddles();
                group
            });
            Stage {
                held,
                groups: parts.into_iter().filter(|group| !group.bits.is_empty()).collect(),
            }
        };
        (1..=self.stage_count()).rev().map(stage).collect()
    }

    pub(crate) fn twiddle_bytes(&self) -> usize {
        let groups = self.stages().into_iter().flat_map(|stage| stage.groups);
        groups.map(|group| group.twiddles() * self.point_bytes()).sum()
    }

    /// The table of twiddle factors, as real and imaginary parts.
    pub(crate) fn twiddles(&self) -> Vec<f64> {
        let groups = self.stages().into_iter().flat_map(|stage| stage.groups);
        let angles = groups.flat_map(|group| {
            let (len, rest) = (group.twiddles(), 1 << group.below.len());
            (0..len).map(move |i| -TAU * (i / rest * (i % rest)) as f64 / len as f64)
        });
        angles.flat_map(|angle| [angle.cos(), angle.sin()]).collect()
    }

    /// The position bits behind a thread's index. The lowest get banks of their own; then come those that make
    /// accesses to global memory contiguous: untransformed bits if `across`, else the lowest frequencies.
    fn thread_bits(&self, stage: &Stage, across: bool) -> Vec<usize> {
        let transformed = self.transformed_bits();
        let others = (0..self.bits.x + self.bits.y).filter(|bit| !transformed.contains(bit));
        let mut bits: Vec<usize> = match across {
            true => others.chain(transformed.clone().rev()).collect(),
            false => transformed.clone().rev().chain(others).collect(),
        };
        bits.retain(|bit| !stage.held.contains(bit));
        for placed in 0..self.bank_bits() {
            let new_bank = |bit: &usize| {
                bits[..placed]
                    .iter()
                    .all(|other| other % self.bank_bits() != bit % self.bank_bits())
            };
            if let Some(found) = bits[placed..].iter().position(new_bank) {
                bits[placed..=placed + found].rotate_right(1);
            }
        }
        bits
    }
}

impl Group {
    fn twiddles(&self) -> usize {
        if self.bits.is_empty() || self.below.is_empty() {
            0
        } else {
            1 << (self.bits.len() + self.below.len())
        }
    }
}

/// Which end of the transform a thread's points are at.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Places,
    Frequencies,
}

/// A network in a kernel.
pub(super) struct Transform<'k, S> {
    k: &'k Builder,
    network: Network,
    stages: Vec<Stage>,
    thread: Val<'k, i32>,
    twiddles: Ptr<'k, S>,
    /// Where this holds, a warp reaches across lines before it reaches along them.
    across: Option<Val<'k, bool>>,
}

pub(super) type Points<'k, T> = Vec<Complex<'k, T>>;

impl<'k, S: Space> Transform<'k, S>
where
    Ptr<'k, S>: Add<Val<'k, i32>, Output = Ptr<'k, S>>,
{
    /// The points take the start of shared memory.
    pub fn new(
        thread: Val<'k, i32>,
        network: Network,
        twiddles: Ptr<'k, S>,
        across: Option<Val<'k, bool>>,
    ) -> Self {
        Self { k: thread.builder(), thread, network, stages: network.stages(), twiddles, across }
    }

    fn stage(&self, side: Side) -> &Stage {
        match side {
            Side::Places => &self.stages[0],
            Side::Frequencies => &self.stages[self.stages.len() - 1],
        }
    }

    fn share_in(&self, stage: &Stage, weight: Weight) -> Val<'k, i32> {
        let share = |across| {
            spread_at_run_time(self.thread, &self.network.thread_bits(stage, across), weight)
        };
        self.across.map_or_else(|| share(false), |across| across.select(share(true), share(false)))
    }

    /// An address or index of each of the thread's points, as the thread's own share and each register's.
    pub fn locate(&self, side: Side, weight: Weight) -> (Val<'k, i32>, Vec<usize>) {
        self.locate_in(self.stage(side), weight)
    }

    fn locate_in(&self, stage: &Stage, weight: Weight) -> (Val<'k, i32>, Vec<usize>) {
        let registers =
            (0..self.network.points_a_thread).map(|register| spread(register, &stage.held, weight));
        (self.share_in(stage, weight), registers.collect())
    }

    fn slots(&self, stage: &Stage) -> impl Iterator<Item = Ptr<'k, Shared>> + use<'k, S> {
        let (own, offsets) = self.locate_in(stage, &|bit| self.network.shared_weight(bit));
        let own = self.k.shared_memory() + own;
        offsets.into_iter().map(move |offset| own.offset(offset))
    }

    fn read_in<T: Float>(&self, stage: &Stage) -> Points<'k, T> {
        self.k.barrier();
        self.slots(stage).map(|slot| Complex::from_parts(&slot.load_vector(2))).collect()
    }

    /// A thread writes only the slots that it has just read, so no barrier is needed first.
    fn write_in<T: Float>(&self, stage: &Stage, points: &[Complex<'k, T>]) {
        self.slots(stage).zip(points).for_each(|(slot, point)| slot.store_vector(&point.parts()));
    }

    /// Waits for the block to fill shared memory, and takes the thread's points from it.
    pub fn read<T: Float>(&self) -> Points<'k, T> {
        self.read_in(self.stage(Side::Places))
    }

    /// Leaves the result of [`inverse`](Self::inverse) in shared memory.
    pub fn write<T: Float>(&self, points: &[Complex<'k, T>]) {
        self.write_in(self.stage(Side::Places), points);
    }

    pub fn forward<T: Float>(&self, points: Points<'k, T>) -> Points<'k, T> {
        self.run(self.stages.iter(), points, -1.0)
    }

    /// Undoes [`forward`](Self::forward), but for a factor of the transformed lengths.
    pub fn inverse<T: Float>(&self, points: Points<'k, T>) -> Points<'k, T> {
        self.run(self.stages.iter().rev(), points, 1.0)
    }

    fn run<'s, T: Float>(
        &self,
        stages: impl Iterator<Item = &'s Stage>,
        mut points: Points<'k, T>,
        sign: f64,
    ) -> Points<'k, T> {
        let mut previous = None;
        for stage in stages {
            if let Some(previous) = previous.replace(stage) {
                self.write_in(previous, &points);
                points = self.read_in(stage);
            }
            stage.groups.iter().for_each(|group| self.apply(stage, group, &mut points, sign));
        }
        points
    }

    fn apply<T: Float>(
        &self,
        stage: &Stage,
        group: &Group,
        points: &mut [Complex<'k, T>],
        sign: f64,
    ) {
        let (len, bytes) = (1_usize << group.bits.len(), self.network.point_bytes());
        let shift = stage
            .held
            .iter()
            .position(|&bit| bit == group.bits.start)
            .expect("a stage holds its groups");
        let rest = |bit: usize| {
            if group.below.contains(&bit) { bytes << (bit - group.below.start) } else { 0 }
        };
        let (own, offsets) = self.locate_in(stage, &rest);
        let table = (self.twiddles + own).offset(group.first_twiddle * bytes);
        let mut loaded = HashMap::new();

        for first in (0..points.len()).filter(|register| register >> shift & (len - 1) == 0) {
            let in_order = |n: usize| first + (n << shift);
            let reversed =
                |k: usize| in_order(k.reverse_bits() >> (usize::BITS as usize - group.bits.len()));
            let mut twiddled = |k: usize, point: Complex<'k, T>| {
                if k == 0 || group.below.is_empty() {
                    return point;
                }
                let offset = ((k * bytes) << group.below.len()) + offsets[first];
                let factor = *loaded
                    .entry(offset)
                    .or_insert_with(|| Complex::from_parts(&table.offset(offset).load_vector(2)));
                point.times(if sign < 0.0 { factor } else { factor.conjugate() })
            };
            if sign < 0.0 {
                let output =
                    transform(&(0..len).map(|n| points[in_order(n)]).collect::<Vec<_>>(), sign);
                output
                    .into_iter()
                    .enumerate()
                    .for_each(|(k, point)| points[reversed(k)] = twiddled(k, point));
            } else {
                let output = transform(
                    &(0..len).map(|k| twiddled(k, points[reversed(k)])).collect::<Vec<_>>(),
                    sign,
                );
                output.into_iter().enumerate().for_each(|(n, point)| points[in_order(n)] = point);
            }
        }
    }
}
