//! Bounds the memory that the unfinished messages of one source's connections take together.
//!
//! While the budget is exceeded, the connections that are inside a large message take turns: only one reads on, until
//! its message ends. So senders that keep sending are slowed down but lose nothing, and small messages flow as before.
//! A large message whose sender stalls at such a time is given up.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore, SemaphorePermit};

pub(super) const MAX_UNFINISHED_SIZE: usize = 128 << 20;
/// The most that a connection reads at once.
pub(super) const READ_SIZE: usize = 64 << 10;
/// A connection that holds no more than this never waits. All connections together cannot exceed the budget that way.
const SMALL_MESSAGE_SIZE: usize = 16 << 10;
/// The silence after which a sender counts as stalled.
const MAX_SILENCE: Duration = Duration::from_secs(1);
/// How long one turn may wait for its sender in all, so that a trickle of bytes cannot hold up the other connections.
const MAX_TURN: Duration = Duration::from_secs(30);

/// Its users are the tasks of one thread.
pub(super) struct Budget {
    used: AtomicUsize,
    freed: Notify,
    turn: Semaphore,
}

impl Budget {
    pub fn new() -> Budget {
        Budget { used: AtomicUsize::new(0), freed: Notify::new(), turn: Semaphore::new(1) }
    }

    pub fn share(&self) -> Share<'_> {
        Share { budget: self, held: 0, turn: None }
    }

    fn is_exceeded(&self) -> bool {
        self.used.load(Relaxed) > MAX_UNFINISHED_SIZE
    }
}

/// One connection's part of the budget. Call `wait_for_turn` before each read, and `update` after it.
pub(super) struct Share<'a> {
    budget: &'a Budget,
    held: usize,
    turn: Option<Turn<'a>>,
}

struct Turn<'a> {
    _permit: SemaphorePermit<'a>,
    waited: Duration,
}

impl Share<'_> {
    pub fn is_large(bytes: usize) -> bool {
        bytes > SMALL_MESSAGE_SIZE
    }

    pub async fn wait_for_turn(&mut self) {
        while Share::is_large(self.held) && self.budget.is_exceeded() && self.turn.is_none() {
            tokio::select! {
                Ok(permit) = self.budget.turn.acquire() => self.turn = Some(Turn { _permit: permit, waited: Duration::ZERO }),
                () = self.budget.freed.notified() => {}
            }
        }
    }

    /// Runs beside a read, and ends if the unfinished message should be given up.
    pub async fn stalled(&self) {
        if !Share::is_large(self.held) {
            return std::future::pending().await;
        }
        if self.turn.as_ref().is_none_or(|turn| turn.waited < MAX_TURN) {
            tokio::time::sleep(MAX_SILENCE).await;
        }
        while !self.budget.is_exceeded() {
            tokio::time::sleep(MAX_SILENCE).await;
        }
    }

    /// Records how many bytes the connection holds now, and how long it has waited for its sender.
    pub fn update(&mut self, held: usize, waited: Duration) {
        let was_exceeded = self.budget.is_exceeded();
        let has_finished = held < self.held && held <= READ_SIZE;
        self.budget.used.fetch_add(held, Relaxed);
        self.budget.used.fetch_sub(self.held, Relaxed);
        self.held = held;
        if has_finished || !self.budget.is_exceeded() {
            self.turn = None;
        } else if let Some(turn) = &mut self.turn {
            turn.waited += waited;
        }
        if was_exceeded && !self.budget.is_exceeded() {
            self.budget.freed.notify_waiters();
        }
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.update(0, Duration::ZERO);
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use super::*;

    fn may_read(share: &mut Share) -> bool {
        std::pin::pin!(share.wait_for_turn()).poll(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    #[test]
    fn senders_that_keep_sending_all_finish_within_the_budget_and_one_message() {
        let (budget, size) = (Budget::new(), 16 << 20);
        let mut shares: Vec<_> = (0..50).map(|_| budget.share()).collect();
        let mut small = budget.share();
        small.update(SMALL_MESSAGE_SIZE, Duration::ZERO);
        let mut peak = 0;
        while !shares.is_empty() {
            let mut reads = 0;
            shares.retain_mut(|share| {
                if may_read(share) {
                    reads += 1;
                    share.update(share.held + READ_SIZE, Duration::ZERO);
                    peak = peak.max(budget.used.load(Relaxed));
                }
                share.held < size
            });
            assert!(reads > 0 && may_read(&mut small));
        }
        assert!((MAX_UNFINISHED_SIZE..=MAX_UNFINISHED_SIZE + size).contains(&peak), "{peak}");
        assert_eq!(budget.used.load(Relaxed), SMALL_MESSAGE_SIZE);
    }
}
