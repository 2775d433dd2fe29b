//! VRL's values as the store keeps them. JSON would turn times and bytes into text.
//!
//! A value is a tag and then, little-endian: nothing for `n`, `t` and `f`; an i64 for `i`; an f64 for `d`; seconds (i64)
//! and nanoseconds (u32) for `T`; a length (u32) and bytes for `s`, `b` and the pattern `r`; a count (u32) and the items
//! for `[`; a count and then each key, with its length, and its value for `{`.

use bytes::Bytes;
use vrl::prelude::NotNan;
use vrl::value::{KeyString, Value};

pub(super) fn write(value: &Value, out: &mut Vec<u8>) {
    let counted = |tag: u8, count: usize, out: &mut Vec<u8>| {
        out.push(tag);
        out.extend((count as u32).to_le_bytes());
    };
    let mut text = |tag: u8, bytes: &[u8]| {
        counted(tag, bytes.len(), out);
        out.extend_from_slice(bytes);
    };
    match value {
        Value::String(string) => text(b's', string.as_bytes()),
        Value::Bytes(bytes) => text(b'b', bytes),
        Value::Regex(pattern) => text(b'r', pattern.as_str().as_bytes()),
        Value::Null => out.push(b'n'),
        Value::Boolean(flag) => out.push(if *flag { b't' } else { b'f' }),
        Value::Integer(number) => {
            out.push(b'i');
            out.extend_from_slice(&number.to_le_bytes());
        }
        Value::Float(number) => {
            out.push(b'd');
            out.extend_from_slice(&number.to_le_bytes());
        }
        Value::Timestamp(time) => {
            out.push(b'T');
            out.extend(time.timestamp().to_le_bytes().into_iter().chain(time.timestamp_subsec_nanos().to_le_bytes()));
        }
        Value::Array(items) => {
            counted(b'[', items.len(), out);
            for item in items {
                write(item, out);
            }
        }
        Value::Object(members) => {
            counted(b'{', members.len(), out);
            for (key, member) in members {
                out.extend_from_slice(&(key.len() as u32).to_le_bytes());
                out.extend_from_slice(key.as_bytes());
                write(member, out);
            }
        }
    }
}

/// `None` if the bytes are damaged.
pub(super) fn read(rest: &mut &[u8]) -> Option<Value> {
    fn fixed<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
        rest.split_off(..N)?.try_into().ok()
    }
    fn sized<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(fixed(rest)?);
        rest.split_off(..length as usize)
    }
    Some(match rest.split_off_first()? {
        b'n' => Value::Null,
        flag @ (b't' | b'f') => Value::Boolean(*flag == b't'),
        b'i' => Value::Integer(i64::from_le_bytes(fixed(rest)?)),
        b'd' => Value::Float(NotNan::new(f64::from_le_bytes(fixed(rest)?)).ok()?),
        b'T' => {
            let seconds = i64::from_le_bytes(fixed(rest)?);
            let nanoseconds = u32::from_le_bytes(fixed(rest)?);
            Value::Timestamp(chrono::DateTime::from_timestamp(seconds, nanoseconds)?)
        }
        b's' => str::from_utf8(sized(rest)?).ok()?.into(),
        b'b' => Value::Bytes(Bytes::copy_from_slice(sized(rest)?)),
        b'r' => regex::Regex::new(str::from_utf8(sized(rest)?).ok()?).ok()?.into(),
        b'[' => Value::Array((0..u32::from_le_bytes(fixed(rest)?)).map(|_| read(rest)).collect::<Option<_>>()?),
        b'{' => {
            let count = u32::from_le_bytes(fixed(rest)?);
            let member = |_| Some((str::from_utf8(sized(rest)?).ok()?.into(), read(rest)?));
            Value::Object((0..count).map(member).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

/// Like [`read`]. Where `value` has the same fields, as the state of the key before usually has, it is changed in place.
#[inline]
pub(super) fn read_into(rest: &mut &[u8], value: &mut Value) -> Option<()> {
    let whole = *rest;
    if let Value::Object(members) = value
        && let Some((&[b'{', a, b, c, d], fields)) = whole.split_first_chunk()
        && u32::from_le_bytes([a, b, c, d]) as usize == members.len()
    {
        *rest = fields;
        let read_member = |(key, member): (&KeyString, &mut Value)| {
            let (length, after) = rest.split_first_chunk()?;
            *rest = after.strip_prefix(key.as_bytes()).filter(|_| u32::from_le_bytes(*length) as usize == key.len())?;
            read_into(rest, member)
        };
        if members.iter_mut().try_for_each(read_member).is_some() {
            return Some(());
        }
        *rest = whole;
    }
    // Compiling a pattern takes far longer than comparing it.
    if let (Value::Regex(pattern), Some((&[b'r', a, b, c, d], after))) = (&*value, whole.split_first_chunk())
        && u32::from_le_bytes([a, b, c, d]) as usize == pattern.as_str().len()
        && let Some(after) = after.strip_prefix(pattern.as_str().as_bytes())
    {
        *rest = after;
        return Some(());
    }
    *value = read(rest)?;
    Some(())
}
