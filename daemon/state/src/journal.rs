//! Remembers which keys have changed, for state that is kept key by key somewhere else.

use std::collections::HashSet;

use crate::key::Key;

#[derive(Default)]
pub(crate) struct Journal {
    /// Each is a table's number and a key.
    keys: HashSet<Box<[u8]>, foldhash::fast::RandomState>,
    scratch: Vec<u8>,
}

impl Journal {
    pub fn note(&mut self, key: Key) {
        self.scratch.clear();
        self.scratch.push(key.table.0);
        self.scratch.extend_from_slice(key.bytes);
        if !self.keys.contains(&self.scratch[..]) {
            self.keys.insert(self.scratch[..].into());
        }
    }

    pub fn take(&mut self) -> impl Iterator<Item = Box<[u8]>> + use<> {
        std::mem::take(&mut self.keys).into_iter()
    }
}
