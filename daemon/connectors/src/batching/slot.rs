//! One of the `concurrency` places for a request in flight.
//!
//! A slot sends its requests one after the other, and stays with each through its retries and halves. That keeps the
//! items of a slot in order, and lets a destination that is failing see no more than `concurrency` attempts at a time.

use std::collections::VecDeque;
use std::time::Duration;

use super::request::Request;
use headgate_model::node::Backoff;

pub(super) struct Slot {
    queue: VecDeque<Request>,
    is_sending: bool,
    /// Why the first request of the queue has failed. It is cleared by the next success.
    failure: Option<Failure>,
}

struct Failure {
    why: String,
    retry_at: Duration,
    backoff: Backoff,
    /// The attempts in a row that have met a rate limit.
    throttled: u32,
}

impl Slot {
    pub fn new() -> Slot {
        Slot { queue: VecDeque::new(), is_sending: false, failure: None }
    }

    pub fn is_sending(&self) -> bool {
        self.is_sending
    }

    /// When the slot may send again. `None` while it waits for an answer.
    pub fn ready_at(&self) -> Option<Duration> {
        (!self.is_sending).then(|| self.failure.as_ref().map_or(Duration::ZERO, |failure| failure.retry_at))
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_ref().map(|failure| failure.why.as_str())
    }

    pub fn first(&self) -> Option<&Request> {
        self.queue.front()
    }

    pub fn push_back(&mut self, request: Request) {
        self.queue.push_back(request);
    }

    pub fn push_front(&mut self, request: Request) {
        self.queue.push_front(request);
    }

    /// Takes as much of the first request as fits in `max_size`, to send it.
    pub fn begin(&mut self, max_size: Option<usize>) -> Option<Request> {
        let mut request = self.queue.pop_front()?;
        if let Some(rest) = max_size.and_then(|max_size| request.split_off(request.items_within(max_size))) {
            self.queue.push_front(rest);
        }
        self.is_sending = true;
        Some(request)
    }

    /// The destination has answered for all items, so the next request need not wait.
    pub fn succeed(&mut self) {
        self.is_sending = false;
        self.failure = None;
    }

    /// Makes the next attempt wait: for `at_least`, and longer with each failure in a row.
    pub fn fail(&mut self, why: String, now: Duration, at_least: Duration, max_backoff: Duration) {
        let (mut backoff, throttled) =
            self.failure.take().map_or((Backoff::up_to(max_backoff), 0), |last| (last.backoff, last.throttled));
        let retry_at = now.saturating_add(backoff.step().max(at_least));
        self.is_sending = false;
        self.failure = Some(Failure { why, retry_at, backoff, throttled });
    }

    /// Counts the last failure as a rate limit, and returns how many there have been since the last success.
    pub fn count_throttled(&mut self) -> u32 {
        self.failure.as_mut().map_or(0, |failure| {
            failure.throttled += 1;
            failure.throttled
        })
    }

    /// Gives up the items from this number on.
    pub fn truncate(&mut self, end: u64) {
        self.queue = self.queue.iter().filter_map(|request| request.select(|_, entry| entry.number < end)).collect();
    }
}
