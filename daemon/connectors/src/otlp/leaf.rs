//! Writes a JSON string, number, or list of them, as a Protobuf field. OTLP/JSON and events spell these alike.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

use super::scalar::unexpected;
use super::table::{Field, Kind};
use super::wire::{OpenField, put_bits, put_bytes, put_number};
use headgate_data::event::json;

/// The text between the quotes of a string. The JSON is known to be UTF-8, so this does not check it again.
#[inline]
pub(super) fn unescaped(body: &[u8]) -> Cow<'_, [u8]> {
    if body.contains(&b'\\') { json::unescape(body).into_owned().into_bytes().into() } else { body.into() }
}

/// A number or a boolean is taken as its text.
fn text(value: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    match value {
        [b'"', body @ .., b'"'] => Ok(unescaped(body)),
        [b'{' | b'[' | b'n', ..] => Err(unexpected("a string", value)),
        _ => Ok(value.into()),
    }
}

pub(super) fn items(list: &[u8]) -> Result<impl Iterator<Item = &[u8]>, String> {
    if list.starts_with(b"[") { Ok(json::items(list)) } else { Err(unexpected("a list", list)) }
}

/// Takes both alphabets, with or without padding.
pub(super) fn put_base64(out: &mut Vec<u8>, number: u8, mut text: &[u8]) -> Result<(), String> {
    while let [rest @ .., b'='] = text {
        text = rest;
    }
    let engine = if memchr::memchr2(b'-', b'_', text).is_some() { &URL_SAFE_NO_PAD } else { &STANDARD_NO_PAD };
    let open = OpenField::new(out, number);
    engine.decode_vec(text, out).map_err(|_| unexpected("base64", text))?;
    open.close(out);
    Ok(())
}

pub(super) fn put_leaf(out: &mut Vec<u8>, field: &Field, value: &[u8]) -> Result<(), String> {
    match field.kind {
        Kind::Number(scalar) if field.is_list => {
            let open = OpenField::new(out, field.number);
            for item in items(value)? {
                put_bits(out, scalar.width(), scalar.parse(item)?);
            }
            open.close_unless_empty_and(out, || true);
        }
        Kind::Number(scalar) => {
            let bits = scalar.parse(value)?;
            if bits != 0 || field.keeps_empty() {
                put_number(out, field.number, scalar.width(), bits);
            }
        }
        Kind::Bytes => put_base64(out, field.number, &text(value)?)?,
        _ if field.is_list => {
            for item in items(value)? {
                put_bytes(out, field.number, &text(item)?);
            }
        }
        _ if value == b"\"\"" && !field.keeps_empty() => {}
        Kind::Id(length) => {
            let id = &mut [0; 16][..length];
            let wrong = |_| unexpected(&format!("{} hex digits", 2 * length), value);
            hex::decode_to_slice(text(value)?, id).map_err(wrong)?;
            put_bytes(out, field.number, id);
        }
        _ => put_bytes(out, field.number, &text(value)?),
    }
    Ok(())
}
