//! The spelling of keys, which is the same in every stateful operator.

use headgate_data::event::json;
use headgate_model::expr::{Fault, Row, Term, Value};

pub const MAX_KEY_BYTES: usize = 1 << 20;

/// Appends the term's value as canonical JSON, in which equal values have the same bytes.
#[inline(always)]
pub fn write_canonical<'a>(term: &'a Term, row: &Row<'a>, out: &mut Vec<u8>) -> Result<(), Fault> {
    if let Term::Field(path) = term
        && let Some(raw) = row.event.raw(path)
    {
        let is_canonical_integer =
            |digits: &[u8]| (1..16).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
        if raw.plain_string().is_some() || is_canonical_integer(raw.bytes()) {
            raw.append_to(out);
            return Ok(());
        }
        return write_canonical_value(Value::of_raw(raw, row.scope), out);
    }
    write_canonical_value(term.value(row)?, out)
}

pub(super) fn write_canonical_value(value: Value, out: &mut Vec<u8>) -> Result<(), Fault> {
    match value {
        Value::Float(number) if number.fract() == 0.0 && number.abs() < 9e15 => json::write_integer(out, number as i64),
        Value::Decimal(exact) => exact.trimmed(0).write_json(out),
        Value::Json(text) => json::write_compact(out, text),
        value => value.write_json(out)?,
    }
    Ok(())
}

/// Keys one after the other, without an allocation for each.
#[derive(Default)]
pub struct KeyList {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl KeyList {
    #[inline]
    pub fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.ends.push(self.bytes.len());
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }
}
