//! Parses a kernel's table.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(kernel) = faltung_io::parse_kernel(text) {
        assert!(kernel.weights().all(f64::is_finite));
    }
});
