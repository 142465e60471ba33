use std::ops::Range;
use std::str::FromStr;

use crate::error::choose;
use crate::{Border, Error, Fold, Result, require};

/// Which outputs a filter computes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub enum Mode {
    /// One for each input. The default border is [`Border::Symmetric`].
    #[default]
    Same,
    /// Those that read no border.
    Valid,
    /// Those that read any of the image. The default border is zeros.
    Full,
    /// Those that are valid after padding by `((top, bottom), (left, right))`. The default border is zeros.
    Padded((usize, usize), (usize, usize)),
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        require!(
            name.parse::<Border>().is_err() && !["reflect", "mirror"].contains(&name),
            "{name:?} belongs to the option \"border\": a mode is same, valid or full"
        );
        choose("mode", name, &[("same", Self::Same), ("valid", Self::Valid), ("full", Self::Full)])
    }
}

/// Mode, anchor, flip, stride and dilation along one axis, reduced to a correlation:
/// tap `j` of output `i` reads position `i * stride + j * dilation - before`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Axis {
    /// The input's length.
    pub input: usize,
    /// The output's length.
    pub output: usize,
    /// The kernel's length.
    pub taps: usize,
    /// The distance between the positions of neighbouring outputs.
    pub stride: usize,
    /// The distance between neighbouring taps.
    pub dilation: usize,
    /// How far before the image the first output starts reading; negative in a [`band`](Self::band).
    pub before: i64,
    /// What positions outside `0..input` hold.
    pub border: Border,
}

impl Axis {
    /// The longest padded axis, and the largest stride or dilation.
    pub const MAX_LEN: usize = 1 << 40;

    /// An axis that passes `len` elements through unchanged.
    pub const fn identity(len: usize) -> Self {
        let border = Border::Nearest;
        Self { input: len, output: len, taps: 1, stride: 1, dilation: 1, before: 0, border }
    }

    /// The distance from the first tap to the last.
    pub const fn reach(&self) -> usize {
        (self.taps - 1) * self.dilation
    }

    /// The position that a tap of an output reads.
    #[inline]
    pub const fn position(&self, output: usize, tap: usize) -> i64 {
        (output * self.stride + tap * self.dilation) as i64 - self.before
    }

    /// The border, as a map from positions to source indices.
    pub fn fold(&self) -> Fold {
        self.border.fold(self.input)
    }

    /// The positions that a range of outputs reads.
    pub fn footprint(&self, outputs: Range<usize>) -> Range<i64> {
        let start = self.position(outputs.start, 0);
        if outputs.is_empty() {
            return start..start;
        }
        start..self.position(outputs.end - 1, self.taps - 1) + 1
    }

    /// The smallest range of input indices that holds all that a range of outputs reads, borders resolved.
    pub fn sources(&self, outputs: Range<usize>) -> Range<usize> {
        let (footprint, fold) = (self.footprint(outputs), self.fold());
        let inside = footprint.start.max(0)..footprint.end.min(fold.len);
        // One period on each side shows every source that a longer stretch would.
        let left = (footprint.start..footprint.end.min(0)).take(fold.period as usize);
        let right = (footprint.start.max(fold.len)..footprint.end).take(fold.period as usize);
        let ends = inside.clone().take(1).chain(inside.rev().take(1));
        let hull = left.chain(ends).chain(right).filter_map(|position| fold.source(position));
        hull.map(|source| source..source + 1)
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or(0..0)
    }

    /// Whether any output reads outside the image.
    pub fn reads_border(&self) -> bool {
        self.overhang() != (0, 0)
    }

    /// Whether any output reads the constant of a constant border.
    pub fn reads_cval(&self) -> bool {
        self.border == Border::Constant && self.reads_border()
    }

    /// The axis that computes only a range of the outputs, from the same input.
    pub fn band(&self, outputs: Range<usize>) -> Self {
        Self { output: outputs.len(), before: -self.position(outputs.start, 0), ..*self }
    }

    /// The positions to cut out for a range of the outputs, and the axis that computes them from that cut alone.
    /// Only a wrapping border makes positions leave the image: they go on at its other end.
    pub fn window(&self, outputs: Range<usize>) -> (Range<i64>, Self) {
        let (Range { start, end }, fold) = (self.footprint(outputs.clone()), self.fold());
        // A cut that ends where the image does has the same border there, if it holds all that the border repeats.
        let depth = |beyond: i64| if fold.mirror > 0 { beyond + 1 } else { 1 };
        let first =
            if end > fold.len { start.min(fold.len - depth(end - fold.len)) } else { start };
        let last = if start < 0 { end.max(depth(-start)) } else { end };
        let cut = match self.border {
            Border::Wrap => start..end,
            _ => first.max(0)..last.min(fold.len),
        };
        let (input, before) = ((cut.end - cut.start) as usize, cut.start - start);
        (cut, Self { input, before, ..self.band(outputs) })
    }

    /// How many positions the outputs read before the image, and after it.
    pub fn overhang(&self) -> (usize, usize) {
        let Range { start, end } = self.footprint(0..self.output);
        ((-start).max(0) as usize, (end - self.input as i64).max(0) as usize)
    }
}

/// The greatest common divisor, as of a stride and a dilation.
pub const fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
