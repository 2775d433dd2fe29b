//! Framing and formats. Cutting a stream into records is serial and cheap; decoding them runs on the workers.

mod chunk;
mod csv;
mod documents;
mod encode;
mod foreign;
mod framer;
#[cfg(test)]
mod tests;
mod unpack;

pub use chunk::Chunk;
pub use encode::{Encoder, Encoding};
pub use framer::{FramePosition, Framer, Input, READ_SIZE};
pub use unpack::{is_packed, unpack};

pub const MAX_EVENT_SIZE: usize = 16 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    #[default]
    Json,
    Text,
    Csv,
    Bytes,
}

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
