//! Operators. They do no I/O, read no clock and never wait: batches and the time are handed to them. An operator that
//! works in another process says so through [`Operator::poll_ready`] and [`Operator::poll_save`].

use std::any::Any;
use std::task::Waker;

use super::State;
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Event, Output};
use headgate_state::Shard;

/// [`OperatorFactory::build`] looks at no more keys than this, since the pipeline waits for it.
pub const KEYS_CHECKED_AT_ONCE: usize = 2_000;

/// An operator without state. It runs on any number of workers at once.
pub trait Transform: Send + Sync {
    fn apply(&self, port: usize, batch: &Batch, now: Micros, output: &mut Output);
}

/// An operator with state. It runs in the serial stage.
pub trait Operator: Any + Send {
    fn process(&mut self, port: usize, batch: &Batch, now: Micros, output: &mut Output);

    /// The instance has become its node's own. Until then it must change nothing, since a reload may yet be refused.
    fn activate(&mut self) {}

    fn signal(&mut self, _signal: Signal, _now: Micros, _output: &mut Output) -> Progress {
        Progress::Done
    }

    /// Called before each `process` and `signal`. After a delay the operator is asked again about the same work, which
    /// meanwhile counts as not begun. A busy operator wakes `waker` when it is ready.
    fn poll_ready(&mut self, _work: Work, _now: Micros, _waker: &Waker) -> Option<Delay> {
        None
    }

    /// How many of a batch's first rows the operator is ready for, once [`Operator::poll_ready`] has stopped delaying it.
    /// Only those are given to `process`, and the others are offered again.
    fn ready_rows(&self, batch: &Batch) -> usize {
        batch.len()
    }

    /// The work that [`Operator::poll_ready`] has delayed is not going to be offered again.
    fn cancel_work(&mut self) {}

    /// Called before each `save`, until it returns [`SaveStatus::Ready`]. `interrupt` gives up work that is under way.
    fn poll_save(&mut self, _interrupt: bool, _waker: &Waker) -> SaveStatus {
        SaveStatus::Ready
    }

    /// When the operator next wants [`Signal::Timer`].
    fn timer(&self) -> Option<Micros> {
        None
    }

    /// The last [`Signal::Watermark`] that this port has had. `None` if the operator wants none there.
    fn input_watermark(&self, _port: usize) -> Option<Micros> {
        None
    }

    /// The event time up to which the operator has sent all its rows, if it goes by event time.
    fn output_watermark(&self) -> Option<Micros> {
        None
    }

    /// Of two input ports, the one that is behind in event time. The operator stores what the other is ahead by.
    fn lagging_port(&self) -> Option<usize> {
        None
    }

    /// The operator's sources have been kept from sending until now, so that time must not count as idle.
    fn suspend_idle_timeouts(&mut self, _now: Micros) {}

    /// Applies new options of the same node type. They were checked when they were prepared, so this cannot fail.
    fn reconfigure(&mut self, factory: &dyn OperatorFactory);

    /// Returns the operator's whole state, or only what changed since the last call.
    fn save(&mut self, whole: bool) -> Result<State, String>;

    /// The state that the operator last managed to save, from which a new version can go on if this one cannot save.
    fn last_saved(&self) -> Option<State> {
        None
    }

    /// The tables that hold the operator's state, if it has no log. The engine bounds their memory and stores them.
    fn shard(&self) -> Option<&Shard> {
        None
    }

    /// The tables that this work would write to.
    fn shard_for(&self, _work: Work) -> Option<&Shard> {
        self.shard()
    }

    /// What whoever has edited the operator should know about the state that it was built from.
    fn notice(&self) -> Option<String> {
        None
    }

    fn as_loop_driver(&mut self) -> Option<&mut dyn LoopDriver> {
        None
    }
}

/// The start node of a loop. The engine buffers the node's input, and tells it when an iteration begins and ends.
pub trait LoopDriver {
    /// Whether the driver has its input rows. They are not saved with its state, so a restored driver needs them again.
    fn has_rows(&self) -> bool;

    fn take_rows(&mut self, batches: &[Batch]);

    /// Begins an iteration, and writes the body's data with the metadata of `cause`.
    fn open(&mut self, cause: Option<Event>, now: Micros, output: &mut Output) -> Result<(), String>;

    /// The value of one of the loop's variables in this iteration.
    fn value(&self, name: &str) -> Result<serde_json::Value, String>;

    /// Ends an iteration, and tells whether there is another.
    fn close(&mut self, end: &dyn Operator, now: Micros) -> Result<bool, String>;

    /// The loop has finished, so its input rows can be freed.
    fn forget(&mut self);
}

/// The prepared options of an [`Operator`].
pub trait OperatorFactory: Any + Send + Sync {
    /// Makes an instance, or refuses the state. For an isolated plugin this waits for its worker.
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String>;

    /// Refuses a large shard if any of its keys does not fit. It runs off the engine's thread, while the shard's present
    /// operator goes on.
    fn check(&self, _shard: &Shard) -> Result<(), String> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Timer,
    /// Every operator that feeds this port has sent all its rows up to this event time.
    Watermark {
        port: usize,
        time: Micros,
    },
    /// Nothing more will come on this input port. `last` says that no other port is still open.
    End {
        port: usize,
        last: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Done,
    /// Send the same signal again once this output has moved on.
    More,
}

#[derive(Clone, Copy)]
pub enum Work<'a> {
    Batch(usize, &'a Batch),
    Signal(Signal),
}

#[derive(Clone, PartialEq)]
pub enum Delay {
    Busy,
    /// The operator cannot go on for this reason, and retries from time to time.
    Paused(String),
    /// The same, for an operator that wants to be asked again at this time.
    PausedUntil(String, Micros),
}

pub enum SaveStatus {
    Ready,
    /// The operator is in the middle of work that saving would throw away.
    Working,
    /// The operator is fetching its state, and wakes the waker when it has it.
    Saving,
    Failed(String),
}
