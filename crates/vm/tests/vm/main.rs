//! The tests of the virtual machine, in one binary.

mod checks;
mod compiled;
mod control_flow;
mod differential;
mod host;
mod races;
mod text;

use faltung_vm::{Argument, Checks, Error, Launch, Machine, Module};

/// The compiled form of a source in `tests/kernels`.
fn fixture_text(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/kernels/{name}.ptx", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

fn fixture(name: &str) -> Module {
    Module::parse(&fixture_text(name)).unwrap()
}

/// A module with one kernel, `k`, whose `body` starts on line 2. `%rd0` points to the thread's own word of
/// the one argument, and `%r0` is the thread's index.
fn snippet(body: &str) -> String {
    format!(
        ".entry k(.param .u64 data) {{ .reg .pred %p<9>; .reg .b32 %r<99>; .reg .b64 %rd<9>; mov.u32 %r0, %tid.x; \
         ld.param.u64 %rd0, [data]; mad.wide.u32 %rd0, %r0, 4, %rd0;\n{body}\n}}"
    )
}

/// Runs the first kernel of `text` on `data`, with one thread for each word.
fn run_on(text: &str, data: &[u32], checks: Checks) -> Result<Vec<u32>, Error> {
    let (module, mut machine) = (Module::parse(text)?, Machine::new());
    let buffer = machine.upload(data)?;
    let launch = Launch::new(1, data.len() as u32).checks(checks).steps(1 << 20);
    machine.launch(&module.kernels()[0], launch, &[Argument::from(buffer)])?;
    machine.download(buffer)
}
