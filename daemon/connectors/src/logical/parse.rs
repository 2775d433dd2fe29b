//! Reads an event's values as the types that JSON lacks. Each function takes the JSON text of one value.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use chrono::{NaiveTime, Timelike};
use openssl::bn::BigNum;

use super::binary::{MAX_DECIMAL_SIZE, MAX_SCALE};
use headgate_data::event::{json, time};

/// A number, also one in a string, as CSV and Protobuf's own JSON have it.
fn number_text(value: &[u8]) -> Option<&str> {
    str::from_utf8(json::string_body(value).unwrap_or(value)).ok()
}

/// The digits of the number times 10 to the power of `scale`, with any sign. `None` unless that is a whole number.
fn scaled_digits(value: &[u8], scale: usize) -> Option<String> {
    let text = number_text(value)?;
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (sign, unsigned) = mantissa.split_at(usize::from(mantissa.starts_with('-')));
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let all = format!("{whole}{fraction}");
    if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let significant = all.trim_end_matches('0');
    let zeros = i64::from(exponent.parse::<i32>().ok()?) + (scale + all.len() - significant.len()) as i64
        - fraction.len() as i64;
    match significant.trim_start_matches('0') {
        "" => Some("0".into()),
        digits if digits.len() <= MAX_SCALE && (0..=MAX_SCALE as i64).contains(&zeros) => {
            Some(format!("{sign}{digits}{}", "0".repeat(zeros as usize)))
        }
        _ => None,
    }
}

/// `5.0` and `5e0` are whole numbers too.
pub(crate) fn integer<T: TryFrom<i128>>(value: &[u8]) -> Option<T> {
    let wide = number_text(value)?.parse::<i128>().ok().or_else(|| scaled_digits(value, 0)?.parse().ok());
    wide?.try_into().ok()
}

/// It also reads `"NaN"`, `"Infinity"` and `"-Infinity"`.
pub(crate) fn float<T: std::str::FromStr>(value: &[u8]) -> Option<T> {
    number_text(value)?.parse().ok()
}

pub(crate) fn boolean(value: &[u8]) -> Option<bool> {
    matches!(value, b"true" | b"false").then_some(value == b"true")
}

pub(crate) fn base64(value: &[u8]) -> Option<Vec<u8>> {
    STANDARD_PAD_INDIFFERENT.decode(&*json::unescape(json::string_body(value)?)).ok()
}

pub(crate) fn uuid(value: &[u8]) -> Option<Vec<u8>> {
    hex::decode(json::unescape(json::string_body(value)?).replace('-', "")).ok()
}

/// The number of places that a decimal is written with.
pub(crate) fn scale_of(value: &[u8]) -> Option<usize> {
    let written = number_text(value)?.split(['e', 'E']).next()?.split_once('.').map_or(0, |(_, places)| places.len());
    (written..=MAX_SCALE).find(|&scale| scaled_digits(value, scale).is_some())
}

/// The unscaled value in as few big-endian bytes of two's complement as it takes. `None` if a digit would be lost.
pub(crate) fn decimal(value: &[u8], precision: usize, scale: usize) -> Option<Vec<u8>> {
    let digits = scaled_digits(value, scale).filter(|digits| digits.trim_start_matches('-').len() <= precision)?;
    let mut bytes = match digits.parse::<i128>() {
        Ok(narrow) => narrow.to_be_bytes().to_vec(),
        Err(_) => {
            let (is_negative, mut magnitude) =
                (digits.starts_with('-'), BigNum::from_dec_str(digits.trim_start_matches('-')).ok()?);
            magnitude.sub_word(is_negative.into()).ok()?;
            let padded = magnitude.to_vec_padded(MAX_DECIMAL_SIZE as i32 - 1).ok()?;
            [0].into_iter().chain(padded).map(|byte| if is_negative { !byte } else { byte }).collect()
        }
    };
    let padding = bytes.windows(2).take_while(|pair| matches!(pair, [0, 0..=0x7f] | [0xff, 0x80..=0xff])).count();
    bytes.drain(..padding);
    Some(bytes)
}

/// The nanoseconds since 1970 of a time in a string.
pub(crate) fn instant(value: &[u8]) -> Option<i128> {
    let text = json::unescape(json::string_body(value)?);
    let below_micros = format!("{:0<3.3}", time::below_micros(&text)).parse().unwrap_or(0);
    Some(i128::from(time::parse(&text)?) * 1_000 + below_micros)
}

/// The nanoseconds since midnight of a time of day in a string.
pub(crate) fn time_of_day(value: &[u8]) -> Option<i64> {
    let clock: NaiveTime = json::unescape(json::string_body(value)?).parse().ok()?;
    Some(i64::from(clock.num_seconds_from_midnight()) * 1_000_000_000 + i64::from(clock.nanosecond()))
}
