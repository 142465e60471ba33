use std::io::Read;

use super::BLOCK;
use crate::{Error, Result};

pub(super) type Card = [u8; 80];

/// Far more than the longest history of processing.
const MOST_CARDS: usize = 1 << 20;

/// These describe how the data is stored, or sum it up, and so are false once it has changed.
const STRUCTURAL: [&str; 14] = [
    "SIMPLE", "XTENSION", "BITPIX", "EXTEND", "PCOUNT", "GCOUNT", "BSCALE", "BZERO", "BLANK",
    "CHECKSUM", "DATASUM", "DATAMIN", "DATAMAX", "END",
];

/// The header of a FITS image, and the units around it that are not images.
#[derive(Debug, Default, PartialEq)]
pub struct FitsHeader {
    pub(super) cards: Vec<Card>,
    pub(super) before: Vec<u8>,
    pub(super) after: Vec<u8>,
}

fn keyword(card: &Card) -> &[u8] {
    card[..8].trim_ascii_end()
}

impl FitsHeader {
    /// Reads up to the end of the header's last block.
    pub(super) fn read(mut reader: impl Read) -> Result<Self> {
        let mut cards = Vec::new();
        while cards.len() < MOST_CARDS {
            let mut block = [0; BLOCK];
            reader.read_exact(&mut block)?;
            for card in block.as_chunks().0 {
                if keyword(card) == b"END" {
                    return Ok(Self { cards, ..Self::default() });
                }
                cards.push(*card);
            }
        }
        Err(Error::damaged("a header has no end"))
    }

    /// A keyword's value, without quotes or comment.
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        let card =
            self.cards.iter().find(|card| keyword(card) == name.as_bytes() && card[8] == b'=')?;
        let value = card[9..].split(|&byte| byte == b'/').next()?;
        Some(str::from_utf8(value).ok()?.trim_matches([' ', '\'']))
    }

    pub(super) fn number(&self, name: &str) -> Result<Option<f64>> {
        let parse = |text: &str| {
            // Fortran writes the exponent of a double with a D.
            let number = text.replace(['D', 'd'], "E").parse().ok().filter(|n: &f64| n.is_finite());
            number.ok_or_else(|| Error::damaged(format!("{name} is {text:?}")))
        };
        self.text(name).filter(|text| !text.is_empty()).map(parse).transpose()
    }

    pub(super) fn count(&self, name: &str, default: Option<usize>) -> Result<usize> {
        let count = self.text(name).map_or(default, |text| text.parse().ok());
        count.ok_or_else(|| Error::damaged(format!("{name} is missing or no count")))
    }

    /// The cards that stay true when the pixels change.
    pub(super) fn descriptive(&self) -> impl Iterator<Item = &Card> {
        self.cards.iter().filter(|card| {
            let name = keyword(card);
            !name.starts_with(b"NAXIS") && !STRUCTURAL.iter().any(|known| known.as_bytes() == name)
        })
    }
}
