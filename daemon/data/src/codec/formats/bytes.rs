//! `bytes`: each record is an event with no fields, and is written back as it came.

use crate::codec::format::{Format, Framing, RecordWriter, WriteOptions};
use crate::event::{Batch, Builder, Event};

pub struct Bytes;

impl Format for Bytes {
    fn framing(&self) -> Framing {
        Framing::RawLines
    }

    fn media_type(&self) -> &'static str {
        "application/octet-stream"
    }

    fn decode(&self, record: &[u8], origin: u32, events: &mut Builder) -> Result<u64, String> {
        events.push_opaque(record, origin);
        Ok(0)
    }

    fn writer(&self, _: &WriteOptions, _: &[u8]) -> Box<dyn RecordWriter> {
        Box::new(Bytes)
    }
}

impl RecordWriter for Bytes {
    fn write(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        out.extend_from_slice(event.bytes());
        Ok(())
    }

    fn as_lines<'a>(&self, batch: &'a Batch) -> Option<&'a [u8]> {
        batch.as_lines()
    }
}
