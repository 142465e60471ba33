//! What the test programs share.

use faltung::{Device, Engine};

pub fn engines() -> Vec<Engine> {
    faltung::devices().into_iter().map(|(device, _)| Engine::open(device).unwrap()).collect()
}

/// The first real GPU. A test that needs one says so when there is none, past the harness's capture.
pub fn real_gpu(test: &str) -> Option<Engine> {
    use std::io::Write;
    let mut stderr = std::io::stderr();
    let skipped = |why: &_| writeln!(stderr, "SKIPPED {test} on a real GPU: {why}").unwrap();
    Engine::open(Device::Cuda(0)).inspect_err(skipped).ok()
}
