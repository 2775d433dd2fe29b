//! Turns a Protobuf message into JSON.

use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value};

use crate::logical::binary::{write_base64, write_wide_decimal};
use crate::logical::times;
use crate::schemas::fault::{Fault, TOO_DEEP, write_float};
use headgate_data::event::{Builder, json};

/// The well-known messages that stand for a plain JSON value.
#[derive(PartialEq)]
pub(super) enum Special {
    Timestamp,
    Decimal,
    /// A wrapper, a `Struct` or a `ListValue`, which is its field number 1.
    FirstField,
    /// A `Value`, which is whichever of its fields is set.
    AnyJson,
}

impl Special {
    pub fn of(message: &MessageDescriptor) -> Option<Special> {
        match (message.package_name(), message.name()) {
            ("confluent.type", "Decimal") => Some(Special::Decimal),
            ("google.protobuf", "Timestamp") => Some(Special::Timestamp),
            ("google.protobuf", "Value") => Some(Special::AnyJson),
            ("google.protobuf", "Struct" | "ListValue") => Some(Special::FirstField),
            ("google.protobuf", _) if message.parent_file().name().ends_with("wrappers.proto") => {
                Some(Special::FirstField)
            }
            _ => None,
        }
    }
}

/// Appends an object, also for a well-known message.
pub(in crate::schemas) fn write_json(kind: &MessageDescriptor, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
    write_fields(&decode(kind, bytes)?, out)
}

/// Adds the event that a message holds, which may take `limit` bytes.
pub(in crate::schemas) fn push_event(
    kind: &MessageDescriptor,
    bytes: &[u8],
    (limit, origin): (usize, u32),
    events: &mut Builder,
) -> Result<(), Fault> {
    let message = decode(kind, bytes)?;
    events.try_push_members(origin, |row| {
        let end = row.size() + limit;
        for field in kind.fields().filter(|field| is_written(field, &message)) {
            let written = row.add_with(field.name(), |out| {
                let start = out.len();
                write_value(&field, &message.get_field(&field), out)?;
                // The library allows 100 messages inside each other, and each may be in a list.
                if json::is_deeper_than(&out[start..], json::MAX_DEPTH - 1) {
                    Err(Fault::new(TOO_DEEP))
                } else {
                    Ok(())
                }
            });
            written.map_err(|fault| fault.within(field.name()))?;
        }
        if row.size() > end { Err(Fault::new("as JSON it is larger than max_event_size")) } else { Ok(()) }
    })
}

fn decode(kind: &MessageDescriptor, bytes: &[u8]) -> Result<DynamicMessage, Fault> {
    DynamicMessage::decode(kind.clone(), bytes).map_err(|error| Fault::new(error.to_string()))
}

/// A field without presence is written even with its default, since a sender's 0 would otherwise read as NULL.
fn is_written(field: &FieldDescriptor, message: &DynamicMessage) -> bool {
    !field.supports_presence() || message.has_field(field)
}

fn write_joined<T>(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(T, &mut Vec<u8>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    out.push(open);
    for (place, item) in items.into_iter().enumerate() {
        out.extend((place > 0).then_some(b','));
        write(item, out)?;
    }
    out.push(close);
    Ok(())
}

fn write_fields(message: &DynamicMessage, out: &mut Vec<u8>) -> Result<(), Fault> {
    let kind = message.descriptor();
    let present = kind.fields().filter(|field| is_written(field, message));
    write_joined(out, *b"{}", present, |field, out| {
        json::write_string(out, field.name());
        out.push(b':');
        write_value(&field, &message.get_field(&field), out).map_err(|fault| fault.within(field.name()))
    })
}

fn write_message(message: &DynamicMessage, out: &mut Vec<u8>) -> Result<(), Fault> {
    let kind = message.descriptor();
    let part = |number| message.get_field_by_number(number);
    match Special::of(&kind) {
        None => write_fields(message, out),
        Some(Special::Timestamp) => {
            let nanos =
                part(2).and_then(|nanos| u32::try_from(nanos.as_i32()?).ok()).filter(|&nanos| nanos < 1_000_000_000);
            let written = part(1).and_then(|seconds| times::write_instant(out, seconds.as_i64()?, nanos?, true));
            written.ok_or_else(|| Fault::new("the time is out of range"))
        }
        Some(Special::Decimal) => {
            let scale = part(3).and_then(|scale| usize::try_from(scale.as_i32()?).ok());
            let written = part(1).and_then(|digits| {
                let digits = digits.as_bytes()?;
                write_wide_decimal(out, if digits.is_empty() { &[0] } else { digits }, scale?)
            });
            written.ok_or_else(|| Fault::new("a decimal must have at most 64 bytes, and a scale from 0 to 200"))
        }
        Some(special) => match kind.fields().find(|field| special == Special::FirstField || message.has_field(field)) {
            Some(field) => write_value(&field, &message.get_field(&field), out),
            None => {
                out.extend_from_slice(b"null");
                Ok(())
            }
        },
    }
}

fn write_key(key: &MapKey, out: &mut Vec<u8>) {
    let text = match key {
        MapKey::String(text) => return json::write_string(out, text),
        MapKey::Bool(flag) => flag.to_string(),
        MapKey::I32(number) => number.to_string(),
        MapKey::I64(number) => number.to_string(),
        MapKey::U32(number) => number.to_string(),
        MapKey::U64(number) => number.to_string(),
    };
    json::write_string(out, &text);
}

fn write_value(field: &FieldDescriptor, value: &Value, out: &mut Vec<u8>) -> Result<(), Fault> {
    match value {
        Value::Bool(flag) => json::write_bool(out, *flag),
        Value::I32(number) => json::write_integer(out, *number),
        Value::I64(number) => json::write_integer(out, *number),
        Value::U32(number) => json::write_integer(out, *number),
        Value::U64(number) => json::write_integer(out, *number),
        Value::F32(number) => write_float(out, *number),
        Value::F64(number) => write_float(out, *number),
        Value::String(text) => json::write_string(out, text),
        Value::Bytes(bytes) => write_base64(out, bytes),
        Value::EnumNumber(number) => match field.kind() {
            Kind::Enum(own) if own.full_name() == "google.protobuf.NullValue" => out.extend_from_slice(b"null"),
            Kind::Enum(own) if let Some(known) = own.get_value(*number) => json::write_string(out, known.name()),
            _ => json::write_integer(out, *number),
        },
        Value::Message(message) => write_message(message, out)?,
        Value::List(items) => write_joined(out, *b"[]", items, |item, out| write_value(field, item, out))?,
        Value::Map(map) => {
            let of_values =
                field.kind().as_message().map_or_else(|| field.clone(), MessageDescriptor::map_entry_value_field);
            // The library's order differs from run to run.
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_unstable_by_key(|(key, _)| *key);
            write_joined(out, *b"{}", entries, |(key, value), out| {
                write_key(key, out);
                out.push(b':');
                write_value(&of_values, value, out)
            })?;
        }
    }
    Ok(())
}
