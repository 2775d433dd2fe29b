//! The cells of one row.

use std::collections::HashSet;

use csv_core::{ReadFieldResult, ReaderBuilder};

use crate::codec::records::BYTE_ORDER_MARK;
use crate::event::json;
use crate::event::words::plain_text;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub has_quotes: bool,
    /// A space after a delimiter is no part of the cell.
    pub is_spaced: bool,
}

pub(super) struct Row {
    reader: csv_core::Reader,
    dialect: Dialect,
    text: Vec<u8>,
    ends: Vec<usize>,
    /// Some cell goes on after its closing quote.
    pub has_stray_quote: bool,
}

impl Row {
    pub fn new(dialect: Dialect) -> Row {
        let reader = ReaderBuilder::new().delimiter(dialect.delimiter).quoting(dialect.has_quotes).build();
        Row { reader, dialect, text: vec![0; 1024], ends: Vec::new(), has_stray_quote: false }
    }

    /// Reads the row at the start of `bytes` and returns its length, or `None` if it is not whole.
    /// Reading stops early at the first cell after `most` cells that is not blank.
    pub fn read(&mut self, bytes: &[u8], ended: bool, most: usize) -> Option<usize> {
        self.reader.reset();
        self.ends.clear();
        self.has_stray_quote = false;
        // Concatenated files repeat the byte-order mark.
        let mut input = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
        let mut read = bytes.len() - input.len();
        let mut written = 0;
        if let [b'\n' | b'\r', ..] = input {
            return Some(read + 1);
        }
        // A line end stands in for the end of input, so that an open quote is not taken as closed.
        let mut line_end = ended.then_some(&b"\n"[..]);
        let mut cell_start = read;
        loop {
            if input.is_empty() {
                input = line_end.take()?;
            }
            let (result, taken, given) = self.reader.read_field(input, &mut self.text[written..]);
            input = &input[taken..];
            read += taken;
            written += given;
            match result {
                ReadFieldResult::OutputFull => self.text.resize(self.text.len() * 2, 0),
                ReadFieldResult::Field { record_end } => {
                    let cell = &self.text[self.ends.last().copied().unwrap_or(0)..written];
                    self.has_stray_quote |= self.dialect.has_quotes && is_misquoted(&bytes[cell_start..read - 1], cell);
                    let surplus = self.ends.len() >= most;
                    let (has_content, length) = (!cell.trim_ascii().is_empty(), cell.len());
                    if !surplus || has_content {
                        self.ends.push(written);
                    } else {
                        written -= length;
                    }
                    if record_end || (surplus && has_content) {
                        return Some(read.min(bytes.len()));
                    } else if self.dialect.is_spaced && input.starts_with(b" ") {
                        input = &input[1..];
                        read += 1;
                    }
                    cell_start = read;
                }
                ReadFieldResult::InputEmpty | ReadFieldResult::End => {}
            }
        }
    }

    pub fn width(&self) -> usize {
        self.ends.len()
    }

    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(&0).chain(&self.ends).zip(&self.ends).map(|(&start, &end)| &self.text[start..end])
    }

    pub fn is_utf8(&self) -> bool {
        let text = &self.text[..self.ends.last().copied().unwrap_or(0)];
        text.is_ascii() || self.cells().all(|cell| std::str::from_utf8(cell).is_ok())
    }

    pub fn is_blank(&self) -> bool {
        self.cells().all(|cell| cell.trim_ascii().is_empty())
    }

    pub fn column_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.cells().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect();
        names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
        unique_names(names)
    }

    /// The cells must be UTF-8.
    pub fn write_json(&self, columns: &[String], out: &mut Vec<u8>) {
        for (index, (name, cell)) in columns.iter().zip(self.cells()).enumerate() {
            out.push(if index == 0 { b'{' } else { b',' });
            json::write_string(out, name);
            out.push(b':');
            match cell {
                b"" => out.extend_from_slice(b"null"),
                _ if let Some(text) = plain_text(cell) => json::write_string(out, text),
                _ => json::write_string(out, &String::from_utf8_lossy(cell)),
            }
        }
        out.push(b'}');
    }
}

/// Gives every column a name of its own, so that no cell hides another.
pub(super) fn unique_names(mut names: Vec<String>) -> Vec<String> {
    let mut taken = HashSet::new();
    for (index, name) in names.iter_mut().enumerate() {
        while name.is_empty() || !taken.insert(name.clone()) {
            *name = format!("{}_{}", if name.is_empty() { "column" } else { name.as_str() }, index + 1);
        }
    }
    names
}

/// Whether a cell goes on after its closing quote. `csv_core` takes such text as more of the cell, and drops the
/// quotes.
fn is_misquoted(written: &[u8], cell: &[u8]) -> bool {
    let padding = || written.len() - written.trim_ascii_end().len();
    written.starts_with(b"\"")
        && !(written.trim_ascii_end().ends_with(b"\"")
            && written.len() > padding() + 1
            && written.len() == cell.len() + 2 + memchr::memchr_iter(b'"', cell).count())
}
