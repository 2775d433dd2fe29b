//! Decodes records again that have gone to a source's `err` port.

use super::chunk::{Chunk, Decoded};
use super::registry::Codec;
use super::{Decoding, FramePosition, Framer, Input};
use crate::event::{Provenance, json};

impl Decoding {
    /// Whether a record means anything apart from the input that it was in.
    pub fn can_decode_again(&self) -> bool {
        self.container.is_none() && (self.codec != Codec::Csv || self.columns.is_some())
    }

    /// Each record comes with its origin in `provenance`.
    pub fn decode_again(&self, records: &[(u32, Vec<u8>)], provenance: Provenance, node: &str) -> Decoded {
        let mut chunk = Chunk::framed(if self.codec == Codec::Csv { Codec::Json } else { self.codec });
        chunk.plugin.clone_from(&self.plugin);
        chunk.provenance = provenance;
        for (origin, record) in records {
            if self.codec == Codec::Csv {
                self.add_csv_row(&mut chunk, *origin, record);
            } else {
                chunk.push_record(*origin, record);
            }
        }
        chunk.decode(node)
    }

    /// Only a framer knows the columns.
    fn add_csv_row(&self, chunk: &mut Chunk, origin: u32, row: &[u8]) {
        let encoding = self.encoding.filter(|_| str::from_utf8(row).is_err());
        let mut framer = Framer::new(Decoding { encoding, ..self.clone() }, FramePosition::default());
        framer.push(row);
        while let Some(Decoded { events, errors, .. }) = framer.cut(Input::Ended).map(|cut| cut.decode("")) {
            for event in events.iter() {
                chunk.push_record(origin, event.bytes());
            }
            if let Some(error) = errors.iter().next() {
                chunk.refuse(origin, row, json::as_text(error.field("error").unwrap_or_default()));
            }
        }
    }
}
