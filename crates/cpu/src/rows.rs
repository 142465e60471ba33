//! The edges of every algorithm: rows come in with their borders resolved and go out in the output's type
//! and layout. Whatever is not consecutive in memory goes through a table of offsets.

use std::ops::Range;
use std::slice;

use faltung_core::{Axis, Border, DType};

use crate::convert::{Conversion, fill, scatter};
use crate::grid::{Grid, Phases};
use crate::plan::Setup;
use crate::scratch::{Buffer, Scratch};

/// Where in a line the taps of an axis find their inputs.
///
/// A line holds one row for one strip, arranged so that the inputs of any one tap are consecutive. Without
/// a stride that is a single span of the padded row; with one it is a span for each residue of the taps'
/// positions. Taps that are farther apart than the strip is wide get a span each.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Spans {
    count: usize,
    /// The pixels between a tap and the next one in its span.
    shift: usize,
    /// The pixels that a span holds beyond the strip's width.
    extra: usize,
    /// The pixels between spans.
    pitch: usize,
}

impl Spans {
    pub fn new(axis: &Axis, strip: usize) -> Self {
        let Phases { count: shift, advance } = Phases::of(axis);
        let count = if shift > strip { axis.taps } else { advance.min(axis.taps) };
        let extra = (axis.taps - 1) / count * shift;
        Self { count, shift, extra, pitch: strip + extra }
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

/// One span of the current strip, in elements of the line.
#[derive(Clone)]
struct Span {
    all: Range<usize>,
    /// The part that needs no table, or, if there is none, the part that is not `cval`.
    inside: Range<usize>,
    /// The offset of that part's first element in the row.
    source: isize,
}

/// Turns rows of the input into lines.
#[derive(Debug)]
pub(crate) struct Reader {
    layout: Spans,
    stride: usize,
    consecutive: bool,
    constant: bool,
    cval: f64,
    dtype: DType,
    conversion: Conversion,
    spans: Buffer,
    offsets: Buffer,
}

impl Reader {
    /// A reader of pixels that lie `stride` apart, which multiplies them by `scale`.
    pub fn new(setup: &mut Setup, layout: Spans, stride: usize, dtype: DType, scale: f64) -> Self {
        let Grid { x, input, channels, cval, .. } = setup.grid;
        Self {
            layout,
            stride,
            consecutive: input.packed && stride == 1,
            constant: x.border == Border::Constant,
            cval: cval * scale,
            dtype,
            conversion: Conversion::new(setup.level, input.dtype, dtype, scale),
            spans: setup.space.table::<Span>(layout.count),
            offsets: setup.space.table::<isize>(layout.pixels().saturating_mul(channels)),
        }
    }

    /// Prepares for a strip of `pixels` whose first tap reads position `first`.
    ///
    /// # Safety
    /// `scratch` is this thread's, and the strip is no wider than the reader's spans allow.
    pub unsafe fn prepare(&self, grid: &Grid, scratch: Scratch, first: i64, pixels: usize) {
        let (channels, fold) = (grid.channels, grid.x.fold());
        let pixels = pixels + self.layout.extra;
        for index in 0..self.layout.count {
            let first = first + (index * grid.x.dilation) as i64;
            let before = |edge: i64| ((edge - first).max(0) as usize).div_ceil(self.stride);
            let inside = before(0).min(pixels)..before(fold.len).min(pixels);
            let source = |pixel: usize| {
                let column = fold.source(first + (pixel * self.stride) as i64).unwrap_or(0);
                column as isize * grid.input.column
            };
            let element = |pixel: usize| (index * self.layout.pitch + pixel) * channels;
            let skipped = if self.consecutive { inside.clone() } else { 0..0 };
            for pixel in (0..skipped.start).chain(skipped.end..pixels) {
                let table = scratch.table::<isize>(self.offsets).wrapping_add(element(pixel));
                let source = source(pixel);
                for channel in 0..channels {
                    // SAFETY: the table has an entry for each element of a line.
                    unsafe { *table.add(channel) = source + channel as isize * grid.input.channel };
                }
            }
            let span = Span {
                all: element(0)..element(pixels),
                inside: element(inside.start)..element(inside.end),
                source: source(inside.start),
            };
            // SAFETY: the table has an entry for each span.
            unsafe { scratch.table::<Span>(self.spans).add(index).write(span) };
        }
    }

    /// The line of a single span: the row itself where that is the same, and otherwise `line`, filled.
    ///
    /// # Safety
    /// As for [`read`](Self::read).
    #[inline]
    pub unsafe fn borrow(&self, scratch: Scratch, row: *const u8, line: *mut u8) -> *const u8 {
        // SAFETY: the caller's promise.
        unsafe {
            let span = &*scratch.table::<Span>(self.spans);
            if self.consecutive
                && self.conversion.is_copy
                && span.inside == span.all
                && !span.all.is_empty()
            {
                return row.offset(span.source);
            }
            self.read(scratch, Some(row), line);
        }
        line
    }

    /// Fills `line` from the row that starts at `row`, or with `cval` if there is none.
    ///
    /// # Safety
    /// `scratch` is prepared, `row` is one of the input's, and the line is writable.
    #[inline]
    pub unsafe fn read(&self, scratch: Scratch, row: Option<*const u8>, line: *mut u8) {
        let at = |element: usize| line.wrapping_add(element * self.conversion.size);
        // SAFETY: `prepare` has written the spans, and the offsets of every part that is gathered here.
        unsafe {
            let constant =
                |part: Range<usize>| fill(self.dtype, at(part.start), part.len(), self.cval);
            let gather = |row, part: Range<usize>| {
                let offsets = scratch.table::<isize>(self.offsets).add(part.start);
                let offsets = slice::from_raw_parts(offsets, part.len());
                self.conversion.gather(row, offsets, at(part.start));
            };
            for span in slice::from_raw_parts(scratch.table::<Span>(self.spans), self.layout.count)
            {
                let Span { all, inside, source } = span.clone();
                let Some(row) = row else {
                    constant(all);
                    continue;
                };
                for edge in [all.start..inside.start, inside.end..all.end] {
                    match (edge.is_empty(), self.constant) {
                        (true, _) => {}
                        (false, true) => constant(edge),
                        (false, false) => gather(row, edge),
                    }
                }
                if !self.consecutive {
                    gather(row, inside);
                } else if !inside.is_empty() {
                    self.conversion.run(row.offset(source), at(inside.start), inside.len());
                }
            }
        }
    }
}

/// Turns lines of sums into rows of the output.
#[derive(Debug)]
pub(crate) struct Writer {
    dtype: DType,
    conversion: Conversion,
    /// For an output whose rows are not packed: the converted line, and where its elements go.
    scattered: Option<(Buffer, Buffer)>,
}

impl Writer {
    pub fn new(setup: &mut Setup, strip: usize, sums: DType, scale: f64) -> Self {
        let Grid { output, channels, .. } = setup.grid;
        let (len, space) = (strip * channels, &mut setup.space);
        Self {
            dtype: output.dtype,
            conversion: Conversion::new(setup.level, sums, output.dtype, scale),
            scattered: (!output.packed)
                .then(|| (space.reserve(1, len, output.dtype.size()), space.table::<isize>(len))),
        }
    }

    /// Whether a line is the same as its part of the row, and so can be computed in place.
    pub const fn is_transparent(&self) -> bool {
        self.conversion.is_copy && self.scattered.is_none()
    }

    /// # Safety
    /// `scratch` is this thread's, and `pixels` are at most a strip.
    pub unsafe fn prepare(&self, grid: &Grid, scratch: Scratch, pixels: usize) {
        let Some((_, offsets)) = self.scattered else { return };
        let mut entry = scratch.table::<isize>(offsets);
        for pixel in 0..pixels as isize {
            for channel in 0..grid.channels as isize {
                // SAFETY: the table has an entry for each element of a strip.
                unsafe { *entry = pixel * grid.output.column + channel * grid.output.channel };
                entry = entry.wrapping_add(1);
            }
        }
    }

    /// # Safety
    /// `scratch` is prepared for a strip of `len` elements, which `line` holds and which starts at `row`.
    #[inline]
    pub unsafe fn write(&self, scratch: Scratch, mut line: *const u8, row: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            let Some((converted, offsets)) = self.scattered else {
                return self.conversion.run(line, row, len);
            };
            if !self.conversion.is_copy {
                self.conversion.run(line, scratch.row(converted, 0), len);
                line = scratch.row(converted, 0);
            }
            scatter(self.dtype, line, row, slice::from_raw_parts(scratch.table(offsets), len));
        }
    }
}
