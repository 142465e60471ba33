//! Loads, stores, atomics, asynchronous copies and address conversions.

use super::float::{each_element, extreme};
use crate::decode::{Address, Decoded, Decoder, Value};
use crate::memory::{FIRST_ALLOCATION, window_base, window_of, window_of_space};
use crate::program::{Access, Action, Input, Update, fixed};
use crate::softfloat::{Format, Round};
use crate::syntax::Operand;
use crate::types::{Space, Type};

pub const SCOPES: &[&str] = &["cta", "cluster", "gpu", "sys"];

pub fn vector_length(d: &mut Decoder) -> usize {
    d.any_of(&["v2", "v4", "v8"]).map_or(1, |name| usize::from(name.as_bytes()[1] - b'0'))
}

/// Takes the modifiers that only steer caches. Returns whether a cache policy is the last operand.
pub fn cache_hints(d: &mut Decoder) -> Decoded<bool> {
    let has_policy = d.has("L2::cache_hint");
    if has_policy {
        d.input(d.operands.len().saturating_sub(1), Type::U64)?;
    }
    let is_hint = |name: &str| {
        matches!(name, "nc" | "ca" | "cg" | "cs" | "lu" | "cv" | "wb" | "wt")
            || name.starts_with("L1::")
            || name.starts_with("L2::")
    };
    d.modifiers.retain(|name| !is_hint(name));
    Ok(has_policy)
}

/// Takes the memory order and scope, and makes the fence of a release. Returns whether the access is strong.
fn memory_order(d: &mut Decoder) -> bool {
    let order = d.any_of(&["weak", "volatile", "relaxed", "acquire", "release", "acq_rel"]);
    d.any_of(SCOPES);
    if matches!(order, Some("release" | "acq_rel")) {
        d.emit(Action::Fence, [], []);
    }
    order.is_some_and(|order| order != "weak")
}

pub fn access(address: Address, ty: Type, length: usize, strong: bool) -> Access {
    let Address { space, offset, .. } = address;
    Access {
        space,
        offset,
        bytes: ty.bytes() * length as u32,
        piece: ty.bytes().min(4),
        signed: ty.is_signed(),
        strong,
        swaps: false,
    }
}

/// Loads `length` elements, each extended to 32 bits at least.
pub fn load_from(
    d: &mut Decoder,
    address: Address,
    ty: Type,
    length: usize,
    strong: bool,
) -> Vec<Value> {
    let action = Action::Load(access(address, ty, length, strong));
    let rows = d.produce(
        action,
        &[address.base.low, address.base.high],
        length << usize::from(ty.is_wide()),
    );
    Value::gather(rows, ty)
}

pub fn store_to(d: &mut Decoder, address: Address, ty: Type, values: &[Value], strong: bool) {
    let data = values.iter().flat_map(|value| value.inputs(ty.is_wide()));
    d.emit(
        Action::Store(access(address, ty, values.len(), strong)),
        address.base.inputs(true).chain(data),
        [],
    );
}

/// The modifiers that loads and stores share: space, type, length and whether it is strong.
fn transfer(d: &mut Decoder) -> Decoded<(Space, Type, usize, bool)> {
    cache_hints(d)?;
    let (space, ty, length) = (d.space(), d.ty()?, vector_length(d));
    if ty == Type::PRED || ty.bytes() as usize * length > 32 {
        return d.unsupported();
    }
    Ok((space, ty, length, memory_order(d)))
}

pub fn load(d: &mut Decoder) -> Decoded {
    let (space, ty, length, strong) = transfer(d)?;
    let address = d.address(1, space)?;
    let values = load_from(d, address, ty, length, strong);
    for (target, value) in d.elements(0, length)?.iter().zip(values) {
        // A narrow load has already filled 32 bits.
        let bits = d.register(target).map_or(0, |(_, declared)| declared.bits.min(32));
        d.write(target, Type { bits: bits.max(ty.bits), ..ty }, value)?;
    }
    Ok(())
}

pub fn store(d: &mut Decoder) -> Decoded {
    let (space, ty, length, strong) = transfer(d)?;
    let (address, values) = (d.address(0, space)?, d.input_vector(1, length, ty)?);
    store_to(d, address, ty, &values, strong);
    Ok(())
}

fn update(name: &str, ty: Type, flush: bool) -> Option<Update> {
    if let Some(format) = ty.format() {
        let operation: fn(Format, f64, f64) -> u64 = match name {
            "add" => |format, a, b| format.multiply_add(a, 1.0, b, Round::Nearest),
            "min" => |format, a, b| format.narrow(extreme(a, b, false), Round::Nearest),
            "max" => |format, a, b| format.narrow(extreme(a, b, true), Round::Nearest),
            _ => return None,
        };
        let tidy = move |bits| if flush { format.flush(bits) } else { bits };
        return Some(Box::new(move |old, value, _| {
            each_element(ty, [old, value], |[a, b]| {
                tidy(operation(format, format.widen(tidy(a)), format.widen(tidy(b))))
            })
        }));
    }
    let operation: fn(u64, u64, u64) -> u64 = match name {
        "add" => |old, value, _| old.wrapping_add(value),
        "and" => |old, value, _| old & value,
        "or" => |old, value, _| old | value,
        "xor" => |old, value, _| old ^ value,
        "exch" => |_, value, _| value,
        "cas" => |old, expected, value| if old == expected { value } else { old },
        "inc" => |old, limit, _| if old >= limit { 0 } else { old + 1 },
        "dec" => |old, limit, _| if old == 0 || old > limit { limit } else { old - 1 },
        "min" => |old, value, _| old.min(value),
        _ => |old, value, _| old.max(value),
    };
    // Flipping the sign bit turns a signed order into an unsigned one.
    let flip = u64::from(ty.is_signed() && matches!(name, "min" | "max")) << (ty.bits - 1);
    let mask = u64::MAX >> (64 - ty.bits);
    Some(Box::new(move |old, b, c| operation(old ^ flip, b & mask ^ flip, c) ^ flip))
}

pub fn atomic(d: &mut Decoder) -> Decoded {
    let (space, ty, length, _) = transfer(d)?;
    let name = d.one_of(&["add", "and", "or", "xor", "exch", "cas", "inc", "dec", "min", "max"])?;
    let flush = !d.has("noftz") && ty == Type::F32 && space != Space::Shared;
    let first = usize::from(d.opcode == "atom");
    let address = d.address(first, space)?;
    let second = if name == "cas" { d.input(first + 2, ty)? } else { Value::constant(0) };
    let mut olds = Vec::new();
    for (index, value) in (0..).zip(d.input_vector(first + 1, length, ty)?) {
        let Some(update) = update(name, ty, flush) else { return d.unsupported() };
        let element = Address {
            offset: address.offset.wrapping_add(index * i64::from(ty.bytes())),
            ..address
        };
        let action =
            Action::Atomic(Access { swaps: name == "cas", ..access(element, ty, 1, true) }, update);
        let inputs: Vec<_> =
            [address.base, value, second].iter().flat_map(|value| value.inputs(true)).collect();
        if first == 0 {
            d.emit(action, inputs, []);
        } else {
            olds.push(d.compute(action, &inputs, ty.is_wide()));
        }
    }
    if first == 0 { Ok(()) } else { d.output_vector(ty, &olds) }
}

/// `cp.async`
pub fn copy(d: &mut Decoder) -> Decoded {
    d.one_of(&["async"])?;
    if let Some(name) = d.any_of(&["commit_group", "wait_group", "wait_all"]) {
        if name != "wait_group" {
            d.emit(Action::CommitCopies, [], []);
        }
        if name != "commit_group" {
            let pending = if name == "wait_all" { 0 } else { d.immediate(0)? };
            d.emit(Action::AwaitCopies { age: pending.saturating_add(1) }, [], []);
        }
        return Ok(());
    }
    let has_size = d.operands.len() > 3 + usize::from(cache_hints(d)?);
    let bytes = d.immediate(2)?;
    if (d.space(), d.space()) != (Space::Shared, Space::Global) || !matches!(bytes, 4 | 8 | 16) {
        return d.unsupported();
    }
    let (to, from) = (d.address(0, Space::Shared)?, d.address(1, Space::Global)?);
    let size = match d.operands.get(3).filter(|_| has_size) {
        None => Value::constant(bytes),
        Some(operand)
            if matches!(operand, Operand::Not(_))
                || d.register(operand).is_some_and(|(_, ty)| ty == Type::PRED) =>
        {
            let ignore = d.input(3, Type::PRED)?;
            d.fast([ignore], move |ignore: bool| if ignore { 0 } else { bytes })
        }
        Some(_) => d.input(3, Type::U32)?,
    };
    let inputs = to.base.inputs(true).chain(from.base.inputs(true)).chain([size.low]);
    let [to, from] =
        [to, from].map(|address| access(address, Type::U32, bytes as usize / 4, false));
    d.emit(Action::StartCopy { to, from }, inputs, []);
    Ok(())
}

/// `alloca`, `stacksave` and `stackrestore`. Taking too much shows as an access out of bounds.
pub fn stack(d: &mut Decoder) -> Decoded {
    let (ty, taken, origin) = (d.ty()?, Value::row(fixed::ALLOCATED), d.dynamic_stack());
    let now_taken = match d.opcode {
        "stacksave" => return d.output(ty, taken),
        "stackrestore" => d.input(0, ty)?,
        _ => {
            let (bytes, align) =
                (d.input(1, ty)?, if d.operands.len() > 2 { d.immediate(2)?.max(1) } else { 8 });
            let start = d.slow([taken], move |taken: u32| {
                taken.min(origin).checked_next_multiple_of(align).unwrap_or(origin)
            });
            let end = d.slow([start, bytes], |start: u32, bytes: u32| start.saturating_add(bytes));
            let address = d.slow([start], move |start: u32| origin.saturating_add(start));
            d.output(ty, address)?;
            end
        }
    };
    d.assign(fixed::ALLOCATED, now_taken.low);
    Ok(())
}

/// The generic form of an address in `space`.
pub fn generic(space: Space, address: Value) -> Value {
    let high = window_of_space(space)
        .map_or(address.high, |window| Input::Constant((window_base(window) >> 32) as u32));
    Value { high, ..address }
}

/// `cvta`
pub fn convert_address(d: &mut Decoder) -> Decoded {
    let (to_space, space, ty) = (d.has("to"), d.space(), d.ty()?);
    let [address] = d.inputs(ty)?;
    let result = match window_of_space(space) {
        Some(_) if to_space => address.low.into(),
        _ if ty.is_wide() => generic(space, address),
        _ => return d.unsupported(),
    };
    d.output(ty, result)
}

/// `isspacep`
pub fn is_space(d: &mut Decoder) -> Decoded {
    let windows = match d.space() {
        Space::Global => FIRST_ALLOCATION..=u32::MAX,
        space if let Some(window) = window_of_space(space) => window..=window,
        _ => return d.unsupported(),
    };
    let address = d.inputs(Type::U64)?;
    let result = d.slow(address, move |address: u64| windows.contains(&window_of(address)));
    d.output(Type::PRED, result)
}

pub fn fence(d: &mut Decoder) -> Decoded {
    // There is one proxy, so a fence between proxies orders nothing new.
    if d.has("proxy") {
        d.one_of(&["async", "alias"])?;
        d.space();
        return Ok(());
    }
    d.any_of(&["sc", "acq_rel", "acquire", "release"]);
    d.has("mbarrier_init");
    if !d.has("gl") {
        d.one_of(SCOPES)?;
    }
    d.emit(Action::Fence, [], []);
    Ok(())
}

/// Instructions that affect only timing.
pub fn hint(d: &mut Decoder) -> Decoded {
    d.modifiers.clear();
    if let Some(last) = d.operands.len().checked_sub(1) {
        d.operand(last)?;
    }
    if d.opcode == "createpolicy" { d.output(Type::U64, Value::constant(0)) } else { Ok(()) }
}
