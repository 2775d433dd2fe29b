//! How two events differ. The order of keys, white space, escapes and the spelling of a number do not count.

use std::hash::{DefaultHasher, Hash, Hasher};

use headgate_data::event::{Path, Step, json};
use headgate_model::expr::Value;
use indexmap::IndexMap;

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub enum DifferenceKind {
    /// A field has another value.
    Changed,
    /// Only the candidate's event has the field.
    Added,
    Removed,
    /// The candidate gives no event for this input.
    Missing,
    Extra,
}

pub struct Difference {
    pub kind: DifferenceKind,
    /// Empty where the whole event is missing or extra.
    pub field: String,
    /// In how many of the pairs of events that were kept it occurs.
    pub count: u64,
    /// The JSON text of the live value and of the candidate's, in the first of those.
    pub example: [Option<String>; 2],
}

/// The keys of a path that is ignored. One that goes through a list ignores nothing.
type Keys<'a> = Vec<&'a str>;

fn keys_of(paths: &[Path]) -> Vec<Keys<'_>> {
    fn keys(path: &Path) -> Option<Keys<'_>> {
        let deeper = path.steps.iter().map(|step| if let Step::Key(key) = step { Some(&**key) } else { None });
        std::iter::once(Some(&*path.name)).chain(deeper).collect()
    }
    paths.iter().filter_map(keys).collect()
}

/// What is ignored below a key. `None` if the key itself is.
fn below<'a>(ignored: &[Keys<'a>], key: &str) -> Option<Vec<Keys<'a>>> {
    let matching = ignored.iter().filter(|keys| keys[0] == key);
    matching.map(|keys| (keys.len() > 1).then(|| keys[1..].to_vec())).collect()
}

pub(super) fn fingerprint(event: &[u8], ignored: &[Path]) -> u64 {
    hash_of(event, &keys_of(ignored))
}

fn hash_of(value: &[u8], ignored: &[Keys]) -> u64 {
    let mut hasher = DefaultHasher::new();
    match value {
        [b'{', ..] => {
            let member = |(key, value)| {
                let (key, mut hasher) = (json::unescape(key), DefaultHasher::new());
                (&key, hash_of(value, &below(ignored, &key)?)).hash(&mut hasher);
                Some(hasher.finish())
            };
            (b'{', json::members(value).filter_map(member).fold(0, u64::wrapping_add)).hash(&mut hasher);
        }
        [b'[', ..] => {
            hasher.write_u8(b'[');
            for item in json::items(value) {
                hasher.write_u64(hash_of(item, &[]));
            }
        }
        [b'"', body @ .., _] => (b'"', json::unescape(body)).hash(&mut hasher),
        [b'-' | b'0'..=b'9', ..] if let Value::Float(number) = Value::of_number(value) => {
            (b'.', number.to_bits()).hash(&mut hasher);
        }
        _ => (0_u8, value).hash(&mut hasher),
    }
    hasher.finish()
}

/// The differences between a live event and the candidate's, field by field.
pub(super) fn differences(pair: &[Option<String>; 2], ignored: &[Path]) -> Vec<Difference> {
    let mut found = Vec::new();
    match pair {
        [Some(live), Some(candidate)] => {
            compare([live.as_bytes(), candidate.as_bytes()], "", &keys_of(ignored), &mut found);
        }
        [live, _] => {
            let kind = if live.is_some() { DifferenceKind::Missing } else { DifferenceKind::Extra };
            found.push(Difference { kind, field: String::new(), count: 1, example: pair.clone() });
        }
    }
    found
}

fn compare(objects: [&[u8]; 2], prefix: &str, ignored: &[Keys], found: &mut Vec<Difference>) {
    let mut members: IndexMap<_, [Option<&[u8]>; 2]> = IndexMap::new();
    for (side, object) in objects.into_iter().enumerate() {
        for (key, value) in json::members(object) {
            members.entry(json::unescape(key)).or_default()[side] = Some(value);
        }
    }
    for (key, values) in members {
        let Some(ignored) = below(ignored, &key) else { continue };
        let field = format!("{prefix}{}", Path::field(&key));
        let kind = match values {
            [Some(live), Some(candidate)] if hash_of(live, &ignored) == hash_of(candidate, &ignored) => continue,
            [Some(live @ [b'{', ..]), Some(candidate @ [b'{', ..])] => {
                compare([live, candidate], &format!("{field}."), &ignored, found);
                continue;
            }
            [Some(_), Some(_)] => DifferenceKind::Changed,
            [None, _] => DifferenceKind::Added,
            [Some(_), None] => DifferenceKind::Removed,
        };
        let example = values.map(|value| value.map(|text| String::from_utf8_lossy(text).into()));
        found.push(Difference { kind, field, count: 1, example });
    }
}
