//! Turns Avro's binary encoding into JSON.

use super::types::{AvroSchema, Logical, Type, TypeId};
use crate::logical::binary::{write_base64, write_interval, write_uuid, write_wide_decimal};
use crate::logical::times;
use crate::schemas::fault::{Fault, TOO_DEEP, VALUE, write_float};
use headgate_data::event::{Builder, json, words};
use headgate_state::varint;

const CUT_SHORT: &str = "it ends too early for its schema";

#[inline]
pub(super) fn take_long(rest: &mut &[u8]) -> Result<i64, Fault> {
    varint::take_signed(rest).ok_or_else(|| Fault::new(CUT_SHORT))
}

#[inline]
fn take_exactly<'a>(rest: &mut &'a [u8], length: usize) -> Result<&'a [u8], Fault> {
    rest.split_off(..length).ok_or_else(|| Fault::new(CUT_SHORT))
}

#[inline]
pub(super) fn take_bytes<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], Fault> {
    let length = take_long(rest)?;
    take_exactly(rest, usize::try_from(length).map_err(|_| Fault::new("a length is negative"))?)
}

#[inline]
fn take_choice<'a, T>(rest: &mut &[u8], choices: &'a [T], what: &str) -> Result<&'a T, Fault> {
    let place = take_long(rest)?;
    let choice = usize::try_from(place).ok().and_then(|place| choices.get(place));
    choice.ok_or_else(|| Fault::new(format!("the schema has no {what} number {place}")))
}

/// Calls `item` for each item of an array or a map.
pub(super) fn take_blocks<'a>(
    rest: &mut &'a [u8],
    mut item: impl FnMut(&mut &'a [u8]) -> Result<(), Fault>,
) -> Result<(), Fault> {
    loop {
        let count = take_long(rest)?;
        if count == 0 {
            return Ok(());
        } else if count < 0 {
            // The block's size in bytes follows, for readers that skip it.
            take_long(rest)?;
        }
        for _ in 0..count.unsigned_abs() {
            item(rest)?;
        }
    }
}

#[inline]
fn write_text(rest: &mut &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
    let bytes = take_bytes(rest)?;
    let text = words::plain_text(bytes).or_else(|| str::from_utf8(bytes).ok());
    json::write_string(out, text.ok_or_else(|| Fault::new("a string is not UTF-8"))?);
    Ok(())
}

fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

/// What is left of the limits on one value.
#[derive(Clone, Copy)]
struct Allowance {
    depth: usize,
    /// The length that the output must not pass. A few bytes can stand for any number of nulls.
    end: usize,
}

impl AvroSchema {
    /// Appends the next value of the input, which may take `limit` bytes as JSON.
    pub fn write_json(&self, rest: &mut &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), Fault> {
        self.value(self.root, rest, Allowance { depth: json::MAX_DEPTH, end: out.len() + limit }, out)
    }

    /// Appends the next value as the object that its event is.
    pub fn write_event(&self, rest: &mut &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), Fault> {
        if self.is_object() {
            return self.write_json(rest, limit, out);
        }
        out.extend([b"{\"", VALUE.as_bytes(), b"\":"].concat());
        self.write_json(rest, limit, out).map(|()| out.push(b'}'))
    }

    /// Adds the event that a whole message holds.
    #[inline]
    pub fn push_event(&self, mut rest: &[u8], limit: usize, origin: u32, events: &mut Builder) -> Result<(), Fault> {
        let Type::Record(fields) = &self.types[self.root] else {
            let mut text = Vec::new();
            self.write_event(&mut rest, limit, &mut text).and_then(|()| AvroSchema::check_end(rest))?;
            return events.push_json(&text, origin).map_err(|error| Fault::new(error.to_string()));
        };
        events.try_push_members(origin, |row| {
            let room = Allowance { depth: json::MAX_DEPTH - 1, end: row.size() + limit };
            for field in fields {
                let written = row.add_named(&field.path.name, |out| self.value(field.kind, &mut rest, room, out));
                written.map_err(|fault| fault.within(&field.path.name))?;
            }
            AvroSchema::check_end(rest)
        })
    }

    /// Bytes after a message's value show that it was written with another schema.
    pub fn check_end(rest: &[u8]) -> Result<(), Fault> {
        if rest.is_empty() {
            Ok(())
        } else {
            Err(Fault::new(format!(
                "{} bytes are left over after decoding, so the record was written with another \
                schema",
                rest.len()
            )))
        }
    }

    /// Passes over the next value without reading its texts. Returns false if its end cannot be found.
    pub fn skip(&self, rest: &mut &[u8]) -> bool {
        self.skip_value(self.root, rest, json::MAX_DEPTH, &mut 1_024).is_ok()
    }

    /// A value that takes no bytes uses up one of `credit`, and any other earns some, so the work stays in step with the input.
    fn skip_value(&self, id: TypeId, rest: &mut &[u8], depth: usize, credit: &mut usize) -> Result<(), Fault> {
        *credit = credit.checked_sub(1).ok_or_else(|| Fault::new("it has too many empty values"))?;
        let (before, inner) = (rest.len(), || depth.checked_sub(1).ok_or_else(|| Fault::new(TOO_DEEP)));
        match &self.types[id] {
            Type::Null => {}
            Type::Boolean => _ = take_exactly(rest, 1)?,
            Type::Int(_) | Type::Long(_) | Type::Enum(_) => _ = take_long(rest)?,
            Type::Float => _ = take_exactly(rest, 4)?,
            Type::Double => _ = take_exactly(rest, 8)?,
            Type::Bytes(Some(size), _) => _ = take_exactly(rest, *size)?,
            Type::Bytes(None, _) | Type::String => _ = take_bytes(rest)?,
            Type::Union(branches) => self.skip_value(*take_choice(rest, branches, "branch")?, rest, depth, credit)?,
            Type::Array(item) => take_blocks(rest, |rest| self.skip_value(*item, rest, inner()?, credit))?,
            Type::Map(item) => {
                take_blocks(rest, |rest| {
                    take_bytes(rest).and_then(|_| self.skip_value(*item, rest, inner()?, credit))
                })?;
            }
            Type::Record(fields) => {
                for field in fields {
                    self.skip_value(field.kind, rest, inner()?, credit)?;
                }
            }
        }
        *credit += if rest.len() < before { 4 } else { 0 };
        Ok(())
    }

    fn value(&self, id: TypeId, rest: &mut &[u8], room: Allowance, out: &mut Vec<u8>) -> Result<(), Fault> {
        let inner =
            || room.depth.checked_sub(1).map(|depth| Allowance { depth, ..room }).ok_or_else(|| Fault::new(TOO_DEEP));
        match &self.types[id] {
            Type::Null => out.extend_from_slice(b"null"),
            Type::Boolean => match take_exactly(rest, 1)? {
                [flag @ (0 | 1)] => json::write_bool(out, *flag == 1),
                _ => return Err(Fault::new("a boolean is neither 0 nor 1")),
            },
            Type::Int(logical) | Type::Long(logical) => match (take_long(rest)?, *logical) {
                (days, Logical::Date) => times::write_date(out, days),
                (count, Logical::Time(unit)) => times::write_time(out, count, unit),
                (count, Logical::Timestamp { unit, is_utc }) => times::write_timestamp(out, count, unit, is_utc),
                (number, _) => json::write_integer(out, number),
            },
            Type::Float => {
                write_float(out, f32::from_le_bytes(varint::take_array(rest).ok_or_else(|| Fault::new(CUT_SHORT))?));
            }
            Type::Double => {
                write_float(out, f64::from_le_bytes(varint::take_array(rest).ok_or_else(|| Fault::new(CUT_SHORT))?));
            }
            Type::Bytes(size, logical) => {
                let bytes = if let Some(size) = size { take_exactly(rest, *size)? } else { take_bytes(rest)? };
                let written = match *logical {
                    Logical::Decimal { scale, .. } => write_wide_decimal(out, bytes, scale),
                    Logical::Uuid => write_uuid(out, bytes),
                    Logical::Duration => inner().map(|_| write_interval(out, bytes))?,
                    _ => {
                        write_base64(out, bytes);
                        Some(())
                    }
                };
                written.ok_or_else(|| Fault::new("a decimal must have 1 to 64 bytes"))?;
            }
            Type::String => write_text(rest, out)?,
            Type::Enum(symbols) => json::write_string(out, take_choice(rest, symbols, "symbol")?),
            Type::Union(branches) => self.value(*take_choice(rest, branches, "branch")?, rest, room, out)?,
            Type::Array(item) => {
                let room = inner()?;
                out.push(b'[');
                take_blocks(rest, |rest| self.value(*item, rest, room, out).map(|()| out.push(b',')))?;
                close(out, b']');
            }
            Type::Map(item) => {
                let room = inner()?;
                out.push(b'{');
                take_blocks(rest, |rest| {
                    write_text(rest, out)?;
                    out.push(b':');
                    self.value(*item, rest, room, out).map(|()| out.push(b','))
                })?;
                close(out, b'}');
            }
            Type::Record(fields) => {
                let room = inner()?;
                out.push(b'{');
                for field in fields {
                    out.extend_from_slice(field.path.name.with_colon());
                    self.value(field.kind, rest, room, out).map_err(|fault| fault.within(&field.path.name))?;
                    out.push(b',');
                }
                close(out, b'}');
            }
        }
        if out.len() > room.end { Err(Fault::new("as JSON it is larger than max_event_size")) } else { Ok(()) }
    }
}
