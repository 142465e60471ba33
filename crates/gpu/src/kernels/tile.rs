//! The one way in which a rectangle of the bordered image gets into shared memory.
//!
//! Rows are flat runs of elements, moved in 16-byte chunks and kept in the input's own type. A tile wholly
//! inside an aligned image runs no border logic. In any other, chunks inside the image are still moved whole,
//! and only the columns at its edges are resolved element by element.

use std::collections::HashMap;

use faltung_core::DType;
use faltung_ptx::{Global, Number, Ptr, Shared, Val};

use super::Types;
use super::arguments::{Context, Plane, source};
use super::element::{Raw, load_raw, store_raw};

/// The bytes in the widest access.
pub(crate) const CHUNK: usize = 16;

/// Rows above and below a tile's core, and elements to its left and right.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Halo {
    pub top: usize,
    pub bottom: usize,
    pub left: usize,
    pub right: usize,
}

/// A core of `rows` by `columns` elements with its halo.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Tile {
    pub dtype: DType,
    pub channels: usize,
    pub rows: usize,
    pub columns: usize,
    pub halo: Halo,
}

/// Where a tile lies, and which of its chunks need what.
#[derive(Clone, Copy)]
struct Placement<'k> {
    context: Context<'k>,
    input: Plane<'k>,
    shared: Ptr<'k, Shared>,
    first_row: Val<'k, i32>,
    first_element: Val<'k, i32>,
    aligned: Val<'k, bool>,
}

impl Tile {
    /// Rows that one thread resolves together at the edges, so that their loads overlap.
    pub(crate) const EDGE_ROWS: usize = 4;

    const fn per_chunk(&self) -> usize {
        CHUNK / self.dtype.size()
    }

    /// The elements stored left of the core: the halo, widened so that the core starts a chunk.
    const fn lead(&self) -> usize {
        self.halo.left.next_multiple_of(self.per_chunk())
    }

    const fn chunks(&self) -> usize {
        (self.lead() + self.columns + self.halo.right).div_ceil(self.per_chunk())
    }

    const fn height(&self) -> usize {
        self.halo.top + self.rows + self.halo.bottom
    }

    /// An odd number of chunks, so that threads on different rows use different banks.
    pub(crate) const fn pitch(&self) -> usize {
        (self.chunks() | 1) * CHUNK
    }

    pub(crate) const fn bytes(&self) -> usize {
        self.height() * self.pitch()
    }

    /// Where in a stored row the halo starts.
    pub(crate) const fn skew_bytes(&self) -> usize {
        (self.lead() - self.halo.left) * self.dtype.size()
    }

    /// The element of the bordered row at which the core of this block's tile begins.
    pub(super) fn block_element<'k>(&self, context: Context<'k>) -> Val<'k, i32> {
        let before = context.x.get(|x| &x.before) * self.channels as i32;
        context.block_x * self.columns as i32 - before + self.halo.left as i32
    }

    /// Starts loading the tile whose core begins at a row and an element of the bordered image. The whole
    /// block calls this, and then [`arrive`](Self::arrive).
    pub(super) fn load<'k>(
        &self,
        context: Context<'k>,
        shared: Ptr<'k, Shared>,
        row: Val<'k, i32>,
        element: Val<'k, i32>,
    ) {
        let (k, input) = (context.k, context.plane_of(|a| &a.input));
        let first_row = row - self.halo.top as i32;
        let first_element = element - self.lead() as i32;
        let aligned = input.aligned() & (first_element & (self.per_chunk() as i32 - 1)).eq(0);
        let placement = Placement { context, input, shared, first_row, first_element, aligned };

        let usable_rows = context.y.get(|y| &y.len).min(context.y.get(|y| &y.end));
        let inside = first_row.min(first_element).ge(0)
            & (first_row + self.height() as i32).le(usable_rows)
            & (first_element + (self.chunks() * self.per_chunk()) as i32).le(input.row_len());
        k.either(
            aligned & inside,
            || self.load_interior(placement),
            || self.load_bordered(placement),
        );
    }

    /// Waits until the whole block can read the tile.
    pub(super) fn arrive(context: Context<'_>) {
        context.k.wait_for_copies();
        context.k.barrier();
    }

    /// How many chunks of how many rows the block moves at once.
    fn sweep(&self, threads: usize) -> (usize, usize) {
        let across = self.chunks().min(threads);
        (across, threads / across)
    }

    fn load_interior(&self, at: Placement<'_>) {
        let k = at.context.k;
        let (across, down) = self.sweep(k.threads());
        let (row, chunk) = k.thread().div_rem(across as i32);
        let to = at.shared + (row * self.pitch() as i32 + chunk * CHUNK as i32);
        let first_byte = at.first_element * self.dtype.size() as i32 + chunk * CHUNK as i32;
        let step = at.input.pitch() * down as i64;
        for first_chunk in (0..self.chunks()).step_by(across) {
            k.when(row.lt(down as i32) & chunk.lt((self.chunks() - first_chunk) as i32), || {
                let mut from =
                    (at.input.row(at.first_row + row) + first_byte).offset(first_chunk * CHUNK);
                for first_row in (0..self.height()).step_by(down) {
                    let to = to.offset(first_row * self.pitch() + first_chunk * CHUNK);
                    match self.height() - first_row {
                        left if left < down => {
                            k.when(row.lt(left as i32), || to.copy_from(from, CHUNK))
                        }
                        _ => to.copy_from(from, CHUNK),
                    }
                    from = from + step;
                }
            });
        }
    }

    fn load_bordered(&self, at: Placement<'_>) {
        let (k, per_chunk) = (at.context.k, self.per_chunk() as i32);
        let chunks_before = |element| {
            let distance: Val<i32> = element - at.first_element;
            distance.max(0).div_rem(per_chunk).0.min(self.chunks() as i32)
        };
        // Unaligned narrow elements are read in aligned words, which must not leave the row.
        let margin = at.aligned.select(0, if self.dtype.size() < 4 { per_chunk / 4 } else { 0 });
        let whole_start = chunks_before(margin + (per_chunk - 1));
        let whole_end = chunks_before(at.input.row_len() - margin).max(whole_start);
        let read_end = at.context.x.get(|x| &x.end) * self.channels as i32;
        let unread_start = chunks_before(read_end + (per_chunk - 1)).max(whole_end);

        let (across, down) = self.sweep(k.threads());
        let (first_row, first_chunk) = k.thread().div_rem(across as i32);
        k.repeat(first_chunk, self.chunks() as i32, across as i32, |chunk| {
            let unread = chunk.ge(unread_start);
            let whole = chunk.ge(whole_start) & chunk.lt(whole_end);
            k.when(first_row.lt(down as i32) & (whole | unread), || {
                let byte = at.first_element * self.dtype.size() as i32 + chunk * CHUNK as i32;
                k.repeat(first_row, self.height() as i32, down as i32, |row| {
                    let to = at.shared + (row * self.pitch() as i32 + chunk * CHUNK as i32);
                    let source_row = at.source_row(row);
                    k.either(
                        unread | source_row.lt(0),
                        || to.store_vector(&at.cval().repeat(2)),
                        || self.move_chunk(at, to, at.input.row(source_row) + byte),
                    );
                });
            });
        });
        self.load_edges(
            at,
            whole_start * per_chunk,
            whole_end * per_chunk,
            unread_start * per_chunk,
        );
    }

    fn move_chunk<'k>(&self, at: Placement<'k>, to: Ptr<'k, Shared>, from: Ptr<'k, Global>) {
        let size = self.dtype.size();
        let unaligned = || {
            if size >= 4 {
                return (0..CHUNK)
                    .step_by(size)
                    .for_each(|i| to.offset(i).copy_from(from.offset(i), size));
            }
            let (address, first_word) = (from.address(), (from.address() & !3).pointer());
            let words: Raw = (0..=CHUNK).step_by(4).map(|i| first_word.offset(i).load()).collect();
            let bits = address.convert::<u32>() * 8;
            to.store_vector(
                &words.windows(2).map(|w| w[0].funnel_right(w[1], bits)).collect::<Raw>(),
            );
        };
        at.context.k.either(at.aligned, || to.copy_from(from, CHUNK), unaligned);
    }

    /// Resolves the stored columns before `left_end` and those in `right_start..right_end`.
    fn load_edges<'k>(
        &self,
        at: Placement<'k>,
        left_end: Val<'k, i32>,
        right_start: Val<'k, i32>,
        right_end: Val<'k, i32>,
    ) {
        let (k, size, channels) = (at.context.k, self.dtype.size(), self.channels as i32);
        let columns = left_end + right_end - right_start;
        let groups = self.height().div_ceil(Self::EDGE_ROWS) as i32;
        k.repeat(k.thread(), columns * groups, k.threads() as i32, |task| {
            let (group, nth) = task.div_rem(columns);
            let column = nth.lt(left_end).select(nth, nth - left_end + right_start);
            // The bias makes the division round down left of the image too.
            let bias = (1 << 29) / channels;
            let (pixel, channel) = (at.first_element + column + bias * channels).div_rem(channels);
            let source_pixel = source(at.context.x, pixel - bias);
            let byte = source_pixel.mul_add(channels, channel) * size as i32;

            let rows = (0..Self::EDGE_ROWS as i32).map(|i| group + i * groups);
            let loads: Vec<_> = (rows.map(|row| {
                let cval = at.cval().into_iter().take(size.div_ceil(4));
                let element: Vec<_> = cval.map(|word| k.var(word)).collect();
                let source_row = at.source_row(row);
                k.when(source_row.min(source_pixel).ge(0), || {
                    let loaded = load_raw(at.input.row(source_row) + byte, self.dtype);
                    element.iter().zip(loaded).for_each(|(word, value)| word.set(value));
                });
                (row, element)
            }))
            .collect();
            for (row, element) in loads {
                let to = at.shared + (row * self.pitch() as i32 + column * size as i32);
                let element: Raw = element.iter().map(|word| word.get()).collect();
                k.when(row.lt(self.height() as i32), || store_raw(to, self.dtype, &element));
            }
        });
    }
}

impl<'k> Placement<'k> {
    /// The image row behind a row of the tile; -1 for the constant, and for rows that no output reads.
    fn source_row(self, row: Val<'k, i32>) -> Val<'k, i32> {
        let position = self.first_row + row;
        position.lt(self.context.y.get(|y| &y.end)).select(source(self.context.y, position), -1)
    }

    fn cval(self) -> Raw<'k> {
        [0, 1].map(|i| self.context.args.get(|a| &a.cval_elements[i])).into()
    }
}

/// One thread's part of a tile, counted from the corner of the halo. Each vector is loaded and each element
/// converted once, when it is first asked for.
pub(super) struct Window<'k, T> {
    tile: Tile,
    types: Types,
    corner: Ptr<'k, Shared>,
    vector_bytes: usize,
    vectors: HashMap<(usize, usize), Raw<'k>>,
    values: HashMap<(usize, usize), Val<'k, T>>,
}

impl<'k, T: Number> Window<'k, T> {
    /// The window that starts `row` rows down and `nth` times `spacing` elements across.
    pub fn new(
        tile: Tile,
        types: Types,
        shared: Ptr<'k, Shared>,
        row: Val<'k, i32>,
        (nth, spacing): (Val<'k, i32>, usize),
    ) -> Self {
        let spacing = spacing * tile.dtype.size();
        Self {
            tile,
            types,
            corner: shared + (row * tile.pitch() as i32 + nth * spacing as i32),
            vector_bytes: CHUNK.min(1 << spacing.trailing_zeros()),
            vectors: HashMap::new(),
            values: HashMap::new(),
        }
    }

    pub fn get(&mut self, row: usize, column: usize) -> Val<'k, T> {
        *self.values.entry((row, column)).or_insert_with(|| {
            let byte = self.tile.skew_bytes() + column * self.tile.dtype.size();
            let start = byte - byte % self.vector_bytes;
            let vector = self.vectors.entry((row, start)).or_insert_with(|| {
                self.corner
                    .offset(row * self.tile.pitch() + start)
                    .load_vector(self.vector_bytes / 4)
            });
            self.types.unpack(vector, byte - start)
        })
    }
}

#[cfg(test)]
mod tests;
