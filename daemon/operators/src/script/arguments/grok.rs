//! Checks for `parse_groks`. Its filters parse a part of the text that is not known here, so the whole text must pass.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::{Captures, Regex};
use vrl::value::Value;

use crate::script::limits::{LimitCheck, MAX_PADDING, VALUE_SIZE, bytes_of, check_text, check_work};

const MAX_BRACKETS: usize = 4_000;
const MAX_DOTS: usize = 16_000;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a constant")
}

/// For the filters `rubyhash` and `xml`, which parse by recursion.
pub(super) fn nested(arguments: &[Value; 4]) -> LimitCheck {
    let text = bytes_of(&arguments[0]);
    let brackets = memchr::memchr2_iter(b'[', b'{', text).count();
    let tags = memchr::memchr_iter(b'<', text).count() - memmem::find_iter(text, b"</").count();
    if brackets.max(tags) > MAX_BRACKETS {
        return Err("the `rubyhash` and `xml` filters take at most 4,000 brackets or tags".into());
    }
    // The message of a syntax error quotes the whole line for each level.
    check_text(brackets * text.len())?;
    keys(arguments)
}

/// For the filters that give objects. Each key is read as a path, so `a.b` nests and `a[9]` makes ten items.
pub(super) fn keys([value, ..]: &[Value; 4]) -> LimitCheck {
    static INDEXED_KEY: LazyLock<Regex> =
        LazyLock::new(|| regex(r#"(?-u)\[-?\d+\][\w.\[\]@-]*(?:["']?\s*=|["']\s*:|\.\\?"[^,}\]])"#));
    static INDEX: LazyLock<Regex> = LazyLock::new(|| regex(r"(?-u)\[(-?)(\d+)\]"));
    let text = unescape(bytes_of(value));
    if memchr::memchr_iter(b'.', &text).count() > MAX_DOTS {
        return Err("a filter that gives an object takes at most 16,000 dots".into());
    }
    let mut padding = 0_usize;
    for key in INDEXED_KEY.find_iter(&text) {
        for (step, index) in INDEX.captures_iter(key.as_bytes()).enumerate() {
            let distance = String::from_utf8_lossy(&index[2]).parse().unwrap_or(usize::MAX);
            padding = padding.saturating_add(distance);
            if padding > MAX_PADDING || step > MAX_BRACKETS {
                return Err("the indices in the keys would add too many items".into());
            } else if !index[1].is_empty() {
                check_work(padding * distance * VALUE_SIZE)?;
            }
        }
    }
    Ok(())
}

/// Undoes the escapes of ASCII characters in JSON and in query strings.
fn unescape(text: &[u8]) -> Cow<'_, [u8]> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:%|\\u00)([0-7][0-9a-fA-F])"));
    ESCAPE.replace_all(text, |found: &Captures| {
        [u8::from_str_radix(&String::from_utf8_lossy(&found[1]), 16).unwrap_or(0)]
    })
}
