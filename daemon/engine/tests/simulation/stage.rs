//! A model of a transactional sink. Its offsets count events, and what it has staged outlives crashes.

use headgate_model::node::{Ack, SinkPosition};
use serde_json::Value;

use crate::connectors::Run;

/// The sink delivers once it has staged this many events, and takes no more at twice as many.
const FULL: usize = 5;

#[derive(Default)]
pub struct Stage {
    events: Vec<Value>,
    delivered: usize,
}

impl Stage {
    pub fn has_room(run: &Run) -> bool {
        run.position.is_none_or(|position| position.undelivered_events < 2 * FULL)
    }

    /// Does one thing, and returns what the run then tells the engine. It adds what it delivers to `delivered`.
    pub fn step(
        &mut self,
        run: &mut Run,
        is_down: bool,
        delivered: &mut Vec<(String, Value)>,
    ) -> Option<(Ack, SinkPosition)> {
        let (progress, mut ack) = (run.progress?, Ack::default());
        run.seen_progress = Some(progress);
        let (committed, waiting) = (progress.committed as usize, self.events.len() - self.delivered);
        if run.position.is_none() {
            let confirmed = progress.confirmed.staged as usize;
            assert!(self.delivered <= confirmed, "events are delivered that the engine will send again");
            assert!(confirmed <= self.events.len(), "a position is confirmed that was never staged");
            self.events.truncate(confirmed);
        } else if (progress.must_flush || waiting >= FULL) && committed > self.delivered && !is_down {
            let end = fastrand::usize(self.delivered + 1..=committed);
            delivered.extend(self.events[self.delivered..end].iter().map(|event| (run.name.clone(), event.clone())));
            self.delivered = end;
        } else if let Some(size) = run.batch_sizes.front_mut().filter(|_| waiting < 2 * FULL) {
            ack.events = fastrand::usize(1..=*size);
            *size -= ack.events;
            run.batch_sizes.pop_front_if(|size| *size == 0);
            self.events.extend(run.unconfirmed.drain(..ack.events));
        }
        let undelivered_events = self.events.len() - self.delivered;
        let position = SinkPosition {
            staged: self.events.len() as u64,
            delivered: self.delivered as u64,
            undelivered_events,
            needs_commit: progress.must_flush || undelivered_events >= 2 * FULL,
        };
        (run.position.replace(position) != Some(position)).then_some((ack, position))
    }
}
