//! Reads short values eight bytes at a time. A loop over their bytes would be mispredicted wherever their lengths vary.

const ONES: u64 = u64::MAX / 0xff;
const HIGH_BITS: u64 = ONES * 0x80;
const POWERS: [f64; 16] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

/// A mask of the lowest `bytes` bytes of a word, or of all eight.
#[inline(always)]
pub(super) fn low(bytes: usize) -> u64 {
    const MASKS: [u64; 9] = [0, !0 >> 56, !0 >> 48, !0 >> 40, !0 >> 32, !0 >> 24, !0 >> 16, !0 >> 8, !0];
    MASKS[bytes.min(8)]
}

/// Up to eight bytes, with zeros after them. The loads overlap.
#[inline(always)]
fn word(bytes: &[u8]) -> u64 {
    let byte = |at: usize| bytes.get(at).map_or(0, |&byte| u64::from(byte) << (8 * at));
    match bytes.first_chunk().zip(bytes.last_chunk()) {
        Some((first, last)) => {
            u64::from(u32::from_le_bytes(*first)) | u64::from(u32::from_le_bytes(*last)) << (8 * (bytes.len() - 4))
        }
        None => byte(0) | byte(1) | byte(2),
    }
}

/// The bytes as text, if they are ASCII that needs no escaping in a JSON string.
#[inline(always)]
pub fn plain_text(bytes: &[u8]) -> Option<&str> {
    // A subtraction borrows from the next byte only at a byte that is flagged anyway, so the result is exact.
    let flags = |word: u64| {
        let zeroed = |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES);
        word | word.wrapping_sub(ONES * 0x20) | zeroed(b'"') | zeroed(b'\\')
    };
    let found = match bytes.last_chunk() {
        Some(last) => bytes
            .as_chunks()
            .0
            .iter()
            .fold(flags(u64::from_le_bytes(*last)), |found, eight| found | flags(u64::from_le_bytes(*eight))),
        None => flags(word(bytes)) & low(bytes.len()),
    };
    #[allow(unsafe_code)]
    // SAFETY: no byte has its high bit set, so it is ASCII.
    (found & HIGH_BITS == 0).then(|| unsafe { str::from_utf8_unchecked(bytes) })
}

/// Compares two strings. Those of up to eight bytes take no function call, and no branch on whether they are equal.
#[inline(always)]
pub fn are_equal(left: &str, right: &str) -> bool {
    match (left.len(), right.len()) {
        (..=8, ..=8) => (left.len() == right.len()) & (word(left.as_bytes()) == word(right.as_bytes())),
        _ => left == right,
    }
}

/// A JSON number of up to 15 characters with no sign or exponent: its digits, and ten to the number of its decimals.
/// Both are exact as floats, so their quotient is correctly rounded.
#[inline(always)]
pub fn short_decimal(text: &[u8]) -> Option<(i64, f64)> {
    if text.len() > 8 {
        return longer_decimal(text).map(|(digits, decimals)| (digits, POWERS[decimals]));
    }
    decimal_of_word(word(text), text.len())
}

/// Like [`short_decimal`], for the first `length` bytes of a word.
#[inline(always)]
pub(super) fn decimal_of_word(word: u64, length: usize) -> Option<(i64, f64)> {
    let values = (word ^ (ONES * 0x30)) & low(length);
    let others = (values.wrapping_add(ONES * 0x76) | values) & HIGH_BITS;
    let point = others.trailing_zeros() as usize / 8;
    let has_point = others != 0;
    if has_point & (!others.is_power_of_two() | (values.unbounded_shr(8 * point as u32) as u8 != b'.' ^ 0x30)) {
        return None;
    }
    let count = length - usize::from(has_point);
    let digits = ((values & low(point)) | (values >> 8 & !low(point))).unbounded_shl(64 - 8 * count as u32);
    // Neighbours are joined in pairs, then in fours, then all.
    let pairs = digits.wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
    Some(((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64, POWERS[count.saturating_sub(point)]))
}

fn longer_decimal(text: &[u8]) -> Option<(i64, usize)> {
    let is_decimal = text.len() <= 15 && text.iter().all(|&byte| byte.is_ascii_digit() || byte == b'.');
    let digits =
        || text.iter().filter(|&&byte| byte != b'.').fold(0, |digits, byte| digits * 10 + i64::from(byte - b'0'));
    is_decimal.then(|| (digits(), text.iter().rev().position(|&byte| byte == b'.').unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_byte_at_any_place_decides_whether_text_is_plain() {
        assert_eq!(plain_text(b""), Some(""));
        for (length, filler) in (1..27).flat_map(|length| b" !#]~".map(|filler| (length, filler))) {
            for (place, byte) in (0..length).flat_map(|place| (0..=255).map(move |byte| (place, byte))) {
                let mut bytes = vec![filler; length];
                bytes[place] = byte;
                let is_plain = (0x20..0x80).contains(&byte) && !b"\"\\".contains(&byte);
                assert_eq!(plain_text(&bytes).is_some(), is_plain, "{bytes:?}");
            }
        }
    }

    #[test]
    fn short_decimals_are_what_the_standard_library_reads() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let mut text: String = (0..rng.usize(1..15)).map(|_| rng.digit(10)).collect();
            let place = rng.usize(1..text.len() * 2);
            if place < text.len() {
                text.insert(place, '.');
            }
            let (digits, scale) = short_decimal(text.as_bytes()).unwrap();
            assert_eq!((digits as f64 / scale, scale > 1.0), (text.parse().unwrap(), text.contains('.')), "{text}");
        }
        for other in ["-1", "1e5", "1.5e3", "-0.5", "true", "\"1\"", "[1]", "\"é\"", "1234567890123456", "1234567.8e1"]
        {
            assert_eq!(short_decimal(other.as_bytes()), None, "{other}");
        }
    }
}
