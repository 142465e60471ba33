//! `printf` and `assert`.

use std::sync::PoisonError;

use super::block::Block;
use super::group::Group;
use super::spaces::Spaces;
use super::{Ran, Trap};
use crate::error::FaultKind;
use crate::lanes::Mask;
use crate::limits;
use crate::program::Op;

/// The longest string, and the widest field, that is printed.
const LONGEST: usize = 4096;

/// Reads memory as one thread sees it.
struct Reader<'a> {
    spaces: &'a Spaces<'a>,
    thread: usize,
}

impl Reader<'_> {
    fn number(&self, address: u64, bytes: u32) -> Ran<u64> {
        let (region, offset) = self.spaces.resolve(address, bytes, bytes, false, self.thread)?;
        let mut number = [0; 8];
        region.words.read(offset, &mut number[..bytes as usize]);
        Ok(u64::from_le_bytes(number))
    }

    fn string(&self, address: u64, longest: usize) -> Ran<Vec<u8>> {
        let bytes = (0..longest as u64)
            .map(|index| self.number(address.wrapping_add(index), 1).map(|byte| byte as u8));
        bytes.take_while(|byte| !matches!(byte, Ok(0))).collect()
    }
}

/// The arguments of a `printf`, each aligned to its size.
struct Arguments<'a> {
    reader: Reader<'a>,
    next: u64,
    count: u32,
}

impl Arguments<'_> {
    fn take(&mut self, bytes: u32) -> Ran<u64> {
        let address = self.next.checked_next_multiple_of(bytes.into()).unwrap_or(0);
        (self.next, self.count) = (address.wrapping_add(bytes.into()), self.count + 1);
        self.reader.number(address, bytes)
    }

    /// A width or a precision: digits, or `*` for an argument.
    fn field(&mut self, format: &mut &[u8]) -> Ran<i64> {
        if let Some(rest) = format.strip_prefix(b"*") {
            *format = rest;
            return Ok((self.take(4)? as i32).into());
        }
        Ok(span(format, b"0123456789")
            .iter()
            .fold(0, |value, digit| (value * 10 + i64::from(digit - b'0')).min(LONGEST as i64)))
    }

    /// Prints the conversion that follows a `%`.
    fn convert(&mut self, format: &mut &[u8], text: &mut Vec<u8>) -> Ran {
        let flags = span(format, b"-+ #0");
        let width = self.field(format)?;
        let precision = if span(format, b".").is_empty() { -1 } else { self.field(format)? };
        let precision = usize::try_from(precision).ok().map(|precision| precision.min(LONGEST));
        let bits = match span(format, b"hlLzjt") {
            [] => 32,
            b"h" => 16,
            b"hh" => 8,
            _ => 64,
        };
        let Some(&kind) = format.split_off_first() else { return Ok(()) };
        let alternate = flags.contains(&b'#');
        let sign = |negative| match (flags.contains(&b'+'), flags.contains(&b' ')) {
            _ if negative => "-",
            (true, _) => "+",
            (_, true) => " ",
            _ => "",
        };
        let (prefix, mut body, zeros_allowed) = match kind.to_ascii_lowercase() {
            b'd' | b'i' | b'u' | b'o' | b'x' => {
                let top = self.take((bits / 8).max(4))? << (64 - bits);
                let (signed, unsigned) = (top as i64 >> (64 - bits), top >> (64 - bits));
                let (prefix, digits) = match kind {
                    b'u' => ("", unsigned.to_string()),
                    b'o' => (if alternate && top != 0 { "0" } else { "" }, format!("{unsigned:o}")),
                    b'x' => {
                        (if alternate && top != 0 { "0x" } else { "" }, format!("{unsigned:x}"))
                    }
                    b'X' => {
                        (if alternate && top != 0 { "0X" } else { "" }, format!("{unsigned:x}"))
                    }
                    _ => (sign(signed < 0), signed.unsigned_abs().to_string()),
                };
                (
                    prefix,
                    format!("{:0>1$}", digits.trim_start_matches('0'), precision.unwrap_or(1))
                        .into_bytes(),
                    precision.is_none(),
                )
            }
            style @ (b'f' | b'e' | b'g') => {
                let x = f64::from_bits(self.take(8)?);
                (
                    sign(x.is_sign_negative()),
                    decimal(x.abs(), style, precision.unwrap_or(6), alternate).into_bytes(),
                    x.is_finite(),
                )
            }
            b'p' => ("0x", format!("{:x}", self.take(8)?).into_bytes(), false),
            b'c' => ("", vec![self.take(4)? as u8], false),
            b's' => match self.take(8)? {
                0 => ("", b"(null)".to_vec(), false),
                address => ("", self.reader.string(address, precision.unwrap_or(LONGEST))?, false),
            },
            b'%' => ("", vec![b'%'], false),
            _ => {
                return Err(Trap::new(
                    FaultKind::InvalidOperand,
                    self.reader.thread,
                    format!("`printf` has no `%{}`", kind as char),
                ));
            }
        };
        if kind.is_ascii_uppercase() {
            body.make_ascii_uppercase();
        }
        let padding =
            (width.unsigned_abs() as usize).min(LONGEST).saturating_sub(prefix.len() + body.len());
        let (prefix, spaces, zeros) =
            (prefix.as_bytes(), &vec![b' '; padding][..], &vec![b'0'; padding][..]);
        text.extend(match () {
            () if width < 0 || flags.contains(&b'-') => [prefix, &body, spaces].concat(),
            () if zeros_allowed && flags.contains(&b'0') => [prefix, zeros, &body].concat(),
            () => [spaces, prefix, &body].concat(),
        });
        Ok(())
    }
}

/// Takes the leading bytes that are in `set`.
fn span<'a>(text: &mut &'a [u8], set: &[u8]) -> &'a [u8] {
    let (taken, rest) = text.split_at(text.iter().take_while(|byte| set.contains(byte)).count());
    *text = rest;
    taken
}

/// A magnitude as `%f`, `%e` or `%g` prints it.
fn decimal(x: f64, style: u8, precision: usize, keep_zeros: bool) -> String {
    if !x.is_finite() || style == b'f' {
        return format!("{x:.precision$}").to_lowercase();
    }
    let decimals = if style == b'g' { precision.saturating_sub(1) } else { precision };
    let scientific = format!("{x:.decimals$e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    let exponent: i64 = exponent.parse().unwrap_or(0);
    let (digits, suffix) = if style == b'g' && (-4..=decimals as i64).contains(&exponent) {
        (&format!("{x:.0$}", (decimals as i64 - exponent) as usize)[..], String::new())
    } else {
        (digits, format!("e{exponent:+03}"))
    };
    let trim = style == b'g' && !keep_zeros && digits.contains('.');
    format!(
        "{}{suffix}",
        if trim { digits.trim_end_matches('0').trim_end_matches('.') } else { digits }
    )
}

impl Group {
    pub fn print(&mut self, block: &mut Block, op: &Op, lanes: Mask) -> Ran {
        for lane in lanes.lanes() {
            let reader = Reader { spaces: &block.spaces, thread: self.first_thread + lane };
            let format = reader.string(self.registers.get_wide(&op.inputs, lane), LONGEST)?;
            let mut arguments = Arguments {
                reader,
                next: self.registers.get_wide(&op.inputs[2..], lane),
                count: 0,
            };
            let (mut rest, mut text) = (&format[..], Vec::new());
            while let Some(&byte) = rest.split_off_first() {
                if byte == b'%' {
                    arguments.convert(&mut rest, &mut text)?
                } else {
                    text.push(byte)
                }
            }
            self.registers.set(op.outputs[0], lane, arguments.count);
            block.spend(16 + (format.len() + text.len()) as u64);
            let mut output = block.grid.output.lock().unwrap_or_else(PoisonError::into_inner);
            if output.len() + text.len() <= limits::OUTPUT_BYTES {
                output.extend(text);
            }
        }
        Ok(())
    }

    pub fn failed_assertion(&self, block: &Block, op: &Op, lane: usize) -> Box<Trap> {
        let reader = Reader { spaces: &block.spaces, thread: self.first_thread + lane };
        let [condition, file] = [0, 2].map(|first| {
            let bytes = reader.string(self.registers.get_wide(&op.inputs[first..], lane), LONGEST);
            String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
        });
        Trap::new(
            FaultKind::Assertion,
            reader.thread,
            format!("`{condition}` at {file}:{}", self.registers.get(op.inputs[4], lane)),
        )
    }
}
