//! Logic, shifts and bit fields.

use super::integer::extended;
use super::with_integer;
use crate::decode::{Decoded, Decoder, Value};
use crate::program::Input;
use crate::types::Type;

/// The low `count` bits.
fn low_bits(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

fn integer_type(d: &mut Decoder, least_bits: u32) -> Decoded<Type> {
    let ty = d.ty()?;
    if ty.is_integer() && !ty.packed && ty.bits >= least_bits { Ok(ty) } else { d.unsupported() }
}

/// `name` is `and`, `or` or `xor`.
pub fn combine(d: &mut Decoder, name: &str, operands: [Value; 2]) -> Value {
    match name {
        "and" => d.fast(operands, |a: u32, b: u32| a & b),
        "or" => d.fast(operands, |a: u32, b: u32| a | b),
        _ => d.fast(operands, |a: u32, b: u32| a ^ b),
    }
}

pub fn logic(d: &mut Decoder) -> Decoded {
    let ty = if d.has("pred") { Type::PRED } else { integer_type(d, 16)? };
    let result = match d.opcode {
        "cnot" => {
            let [a] = d.inputs(ty)?;
            let a = d.extend(a, ty, true);
            d.slow([a], |a: u64| a == 0)
        }
        "not" => {
            let [a] = d.inputs(ty)?;
            d.by_halves(ty, [a, Value::constant(low_bits(ty.bits))], |d, operands| {
                combine(d, "xor", operands)
            })
        }
        name => {
            let operands = d.inputs(ty)?;
            d.by_halves(ty, operands, |d, operands| combine(d, name, operands))
        }
    };
    d.output(ty, result)
}

pub fn lookup(d: &mut Decoder) -> Decoded {
    d.one_of(&["b32"])?;
    let (operands, table) = (d.inputs(Type::U32)?, d.immediate(4)?);
    let entries: [u32; 8] = std::array::from_fn(|index| (table >> index & 1).wrapping_neg());
    let result = d.fast(operands, move |a: u32, b: u32, c: u32| {
        let pick = |selector: u32, zero: u32, one: u32| selector & one | !selector & zero;
        let half = |first: usize| {
            pick(
                b,
                pick(c, entries[first], entries[first + 1]),
                pick(c, entries[first + 2], entries[first + 3]),
            )
        };
        pick(a, half(0), half(4))
    });
    d.output(Type::U32, result)
}

pub fn shift(d: &mut Decoder) -> Decoded {
    let ty = integer_type(d, 16)?;
    let count = d.input(2, Type::U32)?;
    let result = if d.opcode == "shl" {
        let [a] = d.inputs(ty)?;
        match count.low {
            _ if !ty.is_wide() => d.fast([a, count], u32::unbounded_shl),
            Input::Constant(count @ 1..32) => d.fast([a], move |a: [u32; 2]| {
                [a[0] << count, a[1] << count | a[0] >> (32 - count)]
            }),
            _ => d.fast([a, count], u64::unbounded_shl),
        }
    } else {
        let [a] = extended(d, ty)?;
        with_integer!(ty, T => d.fast([a, count], T::unbounded_shr))
    };
    d.output(ty, result)
}

pub fn funnel_shift(d: &mut Decoder) -> Decoded {
    d.one_of(&["b32"])?;
    let (left, clamp) = (d.one_of(&["l", "r"])? == "l", d.one_of(&["clamp", "wrap"])? == "clamp");
    let operands = d.inputs(Type::U32)?;
    let result = d.fast(operands, move |low: u32, high: u32, count: u32| {
        let count = if clamp { count.min(32) } else { count % 32 };
        let right = if left { 32 - count } else { count };
        low.unbounded_shr(right) | high.unbounded_shl(32 - right)
    });
    d.output(Type::U32, result)
}

pub fn count(d: &mut Decoder) -> Decoded {
    let ty = integer_type(d, 32)?;
    let [a] = d.inputs(ty)?;
    let (a, spare) = (d.extend(a, ty, true), 64 - ty.bits);
    let result = match d.opcode {
        "popc" => d.fast([a], u64::count_ones),
        "clz" => d.slow([a], move |a: u64| a.leading_zeros().wrapping_sub(spare)),
        "brev" => {
            let result = d.slow([a], move |a: u64| a.reverse_bits() >> spare);
            return d.output(ty, result);
        }
        _ => {
            let as_shift = d.has("shiftamt");
            d.slow([a], move |a: i64| {
                let position =
                    (if ty.is_signed() && a < 0 { !a } else { a } as u64).checked_ilog2();
                position.map_or(u32::MAX, |position| {
                    if as_shift { (ty.bits - 1).wrapping_sub(position) } else { position }
                })
            })
        }
    };
    d.output(Type::U32, result)
}

pub fn field(d: &mut Decoder) -> Decoded {
    let ty = integer_type(d, 32)?;
    let a = d.input(1, ty)?;
    let result = match d.opcode {
        "bfe" => {
            let (start, length) = (d.input(2, Type::U32)?, d.input(3, Type::U32)?);
            with_integer!(ty, T => d.fast([a, start, length], |a: T, start: u32, length: u32| {
                let (start, length) = (start & 255, length & 255);
                let spare = T::BITS.saturating_sub(length);
                a.unbounded_shr(start).unbounded_shl(spare).unbounded_shr(spare)
            }))
        }
        "bfi" => {
            let operands = [a, d.input(2, ty)?, d.input(3, Type::U32)?, d.input(4, Type::U32)?];
            d.slow(operands, |a: u64, b: u64, start: u32, length: u32| {
                let mask = low_bits(length & 255).unbounded_shl(start & 255);
                a.unbounded_shl(start & 255) & mask | b & !mask
            })
        }
        _ if ty.is_wide() => return d.unsupported(),
        name => {
            let clamp = d.one_of(&["clamp", "wrap"])? == "clamp";
            let limit = move |count: u32| if clamp { count.min(32) } else { count % 32 };
            let b = d.input(2, Type::U32)?;
            if name == "bmsk" {
                d.slow([a, b], move |start: u32, length: u32| {
                    (low_bits(limit(length)) << limit(start)) as u32
                })
            } else {
                d.slow([a, b], move |a: u32, length: u32| {
                    let spare = 32 - limit(length);
                    let top = a.unbounded_shl(spare);
                    if ty.is_signed() {
                        (top as i32).unbounded_shr(spare) as u32
                    } else {
                        top.unbounded_shr(spare)
                    }
                })
            }
        }
    };
    d.output(ty, result)
}

pub fn find_nth(d: &mut Decoder) -> Decoded {
    d.one_of(&["b32"])?;
    let operands = d.inputs(Type::U32)?;
    let result = d.slow(operands, |mask: u32, base: u32, offset: i32| {
        let steps = if offset == 0 { 0..1 } else { 0..32 };
        let positions = steps.map(|step| base.wrapping_add_signed(step * offset.signum()));
        let mut set = positions.filter(|&position| mask.unbounded_shr(position) & 1 == 1);
        set.nth(offset.unsigned_abs().saturating_sub(1) as usize).unwrap_or(u32::MAX)
    });
    d.output(Type::U32, result)
}

pub fn permute(d: &mut Decoder) -> Decoded {
    d.one_of(&["b32"])?;
    let [a, b, mut selector] = d.inputs(Type::U32)?;
    let mode = d.take(|name| match name {
        "f4e" => Some([0x3210u32, 0x4321, 0x5432, 0x6543]),
        "b4e" => Some([0x5670, 0x6701, 0x7012, 0x0123]),
        "rc8" => Some([0x0000, 0x1111, 0x2222, 0x3333]),
        "ecl" => Some([0x3210, 0x3211, 0x3222, 0x3333]),
        "ecr" => Some([0x0000, 0x1110, 0x2210, 0x3210]),
        "rc16" => Some([0x1010, 0x3232, 0x1010, 0x3232]),
        _ => None,
    });
    if let Some(selectors) = mode {
        selector = d.slow([selector], move |index: u32| selectors[index as usize % 4]);
    }
    let result = d.fast([a, b, selector], |a: u32, b: u32, selector: u32| {
        let byte = |index: u32| {
            let choice = selector >> (4 * index);
            let byte = (if choice & 4 == 0 { a } else { b }) >> (choice % 4 * 8) & 255;
            (if choice & 8 == 0 { byte } else { (byte >> 7) * 255 }) << (8 * index)
        };
        byte(0) | byte(1) | byte(2) | byte(3)
    });
    d.output(Type::U32, result)
}
