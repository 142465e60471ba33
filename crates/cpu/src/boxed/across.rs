//! Window sums along a line.

use std::{array, slice};

use faltung_core::{DType, Kernel, gcd};

use super::add::{Adder, Destination};
use super::scan::Scan;
use crate::plan::Setup;
use crate::scratch::{Buffer, LINE, Scratch};
use crate::vector::Ahead;

/// A window this short is summed in one pass.
const SHORT: usize = 8;
/// Each growth of a tree but the first at least trebles the window.
const MAX_PASSES: usize = Kernel::MAX_SIDE.ilog(3) as usize + 1;
/// From this many taps on, prefix sums beat a tree.
const PREFIX_TAPS: usize = 17;

/// A window made of `copies` shorter windows and then `singles` elements.
#[derive(Debug, Clone, Copy)]
struct Growth {
    copies: usize,
    singles: usize,
}

#[derive(Debug)]
enum Scheme {
    /// Ever longer windows, each a sum of a few of the last. Nothing is subtracted, so a NaN stays in its
    /// own windows and rounding errors do not build up.
    Tree(Vec<Growth>),
    /// For whole numbers, the difference of two prefix sums. A prefix sum is the one that lies `4 * group` taps
    /// before it, which is a whole number of vectors, plus four sums of `group` taps.
    Prefix { group: usize },
    /// The same, with the prefix sums made in registers.
    Scan(Box<Scan>),
}

#[derive(Debug)]
pub(super) struct Across {
    adder: Adder,
    scheme: Scheme,
    taps: usize,
    /// The elements between taps.
    step: usize,
    /// The zeros before the line, in elements.
    margin: usize,
    /// The line, and two for partial sums.
    lines: Buffer,
    /// Where the line starts, and a [`Pass`] for each growth of a tree.
    start: Buffer,
    passes: Buffer,
}

/// A growth, with its addresses in one thread's scratch.
struct Pass {
    terms: [*const u8; 2 * SHORT],
    count: usize,
    to: *mut u8,
    /// The elements from the first of a window to its last.
    reach: usize,
}

impl Across {
    /// For lines of up to `len` elements. It `subtracts` only if the sum of a whole line is exact, or wraps.
    pub fn new(setup: &mut Setup, len: usize, dtype: DType, subtracts: bool) -> Self {
        let (taps, size) = (setup.grid.x.taps, dtype.size());
        let step = setup.grid.x.dilation.saturating_mul(setup.grid.channels);
        let scan = (dtype == DType::I32 && taps > SHORT).then(|| Scan::new(setup.level, step));
        let (scheme, margin) = if let Some(scan) = scan.flatten() {
            (Scheme::Scan(scan), 0)
        } else if subtracts && taps >= PREFIX_TAPS {
            let lanes = setup.level.bytes() / size;
            let group = (lanes / gcd(lanes, step)).div_ceil(4);
            (Scheme::Prefix { group }, step.saturating_mul(4 * group))
        } else {
            (Scheme::Tree(tree(taps)), 0)
        };
        let lines =
            setup.space.reserve(3, len.saturating_add(margin).saturating_add(2 * LINE), size);
        let (start, passes) =
            (setup.space.table::<*mut u8>(1), setup.space.table::<Pass>(MAX_PASSES));
        Self {
            adder: Adder { level: setup.level, dtype },
            scheme,
            taps,
            step,
            margin,
            lines,
            start,
            passes,
        }
    }

    /// Where [`sum`](Self::sum) expects its input.
    ///
    /// # Safety
    /// `scratch` is prepared.
    #[inline]
    pub unsafe fn line(&self, scratch: Scratch) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { *scratch.table(self.start) }
    }

    /// The fewest sums that [`sum`](Self::sum) writes.
    pub fn block(&self) -> usize {
        self.adder.block()
    }

    fn tap(&self, line: *const u8, tap: usize) -> *const u8 {
        line.wrapping_add(tap * self.step * self.adder.dtype.size())
    }

    /// Places the line so that its element `aligned` starts a cache line.
    ///
    /// # Safety
    /// `scratch` is this thread's.
    pub unsafe fn prepare(&self, scratch: Scratch, aligned: usize) {
        let (size, [first, mut to, mut spare]) =
            (self.adder.dtype.size(), [0, 1, 2].map(|row| scratch.row(self.lines, row)));
        let margin = ((self.margin + aligned) * size).next_multiple_of(LINE) - aligned * size;
        let line = first.wrapping_add(margin);
        // SAFETY: the margin is part of the first line, and the tables have room.
        unsafe {
            first.write_bytes(0, margin);
            *scratch.table(self.start) = line;
            let Scheme::Tree(growths) = &self.scheme else { return };
            let (mut sums, mut window) = (line, 1);
            for (pass, &Growth { copies, singles }) in growths.iter().enumerate() {
                let terms = array::from_fn(|i| match i.checked_sub(copies) {
                    None => self.tap(sums, i * window),
                    Some(single) => self.tap(line, copies * window + single),
                });
                window = copies * window + singles;
                let (count, reach) = (copies + singles, (window - 1) * self.step);
                scratch.table::<Pass>(self.passes).add(pass).write(Pass {
                    terms,
                    count,
                    to,
                    reach,
                });
                (sums, to, spare) = (to, spare, to);
            }
        }
    }

    /// The sums of the windows in a line of `len` elements, which stays as it is. The last pass
    /// writes them or their means to `row` if there is one, and the passes share out the prefetching of two lines.
    ///
    /// # Safety
    /// `scratch` is prepared, the line holds a window and is no longer than was reserved, and the
    /// sums, and at least a [block](Self::block), are writable in `row`.
    #[inline]
    pub unsafe fn sum(
        &self,
        scratch: Scratch,
        len: usize,
        row: Option<Destination>,
        ahead: [Option<Ahead<1>>; 2],
    ) -> *const u8 {
        // SAFETY: the caller's promise.
        let (line, step) = (unsafe { self.line(scratch).cast_const() }, self.step);
        let tap = |line, tap| self.tap(line, tap);
        let outputs = len - (self.taps - 1) * step;
        match self.scheme {
            // SAFETY: `prepare` has written the passes, and every window that is summed lies within the line.
            Scheme::Tree(ref growths) => unsafe {
                let (passes, mut sums) = (
                    slice::from_raw_parts(scratch.table::<Pass>(self.passes), growths.len()),
                    line,
                );
                for (index, pass) in passes.iter().enumerate() {
                    let (terms, ahead) =
                        (&pass.terms[..pass.count], share(ahead, len, index, passes.len()));
                    let to = row.filter(|_| index + 1 == passes.len()).unwrap_or((pass.to, None));
                    self.adder.sum(terms, to, len - pass.reach, ahead);
                    sums = to.0;
                }
                sums
            },
            // SAFETY: the lines have room for a cache line before the prefix sums and a block after them.
            Scheme::Scan(ref scan) => unsafe {
                let [to, spare] = [1, 2].map(|row| scratch.row(self.lines, row));
                spare.write_bytes(0, LINE);
                scan.run(line, spare.add(LINE), len);
                let (nothing, to) =
                    (spare.add(LINE - step * size_of::<i32>()), row.unwrap_or((to, None)));
                self.adder.difference(&[tap(nothing, self.taps), nothing], to, outputs, ahead[1]);
                to.0
            },
            // SAFETY: the sums start in the margin, with the prefix sum of nothing, and end with the line.
            Scheme::Prefix { group } => unsafe {
                let [to, spare] = [1, 2].map(|row| scratch.row(self.lines, row));
                let mut groups = line.sub(self.margin * self.adder.dtype.size());
                if group > 1 {
                    let terms: [_; 4] = array::from_fn(|i| tap(groups, i));
                    self.adder.sum(
                        &terms[..group],
                        (to, None),
                        self.margin + len - (group - 1) * step,
                        None,
                    );
                    groups = to;
                }
                let terms = array::from_fn(|i| tap(groups, i * group));
                self.adder.accumulate(&terms, spare, len + step, self.margin);
                let to = row.unwrap_or((to, None));
                self.adder.difference(&[tap(spare, self.taps), spare], to, outputs, ahead[1]);
                to.0
            },
        }
    }
}

/// The part of two lines of `len` elements that one of several passes prefetches. Memory is slower than any one
/// pass, so it must be kept busy during all of them.
#[inline]
fn share(lines: [Option<Ahead<1>>; 2], len: usize, pass: usize, passes: usize) -> Option<Ahead<1>> {
    let [Some(first), Some(second)] = lines else {
        return lines[0].or(lines[1]).filter(|_| pass == 0);
    };
    match (pass, passes) {
        (0, 2..) => Some(first),
        (1, 3..) | (2, _) => Some(second.half(pass - 1, len)),
        (0 | 1, _) => Some(second),
        _ => None,
    }
}

/// What a vector of window sums takes.
pub(super) fn nanoseconds(taps: usize, subtracts: bool) -> f64 {
    if subtracts && taps > SHORT {
        return 1.8;
    }
    tree(taps).iter().map(|growth| 0.3 * (growth.copies + growth.singles) as f64).sum()
}

/// The steps from single elements to a window of `taps`, chosen to need few loads.
fn tree(mut taps: usize) -> Vec<Growth> {
    let mut growths = Vec::new();
    // Even a single tap takes a pass, since the last one delivers.
    while taps > 1 || growths.is_empty() {
        let loads_per_factor =
            |copies: usize| (copies + taps % copies + 2) as f32 / (copies as f32).ln();
        let cheapest =
            || (3..=6).min_by(|&a, &b| loads_per_factor(a).total_cmp(&loads_per_factor(b)));
        let copies = if taps <= SHORT { taps } else { cheapest().unwrap_or(4) };
        growths.push(Growth { copies, singles: taps % copies });
        taps /= copies;
    }
    growths.reverse();
    growths
}
