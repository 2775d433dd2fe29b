//! Finds the objects in a JSON record that is not one object. Only records that have failed come here, so this costs
//! ordinary input nothing.

use serde::de::IgnoredAny;

use super::records::BYTE_ORDER_MARK;

/// Splits a record where files or writes were joined: at zero bytes, at a `{` that starts a line, and between objects that
/// touch. Returns `None` if that changes nothing. A piece may still be invalid.
pub(super) fn split_joined(record: &[u8]) -> Option<Vec<&[u8]>> {
    let mut pieces = Vec::new();
    for mut rest in record.split(|&byte| byte == 0) {
        while !rest.is_empty() {
            let end = memchr::memmem::find(rest, b"\n{").map_or(rest.len(), |newline| newline + 1);
            split_touching(&rest[..end], &mut pieces);
            rest = &rest[end..];
        }
    }
    (pieces != [record.trim_ascii()]).then_some(pieces)
}

fn without_separators(mut text: &[u8]) -> &[u8] {
    while let Some(rest) = text.trim_ascii().strip_prefix(BYTE_ORDER_MARK) {
        text = rest;
    }
    text.trim_ascii()
}

fn split_touching<'a>(text: &'a [u8], pieces: &mut Vec<&'a [u8]>) {
    let mut rest = without_separators(text);
    while rest.starts_with(b"{") {
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        if values.next().is_none_or(|value| value.is_err()) {
            break;
        }
        let (object, after) = rest.split_at(values.byte_offset());
        let starts_line = after.iter().take_while(|byte| byte.is_ascii_whitespace()).any(|&byte| byte == b'\n');
        let after = without_separators(after);
        // An object with other text behind it on its line is part of that text.
        if !(after.is_empty() || after.starts_with(b"{") || starts_line) {
            break;
        }
        pieces.push(object);
        rest = after;
    }
    if !rest.is_empty() {
        pieces.push(rest);
    }
}
