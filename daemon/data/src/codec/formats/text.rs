//! `text`: each record is the field `message` of an event.

use std::borrow::Cow;

use crate::codec::format::{Format, Framing, RecordWriter, WriteOptions};
use crate::event::{Builder, Event, Form, WarningKind, json};

pub struct Text;

/// The bytes as text, and how many invalid UTF-8 sequences that has replaced.
#[inline]
pub fn to_text(bytes: &[u8]) -> (Cow<'_, str>, u64) {
    match simdutf8::basic::from_utf8(bytes) {
        Ok(text) => (text.into(), 0),
        Err(_) => {
            let invalid = bytes.utf8_chunks().filter(|part| !part.invalid().is_empty()).count();
            (String::from_utf8_lossy(bytes), invalid as u64)
        }
    }
}

impl Format for Text {
    fn framing(&self) -> Framing {
        Framing::TextLines
    }

    fn media_type(&self) -> &'static str {
        "text/plain; charset=utf-8"
    }

    fn decode(&self, record: &[u8], origin: u32, events: &mut Builder) -> Result<u64, String> {
        let (text, replaced) = to_text(record);
        events.push_members(origin, |row| row.add_with("message", |out| json::write_string(out, &text)));
        Ok(replaced)
    }

    fn writer(&self, options: &WriteOptions, _: &[u8]) -> Box<dyn RecordWriter> {
        Box::new(TextWriter { escape_newlines: options.escape_newlines })
    }
}

struct TextWriter {
    escape_newlines: Option<bool>,
}

impl RecordWriter for TextWriter {
    fn write(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        self.write_alone(event, out)?;
        if self.escape_newlines.is_none() && out[start..].contains(&b'\n') {
            WarningKind::Format.raise(|| {
                "an event holds a newline, so it is written as several lines; set `escape_newlines` to true to escape \
                 line breaks, or to false to silence this warning"
                    .into()
            });
        }
        Ok(())
    }

    fn write_alone(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        let text;
        let bytes = if event.form() == Form::Opaque {
            event.bytes()
        } else {
            let message = event.field("message").ok_or("the text codec writes `message`, which this event lacks")?;
            text = json::as_text(message);
            text.as_bytes()
        };
        let mut copied = 0;
        if self.escape_newlines == Some(true) {
            for at in memchr::memchr2_iter(b'\n', b'\r', bytes) {
                out.extend_from_slice(&bytes[copied..at]);
                out.extend_from_slice(if bytes[at] == b'\n' { b"\\n" } else { b"\\r" });
                copied = at + 1;
            }
        }
        out.extend_from_slice(&bytes[copied..]);
        Ok(())
    }
}
