//! Which type of column holds a set of JSON values without loss.

use std::ops::BitOr;

use chrono::DateTime;

use headgate_data::event::time::{self, LastMinute, Micros};
use headgate_data::event::{json, words};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ColumnType {
    Bool,
    Int64,
    UInt64,
    Double,
    TimestampMicros,
    TimestampNanos,
    Text,
    Json,
}

/// The kinds of value that a field has had. Null is no kind.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Kinds(u16);

impl BitOr for Kinds {
    type Output = Kinds;

    fn bitor(self, other: Kinds) -> Kinds {
        Kinds(self.0 | other.0)
    }
}

impl Kinds {
    const BOOL: Kinds = Kinds(1);
    const INTEGER: Kinds = Kinds(1 << 1);
    const NEGATIVE: Kinds = Kinds(1 << 2);
    const ABOVE_INT64: Kinds = Kinds(1 << 3);
    /// An integer that a double would round.
    const INEXACT: Kinds = Kinds(1 << 4);
    const FLOAT: Kinds = Kinds(1 << 5);
    const TEXT: Kinds = Kinds(1 << 6);
    const TIME: Kinds = Kinds(1 << 7);
    const NEEDS_NANOS: Kinds = Kinds(1 << 8);
    /// A time that 64 bits of nanoseconds do not reach.
    const BEYOND_NANOS: Kinds = Kinds(1 << 9);
    /// An object, a list, or a number that no other type holds.
    const JSON: Kinds = Kinds(1 << 10);

    /// What a type of a port's schema stands for.
    pub fn declared(name: &str) -> Kinds {
        match name {
            "string" | "date" => Kinds::TEXT,
            "int" => Kinds::INTEGER | Kinds::NEGATIVE,
            "float" => Kinds::FLOAT,
            "bool" => Kinds::BOOL,
            "timestamp" => Kinds::TIME,
            _ => Kinds::JSON,
        }
    }

    fn has(self, any: Kinds) -> bool {
        self.0 & any.0 != 0
    }

    /// Adds a value. A time with an offset counts as text unless `is_declared`, since a timestamp would lose the offset.
    #[inline]
    pub fn with(self, value: &[u8], is_declared: bool, minute: &mut LastMinute) -> Kinds {
        self | match value {
            [b'"', ..] if self.has(Kinds::TEXT) => Kinds::TEXT,
            [b'"', body @ .., _] => match parse_time(body, is_declared, minute) {
                Some(time) if time.nanos().is_none() && time.below_micros > 0 => Kinds::TEXT,
                Some(time) if time.nanos().is_none() => Kinds::TIME | Kinds::BEYOND_NANOS,
                Some(time) if time.below_micros > 0 => Kinds::TIME | Kinds::NEEDS_NANOS,
                Some(_) => Kinds::TIME,
                None => Kinds::TEXT,
            },
            [b'n', ..] => Kinds::default(),
            [b't' | b'f', ..] => Kinds::BOOL,
            [b'{' | b'[', ..] => Kinds::JSON,
            _ => Kinds::of_number(value),
        }
    }

    #[inline]
    fn of_number(value: &[u8]) -> Kinds {
        if let Some((_, scale)) = words::short_decimal(value) {
            return if scale > 1.0 { Kinds::FLOAT } else { Kinds::INTEGER };
        }
        if value.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) {
            return if parse_double(value).is_some() { Kinds::FLOAT } else { Kinds::JSON };
        }
        let Some(integer) = parse_integer(value) else { return Kinds::JSON };
        let range = match i64::try_from(integer) {
            Ok(..0) => Kinds::NEGATIVE,
            Ok(_) => Kinds::default(),
            Err(_) if u64::try_from(integer).is_ok() => Kinds::ABOVE_INT64,
            Err(_) => return Kinds::JSON,
        };
        // Above this a double may hold an integer exactly, but is no longer printed with the same digits.
        let precision = if integer.unsigned_abs() > 1 << 53 { Kinds::INEXACT } else { Kinds::default() };
        Kinds::INTEGER | range | precision
    }

    pub fn column_type(self) -> ColumnType {
        let families = [Kinds::BOOL, Kinds::INTEGER | Kinds::FLOAT, Kinds::TEXT | Kinds::TIME, Kinds::JSON];
        match families.map(|family| self.has(family)) {
            [true, false, false, false] => ColumnType::Bool,
            [false, true, false, false] => self.number_type(),
            [false, false, true, false] => self.string_type(),
            [false, false, false, false] => ColumnType::Text,
            _ => ColumnType::Json,
        }
    }

    fn number_type(self) -> ColumnType {
        if self.has(Kinds::FLOAT) {
            if self.has(Kinds::INEXACT) { ColumnType::Json } else { ColumnType::Double }
        } else if self.has(Kinds::ABOVE_INT64) {
            if self.has(Kinds::NEGATIVE) { ColumnType::Json } else { ColumnType::UInt64 }
        } else {
            ColumnType::Int64
        }
    }

    fn string_type(self) -> ColumnType {
        if self.has(Kinds::TEXT) || (self.has(Kinds::NEEDS_NANOS) && self.has(Kinds::BEYOND_NANOS)) {
            ColumnType::Text
        } else if self.has(Kinds::NEEDS_NANOS) {
            ColumnType::TimestampNanos
        } else {
            ColumnType::TimestampMicros
        }
    }
}

#[inline]
pub(super) fn parse_integer(value: &[u8]) -> Option<i128> {
    match words::short_decimal(value) {
        Some((digits, 1.0)) => Some(digits.into()),
        _ => std::str::from_utf8(value).ok()?.parse().ok(),
    }
}

/// `None` for a number that is too large for a double, or so small that it would become zero.
#[inline]
pub(super) fn parse_double(value: &[u8]) -> Option<f64> {
    if let Some((digits, scale)) = words::short_decimal(value) {
        return Some(digits as f64 / scale);
    }
    let number: f64 = std::str::from_utf8(value).ok()?.parse().ok()?;
    let mut mantissa = value.iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
    let has_vanished = number == 0.0 && mantissa.any(|byte| matches!(byte, b'1'..=b'9'));
    (number.is_finite() && !has_vanished).then_some(number)
}

#[derive(Clone, Copy)]
pub(super) struct Time {
    pub micros: Micros,
    pub below_micros: u32,
}

impl Time {
    /// DuckDB takes the highest value and the two lowest for infinities, so those count as out of range.
    pub fn nanos(self) -> Option<i64> {
        let nanos = self.micros.checked_mul(1_000)?.checked_add(self.below_micros.into())?;
        (nanos.unsigned_abs() < i64::MAX as u64).then_some(nanos)
    }
}

/// Reads the text between a string's quotes as an RFC 3339 time in UTC, or with `any_spelling` in any zone.
#[inline]
pub(super) fn parse_time(body: &[u8], any_spelling: bool, minute: &mut LastMinute) -> Option<Time> {
    // A longer text has digits that microseconds would lose.
    if let Some(micros) = minute.parse_utc(body).filter(|_| body.len() <= "1970-01-01T00:00:00.000000Z".len()) {
        return Some(Time { micros, below_micros: 0 });
    }
    let time = parse_longer_utc(body, minute);
    if time.is_some() || !any_spelling {
        return time;
    }
    let text = json::unescape(body);
    let time = DateTime::parse_from_rfc3339(&text).ok().filter(|_| time::below_micros(&text).len() <= 3)?;
    Some(Time { micros: time.timestamp_micros(), below_micros: time.timestamp_subsec_nanos() % 1_000 })
}

/// Reads the spellings with up to nine decimals, or with `+00:00`.
fn parse_longer_utc(body: &[u8], minute: &mut LastMinute) -> Option<Time> {
    let local = body.strip_suffix(b"Z").or_else(|| body.strip_suffix(b"+00:00"))?;
    let (seconds, fraction) = local.split_first_chunk::<19>()?;
    let digits = match fraction {
        [] => fraction,
        [b'.', digits @ ..] if (1..=9).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit) => digits,
        _ => return None,
    };
    let nanos = digits.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0'));
    let nanos = nanos * 10u32.pow(9 - digits.len() as u32);
    let mut whole = [b'Z'; 20];
    whole[..19].copy_from_slice(seconds);
    Some(Time { micros: minute.parse_utc(&whole)? + Micros::from(nanos / 1_000), below_micros: nanos % 1_000 })
}
