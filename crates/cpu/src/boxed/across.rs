//! Window sums along a line.

use std::array;

use faltung_core::DType;

use super::add::{Adder, Mean};
use crate::grid::gcd;
use crate::plan::Setup;
use crate::scratch::{Buffer, LINE, Scratch};
use crate::vector::Ahead;

/// A window this short is summed in one pass.
const SHORT: usize = 8;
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
}

impl Across {
    /// For lines of up to `len` elements. It `subtracts` only if the sum of a whole line is exact, or wraps.
    pub fn new(setup: &mut Setup, len: usize, dtype: DType, subtracts: bool) -> Self {
        let (taps, size) = (setup.grid.x.taps, dtype.size());
        let step = setup.grid.x.dilation.saturating_mul(setup.grid.channels);
        let (scheme, margin) = if subtracts && taps >= PREFIX_TAPS {
            let lanes = setup.level.bytes() / size;
            let group = (lanes / gcd(lanes, step)).div_ceil(4);
            (Scheme::Prefix { group }, step.saturating_mul(4 * group))
        } else {
            (Scheme::Tree(tree(taps)), 0)
        };
        let lines = setup.space.reserve(3, len.saturating_add(margin).saturating_add(LINE), size);
        Self { adder: Adder { level: setup.level, dtype }, scheme, taps, step, margin, lines }
    }

    /// Where [`sum`](Self::sum) expects its input.
    pub fn line(&self, scratch: Scratch) -> *mut u8 {
        let margin = (self.margin * self.adder.dtype.size()).next_multiple_of(LINE);
        scratch.row(self.lines, 0).wrapping_add(margin)
    }

    /// # Safety
    /// `scratch` is this thread's.
    pub unsafe fn prepare(&self, scratch: Scratch) {
        let start = scratch.row(self.lines, 0);
        // SAFETY: the margin is part of the first line.
        unsafe { start.write_bytes(0, self.line(scratch).addr() - start.addr()) };
    }

    /// The sums of the windows in a line of `len` elements, which stays as it is. The last pass
    /// writes them or their means to `row` if it can, and the passes share out the prefetching of two lines.
    ///
    /// # Safety
    /// `scratch` is prepared, the line holds a window and is no longer than was reserved, and the
    /// sums are writable in `row`.
    pub unsafe fn sum(
        &self,
        scratch: Scratch,
        len: usize,
        row: Option<(*mut u8, Option<Mean>)>,
        ahead: [Option<Ahead<1>>; 2],
    ) -> *const u8 {
        let (line, step) = (self.line(scratch).cast_const(), self.step);
        let tap =
            |line: *const u8, tap: usize| line.wrapping_add(tap * step * self.adder.dtype.size());
        let [mut to, mut spare] = [1, 2].map(|row| scratch.row(self.lines, row));
        let outputs = len - (self.taps - 1) * step;
        let row = row.filter(|_| outputs >= self.adder.block());
        match self.scheme {
            Scheme::Tree(ref growths) => {
                let (mut sums, mut window) = (line, 1);
                for (pass, &Growth { copies, singles }) in growths.iter().enumerate() {
                    let terms: [_; 2 * SHORT] = array::from_fn(|i| match i.checked_sub(copies) {
                        None => tap(sums, i * window),
                        Some(single) => tap(line, copies * window + single),
                    });
                    window = copies * window + singles;
                    let (terms, ahead) =
                        (&terms[..copies + singles], share(ahead, len, pass, growths.len()));
                    let (row, mean) = row.filter(|_| window == self.taps).unwrap_or((to, None));
                    to = row;
                    // SAFETY: every window that is summed lies within the line.
                    unsafe {
                        match mean {
                            Some(mean) => self.adder.mean(mean, terms, to, outputs, ahead),
                            None => self.adder.sum(terms, to, len - (window - 1) * step, ahead),
                        }
                    }
                    (sums, to, spare) = (to, spare, to);
                }
                sums
            }
            // SAFETY: the sums start in the margin, with the prefix sum of nothing, and end with the line.
            Scheme::Prefix { group } => unsafe {
                let mut groups = line.sub(self.margin * self.adder.dtype.size());
                if group > 1 {
                    let terms: [_; 4] = array::from_fn(|i| tap(groups, i));
                    self.adder.sum(
                        &terms[..group],
                        to,
                        self.margin + len - (group - 1) * step,
                        None,
                    );
                    groups = to;
                }
                let terms = array::from_fn(|i| tap(groups, i * group));
                self.adder.accumulate(&terms, spare, len + step, self.margin);
                to = row.map_or(to, |(row, _)| row);
                self.adder.difference(&[tap(spare, self.taps), spare], to, outputs, ahead[1]);
                to
            },
        }
    }
}

/// The part of two lines of `len` elements that one of several passes prefetches. Memory is slower than any one
/// pass, so it must be kept busy during all of them.
fn share(lines: [Option<Ahead<1>>; 2], len: usize, pass: usize, passes: usize) -> Option<Ahead<1>> {
    let [Some(first), Some(second)] = lines else { return lines.into_iter().flatten().nth(pass) };
    let for_first = passes.div_ceil(2);
    let (Ahead { rows: [row], size }, pass, passes) = if pass < for_first {
        (first, pass, for_first)
    } else {
        (second, pass - for_first, passes - for_first)
    };
    let size = size / passes.min(2);
    (pass < 2).then(|| Ahead { rows: [row.wrapping_add(pass * len * size)], size })
}

/// What a vector of window sums takes.
pub(super) fn nanoseconds(taps: usize, subtracts: bool) -> f64 {
    if subtracts && taps >= PREFIX_TAPS {
        return 1.7;
    }
    tree(taps).iter().map(|growth| 0.2 * (growth.copies + growth.singles) as f64).sum()
}

/// The steps from single elements to a window of `taps`, chosen to need few loads.
fn tree(mut taps: usize) -> Vec<Growth> {
    let mut growths = Vec::new();
    while taps > 1 {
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
