//! A source's side of its pipeline.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::{Inbox, Message, RunId};
use headgate_data::codec::Chunk;
use headgate_data::event::Partition;
use headgate_engine::Arrival;
use headgate_model::node::stats::{self, Cell};
use headgate_model::node::{ChunkNumber, PositionUpdates, Positions, Room, SourceContext, Stats};

/// What a chunk costs besides its bytes, so that many small ones cannot pile up either.
const CHUNK_OVERHEAD: usize = 2 << 10;

/// What outlasts the single runs of one source.
pub(super) struct ReadAhead {
    state: Mutex<ReadAheadState>,
    changed: Condvar,
    /// How far the source may be ahead of the engine, in bytes.
    window: usize,
}

#[derive(Default)]
struct ReadAheadState {
    positions: Positions,
    ahead: usize,
    sent: ChunkNumber,
    committed: ChunkNumber,
    /// Someone is waiting for a checkpoint to cover this.
    wanted: ChunkNumber,
    /// Whether the source waits for room, for a commit, or is asleep, so that it is woken only for that.
    awaits: Option<Awaited>,
    woken: bool,
    partitions: Option<Arc<[Partition]>>,
    on_change: Option<Box<dyn Fn() + Send + Sync>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    Room,
    Commit,
    Time,
}

impl ReadAhead {
    pub fn new(positions: Positions, window: usize) -> ReadAhead {
        ReadAhead {
            state: Mutex::new(ReadAheadState { positions, ..ReadAheadState::default() }),
            changed: Condvar::new(),
            window,
        }
    }

    fn announce(&self, state: &ReadAheadState, about: Option<Awaited>) {
        if about.is_none() || state.awaits == about {
            self.changed.notify_all();
        }
        state.on_change.iter().for_each(|call| call());
    }

    pub fn consumed(&self, size: usize) {
        let mut state = self.state.lock();
        let was_ahead = state.ahead;
        state.ahead -= size + CHUNK_OVERHEAD;
        // Waking a thread costs as much as decoding hundreds of events, so it is woken for several reads at once.
        if was_ahead > self.window / 2 && state.ahead <= self.window / 2 {
            self.announce(&state, Some(Awaited::Room));
        }
    }

    pub fn commit(&self, chunk_number: ChunkNumber) {
        let mut state = self.state.lock();
        state.committed = state.committed.max(chunk_number);
        self.announce(&state, Some(Awaited::Commit));
    }

    /// Whether the source has sent chunks that the engine has not dealt with.
    pub fn is_ahead(&self) -> bool {
        self.state.lock().ahead > 0
    }

    pub fn wants_checkpoint(&self) -> bool {
        let state = self.state.lock();
        state.wanted > state.committed
    }
}

/// How far a run has been told to go towards its end.
#[derive(Clone, Copy)]
pub(super) enum Notice {
    Stop = 1,
    /// No more commits will be waited for.
    GiveUp,
    /// It has not ended in time and another has taken over, so whatever it still sends is read again.
    Disowned,
}

pub(super) struct SourceRun {
    id: RunId,
    read_ahead: Arc<ReadAhead>,
    inbox: Inbox,
    stats: Arc<Stats>,
    bytes: Cell,
    notice: AtomicU8,
}

impl SourceRun {
    pub fn new(id: RunId, read_ahead: Arc<ReadAhead>, inbox: Inbox, stats: Arc<Stats>) -> SourceRun {
        SourceRun { id, read_ahead, inbox, bytes: stats.cell(stats::BYTES_IN, &[]), stats, notice: AtomicU8::new(0) }
    }

    pub fn give(&self, notice: Notice) {
        if self.notice.fetch_max(notice as u8, SeqCst) < notice as u8 {
            self.read_ahead.announce(&self.read_ahead.state.lock(), None);
        }
    }

    fn has(&self, notice: Notice) -> bool {
        self.notice.load(SeqCst) >= notice as u8
    }

    pub fn forget_positions(&self) {
        self.send(Chunk::default(), self.positions().into_keys().map(|key| (key, None)).collect());
    }

    fn wait<T>(
        &self,
        awaited: Awaited,
        timeout: Duration,
        mut probe: impl FnMut(&mut ReadAheadState) -> Option<T>,
    ) -> Option<T> {
        let (mut state, mut deadline) = (self.read_ahead.state.lock(), None);
        loop {
            let found = probe(&mut state);
            if found.is_some() || timeout.is_zero() {
                return found;
            }
            state.awaits = Some(awaited);
            if self
                .read_ahead
                .changed
                .wait_until(&mut state, *deadline.get_or_insert_with(|| Instant::now() + timeout))
                .timed_out()
            {
                return probe(&mut state);
            }
        }
    }
}

impl SourceContext for SourceRun {
    fn positions(&self) -> Positions {
        self.read_ahead.state.lock().positions.clone()
    }

    fn room(&self, timeout: Duration) -> Room {
        let probe = |state: &mut ReadAheadState| match self.has(Notice::Stop) {
            true => Some(Room::Stop),
            false => (state.ahead < self.read_ahead.window).then_some(Room::Free),
        };
        self.wait(Awaited::Room, timeout, probe).unwrap_or(Room::Full)
    }

    fn send(&self, mut chunk: Chunk, position_updates: PositionUpdates) -> ChunkNumber {
        let mut state = self.read_ahead.state.lock();
        if self.has(Notice::Disowned) && !position_updates.is_empty() {
            return ChunkNumber::MAX;
        }
        for (key, value) in &position_updates {
            match value {
                Some(value) => state.positions.insert(key.clone(), value.clone()),
                None => state.positions.remove(key),
            };
        }
        chunk.provenance.partitions.clone_from(&state.partitions);
        self.bytes.add(chunk.byte_count() as u64);
        (state.ahead, state.sent) = (state.ahead + chunk.size() + CHUNK_OVERHEAD, state.sent + 1);
        self.inbox.send(Message::Chunk(
            self.id.node,
            Arrival::Chunk { chunk: Box::new(chunk), position_updates, chunk_number: state.sent },
        ));
        state.sent
    }

    fn announce(&self, partitions: Vec<Partition>) {
        let known = &mut self.read_ahead.state.lock().partitions;
        // Windows notice a change by the list's address.
        if known.as_deref() != Some(&partitions) {
            *known = Some(partitions.into());
        }
    }

    fn caught_up(&self) {
        self.inbox.send(Message::CaughtUp(self.id));
    }

    fn end(&self) {
        self.inbox.send(Message::Ended(self.id));
    }

    fn sleep(&self, timeout: Duration) -> bool {
        self.wait(Awaited::Time, timeout, |state| {
            (std::mem::take(&mut state.woken) || self.has(Notice::Stop)).then_some(())
        });
        !self.has(Notice::Stop)
    }

    fn wake(&self) {
        let mut state = self.read_ahead.state.lock();
        state.woken = true;
        self.read_ahead.announce(&state, Some(Awaited::Time));
    }

    fn on_change(&self, call: Box<dyn Fn() + Send + Sync>) {
        self.read_ahead.state.lock().on_change = Some(call);
    }

    fn committed(&self) -> ChunkNumber {
        self.read_ahead.state.lock().committed
    }

    fn await_commit(&self, chunk_number: ChunkNumber, timeout: Duration) -> bool {
        let probe = |state: &mut ReadAheadState| {
            if chunk_number > state.wanted && chunk_number <= state.sent {
                state.wanted = chunk_number;
                self.inbox.send(Message::Nudge);
            }
            (state.committed >= chunk_number || self.has(Notice::GiveUp)).then_some(state.committed >= chunk_number)
        };
        self.wait(Awaited::Commit, timeout, probe).unwrap_or(false)
    }

    fn may_commit(&self) -> bool {
        !self.has(Notice::GiveUp)
    }

    fn stats(&self) -> &Stats {
        &self.stats
    }
}
