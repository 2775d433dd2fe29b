//! The metadata `otlp`, which tells the sink what the JSON of an event cannot.
//!
//! A *hint* is a hash of what it says, of a place in the event, and of the text there. So a value that has been edited
//! or moved matches no hint, and is sent as what it now is. Disk buffers keep hints, so the hash is a stored format.

use std::cell::Cell;
use std::fmt::Write;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use headgate_data::event::{Event, Path, Step, json};

const VERSION: u64 = 1;

#[derive(Clone, Copy)]
pub(super) enum Meaning {
    /// The string is base64 for bytes.
    Bytes = 1,
    /// The string is the name of NaN or of an infinity.
    Double = 2,
    /// The sender left the message out, as opposed to sending an empty one.
    Absent = 3,
}

/// The path from the top of an event to a value. It is hashed only if a hint is made or looked for.
#[derive(Default)]
pub(super) struct Place<'a> {
    parent: Option<&'a Place<'a>>,
    key: &'a [u8],
    /// In a list, the position from 1.
    position: u64,
    hash: Cell<Option<u64>>,
}

impl Place<'_> {
    pub fn member<'a>(&'a self, key: &'a [u8]) -> Place<'a> {
        Place { parent: Some(self), key, ..Place::default() }
    }

    pub fn item(&self, index: usize) -> Place<'_> {
        Place { parent: Some(self), position: index as u64 + 1, ..Place::default() }
    }

    fn hash(&self) -> u64 {
        let seed = || self.parent.map_or(0, Place::hash).wrapping_add(self.position);
        let hash = self.hash.get().unwrap_or_else(|| xxh3_64_with_seed(self.key, seed()));
        self.hash.set(Some(hash));
        hash
    }

    pub fn hint(&self, meaning: Meaning, text: &[u8]) -> u64 {
        xxh3_64_with_seed(text, self.hash().wrapping_sub(meaning as u64))
    }
}

/// Replaces `out` with all metadata of an event that has hints. `peer` is JSON text.
pub(super) fn write_metadata(peer: &str, hints: &[u64], out: &mut String) {
    out.clear();
    let _ = write!(out, r#"{{"peer":{peer},"otlp":{{"version":{VERSION},"hints":["#);
    for hint in hints {
        let _ = write!(out, "\"{hint:016x}\",");
    }
    out.pop();
    out.push_str("]}}");
}

/// The hints of one event. The buffers are used again for the next.
pub(super) struct Hints {
    path: Path,
    text: Vec<u8>,
    sorted: Vec<u64>,
}

impl Hints {
    pub fn new() -> Hints {
        Hints { path: Path::field("otlp"), text: Vec::new(), sorted: Vec::new() }
    }

    pub fn load(&mut self, event: Event) -> Result<(), String> {
        self.text.clear();
        self.sorted.clear();
        event.write_metadata(&self.path, &mut self.text);
        let Some(version) = Step::member(&self.text, "version").map(json::as_text) else { return Ok(()) };
        if version.parse() != Ok(VERSION) {
            let version = json::excerpt(&version);
            return Err(format!("the metadata `otlp` has version {version}, and this release reads only {VERSION}"));
        }
        let hints = json::items(Step::member(&self.text, "hints").unwrap_or_default());
        self.sorted.extend(hints.filter_map(|hint| u64::from_str_radix(&json::as_text(hint), 16).ok()));
        self.sorted.sort_unstable();
        Ok(())
    }

    /// The metadata as it is written, which is empty for an event without it.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    #[inline]
    pub fn say(&self, meaning: Meaning, place: &Place, text: &[u8]) -> bool {
        !self.sorted.is_empty() && self.sorted.binary_search(&place.hint(meaning, text)).is_ok()
    }
}
