//! `csv`: each record is a row, under a header that names the columns.

use std::borrow::Cow;
use std::ops::Range;

use indexmap::IndexSet;

use crate::codec::csv::Header;
use crate::codec::format::{Format, Framing, RecordWriter, WriteOptions};
use crate::codec::records::{BYTE_ORDER_MARK, Records};
use crate::event::{Builder, Event, Form, json};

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
        let mut writer = CsvWriter { options: options.clone(), header: None, cells: Vec::new() };
        let mut header = Header::new(options.delimiter, None, true);
        let head = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head);
        if !head.is_empty() && header.read(head, true, &mut Records::default()).is_some() {
            let unescaped =
                |name: String| name.strip_prefix('\'').filter(|rest| is_formula(rest)).map_or(name.clone(), Into::into);
            writer.options.delimiter = header.delimiter;
            writer.header = header.columns.map(|columns| columns.into_iter().map(unescaped).collect());
        }
        Box::new(writer)
    }
}

struct CsvWriter {
    options: WriteOptions,
    /// The header, once the stream has one.
    header: Option<IndexSet<String>>,
    /// For each column, where its value lies in the event.
    cells: Vec<Range<usize>>,
}

impl RecordWriter for CsvWriter {
    fn write(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        let CsvWriter { options, header, cells } = self;
        if event.members().next().is_none()
            && (header.is_none() && options.columns.is_none() || event.form() == Form::Opaque)
        {
            return Err("an event with no fields cannot be a CSV row here".into());
        }
        if matches!(event.field("@op"), Some(b"\"-U\"" | b"\"-D\""))
            && options.columns.as_ref().is_some_and(|columns| !columns.iter().any(|name| name == "@op"))
        {
            return Err("this row takes an earlier one back, which would not show; add `@op` to `columns`".into());
        }
        let header = header.get_or_insert_with(|| {
            let own = || event.members().map(|(name, _)| name.into_owned()).collect();
            let columns: IndexSet<_> = options.columns.clone().map_or_else(own, IndexSet::from_iter);
            write_row(options, columns.iter().map(|name| (name.into(), true)), out);
            out.push(b'\n');
            columns
        });
        cells.clear();
        cells.resize(header.len(), 0..0);
        for (name, value) in event.members() {
            let start = value.as_ptr().addr() - event.bytes().as_ptr().addr();
            match header.get_index_of(&*name) {
                Some(column) => cells[column] = start..start + value.len(),
                None if options.columns.is_some() => {}
                None => {
                    let name = json::excerpt(&name);
                    return Err(format!("the CSV header has no column `{name}`; list the wanted ones in `columns`"));
                }
            }
        }
        let cell = |place: &Range<usize>| match &event.bytes()[place.clone()] {
            b"" | b"null" => ("".into(), false),
            value => (json::as_text(value), value.starts_with(b"\"")),
        };
        write_row(options, cells.iter().map(cell), out);
        Ok(())
    }

    /// A record that stands alone has a header of its own, unless `columns` tells its reader what the cells are.
    fn write_alone(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        match &self.options.columns {
            Some(columns) => {
                self.header.get_or_insert_with(|| columns.iter().cloned().collect());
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

/// Each cell comes with whether it is text, as opposed to a number or other JSON.
fn write_row<'a>(options: &WriteOptions, cells: impl Iterator<Item = (Cow<'a, str>, bool)>, out: &mut Vec<u8>) {
    let delimiter = options.delimiter.unwrap_or(b',');
    let start = out.len();
    for (index, (text, is_text)) in cells.enumerate() {
        if index > 0 {
            out.push(delimiter);
        }
        // Other delimiters are quoted too: a spreadsheet that splits on one would find a formula behind it.
        let needs_quotes = text.bytes().any(|byte| byte == delimiter || b"\",;\t\r\n".contains(&byte));
        if needs_quotes {
            out.push(b'"');
        }
        if is_text && options.escape_formulas && is_formula(&text) {
            out.push(b'\'');
        }
        for byte in text.bytes() {
            if byte == b'"' {
                out.push(b'"');
            }
            out.push(byte);
        }
        if needs_quotes {
            out.push(b'"');
        }
    }
    if out[start..].iter().all(|&byte| byte == delimiter) {
        out.splice(start..start, *b"\"\"");
    }
}
