//! What happens to single values on their way into the filter and out of it.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use faltung::{DType, Element, Image, with_element};
use faltung_io::{Color, Header, full_scale};

use super::Args;

static U8_LIGHT: LazyLock<Vec<f32>> = LazyLock::new(|| light_of_levels(u8::MAX.into()));
static U16_LIGHT: LazyLock<Vec<f32>> = LazyLock::new(|| light_of_levels(u16::MAX));

fn light_of_levels(white: u16) -> Vec<f32> {
    let scale = f64::from(white);
    (0..=white).map(|level| (decode(f64::from(level) / scale) * scale) as f32).collect()
}

pub struct Tone {
    /// With `--linear`, the light that each sample value stands for, on the samples' own scale.
    light: Option<&'static [f32]>,
    white: f64,
    scale: f64,
    offset: f64,
}

impl Tone {
    pub fn new(args: &Args, input: Header, output: DType) -> Result<Self> {
        let is_depth = |dtype| matches!(dtype, DType::U8 | DType::U16);
        ensure!(
            !args.linear || (is_depth(input.dtype) && input.color != Color::Cmyk),
            "--linear undoes the sRGB curve of a u8 or u16 picture, and this is {} {}",
            input.color,
            input.dtype
        );
        let white = full_scale(input.dtype);
        let light = if input.dtype == DType::U8 { &U8_LIGHT } else { &U16_LIGHT };
        let changes_depth = is_depth(input.dtype) && is_depth(output);
        let usual = if changes_depth { full_scale(output) / white } else { 1.0 };
        Ok(Self {
            light: args.linear.then(|| light.as_slice()),
            white,
            scale: args.scale.unwrap_or(usual),
            offset: args.offset,
        })
    }

    pub fn is_linear(&self) -> bool {
        self.light.is_some()
    }

    /// Whether the engine can take the samples and store its results as they are.
    pub fn changes_nothing(&self) -> bool {
        !self.is_linear() && self.scale == 1.0 && self.offset == 0.0
    }

    /// What is filtered in place of a sample.
    #[inline]
    pub fn enter<T: Element>(&self, sample: T) -> f64 {
        let sample = sample.to_f64();
        self.light.map_or(sample, |light| light[sample as usize].into())
    }

    /// The same for a value that no sample need have.
    pub fn enter_constant(&self, value: f64) -> f64 {
        if self.is_linear() { decode(value / self.white) * self.white } else { value }
    }

    /// What is stored for a result.
    #[inline]
    pub fn leave<T: Element>(&self, value: f64) -> T {
        let value = if self.is_linear() { encode(value / self.white) * self.white } else { value };
        T::from_f64(value * self.scale + self.offset)
    }

    /// [`enter`](Self::enter) for a whole image, into `f32`.
    pub fn enter_all(&self, image: &Image) -> Result<Image> {
        let values: Vec<f32> = with_element!(image.layout().dtype(), T => {
            image.as_slice::<T>()?.iter().map(|&sample| self.enter(sample) as f32).collect()
        });
        Ok(Image::new(values, image.shape())?)
    }

    /// [`leave`](Self::leave) for a whole image of `W`.
    pub fn leave_all<W: Element>(&self, image: &Image, dtype: DType) -> Result<Image> {
        let values = image.as_slice::<W>()?.iter();
        Ok(with_element!(dtype, T => {
            Image::new(values.map(|value| self.leave::<T>(value.to_f64())).collect(), image.shape())?
        }))
    }
}

/// From sRGB to light. Both curves are odd, so that a derivative keeps its sign.
fn decode(value: f64) -> f64 {
    match value.abs() {
        ..=0.04045 => value / 12.92,
        level => ((level + 0.055) / 1.055).powf(2.4).copysign(value),
    }
}

#[inline]
fn encode(light: f64) -> f64 {
    match light.abs() {
        ..=0.003_130_8 => light * 12.92,
        level => (1.055 * f64::from((level as f32).powf(1.0 / 2.4)) - 0.055).copysign(light),
    }
}
