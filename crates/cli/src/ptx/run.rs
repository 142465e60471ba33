//! `faltung ptx run`

use std::path::PathBuf;

use anyhow::{Context, Result};
use faltung_vm::{Checks, Dim3, Launch, Machine, limits};

use super::argument::Prepared;

const EXAMPLES: &str = "\
An argument is one of:
  1000u64, -1i32, 0.5f32   a number, with its type
  a.npy                    a buffer with that array, or a struct by value if it has no dimensions
  zeros:f32:30x40          a new buffer
  empty:f32:30x40          a new buffer that counts as uninitialised
  OUT.npy=BUFFER           any such buffer, saved once the kernel has finished without a fault

Example:
  faltung ptx run add.ptx add --grid 4 --block 256 --check a.npy b.npy sum.npy=empty:f32:1000 1000i32";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A PTX file
    file: PathBuf,

    /// The kernel's name, as `faltung ptx check` lists it
    kernel: String,

    /// The kernel's arguments; put `--` before them if one is negative
    arguments: Vec<String>,

    /// The count of blocks
    #[arg(long, value_name = "X[,Y[,Z]]", default_value = "1", value_parser = extents)]
    grid: Dim3,

    /// The count of threads in a block
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = extents)]
    block: Dim3,

    /// Dynamic shared memory for each block
    #[arg(long, value_name = "N", default_value_t = 0)]
    shared_bytes: u32,

    /// Also look for races, uninitialised reads and unfinished copies
    #[arg(long)]
    check: bool,

    /// The budget that ends an endless loop
    #[arg(long, value_name = "N", default_value_t = limits::DEFAULT_STEPS)]
    steps: u64,
}

fn extents(text: &str) -> Result<Dim3, &'static str> {
    match text
        .split(',')
        .map(|extent| extent.trim().parse())
        .collect::<Result<Vec<u32>, _>>()
        .as_deref()
    {
        Ok(&[x]) => Ok(x.into()),
        Ok(&[x, y]) => Ok((x, y).into()),
        Ok(&[x, y, z]) => Ok((x, y, z).into()),
        _ => Err("give one to three whole numbers, x first"),
    }
}

pub fn run(args: &Args) -> Result<()> {
    let (module, mut machine) = (super::load(&args.file)?, Machine::new());
    let kernel = module.kernel(&args.kernel)?;
    let prepare = |text: &String| Prepared::new(text, &mut machine).with_context(|| text.clone());
    let prepared = args.arguments.iter().map(prepare).collect::<Result<Vec<_>>>()?;
    let launch = Launch::new(args.grid, args.block)
        .shared_bytes(args.shared_bytes)
        .checks(Checks::every(args.check))
        .steps(args.steps);
    let arguments: Vec<_> = prepared.iter().map(|prepared| prepared.argument.clone()).collect();
    let launched = machine.launch(kernel, launch, &arguments);
    machine.take_output().lines().try_for_each(crate::print)?;
    launched?;
    prepared
        .iter()
        .zip(&args.arguments)
        .try_for_each(|(prepared, text)| prepared.save(&machine).with_context(|| text.clone()))
}
