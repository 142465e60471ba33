//! Tiles too large for a block go through the table in three passes: rows; columns with the product and their
//! inverse; rows again. The passes share the code of both transforms.

use std::collections::HashMap;

use faltung_ptx::{Float, Global, Ptr, Shared, Val, Var};

use super::Kernel;
use super::butterflies::Complex;
use super::network::{Points, Side, Transform};
use super::rounds::{Finding, report};
use super::tasks::{Note, Pass, Task};

/// Input whose mean magnitude is within this factor of its peak makes an output peak of about the same size.
const DENSE: u32 = 8;

impl<'k> Kernel<'k> {
    /// How many rows of a job's tile its outputs read, and how many rows give outputs.
    fn rows_in_use(self, task: Task<'k>) -> (Val<'k, i32>, Val<'k, i32>) {
        let (y, advance) = (self.context.y, self.args.get(|a| &a.advance[0]));
        let ([first, second], end) = (task.job().origins, y.get(|y| &y.end) + y.get(|y| &y.before));
        let mut read = (end - first.y.min(second.y)).max(0);
        if self.spec.dilated {
            let dilation = y.get(|y| &y.dilation);
            read = (read + dilation - 1).div_rem(dilation).0;
        }
        (read, advance.min(read - (self.k.constant(1 << self.spec.network.bits.x) - advance)))
    }

    pub(super) fn work<T: Float>(self, task: Task<'k>, twiddles: Ptr<'k, Shared>) {
        let (k, network) = (self.k, self.spec.network);
        let (bytes, row_bytes) = (network.point_bytes(), network.point_bytes() << network.bits.x);
        let first_line = || task.get(Note::FirstLine);
        // A zero that the compiler cannot see through keeps it from holding every address across the tasks.
        let transform = || {
            Transform::new(
                k.thread() + (first_line() >> 31),
                network,
                twiddles,
                Some(task.is(Pass::Columns)),
            )
        };
        let addresses = |side, line_bytes: usize, weight: &dyn Fn(usize) -> usize| {
            let (own, offsets) = transform().locate(side, weight);
            let slot = self.context.on_plane(task.get(Note::Slot)).plane_of(|a| &a.table).origin;
            let own = (slot + first_line().mul_add(line_bytes as i32, own)).uncached();
            offsets.into_iter().map(move |offset| own.offset(offset))
        };
        let rows = || {
            addresses(Side::Frequencies, row_bytes, &|bit| {
                network.frequency(bit).x * bytes + network.place(bit).y * row_bytes
            })
        };
        // Each point of a column, and whether it lies in the first `count` rows, rounded up to whole tasks.
        let columns = |count: Val<'k, i32>| {
            let (own, rows) = transform().locate(Side::Places, &|bit| network.place(bit).x);
            let left = ((count + ((1 << network.bits.y) - 1)) & -(1 << network.bits.y)) - own;
            let points = addresses(Side::Places, bytes, &|bit| {
                network.place(bit).x * row_bytes + network.place(bit).y * bytes
            });
            points.zip(rows).map(move |(point, row)| (point, left.ge(row as i32 + 1)))
        };

        let held: Vec<[Var<T>; 2]> =
            (0..network.points_a_thread).map(|_| [(); 2].map(|()| k.unset())).collect();
        let get = || {
            held.iter()
                .map(|parts| Complex::from_parts(&parts.map(Var::get)))
                .collect::<Points<T>>()
        };
        let set = |points: Points<'k, T>| {
            held.iter()
                .flatten()
                .zip(points.into_iter().flat_map(Complex::parts))
                .for_each(|(var, part)| var.set(part));
        };
        let load = |parts: &[Var<'k, T>; 2], from: Ptr<'k, Global>| {
            parts.iter().zip(from.load_vector(2)).for_each(|(var, part)| var.set(part));
        };

        let (rows_read, rows_given) = self.rows_in_use(task);
        k.when(!task.is(Pass::Rows), || k.take_turn());
        let rows_wanted = self.rows_to_invert(task, rows_given);
        let forward = || {
            let from_image = || {
                self.load_pixels(task.job(), first_line(), task.round::<T>(), task.record());
                set(transform().read());
            };
            let from_table = || {
                for (parts, (point, written)) in held.iter().zip(columns(rows_read)) {
                    parts.iter().for_each(|part| part.set(T::default()));
                    k.when(written, || load(parts, point));
                }
            };
            k.either(task.is(Pass::Rows), from_image, from_table);
            let points = transform().forward(get());
            // Otherwise the compiler would keep the old values for the rows, which it cannot see never use them.
            set(points.clone());
            let to_table =
                || rows().zip(&points).for_each(|(to, point)| to.store_vector(&point.parts()));
            k.either(task.is(Pass::Rows), to_table, || {
                set(self.multiplied(&transform(), task, &points))
            });
        };
        let inverse = || {
            let points = transform().inverse(get());
            let to_table = || {
                for ((to, wanted), point) in columns(rows_wanted).zip(&points) {
                    k.when(wanted, || to.store_vector(&point.parts()));
                }
            };
            k.either(task.is(Pass::Columns), to_table, || {
                self.to_image(&transform(), task, &points)
            });
        };
        k.when(
            task.is(Pass::Columns)
                | first_line().lt(task.is(Pass::Rows).select(rows_read, rows_wanted)),
            || {
                k.either(
                    task.is(Pass::InverseRows),
                    || held.iter().zip(rows()).for_each(|(parts, from)| load(parts, from)),
                    forward,
                );
                k.when(!task.is(Pass::Rows), inverse);
            },
        );
    }

    /// The rows that wrap around matter only for the size of their errors. Where the input is dense, its own peak
    /// tells that; between sparse peaks, looking saves a round.
    fn rows_to_invert(self, task: Task<'k>, rows_given: Val<'k, i32>) -> Val<'k, i32> {
        let (k, rows) = (self.k, self.k.var(rows_given));
        if self.spec.sampled.is_some() {
            k.when(!task.is(Pass::Rows), || {
                let finding = |finding: Finding| task.record().offset(4 * finding as usize);
                let [peak, mean]: [Val<u32>; 2] =
                    [Finding::InputPeak, Finding::InputMean].map(|word| finding(word).load());
                let octave = if self.spec.network.dtype.size() == 4 { 1 << 23 } else { 1 << 20 };
                let assume_the_worst = || {
                    k.when(
                        task.is(Pass::Columns) & (k.thread() | task.get(Note::FirstLine)).eq(0),
                        || {
                            [Finding::OutputPeak, Finding::OutputMean]
                                .into_iter()
                                .for_each(|word| finding(word).raise_to(peak));
                        },
                    );
                };
                k.either(peak.le(mean + DENSE.ilog2() * octave), assume_the_worst, || {
                    rows.set(1 << self.spec.network.bits.x)
                });
            });
        }
        rows.get()
    }

    fn to_image<T: Float>(
        self,
        transform: &Transform<'k, Shared>,
        task: Task<'k>,
        points: &[Complex<'k, T>],
    ) {
        transform.write(points);
        let round = task.round::<T>();
        if self.spec.sampled.is_some() {
            report(
                self.k,
                task.record(),
                &round.survey(&points.iter().flat_map(|point| point.parts()).collect::<Vec<_>>()),
            );
        }
        let job = task.job();
        self.list_output_rows(job, task.get(Note::FirstLine));
        self.k.barrier();
        self.store_pixels(job, round, task.record(), None);
    }

    /// Columns times the spectrum. Only its left half is stored, column by column and with the first row repeated
    /// at the end; the right half is the conjugate of the left, turned by half a turn.
    fn multiplied<T: Float>(
        self,
        transform: &Transform<'k, Shared>,
        task: Task<'k>,
        points: &[Complex<'k, T>],
    ) -> Points<'k, T> {
        let network = self.spec.network;
        let (side, bytes) = (1 << network.bits.x, network.point_bytes() as i32);
        let (own_line, lines) = transform.locate(Side::Frequencies, &|bit| network.place(bit).y);
        let (own_row, rows) = transform.locate(Side::Frequencies, &|bit| network.frequency(bit).x);
        let spectrum = self.spectrum(task.round::<T>()).uncached();
        let mut columns = HashMap::new();
        let factors = lines.into_iter().zip(rows).map(|(line, row)| {
            let (start, step, sign) = *columns.entry(line).or_insert_with(|| {
                let column = task.get(Note::FirstLine) + own_line + line as i32;
                let left = column.le(side / 2);
                let turned =
                    |index: Val<'k, i32>| left.select(index, self.k.constant(side) - index);
                let start = spectrum + turned(column).mul_add(side + 1, turned(own_row)) * bytes;
                (
                    start,
                    left.select(bytes, -bytes),
                    left.select(self.constant::<T>(1.0), self.constant(-1.0)),
                )
            });
            let factor =
                Complex::from_parts(&(start + step.widening_mul(row as i32)).load_vector(2));
            Complex { im: factor.im * sign, ..factor }
        });
        points.iter().zip(factors).map(|(point, factor)| point.times(factor)).collect()
    }
}
