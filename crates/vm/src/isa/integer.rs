//! Integer arithmetic. 16-bit types are computed in 32 bits.

use super::with_integer;
use crate::decode::{Decoded, Decoder, Value};
use crate::program::Input;
use crate::types::Type;

/// `base + offset`, in 64 bits.
pub fn displace(d: &mut Decoder, base: Value, offset: i64) -> Value {
    if offset == 0 { base } else { add(d, Type::U64, base, Value::constant(offset)) }
}

pub fn add(d: &mut Decoder, ty: Type, a: Value, b: Value) -> Value {
    if !ty.is_wide() {
        return d.fast([a, b], u32::wrapping_add);
    }
    // By halves, which vectorises without shuffles.
    d.fast([a, b], |a: [u32; 2], b: [u32; 2]| {
        let low = a[0].wrapping_add(b[0]);
        [low, a[1].wrapping_add(b[1]).wrapping_add(u32::from(low < b[0]))]
    })
}

fn subtract(d: &mut Decoder, ty: Type, a: Value, b: Value) -> Value {
    if ty.is_wide() { d.fast([a, b], u64::wrapping_sub) } else { d.fast([a, b], u32::wrapping_sub) }
}

/// The `N` operands after the destination, each with at least 32 valid bits.
pub fn extended<const N: usize>(d: &mut Decoder, ty: Type) -> Decoded<[Value; N]> {
    Ok(d.inputs(ty)?.map(|value| d.extend(value, ty, false)))
}

pub fn arithmetic(d: &mut Decoder, ty: Type) -> Decoded {
    if !ty.is_integer() || ty.bits < 16 {
        return d.unsupported();
    }
    if ty.packed {
        return packed(d, ty);
    }
    let result = match d.opcode {
        "mul" | "mad" | "madc" | "mul24" | "mad24" => return multiply(d, ty),
        "add" | "addc" | "sub" | "subc" => {
            let [a, b] = d.inputs(ty)?;
            sum(d, ty, a, b)
        }
        "neg" => {
            let [a] = d.inputs(ty)?;
            subtract(d, ty, Value::constant(0), a)
        }
        "abs" if ty.is_signed() => {
            let a = extended(d, ty)?;
            if ty.is_wide() { d.slow(a, i64::wrapping_abs) } else { d.fast(a, i32::wrapping_abs) }
        }
        "min" | "max" => {
            let operands = extended(d, ty)?;
            let result = match d.opcode {
                "min" => with_integer!(ty, T => d.fast(operands, <T as Ord>::min)),
                _ => with_integer!(ty, T => d.fast(operands, <T as Ord>::max)),
            };
            if ty == Type::S32 && d.has("relu") {
                d.fast([result], |x: i32| x.max(0))
            } else {
                result
            }
        }
        // Division by zero is unspecified; the hardware gives all ones.
        "div" => {
            let operands = extended(d, ty)?;
            with_integer!(ty, T => d.slow(operands, |a: T, b: T| if b == 0 { !0 } else { a.wrapping_div(b) }))
        }
        "rem" => {
            let operands = extended(d, ty)?;
            with_integer!(ty, T => d.slow(operands, |a: T, b: T| if b == 0 { !0 } else { a.wrapping_rem(b) }))
        }
        "sad" => {
            let operands = extended(d, ty)?;
            with_integer!(ty, T => d.slow(operands, |a: T, b: T, c: T| c.wrapping_add(a.abs_diff(b) as T)))
        }
        _ => return d.unsupported(),
    };
    d.output(ty, result)
}

/// The addition or subtraction that ends an instruction, with its carries or its saturation.
fn sum(d: &mut Decoder, ty: Type, a: Value, b: Value) -> Value {
    let (negate, carry_in) = (d.opcode.starts_with("sub"), d.opcode.ends_with('c'));
    let carry_out = ty.bits >= 32 && d.has("cc");
    if carry_in || carry_out {
        // As in hardware, a subtraction adds the complement, and the flag is set when it does not borrow.
        let carry = if carry_in { Value::row(d.carry) } else { Value::constant(negate) };
        let mask = u64::MAX >> (64 - ty.bits);
        let total = move |a: u64, b: u64, carry: bool| {
            u128::from(a & mask)
                + u128::from(if negate { !b } else { b } & mask)
                + u128::from(carry)
        };
        let result = d.slow([a, b, carry], move |a, b, carry| total(a, b, carry) as u64);
        if carry_out {
            let carry = d.slow([a, b, carry], move |a, b, carry| total(a, b, carry) > mask.into());
            d.assign(d.carry, carry.low);
        }
        result
    } else if ty == Type::S32 && d.has("sat") {
        d.slow(
            [a, b],
            move |a: i32, b: i32| if negate { a.saturating_sub(b) } else { a.saturating_add(b) },
        )
    } else if negate {
        subtract(d, ty, a, b)
    } else {
        add(d, ty, a, b)
    }
}

fn multiply(d: &mut Decoder, ty: Type) -> Decoded {
    let part = d.one_of(&["lo", "hi", "wide"])?;
    let (short, accumulates) = (d.opcode.ends_with("24"), d.opcode.starts_with("mad"));
    if (part == "wide" && (ty.is_wide() || short)) || (short && ty.bits != 32) {
        return d.unsupported();
    }
    let result_type = if part == "wide" { Type { bits: ty.bits * 2, ..ty } } else { ty };
    let [a, b] = if part == "lo" { d.inputs(ty)? } else { extended(d, ty)? };
    let product = match (part, ty.bits) {
        _ if short => {
            let factors = [a, b].map(|value| d.extend(value, Type { bits: 24, ..ty }, false));
            let shift = if part == "hi" { 16 } else { 0 };
            d.slow(factors, move |a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> shift) as i32)
        }
        ("lo", 32) if d.opcode == "mad" && d.modifiers.is_empty() => {
            let c = d.input(3, ty)?;
            let result =
                d.fast([a, b, c], |a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c));
            return d.output(ty, result);
        }
        ("lo", 64) => d.fast([a, b], u64::wrapping_mul),
        ("lo", _) | ("wide", 16) => d.fast([a, b], u32::wrapping_mul),
        ("hi", 16) => d.slow([a, b], |a: u32, b: u32| a.wrapping_mul(b) >> 16),
        (_, 64) if ty.is_signed() => {
            d.slow([a, b], |a: i64, b: i64| ((i128::from(a) * i128::from(b)) >> 64) as i64)
        }
        (_, 64) => d.slow([a, b], |a: u64, b: u64| ((u128::from(a) * u128::from(b)) >> 64) as u64),
        ("hi", _) => widening_product(d, ty, a, b).high.into(),
        _ => widening_product(d, ty, a, b),
    };
    if !accumulates {
        return d.output(result_type, product);
    }
    let c = d.input(3, result_type)?;
    let result = sum(d, result_type, product, c);
    d.output(result_type, result)
}

fn widening_product(d: &mut Decoder, ty: Type, a: Value, b: Value) -> Value {
    match (b.low, ty.is_signed()) {
        // Indexing multiplies by a power of two.
        (Input::Constant(factor @ 2..0x8000_0000), signed) if factor.is_power_of_two() => {
            let (left, right) = (factor.ilog2(), 32 - factor.ilog2());
            if signed {
                d.fast([a], move |a: i32| [(a << left) as u32, (a >> right) as u32])
            } else {
                d.fast([a], move |a: u32| [a << left, a >> right])
            }
        }
        (_, true) => d.fast([a, b], |a: i32, b: i32| i64::from(a) * i64::from(b)),
        (_, false) => d.fast([a, b], |a: u32, b: u32| u64::from(a) * u64::from(b)),
    }
}

/// Field `index` of a word of `bits`-wide fields, extended.
#[inline(always)]
pub fn element(word: u32, index: u32, bits: u32, signed: bool) -> i32 {
    let top = word << (32 - bits * (index + 1));
    if signed { top as i32 >> (32 - bits) } else { (top >> (32 - bits)) as i32 }
}

fn packed(d: &mut Decoder, ty: Type) -> Decoded {
    let operation: fn(i32, i32) -> i32 = match d.opcode {
        _ if ty.bits != 32 => return d.unsupported(),
        "add" => i32::wrapping_add,
        "min" => i32::min,
        "max" => i32::max,
        _ => return d.unsupported(),
    };
    let floor = if d.opcode != "add" && d.has("relu") { 0 } else { i32::MIN };
    let (operands, signed) = (d.inputs(ty)?, ty.is_signed());
    let result = d.slow(operands, move |a: u32, b: u32| {
        let half = |index| {
            operation(element(a, index, 16, signed), element(b, index, 16, signed)).max(floor)
        };
        half(0) & 0xffff | half(1) << 16
    });
    d.output(ty, result)
}

pub fn dot_product(d: &mut Decoder) -> Decoded {
    let [a_signed, b_signed] =
        [d.one_of(&["u32", "s32"])?, d.one_of(&["u32", "s32"])?].map(|name| name == "s32");
    let operands = d.inputs(Type::U32)?;
    let result = if d.opcode == "dp4a" {
        d.fast(operands, move |a: u32, b: u32, c: i32| {
            let term = |index| element(a, index, 8, a_signed) * element(b, index, 8, b_signed);
            c.wrapping_add(term(0) + term(1) + term(2) + term(3))
        })
    } else {
        let shift = if d.one_of(&["lo", "hi"])? == "hi" { 16 } else { 0 };
        d.fast(operands, move |a: u32, b: u32, c: i32| {
            let term =
                |index| element(a, index, 16, a_signed) * element(b >> shift, index, 8, b_signed);
            c.wrapping_add(term(0) + term(1))
        })
    };
    d.output(Type::U32, result)
}
