//! What the engine keeps for a source: the chunks that it has sent, and how far they have got.

use std::collections::{BTreeMap, VecDeque};

use headgate_data::codec::Chunk;
use headgate_data::event::time::Micros;
use headgate_model::node::{ChunkNumber, PositionUpdates, Positions};

use crate::storage::NodeSnapshot;

/// What a source sends to the engine.
pub enum Arrival {
    Chunk(Box<ArrivedChunk>),
    /// Everything that existed when the source started has been sent.
    CaughtUp,
    /// Nothing more will be sent.
    End,
    /// The source has stopped for good before the end of its input.
    Failed,
}

pub struct ArrivedChunk {
    pub chunk: Chunk,
    /// The source's positions after this chunk, as far as they have changed.
    pub position_updates: PositionUpdates,
    pub number: ChunkNumber,
}

impl ArrivedChunk {
    /// Whether the source reads these records again if the chunk is dropped.
    pub fn is_replayable(&self) -> bool {
        !self.position_updates.is_empty()
    }
}

/// The numbers of the last chunks to have reached each stage.
#[derive(Default)]
struct ChunkProgress {
    processed: ChunkNumber,
    snapshotted: ChunkNumber,
    acknowledged: ChunkNumber,
    /// The source's client is waiting for this chunk to be acknowledged.
    awaited: ChunkNumber,
}

#[derive(Default)]
pub(crate) struct SourceState {
    /// Bounded by the caller, which lets a source read only a few chunks ahead.
    queue: VecDeque<Arrival>,
    /// How many of its chunks are being decoded.
    jobs: usize,
    /// The source has positions, so a reset makes it read its input again.
    is_replayable: bool,
    is_caught_up: bool,
    has_ever_caught_up: bool,
    /// Since when the source has sent nothing, while a node waits for it to catch up.
    silent_since: Option<Micros>,
    clears_positions: bool,
    /// The positions that have changed since the last snapshot.
    position_updates: BTreeMap<String, Option<String>>,
    chunks: ChunkProgress,
    /// A shutdown found the source backpressured, so the chunks that it can read again are dropped.
    drops_replayable: bool,
}

impl SourceState {
    pub fn new(has_positions: bool, has_ever_caught_up: bool) -> SourceState {
        SourceState { is_replayable: has_positions, has_ever_caught_up, ..SourceState::default() }
    }

    pub fn is_replayable(&self) -> bool {
        self.is_replayable
    }

    pub fn push(&mut self, arrival: Arrival) {
        self.silent_since = None;
        self.queue.push_back(arrival);
    }

    pub fn has_queued(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Whether anything that the source has sent is still to be dealt with.
    pub fn is_busy(&self) -> bool {
        self.has_queued() || self.jobs > 0
    }

    pub fn is_ending(&self) -> bool {
        matches!(self.queue.back(), Some(Arrival::End | Arrival::Failed))
    }

    /// How many queued chunks the source could not read again.
    pub fn irreplaceable_chunks(&self) -> usize {
        self.queue.iter().filter(|arrival| matches!(arrival, Arrival::Chunk(chunk) if !chunk.is_replayable())).count()
    }

    pub fn drop_replayable_from_now_on(&mut self) {
        self.drops_replayable = true;
    }

    /// Whether the next arrival is a chunk that is to be decoded.
    pub fn has_chunk(&self) -> bool {
        matches!(self.queue.front(), Some(Arrival::Chunk(chunk)) if !(self.drops_replayable && chunk.is_replayable()))
    }

    pub fn start_job(&mut self) -> Option<Box<ArrivedChunk>> {
        let is_chunk = self.has_chunk();
        let Some(Arrival::Chunk(chunk)) = self.queue.pop_front_if(|_| is_chunk) else { return None };
        self.jobs += 1;
        Some(chunk)
    }

    pub fn finish_job(&mut self, number: ChunkNumber, position_updates: PositionUpdates) {
        self.jobs -= 1;
        self.chunks.processed = number;
        self.is_replayable |= !position_updates.is_empty();
        self.position_updates.extend(position_updates);
    }

    /// The next arrival, if it needs no job: a chunk to drop, or a marker whose earlier chunks are all through.
    pub fn take_marker(&mut self) -> Option<Arrival> {
        let (has_chunk, has_jobs) = (self.has_chunk(), self.jobs > 0);
        self.queue.pop_front_if(|arrival| if matches!(arrival, Arrival::Chunk(_)) { !has_chunk } else { !has_jobs })
    }

    pub fn is_caught_up(&self) -> bool {
        self.is_caught_up
    }

    pub fn catch_up(&mut self) {
        self.is_caught_up = true;
    }

    /// Notes for later runs that this control input has caught up. Returns whether that is new.
    pub fn remember_catching_up(&mut self) -> bool {
        !std::mem::replace(&mut self.has_ever_caught_up, true)
    }

    /// Since when a source that caught up in an earlier run has been silent in this one.
    pub fn note_silence(&mut self, now: Micros) -> Option<Micros> {
        let counts = self.has_ever_caught_up && !self.is_caught_up && !self.is_busy();
        self.silent_since = counts.then(|| self.silent_since.unwrap_or(now));
        self.silent_since
    }

    /// A new connector will run, so the end of the last one no longer counts.
    pub fn cancel_end(&mut self) {
        self.queue.retain(|arrival| !matches!(arrival, Arrival::End | Arrival::Failed));
    }

    /// The source reads its input anew: in a new iteration of its loop, or after a reset.
    pub fn restart(&mut self) {
        self.is_caught_up = false;
    }

    /// Replaces all positions. Drops the chunks that were read from the old ones, and returns the size of each.
    pub fn rewind(&mut self, positions: &Positions) -> Vec<usize> {
        self.clears_positions = true;
        self.position_updates = positions.iter().map(|(key, value)| (key.clone(), Some(value.clone()))).collect();
        let mut dropped = Vec::new();
        self.queue.retain(|arrival| match arrival {
            Arrival::Chunk(arrived) if !arrived.is_replayable() => true,
            Arrival::Chunk(arrived) => {
                dropped.push(arrived.chunk.size());
                false
            }
            Arrival::CaughtUp | Arrival::End | Arrival::Failed => false,
        });
        dropped
    }

    pub fn await_acknowledgement(&mut self, number: ChunkNumber) {
        self.chunks.awaited = self.chunks.awaited.max(number);
    }

    /// Whether a client is waiting for a chunk to be acknowledged.
    pub fn is_awaited(&self) -> bool {
        self.chunks.awaited > self.chunks.acknowledged
    }

    /// Whether a new snapshot would bring a waiting client nearer to its answer.
    pub fn wants_snapshot(&self) -> bool {
        self.chunks.awaited.min(self.chunks.processed) > self.chunks.snapshotted
    }

    pub fn has_unacknowledged(&self) -> bool {
        self.chunks.processed > self.chunks.acknowledged
    }

    /// The changes since the last snapshot, and the last chunk that they cover.
    pub fn snapshot(&mut self) -> (NodeSnapshot, ChunkNumber) {
        self.chunks.snapshotted = self.chunks.processed;
        let snapshot = NodeSnapshot {
            clears_positions: std::mem::take(&mut self.clears_positions),
            position_updates: std::mem::take(&mut self.position_updates),
            has_caught_up: self.has_ever_caught_up,
            ..NodeSnapshot::default()
        };
        (snapshot, self.chunks.processed)
    }

    pub fn acknowledge(&mut self, number: ChunkNumber) {
        self.chunks.acknowledged = number;
    }
}
