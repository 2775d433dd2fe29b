//! Why a row goes to `err`, or deserves a warning.

use super::row::Row;
use crate::event::WarningKind;
use crate::event::json::excerpt;

pub(super) fn check(row: &Row, columns: &[String], delimiter: u8) -> Result<(), String> {
    const AS_TEXT: &str = "if quotes are ordinary text here, set `quoting: false`";
    if row.has_stray_quote {
        return Err(format!("a cell goes on after its closing quote; {AS_TEXT}"));
    } else if row.width() != columns.len() {
        let found = if row.width() > columns.len() { "more".to_owned() } else { row.width().to_string() };
        return Err(format!(
            "the header has {} columns, but this row has {found}; they are {}",
            columns.len(),
            listed(columns)
        ));
    } else if !row.is_utf8() {
        return Err(NOT_UTF8.into());
    }
    if delimiter == b'\t' && row.cells().any(|cell| cell.contains(&b'\n') && cell.contains(&b'\t')) {
        WarningKind::CsvQuotes.raise(|| format!("a quoted cell holds what looks like further rows; {AS_TEXT}"));
    } else if delimiter == b';' {
        row.cells().for_each(warn_of_grouped_number);
    }
    Ok(())
}

/// Where cells end in `;`, `20.000` is often twenty thousand.
#[inline]
pub(super) fn warn_of_grouped_number(cell: &[u8]) {
    if let [first @ b'1'..=b'9', rest @ .., b'.', a, b, c] = cell
        && rest.len() < 3
        && rest.iter().chain([first, a, b, c]).all(u8::is_ascii_digit)
    {
        WarningKind::Format.raise(|| {
            let cell = String::from_utf8_lossy(cell);
            format!(
                "as a number, `{cell}` has a decimal point; if the dot is a thousands separator, remove it with \
                `replace`"
            )
        });
    }
}

pub(super) const NOT_UTF8: &str = "not valid UTF-8; save the file as UTF-8, or set `encoding`";

pub(super) fn listed(columns: &[String]) -> String {
    format!("`{}`", excerpt(&columns[..columns.len().min(20)].join("`, `")))
}
