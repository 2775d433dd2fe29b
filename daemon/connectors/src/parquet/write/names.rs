//! Finds the column of a key.

use std::borrow::Cow;

use foldhash::HashMap;

use headgate_data::event::json;

/// The names of the columns, in order.
#[derive(Clone, Default)]
pub(super) struct Names {
    names: Vec<Name>,
    by_text: HashMap<Box<[u8]>, usize>,
    /// For each place in an event, the column that was last found there. Most events have their neighbour's layout.
    by_place: Vec<usize>,
}

#[derive(Clone)]
struct Name {
    text: Box<str>,
    /// A key with the same bytes as this name would mean another one.
    has_backslash: bool,
}

impl Names {
    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(|name| &*name.text)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.by_text.contains_key(name.as_bytes())
    }

    pub fn push(&mut self, name: &str) {
        self.by_text.insert(name.as_bytes().into(), self.names.len());
        self.by_place.push(self.names.len());
        self.names.push(Name { text: name.into(), has_backslash: name.contains('\\') });
    }

    /// The column of a key that is still escaped, and is at this place in its event.
    #[inline]
    pub fn find(&mut self, key: &[u8], place: usize) -> Option<usize> {
        if let Some(&column) = self.by_place.get(place)
            && let name = &self.names[column]
            && name.text.as_bytes() == key
            && !name.has_backslash
        {
            return Some(column);
        }
        self.search(key, place)
    }

    fn search(&mut self, key: &[u8], place: usize) -> Option<usize> {
        let name = if key.contains(&b'\\') { Cow::Owned(json::unescape(key).into_owned().into()) } else { key.into() };
        let column = *self.by_text.get::<[u8]>(&name)?;
        if let Some(last) = self.by_place.get_mut(place) {
            *last = column;
        }
        Some(column)
    }
}
