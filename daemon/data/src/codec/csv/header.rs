//! Reads CSV: finds the delimiter and the header, and where each row ends.
//!
//! A row that may be more than one line of data is turned into a JSON object here. The others are left to [`Table`].

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::check::{NOT_UTF8, check, listed};
use super::guess::{
    DELIMITERS, MAX_COLUMNS, field_names, may_be_another_header, may_be_title, usual_width, warn_of_unlikely_header,
};
use super::row::{Dialect, Row, unique_names};
use super::table::Table;
use crate::codec::records::{BYTE_ORDER_MARK, Input, Records, line_ranges};
use crate::event::WarningKind;

const MAX_COMMENTS: usize = 1_000;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Header {
    pub delimiter: Option<u8>,
    pub columns: Option<Vec<String>>,
    is_unquoted: bool,
    is_spaced: bool,
    /// Lines that start with `#` are comments, as in a W3C or Zeek log.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_directives: bool,
    /// No row has come since the header, so the rows may yet turn out to be wider.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    awaits_rows: bool,
    /// How many of the columns the header itself did not name. A row may lack those.
    #[serde(skip_serializing_if = "is_zero")]
    unnamed: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Header {
    pub fn new(delimiter: Option<u8>, columns: Option<Vec<String>>, has_quotes: bool) -> Header {
        Header { delimiter, columns, is_unquoted: !has_quotes, ..Header::default() }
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
        let Some(delimiter) = self.delimiter else { return 0 };
        let mut row = Row::new(self.dialect(delimiter));
        let mut line = newlines(&bytes[..at]);
        let mut table: Option<Arc<Table>> = None;
        while at < bytes.len() {
            if let Some(columns) = self.columns.as_ref().filter(|_| records.takes_rows && !self.awaits_rows) {
                if !table.as_ref().is_some_and(|table| table.has_columns(columns, columns.len() - self.unnamed)) {
                    table = Table::new(self.dialect(delimiter), columns, columns.len() - self.unnamed);
                }
                records.takes_rows = table.is_some();
                if let Some(table) = &table
                    && let (count @ 1.., length) = table.count_lines(&bytes[at..], limit)
                {
                    records.push_rows(line, count, &bytes[at..at + length], table.clone());
                    (line, at) = (line + count, at + length);
                    continue;
                }
            }
            let rest = &bytes[at..];
            let first_line = memchr::memchr(b'\n', rest).map_or(rest.len(), |newline| newline + 1);
            if self.has_directives && rest.starts_with(b"#") {
                self.columns = field_names(&rest[..first_line]).or(self.columns.take());
                line += newlines(&rest[..first_line]);
                at += first_line;
                continue;
            }
            if self.awaits_rows {
                self.name_further_columns(rest, self.dialect(delimiter), ended);
            }
            let Some(columns) = &self.columns else { return at };
            let named = columns.len() - self.unnamed;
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
                Some(_) if named > 1 && row.cells().eq(columns[..named].iter().map(String::as_bytes)) => None,
                Some(_) if may_be_another_header(&row, columns) && self.take_another_header(&rest[..first_line]) => {
                    None
                }
                Some(_) => {
                    let columns = self.columns.as_deref().unwrap_or_default();
                    let columns = if row.width() == named { &columns[..named] } else { columns };
                    let checked = check(&row, columns, delimiter);
                    if checked.is_ok() {
                        records.push_written(line, |out| row.write_json(columns, out));
                    }
                    checked.err()
                }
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

    /// Some programs write more cells in every row than their header names. A single wider row is a mistake instead.
    fn name_further_columns(&mut self, rows: &[u8], dialect: Dialect, ended: bool) {
        let mut row = Row::new(dialect);
        let Some(columns) = &mut self.columns else { return };
        if row.read(rows, ended, columns.len()).is_none() || row.is_blank() {
            return;
        }
        self.awaits_rows = false;
        let (_, width) = usual_width(rows, dialect, ended);
        let mut names = columns.clone();
        names.resize(width.max(names.len()), String::new());
        if row.width() > columns.len() && width > columns.len() {
            self.unnamed = width - columns.len();
            *columns = unique_names(names);
            WarningKind::CsvHeader.raise(|| {
                format!("the rows have more cells than the CSV header names, so the columns are {}", listed(columns))
            });
        }
    }

    /// Takes `line` as the header of the rows that follow, if it names the columns of another export of the same table.
    fn take_another_header(&mut self, line: &[u8]) -> bool {
        let (Some(delimiter), Some(old)) = (self.delimiter, &self.columns) else { return false };
        let mut row = Row::new(self.dialect(delimiter));
        if row.read(line, true, MAX_COLUMNS).is_none() {
            return false;
        }
        let (old, new) = (&old[..old.len() - self.unnamed], row.column_names());
        let known: HashSet<_> = old.iter().collect();
        let shared = new.iter().filter(|name| known.contains(name)).count();
        // A row of the same width is valid data, so only the same names or the mark of a joined file make it a header.
        let is_header = if new.len() == old.len() && !line.starts_with(BYTE_ORDER_MARK) {
            shared == old.len()
        } else {
            2 * shared > old.len().min(new.len())
        };
        if is_header {
            WarningKind::CsvHeader.raise(|| format!("the CSV header changes midway, to {}", listed(&new)));
            self.columns = Some(new);
            self.unnamed = 0;
        }
        is_header
    }

    /// Passes over the comments above the table, and returns where they end.
    fn read_comments(&mut self, bytes: &[u8], ended: bool) -> Option<usize> {
        let is_comment = |line: &Range<usize>| matches!(bytes[line.clone()].trim_ascii(), [] | [b'#', ..]);
        let comments: Vec<_> = line_ranges(bytes).take_while(is_comment).collect();
        let end = comments.last().map_or(0, |last| last.end);
        let table = &bytes[end..];
        if !bytes[..end].contains(&b'#') {
            return Some(0);
        } else if table.is_empty() && !ended && comments.len() < MAX_COMMENTS {
            return None;
        }
        if let Some(names) = comments.iter().rev().find_map(|line| field_names(&bytes[line.clone()])) {
            let first_row = table.split(|&byte| byte == b'\n').next().unwrap_or_default();
            self.delimiter.get_or_insert(if first_row.contains(&b'\t') { b'\t' } else { b' ' });
            self.columns = Some(names);
            self.has_directives = true;
            return Some(end);
        }
        // A line that has as many cells as the rows is their header, although it starts with `#`.
        let dialect = self.dialect(self.delimiter.unwrap_or_else(|| self.detect(table, ended)));
        let width = |text| usual_width(text, dialect, true).1;
        let is_header = |line: &&Range<usize>| table.is_empty() || width(&bytes[(*line).clone()]) == width(table);
        Some(comments.iter().find(is_header).map_or(end, |header| header.start))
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
        if self.columns.is_none() {
            at += self.read_comments(&bytes[at..], ended)?;
        }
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
            self.awaits_rows = true;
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

fn newlines(bytes: &[u8]) -> u32 {
    memchr::memchr_iter(b'\n', bytes).count() as u32
}
