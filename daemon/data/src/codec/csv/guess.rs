//! What the first lines of a table suggest about its header and its delimiter.

use super::check::listed;
use super::row::{Dialect, Row, unique_names};
use crate::event::WarningKind;
use crate::event::json::excerpt;

/// Of the delimiters that split the rows equally well, the last wins: a comma is the likeliest to be part of a cell.
pub(super) const DELIMITERS: [u8; 4] = [b'|', b',', b';', b'\t'];
const SAMPLE_ROWS: usize = 24;
pub(super) const MAX_COLUMNS: usize = 16_384;

/// The column names in a line such as `#Fields: date time` of a W3C log, or `#fields` of a Zeek log.
pub(super) fn field_names(line: &[u8]) -> Option<Vec<String>> {
    let names = line.strip_prefix(b"#Fields:").or_else(|| line.strip_prefix(b"#fields\t"))?;
    let names: Vec<_> = String::from_utf8_lossy(names).split_whitespace().take(MAX_COLUMNS).map(Into::into).collect();
    (!names.is_empty()).then(|| unique_names(names))
}

/// A quick test that nearly every row of data fails: one of the first two cells is the name of a column.
pub(super) fn may_be_another_header(row: &Row, columns: &[String]) -> bool {
    columns.len() > 1 && row.cells().take(2).any(|cell| columns.iter().any(|name| name.as_bytes() == cell))
}

/// Whether the rows that have come are too few to tell a title from the header of one column.
pub(super) fn may_be_title(bytes: &[u8]) -> bool {
    let mut lines = bytes.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    let is_split = |line: &[u8]| line.iter().any(|byte| DELIMITERS.contains(byte));
    lines.next().is_some_and(|first| !is_split(first)) && lines.next().is_none_or(is_split) && lines.next().is_none()
}

pub(super) fn warn_of_unlikely_header(columns: &[String], title: Option<&[u8]>) {
    let why = match title.map(String::from_utf8_lossy) {
        Some(title) => format!("the line `{}` above it is skipped as a title", excerpt(&title)),
        None if columns.iter().any(|name| name.parse::<f64>().is_ok_and(f64::is_finite)) => "it holds a number".into(),
        None if columns.first().is_some_and(|name| name.starts_with(['#', '{'])) => "that line does not look like a \
            header"
            .into(),
        None => return,
    };
    let advice = "if that is wrong, set `columns`, `delimiter` or `codec`";
    WarningKind::CsvHeader.raise(|| format!("the CSV header is taken to be {}, and {why}; {advice}", listed(columns)));
}

/// How many of the first rows have the commonest number of cells, and that number.
pub(super) fn usual_width(mut bytes: &[u8], dialect: Dialect, ended: bool) -> (usize, usize) {
    let mut row = Row::new(dialect);
    let mut widths = Vec::new();
    while widths.len() < SAMPLE_ROWS
        && let Some(length @ 1..) = row.read(bytes, ended, MAX_COLUMNS)
    {
        if !row.is_blank() {
            widths.push(row.width());
        }
        bytes = &bytes[length..];
    }
    let count = |width: usize| (widths.iter().filter(|&&other| other == width).count(), width);
    // Of equally common widths the first wins, since it is the header's.
    widths.iter().rev().map(|&width| count(width)).max_by_key(|&(rows, _)| rows).unwrap_or_default()
}
