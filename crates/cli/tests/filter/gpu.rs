//! JPEG files that stay in device memory: on the virtual machine, and on a GPU where there is one.

use std::fs;

use faltung_io::{Color, Picture};

use crate::{Folder, picture, samples};

fn devices() -> Vec<&'static str> {
    ["vm"].into_iter().chain(faltung::Engine::cuda(0).is_ok().then_some("cuda")).collect()
}

/// Turned by a quarter, and with a profile.
fn photo(color: Color, shade: usize) -> Picture {
    let channels = color.channels();
    let level =
        |i: usize| (shade + i / channels % 24 * (2 + i % channels) + i / channels / 24 * 5) as u8;
    let mut photo = picture(16, color, &(0..16 * 24 * channels).map(level).collect::<Vec<_>>());
    photo.metadata.exif =
        Some(b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0".into());
    photo.metadata.icc = Some(vec![7; 300]);
    photo
}

fn assert_alike(found: &Picture, expected: &Picture, case: &str) {
    assert_eq!(
        (found.header(), &found.metadata),
        (expected.header(), &expected.metadata),
        "{case}"
    );
    let (found, expected) = (samples(found), samples(expected));
    let total: usize = found.iter().zip(&expected).map(|(a, b)| usize::from(a.abs_diff(*b))).sum();
    assert!(total <= found.len(), "{case}: off by {total} in {} samples", found.len());
}

#[test]
fn every_option_gives_what_the_cpu_gives() {
    let folder = Folder::with("rgb.jpg", &photo(Color::Rgb, 0));
    folder.write("grey.jpg", &photo(Color::Gray, 0));
    for (options, output, is_resident) in [
        ("rgb.jpg --gaussian 1.5 --quality 95", "a.jpg", true),
        ("rgb.jpg --box 3 --stride 2 --mode full --cval 99", "a.png", true),
        ("grey.jpg --unsharp 1", "a.jpg", true),
        ("grey.jpg --log 2", "a.tif", true),
        ("grey.jpg --disk 2", "a.ppm", false),
        ("rgb.jpg --box 3 --linear", "a.jpg", false),
        ("rgb.jpg --sobel --dtype u8", "a.jpg", false),
        ("rgb.jpg --box 3 --dtype u16", "a.png", false),
        ("grey.jpg --laplace --dtype u8 --offset 128", "a.jpg", false),
    ] {
        let expected = folder.filter(&format!("{options} --device cpu -o {output}"));
        for device in devices() {
            let case = format!("filter {options} --device {device} --explain -o {device}-{output}");
            let report = String::from_utf8(folder.run(&case).stdout).unwrap();
            assert_eq!(report.contains("decoded by"), is_resident, "{case}: {report}");
            assert_alike(&folder.read(&format!("{device}-{output}")), &expected, &case);
        }
    }
    folder.refuses("rgb.jpg --box 3 --device vm --max-pixels 383 -o b.jpg", "--max-pixels");
    folder.refuses("rgb.jpg --laplace --device vm -o b.jpg", "--dtype u8");
}

#[test]
fn a_mixed_batch_goes_on_past_its_damaged_files() {
    let folder = Folder::new();
    fs::create_dir(folder.path("in")).unwrap();
    let mut names = vec!["a.png".to_owned()];
    names.extend((0..9).map(|number| format!("{number}.jpg")));
    for (number, name) in names.iter().enumerate() {
        let color = [Color::Rgb, Color::Gray, Color::Cmyk][number % 3];
        folder.write(&format!("in/{name}"), &photo(color, 9 * number));
    }
    let whole = fs::read(folder.path("in/2.jpg")).unwrap();
    let cut = &whole[..whole.len() - 40];
    fs::write(folder.path("in/cut.jpg"), cut).unwrap();
    fs::write(folder.path("in/closed.jpg"), [cut, b"\xFF\xD9"].concat()).unwrap();
    for device in ["cpu"].into_iter().chain(devices()) {
        let output = folder.run(&format!("filter in --box 3 --device {device} --out-dir {device}"));
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(
            ["cut.jpg", "closed.jpg", "2 of 12"].iter().all(|part| errors.contains(part)),
            "{errors}"
        );
        assert_eq!(fs::read_dir(folder.path(device)).unwrap().count(), names.len());
        for name in &names {
            let [found, expected] = [device, "cpu"].map(|by| folder.read(&format!("{by}/{name}")));
            assert_alike(&found, &expected, name);
        }
    }
}
