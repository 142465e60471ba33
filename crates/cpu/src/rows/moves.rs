//! Rearranges many short rows in the same way, by a list of moves that is made with the plan.

use std::hint::select_unpredictable;
use std::ops::Range;

use faltung_core::{DType, Error, Result, with_element};
use fearless_simd::prelude::*;
use fearless_simd::u8x16;

use crate::SimdLevel;
use crate::convert::fill;
use crate::level::vectorized;
use crate::scratch::LINE;
use crate::vector::{load, load_some, store, store_some};

const NARROW_VECTOR: usize = 16;
/// Marks the bytes of an order that are to keep what the line holds.
const KEEP: u8 = 0x80;

/// The bytes of a vector.
#[derive(Debug, Clone, Copy)]
#[repr(align(64))]
struct Bytes([u8; LINE]);

/// Loads a vector or an element from a row, and stores it in a line. What a vector has beyond the elements that
/// it is meant for is overwritten by the next move.
#[derive(Debug, Clone, Copy)]
struct Move {
    /// The offset in the row; `None` for the constant.
    from: Option<isize>,
    to: usize,
    /// A bit for each byte of the vector that is wanted.
    wanted: u64,
    /// Whether the vector reaches past the place to fill, and must leave what lies there as it is.
    blends: bool,
}

#[derive(Debug)]
pub(crate) struct Moves {
    level: SimdLevel,
    dtype: DType,
    /// The bytes that a move takes.
    width: usize,
    /// The offset of the last element in a row's memory.
    end: isize,
    moves: Vec<Move>,
    /// For each move of a vector, where in it the bytes come from.
    orders: Vec<Bytes>,
    constant: Bytes,
}

impl Moves {
    /// The most rows to [`run`](Self::run) on at a time, so that they stay in the cache from move to move.
    pub const ROWS: usize = 32;

    /// The bytes that a move takes from a row in which vectors can be loaded from so many `bytes`.
    pub fn width(level: SimdLevel, dtype: DType, bytes: usize) -> usize {
        let mut widths = [level.bytes(), NARROW_VECTOR].into_iter();
        widths.find(|&width| level.shuffles() && width <= bytes).unwrap_or(dtype.size())
    }

    /// No moves yet, of this [`width`](Self::width), from rows whose last element in memory lies at `end`.
    pub fn new(level: SimdLevel, dtype: DType, width: usize, end: isize, cval: f64) -> Self {
        let mut constant = Bytes([0; LINE]);
        // SAFETY: so many elements fill the bytes, which are aligned.
        unsafe { fill(dtype, constant.0.as_mut_ptr(), LINE / dtype.size(), [cval; 2]) };
        Self { level, dtype, width, end, moves: Vec::new(), orders: Vec::new(), constant }
    }

    /// Fails at once if the moves for so many elements cannot be had.
    pub fn reserve(&mut self, elements: usize) -> Result<()> {
        let moves = elements / (self.width / self.dtype.size());
        let refusal =
            |_| Error::OutOfMemory(format!("a border of {elements} elements does not fit"));
        self.moves.try_reserve(moves).map_err(refusal)
    }

    /// Adds the moves that bring the elements at these offsets of a row, or the constant, to the start of a `place`
    /// in a line. They may change the rest of the place too.
    pub fn list(&mut self, sources: impl Iterator<Item = Option<isize>>, place: Range<usize>) {
        let size = self.dtype.size();
        let (lanes, reach) = (self.width / size, (self.width - size) as isize);
        let (mut sources, mut offsets, mut done) = (sources.peekable(), [0; LINE], 0);
        while let Some(head) = sources.next() {
            let (mut low, mut high, mut count) = (head.unwrap_or(0), head.unwrap_or(0), 1);
            // Spare lanes hold elements too, as stray bits could be slow subnormals.
            offsets[..lanes].fill(low);
            while count < lanes
                && let Some(source) = sources.peek()
            {
                let offset = source.unwrap_or(0);
                if source.is_some() != head.is_some() || high.max(offset) - low.min(offset) > reach
                {
                    break;
                }
                (low, high, offsets[count]) = (low.min(offset), high.max(offset), offset);
                count += 1;
                sources.next();
            }
            let (from, blends) = (low.min(self.end - reach), done + lanes > place.len());
            let (mut order, mut wanted) = (Bytes([0; LINE]), 0);
            for (bytes, offset) in order.0[..self.width].chunks_mut(size).zip(offsets) {
                let start = head.map_or(0, |_| (offset - from) as u8);
                bytes.iter_mut().zip(start..).for_each(|(byte, place)| *byte = place);
                wanted |= ((1 << size) - 1) << start;
            }
            if blends {
                order.0[count * size..].fill(KEEP);
            }
            self.orders.extend((lanes > 1).then_some(order));
            let to = (place.start + done) * size;
            self.moves.push(Move { from: head.map(|_| from), to, wanted, blends });
            done += count;
        }
    }

    /// Moves from each of the `rows`, or from the constant where one is null, to lines that lie `pitch` bytes apart.
    ///
    /// # Safety
    /// The rows have the elements that were listed, and all that the width was chosen for. Each line is this thread's
    /// own over the listed places, and for a vector more.
    #[inline]
    pub unsafe fn run(&self, rows: &[*const u8], to: *mut u8, pitch: isize) {
        let lines = (to, pitch);
        // SAFETY: the caller's promise.
        unsafe {
            if self.orders.is_empty() {
                with_element!(self.dtype, T => for each in &self.moves {
                    self.repeat(each, rows, lines, |from, to| *to.cast::<T>() = *from.cast::<T>());
                });
            } else {
                vectorized!(self.level, simd => self.shuffle(simd, rows, lines));
            }
        }
    }

    #[inline(always)]
    unsafe fn shuffle<S: Simd>(&self, simd: S, rows: &[*const u8], lines: (*mut u8, isize)) {
        macro_rules! run {
            ($vector:ty) => {
                for (each, order) in self.moves.iter().zip(&self.orders) {
                    let (order, wanted) = (load::<S, $vector>(simd, order.0.as_ptr()), each.wanted);
                    let kept = order.simd_eq(KEEP);
                    let blends = each.blends;
                    self.repeat(
                        each,
                        rows,
                        lines,
                        #[inline(always)]
                        |from, to| {
                            let moved =
                                load_some::<S, $vector>(simd, from, wanted).swizzle_dyn(order);
                            if blends { store_some(moved, kept, to) } else { store(moved, to) }
                        },
                    );
                }
            };
        }
        // SAFETY: the promise of `run`; `list` keeps each vector within the row.
        unsafe { if self.width == NARROW_VECTOR { run!(u8x16<S>) } else { run!(S::u8s) } }
    }

    /// Calls `step` with the source and the destination of a move in each of the `rows`.
    #[inline(always)]
    fn repeat(
        &self,
        each: &Move,
        rows: &[*const u8],
        (to, pitch): (*mut u8, isize),
        step: impl Fn(*const u8, *mut u8),
    ) {
        let (is_constant, offset) = (each.from.is_none(), each.from.unwrap_or(0));
        let (constant, mut to) = (self.constant.0.as_ptr(), to.wrapping_add(each.to));
        for row in rows {
            let from = row.wrapping_offset(offset);
            step(select_unpredictable(is_constant | row.is_null(), constant, from), to);
            to = to.wrapping_offset(pitch);
        }
    }
}
