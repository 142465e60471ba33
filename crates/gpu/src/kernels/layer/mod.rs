//! The kernels of a Conv2d layer. Each takes [`LayerArgs`] as its only parameter.

mod depthwise;
mod epilogue;
mod feed;
mod finish;
mod loader;
mod patch;
mod plain;
mod products;
mod results;
mod transpose;

use bytemuck::{Pod, Zeroable};
use faltung_core::Real;
use faltung_ptx::{Builder, Factor, Global, Parameter, Ptr, Space, Type, Val};

use super::AxisArgs;
pub(crate) use depthwise::Depthwise;
pub(crate) use epilogue::Epilogue;
pub(crate) use finish::Softmax;
pub(crate) use patch::{Arrangement, InputPatch, PatchAxis};
pub(crate) use plain::PLAIN_FILTERS;
pub(crate) use products::{Products, STEP_BYTES};
pub(crate) use results::Stores;
pub(crate) use transpose::{Gather, Transpose};

/// A tensor. Its elements, and so its strides, are counted in 32 bits.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct TensorArgs {
    pub address: u64,
    /// From one sample, channel, row and column to the next.
    pub strides: [i32; 4],
}

#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct LayerArgs {
    pub input: TensorArgs,
    pub output: TensorArgs,
    /// An `f32` for each filter, and the packed weights.
    pub bias: u64,
    pub weights: u64,
    pub y: AxisArgs,
    pub x: AxisArgs,
    pub batch: i32,
    pub filters: i32,
    /// The channels and the filters of one group.
    pub depth: i32,
    pub group_filters: i32,
    /// The elements of the whole output, which is also how far apart partial sums lie.
    pub outputs: i32,
    /// For [`Products`]: the blocks along x, and the stages of a whole sum and of one block's share of it.
    pub blocks: i32,
    pub stages: i32,
    pub block_stages: i32,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum LayerKernel {
    Transpose(Transpose),
    Products(Products),
    Depthwise(Depthwise),
    /// One multiplication at a time, on input of this type.
    Plain(Real, Epilogue),
    /// Adds up so many partial sums.
    Total(usize, Epilogue),
    Softmax(Softmax),
}

impl LayerKernel {
    /// The threads in a block of the kernels that work element by element.
    pub(crate) const THREADS: usize = 128;

    pub(crate) const fn name(&self) -> &'static str {
        match self {
            Self::Transpose(_) => "layer_transpose",
            Self::Products(_) => "layer_products",
            Self::Depthwise(_) => "layer_depthwise",
            Self::Plain(..) => "layer_plain",
            Self::Total(..) => "layer_total",
            Self::Softmax(_) => "layer_softmax",
        }
    }

    pub(crate) const fn threads(&self) -> usize {
        match self {
            Self::Products(products) => products.threads(),
            Self::Softmax(softmax) => softmax.threads(),
            _ => Self::THREADS,
        }
    }

    pub(crate) fn shared_bytes(&self) -> usize {
        match self {
            Self::Products(products) => products.shared_bytes(),
            Self::Softmax(softmax) => 8 * softmax.threads(),
            _ => 0,
        }
    }

    pub(super) fn generate(&self, k: &Builder) {
        let args = k.parameter();
        let layer = Layer { k, args, y: args.field(|a| &a.y), x: args.field(|a| &a.x) };
        // Products send for their weights first.
        if !matches!(self, Self::Products(_)) {
            k.take_turn();
        }
        match self {
            Self::Transpose(transpose) => transpose.generate(layer),
            Self::Products(products) => products.generate(layer),
            Self::Depthwise(depthwise) => depthwise.generate(layer),
            Self::Plain(real, epilogue) => plain::generate(layer, *real, *epilogue),
            Self::Total(parts, epilogue) => finish::total(layer, *parts, *epilogue),
            Self::Softmax(softmax) => softmax.generate(layer),
        }
    }
}

/// A kernel's view of [`LayerArgs`].
#[derive(Clone, Copy)]
struct Layer<'k> {
    k: &'k Builder,
    args: Parameter<'k, LayerArgs>,
    y: Parameter<'k, AxisArgs>,
    x: Parameter<'k, AxisArgs>,
}

/// One of the two tensors, with values of a type.
#[derive(Clone, Copy)]
struct Tensor<'k> {
    args: Parameter<'k, TensorArgs>,
    real: Real,
}

impl<'k> Layer<'k> {
    fn get(self, select: impl Fn(&LayerArgs) -> &i32) -> Val<'k, i32> {
        self.args.get(select)
    }

    fn input(self, real: Real) -> Tensor<'k> {
        Tensor { args: self.args.field(|a| &a.input), real }
    }

    fn output(self, real: Real) -> Tensor<'k> {
        Tensor { args: self.args.field(|a| &a.output), real }
    }

    fn weights(self) -> Ptr<'k, Global> {
        self.args.get(|a| &a.weights).pointer()
    }

    /// The thread's number along x in the whole grid.
    fn thread(self) -> Val<'k, i32> {
        self.k.block()[0].mul_add(self.k.threads() as i32, self.k.thread())
    }
}

/// The position that a tap of an output reads.
fn position<'k>(
    axis: Parameter<'k, AxisArgs>,
    output: Val<'k, i32>,
    tap: Val<'k, i32>,
) -> Val<'k, i32> {
    output * axis.get(|a| &a.stride) + tap * axis.get(|a| &a.dilation) - axis.get(|a| &a.before)
}

fn is_inside<'k>(axis: Parameter<'k, AxisArgs>, position: Val<'k, i32>) -> Val<'k, bool> {
    position.reinterpret::<u32>().lt(axis.get(|a| &a.len).reinterpret())
}

const fn factor(real: Real) -> Factor {
    match real {
        Real::F32 => Factor::Tf32,
        Real::F16 => Factor::F16,
        Real::Bf16 => Factor::Bf16,
    }
}

/// The words of 2, 4, 8 or 16 aligned bytes.
fn load_bytes<S: Space>(from: Ptr<'_, S>, bytes: usize) -> Vec<Val<'_, u32>> {
    if bytes == 2 { vec![from.load_as(Type::U16)] } else { from.load_vector(bytes / 4) }
}

impl<'k> Tensor<'k> {
    fn stride(self, dimension: usize) -> Val<'k, i32> {
        self.args.get(|a| &a.strides[dimension])
    }

    /// The number of the element at a sample, channel, row and column.
    fn element(self, index: [Val<'k, i32>; 4]) -> Val<'k, i32> {
        (1..4).fold(index[0] * self.stride(0), |sum, i| index[i].mul_add(self.stride(i), sum))
    }

    fn at(self, element: Val<'k, i32>) -> Ptr<'k, Global> {
        self.args.get(|a| &a.address).pointer() + element.widening_mul(self.real.size() as i32)
    }

    /// The words of `count` consecutive values, or zeros unless `present` holds.
    fn load_words(
        self,
        element: Val<'k, i32>,
        count: usize,
        present: Val<'k, bool>,
    ) -> Vec<Val<'k, u32>> {
        let (k, bytes, from) = (element.builder(), count * self.real.size(), self.at(element));
        let words: Vec<_> = (0..bytes.div_ceil(4)).map(|_| k.var(0_u32)).collect();
        k.when(present, || {
            words.iter().zip(load_bytes(from, bytes)).for_each(|(word, value)| word.set(value));
        });
        words.into_iter().map(|word| word.get()).collect()
    }

    /// The `nth` value in some words.
    fn widen(self, words: &[Val<'k, u32>], nth: usize) -> Val<'k, f32> {
        match self.real {
            Real::F32 => words[nth].reinterpret(),
            narrow => words[nth / 2].unpack(nth % 2, factor(narrow)),
        }
    }

    /// Rounds and stores consecutive values, which are aligned to their whole size or to 16 bytes.
    fn store(self, element: Val<'k, i32>, values: &[Val<'k, f32>]) {
        let (to, narrow) = (self.at(element), factor(self.real));
        match (self.real, values) {
            (Real::F32, _) => to.store_vector(values),
            (_, [one]) => to.store_as(Type::U16, one.pack_with(*one, narrow)),
            _ => to.store_vector(
                &values
                    .chunks(2)
                    .map(|pair| pair[0].pack_with(pair[1], narrow))
                    .collect::<Vec<_>>(),
            ),
        }
    }
}
