//! Converts between JSON text and VRL's values.
//!
//! Text becomes `Value::String`, and a number that VRL cannot hold becomes `Value::Bytes`. Scripts cannot tell the two
//! apart, but the writer can, and so puts such a number back as it was.

use std::cell::RefCell;

use bytes::{Bytes, BytesMut};
use vrl::prelude::NotNan;
use vrl::value::{ObjectMap, Value};

use super::limits;
use headgate_data::event::{MAX_DEPTH, Step, json, time};

const SLAB: usize = 16 << 10;

/// Makes values from JSON text that the scanner has accepted.
#[derive(Default)]
pub(super) struct Reader {
    /// Short strings share one allocation. A string kept in state would pin all of it, so this is optional.
    slab: Option<RefCell<BytesMut>>,
}

impl Reader {
    pub fn for_one_run() -> Reader {
        Reader { slab: Some(RefCell::default()) }
    }

    pub fn read(&self, text: &[u8]) -> Value {
        match text {
            [b'"', body @ .., _] if body.contains(&b'\\') => json::unescape(body).into_owned().into(),
            [b'"', body @ .., _] => self.copy(body).try_into().map_or(Value::Null, Value::String),
            [b'{', ..] => {
                let mut members = ObjectMap::new();
                for (key, value) in json::members(text) {
                    members.insert(json::unescape(key).into(), self.read(value));
                }
                Value::Object(members)
            }
            [b'[', ..] => Value::Array(json::items(text).map(|item| self.read(item)).collect()),
            [b't', ..] => Value::Boolean(true),
            [b'f', ..] => Value::Boolean(false),
            [b'n', ..] | [] => Value::Null,
            _ => number(text).unwrap_or_else(|| Value::Bytes(self.copy(text))),
        }
    }

    fn copy(&self, bytes: &[u8]) -> Bytes {
        let Some(slab) = self.slab.as_ref().filter(|_| bytes.len() < SLAB / 4) else {
            return Bytes::copy_from_slice(bytes);
        };
        let mut slab = slab.borrow_mut();
        if slab.capacity() < bytes.len() {
            slab.reserve(SLAB);
        }
        slab.extend_from_slice(bytes);
        slab.split().freeze()
    }
}

fn number(text: &[u8]) -> Option<Value> {
    match headgate_model::expr::Value::of_number(text) {
        headgate_model::expr::Value::Int(number) => Some(Value::Integer(number)),
        headgate_model::expr::Value::Float(number) if number.is_finite() => NotNan::new(number).ok().map(Value::Float),
        _ => None,
    }
}

/// Whether reading `text` would give `value`.
pub(super) fn is_read_from(value: &Value, text: &[u8]) -> bool {
    match (value, text) {
        (Value::Bytes(_) | Value::String(_), [b'"', body @ .., _]) => {
            value.as_bytes().is_some_and(|bytes| bytes == json::unescape(body).as_bytes())
        }
        (Value::Bytes(digits), [b'-' | b'0'..=b'9', ..]) => digits == text && number(text).is_none(),
        (Value::Integer(_) | Value::Float(_), [b'-' | b'0'..=b'9', ..]) => number(text).as_ref() == Some(value),
        (Value::Boolean(true), b"true") | (Value::Boolean(false), b"false") | (Value::Null, b"null") => true,
        (Value::Array(items), [b'[', ..]) => {
            let mut written = json::items(text);
            items.iter().all(|item| written.next().is_some_and(|text| is_read_from(item, text)))
                && written.next().is_none()
        }
        (Value::Object(members), [b'{', ..]) => {
            let is_kept =
                |(key, text)| members.get(&json::unescape(key)).is_some_and(|member| is_read_from(member, text));
            // Counting is not enough where a key is repeated.
            json::members(text).all(is_kept)
                && (members.len() > 32 || members.keys().all(|key| Step::member(text, key).is_some()))
                && (members.len() <= 32 || distinct_keys(text) == members.len())
        }
        _ => false,
    }
}

fn distinct_keys(object: &[u8]) -> usize {
    json::members(object).map(|(key, _)| json::unescape(key)).collect::<std::collections::HashSet<_>>().len()
}

/// Appends `value` as JSON. Members that are unchanged from `before` keep their order and spelling.
pub(super) fn write(value: &Value, before: Option<&[u8]>, depth: usize, out: &mut Vec<u8>) -> Result<(), String> {
    if let Some(before) = before.filter(|before| is_read_from(value, before)) {
        out.extend_from_slice(before);
        return Ok(());
    }
    // Strings are shared between values, so a value can be far larger as text than in memory.
    limits::check_size(out.len() + limits::bytes_of(value).len())?;
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Boolean(flag) => out.extend_from_slice(if *flag { b"true" } else { b"false" }),
        Value::Integer(number) => json::write_integer(out, *number),
        Value::Float(number) => json::write_float(out, **number)?,
        Value::String(text) => json::write_string(out, text),
        Value::Bytes(bytes) => json::write_string(out, &String::from_utf8_lossy(bytes)),
        Value::Regex(pattern) => json::write_string(out, pattern.as_str()),
        Value::Timestamp(time) => time::write_json(*time, out),
        Value::Array(_) | Value::Object(_) if depth >= MAX_DEPTH => {
            return Err("the result is nested deeper than 128 levels".into());
        }
        Value::Array(items) => {
            let mut earlier = json::items(before.filter(|before| before.starts_with(b"[")).unwrap_or_default());
            out.push(b'[');
            for (place, item) in items.iter().enumerate() {
                if place > 0 {
                    out.push(b',');
                }
                write(item, earlier.next(), depth + 1, out)?;
            }
            out.push(b']');
        }
        Value::Object(members) => write_object(members, before.filter(|before| before.starts_with(b"{")), depth, out)?,
    }
    Ok(())
}

fn write_object(members: &ObjectMap, before: Option<&[u8]>, depth: usize, out: &mut Vec<u8>) -> Result<(), String> {
    let earlier: indexmap::IndexMap<_, _> =
        json::members(before.unwrap_or_default()).map(|(key, text)| (json::unescape(key), text)).collect();
    let kept = earlier.iter().filter_map(|(key, text)| Some((&**key, members.get(key)?, Some(*text))));
    let added = members.iter().filter(|(key, _)| !earlier.contains_key(key.as_str()));
    out.push(b'{');
    for (place, (key, member, text)) in kept.chain(added.map(|(key, member)| (key.as_str(), member, None))).enumerate()
    {
        if place > 0 {
            out.push(b',');
        }
        json::write_string(out, key);
        out.push(b':');
        write(member, text, depth + 1, out)?;
    }
    out.push(b'}');
    Ok(())
}

pub(super) fn of_variable(value: &serde_json::Value) -> Value {
    Reader::default().read(value.to_string().as_bytes())
}

pub(super) fn to_variable(value: &Value) -> Result<serde_json::Value, String> {
    let mut text = Vec::new();
    write(value, None, 1, &mut text)?;
    serde_json::from_slice(&text).map_err(|error| error.to_string())
}
