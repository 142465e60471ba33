use faltung_core::Kernel;
use faltung_io::{Result, parse_kernel, read_kernel};

fn saved(content: impl AsRef<[u8]>) -> Result<Kernel> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    read_kernel(file.path())
}

#[test]
fn every_spelling_gives_the_same_kernel() {
    let expected = Kernel::dense(2, 3, &[0.25, -2.0, 0.001, 4.0, 0.0, 6.0]).unwrap();
    for text in [
        "0.25 -2 0.001; 4 0 6",
        "1/4,-2,1e-3;4,0,6;",
        "  1 / 4   −2\t1E-03 \n\n +4. 0 6.0",
        "\u{feff}# a title, with; marks\r\n.25, -2, .001 // top\r\n4, 0, 6,\r\n,,\r\n",
        "0.25\t-2\t0.001\r4\t0\t6\r",
        "sep=;\n0,25;-2;0,001\n4;0;6\n;;\n",
        "0,25\t-2\t0,001\n4\t0\t6",
        "\"0,25\",\"-2\",\"0,001\"\n\"4\",\"0\",\"6\"",
        "% MATLAB\n[0.25 -2 0.001;\n 4 0 6]",
        "[[0.25, -2, 0.001], [4, 0, 6]]",
        "[[ 0.25 -2.  0.001]\n [ 4.  0.  6. ]]",
    ] {
        assert_eq!(parse_kernel(text).unwrap(), expected, "{text:?}");
        assert_eq!(saved(text).unwrap(), expected, "{text:?}");
    }
    let utf16 = "\u{feff}0.25\t-2\t0.001\r\n4\t0\t6".encode_utf16().flat_map(u16::to_le_bytes);
    assert_eq!(saved(utf16.collect::<Vec<u8>>()).unwrap(), expected);
}

#[test]
fn typed_semicolons_end_rows() {
    assert_eq!(parse_kernel("1;2;1").unwrap(), Kernel::dense(3, 1, &[1, 2, 1]).unwrap());
    assert_eq!(parse_kernel("1,0;0,-1").unwrap(), Kernel::dense(2, 2, &[1, 0, 0, -1]).unwrap());
}

#[test]
fn a_bad_table_gets_its_line_and_cause() {
    for (text, line, cause) in [
        ("1 2 3\r\n\r\n# note\r\n4 5", 4, "ragged"),
        ("1,2,3\n4,,6", 2, "empty cell"),
        ("1\t\t1\n2\t\t2", 1, "empty cell"),
        (",0,1\n0,2,2", 1, "empty cell"),
        ("left,right\n1,2", 1, "\"left\" is not a number"),
        ("1 2\n3 5%", 2, "not a number"),
        ("1 2\n3 1/0", 2, "not finite"),
        ("1,2\n#DIV/0!,4", 2, "not a number"),
        ("nan", 1, "not finite"),
        ("2 * [1 2]", 1, "not a number"),
        ("0,25 0,5 0,25", 1, "ambiguous"),
        ("0,25\n0,5\n0,25", 1, "ambiguous"),
        ("0,05,0,9,0,05", 1, "ambiguous"),
        ("1;2;1", 1, "ambiguous"),
        ("1;2\n1,250;3", 2, "ambiguous"),
        ("0,5;2\n1.250;3", 2, "ambiguous"),
    ] {
        let message = saved(text).expect_err(text).to_string();
        assert!(message.starts_with(&format!("line {line}: ")), "{text:?}: {message}");
        assert!(message.contains(cause), "{text:?}: {message}");
    }
    assert!(saved(b"PK\x03\x04\0").unwrap_err().to_string().contains("a text table"));
    assert!(saved("# nothing\n").unwrap_err().to_string().contains("empty"));
}
