//! Floating-point arithmetic: the host's for the common forms, and `softfloat` for all the rest.

use crate::decode::{Decoded, Decoder, Value};
use crate::softfloat::{Format, Round};
use crate::types::Type;

pub fn rounding(name: &str) -> Option<Round> {
    Some(match name {
        "rn" => Round::Nearest,
        "rna" => Round::NearestAway,
        "rz" => Round::Zero,
        "rm" => Round::Down,
        "rp" => Round::Up,
        _ => return None,
    })
}

/// Gives a NaN the one pattern that the hardware produces.
#[inline(always)]
pub fn canonical(x: f32) -> u32 {
    if x.is_nan() { 0x7fff_ffff } else { x.to_bits() }
}

/// Applies `operation` to the bits of each element of a `ty`: its one element, or its two halves.
#[inline(always)]
pub fn each_element<const N: usize>(
    ty: Type,
    operands: [u64; N],
    operation: impl Fn([u64; N]) -> u64,
) -> u64 {
    if !ty.packed {
        return operation(operands);
    }
    let width = ty.bits / 2;
    let half = |shift: u32| operation(operands.map(|x| x >> shift & ((1 << width) - 1))) << shift;
    half(0) | half(width)
}

/// The value with subnormal elements replaced by zeros.
pub fn flushed(d: &mut Decoder, ty: Type, value: Value) -> Value {
    match ty.format() {
        Some(Format::F32) => {
            d.fast([value], |x: u32| if x & 0x7f80_0000 == 0 { x & 0x8000_0000 } else { x })
        }
        Some(format) => d.slow([value], move |x: u64| each_element(ty, [x], |[x]| format.flush(x))),
        None => value,
    }
}

/// Takes `.sat` or `.relu` and applies it.
pub fn clamped(d: &mut Decoder, ty: Type, format: Format, value: Value) -> Value {
    let Some(name) = d.any_of(&["sat", "relu"]) else { return value };
    let (one, saturate) = (format.narrow(1.0, Round::Nearest), name == "sat");
    d.slow([value], move |x: u64| {
        each_element(ty, [x], |[x]| match format.widen(x) {
            value if value.is_nan() && !saturate => format.nan(),
            value if value > 1.0 && saturate => one,
            value if value > 0.0 => x,
            _ => 0,
        })
    })
}

/// The lesser or greater of two numbers. −0 is less than +0, and a NaN loses.
#[inline(always)]
pub fn extreme(a: f64, b: f64, greater: bool) -> f64 {
    if b.is_nan() || (!a.is_nan() && a.total_cmp(&b).is_gt() == greater) { a } else { b }
}

type Operation = fn(Format, [f64; 3], Round) -> u64;

/// The count of operands, and the operation in any format. Approximate instructions are computed in `f64`.
fn general(opcode: &str) -> Option<(usize, Operation)> {
    Some(match opcode {
        "add" => (2, |format, [a, b, _], round| format.multiply_add(a, 1.0, b, round)),
        "sub" => (2, |format, [a, b, _], round| format.multiply_add(b, -1.0, a, round)),
        "mul" => (2, |format, [a, b, _], round| format.multiply(a, b, round)),
        "fma" | "mad" => (3, |format, [a, b, c], round| format.multiply_add(a, b, c, round)),
        "div" => (2, |format, [a, b, _], round| format.divide(a, b, round)),
        "rcp" => (1, |format, [a, ..], round| format.divide(1.0, a, round)),
        "sqrt" => (1, |format, [a, ..], round| format.square_root(a, round)),
        "min" => (2, |format, [a, b, _], round| format.narrow(extreme(a, b, false), round)),
        "max" => (2, |format, [a, b, _], round| format.narrow(extreme(a, b, true), round)),
        "neg" => (1, |format, [a, ..], round| format.narrow(-a, round)),
        "abs" => (1, |format, [a, ..], round| format.narrow(a.abs(), round)),
        "rsqrt" => (1, |format, [a, ..], round| format.narrow(1.0 / a.sqrt(), round)),
        "sin" => (1, |format, [a, ..], round| format.narrow(a.sin(), round)),
        "cos" => (1, |format, [a, ..], round| format.narrow(a.cos(), round)),
        "lg2" => (1, |format, [a, ..], round| format.narrow(a.log2(), round)),
        "ex2" => (1, |format, [a, ..], round| format.narrow(a.exp2(), round)),
        "tanh" => (1, |format, [a, ..], round| format.narrow(a.tanh(), round)),
        _ => return None,
    })
}

/// The forms that the host computes exactly as the hardware does, when rounding to nearest.
fn native(d: &mut Decoder, ty: Type, [a, b, c]: [Value; 3]) -> Option<Value> {
    macro_rules! forms {
        ($T:ty, $finish:expr) => {
            match d.opcode {
                "add" => d.fast([a, b], |a: $T, b: $T| $finish(a + b)),
                "sub" => d.fast([a, b], |a: $T, b: $T| $finish(a - b)),
                "mul" => d.fast([a, b], |a: $T, b: $T| $finish(a * b)),
                "fma" | "mad" => d.fast([a, b, c], |a: $T, b: $T, c: $T| $finish(a.mul_add(b, c))),
                "div" => d.fast([a, b], |a: $T, b: $T| $finish(a / b)),
                "rcp" => d.fast([a], |a: $T| $finish(1.0 / a)),
                "sqrt" => d.fast([a], |a: $T| $finish(a.sqrt())),
                "neg" => d.fast([a], |a: $T| $finish(-a)),
                "abs" => d.fast([a], |a: $T| $finish(a.abs())),
                "min" | "max" => {
                    let greater = d.opcode == "max";
                    d.fast([a, b], move |a: $T, b: $T| {
                        let a_is_less = (a < b) | ((a == b) & a.is_sign_negative());
                        $finish(if b.is_nan() | (!a.is_nan() & (a_is_less != greater)) {
                            a
                        } else {
                            b
                        })
                    })
                }
                _ => return None,
            }
        };
    }
    match ty {
        Type::F32 => Some(forms!(f32, canonical)),
        Type::F64 => Some(forms!(f64, std::convert::identity)),
        _ => None,
    }
}

pub fn arithmetic(d: &mut Decoder, ty: Type) -> Decoded {
    let Some(format @ (Format::F16 | Format::BF16 | Format::F32 | Format::F64)) = ty.format()
    else {
        return d.unsupported();
    };
    let Some((count, operation)) = general(d.opcode) else {
        let [sign, magnitude] = d.inputs(ty)?;
        let result = d.slow([sign, magnitude], move |sign: u64, x: u64| {
            sign & format.sign() | x & !format.sign()
        });
        return d.output(ty, result);
    };
    let (round, flush) = (d.take(rounding).unwrap_or(Round::Nearest), d.has("ftz"));
    let approximate = d.any_of(&["approx", "full"]) == Some("approx");
    let mut operands = [Value::constant(0); 3];
    for (index, operand) in operands.iter_mut().enumerate().take(count) {
        let value = d.input(index + 1, ty)?;
        *operand = if flush { flushed(d, ty, value) } else { value };
    }
    let compares = matches!(d.opcode, "min" | "max");
    let propagates_nan = compares && d.has("NaN");
    // A product or a quotient is flushed if, rounded to full precision, it is below the least normal number. Twice
    // the result shows that.
    let flushes_product = flush && matches!(d.opcode, "mul" | "fma" | "mad");
    let flushes_quotient = flush && ty == Type::F32 && matches!(d.opcode, "div" | "rcp");
    let doubling = if d.opcode == "rcp" { 0.5 } else { 2.0 };
    let result = match operands {
        [a, b, c] if flushes_product && ty == Type::F32 && round == Round::Nearest => {
            let c = if count == 2 { Value::constant(-0f32) } else { c };
            d.fast([a, b, c], |a: f32, b: f32, c: f32| {
                let (result, twice) = (a.mul_add(b, c), (2.0 * a).mul_add(b, 2.0 * c));
                canonical(if twice.abs() < 2.0 * f32::MIN_POSITIVE {
                    0f32.copysign(result)
                } else {
                    result
                })
            })
        }
        [a, b, _] if compares && d.has("xorsign") => {
            d.one_of(&["abs"])?;
            d.slow([a, b], move |a: u64, b: u64| {
                each_element(ty, [a, b], |[a, b]| {
                    let (x, y) = (format.widen(a).abs(), format.widen(b).abs());
                    if (x.is_nan() && y.is_nan()) || (propagates_nan && (x.is_nan() || y.is_nan()))
                    {
                        return format.nan();
                    }
                    operation(format, [x, y, 0.0], round) | (a ^ b) & format.sign()
                })
            })
        }
        [a, b, _] if d.opcode == "div" && approximate && ty == Type::F32 => {
            // The hardware multiplies by a reciprocal that it flushes to zero.
            d.fast([a, b], |a: f32, b: f32| {
                canonical(if b.abs() > 2f32.powi(126) { a * 0f32.copysign(b) } else { a / b })
            })
        }
        _ if round == Round::Nearest
            && !propagates_nan
            && let Some(result) = native(d, ty, operands) =>
        {
            result
        }
        _ => d.slow(operands, move |a: u64, b: u64, c: u64| {
            each_element(ty, [a, b, c], |bits| {
                let values = bits.map(|x| format.widen(x));
                if propagates_nan && values.iter().any(|x| x.is_nan()) {
                    return format.nan();
                }
                let ([a, b, c], result) = (values, operation(format, values, round));
                let twice = || format.widen(operation(format, [doubling * a, b, 2.0 * c], round));
                if (flushes_product || flushes_quotient)
                    && twice().abs() < 2f64.powi(format.least_exponent() + 1)
                {
                    result & format.sign()
                } else {
                    result
                }
            })
        }),
    };
    let result = if flush { flushed(d, ty, result) } else { result };
    let result = clamped(d, ty, format, result);
    d.output(ty, result)
}

pub fn classify(d: &mut Decoder) -> Decoded {
    let ty = d.ty()?;
    let Some(format) = ty.format().filter(|_| !ty.packed) else { return d.unsupported() };
    let test: fn(f64, bool) -> bool =
        match d.one_of(&["finite", "infinite", "number", "notanumber", "normal", "subnormal"])? {
            "finite" => |x, _| x.is_finite(),
            "infinite" => |x, _| x.is_infinite(),
            "number" => |x, _| !x.is_nan(),
            "notanumber" => |x, _| x.is_nan(),
            "normal" => |x, subnormal| x.is_finite() && !subnormal,
            _ => |_, subnormal| subnormal,
        };
    let a = d.inputs(ty)?;
    let result = d.slow(a, move |bits: u64| {
        let x = format.widen(bits);
        test(x, x != 0.0 && format.widen(format.flush(bits)) == 0.0)
    });
    d.output(Type::PRED, result)
}
