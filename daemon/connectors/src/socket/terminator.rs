//! Syslog and GELF senders may end a message with NUL. In other input, NUL is data or half of a UTF-16 character.

use headgate_data::codec::{Codec, Framing};

/// Whether NUL ends a message in input that starts with these bytes: a syslog priority, or a JSON object.
pub(super) fn nul_ends_messages(codec: Codec, opening: &[u8]) -> bool {
    match opening {
        [b'<', b'0'..=b'9', ..] | [b'{', b'"', ..] => codec.framing().is_text(),
        [b'{', 1..=u8::MAX, ..] => codec.framing() == Framing::JsonValues,
        _ => false,
    }
}

/// A message without the NULs that end it, and without a line end before them.
pub(super) fn without_nul(codec: Codec, mut message: &[u8]) -> &[u8] {
    if !message.ends_with(b"\0") || !nul_ends_messages(codec, message) {
        return message;
    }
    while let [rest @ .., 0] = message {
        message = rest;
    }
    message.strip_suffix(b"\r\n").or_else(|| message.strip_suffix(b"\n")).unwrap_or(message)
}
