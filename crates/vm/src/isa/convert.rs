//! Moves and conversions.

use super::float::{canonical, clamped, flushed, rounding};
use super::memory::vector_length;
use crate::decode::{Decoded, Decoder, Value};
use crate::program::Action;
use crate::softfloat::{Format, Round};
use crate::syntax::Operand;
use crate::types::{Class, Type};

pub fn mov(d: &mut Decoder) -> Decoded {
    let (length, ty) = (vector_length(d), d.ty()?);
    if length > 1 {
        // Through temporaries, since the two sides may share registers.
        let values = d.input_vector(1, length, ty)?;
        let copy = |value| {
            d.by_halves(ty, [value], |d, [half]| d.compute(Action::Copy, &[half.low], false))
        };
        let copies: Vec<_> = values.into_iter().map(copy).collect();
        return d.output_vector(ty, &copies);
    }
    let piece = |count: usize| match ty.bits / count as u32 {
        bits @ (8 | 16 | 32) if matches!(count, 2 | 4) => Ok(Type::new(Class::Bits, bits)),
        _ => Err(format!("{} bits do not split into {count} registers", ty.bits)),
    };
    match (d.operand(0)?, d.operand(1)?) {
        (Operand::Vector(targets), _) if targets.len() > 1 => {
            let (piece, whole) = (piece(targets.len())?, d.input(1, ty)?);
            let extract = |index| match (
                whole.halves()[(index * piece.bits / 32) as usize],
                index * piece.bits % 32,
            ) {
                (half, 0) => half,
                (half, shift) => d.fast([half], move |x: u32| x >> shift),
            };
            let pieces: Vec<_> = (0..targets.len() as u32).map(extract).collect();
            d.output_vector(piece, &pieces)
        }
        (_, Operand::Vector(sources)) if sources.len() > 1 => {
            let mut piece = piece(sources.len())?;
            let mut pieces = d.input_vector(1, sources.len(), piece)?;
            while pieces.len() > 1 {
                pieces = pieces
                    .chunks(2)
                    .map(|pair| concatenate(d, pair[0], pair[1], piece.bits))
                    .collect();
                piece.bits *= 2;
            }
            d.output(ty, pieces[0])
        }
        _ => {
            let value = d.input(1, ty)?;
            d.output(ty, value)
        }
    }
}

/// Puts `high` above the `bits` bits of `low`.
pub fn concatenate(d: &mut Decoder, low: Value, high: Value, bits: u32) -> Value {
    if bits == 32 {
        Value::wide(low, high)
    } else {
        d.fast([low, high], move |low: u32, high: u32| low & ((1 << bits) - 1) | high << bits)
    }
}

pub fn convert(d: &mut Decoder) -> Decoded {
    if d.has("pack") {
        return pack(d);
    }
    let (to, from) = (d.ty()?, d.ty()?);
    if to == Type::PRED
        || from == Type::PRED
        || ((to.packed || from.packed) && (to.is_integer() || from.is_integer()))
    {
        return d.unsupported();
    }
    let (round, integral) = (d.take(rounding), d.take(|name| rounding(name.strip_suffix('i')?)));
    let flush = d.has("ftz");
    let source = |d: &mut Decoder, index| {
        let value = d.input(index, from)?;
        Decoded::Ok(if flush && from == Type::F32 { flushed(d, from, value) } else { value })
    };
    let value = source(d, 1)?;
    let Some(format) = to.format() else {
        let result = match (from.format(), integral, round) {
            (None, None, None) => between_integers(d, to, from, value),
            (Some(format), Some(round), None) => to_integer(d, to, format, round, value),
            _ => return d.unsupported(),
        };
        return d.output(to, result);
    };
    let round = round.unwrap_or(Round::Nearest);
    let value = if flush && (from, to) == (Type::F64, Type::F32) {
        // As for a product: what is below the least normal number after rounding to full precision is flushed.
        d.slow([value], move |x: f64| {
            let twice = format.widen(format.narrow(2.0 * x, round));
            if twice.abs() < 2.0 * f64::from(f32::MIN_POSITIVE) { 0f64.copysign(x) } else { x }
        })
    } else {
        value
    };
    let result = match from.format() {
        None if integral.is_some() => return d.unsupported(),
        None => from_integer(d, format, from, round, value),
        Some(source_format) => {
            let conversion = Conversion {
                from: source_format,
                to: format,
                round,
                integral,
                finite: d.has("satfinite"),
            };
            let [low, high] = match (to.packed, from.packed) {
                (false, false) => [Some(value), None],
                (true, false) => [Some(source(d, 2)?), Some(value)],
                (true, true) => {
                    [Some(value), Some(d.fast([value], move |x: u32| x >> (from.bits / 2)))]
                }
                (false, true) => return d.unsupported(),
            }
            .map(|value| value.map(|value| conversion.apply(d, value)));
            match (low, high) {
                (Some(low), Some(high)) => concatenate(d, low, high, to.bits / 2),
                _ => low.unwrap_or(value),
            }
        }
    };
    let mut result = if flush && to == Type::F32 { flushed(d, to, result) } else { result };
    result = clamped(d, to, format, result);
    if format == Format::TF32 {
        result = d.fast([result], |x: u32| x << 13);
    }
    d.output(to, result)
}

#[derive(Clone, Copy)]
struct Conversion {
    from: Format,
    to: Format,
    round: Round,
    /// Rounds to a whole number first.
    integral: Option<Round>,
    /// Turns an overflow into the largest number.
    finite: bool,
}

impl Conversion {
    fn apply(self, d: &mut Decoder, value: Value) -> Value {
        let Self { from, to, round, integral, finite } = self;
        match (from, to, integral) {
            (Format::F32, Format::F32, Some(integral)) => whole(d, value, integral),
            (Format::F32, Format::F64, None) => d.fast([value], |x: f32| f64::from(x)),
            (Format::F64, Format::F32, None) if round == Round::Nearest && !finite => {
                d.fast([value], |x: f64| canonical(x as f32))
            }
            // The hardware truncates a NaN, even to an infinity.
            (Format::F32, Format::TF32, None) if round == Round::NearestAway && !finite => d
                .fast([value], |x: f32| {
                    x.to_bits().wrapping_add(u32::from(x.is_finite()) << 12) >> 13
                }),
            (Format::BF16, Format::F32, None) => d.fast([value], |x: u32| x << 16),
            (Format::F16, Format::F32, None) => {
                d.fast([value], |x: u32| canonical(Format::F16.widen(x.into()) as f32))
            }
            _ => d.slow([value], move |bits: u64| {
                let x = from.widen(bits);
                let result =
                    to.narrow(integral.map_or(x, |integral| integral.to_integer(x)), round);
                if finite && !x.is_nan() && result & !to.sign() == to.infinity() {
                    result - 1
                } else {
                    result
                }
            }),
        }
    }
}

/// Rounds an `f32` to a whole `f32`.
fn whole(d: &mut Decoder, value: Value, round: Round) -> Value {
    match round {
        Round::Nearest => d.fast([value], |x: f32| canonical(x.round_ties_even())),
        Round::NearestAway => d.slow([value], |x: f32| canonical(x.round())),
        Round::Zero => d.fast([value], |x: f32| canonical(x.trunc())),
        Round::Down => d.fast([value], |x: f32| canonical(x.floor())),
        Round::Up => d.fast([value], |x: f32| canonical(x.ceil())),
    }
}

fn between_integers(d: &mut Decoder, to: Type, from: Type, value: Value) -> Value {
    if !d.has("sat") {
        return if to.bits > from.bits { d.extend(value, from, to.is_wide()) } else { value };
    }
    let (least, most) = to.range();
    if from == Type::S32 && to.bits < 32 {
        return saturate(d, value, to);
    }
    let value = d.extend(value, from, true);
    d.slow([value], move |x: u64| exact_integer(x, from).clamp(least, most) as u64)
}

/// Clamps an `s32` to the range of a narrower type.
fn saturate(d: &mut Decoder, value: Value, to: Type) -> Value {
    let (least, most) = (to.range().0 as i32, to.range().1 as i32);
    d.fast([value], move |x: i32| x.max(least).min(most))
}

fn exact_integer(extended: u64, ty: Type) -> i128 {
    if ty.is_signed() { (extended as i64).into() } else { extended.into() }
}

fn to_integer(d: &mut Decoder, to: Type, from: Format, round: Round, value: Value) -> Value {
    // These conversions saturate with or without it.
    d.has("sat");
    if from == Format::F32 && (to.bits < 32 || to == Type::S32) {
        let value = whole(d, value, round);
        let value = d.fast([value], |x: f32| x as i32);
        return if to.bits < 32 { saturate(d, value, to) } else { value };
    }
    let (least, most) = to.range();
    let for_nan = if from == Format::F64 || to.is_wide() { 1 << (to.bits - 1) } else { 0 };
    d.slow([value], move |bits: u64| match round.to_integer(from.widen(bits)) {
        x if x.is_nan() => for_nan,
        x => (x as i128).clamp(least, most) as u64,
    })
}

fn from_integer(d: &mut Decoder, to: Format, from: Type, round: Round, value: Value) -> Value {
    let native = !from.is_wide()
        && (to == Format::F64
            || (to == Format::F32 && (round == Round::Nearest || from.bits < 32)));
    let value = d.extend(value, from, !native);
    match (to == Format::F32, from.is_signed() || from.bits < 32) {
        _ if !native => {
            d.slow([value], move |x: u64| to.narrow_integer(exact_integer(x, from), round))
        }
        (true, true) => d.fast([value], |x: i32| x as f32),
        (true, false) => d.fast([value], |x: u32| x as f32),
        (false, true) => d.fast([value], |x: i32| f64::from(x)),
        (false, false) => d.fast([value], |x: u32| f64::from(x)),
    }
}

/// `cvt.pack.sat`
fn pack(d: &mut Decoder) -> Decoded {
    let name = d.one_of(&["u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2"])?;
    let to = Type::new(
        if name.starts_with('s') { Class::Signed } else { Class::Unsigned },
        name[1..].parse().unwrap_or(8),
    );
    d.one_of(&["sat"])?;
    d.one_of(&["s32"])?;
    let [mut high, low] = d.inputs(Type::S32)?.map(|value| saturate(d, value, to));
    if to.bits < 16 {
        d.one_of(&["b32"])?;
        let rest = d.input(3, Type::U32)?;
        high = concatenate(d, high, rest, to.bits);
    }
    let result = concatenate(d, low, high, to.bits);
    d.output(Type::U32, result)
}
