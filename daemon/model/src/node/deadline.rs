//! The one use of the clock that operators have: giving up on work that takes too long.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Deadline(Instant);

impl Deadline {
    /// `None` if that time is too far off for the clock.
    pub fn after(duration: Duration) -> Option<Deadline> {
        Instant::now().checked_add(duration).map(Deadline)
    }

    pub fn has_passed(self) -> bool {
        Instant::now() >= self.0
    }
}
