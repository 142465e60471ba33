//! The SIMD video instructions on two halves or four bytes, without selectors and masks.

use super::compare::Relation;
use super::integer::element;
use crate::decode::{Decoded, Decoder};
use crate::types::{Class, Type};

pub fn instruction(d: &mut Decoder) -> Decoded {
    let (name, count) = d.opcode.split_at(d.opcode.len() - 1);
    let bits = if count == "2" { 16 } else { 8 };
    let signed = |d: &mut Decoder| d.one_of(&["u32", "s32"]).map(|name| name == "s32");
    let result_class = if name != "vset" && signed(d)? { Class::Signed } else { Class::Unsigned };
    let (a_signed, b_signed) = (signed(d)?, signed(d)?);
    let operation: Box<dyn Fn(i32, i32) -> i32 + Send + Sync> = match name {
        "vadd" => Box::new(|a, b| a + b),
        "vsub" => Box::new(|a, b| a - b),
        "vavrg" => Box::new(|a, b| (a + b + i32::from(a + b >= 0)) >> 1),
        "vabsdiff" => Box::new(|a, b| (a - b).abs()),
        "vmin" => Box::new(i32::min),
        "vmax" => Box::new(i32::max),
        _ => {
            let relation = Relation::take(d)?;
            Box::new(move |a, b| relation.holds(a, b).into())
        }
    };
    let accumulate = d.has("add");
    let (least, most) =
        if !accumulate && d.has("sat") { Type::new(result_class, bits) } else { Type::S32 }.range();
    let operands = d.inputs(Type::U32)?;
    let result = d.slow(operands, move |a: u32, b: u32, c: u32| {
        (0..32 / bits).fold(if accumulate { c } else { 0 }, |result, index| {
            let exact =
                operation(element(a, index, bits, a_signed), element(b, index, bits, b_signed));
            let field = exact.clamp(least as i32, most as i32) as u32;
            result.wrapping_add(if accumulate {
                field
            } else {
                (field % (1 << bits)) << (index * bits)
            })
        })
    });
    d.output(Type::U32, result)
}
