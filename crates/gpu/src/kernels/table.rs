//! Puts taps into device memory through a kernel parameter. Unlike a copy from the host, that neither waits
//! for the stream nor leaves a captured graph pointing at host memory.

use faltung_ptx::Builder;

use super::CHUNK;
use super::arguments::Context;

/// The bytes that one launch carries; parameters are limited to 4 KiB in all.
pub(crate) const TABLE_CHUNK: usize = 3584;

/// Writes the second parameter to the `span`-th chunk of the table.
pub(super) fn generate(k: &Builder) {
    let args = Context::new(k).args;
    let own = k.thread() * CHUNK as i32;
    let words = (k.parameter_bytes(TABLE_CHUNK) + own).load_vector::<u32>(CHUNK / 4);
    let chunk = args.get(|a| &a.span).widening_mul(TABLE_CHUNK as i32);
    (args.get(|a| &a.table.address).pointer() + chunk + own).store_vector(&words);
}
