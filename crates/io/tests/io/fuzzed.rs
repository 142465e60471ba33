//! Files that fuzzing has found, and their kin. Each must be refused quickly.

use faltung_io::{Error, read_npy_header};

use crate::decode;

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
    let file =
        npy("{'descr': [('a(', [('b', '<f4', (2, 3))])], 'fortran_order': False, 'shape': (), }\n");
    assert_eq!(read_npy_header(&file[..]).unwrap().dtype().num_bytes(), Some(24));
}
