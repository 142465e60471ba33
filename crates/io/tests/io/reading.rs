use faltung_core::DType;
use faltung_io::{Color, Error};
use jpeg_encoder::{ColorType, Encoder};

use crate::{decode, encode, noise, picture, position, samples};

fn png(color: png::ColorType, setup: impl FnOnce(&mut png::Encoder<&mut Vec<u8>>)) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, 3, 1);
    encoder.set_color(color);
    encoder.set_depth(png::BitDepth::One);
    setup(&mut encoder);
    encoder.write_header().unwrap().write_image_data(&[0b1010_0000]).unwrap();
    file
}

fn progressive_jpeg(samples: &[u8], color: ColorType) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = Encoder::new(&mut file, 95);
    encoder.set_progressive(true);
    encoder.encode(samples, 17, 15, color).unwrap();
    file
}

#[test]
fn one_bit_and_palette_files_are_expanded() {
    let read = |file: &[u8]| samples(&decode(file).unwrap());
    assert_eq!(read(&png(png::ColorType::Grayscale, |_| {})), [255, 0, 255]);
    let palette = png(png::ColorType::Indexed, |encoder| {
        encoder.set_palette(vec![1, 2, 3, 4, 5, 6]);
        encoder.set_trns(vec![9]);
    });
    assert_eq!(read(&palette), [4, 5, 6, 255, 1, 2, 3, 9, 4, 5, 6, 255]);
    assert_eq!(read(b"P1\n# ink is 1\n3 1\n1 0 1\n"), [0, 255, 0]);
    assert_eq!(read(b"P2 3 1 15 0 5 15"), [0, 85, 255]);
}

#[test]
fn cmyk_is_ink_however_it_is_stored() {
    for stored in [ColorType::Cmyk, ColorType::CmykAsYcck] {
        let read = decode(&progressive_jpeg(&[0, 255, 153, 51].repeat(17 * 15), stored)).unwrap();
        assert_eq!(read.header().color, Color::Cmyk);
        let rgb = samples(&read.into_rgb().unwrap());
        assert!(rgb.iter().zip([204, 0, 82].iter().cycle()).all(|(a, &b)| a.abs_diff(b) <= 2));
    }
}

#[test]
fn a_file_cut_off_anywhere_is_an_error() {
    let whole = noise((60, 17), Color::Rgb, DType::U8);
    let mut files = ["jpg", "png", "ppm", "pam", "tif", "webp", "npy"]
        .map(|format| encode(&whole, format))
        .to_vec();
    files.push(progressive_jpeg(whole.image().as_slice().unwrap(), ColorType::Rgb));
    for (index, file) in files.iter().enumerate() {
        let expected = samples(&decode(file).unwrap());
        for len in 0..file.len() {
            if let Ok(read) = decode(&file[..len]) {
                // Only an end marker is missing.
                assert!(file.len() - len <= 2, "file {index} was read from {len} bytes");
                assert_eq!(samples(&read), expected);
            }
        }
    }
}

#[test]
fn a_jpeg_that_ends_early_is_an_error_even_with_an_end_marker() {
    let file = encode(&noise((40, 40), Color::Rgb, DType::U8), "jpg");
    let cut = [&file[..file.len() - 300], &[0xFF, 0xD9]].concat();
    assert!(matches!(decode(&cut), Err(Error::Damaged(_))));
}

#[test]
fn harmless_extra_bytes_in_a_jpeg_are_ignored() {
    let file = encode(&noise((20, 20), Color::Rgb, DType::U8), "jpg");
    let tables = position(&file, &[0xFF, 0xDB]).unwrap();
    let padded = [&file[..tables], &[0; 9], &file[tables..], b"a video"].concat();
    assert_eq!(samples(&decode(&padded).unwrap()), samples(&decode(&file).unwrap()));
}

#[test]
fn an_absurd_size_is_refused_from_the_header() {
    let mut jpeg = encode(&picture((8, 8), Color::Gray, DType::U8, |_, _, _| 0), "jpg");
    let frame = position(&jpeg, &[0xFF, 0xC0]).unwrap();
    jpeg[frame + 5..frame + 9].fill(0xF0);
    let mut png = Vec::new();
    let mut writer = png::Encoder::new(&mut png, 1 << 20, 1 << 20).write_header().unwrap();
    writer.write_chunk(png::chunk::IDAT, &[0; 9]).unwrap();
    drop(writer);
    for file in [&jpeg[..], &png, b"P6 900000 900000 255\n"] {
        assert!(matches!(decode(file), Err(Error::TooManyPixels { .. })));
    }
}

#[test]
fn a_jpeg_too_short_for_its_size_is_refused_before_decoding() {
    let mut file = progressive_jpeg(&[0; 17 * 15], ColorType::Luma);
    let frame = position(&file, &[0xFF, 0xC2]).unwrap();
    file[frame + 5..frame + 9].fill(0x40);
    assert!(decode(&file).unwrap_err().to_string().contains("too short"));
}

#[test]
fn damage_never_panics() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut whole = noise((20, 9), Color::Rgb, DType::U8);
    whole.metadata.exif = Some(crate::metadata::exif(6, false));
    for format in ["jpg", "png", "ppm", "pam", "tif", "webp", "fits", "npy"] {
        let file = encode(&whole, format);
        let refused = (0..300).filter(|_| {
            let mut file = file.clone();
            // A TIFF ends with its directory.
            let at = random.usize(..file.len().min(400));
            let at = if format == "tif" { file.len() - 1 - at } else { at };
            file[at] = random.u8(..);
            decode(&file).map(|read| encode(&read, "tif")).is_err()
        });
        assert!(refused.count() > 0);
    }
}
