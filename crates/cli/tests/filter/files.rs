//! Scientific files, pages, batches, pipes and bands.

use std::fs::{self, File};
use std::process::Command;

use faltung::{Border, DType, Engine, Filter, Kernel, Mode};
use faltung_io::{Color, Page, Source, Target};

use crate::{Folder, picture, samples};

#[test]
fn floats_keep_their_values_and_nans_can_be_filled() {
    let mut ramp: Vec<f32> = (0..25_u8).map(f32::from).collect();
    ramp[12] = f32::NAN;
    for name in ["in.fits", "in.tif", "in.npy"] {
        let folder = Folder::with(name, &picture(5, Color::Gray, &ramp));
        let run =
            |options| folder.filter(&format!("{name} --box 3 {options}-o out-{name}")).into_image();
        assert!(run("").as_slice::<f32>().unwrap()[6].is_nan());
        assert!((run("--nan interpolate ").as_slice::<f32>().unwrap()[12] - 12.0).abs() < 1e-4);
        assert_eq!(
            run("--nan interpolate --dtype i16 --scale -100 ").as_slice::<i16>().unwrap()[12],
            -1200
        );
        folder.refuses(&format!("{name} --box 3 -o out.png"), "--dtype u8");
        folder.refuses(&format!("{name} --box 3 --linear -o out.tif"), "--linear");
    }
}

#[test]
fn a_derivative_of_integers_is_signed() {
    let folder = Folder::with("in.png", &picture(1, Color::Gray, &[0_u8, 200, 0]));
    let result = folder.filter("in.png --laplace -o out.tif").into_image();
    assert_eq!(result.as_slice::<f32>().unwrap(), [200.0, -400.0, 200.0]);
}

#[test]
fn every_page_is_filtered_unless_one_is_chosen() {
    let folder = Folder::new();
    let pages = Page::of_array(&[2, 1, 5], DType::U8).unwrap();
    Target::new(&folder.path("in.tif"))
        .unwrap()
        .write_pages(pages, &[[1; 5], [7; 5]].concat())
        .unwrap();
    assert!(folder.run("filter in.tif --kernel 2 --compress -o out.tif").status.success());
    let mut result = Source::open(&folder.path("out.tif"), 5).unwrap();
    assert_eq!([0, 1].map(|page| samples(&result.decode_page(page).unwrap())), [[2; 5], [14; 5]]);
    folder.refuses("in.tif --kernel 2 -o out.png", "--page");
    folder.refuses("in.tif --kernel 2 --page 2 -o out.png", "0 to 1");
    assert_eq!(samples(&folder.filter("in.tif --kernel 2 --page 1 -o out.png")), [14; 5]);
}

#[test]
fn a_batch_goes_on_past_a_bad_file_and_replaces_nothing() {
    let folder = Folder::new();
    fs::create_dir(folder.path("in")).unwrap();
    for (name, level) in [("in/a.png", 1_u8), ("in/c.TIF", 3), ("a.pgm", 5)] {
        folder.write(name, &picture(1, Color::Gray, &[level]));
    }
    fs::write(folder.path("in/b.jpg"), "no picture").unwrap();
    fs::write(folder.path("in/notes.txt"), "passed over").unwrap();
    let errors = |options| {
        let output = folder.run(&format!("filter in {options} --out-dir out"));
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    let levels = || ["out/a.png", "out/c.TIF"].map(|name| samples(&folder.read(name))[0]);
    let message = errors("--kernel 2");
    assert!(message.contains("b.jpg") && message.contains("1 of 3"), "{message}");
    assert_eq!((levels(), fs::read_dir(folder.path("out")).unwrap().count()), ([2, 6], 2));
    assert!(errors("--kernel 3").contains("--force"));
    assert_eq!(levels(), [2, 6]);
    assert!(errors("--kernel 3 --force").contains("1 of 3"));
    assert_eq!(levels(), [3, 9]);
    folder.refuses("in a.pgm --box 1 --format npy --out-dir new", "would become");
    folder.refuses("a.pgm --box 1 --out-dir .", "--force");
    folder.refuses("in --box 1 -o one.png", "--out-dir");
}

#[test]
fn a_dash_is_a_pipe() {
    let folder = Folder::with("in.tif", &picture(1, Color::Gray, &[4_u8]));
    let run = |options: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_faltung"));
        command.args(
            "filter - --kernel 2 --explain -o -".split(' ').chain(options.split_whitespace()),
        );
        command.stdin(File::open(folder.path("in.tif")).unwrap()).output().unwrap().stdout
    };
    assert_eq!(run("--format pgm"), b"P5\n1 1\n255\n\x08");
    assert_eq!(Source::from_reader(&run("")[..], 1).unwrap().format(), faltung_io::Format::Tiff);
}

#[test]
fn completions_know_the_options() {
    let script = Folder::new().run("completions bash").stdout;
    assert!(String::from_utf8(script).unwrap().contains("--out-dir"));
}

#[test]
fn bands_give_what_the_whole_picture_would() {
    let mut random = fastrand::Rng::with_seed(3);
    let (height, width) = (530, 16_500);
    let noise: Vec<u8> = (0..height * width).map(|_| random.u8(..16)).collect();
    let folder = Folder::new();
    let kernel = || Kernel::dense(3, 2, &[1, 2, 3, 0, 5, 4]).unwrap();
    let plain = || Filter::correlate(kernel());
    for (name, options, filter) in [
        ("in.pgm", "--dilation 9,1 --anchor 0,1", plain().dilation((9, 1)).anchor((0, 1))),
        ("in.jpg", "--border wrap --convolve", Filter::convolve(kernel()).border(Border::Wrap)),
        ("in.jpg", "--mode valid --stride 5,7", plain().mode(Mode::Valid).stride((5, 7))),
        ("in.tif", "--border wrap,nearest", plain().border((Border::Wrap, Border::Nearest))),
        ("in.fits", "--mode full --cval 3", plain().mode(Mode::Full).cval(3.0)),
        (
            "in.npy",
            "--mode full --border reflect101 --stride 2",
            plain().mode(Mode::Full).border(Border::Reflect101).stride(2),
        ),
    ] {
        folder.write(name, &picture(height, Color::Gray, &noise));
        let output = folder
            .run(&format!("filter {name} --kernel 1,2;3,0;5,4 {options} --explain -o out.tif"));
        let report = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() && !report.contains(" 1 bands"), "{options}: {report}");
        let whole = Engine::cpu().apply(&filter, folder.read(name).image().view()).unwrap();
        assert!(
            folder.read("out.tif").image().as_slice::<u8>() == whole.as_slice::<u8>(),
            "{options}"
        );
    }
    let cut = fs::read(folder.path("in.jpg")).unwrap();
    fs::write(folder.path("cut.jpg"), &cut[..cut.len() - 999]).unwrap();
    folder.refuses("cut.jpg --box 3 -o out.tif", "error: cannot read cut.jpg");
}
