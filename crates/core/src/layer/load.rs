//! Layers from safetensors files.

use half::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::{Conv2d, Value};
use crate::{Error, Result, require};

/// The most names that an error suggests.
const SUGGESTIONS: usize = 8;

impl Conv2d {
    /// The layer whose tensors are `{name}.weight` and, if there is one, `{name}.bias` in the bytes of a
    /// safetensors file; for an empty name they are `weight` and `bias`. Such a file holds no options.
    pub fn from_safetensors(file: &[u8], name: &str) -> Result<Self> {
        let tensors = SafeTensors::deserialize(file)
            .map_err(|error| Error::Invalid(format!("not a safetensors file: {error}")))?;
        let [weight_name, bias_name] = ["weight", "bias"]
            .map(|part| if name.is_empty() { part.to_owned() } else { format!("{name}.{part}") });
        let Ok(weight) = tensors.tensor(&weight_name) else {
            let layers = tensors.iter().filter(|(_, tensor)| tensor.shape().len() == 4);
            let mut names: Vec<&str> = layers.map(|(name, _)| name).collect();
            names.sort_unstable();
            let (count, first) = (names.len(), &names[..names.len().min(SUGGESTIONS)]);
            return Err(Error::Invalid(format!(
                "there is no tensor {weight_name:?}; {count} have four dimensions, among them {first:?}"
            )));
        };
        let shape: [usize; 4] = weight.shape().try_into().map_err(|_| {
            Error::Invalid(format!(
                "{weight_name} must have four dimensions, not the shape {:?}",
                weight.shape()
            ))
        })?;
        let bias = tensors.tensor(&bias_name).ok();
        if let Some(bias) = &bias {
            require!(
                (bias.dtype(), bias.shape()) == (weight.dtype(), &shape[..1]),
                "{bias_name} must be {} of shape {:?}, not {} of shape {:?}",
                weight.dtype(),
                &shape[..1],
                bias.dtype(),
                bias.shape()
            );
        }
        match weight.dtype() {
            Dtype::F32 => decode(shape, &weight, bias, f32::from_le_bytes),
            Dtype::F16 => decode(shape, &weight, bias, f16::from_le_bytes),
            Dtype::BF16 => decode(shape, &weight, bias, bf16::from_le_bytes),
            other => {
                Err(Error::Invalid(format!("{weight_name} must be F32, F16 or BF16, not {other}")))
            }
        }
    }
}

fn decode<T: Value, const SIZE: usize>(
    shape: [usize; 4],
    weight: &TensorView,
    bias: Option<TensorView>,
    value: fn([u8; SIZE]) -> T,
) -> Result<Conv2d> {
    let values = |tensor: &TensorView| -> Vec<T> {
        tensor.data().as_chunks().0.iter().copied().map(value).collect()
    };
    let mut layer = Conv2d::new(shape, &values(weight))?;
    layer.set_bias(bias.as_ref().map(values).as_deref()).map(|()| layer)
}
