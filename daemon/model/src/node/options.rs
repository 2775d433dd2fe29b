//! The types of options. Each one's `format` tells the binder how variables may enter it.

use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

macro_rules! formats {
    ($($name:ident: $format:literal),*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                $format.into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "format": $format})
            }
        }
    )*};
}

formats!(Sql: "sql", QueryText: "query", Vrl: "vrl", FilePath: "path", Glob: "glob", Url: "url", JsonText: "json", Span: "duration", Size: "size");
formats!(TemplateText: "template", PathTemplateText: "path-template", Timeout: "timeout");

/// An expression, in which `$name` is a bound value and never text.
#[derive(Deserialize)]
pub struct Sql(pub String);

/// Text that may hold `{{ expression }}`, as its fixed parts with the expressions between them.
#[derive(Deserialize)]
pub struct TemplateText(pub(super) Vec<String>);

/// A template for a path. What a variable or an event brings in cannot add or leave a folder.
#[derive(Deserialize)]
pub struct PathTemplateText(pub(super) TemplateText);

/// A query, in which `$name` is a bound value too.
#[derive(Deserialize)]
pub struct QueryText(serde::de::IgnoredAny);

/// A program, in which `$name` is a bound value too.
#[derive(Deserialize)]
pub struct Vrl(serde::de::IgnoredAny);

#[derive(Clone, Deserialize, PartialEq)]
pub struct FilePath(pub String);

#[derive(Deserialize)]
pub struct Glob(pub String);

#[derive(Deserialize)]
pub struct Url(pub String);

/// Any value, as JSON text with its numbers spelt as they were written.
#[derive(Deserialize)]
pub struct JsonText(pub String);

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub usize);

/// A duration, or `never`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Timeout(pub Option<Duration>);

impl TryFrom<String> for Timeout {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Timeout, Self::Error> {
        if text == "never" { Ok(Timeout(None)) } else { Span::try_from(text).map(|span| Timeout(Some(span.0))) }
    }
}

impl Span {
    pub fn or(span: Option<Span>, default: Duration) -> Duration {
        span.map_or(default, |span| span.0)
    }
}

impl Size {
    pub fn or(size: Option<Size>, default: usize) -> usize {
        size.map_or(default, |size| size.0)
    }
}

impl TryFrom<String> for Span {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Span, Self::Error> {
        crate::vars::parse_duration(&text).map(Span).ok_or("expected a duration such as 250ms, 5s or 1m")
    }
}

impl TryFrom<String> for Size {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Size, Self::Error> {
        let bytes = crate::vars::parse_size(&text).and_then(|bytes| bytes.try_into().ok());
        bytes.map(Size).ok_or("expected a size such as 64KiB or 1GiB")
    }
}

/// Where a source begins when it has no position.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    #[default]
    Beginning,
    End,
}

impl Start {
    pub fn check(self, follow: bool) -> Result<(), &'static str> {
        if self == Start::End && !follow { Err("`end` would read nothing without `follow: true`") } else { Ok(()) }
    }
}
