//! The arguments of `faltung ptx run`. Arrays stay raw bytes, so they may have any of NumPy's types.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use faltung_io::{Destination, read_npy_header};
use faltung_vm::{Argument, Buffer, Machine, limits};
use npyz::{DType, Endianness, Order, TypeChar, WriteOptions, WriterBuilder};

struct Description {
    dtype: DType,
    shape: Vec<u64>,
    order: Order,
}

impl Description {
    /// Reads `f32:30x40`.
    fn parse(text: &str) -> Result<Self> {
        let (name, shape) =
            text.split_once(':').context("expected a type and a shape, such as f32:30x40")?;
        let code = match name.split_at_checked(1) {
            Some((kind @ ("u" | "i" | "f"), bits @ ("8" | "16" | "32" | "64"))) if name != "f8" => {
                format!("<{kind}{}", bits.parse::<u8>()? / 8)
            }
            _ => bail!("the type must be one of u8 to u64, i8 to i64, and f16 to f64"),
        };
        let shape =
            shape.split('x').map(str::parse).collect::<Result<_, _>>().context("the shape")?;
        Ok(Self { dtype: DType::Plain(code.parse()?), shape, order: Order::C })
    }

    fn bytes(&self) -> Result<usize> {
        ensure!(is_plain(&self.dtype), "the array must hold little-endian numbers");
        let times = |bytes: usize, &extent: &u64| bytes.checked_mul(extent.try_into().ok()?);
        let bytes =
            self.dtype.num_bytes().and_then(|element| self.shape.iter().try_fold(element, times));
        bytes
            .filter(|&bytes| bytes <= limits::ALLOCATION_BYTES)
            .context("a buffer must be under 4 GiB")
    }
}

fn is_plain(dtype: &DType) -> bool {
    match dtype {
        DType::Plain(ty) => {
            ty.endianness() != Endianness::Big && ty.type_char() != TypeChar::Object
        }
        DType::Array(_, element) => is_plain(element),
        DType::Record(fields) => fields.iter().all(|field| is_plain(&field.dtype)),
    }
}

fn read(path: &str) -> Result<(Description, Vec<u8>)> {
    let mut file = BufReader::new(File::open(path)?);
    let header = read_npy_header(&mut file)?;
    let description =
        Description { dtype: header.dtype(), shape: header.shape().into(), order: header.order() };
    let (expected, mut bytes) = (description.bytes()?, Vec::new());
    file.take(expected as u64).read_to_end(&mut bytes)?;
    ensure!(bytes.len() == expected, "the file ends after {} of its {expected} bytes", bytes.len());
    Ok((description, bytes))
}

fn number(text: &str) -> Result<Argument> {
    macro_rules! suffixed {
        ($($ty:ty)*) => {$(
            if let Some(digits) = text.strip_suffix(stringify!($ty)) {
                return Ok(digits.parse::<$ty>()?.into());
            }
        )*};
    }
    suffixed!(u8 i8 u16 i16 u32 i32 u64 i64 f32 f64);
    bail!(
        "expected a .npy file, a buffer such as zeros:f32:100, or a number with its type, such as 100i32"
    )
}

/// An argument whose buffer, if it has one, is in the machine.
pub struct Prepared {
    pub argument: Argument,
    output: Option<(Destination, Description, Buffer<u8>)>,
}

impl Prepared {
    pub fn new(text: &str, machine: &mut Machine) -> Result<Self> {
        let (output, source) = match text.find(".npy=") {
            Some(at) => (Some(&text[..at + ".npy".len()]), &text[at + ".npy=".len()..]),
            None => (None, text),
        };
        let by_value = |argument| {
            ensure!(output.is_none(), "only a buffer can be saved");
            Ok(Self { argument, output: None })
        };
        let (description, buffer) = if source.ends_with(".npy") {
            let (description, bytes) = read(source)?;
            if description.shape.is_empty() {
                return by_value(Argument(bytes));
            }
            (description, machine.upload(&bytes)?)
        } else if let Some((fill @ ("zeros" | "empty"), rest)) = source.split_once(':') {
            let description = Description::parse(rest)?;
            let bytes = description.bytes()?;
            (
                description,
                if fill == "zeros" {
                    machine.upload(&vec![0; bytes])?
                } else {
                    machine.alloc(bytes)?
                },
            )
        } else {
            return by_value(number(source)?);
        };
        let destination = output.map(|path| Destination::new(Path::new(path))).transpose()?;
        Ok(Self {
            argument: buffer.into(),
            output: destination.map(|destination| (destination, description, buffer)),
        })
    }

    pub fn save(&self, machine: &Machine) -> Result<()> {
        let Some((destination, Description { dtype, shape, order }, buffer)) = &self.output else {
            return Ok(());
        };
        let bytes = machine.download(*buffer)?;
        Ok(destination.write(|out| {
            let options =
                WriteOptions::new_header_only().dtype(dtype.clone()).shape(shape).order(*order);
            Ok(options.writer(out).write_header_only()?.write_all(&bytes)?)
        })?)
    }
}
