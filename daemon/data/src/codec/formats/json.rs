//! `json`: each record is one JSON object.

use crate::codec::format::{Format, Framing, RecordWriter, WriteOptions};
use crate::event::{Batch, Builder, Event};

pub struct Json;

impl Format for Json {
    fn framing(&self) -> Framing {
        Framing::JsonValues
    }

    fn media_type(&self) -> &'static str {
        "application/x-ndjson"
    }

    fn decode(&self, record: &[u8], origin: u32, events: &mut Builder) -> Result<u64, String> {
        events.push_json(record, origin).map(|()| 0).map_err(|error| error.to_string())
    }

    fn writer(&self, _: &WriteOptions, _: &[u8]) -> Box<dyn RecordWriter> {
        Box::new(Json)
    }
}

impl RecordWriter for Json {
    fn write(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        event.write_json(out);
        Ok(())
    }

    fn as_lines<'a>(&self, batch: &'a Batch) -> Option<&'a [u8]> {
        batch.as_lines()
    }
}
