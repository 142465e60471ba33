//! Rows come in, with their borders resolved.

use std::ops::Range;
use std::slice;

use faltung_core::{Axis, Border, DType, with_element};

use super::intake::Intake;
use super::shuffle::Shuffle;
use crate::convert::fill;
use crate::grid::{Grid, Phases, Strip};
use crate::plan::Setup;
use crate::scratch::{Buffer, Scratch};
use crate::vector::Ahead;

/// Where in a line the taps of an axis find their inputs.
///
/// A line holds one row for one strip, arranged so that the inputs of any one tap are consecutive. Without
/// a stride that is a single span of the padded row; with one it is a span for each residue of the taps'
/// positions. Taps that are farther apart than the strip is wide get a span each.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Spans {
    pub(super) count: usize,
    /// The pixels between a tap and the next one in its span.
    shift: usize,
    /// The pixels that a span holds beyond the strip's width.
    pub(super) extra: usize,
    /// The pixels between spans.
    pub(super) pitch: usize,
}

impl Spans {
    pub fn new(axis: &Axis, strip: usize) -> Self {
        let Phases { count: shift, advance } = Phases::of(axis);
        let count = if shift > strip { axis.taps } else { advance.min(axis.taps) };
        let extra = (axis.taps - 1) / count * shift;
        Self { count, shift, extra, pitch: strip.saturating_add(extra) }
    }

    /// One span for a strip without a stride, however far apart the taps are.
    pub const fn contiguous(axis: &Axis, strip: usize) -> Self {
        Self { count: 1, shift: axis.dilation, extra: axis.reach(), pitch: strip + axis.reach() }
    }

    /// One span of up to `pixels`.
    pub const fn plain(pixels: usize) -> Self {
        Self { count: 1, shift: 1, extra: 0, pitch: pixels }
    }

    /// The pixels in a line.
    pub const fn pixels(&self) -> usize {
        self.count.saturating_mul(self.pitch)
    }

    /// The pixel that `tap` reads for the strip's first output.
    pub const fn start(&self, tap: usize) -> usize {
        if self.count == 1 {
            return tap * self.shift;
        }
        tap % self.count * self.pitch + tap / self.count * self.shift
    }
}

/// One span of the current strip, in elements of the input.
#[derive(Clone)]
struct Span {
    all: Range<usize>,
    /// The part that is not border.
    inside: Range<usize>,
    /// The offset of that part's first element in the row.
    source: isize,
}

impl Span {
    /// The inside, before and after a `skipped` part.
    #[inline(always)]
    fn without(&self, skipped: &Range<usize>) -> [Range<usize>; 2] {
        let Range { start, end } = self.inside;
        [start..skipped.start, skipped.end.max(start)..end]
    }
}

type CopySpan = unsafe fn(&Span, *const isize, *const u8, *mut u8, &Range<usize>);

/// Reads a span whose inside is consecutive and whose border is gathered, and converts nothing.
///
/// # Safety
/// As for [`Reader::read_rest`], with the reader's table of offsets.
unsafe fn copy_span<T: Copy>(
    span: &Span,
    offsets: *const isize,
    row: *const u8,
    line: *mut u8,
    skipped: &Range<usize>,
) {
    let (Span { all, inside, source }, line) = (span.clone(), line.cast::<T>());
    // SAFETY: the caller's promise.
    unsafe {
        for edge in [all.start..inside.start, inside.end..all.end] {
            edge.for_each(|x| *line.add(x) = *row.offset(*offsets.add(x)).cast::<T>());
        }
        for part in span.without(skipped).into_iter().filter(|part| !part.is_empty()) {
            let from = row.offset(source).cast::<T>().add(part.start - inside.start);
            from.copy_to_nonoverlapping(line.add(part.start), part.len());
        }
    }
}

/// Turns rows of the input into lines.
#[derive(Debug)]
pub(crate) struct Reader {
    layout: Spans,
    stride: usize,
    consecutive: bool,
    shuffle: Option<Shuffle>,
    /// Whether the inside of a line is a plain copy of a part of the row.
    lends: bool,
    /// [`copy_span`], where it serves. On small images the general way takes as long as the filter.
    copy: Option<CopySpan>,
    input_size: usize,
    constant: bool,
    cval: [f64; 2],
    parts: usize,
    dtype: DType,
    intake: Intake,
    spans: Buffer,
    offsets: Buffer,
}

impl Reader {
    /// A reader of pixels that lie `stride` apart, which multiplies them by `scale`.
    pub fn new(setup: &mut Setup, layout: Spans, stride: usize, dtype: DType, scale: f64) -> Self {
        let (&Grid { x, input, parts, .. }, level) = (&setup.grid, setup.level);
        let (channels, intake) =
            (setup.grid.elements(), Intake::new(level, &setup.grid, dtype, scale));
        let consecutive = input.packed && stride == 1;
        let lends = consecutive && intake.is_copy() && layout.count == 1;
        Self {
            layout,
            stride,
            consecutive,
            shuffle: (!consecutive).then(|| Shuffle::new(level, &setup.grid, stride)).flatten(),
            lends,
            copy: (lends && x.border != Border::Constant)
                .then(|| with_element!(dtype, T => copy_span::<T> as CopySpan)),
            input_size: input.dtype.size(),
            constant: x.border == Border::Constant,
            cval: setup.grid.constant().map(|part| part * scale),
            parts,
            dtype,
            intake,
            spans: setup.space.table::<Span>(layout.count),
            offsets: setup.space.table::<isize>(layout.pixels().saturating_mul(channels)),
        }
    }

    /// Prepares for the outputs of a strip.
    ///
    /// # Safety
    /// As for [`prepare`](Self::prepare).
    pub unsafe fn prepare_strip(&self, grid: &Grid, scratch: Scratch, strip: &Strip) {
        let first = grid.x.position(strip.columns.start, 0);
        // SAFETY: the caller's promise.
        unsafe { self.prepare(grid, scratch, strip, first, strip.columns.len()) };
    }

    /// Prepares for `pixels` of a strip, of which the first has its first tap at position `first`.
    ///
    /// # Safety
    /// `scratch` is this thread's, and the strip is no wider than the reader's spans allow.
    pub unsafe fn prepare(
        &self,
        grid: &Grid,
        scratch: Scratch,
        strip: &Strip,
        first: i64,
        pixels: usize,
    ) {
        let (channels, fold) = (grid.elements(), grid.x.fold());
        let pixels = pixels + self.layout.extra;
        for index in 0..self.layout.count {
            let first = first + (index * grid.x.dilation) as i64;
            let before = |edge: i64| ((edge - first).max(0) as usize).div_ceil(self.stride);
            let inside = before(0).min(pixels)..before(fold.len).min(pixels);
            let position = |pixel: usize| first + (pixel * self.stride) as i64;
            let element = |pixel: usize| (index * self.layout.pitch + pixel) * channels;
            let table = |pixel| scratch.table::<isize>(self.offsets).wrapping_add(element(pixel));
            // SAFETY: the table has an entry for each element of a line.
            unsafe {
                for edge in
                    [0..inside.start, inside.end..pixels].into_iter().filter(|_| !self.constant)
                {
                    let columns = edge.clone().filter_map(|pixel| fold.source(position(pixel)));
                    grid.list_offsets(&grid.input, strip.planes, columns, table(edge.start));
                }
                if !self.consecutive && self.shuffle(inside.len() * channels).is_none() {
                    let columns = inside.clone().map(|pixel| position(pixel) as usize);
                    grid.list_offsets(&grid.input, strip.planes, columns, table(inside.start));
                }
            }
            let source = if inside.is_empty() { 0 } else { position(inside.start) as isize };
            let span = Span {
                all: element(0)..element(pixels),
                inside: element(inside.start)..element(inside.end),
                source: source * grid.input.column,
            };
            // SAFETY: the table has an entry for each span.
            unsafe { scratch.table::<Span>(self.spans).add(index).write(span) };
        }
    }

    /// Fills `line` from the row that starts at `row`, or with `cval` if there is none.
    ///
    /// # Safety
    /// `scratch` is prepared, `row` is one of the input's, and the line is writable.
    #[inline]
    pub unsafe fn read(&self, scratch: Scratch, row: Option<*const u8>, line: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { self.read_rest(scratch, row, line, &Loan::default()) };
    }

    /// What a loop can take from the rows themselves, if it works in blocks of `block` elements and each
    /// element reads `reach` more.
    ///
    /// # Safety
    /// `scratch` is prepared.
    #[inline(always)]
    pub unsafe fn loan(&self, scratch: Scratch, block: usize, reach: usize) -> Loan {
        // SAFETY: the caller's promise.
        let (Span { all, inside, .. }, line) = unsafe {
            let spans = self.spans(scratch);
            (&spans[0], spans[spans.len() - 1].all.end * self.parts)
        };
        let (len, start) = (all.end.saturating_sub(reach), inside.start.next_multiple_of(block));
        let mut end = inside.end.saturating_sub(reach) / block * block;
        if end < len && len - end < block {
            end = end.saturating_sub(block);
        }
        if !self.lends || end < start + MIN_LOAN {
            return Loan::nothing(line);
        }
        let skipped =
            (if start > 0 { start + reach } else { 0 })..if end < len { end } else { line };
        Loan { lent: start..end, skipped: skipped.start.min(skipped.end)..skipped.end, line }
    }

    /// Like [`read`](Self::read), without what only the lent elements need.
    ///
    /// # Safety
    /// As for `read`, and the loan is for the same strip.
    #[inline(always)]
    pub unsafe fn read_rest(
        &self,
        scratch: Scratch,
        row: Option<*const u8>,
        line: *mut u8,
        loan: &Loan,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if let (Some(copy), Some(row)) = (self.copy, row) {
                let (span, offsets) = (&*scratch.table(self.spans), scratch.table(self.offsets));
                return copy(span, offsets, row, line, &loan.skipped);
            }
            for span in self.spans(scratch) {
                self.read_span(scratch, span, row, line, loan.skipped.clone());
            }
        }
    }

    /// Where the line would start if it were in the row, as lent elements are.
    ///
    /// # Safety
    /// `scratch` is prepared.
    #[inline]
    pub unsafe fn line_in(&self, scratch: Scratch, row: *const u8) -> *const u8 {
        // SAFETY: the caller's promise.
        let span = unsafe { &self.spans(scratch)[0] };
        row.wrapping_offset(span.source).wrapping_sub(span.inside.start * self.input_size)
    }

    /// Prefetches what the first span takes from `row`.
    ///
    /// # Safety
    /// `scratch` is prepared.
    #[inline]
    pub unsafe fn ahead(&self, scratch: Scratch, row: Option<*const u8>) -> Ahead<1> {
        let Some(row) = row.filter(|_| self.consecutive) else {
            return Ahead::none(scratch.start());
        };
        // SAFETY: the caller's promise.
        let line = unsafe { self.line_in(scratch, row) };
        Ahead { rows: [line], size: self.input_size / self.parts }
    }

    /// The whole line: the row itself where that is the same, and otherwise `line`, filled.
    ///
    /// # Safety
    /// As for [`read`](Self::read).
    #[inline(always)]
    pub unsafe fn borrow(
        &self,
        scratch: Scratch,
        row: Option<*const u8>,
        line: *mut u8,
    ) -> *const u8 {
        // SAFETY: the caller's promise.
        unsafe {
            match row.zip(self.lent_whole(scratch)) {
                Some((row, source)) => return row.wrapping_offset(source),
                _ => self.read(scratch, row, line),
            }
        }
        line
    }

    /// [`borrow`](Self::borrow)s each of the `rows`, with the `line` of its index. Those that are null become
    /// `missing`. Unless it `lends`, all are copied.
    ///
    /// # Safety
    /// As for [`read`](Self::read).
    #[inline(always)]
    pub unsafe fn borrow_all(
        &self,
        scratch: Scratch,
        rows: &mut [*const u8],
        missing: *const u8,
        line: impl Fn(usize) -> *mut u8,
        lends: bool,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(source) = self.lent_whole(scratch).filter(|_| lends) {
                for row in rows {
                    *row = if row.is_null() { missing } else { row.wrapping_offset(source) };
                }
                return;
            }
            for (index, row) in rows.iter_mut().enumerate() {
                if row.is_null() {
                    *row = missing;
                } else {
                    self.read(scratch, Some(*row), line(index));
                    *row = line(index);
                }
            }
        }
    }

    /// The offset of the line in a row, if it is a part of that.
    #[inline(always)]
    unsafe fn lent_whole(&self, scratch: Scratch) -> Option<isize> {
        // SAFETY: the promise of `read`.
        let Span { all, inside, source } = unsafe { &self.spans(scratch)[0] };
        (self.lends && inside == all).then_some(*source)
    }

    /// The shuffle, if it takes the inside of a span of `len` elements.
    #[inline]
    fn shuffle(&self, len: usize) -> Option<&Shuffle> {
        self.shuffle.as_ref().filter(|shuffle| shuffle.serves(len))
    }

    #[inline]
    unsafe fn spans(&self, scratch: Scratch) -> &[Span] {
        // SAFETY: `prepare` has written them.
        unsafe { slice::from_raw_parts(scratch.table(self.spans), self.layout.count) }
    }

    /// Reads a span, perhaps without a `skipped` part of its inside.
    unsafe fn read_span(
        &self,
        scratch: Scratch,
        span: &Span,
        row: Option<*const u8>,
        line: *mut u8,
        skipped: Range<usize>,
    ) {
        let (Span { all, inside, source }, intake) = (span.clone(), &self.intake);
        let at = |element: usize| intake.place(line, element);
        // SAFETY: `prepare` has written the offsets of every part that is gathered here.
        unsafe {
            let constant = |part: Range<usize>| {
                fill(self.dtype, at(part.start), part.len() * self.parts, self.cval)
            };
            let Some(row) = row else { return constant(all) };
            let gather = |part: Range<usize>| {
                let offsets = scratch.table::<isize>(self.offsets).add(part.start);
                let offsets = slice::from_raw_parts(offsets, part.len());
                intake.through(at(part.start), part.len(), |to| {
                    intake.conversion.gather(row, offsets, to)
                });
            };
            for edge in [all.start..inside.start, inside.end..all.end] {
                match (edge.is_empty(), self.constant) {
                    (true, _) => {}
                    (false, true) => constant(edge),
                    (false, false) => gather(edge),
                }
            }
            if let Some(shuffle) = self.shuffle(inside.len()) {
                return intake.through(at(inside.start), inside.len(), |to| {
                    shuffle.run(&intake.conversion, row.offset(source), to, inside.len());
                });
            } else if !self.consecutive {
                return gather(inside);
            }
            for part in span.without(&skipped) {
                if !part.is_empty() {
                    let from =
                        row.offset(source).add((part.start - inside.start) * self.input_size);
                    intake.run(from, at(part.start), part.len());
                }
            }
        }
    }
}

/// Fewer elements than this are quicker copied than handled apart.
const MIN_LOAN: usize = 512;

/// The part of a strip that a loop takes from the input's rows, which saves copying it into lines.
#[derive(Debug, Clone, Default)]
pub(crate) struct Loan {
    /// Whole blocks. What follows them is nothing or at least a block.
    lent: Range<usize>,
    /// The elements of a line that nothing else reads.
    skipped: Range<usize>,
    /// The elements in a line.
    pub line: usize,
}

impl Loan {
    /// No part of a `line` of so many elements.
    pub const fn nothing(line: usize) -> Self {
        Self { lent: 0..0, skipped: 0..0, line }
    }

    /// The parts of `0..len` that are not empty, and whether each is lent.
    #[inline]
    pub fn parts(&self, len: usize) -> impl Iterator<Item = (Range<usize>, bool)> {
        let Range { start, end } = self.lent;
        let parts = [(0..start, false), (start..end, true), (end..len, false)];
        parts.into_iter().filter(|(part, _)| !part.is_empty())
    }
}
