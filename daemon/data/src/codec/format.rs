//! What a codec implements.

use crate::event::{Batch, Builder, Event};

/// How records are found in a stream of bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    /// Each line is a record, exactly as it is. The stream need not be text.
    RawLines,
    /// Each line that is not blank is a record, without its line end.
    TextLines,
    /// Each JSON value is a record: one on each line, or the items of an array, or pretty-printed objects.
    JsonValues,
    /// Each row is a record, which the framing hands on as a JSON object keyed by the header.
    CsvRows,
    /// Each record follows its length, which is four bytes with the highest first.
    LengthPrefixed,
    /// The whole stream is one record.
    Whole,
}

impl Framing {
    /// Whether the stream is text, which may have a byte-order mark, be UTF-16, and end its lines in any way.
    pub fn is_text(self) -> bool {
        matches!(self, Framing::TextLines | Framing::JsonValues | Framing::CsvRows)
    }

    /// Whether a record ends where a line does.
    pub fn has_lines(self) -> bool {
        !matches!(self, Framing::LengthPrefixed | Framing::Whole)
    }

    /// Whether the records are JSON, which can be indexed in place without [`Format::decode`].
    pub fn yields_json(self) -> bool {
        matches!(self, Framing::JsonValues | Framing::CsvRows)
    }
}

/// The options of a sink that tune its codec. A format heeds those that apply to it.
#[derive(Clone)]
pub struct WriteOptions {
    pub delimiter: Option<u8>,
    /// The columns to write. Without them, the first event's fields are the columns.
    pub columns: Option<Vec<String>>,
    pub escape_formulas: bool,
    /// Whether line breaks inside text are escaped. `None` leaves them, with a warning.
    pub escape_newlines: Option<bool>,
}

pub trait Format: Sync {
    fn framing(&self) -> Framing;

    /// The `Content-Type` of a stream of records.
    fn media_type(&self) -> &'static str;

    /// Adds a record as an event. Returns how many invalid UTF-8 sequences it has replaced, or why it goes to `err`.
    fn decode(&self, record: &[u8], origin: u32, events: &mut Builder) -> Result<u64, String>;

    /// A writer for a stream that begins with `head`, which is empty for a new stream.
    fn writer(&self, options: &WriteOptions, head: &[u8]) -> Box<dyn RecordWriter>;
}

/// Decodes the records of one chunk, for a format that needs more than the record, such as its schema.
pub trait RecordDecoder: Send {
    /// Adds a record as an event, or says why it goes to `err`.
    fn decode(&self, record: &[u8], origin: u32, events: &mut Builder) -> Result<(), String>;
}

/// Writes the records of one stream: a file, a connection or a request's body.
pub trait RecordWriter: Send {
    /// Appends one event without a line end, or nothing on an error.
    fn write(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String>;

    /// Like `write`, for a record that is read without those before it.
    fn write_alone(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        self.write(event, out)
    }

    /// The records of a whole batch as lines, if they already lie that way in memory.
    fn as_lines<'a>(&self, _batch: &'a Batch) -> Option<&'a [u8]> {
        None
    }
}
