//! Conversion at the edges: elements to sums on the way in, sums to elements on the way out.

use faltung_core::{DType, Element, with_element};
use faltung_ptx::{Number, Parameter, Ptr, Space, Type, Val};

use super::Args;

/// The types that a kernel reads, sums in and writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Types {
    pub input: DType,
    /// `I32`, `F32` or `F64`.
    pub sums: DType,
    pub output: DType,
    /// Whether results are multiplied by [`Args::scale`].
    pub scaled: bool,
    /// Whether unsigned elements are taken as they are for the bits of an `f32`. That is the element times
    /// 2^-149, exactly and for free; the host makes up for the factor in the taps and the scale.
    pub subnormal: bool,
}

/// The bytes of `value` as an element of `dtype`, repeated to fill eight.
pub(crate) fn encode(dtype: DType, value: f64) -> [u8; 8] {
    with_element!(dtype, T => bytemuck::cast([T::from_f64(value); 8 / size_of::<T>()]))
}

/// An element as it lies in registers: the low bytes of one word, or two words.
pub(super) type Raw<'k> = Vec<Val<'k, u32>>;

const fn narrow_type(dtype: DType) -> Option<Type> {
    match dtype {
        DType::U8 => Some(Type::U8),
        DType::I8 => Some(Type::S8),
        DType::U16 => Some(Type::U16),
        DType::I16 => Some(Type::S16),
        DType::I32 | DType::F32 | DType::F64 => None,
    }
}

pub(super) fn load_raw<S: Space>(from: Ptr<'_, S>, dtype: DType) -> Raw<'_> {
    match narrow_type(dtype) {
        Some(stored) => vec![from.load_as(stored)],
        None => from.load_vector(dtype.size() / 4),
    }
}

pub(super) fn store_raw<'k, S: Space>(to: Ptr<'k, S>, dtype: DType, raw: &[Val<'k, u32>]) {
    match narrow_type(dtype) {
        Some(stored) => to.store_as(stored, raw[0]),
        None => to.store_vector(raw),
    }
}

impl Types {
    /// Converts an input element whose word is zero- or sign-extended.
    pub(super) fn widen<'k, T: Number>(self, raw: &[Val<'k, u32>]) -> Val<'k, T> {
        match self.input {
            DType::F32 => Val::<f32>::from_words(raw).convert(),
            DType::F64 => Val::<f64>::from_words(raw).convert(),
            _ if self.subnormal => raw[0].reinterpret(),
            _ => raw[0].reinterpret::<i32>().convert(),
        }
    }

    pub(super) fn load<T: Number>(self, from: Ptr<'_, impl Space>) -> Val<'_, T> {
        self.widen(&load_raw(from, self.input))
    }

    /// The constant border, on the scale of what [`load`](Self::load) gives.
    pub(super) fn cval<'k, T: Number>(self, args: Parameter<'k, Args>) -> Val<'k, T> {
        match self.subnormal {
            true => self.unpack(&[args.get(|a| &a.cval_elements[0])], 0),
            false => args.field(|a| &a.cval).read_as(),
        }
    }

    /// The input element that starts at `byte` in a run of words.
    pub(super) fn unpack<'k, T: Number>(self, words: &[Val<'k, u32>], byte: usize) -> Val<'k, T> {
        let (size, words) = (self.input.size(), &words[byte / 4..]);
        if size >= 4 {
            return self.widen(&words[..size / 4]);
        }
        let (first, signed) = (byte % 4, self.input.range().0 < 0.0);
        let extension = if signed { 8 + first + size - 1 } else { 4 };
        let bytes = [0, 1, 2, 3].map(|i| if i < size { first + i } else { extension });
        self.widen(&[words[0].permute(0, bytes)])
    }

    /// Multiplies an input of a box sum by [`Args::gain`], where it could otherwise overflow.
    pub(super) fn damp<'k, T: Number>(
        self,
        args: Parameter<'k, Args>,
        value: Val<'k, T>,
    ) -> Val<'k, T> {
        if self.input.is_integer() { value } else { value * args.field(|a| &a.gain).read_as() }
    }

    /// The words of the factor on each result, if there is one.
    pub(super) fn scale(self, args: Parameter<'_, Args>) -> Raw<'_> {
        let scale = args.field(|a| &a.scale);
        match self.sums {
            _ if !self.scaled => Vec::new(),
            DType::F64 => scale.read_as::<f64>().to_words(),
            _ => vec![scale.read_as()],
        }
    }

    /// Scales, rounds and saturates a sum.
    pub(super) fn finish<'k, T: Number>(
        self,
        args: Parameter<'k, Args>,
        sum: Val<'k, T>,
    ) -> Raw<'k> {
        self.finish_with(&self.scale(args), sum)
    }

    pub(super) fn finish_with<'k, T: Number>(
        self,
        scale: &[Val<'k, u32>],
        sum: Val<'k, T>,
    ) -> Raw<'k> {
        match T::TYPE {
            // Only a copy between equal types leaves integer sums unscaled.
            Type::S32 if !self.scaled => sum.to_words(),
            Type::S32 => self.finish_with(scale, sum.convert::<f32>()),
            _ => self.narrow(if self.scaled {
                sum * Val::from_words(&scale[..T::TYPE.size() / 4])
            } else {
                sum
            }),
        }
    }

    fn narrow<T: Number>(self, value: Val<'_, T>) -> Raw<'_> {
        match self.output {
            DType::F32 => value.convert::<f32>().to_words(),
            DType::F64 => value.convert::<f64>().to_words(),
            integer => {
                // The hardware turns an f32 NaN into 0, but an f64 NaN into the sign bit.
                let value = if T::TYPE == Type::F64 {
                    value.eq(value).select(value, T::default())
                } else {
                    value
                };
                vec![value.convert_to(narrow_type(integer).unwrap_or(Type::S32))]
            }
        }
    }

    /// Finishes consecutive sums and packs them into whole words.
    pub(super) fn pack<'k, T: Number>(
        self,
        args: Parameter<'k, Args>,
        sums: &[Val<'k, T>],
    ) -> Raw<'k> {
        let Some(narrow) = narrow_type(self.output) else {
            return sums.iter().flat_map(|&sum| self.finish(args, sum)).collect();
        };
        let wide = Self { output: DType::I32, ..self };
        let whole: Vec<_> =
            sums.iter().map(|&sum| wide.finish(args, sum)[0].reinterpret()).collect();
        whole.chunks(4 / narrow.size()).map(|word| Val::pack_saturated(word, narrow)).collect()
    }
}
