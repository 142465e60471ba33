use faltung_core::{
    Arithmetic, Axis, DType, Layout, Problem, Recipe, Result, Shape, Strides, cval_after, require,
};

use crate::kernels::CHUNK;

/// The memory that a schedule reads and writes. All but the first two are scratch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Buffer {
    Input,
    Output,
    /// An input made fit for tiles.
    PackedInput,
    /// An output before it is spread to its strides.
    PackedOutput,
    /// The result of the first of two passes.
    Between,
    Table,
    /// What a transform's last round gave.
    Kept,
    State,
    /// To interpolate: the input without its NaNs, where it has numbers, and what the filter makes of each.
    Values,
    Present,
    ValueSums,
    WeightSums,
}

impl Buffer {
    pub(crate) const COUNT: usize = Self::WeightSums as usize + 1;
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Operand {
    pub buffer: Buffer,
    pub layout: Layout,
}

impl Operand {
    /// Scratch with packed, aligned rows.
    pub(super) fn scratch(buffer: Buffer, dtype: DType, shape: Shape) -> Result<Self> {
        let pitch = (shape.width * shape.channels).next_multiple_of(CHUNK / dtype.size());
        let pitched =
            Layout::interleaved(dtype, Shape { width: pitch, channels: 1, ..shape })?.strides();
        let strides = Strides { column: shape.channels as isize, channel: 1, ..pitched };
        Ok(Self { buffer, layout: Layout::strided(dtype, shape, strides)? })
    }

    /// Whether a row's address is one 32-bit multiplication away.
    pub(super) const fn pitch_fits_32_bits(self) -> bool {
        self.layout.strides().row.unsigned_abs() * self.layout.dtype().size() <= i32::MAX as usize
    }

    /// How much slower tiles load where rows do not start at whole chunks: 1 for narrow elements, which are then put
    /// together from words, less for others, and 0 where they do.
    pub(super) const fn raggedness(self) -> f64 {
        let size = self.layout.dtype().size();
        match (self.layout.strides().row.unsigned_abs() * size).is_multiple_of(CHUNK) {
            true => 0.0,
            false if size < 4 => 1.0,
            false => 0.7,
        }
    }

    pub(super) fn bytes(self) -> usize {
        self.layout.extent().len() * self.layout.dtype().size()
    }
}

/// One correlation from one buffer to another, without its taps.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pass {
    pub y: Axis,
    pub x: Axis,
    pub input: Operand,
    pub output: Operand,
    pub cval: f64,
    pub sums: DType,
    pub scale: f64,
}

impl Pass {
    /// Kernels count rows, and bytes within a row, in 32 bits. Addresses have 64.
    const MAX_ROWS: usize = 1 << 29;
    const MAX_ROW_LEN: usize = 1 << 27;

    pub(crate) fn whole(problem: &Problem) -> Result<Self> {
        let (y, x, shape) = (problem.y(), problem.x(), problem.input().shape());
        let padded = |axis: Axis| {
            let footprint = axis.footprint(0..axis.output);
            (footprint.end.max(axis.input as i64) - footprint.start.min(0)) as usize
        };
        require!(
            padded(y) <= Self::MAX_ROWS
                && padded(x).saturating_mul(shape.channels) <= Self::MAX_ROW_LEN,
            "with its border the image is {}x{}x{}, and the GPU's limit is 2^29 rows of 2^27 elements",
            padded(y),
            padded(x),
            shape.channels
        );
        let operand = |buffer, layout| Operand { buffer, layout };
        let (input, output) =
            (operand(Buffer::Input, problem.input()), operand(Buffer::Output, problem.output()));
        Ok(Self { y, x, cval: problem.cval(), ..Self::copy(input, output) })
    }

    /// The pass with a recipe's arithmetic and scale.
    pub(crate) const fn computing(self, recipe: &Recipe) -> Self {
        let sums = match recipe.arithmetic {
            Arithmetic::I32 => DType::I32,
            Arithmetic::F32 => DType::F32,
            Arithmetic::F64 => DType::F64,
        };
        Self { sums, scale: recipe.scale, ..self }
    }

    pub(super) const fn copy(input: Operand, output: Operand) -> Self {
        let shape = input.layout.shape();
        let (y, x) = (Axis::identity(shape.height), Axis::identity(shape.width));
        Self { y, x, input, output, cval: 0.0, sums: DType::F64, scale: 1.0 }
    }

    pub(super) const fn channels(&self) -> usize {
        self.input.layout.shape().channels
    }

    pub(super) fn reads_cval(&self) -> bool {
        self.y.reads_cval() || self.x.reads_cval()
    }

    /// The narrowest type for a tile that holds both the input and the constant border.
    pub(crate) fn tile_dtype(&self) -> DType {
        let holds_cval = |dtype: DType| {
            dtype.store(self.cval) == self.cval
                || !dtype.is_integer() && (self.cval.is_nan() || self.sums == DType::F32)
        };
        let input = self.input.layout.dtype();
        if holds_cval(input) { input } else { self.sums }
    }

    /// A pass down the image and one across it, which together do this one, given the first's taps.
    /// Going down first lets a band of outputs do only its own share of the work.
    pub(super) fn split(&self, column: &[f64]) -> Result<(Self, Self)> {
        let shape = Shape { height: self.y.output, ..self.input.layout.shape() };
        let between = Operand::scratch(Buffer::Between, self.sums, shape)?;
        let cval = cval_after(column, self.cval);
        Ok((
            Self { x: Axis::identity(self.x.input), output: between, scale: 1.0, ..*self },
            Self { y: Axis::identity(self.y.output), input: between, cval, ..*self },
        ))
    }

    pub(super) fn transposed(&self) -> Self {
        let turn = |operand: Operand| Operand { layout: operand.layout.transposed(), ..operand };
        Self { y: self.x, x: self.y, input: turn(self.input), output: turn(self.output), ..*self }
    }
}
