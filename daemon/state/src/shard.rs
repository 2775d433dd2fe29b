//! A handle to one operator's tables.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use crate::delta::Delta;
use crate::disk::{Disk, Run};
use crate::tables::Tables;

/// Clones share the tables. The operator holds the lock for one batch at a time, and background work for a moment.
#[derive(Clone)]
pub struct Shard(Arc<Shared>);

struct Shared {
    tables: Mutex<Tables>,
    usage: Usage,
    disk: OnceLock<Arc<dyn Disk>>,
    gauge: OnceLock<Gauge>,
}

/// Is told the shard's memory whenever that may have changed.
pub type Gauge = Box<dyn Fn(usize) + Send + Sync>;

/// What the pool needs to know without waiting for the lock.
#[derive(Default)]
pub(crate) struct Usage {
    /// The memory of the active and of the frozen memtable, and of the runs' indexes and filters.
    pub active: AtomicUsize,
    pub frozen: AtomicUsize,
    pub indexes: AtomicUsize,
    pub needs_merge: AtomicBool,
    pub has_failed: AtomicBool,
}

/// A shard at one moment. It shares the shard's pages and runs, which never change.
pub struct Snapshot(Delta);

impl Snapshot {
    /// A shard of its own, which belongs to no pool. Making it indexes every key that is in memory.
    pub fn open(self) -> Result<Shard, String> {
        let Delta { manifest, pages, runs, .. } = self.0;
        let find_run =
            |id| runs.iter().find(|run| run.id() == id).cloned().ok_or_else(|| "a run is missing".to_owned());
        Tables::restore(&manifest, pages.into_iter().collect(), find_run).map(Shard::new)
    }
}

pub(crate) struct WeakShard(Weak<Shared>);

impl WeakShard {
    pub fn is(&self, shard: &Shard) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&shard.0)
    }

    pub fn upgrade(&self) -> Option<Shard> {
        self.0.upgrade().map(Shard)
    }
}

impl Default for Shard {
    fn default() -> Shard {
        Shard::new(Tables::new(fastrand::u64(..), 0))
    }
}

impl Shard {
    fn new(tables: Tables) -> Shard {
        let (usage, disk, gauge) = Default::default();
        let shard = Shard(Arc::new(Shared { tables: Mutex::new(tables), usage, disk, gauge }));
        shard.with(|_| {});
        shard
    }

    /// The shard that a store holds. `pages` are in the order of their numbers.
    pub fn restore(manifest: &[u8], pages: Vec<(u64, Bytes)>, disk: &Arc<dyn Disk>) -> Result<Shard, String> {
        let open_run = |id| Run::open(disk, id).map(Arc::new).map_err(|error| error.to_string());
        Tables::restore(manifest, pages, open_run).map(Shard::new)
    }

    /// The shard as it is now. This takes time for each page, and none for each key.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.with(Tables::whole_delta))
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Tables) -> T) -> T {
        let mut tables = self.0.tables.lock();
        let result = work(&mut tables);
        tables.tidy();
        let Usage { active, frozen, indexes, needs_merge, has_failed } = &self.0.usage;
        active.store(tables.active.size(), Relaxed);
        frozen.store(tables.older.frozen().map_or(0, |frozen| frozen.size()), Relaxed);
        indexes.store(tables.older.runs().map(|run| run.memory_size()).sum(), Relaxed);
        needs_merge.store(tables.older.runs_to_merge().is_some() && tables.failure().is_none(), Relaxed);
        has_failed.store(tables.failure().is_some(), Relaxed);
        if let Some(gauge) = self.0.gauge.get() {
            gauge(self.memory_size());
        }
        // A thread that works through the tables in steps must let the operator in between two of them.
        MutexGuard::unlock_fair(tables);
        result
    }

    pub fn is_empty(&self) -> bool {
        self.with(|tables| tables.is_empty())
    }

    /// The number of keys in all tables.
    pub fn len(&self) -> usize {
        self.with(|tables| tables.lengths.iter().sum::<u64>() as usize)
    }

    /// Why the state can no longer be used.
    pub fn failure(&self) -> Option<String> {
        self.0.usage.has_failed.load(Relaxed).then(|| self.with(|tables| tables.failure().map(Into::into)))?
    }

    /// Sets the gauge, unless the shard has one. A spill can then lower it while no event comes.
    pub fn report_memory(&self, gauge: impl FnOnce() -> Gauge) {
        self.0.gauge.get_or_init(gauge)(self.memory_size());
    }

    pub fn memory_size(&self) -> usize {
        let Usage { active, frozen, indexes, .. } = &self.0.usage;
        active.load(Relaxed) + frozen.load(Relaxed) + indexes.load(Relaxed)
    }

    /// What has changed since the last call. It takes time for each page, and none for each key.
    pub fn take_delta(&self) -> Delta {
        self.with(Tables::take_delta)
    }

    /// The last delta will never be stored, so the next must be whole.
    pub fn discard_delta(&self) {
        self.with(|tables| tables.stored_end = None);
    }

    pub fn runs(&self) -> Vec<Arc<Run>> {
        self.with(|tables| tables.older.runs().cloned().collect())
    }

    pub(crate) fn usage(&self) -> &Usage {
        &self.0.usage
    }

    pub(crate) fn disk(&self) -> &OnceLock<Arc<dyn Disk>> {
        &self.0.disk
    }

    pub(crate) fn downgrade(&self) -> WeakShard {
        WeakShard(Arc::downgrade(&self.0))
    }
}
