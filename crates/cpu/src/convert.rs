//! Conversions between element types. They happen as rows enter and leave, so that the loops between
//! exist only for the types of the sums.

use faltung_core::{DType, Element, with_element};
use fearless_simd::prelude::*;

use crate::SimdLevel;
use crate::level::vectorized;
use crate::vector::{overlapping, round_up_to, store, to_bytes, to_words};

/// [`Element::from_f64`] and its `f32` counterpart, in a form that compilers vectorise.
pub(crate) trait Pixel: Element {
    fn to_f32(self) -> f32;
    fn round_f32(value: f32) -> Self;
    fn round_f64(value: f64) -> Self;
    /// The integer that adding a [rounder](ROUNDER_F32) has left in the `bits` of a sum.
    fn from_low_bits(bits: u64) -> Self;
}

/// Adding these leaves a number's nearest integer, ties to even, in the low bits of the sum.
pub(crate) const ROUNDER_F32: f32 = 1.5 * (1 << 23) as f32;
pub(crate) const ROUNDER_F64: f64 = 1.5 * (1_u64 << 52) as f64;

macro_rules! pixels {
    ($($type:ty: $round:ident),+) => {$(
        impl Pixel for $type {
            #[inline(always)]
            fn to_f32(self) -> f32 {
                self as f32
            }

            #[inline(always)]
            fn round_f32(value: f32) -> Self {
                pixels!(@$round value, f32, ROUNDER_F32)
            }

            #[inline(always)]
            fn round_f64(value: f64) -> Self {
                pixels!(@$round value, f64, ROUNDER_F64)
            }

            #[inline(always)]
            fn from_low_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )+};
    (@float $value:ident, $float:ty, $rounder:ident) => {
        $value as Self
    };
    (@integer $value:ident, $float:ty, $rounder:ident) => {{
        let (low, high) = (Self::MIN as $float, Self::MAX as $float);
        let value = if low < 0.0 && $value.is_nan() { 0.0 } else { $value };
        let value = if value > low { value } else { low };
        let value = if value < high { value } else { high };
        (value + $rounder).to_bits() as Self
    }};
}

pixels!(u8: integer, i8: integer, u16: integer, i16: integer, i32: integer, f32: float, f64: float);

#[inline(always)]
fn scaled<T: Pixel, U: Pixel>(value: T, scale: f64) -> U {
    if T::DTYPE == DType::F64 || matches!(U::DTYPE, DType::I32 | DType::F64) {
        U::round_f64(value.to_f64() * scale)
    } else {
        U::round_f32(value.to_f32() * scale as f32)
    }
}

/// Multiplies by a factor, rounds and saturates. Between equal types a factor of 1 keeps every bit.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Conversion {
    level: SimdLevel,
    scale: f64,
    /// The size of an element afterwards.
    pub size: usize,
    pub is_copy: bool,
    run: unsafe fn(&Self, *const u8, *mut u8, usize),
    gather: unsafe fn(*const u8, &[isize], *mut u8, f64),
}

impl Conversion {
    pub fn new(level: SimdLevel, from: DType, to: DType, scale: f64) -> Self {
        let (size, is_copy) = (to.size(), from == to && scale == 1.0);
        with_element!(from, T => if is_copy {
            Self { level, scale, size, is_copy, run: copy::<T>, gather: gather_bits::<T> }
        } else {
            with_element!(to, U => {
                Self { level, scale, size, is_copy, run: convert::<T, U>, gather: gather::<T, U> }
            })
        })
    }

    /// Converts `len` consecutive elements.
    ///
    /// # Safety
    /// They are readable at `from` and writable at `to`, aligned and apart.
    #[inline]
    pub unsafe fn run(&self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { (self.run)(self, from, to, len) }
    }

    /// Converts the elements that lie `offsets` bytes from `from` into consecutive ones.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline]
    pub unsafe fn gather(&self, from: *const u8, offsets: &[isize], to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { (self.gather)(from, offsets, to, self.scale) }
    }
}

unsafe fn copy<T>(_: &Conversion, from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the promise of `Conversion::run`.
    unsafe { from.copy_to_nonoverlapping(to, len * size_of::<T>()) }
}

unsafe fn convert<T: Pixel, U: Pixel>(this: &Conversion, from: *const u8, to: *mut u8, len: usize) {
    let (from, to, scale) = (from.cast::<T>(), to.cast::<U>(), this.scale);
    // SAFETY: the promise of `Conversion::run`.
    vectorized!(this.level, simd => unsafe { convert_at_level(simd, from, to, len, scale) });
}

#[inline(always)]
unsafe fn convert_at_level<S: Simd, T: Pixel, U: Pixel>(
    simd: S,
    from: *const T,
    to: *mut U,
    len: usize,
    scale: f64,
) {
    const CHUNK: usize = 16;
    // SAFETY: the promise of `Conversion::run`.
    unsafe {
        let lanes = S::u8s::LEN / size_of::<U>();
        if size_of::<U>() <= 2 && T::DTYPE != DType::F64 && len >= lanes {
            // Compilers do not find the saturating packs. Those make unsigned bytes and signed words.
            for x in overlapping(len, lanes) {
                macro_rules! nearest {
                    ($($vector:literal)+ => |$whole:ident| $shifted:expr) => {
                        [$({
                            let $whole = nearest::<S, T, U>(simd, from.add(x + $vector * S::f32s::LEN), scale as f32);
                            $shifted
                        }),+]
                    };
                }
                let to = to.add(x).cast();
                match U::DTYPE {
                    DType::U8 => store(to_bytes::<S>(nearest!(0 1 2 3 => |whole| whole)), to),
                    DType::I8 => {
                        store(to_bytes::<S>(nearest!(0 1 2 3 => |whole| whole + 128)) ^ 0x80, to)
                    }
                    DType::U16 => store(
                        to_words::<S>(nearest!(0 1 => |whole| whole.max(0) - 0x8000)) ^ i16::MIN,
                        to,
                    ),
                    _ => store(to_words::<S>(nearest!(0 1 => |whole| whole)), to),
                }
            }
        } else if len >= CHUNK {
            for x in overlapping(len, CHUNK) {
                // Reading the whole chunk first tells the compiler that the writes do not change it.
                let chunk = from.add(x).cast::<[T; CHUNK]>().read();
                for (lane, &value) in chunk.iter().enumerate() {
                    to.add(x + lane).write(scaled(value, scale));
                }
            }
        } else {
            for x in 0..len % CHUNK {
                to.add(x).write(scaled(from.add(x).read(), scale));
            }
        }
    }
}

/// A vector of elements, scaled and rounded for a pack that saturates to `U`.
#[inline(always)]
unsafe fn nearest<S: Simd, T: Pixel, U: Pixel>(simd: S, from: *const T, scale: f32) -> S::i32s {
    let (zero, (least, most)) = (S::f32s::splat(simd, 0.0), U::DTYPE.range());
    let mut values = zero;
    for (lane, value) in values.as_mut_slice().iter_mut().enumerate() {
        // SAFETY: the promise of `Conversion::run`.
        *value = unsafe { from.add(lane).read() }.to_f32();
    }
    values *= scale;
    if least < 0.0 && !T::DTYPE.is_integer() {
        values = values.simd_eq(values).select(values, zero);
    }
    round_up_to::<S>(values, most as f32)
}

unsafe fn gather<T: Pixel, U: Pixel>(from: *const u8, offsets: &[isize], to: *mut u8, scale: f64) {
    for (i, &offset) in offsets.iter().enumerate() {
        // SAFETY: the promise of `Conversion::gather`.
        unsafe { *to.cast::<U>().add(i) = scaled(*from.offset(offset).cast::<T>(), scale) };
    }
}

unsafe fn gather_bits<T: Copy>(from: *const u8, offsets: &[isize], to: *mut u8, _: f64) {
    for (i, &offset) in offsets.iter().enumerate() {
        // SAFETY: the promise of `Conversion::gather`.
        unsafe { *to.cast::<T>().add(i) = *from.offset(offset).cast::<T>() };
    }
}

/// Copies the pixels of so many `bytes` that lie `offsets` bytes from `from` into consecutive ones.
///
/// # Safety
/// They are readable and writable, and apart.
pub(crate) unsafe fn gather_pixels(from: *const u8, offsets: &[isize], to: *mut u8, bytes: usize) {
    macro_rules! by_size {
        ($($size:literal)+) => {
            match bytes {
                $($size => gather_bits::<[u8; $size]>(from, offsets, to, 1.0),)+
                _ => for (i, &offset) in offsets.iter().enumerate() {
                    from.offset(offset).copy_to_nonoverlapping(to.add(i * bytes), bytes);
                },
            }
        };
    }
    // SAFETY: the caller's promise.
    unsafe { by_size!(2 4 6 8 12 16) }
}

/// Writes consecutive elements to the places that lie `offsets` bytes from `to`.
///
/// # Safety
/// The elements are readable, the places writable, and both aligned.
pub(crate) unsafe fn scatter(dtype: DType, from: *const u8, to: *mut u8, offsets: &[isize]) {
    with_element!(dtype, T => for (i, &offset) in offsets.iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe { *to.offset(offset).cast::<T>() = *from.cast::<T>().add(i) };
    });
}

/// Sets `len` elements to the two `values` in turn, rounded to their type.
///
/// # Safety
/// They are writable and aligned.
pub(crate) unsafe fn fill(dtype: DType, to: *mut u8, len: usize, values: [f64; 2]) {
    with_element!(dtype, T => {
        let values = values.map(T::round_f64);
        // SAFETY: the caller's promise.
        unsafe {
            (0..len / 2).for_each(|i| to.cast::<[T; 2]>().add(i).write(values));
            if len % 2 == 1 {
                to.cast::<T>().add(len - 1).write(values[0]);
            }
        }
    });
}
