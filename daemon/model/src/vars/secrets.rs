//! What `${env:…}` and `${file:…}` bring in, and keeping it out of logs and replies.

use std::borrow::Cow;
use std::collections::BTreeMap;

use parking_lot::RwLock;

use super::url::for_url;

/// Shorter values are as likely to be any number or word of a message, and hiding them would garble it.
const SHORTEST_HIDDEN: usize = 4;
const MAX_HIDDEN: usize = 4_096;

/// Spellings of the values in use, each with its reference, oldest first.
static HIDDEN: RwLock<Vec<(String, String)>> = RwLock::new(Vec::new());

/// The references whose values are not masked, as [`identity`] spells them.
static NOT_SECRET: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// What a reference names, without its braces and its fallback: `env:A` for `${env:A:-b}`.
fn identity(reference: &str) -> &str {
    let inner = reference.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).unwrap_or(reference);
    inner.split_once(":-").filter(|_| inner.starts_with("env:")).map_or(inner, |(name, _)| name)
}

/// Each reference of one file, with its value or the reason that it has none.
#[derive(Clone, Default, PartialEq)]
pub struct Secrets(pub BTreeMap<String, Result<String, String>>);

impl Secrets {
    pub fn get(&self, reference: &str) -> Result<&str, String> {
        match self.0.get(reference) {
            Some(Ok(value)) => Ok(value),
            Some(Err(why)) => Err(format!("{reference}: {why}")),
            None => Err(format!("{reference} cannot be used here")),
        }
    }

    /// From now on [`scrub`] leaves the values of these references, and of no others.
    pub fn set_not_secret(references: &[String]) {
        *NOT_SECRET.write() = references.to_vec();
    }

    /// From now on [`scrub`] replaces this value, since libraries quote addresses and paths in their errors.
    pub fn hide(reference: &str, value: &str) {
        if value.len() < SHORTEST_HIDDEN || matches!(value, "true" | "false") {
            return;
        }
        let escaped = |text: &str| {
            let quoted = serde_json::Value::from(text).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        };
        // An `err` event holds, as JSON, a message that quotes the value.
        let once = escaped(value);
        let twice = escaped(&escaped(value));
        let in_url = for_url(value);
        let mut hidden = HIDDEN.write();
        for spelling in [value, &once, &twice, &in_url] {
            // A value that two references share stays masked while either of them is secret.
            let entry = (spelling.to_owned(), reference.replace(['"', '\\'], ""));
            hidden.retain(|known| *known != entry);
            hidden.push(entry);
        }
        let surplus = hidden.len().saturating_sub(MAX_HIDDEN);
        hidden.drain(..surplus);
    }
}

/// The text with each hidden value, where it stands as a word of its own, replaced by its reference.
pub fn scrub(text: &str) -> Cow<'_, str> {
    let hidden = HIDDEN.read();
    let joined =
        |at: usize| text[..at].ends_with(char::is_alphanumeric) && text[at..].starts_with(char::is_alphanumeric);
    let mut found: Vec<_> = (hidden.iter().rev())
        .flat_map(|(value, reference)| {
            text.match_indices(value.as_str()).map(move |(at, _)| (at, at + value.len(), reference))
        })
        .filter(|&(start, end, _)| end - start >= 12 || !(joined(start) || joined(end)))
        .filter(|(.., reference)| !NOT_SECRET.read().iter().any(|plain| plain == identity(reference)))
        .collect();
    if found.is_empty() {
        return Cow::Borrowed(text);
    }
    found.sort_by_key(|&(start, end, _)| (start, std::cmp::Reverse(end)));
    let mut clean = String::new();
    let mut done = 0;
    for (start, end, reference) in found {
        if start >= done {
            clean.extend([&text[done..start], reference]);
        }
        done = done.max(end);
    }
    Cow::Owned(clean + &text[done..])
}
