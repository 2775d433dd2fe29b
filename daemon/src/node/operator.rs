//! Operators. They do no I/O and read no clock: batches and the time are handed to them.

use std::any::Any;

use super::State;
use crate::event::time::Micros;
use crate::event::{Batch, Output};

/// An operator without state. It runs on any number of workers at once.
pub(crate) trait Transform: Send + Sync {
    fn apply(&self, port: usize, batch: &Batch, now: Micros, output: &mut Output);
}

/// An operator with state. It runs in the serial stage.
pub(crate) trait Operator: Send {
    fn process(&mut self, port: usize, batch: &Batch, now: Micros, output: &mut Output);

    fn signal(&mut self, signal: Signal, now: Micros, output: &mut Output) -> Progress;

    /// When it next wants [`Signal::Timer`].
    fn timer(&self) -> Option<Micros>;

    /// Takes on new options of its own kind. They were checked when they were prepared, so this cannot fail.
    fn adopt(&mut self, blueprint: &dyn Blueprint);

    /// Its state: all of it, or only what changed since the last call.
    fn save(&mut self, whole: bool) -> Result<State, String>;
}

/// The prepared options of an [`Operator`].
pub(crate) trait Blueprint: Any + Send + Sync {
    /// Makes an instance, or refuses the state.
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Signal {
    Timer,
    /// Nothing more will come on this input port. `last` says that no other port is still open.
    End {
        port: usize,
        last: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Progress {
    Done,
    /// Send the same signal again once this output has moved on.
    More,
}
