//! Checks for the functions that decompress. Damaged input passes, since the function itself says what is wrong with it.

use std::io::{self, Read};

use vrl::value::Value;

use crate::script::limits::{LimitCheck, MAX_TEXT, bytes_of, check_text};

/// The highest ratios of output to input that the formats can reach.
const DEFLATE_RATIO: usize = 1_032;
const LZ4_RATIO: usize = 255;
const LZ4_FRAME: &[u8] = b"\x04\x22\x4d\x18";
const MAX_LABEL: usize = 4_096;

/// Counts the output without keeping it.
fn check_output(decoder: impl Read) -> LimitCheck {
    let mut limited = decoder.take(MAX_TEXT as u64 + 1);
    let _ = io::copy(&mut limited, &mut io::sink());
    check_text(MAX_TEXT + 1 - limited.limit() as usize)
}

pub(super) fn gzip([value, ..]: &[Value; 4]) -> LimitCheck {
    let input = bytes_of(value);
    if input.len() * DEFLATE_RATIO <= MAX_TEXT {
        Ok(())
    } else {
        check_output(flate2::read::MultiGzDecoder::new(input))
    }
}

pub(super) fn zlib([value, ..]: &[Value; 4]) -> LimitCheck {
    let input = bytes_of(value);
    if input.len() * DEFLATE_RATIO <= MAX_TEXT { Ok(()) } else { check_output(flate2::read::ZlibDecoder::new(input)) }
}

pub(super) fn zstd([value, ..]: &[Value; 4]) -> LimitCheck {
    zstd::Decoder::with_buffer(bytes_of(value)).map_or(Ok(()), check_output)
}

/// Snappy allocates the length that its input starts with, as a varint.
pub(super) fn snappy([value, ..]: &[Value; 4]) -> LimitCheck {
    let mut length = 0;
    for (place, byte) in bytes_of(value).iter().take(5).enumerate() {
        length |= usize::from(byte & 0x7f) << (7 * place);
        if byte & 0x80 == 0 {
            break;
        }
    }
    check_text(length)
}

pub(super) fn lz4([value, buffer_size, has_size, _]: &[Value; 4]) -> LimitCheck {
    let input = bytes_of(value);
    let is_frame = input.starts_with(LZ4_FRAME);
    if !is_frame && has_size.as_boolean() == Some(true) {
        return check_text(input.first_chunk().map_or(0, |size| u32::from_le_bytes(*size) as usize));
    }
    if buffer_size.as_integer().is_some_and(|size| !(0..=MAX_TEXT as i64).contains(&size)) {
        return Err("`buf_size` must be from 0 to 64 MiB".into());
    }
    if is_frame && input.len() * LZ4_RATIO > MAX_TEXT {
        return check_output(lz4_flex::frame::FrameDecoder::new(input));
    }
    Ok(())
}

/// Punycode takes time that grows with the square of a label's length.
pub(super) fn punycode([value, ..]: &[Value; 4]) -> LimitCheck {
    let is_coded = |label: &[u8]| !label.is_ascii() || label.starts_with(b"xn--");
    if bytes_of(value).split(|&byte| byte == b'.').any(|label| label.len() > MAX_LABEL && is_coded(label)) {
        return Err("a label is longer than 4 KiB".into());
    }
    Ok(())
}
