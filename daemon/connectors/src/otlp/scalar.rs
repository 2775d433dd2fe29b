//! The numbers of the protocol, between their bits on the wire and their JSON text.

use chrono::DateTime;

use super::wire::Width;
use headgate_data::event::{json, time};

const NANOS_PER_SECOND: u64 = 1_000_000_000;
/// Up to here a float holds every whole number.
const MAX_EXACT_FLOAT: f64 = (1u64 << 53) as f64;
/// Each has four numbers, from 1 up.
const SEVERITIES: [&str; 6] = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scalar {
    Bool,
    Uint32,
    Uint64,
    Int64,
    Sint32,
    Fixed32,
    Fixed64,
    Sfixed64,
    Double,
    /// Nanoseconds since 1970, which an event spells in RFC 3339.
    Time,
    /// The names of the values from 0 up. A value that has no name stays a number.
    Enum(&'static [&'static str]),
    /// An enumeration that an event keeps as a number, so that severities compare.
    Severity,
}

impl Scalar {
    pub fn width(self) -> Width {
        match self {
            Scalar::Fixed32 => Width::Fixed32,
            Scalar::Fixed64 | Scalar::Sfixed64 | Scalar::Double | Scalar::Time => Width::Fixed64,
            _ => Width::Varint,
        }
    }

    /// The bits that count. Protobuf ignores the upper half of a 32-bit number.
    pub fn narrow(self, bits: u64) -> u64 {
        match self {
            Scalar::Uint32 | Scalar::Sint32 | Scalar::Enum(_) | Scalar::Severity => bits & u64::from(u32::MAX),
            _ => bits,
        }
    }

    /// Appends the value as an event spells it.
    pub fn write(self, bits: u64, out: &mut Vec<u8>) {
        match self {
            Scalar::Bool => json::write_bool(out, bits != 0),
            Scalar::Uint32 | Scalar::Uint64 | Scalar::Fixed32 | Scalar::Fixed64 => json::write_integer(out, bits),
            Scalar::Int64 | Scalar::Sfixed64 => json::write_integer(out, bits as i64),
            Scalar::Sint32 => json::write_integer(out, (bits >> 1) as i32 ^ -((bits & 1) as i32)),
            Scalar::Double => match name_of_double(f64::from_bits(bits)) {
                Some(name) => json::write_string(out, name),
                // The text always has a fraction or an exponent, which tells it from an integer.
                None => _ = json::write_float(out, f64::from_bits(bits)),
            },
            Scalar::Time => write_time(bits, out),
            Scalar::Enum(names) if bits < names.len() as u64 => json::write_string(out, names[bits as usize]),
            Scalar::Enum(_) | Scalar::Severity => json::write_integer(out, bits as i32),
        }
    }

    /// Reads a JSON value, in which a number may be a string. A time is read as a number of nanoseconds.
    pub fn parse(self, value: &[u8]) -> Result<u64, String> {
        let text = json::as_text(value);
        let within = |min: i128, max: i128| integer(&text).filter(|number| (min..=max).contains(number));
        let int32 = || within(i32::MIN.into(), i32::MAX.into());
        let (number, expected) = match self {
            Scalar::Bool => (text.parse::<bool>().ok().map(i128::from), "true or false"),
            Scalar::Uint32 | Scalar::Fixed32 => (within(0, u32::MAX.into()), "an unsigned integer of 32 bits"),
            Scalar::Uint64 | Scalar::Fixed64 | Scalar::Time => {
                (within(0, u64::MAX.into()), "an unsigned integer of 64 bits")
            }
            Scalar::Int64 | Scalar::Sfixed64 => (within(i64::MIN.into(), i64::MAX.into()), "an integer of 64 bits"),
            Scalar::Sint32 => (int32().map(|number| (number << 1) ^ (number >> 31)), "an integer of 32 bits"),
            Scalar::Double => (double(&text).map(|number| number.to_bits().into()), "a number"),
            Scalar::Severity => (int32().or_else(|| severity(&text)), "a severity's number"),
            Scalar::Enum(names) => {
                // Some senders of OTLP/JSON write the protocol's own name, such as `SPAN_KIND_SERVER`.
                let word = text.rsplit('_').next().unwrap_or_default();
                let named = names.iter().position(|name| name.eq_ignore_ascii_case(word));
                let number = named.map(|number| number as i128).or_else(int32);
                return number.map(|number| number as u64).ok_or_else(|| unexpected(&one_of(names), value));
            }
        };
        number.map(|number| number as u64).ok_or_else(|| unexpected(expected, value))
    }
}

pub(super) fn one_of(names: &[&str]) -> String {
    format!("one of `{}`", names.join("`, `"))
}

#[cold]
pub(super) fn unexpected(expected: &str, value: &[u8]) -> String {
    format!("expected {expected}, found {}", json::excerpt(&String::from_utf8_lossy(value)))
}

/// The string that stands for a value which JSON has no number for.
pub(super) fn name_of_double(number: f64) -> Option<&'static str> {
    match number {
        f64::INFINITY => Some("Infinity"),
        f64::NEG_INFINITY => Some("-Infinity"),
        _ => number.is_nan().then_some("NaN"),
    }
}

/// Digits that overflow are not taken for an infinity.
fn double(text: &str) -> Option<f64> {
    text.parse::<f64>().ok().filter(|number| number.is_finite() || !text.contains(|c: char| c.is_ascii_digit()))
}

fn integer(text: &str) -> Option<i128> {
    let is_exact = |number: &f64| number.fract() == 0.0 && number.abs() < MAX_EXACT_FLOAT;
    text.parse().ok().or_else(|| text.parse().ok().filter(is_exact).map(|number: f64| number as i128))
}

/// Reads the protocol's own name, such as `SEVERITY_NUMBER_WARN2`.
fn severity(text: &str) -> Option<i128> {
    let name = text.strip_prefix("SEVERITY_NUMBER_")?;
    let (level, step) =
        SEVERITIES.iter().zip(0..).find_map(|(word, level)| Some((level, name.strip_prefix(word)?))).unzip();
    match step {
        Some(step) => Some(level? * 4 + 1 + ["", "2", "3", "4"].iter().position(|known| *known == step)? as i128),
        None => (name == "UNSPECIFIED").then_some(0),
    }
}

fn write_time(nanos: u64, out: &mut Vec<u8>) {
    let instant = DateTime::from_timestamp((nanos / NANOS_PER_SECOND) as i64, (nanos % NANOS_PER_SECOND) as u32);
    time::write_json(instant.unwrap_or_default(), out);
}

/// Reads a time of an event as nanoseconds. As in expressions, a number counts milliseconds.
pub(super) fn parse_time(value: &[u8]) -> Result<u64, String> {
    let text = json::as_text(value);
    let (micros, digits) = match json::string_body(value) {
        Some(_) => (time::parse(&text), time::below_micros(&text)),
        None => (text.parse().ok().and_then(time::from_millis), ""),
    };
    let rest = digits.bytes().chain([b'0'; 3]).take(3).fold(0, |rest, digit| rest * 10 + u64::from(digit - b'0'));
    let nanos = micros.and_then(|micros| u64::try_from(micros).ok()?.checked_mul(1_000)?.checked_add(rest));
    nanos.ok_or_else(|| unexpected("a time between the years 1970 and 2554", value))
}
