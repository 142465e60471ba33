//! Parses and decodes PTX, and gives each kernel a short run.
#![no_main]

use faltung_vm::{Argument, Checks, Launch, Machine, Module};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(module) = Module::parse(text) else { return };
    let mut machine = Machine::new();
    machine.set_memory_limit(16 << 20);
    for kernel in module.kernels().iter().take(4) {
        let arguments: Vec<Argument> = (kernel.parameters().iter())
            .map(|parameter| match parameter.bytes {
                8 => machine.upload(&[3_u32; 256]).map_or(0_u64.into(), Argument::from),
                4 => 20_u32.into(),
                bytes => Argument(vec![1; bytes as usize]),
            })
            .collect();
        let checks = Checks::every(text.len() % 2 == 0);
        let launch = Launch::new(2, 64).shared_bytes(1024).checks(checks).steps(500).workers(1);
        _ = machine.launch(kernel, launch, &arguments).map_err(|fault| fault.to_string());
    }
});
