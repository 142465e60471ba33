//! Filters on 8-bit images as products with banded matrices, on tensor cores.
//!
//! Weights are whole numbers of one byte, or of two that are multiplied apart. A block walks down a strip, 32 rows at
//! a time. For each row of the kernel, a band matrix times the tile gives 16 outputs across on 8 rows. A dense kernel
//! is the sum of these. For a separable one they are rounded to 16 bits and stay in registers, laid out just as the
//! product with the column's band matrix needs them.

use std::collections::HashMap;

use faltung_ptx::{Builder, Global, Ptr, Shared, Type, Val};

use super::arguments::Context;
use super::{CHUNK, Patch, Tile, Types, WARP};

/// The bytes in a fragment of a band matrix: a chunk for each lane.
const FRAGMENT: usize = WARP * CHUNK;
/// The rows that one product gives, and how many of them make a step of the walk.
const ROWS: usize = 8;
const PRODUCTS: usize = WARP / ROWS;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Tensor {
    pub types: Types,
    /// Wide enough for a whole number of 32-byte depths under each run of 16 outputs.
    pub tile: Tile,
    /// How a step's outputs are stored.
    pub patch: Patch,
    /// The chunks of a row that 16 outputs read.
    pub chunks: usize,
    /// The bytes in each weight of a row.
    pub row_bytes: usize,
    pub column: Option<Column>,
}

/// The second pass of a separable kernel. The first's sums are rounded first: the second parameter has the bits to
/// shift them right by, and what to add before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Column {
    /// From the first tap to the last.
    pub reach: usize,
    pub bytes: usize,
    /// Whether the first pass can give negative sums.
    pub signed: bool,
}

/// A thread's share of 16 outputs across on 8 rows.
type Sums<'k> = [Val<'k, i32>; 4];
/// The high and the low bytes of 16 sums across on 32 rows.
type Bytes<T> = [[T; 4]; 2];

/// The digits of a weight in base 256, highest first, all signed.
fn digits(weight: i32, bytes: usize) -> [i8; 2] {
    if bytes == 1 { [weight as i8, 0] } else { [((weight + 128) >> 8) as i8, weight as i8] }
}

impl Column {
    /// How many rows the outputs trail the input by.
    pub(crate) const fn lag(self) -> usize {
        self.reach.next_multiple_of(ROWS)
    }

    /// The steps whose sums an output can read, the current one included.
    pub(crate) const fn steps(self) -> usize {
        self.reach.div_ceil(WARP) + 1
    }

    /// Which fragment multiplies the sums of a step, oldest first, for a product; `None` if they do not meet.
    const fn fragment(self, step: usize, product: usize) -> Option<usize> {
        let first_output = (self.steps() - 1) * WARP - self.lag() + product * ROWS;
        match (step * WARP + WARP - ROWS).checked_sub(first_output) {
            Some(distance) if distance < self.reach + WARP => Some(distance / ROWS),
            _ => None,
        }
    }

    const fn fragments(self) -> usize {
        (self.reach + WARP).div_ceil(ROWS)
    }

    /// The products for each 128 outputs.
    pub(crate) fn products(self) -> f64 {
        let pairs = (0..self.steps())
            .flat_map(|step| (0..PRODUCTS).filter_map(move |product| self.fragment(step, product)));
        (pairs.count() * (1 + self.bytes)) as f64 / PRODUCTS as f64
    }

    /// The band matrices, for `weight(distance)`.
    pub(crate) fn bands(self, weight: impl Fn(isize) -> i32) -> impl Iterator<Item = i8> {
        (0..self.fragments() * FRAGMENT).map(move |i| {
            let (fragment, lane, digit, half, byte) =
                (i / FRAGMENT, i / CHUNK % WARP, i / 8 % 2, i / 4 % 2, i % 4);
            // The order in which a thread's sums from the first pass fill its words.
            let row = 16 * half + 8 * (byte / 2) + 2 * (lane % 4) + byte % 2;
            digits(
                weight((fragment * ROWS + row) as isize - (WARP - ROWS + lane / 4) as isize),
                self.bytes,
            )[digit]
        })
    }
}

impl Tensor {
    /// The runs of 16 outputs that a warp computes. They lie 32 apart, so that they read the same pairs of chunks.
    const fn runs(&self) -> usize {
        self.patch.strip() / CHUNK / self.patch.warps
    }

    pub(crate) const fn lag(&self) -> usize {
        match self.column {
            Some(column) => column.lag(),
            None => 0,
        }
    }

    const fn result_pitch(&self) -> usize {
        self.patch.strip() + CHUNK
    }

    pub(crate) const fn shared_bytes(&self) -> usize {
        self.tile.bytes() + WARP * self.result_pitch()
    }

    const fn band_bytes(&self) -> usize {
        self.chunks.div_ceil(2) * self.row_bytes * FRAGMENT
    }

    /// The band matrix of one row of the kernel, for `weight(distance in elements)`.
    pub(crate) fn band(&self, weight: impl Fn(isize) -> i32) -> impl Iterator<Item = i8> {
        (0..self.band_bytes()).map(move |i| {
            let (depth, digit) = (i / FRAGMENT / self.row_bytes, i / FRAGMENT % self.row_bytes);
            let (lane, word, byte) = (i / CHUNK % WARP, i / 4 % 4, i % 4);
            // Rows `g` and `g + 8` of the matrix are neighbours in the image, so that their results pack.
            let output = 2 * (lane / 4) + word % 2 + self.tile.skew_bytes();
            let input = WARP * depth + CHUNK * (word / 2) + 4 * (lane % 4) + byte;
            digits(weight(input as isize - output as isize), self.row_bytes)[digit]
        })
    }

    pub(super) fn generate(&self, k: &Builder) {
        let (context, shared) = (Context::new(k), k.shared_memory());
        let rounding = k.parameter::<[u32; 2]>();
        let (shift, half) = (rounding.get(|r| &r[0]), rounding.get(|r| &r[1]).reinterpret());
        let bands = context.args.get(|a| &a.constants).pointer()
            + (k.thread() & (WARP as i32 - 1)) * CHUNK as i32;
        let (warp, lane) = k.thread().div_rem(WARP as i32);
        let first_column = (warp & 1) * CHUNK as i32 + (warp >> 1) * (self.runs() * WARP) as i32;
        let tile_row = (lane & 7) + (lane >> 4) * ROWS as i32;
        let matrices =
            shared + (tile_row * self.tile.pitch() as i32 + first_column + (lane & 8) * 2);
        let results = shared.offset(self.tile.bytes());
        let own_results = results
            + ((lane & 3) * (2 * self.result_pitch()) as i32 + first_column + (lane >> 2) * 2);

        let earlier_steps = self.column.map_or(0, |column| column.steps() - 1);
        let zeros = |_| [[(); 4]; 2].map(|words| words.map(|()| k.var(0_u32)));
        let earlier: Vec<Vec<_>> =
            (0..self.runs()).map(|_| (0..earlier_steps).map(zeros).collect()).collect();
        let compute = || {
            let sums = match self.column {
                None => self.dense(context, bands, matrices),
                Some(column) => {
                    let mut start = vec![[k.constant(0); 4]; self.row_bytes];
                    start[self.row_bytes - 1] = [half; 4];
                    let across = self.combine(self.add_row(
                        bands,
                        matrices,
                        start.repeat(self.runs() * PRODUCTS),
                    ));
                    let windows: Vec<Vec<Bytes<Val<u32>>>> =
                        (across.chunks(PRODUCTS).zip(&earlier))
                            .map(|(run, earlier)| {
                                let kept = earlier
                                    .iter()
                                    .map(|bytes| bytes.map(|words| words.map(|word| word.get())));
                                let window: Vec<_> = kept.chain([split(run, shift)]).collect();
                                let moved = earlier
                                    .iter()
                                    .flatten()
                                    .flatten()
                                    .zip(window[1..].iter().flatten().flatten());
                                moved.for_each(|(word, next)| word.set(*next));
                                window
                            })
                            .collect();
                    down(column, bands.offset(self.band_bytes()), &windows)
                }
            };
            for (i, sums) in sums.into_iter().enumerate() {
                let packed =
                    self.types.pack(context.args, &[sums[0], sums[2], sums[1], sums[3]])[0];
                let to = own_results
                    .offset(i % PRODUCTS * ROWS * self.result_pitch() + i / PRODUCTS * WARP);
                to.store_as(Type::U16, packed);
                to.offset(self.result_pitch()).store_as(Type::U16, packed >> 16);
            }
        };
        let store = |down, first_row| {
            let own = results
                + (lane * self.patch.columns as i32
                    + k.constant(self.result_pitch() as i32) * down);
            let rows: Vec<_> = (0..self.patch.rows)
                .map(|i| own.offset(i * self.result_pitch()).load_vector(self.patch.columns / 4))
                .collect();
            self.patch.store_packed(
                context,
                self.types.output,
                shared.offset(self.shared_bytes()),
                first_row,
                &rows,
            );
        };
        self.tile.walk(context, self.patch, self.lag(), compute, store);
    }

    /// Adds one row of the kernel to the sums, which are listed by run, product and digit.
    fn add_row<'k>(
        &self,
        band: Ptr<'k, Global>,
        matrices: Ptr<'k, Shared>,
        mut sums: Vec<Sums<'k>>,
    ) -> Vec<Sums<'k>> {
        let (k, mut loaded) = (sums[0][0].builder(), HashMap::new());
        for depth in 0..self.chunks.div_ceil(2) {
            let halves = (self.chunks - 2 * depth).min(2);
            let fragment = |digit| {
                band.offset((depth * self.row_bytes + digit) * FRAGMENT).load_vector(2 * halves)
            };
            let weights: Vec<_> = (0..self.row_bytes).map(fragment).collect();
            for (i, sums) in sums.iter_mut().enumerate() {
                let (run, product) = (i / self.row_bytes / PRODUCTS, i / self.row_bytes % PRODUCTS);
                let offset = product / 2 * 2 * ROWS * self.tile.pitch() + (run + depth) * WARP;
                let pixels = *loaded
                    .entry(offset)
                    .or_insert_with(|| matrices.offset(offset).load_matrices());
                let pixels = &pixels[product % 2 * 2..][..halves];
                *sums = k.multiply_bytes(
                    (&weights[i % self.row_bytes], Type::S8),
                    (pixels, Type::U8),
                    *sums,
                );
            }
        }
        sums
    }

    fn combine<'k>(&self, digits: Vec<Sums<'k>>) -> Vec<Sums<'k>> {
        digits
            .chunks(self.row_bytes)
            .map(|digits| digits[1..].iter().fold(digits[0], carried))
            .collect()
    }

    fn dense<'k>(
        &self,
        context: Context<'k>,
        bands: Ptr<'k, Global>,
        matrices: Ptr<'k, Shared>,
    ) -> Vec<Sums<'k>> {
        let k = context.k;
        let sums: Vec<_> = (0..self.runs() * PRODUCTS * self.row_bytes)
            .map(|_| [(); 4].map(|()| k.var(0)))
            .collect();
        let get = || sums.iter().map(|sums| sums.map(|sum| sum.get())).collect();
        k.repeat(0, context.y.get(|y| &y.taps), 1, |row| {
            let matrices =
                matrices + row * context.y.get(|y| &y.dilation) * self.tile.pitch() as i32;
            let added = self.add_row(bands + row * self.band_bytes() as i32, matrices, get());
            sums.iter()
                .flatten()
                .zip(added.into_iter().flatten())
                .for_each(|(sum, value)| sum.set(value));
        });
        self.combine(get())
    }
}

fn carried<'k>(high: Sums<'k>, low: &Sums<'k>) -> Sums<'k> {
    [0, 1, 2, 3].map(|i| high[i].mul_add(256, low[i]))
}

/// A run's sums from the first pass, as the left operand of the second.
fn split<'k>(run: &[Sums<'k>], shift: Val<'k, u32>) -> Bytes<Val<'k, u32>> {
    let pair = |product: usize, half: usize| {
        let [upper, lower] = [0, 1]
            .map(|row| run[product][2 * half + row].shifted_right(shift).reinterpret::<u32>());
        upper.permute(lower, [0, 4, 1, 5])
    };
    let pairs = [(0, 0), (0, 1), (2, 0), (2, 1)]
        .map(|(product, half)| (pair(product, half), pair(product + 1, half)));
    [[2, 3, 6, 7], [0, 1, 4, 5]]
        .map(|bytes| pairs.map(|(first, second)| first.permute(second, bytes)))
}

/// The second pass, by run and product. With two-byte weights it gives a 256th of the sums, leaving out the product
/// of the two low bytes.
fn down<'k>(
    column: Column,
    bands: Ptr<'k, Global>,
    windows: &[Vec<Bytes<Val<'k, u32>>>],
) -> Vec<Sums<'k>> {
    let k = windows[0][0][0][0].builder();
    let mut sums = vec![[[k.constant(0); 4]; 2]; windows.len() * PRODUCTS];
    for (product, step) in
        (0..PRODUCTS).flat_map(|product| (0..column.steps()).map(move |step| (product, step)))
    {
        let Some(fragment) = column.fragment(step, product) else { continue };
        let weights = bands.offset(fragment * FRAGMENT).load_vector(2 * column.bytes);
        for (run, window) in windows.iter().enumerate() {
            let sums = &mut sums[run * PRODUCTS + product];
            for (byte, digit) in [(0, 0), (1, 0), (0, 1)].into_iter().take(1 + column.bytes) {
                let bytes = (
                    &window[step][byte][..],
                    if column.signed && byte == 0 { Type::S8 } else { Type::U8 },
                );
                sums[byte + digit] = k.multiply_bytes(
                    bytes,
                    (&weights[2 * digit..][..2], Type::S8),
                    sums[byte + digit],
                );
            }
        }
    }
    sums.into_iter().map(|[high, low]| carried(high, &low)).collect()
}
