//! Moves a block's points between the image and shared memory, in loops that keep the kernel short.

use faltung_core::Pair;
use faltung_ptx::{Float, Global, Parameter, Ptr, Shared, Space, Val};

use super::network::spread_at_run_time;
use super::rounds::{Finding, Kind, Round, key, report};
use super::{Job, Kernel};
use crate::kernels::AxisArgs;
use crate::kernels::arguments::{Plane, source_up_to_end};
use crate::kernels::divisor::divide;
use crate::kernels::element::store_raw;
use crate::kernels::missing::renormalized;

/// The high word of a quiet NaN of either type, whose low 22 bits are free to carry a count.
const NAN_KEY: u32 = 0x7FC0_0000;
const NAN_KEY_F64: u32 = 0x7FF8_0000;

/// Some of a thread's points, all in one column.
struct Batch<'k> {
    column: Val<'k, i32>,
    /// For each point, its place in shared memory and its entry in each tile's list of rows.
    points: Vec<(Ptr<'k, Shared>, [Val<'k, i32>; 2])>,
}

/// A column of a plane, whose rows are addressed with one multiplication.
#[derive(Clone, Copy)]
struct Column<'k>(Ptr<'k, Global>, Val<'k, i32>);

impl<'k> Column<'k> {
    fn new(plane: Plane<'k>, pixel: Val<'k, i32>, channel: Val<'k, i32>) -> Self {
        Self(plane.origin + plane.across(pixel, channel), plane.pitch().convert())
    }

    fn at(self, row: Val<'k, i32>) -> Ptr<'k, Global> {
        self.0 + row.widening_mul(self.1)
    }
}

impl<'k> Kernel<'k> {
    /// The source of a tile's `nth` sample along an axis.
    fn tile_source(
        self,
        axis: Parameter<'k, AxisArgs>,
        origin: Val<'k, i32>,
        nth: Val<'k, i32>,
    ) -> Val<'k, i32> {
        let position = self.position(axis, origin, nth) - axis.get(|a| &a.before);
        source_up_to_end(axis, position)
    }

    /// The bits of a position's x and y that the threads of a block cover at once.
    fn covered_bits(self) -> Pair<usize> {
        let (threads, x) = (self.k.threads().ilog2() as usize, self.spec.network.bits.x);
        Pair { y: threads.saturating_sub(x), x: threads.min(x) }
    }

    /// Lists `entry(tile, row)` for the block's rows, with the rows of each thread side by side. The whole block
    /// calls this, once no thread needs the last list, and then waits at a barrier.
    fn list_rows(self, entry: impl Fn(usize, Val<'k, i32>) -> Val<'k, i32>) {
        let (k, rows, covered) = (self.k, 1 << self.spec.network.bits.y, self.covered_bits().y);
        k.repeat(k.thread(), rows, k.threads() as i32, |row| {
            let (turn, first) = row.div_rem(1 << covered);
            (self.row_list() + first.mul_add(rows >> covered, turn) * 8)
                .store_vector(&[0, 1].map(|tile| entry(tile, row)));
        });
    }

    fn for_batches(self, most_points: usize, body: impl FnOnce(Vec<Batch<'k>>)) {
        let (k, network, covered) = (self.k, self.spec.network, self.covered_bits());
        let weight = |bit| network.shared_weight(bit);
        let (first_row_bit, all) = (network.bits.x + covered.y, network.bits.x + network.bits.y);
        let batch_end = all.min(first_row_bit + most_points.ilog2() as usize);
        let thread_bits: Vec<_> = (0..covered.x + covered.y).collect();
        let unrolled_end = network
            .bits
            .x
            .min(covered.x + most_points.ilog2() as usize - (batch_end - first_row_bit));
        let turn_bits: Vec<_> = (unrolled_end..network.bits.x).chain(batch_end..all).collect();

        k.repeat(0, 1 << turn_bits.len(), 1, |turn| {
            let both = |weight: &dyn Fn(usize) -> usize| {
                spread_at_run_time(k.thread(), &thread_bits, weight)
                    + spread_at_run_time(turn, &turn_bits, weight)
            };
            let listed = |bit: usize| match network.place(bit).y {
                row if row < 1 << covered.y => (8 * row) << (network.bits.y - covered.y),
                row => (8 * row) >> covered.y,
            };
            let (slots, list) =
                (k.shared_memory() + both(&weight), self.row_list() + both(&listed));
            let len = 1_usize << (batch_end - first_row_bit);
            let rows: Vec<Val<i32>> = (0..len)
                .step_by(2)
                .flat_map(|i| list.offset(8 * i).load_vector(2 * len.min(2)))
                .collect();
            let column = both(&|bit| network.place(bit).x);
            let batch = |nth: usize| {
                let slot = |i: usize| {
                    let position = i << first_row_bit | nth << covered.x;
                    slots.offset((0..all).filter(|bit| position >> bit & 1 == 1).map(weight).sum())
                };
                let points =
                    rows.chunks(2).enumerate().map(|(i, rows)| (slot(i), [rows[0], rows[1]]));
                Batch { column: column + (nth << covered.x) as i32, points: points.collect() }
            };
            body((0..1 << (unrolled_end - covered.x)).map(batch).collect());
        });
    }

    /// Fills shared memory with the job's rows from `first_row` on, as `round` reads them, and reports on them. It
    /// takes the kernel's turn only once it knows where they are.
    pub(super) fn load_pixels<T: Float>(
        self,
        job: Job<'k>,
        first_row: Val<'k, i32>,
        round: Round<'k, T>,
        findings: Ptr<'k, impl Space>,
    ) {
        let (k, context, zero) = (self.k, self.context, T::default());
        self.list_rows(|tile, row| {
            self.tile_source(context.y, job.origins[tile].y, first_row + row)
        });
        k.barrier();

        let (peak, sum, least, dropped) = (k.var(zero), k.var(zero), k.var(zero), k.var(0_u32));
        let inputs = job.planes.map(|plane| context.on_plane(plane).plane_of(|a| &a.input));
        let (gain, largest) = (round.gain(1), round.largest_kept());
        // One wait for memory is quicker than two, where there are registers for it.
        let network = self.spec.network;
        let together = network.points_a_thread >> usize::from(network.fills_registers());
        self.for_batches(together, |batches| {
            let read = |pixel: Val<'k, i32>, column: Column<'k>, row: Val<'k, i32>| {
                if !self.spec.constant {
                    return self.spec.types.load::<T>(column.at(row));
                }
                // Loads under conditions would wait for each other.
                let value = self.spec.types.load::<T>(column.at(row.max(0)));
                (row | pixel).ge(0).select(value, context.args.field(|a| &a.cval).read_as::<T>())
            };
            let mut values = Vec::new();
            for (nth, batch) in batches.into_iter().enumerate() {
                let pixels =
                    job.origins.map(|origin| self.tile_source(context.x, origin.x, batch.column));
                let columns = [0, 1].map(|tile| {
                    let pixel = if self.spec.constant { pixels[tile].max(0) } else { pixels[tile] };
                    Column::new(inputs[tile], pixel, job.channels[tile])
                });
                if nth == 0 {
                    k.take_turn();
                }
                let point = |(slot, rows): (_, [_; 2])| {
                    (slot, [0, 1].map(|tile| read(pixels[tile], columns[tile], rows[tile])))
                };
                values.extend(batch.points.into_iter().map(point));
            }
            let write = |change: &dyn Fn(Val<'k, T>) -> Val<'k, T>| {
                values.iter().for_each(|(slot, parts): &(Ptr<Shared>, _)| {
                    slot.store_vector(&parts.map(change))
                });
            };
            let plain = |value: Val<'k, T>| {
                least.set(least.get().min(value));
                value * gain
            };
            if self.spec.sampled.is_none() {
                return write(&plain);
            }
            let within_limit = |value: Val<'k, T>| {
                let kept = value.abs().le(largest);
                let value = kept.select(value, zero);
                dropped.set(kept.select(dropped.get(), 1));
                peak.set(peak.get().max(value.abs()));
                sum.increase(value.abs());
                plain(value)
            };
            let mask = |value: Val<'k, T>| {
                let infinite = value.abs().eq(T::nearest(f64::INFINITY));
                dropped.set(infinite.select(1, dropped.get()));
                let sign = infinite.select(value.lt(zero).select(-gain, gain), zero);
                round.is(Kind::Count).select(value.abs().le(largest).select(zero, gain), sign)
            };
            k.either(round.on_values(), || write(&within_limit), || write(&mask));
        });

        let mean = sum.get() * T::nearest(0.5 / self.spec.network.points_a_thread as f64);
        let words = [
            (Finding::Negative, least.get().lt(zero).select(1, 0)),
            (Finding::Dropped, dropped.get()),
            (Finding::InputPeak, key(peak.get())),
            (Finding::InputMean, key(mean)),
        ];
        let end = if self.spec.sampled.is_some() { words.len() } else { 1 };
        report(k, findings, &words[usize::from(!self.spec.watches_signs)..end]);
    }

    /// The output that a tile's `nth` position along an axis gives, or -1.
    fn output_at(
        self,
        job: Job<'k>,
        tile: usize,
        vertical: bool,
        nth: Val<'k, i32>,
    ) -> Val<'k, i32> {
        let (axis, origin) = if vertical {
            (self.context.y, job.origins[tile].y)
        } else {
            (self.context.x, job.origins[tile].x)
        };
        let i = usize::from(!vertical);
        let (output, between) =
            divide(self.position(axis, origin, nth), self.args.field(|a| &a.strides[i]));
        let advance = self.args.get(|a| &a.advance[i]);
        let valid = nth.lt(advance) & between.eq(0) & output.lt(axis.get(|a| &a.outputs));
        if tile == 0 { valid } else { valid & job.paired }.select(output, -1)
    }

    /// Lists the rows for [`store_pixels`](Self::store_pixels).
    pub(super) fn list_output_rows(self, job: Job<'k>, first_row: Val<'k, i32>) {
        self.list_rows(|tile, row| self.output_at(job, tile, true, first_row + row));
    }

    /// Applies the points in shared memory to the output, as `round` says. `again` tells, if that is known,
    /// whether another round will need this one's result.
    pub(super) fn store_pixels<T: Float>(
        self,
        job: Job<'k>,
        round: Round<'k, T>,
        findings: Ptr<'k, impl Space>,
        again: Option<Val<'k, bool>>,
    ) {
        let (k, spec, context) = (self.k, self.spec, self.context);
        let factor =
            round.on_values().select(self.real::<T>(|a| &a.magnitude), self.real(|a| &a.taps))
                * round.gain(-1);
        let negative: Val<u32> = match spec.watches_signs {
            true => findings.offset(4 * Finding::Negative as usize).load(),
            false => k.constant(0),
        };
        let floor = (round.on_values() & negative.eq(0))
            .select(self.real(|a| &a.floor), T::nearest(f64::NEG_INFINITY));
        let apart = spec.sampled.is_some() && !spec.keeps_in_output();
        let planes = job.planes.map(|plane| context.on_plane(plane)).map(|context| {
            [
                context.plane_of(|a| &a.output),
                context.plane_of(|a| if apart || spec.renormalizes { &a.kept } else { &a.output }),
            ]
        });

        let store = |merging: bool| {
            self.for_batches(8, |batches| {
                for batch in batches {
                    let values: Vec<Vec<Val<T>>> =
                        batch.points.iter().map(|(slot, _)| slot.load_vector(2)).collect();
                    for tile in 0..2 {
                        let pixel = self.output_at(job, tile, false, batch.column);
                        k.when(pixel.ge(0), || {
                            let [output, kept] = planes[tile]
                                .map(|plane| Column::new(plane, pixel, job.channels[tile]));
                            let rows = batch.points.iter().map(|(_, rows)| rows[tile]);
                            let old = |row: Val<'k, i32>| {
                                let old = k.var(T::default());
                                k.when(row.ge(0), || old.set(kept.at(row).uncached().load()));
                                old.get()
                            };
                            let olds: Vec<_> =
                                rows.clone().map(|row| merging.then(|| old(row))).collect();
                            for ((row, parts), old) in rows.zip(&values).zip(olds) {
                                let new = (parts[tile] * factor).max(floor);
                                let new = if spec.exact { new.round() } else { new };
                                let result = match old {
                                    Some(old) if spec.renormalizes => {
                                        renormalized(context.args, old, new)
                                    }
                                    Some(old) => merged(round, old, new),
                                    None => new,
                                };
                                let element = spec.types.finish(context.args, result);
                                k.when(row.ge(0), || {
                                    store_raw(output.at(row), spec.types.output, &element);
                                });
                                if apart {
                                    let needed = again.map_or(row.ge(0), |again| again & row.ge(0));
                                    k.when(needed, || kept.at(row).store(result));
                                }
                            }
                        });
                    }
                }
            });
        };
        match spec.sampled {
            None => store(spec.renormalizes),
            Some(_) => k.either(round.is(Kind::First), || store(false), || store(true)),
        }
    }
}

/// A result after a round other than the first.
fn merged<'k, T: Float>(round: Round<'k, T>, old: Val<'k, T>, new: Val<'k, T>) -> Val<'k, T> {
    let (k, count) = (old.builder(), new.abs().convert::<u32>());
    let marked: Val<T> = match T::TYPE.size() {
        4 => Val::from_words(&[count | NAN_KEY]),
        _ => Val::from_words(&[count, k.constant(NAN_KEY_F64)]),
    };
    let agree = old.is_nan() & old.to_words()[0].eq(marked.to_words()[0]);
    let replace = round.is(Kind::Smaller) & (old - new).abs().le(round.slack);
    let masked = count.ne(0) & (round.is(Kind::Count) | round.is(Kind::Signs) & agree);
    let special = round.is(Kind::Count).select(marked, new * T::nearest(f64::INFINITY));
    replace.select(new, masked.select(special, old))
}
