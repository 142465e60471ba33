//! The `faltung` command.

mod devices;
mod filter;
mod ptx;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  faltung filter photo.jpg --gaussian 8 -o soft.jpg
  faltung filter --help";

/// Filters images with a kernel of any size, on the CPU or an NVIDIA GPU
#[derive(Parser)]
#[command(name = "faltung", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Filter pictures and arrays
    Filter(Box<filter::Args>),
    /// List what --device can name on this machine
    Devices,
    /// Check, run or generate GPU code, without a GPU
    #[command(subcommand)]
    Ptx(ptx::Command),
    /// Print the script that makes a shell complete this command
    #[command(after_help = "Example:\n  source <(faltung completions bash)")]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Filter(args) => filter::run(&args),
        Command::Devices => devices::run(),
        Command::Ptx(command) => ptx::run(&command),
        Command::Completions { shell } => completions(shell),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "error: {error:#}");
    ExitCode::FAILURE
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "faltung", &mut script);
    Ok(print(String::from_utf8(script)?.trim_end())?)
}

/// Prints a line. A reader that has seen enough, as `head` has, is no reason to fail.
fn print(line: impl std::fmt::Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
