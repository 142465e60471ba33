use std::io::{Read, SeekFrom};
use std::sync::Arc;

use faltung_core::DType;

use super::{BLOCK, FitsHeader, flip_top_bits, zero_of};
use crate::codec::{
    Access, Decoder, Input, Opened, interleave, require_bytes, require_few, require_few_dimensions,
    zeros,
};
use crate::sample::Kind;
use crate::{Color, Error, Format, Header, Metadata, Page, Result, Sample};

/// How stored numbers become physical values.
#[derive(Clone, Copy)]
struct Coding {
    sample: Sample,
    /// `BSCALE`, `BZERO` and `BLANK`, where they call for floats.
    scaling: Option<(f64, f64, Option<f64>)>,
}

/// Where a page lies.
struct Place {
    start: u64,
    coding: Coding,
    header: Header,
}

struct Fits {
    reader: Box<dyn Input>,
    places: Vec<Place>,
}

/// A header and the extent of its data.
struct Unit {
    header: FitsHeader,
    /// Innermost first.
    sides: Vec<usize>,
    start: u64,
    end: u64,
    is_image: bool,
}

pub(crate) fn open(mut reader: Box<dyn Input>) -> Result<Opened> {
    let (mut images, mut others) = (Vec::<Unit>::new(), Vec::new());
    let mut position = 0;
    loop {
        let mut unit = Unit::read(&mut *reader)?;
        let end = unit.end;
        if unit.is_image {
            unit.header.before = std::mem::take(&mut others);
            images.push(unit);
        } else {
            reader.seek(SeekFrom::Start(position))?;
            reader.by_ref().take(end - position).read_to_end(&mut others)?;
            others.resize(others.len().next_multiple_of(BLOCK), 0);
        }
        position = reader.seek(SeekFrom::Start(end))?;
        let mut next = Vec::new();
        reader.by_ref().take(8).read_to_end(&mut next)?;
        if next.is_empty() || !b"XTENSION".starts_with(&next) {
            break;
        }
        reader.seek(SeekFrom::Start(position))?;
    }
    if let Some(last) = images.last_mut() {
        last.header.after = others;
    }
    let (mut pages, mut places) = (Vec::new(), Vec::new());
    for unit in images {
        unit.add_pages(&mut pages, &mut places)?;
    }
    let decoder = Box::new(Fits { reader, places });
    Ok(Opened { format: Format::Fits, access: Access::Random, pages, decoder })
}

impl Unit {
    fn read(reader: &mut dyn Input) -> Result<Self> {
        let header = FitsHeader::read(&mut *reader)?;
        if header.text("ZIMAGE") == Some("T") {
            return Err(Error::unsupported("the image is tile-compressed: unpack it with funpack"));
        }
        let sides = (1..=require_few_dimensions(header.count("NAXIS", None)?)?)
            .map(|axis| header.count(&format!("NAXIS{axis}"), None));
        let sides = sides.collect::<Result<Vec<_>>>()?;
        let elements = sides
            .iter()
            .fold(usize::from(!sides.is_empty()), |all, &side| all.saturating_mul(side));
        let group = elements.saturating_add(header.count("PCOUNT", Some(0))?);
        let len = require_bytes(
            reader,
            [stored(&header)?.size, header.count("GCOUNT", Some(1))?, group],
        )?;
        let start = reader.stream_position()?;
        let is_image = sides.len() >= 2
            && len > 0
            && elements > 0
            && matches!(header.text("XTENSION"), None | Some("IMAGE"));
        Ok(Self { header, sides, start, end: start + len.next_multiple_of(BLOCK as u64), is_image })
    }

    fn add_pages(self, pages: &mut Vec<Page>, places: &mut Vec<Place>) -> Result<()> {
        let coding = Coding::new(&self.header)?;
        let (color, stack) = match &self.sides[2..] {
            [3] => (Color::Rgb, vec![]),
            outer => (Color::Gray, outer.iter().rev().copied().collect()),
        };
        let header =
            Header { height: self.sides[1], width: self.sides[0], dtype: coding.dtype(), color };
        let count: usize = stack.iter().product();
        require_few(pages.len() + count)?;
        let wide_integer = coding.sample.wide_integer().filter(|_| coding.scaling.is_none());
        let fits = Some(Arc::new(self.header));
        let metadata = Metadata { fits, stack, wide_integer, ..Metadata::default() };
        pages.extend(std::iter::repeat_n(Page { header, metadata }, count));
        let len = header.shape().len() * coding.sample.size;
        places.extend((0..count).map(|page| Place {
            start: self.start + (page * len) as u64,
            coding,
            header,
        }));
        Ok(())
    }
}

fn stored(header: &FitsHeader) -> Result<Sample> {
    match header.number("BITPIX")?.unwrap_or(0.0) as i32 {
        8 => Sample::new(Kind::Unsigned, 1),
        bits @ (16 | 32 | 64) => Sample::new(Kind::Signed, bits as usize / 8),
        bits @ (-32 | -64) => Sample::new(Kind::Float, -bits as usize / 8),
        bits => Err(Error::damaged(format!("BITPIX is {bits}"))),
    }
}

impl Coding {
    fn new(header: &FitsHeader) -> Result<Self> {
        let sample = stored(header)?;
        let scale = header.number("BSCALE")?.unwrap_or(1.0);
        let zero = header.number("BZERO")?.unwrap_or(0.0);
        let blank = if sample.kind == Kind::Float { None } else { header.number("BLANK")? };
        let other = match sample.kind {
            Kind::Unsigned => Sample::new(Kind::Signed, sample.size)?,
            Kind::Signed => Sample::new(Kind::Unsigned, sample.size)?,
            _ => sample,
        };
        let is_exact =
            |&sample: &Sample| scale == 1.0 && zero == zero_of(sample) as f64 && blank.is_none();
        Ok(match [sample, other].into_iter().find(is_exact) {
            Some(sample) => Self { sample, scaling: None },
            None => Self { sample, scaling: Some((scale, zero, blank)) },
        })
    }

    fn dtype(self) -> DType {
        match self.sample.dtype() {
            dtype if self.scaling.is_none() => dtype,
            DType::I32 | DType::F64 => DType::F64,
            _ => DType::F32,
        }
    }

    fn read(self, reader: &mut dyn Input, samples: &mut [u8]) -> Result<()> {
        let sample = self.sample.big_endian(true);
        let mut stored = zeros(samples.len() / self.dtype().size() * sample.size)?;
        reader.read_exact(&mut stored)?;
        flip_top_bits(sample, &mut stored);
        let Some((scale, zero, blank)) = self.scaling else {
            return sample.read(&stored[..], samples);
        };
        sample.swap(&mut stored);
        let physical = |value| if Some(value) == blank { f64::NAN } else { zero + scale * value };
        sample.to_floats(&stored, self.dtype(), samples, physical);
        Ok(())
    }
}

impl Decoder for Fits {
    fn read(&mut self, page: usize, top: usize, samples: &mut [u8]) -> Result<()> {
        let Place { start, coding, header } = self.places[page];
        let (channels, size) = (header.color.channels(), header.dtype.size());
        let mut plane = vec![0; header.width * size];
        for channel in 0..channels {
            let first = (channel * header.height + top) * header.width;
            self.reader.seek(SeekFrom::Start(start + (first * coding.sample.size) as u64))?;
            for row in samples.chunks_exact_mut(header.row_bytes()) {
                coding.read(&mut *self.reader, &mut plane)?;
                interleave(&plane, size, channels, &mut row[channel * size..]);
            }
        }
        Ok(())
    }
}
