//! Numbers as files store them, which may be of a type or a byte order that the engine lacks.

use std::io::Read;

use faltung_core::{DType, f16};

use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Bool,
    Unsigned,
    Signed,
    Float,
}

/// A type of number in a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sample {
    pub(crate) kind: Kind,
    pub(crate) size: usize,
    swapped: bool,
}

impl Sample {
    /// In native byte order.
    pub(crate) fn new(kind: Kind, size: usize) -> Result<Self> {
        match (kind, size) {
            (Kind::Bool | Kind::Unsigned | Kind::Signed, 1) => {}
            (Kind::Unsigned | Kind::Signed | Kind::Float, 2 | 4 | 8) => {}
            _ => {
                return Err(Error::unsupported(format!(
                    "samples of {} bits are not supported",
                    size * 8
                )));
            }
        }
        Ok(Self { kind, size, swapped: false })
    }

    pub(crate) fn of(dtype: DType) -> Self {
        let kind = match dtype {
            DType::U8 | DType::U16 => Kind::Unsigned,
            DType::I8 | DType::I16 | DType::I32 => Kind::Signed,
            DType::F32 | DType::F64 => Kind::Float,
        };
        Self { kind, size: dtype.size(), swapped: false }
    }

    pub(crate) fn big_endian(self, is_big: bool) -> Self {
        Self { swapped: is_big != cfg!(target_endian = "big"), ..self }
    }

    /// The engine's type that holds it.
    pub(crate) fn dtype(self) -> DType {
        let same = DType::ALL.into_iter().find(|&dtype| Self::of(dtype) == self.native());
        same.unwrap_or(if self.size <= 2 { DType::F32 } else { DType::F64 })
    }

    pub(crate) fn native(self) -> Self {
        Self { swapped: false, ..self }
    }

    /// Itself, if it is an integer type that only `f64` holds.
    pub(crate) fn wide_integer(self) -> Option<Self> {
        (self.kind != Kind::Float && self.dtype() == DType::F64).then(|| self.native())
    }

    /// Converts between its byte order and the native one.
    pub(crate) fn swap(self, bytes: &mut [u8]) {
        match (self.swapped, self.size) {
            (true, 2) => each(bytes, |number| u16::from_be_bytes(number).to_le_bytes()),
            (true, 4) => each(bytes, |number| u32::from_be_bytes(number).to_le_bytes()),
            (true, 8) => each(bytes, |number| u64::from_be_bytes(number).to_le_bytes()),
            _ => {}
        }
    }

    /// Fills a buffer of [`dtype`](Self::dtype).
    pub(crate) fn read(self, mut reader: impl Read, samples: &mut [u8]) -> Result<()> {
        if Self::of(self.dtype()) == self.native() {
            reader.read_exact(samples)?;
            self.swap(samples);
            return Ok(());
        }
        let mut stored = vec![0; samples.len() / self.dtype().size() * self.size];
        reader.read_exact(&mut stored)?;
        self.swap(&mut stored);
        self.to_floats(&stored, self.dtype(), samples, |value| value);
        Ok(())
    }

    /// Stores a function of each number, given in native byte order, as an `f32` or an `f64`.
    pub(crate) fn to_floats(
        self,
        stored: &[u8],
        dtype: DType,
        floats: &mut [u8],
        map: impl Fn(f64) -> f64,
    ) {
        let values = stored.chunks_exact(self.size).map(|number| map(self.value(number)));
        for (value, float) in values.zip(floats.chunks_exact_mut(dtype.size())) {
            match dtype {
                DType::F32 => float.copy_from_slice(&(value as f32).to_ne_bytes()),
                _ => float.copy_from_slice(&value.to_ne_bytes()),
            }
        }
    }

    /// A number in native byte order.
    #[inline]
    pub(crate) fn value(self, number: &[u8]) -> f64 {
        use bytemuck::pod_read_unaligned as read;
        match (self.kind, self.size) {
            (Kind::Bool, _) => f64::from(number[0] != 0),
            (Kind::Unsigned, 1) => number[0].into(),
            (Kind::Unsigned, 2) => read::<u16>(number).into(),
            (Kind::Unsigned, 4) => read::<u32>(number).into(),
            (Kind::Unsigned, _) => read::<u64>(number) as f64,
            (Kind::Signed, 1) => read::<i8>(number).into(),
            (Kind::Signed, 2) => read::<i16>(number).into(),
            (Kind::Signed, 4) => read::<i32>(number).into(),
            (Kind::Signed, _) => read::<i64>(number) as f64,
            (Kind::Float, 2) => f16::from_bits(read(number)).into(),
            (Kind::Float, 4) => read::<f32>(number).into(),
            (Kind::Float, _) => read(number),
        }
    }

    /// Samples of [`dtype`](Self::dtype) as they are stored. For the engine's types and wide integers.
    pub(crate) fn encode(self, samples: &[u8]) -> Vec<u8> {
        let whole =
            samples.as_chunks().0.iter().map(|&float| f64::from_ne_bytes(float).round_ties_even());
        let mut stored: Vec<u8> = match (self.kind, self.size) {
            (Kind::Unsigned, 4) => whole.flat_map(|value| (value as u32).to_ne_bytes()).collect(),
            (Kind::Unsigned, 8) => whole.flat_map(|value| (value as u64).to_ne_bytes()).collect(),
            (Kind::Signed, 8) => whole.flat_map(|value| (value as i64).to_ne_bytes()).collect(),
            _ => samples.to_vec(),
        };
        self.swap(&mut stored);
        stored
    }
}

fn each<const N: usize>(bytes: &mut [u8], change: impl Fn([u8; N]) -> [u8; N]) {
    bytes.as_chunks_mut().0.iter_mut().for_each(|number| *number = change(*number));
}
