use std::fmt;
use std::ops::Range;

use crate::{DType, Error, Result, require, strided};

/// The size of a stack of images: planes of rows of pixels of channels.
///
/// Planes and channels are both filtered independently; they differ only in where they usually sit in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Shape {
    pub planes: usize,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl Shape {
    /// One plane of one channel.
    pub const fn new(height: usize, width: usize) -> Self {
        Self { planes: 1, height, width, channels: 1 }
    }

    /// The same shape with another channel count.
    pub const fn channels(self, channels: usize) -> Self {
        Self { channels, ..self }
    }

    /// The same shape with another plane count.
    pub const fn planes(self, planes: usize) -> Self {
        Self { planes, ..self }
    }

    /// Planes, height, width and channels.
    pub const fn to_array(self) -> [usize; 4] {
        [self.planes, self.height, self.width, self.channels]
    }

    /// The number of elements, saturating at `usize::MAX`.
    pub fn len(self) -> usize {
        self.to_array().into_iter().fold(1, usize::saturating_mul)
    }

    /// Whether any side is zero.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.planes != 1 {
            write!(f, "{} planes of ", self.planes)?;
        }
        write!(f, "{}x{}", self.height, self.width)?;
        if self.channels != 1 {
            write!(f, "x{}", self.channels)?;
        }
        Ok(())
    }
}

/// The distance, in elements, between neighbours along each dimension of a [`Shape`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Strides {
    pub plane: isize,
    pub row: isize,
    pub column: isize,
    pub channel: isize,
}

impl Strides {
    /// The plane, row, column and channel stride.
    pub const fn to_array(self) -> [isize; 4] {
        [self.plane, self.row, self.column, self.channel]
    }

    const fn from_array([plane, row, column, channel]: [isize; 4]) -> Self {
        Self { plane, row, column, channel }
    }
}

/// Element type, shape and strides: everything about an array but its address.
///
/// A layout's size and every offset into it fit an `isize` when counted in bytes. The stride of a dimension
/// of length one carries no information and is normalised, so equal arrangements compare equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    dtype: DType,
    shape: Shape,
    strides: Strides,
}

impl Layout {
    /// Any strides, negative and zero ones included.
    pub fn strided(dtype: DType, shape: Shape, strides: Strides) -> Result<Self> {
        let sides = shape.to_array();
        let mut steps = strides.to_array();
        let (mut count, mut span) = (1_u128, 1_u128);
        for (side, step) in sides.into_iter().zip(steps) {
            count = count.saturating_mul(side.max(1) as u128);
            span =
                span.saturating_add(side.saturating_sub(1) as u128 * step.unsigned_abs() as u128);
        }
        require!(
            count.max(span).saturating_mul(dtype.size() as u128) <= isize::MAX as u128,
            "the size of a {shape} array of {dtype} overflows the address space"
        );
        let mut packed = 1;
        for (side, step) in sides.into_iter().zip(&mut steps).rev() {
            if side == 1 || shape.is_empty() {
                *step = packed;
            }
            packed *= side.max(1) as isize;
        }
        Ok(Self { dtype, shape, strides: Strides::from_array(steps) })
    }

    /// Contiguous, with the channels of a pixel side by side.
    pub fn interleaved(dtype: DType, shape: Shape) -> Result<Self> {
        Self::contiguous(dtype, shape, [0, 1, 2, 3])
    }

    /// Contiguous, with each channel of each plane in a block of its own.
    pub fn planar(dtype: DType, shape: Shape) -> Result<Self> {
        Self::contiguous(dtype, shape, [0, 3, 1, 2])
    }

    /// A contiguous layout whose dimensions lie in memory in the same order as this one's.
    pub fn contiguous_like(&self, dtype: DType, shape: Shape) -> Result<Self> {
        Self::contiguous(dtype, shape, self.memory_order())
    }

    /// The same elements with their dimensions renamed so that planes are outermost in memory and channels
    /// innermost. A contiguous layout becomes an interleaved one.
    pub fn outermost_first(&self) -> Self {
        let order = self.memory_order();
        let [planes, height, width, channels] = order.map(|i| self.shape.to_array()[i]);
        let strides = Strides::from_array(order.map(|i| self.strides.to_array()[i]));
        self.rearranged(Shape { planes, height, width, channels }, strides)
    }

    fn memory_order(&self) -> [usize; 4] {
        let mut order = [0; 4];
        strided::memory_order(&self.shape.to_array(), &self.strides.to_array(), &mut order);
        order
    }

    fn contiguous(dtype: DType, shape: Shape, outermost_first: [usize; 4]) -> Result<Self> {
        let mut steps = [0; 4];
        let mut step = 1_isize;
        for dimension in outermost_first.into_iter().rev() {
            steps[dimension] = step;
            step =
                step.saturating_mul(shape.to_array()[dimension].try_into().unwrap_or(isize::MAX));
        }
        Self::strided(dtype, shape, Strides::from_array(steps))
    }

    /// The element type.
    pub const fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size.
    pub const fn shape(&self) -> Shape {
        self.shape
    }

    /// The strides, in elements.
    pub const fn strides(&self) -> Strides {
        self.strides
    }

    /// The bytes that the elements take, gaps not counted.
    pub fn bytes(&self) -> usize {
        self.shape.len() * self.dtype.size()
    }

    /// The elements in one row: width times channels.
    pub const fn row_len(&self) -> usize {
        self.shape.width * self.shape.channels
    }

    /// Whether each row is [`row_len`](Self::row_len) consecutive elements, channels interleaved.
    pub const fn has_packed_rows(&self) -> bool {
        self.strides.channel == 1 && self.strides.column == self.shape.channels as isize
    }

    /// How many elements `[plane, row, column, channel]` lies from the origin, or `None` outside the shape.
    pub fn offset(&self, index: [usize; 4]) -> Option<isize> {
        let dimensions = self.shape.to_array().into_iter().zip(self.strides.to_array());
        dimensions.zip(index).map(|((side, step), i)| (i < side).then(|| i as isize * step)).sum()
    }

    /// The offsets, in elements from the origin, between which every element lies.
    pub fn extent(&self) -> Range<isize> {
        let Range { start, end } = self.addresses(0, 1);
        start as isize..end as isize
    }

    fn addresses(&self, origin: u64, size: usize) -> Range<i128> {
        strided::addresses(origin, size, &self.shape.to_array(), &self.strides.to_array())
    }

    /// Whether this array at address `origin` and `other` at `other_origin` may share bytes.
    pub fn may_overlap(&self, origin: u64, other: &Self, other_origin: u64) -> bool {
        let own = self.addresses(origin, self.dtype.size());
        strided::overlap(own, other.addresses(other_origin, other.dtype.size()))
    }

    /// Fails unless every index has an element of its own, as an output needs.
    pub fn require_distinct_elements(&self) -> Result<()> {
        let steps = self.strides.to_array();
        require!(
            strided::has_distinct_elements(&self.shape.to_array(), &steps),
            "the output overlaps itself: its shape is {} and its strides are {steps:?}",
            self.shape
        );
        Ok(())
    }

    /// A window of every plane, and the offset of its origin.
    pub fn crop(&self, rows: Range<usize>, columns: Range<usize>) -> Result<(Self, isize)> {
        let inside = |range: &Range<usize>, side| range.start <= range.end && range.end <= side;
        require!(
            inside(&rows, self.shape.height) && inside(&columns, self.shape.width),
            "rows {rows:?} and columns {columns:?} are not inside a {} image",
            self.shape
        );
        let shape = Shape { height: rows.len(), width: columns.len(), ..self.shape };
        let origin = self.offset([0, rows.start, columns.start, 0]).unwrap_or(0);
        Ok((Self::strided(self.dtype, shape, self.strides)?, origin))
    }

    /// A range of the planes, and the offset of its origin.
    pub fn crop_planes(&self, planes: Range<usize>) -> Result<(Self, isize)> {
        require!(
            planes.start <= planes.end && planes.end <= self.shape.planes,
            "planes {planes:?} are not among {}",
            self.shape.planes
        );
        let origin = self.offset([planes.start, 0, 0, 0]).unwrap_or(0);
        Ok((Self::strided(self.dtype, self.shape.planes(planes.len()), self.strides)?, origin))
    }

    /// Rows and columns exchanged.
    pub fn transposed(&self) -> Self {
        let Shape { height, width, .. } = self.shape;
        let Strides { row, column, .. } = self.strides;
        self.rearranged(
            Shape { height: width, width: height, ..self.shape },
            Strides { row: column, column: row, ..self.strides },
        )
    }

    /// The same elements as planes of one channel, where one stride reaches them all.
    pub(crate) fn channels_as_planes(&self) -> Option<Self> {
        let Shape { planes, channels, .. } = self.shape;
        let Strides { plane, channel, .. } = self.strides;
        (planes == 1 || Some(plane) == channel.checked_mul(channels as isize)).then(|| {
            let shape = self.shape.planes(planes * channels).channels(1);
            self.rearranged(shape, Strides { plane: channel, ..self.strides })
        })
    }

    fn rearranged(&self, shape: Shape, strides: Strides) -> Self {
        Self::strided(self.dtype, shape, strides).expect("the same elements have the same size")
    }

    /// Fails unless this is the layout that a plan was made for.
    pub fn require_planned(&self, role: &str, planned: &Self) -> Result<()> {
        if self == planned {
            return Ok(());
        }
        Err(Error::Invalid(format!("the plan's {role} is {planned}, but this one is {self}")))
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} with strides {:?}", self.shape, self.dtype, self.strides.to_array())
    }
}
