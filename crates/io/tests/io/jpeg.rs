//! What another JPEG decoder or encoder is given.

use faltung_core::{DType, View};
use faltung_io::{Color, DEFAULT_MAX_PIXELS, Metadata, Page, Resolution, Source, Target};
use jpeg_encoder::{ColorType, Encoder, SamplingFactor};

use crate::metadata::exif;
use crate::{decode, encode, noise, picture, position, samples};

fn open(file: &[u8]) -> Source {
    Source::from_reader(file, DEFAULT_MAX_PIXELS).unwrap()
}

fn verified_len(file: &[u8]) -> Option<usize> {
    Source::from_reader(file, DEFAULT_MAX_PIXELS).ok()?.as_jpeg()?.verified().map(<[u8]>::len)
}

fn noise_file(
    color: ColorType,
    quality: u8,
    adjust: impl Fn(&mut Encoder<&mut Vec<u8>>),
) -> Vec<u8> {
    let (mut file, pixels) = (Vec::new(), noise((37, 43), Color::Cmyk, DType::U8));
    let mut encoder = Encoder::new(&mut file, quality);
    adjust(&mut encoder);
    encoder.encode(pixels.image().as_slice().unwrap(), 43, 37, color).unwrap();
    file
}

#[test]
fn whole_baseline_files_are_verified_and_no_others() {
    use SamplingFactor::{F_1_1, F_1_2, F_2_1, F_2_2};
    for (sampling, quality, interval) in
        [(F_1_1, 100, 0), (F_2_1, 5, 1), (F_1_2, 60, 4), (F_2_2, 90, 9)]
    {
        for color in [ColorType::Rgb, ColorType::Luma] {
            let mut file = noise_file(color, quality, |encoder| {
                encoder.set_sampling_factor(sampling);
                encoder.set_restart_interval(interval);
            });
            let len = file.len();
            file.extend(b"a film that a phone has appended \xFF\xD9");
            assert_eq!(verified_len(&file), Some(len), "{sampling:?} {color:?}");
        }
    }
    let rocket = include_bytes!("../../../../rocket.jpg");
    assert_eq!(verified_len(rocket), Some(rocket.len()));
    assert_eq!(verified_len(&noise_file(ColorType::Cmyk, 90, |_| ())), None);
    assert_eq!(verified_len(&noise_file(ColorType::Rgb, 90, |it| it.set_progressive(true))), None);
}

#[test]
fn no_file_is_verified_that_the_decoder_refuses() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(5), 0);
    for round in 0..3000 {
        let mut file = noise_file(ColorType::Rgb, 80, |it| it.set_restart_interval(round % 3));
        let at = random.usize(2..file.len() - 2);
        match round / 3 % 4 {
            0 => file.truncate(at),
            1 => drop(file.drain(at..file.len() - 2)),
            2 => drop(file.drain(at..random.usize(at..file.len()))),
            _ => file[at] = random.u8(..),
        }
        if decode(&file).is_err() {
            refused += 1;
            assert_eq!(verified_len(&file), None, "round {round}");
        }
    }
    assert!(refused > 2000, "{refused}");
}

#[test]
fn the_upright_layout_turns_as_the_decoder_does() {
    let mut stored = noise((3, 5), Color::Rgb, DType::U8);
    let plain = decode(&encode(&stored, "jpg")).unwrap();
    for orientation in 1..=8 {
        stored.metadata.exif = Some(exif(orientation, false));
        let source = open(&encode(&stored, "jpg"));
        let (layout, origin) = source.as_jpeg().unwrap().upright().unwrap();
        let (shape, elements) = (layout.shape(), plain.image().as_slice::<u8>().unwrap());
        let view = View::strided(elements, origin, shape, layout.strides()).unwrap();
        let turned = picture((shape.height, shape.width), Color::Rgb, DType::U8, |y, x, c| {
            view.get([0, y, x, c]).unwrap() as usize
        });
        assert_eq!(samples(&turned), samples(&source.decode().unwrap()), "{orientation}");
    }
}

#[test]
fn another_encoders_file_gets_the_metadata() {
    let (foreign, folder) = (noise_file(ColorType::Rgb, 70, |_| ()), tempfile::tempdir().unwrap());
    let (path, plain) = (folder.path().join("a.jpg"), decode(&foreign).unwrap());
    let metadata = Metadata {
        icc: Some(vec![7; 70_000]),
        exif: Some(exif(1, false)),
        resolution: Some(Resolution { y: 150.0, x: 300.0, is_ratio: false }),
        ..Metadata::default()
    };
    let (target, page) = (Target::new(&path).unwrap(), Page { header: plain.header(), metadata });
    target.encoder(vec![page.clone()]).unwrap().write_jpeg(&foreign).unwrap();
    let file = std::fs::read(path).unwrap();
    let read = decode(&file).unwrap();
    assert_eq!(samples(&read), samples(&plain));
    assert_eq!(
        (read.metadata.icc, read.metadata.resolution),
        (page.metadata.icc, page.metadata.resolution)
    );
    assert!(position(&file, b"Cam\0").is_some() && position(&file, b"unblurred").is_none());
}
