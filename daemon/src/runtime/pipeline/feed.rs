//! A source's side of its pipeline.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::{Inbox, Message, RunId};
use crate::codec::Chunk;
use crate::engine::Arrival;
use crate::event::Part;
use crate::node::stats::{self, Cell};
use crate::node::{Feed, Moves, Positions, Room, Stats, Ticket};

/// What a chunk costs besides its bytes, so that many small ones cannot pile up either.
const CHUNK_OVERHEAD: usize = 2 << 10;

/// What outlasts the single runs of one source.
pub(super) struct Gate {
    state: Mutex<GateState>,
    changed: Condvar,
    /// How far the source may be ahead of the engine, in bytes.
    window: usize,
}

#[derive(Default)]
struct GateState {
    positions: Positions,
    ahead: usize,
    sent: Ticket,
    committed: Ticket,
    /// Someone is waiting for a checkpoint to cover this.
    wanted: Ticket,
    /// Whether the source waits for room, for a commit, or is asleep, so that it is woken only for that.
    awaits: Option<Awaited>,
    woken: bool,
    parts: Option<Arc<[Part]>>,
    on_change: Option<Box<dyn Fn() + Send + Sync>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    Room,
    Commit,
    Time,
}

impl Gate {
    pub fn new(positions: Positions, window: usize) -> Gate {
        Gate { state: Mutex::new(GateState { positions, ..GateState::default() }), changed: Condvar::new(), window }
    }

    fn announce(&self, state: &GateState, about: Option<Awaited>) {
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

    pub fn commit(&self, ticket: Ticket) {
        let mut state = self.state.lock();
        state.committed = state.committed.max(ticket);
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
    gate: Arc<Gate>,
    inbox: Inbox,
    stats: Arc<Stats>,
    bytes: Cell,
    notice: AtomicU8,
}

impl SourceRun {
    pub fn new(id: RunId, gate: Arc<Gate>, inbox: Inbox, stats: Arc<Stats>) -> SourceRun {
        SourceRun { id, gate, inbox, bytes: stats.cell(stats::BYTES_IN, &[]), stats, notice: AtomicU8::new(0) }
    }

    pub fn give(&self, notice: Notice) {
        if self.notice.fetch_max(notice as u8, SeqCst) < notice as u8 {
            self.gate.announce(&self.gate.state.lock(), None);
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
        mut probe: impl FnMut(&mut GateState) -> Option<T>,
    ) -> Option<T> {
        let (mut state, mut deadline) = (self.gate.state.lock(), None);
        loop {
            let found = probe(&mut state);
            if found.is_some() || timeout.is_zero() {
                return found;
            }
            state.awaits = Some(awaited);
            if self
                .gate
                .changed
                .wait_until(&mut state, *deadline.get_or_insert_with(|| Instant::now() + timeout))
                .timed_out()
            {
                return probe(&mut state);
            }
        }
    }
}

impl Feed for SourceRun {
    fn positions(&self) -> Positions {
        self.gate.state.lock().positions.clone()
    }

    fn room(&self, timeout: Duration) -> Room {
        let probe = |state: &mut GateState| match self.has(Notice::Stop) {
            true => Some(Room::Stop),
            false => (state.ahead < self.gate.window).then_some(Room::Free),
        };
        self.wait(Awaited::Room, timeout, probe).unwrap_or(Room::Full)
    }

    fn send(&self, mut chunk: Chunk, moves: Moves) -> Ticket {
        let mut state = self.gate.state.lock();
        if self.has(Notice::Disowned) && !moves.is_empty() {
            return Ticket::MAX;
        }
        for (key, value) in &moves {
            match value {
                Some(value) => state.positions.insert(key.clone(), value.clone()),
                None => state.positions.remove(key),
            };
        }
        chunk.provenance.parts.clone_from(&state.parts);
        self.bytes.add(chunk.byte_count() as u64);
        (state.ahead, state.sent) = (state.ahead + chunk.size() + CHUNK_OVERHEAD, state.sent + 1);
        self.inbox
            .send(Message::Chunk(self.id.node, Arrival::Chunk { chunk: Box::new(chunk), moves, ticket: state.sent }));
        state.sent
    }

    fn announce(&self, parts: Vec<Part>) {
        let known = &mut self.gate.state.lock().parts;
        // Windows notice a change by the list's address.
        if known.as_deref() != Some(&parts) {
            *known = Some(parts.into());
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
        let mut state = self.gate.state.lock();
        state.woken = true;
        self.gate.announce(&state, Some(Awaited::Time));
    }

    fn on_change(&self, call: Box<dyn Fn() + Send + Sync>) {
        self.gate.state.lock().on_change = Some(call);
    }

    fn committed(&self) -> Ticket {
        self.gate.state.lock().committed
    }

    fn await_commit(&self, ticket: Ticket, timeout: Duration) -> bool {
        let probe = |state: &mut GateState| {
            if ticket > state.wanted && ticket <= state.sent {
                state.wanted = ticket;
                self.inbox.send(Message::Nudge);
            }
            (state.committed >= ticket || self.has(Notice::GiveUp)).then_some(state.committed >= ticket)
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
