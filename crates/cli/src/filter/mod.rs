//! `faltung filter`

mod alpha;
mod args;
mod job;
mod operation;
mod pixels;
mod tone;
mod values;

use std::num::NonZero;
use std::path::Path;

use anyhow::{Result, ensure};
use faltung::Engine;

pub use args::{Args, FilterOptions};
use job::Job;
pub use operation::Operation;
pub use values::pair;

pub fn run(args: &Args) -> Result<()> {
    let operation = Operation::new(&args.filter)?;
    if !args.force {
        refuse_to_overwrite(&args.input, "the input", &args.output)?;
        if let Some(kernel) = &args.filter.kernel {
            refuse_to_overwrite(kernel, "the kernel file", &args.output)?;
        }
    }
    // The codecs share this pool.
    let threads = args.threads.min(std::thread::available_parallelism().map_or(1, NonZero::get));
    rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?;

    let engine = Engine::open(args.device)?.threads(threads);
    Job { args, operation: &operation, engine: &engine }.run(&args.input, &args.output)
}

fn refuse_to_overwrite(input: &Path, role: &str, output: &Path) -> Result<()> {
    // Comparing opens both, which would disturb a named pipe.
    let same = input.is_file()
        && output.is_file()
        && same_file::is_same_file(input, output).unwrap_or(false);
    ensure!(!same, "{} is {role}: choose another output, or pass --force", output.display());
    Ok(())
}
