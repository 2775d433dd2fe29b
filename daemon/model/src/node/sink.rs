//! Sinks. Each runs on a thread of its own, takes batches from an outlet, and confirms their events in order.
//!
//! A sink does not own what it takes: whatever it has not confirmed when it ends goes to its successor.

use std::time::Duration;

use super::Stats;
use headgate_data::event::Batch;

pub trait Sink: Send + Sync {
    /// Tries what could be refused, so that a start or reload fails before anything changes.
    fn reserve(&self) -> Result<(), String> {
        Ok(())
    }

    /// The file that it writes, if it writes one.
    fn file(&self) -> Option<&std::path::Path> {
        None
    }

    /// Writes until the outlet says stop. After an error it is run again, from the first unconfirmed event.
    fn run(&self, context: &dyn SinkContext) -> Result<(), String>;

    /// Makes all that it has confirmed outlast a power cut. Called from another thread, before a checkpoint is stored.
    fn sync(&self) -> Result<(), String> {
        Ok(())
    }

    /// Whether to wait for an error from `run` to pass. Someone is waiting for a finite run, and can fix a local fault.
    fn can_recover(&self, _run_is_finite: bool) -> bool {
        true
    }
}

pub enum Next {
    Batch(Batch),
    Idle,
    Stop,
}

/// Settles the oldest unconfirmed events.
#[derive(Default)]
pub struct Ack {
    pub events: usize,
    /// Those among them that were refused for good, by their place from 0, with the reason.
    pub refused: Vec<(usize, String)>,
}

pub trait SinkContext: Sync {
    fn next(&self, timeout: Duration) -> Next;

    fn confirm(&self, ack: Ack);

    /// Sleeps until the time is up. False means stop.
    fn sleep(&self, timeout: Duration) -> bool;

    /// Like `next`, but does not wait if no batch can come before something is confirmed.
    fn next_unless_draining(&self, timeout: Duration) -> Next;

    /// Whether a sink that has been told to stop may still wait for the answer to what it has sent.
    fn may_finish(&self) -> bool;

    fn stats(&self) -> &Stats;

    /// The next batch, however long it takes, or `None` for stop.
    fn wait(&self) -> Option<Batch> {
        loop {
            match self.next(Duration::from_secs(3_600)) {
                Next::Batch(batch) => return Some(batch),
                Next::Idle => {}
                Next::Stop => return None,
            }
        }
    }
}
