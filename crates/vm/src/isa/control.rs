//! Branches, calls and barriers.

use super::memory::{load_from, store_to};
use super::warp;
use crate::decode::{Decoded, Decoder, Value};
use crate::program::{Action, Call, Slot};
use crate::syntax::Operand;
use crate::types::{Space, Type};

pub fn branch(d: &mut Decoder) -> Decoded {
    d.has("uni");
    if d.opcode == "bra" {
        let label = d.name(0)?;
        d.emit(Action::Jump(d.label(label)?), [], []);
    } else {
        d.one_of(&["idx"])?;
        let (index, table) = (d.input(0, Type::U32)?, d.name(1)?);
        let targets = d.labels(table)?;
        d.emit(Action::JumpTable(targets), [index.low], []);
    }
    Ok(())
}

fn load_slot(d: &mut Decoder, slot: &Slot, ty: Type) -> Value {
    load_from(d, d.frame_address(slot.start), ty, 1, false)[0]
}

fn spill(d: &mut Decoder, operand: &Operand, slot: &Slot, ty: Type) -> Decoded {
    let value = d.read(operand, ty)?;
    store_to(d, d.frame_address(slot.start), ty, &[value], false);
    Ok(())
}

fn reload(d: &mut Decoder, operand: &Operand, slot: &Slot, ty: Type) -> Decoded {
    let value = load_slot(d, slot, ty);
    d.write(operand, ty, value)
}

/// Starts a function: its `.reg` parameters arrive in its frame.
pub fn enter(d: &mut Decoder) -> Decoded {
    for (index, variable) in d.function.parameters.iter().enumerate() {
        if let (Space::Register, Some(ty), Some(slot)) =
            (variable.space, variable.ty, d.parameter_slot(index))
        {
            reload(d, &Operand::Name(variable.name), &slot, ty)?;
        }
    }
    Ok(())
}

/// Ends a function or a kernel.
pub fn leave(d: &mut Decoder) -> Decoded {
    for (index, variable) in d.function.results.iter().enumerate() {
        if let (Space::Register, Some(ty), Some(slot)) =
            (variable.space, variable.ty, d.result_slot(index))
        {
            spill(d, &Operand::Name(variable.name), &slot, ty)?;
        }
    }
    d.emit(if d.function.is_kernel { Action::Exit } else { Action::Return }, [], []);
    Ok(())
}

pub fn stop(d: &mut Decoder) -> Decoded {
    d.has("uni");
    match d.opcode {
        "ret" => return leave(d),
        "exit" => d.emit(Action::Exit, [], []),
        _ => d.emit(Action::Trap, [], []),
    }
    Ok(())
}

pub fn call(d: &mut Decoder) -> Decoded {
    d.has("uni");
    // Any operand after the arguments only describes the possible targets.
    d.operand(d.operands.len().saturating_sub(1))?;
    let (results, rest) = match d.operands {
        [Operand::List(results), rest @ ..] => (&results[..], rest),
        rest => (&[][..], rest),
    };
    let (name, arguments) = match rest {
        [Operand::Name(name), Operand::List(arguments), ..] => (*name, &arguments[..]),
        [Operand::Name(name), ..] => (*name, &[][..]),
        _ => return Err("expected the name of a function".into()),
    };
    let mut call = Call { arguments: Vec::new(), results: Vec::new(), frame_bytes: 0, saved: 0..0 };
    for argument in arguments {
        let (slot, ty) = d.call_slot(argument)?;
        ty.map(|ty| spill(d, argument, &slot, ty)).transpose()?;
        call.arguments.push(slot);
    }
    let returned = results.iter().map(|result| d.call_slot(result)).collect::<Decoded<Vec<_>>>()?;
    call.results = returned.iter().map(|(slot, _)| slot.clone()).collect();
    match d.callee(name)? {
        Some(address) => d.emit(Action::Call(Box::new(call)), address.inputs(true), []),
        None => system_call(d, name, &call)?,
    }
    for (result, (slot, ty)) in results.iter().zip(returned) {
        ty.map(|ty| reload(d, result, &slot, ty)).transpose()?;
    }
    Ok(())
}

/// The functions that the driver supplies.
fn system_call(d: &mut Decoder, name: &str, call: &Call) -> Decoded {
    match (name, &call.arguments[..]) {
        ("vprintf", [format, arguments]) => {
            let [format, arguments] = [format, arguments].map(|slot| load_slot(d, slot, Type::U64));
            let count = d.compute(
                Action::Print,
                &[format.low, format.high, arguments.low, arguments.high],
                false,
            );
            if let Some(slot) = call.results.first() {
                store_to(d, d.frame_address(slot.start), Type::U32, &[count], false);
            }
        }
        ("malloc", [bytes]) => {
            let bytes = load_slot(d, bytes, Type::U64);
            let address = d.compute(Action::Allocate, &[bytes.low, bytes.high], true);
            if let Some(slot) = call.results.first() {
                store_to(d, d.frame_address(slot.start), Type::U64, &[address], false);
            }
        }
        ("free", [address]) => {
            let address = load_slot(d, address, Type::U64);
            d.emit(Action::Free, address.inputs(true), []);
        }
        ("__assertfail", [message, file, line, ..]) => {
            let [message, file] = [message, file].map(|slot| load_slot(d, slot, Type::U64));
            let line = load_slot(d, line, Type::U32);
            d.emit(
                Action::AssertionFailed,
                [message.low, message.high, file.low, file.high, line.low],
                [],
            );
        }
        _ => return Err(format!("the function `{name}` is not defined in this module")),
    }
    Ok(())
}

pub fn barrier(d: &mut Decoder) -> Decoded {
    if d.has("warp") {
        d.one_of(&["sync"])?;
        let members = d.input(0, Type::U32)?;
        warp::synchronise(d, members);
        return Ok(());
    }
    if d.has("cluster") {
        return Err("thread block clusters are not supported".into());
    }
    d.has("cta");
    d.has("aligned");
    let kind = d.one_of(&["sync", "arrive", "red"])?;
    let first = usize::from(kind == "red");
    let number = d.input(first, Type::U32)?;
    let counted = d.operands.len() > 1 + 2 * first || kind == "arrive";
    let count = if counted { d.input(first + 1, Type::U32)? } else { Value::constant(0) };
    if kind != "red" {
        d.emit(Action::Barrier { wait: kind == "sync" }, [number.low, count.low], []);
        return Ok(());
    }
    let (reduction, ty) = (d.one_of(&["popc", "and", "or"])?, d.ty()?);
    let vote = d.input(2 + usize::from(counted), Type::PRED)?;
    let tally = d.produce(Action::Barrier { wait: true }, &[number.low, count.low, vote.low], 2);
    let result = match reduction {
        "popc" => tally[0],
        "or" => d.fast([tally[0]], |ayes: u32| ayes != 0),
        _ => d.fast([tally[1]], |noes: u32| noes == 0),
    };
    d.output(ty, result)
}
