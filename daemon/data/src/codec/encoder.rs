//! Turns events into the bytes that a sink writes, in any format.

use super::batch_format::BatchWriter;
use super::format::{RecordWriter, WriteOptions};
use super::registry::Codec;
use crate::event::{Batch, Event, Form};

/// How a sink writes its events.
#[derive(Clone)]
pub struct Encoding {
    pub codec: Codec,
    pub options: WriteOptions,
    /// Set with [`Codec::Plugin`].
    pub plugin: Option<BatchWriter>,
}

impl Encoding {
    /// Call this before these events are written one by one, so that a plugin gets one call for each batch.
    pub fn prepare(&self, batches: &[Batch]) {
        if let Some(plugin) = &self.plugin {
            plugin.prepare(batches);
        }
    }
}

/// Writes one stream: a file, a connection or a request's body.
pub struct Encoder {
    writer: Box<dyn RecordWriter>,
    plugin: Option<BatchWriter>,
    has_lines: bool,
}

impl Encoder {
    pub fn new(encoding: &Encoding) -> Encoder {
        Encoder::resume(encoding, b"")
    }

    /// Continues a stream that starts with `head`, so that CSV keeps to the header that is there.
    pub fn resume(encoding: &Encoding, head: &[u8]) -> Encoder {
        let writer = match encoding.plugin.clone() {
            Some(plugin) => Box::new(plugin),
            None => encoding.codec.format().writer(&encoding.options, head),
        };
        Encoder { writer, plugin: encoding.plugin.clone(), has_lines: encoding.codec.framing().has_lines() }
    }

    /// The batch as lines. They are written to `buffer` unless the batch already holds them in that form. `refuse` gets
    /// the rows that cannot be encoded.
    pub fn lines<'a>(
        &mut self,
        batch: &'a Batch,
        buffer: &'a mut Vec<u8>,
        mut refuse: impl FnMut(usize, String),
    ) -> &'a [u8] {
        if let Some(lines) = self.writer.as_lines(batch) {
            return lines;
        }
        buffer.clear();
        if let Some(plugin) = &self.plugin {
            plugin.write_all(batch, buffer, refuse);
            return buffer;
        }
        for (row, event) in batch.iter().enumerate() {
            if let Err(why) = self.line(event, buffer) {
                refuse(row, why);
            }
        }
        buffer
    }

    /// Appends one event with its line end, if the framing has one, or nothing on an error.
    #[inline]
    pub fn line(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        self.writer.write(event, out)?;
        if self.has_lines {
            out.push(b'\n');
        }
        Ok(())
    }

    /// Appends one event as a message that stands alone, and returns whether it has a value at all.
    pub fn message(&mut self, event: Event, out: &mut Vec<u8>) -> Result<bool, String> {
        match event.form() {
            Form::Tombstone => return Ok(false),
            Form::Empty => {}
            Form::Null => out.extend_from_slice(b"null"),
            Form::Object | Form::Opaque => self.writer.write_alone(event, out)?,
        }
        Ok(true)
    }

    /// Appends one event without a line end, or nothing on an error.
    #[inline]
    pub fn record(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        self.writer.write(event, out)
    }
}
