//! Converts a request in OTLP/JSON to Protobuf, in one pass.

use serde::de::IgnoredAny;

use super::leaf::{put_leaf, unescaped};
use super::scalar::unexpected;
use super::schema::{ANY_VALUE, KEY_VALUE};
use super::table::{Child, Field, Kind, MAX_NESTING, Message};
use super::wire::OpenField;
use headgate_data::event::json;

/// A map takes three messages for each level, and a value lies under at most ten others.
const MAX_DEPTH: usize = 3 * MAX_NESTING + 10;
/// A request with more bad records is refused whole.
const MAX_REJECTED: usize = 100_000;

#[derive(Default)]
pub(super) struct Converted<'a> {
    pub protobuf: Vec<u8>,
    /// The records that are left out of `protobuf`, each with the reason.
    pub rejected: Vec<(&'a [u8], String)>,
    /// The first field that was skipped, since the schema lacks it.
    pub unknown_field: Option<String>,
}

pub(super) fn convert<'a>(request: &Message, body: &'a [u8]) -> Result<Converted<'a>, String> {
    let text = str::from_utf8(body).map_err(|error| format!("it is not UTF-8: {error}"))?;
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| format!("it is not JSON: {error}"))?;
    let mut converter = Converter { rest: body, result: Converted::default() };
    converter.message(request, 0)?;
    match converter.result {
        // The body is another signal, or not OTLP at all.
        Converted { protobuf, rejected, unknown_field: Some(field) } if protobuf.is_empty() && rejected.is_empty() => {
            Err(format!("it has no records, and OTLP has no {field}"))
        }
        result => Ok(result),
    }
}

/// Whether a key is the name of a field, in the protocol's `lowerCamelCase` or as the `.proto` file spells it.
fn names(key: &[u8], name: &str) -> bool {
    let letters = name.bytes().filter(|&byte| byte != b'_');
    key.len() <= name.len() && (key.iter().map(u8::to_ascii_lowercase).eq(letters) || key == name.as_bytes())
}

struct Converter<'a> {
    /// The unread end of a text that is valid JSON.
    rest: &'a [u8],
    result: Converted<'a>,
}

impl<'a> Converter<'a> {
    /// The first byte of the next value, or the bracket that ends the present list or object.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        while let [b',' | b':' | ..=b' ', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest.first().copied()
    }

    #[inline]
    fn value(&mut self) -> &'a [u8] {
        self.peek();
        self.rest.split_off(..json::value_length(self.rest)).unwrap_or_default()
    }

    fn enter(&mut self, bracket: u8, expected: &str) -> Result<(), String> {
        if self.peek() != Some(bracket) {
            return Err(unexpected(expected, self.value()));
        }
        self.rest = &self.rest[1..];
        Ok(())
    }

    /// Leaves the present list or object if it has no more values.
    #[inline]
    fn has_more(&mut self) -> bool {
        let is_end = matches!(self.peek(), Some(b'}' | b']') | None);
        if is_end {
            self.rest.split_off_first();
        }
        !is_end
    }

    fn message(&mut self, message: &Message, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested deeper than {MAX_NESTING} levels"));
        }
        self.enter(b'{', "an object")?;
        while self.has_more() {
            let key = unescaped(json::string_body(self.value()).unwrap_or_default());
            // Null stands for a field that is absent.
            if self.peek() == Some(b'n') {
                self.value();
            } else if let Some(field) = message.fields.iter().find(|field| names(&key, field.protocol_name)) {
                // The path inside a value is left out of the reason, which would otherwise grow with the depth.
                let is_named = message.name != ANY_VALUE.name && !["value", "values"].contains(&field.protocol_name);
                let name = |why| if is_named { format!("{}: {why}", String::from_utf8_lossy(&key)) } else { why };
                self.field(field, depth).map_err(name)?;
            } else if let Some(child) = message.children.iter().find(|child| names(&key, child.protocol_name)) {
                self.child(child, depth)?;
            } else {
                let name = || format!("field `{}` of {}", json::excerpt(&String::from_utf8_lossy(&key)), message.name);
                self.result.unknown_field.get_or_insert_with(name);
                self.value();
            }
        }
        Ok(())
    }

    fn nested(&mut self, number: u8, message: &Message, depth: usize) -> Result<(), String> {
        let open = OpenField::new(&mut self.result.protobuf, number);
        self.message(message, depth + 1)?;
        open.close(&mut self.result.protobuf);
        Ok(())
    }

    fn field(&mut self, field: &Field, depth: usize) -> Result<(), String> {
        let (message, is_list) = match field.kind {
            Kind::Nested(message) | Kind::Flattened(message) => (message, field.is_list),
            Kind::Value => (&ANY_VALUE, field.is_list),
            Kind::Attributes => (&KEY_VALUE, true),
            Kind::Text | Kind::Bytes | Kind::Id(_) | Kind::Number(_) => {
                let value = self.value();
                return put_leaf(&mut self.result.protobuf, field, value);
            }
        };
        if !is_list {
            return self.nested(field.number, message, depth);
        }
        self.enter(b'[', "a list")?;
        while self.has_more() {
            self.nested(field.number, message, depth)?;
        }
        Ok(())
    }

    /// A fault inside one item of the list costs only the records in that item.
    fn child(&mut self, child: &Child, depth: usize) -> Result<(), String> {
        if child.is_variant {
            return self.nested(child.number, child.message, depth);
        }
        self.enter(b'[', "a list")?;
        while self.has_more() {
            let (start, length, rejected) = (self.rest, self.result.protobuf.len(), self.result.rejected.len());
            if let Err(why) = self.nested(child.number, child.message, depth) {
                self.rest = start;
                self.result.protobuf.truncate(length);
                self.result.rejected.truncate(rejected);
                let item = self.value();
                if self.reject(child.message, item, &why).is_none() || self.result.rejected.len() == rejected {
                    return Err(why);
                }
            }
        }
        Ok(())
    }

    /// Rejects each record in a message. `None` if they cannot all be found, or are too many.
    fn reject(&mut self, message: &Message, value: &'a [u8], why: &str) -> Option<()> {
        if message.children.is_empty() {
            self.result.rejected.push((value, why.into()));
            return (self.result.rejected.len() <= MAX_REJECTED).then_some(());
        }
        value.strip_prefix(b"{")?;
        for (key, value) in json::members(value) {
            match message.children.iter().find(|child| names(&unescaped(key), child.protocol_name)) {
                Some(_) if value == b"null" => {}
                Some(child) if child.is_variant => self.reject(child.message, value, why)?,
                Some(child) => {
                    value.strip_prefix(b"[")?;
                    for item in json::items(value) {
                        self.reject(child.message, item, why)?;
                    }
                }
                None => {}
            }
        }
        Some(())
    }
}
