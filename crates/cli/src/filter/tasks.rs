//! Which input goes to which output, settled before anything is written.

use std::collections::HashMap;
use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use faltung_io::Format;
use same_file::Handle;

use super::Args;

pub struct Task {
    pub input: PathBuf,
    pub output: PathBuf,
    /// `None` stands for the input's.
    pub format: Option<Format>,
}

/// Whether this names the standard input or output.
pub fn is_pipe(path: &Path) -> bool {
    path == "-"
}

pub fn list(args: &Args) -> Result<Vec<Task>> {
    let format =
        args.format.as_deref().map(str::parse::<Format>).transpose().context("--format")?;
    if let Some(format) = format {
        require_options_apply(args, format)?;
    }
    match (&args.output, &args.out_dir) {
        (Some(output), _) => Ok(vec![single(args, output, format)?]),
        (_, Some(folder)) => many(args, folder, format),
        _ => bail!("name the result with -o or --out-dir"),
    }
}

fn require_options_apply(args: &Args, format: Format) -> Result<()> {
    ensure!(args.quality.is_none() || format == Format::Jpeg, "--quality applies to JPEG only");
    ensure!(!args.compress || format == Format::Tiff, "--compress applies to TIFF only");
    args.dtype.map_or(Ok(()), |dtype| format.require_type(dtype)).map_err(super::job::advise)
}

fn single(args: &Args, output: &Path, format: Option<Format>) -> Result<Task> {
    let [input] = &args.inputs[..] else { bail!("-o takes one input: use --out-dir for several") };
    ensure!(!input.is_dir(), "{} is a folder: use --out-dir", input.display());
    let task = |format| Task { input: input.clone(), output: output.into(), format };
    if is_pipe(output) {
        ensure!(!io::stdout().is_terminal(), "-o - writes a picture, so it needs a pipe or a file");
        return Ok(task(format));
    }
    let shown = output.display();
    let format = match (Format::from_path(output), format) {
        (Ok(named), Some(format)) if named != format => {
            bail!("--format contradicts the name {shown}")
        }
        (_, Some(format)) => format,
        (named, None) => named.with_context(|| format!("cannot write {shown}"))?,
    };
    require_options_apply(args, format)?;
    for (source, role) in
        [(Some(input), "the input"), (args.filter.kernel.as_ref(), "the kernel file")]
    {
        let is_lost = !args.force && source.is_some_and(|source| is_same_file(source, output));
        ensure!(!is_lost, "{shown} is {role}: choose another output, or pass --force");
    }
    Ok(task(Some(format)))
}

fn is_same_file(input: &Path, output: &Path) -> bool {
    // A handle opens the file, which would disturb a named pipe.
    let handle = |path: &Path| path.is_file().then(|| Handle::from_path(path).ok())?;
    let input = if is_pipe(input) { Handle::stdin().ok() } else { handle(input) };
    input.is_some() && input == handle(output)
}

fn many(args: &Args, folder: &Path, format: Option<Format>) -> Result<Vec<Task>> {
    let mut inputs = Vec::new();
    for input in &args.inputs {
        ensure!(!is_pipe(input), "the standard input has no name for --out-dir: use -o");
        if input.is_dir() {
            inputs.extend(
                pictures_in(input).with_context(|| format!("cannot read {}", input.display()))?,
            );
        } else {
            inputs.push(input.clone());
        }
    }
    let (mut tasks, mut sources) = (Vec::new(), HashMap::new());
    for input in inputs {
        let name = input.file_name().with_context(|| format!("{} is no file", input.display()))?;
        let mut output = folder.join(name);
        if let Some(extension) = &args.format {
            output.set_extension(extension);
        }
        if let Some(other) = sources.insert(output.clone(), input.clone()) {
            bail!(
                "both {} and {} would become {}",
                other.display(),
                input.display(),
                output.display()
            );
        }
        tasks.push(Task { format: format.or(Format::from_path(&output).ok()), input, output });
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(tasks)
}

/// By their extensions, and without hidden files or subfolders.
fn pictures_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, is_hidden) =
            (entry.path(), entry.file_name().as_encoded_bytes().starts_with(b"."));
        if !is_hidden && Format::from_path(&path).is_ok() && !path.is_dir() {
            paths.push(path);
        }
    }
    ensure!(!paths.is_empty(), "the folder holds no pictures");
    paths.sort();
    Ok(paths)
}
