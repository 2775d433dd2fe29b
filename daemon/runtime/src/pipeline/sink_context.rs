//! A sink's side of its pipeline.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{Inbox, Message, RunId};
use headgate_data::event::Batch;
use headgate_model::node::{Ack, Next, SinkContext, Stats};

pub(super) struct SinkRun {
    id: RunId,
    inbox: Inbox,
    stats: Arc<Stats>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Bounded by what the engine lends.
    batches: VecDeque<Batch>,
    draining: bool,
    stopped: bool,
    gives_up: bool,
}

impl SinkRun {
    pub fn new(id: RunId, inbox: Inbox, stats: Arc<Stats>) -> SinkRun {
        SinkRun { id, inbox, stats, state: Mutex::default(), changed: Condvar::new() }
    }

    pub fn supply(&self, batches: Vec<Batch>, draining: bool) {
        let mut state = self.state.lock();
        let has_news = !batches.is_empty() || (draining && !state.draining);
        state.batches.extend(batches);
        state.draining = draining;
        if has_news {
            self.changed.notify_all();
        }
    }

    pub fn stop(&self, gives_up: bool) {
        let mut state = self.state.lock();
        *state = State { stopped: true, gives_up: gives_up || state.gives_up, ..State::default() };
        self.changed.notify_all();
    }

    fn take(&self, timeout: Duration, waits_for_drain: bool) -> Next {
        let mut state = self.state.lock();
        let waits =
            |state: &mut State| state.batches.is_empty() && !state.stopped && (waits_for_drain || !state.draining);
        self.changed.wait_while_for(&mut state, waits, timeout);
        if state.stopped { Next::Stop } else { state.batches.pop_front().map_or(Next::Idle, Next::Batch) }
    }
}

impl SinkContext for SinkRun {
    fn next(&self, timeout: Duration) -> Next {
        self.take(timeout, true)
    }

    fn next_unless_draining(&self, timeout: Duration) -> Next {
        self.take(timeout, false)
    }

    fn confirm(&self, ack: Ack) {
        self.stats.clear_error();
        self.inbox.send(Message::Confirmed(self.id, ack));
    }

    fn sleep(&self, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !state.stopped, timeout);
        !state.stopped
    }

    fn may_finish(&self) -> bool {
        !self.state.lock().gives_up
    }

    fn stats(&self) -> &Stats {
        &self.stats
    }
}
