//! Strict conversions: a value changes type only where nothing is lost.

use std::time::Duration;

use serde_json::{Number, Value};

/// Whether `text` is a whole number that does not fit in 64 bits.
pub(super) fn is_too_wide(text: &[u8]) -> bool {
    let fits = |text: &str| text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok();
    text.len() > 18
        && text.strip_prefix(b"-").unwrap_or(text).iter().all(u8::is_ascii_digit)
        && !str::from_utf8(text).is_ok_and(fits)
}

/// Reads JSON for variables. An integer beyond 64 bits becomes a string of its digits, where a float would round it.
pub fn parse_value(json: &[u8]) -> serde_json::Result<Value> {
    let rounded = serde_json::from_slice(json)?;
    let mut exact = Vec::new();
    let mut rest = json;
    while let Some(&first) = rest.first() {
        let length = if b"\"-0123456789".contains(&first) { headgate_data::event::json::value_length(rest) } else { 1 };
        let token = &rest[..length];
        let quote = is_too_wide(&rest[..length]).then_some(b'"');
        exact.extend(quote.iter().chain(token).chain(&quote));
        rest = &rest[length..];
    }
    if exact.len() == json.len() { Ok(rounded) } else { serde_json::from_slice(&exact) }
}

/// Reads a value from a command line: JSON, or else a string. For a variable that holds text, `1.10` is text too.
pub fn parse_typed(text: &str, present: Option<&Value>) -> Value {
    let is_text = |value: &Value| value.is_number() && present.is_some_and(Value::is_string);
    parse_value(text.as_bytes()).ok().filter(|value| !is_text(value)).unwrap_or_else(|| text.into())
}

pub(super) fn number(text: &str) -> Option<Number> {
    let text = text.trim();
    if is_too_wide(text.as_bytes()) {
        return None;
    }
    (text.parse::<i64>().ok().map(Number::from))
        .or_else(|| text.parse::<u64>().ok().map(Number::from))
        .or_else(|| Number::from_f64(text.parse().ok()?))
}

pub(super) fn integer(text: &str) -> Option<Number> {
    let number = number(text)?;
    match number.as_f64().filter(|_| number.is_f64()) {
        Some(float) => (float.fract() == 0.0 && float.abs() < 9e15).then(|| Number::from(float as i64)),
        None => Some(number),
    }
}

/// Converts a written value to the type of the variable's default. `None` means that it needs no conversion.
pub fn convert_to_default_type(value: &Value, default: &Value) -> Result<Option<Value>, String> {
    let converted = match (default, value) {
        (Value::Null, _) => return Ok(None),
        _ if std::mem::discriminant(default) == std::mem::discriminant(value) => return Ok(None),
        (Value::Number(_), Value::String(text)) => number(text).map(Value::Number),
        (Value::Bool(_), Value::String(text)) => text.parse().ok().map(Value::Bool),
        (Value::String(_), Value::Number(_) | Value::Bool(_)) => Some(Value::String(value.to_string())),
        _ => None,
    };
    converted.map(Some).ok_or_else(|| {
        let kind = headgate_data::event::json::type_name(default.to_string().as_bytes());
        format!("expected {kind} like its default, found {}", super::Tree::of(value, Default::default()).brief())
    })
}

pub fn parse_duration(text: &str) -> Option<Duration> {
    const A_CENTURY: Duration = Duration::from_secs(100 * 366 * 86_400);
    // To humantime `1M` is a month, which nobody means.
    humantime::parse_duration(text).ok().filter(|&duration| duration <= A_CENTURY && !text.contains('M'))
}

pub fn parse_size(text: &str) -> Option<u64> {
    let (count, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit: u64 = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "kib" => 1 << 10,
        "mib" => 1 << 20,
        "gib" => 1 << 30,
        "tib" => 1 << 40,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        _ => return None,
    };
    let bytes = count.trim().parse::<f64>().ok()? * unit as f64;
    (1.0..1e18).contains(&bytes).then_some(bytes as u64)
}
