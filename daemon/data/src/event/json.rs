//! Reading and writing JSON text. The readers expect text that the scanner has accepted.

use std::borrow::Cow;

use base64::Engine as _;

use super::simd::bits_where;

/// How deeply the objects and lists of an input event may nest.
pub const MAX_DEPTH: usize = 128;

/// The character of a `\uXXXX` escape or surrogate pair at the start of `bytes`, and the escape's length.
pub(super) fn unicode_escape(bytes: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)? as u16))
    };
    let first = unit(0)?;
    match char::from_u32(first.into()) {
        Some(single) => Some((single, 6)),
        None => Some((char::decode_utf16([first, unit(6)?]).next()?.ok()?, 12)),
    }
}

/// Hands `piece` the decoded text between a string's quotes, a part at a time.
#[inline]
pub fn unescape_with(body: &[u8], mut piece: impl FnMut(&str)) {
    let text = simdutf8::basic::from_utf8(body).unwrap_or_default();
    // The text before `copied` has been handed on, and no escape starts before `next`.
    let (mut copied, mut next) = (0, 0);
    let is_backslash = |byte| byte == b'\\';
    for_each_place(text.as_bytes(), is_backslash, |backslash| {
        if backslash < next {
            return;
        }
        piece(text.get(copied..backslash).unwrap_or_default());
        let (decoded, length) = match body.get(backslash + 1) {
            Some(b'u') => unicode_escape(&body[backslash..]).unwrap_or((char::REPLACEMENT_CHARACTER, 2)),
            Some(b'b') => ('\u{8}', 2),
            Some(b'f') => ('\u{c}', 2),
            Some(b'n') => ('\n', 2),
            Some(b'r') => ('\r', 2),
            Some(b't') => ('\t', 2),
            // The escaped byte stands for itself, so it starts the next part.
            _ => {
                (copied, next) = (backslash + 1, backslash + 2);
                return;
            }
        };
        piece(decoded.encode_utf8(&mut [0; 4]));
        next = backslash + length;
        copied = next;
    });
    piece(text.get(copied..).unwrap_or_default());
}

pub fn unescape(body: &[u8]) -> Cow<'_, str> {
    if let Some(text) = super::words::plain_text(body) {
        return text.into();
    } else if !body.contains(&b'\\') {
        return String::from_utf8_lossy(body);
    }
    let mut text = String::with_capacity(body.len());
    unescape_with(body, |piece| text.push_str(piece));
    Cow::Owned(text)
}

/// The text between the quotes, if `value` is a string.
#[inline]
pub fn string_body(value: &[u8]) -> Option<&[u8]> {
    match value {
        [b'"', body @ .., b'"'] => Some(body),
        _ => None,
    }
}

/// A string's text, or any other value as it is written.
pub fn as_text(value: &[u8]) -> Cow<'_, str> {
    string_body(value).map_or_else(|| String::from_utf8_lossy(value), unescape)
}

#[inline]
pub fn key_is(key: &[u8], name: &str) -> bool {
    // Escapes only lengthen a key, so a shorter one needs no closer look.
    key.len() >= name.len() && if key.contains(&b'\\') { unescape(key) == name } else { key == name.as_bytes() }
}

pub fn type_name(value: &[u8]) -> &'static str {
    match value.first() {
        Some(b'"') => "a string",
        Some(b'{') => "an object",
        Some(b'[') => "a list",
        Some(b't' | b'f') => "a boolean",
        Some(b'n') | None => "null",
        Some(_) => "a number",
    }
}

#[inline]
fn string_length(bytes: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => return at + 1,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    bytes.len()
}

#[inline]
pub fn value_length(bytes: &[u8]) -> usize {
    match bytes.first() {
        Some(b'"') => string_length(bytes),
        Some(b'{' | b'[') => {
            let mut at = 1;
            let mut depth = 1;
            while depth > 0 && at < bytes.len() {
                match bytes[at] {
                    b'"' => at += string_length(&bytes[at..]) - 1,
                    b'{' | b'[' => depth += 1,
                    b'}' | b']' => depth -= 1,
                    _ => {}
                }
                at += 1;
            }
            at
        }
        _ => bytes.iter().position(|byte| matches!(byte, b',' | b'}' | b']' | ..=b' ')).unwrap_or(bytes.len()),
    }
}

/// Whether a value has more than this many levels of objects and lists.
#[inline]
pub fn is_deeper_than(value: &[u8], levels: usize) -> bool {
    let (mut at, mut depth) = (0, 0);
    while value.len() > 2 * levels && at < value.len() && depth <= levels {
        match value[at] {
            b'"' => at += string_length(&value[at..]) - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    depth > levels
}

/// The values directly inside a list, or the keys and values of an object in turn.
#[inline]
pub fn items(container: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = container.get(1..).unwrap_or_default();
    std::iter::from_fn(move || {
        while let [b',' | b':' | ..=b' ', tail @ ..] = rest {
            rest = tail;
        }
        let item;
        (item, rest) = rest.split_at(value_length(rest));
        (!item.is_empty()).then_some(item)
    })
}

/// An object's keys, without quotes but still escaped, with their values.
#[inline]
pub fn members(object: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut items = items(object);
    std::iter::from_fn(move || Some((string_body(items.next()?)?, items.next()?)))
}

/// Appends `value` without the white space between its tokens.
pub fn write_compact(out: &mut Vec<u8>, mut value: &[u8]) {
    while let Some(&byte) = value.first() {
        let length = if byte == b'"' { string_length(value) } else { 1 };
        if byte > b' ' {
            out.extend_from_slice(&value[..length]);
        }
        value = &value[length..];
    }
}

#[inline]
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    if text.len() < 32 && super::words::plain_text(text.as_bytes()).is_some() {
        out.extend_from_slice(text.as_bytes());
    } else {
        write_escaped(out, text.as_bytes());
    }
    out.push(b'"');
}

/// Visits the offset of each byte that `is_wanted`, which a space must not be. It tests 32 bytes at a time.
#[inline(always)]
fn for_each_place(bytes: &[u8], is_wanted: impl Fn(u8) -> bool + Copy, mut visit: impl FnMut(usize)) {
    let marks = |block: &[u8; 32]| bits_where(block, is_wanted);
    let (blocks, tail) = bytes.as_chunks::<32>();
    let last = match bytes.last_chunk() {
        Some(overlapping) => marks(overlapping) >> (32 - tail.len()),
        None => marks(&std::array::from_fn(|place| tail.get(place).copied().unwrap_or(b' '))),
    };
    for number in 0..=blocks.len() {
        let mut mask = blocks.get(number).map_or(last, marks);
        while mask != 0 {
            visit(number * 32 + mask.trailing_zeros() as usize);
            mask &= mask - 1;
        }
    }
}

/// Appends what stands between the quotes of a string. The bytes must be UTF-8.
pub(crate) fn write_escaped(out: &mut Vec<u8>, bytes: &[u8]) {
    let needs_escape = |byte| (byte < 0x20) | (byte == b'"') | (byte == b'\\');
    let mut copied = 0;
    for_each_place(bytes, needs_escape, |at| {
        out.extend_from_slice(&bytes[copied..at]);
        write_escape(out, bytes[at]);
        copied = at + 1;
    });
    out.extend_from_slice(&bytes[copied..]);
}

#[inline(always)]
fn write_escape(out: &mut Vec<u8>, byte: u8) {
    let letter = match byte {
        b'"' | b'\\' => byte,
        b'\n' => b'n',
        b'\r' => b'r',
        b'\t' => b't',
        0x08 => b'b',
        0x0c => b'f',
        _ => {
            let digits = [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
            return out.extend_from_slice(&[b'\\', b'u', b'0', b'0', digits[0], digits[1]]);
        }
    };
    out.extend_from_slice(&[b'\\', letter]);
}

pub fn write_value(out: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    // Writing to memory fails only for maps with keys that are not strings, which no caller has.
    let _ = serde_json::to_writer(out, value);
}

/// Appends `true` or `false` without a branch, which would depend on the data and be mispredicted.
#[inline(always)]
pub fn write_bool(out: &mut Vec<u8>, flag: bool) {
    let length = out.len() + 5 - usize::from(flag);
    out.extend_from_slice(&[*b"false   ", *b"true    "][usize::from(flag)]);
    out.truncate(length);
}

pub fn write_integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Appends the shortest text that reads back as `value`.
pub fn write_float(out: &mut Vec<u8>, value: f64) -> Result<(), String> {
    if !value.is_finite() {
        return Err(format!("{value} is not a number that JSON can hold"));
    }
    out.extend_from_slice(ryu::Buffer::new().format_finite(value).as_bytes());
    Ok(())
}

/// Appends the member `"raw":"…"`, or `"raw_base64":"…"` if the bytes are not UTF-8.
pub fn write_raw_member(out: &mut Vec<u8>, bytes: &[u8]) {
    match std::str::from_utf8(bytes) {
        Ok(text) => {
            out.extend_from_slice(b"\"raw\":");
            write_string(out, text);
        }
        Err(_) => {
            out.extend_from_slice(b"\"raw_base64\":");
            write_string(out, &base64::engine::general_purpose::STANDARD.encode(bytes));
        }
    }
}

/// The bytes that [`write_raw_member`] has put in an object.
pub fn read_raw_member(object: &[u8]) -> Option<Vec<u8>> {
    members(object).find_map(|(key, value)| match key {
        b"raw" => Some(as_text(value).into_owned().into_bytes()),
        b"raw_base64" => base64::engine::general_purpose::STANDARD.decode(string_body(value)?).ok(),
        _ => None,
    })
}

/// The start of a user's text, short enough for a message.
pub fn excerpt(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(80) {
        Some((cut, _)) => Cow::Owned(format!("{}…", &text[..cut])),
        None => Cow::Borrowed(text),
    }
}
