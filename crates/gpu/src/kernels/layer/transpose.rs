//! From planes of pixels to chunks of channels.

use faltung_core::Real;
use faltung_ptx::Val;

use super::{Layer, Tensor};
use crate::kernels::CHUNK;

/// A thread's loads from the channels of one chunk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Gather {
    /// How many of a chunk's values can be channels, and whether the last chunk has fewer.
    pub channels: usize,
    pub ragged: bool,
    /// The neighbouring pixels that one load takes.
    pub run: usize,
}

impl Gather {
    pub(crate) fn new(real: Real, depth: usize, run: usize) -> Self {
        let channels = depth.min(CHUNK / real.size());
        Self { channels, ragged: !depth.is_multiple_of(channels), run }
    }

    /// The registers that the loads fill.
    pub(crate) const fn words(self, real: Real) -> usize {
        self.channels * (self.run * real.size()).div_ceil(4)
    }

    /// The words of a run in each channel that `exists`, and zeros for the others.
    pub(super) fn load<'k>(
        self,
        input: Tensor<'k>,
        element: Val<'k, i32>,
        exists: impl Fn(i32) -> Val<'k, bool>,
    ) -> Vec<Val<'k, u32>> {
        let load = |i: i32| {
            let present = exists(if self.ragged { i } else { 0 });
            input.load_words(input.stride(1).mul_add(i, element), self.run, present)
        };
        (0..self.channels as i32).flat_map(load).collect()
    }

    /// The chunk of one of the pixels that were loaded.
    pub(super) fn chunk<'k>(
        self,
        real: Real,
        words: &[Val<'k, u32>],
        pixel: usize,
    ) -> [Val<'k, u32>; 4] {
        let (each, byte) = (words.len() / self.channels, pixel * real.size());
        let zero = words[0].builder().constant(0);
        let word = |channel: usize| *words.get(channel * each + byte / 4).unwrap_or(&zero);
        [0, 1, 2, 3].map(|i| match real {
            Real::F32 => word(i),
            _ => word(2 * i).permute(word(2 * i + 1), [0, 1, 4, 5].map(|at| at + byte % 4)),
        })
    }
}

/// Turns NCHW into NHWC, for products that would otherwise gather each value many times, or one by one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Transpose {
    pub real: Real,
    pub gather: Gather,
}

impl Transpose {
    /// The chunks of a pixel that neighbouring threads take. Blocks along y take the others.
    pub(crate) const CHUNKS: usize = 4;

    pub(super) fn generate(self, layer: Layer<'_>) {
        let (k, input, output) = (layer.k, layer.input(self.real), layer.output(self.real));
        let (pixels, channels) = (input.stride(1), output.stride(3));
        let (run, chunk) = layer.thread().div_rem(Self::CHUNKS as i32);
        let (sample, pixel) = (run * self.gather.run as i32).div_rem(pixels);
        let channel =
            k.block()[1].mul_add(Self::CHUNKS as i32, chunk) * self.gather.channels as i32;
        let exists = sample.lt(layer.get(|a| &a.batch)) & channel.lt(channels);
        let first = sample * input.stride(0);
        let words = self.gather.load(input, channel.mul_add(pixels, first + pixel), |_| exists);
        k.when(exists, || {
            for i in 0..self.gather.run {
                let to = output.at((pixel + i as i32).mul_add(channels, first + channel));
                to.store_vector(&self.gather.chunk(self.real, &words, i));
            }
        });
    }
}
