//! Takes a shadow run's records from the engine's thread to the candidate's. The engine never waits for it.

use std::collections::VecDeque;
use std::time::Duration;

use headgate_engine::Record;
use parking_lot::{Condvar, Mutex};

/// A candidate that leaves this much waiting has fallen behind.
const MAX_WEIGHT: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FeedEnd {
    /// The run has had enough.
    Closed,
    Overflowed,
    /// A reload or the shutdown has ended it.
    Interrupted,
}

#[derive(Default)]
pub(crate) struct ShadowFeed {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Each part ends where both sides have had the same input, and comes with its weight.
    parts: VecDeque<(Vec<Record>, usize)>,
    weight: usize,
    end: Option<FeedEnd>,
}

impl ShadowFeed {
    /// Returns false once no more records are wanted.
    pub(super) fn push(&self, records: Vec<Record>) -> bool {
        let weight = records.iter().map(Record::weight).sum();
        let mut state = self.state.lock();
        if state.weight > MAX_WEIGHT {
            state.end.get_or_insert(FeedEnd::Overflowed);
        } else if state.end.is_none() && !records.is_empty() {
            state.weight += weight;
            state.parts.push_back((records, weight));
            self.changed.notify_one();
        }
        state.end.is_none()
    }

    /// Only the first reason counts.
    pub fn close(&self, end: FeedEnd) {
        self.state.lock().end.get_or_insert(end);
        self.changed.notify_one();
    }

    /// Also drops what is waiting.
    pub fn abandon(&self) {
        self.close(FeedEnd::Closed);
        let waiting = std::mem::take(&mut self.state.lock().parts);
        drop(waiting);
    }

    /// Waits for the next part.
    pub fn take(&self) -> Result<Vec<Record>, FeedEnd> {
        let mut state = self.state.lock();
        loop {
            if state.end != Some(FeedEnd::Overflowed)
                && let Some((records, weight)) = state.parts.pop_front()
            {
                state.weight -= weight;
                return Ok(records);
            }
            state.end.map_or(Ok(()), Err)?;
            self.changed.wait_for(&mut state, Duration::from_secs(1));
        }
    }
}
