use std::fs;

use faltung_core::DType;
use faltung_io::{Color, Error, Format, Target, bytes};

use crate::{decode, encode, noise, picture, samples};

fn colors(format: Format) -> impl Iterator<Item = Color> {
    use Color::*;
    [Gray, GrayAlpha, Rgb, Rgba, Cmyk, Bands(2), Bands(4)]
        .into_iter()
        .filter(move |&color| format.holds(color))
}

#[test]
fn lossless_formats_return_what_was_written() {
    for extension in ["png", "pgm", "ppm", "PNM", "pam", "tif", "fits", "npy"] {
        let format = Format::from_path(format!("a.{extension}").as_ref()).unwrap();
        for color in colors(format) {
            for &dtype in format.dtypes() {
                let written = noise((50, 5), color, dtype);
                let read = decode(&encode(&written, extension)).unwrap();
                assert_eq!(read.image().layout(), written.image().layout());
                assert!(format == Format::Npy || read.header().color == color);
                let [read, written] = [&read, &written].map(|it| bytes(it.image()).unwrap());
                assert_eq!(read, written, "{format} {color} {dtype}");
            }
        }
    }
}

#[test]
fn sixteen_bit_samples_are_stored_big_endian() {
    let file = encode(&picture((1, 1), Color::Gray, DType::U16, |_, _, _| 0x0102), "pgm");
    assert_eq!(file, b"P5\n1 1\n65535\n\x01\x02");
}

#[test]
fn jpeg_strips_join_at_any_height() {
    for color in colors(Format::Jpeg) {
        for size in [(1, 1), (47, 17), (48, 16), (49, 33), (500, 21)] {
            let written = picture(size, color, DType::U8, |y, x, c| y / 4 + x + 20 * c);
            let read = decode(&encode(&written, "jpg")).unwrap();
            assert_eq!(read.header(), written.header());
            let errors = samples(&read).into_iter().zip(samples(&written));
            assert!(errors.map(|(a, b)| a.abs_diff(b)).max() <= Some(3), "{color} {size:?}");
        }
    }
}

#[test]
fn jpeg_is_as_faithful_and_as_small_as_another_encoder_makes_it() {
    use jpeg_encoder::{ChromaSubsamplingMethod, ColorType, Encoder, SamplingFactor};
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.jpg");
    let mut random = fastrand::Rng::with_seed(4);
    let kinds = [
        (Color::Gray, ColorType::Luma),
        (Color::Rgb, ColorType::Rgb),
        (Color::Cmyk, ColorType::Cmyk),
    ];
    for (color, kind) in kinds {
        // A checkerboard has the largest coefficients and the longest runs of zeros.
        let written = picture((61, 301), color, DType::U8, |y, x, c| match x / 100 {
            0 => random.usize(..256),
            1 => (x + y) % 2 * 255,
            _ => (x / 8 + y / 8 + c) % 2 * 255,
        });
        for quality in [1, 50, 90, 100] {
            Target::new(&path).unwrap().quality(quality).write(&written).unwrap();
            let mut other = Vec::new();
            let mut encoder = Encoder::new(&mut other, quality);
            let halves = color == Color::Rgb && quality <= 90;
            encoder.set_sampling_factor(if halves {
                SamplingFactor::F_2_2
            } else {
                SamplingFactor::F_1_1
            });
            encoder.set_chroma_subsampling_method(ChromaSubsamplingMethod::Average);
            encoder.encode(bytes(written.image()).unwrap(), 301, 61, kind).unwrap();
            let [ours, theirs] = [fs::read(&path).unwrap(), other].map(|file| {
                let pairs = samples(&decode(&file).unwrap()).into_iter().zip(samples(&written));
                (
                    file.len() as f64,
                    pairs.map(|(a, b)| f64::from(a.abs_diff(b)).powi(2)).sum::<f64>(),
                )
            });
            assert!(
                ours.0 < 1.02 * theirs.0 && ours.1 < 1.02 * theirs.1,
                "{color} {quality}: {ours:?}, {theirs:?}"
            );
        }
    }
}

#[test]
fn nothing_is_converted_unasked() {
    let folder = tempfile::tempdir().unwrap();
    let target = Target::new(&folder.path().join("a.jpg")).unwrap();
    let write = |size, color, dtype| target.write(&noise(size, color, dtype)).unwrap_err();
    assert!(matches!(write((2, 2), Color::Rgb, DType::U16), Error::CannotHoldType { .. }));
    assert!(matches!(write((2, 2), Color::Rgba, DType::U8), Error::CannotHoldColor { .. }));
    assert!(write((1, 65_536), Color::Gray, DType::U8).to_string().contains("1x65536"));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[cfg(unix)]
#[test]
fn permissions_are_ordinary_or_the_old_ones_and_links_stay_links() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let [plain, new, link] = ["plain", "new.png", "link.png"].map(|name| folder.path().join(name));
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let write = || Target::new(&link).unwrap().write(&noise((2, 2), Color::Gray, DType::U8));

    fs::write(&plain, "").unwrap();
    symlink("new.png", &link).unwrap();
    write().unwrap();
    assert_eq!(mode(&new), mode(&plain));
    fs::set_permissions(&new, fs::Permissions::from_mode(0o640)).unwrap();
    write().unwrap();
    assert_eq!(mode(&new), 0o640);
    assert!(link.is_symlink());
}
