//! The `body` option of the `http` sink: what stands around and between the records of a request.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use headgate_data::codec::{Codec, Framing};
use headgate_model::node::Invalid;

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum BodyOption {
    Named(String),
    Custom { prefix: Option<String>, separator: Option<String>, suffix: Option<String> },
}

impl JsonSchema for BodyOption {
    fn schema_name() -> Cow<'static, str> {
        "body".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "object"], "properties": {
            "prefix": {"type": "string", "description": "The text before the first event. Default: none."},
            "separator": {"type": "string", "description": "The text between two events. Default: a comma."},
            "suffix": {"type": "string", "description": "The text after the last event. Default: none."},
        }})
    }
}

pub(super) struct Envelope {
    pub prefix: String,
    pub separator: String,
    pub suffix: String,
    pub content_type: &'static str,
}

impl Envelope {
    pub fn new(option: Option<BodyOption>, codec: Codec) -> Result<Envelope, Invalid> {
        let envelope = |prefix: &str, separator: &str, suffix: &str| Envelope {
            prefix: prefix.into(),
            separator: separator.into(),
            suffix: suffix.into(),
            content_type: match codec {
                Codec::Json if !(prefix.is_empty() && separator == "\n") => "application/json",
                _ => codec.format().media_type(),
            },
        };
        match option.unwrap_or(BodyOption::Named("lines".into())) {
            BodyOption::Named(name) if name == "lines" && !codec.framing().has_lines() => Ok(envelope("", "", "")),
            BodyOption::Named(name) if name == "lines" => Ok(envelope("", "\n", "\n")),
            BodyOption::Named(name) if name == "array" && codec == Codec::Json => Ok(envelope("[", ",", "]")),
            BodyOption::Named(name) if name == "array" => Err(Invalid::new("body", "`array` needs `codec: json`")),
            BodyOption::Named(name) => Err(Invalid::new(
                "body",
                format!(
                    "expected `lines`, `array` or an object with `prefix`, `separator` and `suffix`, found `{name}`"
                ),
            )),
            BodyOption::Custom { .. } if codec.framing() == Framing::CsvRows => {
                Err(Invalid::new("body", "CSV can only be sent as `lines`"))
            }
            BodyOption::Custom { prefix, separator, suffix } => Ok(envelope(
                &prefix.unwrap_or_default(),
                separator.as_deref().unwrap_or(","),
                &suffix.unwrap_or_default(),
            )),
        }
    }

    /// The size that records may have in a body of this size, each with a separator after it.
    pub fn room(&self, max_size: usize) -> usize {
        (max_size + self.separator.len()).saturating_sub(self.prefix.len() + self.suffix.len())
    }
}
