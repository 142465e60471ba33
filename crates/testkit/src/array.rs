use faltung_core::{DType, Element, Image, Layout, Shape, Strides, View, ViewMut, with_element};

/// How a test array lies in its buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrangement {
    /// Contiguous, channels side by side.
    Interleaved,
    /// Contiguous, one block a channel.
    Planar,
    /// Interleaved rows with gaps between them, at an odd offset.
    Cropped,
    /// Interleaved rows that start at multiples of 16 elements.
    Pitched,
    /// Columns are contiguous.
    ColumnMajor,
    /// Rows run upwards in memory.
    BottomUp,
    /// Columns run backwards and every other element is skipped.
    Scattered,
}

impl Arrangement {
    /// Every arrangement.
    pub const ALL: [Self; 7] = [
        Self::Interleaved,
        Self::Planar,
        Self::Cropped,
        Self::Pitched,
        Self::ColumnMajor,
        Self::BottomUp,
        Self::Scattered,
    ];

    fn strides(self, shape: Shape) -> Strides {
        let [_, h, w, c] = shape.to_array().map(|side| side as isize);
        let pitch = (w * c + 15) / 16 * 16;
        let [plane, row, column, channel] = match self {
            Self::Interleaved => [h * w * c, w * c, c, 1],
            Self::Planar => [h * w * c, w, 1, h * w],
            Self::Cropped => [(h + 1) * (w * c + 3), w * c + 3, c, 1],
            Self::Pitched => [h * pitch, pitch, c, 1],
            Self::ColumnMajor => [h * w * c, c, h * c, 1],
            Self::BottomUp => [h * w * c, -w * c, c, 1],
            Self::Scattered => [2 * h * w * c, 2 * w * c, -2 * c, 2],
        };
        Strides { plane, row, column, channel }
    }
}

/// An array inside a buffer whose other elements hold a marker, so that stray writes show.
#[derive(Debug)]
pub struct Array {
    /// The whole buffer, as one row.
    pub buffer: Image,
    /// The index in the buffer of the first pixel.
    pub origin: usize,
    /// The array's layout.
    pub layout: Layout,
}

const MARKER: f64 = 113.0;

/// Every `[plane, row, column, channel]` of a shape.
pub(crate) fn indices(shape: Shape) -> impl Iterator<Item = [usize; 4]> {
    let Shape { height, width, channels, .. } = shape;
    (0..shape.len()).map(move |i| {
        let pixel = i / channels;
        [pixel / width / height, pixel / width % height, pixel % width, i % channels]
    })
}

impl Array {
    /// An array that holds the marker everywhere.
    pub fn marked(dtype: DType, shape: Shape, arrangement: Arrangement) -> Self {
        let layout = Layout::strided(dtype, shape, arrangement.strides(shape)).unwrap();
        let margin = usize::from(arrangement == Arrangement::Cropped);
        let len = layout.extent().len() + 2 * margin;
        let buffer = with_element!(dtype, T => Image::new(vec![T::from_f64(MARKER); len], Shape::new(1, len)));
        Self {
            buffer: buffer.unwrap(),
            origin: margin + layout.extent().start.unsigned_abs(),
            layout,
        }
    }

    /// Sets every element, in the order of planes, rows, columns and channels.
    pub fn fill(&mut self, mut value: impl FnMut() -> f64) {
        with_element!(self.layout.dtype(), T => {
            let elements = self.buffer.as_mut_slice::<T>().unwrap();
            for index in indices(self.layout.shape()) {
                let offset = self.layout.offset(index).unwrap();
                elements[self.origin.strict_add_signed(offset)] = T::from_f64(value());
            }
        });
    }

    /// Lends the array as an input.
    pub fn view(&self) -> View<'_> {
        let (shape, strides) = (self.layout.shape(), self.layout.strides());
        with_element!(self.layout.dtype(), T => {
            View::strided(self.buffer.as_slice::<T>().unwrap(), self.origin, shape, strides).unwrap()
        })
    }

    /// Lends the array as an output.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        let (shape, strides) = (self.layout.shape(), self.layout.strides());
        with_element!(self.layout.dtype(), T => {
            let elements = self.buffer.as_mut_slice::<T>().unwrap();
            ViewMut::strided(elements, self.origin, shape, strides).unwrap()
        })
    }

    /// Whether the buffer around the array still holds the marker.
    pub(crate) fn surroundings_untouched(mut self) -> bool {
        self.fill(|| MARKER);
        let buffer = self.buffer.view();
        indices(self.buffer.shape()).all(|index| buffer.get(index) == Some(MARKER))
    }
}
