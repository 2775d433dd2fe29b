//! A model of the pipeline behind a source: it keeps the events, and the positions after each chunk.

use std::time::Duration;

use parking_lot::Mutex;

use headgate_data::codec::Chunk;
use headgate_data::event::{Partition, json};
use headgate_model::node::{ChunkNumber, PositionUpdates, Positions, Room, SourceContext, Stats};

#[derive(Default)]
pub struct Pipeline {
    pub messages: Mutex<Vec<String>>,
    pub errors: Mutex<Vec<String>>,
    /// The positions after each chunk, and how many messages had come by then.
    history: Mutex<Vec<(Positions, usize)>>,
    stats: Stats,
}

impl Pipeline {
    /// Goes back to a recent checkpoint, and forgets the messages that came after it.
    pub fn crash(&self) {
        let mut history = self.history.lock();
        let kept = history.len().saturating_sub(fastrand::usize(..6)).max(1);
        history.truncate(kept);
        self.messages.lock().truncate(history.last().map_or(0, |(_, messages)| *messages));
    }
}

impl SourceContext for Pipeline {
    fn positions(&self) -> Positions {
        self.history.lock().last().map(|(positions, _)| positions.clone()).unwrap_or_default()
    }

    fn send(&self, chunk: Chunk, updates: PositionUpdates) -> ChunkNumber {
        let decoded = chunk.decode("logs");
        let mut messages = self.messages.lock();
        messages.extend(decoded.events.iter().map(|event| json::as_text(event.field("message").unwrap()).into()));
        self.errors.lock().extend(decoded.errors.iter().map(|error| String::from_utf8_lossy(error.bytes()).into()));
        let mut positions = self.positions();
        for (key, value) in updates {
            positions.remove(&key);
            positions.extend(value.map(|value| (key, value)));
        }
        self.history.lock().push((positions, messages.len()));
        0
    }

    fn stats(&self) -> &Stats {
        &self.stats
    }

    fn announce(&self, _: Vec<Partition>) {}

    fn caught_up(&self) {}

    fn room(&self, _: Duration) -> Room {
        unreachable!("a follower does not wait")
    }

    fn sleep(&self, _: Duration) -> bool {
        unreachable!("a follower does not wait")
    }

    fn await_commit(&self, _: ChunkNumber, _: Duration) -> bool {
        unreachable!("a follower does not wait")
    }

    fn end(&self) {}

    fn wake(&self) {}

    fn on_change(&self, _: Box<dyn Fn() + Send + Sync>) {}

    fn committed(&self) -> ChunkNumber {
        0
    }

    fn may_commit(&self) -> bool {
        true
    }

    fn feeds_state(&self) -> bool {
        false
    }

    fn location(&self) -> Option<&str> {
        None
    }
}
