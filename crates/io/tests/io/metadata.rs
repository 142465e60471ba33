use faltung_core::DType;
use faltung_io::{Color, Resolution};

use crate::{decode, encode, noise, picture, position, samples};

const THUMBNAIL: &[u8] = b"unblurred face";
const MAKER_PREVIEW: &[u8] = b"\xFF\xD8\xFF\xDBunblurred plate\xFF\xD9";

/// An orientation, a width of 99, a make, a thumbnail and a maker's preview.
pub fn exif(orientation: u16, big_endian: bool) -> Vec<u8> {
    let short = |x: u16| if big_endian { x.to_be_bytes() } else { x.to_le_bytes() }.to_vec();
    let long = |x: u32| if big_endian { x.to_be_bytes() } else { x.to_le_bytes() }.to_vec();
    let entry = |tag, kind, count, value| [short(tag), short(kind), long(count), value].concat();
    [
        if big_endian { b"MM\0*" } else { b"II*\0" }.to_vec(),
        long(8),
        short(3),
        entry(0x100, 4, 1, long(99)),
        entry(0x10F, 2, 4, b"Cam\0".to_vec()),
        entry(0x112, 3, 1, [short(orientation), short(0)].concat()),
        long(50),
        short(2),
        entry(0x201, 4, 1, long(80)),
        entry(0x202, 4, 1, long(THUMBNAIL.len() as u32)),
        long(0),
        THUMBNAIL.to_vec(),
        MAKER_PREVIEW.to_vec(),
    ]
    .concat()
}

#[test]
fn every_orientation_is_applied_once() {
    // Stored as 1 2 3 above 4 5 6.
    let upright = [
        [1, 2, 3, 4, 5, 6],
        [3, 2, 1, 6, 5, 4],
        [6, 5, 4, 3, 2, 1],
        [4, 5, 6, 1, 2, 3],
        [1, 4, 2, 5, 3, 6],
        [4, 1, 5, 2, 6, 3],
        [6, 3, 5, 2, 4, 1],
        [3, 6, 2, 5, 1, 4],
    ];
    for (orientation, expected) in (1..).zip(upright) {
        for big_endian in [false, true] {
            let mut stored = picture((2, 3), Color::Gray, DType::U16, |y, x, _| 3 * y + x + 1);
            stored.metadata.exif = Some(exif(orientation, big_endian));
            let once = decode(&encode(&stored, "png")).unwrap();
            assert_eq!(samples(&once), expected, "orientation {orientation}");
            assert_eq!(once.header().height, if orientation < 5 { 2 } else { 3 });
            assert_eq!(samples(&decode(&encode(&once, "png")).unwrap()), expected);
        }
    }
}

#[test]
fn a_quarter_turn_holds_across_tiles() {
    let mut stored = picture((70, 45), Color::Rgb, DType::U8, |y, x, c| [y, x, 9][c]);
    stored.metadata.exif = Some(exif(6, false));
    let expected = picture((45, 70), Color::Rgb, DType::U8, |y, x, c| [69 - x, y, 9][c]);
    assert_eq!(samples(&decode(&encode(&stored, "png")).unwrap()), samples(&expected));
}

#[test]
fn metadata_survives_but_previews_do_not() {
    let mut written = noise((4, 5), Color::Rgb, DType::U8);
    // More than one JPEG segment holds.
    written.metadata.icc = Some((0..70_000).map(|i| (i % 251) as u8).collect());
    written.metadata.exif = Some(exif(1, false));
    written.metadata.resolution = Some(Resolution { y: 150.0, x: 300.0, is_ratio: false });
    for format in ["jpg", "png"] {
        let file = encode(&written, format);
        assert_eq!(position(&file, b"unblurred"), None);
        let read = decode(&file).unwrap().metadata;
        assert_eq!(read.icc, written.metadata.icc);
        let Resolution { y, x, is_ratio } = read.resolution.unwrap();
        assert_eq!((y.round(), x.round(), is_ratio), (150.0, 300.0, false));
        let exif = read.exif.unwrap();
        assert!(position(&exif, b"Cam\0").is_some());
        assert_eq!(exif[18..22], [5, 0, 0, 0], "the width");
        assert_eq!(exif[46..50], [0; 4], "the link to the thumbnail");
    }
}

#[test]
fn png_gamma_survives() {
    let mut written = noise((1, 1), Color::Gray, DType::U8);
    written.metadata.png_color_chunks = vec![(*b"gAMA", 35_000_u32.to_be_bytes().into())];
    assert_eq!(decode(&encode(&written, "png")).unwrap().metadata, written.metadata);
}
