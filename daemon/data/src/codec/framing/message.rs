//! Finds the records in a message that its transport has framed, such as a Kafka record or a datagram.

use super::decoding::Decoding;
use super::framer::Framer;
use crate::codec::chunk::Chunk;
use crate::codec::format::Framing;
use crate::codec::records::{BYTE_ORDER_MARK, Input};
use crate::event::Form;

impl Chunk {
    /// Adds the records of a message. `None` is a message with no value at all.
    pub fn push_message(&mut self, decoding: &Decoding, origin: u32, message: Option<&[u8]>) {
        if self.plugin.is_none() {
            self.plugin.clone_from(&decoding.plugin);
        }
        let Some(message) = message else { return self.records.push_blank(origin, Form::Tombstone) };
        let text = decoding.encoding.map(|encoding| encoding.decode(message).0);
        let message = text.as_deref().map_or(message, str::as_bytes);
        let framing = decoding.codec.framing();
        let limit = decoding.max_event_size;
        let is_json = framing == Framing::JsonValues;
        let message = message.strip_prefix(BYTE_ORDER_MARK).filter(|_| is_json).unwrap_or(message);
        if framing.yields_json() && message.is_empty() {
            self.records.push_blank(origin, Form::Empty);
        } else if is_json && message.trim_ascii() == b"null" {
            self.records.push_blank(origin, Form::Null);
        } else if message.len() > limit {
            self.refuse_oversized(origin, message, limit);
        } else if framing == Framing::CsvRows || (is_json && message.trim_ascii_start().starts_with(b"[")) {
            self.push_stream(decoding, origin, message);
        } else {
            self.records.push(origin, message);
        }
    }

    /// Adds a message that holds several records: a JSON array, or CSV.
    fn push_stream(&mut self, decoding: &Decoding, origin: u32, message: &[u8]) {
        let mut framer = Framer::new(Decoding { encoding: None, ..decoding.clone() }, Default::default());
        // All its rows get one origin, and lose their frames.
        framer.min_deferred_csv = usize::MAX;
        framer.push(message);
        while let Some(inner) = framer.cut(Input::Ended) {
            self.records.append(origin, inner.records);
            if self.warnings.is_empty() {
                self.warnings = inner.warnings;
            }
        }
    }
}
