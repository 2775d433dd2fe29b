//! The one use of the clock that operators have: giving up on work that takes too long.

use std::cell::Cell;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub struct Deadline(Instant);

thread_local!(static OF_THREAD: Cell<Option<Deadline>> = const { Cell::new(None) });

impl Deadline {
    /// `None` if that time is too far off for the clock.
    pub fn after(duration: Duration) -> Option<Deadline> {
        Instant::now().checked_add(duration).map(Deadline)
    }

    /// Gives all work on this thread a deadline, besides any of its own, or takes that away.
    pub fn set_for_thread(deadline: Option<Deadline>) {
        OF_THREAD.set(deadline);
    }

    /// The earlier of the thread's deadline, and one after this long.
    pub fn of_work(timeout: Option<Duration>) -> Option<Deadline> {
        [timeout.and_then(Deadline::after), OF_THREAD.get()].into_iter().flatten().min()
    }

    pub fn has_passed(self) -> bool {
        Instant::now() >= self.0
    }
}
