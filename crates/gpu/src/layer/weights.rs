//! A layer's bias and weights, as its kernel reads them.

use faltung_core::{Conv2d, Real, bf16, f16};

use crate::kernels::CHUNK;
use crate::kernels::layer::{LayerKernel, PLAIN_FILTERS, Products};

#[derive(Debug, Clone)]
pub(crate) struct Packing {
    layer: Conv2d,
    order: Order,
}

/// All that the order of the weights depends on, so that the plans for other input shapes share them.
#[derive(Debug, Clone, PartialEq)]
enum Order {
    Plain,
    Depthwise,
    Stages { units: Vec<[usize; 3]>, filters: Vec<usize>, split: bool },
}

impl PartialEq for Packing {
    fn eq(&self, other: &Self) -> bool {
        self.layer.shares_values_with(&other.layer)
            && self.layer.options().groups == other.layer.options().groups
            && self.order == other.order
    }
}

fn round_to_tf32(value: f32) -> f32 {
    f32::from_bits((value.to_bits() + 0x1000) & !0x1FFF)
}

impl Packing {
    pub(crate) fn new(layer: &Conv2d, kernel: &LayerKernel) -> Self {
        let order = match kernel {
            LayerKernel::Products(products @ Products { patch, filters, split, .. }) => {
                Order::Stages {
                    units: patch.units(),
                    filters: (0..*filters).map(|column| products.filter_in(column)).collect(),
                    split: *split,
                }
            }
            LayerKernel::Depthwise(_) => Order::Depthwise,
            _ => Order::Plain,
        };
        Self { layer: layer.clone(), order }
    }

    /// Where the weights start. The bias comes first, with zeros for the filters that fill up the last tile.
    pub(crate) const fn bias_bytes(&self) -> usize {
        (4 * (self.layer.weight_shape()[0] + 256)).next_multiple_of(128)
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        let mut bytes = bytemuck::cast_slice(self.layer.bias().unwrap_or_default()).to_vec();
        bytes.resize(self.bias_bytes(), 0);
        let ([filters, depth, rows, columns], groups) =
            (self.layer.weight_shape(), self.layer.options().groups);
        let (weights, group_filters, taps) =
            (self.layer.weights(), filters / groups, rows * columns);
        let runs = |len| {
            (0..groups).flat_map(move |group| {
                (0..group_filters).step_by(len).map(move |first| (group, first))
            })
        };
        let weight =
            |(group, first): (usize, usize), filter: usize, channel, tap| match first + filter {
                own if own < group_filters && channel < depth => {
                    weights[((group * group_filters + own) * depth + channel) * taps + tap]
                }
                _ => 0.0_f32,
            };
        match &self.order {
            Order::Plain => {
                for (run, i) in
                    runs(PLAIN_FILTERS).flat_map(|run| (0..taps * depth).map(move |i| (run, i)))
                {
                    bytes.extend((0..PLAIN_FILTERS).flat_map(|filter| {
                        weight(run, filter, i % depth, i / depth).to_le_bytes()
                    }));
                }
            }
            Order::Depthwise => {
                for tap in (0..taps).map(|i| i % rows * columns + i / rows) {
                    bytes.extend(
                        weights[tap..].iter().step_by(taps).flat_map(|weight| weight.to_le_bytes()),
                    );
                }
            }
            Order::Stages { units, filters, split } => {
                let [stage_rows, _, chunks] =
                    units.iter().max().map_or([1; 3], |last| last.map(|last| last + 1));
                let per_chunk = CHUNK / self.layer.real().size();
                let stages = (0..depth).step_by(chunks * per_chunk).flat_map(|channel| {
                    (0..rows).step_by(stage_rows).map(move |row| (channel, row))
                });
                let mut step = Vec::new();
                for (run, (channel, top)) in runs(filters.len())
                    .flat_map(|run| stages.clone().map(move |stage| (run, stage)))
                {
                    for pair in units.chunks(2) {
                        step.clear();
                        for (&[row, column, chunk], &filter) in pair
                            .iter()
                            .flat_map(|unit| filters.iter().map(move |filter| (unit, filter)))
                        {
                            let channels = (channel + chunk * per_chunk..).take(per_chunk);
                            step.extend(channels.map(|channel| {
                                weight(run, filter, channel, (top + row) * columns + column)
                            }));
                        }
                        step.resize(2 * filters.len() * per_chunk, 0.0);
                        self.append_step(&mut bytes, &step, *split);
                    }
                }
            }
        }
        bytes
    }

    fn append_step(&self, bytes: &mut Vec<u8>, weights: &[f32], split: bool) {
        let weights = || weights.iter().copied();
        match self.layer.real() {
            Real::F32 => {
                bytes.extend(weights().flat_map(|weight| round_to_tf32(weight).to_le_bytes()))
            }
            Real::F16 => {
                bytes.extend(weights().flat_map(|weight| f16::from_f32(weight).to_le_bytes()))
            }
            Real::Bf16 => {
                bytes.extend(weights().flat_map(|weight| bf16::from_f32(weight).to_le_bytes()))
            }
        }
        if split {
            // These meet the input and its own rest, in that order.
            let halves = weights().flat_map(|weight| [weight - round_to_tf32(weight), weight]);
            bytes.extend(halves.flat_map(|half| bf16::from_f32(half).to_le_bytes()));
        }
    }
}
