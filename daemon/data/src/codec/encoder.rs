//! Turns events into the bytes that a sink writes, in any format.

use super::format::{RecordWriter, WriteOptions};
use super::registry::Codec;
use crate::event::{Batch, Event, Form};

/// How a sink writes its events.
#[derive(Clone)]
pub struct Encoding {
    pub codec: Codec,
    pub options: WriteOptions,
}

/// Writes one stream: a file, a connection or a request's body.
pub struct Encoder(Box<dyn RecordWriter>);

impl Encoder {
    pub fn new(encoding: &Encoding) -> Encoder {
        Encoder::resume(encoding, b"")
    }

    /// Continues a stream that starts with `head`, so that CSV keeps to the header that is there.
    pub fn resume(encoding: &Encoding, head: &[u8]) -> Encoder {
        Encoder(encoding.codec.format().writer(&encoding.options, head))
    }

    /// The batch as lines. They are written to `buffer` unless the batch already holds them in that form. `refuse` gets
    /// the rows that cannot be encoded.
    pub fn lines<'a>(
        &mut self,
        batch: &'a Batch,
        buffer: &'a mut Vec<u8>,
        mut refuse: impl FnMut(usize, String),
    ) -> &'a [u8] {
        if let Some(lines) = self.0.as_lines(batch) {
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

    /// Appends one event as a message that stands alone, and returns whether it has a value at all.
    pub fn message(&mut self, event: Event, out: &mut Vec<u8>) -> Result<bool, String> {
        match event.form() {
            Form::Tombstone => return Ok(false),
            Form::Empty => {}
            Form::Null => out.extend_from_slice(b"null"),
            Form::Object | Form::Opaque => self.0.write_alone(event, out)?,
        }
        Ok(true)
    }

    /// Appends one event without a line end, or nothing on an error.
    #[inline]
    pub fn record(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        self.0.write(event, out)
    }
}
