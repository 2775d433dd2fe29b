//! The memory that all shards of a daemon share, and the background work that keeps them within it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;

use parking_lot::Mutex;

use crate::disk::{self, Disk};
use crate::shard::{Shard, WeakShard};

/// When `on_work` is called, call [`Pool::spill`] and [`Pool::merge`] until they have nothing to do. Each needs one thread
/// of its own, so that a long merge does not hold up a spill.
pub struct Pool {
    limit: AtomicUsize,
    shards: Mutex<Vec<WeakShard>>,
    /// The engines that wait for room.
    waiting: Mutex<Vec<Waker>>,
    /// Why the last spill failed.
    failure: Mutex<Option<String>>,
    on_work: Box<dyn Fn() + Send + Sync>,
}

/// Where the shards of one pipeline keep their keys.
#[derive(Clone)]
pub struct Storage {
    pub pool: Arc<Pool>,
    pub disk: Arc<dyn Disk>,
}

#[derive(Debug, PartialEq)]
pub enum PoolRoom {
    Free,
    /// A spill is under way, and the waker is woken when it has ended.
    Full,
    /// The pool is full, and cannot spill for this reason.
    Stuck(String),
}

/// The memory of all memtables, and how much they may have.
struct Load {
    used: usize,
    budget: usize,
    needs_merge: bool,
}

impl Load {
    /// A spill begins early, so that operators can go on in the rest of the budget meanwhile.
    fn needs_spill(&self) -> bool {
        self.used > self.budget / 4 * 3
    }
}

impl Storage {
    /// Makes the shard part of the pool, unless it is.
    pub fn admit(&self, shard: &Shard) {
        if shard.disk().get().is_none() && shard.disk().set(self.disk.clone()).is_ok() {
            self.pool.shards.lock().push(shard.downgrade());
            if self.pool.load().needs_spill() {
                (self.pool.on_work)();
            }
        }
    }

    /// Call this before each batch that the shard's operator is given.
    pub fn poll_room(&self, shard: &Shard, waker: &Waker) -> PoolRoom {
        let pool = &self.pool;
        self.admit(shard);
        // The lock keeps a spill from ending between the look at the load and the wait.
        let mut waiting = pool.waiting.lock();
        let load = pool.load();
        if load.needs_spill() || load.needs_merge {
            (pool.on_work)();
        }
        // A small shard is not the cause, so it goes on.
        if load.used <= load.budget || shard.usage().active.load(Relaxed) <= load.budget / 32 {
            return PoolRoom::Free;
        }
        if !waiting.iter().any(|known| known.will_wake(waker)) {
            waiting.push(waker.clone());
        }
        pool.failure.lock().clone().map_or(PoolRoom::Full, PoolRoom::Stuck)
    }
}

impl Pool {
    pub fn new(limit: usize, on_work: impl Fn() + Send + Sync + 'static) -> Pool {
        let (shards, waiting, failure) = Default::default();
        Pool { limit: limit.into(), shards, waiting, failure, on_work: Box::new(on_work) }
    }

    pub fn set_limit(&self, limit: usize) {
        if self.limit.swap(limit, Relaxed) != limit && self.load().used > 0 {
            (self.on_work)();
            self.wake();
        }
    }

    fn members(&self) -> Vec<Shard> {
        let mut members = Vec::new();
        self.shards.lock().retain(|shard| shard.upgrade().map(|shard| members.push(shard)).is_some());
        members
    }

    fn load(&self) -> Load {
        let (limit, mut used, mut indexes, mut needs_merge) = (self.limit.load(Relaxed), 0, 0, false);
        for shard in self.members() {
            let usage = shard.usage();
            used += usage.active.load(Relaxed) + usage.frozen.load(Relaxed);
            indexes += usage.indexes.load(Relaxed);
            needs_merge |= usage.needs_merge.load(Relaxed);
        }
        // The runs' indexes cannot be spilled, and must not leave the memtables too little to work in.
        Load { used, budget: limit.saturating_sub(indexes).max(limit / 2), needs_merge }
    }

    fn wake(&self) {
        for waker in std::mem::take(&mut *self.waiting.lock()) {
            waker.wake();
        }
    }

    /// Writes the largest memtable to its disk if the pool is nearly full, and returns whether it did. After an error,
    /// call it again in a while.
    pub fn spill(&self) -> Result<bool, String> {
        let sizes = |shard: &Shard| (shard.usage().frozen.load(Relaxed), shard.usage().active.load(Relaxed));
        let largest = self.members().into_iter().max_by_key(sizes);
        let spilled = match largest.filter(|shard| sizes(shard).0 > 0 || self.load().needs_spill()) {
            Some(shard) => spill(&shard).map(|()| true),
            None => Ok(false),
        };
        let spilled =
            spilled.map_err(|error| format!("the state is at `state_memory`, and cannot move to disk: {error}"));
        *self.failure.lock() = spilled.clone().err();
        self.wake();
        spilled
    }

    /// Merges some runs of one shard if that is worth it, and returns whether it did.
    pub fn merge(&self) -> Result<bool, String> {
        let mut members = self.members().into_iter();
        let Some(shard) = members.find(|shard| shard.usage().needs_merge.load(Relaxed)) else { return Ok(false) };
        drop(members);
        let (runs, all, seed) =
            shard.with(|tables| (tables.older.runs_to_merge(), tables.older.runs().len(), tables.seed));
        if let Some((runs, disk)) = runs.zip(shard.disk().get()) {
            let merged = disk::merge(&runs, runs.len() < all, seed, disk);
            let merged = merged.map_err(|error| {
                self.after_failed_merge(&shard, &error);
                format!("the state on disk cannot be merged: {error}")
            })?;
            shard.with(|tables| tables.older.replace_runs(&runs, merged));
        }
        Ok(true)
    }

    /// Lets the other shards go first at the next attempt.
    fn after_failed_merge(&self, shard: &Shard, error: &std::io::Error) {
        if error.kind() == std::io::ErrorKind::InvalidData {
            shard.with(|tables| tables.fail(error));
        }
        self.shards.lock().sort_by_key(|member| member.is(shard));
    }
}

fn spill(shard: &Shard) -> std::io::Result<()> {
    let (frozen, seed) = shard.with(|tables| {
        if tables.older.frozen().is_none() {
            tables.freeze();
        }
        (tables.older.frozen().cloned(), tables.seed)
    });
    let Some((frozen, disk)) = frozen.zip(shard.disk().get()) else { return Ok(()) };
    let run = disk::spill(&frozen, seed, disk)?;
    shard.with(|tables| {
        // The operator may have cleared its tables meanwhile.
        if tables.older.frozen().is_some_and(|present| Arc::ptr_eq(present, &frozen)) {
            tables.older.add_run(run);
        }
    });
    Ok(())
}
