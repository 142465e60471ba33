//! Files as other programs write them, built byte by byte.

use std::io::Cursor;

use faltung_core::{DType, Element, with_element};
use faltung_io::{
    Color, DEFAULT_MAX_PIXELS, Page, Picture, Resolution, Source, Target, bytes, read_kernel,
};

use crate::{decode, encode, noise, position, samples};

fn values(picture: &Picture) -> Vec<f64> {
    with_element!(picture.header().dtype, T => {
        picture.image().as_slice::<T>().unwrap().iter().map(|x| x.to_f64()).collect()
    })
}

fn open(file: &[u8]) -> Source {
    Source::from_reader(file, DEFAULT_MAX_PIXELS).unwrap()
}

/// Reads all pages and writes them again.
fn rewrite(file: &[u8], extension: &str, compress: bool) -> Vec<u8> {
    let (mut source, folder) = (open(file), tempfile::tempdir().unwrap());
    let (pages, path) =
        (source.pages().to_vec(), folder.path().join("a").with_extension(extension));
    let page = |page| bytes(source.decode_page(page).unwrap().image()).unwrap().to_vec();
    let content: Vec<u8> = (0..pages.len()).flat_map(page).collect();
    Target::new(&path).unwrap().compress(compress).write_pages(pages, &content).unwrap();
    std::fs::read(path).unwrap()
}

/// A big-endian file whose data starts at offset 8, and whose fields hold 16-bit numbers.
fn tiff(data: &[u8], fields: &[(u16, &[u16])]) -> Vec<u8> {
    let (mut body, mut table) = (data.to_vec(), (fields.len() as u16).to_be_bytes().to_vec());
    for (tag, numbers) in fields {
        let mut value: Vec<u8> = numbers.iter().flat_map(|number| number.to_be_bytes()).collect();
        if value.len() > 4 {
            let offset = 8 + body.len() as u32;
            body.extend(std::mem::replace(&mut value, offset.to_be_bytes().into()));
        }
        value.resize(4, 0);
        table.extend(
            [*tag, 3, 0, numbers.len() as u16].into_iter().flat_map(u16::to_be_bytes).chain(value),
        );
    }
    [b"MM\0*", &(8 + body.len() as u32).to_be_bytes()[..], &body, &table, &[0; 4]].concat()
}

/// One row of three pixels.
fn strip(data: &[u8], fields: &[(u16, &[u16])]) -> Vec<u8> {
    let len = [data.len() as u16];
    tiff(data, &[&[(256, &[3][..]), (257, &[1]), (273, &[8]), (279, &len)], fields].concat())
}

#[test]
fn a_tiff_is_read_as_its_tags_say() {
    let read =
        |data: &[u8], fields: &[(u16, &[u16])]| samples(&decode(&strip(data, fields)).unwrap());
    assert_eq!(read(&[0b1010_0000], &[(262, &[0])]), [0, 255, 0]);
    assert_eq!(read(&[0x0F, 0x50], &[(258, &[4]), (262, &[1])]), [0, 255, 85]);
    assert_eq!(
        read(&[1, 2, 0, 3, 4, 0], &[(258, &[16]), (262, &[1]), (274, &[2])]),
        [1024, 3, 258]
    );
    let palette = [0x100, 0x200, 0x300, 0x400, 0x500, 0x600];
    // PackBits: a literal run of one byte.
    let packed = read(&[0, 0b0110_0000], &[(259, &[32773]), (262, &[3]), (320, &palette)]);
    assert_eq!(packed, [1, 3, 5, 2, 4, 6, 2, 4, 6]);
    let premultiplied =
        read(&[20, 51, 0, 0, 9, 255], &[(258, &[8, 8]), (262, &[1]), (277, &[2]), (338, &[1])]);
    assert_eq!(premultiplied, [100, 51, 0, 0, 9, 255]);
}

#[test]
fn planar_tiles_are_joined_and_cropped() {
    let level = |plane: u16, y: u16, x: u16| plane * 100 + y * 3 + x;
    let tile = |tile: u16| {
        (0..256)
            .map(move |i| level(tile / 4, tile / 2 % 2 * 16 + i / 16, tile % 2 * 16 + i % 16) as u8)
    };
    let data: Vec<u8> = (0..8).flat_map(tile).collect();
    let offsets: Vec<u16> = (0..8).map(|tile| 8 + 256 * tile).collect();
    let file = tiff(
        &data,
        &[
            (256, &[19]),
            (257, &[17]),
            (258, &[8, 8]),
            (262, &[1]),
            (277, &[2]),
            (284, &[2]),
            (322, &[16]),
            (323, &[16]),
            (324, &offsets),
            (325, &[256; 8]),
        ],
    );
    let expected: Vec<u16> = (0..17 * 19 * 2).map(|i| level(i % 2, i / 38, i / 2 % 19)).collect();
    assert_eq!(samples(&decode(&file).unwrap()), expected);
}

#[test]
fn an_lzw_tile_is_cropped_whatever_its_last_codes_are() {
    for width in 1..16 {
        let level = |i: u16| if i % 16 < width { i * 7 % 101 } else { 0 };
        let tile: Vec<u8> = (0..256).map(|i| if i < 96 { level(i) as u8 } else { 0 }).collect();
        let data = weezl::encode::Encoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8)
            .encode(&tile)
            .unwrap();
        let file = tiff(
            &data,
            &[
                (256, &[width]),
                (257, &[16]),
                (258, &[8]),
                (259, &[5]),
                (262, &[1]),
                (322, &[16]),
                (323, &[16]),
                (324, &[8]),
                (325, &[data.len() as u16]),
            ],
        );
        let expected = tile.chunks(16).flat_map(|row| &row[..width.into()]).map(|&x| u16::from(x));
        assert!(samples(&decode(&file).unwrap()).into_iter().eq(expected));
    }
}

#[test]
fn a_compressed_tiff_keeps_its_pixels_and_metadata() {
    for dtype in DType::ALL {
        let mut written = noise((100, 7), Color::Rgb, dtype);
        written.metadata.icc = Some(b"a profile".into());
        written.metadata.resolution = Some(Resolution { y: 300.0, x: 72.5, is_ratio: false });
        let maker = b"MM\0*\0\0\0\x08\0\x01\x01\x0F\0\x02\0\0\0\x04Leo\0\0\0\0\0";
        written.metadata.exif = Some(maker.into());
        let read = decode(&rewrite(&encode(&written, "tif"), "tif", true)).unwrap();
        assert_eq!(values(&read), values(&written));
        assert_eq!(read.metadata.icc, written.metadata.icc);
        assert_eq!(read.metadata.resolution, written.metadata.resolution);
        assert!(position(&read.metadata.exif.unwrap(), b"Leo\0").is_some());
    }
}

#[test]
fn a_bigtiff_is_read() {
    let mut file = Cursor::new(Vec::new());
    let mut encoder = tiff::encoder::TiffEncoder::new_big(&mut file).unwrap();
    encoder.write_image::<tiff::encoder::colortype::Gray32>(2, 1, &[7, u32::MAX]).unwrap();
    let copy = rewrite(file.get_ref(), "tif", false);
    assert_eq!(values(&decode(&copy).unwrap()), [7.0, u32::MAX.into()]);
    assert!(position(&copy, &[7_u32, u32::MAX].map(u32::to_ne_bytes).concat()).is_some());
}

#[test]
fn webp_is_lossless() {
    for color in [Color::Rgb, Color::Rgba] {
        let mut written = noise((50, 9), color, DType::U8);
        written.metadata.icc = Some(b"a profile".into());
        let read = decode(&encode(&written, "webp")).unwrap();
        assert_eq!((samples(&read), read.metadata.icc), (samples(&written), written.metadata.icc));
    }
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let text =
        format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\0", &(text.len() as u16).to_le_bytes()[..], text.as_bytes(), data].concat()
}

#[test]
fn an_array_is_read_in_either_order_of_bytes_and_of_indices() {
    let data: Vec<u8> = (0..12_i64).flat_map(i64::to_be_bytes).collect();
    let file = npy(">i8", "True", "2, 3, 2", &data);
    assert_eq!(
        values(&decode(&file).unwrap()),
        [0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11].map(f64::from)
    );
    assert!(
        position(&rewrite(&file, "npy", false), b"i8', 'fortran_order': False, 'shape': (2, 3, 2)")
            .is_some()
    );
    assert_eq!(values(&decode(&npy("<f2", "False", "1, 1", &[0, 0x3E])).unwrap()), [1.5]);
    for (file, cause) in [
        (npy("<c8", "False", "1, 1", &[0; 8]), "real numbers"),
        (npy("|u1", "False", "3,", &[0; 3]), "two dimensions"),
        (npy("|u1", "False", "0, 3", &[]), "empty"),
        (npy("<f8", "False", "99999, 99999", &[]), "truncated"),
    ] {
        assert!(decode(&file).unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn a_stack_keeps_its_pages_in_every_format_that_has_them() {
    let data: Vec<u8> = (0..60).collect();
    let file = npy("|u1", "False", "2, 3, 2, 5", &data);
    for (extension, shape) in
        [("npy", &[2, 3, 2, 5][..]), ("fits", &[2, 3, 2, 5]), ("tif", &[6, 2, 5])]
    {
        let copy = rewrite(&file, extension, false);
        assert_eq!(Page::array_shape(open(&copy).pages()).unwrap(), shape);
        assert!(rewrite(&copy, "npy", false).ends_with(&data));
    }
}

/// `cards` are separated by commas.
fn fits_unit(cards: &str, data: &[u8]) -> Vec<u8> {
    let card = |card: &str| match card.split_once('=') {
        Some((name, value)) => format!("{name:8}= {value:70}"),
        None => format!("{card:80}"),
    };
    let mut unit: Vec<u8> =
        cards.split(',').chain(["END"]).flat_map(|text| card(text).into_bytes()).collect();
    unit.resize(2880, b' ');
    unit.extend(data);
    unit.resize(unit.len().next_multiple_of(2880), 0);
    unit
}

#[test]
fn fits_gives_physical_values() {
    let read = |cards| {
        let cards = format!("SIMPLE=T,BITPIX=16,NAXIS=2,NAXIS1=2,NAXIS2=1,{cards}");
        let picture =
            decode(&rewrite(&fits_unit(&cards, &[0xFF, 0xFF, 0, 4]), "fits", false)).unwrap();
        format!("{} {:?}", picture.header().dtype, values(&picture))
    };
    assert_eq!(read("BSCALE=1.0"), "i16 [-1.0, 4.0]");
    assert_eq!(read("BZERO=32768 / unsigned"), "u16 [32767.0, 32772.0]");
    assert_eq!(read("BSCALE=2.5D-1,BZERO=10,BLANK=-1"), "f32 [NaN, 11.0]");
}

#[test]
fn fits_keeps_its_cards_and_its_other_units() {
    let primary = fits_unit("SIMPLE=T,BITPIX=8,NAXIS=0,TELESCOP='HST'", &[]);
    let image = "XTENSION='IMAGE   ',BITPIX=8,NAXIS=2,NAXIS1=2,NAXIS2=1,OBJECT='M31',HISTORY stacked,CHECKSUM='x'";
    let table = fits_unit(
        "XTENSION='BINTABLE',BITPIX=8,NAXIS=2,NAXIS1=3,NAXIS2=1,PCOUNT=0,GCOUNT=1",
        b"abc",
    );
    let file =
        [&primary[..], &fits_unit(image, &[1, 2]), &fits_unit(image, &[3, 4]), &table].concat();
    let copy = rewrite(&file, "fits", false);
    assert!(copy.len() == file.len() && copy.starts_with(&primary) && copy.ends_with(&table));
    assert_eq!(samples(&open(&copy).decode_page(1).unwrap()), [3, 4]);
    let has = |text: &str| position(&copy, text.as_bytes()).is_some();
    assert!(has("OBJECT  = 'M31'") && has("HISTORY stacked") && !has("CHECKSUM"));
    assert!(decode(&file[..2 * 2880 + 1]).unwrap_err().to_string().contains("truncated"));
}

#[test]
fn a_kernel_comes_from_a_grey_picture_or_an_array() {
    let folder = tempfile::tempdir().unwrap();
    let read = |file: Vec<u8>| {
        std::fs::write(folder.path().join("kernel"), file).unwrap();
        read_kernel(&folder.path().join("kernel"))
    };
    let grey = noise((2, 3), Color::Gray, DType::U8);
    for extension in ["png", "webp", "tif", "fits", "npy"] {
        let kernel = read(encode(&grey, extension)).unwrap();
        assert_eq!((kernel.rows(), kernel.weights().collect()), (2, values(&grey)));
    }
    let refusal = read(encode(&noise((2, 3), Color::Rgb, DType::U8), "png")).unwrap_err();
    assert!(refusal.to_string().contains("grey"));
}
