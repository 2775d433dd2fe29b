//! A value's JSON text, borrowed from its event. The bytes after the value are readable too, so short values are read
//! with loads of a fixed size. A branch on their length would be mispredicted wherever lengths vary.

use super::simd::bits_where;
use super::words::{decimal_of_word, short_decimal};
use super::{Path, Step, json};

/// Appends the first `length` bytes of `rest`.
#[inline(always)]
pub(crate) fn append_start(out: &mut Vec<u8>, rest: &[u8], length: usize) {
    let end = out.len() + length;
    match rest.first_chunk::<32>() {
        Some(start) if length <= 32 => out.extend_from_slice(start),
        _ => out.extend_from_slice(&rest[..length]),
    }
    out.truncate(end);
}

#[derive(Clone, Copy)]
pub struct Raw<'a> {
    /// Starts with one whole value that the scanner has accepted.
    rest: &'a [u8],
    length: usize,
}

impl<'a> Raw<'a> {
    #[inline(always)]
    pub(super) fn new(rest: &'a [u8], length: usize) -> Raw<'a> {
        Raw { rest, length }
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        &self.rest[..self.length]
    }

    #[inline(always)]
    pub fn append_to(self, out: &mut Vec<u8>) {
        append_start(out, self.rest, self.length);
    }

    /// The text of a string without its quotes, and any other value as it is. It is still escaped.
    #[inline(always)]
    pub(crate) fn unquoted(self) -> Raw<'a> {
        let quotes = usize::from(self.rest[0] == b'"');
        Raw { rest: &self.rest[quotes..], length: self.length - 2 * quotes }
    }

    #[inline(always)]
    pub(crate) fn contains(self, is_wanted: impl Fn(u8) -> bool + Copy) -> bool {
        let mut found = 0;
        for start in (0..self.length).step_by(32) {
            let Some(block) = self.rest[start..].first_chunk::<32>() else {
                return self.bytes().iter().any(|&byte| is_wanted(byte));
            };
            found |= bits_where(block, is_wanted) << (64 - (self.length - start).min(32));
        }
        found != 0
    }

    /// See [`short_decimal`].
    #[inline(always)]
    pub fn short_decimal(self) -> Option<(i64, f64)> {
        match self.rest.first_chunk() {
            Some(word) if self.length <= 8 => decimal_of_word(u64::from_le_bytes(*word), self.length),
            _ => short_decimal(self.bytes()),
        }
    }

    /// The text of a string that has no escapes.
    #[inline(always)]
    pub fn plain_string(self) -> Option<&'a str> {
        let [b'"', body @ .., _] = self.bytes() else { return None };
        let has_escape = match self.rest.first_chunk::<32>() {
            Some(start) if self.length <= 32 => bits_where(start, |byte| byte == b'\\') << (64 - self.length) != 0,
            _ => memchr::memchr(b'\\', body).is_some(),
        };
        #[allow(unsafe_code)]
        // SAFETY: the scanner accepts only UTF-8, and this is cut at two quotes.
        (!has_escape).then(|| unsafe { str::from_utf8_unchecked(body) })
    }

    /// Follows the steps of `path`, starting from this value of its top-level field.
    #[inline(never)]
    pub(super) fn descend(self, path: &Path) -> Option<Raw<'a>> {
        let mut value = self;
        for step in &path.steps {
            value = value.follow(step)?;
        }
        Some(value)
    }

    #[inline]
    fn follow(self, step: &Step) -> Option<Raw<'a>> {
        if let (Step::Key(name), Some(start @ [b'{', ..]), ..=64) = (step, self.rest.first_chunk::<64>(), self.length)
            && name.as_bytes().first().is_some_and(u8::is_ascii_alphanumeric)
            // Setting this bit turns `[` into `{`.
            && let own = u64::MAX >> (64 - self.length)
            && bits_where(start, |byte| (byte | 0x20 == b'{') | (byte == b'\\')) & own == 1
        {
            return self.member_of_flat(bits_where(start, |byte| byte == b'"') & own, name.as_bytes());
        }
        let found = step.follow(self.bytes())?;
        Some(Raw { rest: &self.rest[found.as_ptr().addr() - self.rest.as_ptr().addr()..], length: found.len() })
    }

    /// Finds a member of an object that has no escapes and nothing nested. Only pairs of quotes that are the name's
    /// length apart are checked: a quote followed by a letter or digit opens a string, and a string followed by a colon
    /// is a key.
    #[inline(always)]
    fn member_of_flat(self, quotes: u64, name: &[u8]) -> Option<Raw<'a>> {
        let mut candidates = quotes & quotes.unbounded_shr(name.len().min(64) as u32 + 1);
        while let Some(open) = candidates.checked_ilog2().map(|place| place as usize) {
            let close = open + 1 + name.len();
            let later_quotes = quotes >> open >> 1;
            if later_quotes.trailing_zeros() as usize == name.len()
                && self.rest[open + 1] == name[0]
                && self.rest[open + 1..close] == *name
                && let [b':', rest @ ..] = self.rest[close + 1..].trim_ascii_start()
            {
                let rest = rest.trim_ascii_start();
                let from_value = quotes >> (self.rest.len() - rest.len());
                let length = match from_value & 1 {
                    1 => (from_value >> 1).trailing_zeros() as usize + 2,
                    _ => json::value_length(rest),
                };
                return Some(Raw { rest, length });
            }
            candidates ^= 1 << open;
        }
        None
    }
}
