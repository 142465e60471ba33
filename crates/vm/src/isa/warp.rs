//! Exchanges between the lanes of a warp.

use crate::decode::{Decoded, Decoder, Value};
use crate::lanes::{WARP, ones};
use crate::program::{Action, Collective, Input, WarpRow};
use crate::types::Type;

/// Makes the lanes in `members` meet and run `function`, whose input 0 is `members`. Returns its outputs.
pub fn collective(
    d: &mut Decoder,
    name: &str,
    members: Value,
    inputs: &[Input],
    outputs: usize,
    function: impl Fn(u32, &[WarpRow], &mut [WarpRow]) + Send + Sync + 'static,
) -> Vec<Value> {
    // PTX promises it only of `bar.warp.sync`, but cooperative groups rely on shuffles and reductions too.
    let orders_memory = name != "mma" && !name.ends_with("matrix");
    let collective = Collective { name: name.into(), orders_memory, function: Box::new(function) };
    d.produce(Action::Collective(collective), &[&[members.low], inputs].concat(), outputs)
}

/// `bar.warp.sync`
pub fn synchronise(d: &mut Decoder, members: Value) {
    collective(d, "bar.warp.sync", members, &[], 0, |_, _, _| {});
}

/// Takes `.sync` and the mask that is then the last operand. Without it, the lanes are those that are active.
fn members(d: &mut Decoder) -> Decoded<Value> {
    if d.has("sync") {
        d.input(d.operands.len().saturating_sub(1), Type::U32)
    } else {
        Ok(d.compute(Action::ActiveMask, &[], false))
    }
}

/// The lanes that pass `test`, among `lanes`.
fn ballot(lanes: u32, test: impl Fn(usize) -> bool) -> u32 {
    ones(lanes).fold(0, |ballot, lane| ballot | u32::from(test(lane)) << lane)
}

pub fn shuffle(d: &mut Decoder) -> Decoded {
    d.one_of(&["b32"])?;
    let (mode, members) = (d.one_of(&["up", "down", "bfly", "idx"])?, members(d)?);
    let [value, selector, bounds] = d.inputs(Type::U32)?;
    let initial = mode.as_bytes()[0];
    // The source lane, with bit 5 set if it is in range.
    let source = d.fast(
        [Value::row(crate::program::fixed::THREAD), selector, bounds],
        move |thread: i32, selector: i32, bounds: i32| {
            let (lane, selector, segment) = (thread & 31, selector & 31, bounds >> 8 & 31);
            let limit = lane & segment | bounds & 31 & !segment;
            let source = match initial {
                b'u' => lane - selector,
                b'd' => lane + selector,
                b'b' => lane ^ selector,
                _ => lane & segment | selector & !segment,
            };
            if if initial == b'u' { source >= limit } else { source <= limit } {
                source | 32
            } else {
                lane
            }
        },
    );
    let result = collective(d, mode, members, &[value.low, source.low], 1, |_, inputs, outputs| {
        outputs[0] = inputs[2].map(|source| inputs[1][source as usize % WARP]);
    });
    d.output_pair(Type::U32, result[0], |d| d.fast([source], |source: u32| source >= 32))
}

pub fn vote(d: &mut Decoder) -> Decoded {
    let (mode, ty, members) = (d.one_of(&["all", "any", "uni", "ballot"])?, d.ty()?, members(d)?);
    let decide: fn(u32, u32) -> u32 = match mode {
        "all" => |ayes, voters| u32::from(ayes == voters),
        "any" => |ayes, _| u32::from(ayes != 0),
        "uni" => |ayes, voters| u32::from(ayes == 0 || ayes == voters),
        _ => |ayes, _| ayes,
    };
    let [vote] = d.inputs(Type::PRED)?;
    let result = collective(d, mode, members, &[vote.low], 1, move |present, inputs, outputs| {
        let ayes = ballot(present, |lane| inputs[1][lane] != 0);
        outputs[0] = inputs[0].map(|members| decide(ayes & members, present & members));
    });
    d.output(ty, result[0])
}

pub fn matching(d: &mut Decoder) -> Decoded {
    let (all, ty, members) = (d.one_of(&["any", "all"])? == "all", d.ty()?, members(d)?);
    let [value] = d.inputs(ty)?;
    let value = d.extend(value, ty, true);
    let result = collective(
        d,
        "match",
        members,
        &[value.low, value.high],
        1,
        move |present, inputs, outputs| {
            for lane in ones(present) {
                let peers = present & inputs[0][lane];
                let equal =
                    ballot(peers, |other| inputs[1..].iter().all(|row| row[other] == row[lane]));
                outputs[0][lane] = if all && equal != peers { 0 } else { equal };
            }
        },
    )[0];
    d.output_pair(Type::U32, result, |d| d.fast([result], |equal: u32| equal != 0))
}

pub fn reduce(d: &mut Decoder) -> Decoded {
    let (name, members) = (d.one_of(&["add", "min", "max", "and", "or", "xor"])?, members(d)?);
    let combine: fn(u32, u32) -> u32 = match (name, d.one_of(&["u32", "s32", "b32"])?) {
        ("add", _) => u32::wrapping_add,
        ("min", "s32") => |a, b| (a as i32).min(b as i32) as u32,
        ("max", "s32") => |a, b| (a as i32).max(b as i32) as u32,
        ("min", _) => u32::min,
        ("max", _) => u32::max,
        ("and", _) => |a, b| a & b,
        ("or", _) => |a, b| a | b,
        _ => |a, b| a ^ b,
    };
    let [value] = d.inputs(Type::U32)?;
    let result = collective(d, name, members, &[value.low], 1, move |present, inputs, outputs| {
        outputs[0] = inputs[0].map(|members| {
            ones(present & members).map(|lane| inputs[1][lane]).reduce(combine).unwrap_or(0)
        });
    });
    d.output(Type::U32, result[0])
}

pub fn elect(d: &mut Decoder) -> Decoded {
    let members = members(d)?;
    let leader = collective(d, "elect", members, &[], 1, |present, inputs, outputs| {
        outputs[0] = inputs[0].map(|members| (present & members).trailing_zeros());
    })[0];
    d.output_pair(Type::U32, leader, |d| {
        let lane = d.lane();
        d.slow([leader, lane], |leader: u32, lane: u32| leader == lane)
    })
}

pub fn active_mask(d: &mut Decoder) -> Decoded {
    d.one_of(&["b32"])?;
    let mask = d.compute(Action::ActiveMask, &[], false);
    d.output(Type::U32, mask)
}
