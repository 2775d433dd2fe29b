//! The codecs that `codec` can name.

use super::format::{Format, Framing};
use super::formats;

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    #[default]
    Json,
    Text,
    Csv,
    Bytes,
    /// The records are found with this framing, and a [`BatchFormat`](super::BatchFormat) goes with the codec.
    #[serde(skip)]
    Plugin(Framing),
}

impl Codec {
    pub fn format(self) -> &'static dyn Format {
        match self {
            Codec::Json => &formats::json::Json,
            Codec::Text => &formats::text::Text,
            Codec::Csv => &formats::csv::Csv,
            Codec::Plugin(Framing::TextLines) => &formats::text::Text,
            Codec::Bytes | Codec::Plugin(_) => &formats::bytes::Bytes,
        }
    }

    pub fn framing(self) -> Framing {
        if let Codec::Plugin(framing) = self { framing } else { self.format().framing() }
    }
}
