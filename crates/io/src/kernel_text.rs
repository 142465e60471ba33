//! Kernels as people type them and spreadsheets save them.
//!
//! A semicolon can end a row or a cell, and a comma can end a cell or be a decimal mark. Each is read in the
//! one way that makes sense of the table; where two do, that is an error.

use faltung_core::Kernel;

use crate::{Error, Result};

/// Taken for comments, these would silently remove a row or a column.
const SPREADSHEET_ERRORS: [&str; 7] =
    ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];

/// Parses a table that was typed, such as `1 2 1; 2 4 2; 1 2 1`. On a single line, semicolons end rows.
pub fn parse_kernel(text: &str) -> Result<Kernel> {
    parse(text.trim_start_matches('\u{feff}'), Origin::Typed)
}

/// Parses a table from a file.
pub(crate) fn parse_saved(text: &str) -> Result<Kernel> {
    parse(text, Origin::Saved)
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Typed,
    Saved,
}

/// The text of one row, and the line that it stands on.
struct Row<'a> {
    line: usize,
    text: &'a str,
}

fn parse(text: &str, origin: Origin) -> Result<Kernel> {
    let text = text.replace("\r\n", "\n");
    let lines: Vec<String> = text.split(['\n', '\r']).map(content).collect();
    let rows = rows(&lines, origin)?;
    refuse_column_of_decimal_commas(&rows)?;
    let table: Vec<Vec<&str>> = rows.iter().map(Row::cells).collect::<Result<_>>()?;
    let commas_are_decimal = table
        .iter()
        .flatten()
        .any(|cell| has_decimal_comma(cell) && !may_group_thousands(cell, ','));

    let columns = table.first().map_or(0, Vec::len);
    let mut weights = Vec::new();
    for (row, cells) in rows.iter().zip(&table) {
        for cell in cells {
            weights.push(row.weight(cell, commas_are_decimal)?);
        }
        if cells.len() != columns {
            return row.fail(format!(
                "the table is ragged: the row {} is {} wide, but the first is {columns} wide",
                excerpt(row.text),
                cells.len()
            ));
        }
    }
    Ok(Kernel::dense(rows.len(), columns, &weights)?)
}

/// A line without its comment, with plain minus signs and with no spaces inside fractions.
fn content(line: &str) -> String {
    // A percent sign after a number is no comment. `sep=` is Excel's hint at the separator.
    if ["%", "sep=", "```"].iter().any(|start| line.trim_start().starts_with(start)) {
        return String::new();
    }
    let starts_comment =
        |&at: &usize| !SPREADSHEET_ERRORS.iter().any(|e| line[at..].starts_with(e));
    let hash = line.find('#').filter(starts_comment);
    let end = hash.into_iter().chain(line.find("//")).min().unwrap_or(line.len());
    let parts: Vec<&str> = line[..end].split('/').map(|part| part.trim_matches(' ')).collect();
    parts.join("/").replace(['−', '–'], "-")
}

fn is_separator(character: char) -> bool {
    character.is_whitespace() || matches!(character, ',' | ';')
}

/// Rows end at line ends, at closing brackets and, unless they separate cells, at semicolons.
fn rows(lines: &[String], origin: Origin) -> Result<Vec<Row<'_>>> {
    let mut rows = Vec::new();
    for (line, text) in (1..).zip(lines) {
        for text in text.split([']', '}']) {
            let text = match text.rsplit_once(['[', '{']) {
                Some((before, inside))
                    if before.chars().all(|c| is_separator(c) || "[{".contains(c)) =>
                {
                    inside
                }
                _ => text,
            };
            if !text.chars().all(|character| is_separator(character) || character == '"') {
                rows.push(Row { line, text: text.trim_end_matches(is_separator).trim_start() });
            }
        }
    }
    let holds_one_value = |part: &str| {
        let part = unquoted(part);
        !part.contains(is_separator) || has_decimal_comma(part)
    };
    let semicolons_end_rows = match &rows[..] {
        [_] if origin == Origin::Typed => true,
        [row] if row.text.contains(';') && row.text.split(';').all(holds_one_value) => {
            return row.fail(format!(
                "{} is ambiguous, as semicolons may separate rows or values: put each row on a line of \
                 its own, with spaces between its values and decimal points in them",
                excerpt(row.text)
            ));
        }
        _ => rows.iter().all(|row| !row.text.split(';').all(holds_one_value)),
    };
    if !semicolons_end_rows {
        return Ok(rows);
    }
    let parts = rows
        .iter()
        .flat_map(|row| row.text.split(';').map(|text| Row { line: row.line, text: text.trim() }));
    Ok(parts.collect())
}

/// `0,25` above `0,5` would pass for two columns. Nobody means a first column of zeros, so ask.
fn refuse_column_of_decimal_commas(rows: &[Row]) -> Result<()> {
    let is_fraction = |row: &Row| {
        has_decimal_comma(row.text) && row.text.trim_start_matches('-').starts_with("0,")
    };
    match rows.first() {
        Some(first) if rows.iter().all(is_fraction) => first.ambiguous_commas(),
        _ => Ok(()),
    }
}

fn unquoted(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map_or(cell, str::trim)
}

/// Whether it is one number if its comma is a decimal mark.
fn has_decimal_comma(cell: &str) -> bool {
    cell.contains(',') && cell.replace(',', ".").parse::<f64>().is_ok()
}

/// Whether it looks like `1,250`, which is a thousand times more in some countries than in others.
fn may_group_thousands(cell: &str, mark: char) -> bool {
    cell.trim_start_matches(['-', '+']).split_once(mark).is_some_and(|(left, right)| {
        matches!(left.as_bytes(), [b'1'..=b'9', rest @ ..] if rest.len() < 3)
            && right.len() == 3
            && right.bytes().all(|byte| byte.is_ascii_digit())
    })
}

impl<'a> Row<'a> {
    fn cells(&self) -> Result<Vec<&'a str>> {
        let split = |separator: char| -> Vec<&'a str> {
            let mut quoted = false;
            let ends_cell = |character| {
                quoted ^= character == '"';
                character == separator && !quoted
            };
            self.text.split(ends_cell).map(unquoted).collect()
        };
        if self.text.contains(';') {
            return Ok(split(';'));
        }
        let is_one_word = |cell: &&str| !cell.contains(char::is_whitespace);
        let by_comma = split(',');
        if by_comma.iter().all(is_one_word) {
            // The `05` of `0,05` is not how anyone writes five.
            let is_padded = |cell: &&str| matches!(cell.as_bytes(), [b'0', b'0'..=b'9', ..]);
            let is_split_decimal = by_comma[1..].iter().any(is_padded);
            return if is_split_decimal { self.ambiguous_commas() } else { Ok(by_comma) };
        }
        let by_tab = split('\t');
        if by_tab.iter().all(is_one_word) {
            return Ok(by_tab);
        }
        if by_comma.len() > 1 && !self.text.contains(char::is_alphabetic) {
            return self.ambiguous_commas();
        }
        Ok(self.text.split_whitespace().map(unquoted).collect())
    }

    fn weight(&self, cell: &str, commas_are_decimal: bool) -> Result<f64> {
        let shown = || excerpt(cell);
        if cell.is_empty() {
            return self
                .fail(format!("{} has an empty cell: write 0 for no weight", excerpt(self.text)));
        }
        if may_group_thousands(cell, if commas_are_decimal { '.' } else { ',' }) {
            return self.fail(format!(
                "{} is ambiguous: use decimal points throughout, and no thousands separators",
                shown()
            ));
        }
        let number = |text: &str| text.replace(',', ".").parse::<f64>().ok();
        let weight = match cell.split_once('/') {
            Some((above, below)) => number(above).zip(number(below)).map(|(a, b)| a / b),
            None => number(cell),
        };
        match weight {
            Some(weight) if weight.is_finite() => Ok(weight),
            Some(_) => self.fail(format!("{} is not finite", shown())),
            None => self.fail(format!("{} is not a number (start a comment with \"# \")", shown())),
        }
    }

    fn ambiguous_commas<T>(&self) -> Result<T> {
        self.fail(format!(
            "{} is ambiguous, as commas may separate values or be decimal marks: use decimal points, \
             and spaces between values",
            excerpt(self.text)
        ))
    }

    fn fail<T>(&self, cause: String) -> Result<T> {
        Err(Error::Table { line: self.line, cause })
    }
}

/// Quotes the user's text, or the start of it.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
