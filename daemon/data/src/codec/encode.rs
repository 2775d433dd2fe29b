//! Turns events into the bytes that a sink writes.

use std::borrow::Cow;
use std::ops::Range;

use indexmap::IndexSet;

use super::csv::Header;
use super::{Chunk, Codec};
use crate::event::{Batch, Event, Form, json};

/// How a sink writes its events.
#[derive(Clone)]
pub struct Encoding {
    pub codec: Codec,
    pub delimiter: Option<u8>,
    /// The CSV columns to write. Without them, the first event's fields are the columns.
    pub columns: Option<Vec<String>>,
    pub escape_formulas: bool,
}

/// Writes one stream: a file, a connection or a request body.
pub struct Encoder {
    encoding: Encoding,
    /// The CSV header, once it stands in the stream.
    header: Option<IndexSet<String>>,
    /// For each column, where its value lies in the event.
    cells: Vec<Range<usize>>,
}

impl Encoder {
    pub fn new(encoding: &Encoding) -> Encoder {
        Encoder { encoding: encoding.clone(), header: None, cells: Vec::new() }
    }

    /// Continues a stream that starts with `head`, so that CSV keeps to the header that is there.
    pub fn resume(encoding: &Encoding, head: &[u8]) -> Encoder {
        let mut encoder = Encoder::new(encoding);
        let mut header = Header::new(encoding.delimiter, None, true);
        let head = head.strip_prefix(super::framer::BYTE_ORDER_MARK).unwrap_or(head);
        if encoding.codec == Codec::Csv && header.read(head, true, &mut Chunk::default()).is_some() {
            encoder.encoding.delimiter = header.delimiter;
            let unescaped =
                |name: String| name.strip_prefix('\'').filter(|rest| is_formula(rest)).map_or(name.clone(), Into::into);
            encoder.header = header.columns.map(|columns| columns.into_iter().map(unescaped).collect());
        }
        encoder
    }

    /// The batch as lines, in `buffer` unless it already lies that way. `refuse` gets the rows that have no encoding.
    pub fn lines<'a>(
        &mut self,
        batch: &'a Batch,
        buffer: &'a mut Vec<u8>,
        mut refuse: impl FnMut(usize, String),
    ) -> &'a [u8] {
        if let Some(lines) = batch.as_lines().filter(|_| matches!(self.encoding.codec, Codec::Json | Codec::Bytes)) {
            return lines;
        }
        buffer.clear();
        for (row, event) in batch.iter().enumerate() {
            match self.record(event, buffer) {
                Ok(()) => buffer.push(b'\n'),
                Err(why) => refuse(row, why),
            }
        }
        buffer
    }

    /// Appends one event as a message that stands alone, and tells whether it has a value at all.
    pub fn message(&mut self, event: Event, out: &mut Vec<u8>) -> Result<bool, String> {
        match event.form() {
            Form::Tombstone => return Ok(false),
            Form::Empty => {}
            Form::Null => out.extend_from_slice(b"null"),
            Form::Object | Form::Opaque => {
                match &self.encoding.columns {
                    Some(columns) => _ = self.header.get_or_insert_with(|| columns.iter().cloned().collect()),
                    None => self.header = None,
                }
                self.record(event, out)?;
            }
        }
        Ok(true)
    }

    /// Appends one event without a line end, or nothing on an error.
    #[inline]
    pub fn record(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        match (self.encoding.codec, event.form()) {
            (Codec::Json, _) => event.write_json(out),
            (Codec::Bytes, _) | (Codec::Text, Form::Opaque) => out.extend_from_slice(event.bytes()),
            (Codec::Text, _) => {
                let message =
                    event.field("message").ok_or("the text codec writes `message`, which this event lacks")?;
                out.extend_from_slice(json::as_text(message).as_bytes());
            }
            (Codec::Csv, _) => return self.csv_row(event, out),
        }
        Ok(())
    }

    fn csv_row(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        let Encoder { encoding, header, cells } = self;
        if event.members().next().is_none()
            && (header.is_none() && encoding.columns.is_none() || event.form() == Form::Opaque)
        {
            return Err("an event with no fields cannot be a CSV row here".into());
        }
        if matches!(event.field("@op"), Some(b"\"-U\"" | b"\"-D\""))
            && encoding.columns.as_ref().is_some_and(|columns| !columns.iter().any(|name| name == "@op"))
        {
            return Err("this row takes an earlier one back, which would not show; add `@op` to `columns`".into());
        }
        let header = header.get_or_insert_with(|| {
            let own = || event.members().map(|(name, _)| name.into_owned()).collect();
            let columns: IndexSet<_> = encoding.columns.clone().map_or_else(own, IndexSet::from_iter);
            encoding.write_row(columns.iter().map(|name| (name.into(), true)), out);
            out.push(b'\n');
            columns
        });
        cells.clear();
        cells.resize(header.len(), 0..0);
        for (name, value) in event.members() {
            let start = value.as_ptr().addr() - event.bytes().as_ptr().addr();
            match header.get_index_of(&*name) {
                Some(column) => cells[column] = start..start + value.len(),
                None if encoding.columns.is_some() => {}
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
        encoding.write_row(cells.iter().map(cell), out);
        Ok(())
    }
}

fn is_formula(text: &str) -> bool {
    let is_number = || text.bytes().all(|byte| b"0123456789+-.eE".contains(&byte)) && text.parse::<f64>().is_ok();
    (text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@'])) && !is_number()
}

impl Encoding {
    /// Each cell comes with whether it is text, as opposed to a number or other JSON.
    fn write_row<'a>(&self, cells: impl Iterator<Item = (Cow<'a, str>, bool)>, out: &mut Vec<u8>) {
        let (delimiter, start) = (self.delimiter.unwrap_or(b','), out.len());
        for (index, (text, is_text)) in cells.enumerate() {
            out.extend((index > 0).then_some(delimiter));
            // Other delimiters are quoted too: a spreadsheet that splits on one would find a formula behind it.
            let quote = text.bytes().any(|byte| byte == delimiter || b"\",;\t\r\n".contains(&byte)).then_some(b'"');
            out.extend(quote);
            out.extend((is_text && self.escape_formulas && is_formula(&text)).then_some(b'\''));
            for byte in text.bytes() {
                out.extend((byte == b'"').then_some(byte));
                out.push(byte);
            }
            out.extend(quote);
        }
        if out[start..].iter().all(|&byte| byte == delimiter) {
            out.splice(start..start, *b"\"\"");
        }
    }
}
