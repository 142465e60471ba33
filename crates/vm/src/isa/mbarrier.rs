//! Barriers in shared memory, as atomics on their 64 bits, and the copies that report to them.

use super::memory::{SCOPES, access, cache_hints, load_from, store_to};
use crate::decode::{Address, Decoded, Decoder, Value};
use crate::program::{Action, Update};
use crate::types::{Space, Type};

const COUNT_BITS: u32 = 21;

/// The counts wrap around, since bytes may land before they are announced.
#[derive(Clone, Copy)]
struct State {
    pending: u64,
    expected: u64,
    bytes: u64,
    phase: u64,
}

impl State {
    fn unpack(bits: u64) -> Self {
        let [pending, expected, bytes, phase] =
            [0, 1, 2, 3].map(|index| (bits >> (index * COUNT_BITS)) % (1 << COUNT_BITS));
        Self { pending, expected, bytes, phase }
    }

    fn pack(self) -> u64 {
        [self.phase, self.bytes, self.expected, self.pending]
            .iter()
            .fold(0, |bits, count| (bits << COUNT_BITS) | (count % (1 << COUNT_BITS)))
    }
}

/// Counts arrivals and announces bytes, and starts the next phase if nothing is pending. Returns the old state.
fn count(d: &mut Decoder, barrier: Address, arrivals: Value, bytes: Value, leave: bool) -> Value {
    let update: Update = Box::new(move |old, arrivals, bytes| {
        let mut state = State::unpack(old);
        state.pending = state.pending.wrapping_sub(arrivals);
        state.expected = state.expected.wrapping_sub(if leave { arrivals } else { 0 });
        state.bytes = state.bytes.wrapping_add(bytes);
        let mut state = State::unpack(state.pack());
        if state.pending == 0 && state.bytes == 0 {
            (state.pending, state.phase) = (state.expected, state.phase ^ 1);
        }
        state.pack()
    });
    let inputs: Vec<_> =
        [barrier.base, arrivals, bytes].iter().flat_map(|value| value.inputs(true)).collect();
    d.compute(Action::Atomic(access(barrier, Type::U64, 1, true), update), &inputs, true)
}

fn complete(d: &mut Decoder, barrier: Address, bytes: Value) {
    let landed = d.slow([bytes], u32::wrapping_neg);
    count(d, barrier, Value::constant(0), landed, false);
}

pub fn instruction(d: &mut Decoder) -> Decoded {
    let name = d.one_of(&[
        "init",
        "inval",
        "expect_tx",
        "complete_tx",
        "arrive",
        "arrive_drop",
        "test_wait",
        "try_wait",
        "pending_count",
    ])?;
    d.one_of(&["b64"])?;
    if name == "pending_count" {
        let state = d.inputs(Type::U64)?;
        let pending = d.slow(state, |state: u64| State::unpack(state).pending);
        return d.output(Type::U32, pending);
    }
    let relaxed = d.any_of(&["relaxed", "release", "acquire"]) == Some("relaxed");
    d.any_of(SCOPES);
    let (space, has_result) = (d.space(), name.starts_with("arrive") || name.ends_with("wait"));
    let barrier = d.address(usize::from(has_result), space)?;
    let [zero, one] = [0, 1].map(Value::constant);
    match name {
        "init" => {
            let threads = d.inputs(Type::U32)?;
            let state = d.slow(threads, |threads: u32| {
                State { pending: threads.into(), expected: threads.into(), bytes: 0, phase: 0 }
                    .pack()
            });
            store_to(d, barrier, Type::U64, &[state], false);
        }
        "inval" => {}
        "expect_tx" => {
            let [bytes] = d.inputs(Type::U32)?;
            count(d, barrier, zero, bytes, false);
        }
        "complete_tx" => {
            let [bytes] = d.inputs(Type::U32)?;
            complete(d, barrier, bytes);
        }
        "arrive" | "arrive_drop" => {
            d.has("noComplete");
            let operand = if d.operands.len() > 2 { d.input(2, Type::U32)? } else { one };
            let (arrivals, bytes) =
                if d.has("expect_tx") { (one, operand) } else { (operand, zero) };
            if !relaxed {
                d.emit(Action::Fence, [], []);
            }
            let old = count(d, barrier, arrivals, bytes, name == "arrive_drop");
            d.output(Type::U64, old)?;
        }
        _ => {
            let by_parity = d.has("parity");
            let awaited = d.input(2, if by_parity { Type::U32 } else { Type::U64 })?;
            if name == "try_wait" && d.operands.len() > 3 {
                // How long to try.
                d.input(3, Type::U32)?;
            }
            let state = load_from(d, barrier, Type::U64, 1, true)[0];
            let over = d.slow([state, awaited], move |state: u64, awaited: u64| {
                State::unpack(state).phase
                    != if by_parity { awaited % 2 } else { State::unpack(awaited).phase }
            });
            d.output(Type::PRED, over)?;
        }
    }
    Ok(())
}

/// `cp.async.mbarrier.arrive`, which finishes the thread's copies at once.
pub fn arrive_after_copies(d: &mut Decoder) -> Decoded {
    ["async", "arrive", "b64"].iter().try_for_each(|name| d.one_of(&[name]).map(drop))?;
    let (space, arrivals) = (d.space(), Value::constant(d.has("noinc")));
    let barrier = d.address(0, space)?;
    d.emit(Action::AwaitCopies { age: 0 }, [], []);
    d.emit(Action::Fence, [], []);
    count(d, barrier, arrivals, Value::constant(0), false);
    Ok(())
}

/// `cp.async.bulk` of plain bytes, which finishes at once.
pub fn bulk_copy(d: &mut Decoder) -> Decoded {
    d.one_of(&["async"])?;
    if d.has("tensor") {
        return Err("copies through tensor maps are not supported".into());
    }
    if d.any_of(&["commit_group", "wait_group", "prefetch"]).is_some() {
        return super::memory::hint(d);
    }
    cache_hints(d)?;
    let spaces = [d.space(), d.space()];
    if !spaces.contains(&Space::Shared) {
        return d.unsupported();
    }
    let [to, from] = [d.address(0, spaces[0])?, d.address(1, spaces[1])?];
    let bytes = d.input(2, Type::U32)?;
    let inputs = to.base.inputs(true).chain(from.base.inputs(true)).chain([bytes.low]);
    let [to, from] = [to, from].map(|address| access(address, Type::U32, 4, false));
    d.emit(Action::BulkCopy { to, from }, inputs, []);
    if d.one_of(&["mbarrier::complete_tx::bytes", "bulk_group"])? != "bulk_group" {
        let barrier = d.address(3, Space::Shared)?;
        d.emit(Action::Fence, [], []);
        complete(d, barrier, bytes);
    }
    Ok(())
}
