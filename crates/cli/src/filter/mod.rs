//! `faltung filter`

mod alpha;
mod args;
mod bands;
mod batch;
mod budget;
mod job;
mod operation;
mod page;
mod pipeline;
mod pixels;
mod resident;
mod spares;
mod tasks;
mod tone;
mod values;

use std::num::NonZero;

use anyhow::Result;
use faltung::Engine;

pub use args::{Args, FilterOptions};
pub use operation::Operation;
pub use values::pair;

pub fn run(args: &Args) -> Result<()> {
    let operation = Operation::new(&args.filter)?;
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let threads = if args.threads == 0 { cores } else { args.threads.min(cores) };
    // The codecs share this pool.
    rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?;
    let engine = Engine::open(args.device)?;
    batch::run(args, &operation, &engine, threads, &tasks::list(args)?)
}
