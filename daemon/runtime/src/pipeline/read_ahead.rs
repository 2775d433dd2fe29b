//! How far a source has read ahead of the engine and of its checkpoints. This outlasts the source's single runs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headgate_data::codec::Chunk;
use headgate_data::event::Partition;
use headgate_engine::ArrivedChunk;
use headgate_model::node::{ChunkNumber, PositionUpdates, Positions, Stats};
use parking_lot::{Condvar, Mutex, MutexGuard};

/// What a chunk costs besides its bytes, so that many small ones cannot pile up either.
const CHUNK_OVERHEAD: usize = 2 << 10;
/// Chunks that are sent within this time count as equally old.
const AGE_RESOLUTION: Duration = Duration::from_millis(10);
const MAX_AGES: usize = 1_024;

/// What a source's thread is waiting for, so that it is woken only for that.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Awaited {
    Room,
    Commit,
    Time,
}

pub(super) struct ReadAhead {
    state: Mutex<State>,
    changed: Condvar,
    stats: Arc<Stats>,
}

#[derive(Default)]
pub(super) struct State {
    /// How many bytes the source may be ahead of the engine, and how many it is.
    window: usize,
    ahead: usize,
    positions: Positions,
    partitions: Option<Arc<[Partition]>>,
    sent: ChunkNumber,
    committed: ChunkNumber,
    /// The engine has been told that a client is waiting for this chunk.
    requested: ChunkNumber,
    /// Runs of uncommitted chunks, each with the number of its last chunk and the time of its first.
    ages: VecDeque<(ChunkNumber, Instant)>,
    awaited: Option<Awaited>,
    is_woken: bool,
    on_change: Option<Box<dyn Fn() + Send + Sync>>,
}

impl State {
    pub fn positions(&self) -> &Positions {
        &self.positions
    }

    pub fn has_room(&self) -> bool {
        self.ahead < self.window
    }

    pub fn committed(&self) -> ChunkNumber {
        self.committed
    }

    /// Returns whether the engine has yet to be told that a client is waiting for this chunk.
    pub fn request_commit(&mut self, chunk: ChunkNumber) -> bool {
        let is_new = chunk > self.requested && chunk <= self.sent;
        if is_new {
            self.requested = chunk;
        }
        is_new
    }

    pub fn take_wake(&mut self) -> bool {
        std::mem::take(&mut self.is_woken)
    }

    pub fn set_partitions(&mut self, partitions: Vec<Partition>) {
        // Windows notice a change by the list's address.
        if self.partitions.as_deref() != Some(&partitions) {
            self.partitions = Some(partitions.into());
        }
    }

    pub fn set_on_change(&mut self, call: Box<dyn Fn() + Send + Sync>) {
        self.on_change = Some(call);
    }

    /// Counts a chunk as sent, and gives it its number.
    pub fn add(&mut self, mut chunk: Chunk, position_updates: PositionUpdates, stats: &Stats) -> Box<ArrivedChunk> {
        for (key, value) in &position_updates {
            match value {
                Some(value) => self.positions.insert(key.clone(), value.clone()),
                None => self.positions.remove(key),
            };
        }
        chunk.provenance.partitions = chunk.provenance.partitions.take().or_else(|| self.partitions.clone());
        self.ahead += chunk.size() + CHUNK_OVERHEAD;
        self.sent += 1;
        let (now, is_full) = (Instant::now(), self.ages.len() >= MAX_AGES);
        match self.ages.back_mut() {
            Some((last, since)) if is_full || now - *since < AGE_RESOLUTION => *last = self.sent,
            Some(_) => self.ages.push_back((self.sent, now)),
            None => {
                self.ages.push_back((self.sent, now));
                stats.set_unsaved_since(Some(now));
            }
        }
        Box::new(ArrivedChunk { chunk, position_updates, number: self.sent })
    }
}

impl ReadAhead {
    pub fn new(positions: Positions, window: usize, stats: Arc<Stats>) -> ReadAhead {
        ReadAhead { state: Mutex::new(State { positions, window, ..State::default() }), changed: Condvar::new(), stats }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Wakes the source if it waits for this, or for anything if `about` is `None`.
    fn notify(&self, state: &State, about: Option<Awaited>) {
        if about.is_none() || state.awaited == about {
            self.changed.notify_all();
        }
        if let Some(call) = &state.on_change {
            call();
        }
    }

    pub fn notify_all(&self) {
        self.notify(&self.lock(), None);
    }

    pub fn wake(&self) {
        let mut state = self.lock();
        state.is_woken = true;
        self.notify(&state, Some(Awaited::Time));
    }

    /// Waits, at most this long, until `probe` finds something.
    pub fn wait<T>(
        &self,
        awaited: Awaited,
        timeout: Duration,
        mut probe: impl FnMut(&mut State) -> Option<T>,
    ) -> Option<T> {
        let (mut state, mut deadline) = (self.lock(), None);
        loop {
            let found = probe(&mut state);
            if found.is_some() || timeout.is_zero() {
                return found;
            }
            state.awaited = Some(awaited);
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + timeout);
            if self.changed.wait_until(&mut state, deadline).timed_out() {
                return probe(&mut state);
            }
        }
    }

    pub fn consumed(&self, size: usize) {
        let mut state = self.lock();
        let was_ahead = state.ahead;
        state.ahead -= size + CHUNK_OVERHEAD;
        // Waking a thread costs as much as decoding hundreds of events, so it is woken for several reads at once.
        if was_ahead > state.window / 2 && state.ahead <= state.window / 2 {
            self.notify(&state, Some(Awaited::Room));
        }
    }

    pub fn commit(&self, chunk: ChunkNumber) {
        let mut state = self.lock();
        state.committed = state.committed.max(chunk);
        while state.ages.pop_front_if(|(last, _)| *last <= chunk).is_some() {}
        self.stats.set_unsaved_since(state.ages.front().map(|&(_, since)| since));
        self.notify(&state, Some(Awaited::Commit));
    }

    /// Replaces the positions. The chunks that were read from the old ones will never be committed.
    pub fn rewind(&self, positions: Positions) {
        let mut state = self.lock();
        state.positions = positions;
        state.ages.clear();
        self.stats.set_unsaved_since(None);
    }
}
