//! What the engine keeps for a sink besides its buffer: the news of checkpoints that it has yet to hear, and its position.

use headgate_model::node::{Barrier, Epoch, SinkInput};

use super::staging::Staging;
use crate::buffer::NodeBuffer;

#[derive(Default)]
pub(crate) struct SinkState {
    /// The barrier to send once the batches below this number have been sent. A later one replaces it.
    barrier: Option<(u64, Barrier)>,
    /// The end of the buffer at the last barrier.
    last_barrier_end: u64,
    /// The epoch of the last barrier that was sent, until the sink has been told that it is committed.
    uncommitted: Option<Epoch>,
    committed: Option<Epoch>,
    pub staging: Staging,
    /// A stop, or a reload that removes the node, waits for the sink to deliver what it has staged.
    pub is_flush_requested: bool,
}

impl SinkState {
    pub fn new(staging: Staging) -> SinkState {
        SinkState { staging, ..SinkState::default() }
    }

    /// Puts a barrier behind the batches that are in the buffer, unless it would tell the sink nothing.
    pub fn add_barrier(&mut self, barrier: Barrier, buffer: &NodeBuffer) {
        let end = buffer.numbers().end;
        if end > self.last_barrier_end || (barrier.is_awaited && !buffer.is_empty()) {
            self.last_barrier_end = end;
            self.barrier = Some((end, barrier));
        }
    }

    /// The checkpoint of this epoch has been stored.
    pub fn commit(&mut self, epoch: Epoch) {
        // A barrier that is still queued when its checkpoint is stored has nothing left to ask for.
        self.barrier.take_if(|(_, barrier)| barrier.epoch <= epoch);
        if let Some(sent) = self.uncommitted.take_if(|sent| *sent <= epoch) {
            self.committed = Some(sent);
        }
    }

    /// Whether the sink has yet to be told of a checkpoint.
    pub fn has_news(&self) -> bool {
        self.barrier.is_some() || self.committed.is_some()
    }

    /// What to give the sink next. It may have up to `window` bytes of batches at once.
    pub fn next(&mut self, buffer: &mut NodeBuffer, window: usize) -> Option<SinkInput> {
        if let Some(epoch) = self.committed.take() {
            return Some(SinkInput::Committed(epoch));
        }
        if let Some((_, barrier)) = self.barrier.take_if(|(end, _)| *end <= buffer.next_to_send()) {
            self.uncommitted = Some(barrier.epoch);
            return Some(SinkInput::Barrier(barrier));
        }
        buffer.send(window).map(SinkInput::Batch)
    }
}
