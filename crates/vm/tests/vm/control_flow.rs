//! Random programs with tangled branches give what a plain interpreter gives, thread by thread. This
//! exercises divergence, guards, uniform rows and the reuse of rows together.

use faltung_vm::Checks;

use crate::{run_on, snippet};

const REGISTERS: usize = 12;
const JUMPS: u32 = 20;

enum Step {
    Set(usize, u32),
    Mix(usize, [usize; 2]),
    Store(usize),
    Jump(usize),
    Exit,
}

/// A step, which runs only if the low bits of some register are not all zero.
struct Line(Option<usize>, Step);

/// Returns `None` if the thread reads a register that it has not set.
fn interpret(program: &[Line], thread: u32) -> Option<u32> {
    let mut registers = [None; REGISTERS];
    registers[..2].copy_from_slice(&[Some(thread), Some(thread / 40)]);
    let (mut pc, mut stored, mut jumps) = (0, 0u32, 0);
    while let Some(Line(guard, step)) = program.get(pc) {
        pc += 1;
        match *step {
            _ if guard.map_or(Some(1), |guard| registers[guard])? % 4 == 0 => {}
            Step::Set(to, value) => registers[to] = Some(value),
            Step::Mix(to, [a, b]) => {
                registers[to] =
                    registers[a].zip(registers[b]).map(|(a, b)| a.wrapping_mul(3).wrapping_add(b))
            }
            Step::Store(from) => stored = stored.wrapping_mul(31).wrapping_add(registers[from]?),
            Step::Jump(target) if jumps < JUMPS => (pc, jumps) = (target, jumps + 1),
            Step::Jump(_) => {}
            Step::Exit => break,
        }
    }
    Some(stored)
}

fn print(program: &[Line]) -> String {
    let line = |(index, Line(guard, step)): (usize, &Line)| {
        let test = guard.map_or("mov.pred %p0, 1;".into(), |guard| {
            format!("and.b32 %r90, %r{guard}, 3; setp.ne.u32 %p0, %r90, 0;")
        });
        let at = if guard.is_some() { "@%p0" } else { "" };
        let code = match step {
            Step::Set(to, value) => format!("{at} mov.u32 %r{to}, {value};"),
            Step::Mix(to, [a, b]) => format!("{at} mad.lo.u32 %r{to}, %r{a}, 3, %r{b};"),
            Step::Store(from) => format!(
                "ld.global.u32 %r91, [%rd0]; mad.lo.u32 %r91, %r91, 31, %r{from}; {at} st.global.u32 [%rd0], %r91;"
            ),
            Step::Jump(target) => format!(
                "setp.lt.and.u32 %p1, %r92, {JUMPS}, %p0; @%p1 add.u32 %r92, %r92, 1; @%p1 bra L{target};"
            ),
            Step::Exit => format!("{at} ret;"),
        };
        format!("L{index}: {test} {code}\n")
    };
    snippet(&format!(
        "div.u32 %r1, %r0, 40; mov.u32 %r92, 0;\n{}",
        program.iter().enumerate().map(line).collect::<String>()
    ))
}

#[test]
fn tangled_programs_match_a_plain_interpreter() {
    let mut compared = 0;
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        // Lines mostly use the registers near their own position, so lifetimes start and end throughout.
        let line = |index: usize| {
            let [to, a, b, guard] =
                [1, 0, 0, 0].map(|ahead| (index / 4 + 1 + ahead).saturating_sub(rng.usize(0..3)));
            match rng.u8(0..20) {
                _ if index % 4 == 3 => {
                    Line((rng.u8(..) < 30).then_some(guard), Step::Mix(index / 4 + 2, [a, b]))
                }
                0 => Line(Some(guard), Step::Exit),
                kind => Line(
                    rng.bool().then_some(guard),
                    match kind {
                        1..3 => Step::Set(to, rng.u32(..)),
                        3..8 => Step::Mix(to, [a, b]),
                        8..15 => Step::Store(a),
                        _ => Step::Jump((index + 3).saturating_sub(rng.usize(0..12)).min(39)),
                    },
                ),
            }
        };
        let program: Vec<_> = (0..40).map(line).collect();
        let threads = [1, 33, 300][seed as usize % 3];
        let results = run_on(&print(&program), &vec![0; threads], Checks::NONE).unwrap();
        for (thread, result) in (0..).zip(results) {
            let expected = interpret(&program, thread);
            assert!(
                expected.is_none_or(|expected| expected == result),
                "seed {seed}, thread {thread}"
            );
            compared += usize::from(expected.is_some());
        }
    }
    assert!(compared > 50_000, "{compared}");
}
