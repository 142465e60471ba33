use crate::{Axis, Border, DType, Kernel, Layout, Method, Mode, Nan, Result, Shape, require};

/// One value for each axis. It converts from a single value or from a tuple, rows first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pair<T> {
    /// Down the image.
    pub y: T,
    /// Across the image.
    pub x: T,
}

impl<T: Copy> From<T> for Pair<T> {
    fn from(both: T) -> Self {
        Self { y: both, x: both }
    }
}

impl<T> From<(T, T)> for Pair<T> {
    fn from((y, x): (T, T)) -> Self {
        Self { y, x }
    }
}

/// A kernel and how to apply it. Options that depend on each other or on the image are checked when the
/// filter is used.
///
/// ```
/// use faltung_core::{Border, Filter, Shape};
/// let panorama = Filter::gaussian(8.0)?.border((Border::Nearest, Border::Wrap)).stride(2);
/// assert_eq!(panorama.output_shape(Shape::new(101, 200))?, Shape::new(51, 100));
/// # Ok::<(), faltung_core::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Filter {
    kernel: Kernel,
    flip: bool,
    is_derivative: bool,
    mode: Mode,
    border: Option<Pair<Border>>,
    anchor: Option<Pair<usize>>,
    stride: Pair<usize>,
    dilation: Pair<usize>,
    pub(crate) cval: f64,
    pub(crate) dtype: Option<DType>,
    pub(crate) method: Method,
    pub(crate) nan: Nan,
}

impl Filter {
    /// Correlation: `out[i] = Σ w[j] · x[i + j − anchor]`.
    pub fn correlate(kernel: Kernel) -> Self {
        Self {
            kernel,
            flip: false,
            is_derivative: false,
            mode: Mode::Same,
            border: None,
            anchor: None,
            stride: 1.into(),
            dilation: 1.into(),
            cval: 0.0,
            dtype: None,
            method: Method::Auto,
            nan: Nan::Propagate,
        }
    }

    /// Convolution: `out[i] = Σ w[j] · x[i − j + anchor]`.
    pub fn convolve(kernel: Kernel) -> Self {
        Self { flip: true, ..Self::correlate(kernel) }
    }

    /// A correlation whose results have a sign, so that an integer image gives `f32` by default.
    pub fn derivative(kernel: Kernel) -> Self {
        Self { is_derivative: true, ..Self::correlate(kernel) }
    }

    /// A Gaussian blur; see [`Kernel::gaussian`].
    pub fn gaussian(sigma: impl Into<Pair<f64>>) -> Result<Self> {
        Kernel::gaussian(sigma).map(Self::correlate)
    }

    /// The mean over a window.
    pub fn box_mean(size: impl Into<Pair<usize>>) -> Result<Self> {
        Kernel::box_mean(size).map(Self::correlate)
    }

    /// Surrounds the image with its border: `(top, bottom)` rows and `(left, right)` columns, zeros by
    /// default. The image's own elements keep their bits.
    pub fn pad(rows: (usize, usize), columns: (usize, usize)) -> Self {
        Self::copy().mode(Mode::Padded(rows, columns))
    }

    /// Changes nothing but the layout and, if asked, the element type.
    pub fn copy() -> Self {
        Self::correlate(Kernel::identity())
    }

    /// Chooses which outputs are computed.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Chooses what lies outside the image.
    pub fn border(self, border: impl Into<Pair<Border>>) -> Self {
        Self { border: Some(border.into()), ..self }
    }

    /// The value of [`Border::Constant`]. It need not fit the image's type.
    pub fn cval(self, cval: f64) -> Self {
        Self { cval, ..self }
    }

    /// The tap that lies on the output's own pixel, `size / 2` by default. Only [`Mode::Same`] has one.
    pub fn anchor(self, anchor: impl Into<Pair<usize>>) -> Self {
        Self { anchor: Some(anchor.into()), ..self }
    }

    /// Keeps every n-th output, starting with the first.
    pub fn stride(self, stride: impl Into<Pair<usize>>) -> Self {
        Self { stride: stride.into(), ..self }
    }

    /// Spreads the taps n pixels apart.
    pub fn dilation(self, dilation: impl Into<Pair<usize>>) -> Self {
        Self { dilation: dilation.into(), ..self }
    }

    /// Chooses what a NaN in the input means.
    pub fn nan(self, nan: Nan) -> Self {
        Self { nan, ..self }
    }

    /// The output's element type, the input's by default.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Overrides the planner's choice. A method that cannot serve the kernel is an error.
    pub fn method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// The size of the result.
    pub fn output_shape(&self, input: Shape) -> Result<Shape> {
        let Pair { y, x } = self.axes(input)?;
        Ok(Shape { height: y.output, width: x.output, ..input })
    }

    /// A contiguous layout for the result, with its dimensions in the same order as the input's.
    pub fn output_layout(&self, input: Layout) -> Result<Layout> {
        let widens = self.is_derivative && input.dtype().is_integer();
        let default = if widens { DType::F32 } else { input.dtype() };
        input.contiguous_like(self.dtype.unwrap_or(default), self.output_shape(input.shape())?)
    }

    /// The kernel as it was given.
    pub const fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// Whether this is a convolution, and not a correlation.
    pub const fn convolves(&self) -> bool {
        self.flip
    }

    /// The weights in the order in which [`axes`](Self::axes) counts taps.
    pub fn correlation_kernel(&self) -> Kernel {
        if self.flip { self.kernel.flipped() } else { self.kernel.clone() }
    }

    /// The geometry of this filter on an image of the given size.
    pub fn axes(&self, input: Shape) -> Result<Pair<Axis>> {
        Ok(Pair { y: self.axis(input, true)?, x: self.axis(input, false)? })
    }

    fn axis(&self, image: Shape, vertical: bool) -> Result<Axis> {
        fn along<T>(vertical: bool, pair: impl Into<Pair<T>>) -> T {
            let Pair { y, x } = pair.into();
            if vertical { y } else { x }
        }
        let (rows, columns) = (self.kernel.rows(), self.kernel.columns());
        let input: usize = along(vertical, (image.height, image.width));
        let taps: usize = along(vertical, (rows, columns));
        let stride: usize = along(vertical, self.stride);
        let dilation: usize = along(vertical, self.dilation);
        for (name, step) in [("stride", stride), ("dilation", dilation)] {
            require!(step > 0, "the {name} must be at least 1");
            require!(step <= Axis::MAX_LEN, "the {name} {step} exceeds the limit of 2^40");
        }
        require!(
            self.anchor.is_none() || self.mode == Mode::Same,
            "an anchor has a meaning only in mode \"same\""
        );

        let reach = (taps - 1).saturating_mul(dilation);
        let (before, after) = match self.mode {
            Mode::Same => {
                let anchor = self.anchor.map_or(taps / 2, |anchor| along(vertical, anchor));
                require!(
                    anchor < taps,
                    "the anchor {anchor} is outside the {rows}x{columns} kernel"
                );
                let leading = if self.flip { taps - 1 - anchor } else { anchor };
                let before = leading.saturating_mul(dilation);
                (before, reach - before)
            }
            Mode::Valid => (0, 0),
            Mode::Full => (reach, reach),
            Mode::Padded(rows, columns) => along(vertical, Pair { y: rows, x: columns }),
        };
        let padded = input.saturating_add(before).saturating_add(after);
        require!(
            padded <= Axis::MAX_LEN,
            "the size overflows: a side of {input} with {before} and {after} of padding exceeds the \
             limit of 2^40"
        );
        let empty_stays_empty = padded == reach && input == 0 && self.mode != Mode::Valid;
        require!(
            padded > reach || empty_stays_empty,
            "the {rows}x{columns} kernel{} does not fit in the {}x{} image{}, so there is no output",
            if dilation > 1 { format!(" at dilation {dilation}") } else { String::new() },
            image.height,
            image.width,
            if padded > input { " and its padding" } else { "" }
        );

        let default = if self.mode == Mode::Same { Border::Symmetric } else { Border::Constant };
        let border = self.border.map_or(default, |border| along(vertical, border));
        let output = (padded - reach).div_ceil(stride);
        require!(
            input > 0 || output == 0 || border == Border::Constant,
            "an empty image has no {border} border"
        );
        Ok(Axis {
            input,
            output,
            taps,
            // A step that is never taken must not cost a fast path.
            stride: if output > 1 { stride } else { 1 },
            dilation: if taps > 1 { dilation } else { 1 },
            before: before as i64,
            border,
        })
    }
}
