//! `faltung ptx emit`

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use faltung::{Arch, DType, Layout, Pair, Shape};
use faltung_io::Destination;

use crate::filter::{FilterOptions, Operation, pair};
use crate::print;

const EXAMPLES: &str = "\
Examples:
  faltung ptx emit --gaussian 2 > blur.ptx
  faltung ptx emit --box 301 --dtype u8 --channels 3 --arch sm_90a --out-dir kernels";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    /// The image's size, which bears on the choice of method
    #[arg(long, value_name = "N|HxW", default_value = "4096", value_parser = pair::<usize>)]
    size: Pair<usize>,

    /// The count of interleaved channels
    #[arg(long, value_name = "N", default_value_t = 1)]
    channels: usize,

    /// The type of the image and of the result
    #[arg(long, value_name = "TYPE", default_value = "f32")]
    dtype: DType,

    /// sm_75, sm_80 or sm_90a
    #[arg(long, default_value = "sm_80", value_parser = arch)]
    arch: Arch,

    /// Write one file for each kernel; a plan of several kernels needs it
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,

    #[command(flatten)]
    filter: FilterOptions,
}

fn arch(text: &str) -> Result<Arch, String> {
    let found = Arch::ALL.into_iter().find(|arch| arch.name() == text);
    found.ok_or_else(|| format!("choose one of {}", Arch::ALL.map(Arch::name).join(", ")))
}

pub fn run(args: &Args) -> Result<()> {
    let input = Layout::interleaved(
        args.dtype,
        Shape::new(args.size.y, args.size.x).channels(args.channels),
    )?;
    let kernels = faltung::emit_ptx(&Operation::new(&args.filter)?.filter(), input, args.arch)?;
    let Some(folder) = &args.out_dir else {
        let [(_, text)] = &kernels[..] else {
            bail!(
                "this plan has {} kernels, each a module of its own: pass --out-dir",
                kernels.len()
            )
        };
        return Ok(print(text.trim_end())?);
    };
    std::fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
    for (number, (name, text)) in (1..).zip(kernels) {
        let path = folder.join(format!("{number}-{name}.ptx"));
        let written = Destination::new(&path)
            .and_then(|file| file.write(|out| Ok(out.write_all(text.as_bytes())?)));
        written.with_context(|| path.display().to_string())?;
        print(path.display())?;
    }
    Ok(())
}
