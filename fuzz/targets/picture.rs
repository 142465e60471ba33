//! Reads a picture file of any format, whole and by rows, and writes it with its metadata to the standard output.
#![no_main]

use faltung_io::{Format, Result, Source, Target};

const MAX_PIXELS: u64 = 1 << 14;

fn read_and_write(file: &[u8]) -> Result<()> {
    let mut source = Source::from_reader(file, MAX_PIXELS)?;
    _ = source.as_jpeg().map(|jpeg| jpeg.verified());
    let last = source.pages().len() - 1;
    let picture = source.decode_page(last)?;
    if picture.metadata != Default::default() {
        let format = if picture.metadata.fits.is_some() { Format::Fits } else { Format::Tiff };
        _ = Target::stdout(format).write(&picture);
    }
    let header = picture.header();
    let mut row = vec![0; header.row_bytes()];
    Source::from_reader(file, MAX_PIXELS)?.read_rows(last, header.height / 2, &mut row)
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| drop(read_and_write(file)));
