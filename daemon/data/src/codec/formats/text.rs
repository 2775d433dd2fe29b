//! `text`: each record is the field `message` of an event.

use crate::codec::format::{Format, Framing, RecordWriter, WriteOptions};
use crate::event::{Builder, Event, Form, json};

pub struct Text;

impl Format for Text {
    fn framing(&self) -> Framing {
        Framing::TextLines
    }

    fn media_type(&self) -> &'static str {
        "text/plain; charset=utf-8"
    }

    fn decode(&self, record: &[u8], origin: u32, events: &mut Builder) -> Result<u64, String> {
        let valid = simdutf8::basic::from_utf8(record).ok();
        events.push_written(origin, |out| {
            out.extend_from_slice(b"{\"message\":");
            json::write_string(out, &valid.map_or_else(|| String::from_utf8_lossy(record), Into::into));
            out.push(b'}');
        });
        let invalid = || record.utf8_chunks().filter(|part| !part.invalid().is_empty()).count() as u64;
        Ok(if valid.is_some() { 0 } else { invalid() })
    }

    fn writer(&self, _: &WriteOptions, _: &[u8]) -> Box<dyn RecordWriter> {
        Box::new(Text)
    }
}

impl RecordWriter for Text {
    fn write(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        if event.form() == Form::Opaque {
            out.extend_from_slice(event.bytes());
        } else {
            let message = event.field("message").ok_or("the text codec writes `message`, which this event lacks")?;
            out.extend_from_slice(json::as_text(message).as_bytes());
        }
        Ok(())
    }
}
