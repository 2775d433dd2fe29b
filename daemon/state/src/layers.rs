//! The layers of a shard that no longer change: the memtable that is being spilled, and the runs.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::disk::{Cursor, Run};
use crate::key::{Key, hash_prefix};
use crate::memory::Memtable;

/// Fewer runs than this are not merged.
const MIN_MERGED_RUNS: usize = 4;

#[derive(Default)]
pub(crate) struct OlderLayers {
    frozen: Option<Arc<Memtable>>,
    /// One for each run, oldest first.
    cursors: Vec<Cursor>,
    /// The sortable form of the last key that was looked up, and its value. A write usually follows a read of its key.
    last_key: Vec<u8>,
    last_value: Option<Vec<u8>>,
    sortable: Vec<u8>,
}

impl OlderLayers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frozen.is_none() && self.cursors.is_empty()
    }

    pub fn frozen(&self) -> Option<&Arc<Memtable>> {
        self.frozen.as_ref()
    }

    pub fn runs(&self) -> impl DoubleEndedIterator<Item = &Arc<Run>> + ExactSizeIterator {
        self.cursors.iter().map(Cursor::run)
    }

    /// The frozen memtable, and the cursors with the newest run first.
    pub fn parts(&mut self) -> (Option<&Memtable>, impl Iterator<Item = &mut Cursor>) {
        (self.frozen.as_deref(), self.cursors.iter_mut().rev())
    }

    pub fn freeze(&mut self, memtable: Memtable) {
        self.frozen = Some(Arc::new(memtable));
        self.last_key.clear();
    }

    /// Adds the newest run, in place of the frozen memtable if there is one.
    pub fn add_run(&mut self, run: Arc<Run>) {
        self.frozen = None;
        self.cursors.push(Cursor::new(run));
    }

    /// Puts a run in the place of those that it was merged from, unless they have gone since.
    pub fn replace_runs(&mut self, old: &[Arc<Run>], merged: Arc<Run>) {
        let first = self.runs().position(|run| old.first().is_some_and(|first| Arc::ptr_eq(first, run)));
        if let Some(first) = first {
            self.cursors.splice(first..first + old.len(), [Cursor::new(merged)]);
        }
    }

    /// The newest runs, if they are worth merging: none has over twice as many entries as all after it together. A
    /// key is thereby rewritten a number of times that grows with the logarithm of the state's size.
    pub fn runs_to_merge(&self) -> Option<Vec<Arc<Run>>> {
        let (mut newer, mut count) = (0, 0);
        for run in self.runs().rev() {
            // Uneven spills can leave many runs that each pass the limit.
            if count > 0 && run.entries() > 2 * newer && self.cursors.len() - count < 3 * MIN_MERGED_RUNS {
                break;
            }
            newer += run.entries();
            count += 1;
        }
        (count >= MIN_MERGED_RUNS).then(|| self.runs().skip(self.cursors.len() - count).cloned().collect())
    }

    #[inline]
    pub fn may_contain(&self, key: Key) -> bool {
        self.frozen.as_ref().is_some_and(|frozen| frozen.get(key).is_some())
            || self.runs().any(|run| run.may_contain(key.hash))
    }

    #[inline]
    pub fn prefetch(&self, hash: u64) {
        if let Some(frozen) = &self.frozen {
            frozen.prefetch_slot(hash);
        }
        for run in self.runs() {
            run.prefetch(hash);
        }
    }

    pub fn get(&mut self, key: Key) -> io::Result<Option<&[u8]>> {
        key.write_sortable(&mut self.sortable);
        if self.sortable != self.last_key {
            self.last_key.clear();
            let mut found = self.frozen.as_ref().and_then(|frozen| frozen.get(key));
            for cursor in self.cursors.iter_mut().rev() {
                if found.is_none() && cursor.run().may_contain(key.hash) && cursor.find(&self.sortable)? {
                    found = cursor.entry().map(|(_, value)| value);
                }
            }
            match found.flatten() {
                Some(value) => value.clone_into(self.last_value.get_or_insert_default()),
                None => self.last_value = None,
            }
            std::mem::swap(&mut self.last_key, &mut self.sortable);
        }
        Ok(self.last_value.as_deref())
    }

    /// Gives `visit` the entries of hashed tables whose hash is in the range, from the oldest layer to the newest.
    pub fn scan(
        &mut self,
        seed: u64,
        hashes: &RangeInclusive<u64>,
        mut visit: impl FnMut(Key, Option<&[u8]>),
    ) -> io::Result<()> {
        for cursor in &mut self.cursors {
            cursor.seek(&hash_prefix(*hashes.start()))?;
            while let Some((sortable, value)) = cursor.entry()
                && let Some(key) = Key::from_sortable(seed, sortable)
                && !key.table.is_ordered()
                && hashes.contains(&key.hash)
            {
                visit(key, value);
                cursor.advance()?;
            }
        }
        if let Some(frozen) = &self.frozen {
            frozen.scan(hashes, visit);
        }
        Ok(())
    }
}
