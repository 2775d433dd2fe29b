//! Turns JSON into Avro's binary encoding.

use super::types::{AvroSchema, Field, Logical, Type, TypeId};
use crate::logical::parse;
use crate::schemas::fault::{Fault, TOO_DEEP, warn_of_unwritten};
use headgate_data::event::{Step, json, time};
use headgate_state::varint;

/// Unions inside unions could take exponential time, so the values that are tried for one event are limited to this many
/// for each of its bytes.
const STEPS_PER_BYTE: usize = 1_000;
const TOO_MANY_TRIES: &str = "finding the branches of the schema's nested unions that fit this event takes too many \
    tries";

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// For the first try at a union's branches: a value fits only a type that reads back as the same JSON.
    Exact,
    /// A number may stand in a string, and fields that the schema lacks are left out.
    Lenient,
    /// The value is a default from the schema.
    Default,
}

struct Writer<'a> {
    schema: &'a AvroSchema,
    out: &'a mut Vec<u8>,
    steps_left: usize,
    depth: usize,
}

impl AvroSchema {
    /// Appends the encoding of a JSON value.
    pub fn encode(&self, value: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        let steps_left = STEPS_PER_BYTE * value.len() + self.types.len();
        Writer { schema: self, out, steps_left, depth: 0 }.value(self.root, value, Mode::Lenient)
    }
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    varint::put_signed(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// A number is a count of the type's own unit. A time loses the digits that are finer than that.
fn count(value: &[u8], logical: Logical, mode: Mode) -> Option<i64> {
    let is_text = value.starts_with(b"\"");
    match logical {
        Logical::Date if is_text => (parse::instant(value)?.div_euclid(i128::from(time::DAY) * 1_000)).try_into().ok(),
        Logical::Time(unit) if is_text => Some(parse::time_of_day(value)? / unit.nanos()),
        Logical::Timestamp { unit, .. } if is_text => match value {
            b"\"infinity\"" => Some(i64::MAX),
            b"\"-infinity\"" => Some(-i64::MAX),
            _ => parse::instant(value)?.div_euclid(unit.nanos().into()).try_into().ok(),
        },
        Logical::None if mode == Mode::Exact => str::from_utf8(value).ok()?.parse().ok(),
        _ => parse::integer(value).filter(|_| mode != Mode::Exact),
    }
}

fn bytes(value: &[u8], size: Option<usize>, logical: Logical, mode: Mode) -> Option<Vec<u8>> {
    let bytes = match logical {
        _ if mode == Mode::Default => json::as_text(value).chars().map(|letter| letter.try_into().ok()).collect(),
        Logical::Decimal { .. } if mode == Mode::Exact && value.starts_with(b"\"") => None,
        Logical::Decimal { precision, scale } => {
            let digits = parse::decimal(value, precision, scale)?;
            let sign = if digits[0] < 0x80 { 0 } else { 0xff };
            let padding = size.map_or(0, |size| size.min(u16::MAX.into()).saturating_sub(digits.len()));
            Some([vec![sign; padding], digits].concat())
        }
        Logical::Uuid => parse::uuid(value),
        Logical::Duration => {
            let part = |name| Some(parse::integer::<u32>(Step::member(value, name)?)?.to_le_bytes());
            Some([part("months")?, part("days")?, part("milliseconds")?].concat())
        }
        // Any string that happens to be Base64 would otherwise be taken from a `string` in the same union.
        _ => parse::base64(value).filter(|_| mode != Mode::Exact),
    };
    bytes.filter(|bytes| size.is_none_or(|size| size == bytes.len()))
}

fn describe(kind: &Type) -> String {
    match kind {
        Type::Int(Logical::Date) => "a date".into(),
        Type::Int(Logical::Time(_)) | Type::Long(Logical::Time(_)) => "a time of day".into(),
        Type::Long(Logical::Timestamp { .. }) => "a time".into(),
        Type::Bytes(_, Logical::Decimal { precision, scale }) => {
            format!("a number that fits DECIMAL({precision}, {scale})")
        }
        Type::Bytes(_, Logical::Uuid) => "a UUID".into(),
        Type::Bytes(_, Logical::Duration) => "an object with `months`, `days` and `milliseconds`".into(),
        Type::Bytes(Some(size), _) => format!("{size} bytes in Base64"),
        Type::Bytes(None, _) => "Base64".into(),
        Type::Enum(symbols) => format!("one of {}", json::excerpt(&symbols.join(", "))),
        Type::Null => "null".into(),
        Type::Boolean => "a boolean".into(),
        Type::Int(_) => "an integer of 32 bits".into(),
        Type::Long(_) => "an integer of 64 bits".into(),
        Type::Float | Type::Double => "a number".into(),
        Type::String => "a string".into(),
        Type::Array(_) => "a list".into(),
        Type::Map(_) | Type::Record(_) => "an object".into(),
        Type::Union(_) => "a value that fits a branch of the union".into(),
    }
}

impl Writer<'_> {
    fn value(&mut self, id: TypeId, value: &[u8], mode: Mode) -> Result<(), Fault> {
        self.steps_left = self.steps_left.checked_sub(1).ok_or_else(|| Fault::new(TOO_MANY_TRIES))?;
        // A default can hold a record of its own type, so the depth of the event is no limit.
        if self.depth > 2 * json::MAX_DEPTH {
            return Err(Fault::new(TOO_DEEP));
        }
        self.depth += 1;
        let kind = &self.schema.types[id];
        let written = match (kind, value.first()) {
            (Type::Union(branches), _) => self.union(branches, value, mode),
            (Type::Record(fields), Some(b'{')) => self.record(fields, value, mode),
            (Type::Array(item), Some(b'[')) => self.block(json::items(value).count(), |own| {
                json::items(value).try_for_each(|it| own.value(*item, it, mode))
            }),
            (Type::Map(item), Some(b'{')) => self.block(json::members(value).count(), |own| {
                json::members(value).try_for_each(|(name, member)| {
                    let name = json::unescape(name);
                    put_bytes(own.out, name.as_bytes());
                    own.value(*item, member, mode).map_err(|fault| fault.within(&name))
                })
            }),
            _ => self.scalar(kind, value, mode).ok_or_else(|| Fault::expected(&describe(kind), value)),
        };
        self.depth -= 1;
        written
    }

    fn scalar(&mut self, kind: &Type, value: &[u8], mode: Mode) -> Option<()> {
        let (out, text) = (&mut *self.out, || json::string_body(value).map(json::unescape));
        let is_number = mode != Mode::Exact || !value.starts_with(b"\"");
        match kind {
            Type::Null if value == b"null" => {}
            Type::Boolean => out.push(parse::boolean(value)?.into()),
            Type::Int(logical) => varint::put_signed(out, i32::try_from(count(value, *logical, mode)?).ok()?.into()),
            Type::Long(logical) => varint::put_signed(out, count(value, *logical, mode)?),
            Type::Float if is_number => {
                let (narrow, wide) = (parse::float::<f32>(value)?, parse::float::<f64>(value)?);
                let fits = if mode == Mode::Exact {
                    narrow.to_string().parse() == Ok(wide)
                } else {
                    narrow.is_finite() == wide.is_finite()
                };
                out.extend(fits.then_some(narrow)?.to_le_bytes());
            }
            Type::Double if is_number => out.extend(parse::float::<f64>(value)?.to_le_bytes()),
            Type::Bytes(Some(size), logical) => out.extend(bytes(value, Some(*size), *logical, mode)?),
            Type::Bytes(None, logical) => put_bytes(out, &bytes(value, None, *logical, mode)?),
            Type::String => put_bytes(out, text()?.as_bytes()),
            Type::Enum(symbols) => {
                let text = text()?;
                varint::put_signed(out, symbols.iter().position(|symbol| *symbol == text)? as i64);
            }
            _ => return None,
        }
        Some(())
    }

    fn block(&mut self, count: usize, items: impl FnOnce(&mut Self) -> Result<(), Fault>) -> Result<(), Fault> {
        if count > 0 {
            varint::put_signed(self.out, count as i64);
            items(self)?;
        }
        self.out.push(0);
        Ok(())
    }

    fn union(&mut self, branches: &[TypeId], value: &[u8], mode: Mode) -> Result<(), Fault> {
        let (schema, start) = (self.schema, self.out.len());
        let is_candidate = |(_, id): &(usize, &TypeId)| matches!(schema.types[**id], Type::Null) == (value == b"null");
        let candidates = || branches.iter().enumerate().filter(is_candidate);
        let is_only = candidates().count() == 1;
        let modes: &[Mode] = if is_only || mode != Mode::Lenient { &[mode] } else { &[Mode::Exact, mode] };
        for &mode in modes {
            for (place, &branch) in candidates() {
                varint::put_signed(self.out, place as i64);
                match self.value(branch, value, mode) {
                    Err(_) if self.steps_left == 0 => return Err(Fault::new(TOO_MANY_TRIES)),
                    Err(_) if !is_only => self.out.truncate(start),
                    outcome => return outcome,
                }
            }
        }
        let kinds: Vec<_> = branches.iter().map(|&branch| describe(&schema.types[branch])).collect();
        Err(Fault::expected(&kinds.join(" or "), value))
    }

    fn record(&mut self, fields: &[Field], object: &[u8], mode: Mode) -> Result<(), Fault> {
        let (mut given, mut next) = (vec![None; fields.len()], 0);
        for (key, value) in json::members(object) {
            // Events mostly have their fields in the schema's order.
            match (next..fields.len()).chain(0..next).find(|&place| json::key_is(key, &fields[place].path.name)) {
                Some(place) => (given[place], next) = (Some(value), place + 1),
                None if mode == Mode::Exact => return Err(Fault::new("the record lacks a field")),
                None => warn_of_unwritten(&json::unescape(key)),
            }
        }
        for (field, value) in fields.iter().zip(given) {
            let written = match (value, &field.default) {
                (Some(value), _) => self.value(field.kind, value, mode),
                (None, Some(default)) => self.value(field.kind, default.as_bytes(), Mode::Default),
                (None, None) => {
                    self.value(field.kind, b"null", mode).map_err(|_| Fault::new("it is missing, and has no default"))
                }
            };
            written.map_err(|fault| fault.within(&field.path.name))?;
        }
        Ok(())
    }
}
