//! Sinks. Each runs on a thread of its own, takes batches from its context, and confirms their events in order.
//!
//! A sink does not own what it takes: whatever it has not confirmed when it ends goes to its successor.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use headgate_data::event::Batch;

use super::connector::ConnectorError;
use super::stats::Stats;

pub trait Sink: Send + Sync {
    /// Tries what could be refused, so that a start or reload fails before anything changes.
    fn reserve(&self) -> Result<(), String> {
        Ok(())
    }

    /// Loads the files that the options name, such as certificates, for `headgate check`. It uses no network.
    fn check_files(&self) -> Result<(), String> {
        Ok(())
    }

    /// The file that the sink writes, if it writes one.
    fn file(&self) -> Option<&std::path::Path> {
        None
    }

    /// Whether the sink applies a changelog, and so needs each row's kind. Other sinks get it as the field `@op`.
    fn takes_row_kinds(&self) -> bool {
        false
    }

    /// The weight of unconfirmed events that the sink needs to work at full speed. It is the default size of the sink's
    /// buffer, if it is more than the usual default.
    fn window(&self) -> usize {
        0
    }

    /// Writes until the context says stop. After an error the sink may be run again, from the first unconfirmed event.
    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError>;

    /// Makes all that the sink has confirmed outlast a power cut. The store's thread calls it before each checkpoint.
    fn sync(&self) -> Result<(), String> {
        Ok(())
    }
}

/// The stretch of a pipeline's input between two checkpoints. Epochs count from 1 in each run of the daemon.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Epoch(u64);

impl Epoch {
    pub fn next(self) -> Epoch {
        Epoch(self.0 + 1)
    }
}

/// Follows the last batch of an epoch.
#[derive(Clone, Copy, Debug)]
pub struct Barrier {
    pub epoch: Epoch,
    /// A client is waiting for the epoch's checkpoint, so the sink should send what it has gathered at once.
    pub is_awaited: bool,
}

/// What the engine gives a sink.
pub enum SinkInput {
    Batch(Batch),
    Barrier(Barrier),
    /// A stored checkpoint covers everything before the barrier of this epoch, so no restart will make it again.
    Committed(Epoch),
}

pub enum Next {
    Input(SinkInput),
    /// Nothing came in time.
    Idle,
    Stop,
}

/// Confirms the oldest unconfirmed events.
#[derive(Default)]
pub struct Ack {
    pub events: usize,
    /// Those among them that were refused for good, each with its position from 0 and the reason.
    pub refused: Vec<(usize, String)>,
}

pub trait SinkContext: Sync {
    fn next(&self, timeout: Duration) -> Next;

    /// Whether all input has been taken, and no batch can come before the sink has confirmed something.
    fn is_draining(&self) -> bool;

    /// Registers a call for whenever there may be input or a stop, for sinks that cannot block.
    fn on_change(&self, call: Box<dyn Fn() + Send + Sync>);

    fn confirm(&self, ack: Ack);

    /// Sleeps until the time is up. False means stop.
    fn sleep(&self, timeout: Duration) -> bool;

    /// Whether a sink that has been told to stop may still wait for the answer to what it has sent.
    fn may_finish(&self) -> bool;

    fn stats(&self) -> &Stats;

    /// The Kafka topics that any pipeline of this daemon now reads for control.
    fn control_topics(&self) -> Arc<BTreeSet<String>>;

    /// The next batch, however long it takes, or `None` for stop. It is for a sink that has no use for barriers.
    fn wait(&self) -> Option<Batch> {
        loop {
            match self.next(Duration::from_secs(3_600)) {
                Next::Input(SinkInput::Batch(batch)) => return Some(batch),
                Next::Input(SinkInput::Barrier(_) | SinkInput::Committed(_)) | Next::Idle => {}
                Next::Stop => return None,
            }
        }
    }
}
