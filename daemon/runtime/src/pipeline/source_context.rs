//! One run of a source, as the source sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::Duration;

use headgate_data::codec::Chunk;
use headgate_data::event::Partition;
use headgate_engine::{Notice, RunId};
use headgate_model::node::stats::{self, Cell};
use headgate_model::node::{ChunkNumber, PositionUpdates, Positions, Room, SourceContext, Stats};

use super::inbox::{Inbox, Message};
use super::read_ahead::{Awaited, ReadAhead, State};
use super::shared::Shared;

pub(super) struct SourceRun {
    id: RunId,
    read_ahead: Arc<ReadAhead>,
    shared: Arc<Shared>,
    stats: Arc<Stats>,
    bytes: Cell,
    location: Option<String>,
    /// One more than the last [`Notice`], or 0.
    notice: AtomicU8,
}

impl SourceRun {
    pub fn new(id: RunId, name: &str, read_ahead: Arc<ReadAhead>, shared: Arc<Shared>, stats: Arc<Stats>) -> SourceRun {
        let location = shared.store.path().map(|store| {
            let (system, store) = (rustix::system::uname(), std::path::absolute(store).unwrap_or_default());
            format!("{}:{}:{name}", system.nodename().to_string_lossy(), store.display())
        });
        let bytes = stats.cell(stats::BYTES_IN, &[]);
        SourceRun { id, read_ahead, shared, stats, bytes, location, notice: AtomicU8::new(0) }
    }

    pub fn notify(&self, notice: Notice) {
        if self.notice.fetch_max(notice as u8 + 1, SeqCst) <= notice as u8 {
            self.read_ahead.notify_all();
        }
    }

    fn has(&self, notice: Notice) -> bool {
        self.notice.load(SeqCst) > notice as u8
    }

    fn inbox(&self) -> &Inbox {
        &self.shared.inbox
    }
}

impl SourceContext for SourceRun {
    fn positions(&self) -> Positions {
        self.read_ahead.lock().positions().clone()
    }

    fn room(&self, timeout: Duration) -> Room {
        let probe = |state: &mut State| {
            if self.has(Notice::Stop) { Some(Room::Stop) } else { state.has_room().then_some(Room::Free) }
        };
        self.read_ahead.wait(Awaited::Room, timeout, probe).unwrap_or(Room::Full)
    }

    fn send(&self, mut chunk: Chunk, position_updates: PositionUpdates) -> ChunkNumber {
        let bytes = chunk.byte_count() as u64;
        chunk.convert_if_isolated();
        // The lock is held to the end, so that chunks reach the engine in the order of their numbers.
        let mut state = self.read_ahead.lock();
        if self.has(Notice::Detach) && !position_updates.is_empty() {
            return ChunkNumber::MAX;
        }
        self.bytes.add(bytes);
        let chunk = state.add(chunk, position_updates, &self.stats);
        let number = chunk.number;
        self.inbox().send(Message::Chunk(self.id, chunk));
        number
    }

    fn announce(&self, partitions: Vec<Partition>) {
        self.read_ahead.lock().set_partitions(partitions);
    }

    fn caught_up(&self) {
        self.inbox().send(Message::CaughtUp(self.id));
    }

    fn end(&self) {
        self.inbox().send(Message::InputEnded(self.id));
    }

    fn sleep(&self, timeout: Duration) -> bool {
        self.read_ahead
            .wait(Awaited::Time, timeout, |state| (state.take_wake() || self.has(Notice::Stop)).then_some(()));
        !self.has(Notice::Stop)
    }

    fn wake(&self) {
        self.read_ahead.wake();
    }

    fn on_change(&self, call: Box<dyn Fn() + Send + Sync>) {
        self.read_ahead.lock().set_on_change(call);
    }

    fn committed(&self) -> ChunkNumber {
        self.read_ahead.lock().committed()
    }

    fn await_commit(&self, chunk: ChunkNumber, timeout: Duration) -> bool {
        let probe = |state: &mut State| {
            if state.request_commit(chunk) {
                self.inbox().send(Message::Awaited(self.id.node, chunk));
            }
            let is_committed = state.committed() >= chunk;
            (is_committed || self.has(Notice::Abort)).then_some(is_committed)
        };
        self.read_ahead.wait(Awaited::Commit, timeout, probe).unwrap_or(false)
    }

    fn may_commit(&self) -> bool {
        !self.has(Notice::Abort)
    }

    fn feeds_state(&self) -> bool {
        let graph = self.shared.graph();
        graph
            .index(self.id.node)
            .is_some_and(|source| headgate_compiler::compile::state_fed_by_group(&graph, source).is_some())
    }

    fn location(&self) -> Option<&str> {
        self.location.as_deref()
    }

    fn stats(&self) -> &Stats {
        &self.stats
    }
}
