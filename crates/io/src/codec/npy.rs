use std::io::{Read, SeekFrom};

use npyz::{Endianness, NpyHeader, Order, TypeChar};

use super::{
    Access, Decoder, Input, Opened, Output, Strips, require_bytes, require_few,
    require_few_dimensions, stack_of, zeros,
};
use crate::sample::Kind;
use crate::source::name_truncation;
use crate::{Color, Error, Format, Header, Page, Result, Sample};

/// NumPy's own limit on the text of a header.
const MOST_HEADER_BYTES: u32 = 10_000;
/// The characters that parsing it may visit: the longest header with records in records, or a short one far deeper.
const MOST_PARSING: usize = 1 << 20;

struct Npy {
    reader: Box<dyn Input>,
    start: u64,
    sample: Sample,
    header: Header,
    /// The whole shape, if the first index varies fastest.
    fortran: Option<Vec<usize>>,
    /// All the samples of such a file, once they are needed.
    content: Vec<u8>,
}

pub(super) fn open(mut reader: Box<dyn Input>) -> Result<Opened> {
    let description = read_npy_header(&mut reader)?;
    let sample = sample(&description.dtype())?;
    let shape: Vec<usize> = description.shape().iter().map(|&side| side as usize).collect();
    require_bytes(&mut *reader, shape.iter().copied().chain([sample.size]))?;
    let mut pages = Page::of_array(&shape, sample.dtype())?;
    pages.iter_mut().for_each(|page| page.metadata.wide_integer = sample.wide_integer());
    let (start, header) = (reader.stream_position()?, pages[0].header);
    let fortran = (description.order() == Order::Fortran).then_some(shape);
    let decoder = Box::new(Npy { reader, start, sample, header, fortran, content: vec![] });
    Ok(Opened { format: Format::Npy, access: Access::Random, pages, decoder })
}

/// Reads a `.npy` file up to its first sample.
pub fn read_npy_header(mut reader: impl Read) -> Result<NpyHeader> {
    let mut header = vec![0; 12];
    let mut fill =
        |part: &mut [u8]| reader.read_exact(part).map_err(|cause| name_truncation(cause.into()));
    fill(&mut header)?;
    let (start, len) = match header[..] {
        [0x93, b'N', b'U', b'M', b'P', b'Y', 1, _, a, b, _, _] => {
            (10, u32::from_le_bytes([a, b, 0, 0]))
        }
        [0x93, b'N', b'U', b'M', b'P', b'Y', _, _, a, b, c, d] => {
            (12, u32::from_le_bytes([a, b, c, d]))
        }
        _ => return Err(Error::unsupported("not a .npy file")),
    };
    if !(2..=MOST_HEADER_BYTES).contains(&len) {
        return Err(Error::damaged(format!("its header claims {len} bytes")));
    }
    header.resize(start + len as usize, 0);
    fill(&mut header[12..])?;
    require_modest(&String::from_utf8_lossy(&header[start..]))
        .ok_or_else(|| Error::damaged("its header is malformed, or describes an absurd array"))?;
    NpyHeader::from_reader(&header[..]).map_err(Error::damaged)
}

/// The time of npyz's parser doubles with each level of brackets, and it multiplies a shape's sides unchecked.
fn require_modest(mut text: &str) -> Option<()> {
    let (mut depth, mut elements, mut effort) = (0_usize, 1_u64, 0);
    while let Some(at) = text.find(|mark| "{[()]},:'\"".contains(mark)) {
        match text[..at].trim() {
            "" | "True" | "False" => {}
            side => elements = elements.checked_mul(side.parse::<u64>().ok()?.max(1))?,
        }
        let mark = char::from(text.as_bytes()[at]);
        let before = text.len();
        text = &text[at + 1..];
        match mark {
            '{' if depth > 0 => return None,
            '{' | '[' | '(' => (depth, elements) = (depth + 1, 1),
            '}' | ']' | ')' => depth = depth.checked_sub(1)?,
            ',' | ':' => {}
            quote => text = text.split_once(quote).filter(|(name, _)| !name.ends_with('\\'))?.1,
        }
        effort += (before - text.len()) << depth;
        (effort <= MOST_PARSING).then_some(())?;
    }
    (depth == 0).then_some(())
}

impl Page {
    /// The pages that an array stands for. Beyond two dimensions, a last one of up to 4 counts channels.
    /// Those before the rows count pages.
    pub fn of_array(shape: &[usize], dtype: faltung_core::DType) -> Result<Vec<Self>> {
        require_few_dimensions(shape.len())?;
        let (stack, height, width, color) = match *shape {
            _ if shape.contains(&0) => {
                return Err(Error::unsupported(format!(
                    "the array is empty: its shape is {shape:?}"
                )));
            }
            [ref stack @ .., height, width, 3] => (stack, height, width, Color::Rgb),
            [ref stack @ .., height, width, bands @ ..=4] => {
                (stack, height, width, Color::Bands(bands as u16))
            }
            [ref stack @ .., height, width] => (stack, height, width, Color::Gray),
            _ => {
                return Err(Error::unsupported(format!(
                    "an image has two dimensions or more, not the shape {shape:?}"
                )));
            }
        };
        let count = require_few(stack.iter().fold(1, |count, &side| side.saturating_mul(count)))?;
        let metadata = crate::Metadata { stack: stack.to_vec(), ..Default::default() };
        Ok(vec![Self { header: Header { height, width, dtype, color }, metadata }; count])
    }

    /// The shape of the array that pages form, unless they differ or there are none.
    pub fn array_shape(pages: &[Self]) -> Option<Vec<usize>> {
        let header @ Header { height, width, color, .. } = pages.first()?.header;
        let channels = (color != Color::Gray).then(|| color.channels());
        let shape = stack_of(pages).into_iter().chain([height, width]).chain(channels);
        pages.iter().all(|page| page.header == header).then(|| shape.collect())
    }
}

fn sample(dtype: &npyz::DType) -> Result<Sample> {
    let refusal =
        || Error::unsupported(format!("the array holds {}, not real numbers", dtype.descr()));
    let npyz::DType::Plain(plain) = dtype else { return Err(refusal()) };
    let kind = match plain.type_char() {
        TypeChar::Bool => Kind::Bool,
        TypeChar::Uint => Kind::Unsigned,
        TypeChar::Int => Kind::Signed,
        TypeChar::Float => Kind::Float,
        _ => return Err(refusal()),
    };
    Ok(Sample::new(kind, plain.size_field() as usize)?
        .big_endian(plain.endianness() == Endianness::Big))
}

impl Decoder for Npy {
    fn read(&mut self, page: usize, top: usize, samples: &mut [u8]) -> Result<()> {
        let size = self.header.dtype.size();
        let first = (page * self.header.height + top) * self.header.row_bytes() / size;
        let Some(shape) = &self.fortran else {
            self.reader.seek(SeekFrom::Start(self.start + (first * self.sample.size) as u64))?;
            return self.sample.read(&mut self.reader, samples);
        };
        if self.content.is_empty() {
            let mut content = zeros(shape.iter().product::<usize>() * size)?;
            self.sample.read(&mut self.reader, &mut content)?;
            self.content = content;
        }
        let (&line, outer) = shape.split_last().expect("there are two dimensions");
        let step = outer.iter().product::<usize>() * size;
        for (mut index, line) in (first / line..).zip(samples.chunks_exact_mut(line * size)) {
            let start = outer.iter().rev().fold(0, |start, side| {
                let coordinate = index % side;
                index /= side;
                start * side + coordinate
            });
            for (to, from) in
                line.chunks_exact_mut(size).zip(self.content[start * size..].chunks(step))
            {
                to.copy_from_slice(&from[..size]);
            }
        }
        Ok(())
    }
}

// npyz writes element by element, and only the types that are known when it is compiled.
pub(super) fn write(pages: &[Page], mut strips: Strips, out: &mut dyn Output) -> Result<()> {
    const PREFIX: &[u8] = b"\x93NUMPY\x01\x00";
    let Sample { kind, size, .. } = pages[0].sample();
    let order = if size == 1 { "|" } else { Endianness::of_machine().to_str() };
    let kind = match kind {
        Kind::Float => 'f',
        Kind::Signed => 'i',
        Kind::Unsigned | Kind::Bool => 'u',
    };
    let shape = Page::array_shape(pages).expect("the format has checked that the pages are alike");
    let shape = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    let text =
        format!("{{'descr': '{order}{kind}{size}', 'fortran_order': False, 'shape': ({shape}), }}");
    let len = (PREFIX.len() + 2 + text.len() + 1).next_multiple_of(64) - PREFIX.len() - 2;
    let field =
        u16::try_from(len).map_err(|_| Error::unsupported("the array has too many dimensions"))?;
    out.write_all(&[PREFIX, &field.to_le_bytes()].concat())?;
    writeln!(out, "{text:0$}", len - 1)?;
    pages.iter().try_for_each(|page| strips.copy(page, out))
}
