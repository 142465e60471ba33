//! What a Conv2d layer means, independent of the device that runs it.

#[cfg(feature = "safetensors")]
mod load;
mod options;
mod problem;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub use options::{Activation, Format, Precision, Real, Value};
pub use problem::LayerProblem;

use crate::error::choose;
use crate::{Cache, Error, Pair, Result, require};

/// The zeros around the input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Padding {
    /// `(top, bottom)` and `(left, right)`.
    Sides((usize, usize), (usize, usize)),
    /// As many as give `ceil(n / stride)` outputs; an odd one goes after the input.
    Same,
    /// As many as give `n` outputs whatever the stride; an odd one goes after the input.
    Keep,
}

impl From<(usize, usize)> for Padding {
    fn from((rows, columns): (usize, usize)) -> Self {
        Self::Sides((rows, rows), (columns, columns))
    }
}

impl From<usize> for Padding {
    fn from(all: usize) -> Self {
        (all, all).into()
    }
}

impl FromStr for Padding {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("padding", name, &[("same", Self::Same), ("keep", Self::Keep), ("valid", 0.into())])
    }
}

/// The options of a layer, all of which have defaults.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct LayerOptions {
    pub stride: Pair<usize>,
    pub padding: Padding,
    pub dilation: Pair<usize>,
    pub groups: usize,
    pub activation: Activation,
    pub format: Format,
    pub precision: Precision,
}

/// A forward convolution layer, which like PyTorch's correlates. Cloning one is cheap.
///
/// ```
/// use faltung_core::{Activation, Conv2d};
/// let stem = Conv2d::new([64, 3, 7, 7], &[0.1_f32; 64 * 3 * 7 * 7])?.stride(2).padding(3).activation(Activation::Relu);
/// assert_eq!(stem.output_shape([8, 3, 224, 224])?, [8, 64, 112, 112]);
/// # Ok::<(), faltung_core::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Conv2d {
    shape: [usize; 4],
    real: Real,
    weights: Arc<[f32]>,
    bias: Option<Arc<[f32]>>,
    options: LayerOptions,
    packed: Arc<Packings>,
}

/// The weights as the CPU back end has rearranged them, each under the numbers that describe its order.
type Packings = Cache<[usize; 4], Arc<Vec<u8>>>;
const KEPT_PACKINGS: usize = 3;

impl fmt::Debug for Conv2d {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Conv2d").field("shape", &self.shape).field("real", &self.real))
            .field("bias", &self.bias.is_some())
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

macro_rules! builders {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)+) => {$(
        $(#[$doc])*
        pub fn $name(self, $name: impl Into<$type>) -> Self {
            Self { options: LayerOptions { $name: $name.into(), ..self.options }, ..self }
        }
    )+};
}

impl Conv2d {
    /// A layer with weights in the order, and of the `shape`, filter, channel within its group, row, column. Their
    /// type is that of the input and the output.
    pub fn new<T: Value>(shape: [usize; 4], weights: &[T]) -> Result<Self> {
        require!(!shape.contains(&0), "the weights are empty: their shape is {shape:?}");
        let options = LayerOptions {
            stride: 1.into(),
            padding: 0.into(),
            dilation: 1.into(),
            groups: 1,
            activation: Activation::None,
            format: Format::Nchw,
            precision: Precision::Full,
        };
        let packed = Arc::new(Cache::new(0));
        let mut layer =
            Self { shape, real: T::REAL, weights: Arc::new([]), bias: None, options, packed };
        layer.set_weights(weights).map(|()| layer)
    }

    builders! {
        /// Keeps every n-th output.
        stride: Pair<usize>;
        /// A number, a pair for rows and columns, or a [`Padding`].
        padding: Padding;
        /// Spreads the taps n pixels apart.
        dilation: Pair<usize>;
        /// What follows the bias.
        activation: Activation;
        /// The order of the input's and the output's dimensions.
        format: Format;
        /// How exactly `f32` is multiplied.
        precision: Precision;
    }

    /// Splits the channels and the filters into groups that see only each other.
    pub fn groups(self, groups: usize) -> Self {
        Self { options: LayerOptions { groups, ..self.options }, ..self }
    }

    /// Adds one value for each filter.
    pub fn with_bias<T: Value>(mut self, bias: &[T]) -> Result<Self> {
        self.set_bias(Some(bias)).map(|()| self)
    }

    /// Replaces the weights by others of the same shape and type.
    pub fn set_weights<T: Value>(&mut self, weights: &[T]) -> Result<()> {
        self.weights = self.widen("weights", weights, &self.shape)?;
        self.packed = Arc::new(Cache::new(KEPT_PACKINGS));
        Ok(())
    }

    /// Replaces or removes the bias.
    pub fn set_bias<T: Value>(&mut self, bias: Option<&[T]>) -> Result<()> {
        self.bias = bias.map(|bias| self.widen("bias", bias, &self.shape[..1])).transpose()?;
        Ok(())
    }

    fn widen<T: Value>(&self, what: &str, values: &[T], shape: &[usize]) -> Result<Arc<[f32]>> {
        require!(T::REAL == self.real, "the layer's {what} must be {}, not {}", self.real, T::REAL);
        let len = shape.iter().try_fold(1_usize, |len, &side| len.checked_mul(side));
        require!(
            len == Some(values.len()),
            "the layer's {what} must have the shape {shape:?}, but {} values were given",
            values.len()
        );
        let wide: Arc<[f32]> = values.iter().map(|&value| value.into()).collect();
        require!(wide.iter().all(|value| value.is_finite()), "the layer's {what} must be finite");
        Ok(wide)
    }

    /// Filters, channels in each group, rows and columns.
    pub const fn weight_shape(&self) -> [usize; 4] {
        self.shape
    }

    /// The weights, widened exactly.
    pub fn weights(&self) -> &[f32] {
        &self.weights
    }

    /// The bias, widened exactly.
    pub fn bias(&self) -> Option<&[f32]> {
        self.bias.as_deref()
    }

    /// The type of the weights, the input and the output.
    pub const fn real(&self) -> Real {
        self.real
    }

    /// The options.
    pub const fn options(&self) -> &LayerOptions {
        &self.options
    }

    /// Whether `other` has this layer's very weights and bias, as a clone does. Caches of packed weights ask this.
    pub fn shares_values_with(&self, other: &Self) -> bool {
        let address =
            |layer: &Self| (Arc::as_ptr(&layer.weights), layer.bias.as_ref().map(Arc::as_ptr));
        address(self) == address(other)
    }

    /// The weights in an `order` of a back end's, made once and kept for as long as they are.
    ///
    /// # Safety
    /// `pack` gives what the CPU back end expects under `order`, since its loops read the result unchecked.
    #[doc(hidden)]
    pub unsafe fn packed(
        &self,
        order: [usize; 4],
        pack: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Arc<Vec<u8>>> {
        self.packed.get_or_make(order, || Ok((Arc::new(pack()?), 1)))
    }

    /// Fails if the options suit no input at all.
    pub fn check_options(&self) -> Result<()> {
        let (LayerOptions { stride, dilation, groups, .. }, filters) =
            (self.options, self.shape[0]);
        require!(
            filters.is_multiple_of(groups),
            "{groups} groups do not divide the {filters} filters"
        );
        for (name, Pair { y, x }) in [("stride", stride), ("dilation", dilation)] {
            require!(y > 0 && x > 0, "the {name} must be at least 1, not ({y}, {x})");
        }
        Ok(())
    }

    /// The output's shape for an input's, both in the layer's [`Format`].
    pub fn output_shape(&self, input: [usize; 4]) -> Result<[usize; 4]> {
        Ok(self.options.format.arrange(LayerProblem::new(self, input)?.output_nchw()))
    }
}
