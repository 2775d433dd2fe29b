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
}

impl Codec {
    pub fn format(self) -> &'static dyn Format {
        match self {
            Codec::Json => &formats::json::Json,
            Codec::Text => &formats::text::Text,
            Codec::Csv => &formats::csv::Csv,
            Codec::Bytes => &formats::bytes::Bytes,
        }
    }

    pub fn framing(self) -> Framing {
        self.format().framing()
    }
}
