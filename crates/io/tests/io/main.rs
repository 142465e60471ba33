//! Files that the tests make themselves, read and written through the public interface.

mod formats;
mod fuzzed;
mod jpeg;
mod kernel_text;
mod metadata;
mod reading;
mod writing;

use std::io::Cursor;

use faltung_core::{DType, Element, Image, Shape, with_element};
use faltung_io::{Color, DEFAULT_MAX_PIXELS, Metadata, Picture, Result, Source, Target};

/// A picture whose samples are a function of row, column and channel.
fn picture(
    (height, width): (usize, usize),
    color: Color,
    dtype: DType,
    mut sample: impl FnMut(usize, usize, usize) -> usize,
) -> Picture {
    let channels = color.channels();
    let shape = Shape::new(height, width).channels(channels);
    let samples = (0..shape.len())
        .map(|i| sample(i / channels / width, i / channels % width, i % channels) as f64);
    let image = with_element!(dtype, T => Image::new(samples.map(T::from_f64).collect(), shape));
    Picture::new(image.unwrap(), color, Metadata::default()).unwrap()
}

fn noise(size: (usize, usize), color: Color, dtype: DType) -> Picture {
    let mut random = fastrand::Rng::with_seed(1);
    picture(size, color, dtype, |_, _, _| random.usize(..=dtype.range().1.min(2e9) as usize))
}

fn samples(picture: &Picture) -> Vec<u16> {
    with_element!(picture.header().dtype, T => {
        picture.image().as_slice::<T>().unwrap().iter().map(|x| x.to_f64() as u16).collect()
    })
}

fn encode(picture: &Picture, extension: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("picture").with_extension(extension);
    Target::new(&path).unwrap().write(picture).unwrap();
    std::fs::read(path).unwrap()
}

fn decode(file: &[u8]) -> Result<Picture> {
    Source::from_reader(Cursor::new(file.to_vec()), DEFAULT_MAX_PIXELS)?.decode()
}

fn position(file: &[u8], part: &[u8]) -> Option<usize> {
    file.windows(part.len()).position(|window| window == part)
}
