//! Keyed state that knows what has changed.

use indexmap::IndexMap;
use serde::Serialize;

use crate::Result;

/// A map from keys to values. A checkpoint writes only the keys that were borrowed mutably since the last one.
/// Nothing bounds its size but the operator.
pub struct State<V> {
    /// Each value, and whether it has changed.
    entries: IndexMap<Box<str>, (V, bool)>,
    /// Keys removed since the last save. `None` when the next save has to be whole.
    removed: Option<Vec<Box<str>>>,
    /// The indices of the changed entries. `None` if a save must scan all entries, or if a scan is quicker.
    touched: Option<Vec<usize>>,
}

impl<V> State<V> {
    pub(crate) fn new() -> Self {
        State { entries: IndexMap::new(), removed: None, touched: None }
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// A key's value.
    pub fn get(&self, key: &str) -> Option<&V> {
        self.entries.get(key).map(|(value, _)| value)
    }

    /// A key's value, to change.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut V> {
        self.entries.get_index_of(key).map(|index| self.touch(index))
    }

    /// A key's value, to change. A new key starts with the default.
    pub fn get_or_default(&mut self, key: &str) -> &mut V
    where
        V: Default,
    {
        let index = self
            .entries
            .get_index_of(key)
            .unwrap_or_else(|| self.entries.insert_full(key.into(), (V::default(), false)).0);
        self.touch(index)
    }

    /// Sets a key's value.
    pub fn insert(&mut self, key: &str, value: V) {
        let (index, _) = self.entries.insert_full(key.into(), (value, false));
        self.touch(index);
    }

    /// Removes a key.
    pub fn remove(&mut self, key: &str) -> Option<V> {
        let (key, (value, _)) = self.entries.swap_remove_entry(key)?;
        self.note_removal(key);
        Some(value)
    }

    /// Removes some key, for flushing a part at a time.
    pub fn pop(&mut self) -> Option<(String, V)> {
        let (key, (value, _)) = self.entries.pop()?;
        self.note_removal(key.clone());
        Some((key.into(), value))
    }

    /// Removes the keys for which `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &V) -> bool) {
        let gone: Vec<_> =
            self.entries.extract_if(.., |key, (value, _)| !keep(key, value)).map(|(key, _)| key).collect();
        for key in gone {
            self.note_removal(key);
        }
    }

    /// Every key and value, in no promised order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &V)> {
        self.entries.iter().map(|(key, (value, _))| (&**key, value))
    }

    fn touch(&mut self, index: usize) -> &mut V {
        if !std::mem::replace(&mut self.entries[index].1, true) {
            self.touched.take_if(|touched| touched.len() > self.entries.len() / 8 + 64);
            if let Some(touched) = &mut self.touched {
                touched.push(index);
            }
        }
        &mut self.entries[index].0
    }

    fn note_removal(&mut self, key: Box<str>) {
        // A removal moves other entries, so the recorded indices are no longer valid.
        self.touched = None;
        // Saves may never come, so the list must not outgrow what a whole save would write.
        self.removed.take_if(|removed| removed.len() > self.entries.len() + 1_024);
        if let Some(removed) = &mut self.removed {
            removed.push(key);
        }
    }

    pub(crate) fn needs_whole_save(&self) -> bool {
        self.removed.is_none()
    }

    /// Gives `write` each key with its JSON, or with `None` if it was removed.
    pub(crate) fn save(&mut self, whole: bool, mut write: impl FnMut(&str, Option<&[u8]>)) -> Result
    where
        V: Serialize,
    {
        let removed = self.removed.take().unwrap_or_default();
        if !whole {
            for key in &removed {
                write(key, None);
            }
        }
        let mut json = Vec::new();
        let (places, all) = match self.touched.take().filter(|_| !whole) {
            Some(places) => (places, 0..0),
            None => (Vec::new(), 0..self.entries.len()),
        };
        for index in places.into_iter().chain(all) {
            if let Some((key, (value, changed))) = self.entries.get_index_mut(index)
                && (whole || *changed)
            {
                json.clear();
                serde_json::to_writer(&mut json, value)?;
                write(key, Some(&json));
                *changed = false;
            }
        }
        self.removed = Some(Vec::new());
        self.touched = Some(Vec::new());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::State;

    fn saved(state: &mut State<u8>, whole: bool) -> Vec<String> {
        let mut lines = Vec::new();
        state
            .save(whole, |key, json| {
                lines.push(format!("{key}={}", json.map_or("gone".into(), String::from_utf8_lossy)))
            })
            .unwrap();
        lines
    }

    #[test]
    fn a_save_writes_only_what_changed() {
        let mut state = State::new();
        for key in ["a", "b", "c", "d"] {
            state.insert(key, 1);
        }
        assert!(state.needs_whole_save());
        assert_eq!(saved(&mut state, true).len(), 4);
        *state.get_or_default("b") += 1;
        state.retain(|key, _| key != "a");
        state.remove("c");
        state.insert("c", 7);
        assert_eq!(saved(&mut state, false), ["a=gone", "c=gone", "b=2", "c=7"]);
        assert_eq!(saved(&mut state, false), [""; 0]);
    }

    #[test]
    fn removals_do_not_pile_up_without_saves() {
        let mut state = State::new();
        saved(&mut state, true);
        for key in 0..2_000 {
            state.insert(&key.to_string(), 0);
            state.pop();
        }
        assert!(state.needs_whole_save());
    }
}
