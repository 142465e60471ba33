//! Comparison and selection.

use super::bits::combine;
use super::float::flushed;
use super::with_integer;
use crate::decode::{Decoded, Decoder, Value};
use crate::softfloat::Round;
use crate::types::{Class, Type};

/// The outcomes for which a comparison holds.
#[derive(Clone, Copy)]
pub struct Relation {
    less: bool,
    equal: bool,
    greater: bool,
    unordered: bool,
}

impl Relation {
    pub fn take(d: &mut Decoder) -> Decoded<Self> {
        Ok(d.take(Self::parse).ok_or("expected a comparison such as `.lt`")?)
    }

    fn parse(name: &str) -> Option<Self> {
        let ordered = name.strip_suffix('u');
        let (less, equal, greater) = match ordered.unwrap_or(name) {
            "eq" => (false, true, false),
            "ne" => (true, false, true),
            "lt" | "lo" => (true, false, false),
            "le" | "ls" => (true, true, false),
            "gt" | "hi" => (false, false, true),
            "ge" | "hs" => (false, true, true),
            "num" => (true, true, true),
            "nan" => (false, false, false),
            _ => return None,
        };
        Some(Self { less, equal, greater, unordered: ordered.is_some() || name == "nan" })
    }

    #[inline(always)]
    pub fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        let (less, equal, greater) = (a < b, a == b, a > b);
        (less & self.less)
            | (equal & self.equal)
            | (greater & self.greater)
            | (!(less | equal | greater) & self.unordered)
    }

    /// Compares scalars of type `ty`.
    fn test(self, d: &mut Decoder, ty: Type, operands: [Value; 2]) -> Value {
        match ty.format() {
            Some(_) if ty == Type::F32 => d.fast(operands, move |a: f32, b: f32| self.holds(a, b)),
            Some(format) => {
                d.slow(operands, move |a: u64, b: u64| self.holds(format.widen(a), format.widen(b)))
            }
            None => {
                let operands = operands.map(|value| d.extend(value, ty, false));
                with_integer!(ty, T => d.fast(operands, move |a: T, b: T| self.holds(a, b)))
            }
        }
    }
}

pub fn compare(d: &mut Decoder) -> Decoded {
    let relation = Relation::take(d)?;
    let result_type = if d.opcode == "set" { d.ty()? } else { Type::PRED };
    let ty = d.ty()?;
    let mut operands = d.inputs(ty)?;
    if ty.format().is_some() && d.has("ftz") {
        operands = operands.map(|value| flushed(d, ty, value));
    }
    let logic = match d.any_of(&["and", "or", "xor"]) {
        Some(name) => Some((name, d.input(3, Type::PRED)?)),
        None => None,
    };
    let finish = |d: &mut Decoder, value| {
        logic.map_or(value, |(name, other)| combine(d, name, [value, other]))
    };
    let scalar = if ty.packed { Type::new(ty.class, ty.bits / 2) } else { ty };
    let first = relation.test(d, scalar, operands);
    let second = |d: &mut Decoder| {
        let value = if ty.packed {
            let upper = operands.map(|value| d.fast([value], |x: u32| x >> 16));
            relation.test(d, scalar, upper)
        } else {
            d.fast([first], |x: bool| !x)
        };
        finish(d, value)
    };
    let result = finish(d, first);
    if result_type == Type::PRED {
        return d.output_pair(Type::PRED, result, second);
    }
    if result_type.bits > 32 {
        return d.unsupported();
    }
    let ones = if ty.packed { 0xffff } else { u32::MAX };
    let truth =
        result_type.format().map_or(ones, |format| format.narrow(1.0, Round::Nearest) as u32);
    let upper = if ty.packed { second(d) } else { Value::constant(false) };
    let result = d.slow([result, upper], move |low: bool, high: bool| {
        (u32::from(low) * truth) | (u32::from(high) * truth) << 16
    });
    d.output(result_type, result)
}

pub fn select(d: &mut Decoder) -> Decoded {
    let ty = d.ty()?;
    let condition = if d.opcode == "selp" {
        d.input(3, Type::PRED)?
    } else {
        let sign_type = d.ty()?;
        let mut sign = d.input(3, sign_type)?;
        if matches!(sign_type.class, Class::Float(_)) && d.has("ftz") {
            sign = flushed(d, sign_type, sign);
        }
        Relation { less: false, equal: true, greater: true, unordered: false }.test(
            d,
            sign_type,
            [sign, Value::constant(0)],
        )
    };
    let operands = d.inputs(ty)?;
    let result = d.by_halves(ty, operands, |d, halves| choose(d, condition, halves));
    d.output(ty, result)
}

/// The first row where `condition` holds, and else the second.
pub fn choose(d: &mut Decoder, condition: Value, [a, b]: [Value; 2]) -> Value {
    d.fast([a, b, condition], |a: u32, b: u32, first: bool| if first { a } else { b })
}
