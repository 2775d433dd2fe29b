//! `parse_key_value` and `parse_logfmt`.

use bumpalo::collections::Vec as ArenaVec;

use crate::script::native::value::{Member, Stop, Value, compare};
use headgate_model::expr::Scope;

/// Each key may search the whole rest of the text, so a text with more goes to the interpreter, which has a `timeout`.
const MAX_PAIRS: usize = 256;

pub(in crate::script::native) struct KeyValue {
    /// What stands between a key and its value.
    equals: Box<str>,
    /// What stands between two pairs.
    separator: Box<str>,
    /// Spaces may surround `equals`.
    is_lenient: bool,
    accepts_lone_keys: bool,
}

/// Something that was parsed, and the text after it.
type Parsed<'e, T> = Option<(T, &'e str)>;

impl KeyValue {
    pub(super) fn new([equals, separator]: [&str; 2], is_lenient: bool, accepts_lone_keys: bool) -> Option<KeyValue> {
        let parser = KeyValue { equals: equals.into(), separator: separator.into(), is_lenient, accepts_lone_keys };
        (!equals.is_empty() && !separator.is_empty()).then_some(parser)
    }

    pub(super) fn parse<'e>(&self, text: &'e str, scope: &'e Scope) -> Result<Value<'e>, Stop> {
        let mut pairs = ArenaVec::with_capacity_in(16, scope.arena());
        let (first, mut rest) = self.pair(text, scope).ok_or(Stop::Error)?;
        pairs.push(first);
        while let Some((pair, after)) = after_delimiter(rest, &self.separator).and_then(|next| self.pair(next, scope)) {
            if pairs.len() == MAX_PAIRS {
                return Err(Stop::GiveUp);
            }
            pairs.push(pair);
            rest = after;
        }
        rest.trim().is_empty().then(|| grouped(pairs, scope)).ok_or(Stop::Error)
    }

    fn pair<'e>(&self, text: &'e str, scope: &'e Scope) -> Parsed<'e, Member<'e>> {
        let (key, rest) = self.key(skip_blanks(text), scope).filter(|(key, _)| !key.is_empty())?;
        let after_equals = if self.is_lenient {
            after(skip_blanks(rest), &self.equals).map(skip_blanks)
        } else {
            after(rest, &self.equals)
        };
        let rest = after_equals.or(self.accepts_lone_keys.then_some(rest))?;
        let (value, rest) = quoted(rest, &self.separator, scope).unwrap_or_else(|| bare(rest, &self.separator));
        Some(((key, after_equals.map_or(Value::Bool(true), |_| Value::Text(value))), rest))
    }

    fn key<'e>(&self, text: &'e str, scope: &'e Scope) -> Parsed<'e, &'e str> {
        let before_equals = quoted(text, &self.equals, scope);
        if !self.accepts_lone_keys {
            return before_equals.or_else(|| Some(bare(text, &self.equals)));
        }
        let is_one_key = |(key, _): &(&str, _)| !key.is_empty() && find(key, &self.separator).is_none();
        before_equals
            .or_else(|| quoted(text, &self.separator, scope))
            .or_else(|| Some(bare(text, &self.equals)).filter(is_one_key))
            .or_else(|| Some(bare(text, &self.separator)))
    }
}

#[inline]
fn skip_blanks(text: &str) -> &str {
    &text[text.bytes().take_while(|byte| matches!(byte, b' ' | b'\t')).count()..]
}

/// Like `strip_prefix`, with no function call for one byte.
#[inline]
fn after<'e>(text: &'e str, prefix: &str) -> Option<&'e str> {
    match prefix.as_bytes() {
        [only] => (text.as_bytes().first() == Some(only)).then(|| &text[1..]),
        _ => text.strip_prefix(prefix),
    }
}

#[inline]
fn find(text: &str, delimiter: &str) -> Option<usize> {
    match delimiter.as_bytes() {
        [only] => memchr::memchr(*only, text.as_bytes()),
        _ => text.find(delimiter),
    }
}

/// Any spaces may come before a delimiter, and a run of spaces counts as one.
#[inline]
fn after_delimiter<'e>(text: &'e str, delimiter: &str) -> Option<&'e str> {
    let rest = &text[text.bytes().take_while(|&byte| byte == b' ').count()..];
    if delimiter == " " { (rest.len() < text.len()).then_some(rest) } else { after(rest, delimiter) }
}

/// The trimmed text up to `delimiter` or the end.
#[inline]
fn bare<'e>(text: &'e str, delimiter: &str) -> (&'e str, &'e str) {
    let (field, rest) = text.split_at(find(text, delimiter).unwrap_or(text.len()));
    let is_trimmed = [field.bytes().next(), field.bytes().next_back()].iter().flatten().all(u8::is_ascii_graphic);
    (if is_trimmed { field } else { field.trim() }, rest)
}

/// A text in either kind of quotes, if `delimiter` or the end follows it.
#[inline]
fn quoted<'e>(text: &'e str, delimiter: &str, scope: &'e Scope) -> Parsed<'e, &'e str> {
    let quote = text.bytes().next().filter(|first| matches!(first, b'"' | b'\''))?;
    let mut end = 1;
    let mut has_escapes = false;
    loop {
        end += memchr::memchr2(quote, b'\\', text.as_bytes().get(end..)?)?;
        if text.as_bytes()[end] == quote {
            break;
        }
        has_escapes = true;
        end += 2;
    }
    let (body, rest) = (&text[1..end], &text[end + 1..]);
    let is_whole = after_delimiter(rest, delimiter).is_some() || skip_blanks(rest).is_empty();
    is_whole.then(|| (if has_escapes { unescape(body, scope) } else { body }, rest))
}

/// Only `\n`, `\\` and `\"` are escapes. Any other backslash stays.
fn unescape<'e>(mut body: &str, scope: &'e Scope) -> &'e str {
    scope.text(|out| {
        while let Some((before, rest)) = body.split_once('\\') {
            out.push_str(before);
            let (letter, length) = match rest.bytes().next() {
                Some(b'n') => ('\n', 1),
                Some(escaped @ (b'\\' | b'"')) => (char::from(escaped), 1),
                _ => ('\\', 0),
            };
            out.push(letter);
            body = &rest[length..];
        }
        out.push_str(body);
    })
}

/// A key that has several values gets a list of them. A lone key counts only if the key has no value anywhere.
fn grouped<'e>(mut pairs: ArenaVec<'e, Member<'e>>, scope: &'e Scope) -> Value<'e> {
    pairs.sort_by(|(left, _), (right, _)| compare(left, right));
    if pairs.windows(2).all(|pair| pair[0].0 != pair[1].0) {
        return Value::Object(pairs.into_bump_slice());
    }
    let member = |group: &[Member<'e>]| {
        let texts = group.iter().map(|(_, value)| *value).filter(|value| matches!(value, Value::Text(_)));
        let value = match ArenaVec::from_iter_in(texts, scope.arena()).into_bump_slice() {
            [] => Value::Bool(true),
            [only] => *only,
            several => Value::List(several),
        };
        (group[0].0, value)
    };
    let members = pairs.chunk_by(|left, right| left.0 == right.0).map(member);
    Value::Object(ArenaVec::from_iter_in(members, scope.arena()).into_bump_slice())
}
