//! Each test runs on the virtual machine, where the CPU's codecs stand in, and with nvJPEG where there is a GPU.

use std::io::Write;
use std::sync::LazyLock;

use faltung::{Engine, Image, Shape};
use faltung_io::{Color, DEFAULT_MAX_PIXELS, Metadata, Page, Picture, Source, Target};
use faltung_nvjpeg::{Codec, GpuFiles};
use jpeg_encoder::{ColorType, Encoder, SamplingFactor};

/// The most by which a decoded sample may differ from the CPU's.
const TOLERANCE: u8 = 3;

static DEVICES: LazyLock<Vec<GpuFiles>> = LazyLock::new(|| {
    let mut devices = vec![GpuFiles::new(&Engine::vm())];
    let skip = |why: &dyn std::fmt::Display| {
        // Written past the test harness's capture, so that it is seen.
        _ = writeln!(std::io::stderr(), "SKIPPED the tests of nvJPEG: {why}");
    };
    match Engine::cuda(0).map(|gpu| [true, false].map(|on| GpuFiles::new(&gpu).hardware(on))) {
        Ok([files, _]) if !files.has_nvjpeg() => skip(&files),
        Ok(both) => devices.extend(both),
        Err(why) => skip(&why),
    }
    devices
});

/// Patches of strong colour, whose edges show a wrong upsampling.
fn patches(height: usize, width: usize, channels: usize) -> Vec<u8> {
    let sample = |i: usize| {
        let (y, x) = (i / channels / width, i / channels % width);
        fastrand::Rng::with_seed((y / 3 * 9999 + x / 3 * 4 + i % channels) as u64).u8(..)
    };
    (0..height * width * channels).map(sample).collect()
}

fn jpeg(
    (height, width): (u16, u16),
    color: ColorType,
    adjust: impl Fn(&mut Encoder<&mut Vec<u8>>),
) -> Vec<u8> {
    let channels = match color {
        ColorType::Luma => 1,
        ColorType::Rgb => 3,
        _ => 4,
    };
    let mut file = Vec::new();
    let mut encoder = Encoder::new(&mut file, 85);
    adjust(&mut encoder);
    encoder.encode(&patches(height.into(), width.into(), channels), width, height, color).unwrap();
    file
}

fn open(file: &[u8]) -> Source {
    Source::from_reader(file, DEFAULT_MAX_PIXELS).unwrap()
}

fn differences<'a>(a: &'a Image, b: &'a Image) -> impl Iterator<Item = u8> + 'a {
    assert_eq!(a.layout(), b.layout());
    let [a, b] = [a, b].map(|image| image.as_slice::<u8>().unwrap());
    a.iter().zip(b).map(|(a, b)| a.abs_diff(*b))
}

/// Returns whether nvJPEG has decoded the file.
fn check_against_cpu(files: &GpuFiles, file: &[u8], case: impl std::fmt::Debug) -> bool {
    let (image, codec) = files.read(&mut open(file), 0).unwrap();
    let (found, expected) = (image.download().unwrap(), open(file).decode().unwrap());
    let worst = differences(&found, expected.image()).max().unwrap();
    assert!(worst <= TOLERANCE, "{case:?} by {codec} is off by {worst}");
    codec != Codec::Cpu
}

#[test]
fn every_kind_of_file_has_the_size_and_the_colours_that_the_cpu_gives() {
    use SamplingFactor::{F_1_1, F_1_2, F_1_4, F_2_1, F_2_2, F_2_4, F_4_1, F_4_2};
    for files in &*DEVICES {
        for size in [(15, 17), (1, 1), (3, 2), (6, 4), (2, 5), (7, 5), (9, 8), (16, 32), (131, 203)]
        {
            for sampling in [F_1_1, F_2_1, F_1_2, F_2_2, F_4_1, F_4_2, F_1_4, F_2_4] {
                for color in [ColorType::Rgb, ColorType::Luma, ColorType::Cmyk] {
                    for progressive in [false, true] {
                        let file = jpeg(size, color, |encoder| {
                            encoder.set_sampling_factor(sampling);
                            encoder.set_progressive(progressive);
                        });
                        let case = (size, sampling, color, progressive);
                        let by_nvjpeg = check_against_cpu(files, &file, case);
                        if case == ((15, 17), F_2_2, ColorType::Rgb, false) {
                            assert_eq!(by_nvjpeg, files.has_nvjpeg());
                        }
                    }
                }
            }
        }
    }
}

fn exif(orientation: u8) -> Vec<u8> {
    [b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0", &[orientation, 0, 0, 0, 0, 0, 0, 0][..]]
        .concat()
}

#[test]
fn every_orientation_is_applied() {
    for files in &*DEVICES {
        for orientation in 1..=8 {
            let file = jpeg((16, 24), ColorType::Rgb, |it| {
                it.add_exif_metadata(&exif(orientation)).unwrap()
            });
            assert_eq!(check_against_cpu(files, &file, orientation), files.has_nvjpeg());
        }
    }
}

#[test]
fn damaged_files_are_errors_that_spoil_no_others_of_a_batch() {
    for files in &*DEVICES {
        std::thread::scope(|scope| {
            for number in 0..24 {
                scope.spawn(move || {
                    let color = if number % 3 == 0 { ColorType::Luma } else { ColorType::Rgb };
                    let mut file = jpeg((90 + number, 120), color, |_| ());
                    let (half, end) = (file.len() / 2, file.len() - 2);
                    match number % 8 {
                        0 => file.truncate(half),
                        1 => drop(file.drain(half..end)),
                        2 => file[half..half + 40].copy_from_slice(&[0xFF, 0].repeat(20)),
                        _ => {
                            return assert_eq!(
                                check_against_cpu(files, &file, number),
                                files.has_nvjpeg()
                            );
                        }
                    }
                    let error = files.read(&mut open(&file), 0).unwrap_err();
                    assert!(matches!(error, faltung_io::Error::Damaged(_)), "{error}");
                });
            }
        });
    }
}

#[test]
fn a_written_file_is_as_faithful_as_the_cpus_and_has_its_metadata() {
    let folder = tempfile::tempdir().unwrap();
    let metadata = Metadata { icc: Some(vec![7; 300]), exif: Some(exif(1)), ..Metadata::default() };
    for files in &*DEVICES {
        for (name, color, quality) in [
            ("a.jpg", Color::Rgb, 90),
            ("a.jpg", Color::Rgb, 97),
            ("a.jpg", Color::Gray, 40),
            ("a.jpg", Color::Cmyk, 90),
            ("a.png", Color::Rgba, 90),
        ] {
            let (path, channels) = (folder.path().join(name), color.channels());
            let image =
                Image::new(patches(67, 83, channels), Shape::new(67, 83).channels(channels));
            let picture = Picture::new(image.unwrap(), color, metadata.clone()).unwrap();
            let target = Target::new(&path).unwrap().quality(quality);
            let error_and_metadata = || {
                let read = Source::open(&path, DEFAULT_MAX_PIXELS).unwrap().decode().unwrap();
                (
                    differences(read.image(), picture.image()).map(f64::from).sum::<f64>(),
                    read.metadata,
                )
            };
            target.write(&picture).unwrap();
            let expected = error_and_metadata();

            let on_gpu = files.engine().upload(picture.image().view()).unwrap();
            let mut page = Page { header: picture.header(), metadata: metadata.clone() };
            let codec = files.write(&target, &page, on_gpu.view()).unwrap();
            assert_eq!(codec == Codec::Cuda, files.has_nvjpeg() && channels < 4);
            let found = error_and_metadata();
            assert!(
                (found.0 - expected.0).abs() <= 0.05 * expected.0,
                "{color}: {} {}",
                found.0,
                expected.0
            );
            assert_eq!(found.1, expected.1);

            page.header.width += 1;
            assert!(files.write(&target, &page, on_gpu.view()).is_err());
        }
    }
}
