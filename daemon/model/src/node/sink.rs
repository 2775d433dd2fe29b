//! Sinks. Each runs on a thread of its own, takes batches from its context, and confirms their events in order.
//!
//! A sink does not own what it takes: whatever it has not confirmed when it ends goes to its successor.
//!
//! A *transactional* sink delivers each event exactly once. It stages events where no reader sees them, and confirms them
//! with a [`SinkPosition`]. Each checkpoint stores the position that covers just the events which a restart would not
//! send again. The sink delivers only what is [committed](SinkProgress::committed), and each of its runs begins by
//! discarding what was staged past the [confirmed](SinkProgress::confirmed) position.

use std::collections::BTreeSet;
use std::path::PathBuf;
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
    /// Nothing came in time, or a transactional sink's [`SinkProgress`] has changed.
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

/// How far a transactional sink has got. Its offsets are in a unit of its own, start at 0, and never go back.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SinkPosition {
    /// The offset after all that the sink has staged.
    pub staged: u64,
    /// All events that were staged before this offset have been delivered.
    pub delivered: u64,
    /// How many events are staged and not delivered. A finite run and the removal of the node wait for them.
    pub undelivered_events: usize,
    /// The sink asks for a checkpoint at once, even if other sinks have events to confirm.
    pub needs_commit: bool,
}

/// What the engine tells a transactional sink.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SinkProgress {
    /// The last position that any run of the node has confirmed. At a start, it is the stored one.
    pub confirmed: SinkPosition,
    /// No event that was staged before this offset will be sent again.
    pub committed: u64,
    /// Something waits for the staged events, such as the end of a run, so the sink should deliver them now.
    pub must_flush: bool,
}

pub trait SinkContext: Sync {
    fn next(&self, timeout: Duration) -> Next;

    /// Whether all input has been taken, and no batch can come before the sink has confirmed something.
    fn is_draining(&self) -> bool;

    /// Registers a call for whenever there may be input or a stop, for sinks that cannot block.
    fn on_change(&self, call: Box<dyn Fn() + Send + Sync>);

    fn confirm(&self, ack: Ack);

    /// A transactional sink's way to confirm. The events must all be of one batch, and there may be none. Staging is
    /// no sign that the destination works, so this leaves the node's error in its status.
    fn confirm_at(&self, ack: Ack, position: SinkPosition);

    /// Sends events to `err` that a transactional sink has confirmed earlier, each with its position and the reason.
    fn reject(&self, batch: Batch, refused: Vec<(usize, String)>);

    fn progress(&self) -> SinkProgress;

    /// A folder that all runs of the node share, and that is deleted with the node. It is made at the first call. With
    /// a `data_dir` it lasts as long as the store, and otherwise as long as the process.
    fn folder(&self) -> Result<PathBuf, String>;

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
