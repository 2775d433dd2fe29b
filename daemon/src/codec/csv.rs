//! Reads CSV: finds the delimiter and the header, and turns each row into a JSON object.

use std::collections::HashSet;

use csv_core::{ReadFieldResult, ReaderBuilder};
use serde::{Deserialize, Serialize};

use super::Chunk;
use crate::event::json;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLE_ROWS: usize = 24;
const MOST_COLUMNS: usize = 16_384;

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct Header {
    pub delimiter: Option<u8>,
    pub columns: Option<Vec<String>>,
}

impl Header {
    pub fn new(delimiter: Option<u8>, columns: Option<Vec<String>>) -> Header {
        Header { delimiter, columns }
    }

    /// Adds each whole row of `bytes`, which are whole lines, to `chunk`. Returns the bytes used.
    pub fn cut(&mut self, bytes: &[u8], ended: bool, limit: usize, chunk: &mut Chunk) -> usize {
        let Some(mut at) = self.read(bytes, ended || bytes.len() > limit, chunk) else { return 0 };
        let (Some(delimiter), Some(columns)) = (self.delimiter, &self.columns) else { return 0 };
        let (mut row, mut line) = (Row::new(delimiter), newlines(&bytes[..at]));
        while at < bytes.len() {
            let rest = &bytes[at..];
            let first_line = memchr::memchr(b'\n', rest).map_or(rest.len(), |newline| newline + 1);
            let read = row.read(&rest[..rest.len().min(limit + 2)], ended && rest.len() <= limit, columns.len());
            let fault = match read {
                None if first_line > limit => {
                    chunk.refuse_oversized(line, rest, limit);
                    None
                }
                None if ended || rest.len() > limit => Some("a quote in this row is never closed".to_owned()),
                None => break,
                // A spreadsheet's empty rows have no quotes. A row that was written for an event of nulls has.
                Some(length) if row.is_blank() && !rest[..length].contains(&b'"') => None,
                Some(_) => row.push_json(columns, line, chunk).err(),
            };
            // After a fault only the first line is given up: a stray quote may have swallowed good rows.
            let length = read.filter(|_| fault.is_none()).unwrap_or(first_line);
            if let Some(why) = fault {
                chunk.refuse(line, rest[..first_line].trim_ascii_end(), why);
            }
            line += newlines(&rest[..length]);
            at += length;
        }
        at
    }

    /// Reads what is not yet known of the header, and returns where the rows start.
    pub fn read(&mut self, bytes: &[u8], ended: bool, chunk: &mut Chunk) -> Option<usize> {
        if self.delimiter.is_some() && self.columns.is_some() {
            return Some(0);
        }
        // Spreadsheets may announce the delimiter in a line of its own.
        let (mut at, announced) = match bytes {
            [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => (5, Some(*delimiter)),
            _ => (0, None),
        };
        let delimiter = self.delimiter.or(announced).unwrap_or_else(|| detect(&bytes[at..], ended));
        let (_, width) = usual_width(&bytes[at..], delimiter, ended);
        let mut row = Row::new(delimiter);
        while self.columns.is_none() {
            let start = at;
            at += row.read(&bytes[at..], ended, MOST_COLUMNS).filter(|&length| length > 0)?;
            let text = bytes[start..at].trim_ascii();
            let is_title = row.cells().skip(1).all(<[u8]>::is_empty) && width > row.ends.len().min(2);
            if row.is_blank() {
                continue;
            } else if is_title {
                tracing::info!("passing over `{}` above the CSV header", json::excerpt(&String::from_utf8_lossy(text)));
                continue;
            } else if std::str::from_utf8(text).is_err() {
                chunk.refuse(newlines(&bytes[..start]), text, NOT_UTF8);
            }
            self.columns = Some(row.column_names());
        }
        self.delimiter = Some(delimiter);
        Some(at)
    }
}

const NOT_UTF8: &str = "not valid UTF-8; save the file as UTF-8, or as UTF-16 with a byte-order mark";

fn newlines(bytes: &[u8]) -> u32 {
    memchr::memchr_iter(b'\n', bytes).count() as u32
}

/// The delimiter that splits the first rows most evenly.
fn detect(bytes: &[u8], ended: bool) -> u8 {
    let score = |&delimiter: &u8| Some(usual_width(bytes, delimiter, ended)).filter(|&(_, width)| width > 1);
    DELIMITERS.into_iter().rev().max_by_key(score).unwrap_or(b',')
}

/// How many of the first rows have the commonest number of cells, and that number.
fn usual_width(mut bytes: &[u8], delimiter: u8, ended: bool) -> (usize, usize) {
    let (mut row, mut widths) = (Row::new(delimiter), Vec::new());
    while widths.len() < SAMPLE_ROWS
        && let Some(length @ 1..) = row.read(bytes, ended, MOST_COLUMNS)
    {
        widths.extend((!row.is_blank()).then_some(row.ends.len()));
        bytes = &bytes[length..];
    }
    let count = |width: usize| (widths.iter().filter(|&&other| other == width).count(), width);
    // Of equally common widths the first wins, since it is the header's.
    widths.iter().rev().map(|&width| count(width)).max_by_key(|&(rows, _)| rows).unwrap_or_default()
}

/// The cells of one row.
struct Row {
    reader: csv_core::Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl Row {
    fn new(delimiter: u8) -> Row {
        Row { reader: ReaderBuilder::new().delimiter(delimiter).build(), text: vec![0; 1024], ends: Vec::new() }
    }

    /// Reads the row at the start of `bytes` and returns its length, or `None` if it is not whole.
    /// It stops early at a cell with content past the `most` that fit.
    fn read(&mut self, bytes: &[u8], ended: bool, most: usize) -> Option<usize> {
        self.reader.reset();
        self.ends.clear();
        if let [b'\n' | b'\r', ..] = bytes {
            return Some(1);
        }
        // A line end stands in for the end of input, so that an open quote is not taken as closed.
        let (mut input, mut line_end) = (bytes, ended.then_some(&b"\n"[..]));
        let (mut read, mut written) = (0, 0);
        loop {
            if input.is_empty() {
                input = line_end.take()?;
            }
            let (result, taken, given) = self.reader.read_field(input, &mut self.text[written..]);
            (input, read, written) = (&input[taken..], read + taken, written + given);
            match result {
                ReadFieldResult::OutputFull => self.text.resize(self.text.len() * 2, 0),
                ReadFieldResult::Field { record_end } => {
                    let surplus = self.ends.len() >= most;
                    let has_content = written > self.ends.last().copied().unwrap_or(0);
                    self.ends.extend((!surplus || has_content).then_some(written));
                    if record_end || (surplus && has_content) {
                        return Some(read.min(bytes.len()));
                    }
                }
                ReadFieldResult::InputEmpty | ReadFieldResult::End => {}
            }
        }
    }

    fn cells(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(&0).chain(&self.ends).zip(&self.ends).map(|(&start, &end)| &self.text[start..end])
    }

    fn is_blank(&self) -> bool {
        self.cells().all(|cell| cell.trim_ascii().is_empty())
    }

    /// Every column gets a name of its own, so that no cell hides another.
    fn column_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.cells().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect();
        names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
        let mut taken = HashSet::new();
        for (index, name) in names.iter_mut().enumerate() {
            while name.is_empty() || !taken.insert(name.clone()) {
                *name = format!("{}_{}", if name.is_empty() { "column" } else { name.as_str() }, index + 1);
            }
        }
        names
    }

    fn push_json(&self, columns: &[String], line: u32, chunk: &mut Chunk) -> Result<(), String> {
        let (cells, wanted) = (self.ends.len(), columns.len());
        if cells != wanted {
            let found = if cells > wanted { "more".to_owned() } else { cells.to_string() };
            return Err(format!("the header has {wanted} columns, but this row has {found}"));
        }
        if self.cells().any(|cell| std::str::from_utf8(cell).is_err()) {
            return Err(NOT_UTF8.into());
        }
        chunk.push_written(line, |out| {
            for (index, (name, cell)) in columns.iter().zip(self.cells()).enumerate() {
                out.push(if index == 0 { b'{' } else { b',' });
                json::write_string(out, name);
                out.push(b':');
                match cell {
                    b"" => out.extend_from_slice(b"null"),
                    _ => json::write_string(out, &String::from_utf8_lossy(cell)),
                }
            }
            out.push(b'}');
        });
        Ok(())
    }
}
