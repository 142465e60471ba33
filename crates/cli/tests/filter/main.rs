//! The command, run as a user runs it, on files that the tests make.

mod files;
mod gpu;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use faltung::{DType, Element, Image, Shape, with_element};
use faltung_io::{Color, DEFAULT_MAX_PIXELS, Metadata, Picture, Source, Target};

const ROCKET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../rocket.jpg");

/// A scratch folder in which commands run.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(name: &str, picture: &Picture) -> Self {
        let folder = Self::new();
        folder.write(name, picture);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, picture: &Picture) {
        Target::new(&self.path(name)).unwrap().write(picture).unwrap();
    }

    fn read(&self, name: &str) -> Picture {
        Source::open(&self.path(name), DEFAULT_MAX_PIXELS).unwrap().decode().unwrap()
    }

    fn run(&self, arguments: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_faltung"));
        command.current_dir(&self.0).args(arguments.split(' ')).output().unwrap()
    }

    /// Returns the file that is named last.
    fn filter(&self, arguments: &str) -> Picture {
        let output = self.run(&format!("filter {arguments}"));
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        self.read(arguments.rsplit(' ').next().unwrap())
    }

    /// Checks that the command names the cause and changes no file.
    fn refuses(&self, arguments: &str, cause: &str) {
        let contents = || {
            let paths = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path());
            let mut files: Vec<_> = paths.map(|path| (fs::read(&path).ok(), path)).collect();
            files.sort();
            files
        };
        let before = contents();
        let output = self.run(&format!("filter {arguments}"));
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(1 | 2)), "{arguments}: {message}");
        assert!(message.contains(cause), "{arguments}: {message}");
        assert!(contents() == before, "{arguments} changed a file");
    }
}

fn picture<T: Element>(height: usize, color: Color, samples: &[T]) -> Picture {
    let channels = color.channels();
    let shape = Shape::new(height, samples.len() / height / channels).channels(channels);
    Picture::new(Image::new(samples.to_vec(), shape).unwrap(), color, Metadata::default()).unwrap()
}

fn samples(picture: &Picture) -> Vec<u16> {
    with_element!(picture.header().dtype, T => {
        picture.image().as_slice::<T>().unwrap().iter().map(|x| x.to_f64() as u16).collect()
    })
}

#[test]
fn the_photograph_under_a_box_anchored_at_its_corner() {
    let folder = Folder::new();
    fs::copy(ROCKET, folder.path("rocket.jpg")).unwrap();
    let result =
        folder.filter("rocket.jpg --box 300 --border constant --anchor 299,299 -o out.ppm");
    let input = folder.read("rocket.jpg");
    assert_eq!(result.header(), input.header());
    let (width, input, result) = (input.header().width, samples(&input), samples(&result));
    for (y, x, channel) in [(0, 0, 0), (150, 400, 1), (299, 299, 2), (300, 20, 0), (426, 639, 2)] {
        let window = |end: usize| end.saturating_sub(299)..=end;
        let at = |y, x| (y * width + x) * 3 + channel;
        let sum: f64 = window(y)
            .flat_map(|y| window(x).map(move |x| at(y, x)))
            .map(|i| f64::from(input[i]))
            .sum();
        assert!((f64::from(result[at(y, x)]) - sum / 90_000.0).abs() <= 0.51);
    }
}

#[test]
fn each_option_reaches_the_filter() {
    let folder = Folder::with("in.pgm", &picture(2, Color::Gray, &[1_u8, 2, 3, 4, 10, 20, 30, 40]));
    fs::write(folder.path("k.csv"), "\u{feff}1,2\r\n").unwrap();
    let cases: [(&str, &[u16]); 12] = [
        ("--kernel k.csv", &[3, 5, 8, 11, 30, 50, 80, 110]),
        ("--kernel 1,2 --convolve", &[4, 7, 10, 12, 40, 70, 100, 120]),
        ("--kernel 1,2 --anchor 0,0 --border nearest,wrap", &[5, 8, 11, 6, 50, 80, 110, 60]),
        ("--kernel -1;1 --mode valid", &[9, 18, 27, 36]),
        ("--kernel 1;1 --mode full", &[1, 2, 3, 4, 11, 22, 33, 44, 10, 20, 30, 40]),
        ("--kernel 1 --mode 0,1,1,0 --cval 7 --stride 2,1", &[7, 1, 2, 3, 4, 7, 7, 7, 7, 7]),
        ("--kernel 1 --mode ((0,0),(0,1)) --stride 2", &[1, 3, 0]),
        ("--kernel 1,1 --dilation 2 --mode valid --normalize", &[2, 3, 20, 30]),
        ("--kernel 1;1 --border constant --cval -2 --stride 2,1", &[0, 0, 1, 2]),
        ("--box 1x3 --mode valid --method direct --threads 1 --device cpu", &[2, 3, 20, 30]),
        ("--gaussian 0,0.5 --stride 1,4", &[1, 11]),
        ("--box 1x2 --stride 2,1 --mode valid --dtype u16", &[386, 642, 900]),
    ];
    for (options, expected) in cases {
        let result = folder.filter(&format!("in.pgm {options} -o out.pgm"));
        assert_eq!(samples(&result), expected, "{options}");
    }
}

#[test]
fn hidden_colours_do_not_bleed() {
    let row = [[255_u8; 4], [255; 4], [0, 255, 0, 0], [0, 255, 0, 0]].concat();
    let folder = Folder::with("in.png", &picture(3, Color::Rgba, &row.repeat(3)));
    let expected = [[255; 4], [255, 255, 255, 170], [255, 255, 255, 85], [0; 4]].concat();
    assert_eq!(samples(&folder.filter("in.png --box 3 -o out.png")), expected.repeat(3));
}

#[test]
fn faint_colours_keep_their_precision() {
    let pixels: Vec<u16> = (1..200).flat_map(|i| [51_234, 7, 65_535, i % 3 + 1]).collect();
    let folder = Folder::with("in.png", &picture(1, Color::Rgba, &pixels));
    for filter in ["--gaussian 3", "--box 9", "--kernel -1,9,-1 --normalize"] {
        let result = samples(&folder.filter(&format!("in.png {filter} -o out.png")));
        assert!(result.chunks(4).all(|pixel| pixel[..3] == [51_234, 7, 65_535]), "{filter}");
    }
}

#[test]
fn even_opacity_changes_no_colour_and_stays_even() {
    let mut random = fastrand::Rng::with_seed(1);
    let rgb: Vec<u8> = (0..9 * 8 * 3).map(|_| random.u8(..)).collect();
    let folder = Folder::with("rgb.png", &picture(9, Color::Rgb, &rgb));
    for filter in [
        "--kernel -1,0,1;-2,0,2;-1,0,1",
        "--kernel 0,-1,0;-1,5,-1;0,-1,0 --border constant --cval 90",
        "--kernel 0.25,0.25 --mode 3,0,2,4",
        "--gaussian 1 --border wrap,constant --cval 200 --stride 2",
    ] {
        let expected = samples(&folder.filter(&format!("rgb.png {filter} -o out.png")));
        for (alpha, tolerance) in [(255, 0), (3, 1)] {
            let rgba: Vec<u8> = rgb.chunks(3).flat_map(|p| [p[0], p[1], p[2], alpha]).collect();
            folder.write("rgba.png", &picture(9, Color::Rgba, &rgba));
            let result = samples(&folder.filter(&format!("rgba.png {filter} -o out.png")));
            for (found, expected) in result.chunks(4).zip(expected.chunks(3)) {
                assert_eq!(found[3], u16::from(alpha), "{filter}");
                let close = found.iter().zip(expected).all(|(a, &b)| a.abs_diff(b) <= tolerance);
                assert!(close, "{filter}: {found:?}, not {expected:?}");
            }
        }
    }
}

#[test]
fn a_cut_out_gets_no_frame() {
    let folder = Folder::with("in.png", &picture(1, Color::GrayAlpha, &[9_u8, 0, 200, 255, 9, 0]));
    let result = folder.filter("in.png --box 1x3 --mode full -o out.png");
    assert_eq!(samples(&result), [0, 0, 200, 85, 200, 85, 200, 85, 0, 0]);
}

#[test]
fn sixteen_bits_are_kept_until_an_option_says_otherwise() {
    let folder = Folder::with("in.png", &picture(4, Color::Gray, &[1000_u16; 16]));
    let result = folder.filter("in.png --gaussian 2 -o out.png");
    assert_eq!((result.header().dtype, samples(&result)), (DType::U16, vec![1000; 16]));
    folder.refuses("in.png --gaussian 2 -o out.jpg", "--dtype u8");
    assert_eq!(samples(&folder.filter("in.png --gaussian 2 --dtype u8 -o out.jpg")), [4; 16]);
}

#[test]
fn transparency_is_not_dropped_unasked() {
    let folder = Folder::with("in.png", &picture(1, Color::GrayAlpha, &[0_u8, 51]));
    folder.refuses("in.png --box 1 -o out.jpg", "--background");
    assert_eq!(samples(&folder.filter("in.png --box 1 --background white -o out.pgm")), [204]);
    assert_eq!(
        samples(&folder.filter("in.png --box 1 --background FF000a -o out.png")),
        [204, 0, 8]
    );
    folder.write("opaque.png", &picture(1, Color::GrayAlpha, &[7_u8, 255]));
    assert_eq!(samples(&folder.filter("opaque.png --box 1 -o out.ppm")), [7; 3]);
}

#[test]
fn a_turned_photograph_comes_out_upright_with_its_profile() {
    let left_half_white = [[255_u8; 12], [0; 12]].concat().repeat(16);
    let mut stored = picture(16, Color::Gray, &left_half_white);
    stored.metadata.icc = Some(b"a profile".into());
    stored.metadata.exif =
        Some(b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0".into());
    let folder = Folder::with("IMG.JPG", &stored);
    // Reading would turn it again if the tag had survived.
    let result = folder.filter("IMG.JPG --box 1x15 -o out.jpg");
    assert_eq!((result.header().height, result.header().width), (24, 16));
    let upright = samples(&result);
    assert!(
        upright[..12 * 16].iter().all(|&x| x > 240) && upright[12 * 16..].iter().all(|&x| x < 15)
    );
    assert_eq!(result.metadata.icc, stored.metadata.icc);
    assert!(result.metadata.exif.is_some());
}

#[test]
fn cmyk_stays_cmyk_where_the_format_allows() {
    let folder = Folder::with("in.jpg", &picture(8, Color::Cmyk, &[255_u8, 0, 0, 0].repeat(64)));
    assert_eq!(samples(&folder.filter("in.jpg --box 3 -o out.jpg")), [255, 0, 0, 0].repeat(64));
    assert_eq!(samples(&folder.filter("in.jpg --box 3 -o out.png")), [0, 255, 255].repeat(64));
}

#[test]
fn inputs_are_overwritten_only_by_force() {
    let folder = Folder::with("in.png", &picture(1, Color::Gray, &[3_u8]));
    folder.refuses("in.png --kernel 2 -o ./in.png", "--force");
    fs::hard_link(folder.path("in.png"), folder.path("hard.png")).unwrap();
    folder.refuses("in.png --kernel 2 -o hard.png", "--force");
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("in.png", folder.path("soft.png")).unwrap();
        folder.refuses("in.png --kernel 2 -o soft.png", "--force");
        folder.refuses("soft.png --kernel 2 -o in.png", "--force");
    }
    fs::write(folder.path("kernel.pgm"), "2").unwrap();
    folder.refuses("in.png --kernel kernel.pgm -o kernel.pgm", "the kernel file");
    assert_eq!(samples(&folder.filter("in.png --kernel 2 --force -o in.png")), [6]);
}

#[test]
fn bad_input_names_the_cause_and_changes_nothing() {
    let folder = Folder::with("in.png", &picture(2, Color::Rgb, &[9_u8; 12]));
    fs::write(folder.path("out.png"), "an older result").unwrap();
    fs::write(folder.path("cut.jpg"), &fs::read(ROCKET).unwrap()[..50_000]).unwrap();
    fs::write(folder.path("huge.ppm"), "P6 100000 100000 255\n").unwrap();
    fs::write(folder.path("ragged.txt"), "1 2\n\n3\n").unwrap();
    for (arguments, cause) in [
        ("missing.png --box 3", "missing.png"),
        ("ragged.txt --box 3", "not a JPEG, PNG"),
        ("cut.jpg --box 3", "truncated"),
        ("huge.ppm --box 3", "--max-pixels"),
        ("in.png --box 3 --max-pixels 3", "limit of 3"),
        ("in.png --box 3 --mode 0,999999,0,999999", "--max-pixels"),
        ("in.png", "--box"),
        ("in.png --box 3 --gaussian 1", "cannot be used with"),
        ("in.png --box 0", "empty"),
        ("in.png --gaussian -1", "negative"),
        ("in.png --kernel ragged.txt", "ragged.txt: line 3"),
        ("in.png --kernel missing.txt", "no file"),
        ("in.png --kernel 1,-1 --normalize", "sums to zero"),
        ("in.png --box 3 --stride 0", "stride"),
        ("in.png --box 3 --mode valid", "2x2"),
        ("in.png --box 3 --anchor 3,0", "anchor"),
        ("in.png --box 3 --border reflect", "reflect101"),
        ("in.png --box 3 --cval 5", "--border constant"),
        ("in.png --kernel 1,2;3,4 --method box", "box"),
        ("in.png --box 3 --device cuda:99", "GPU"),
        // These come before the input is even opened.
        ("missing.png --box 3 --dtype f32", "--dtype u16"),
        ("missing.png --box 3 --quality 50", "JPEG only"),
    ] {
        folder.refuses(&format!("{arguments} -o out.png"), cause);
    }
    folder.refuses("cut.jpg --box 3 -o out.gif", ".png");
    folder.refuses("cut.jpg --box 3 -o nowhere/out.png", "nowhere");
    folder.refuses("cut.jpg --box 3 -o out.pgm", ".ppm");
}

#[test]
fn it_says_what_it_has_and_what_it_chose() {
    let folder = Folder::with("in.png", &picture(64, Color::Gray, &[1_u8; 64 * 64]));
    fs::rename(folder.path("in.png"), folder.path("misnamed.jpg")).unwrap();
    let printed = |arguments| String::from_utf8(folder.run(arguments).stdout).unwrap();
    assert!(printed("devices").lines().any(|line| line.starts_with("cpu")));
    assert!(printed("filter --help").contains("Examples:"));
    assert!(printed("filter misnamed.jpg --box 31 --explain -o out.png").contains("box"));
    assert_eq!(printed("filter misnamed.jpg --box 31 -o out.png"), "");
}

#[test]
fn a_border_of_nans_is_left_out() {
    let options = "--box 1x3 --border constant --cval nan";
    let plain = picture::<u8>(1, Color::Gray, &[30, 60, 120]);
    let translucent = picture::<u8>(1, Color::GrayAlpha, &[30, 100, 60, 100, 120, 100]);
    for (input, expected) in
        [(plain, &[45, 70, 90][..]), (translucent, &[45, 100, 70, 100, 90, 100])]
    {
        let folder = Folder::with("in.png", &input);
        let result = folder.filter(&format!("in.png {options} --nan interpolate -o out.png"));
        assert_eq!(samples(&result), expected);
        folder.refuses(&format!("in.png {options} -o out.png"), "--nan interpolate");
    }
}

#[test]
fn the_named_filters_have_their_weights() {
    let mut dot = [100_u8; 25];
    dot[12] = 110;
    let folder = Folder::with("in.pgm", &picture(5, Color::Gray, &dot));
    let cases: [(&str, [u16; 9]); 7] = [
        ("--disk 1", [100, 102, 100, 102, 102, 102, 100, 102, 100]),
        (
            "--unsharp 0,0.3 --amount 100 --mode 0,0,0,0 --stride 2,1",
            [100, 100, 100, 96, 118, 96, 100, 100, 100],
        ),
        ("--sobel --dtype u8", [14, 20, 14, 20, 0, 20, 14, 20, 14]),
        ("--sobel=x --dtype u8 --offset 128", [138, 128, 118, 148, 128, 108, 138, 128, 118]),
        ("--sobel=y --dtype u8 --scale 1/2", [5, 10, 5, 0, 0, 0, 0, 0, 0]),
        ("--laplace --dtype u8 --offset 50", [50, 60, 50, 60, 10, 60, 50, 60, 50]),
        ("--log 0.3 --dtype u8 --offset 50", [50, 55, 50, 55, 31, 55, 50, 55, 50]),
    ];
    for (options, expected) in cases {
        let mode = if options.contains("--mode") { "" } else { " --mode valid" };
        let result = folder.filter(&format!("in.pgm {options}{mode} -o out.pgm"));
        assert_eq!(samples(&result), expected, "{options}");
    }
    folder.refuses("in.pgm --laplace -o out.png", "--dtype u8");
}

#[test]
fn linear_light_mixes_black_and_white_to_a_lighter_grey() {
    let checkerboard: Vec<u8> = (0..41 * 41).map(|i| if i % 2 == 0 { 255 } else { 0 }).collect();
    let translucent: Vec<u8> = checkerboard.iter().flat_map(|&grey| [grey, 99]).collect();
    for (color, input) in [(Color::Gray, checkerboard), (Color::GrayAlpha, translucent)] {
        let folder = Folder::with("in.png", &picture(41, color, &input));
        let result =
            samples(&folder.filter("in.png --gaussian 3 --linear --mode valid -o out.png"));
        assert!(result.iter().step_by(color.channels()).all(|grey| (187..=188).contains(grey)));
    }
    let levels: Vec<u16> = (0..=u16::MAX).collect();
    let folder = Folder::with("in.png", &picture(256, Color::Gray, &levels));
    assert_eq!(samples(&folder.filter("in.png --box 1 --linear -o out.png")), levels);
}
