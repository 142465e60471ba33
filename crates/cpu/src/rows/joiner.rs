//! Joins rows into a line. One list of moves, made with the plan, resolves a row's border, stride and layout.

use std::hint::select_unpredictable;
use std::ptr::null;

use faltung_core::{DType, with_element};
use fearless_simd::prelude::*;
use fearless_simd::u8x16;

use super::intake::Intake;
use super::{Joint, Spans};
use crate::SimdLevel;
use crate::convert::fill;
use crate::grid::{Arrays, Grid, Tile};
use crate::level::vectorized;
use crate::plan::Setup;
use crate::scratch::{Buffer, LINE, Scratch};
use crate::vector::{load, store};

const NARROW_VECTOR: usize = 16;
/// The rows that each move is made for in one go.
const ROWS: usize = 32;
/// Marks the bytes of an order that are to keep what the line holds.
const KEEP: u8 = 0x80;

/// The bytes of a vector.
#[derive(Debug, Clone, Copy)]
#[repr(align(64))]
struct Bytes([u8; LINE]);

/// Loads a vector or an element from a row, and stores it in the line. What a vector has beyond the elements that
/// it is meant for is overwritten by the next move.
#[derive(Debug, Clone, Copy)]
struct Move {
    /// The offset in the row; `None` for the constant.
    from: Option<isize>,
    to: usize,
    /// Whether the vector reaches into the next row, which it must then leave as it is.
    blends: bool,
}

#[derive(Debug)]
pub(crate) struct Joiner {
    level: SimdLevel,
    dtype: DType,
    /// The bytes that a move takes.
    width: usize,
    moves: Vec<Move>,
    /// For each move of a vector, where in it the bytes come from.
    orders: Vec<Bytes>,
    constant: Bytes,
    /// The input's elements from one row of a line to the next, and from one span to the next.
    row_len: usize,
    span_len: usize,
    spans: usize,
    /// Unless lines hold the input's own elements: those, and the way from there.
    intake: Option<(Buffer, Intake)>,
}

/// The bytes that a move takes: a vector if the input's rows have one without gaps, and otherwise an element.
fn move_width(level: SimdLevel, grid: &Grid) -> usize {
    let row = grid.x.input.saturating_mul(grid.input.column.unsigned_abs());
    let vectors = [level.bytes(), NARROW_VECTOR].into_iter();
    let mut vectors = vectors.filter(|&bytes| level.shuffles() && grid.input.dense && bytes <= row);
    vectors.next().unwrap_or(grid.input.dtype.size())
}

impl Joiner {
    /// About how many moves a row takes.
    pub fn moves(level: SimdLevel, grid: &Grid, joint: Joint) -> f64 {
        let (size, width) = (grid.input.dtype.size(), move_width(level, grid));
        let elements = joint.pixels * Spans::new(&grid.x, usize::MAX).count * grid.elements();
        let passed = (size * grid.x.stride).min(width);
        (elements * passed) as f64 / width as f64 + 1.0
    }

    /// For lines of `dtype` that are laid out by `spans`. It multiplies by `scale`.
    pub fn new(setup: &mut Setup, joint: Joint, spans: Spans, dtype: DType, scale: f64) -> Self {
        let (grid, level) = (&setup.grid, setup.level);
        let (&Grid { x, input, .. }, channels) = (grid, grid.elements());
        let intake = Intake::new(level, grid, dtype, scale);
        let mut joiner = Self {
            level,
            dtype: input.dtype,
            width: move_width(level, grid),
            moves: Vec::new(),
            orders: Vec::new(),
            constant: Bytes([0; LINE]),
            row_len: joint.pitch / grid.parts,
            span_len: spans.pitch * channels,
            spans: spans.count,
            intake: None,
        };
        let (constant, lanes) = (joiner.constant.0.as_mut_ptr(), LINE / input.dtype.size());
        // SAFETY: so many elements fill the bytes, which are aligned.
        unsafe { fill(input.dtype, constant, lanes, [grid.cval; 2]) };

        let last = |len: usize, step: isize| ((len - 1) as isize * step).max(0);
        let end = last(x.input, input.column) + last(channels, input.channel);
        let (fold, mut sources) = (x.fold(), Vec::with_capacity(joiner.row_len));
        for span in 0..spans.count {
            sources.clear();
            for column in (0..joint.pixels).map(|pixel| fold.source(x.position(pixel, span))) {
                let start = column.map(|column| column as isize * input.column);
                sources.extend((0..channels).map(|c| Some(start? + c as isize * input.channel)));
            }
            joiner.list_moves(&sources, span * joiner.span_len, end);
        }
        joiner.intake = (!intake.is_copy()).then(|| {
            (setup.space.reserve(1, spans.pixels() * channels, input.dtype.size()), intake)
        });
        joiner
    }

    /// Lists the moves that bring these elements of a row to a line, from its element `first` on. The row's last
    /// element in memory lies at `end`.
    fn list_moves(&mut self, sources: &[Option<isize>], first: usize, end: isize) {
        let size = self.dtype.size();
        let (lanes, reach, mut done) = (self.width / size, (self.width - size) as isize, 0);
        while let Some(&head) = sources.get(done) {
            let (mut low, mut high) = (head.unwrap_or(0), head.unwrap_or(0));
            let fits = |source: &&Option<isize>| match **source {
                Some(offset) if head.is_some() && high.max(offset) - low.min(offset) <= reach => {
                    (low, high) = (low.min(offset), high.max(offset));
                    true
                }
                source => source.is_none() && head.is_none(),
            };
            let count = sources[done..].iter().take(lanes).take_while(fits).count();
            let from = low.min(end - reach);
            let blends = count < lanes && done + lanes > self.row_len;
            self.moves.push(Move { from: head.map(|_| from), to: (first + done) * size, blends });
            if lanes > 1 {
                let mut order = Bytes([0; LINE]);
                // Spare lanes hold elements too, as stray bits could be slow subnormals.
                let lanes = sources[done..][..count].iter().chain(std::iter::repeat(&head));
                for (bytes, source) in order.0.chunks_mut(size).zip(lanes) {
                    let start = source.map_or(0, |offset| (offset - from) as u8);
                    bytes.iter_mut().zip(start..).for_each(|(byte, place)| *byte = place);
                }
                if blends {
                    order.0[count * size..].fill(KEEP);
                }
                self.orders.push(order);
            }
            done += count;
        }
    }

    /// Fills `line` with the input's rows of these `numbers`.
    ///
    /// # Safety
    /// `scratch` is this thread's, the arrays are the grid's, and the line and its spans hold so many rows.
    pub unsafe fn read(
        &self,
        (grid, scratch, arrays, tile): (&Grid, Scratch, Arrays, &Tile),
        numbers: Numbers,
        line: *mut u8,
    ) {
        let joined = self.intake.as_ref().map_or(line, |(joined, _)| scratch.row(*joined, 0));
        let (mut rows, pitch) = ([null(); ROWS], self.row_len * self.dtype.size());
        // SAFETY: the caller's promise; `move_width` has chosen one of these widths.
        unsafe {
            for top in (0..numbers.count.div_ceil(ROWS)).map(|chunk| chunk * ROWS) {
                let rows = &mut rows[..ROWS.min(numbers.count - top)];
                grid.input_rows(
                    arrays,
                    tile,
                    numbers.first + top * numbers.step,
                    numbers.step,
                    rows,
                );
                let (rows, to) = (&*rows, joined.add(top * pitch));
                if self.orders.is_empty() {
                    with_element!(self.dtype, T => for each in &self.moves {
                        self.run(each, rows, to, |from, to| *to.cast::<T>() = *from.cast::<T>());
                    });
                } else {
                    vectorized!(self.level, simd => self.shuffle(simd, rows, to));
                }
            }
            let Some((_, intake)) = &self.intake else { return };
            for start in (0..self.spans).map(|span| span * self.span_len) {
                let (from, to) = (joined.add(start * self.dtype.size()), intake.place(line, start));
                intake.run(from, to, numbers.count * self.row_len);
            }
        }
    }

    #[inline(always)]
    unsafe fn shuffle<S: Simd>(&self, simd: S, rows: &[*const u8], to: *mut u8) {
        macro_rules! run {
            ($vector:ty) => {
                for (each, order) in self.moves.iter().zip(&self.orders) {
                    let order: $vector = load(simd, order.0.as_ptr());
                    let kept = order.simd_eq(KEEP);
                    if each.blends {
                        self.run(
                            each,
                            rows,
                            to,
                            #[inline(always)]
                            |from, to| {
                                let moved = load::<S, $vector>(simd, from).swizzle_dyn(order);
                                store(kept.select(load::<S, $vector>(simd, to), moved), to);
                            },
                        );
                    } else {
                        self.run(
                            each,
                            rows,
                            to,
                            #[inline(always)]
                            |from, to| {
                                store(load::<S, $vector>(simd, from).swizzle_dyn(order), to);
                            },
                        );
                    }
                }
            };
        }
        // SAFETY: the promise of `read`; each move's vector lies within the row.
        unsafe { if self.width == NARROW_VECTOR { run!(u8x16<S>) } else { run!(S::u8s) } }
    }

    /// Calls `step` with the source and the destination of a move in each of the `rows`, which are joined at `to`.
    #[inline(always)]
    fn run(&self, each: &Move, rows: &[*const u8], to: *mut u8, step: impl Fn(*const u8, *mut u8)) {
        let (constant, pitch) = (self.constant.0.as_ptr(), self.row_len * self.dtype.size());
        let (is_constant, offset) = (each.from.is_none(), each.from.unwrap_or(0));
        let mut to = to.wrapping_add(each.to);
        for row in rows {
            step(
                select_unpredictable(
                    is_constant | row.is_null(),
                    constant,
                    row.wrapping_offset(offset),
                ),
                to,
            );
            to = to.wrapping_add(pitch);
        }
    }
}

/// The numbers of the input rows in a line.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Numbers {
    pub first: usize,
    pub step: usize,
    pub count: usize,
}
