//! `csv`: each record is a row, under a header that names the columns.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use crate::codec::csv::Header;
use crate::codec::format::{Format, Framing, RecordWriter, WriteOptions};
use crate::codec::records::{BYTE_ORDER_MARK, Records};
use crate::event::{Builder, Event, Form, Path, Raw, json};

/// Searching an event for each column takes quadratic time, so a wider one goes through a hash table.
const MAX_SEARCHED_FIELDS: usize = 512;

pub struct Csv;

impl Format for Csv {
    fn framing(&self) -> Framing {
        Framing::CsvRows
    }

    fn media_type(&self) -> &'static str {
        "text/csv; charset=utf-8"
    }

    fn decode(&self, record: &[u8], origin: u32, events: &mut Builder) -> Result<u64, String> {
        // The framing has the header, so it has made an object of the row already.
        events.push_json(record, origin).map(|()| 0).map_err(|error| error.to_string())
    }

    /// A stream that has a header already keeps to it.
    fn writer(&self, options: &WriteOptions, head: &[u8]) -> Box<dyn RecordWriter> {
        let mut writer = CsvWriter { options: options.clone(), header: None, text: String::new() };
        let mut header = Header::new(options.delimiter, None, true);
        let head = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head);
        if !head.is_empty() && header.read(head, true, &mut Records::default()).is_some() {
            let unescaped =
                |name: String| name.strip_prefix('\'').filter(|rest| is_formula(rest)).map_or(name.clone(), Into::into);
            writer.options.delimiter = header.delimiter;
            writer.header = header.columns.map(|columns| paths_of(columns.into_iter().map(unescaped)));
        }
        Box::new(writer)
    }
}

struct CsvWriter {
    options: WriteOptions,
    /// The header, once the stream has one.
    header: Option<Vec<Path>>,
    /// For a cell without its escapes.
    text: String,
}

fn paths_of(names: impl IntoIterator<Item = String>) -> Vec<Path> {
    IndexSet::<String>::from_iter(names).iter().map(|name| Path::field(name)).collect()
}

impl RecordWriter for CsvWriter {
    fn write(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        let CsvWriter { options, header, text } = self;
        let (fields, delimiter) = (event.raw_members().len(), options.delimiter.unwrap_or(b','));
        if fields == 0 && (header.is_none() && options.columns.is_none() || event.form() == Form::Opaque) {
            return Err("an event with no fields cannot be a CSV row here".into());
        }
        if let Some(columns) = &options.columns
            && matches!(event.field("@op"), Some(b"\"-U\"" | b"\"-D\""))
            && !columns.iter().any(|name| name == "@op")
        {
            return Err("this changelog row retracts an earlier row, which the CSV would not show; add `@op` to \
                `columns`"
                .into());
        }
        let header = header.get_or_insert_with(|| {
            let own = || event.members().map(|(name, _)| name.into_owned()).collect();
            let columns = paths_of(options.columns.clone().unwrap_or_else(own));
            write_row(&columns, delimiter, out, |column, out| write_cell(options, &column.name, true, out));
            out.push(b'\n');
            columns
        });
        let (start, mut found) = (out.len(), 0);
        if fields <= MAX_SEARCHED_FIELDS {
            write_row(header, delimiter, out, |column, out| {
                if let Some(value) = event.raw(column) {
                    found += 1;
                    write_value(options, value, text, out);
                }
            });
        } else {
            let values: HashMap<_, _> = event.members().collect();
            write_row(header, delimiter, out, |column, out| {
                if let Some(value) = values.get(&*column.name).filter(|value| **value != b"null") {
                    write_cell(options, &json::as_text(value), value.starts_with(b"\""), out);
                }
            });
        }
        if found < fields && options.columns.is_none() {
            let known: HashSet<&str> = header.iter().map(|column| &*column.name).collect();
            if let Some((name, _)) = event.members().find(|(name, _)| !known.contains(&**name)) {
                out.truncate(start);
                let name = json::excerpt(&name);
                return Err(format!("the CSV header has no column `{name}`; list the wanted ones in `columns`"));
            }
        }
        Ok(())
    }

    /// A record that stands alone has a header of its own, unless `columns` tells its reader what the cells are.
    fn write_alone(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        match &self.options.columns {
            Some(columns) => {
                self.header.get_or_insert_with(|| paths_of(columns.clone()));
            }
            None => self.header = None,
        }
        self.write(event, out)
    }
}

fn is_formula(text: &str) -> bool {
    let is_number = || text.bytes().all(|byte| b"0123456789+-.eE".contains(&byte)) && text.parse::<f64>().is_ok();
    (text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@'])) && !is_number()
}

#[inline(always)]
fn write_row(columns: &[Path], delimiter: u8, out: &mut Vec<u8>, mut write: impl FnMut(&Path, &mut Vec<u8>)) {
    let start = out.len();
    for column in columns {
        write(column, out);
        out.push(delimiter);
    }
    out.truncate(start.max(out.len().saturating_sub(1)));
    if out[start..].iter().all(|&byte| byte == delimiter) {
        out.splice(start..start, *b"\"\"");
    }
}

#[inline(always)]
fn write_value(options: &WriteOptions, value: Raw, text: &mut String, out: &mut Vec<u8>) {
    let (delimiter, body) = (options.delimiter.unwrap_or(b','), value.unquoted());
    let is_special = |byte| (byte == delimiter) | (byte == b'"') | (byte == b'\\') | (byte == b',') | (byte == b';');
    match value.bytes() {
        b"null" => {}
        // No formula starts with these.
        [b'"', b'/'..=b'9' | b'A'..=b'z', ..] | [b'-'..=b'9' | b't' | b'f', ..] if !body.contains(is_special) => {
            body.append_to(out)
        }
        [b'"', ..] => {
            text.clear();
            json::unescape_with(body.bytes(), |piece| text.push_str(piece));
            write_cell(options, text, true, out);
        }
        other => write_cell(options, &json::as_text(other), false, out),
    }
}

/// `is_text` is false for a number or other JSON.
fn write_cell(options: &WriteOptions, text: &str, is_text: bool, out: &mut Vec<u8>) {
    let delimiter = options.delimiter.unwrap_or(b',');
    // Other delimiters are quoted too: a spreadsheet that splits on one would find a formula behind it.
    let needs_quotes = text.bytes().any(|byte| byte == delimiter || b"\",;\t\r\n".contains(&byte));
    if needs_quotes {
        out.push(b'"');
    }
    if is_text && options.escape_formulas && is_formula(text) {
        out.push(b'\'');
    }
    // Each byte is written twice, and the second stays only for a quote. That needs no branch.
    let mut end = out.len();
    out.resize(end + 2 * text.len(), 0);
    for byte in text.bytes() {
        out[end..end + 2].fill(byte);
        end += 1 + usize::from(byte == b'"');
    }
    out.truncate(end);
    if needs_quotes {
        out.push(b'"');
    }
}
