use std::fmt::Display;
use std::io::SeekFrom;
use std::sync::Arc;

use super::{BLOCK, flip_top_bits, zero_of};
use crate::codec::{Output, Strips, stack_of};
use crate::sample::Kind;
use crate::{Color, FitsHeader, Header, Page, Result, Sample};

/// One channel follows another.
pub(crate) fn pack(page: &Page, samples: &[u8]) -> Vec<u8> {
    let (sample, channels) = (page.sample().big_endian(true), page.header.color.channels());
    let mut stored = sample.encode(samples);
    flip_top_bits(sample, &mut stored);
    if channels == 1 {
        return stored;
    }
    let plane = |channel| stored.chunks_exact(sample.size).skip(channel).step_by(channels);
    (0..channels).flat_map(plane).flatten().copied().collect()
}

/// Like pages that came from one unit, or from none, form a cube.
pub(crate) fn write(pages: &[Page], mut strips: Strips, out: &mut dyn Output) -> Result<()> {
    let identity =
        |page: &Page| (page.header, page.sample(), page.metadata.fits.as_ref().map(Arc::as_ptr));
    let none = FitsHeader::default();
    for (index, cube) in pages.chunk_by(|a, b| identity(a) == identity(b)).enumerate() {
        let kept = cube[0].metadata.fits.as_deref().unwrap_or(&none);
        if index == 0 && kept.before.starts_with(b"XTENSION") {
            out.write_all(&header(true, Sample::new(Kind::Unsigned, 1)?, &[], &none))?;
        }
        out.write_all(&kept.before)?;
        let Header { height, width, color, .. } = cube[0].header;
        let planes = (color != Color::Gray).then(|| color.channels());
        let outer = stack_of(cube).into_iter().rev();
        let sides: Vec<usize> = [width, height].into_iter().chain(planes).chain(outer).collect();
        out.write_all(&header(
            index == 0 && kept.before.is_empty(),
            cube[0].sample(),
            &sides,
            kept,
        ))?;
        for page in cube {
            write_planes(page, &mut strips, out)?;
        }
        let len = out.stream_position()?;
        out.write_all(&vec![0; (len.next_multiple_of(BLOCK as u64) - len) as usize])?;
        out.write_all(&kept.after)?;
    }
    Ok(())
}

fn write_planes(page: &Page, strips: &mut Strips, out: &mut dyn Output) -> Result<()> {
    let Header { height, width, color, .. } = page.header;
    let (mut position, plane_len) = (out.stream_position()?, height * width * page.sample().size);
    for strip in strips.of(page) {
        let strip = strip?;
        let len = strip.len() / color.channels();
        for (channel, part) in strip.chunks_exact(len).enumerate() {
            out.seek(SeekFrom::Start(position + (channel * plane_len) as u64))?;
            out.write_all(part)?;
        }
        position += len as u64;
    }
    Ok(())
}

fn header(is_primary: bool, sample: Sample, sides: &[usize], kept: &FitsHeader) -> Vec<u8> {
    let mut text = Vec::new();
    let mut card = |name: &str, value: &dyn Display| {
        text.extend(format!("{:80}", format!("{name:8}= {value:>20}")).bytes());
    };
    if is_primary {
        card("SIMPLE", &"T");
    } else {
        card("XTENSION", &format!("{:20}", "'IMAGE   '"));
    }
    card("BITPIX", &(sample.size as i32 * if sample.kind == Kind::Float { -8 } else { 8 }));
    card("NAXIS", &sides.len());
    (1..).zip(sides).for_each(|(axis, side)| card(&format!("NAXIS{axis}"), side));
    if is_primary {
        card("EXTEND", &"T");
    } else {
        card("PCOUNT", &0);
        card("GCOUNT", &1);
    }
    if zero_of(sample) != 0 {
        card("BSCALE", &1);
        card("BZERO", &zero_of(sample));
    }
    text.extend(kept.descriptive().flatten().chain(b"END"));
    text.resize(text.len().next_multiple_of(BLOCK), b' ');
    text
}
