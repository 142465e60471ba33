//! The matrix product under the direct and the Winograd method. Its left factor is given by two tables of
//! offsets, so any layout, stride or dilation is read where it lies.

use fearless_simd::prelude::*;

use super::activation::at_least;
use super::ahead::Ahead;
use super::weights::Panels;
use crate::SimdLevel;
use crate::level::vectorized;
use crate::scratch::LINE;
use crate::vector::{load, prefetch_bytes, store};

/// The most terms that are summed in one go. Their weights stay in the first-level cache, and rounding errors
/// pile up over no more than these.
pub(super) const MAX_TERMS: usize = 160;

/// Panels for `fan` filters in each of some sets, and the cycles for one term of one pixel in all of them.
pub(super) fn panels(filters: usize, sets: usize, lanes: usize) -> (Panels, f64) {
    // Narrow panels load more for each product.
    let choices = [(4, 1.0), (3, 1.0), (2, 1.05), (1, 1.25)].map(|(vectors, slowness)| {
        let panels = Panels::new(filters, sets, vectors * lanes);
        (panels, (panels.count() * vectors) as f64 * slowness / 2.0)
    });
    let fitting = choices.into_iter().skip(if lanes == 16 { 0 } else { 2 });
    fitting.min_by(|a, b| a.1.total_cmp(&b.1)).expect("there are choices")
}

/// `sums[i] = max(floor, bias[i] + Σ input[rows[i] + terms[k]] · weights[k])`, where the sums, the bias and each
/// of the weights are `width` values.
#[derive(Debug, Clone, Copy)]
pub(super) struct Product<'a> {
    pub input: *const f32,
    pub rows: &'a [usize],
    pub terms: &'a [usize],
    pub weights: *const f32,
    pub width: usize,
    /// With the values from one row's to the next one's.
    pub bias: (*const f32, usize),
    pub floor: f32,
    pub sums: *mut f32,
    /// The values from one row's sums to the next one's.
    pub pitch: usize,
}

impl Product<'_> {
    /// # Safety
    /// All that the formula names is readable, the sums are writable, and the width is one of [`panels`].
    pub unsafe fn compute(&self, level: SimdLevel, ahead: &Ahead) {
        let count = self.terms.len().div_ceil(MAX_TERMS);
        let len = self.terms.len().div_ceil(count);
        for (i, terms) in self.terms.chunks(len).enumerate() {
            let bias = if i == 0 { self.bias } else { (self.sums.cast_const(), self.pitch) };
            let floor =
                if (i + 1) * len >= self.terms.len() { self.floor } else { f32::NEG_INFINITY };
            let weights = self.weights.wrapping_add(i * len * self.width);
            let chunk = &Product { terms, weights, bias, floor, ..*self };
            // SAFETY: the caller's promise.
            vectorized!(level, simd => unsafe { any_width(simd, chunk,  ahead) });
        }
    }
}

#[inline(always)]
unsafe fn any_width<S: Simd>(simd: S, product: &Product, ahead: &Ahead) {
    // SAFETY: the promise of `compute`.
    unsafe {
        match product.width / S::f32s::LEN {
            4 if const { S::f32s::LEN == 16 } => all_rows::<S, 4, 6, 5, 4>(simd, product, ahead),
            3 if const { S::f32s::LEN == 16 } => all_rows::<S, 3, 8, 7, 5>(simd, product, ahead),
            2 if const { S::f32s::LEN == 16 } => all_rows::<S, 2, 8, 7, 5>(simd, product, ahead),
            2 => all_rows::<S, 2, 6, 5, 4>(simd, product, ahead),
            _ => all_rows::<S, 1, 8, 8, 8>(simd, product, ahead),
        }
    }
}

/// Shares the rows evenly among blocks of three heights.
#[inline(always)]
unsafe fn all_rows<
    S: Simd,
    const VECTORS: usize,
    const TALL: usize,
    const MIDDLE: usize,
    const SHORT: usize,
>(
    simd: S,
    product: &Product,

    ahead: &Ahead,
) {
    let (len, row_bytes) = (product.rows.len(), 4 * VECTORS * S::f32s::LEN);
    let blocks = len.div_ceil(TALL);
    // The weights that follow these are fetched meanwhile, a little with each term.
    let step = row_bytes.div_ceil(blocks).min(VECTORS.div_ceil(2) * LINE);
    let mut coming = product.weights.cast::<u8>().wrapping_add(product.terms.len() * row_bytes);
    let (height, taller) = (len / blocks, len % blocks);
    let mut first = 0;
    for block in 0..blocks {
        let rows = &product.rows[first..][..height + usize::from(block < taller)];
        ahead.fetch(rows.len() * VECTORS * (product.terms.len() + 4) / 2);
        let part = Product {
            rows,
            bias: (product.bias.0.wrapping_add(first * product.bias.1), product.bias.1),
            sums: product.sums.wrapping_add(first * product.pitch),
            ..*product
        };
        // SAFETY: the promise of `compute`.
        unsafe {
            if const { MIDDLE == TALL } || rows.len() > MIDDLE {
                multiply::<S, VECTORS, TALL>(simd, &part, (coming, step));
            } else if rows.len() > SHORT {
                multiply::<S, VECTORS, MIDDLE>(simd, &part, (coming, step));
            } else {
                multiply::<S, VECTORS, SHORT>(simd, &part, (coming, step));
            }
        }
        first += rows.len();
        coming = coming.wrapping_add(step * product.terms.len());
    }
}

/// At most `ROWS` rows, whose sums stay in registers.
#[inline(always)]
unsafe fn multiply<S: Simd, const VECTORS: usize, const ROWS: usize>(
    simd: S,
    product: &Product,

    (mut coming, step): (*const u8, usize),
) {
    let (lanes, zero) = (S::f32s::LEN, S::f32s::splat(simd, 0.0));
    let mut sums = [[zero; VECTORS]; ROWS];
    let mut rows = [product.input; ROWS];
    // SAFETY: the promise of `compute`; rows past the last repeat it, and are not stored.
    unsafe {
        for (i, row) in rows.iter_mut().enumerate() {
            let offset = *product.rows.get_unchecked(i.min(product.rows.len() - 1));
            *row = crate::vector::opaque(row.add(offset).cast()).cast();
        }
        let mut next = product.weights;
        for &term in product.terms {
            let mut weights = [zero; VECTORS];
            for (v, weight) in weights.iter_mut().enumerate() {
                *weight = load(simd, next.add(v * lanes).cast());
            }
            next = next.add(VECTORS * lanes);
            prefetch_bytes(coming, VECTORS.div_ceil(2) * LINE);
            coming = coming.wrapping_add(step);
            for i in 0..ROWS {
                let value = S::f32s::splat(simd, rows[i].add(term).read());
                for v in 0..VECTORS {
                    sums[i][v] = value.mul_add(weights[v], sums[i][v]);
                }
            }
        }
        let floor = S::f32s::splat(simd, product.floor);
        let ((mut bias, bias_pitch), mut to) = (product.bias, product.sums);
        for (i, sums) in sums.into_iter().enumerate() {
            if i < product.rows.len() {
                for (v, sum) in sums.into_iter().enumerate() {
                    let sum = sum + load::<S, S::f32s>(simd, bias.add(v * lanes).cast());
                    store(at_least::<S>(sum, floor), to.add(v * lanes).cast());
                }
                (bias, to) = (bias.wrapping_add(bias_pitch), to.wrapping_add(product.pitch));
            }
        }
    }
}
