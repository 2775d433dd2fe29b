//! The values that expressions compute with. They borrow from the event, the expression or the scope.

use std::fmt;

use super::Scope;
use super::decimal::Decimal;
use headgate_data::event::time::{self, Micros};
use headgate_data::event::words::short_decimal;
use headgate_data::event::{Raw, Step, json};

#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// An integer beyond 64 bits, as written. It compares and prints exactly.
    Wide(&'a str),
    Decimal(Decimal),
    Text(&'a str),
    Time(Micros),
    /// Days since 1970.
    Date(i32),
    Interval(Micros),
    /// An interval of months, which have no fixed length.
    Months(i32),
    /// An object or list, as JSON text.
    Json(&'a [u8]),
    /// An object or list from a variable, whose keys are found without a scan.
    Tree(&'a serde_json::Value),
}

const _: () = assert!(size_of::<Value>() <= 3 * size_of::<u64>(), "values are copied all along the per-event path");

/// Why an expression has no value for an event. Boxed so that results stay small.
#[derive(Debug)]
#[expect(clippy::box_collection, reason = "one word wide, where a bare String is three")]
pub struct Fault(Box<String>);

impl<T: Into<String>> From<T> for Fault {
    #[cold]
    fn from(message: T) -> Fault {
        Fault(Box::new(message.into()))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// The number that `text` spells in decimal, if any.
pub(super) fn read_number(text: &str) -> Option<Value<'_>> {
    let text = text.trim_ascii();
    if let Ok(number) = text.parse() {
        return Some(Value::Int(number));
    }
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    if digits.starts_with(|first| ('1'..='9').contains(&first)) && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Value::Wide(text.trim_start_matches('+')));
    }
    text.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Float)
}

#[inline(always)]
fn decimal<'a>((digits, scale): (i64, f64)) -> Value<'a> {
    if scale == 1.0 { Value::Int(digits) } else { Value::Float(digits as f64 / scale) }
}

impl<'a> Value<'a> {
    #[inline(always)]
    pub fn of_raw(raw: Raw<'a>, scope: &'a Scope) -> Value<'a> {
        if let Some(text) = raw.plain_string() {
            Value::Text(text)
        } else if let Some(number) = raw.short_decimal() {
            decimal(number)
        } else {
            Value::of_json(raw.bytes(), scope)
        }
    }

    pub fn of_json(text: &'a [u8], scope: &'a Scope) -> Value<'a> {
        match text {
            [b'"', body @ .., _] => Value::Text(scope.unescape(body)),
            [b'{' | b'[', ..] => Value::Json(text),
            [b't', ..] => Value::Bool(true),
            [b'f', ..] => Value::Bool(false),
            [b'n', ..] | [] => Value::Null,
            _ => Value::of_number(text),
        }
    }

    /// The value of a JSON number. One that no float holds is infinite.
    #[inline(always)]
    pub fn of_number(text: &'a [u8]) -> Value<'a> {
        let beyond = || Value::Float(if text.starts_with(b"-") { f64::NEG_INFINITY } else { f64::INFINITY });
        short_decimal(text).map(decimal).or_else(|| read_number(str::from_utf8(text).ok()?)).unwrap_or_else(beyond)
    }

    pub(super) fn of_tree(tree: &'a serde_json::Value, scope: &'a Scope) -> Value<'a> {
        match tree {
            serde_json::Value::Null => Value::Null,
            serde_json::Value::Bool(flag) => Value::Bool(*flag),
            serde_json::Value::String(text) => Value::Text(text),
            serde_json::Value::Number(number) => match (number.as_i64(), number.as_u64()) {
                (Some(number), _) => Value::Int(number),
                (_, Some(number)) => Value::Wide(scope.show(number)),
                _ => number.as_f64().map_or(Value::Null, Value::Float),
            },
            _ => Value::Tree(tree),
        }
    }

    pub fn is_null(self) -> bool {
        matches!(self, Value::Null)
    }

    #[inline]
    pub(super) fn is_temporal(self) -> bool {
        matches!(self, Value::Time(_) | Value::Date(_) | Value::Interval(_) | Value::Months(_))
    }

    /// A member by name or an item from 1. What is not there is NULL.
    pub(super) fn index(self, key: Value, scope: &'a Scope) -> Result<Value<'a>, Fault> {
        let position = || Ok::<_, Fault>(usize::try_from(key.integer()?).ok().and_then(|number| number.checked_sub(1)));
        let found = match self {
            _ if key.is_null() => None,
            Value::Json(list @ [b'[', ..]) => position()?.and_then(|at| json::items(list).nth(at)),
            Value::Json(object) => Step::member(object, key.text(scope)?),
            Value::Tree(tree) => {
                let found =
                    if tree.is_array() { position()?.and_then(|at| tree.get(at)) } else { tree.get(key.text(scope)?) };
                return Ok(found.map_or(Value::Null, |found| Value::of_tree(found, scope)));
            }
            _ => None,
        };
        Ok(found.map_or(Value::Null, |found| Value::of_json(found, scope)))
    }

    /// The items, if the value is a list.
    pub fn items(self, scope: &'a Scope) -> Option<impl Iterator<Item = Value<'a>>> {
        let (text, trees) = match self {
            Value::Json(list @ [b'[', ..]) => (list, &[][..]),
            Value::Tree(serde_json::Value::Array(list)) => (&[][..], &list[..]),
            _ => return None,
        };
        let trees = trees.iter().map(move |item| Value::of_tree(item, scope));
        Some(json::items(text).map(move |item| Value::of_json(item, scope)).chain(trees))
    }

    /// A number, or a string that reads as one.
    #[inline]
    pub fn number(self) -> Result<Value<'a>, Fault> {
        match self {
            Value::Int(_) | Value::Float(_) | Value::Wide(_) | Value::Decimal(_) => Ok(self),
            Value::Text(text) => read_number(text).ok_or_else(|| self.is_not("a number")),
            _ => Err(self.is_not("a number")),
        }
    }

    pub fn float(self) -> Result<f64, Fault> {
        Ok(match self.number()? {
            Value::Int(number) => number as f64,
            Value::Float(number) => number,
            Value::Wide(digits) => digits.parse().unwrap_or(f64::INFINITY),
            Value::Decimal(exact) => exact.to_float(),
            _ => return Err(self.is_not("a number")),
        })
    }

    /// The number as it is written.
    #[inline]
    pub fn decimal(self) -> Result<Decimal, Fault> {
        let exact = match self {
            Value::Decimal(exact) => Some(exact),
            Value::Int(number) => Some(Decimal::of_integer(number)),
            Value::Float(number) => Decimal::of_float(number),
            Value::Wide(text) | Value::Text(text) => Decimal::parse(text.as_bytes(), None),
            _ => None,
        };
        exact.ok_or_else(|| self.number().err().unwrap_or_else(|| self.is_not("a number of at most 38 digits")))
    }

    pub fn integer(self) -> Result<i64, Fault> {
        match self.number()? {
            Value::Int(number) => Ok(number),
            Value::Float(number) if number.fract() == 0.0 && number.abs() < 9.2e18 => Ok(number as i64),
            Value::Decimal(exact)
                if let (whole, 0) = exact.split()
                    && let Ok(whole) = whole.try_into() =>
            {
                Ok(whole)
            }
            _ => Err(self.is_not("a 64-bit integer")),
        }
    }

    pub(super) fn string(self) -> Result<&'a str, Fault> {
        if let Value::Text(text) = self { Ok(text) } else { Err(self.is_not("a string")) }
    }

    /// A time, RFC 3339 text, or epoch milliseconds.
    pub fn time(self) -> Result<Micros, Fault> {
        let time = match self {
            Value::Time(time) => Some(time),
            Value::Date(days) => Some(Micros::from(days) * time::DAY),
            Value::Text(text) => time::parse(text),
            _ => None,
        };
        let of_number = || {
            let number = self.float().ok()?;
            super::warnings::check_time_unit(self, number);
            time::from_millis(number)
        };
        time.or_else(of_number).ok_or_else(|| self.is_not("a time"))
    }

    /// The value as `CAST(… AS VARCHAR)` gives it.
    pub fn text(self, scope: &'a Scope) -> Result<&'a str, Fault> {
        Ok(match self {
            Value::Text(text) | Value::Wide(text) => text,
            Value::Int(number) => scope.show(number),
            Value::Time(time) => scope.show(time::format(time)),
            Value::Date(days) => scope.show(time::format_date(days)),
            _ => {
                let mut text = Vec::new();
                self.write_json(&mut text)?;
                scope.show(String::from_utf8_lossy(&text))
            }
        })
    }

    #[inline(always)]
    pub fn write_json(self, out: &mut Vec<u8>) -> Result<(), Fault> {
        match self {
            Value::Null => out.extend_from_slice(b"null"),
            Value::Bool(flag) => json::write_bool(out, flag),
            Value::Int(number) => json::write_integer(out, number),
            Value::Float(number) => json::write_float(out, number)?,
            Value::Wide(digits) => out.extend_from_slice(digits.as_bytes()),
            Value::Text(text) => json::write_string(out, text),
            Value::Time(time) => json::write_string(out, &time::format(time)),
            Value::Interval(length) if length % time::MILLISECOND == 0 => {
                json::write_integer(out, length / time::MILLISECOND)
            }
            Value::Interval(length) => json::write_float(out, length as f64 / 1e3)?,
            Value::Json(text) => out.extend_from_slice(text),
            Value::Tree(tree) => json::write_value(out, tree),
            Value::Decimal(exact) => exact.write_json(out),
            Value::Date(days) => json::write_string(out, &time::format_date(days)),
            Value::Months(months) => json::write_string(out, &format!("P{months}M")),
        }
        Ok(())
    }

    #[cold]
    pub fn is_not(self, wanted: &str) -> Fault {
        format!("expected {wanted}, found {self}").into()
    }
}

impl Scope {
    /// Room for values until the next reset.
    #[inline]
    pub fn values<'a>(&'a self, count: usize) -> &'a mut [Value<'a>] {
        self.arena.alloc_slice_fill_copy(count, Value::Null)
    }

    /// The value whose JSON text `write` appends, or NULL if it appends nothing.
    pub(super) fn json(&self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), Fault>) -> Result<Value<'_>, Fault> {
        let mut text = self.scratch.borrow_mut();
        text.clear();
        write(&mut text)?;
        Ok(Value::of_json(self.arena.alloc_slice_copy(&text), self))
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Value::Null => out.write_str("NULL"),
            Value::Bool(flag) => write!(out, "the boolean {flag}"),
            Value::Int(number) => write!(out, "the number {number}"),
            Value::Float(number) => write!(out, "the number {number:?}"),
            Value::Wide(digits) => write!(out, "the number {}", json::excerpt(digits)),
            Value::Text(text) => write!(out, "the string {:?}", json::excerpt(text)),
            Value::Time(time) => write!(out, "the time {}", time::format(time)),
            Value::Decimal(exact) => write!(out, "the number {exact}"),
            Value::Date(days) => write!(out, "the date {}", time::format_date(days)),
            Value::Interval(_) => out.write_str("an interval"),
            Value::Months(_) => out.write_str("an interval of months"),
            Value::Json(text) => out.write_str(json::type_name(text)),
            Value::Tree(tree) => out.write_str(if tree.is_array() { "a list" } else { "an object" }),
        }
    }
}
