//! Kernels from files of any kind.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use faltung_core::{Element, Kernel, planner, with_element};

use crate::{Error, Header, Result, Source, codec, kernel_text};

const MAX_FILE_MIB: u64 = 256;

/// Reads a grey picture or an array, whose values are the weights, or else a text table in UTF-8 or, with a
/// byte-order mark, UTF-16.
pub fn read_kernel(path: &Path) -> Result<Kernel> {
    let mut content = Vec::new();
    let mut file = File::open(path)?.take(MAX_FILE_MIB << 20);
    file.read_to_end(&mut content)?;
    if file.limit() == 0 {
        return Err(Error::Unsupported(format!("a kernel file must be under {MAX_FILE_MIB} MiB")));
    }
    if codec::recognize(&content).is_ok() {
        return from_picture(Source::from_reader(&content[..], planner::MAX_DIRECT_TAPS as u64)?);
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&content);
    if text.contains('\0') {
        return Err(Error::unsupported(
            "a kernel file must be a picture, an array or a text table",
        ));
    }
    kernel_text::parse_saved(&text)
}

fn from_picture(source: Source) -> Result<Kernel> {
    // What is transparent has no weight.
    let picture = source.decode()?.flatten([0; 3])?;
    let Header { height, width, dtype, color } = picture.header();
    let samples: Vec<f64> = with_element!(dtype, T => picture.image().as_slice::<T>()?.iter().map(|x| x.to_f64()).collect());
    let pixels = samples.chunks_exact(color.channels());
    if pixels.clone().any(|pixel| pixel.iter().any(|sample| sample.total_cmp(&pixel[0]).is_ne())) {
        return Err(Error::unsupported(format!(
            "a kernel must be grey, and this has {color} pixels that are not"
        )));
    }
    Ok(Kernel::dense(height, width, &pixels.map(|pixel| pixel[0]).collect::<Vec<_>>())?)
}
