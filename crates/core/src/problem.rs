use crate::{
    Axis, Border, DType, Filter, Interpolation, Kernel, Layout, Method, Nan, Pair, Result, Shape,
    View, ViewMut, require,
};

/// A filter on arrays of known layouts, checked and reduced to a plain correlation.
///
/// The arrays are described in the way that is fastest to walk, which may differ from the caller's:
/// column-major arrays are transposed along with the kernel, and planar channels become planes. The
/// addresses of their first elements do not change.
#[derive(Debug, Clone)]
pub struct Problem {
    y: Axis,
    x: Axis,
    kernel: Kernel,
    cval: f64,
    method: Method,
    interpolates: bool,
    input: Layout,
    output: Layout,
    given: (Layout, Layout),
}

impl Problem {
    /// Checks that `filter` takes `input` to `output`.
    pub fn new(filter: &Filter, input: Layout, output: Layout) -> Result<Self> {
        let Pair { y, x } = filter.axes(input.shape())?;
        let expected = Shape { height: y.output, width: x.output, ..input.shape() };
        require!(
            output.shape() == expected,
            "the output is {}, but this filter makes {expected} from {}",
            output.shape(),
            input.shape()
        );
        if let Some(dtype) = filter.dtype {
            require!(output.dtype() == dtype, "the output holds {}, not {dtype}", output.dtype());
        }
        output.require_distinct_elements()?;

        let interpolates = filter.nan == Nan::Interpolate;
        let kernel = filter.correlation_kernel();
        require!(
            !interpolates || !kernel.sums_to_zero(),
            "missing pixels cannot be interpolated under a kernel that sums to zero"
        );

        let cval = if y.reads_cval() || x.reads_cval() { filter.cval } else { 0.0 };
        let mut problem = Self {
            y,
            x,
            kernel,
            cval,
            interpolates: interpolates && (cval.is_nan() || !input.dtype().is_integer()),
            method: filter.method,
            input,
            output,
            given: (input, output),
        };
        problem.orient_along_memory();
        Ok(problem)
    }

    fn orient_along_memory(&mut self) {
        let column_major = |layout: &Layout| {
            let (shape, strides) = (layout.shape(), layout.strides());
            shape.height > 1 && (shape.width == 1 || strides.row.abs() < strides.column.abs())
        };
        if column_major(&self.input) && column_major(&self.output) {
            std::mem::swap(&mut self.y, &mut self.x);
            self.kernel = self.kernel.transposed();
            (self.input, self.output) = (self.input.transposed(), self.output.transposed());
        }
        let packed = |layouts: [Layout; 2]| layouts.iter().filter(|l| l.has_packed_rows()).count();
        if let (Some(input), Some(output)) =
            (self.input.channels_as_planes(), self.output.channels_as_planes())
            && packed([input, output]) > packed([self.input, self.output])
        {
            (self.input, self.output) = (input, output);
        }
    }

    /// The geometry down the image.
    pub const fn y(&self) -> Axis {
        self.y
    }

    /// The geometry across the image.
    pub const fn x(&self) -> Axis {
        self.x
    }

    /// The weights, in correlation order.
    pub const fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// The value wherever either axis has a constant border and is outside; 0 if no output reads it.
    pub const fn cval(&self) -> f64 {
        self.cval
    }

    /// The method that the caller asked for.
    pub const fn method(&self) -> Method {
        self.method
    }

    /// The input, as back ends walk it. It may be empty while the output is not: then all is `cval`.
    pub const fn input(&self) -> Layout {
        self.input
    }

    /// The output, as back ends walk it.
    pub const fn output(&self) -> Layout {
        self.output
    }

    /// Whether missing pixels are to be left out, which takes a second sum under the same recipe; see
    /// [`interpolation`](Self::interpolation).
    pub const fn interpolates(&self) -> bool {
        self.interpolates
    }

    /// The problems that make up this one where it [`interpolates`](Self::interpolates). Their arrays have the
    /// shapes of [`input`](Self::input) and [`output`](Self::output).
    pub fn interpolation(&self) -> Result<Interpolation> {
        let wide = [self.input, self.output]
            .iter()
            .any(|array| matches!(array.dtype(), DType::I32 | DType::F64));
        let magnitude = self.kernel.magnitude();
        let (dtype, resolution) = if wide || !(1e-18..1e18).contains(&magnitude) {
            (DType::F64, 1e-12)
        } else {
            (DType::F32, 1e-4)
        };
        let part = |from, cval| {
            let input = Layout::interleaved(from, self.input.shape())?;
            let output = Layout::interleaved(dtype, self.output.shape())?;
            Ok(Self {
                cval,
                interpolates: false,
                input,
                output,
                given: (input, output),
                ..self.clone()
            })
        };
        let missing = self.cval.is_nan();
        let border_counts = !missing && (self.y.reads_cval() || self.x.reads_cval());
        Ok(Interpolation {
            values: part(dtype, if missing { 0.0 } else { self.cval })?,
            weights: part(DType::U8, if border_counts { 1.0 } else { 0.0 })?,
            total: self.kernel.sum(),
            least: (resolution * magnitude).min(self.kernel.sum().abs() / 2.0),
        })
    }

    /// The same filter on interleaved arrays of so many planes, along axes from [`Axis::window`].
    pub fn part(&self, planes: usize, Pair { y, x }: Pair<Axis>) -> Result<Self> {
        // Back ends trust the axes, whose fields anyone can set.
        let is_window = |part: Axis, whole: Axis| {
            let moved =
                Axis { input: part.input, output: part.output, before: part.before, ..whole };
            let is_near =
                part.before.unsigned_abs().max(part.input as u64) <= 2 * Axis::MAX_LEN as u64;
            let has_sources = part.input > 0 || whole.border == Border::Constant;
            part == moved && part.output <= whole.output && is_near && has_sources
        };
        require!(
            is_window(y, self.y) && is_window(x, self.x),
            "these are no windows of the filter's axes"
        );
        let layout = |whole: Layout, height, width| {
            Layout::interleaved(whole.dtype(), Shape { planes, height, width, ..whole.shape() })
        };
        let input = layout(self.input, y.input, x.input)?;
        let output = layout(self.output, y.output, x.output)?;
        Ok(Self { y, x, input, output, given: (input, output), ..self.clone() })
    }

    /// The largest magnitude that can be read, if everything that can be read is a whole number.
    pub fn whole_input_bound(&self) -> Option<f64> {
        let (low, high) = self.input.dtype().range();
        (self.input.dtype().is_integer() && self.cval.fract() == 0.0)
            .then(|| high.max(-low).max(self.cval.abs()))
    }

    /// The layouts that [`new`](Self::new) was given.
    pub const fn given(&self) -> (Layout, Layout) {
        self.given
    }

    /// Fails unless these are the layouts that [`new`](Self::new) was given.
    pub fn require_layouts(&self, input: Layout, output: Layout) -> Result<()> {
        input.require_planned("input", &self.given.0)?;
        output.require_planned("output", &self.given.1)
    }

    /// Checks the caller's views and returns them with the layouts [`input`](Self::input) and
    /// [`output`](Self::output).
    pub fn bind<'i, 'o>(
        &self,
        input: View<'i>,
        mut output: ViewMut<'o>,
    ) -> Result<(View<'i>, ViewMut<'o>)> {
        self.require_layouts(input.layout(), output.layout())?;
        // SAFETY: each layout covers exactly the elements of the given one, which the views borrow.
        // `new` has found those of the output distinct.
        unsafe {
            let output = ViewMut::from_raw_unchecked(output.as_mut_ptr(), self.output);
            Ok((View::from_raw(input.as_ptr(), self.input), output))
        }
    }
}
