//! The options that decide how a source's bytes are framed.

use std::sync::Arc;

use encoding_rs::{Decoder, Encoding};

use crate::codec::batch_format::BatchFormat;
use crate::codec::container::ContainerLogs;
use crate::codec::format::Framing;
use crate::codec::registry::Codec;

pub const MAX_EVENT_SIZE: usize = 16 << 20;

/// How a source reads its bytes.
#[derive(Clone)]
pub struct Decoding {
    pub codec: Codec,
    /// Set with [`Codec::Plugin`].
    pub plugin: Option<Arc<dyn BatchFormat>>,
    /// The encoding of text that is not UTF-8.
    pub encoding: Option<&'static Encoding>,
    pub delimiter: Option<u8>,
    /// Column names for CSV that has no header row.
    pub columns: Option<Vec<String>>,
    /// Whether a quote at the start of a CSV cell opens it.
    pub quoting: bool,
    /// Matches the first line of each event; other lines continue the one before.
    pub multiline: Option<regex::bytes::Regex>,
    pub max_event_size: usize,
    /// The input is a container's log, whose lines wrap the text.
    pub container: Option<ContainerLogs>,
}

impl Decoding {
    /// Whether a pause in the input can complete a record: a multiline event, or a JSON object with no line end.
    pub fn heeds_quiet(&self) -> bool {
        self.multiline.is_some() || self.codec.framing() == Framing::JsonValues
    }

    /// Sets the encoding by its WHATWG label, and returns whether there is such a label.
    pub fn set_encoding(&mut self, label: &str) -> bool {
        let found = Encoding::for_label_no_replacement(label.as_bytes());
        self.encoding = found.filter(|&encoding| encoding != encoding_rs::UTF_8);
        found.is_some()
    }
}

impl Default for Decoding {
    fn default() -> Self {
        Decoding {
            codec: Codec::Json,
            plugin: None,
            encoding: None,
            delimiter: None,
            columns: None,
            quoting: true,
            multiline: None,
            max_event_size: MAX_EVENT_SIZE,
            container: None,
        }
    }
}

/// Appends `bytes` as UTF-8. The decoder keeps a character that is cut short, for the next call to finish.
pub(in crate::codec) fn transcode(decoder: &mut Decoder, bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default(), 0);
    let (_, _, written, _) = decoder.decode_to_utf8(bytes, &mut out[start..], false);
    out.truncate(start + written);
}
