//! Writes the fields of a Protobuf message as members of an event.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::hints::{Meaning, Place};
use super::scalar::{Scalar, name_of_double};
use super::table::{Field, Kind, MAX_NESTING, Message, Presence};
use super::wire::{Fields, Reader, Width, Wire};
use headgate_data::event::json;

/// Every member and item is written with a comma after it, which [`close`] takes back. After an error the output is
/// not valid JSON.
pub(super) struct MemberWriter {
    /// Writing stops soon after the output passes this size, since two bytes of input can make thirty.
    max_size: usize,
    /// For what has been written so far.
    pub hints: Vec<u64>,
    /// The first field that was skipped, since the schema lacks it.
    pub unknown_field: Option<String>,
}

/// Ends an object or a list.
#[inline]
pub(super) fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

impl MemberWriter {
    pub fn new(max_size: usize) -> MemberWriter {
        MemberWriter { max_size, hints: Vec::new(), unknown_field: None }
    }

    #[inline]
    pub fn check_size(&self, size: usize) -> Result<(), String> {
        if size > self.max_size { Err(format!("larger than max_event_size ({} bytes)", self.max_size)) } else { Ok(()) }
    }

    #[inline]
    fn end_item(&self, out: &mut Vec<u8>) -> Result<(), String> {
        out.push(b',');
        self.check_size(out.len())
    }

    #[inline]
    fn text(&self, text: &str, out: &mut Vec<u8>) -> Result<(), String> {
        self.check_size(out.len() + text.len())?;
        json::write_string(out, text);
        Ok(())
    }

    pub fn members(
        &mut self,
        message: &Message,
        fields: &Fields,
        place: &Place,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        if let Some(number) = fields.unknown(message.numbers()) {
            self.skip(message.name, number);
        }
        for field in message.fields {
            let is_absent = fields.count(field.number) == 0;
            match field.presence {
                Presence::Always => {}
                Presence::Or(other) if fields.follows(other, field.number) => continue,
                _ if is_absent => continue,
                _ => {}
            }
            let own_place = place.member(field.name.as_bytes());
            if is_absent && !field.is_list && matches!(field.kind, Kind::Nested(_) | Kind::Flattened(_)) {
                self.hints.push(own_place.hint(Meaning::Absent, b""));
            }
            if let Kind::Flattened(inner) = field.kind {
                self.members(inner, &Fields::read(&fields.message(field.number)?)?, place, out)?;
                continue;
            }
            let start = out.len();
            out.push(b'"');
            out.extend_from_slice(field.name.as_bytes());
            out.extend_from_slice(b"\":");
            let has_content =
                self.field(field, fields, &own_place, out).map_err(|why| format!("{}: {why}", field.name))?;
            out.push(b',');
            if !has_content && field.presence == Presence::UnlessEmpty {
                out.truncate(start);
            }
        }
        Ok(())
    }

    #[cold]
    fn skip(&mut self, message: &str, number: u64) {
        self.unknown_field.get_or_insert_with(|| format!("field {number} of {message}"));
    }

    /// Returns whether the value is other than zero or empty.
    fn field(&mut self, field: &Field, fields: &Fields, place: &Place, out: &mut Vec<u8>) -> Result<bool, String> {
        match field.kind {
            Kind::Attributes => {
                out.push(b'{');
                for pair in fields.all(field.number) {
                    self.pair(pair.bytes()?, place, 0, out)?;
                }
                close(out, b'}');
                Ok(true)
            }
            kind if field.is_list => {
                out.push(b'[');
                for (index, wire) in fields.all(field.number).enumerate() {
                    if let (Kind::Number(scalar), Wire::Bytes(packed)) = (kind, wire) {
                        let mut reader = Reader(packed);
                        while !reader.0.is_empty() {
                            scalar.write(scalar.narrow(reader.number(scalar.width())?), out);
                            self.end_item(out)?;
                        }
                    } else {
                        self.item(kind, wire, &place.item(index), out)?;
                        self.end_item(out)?;
                    }
                }
                close(out, b']');
                Ok(true)
            }
            Kind::Value | Kind::Nested(_) => {
                self.item(field.kind, Wire::Bytes(&fields.message(field.number)?), place, out)
            }
            Kind::Number(scalar) => {
                self.item(field.kind, fields.last(field.number).unwrap_or(Wire::Number(scalar.width(), 0)), place, out)
            }
            kind => self.item(kind, fields.last(field.number).unwrap_or(Wire::Bytes(&[])), place, out),
        }
    }

    /// Returns whether the value is other than zero or empty.
    fn item(&mut self, kind: Kind, wire: Wire, place: &Place, out: &mut Vec<u8>) -> Result<bool, String> {
        match kind {
            Kind::Number(scalar) => {
                let bits = scalar.narrow(wire.number(scalar.width())?);
                scalar.write(bits, out);
                return Ok(bits != 0);
            }
            Kind::Id(length) => write_id(wire.bytes()?, length, out)?,
            Kind::Value => self.value(wire.bytes()?, place, 0, out)?,
            Kind::Nested(message) => {
                out.push(b'{');
                self.members(message, &Fields::read(wire.bytes()?)?, place, out)?;
                close(out, b'}');
            }
            _ => self.text(wire.text()?, out)?,
        }
        Ok(!wire.bytes()?.is_empty())
    }

    /// Writes a `KeyValue` as a member. Most of a request is these, so they are read without an index.
    fn pair(&mut self, bytes: &[u8], parent: &Place, depth: usize, out: &mut Vec<u8>) -> Result<(), String> {
        let (mut reader, mut key, mut value) = (Reader(bytes), "", None);
        while let Some((number, wire)) = reader.field()? {
            match number {
                1 => key = wire.text()?,
                2 if value.is_some() => return Err("a key has two values".into()),
                2 => value = Some(wire.bytes()?),
                _ => self.skip("KeyValue", number),
            }
        }
        let place = parent.member(key.as_bytes());
        if value.is_none() {
            self.hints.push(place.hint(Meaning::Absent, b""));
        }
        self.text(key, out)?;
        out.push(b':');
        self.value(value.unwrap_or_default(), &place, depth, out)?;
        self.end_item(out)
    }

    /// Writes an `AnyValue`.
    fn value(&mut self, bytes: &[u8], place: &Place, depth: usize, out: &mut Vec<u8>) -> Result<(), String> {
        let (mut reader, mut content) = (Reader(bytes), None);
        while let Some((number, wire)) = reader.field()? {
            if number > 7 {
                self.skip("AnyValue", number);
            } else if content.replace((number, wire)).is_some() {
                return Err("a value is given twice".into());
            }
        }
        match content {
            None => out.extend_from_slice(b"null"),
            Some((1, wire)) => self.text(wire.text()?, out)?,
            Some((2, wire)) => Scalar::Bool.write(wire.number(Width::Varint)?, out),
            Some((3, wire)) => Scalar::Int64.write(wire.number(Width::Varint)?, out),
            Some((4, wire)) => {
                let bits = wire.number(Width::Fixed64)?;
                if let Some(name) = name_of_double(f64::from_bits(bits)) {
                    self.hints.push(place.hint(Meaning::Double, name.as_bytes()));
                }
                Scalar::Double.write(bits, out);
            }
            Some((5 | 6, _)) if depth == MAX_NESTING => {
                return Err(format!("it is nested deeper than {MAX_NESTING} levels"));
            }
            Some((5, wire)) => self.array(wire.bytes()?, place, depth + 1, out)?,
            Some((6, wire)) => self.map(wire.bytes()?, place, depth + 1, out)?,
            Some((_, wire)) => {
                let text = STANDARD.encode(wire.bytes()?);
                self.hints.push(place.hint(Meaning::Bytes, text.as_bytes()));
                self.text(&text, out)?;
            }
        }
        Ok(())
    }

    fn array(&mut self, bytes: &[u8], place: &Place, depth: usize, out: &mut Vec<u8>) -> Result<(), String> {
        let (mut reader, mut index) = (Reader(bytes), 0);
        out.push(b'[');
        while let Some((number, wire)) = reader.field()? {
            if number == 1 {
                self.value(wire.bytes()?, &place.item(index), depth, out)?;
                self.end_item(out)?;
                index += 1;
            } else {
                self.skip("ArrayValue", number);
            }
        }
        close(out, b']');
        Ok(())
    }

    fn map(&mut self, bytes: &[u8], place: &Place, depth: usize, out: &mut Vec<u8>) -> Result<(), String> {
        let mut reader = Reader(bytes);
        out.push(b'{');
        while let Some((number, wire)) = reader.field()? {
            if number == 1 {
                self.pair(wire.bytes()?, place, depth, out)?;
            } else {
                self.skip("KeyValueList", number);
            }
        }
        close(out, b'}');
        Ok(())
    }
}

fn write_id(id: &[u8], length: usize, out: &mut Vec<u8>) -> Result<(), String> {
    if id.len() != length && !id.is_empty() {
        return Err(format!("expected {length} bytes, found {}", id.len()));
    }
    let digits = &mut [0; 32][..2 * id.len()];
    hex::encode_to_slice(id, digits).map_err(|error| error.to_string())?;
    out.push(b'"');
    out.extend_from_slice(digits);
    out.push(b'"');
    Ok(())
}
