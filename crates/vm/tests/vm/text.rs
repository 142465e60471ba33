//! Odd, unsupported and malformed text.

use faltung_vm::{Argument, Checks, Error, Launch, Machine, Module, limits};

use crate::{fixture_text, run_on, snippet};

#[test]
fn malformed_text_gets_a_line_and_a_column() {
    for (text, line, column, message) in [
        ("__global__ void k() {}", 1, 1, "expected a directive"),
        (".entry k() {\n  mov.u32 %r1 %r2;\n}", 2, 15, "expected `;`"),
        (".entry k() {\n\t.reg .b33 %r;\n}", 2, 7, "expected a type"),
        (".entry k() {\n  /* é */ ret; #\n}", 2, 16, "expected an instruction"),
        (".entry k() {\n  ret;", 2, 7, "the text ends"),
        (".address_size 32", 1, 15, "64-bit"),
        (".global .b8 a[2] = {1, 2, 3};", 1, 29, "too many initial values"),
        (".entry k() {}\n.entry k() {}", 2, 1, "defined twice"),
    ] {
        let Err(Error::Syntax(error)) = Module::parse(text) else { panic!("{text} parses") };
        assert!(
            (error.line, error.column) == (line, column) && error.message.contains(message),
            "{error}"
        );
    }
}

#[test]
fn a_bad_instruction_disables_only_the_kernels_that_reach_it() {
    for (instruction, message) in [
        ("tex.2d.v4.f32.f32 {%r1, %r1, %r1, %r1}, [%rd1, {%r1, %r1}]", "`tex` is not supported"),
        ("add.banana.u32 %r1, %r1, 1", "`.banana` is not supported"),
        ("add.u32 %r1, %r1", "operands"),
        ("add.u32 %r1, %r1, 1, 2", "expected 3 operands"),
        ("add.u32 %r1, %r7, 1", "`%r7` is not declared"),
        ("add.u64 %r1, %r1, 1", "32-bit register"),
        ("bra nowhere", "`nowhere` is not declared"),
        ("call elsewhere, (%rd1)", "`elsewhere` is not defined"),
    ] {
        let text = format!(
            ".func f() {{ .reg .b32 %r<2>; .reg .b64 %rd1;\n  {instruction}; }}\n.entry bad() {{ call f; }} .entry good() {{}}"
        );
        let module = Module::parse(&text).unwrap();
        let reason = module.kernels()[0].unsupported().expect(instruction);
        assert!(
            (reason.line, reason.column, &*reason.text) == (2, 3, instruction)
                && reason.message.contains(message),
            "{reason}"
        );
        let [bad, good] = [0, 1]
            .map(|index| Machine::new().launch(&module.kernels()[index], Launch::new(1, 1), &[]));
        assert!(matches!(bad, Err(Error::Unsupported { .. })) && good.is_ok());
    }
}

#[test]
fn hand_written_spellings_mean_what_they_should() {
    for (body, expected) in [
        ("mad.u32.lo %r1, 0x10U, 010, 0b11;", 131),
        ("add.f32.sat.rn %r1, 0.25, 0f3E800000;", 0.5f32.to_bits()),
        ("mov.u32 %r1, 2*3+4-1;", 9),
        (
            ".reg .v2 .b32 v; mov.v2.b32 v, {3, 4}; mov.v2.b32 {v.x, v.y}, {v.y, v.x}; sub.u32 %r1, v.x, v.y;",
            1,
        ),
        (
            "{ .reg .b32 %r1; mov.u32 %r1, 5; bra a; a: } { bra a; trap; a: } mov.u32 %r1, WARP_SZ;",
            32,
        ),
        ("setp.eq.u32 %p0, 1, 1; @%p0 setp.ne.u32 %p0|%p1, 1, 1; selp.u32 %r1, 8, 9, %p1;", 8),
        ("t: .branchtargets a, b; brx.idx 1, t; a: trap; b: mov.u32 %r1, 2;", 2),
        (".const .u16 c[2][3] = {{1}, {2, 3}}; ld.const.u16 %r1, [c+8];", 3),
        ("call (%r1), halve, (14);", 7),
    ] {
        let halve = ".func (.reg .b32 y) halve(.reg .b32 x) { shr.u32 y, x, 1; }";
        let text = snippet(&format!("{body} st.global.b32 [%rd0], %r1;")) + halve;
        let saved_on_windows = format!("\u{feff}{}\0", text.replace('\n', "\r\n"));
        for text in [text, saved_on_windows] {
            assert_eq!(
                run_on(&text, &[0], Checks::ALL).unwrap_or_else(|error| panic!("{error}")),
                [expected],
                "{body}"
            );
        }
    }
}

#[test]
fn text_past_a_limit_is_refused() {
    let live: String =
        (0..=limits::LIVE_REGISTERS).map(|i| format!("add.u32 %r1, %r1, many{i}; ")).collect();
    for (text, message) in [
        (" ".repeat(limits::SOURCE_BYTES + 1), "the limit is"),
        (snippet(&"{".repeat(100_000)), "nested too deeply"),
        (snippet(".local .b8 a[65537];"), "local memory"),
        (snippet(".shared .b8 a[300000]; mov.u32 %r1, a;"), "shared memory"),
        (snippet(".local .b64 a[65536][65536];"), "4 GiB"),
        (snippet(&format!(".reg .b32 many<4000000000>; again: {live} bra again;")), "live at once"),
    ] {
        let error = run_on(&text, &[0], Checks::NONE).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn many_disabled_kernels_on_one_line_each_get_their_column() {
    let text: String = (0..50_000).map(|i| format!("/* é */ .entry k{i:05}() {{ x; }}")).collect();
    for (index, kernel) in (0..).zip(Module::parse(&text).unwrap().kernels()) {
        assert_eq!(kernel.unsupported().unwrap().column, 30 * index + 27);
    }
}

/// Swaps, drops and repeats words and lines, and puts in extreme numbers.
fn mutate(text: &str, rng: &mut fastrand::Rng) -> String {
    const EXTREMES: &[&str] = &[
        "0",
        "1",
        "-1",
        "31",
        "33",
        "64",
        "4294967295",
        "9223372036854775808",
        "pred",
        "b8",
        "f64",
        "v4",
        "é",
        "{",
        "[",
    ];
    let mut words: Vec<_> = if rng.u8(..) < 64 {
        text.split_inclusive('\n').collect()
    } else {
        text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_')
            .flat_map(|word| <[_; 2]>::from(word.split_at(word.len() - 1)))
            .collect()
    };
    for _ in 0..rng.usize(1..4) {
        let (here, there) = (rng.usize(..words.len()), rng.usize(..words.len()));
        let kin = words[there..]
            .iter()
            .copied()
            .find(|word| word.get(..1) == words[here].get(..1) && *word != words[here]);
        words[here] = match rng.u8(0..8) {
            0 => "",
            1 => words[there],
            2 | 3 => EXTREMES[rng.usize(..EXTREMES.len())],
            _ => kin.unwrap_or(""),
        };
    }
    words.concat()
}

#[test]
fn no_mutation_panics_or_hangs() {
    let mut texts = Vec::from(
        ["language", "triton_softmax", "triton_matmul", "triton_matmul_wgmma"].map(fixture_text),
    );
    for name in ["basic", "cooperative", "tensor", "faults", "toolkit"] {
        let text = fixture_text(name);
        let (header, kernels) = text.split_once(".visible .entry").unwrap();
        texts.extend(
            kernels.split(".visible .entry").map(|kernel| format!("{header}.entry{kernel}")),
        );
    }
    let forms = crate::differential::sample_kernels();
    let count = 10_000;
    let (mut refused, mut faulted, mut finished) = (0, 0, 0);
    for seed in 0..count {
        let mut rng = fastrand::Rng::with_seed(seed);
        let pool = if rng.bool() { &texts } else { &forms };
        let Ok(module) = Module::parse(&mutate(&pool[rng.usize(..pool.len())], &mut rng)) else {
            refused += 1;
            continue;
        };
        for kernel in module.kernels() {
            let mut machine = Machine::new();
            machine.set_memory_limit(1 << 24);
            let argument = |parameter: &faltung_vm::Parameter| match parameter.bytes {
                8 => machine
                    .upload(&Vec::from_iter((0..4096).map(|_| rng.u32(..) >> rng.u32(0..32))))
                    .unwrap()
                    .into(),
                bytes => Argument(vec![0; bytes.min(4096) as usize]),
            };
            let arguments: Vec<_> = kernel.parameters().iter().map(argument).collect();
            let launch = Launch::new(1, [128, 64, 45][rng.usize(..3)])
                .shared_bytes(16384)
                .steps(2000)
                .checks(Checks::every(rng.bool()));
            match machine.launch(kernel, launch, &arguments) {
                Ok(_) => finished += 1,
                Err(error) => faulted += u64::from(error.fault().is_some()),
            }
        }
    }
    assert!(
        [refused, faulted, finished].iter().all(|&outcomes| outcomes > count / 50),
        "{refused} {faulted} {finished}"
    );
}
