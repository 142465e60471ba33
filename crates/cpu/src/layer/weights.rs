//! Weights in the order in which the inner loops read them.

use std::ops::Range;
use std::sync::Arc;

use faltung_core::{LayerProblem, Result};

use crate::scratch::{LINE, allocate};

/// The filters, split into panels that are computed together. No panel spans two sets.
#[derive(Debug, Clone, Copy)]
pub(super) struct Panels {
    /// The lanes of a panel, which are whole vectors.
    pub width: usize,
    sets: usize,
    /// The filters of a set.
    fan: usize,
}

impl Panels {
    pub const fn new(filters: usize, sets: usize, width: usize) -> Self {
        Self { width, sets, fan: filters / sets }
    }

    pub const fn count(&self) -> usize {
        self.sets * self.fan.div_ceil(self.width)
    }

    /// Whether every lane has a filter.
    pub const fn are_full(&self) -> bool {
        self.fan.is_multiple_of(self.width)
    }

    pub const fn set(&self, panel: usize) -> usize {
        panel / self.fan.div_ceil(self.width)
    }

    /// A panel as a [part](super::Method::part) whose block is copied with all its channels.
    pub fn part(&self, problem: &LayerProblem, panel: usize) -> [Range<usize>; 2] {
        [0..if panel == 0 { problem.channels } else { 0 }, self.filters(panel)]
    }

    pub fn filters(&self, panel: usize) -> Range<usize> {
        let (base, first) =
            (self.set(panel) * self.fan, panel % self.fan.div_ceil(self.width) * self.width);
        base + first..base + self.fan.min(first + self.width)
    }
}

/// The order of a panel's rows, each of which has one weight of every filter.
#[derive(Clone, Copy)]
pub(super) enum Order<'a> {
    /// Channel, then tap.
    Channels,
    /// Tap, then channel.
    Taps,
    /// The same, once the taps are mapped to so many points. The name tells apart maps to equally many.
    Points { name: usize, points: usize, transform: &'a dyn Fn(&[f32], &mut [f32]) },
}

#[derive(Debug)]
pub(super) struct Weights {
    pub panels: Panels,
    /// The values of a panel.
    panel_len: usize,
    packed: Arc<Vec<u8>>,
    bias: Vec<f32>,
}

fn aligned_start(bytes: &[u8]) -> usize {
    bytes.as_ptr().addr().wrapping_neg() % LINE
}

impl Weights {
    pub fn new(problem: &LayerProblem, panels: Panels, order: Order) -> Result<Self> {
        let (layer, width) = (&problem.layer, panels.width);
        let (depth, taps) = (layer.weight_shape()[1], problem.y.taps * problem.x.taps);
        let (kind, points, [channel_step, point_step]) = match order {
            Order::Channels => (0, taps, [taps, 1]),
            Order::Taps => (1, taps, [1, depth]),
            Order::Points { name, points, .. } => (2 + name, points, [1, depth]),
        };
        let panel_len = depth * points * width;
        let pack = || {
            let bytes = 4 * panel_len * panels.count();
            let mut memory = allocate(bytes + LINE)?;
            let start = aligned_start(&memory);
            let all: &mut [f32] = bytemuck::cast_slice_mut(&mut memory[start..][..bytes]);
            let mut values = vec![0.0; points];
            for (panel, rows) in all.chunks_exact_mut(panel_len).enumerate() {
                for channel in 0..depth {
                    for (lane, filter) in panels.filters(panel).enumerate() {
                        let kernel = &layer.weights()[(filter * depth + channel) * taps..][..taps];
                        match order {
                            Order::Points { transform, .. } => transform(kernel, &mut values),
                            _ => values.copy_from_slice(kernel),
                        }
                        for (point, &value) in values.iter().enumerate() {
                            rows[(channel * channel_step + point * point_step) * width + lane] =
                                value;
                        }
                    }
                }
            }
            Ok(memory)
        };
        // SAFETY: the four numbers and the layer's shape fix the size and the order of what is packed.
        let packed = unsafe { layer.packed([kind, points, panels.sets, width], pack) }?;
        let mut bias = vec![0.0; panels.count() * width];
        if let Some(values) = layer.bias() {
            for (panel, lanes) in bias.chunks_exact_mut(width).enumerate() {
                let values = &values[panels.filters(panel)];
                lanes[..values.len()].copy_from_slice(values);
            }
        }
        Ok(Self { panels, panel_len, packed, bias })
    }

    pub fn panel(&self, panel: usize) -> *const f32 {
        self.packed[aligned_start(&self.packed) + 4 * panel * self.panel_len..].as_ptr().cast()
    }

    pub fn bias(&self, panel: usize) -> *const f32 {
        self.bias[panel * self.panels.width..].as_ptr()
    }
}
