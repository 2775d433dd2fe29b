//! Owned values that outlive their event, a total order over values, and the encoding of keys.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::builtin::keyed::MAX_KEY_BYTES;
use crate::sql::step::SqlExpr;
use headgate_data::event::{json, time};
use headgate_model::expr::{self, Fault, Row, Term, Value};

/// The serde form of this type is part of the store's format.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) enum Datum {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Wide(String),
    Text(String),
    Time(i64),
    Interval(i64),
    Json(String),
}

/// Refuses a value that could not be stored.
#[inline]
pub(super) fn storable(value: Value) -> Result<Value, Fault> {
    match value {
        Value::Float(number) if !number.is_finite() => Err("the number is too large for a float".into()),
        _ => Ok(value),
    }
}

impl Datum {
    /// Replaces the value. A string reuses the previous string's allocation.
    pub fn set(&mut self, value: Value) {
        *self = match (value, std::mem::take(self)) {
            (Value::Null, _) => Datum::Null,
            (Value::Bool(flag), _) => Datum::Bool(flag),
            (Value::Int(number), _) => Datum::Int(number),
            (Value::Float(number), _) => Datum::Float(number),
            (Value::Wide(digits), _) => Datum::Wide(digits.into()),
            (Value::Text(text), Datum::Text(mut own)) => {
                text.clone_into(&mut own);
                Datum::Text(own)
            }
            (Value::Text(text), _) => Datum::Text(text.into()),
            (Value::Time(time), _) => Datum::Time(time),
            (Value::Interval(length), _) => Datum::Interval(length),
            (Value::Json(text), _) => Datum::Json(String::from_utf8_lossy(text).into()),
            (Value::Tree(tree), _) => Datum::Json(tree.to_string()),
        };
    }

    pub fn of(value: Value) -> Datum {
        let mut datum = Datum::Null;
        datum.set(value);
        datum
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        match self {
            Datum::Null => Value::Null,
            Datum::Bool(flag) => Value::Bool(*flag),
            Datum::Int(number) => Value::Int(*number),
            Datum::Float(number) => Value::Float(*number),
            Datum::Wide(digits) => Value::Wide(digits),
            Datum::Text(text) => Value::Text(text),
            Datum::Time(time) => Value::Time(*time),
            Datum::Interval(length) => Value::Interval(*length),
            Datum::Json(text) => Value::Json(text.as_bytes()),
        }
    }
}

/// Orders any two values, so that a result does not depend on the order of arrival: booleans, numbers, intervals, times
/// (including RFC 3339 text), other text, and last lists and objects.
#[inline(always)]
pub(super) fn compare(left: Value, right: Value) -> Ordering {
    match (left, right) {
        (Value::Int(left), Value::Int(right)) => left.cmp(&right),
        (Value::Float(left), Value::Float(right)) => left.partial_cmp(&right).unwrap_or(Ordering::Equal),
        _ => compare_any(left, right),
    }
}

fn compare_any(left: Value, right: Value) -> Ordering {
    fn classed(value: Value) -> (u8, Value) {
        match value {
            Value::Null => (0, value),
            Value::Bool(_) => (1, value),
            Value::Int(_) | Value::Float(_) | Value::Wide(_) => (2, value),
            Value::Interval(_) => (3, value),
            Value::Time(_) => (4, value),
            Value::Text(text)
                if text.as_bytes().get(13) == Some(&b':')
                    && let Some(time) = time::parse_strict(text) =>
            {
                (4, Value::Time(time))
            }
            Value::Text(_) => (5, value),
            Value::Json(_) | Value::Tree(_) => (6, value),
        }
    }
    fn below_micros<'a>(value: Value<'a>) -> &'a str {
        if let Value::Text(text) = value { time::below_micros(text) } else { "" }
    }
    let (left_class, left_value) = classed(left);
    let (right_class, right_value) = classed(right);
    left_class.cmp(&right_class).then_with(|| match (left_value, right_value) {
        (Value::Time(first), Value::Time(second)) => {
            first.cmp(&second).then_with(|| below_micros(left).cmp(below_micros(right)))
        }
        (Value::Json(left), Value::Json(right)) => left.cmp(right),
        _ => expr::order(left_value, right_value).unwrap_or(Ordering::Equal),
    })
}

impl Ord for Datum {
    fn cmp(&self, other: &Datum) -> Ordering {
        compare(self.value(), other.value())
    }
}

impl PartialOrd for Datum {
    fn partial_cmp(&self, other: &Datum) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Datum {
    fn eq(&self, other: &Datum) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Datum {}

/// Appends the term's value as canonical JSON, in which equal values have the same bytes.
#[inline(always)]
pub(super) fn write_canonical<'a>(term: &'a Term, row: &Row<'a>, out: &mut Vec<u8>) -> Result<(), Fault> {
    if let Term::Field(path) = term
        && let Some(raw) = row.event.raw(path)
        && raw.plain_string().is_some()
    {
        raw.append_to(out);
        return Ok(());
    }
    write_any_canonical(term, row, out)
}

fn write_any_canonical<'a>(term: &'a Term, row: &Row<'a>, out: &mut Vec<u8>) -> Result<(), Fault> {
    match term.value(row)? {
        Value::Float(number) if number.fract() == 0.0 && number.abs() < 9e15 => json::write_integer(out, number as i64),
        Value::Json(text) => json::write_compact(out, text),
        value => value.write_json(out)?,
    }
    Ok(())
}

/// Appends the keys' values as a JSON list.
#[inline(always)]
pub(super) fn write_key<'a>(keys: &'a [SqlExpr], row: &Row<'a>, out: &mut Vec<u8>) -> Result<(), String> {
    out.push(b'[');
    for (index, key) in keys.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_canonical(&key.term, row, out).map_err(|fault| format!("the key `{}`: {fault}", key.text))?;
    }
    out.push(b']');
    if out.len() > MAX_KEY_BYTES { Err("the key is longer than 4 KiB".into()) } else { Ok(()) }
}
