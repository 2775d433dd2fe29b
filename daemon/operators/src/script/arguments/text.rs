//! Checks for the functions on strings and numbers. Most pass on a quick upper bound, and count matches only above it.

use memchr::memmem;
use vrl::value::Value;

use crate::script::limits::{LimitCheck, OBJECT_SIZE, VALUE_SIZE, bytes_of, check_size, check_text, check_work};

const MAX_SCALE: i64 = 65_535;

/// Counts the matches of a string or a regex.
fn count_matches(value: &Value, pattern: &Value, most: usize) -> usize {
    match pattern.as_regex() {
        Some(regex) => regex.find_iter(&value.to_str_lossy().unwrap_or_default()).take(most).count(),
        None => memmem::find_iter(bytes_of(value), bytes_of(pattern)).take(most).count(),
    }
}

/// A count that is negative or not given means no limit.
fn at_most(count: &Value) -> usize {
    count.as_integer().and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX)
}

pub(super) fn first_captures([value, pattern, ..]: &[Value; 4]) -> LimitCheck {
    captures(value, pattern, 1)
}

pub(super) fn all_captures([value, pattern, ..]: &[Value; 4]) -> LimitCheck {
    captures(value, pattern, bytes_of(value).len() + 1)
}

fn captures(value: &Value, pattern: &Value, most: usize) -> LimitCheck {
    let Some(regex) = pattern.as_regex() else { return Ok(()) };
    let each = OBJECT_SIZE + regex.captures_len() * VALUE_SIZE + regex.as_str().len();
    if check_size(most * each + regex.captures_len() * bytes_of(value).len()).is_ok() {
        return Ok(());
    }
    let mut size = 0;
    for groups in regex.captures_iter(&value.to_str_lossy().unwrap_or_default()).take(most) {
        size += each + groups.iter().flatten().map(|group| group.len()).sum::<usize>();
        check_size(size)?;
    }
    Ok(())
}

pub(super) fn replace([value, pattern, with, count]: &[Value; 4]) -> LimitCheck {
    let length = bytes_of(value).len();
    let with = bytes_of(with);
    // Each `$name` can copy a whole match, and the matches together are no longer than the text.
    let copies = if pattern.is_regex() { memchr::memchr_iter(b'$', with).count() } else { 0 };
    let check = |matches: usize| check_text(length * copies.max(1) + matches * with.len());
    check(length + 1).or_else(|_| check(count_matches(value, pattern, at_most(count))))
}

pub(super) fn sieve([value, permitted, single, repeated]: &[Value; 4]) -> LimitCheck {
    let length = bytes_of(value).len();
    let check = |gaps: usize| check_text(length + gaps * bytes_of(single).len().max(bytes_of(repeated).len()));
    check(length).or_else(|_| check(count_matches(value, permitted, usize::MAX)))
}

pub(super) fn split([value, pattern, limit, _]: &[Value; 4]) -> LimitCheck {
    let check = |parts: usize| check_size(parts * VALUE_SIZE);
    check(bytes_of(value).len()).or_else(|_| check(count_matches(value, pattern, at_most(limit))))
}

pub(super) fn chunks([value, size, ..]: &[Value; 4]) -> LimitCheck {
    check_size(bytes_of(value).len() / at_most(size).max(1) * VALUE_SIZE)
}

pub(super) fn join([list, separator, ..]: &[Value; 4]) -> LimitCheck {
    let items = list.as_array().unwrap_or_default();
    let separators = items.len().saturating_sub(1) * bytes_of(separator).len();
    check_text(separators + items.iter().map(|item| bytes_of(item).len()).sum::<usize>())
}

/// `find` compares the pattern at every position.
pub(super) fn find([value, pattern, ..]: &[Value; 4]) -> LimitCheck {
    let pattern = bytes_of(pattern).len();
    check_work(bytes_of(value).len().saturating_sub(pattern) * pattern / 10)
}

pub(super) fn contains_all([value, parts, ..]: &[Value; 4]) -> LimitCheck {
    check_work(bytes_of(value).len() * parts.as_array().unwrap_or_default().len())
}

/// After each byte that is not UTF-8, the function searches the rest of the text again.
pub(super) fn strip_ansi_escape_codes([value, ..]: &[Value; 4]) -> LimitCheck {
    let text = bytes_of(value);
    check_work(text.len().saturating_pow(2)).or_else(|_| check_work(text.utf8_chunks().count() * text.len()))
}

pub(super) fn format_number([scale, ..]: &[Value; 4]) -> LimitCheck {
    match scale.as_integer() {
        None | Some(0..=MAX_SCALE) => Ok(()),
        Some(_) => Err("`scale` must be from 0 to 65,535".into()),
    }
}

pub(super) fn abs([value, ..]: &[Value; 4]) -> LimitCheck {
    if value.as_integer() == Some(i64::MIN) { Err("the result overflows a 64-bit integer".into()) } else { Ok(()) }
}
