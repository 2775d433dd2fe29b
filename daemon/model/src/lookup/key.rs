//! A key as bytes: for each of its fields, the value's text and then a byte that says whether it was a number.
//!
//! Keys are *the same* if their texts are, so a row with the key `7` replaces one with `"7"`. A lookup also finds a key
//! that *matches* as it would in a comparison: the number `7` matches `"007"`, but the string `"7"` does not.
//!
//! Stored tables hold these bytes, so their form never changes.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use foldhash::quality::RandomState;

use super::field::Field;
use headgate_data::event::{Event, json};

/// UTF-8 has neither of these bytes.
const NUMBER: u8 = 0xfe;
const TEXT: u8 = 0xff;
/// Longer text does not count as a number. That bounds the spellings of one number, which all have the same hash.
const MAX_DIGITS: usize = 48;

/// A plain decimal number as whether it is negative, and its digits without the zeros that change nothing.
#[inline]
fn decimal(text: &[u8]) -> Option<(bool, &[u8])> {
    let (is_negative, mut digits) = match text {
        _ if text.len() > MAX_DIGITS => return None,
        [b'-', digits @ ..] => (true, digits),
        [b'+', digits @ ..] => (false, digits),
        _ => (false, text),
    };
    match digits.iter().position(|byte| !byte.is_ascii_digit()) {
        None if !digits.is_empty() => {}
        Some(point @ 1..) if digits[point] == b'.' && digits[point + 1..].iter().all(u8::is_ascii_digit) => {
            while let [rest @ .., b'0'] = digits {
                digits = rest;
            }
            digits = digits.strip_suffix(b".").unwrap_or(digits);
        }
        _ => return None,
    }
    while let [b'0', b'0'..=b'9', ..] = digits {
        digits = &digits[1..];
    }
    Some((is_negative && digits != b"0", digits))
}

#[inline]
pub fn push_text(key: &mut Vec<u8>, text: &str) {
    key.extend_from_slice(text.as_bytes());
    key.push(TEXT);
}

#[inline]
pub fn push_integer(key: &mut Vec<u8>, number: i64) {
    json::write_integer(key, number);
    key.push(NUMBER);
}

pub fn push_float(key: &mut Vec<u8>, number: f64) {
    // Unlike JSON's, this spelling has no exponent and no `.0`. Adding zero turns -0 into 0.
    let _ = std::io::Write::write_fmt(key, format_args!("{}", number + 0.0));
    key.push(NUMBER);
}

/// Appends a value that is given as JSON text. Returns false for null, an object or a list, which cannot be keys.
pub fn push_json(key: &mut Vec<u8>, value: &[u8]) -> bool {
    match value {
        [b'"', body @ .., _] if body.contains(&b'\\') => push_text(key, &json::unescape(body)),
        [b'"', text @ .., _] | text @ [b't' | b'f', ..] => {
            key.extend_from_slice(text);
            key.push(TEXT);
        }
        [b'n' | b'{' | b'[', ..] | [] => return false,
        _ if let Some((is_negative, digits)) = decimal(value) => {
            key.extend(is_negative.then_some(b'-'));
            key.extend_from_slice(digits);
            key.push(NUMBER);
        }
        _ if value.iter().any(|byte| b".eE".contains(byte)) => {
            push_float(key, String::from_utf8_lossy(value).parse().unwrap_or(f64::NAN));
        }
        _ => {
            key.extend_from_slice(value);
            key.push(NUMBER);
        }
    }
    true
}

/// Replaces the content of `key` with the event's key.
pub fn of_event(event: Event, fields: &[Field], key: &mut Vec<u8>) -> Result<(), String> {
    key.clear();
    for field in fields {
        match field.of(event) {
            None => return Err(format!("the row has no `{}`, which is the table's key", field.name)),
            Some(value) if !push_json(key, value) => {
                return Err(format!("the key `{}` is {}, not text or a number", field.name, json::type_name(value)));
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// Each field's text, and whether it is a number.
#[inline]
pub(super) fn parts(mut key: &[u8]) -> impl Iterator<Item = (&[u8], bool)> {
    std::iter::from_fn(move || {
        let text = key.split_off(..key.iter().position(|&byte| byte >= NUMBER)?)?;
        Some((text, *key.split_off_first()? == NUMBER))
    })
}

/// Keys that match have the same hash.
#[inline]
pub(super) fn hash(key: &[u8]) -> u64 {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    let mut hasher = SEED.build_hasher();
    for (text, _) in parts(key) {
        let (is_negative, text) = decimal(text).unwrap_or((false, text));
        hasher.write(text);
        hasher.write_u8(is_negative.into());
    }
    hasher.finish()
}

/// The bytes that keys have in common if they are the same.
pub fn identity(key: &[u8]) -> impl Iterator<Item = u8> {
    key.iter().map(|&byte| if byte == NUMBER { TEXT } else { byte })
}

#[inline]
pub fn is_same(left: &[u8], right: &[u8]) -> bool {
    left == right || (left.len() == right.len() && identity(left).eq(identity(right)))
}

pub fn matches(left: &[u8], right: &[u8]) -> bool {
    let is_same_number = |left, right| decimal(left).is_some_and(|left| Some(left) == decimal(right));
    parts(left).count() == parts(right).count()
        && parts(left).zip(parts(right)).all(|((left, is_left_number), (right, is_right_number))| {
            left == right || ((is_left_number || is_right_number) && is_same_number(left, right))
        })
}

/// Orders keys by the text of their fields.
pub fn order(left: &[u8], right: &[u8]) -> std::cmp::Ordering {
    parts(left).map(|(text, _)| text).cmp(parts(right).map(|(text, _)| text))
}
