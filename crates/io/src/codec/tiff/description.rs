//! Metadata to and from a page's fields.

use std::io::Cursor;

use super::directory::{
    Allowance, Directory, Flavor, RATIONAL, SHORT, TiffField, UNDEFINED, Writer,
};
use super::tags::*;
use crate::codec::Input;
use crate::{Metadata, Resolution, Result};

const NO_UNIT: u64 = 1;
const INCH: u64 = 2;
const CENTIMETRE: u64 = 3;

fn chosen(directory: &Directory, wanted: impl Fn(&u16) -> bool) -> Vec<TiffField> {
    directory.fields().filter(|field| wanted(&field.tag)).cloned().collect()
}

/// Copies the directories that EXIF links to, and returns the fields for the main one. A damaged link is no
/// reason to refuse the pixels.
fn move_exif(
    reader: &mut dyn Input,
    flavor: Flavor,
    main: &Directory,
    writer: &mut Writer,
    allowance: &mut Allowance,
) -> Result<Vec<TiffField>> {
    let mut fields = chosen(main, |tag| SHARED_WITH_EXIF.contains(tag));
    for tag in EXIF_LINKS {
        if let Some(Ok(linked)) =
            main.number(tag).map(|offset| flavor.read_directory(reader, offset, allowance))
        {
            let offset =
                writer.append_directory(chosen(&linked, |tag| !IMMOVABLE.contains(tag)))?;
            fields.push(TiffField::new(tag, writer.flavor.offset_kind(), &[offset]));
        }
    }
    Ok(fields)
}

pub fn read(
    reader: &mut dyn Input,
    flavor: Flavor,
    page: &Directory,
    allowance: &mut Allowance,
) -> Result<Metadata> {
    let mut block = Cursor::new(Vec::new());
    let mut writer = Writer::new(&mut block, false)?;
    let fields = move_exif(reader, flavor, page, &mut writer, allowance)?;
    let has_exif = !fields.is_empty();
    writer.append_page(fields)?;
    // A description may give the order of the samples, which are always written interleaved.
    let is_planar = page.number(PLANAR) == Some(2);
    Ok(Metadata {
        icc: page.find(ICC_PROFILE).map(|(field, _)| field.bytes.clone()),
        exif: has_exif.then(|| block.into_inner()),
        resolution: resolution(page),
        tiff_fields: chosen(page, |tag| {
            GEOGRAPHY.contains(tag)
                || OTHER_KEPT.contains(tag)
                || (*tag == DESCRIPTION && !is_planar)
        }),
        ..Metadata::default()
    })
}

fn resolution(page: &Directory) -> Option<Resolution> {
    let unit = page.number(RESOLUTION_UNIT).unwrap_or(INCH);
    let per_inch = if unit == CENTIMETRE { 2.54 } else { 1.0 };
    let density = |tag| match page.numbers(tag)[..] {
        [above, below] if above.min(below) > 0 => Some(above as f64 / below as f64 * per_inch),
        _ => None,
    };
    Some(Resolution {
        y: density(Y_RESOLUTION)?,
        x: density(X_RESOLUTION)?,
        is_ratio: unit == NO_UNIT,
    })
}

/// Returns the fields for the page's directory.
pub fn write(metadata: &Metadata, writer: &mut Writer) -> Result<Vec<TiffField>> {
    let mut fields = metadata.tiff_fields.clone();
    fields.extend(metadata.icc.clone().map(|bytes| TiffField {
        tag: ICC_PROFILE,
        kind: UNDEFINED,
        bytes,
    }));
    if let Some(Resolution { y, x, is_ratio }) = metadata.resolution {
        for (tag, density) in [(Y_RESOLUTION, y), (X_RESOLUTION, x)] {
            let below = 10_f64.powf((4e9 / density).log10().floor()).clamp(1.0, 1e9);
            let above = (density * below).round().min(u32::MAX.into());
            fields.push(TiffField::new(tag, RATIONAL, &[above as u64, below as u64]));
        }
        fields.push(TiffField::new(
            RESOLUTION_UNIT,
            SHORT,
            &[if is_ratio { NO_UNIT } else { INCH }],
        ));
    }
    let reader = &mut Cursor::new(metadata.exif.as_deref().unwrap_or_default());
    let allowance = &mut Allowance::new(reader.get_ref().len() as u64);
    if let Ok((flavor, first)) = Flavor::read(reader)
        && let Ok(main) = flavor.read_directory(reader, first, allowance)
    {
        fields.extend(move_exif(reader, flavor, &main, writer, allowance)?);
        fields.extend(chosen(&main, |&tag| tag == DESCRIPTION));
    }
    Ok(fields)
}
