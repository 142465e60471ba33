//! Classifies a photograph with ResNet-18, whose weights are `model.safetensors` of `timm/resnet18.a1_in1k` on
//! Hugging Face.
//!
//! ```sh
//! cargo run --release -p faltung --features safetensors --example resnet18 -- model.safetensors rocket.jpg
//! ```
//!
//! It prints the likeliest ImageNet classes with their logits. A device and a number of classes may follow.

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use faltung::{Activation, Conv2d, Engine, Format};
use faltung_io::{DEFAULT_MAX_PIXELS, Source};
use image::RgbImage;
use image::imageops::{self, FilterType};
use safetensors::{Dtype, SafeTensors};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// How the model's photographs were prepared.
const SIDE: u32 = 224;
const CROP: f32 = 0.95;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];
const NORM_EPSILON: f32 = 1e-5;

/// Values in NHWC order with their shape, whose batch is 1.
type Tensor = (Vec<f32>, [usize; 4]);

struct Network<'a> {
    engine: Engine,
    file: &'a [u8],
    tensors: SafeTensors<'a>,
}

impl Network<'_> {
    fn values(&self, name: &str) -> Result<Vec<f32>> {
        let tensor = self.tensors.tensor(name)?;
        if tensor.dtype() != Dtype::F32 {
            return Err(format!("{name} is {}, not F32", tensor.dtype()).into());
        }
        Ok(tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
    }

    fn apply(&self, layer: Conv2d, x: &Tensor) -> Result<Tensor> {
        Ok(self.engine.apply_layer(&layer.format(Format::Nhwc), &x.0, x.1)?)
    }

    /// A convolution with the batch norm that follows it folded into its weights and bias.
    fn folded(&self, convolution: &str, norm: &str) -> Result<Conv2d> {
        let layer = Conv2d::from_safetensors(self.file, convolution)?;
        let norm = |part: &str| self.values(&format!("{norm}.{part}"));
        let gains: Vec<f32> = (norm("weight")?.into_iter().zip(norm("running_var")?))
            .map(|(weight, variance)| weight / (variance + NORM_EPSILON).sqrt())
            .collect();
        let bias: Vec<f32> = (norm("bias")?.into_iter().zip(norm("running_mean")?).zip(&gains))
            .map(|((bias, mean), gain)| bias - mean * gain)
            .collect();
        let shape @ [_, channels, rows, columns] = layer.weight_shape();
        let weights: Vec<f32> = (layer.weights().chunks(channels * rows * columns).zip(&gains))
            .flat_map(|(filter, gain)| filter.iter().map(move |weight| weight * gain))
            .collect();
        Ok(Conv2d::new(shape, &weights)?.with_bias(&bias)?.padding(rows / 2))
    }

    fn residual_block(&self, name: &str, stride: usize, mut x: Tensor) -> Result<Tensor> {
        let folded = |convolution, norm| {
            self.folded(&format!("{name}.{convolution}"), &format!("{name}.{norm}"))
        };
        let inner =
            self.apply(folded("conv1", "bn1")?.stride(stride).activation(Activation::Relu), &x)?;
        let (residue, _) = self.apply(folded("conv2", "bn2")?, &inner)?;
        if stride > 1 {
            x = self.apply(folded("downsample.0", "downsample.1")?.stride(stride), &x)?;
        }
        x.0.iter_mut().zip(residue).for_each(|(x, residue)| *x = (*x + residue).max(0.0));
        Ok(x)
    }

    fn logits(&self, photograph: &Tensor) -> Result<Vec<f32>> {
        let stem = self.folded("conv1", "bn1")?.stride(2).activation(Activation::Relu);
        let mut x = max_pool(&self.apply(stem, photograph)?);
        for stage in 1..=4 {
            x = self.residual_block(&format!("layer{stage}.0"), stage.min(2), x)?;
            x = self.residual_block(&format!("layer{stage}.1"), 1, x)?;
        }
        let (bias, features) = (self.values("fc.bias")?, mean_pool(&x));
        let classifier =
            Conv2d::new([bias.len(), features.0.len(), 1, 1], &self.values("fc.weight")?)?;
        Ok(self.apply(classifier.with_bias(&bias)?, &features)?.0)
    }
}

/// The largest of 3x3 pixels, at stride 2.
fn max_pool(&(ref values, [_, height, width, channels]): &Tensor) -> Tensor {
    let shape = [1, height.div_ceil(2), width.div_ceil(2), channels];
    let around = |at: usize, len: usize| (2 * at).saturating_sub(1)..len.min(2 * at + 2);
    let largest = |i: usize| {
        let (pixel, channel) = (i / channels, i % channels);
        around(pixel / shape[2], height)
            .flat_map(|y| around(pixel % shape[2], width).map(move |x| y * width + x))
            .map(|pixel| values[pixel * channels + channel])
            .fold(f32::MIN, f32::max)
    };
    ((0..shape.iter().product()).map(largest).collect(), shape)
}

fn mean_pool(&(ref values, [_, height, width, channels]): &Tensor) -> Tensor {
    let mean =
        |channel| values[channel..].iter().step_by(channels).sum::<f32>() / (height * width) as f32;
    ((0..channels).map(mean).collect(), [1, 1, 1, channels])
}

/// The middle of a photograph at the model's size, unless it has that size already.
fn photograph(path: &Path) -> Result<Tensor> {
    let picture = Source::open(path, DEFAULT_MAX_PIXELS)?.decode()?.into_image();
    let (width, height) = (picture.shape().width as u32, picture.shape().height as u32);
    let mut pixels = RgbImage::from_raw(width, height, picture.as_slice::<u8>()?.to_vec())
        .filter(|_| picture.shape().channels == 3)
        .ok_or("it must be 8-bit RGB")?;
    if (width, height) != (SIDE, SIDE) {
        let side = (width.min(height) as f32 * CROP).ceil() as u32;
        let middle =
            imageops::crop_imm(&pixels, (width - side) / 2, (height - side) / 2, side, side);
        pixels = imageops::resize(&*middle, SIDE, SIDE, FilterType::CatmullRom);
    }
    let normal =
        |(i, &value): (usize, &u8)| (f32::from(value) / 255.0 - MEAN[i % 3]) / DEVIATION[i % 3];
    Ok((pixels.iter().enumerate().map(normal).collect(), [1, SIDE as usize, SIDE as usize, 3]))
}

fn classify(arguments: &[String]) -> Result<()> {
    let [weights, photo, rest @ ..] = arguments else {
        return Err("usage: resnet18 WEIGHTS PHOTOGRAPH [DEVICE [CLASSES]]".into());
    };
    let engine = Engine::open(rest.first().map_or("cpu", String::as_str).parse()?)?;
    let shown = rest.get(1).map_or(Ok(5), |count| count.parse())?;
    let file = fs::read(weights).map_err(|error| format!("{weights}: {error}"))?;
    let input = photograph(photo.as_ref()).map_err(|error| format!("{photo}: {error}"))?;
    let network = Network { engine, file: &file, tensors: SafeTensors::deserialize(&file)? };

    let mut classes: Vec<(usize, f32)> = network.logits(&input)?.into_iter().enumerate().collect();
    classes.sort_by(|a, b| b.1.total_cmp(&a.1));
    for (class, logit) in classes.into_iter().take(shown) {
        println!("class {class:3}  logit {logit:.6}");
    }
    Ok(())
}

fn main() -> ExitCode {
    let outcome = classify(&env::args().skip(1).collect::<Vec<_>>());
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
