//! The tables that a file's header declares, in the form in which a scan is encoded with them.

use super::{BASELINE_FRAME, HUFFMAN_TABLES, QUANTIZATION_TABLES, START_OF_SCAN, segments};

/// For each symbol, its code and that code's length.
pub type Codes = [(u32, u32); 256];

pub struct Component {
    /// The steps of quantisation, in zigzag order.
    pub steps: [u8; 64],
    pub dc: Codes,
    pub ac: Codes,
}

/// `header` has 8-bit tables, one in a segment, and a single scan.
pub fn components(header: &[u8]) -> Option<Vec<Component>> {
    let contents = |wanted| segments(header, wanted).map(|range| &header[range]);
    let table = |marker, number| contents(marker).find_map(|table| table.strip_prefix(&[number]));
    let (frame, scan) = (contents(BASELINE_FRAME).next()?, contents(START_OF_SCAN).next()?);
    let selectors = frame[6..].as_chunks().0.iter().zip(scan[1..].as_chunks().0);
    let component = |(&[_, _, steps], &[_, codes]): (&[u8; 3], &[u8; 2])| {
        Some(Component {
            steps: table(QUANTIZATION_TABLES, steps)?.try_into().ok()?,
            dc: canonical_codes(table(HUFFMAN_TABLES, codes >> 4)?),
            ac: canonical_codes(table(HUFFMAN_TABLES, 0x10 | codes & 0xF)?),
        })
    };
    selectors.map(component).collect()
}

/// A table gives how many codes have each length, and then the symbols in the order of their codes.
pub fn canonical_codes(table: &[u8]) -> Codes {
    let (mut codes, mut code, mut symbols) = ([(0, 0); 256], 0, table[16..].iter());
    for (len, &count) in (1..).zip(&table[..16]) {
        for &symbol in symbols.by_ref().take(count.into()) {
            codes[usize::from(symbol)] = (code, len);
            code += 1;
        }
        code <<= 1;
    }
    codes
}
