//! What `${env:…}` and `${file:…}` bring in, and keeping it out of logs and replies.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use parking_lot::RwLock;

use super::url::for_url;

/// Shorter values are as likely to be any number or word of a message, and hiding them would garble it.
const SHORTEST_HIDDEN: usize = 4;
const MAX_HIDDEN: usize = 4_096;

/// The values in use, oldest first.
static HIDDEN: RwLock<Vec<Hidden>> = RwLock::new(Vec::new());

/// The origins whose values are not masked.
static NOT_SECRET: RwLock<Vec<SecretOrigin>> = RwLock::new(Vec::new());

#[derive(PartialEq)]
struct Hidden {
    spelling: String,
    reference: String,
    origin: SecretOrigin,
}

/// Where a reference takes its value from.
#[derive(Clone, PartialEq)]
pub enum SecretOrigin {
    Environment(String),
    File(PathBuf),
}

impl SecretOrigin {
    /// `name` is a reference without its braces, such as `env:A:-b`. `folder` is that of the file which holds it.
    pub fn of(name: &str, folder: &Path) -> Option<SecretOrigin> {
        if let Some(path) = name.strip_prefix("file:") {
            return Some(SecretOrigin::File(folder.join(path)));
        }
        name.strip_prefix("env:")?.split(":-").next().map(|name| SecretOrigin::Environment(name.into()))
    }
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

    /// Lets the references that have no value pass a check. The options that hold them then count as unknown.
    pub fn excuse_missing(&mut self) {
        self.0.values_mut().filter_map(|value| value.as_mut().err()).for_each(String::clear);
    }

    pub fn excused(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(|(_, value)| value.as_ref().is_err_and(String::is_empty))
            .map(|(reference, _)| &**reference)
    }

    /// From now on [`scrub`] leaves the values from these origins, and no others.
    pub fn set_not_secret(origins: &[SecretOrigin]) {
        *NOT_SECRET.write() = origins.to_vec();
    }

    /// From now on [`scrub`] replaces this value, since libraries quote addresses and paths in their errors.
    pub fn hide(reference: &str, origin: &SecretOrigin, value: &str) {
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
            let reference = reference.replace(['"', '\\'], "");
            let entry = Hidden { spelling: spelling.into(), reference, origin: origin.clone() };
            hidden.retain(|known| *known != entry);
            hidden.push(entry);
        }
        let surplus = hidden.len().saturating_sub(MAX_HIDDEN);
        hidden.drain(..surplus);
    }
}

/// The text with each hidden value, where it stands as a word of its own, replaced by its reference.
pub fn scrub(text: &str) -> Cow<'_, str> {
    let (hidden, not_secret) = (HIDDEN.read(), NOT_SECRET.read());
    let joined =
        |at: usize| text[..at].ends_with(char::is_alphanumeric) && text[at..].starts_with(char::is_alphanumeric);
    let mut found: Vec<_> = (hidden.iter().rev())
        .filter(|hidden| !not_secret.contains(&hidden.origin))
        .flat_map(|Hidden { spelling, reference, .. }| {
            text.match_indices(spelling.as_str()).map(move |(at, _)| (at, at + spelling.len(), reference))
        })
        .filter(|&(start, end, _)| end - start >= 12 || !(joined(start) || joined(end)))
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
