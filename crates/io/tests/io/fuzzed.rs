//! Files that fuzzing has found, and their kin. None may take much time or memory.

use faltung_core::DType;
use faltung_io::{Color, Error, read_npy_header};

use crate::{decode, encode, noise};

fn npy(header: &str) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat()
}

#[test]
fn an_absurd_npy_header_is_refused() {
    let shaped =
        |shape| npy(&format!("{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}"));
    assert!(decode(&[shaped("(1, 2)"), vec![7, 8]].concat()).is_ok());
    for file in [
        npy(&"[".repeat(60)),
        npy(&format!("{}{}", "[".repeat(60), "]".repeat(60))),
        npy(&"[')', ".repeat(60)),
        npy(&r"['\')', ".repeat(60)),
        shaped("(4294967296, 4294967296)"),
        shaped("(0, 4294967296, 4294967296)"),
        shaped("(0x100000000, 4294967295+1)"),
        b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}".to_vec(),
    ] {
        assert!(matches!(decode(&file), Err(Error::Damaged(_))));
    }
}

#[test]
fn a_npy_header_may_describe_nested_records() {
    let file = npy(
        "{'descr': [('a(', [('b', [('c', [('d', '<f4', (2, 3))])])])], 'fortran_order': False, 'shape': (), }\n",
    );
    assert_eq!(read_npy_header(&file[..]).unwrap().dtype().num_bytes(), Some(24));
}

#[test]
fn an_array_of_countless_dimensions_is_refused() {
    let sides = "1, ".repeat(65);
    let array = npy(&format!("{{'descr': '|u1', 'fortran_order': False, 'shape': ({sides})}}"));
    let cards = ["SIMPLE  = T", "BITPIX  = 8", "NAXIS   = 900000", "END"];
    let fits = format!("{:2880}", cards.map(|card| format!("{card:80}")).concat());
    for file in [[array, vec![0]].concat(), fits.into_bytes()] {
        assert!(decode(&file).unwrap_err().to_string().contains("64 dimensions"));
    }
}

/// A little-endian directory of tags, types, counts and values.
fn directory(fields: &[(u16, u16, u32, u32)], next: u32) -> Vec<u8> {
    let entries = fields.iter().flat_map(|&(tag, kind, count, value)| {
        [u32::from(kind) << 16 | u32::from(tag), count, value]
    });
    let words = entries.chain([next]).flat_map(u32::to_le_bytes);
    (fields.len() as u16).to_le_bytes().into_iter().chain(words).collect()
}

#[test]
fn pages_cannot_each_claim_the_whole_tiff() {
    let mut file = b"II*\0\x08\0\0\0".to_vec();
    while file.len() < 1 << 20 {
        // A width, a height, a strip, and a private tag whose value is most of the file.
        let fields = [(256, 4, 1, 1), (257, 4, 1, 1), (273, 4, 1, 0), (65000, 7, 1_000_000, 0)];
        file.extend(directory(&fields, file.len() as u32 + 54));
    }
    assert!(decode(&file).unwrap_err().to_string().contains("repeat"));
}

#[test]
fn overlapping_thumbnails_are_erased_once() {
    const COUNT: u32 = 1 << 20;
    // Each of a million strips starts at 0x101 and is longer than the block.
    let strips = directory(&[(0x111, 3, COUNT, 44), (0x117, 4, COUNT, 44)], 0);
    let exif = [b"II*\0\x08\0\0\0", &directory(&[], 14)[..], &strips, &vec![1; 4 * COUNT as usize]];
    let mut picture = noise((2, 2), Color::Gray, DType::U8);
    picture.metadata.exif = Some(exif.concat());
    let kept = decode(&encode(&picture, "png")).unwrap().metadata.exif.unwrap();
    assert!(kept[0x100] == 1 && kept[0x101..].iter().all(|&byte| byte == 0));
}
