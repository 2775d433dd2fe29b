//! What a checkpoint stores of a shard, and reading that back.
//!
//! The store keeps a shard's pages by their numbers, and one *manifest*. That is a list of varints: its version, the seed,
//! the number of the first page, how many pages there are, the length of each table, the count and the ids of the runs, and
//! then the name and the value of each header, each after its length.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::disk::Run;
use crate::tables::Tables;
use crate::varint;

const VERSION: u64 = 1;
const DAMAGED: &str = "its stored state is damaged";

/// The change since the shard's last delta. It shares the pages with the shard, so making one copies no entry.
#[derive(Clone)]
pub struct Delta {
    /// The pages that are stored are all deleted first.
    pub is_whole: bool,
    /// The stored pages before this number are deleted, and so are the `freed` ones.
    pub first_page: u64,
    pub freed: Vec<u64>,
    pub pages: BTreeMap<u64, Bytes>,
    pub manifest: Vec<u8>,
    /// All runs that the manifest names. Their files are synced.
    pub runs: Vec<Arc<Run>>,
    /// The size of all the shard's pages and runs.
    pub total_size: u64,
}

impl Delta {
    /// One delta that does what storing `self` and then `newer` would do.
    pub fn followed_by(mut self, mut newer: Delta) -> Delta {
        if newer.is_whole {
            return newer;
        }
        let mut pages = self.pages.split_off(&newer.first_page);
        self.freed.extend(newer.freed.iter().filter(|number| pages.remove(number).is_none()));
        self.freed.retain(|&number| number >= newer.first_page);
        pages.append(&mut newer.pages);
        Delta { is_whole: self.is_whole, freed: self.freed, pages, ..newer }
    }
}

impl Tables {
    pub(crate) fn take_delta(&mut self) -> Delta {
        let stored_end = self.stored_end.replace(self.active.page_numbers().end);
        let mut freed = std::mem::take(&mut self.freed);
        freed.extend(self.active.take_freed());
        self.delta_since(stored_end, freed)
    }

    /// Everything, without a change to what the next delta will hold.
    pub(crate) fn whole_delta(&mut self) -> Delta {
        self.delta_since(None, Vec::new())
    }

    fn delta_since(&mut self, stored_end: Option<u64>, mut freed: Vec<u64>) -> Delta {
        let from = stored_end.unwrap_or(0);
        self.active.seal_from(from);
        let memtables = || self.older.frozen().map(|frozen| &**frozen).into_iter().chain([&self.active]);
        let pages_from = |number| memtables().flat_map(move |memtable| memtable.sealed_from(number));
        let first_page = memtables().next().map_or(0, |oldest| oldest.page_numbers().start);
        freed.retain(|number| (first_page..from).contains(number));
        let runs: Vec<_> = self.older.runs().cloned().collect();

        let mut manifest = Vec::new();
        let numbers = [VERSION, self.seed, first_page, pages_from(0).count() as u64].into_iter().chain(self.lengths);
        for number in numbers.chain([runs.len() as u64]).chain(runs.iter().map(|run| run.id())) {
            varint::put(&mut manifest, number);
        }
        for (name, value) in &self.headers {
            varint::put_bytes(&mut manifest, name.as_bytes());
            varint::put_bytes(&mut manifest, value);
        }
        let sizes = pages_from(0).map(|(_, page)| page.len() as u64).chain(runs.iter().map(|run| run.file_size()));
        let total_size = sizes.sum();
        let pages = pages_from(from).map(|(number, page)| (number, page.clone())).collect();
        Delta { is_whole: stored_end.is_none(), first_page, freed, pages, manifest, runs, total_size }
    }

    /// `pages` are in the order of their numbers.
    pub(crate) fn restore(
        manifest: &[u8],
        pages: Vec<(u64, Bytes)>,
        open_run: impl Fn(u64) -> Result<Arc<Run>, String>,
    ) -> Result<Tables, String> {
        let mut rest = manifest;
        let mut number = || varint::take(&mut rest).ok_or(DAMAGED);
        if number()? > VERSION {
            return Err("its state is from a newer version of Headgate".into());
        }
        let mut tables = Tables::new(number()?, number()?);
        if number()? != pages.len() as u64 {
            return Err(DAMAGED.into());
        }
        for length in &mut tables.lengths {
            *length = number()?;
        }
        for _ in 0..number()? {
            tables.older.add_run(open_run(number()?)?);
        }
        while !rest.is_empty() {
            let (name, value) = varint::take_bytes(&mut rest).zip(varint::take_bytes(&mut rest)).ok_or(DAMAGED)?;
            tables.set_header(&String::from_utf8_lossy(name), value.to_vec());
        }
        for (number, page) in pages {
            tables.active.restore_page(number, page, |key| tables.older.may_contain(key)).ok_or(DAMAGED)?;
        }
        tables.stored_end = Some(tables.active.page_numbers().end);
        Ok(tables)
    }
}
