use super::{Conv2d, LayerOptions, Padding};
use crate::{Axis, Filter, Kernel, Mode, Pair, Result, Shape, require};

/// A layer on an input of a known shape, checked. Tensors are contiguous.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LayerProblem {
    /// The weights and the options.
    pub layer: Conv2d,
    /// The number of samples, which may be 0.
    pub batch: usize,
    /// The input's channels, over all groups.
    pub channels: usize,
    /// The output's channels, over all groups.
    pub filters: usize,
    /// The geometry down the image. The border is zeros.
    pub y: Axis,
    /// The geometry across the image.
    pub x: Axis,
}

impl LayerProblem {
    /// The most values in a tensor.
    pub const MAX_LEN: usize = 1 << 40;

    /// Checks `layer` against an input shape in its format.
    pub fn new(layer: &Conv2d, input: [usize; 4]) -> Result<Self> {
        let LayerOptions { stride, padding, dilation, groups, format, .. } = *layer.options();
        let ([batch, channels, height, width], [filters, depth, rows, columns]) =
            (format.to_nchw(input), layer.weight_shape());
        layer.check_options()?;
        require!(
            channels % groups == 0,
            "{groups} groups do not divide the input's {channels} channels"
        );
        require!(
            channels / groups == depth,
            "the {format} input {input:?} has {channels} channels, but weights of shape {:?} with groups = {groups} need {}",
            layer.weight_shape(),
            depth * groups
        );
        require!(height > 0 && width > 0, "the input's images are empty: {height}x{width}");

        let sides = |len: usize, taps: usize, stride: usize, dilation: usize| {
            let outputs = if padding == Padding::Same { len.div_ceil(stride.max(1)) } else { len };
            let reach = (taps - 1).saturating_mul(dilation);
            let all =
                (outputs - 1).saturating_mul(stride).saturating_add(reach).saturating_sub(len - 1);
            (all / 2, all - all / 2)
        };
        let mode = match padding {
            Padding::Sides(rows, columns) => Mode::Padded(rows, columns),
            _ => Mode::Padded(
                sides(height, rows, stride.y, dilation.y),
                sides(width, columns, stride.x, dilation.x),
            ),
        };
        let window = Filter::correlate(Kernel::uniform((rows, columns), 1.0)?).mode(mode);
        let Pair { y, x } =
            window.stride(stride).dilation(dilation).axes(Shape::new(height, width))?;

        let problem = Self { layer: layer.clone(), batch, channels, filters, y, x };
        for shape in [problem.input_nchw(), problem.output_nchw()] {
            let len = shape.iter().fold(1_usize, |len, &side| len.saturating_mul(side.max(1)));
            require!(
                len <= Self::MAX_LEN,
                "a tensor of shape {:?} exceeds the limit of 2^40 values",
                format.arrange(shape)
            );
        }
        Ok(problem)
    }

    /// Fails if a field was changed since [`new`](Self::new). Back ends ask this before they trust them.
    pub fn require_unchanged(&self) -> Result<()> {
        let anew = Self::new(&self.layer, self.layer.options().format.arrange(self.input_nchw()))?;
        require!(
            (anew.filters, anew.y, anew.x) == (self.filters, self.y, self.x),
            "the problem's geometry is not its layer's"
        );
        Ok(())
    }

    /// The input's batch, channels, height and width.
    pub const fn input_nchw(&self) -> [usize; 4] {
        [self.batch, self.channels, self.y.input, self.x.input]
    }

    /// The output's batch, channels, height and width.
    pub const fn output_nchw(&self) -> [usize; 4] {
        [self.batch, self.filters, self.y.output, self.x.output]
    }

    /// Fails unless these are the bytes of an input and an output, aligned for their values.
    pub fn check_tensors(&self, input: &[u8], output: &[u8]) -> Result<()> {
        self.check_sizes([input.len(), output.len()])?;
        let real = self.layer.real();
        for (name, bytes) in [("input", input), ("output", output)] {
            require!(
                bytes.is_empty() || bytes.as_ptr().addr().is_multiple_of(real.size()),
                "the {name} is not aligned for {real}"
            );
        }
        Ok(())
    }

    /// Fails unless the input and the output have so many bytes.
    pub fn check_sizes(&self, [input, output]: [usize; 2]) -> Result<()> {
        let size = self.layer.real().size();
        for (name, bytes, shape) in
            [("input", input, self.input_nchw()), ("output", output, self.output_nchw())]
        {
            let len: usize = shape.iter().product();
            require!(
                bytes == len * size,
                "the {name} must have the shape {:?}, which is {len} values, but it has {}",
                self.layer.options().format.arrange(shape),
                bytes as f64 / size as f64
            );
        }
        Ok(())
    }
}
