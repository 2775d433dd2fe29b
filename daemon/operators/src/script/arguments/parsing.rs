//! Checks for the functions that parse text into lists and objects.

use std::cell::Cell;
use std::fmt;

use memchr::memmem;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use vrl::value::Value;

use crate::script::limits::{
    LimitCheck, MAX_SIZE, OBJECT_SIZE, VALUE_SIZE, bytes_of, check_nesting, check_size, check_text, check_work,
};

fn count(text: &[u8], byte: u8) -> usize {
    memchr::memchr_iter(byte, text).count()
}

/// Estimates the parsed size from the punctuation. That also counts what is inside strings, so only half of it is taken.
pub(super) fn document([value, ..]: &[Value; 4]) -> LimitCheck {
    let text = bytes_of(value);
    if text.len() * OBJECT_SIZE <= MAX_SIZE {
        return Ok(());
    }
    let values: usize = b",[ &\n".iter().map(|&byte| count(text, byte)).sum();
    check_size((count(text, b'{') * OBJECT_SIZE + values * VALUE_SIZE) / 2)
}

/// In CBOR, each byte can be a value.
pub(super) fn cbor([value, ..]: &[Value; 4]) -> LimitCheck {
    check_size(bytes_of(value).len() * VALUE_SIZE / 2)
}

pub(super) fn ruby_hash(arguments: &[Value; 4]) -> LimitCheck {
    let text = bytes_of(&arguments[0]);
    let mut bytes = text.iter();
    let mut quote = None;
    let mut depth = 0_usize;
    let mut deepest = 0;
    while let Some(&byte) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => _ = bytes.next(),
            (Some(open), _) if open == byte => quote = None,
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'[' | b'{') => depth += 1,
            (None, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    check_nesting(deepest)?;
    // The message of a syntax error quotes the whole line for each level.
    check_text(deepest * text.len())?;
    document(arguments)
}

pub(super) fn xml([value, attribute_prefix, text_key, _]: &[Value; 4]) -> LimitCheck {
    fn after<'a>(text: &'a [u8], end: &[u8]) -> &'a [u8] {
        memmem::find(text, end).map_or(&[], |at| &text[at + end.len()..])
    }
    let mut rest = bytes_of(value);
    let mut depth = 0_usize;
    let mut size = 0;
    let mut attributes = 0;
    let mut widest = 0;
    while let Some(at) = memchr::memchr(b'<', rest) {
        rest = match &rest[at + 1..] {
            [b'!', b'-', b'-', comment @ ..] => after(comment, b"-->"),
            [b'!', b'[', data @ ..] => after(data, b"]]>"),
            [b'?', instruction @ ..] => after(instruction, b"?>"),
            [b'/', name @ ..] => {
                depth = depth.saturating_sub(1);
                name
            }
            mut tag => {
                let mut own = 0;
                while let Some(at) = memchr::memchr3(b'>', b'"', b'\'', tag).filter(|&at| tag[at] != b'>') {
                    tag = after(&tag[at + 1..], &tag[at..=at]);
                    own += 1;
                }
                let end = memchr::memchr(b'>', tag).unwrap_or(tag.len());
                depth += usize::from(!tag[..end].ends_with(b"/"));
                check_nesting(depth)?;
                attributes += own;
                widest = widest.max(own);
                size += OBJECT_SIZE / 4 + own * (VALUE_SIZE + bytes_of(attribute_prefix).len());
                &tag[end..]
            }
        };
        size += bytes_of(text_key).len();
    }
    // The parser compares each attribute with the others of its tag, and copies the namespaces that are in scope.
    check_work(widest * attributes * 100)?;
    check_size(size)
}

pub(super) fn yaml(arguments: &[Value; 4]) -> LimitCheck {
    let text = bytes_of(&arguments[0]);
    document(arguments)?;
    // For each token, the scanner visits every bracket that is open.
    let mut open = 0_usize;
    let mut visits = 0;
    for byte in text {
        match byte {
            b'[' | b'{' => open += 1,
            b']' | b'}' => open = open.saturating_sub(1),
            b',' => {}
            _ => continue,
        }
        visits += open;
    }
    check_work(visits * 100)?;
    if !text.contains(&b'*') {
        return Ok(());
    }
    // Each alias becomes a copy of what it names. Only the parser knows what that is, so it runs once to count.
    let size = Cell::new(0);
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let _ = SizeCounter(&size).deserialize(serde_yaml_ng::Deserializer::from_slice(text));
    check_size(size.get())
}

/// Adds up the size of a document without building it, and stops at the limit.
#[derive(Clone, Copy)]
struct SizeCounter<'a>(&'a Cell<usize>);

impl SizeCounter<'_> {
    fn add<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        self.0.set(self.0.get() + VALUE_SIZE + bytes);
        check_size(self.0.get()).map_err(E::custom)
    }
}

impl<'de> DeserializeSeed<'de> for SizeCounter<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

macro_rules! count_scalars {
    ($($method:ident($($kind:ty)?))*) => {
        $(fn $method<E: de::Error>(self $(, _: $kind)?) -> Result<(), E> {
            self.add(0)
        })*
    };
}

impl<'de> Visitor<'de> for SizeCounter<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("any value")
    }

    count_scalars! {
        visit_unit() visit_none() visit_bool(bool) visit_f64(f64)
        visit_i64(i64) visit_u64(u64) visit_i128(i128) visit_u128(u128)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.add(text.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        self.add(0)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while members.next_entry_seed(self, self)?.is_some() {}
        self.add(OBJECT_SIZE)
    }

    /// A key can have a tag, which VRL ignores.
    fn visit_enum<A: de::EnumAccess<'de>>(self, tagged: A) -> Result<(), A::Error> {
        de::VariantAccess::newtype_variant_seed(tagged.variant_seed(self)?.1, self)
    }
}

/// Each field of a line becomes an object with a copy of the line's name and tags.
pub(super) fn influxdb([value, ..]: &[Value; 4]) -> LimitCheck {
    let mut size = 0;
    for line in bytes_of(value).split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_start) {
        let end = memchr::memchr_iter(b' ', line).find(|&at| !line[..at].ends_with(b"\\"));
        let (series, fields) = line.split_at(end.unwrap_or(line.len()));
        size += count(fields, b'=') * (3 * OBJECT_SIZE + series.len() + count(series, b'=') * 2 * VALUE_SIZE);
    }
    check_size(size)
}

/// The parser copies the rest of the text at each unit.
pub(super) fn duration([value, ..]: &[Value; 4]) -> LimitCheck {
    check_work(bytes_of(value).len().saturating_pow(2))
}

/// At each field, the parser searches on until it finds a delimiter of each kind.
pub(super) fn key_value(arguments: &[Value; 4]) -> LimitCheck {
    let text = bytes_of(&arguments[0]);
    if check_work(text.len().saturating_pow(2)).is_ok() {
        return Ok(());
    }
    let delimiter = |place: usize, default: &'static [u8]| arguments[place].as_bytes().map_or(default, |own| &own[..]);
    let mut searched = 0;
    let mut start = 0;
    for end in memmem::find_iter(text, delimiter(1, b"=")).chain([text.len()]) {
        searched += memmem::find_iter(&text[start..end], delimiter(2, b" ")).count() * (end - start) / 2;
        start = end;
    }
    check_work(searched)?;
    document(arguments)
}
