//! Turns JSON into a Protobuf message.

use prost::Message;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value};

use super::decode::Special;
use crate::logical::parse;
use crate::schemas::fault::{Fault, warn_of_unwritten};
use headgate_data::event::json;

const NANOS_PER_SECOND: i128 = 1_000_000_000;

pub(in crate::schemas) fn encode(kind: &MessageDescriptor, object: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
    of_members(kind, object)?.encode(out).map_err(|error| Fault::new(error.to_string()))
}

/// A field may also go by the name that Protobuf's own JSON gives it.
fn of_members(kind: &MessageDescriptor, object: &[u8]) -> Result<DynamicMessage, Fault> {
    if !object.starts_with(b"{") {
        return Err(Fault::expected("an object", object));
    }
    let mut message = DynamicMessage::new(kind.clone());
    for (name, value) in json::members(object) {
        let name = json::unescape(name);
        let Some(field) = kind.get_field_by_name(&name).or_else(|| kind.get_field_by_json_name(&name)) else {
            warn_of_unwritten(&name);
            continue;
        };
        if value == b"null" && field.kind().as_message().and_then(Special::of) != Some(Special::AnyJson) {
            continue;
        }
        let oneof = field.containing_oneof();
        if let Some(other) = oneof.and_then(|all| all.fields().find(|it| *it != field && message.has_field(it))) {
            return Err(Fault::new(format!("only one of `{}` and `{name}` can be set", other.name())));
        }
        set(&mut message, &field, value).map_err(|fault| fault.within(&name))?;
    }
    let missing = kind.fields().find(|field| field.is_required() && !message.has_field(field));
    missing.map_or(Ok(message), |field| Err(Fault::new("it is required").within(field.name())))
}

fn set(message: &mut DynamicMessage, field: &FieldDescriptor, value: &[u8]) -> Result<(), Fault> {
    let converted = match (field.kind(), value.first()) {
        (Kind::Message(entry), Some(b'{')) if field.is_map() => {
            let (of_keys, of_values) = (entry.map_entry_key_field().kind(), entry.map_entry_value_field().kind());
            let entries = json::members(value).map(|(name, value)| {
                let key = if of_keys == Kind::String {
                    Value::String(json::unescape(name).into())
                } else {
                    single(&of_keys, name)?
                };
                Ok((key.into_map_key().ok_or_else(|| Fault::expected("a key", name))?, single(&of_values, value)?))
            });
            Value::Map(entries.collect::<Result<_, Fault>>()?)
        }
        _ if field.is_map() => return Err(Fault::expected("an object", value)),
        (kind, Some(b'[')) if field.is_list() => {
            Value::List(json::items(value).map(|item| single(&kind, item)).collect::<Result<_, _>>()?)
        }
        _ if field.is_list() => return Err(Fault::expected("a list", value)),
        (kind, _) => single(&kind, value)?,
    };
    message.try_set_field(field, converted).map_err(|error| Fault::new(error.to_string()))
}

fn single(kind: &Kind, value: &[u8]) -> Result<Value, Fault> {
    let text = || json::string_body(value).map(json::unescape);
    let (converted, what) = match kind {
        Kind::Message(kind) => return of_value(kind, value).map(Value::Message),
        Kind::Double => (parse::float(value).map(Value::F64), "a number"),
        Kind::Float => {
            let fits = |narrow: &f32| parse::float(value).map(f64::is_finite) == Some(narrow.is_finite());
            (parse::float(value).filter(fits).map(Value::F32), "a number that fits a float")
        }
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => (parse::integer(value).map(Value::I32), "an integer of 32 bits"),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => (parse::integer(value).map(Value::I64), "an integer of 64 bits"),
        Kind::Uint32 | Kind::Fixed32 => (parse::integer(value).map(Value::U32), "an unsigned integer of 32 bits"),
        Kind::Uint64 | Kind::Fixed64 => (parse::integer(value).map(Value::U64), "an unsigned integer of 64 bits"),
        Kind::Bool => (parse::boolean(value).map(Value::Bool), "a boolean"),
        Kind::String => (text().map(|text| Value::String(text.into())), "a string"),
        Kind::Bytes => (parse::base64(value).map(|bytes| Value::Bytes(bytes.into())), "Base64"),
        Kind::Enum(own) => {
            let named = text().and_then(|name| own.get_value_by_name(&name)).map(|known| known.number());
            let null = (value == b"null" && own.full_name() == "google.protobuf.NullValue").then_some(0);
            (
                named.or(null).or_else(|| parse::integer(value)).map(Value::EnumNumber),
                "a name from the enum, or a number",
            )
        }
    };
    converted.ok_or_else(|| Fault::expected(what, value))
}

fn of_value(kind: &MessageDescriptor, value: &[u8]) -> Result<DynamicMessage, Fault> {
    let mut message = DynamicMessage::new(kind.clone());
    let (parts, what) = match Special::of(kind) {
        None => return of_members(kind, value),
        Some(Special::Timestamp) => (timestamp_parts(value), "a time"),
        Some(Special::Decimal) => (decimal_parts(value), "a number"),
        Some(special) => {
            let number = match value.first() {
                _ if special == Special::FirstField => 1,
                Some(b'n') => 1,
                Some(b'"') => 3,
                Some(b't' | b'f') => 4,
                Some(b'{') => 5,
                Some(b'[') => 6,
                _ => 2,
            };
            let field = kind.get_field(number).ok_or_else(|| Fault::expected(kind.full_name(), value))?;
            return set(&mut message, &field, value).map(|()| message);
        }
    };
    for (number, part) in parts.ok_or_else(|| Fault::expected(what, value))? {
        message.try_set_field_by_number(number, part).map_err(|error| Fault::new(error.to_string()))?;
    }
    Ok(message)
}

/// A number is in epoch milliseconds.
fn timestamp_parts(value: &[u8]) -> Option<[(u32, Value); 2]> {
    let nanos = parse::instant(value).or_else(|| Some(i128::from(parse::integer::<i64>(value)?) * 1_000_000))?;
    let seconds = nanos.div_euclid(NANOS_PER_SECOND).try_into().ok()?;
    Some([(1, Value::I64(seconds)), (2, Value::I32(nanos.rem_euclid(NANOS_PER_SECOND) as i32))])
}

fn decimal_parts(value: &[u8]) -> Option<[(u32, Value); 2]> {
    let scale = parse::scale_of(value)?;
    Some([(1, Value::Bytes(parse::decimal(value, usize::MAX, scale)?.into())), (3, Value::I32(scale as i32))])
}
