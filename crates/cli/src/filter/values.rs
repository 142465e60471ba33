//! Parsers for the values of options.

use std::fmt::Display;
use std::str::FromStr;

use faltung::{Mode, Pair};

/// Values between commas or the `x` of `3x5`. Brackets are ignored, so Python's tuples can be pasted.
fn list<T: FromStr<Err: Display>>(text: &str) -> Result<Vec<T>, String> {
    let text = text.replace(['(', ')', '[', ']'], "");
    let is_name = text.starts_with(char::is_alphabetic);
    let separators: &[char] = if is_name { &[','] } else { &[',', 'x', 'X', '×'] };
    let values = text.split(separators).map(|value| value.trim().parse::<T>());
    values.collect::<Result<_, _>>().map_err(|error| error.to_string())
}

pub fn pair<T: FromStr<Err: Display> + Copy>(text: &str) -> Result<Pair<T>, String> {
    match list::<T>(text)?[..] {
        [both] => Ok(both.into()),
        [y, x] => Ok(Pair { y, x }),
        _ => Err("give one value, or two with rows first".into()),
    }
}

/// A finite number, or a fraction.
pub fn number(text: &str) -> Result<f64, String> {
    let (above, below) = text.split_once('/').unwrap_or((text, "1"));
    match (above.trim().parse::<f64>(), below.trim().parse::<f64>()) {
        (Ok(above), Ok(below)) if (above / below).is_finite() => Ok(above / below),
        _ => Err("give a finite number such as 0.5 or 1/255".into()),
    }
}

/// With or without its dot.
pub fn extension(text: &str) -> Result<String, faltung_io::Error> {
    let text = text.trim_start_matches('.');
    text.parse::<faltung_io::Format>().map(|_| text.to_owned())
}

pub fn mode(text: &str) -> Result<Mode, String> {
    match list(text).as_deref() {
        Ok(&[top, bottom, left, right]) => Ok(Mode::Padded((top, bottom), (left, right))),
        _ => text.parse().map_err(|error| format!("{error}, or pad by TOP,BOTTOM,LEFT,RIGHT")),
    }
}

pub fn color(text: &str) -> Result<[u8; 3], String> {
    let text = text.to_ascii_lowercase();
    let digits = match text.as_str() {
        "white" => "ffffff",
        "black" => "000000",
        other => other.trim_start_matches('#'),
    };
    match u32::from_str_radix(digits, 16).map(u32::to_be_bytes) {
        Ok([_, red, green, blue]) if digits.len() == 6 => Ok([red, green, blue]),
        _ => Err("use white, black or six hexadecimal digits".into()),
    }
}
