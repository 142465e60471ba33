//! `faltung ptx`

mod argument;
mod emit;
mod run;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use faltung_vm::{Module, limits};

use crate::print;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a file's kernels, and fail unless the virtual machine can run them all
    Check {
        /// A PTX file, as `nvcc -ptx` writes it
        file: PathBuf,
    },
    /// Run a kernel on the virtual machine
    Run(run::Args),
    /// Print the PTX that a GPU would run for a filter
    Emit(Box<emit::Args>),
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Check { file } => check(file),
        Command::Run(args) => run::run(args),
        Command::Emit(args) => emit::run(args),
    }
}

fn load(path: &Path) -> Result<Module> {
    let parse = || {
        let mut text = Vec::new();
        File::open(path)?.take(limits::SOURCE_BYTES as u64 + 1).read_to_end(&mut text)?;
        ensure!(text.len() <= limits::SOURCE_BYTES, "the limit is {} bytes", limits::SOURCE_BYTES);
        ensure!(!text.starts_with(b"\x7fELF"), "this is machine code: compile with `nvcc -ptx`");
        Ok(Module::parse(&String::from_utf8_lossy(&text))?)
    };
    parse().with_context(|| path.display().to_string())
}

fn check(path: &Path) -> Result<()> {
    let module = load(path)?;
    let kernels = module.kernels();
    ensure!(!kernels.is_empty(), "{} has no kernels", path.display());
    for kernel in kernels {
        let sizes: Vec<_> = kernel
            .parameters()
            .iter()
            .map(|parameter| format!("{} bytes", parameter.bytes))
            .collect();
        let verdict =
            kernel.unsupported().map_or("ok".into(), |reason| format!("cannot run: {reason}"));
        print(format_args!("{}({}): {verdict}", kernel.name(), sizes.join(", ")))?;
    }
    let disabled = kernels.iter().filter(|kernel| kernel.unsupported().is_some()).count();
    ensure!(disabled == 0, "{disabled} of {} kernels cannot run", kernels.len());
    Ok(())
}
