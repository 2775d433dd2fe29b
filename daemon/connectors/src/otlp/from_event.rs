//! Writes the members of an event as fields of a Protobuf message.

use super::hints::{Hints, Meaning, Place};
use super::leaf::{items, put_base64, put_leaf, unescaped};
use super::scalar::{Scalar, parse_time, unexpected};
use super::table::{Field, Kind, MAX_NESTING, Message, Presence};
use super::wire::{OpenField, Width, put_bytes, put_number};
use headgate_data::event::{Event, json};

/// After an error the output is not valid Protobuf.
#[derive(Clone, Copy)]
pub(super) struct FieldWriter<'a>(pub &'a Hints);

pub(super) fn members(object: &[u8]) -> Result<impl Iterator<Item = (&[u8], &[u8])>, String> {
    if object.starts_with(b"{") { Ok(json::members(object)) } else { Err(unexpected("an object", object)) }
}

fn as_integer(value: &[u8]) -> Option<i64> {
    str::from_utf8(value).ok()?.parse().ok()
}

impl FieldWriter<'_> {
    /// Writes the fields that the event has at its top.
    pub fn top_level(self, fields: &[Field], event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        let top = Place::default();
        for field in fields {
            let place = top.member(field.name.as_bytes());
            if let Kind::Flattened(inner) = field.kind {
                let open = OpenField::new(out, field.number);
                self.top_level(inner.fields, event, out)?;
                open.close_unless_empty_and(out, || self.0.say(Meaning::Absent, &place, b""));
            } else if let Some(value) = event.field(field.name) {
                self.field(field, value, &place, out).map_err(|why| format!("{}: {why}", field.name))?;
            }
        }
        Ok(())
    }

    fn field(self, field: &Field, value: &[u8], place: &Place, out: &mut Vec<u8>) -> Result<(), String> {
        match field.kind {
            Kind::Value => self.value(field.number, value, place, 0, out)?,
            _ if value == b"null" => {}
            Kind::Attributes => {
                for (key, value) in members(value)? {
                    self.pair(field.number, &unescaped(key), value, place, 0, out)?;
                }
            }
            Kind::Nested(message) if field.is_list => {
                for (index, item) in items(value)?.enumerate() {
                    self.nested(field.number, message, item, &place.item(index), out)?;
                }
            }
            Kind::Nested(message) => self.nested(field.number, message, value, place, out)?,
            Kind::Number(Scalar::Time) => put_number(out, field.number, Width::Fixed64, parse_time(value)?),
            // The spelling of a point's value chooses between its integer and its double.
            Kind::Number(scalar)
                if matches!(field.presence, Presence::Or(_))
                    && as_integer(value).is_some() == (scalar == Scalar::Double) => {}
            _ => put_leaf(out, field, value)?,
        }
        Ok(())
    }

    fn nested(
        self,
        number: u8,
        message: &Message,
        object: &[u8],
        place: &Place,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let open = OpenField::new(out, number);
        for (key, value) in members(object)? {
            let key = unescaped(key);
            let mut fields = message.fields.iter().filter(|field| field.name.as_bytes() == &*key).peekable();
            if fields.peek().is_none() {
                return Err(format!("OTLP has no field `{}` here", json::excerpt(&String::from_utf8_lossy(&key))));
            }
            for field in fields {
                self.field(field, value, &place.member(&key), out).map_err(|why| format!("{}: {why}", field.name))?;
            }
        }
        open.close_unless_empty_and(out, || self.0.say(Meaning::Absent, place, b""));
        Ok(())
    }

    /// Writes a member of the object at `parent` as a `KeyValue`.
    pub fn pair(
        self,
        number: u8,
        key: &[u8],
        value: &[u8],
        parent: &Place,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let (open, place) = (OpenField::new(out, number), parent.member(key));
        put_bytes(out, 1, key);
        if value != b"null" || !self.0.say(Meaning::Absent, &place, b"") {
            self.value(2, value, &place, depth, out)?;
        }
        open.close(out);
        Ok(())
    }

    /// Writes any JSON value as an `AnyValue`.
    pub fn value(self, number: u8, value: &[u8], place: &Place, depth: usize, out: &mut Vec<u8>) -> Result<(), String> {
        let open = OpenField::new(out, number);
        match value {
            [b'"', body @ .., b'"'] => {
                let text = unescaped(body);
                if self.0.say(Meaning::Bytes, place, &text) {
                    put_base64(out, 7, &text)?;
                } else if self.0.say(Meaning::Double, place, &text) {
                    put_number(out, 4, Width::Fixed64, Scalar::Double.parse(value)?);
                } else {
                    put_bytes(out, 1, &text);
                }
            }
            [b'[' | b'{', ..] if depth == MAX_NESTING => {
                return Err(format!("it is nested deeper than {MAX_NESTING} levels"));
            }
            [b'[', ..] => {
                let array = OpenField::new(out, 5);
                for (index, item) in json::items(value).enumerate() {
                    self.value(1, item, &place.item(index), depth + 1, out)?;
                }
                array.close(out);
            }
            [b'{', ..] => {
                let map = OpenField::new(out, 6);
                for (key, value) in json::members(value) {
                    self.pair(1, &unescaped(key), value, place, depth + 1, out)?;
                }
                map.close(out);
            }
            b"null" => {}
            b"true" | b"false" => put_number(out, 2, Width::Varint, (value == b"true").into()),
            _ => put_json_number(out, value),
        }
        open.close(out);
        Ok(())
    }
}

/// A number that neither an integer nor a double can hold is sent as a string, so that it keeps its digits.
fn put_json_number(out: &mut Vec<u8>, value: &[u8]) {
    if let Some(integer) = as_integer(value) {
        put_number(out, 3, Width::Varint, integer as u64);
    } else if memchr::memchr3(b'.', b'e', b'E', value).is_some()
        && let Ok(bits) = Scalar::Double.parse(value)
    {
        put_number(out, 4, Width::Fixed64, bits);
    } else {
        put_bytes(out, 1, value);
    }
}
