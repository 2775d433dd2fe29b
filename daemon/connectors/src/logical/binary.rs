//! Writes bytes, decimals, UUIDs and intervals as JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use headgate_data::event::json;

/// The widest decimals that programs write have 32 bytes and 76 digits.
pub(crate) const MAX_DECIMAL_SIZE: usize = 64;
pub(crate) const MAX_SCALE: usize = 200;

pub(crate) fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    // The room is exactly what the encoding takes.
    let _ = STANDARD.encode_slice(bytes, &mut out[start..]);
    out.push(b'"');
}

/// `integer` is the decimal's digits, with any sign.
pub(crate) fn write_decimal(out: &mut Vec<u8>, integer: &str, scale: usize) -> Option<()> {
    if scale > MAX_SCALE {
        return None;
    }
    let (sign, digits) = integer.as_bytes().split_at(usize::from(integer.starts_with('-')));
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(sign);
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
    Some(())
}

/// `bytes` are a big-endian integer in two's complement.
pub(crate) fn write_wide_decimal(out: &mut Vec<u8>, bytes: &[u8], scale: usize) -> Option<()> {
    let is_negative = *bytes.first()? >= 0x80;
    let mut wide = [if is_negative { 0xff } else { 0 }; MAX_DECIMAL_SIZE];
    wide[MAX_DECIMAL_SIZE.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    if bytes.len() <= size_of::<i128>() {
        return write_decimal(out, itoa::Buffer::new().format(i128::from_be_bytes(*wide.last_chunk()?)), scale);
    }
    let mut integer = openssl::bn::BigNum::from_slice(&wide.map(|byte| if is_negative { !byte } else { byte })).ok()?;
    integer.add_word(is_negative.into()).ok()?;
    integer.set_negative(is_negative);
    write_decimal(out, &integer.to_dec_str().ok()?, scale)
}

pub(crate) fn write_uuid(out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
    let mut digits = [0; 32];
    hex::encode_to_slice(bytes, &mut digits).ok()?;
    for (before, group) in b"\"----".iter().zip([0..8, 8..12, 12..16, 16..20, 20..32]) {
        out.push(*before);
        out.extend_from_slice(&digits[group]);
    }
    out.push(b'"');
    Some(())
}

pub(crate) fn write_interval(out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
    let (counts @ [_, _, _], []) = bytes.as_chunks() else { return None };
    for (key, count) in ["{\"months\":", ",\"days\":", ",\"milliseconds\":"].iter().zip(counts) {
        out.extend_from_slice(key.as_bytes());
        json::write_integer(out, u32::from_le_bytes(*count));
    }
    out.push(b'}');
    Some(())
}
