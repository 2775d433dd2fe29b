//! The options that decide how a source's bytes are framed.

use crate::codec::registry::Codec;

pub const MAX_EVENT_SIZE: usize = 16 << 20;

/// How a source reads its bytes.
#[derive(Clone)]
pub struct Decoding {
    pub codec: Codec,
    pub delimiter: Option<u8>,
    /// Column names for CSV that has no header row.
    pub columns: Option<Vec<String>>,
    /// Whether a quote at the start of a CSV cell opens it.
    pub quoting: bool,
    /// Matches the first line of each event; other lines continue the one before.
    pub multiline: Option<regex::bytes::Regex>,
    pub max_event_size: usize,
}

impl Default for Decoding {
    fn default() -> Self {
        Decoding {
            codec: Codec::Json,
            delimiter: None,
            columns: None,
            quoting: true,
            multiline: None,
            max_event_size: MAX_EVENT_SIZE,
        }
    }
}
