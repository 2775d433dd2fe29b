//! Follows the positions of a transactional sink, so that each checkpoint stores the one that matches its cut.

use std::collections::BTreeMap;

use headgate_model::node::{Epoch, NodeId, Positions, SinkPosition};

use crate::origin::Origin;
use crate::storage::NodeSnapshot;

const STAGED: &str = "staged";
const UNDELIVERED_EVENTS: &str = "undelivered_events";

/// The position in a sink's stored positions.
pub(crate) fn stored_position(positions: &Positions) -> SinkPosition {
    let number = |key| positions.get(key).and_then(|text| text.parse::<u64>().ok()).unwrap_or(0);
    let undelivered_events = number(UNDELIVERED_EVENTS) as usize;
    SinkPosition { staged: number(STAGED), undelivered_events, ..SinkPosition::default() }
}

/// For a sink that is not transactional, all of this stays at its default.
#[derive(Default)]
pub(crate) struct Staging {
    /// Checkpoints decide what is committed. Otherwise all that is staged is.
    is_checkpointed: bool,
    confirmed: SinkPosition,
    committed: u64,
    /// The end of the sink's buffer at the last cut.
    cut_end: u64,
    /// The position before the first event past that cut, once the sink has confirmed one.
    at_cut: Option<SinkPosition>,
    /// The offset in the checkpoint that the store is writing.
    writing: u64,
    /// The last batch of each source and epoch that is confirmed, but that a crash would still lose: its number in the
    /// buffer, and the offset after it. A checkpoint makes it safe, or without a store its delivery.
    unsafe_batches: BTreeMap<(NodeId, Epoch), (u64, u64)>,
}

impl Staging {
    pub fn new(positions: &Positions) -> Staging {
        let confirmed = stored_position(positions);
        Staging { confirmed, committed: confirmed.staged, cut_end: u64::MAX, ..Staging::default() }
    }

    pub fn set_checkpointed(&mut self, is_checkpointed: bool) {
        self.is_checkpointed = is_checkpointed;
    }

    pub fn confirmed(&self) -> SinkPosition {
        self.confirmed
    }

    pub fn committed(&self) -> u64 {
        self.committed
    }

    pub fn needs_commit(&self) -> bool {
        self.confirmed.needs_commit && self.confirmed.staged > self.committed
    }

    /// The sink has staged events of the batch with this number, up to `offset`. Call [`Staging::advance`] next.
    pub fn add_batch(&mut self, number: u64, origin: &Origin, offset: u64) {
        if number >= self.cut_end {
            self.at_cut.get_or_insert(self.confirmed);
        }
        for &source in origin.sources() {
            self.unsafe_batches.insert((source, origin.epoch()), (number, offset));
        }
    }

    /// Returns whether a checkpoint has something new to store.
    pub fn advance(&mut self, position: SinkPosition) -> bool {
        let before = std::mem::replace(&mut self.confirmed, position);
        if !self.is_checkpointed {
            self.committed = position.staged;
            self.unsafe_batches.retain(|_, (_, offset)| *offset > position.delivered);
        }
        (before.staged, before.undelivered_events) != (position.staged, position.undelivered_events)
    }

    /// Gives up the staged events, for a node that is no longer transactional. Returns whether there were any.
    pub fn abandon(&mut self) -> bool {
        self.unsafe_batches.clear();
        std::mem::take(&mut self.confirmed.undelivered_events) > 0
    }

    /// Whether a confirmed batch with a number of at least `from`, which a crash would lose, has a matching origin.
    pub fn has_unsafe(&self, from: u64, matches: impl Fn(NodeId, Epoch) -> bool) -> bool {
        self.unsafe_batches.iter().any(|(&(source, epoch), &(last, _))| last >= from && matches(source, epoch))
    }

    /// A checkpoint is cut while the buffer ends at this number. It replaces any that has not gone to the store.
    pub fn cut(&mut self, end: u64) {
        self.cut_end = end;
        self.at_cut = None;
    }

    /// What the checkpoint of the last cut must store, if it is written now.
    pub fn begin_write(&mut self) -> Option<NodeSnapshot> {
        let position = self.at_cut.unwrap_or(self.confirmed);
        self.writing = position.staged;
        let values = [(STAGED, position.staged), (UNDELIVERED_EVENTS, position.undelivered_events as u64)];
        let updates = values.into_iter().map(|(key, value)| (key.to_owned(), Some(value.to_string())));
        (position.staged > 0).then(|| NodeSnapshot { position_updates: updates.collect(), ..NodeSnapshot::default() })
    }

    /// That checkpoint, which covers the batches below `end`, has been stored.
    pub fn write_succeeded(&mut self, end: u64) {
        self.committed = self.writing;
        self.unsafe_batches.retain(|_, (last, _)| *last >= end);
    }
}
