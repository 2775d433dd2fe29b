//! Owned values that outlive their event, their stored form, and a total order over values.

use std::cmp::Ordering;

use serde::Deserialize;

use super::sum::{put_wide, take_wide};
use crate::keyed::{MAX_KEY_BYTES, ordered_time};
use crate::sql::step::Sort;
use headgate_data::event::time;
use headgate_model::expr::{self, Decimal, Fault, Row, Value};
use headgate_state::varint;

/// Its serde form is how states of version 1 have it.
#[derive(Clone, Default, Deserialize)]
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
    #[serde(skip)]
    Decimal(Decimal),
    #[serde(skip)]
    Date(i32),
}

/// Refuses a value that could not be stored.
#[inline]
pub(super) fn storable(value: Value) -> Result<Value, Fault> {
    match value {
        Value::Float(number) if !number.is_finite() => Err("the number is too large for a float".into()),
        Value::Months(_) => Err(value.is_not("a value that can be ordered")),
        _ => Ok(value),
    }
}

impl Datum {
    /// Replaces the value. A string reuses the previous string's allocation.
    pub fn set(&mut self, value: Value) {
        *self = match (value, std::mem::take(self)) {
            (Value::Null | Value::Months(_), _) => Datum::Null,
            (Value::Decimal(exact), _) => Datum::Decimal(exact),
            (Value::Date(days), _) => Datum::Date(days),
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
            Datum::Decimal(exact) => Value::Decimal(*exact),
            Datum::Date(days) => Value::Date(*days),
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

/// The rank of the value's class, and the value as its class compares it.
fn classed(value: Value) -> (u8, Value) {
    match value {
        Value::Null | Value::Months(_) => (0, Value::Null),
        Value::Bool(_) => (1, value),
        Value::Int(_) | Value::Float(_) | Value::Wide(_) | Value::Decimal(_) => (2, value),
        Value::Interval(_) => (3, value),
        Value::Time(_) => (4, value),
        Value::Date(days) => (4, Value::Time(i64::from(days) * time::DAY)),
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

fn compare_any(left: Value, right: Value) -> Ordering {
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

/// Appends bytes that sort as [`compare`] orders the values, and that are the same for equal values.
pub(super) fn write_sortable(value: Value, out: &mut Vec<u8>) {
    let (class, classed) = classed(value);
    out.push(class);
    match classed {
        Value::Null | Value::Months(_) | Value::Date(_) => {}
        Value::Decimal(exact) => {
            let (nearest, (whole, fraction)) = (exact.to_float(), exact.split());
            write_sortable_number(nearest, || whole.to_string(), out);
            // Decimals with many digits can share a float.
            out.extend_from_slice([whole, fraction].map(|part| (part ^ i128::MIN).to_be_bytes()).as_flattened());
        }
        Value::Bool(flag) => out.push(flag.into()),
        Value::Int(number) => write_sortable_number(number as f64, || number.to_string(), out),
        Value::Float(number) => write_sortable_number(number, || format!("{number:.0}"), out),
        Value::Wide(digits) => write_sortable_number(digits.parse().unwrap_or_default(), || digits.into(), out),
        Value::Interval(micros) | Value::Time(micros) => {
            out.extend_from_slice(&ordered_time(micros));
            out.extend_from_slice(below_micros(value).as_bytes());
        }
        Value::Text(text) => out.extend_from_slice(text.as_bytes()),
        Value::Json(text) => out.extend_from_slice(text),
        Value::Tree(tree) => out.extend_from_slice(tree.to_string().as_bytes()),
    }
}

/// Appends bytes that sort as ORDER BY sorts the row. No row's bytes are the start of another's.
pub(super) fn write_order<'a>(order: &'a [Sort], row: &Row<'a>, out: &mut Vec<u8>) -> Result<(), String> {
    for Sort { by, descending, nulls_first } in order {
        let value = by.term.value(row).and_then(storable).map_err(|fault| format!("ORDER BY {}: {fault}", by.text))?;
        out.push(if value.is_null() { 2 * u8::from(!nulls_first) } else { 1 });
        let start = out.len();
        write_sortable(value, out);
        // A 0 inside the value gets a 1 after it, so that two zeros can end the value. A number's length is known anyway.
        if !matches!(value, Value::Int(_) | Value::Float(_) | Value::Wide(_) | Value::Decimal(_)) {
            if let Some(first) = memchr::memchr(0, &out[start..]) {
                for byte in out.split_off(start + first) {
                    out.extend_from_slice(&[byte, 1][..1 + usize::from(byte == 0)]);
                }
            }
            out.extend([0, 0]);
        }
        for byte in out[start..].iter_mut().filter(|_| *descending) {
            *byte = !*byte;
        }
    }
    if out.len() > MAX_KEY_BYTES { Err("the values of ORDER BY are longer than 1 MiB".into()) } else { Ok(()) }
}

/// Numbers sort by their nearest float. Large integers can share one, so their digits follow it.
fn write_sortable_number(nearest: f64, digits: impl FnOnce() -> String, out: &mut Vec<u8>) {
    let (bits, mask) = (nearest.abs().to_bits(), if nearest < 0.0 { 0xff } else { 0 });
    let start = out.len();
    out.extend_from_slice(&(bits | 1 << 63).to_be_bytes());
    if nearest.abs() >= (1_u64 << 53) as f64 {
        let digits = digits();
        out.extend_from_slice(&(digits.len() as u32).to_be_bytes());
        out.extend_from_slice(digits.as_bytes());
    }
    for byte in &mut out[start..] {
        *byte ^= mask;
    }
}

/// Appends a value in its stored form: a tag, and then the value.
#[inline]
pub(super) fn write_value(value: Value, out: &mut Vec<u8>) {
    let mut number = |tag: u8, number: i64| {
        out.push(tag);
        varint::put_signed(out, number);
    };
    let (tag, text) = match value {
        Value::Null | Value::Months(_) => return out.push(b'n'),
        Value::Date(days) => return number(b'y', days.into()),
        Value::Decimal(exact) => {
            out.extend([b'D', exact.scale()]);
            return put_wide(out, exact.digits());
        }
        Value::Bool(flag) => return out.push(if flag { b't' } else { b'f' }),
        Value::Int(own) => return number(b'i', own),
        Value::Time(own) => return number(b'T', own),
        Value::Interval(own) => return number(b'I', own),
        Value::Float(own) => return out.extend([b'd'].into_iter().chain(own.to_le_bytes())),
        Value::Tree(tree) => return write_value(Value::Json(tree.to_string().as_bytes()), out),
        Value::Wide(digits) => (b'w', digits.as_bytes()),
        Value::Text(text) => (b's', text.as_bytes()),
        Value::Json(text) => (b'j', text),
    };
    out.push(tag);
    varint::put_bytes(out, text);
}

/// `None` if the bytes are damaged.
#[inline]
pub(super) fn read_value<'a>(rest: &mut &'a [u8]) -> Option<Value<'a>> {
    Some(match rest.split_off_first()? {
        b'n' => Value::Null,
        flag @ (b't' | b'f') => Value::Bool(*flag == b't'),
        b'i' => Value::Int(varint::take_signed(rest)?),
        b'T' => Value::Time(varint::take_signed(rest)?),
        b'I' => Value::Interval(varint::take_signed(rest)?),
        b'd' => Value::Float(f64::from_le_bytes(varint::take_array(rest)?)),
        b'y' => Value::Date(varint::take_signed(rest)?.try_into().ok()?),
        b'D' => {
            let scale = *rest.split_off_first()?;
            Value::Decimal(Decimal::new(take_wide(rest)?, scale)?)
        }
        b'w' => Value::Wide(str::from_utf8(varint::take_bytes(rest)?).ok()?),
        b's' => Value::Text(str::from_utf8(varint::take_bytes(rest)?).ok()?),
        b'j' => Value::Json(varint::take_bytes(rest)?),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_sort_as_their_bytes_do_and_are_read_back_as_they_were_written() {
        let mut values =
            vec![Value::Null, Value::Bool(false), Value::Bool(true), Value::Json(b"[1]"), Value::Json(b"{}")];
        let edge = 1_i64 << 53;
        values.extend([i64::MIN, -edge - 1, -edge, -1, 0, 1, 2, edge - 1, edge, edge + 1, i64::MAX].map(Value::Int));
        values.extend(
            [-1e300, -edge as f64, -1.5, -1.0, -0.0, 1e-300, 1.0, 1.5, edge as f64, 9.3e18, 1e300].map(Value::Float),
        );
        let wide = ["-99999999999999999999", "-99999999999999999998", "99999999999999999998", "100000000000000000001"];
        values.extend(wide.map(Value::Wide));
        let times = ["2026-01-01T00:00:00Z", "2026-01-01T01:00:00+02:00", "2026-01-01T00:00:00.0000001Z"];
        values.extend(["", "a", "ab", "é"].into_iter().chain(times).map(Value::Text));
        values.extend([Value::Time(1_767_225_600_000_000), Value::Time(-1), Value::Interval(-1), Value::Interval(5)]);
        let bytes = |write: fn(Value, &mut Vec<u8>), value| {
            let mut out = Vec::new();
            write(value, &mut out);
            out
        };
        for &left in &values {
            assert_eq!(format!("{:?}", read_value(&mut &bytes(write_value, left)[..])), format!("{:?}", Some(left)));
            for &right in &values {
                let order = bytes(write_sortable, left).cmp(&bytes(write_sortable, right));
                assert_eq!(order, compare(left, right), "{left} and {right}");
            }
        }
    }
}
