//! Reads CSV: finds the delimiter and the header, and turns each row into a JSON object.

use serde::{Deserialize, Serialize};

use super::row::{Dialect, Row};
use crate::codec::records::{Input, Records};
use crate::event::WarningKind;
use crate::event::json::excerpt;

/// Of the delimiters that split the rows equally well, the last wins: a comma is the likeliest to be part of a cell.
const DELIMITERS: [u8; 4] = [b'|', b',', b';', b'\t'];
const SAMPLE_ROWS: usize = 24;
const MAX_COLUMNS: usize = 16_384;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Header {
    pub delimiter: Option<u8>,
    pub columns: Option<Vec<String>>,
    is_unquoted: bool,
    is_spaced: bool,
}

impl Header {
    pub fn new(delimiter: Option<u8>, columns: Option<Vec<String>>, has_quotes: bool) -> Header {
        Header { delimiter, columns, is_unquoted: !has_quotes, is_spaced: false }
    }

    fn dialect(&self, delimiter: u8) -> Dialect {
        Dialect { delimiter, has_quotes: !self.is_unquoted, is_spaced: self.is_spaced }
    }

    /// Adds each whole row of `bytes`, which are whole lines, to `records`. Returns the bytes used.
    pub fn cut(&mut self, bytes: &[u8], input: Input, limit: usize, records: &mut Records) -> usize {
        let ended = input == Input::Ended;
        if input == Input::Open && bytes.len() <= limit && self.columns.is_none() && may_be_title(bytes) {
            return 0;
        }
        let Some(mut at) = self.read(bytes, ended || bytes.len() > limit, records) else { return 0 };
        let (Some(delimiter), Some(columns)) = (self.delimiter, &self.columns) else { return 0 };
        let mut row = Row::new(self.dialect(delimiter));
        let mut line = newlines(&bytes[..at]);
        while at < bytes.len() {
            let rest = &bytes[at..];
            let first_line = memchr::memchr(b'\n', rest).map_or(rest.len(), |newline| newline + 1);
            let read = row.read(&rest[..rest.len().min(limit + 2)], ended && rest.len() <= limit, columns.len());
            let fault = match read {
                None if first_line > limit => {
                    records.refuse_oversized(line, rest, limit);
                    None
                }
                None if ended || rest.len() > limit => Some("a quote in this row is never closed".to_owned()),
                None => break,
                // A spreadsheet's empty rows have no quotes and are skipped. The row for an event of nulls has quotes.
                Some(length) if row.is_blank() && !rest[..length].contains(&b'"') => None,
                // Concatenated files repeat the header.
                Some(_) if columns.len() > 1 && row.cells().eq(columns.iter().map(String::as_bytes)) => None,
                Some(_) => match check(&row, columns, delimiter) {
                    Ok(()) => {
                        records.push_written(line, |out| row.write_json(columns, out));
                        None
                    }
                    Err(why) => Some(why),
                },
            };
            // After a fault only the first line is given up: a stray quote may have swallowed good rows.
            let length = read.filter(|_| fault.is_none()).unwrap_or(first_line);
            if let Some(why) = fault {
                records.refuse(line, rest[..first_line].trim_ascii_end(), why);
            }
            line += newlines(&rest[..length]);
            at += length;
        }
        at
    }

    /// Reads what is not yet known of the header, and returns where the rows start.
    pub fn read(&mut self, bytes: &[u8], ended: bool, records: &mut Records) -> Option<usize> {
        if self.delimiter.is_some() && self.columns.is_some() {
            return Some(0);
        }
        // Spreadsheets may announce the delimiter in a line of its own.
        let (mut at, announced) = match bytes {
            [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => (5, Some(*delimiter)),
            _ => (0, None),
        };
        let delimiter = self.delimiter.or(announced).unwrap_or_else(|| self.detect(&bytes[at..], ended));
        let (_, width) = usual_width(&bytes[at..], self.dialect(delimiter), ended);
        let mut row = Row::new(self.dialect(delimiter));
        let mut title = None;
        while self.columns.is_none() {
            let start = at;
            at += row.read(&bytes[at..], ended, MAX_COLUMNS).filter(|&length| length > 0)?;
            let text = bytes[start..at].trim_ascii();
            let is_title = row.cells().skip(1).all(<[u8]>::is_empty) && width > row.width().min(2);
            if row.is_blank() {
                continue;
            } else if is_title {
                title.get_or_insert(text);
                continue;
            } else if std::str::from_utf8(text).is_err() {
                records.refuse(newlines(&bytes[..start]), text, NOT_UTF8);
            }
            self.is_spaced = row.width() > 1 && row.cells().skip(1).all(|cell| cell.starts_with(b" "));
            row = Row::new(self.dialect(delimiter));
            row.read(&bytes[start..], ended, MAX_COLUMNS)?;
            warn_of_unlikely_header(self.columns.insert(row.column_names()), title);
        }
        self.delimiter = Some(delimiter);
        Some(at)
    }

    /// The delimiter that splits the first rows most evenly.
    fn detect(&self, bytes: &[u8], ended: bool) -> u8 {
        let score =
            |delimiter| Some(usual_width(bytes, self.dialect(delimiter), ended)).filter(|&(_, width)| width > 1);
        let scores = DELIMITERS.map(|delimiter| (score(delimiter), delimiter));
        let Some(&(best @ Some(_), delimiter)) = scores.iter().max_by_key(|(score, _)| score) else { return b',' };
        if let Some((_, other)) = scores.iter().find(|&&(score, other)| score == best && other != delimiter) {
            let (taken, other) = (char::from(delimiter), char::from(*other));
            WarningKind::CsvDelimiter.raise(|| {
                format!("the CSV delimiter is taken to be {taken:?}, but {other:?} fits too; set `delimiter`")
            });
        }
        delimiter
    }
}

/// Whether the rows that have come are too few to tell a title from the header of one column.
fn may_be_title(bytes: &[u8]) -> bool {
    let mut lines = bytes.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    let is_split = |line: &[u8]| line.iter().any(|byte| DELIMITERS.contains(byte));
    lines.next().is_some_and(|first| !is_split(first)) && lines.next().is_none_or(is_split) && lines.next().is_none()
}

fn warn_of_unlikely_header(columns: &[String], title: Option<&[u8]>) {
    let why = match title.map(String::from_utf8_lossy) {
        Some(title) => format!("`{}` above it is passed over as a title", excerpt(&title)),
        None if columns.iter().any(|name| name.parse::<f64>().is_ok_and(f64::is_finite)) => "it holds a number".into(),
        None if columns.first().is_some_and(|name| name.starts_with(['#', '{'])) => "it does not look like one".into(),
        None => return,
    };
    let advice = "if that is wrong, set `columns`, `delimiter` or `codec`";
    WarningKind::CsvHeader.raise(|| format!("the CSV header is taken to be {}, and {why}; {advice}", listed(columns)));
}

fn listed(columns: &[String]) -> String {
    format!("`{}`", excerpt(&columns[..columns.len().min(20)].join("`, `")))
}

fn check(row: &Row, columns: &[String], delimiter: u8) -> Result<(), String> {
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
    } else if row.cells().any(|cell| std::str::from_utf8(cell).is_err()) {
        return Err(NOT_UTF8.into());
    }
    if delimiter == b'\t' && row.cells().any(|cell| cell.contains(&b'\n') && cell.contains(&b'\t')) {
        WarningKind::CsvQuotes.raise(|| format!("a quoted cell holds what looks like further rows; {AS_TEXT}"));
    } else if delimiter == b';'
        && let Some(cell) = row.cells().find(|cell| is_grouped(cell))
    {
        let cell = String::from_utf8_lossy(cell);
        WarningKind::Format.raise(|| {
            format!("as a number, `{cell}` has a decimal point; if that parts thousands, remove it with `replace`")
        });
    }
    Ok(())
}

/// Where cells end in `;`, `20.000` is often twenty thousand.
fn is_grouped(cell: &[u8]) -> bool {
    matches!(cell, [first @ b'1'..=b'9', rest @ .., b'.', a, b, c]
        if rest.len() < 3 && rest.iter().chain([first, a, b, c]).all(u8::is_ascii_digit))
}

const NOT_UTF8: &str = "not valid UTF-8; save the file as UTF-8, or as UTF-16 with a byte-order mark";

fn newlines(bytes: &[u8]) -> u32 {
    memchr::memchr_iter(b'\n', bytes).count() as u32
}

/// How many of the first rows have the commonest number of cells, and that number.
fn usual_width(mut bytes: &[u8], dialect: Dialect, ended: bool) -> (usize, usize) {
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
