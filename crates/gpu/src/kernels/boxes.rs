//! Box sums at a cost that does not depend on the box's size.
//!
//! Along either axis, 16 neighbouring windows are a suffix of 15 *head* values, a *middle* that they share, and
//! a prefix of 15 *tail* values. The middle is put together from sums over groups of 16, which start where a
//! head ends: some whole groups, and the first `rest` values of one more. Nothing is ever subtracted.
//!
//! One kernel writes the sums over groups of rows to the table. The other takes 16 rows by `span` pixels a
//! block: it sums down into shared memory, and across within it.

use faltung_core::Pair;
use faltung_ptx::{Builder, Number, Parameter, Ptr, Shared, Val};

use super::arguments::{Context, Plane, source};
use super::element::store_raw;
use super::line::{Line, Sum};
use super::{AxisArgs, Types, WARP};

/// The windows that are summed together.
pub(crate) const GROUP: usize = 16;
const HEAD: usize = GROUP - 1;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct BoxSums {
    pub types: Types,
    pub channels: usize,
    pub threads: usize,
    /// The box's side, where it is too short to have a middle.
    pub short: Pair<Option<usize>>,
    /// Whether rows can be the constant border.
    pub constant_rows: bool,
}

/// The whole groups in the middle of an axis's windows, and the values left over.
fn middle_of(axis: Parameter<'_, AxisArgs>) -> (Val<'_, i32>, Val<'_, i32>) {
    (axis.get(|a| &a.taps) - HEAD as i32).div_rem(GROUP as i32)
}

/// How far after the head the tail starts.
fn tail(axis: Parameter<'_, AxisArgs>) -> Val<'_, i32> {
    axis.get(|a| &a.taps).max(HEAD as i32)
}

/// The sum of a group, and of its first `rest` values.
fn group_sums<'k, T: Number>(
    rest: Val<'k, i32>,
    value: impl Fn(usize) -> Val<'k, T>,
) -> [Val<'k, T>; 2] {
    let values: Vec<_> = (0..GROUP).map(value).collect();
    let k = rest.builder();
    let (mut whole, mut part) = (Sum::EMPTY, k.constant(T::default()));
    for (i, value) in values.into_iter().enumerate() {
        part = rest.eq(i as i32).select(whole.total(k), part);
        whole.add(value);
    }
    [whole.total(k), part]
}

/// 16 window sums. `value` counts through the head and on through the tail; `group_sum` takes twice the number
/// of groups after the head, plus one for a partial sum.
fn window_sums<'k, T: Number>(
    k: &'k Builder,
    axis: Parameter<'k, AxisArgs>,
    short: Option<usize>,
    value: impl Fn(usize) -> Val<'k, T>,
    group_sum: impl Fn(Val<'k, i32>) -> Val<'k, T>,
) -> Vec<Val<'k, T>> {
    let mut values: Vec<_> = (0..HEAD + short.unwrap_or(HEAD)).map(value).collect();
    if short.is_none() {
        let end = middle_of(axis).0 * 2;
        let middle = k.var(group_sum(end + 1));
        k.repeat(0, end, 2, |i| middle.increase(group_sum(i)));
        values.insert(HEAD, middle.get());
    }
    let mut line = Line::ones(short.unwrap_or(GROUP), 1, GROUP);
    values.into_iter().enumerate().for_each(|(i, value)| line.feed(i, value));
    line.finish(k)
}

impl BoxSums {
    pub(crate) const ROW_GROUP_THREADS: usize = 256;
    /// Shared memory starts with the source of each row that the block reads.
    pub(crate) const ROW_LIST_BYTES: usize = WARP * 4;

    /// The elements from one shared row to the next: neighbouring tasks on 16 rows then use all the banks.
    fn pitch<'k>(&self, columns: Val<'k, i32>) -> Val<'k, i32> {
        ((columns + 31) & !31) + self.channels.min(2) as i32
    }

    /// The shared memory of a block that takes `span` pixels under a box `width` wide.
    pub(crate) fn shared_bytes(&self, span: usize, width: usize) -> usize {
        let pixels = span + width.max(HEAD);
        let columns = (pixels * self.channels).next_multiple_of(32) + 2;
        let groups = 2 * (pixels / GROUP) * self.channels;
        Self::ROW_LIST_BYTES + GROUP * (columns + groups) * self.types.sums.size()
    }

    /// Resolves the rows at `position(0..32)` once for the whole block.
    fn list_rows<'k>(context: Context<'k>, position: impl Fn(Val<'k, i32>) -> Val<'k, i32>) {
        let (k, y) = (context.k, context.y);
        k.when(k.thread().lt(WARP as i32), || {
            let position = (position(k.thread()) - y.get(|y| &y.before)).min(y.get(|y| &y.end) - 1);
            (k.shared_memory() + k.thread() * 4).store(source(y, position));
        });
        k.barrier();
    }

    /// Reads one column of the rows that [`list_rows`](Self::list_rows) listed.
    fn column_reader<'k, T: Number>(
        &self,
        context: Context<'k>,
        input: Plane<'k>,
        across: Val<'k, i64>,
    ) -> impl Fn(usize) -> Val<'k, T> {
        let (k, types, constant_rows) = (context.k, self.types, self.constant_rows);
        let list = (0..Self::ROW_LIST_BYTES).step_by(16).map(|byte| k.shared_memory().offset(byte));
        let rows: Vec<Val<i32>> = list.flat_map(|vector| vector.load_vector(4)).collect();
        let (column, pitch) = (input.origin + across, input.pitch().convert::<i32>());
        move |i| {
            let load = |row: Val<'k, i32>| types.load::<T>(column + row.widening_mul(pitch));
            if !constant_rows {
                return types.damp(context.args, load(rows[i]));
            }
            // Loads under conditions would wait for each other.
            let cval = context.args.field(|a| &a.cval).read_as::<T>();
            types.damp(context.args, rows[i].ge(0).select(load(rows[i].max(0)), cval))
        }
    }

    /// Writes two rows of the table for a group of rows and `span` of the input's columns.
    pub(super) fn generate_row_groups<T: Number>(&self, k: &Builder) {
        let context = Context::new(k);
        let (input, table) = (context.plane_of(|a| &a.input), context.plane_of(|a| &a.table));
        Self::list_rows(context, |i| context.block_y * GROUP as i32 + HEAD as i32 + i);
        let span = context.args.get(|a| &a.span);
        let start = context.block_x * span;
        k.repeat(
            start + k.thread(),
            (start + span).min(input.row_len()),
            k.threads() as i32,
            |element| {
                let (pixel, channel) = element.div_rem(self.channels as i32);
                let value = self.column_reader::<T>(context, input, input.across(pixel, channel));
                let to = table.row(context.block_y * 2) + element * T::TYPE.size() as i32;
                let [whole, part] = group_sums(middle_of(context.y).1, value);
                to.store(whole);
                (to + table.pitch()).store(part);
            },
        );
    }

    pub(super) fn generate<T: Number>(&self, k: &Builder) {
        let context @ Context { x, y, .. } = Context::new(k);
        k.resident_blocks(4096 / T::TYPE.size() / self.threads);
        let size = T::TYPE.size() as i32;
        let first_row = context.block_y * GROUP as i32;
        Self::list_rows(context, |i| {
            first_row + i.lt(HEAD as i32).select(i, i - HEAD as i32 + tail(y))
        });

        let span = context.args.get(|a| &a.span);
        let first_pixel = context.block_x * span;
        let pixels = span.min(x.get(|x| &x.outputs) - first_pixel);
        let groups = (pixels + HEAD as i32).div_rem(GROUP as i32).0;
        let columns = (groups * GROUP as i32 + tail(x)) * self.channels as i32;
        let rows = Rows {
            start: k.shared_memory().offset(Self::ROW_LIST_BYTES),
            pitch: self.pitch(columns) * size,
        };

        k.repeat(k.thread(), columns, k.threads() as i32, |column| {
            let (pixel, channel) = column.div_rem(self.channels as i32);
            let sums =
                self.sum_down::<T>(context, first_pixel + pixel - x.get(|x| &x.before), channel);
            sums.into_iter()
                .enumerate()
                .for_each(|(row, sum)| rows.at(k.constant(row as i32), column * size).store(sum));
        });
        k.barrier();
        self.sum_across::<T>(context, rows, groups);
        k.barrier();

        let output = context.plane_of(|a| &a.output);
        let rows_left = y.get(|y| &y.outputs) - first_row;
        k.repeat(k.thread(), pixels * self.channels as i32, k.threads() as i32, |column| {
            let (pixel, channel) = column.div_rem(self.channels as i32);
            let mut to = output.row(first_row) + output.across(first_pixel + pixel, channel);
            for row in 0..GROUP as i32 {
                let element = self
                    .types
                    .finish(context.args, rows.at(k.constant(row), column * size).load::<T>());
                k.when(rows_left.ge(row + 1), || store_raw(to, self.types.output, &element));
                to = to + output.pitch();
            }
        });
    }

    fn sum_down<'k, T: Number>(
        &self,
        context: Context<'k>,
        position: Val<'k, i32>,
        channel: Val<'k, i32>,
    ) -> Vec<Val<'k, T>> {
        let (k, args) = (context.k, context.args);
        let (input, table) = (context.plane_of(|a| &a.input), context.plane_of(|a| &a.table));
        let source_pixel = source(context.x, position);
        let cval = self.types.damp(args, args.field(|a| &a.cval).read_as::<T>());
        let constant_sum = cval * context.y.get(|y| &y.taps).convert::<T>();
        let sums: Vec<_> = (0..GROUP).map(|_| k.var(constant_sum)).collect();
        k.when(source_pixel.ge(0), || {
            let value = self.column_reader(context, input, input.across(source_pixel, channel));
            let element = source_pixel.mul_add(self.channels as i32, channel);
            let groups = table.row(context.block_y * 2) + element * T::TYPE.size() as i32;
            let group_sum =
                |i: Val<'k, i32>| (groups + i.widening_mul(table.pitch().convert::<i32>())).load();
            let found = window_sums(k, context.y, self.short.y, value, group_sum);
            sums.iter().zip(found).for_each(|(sum, value)| sum.set(value));
        });
        sums.into_iter().map(|sum| sum.get()).collect()
    }

    /// Replaces the first `groups` groups of pixels in each row by their window sums.
    fn sum_across<'k, T: Number>(
        &self,
        context: Context<'k>,
        rows: Rows<'k>,
        groups: Val<'k, i32>,
    ) {
        let (k, size, channels) = (context.k, T::TYPE.size(), self.channels as i32);
        let (threads, tasks_a_group) = (k.threads() as i32, GROUP as i32 * channels);
        let (step, group_row) = (self.channels * size, tasks_a_group * size as i32);
        // A task is one channel of one group of pixels in one row.
        let locate = |task: Val<'k, i32>| {
            let (group, within) = task.div_rem(tasks_a_group);
            let (channel, row) = within.div_rem(GROUP as i32);
            let head = rows.at(row, group.mul_add(tasks_a_group, channel) * size as i32);
            let group_sums =
                rows.at(k.constant(GROUP as i32), group * (2 * group_row) + within * size as i32);
            (head, group_sums)
        };

        if self.short.x.is_none() {
            let (whole_groups, rest) = middle_of(context.x);
            k.repeat(k.thread(), (groups + whole_groups) * tasks_a_group, threads, |task| {
                let (head, to) = locate(task);
                let [whole, part] =
                    group_sums::<T>(rest, |i| head.offset((HEAD + i) * step).load());
                to.store(whole);
                to.offset(group_row as usize).store(part);
            });
            k.barrier();
        }
        // A task reads only at or right of what it writes, so rounds from left to right can work in place.
        let tasks = groups * tasks_a_group;
        k.repeat(0, tasks, threads, |first_task| {
            let task = first_task + k.thread();
            let (head, group_sums) = locate(task);
            let sums: Vec<_> = (0..GROUP).map(|_| k.var(T::default())).collect();
            k.when(task.lt(tasks), || {
                let tail = head + (tail(context.x) - HEAD as i32) * step as i32;
                let value = |i: usize| if i < HEAD { head } else { tail }.offset(i * step).load();
                let found = window_sums(k, context.x, self.short.x, value, |i| {
                    (group_sums + i * group_row).load()
                });
                sums.iter().zip(found).for_each(|(sum, value)| sum.set(value));
            });
            k.barrier();
            k.when(task.lt(tasks), || {
                sums.iter().enumerate().for_each(|(i, sum)| head.offset(i * step).store(sum.get()));
            });
        });
    }
}

/// The block's 16 rows of sums in shared memory. The sums over groups of pixels follow them.
#[derive(Clone, Copy)]
struct Rows<'k> {
    start: Ptr<'k, Shared>,
    pitch: Val<'k, i32>,
}

impl<'k> Rows<'k> {
    fn at(self, row: Val<'k, i32>, byte: Val<'k, i32>) -> Ptr<'k, Shared> {
        self.start + self.pitch.mul_add(row, byte)
    }
}
