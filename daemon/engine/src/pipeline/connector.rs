//! The lifetime of one node's connector.
//!
//! ```text
//!              ┌────────── the run exits with an error that may pass ─────────┐
//!              ▼                                                              │
//!         BackingOff ──── the wait is over ────┐                              │
//!                                              ▼                              │
//! Stopped ──── a successor is waiting ────► Running ──────────────────────────┘
//!    ▲                                       │    │ a source has sent its end
//!    │                          is replaced  ▼    ▼
//!    └───────────── the run exits ───── Stopping ◄─ Committing
//! ```

use std::time::Duration;

use headgate_model::node::{Backoff, ConnectorError, Runnable};

use super::environment::{Environment, Notice, RunId};
use crate::graph::GraphNode;

const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// After a run of this length, an error counts as the first one again.
const HEALTHY_AFTER: Duration = Duration::from_secs(15);
/// How long a run that is being replaced may wait for its last commit or answer.
const ABORT_AFTER: Duration = Duration::from_secs(2);
/// A run that is stuck in a system call is detached after this long.
const DETACH_AFTER: Duration = Duration::from_secs(5);

struct Run {
    id: RunId,
    runnable: Runnable,
    started: Duration,
}

enum State {
    Stopped,
    Running(Run),
    /// A source has sent its end, and is telling its origin what has been acknowledged.
    Committing(Run),
    /// The run has been told to stop.
    Stopping {
        run: RunId,
        since: Duration,
    },
    BackingOff {
        until: Duration,
        runnable: Runnable,
    },
}

/// What the rest of the pipeline means for the exit of a run.
#[derive(Clone, Copy)]
pub(super) struct ExitContext {
    /// Someone is waiting for the pipeline to finish, and can mend a local fault.
    pub is_finite: bool,
    pub is_durable: bool,
    /// The node is a source that the shutdown has stopped.
    pub is_stopped_source: bool,
}

/// What follows from the exit of a run.
#[derive(Debug, PartialEq)]
pub(super) enum Exit {
    /// Nothing, apart from logging the error if there is one.
    Expected(Option<String>),
    /// The source has given all that it is going to.
    EndOfInput(Option<String>),
    /// The run will be started again.
    Retrying(String),
    /// The pipeline must fail.
    Fatal(String),
}

pub(super) struct Connector {
    state: State,
    /// What to run once the present run has exited.
    successor: Option<Runnable>,
    /// What to run again if the reload that was to remove the node is refused.
    suspended: Option<Runnable>,
    /// The runs below this number read from positions that a rewind has replaced.
    generation: u64,
    backoff: Backoff,
}

impl Connector {
    pub fn new() -> Connector {
        let backoff = Backoff::up_to(MAX_BACKOFF);
        Connector { state: State::Stopped, successor: None, suspended: None, generation: 0, backoff }
    }

    /// The run that has not exited yet.
    pub fn run(&self) -> Option<RunId> {
        match &self.state {
            State::Running(run) | State::Committing(run) => Some(run.id),
            State::Stopping { run, .. } => Some(*run),
            State::Stopped | State::BackingOff { .. } => None,
        }
    }

    /// The run, unless it has been told to stop or has sent its end.
    pub fn running(&self) -> Option<RunId> {
        if let State::Running(run) = &self.state { Some(run.id) } else { None }
    }

    /// Whether there is no run, and none to come.
    pub fn is_stopped(&self) -> bool {
        matches!(self.state, State::Stopped) && self.successor.is_none()
    }

    /// Stops the present run, and then runs `successor`.
    pub fn replace(&mut self, successor: Option<Runnable>, uptime: Duration, environment: &mut impl Environment) {
        self.successor = successor;
        self.state = match std::mem::replace(&mut self.state, State::Stopped) {
            State::Running(run) | State::Committing(run) => {
                environment.notify(run.id, Notice::Stop);
                State::Stopping { run: run.id, since: uptime }
            }
            State::BackingOff { .. } => State::Stopped,
            unchanged @ (State::Stopped | State::Stopping { .. }) => unchanged,
        };
    }

    /// Stops the connector, but remembers what it would run for [`Connector::resume`].
    pub fn suspend(&mut self, uptime: Duration, environment: &mut impl Environment) {
        let present = match &self.state {
            State::Running(Run { runnable, .. }) | State::BackingOff { runnable, .. } => Some(runnable.clone()),
            State::Stopped | State::Committing(_) | State::Stopping { .. } => None,
        };
        self.suspended = self.successor.take().or(present).or(self.suspended.take());
        self.replace(None, uptime, environment);
    }

    pub fn resume(&mut self) {
        self.successor = self.successor.take().or(self.suspended.take());
    }

    /// Tells a source to end for good. Its run has until the shutdown's deadline to commit.
    pub fn shut_down_source(&mut self, environment: &mut impl Environment) {
        self.successor = None;
        self.suspended = None;
        match self.run() {
            Some(run) => environment.notify(run, Notice::Stop),
            None => self.state = State::Stopped,
        }
    }

    /// The source's positions are replaced, so only runs from `next_number` on may move them.
    pub fn rewind(&mut self, next_number: u64, uptime: Duration, environment: &mut impl Environment) {
        self.generation = next_number;
        self.replace(None, uptime, environment);
        if let Some(run) = self.run() {
            environment.notify(run, Notice::Detach);
        }
    }

    /// Whether a run began after the last rewind.
    pub fn is_current_generation(&self, run: RunId) -> bool {
        run.number >= self.generation
    }

    /// A source's run says that its input has ended. Returns whether that holds for the node: a run that is being
    /// replaced does not speak for its successor.
    pub fn input_ended(&mut self, id: RunId) -> bool {
        let is_running = self.running() == Some(id);
        self.state = match std::mem::replace(&mut self.state, State::Stopped) {
            State::Running(run) if is_running => State::Committing(run),
            unchanged => unchanged,
        };
        is_running
    }

    /// `None` if the run has been detached already.
    pub fn exited(
        &mut self,
        id: RunId,
        result: Result<(), ConnectorError>,
        exit_context: ExitContext,
        uptime: Duration,
    ) -> Option<Exit> {
        self.run().filter(|&run| run == id)?;
        let ExitContext { is_finite, is_durable, is_stopped_source } = exit_context;
        let message = |result: Result<(), ConnectorError>| result.err().map(ConnectorError::into_message);
        Some(match (std::mem::replace(&mut self.state, State::Stopped), result) {
            (State::Running(_) | State::Stopping { .. }, result) if is_stopped_source => {
                Exit::EndOfInput(message(result))
            }
            // Without a store, an offset that was not committed is a repeat at the next start.
            (State::Committing(_), Err(error)) if !is_durable => Exit::Fatal(error.into_message()),
            (State::Running(Run { runnable: Runnable::Source(_), .. }), Ok(())) => Exit::EndOfInput(None),
            (State::Running(run), Err(error)) => {
                let is_source = matches!(run.runnable, Runnable::Source(_));
                match error {
                    ConnectorError::Fatal(why) => Exit::Fatal(why),
                    ConnectorError::Local(why) if is_finite => Exit::Fatal(why),
                    ConnectorError::Temporary(why) if is_finite && is_source => Exit::Fatal(why),
                    ConnectorError::Local(why) | ConnectorError::Temporary(why) => {
                        self.back_off(run, uptime);
                        Exit::Retrying(why)
                    }
                }
            }
            (_, result) => Exit::Expected(message(result)),
        })
    }

    fn back_off(&mut self, run: Run, uptime: Duration) {
        if uptime > run.started + HEALTHY_AFTER {
            self.backoff = Backoff::up_to(MAX_BACKOFF);
        }
        self.state = State::BackingOff { until: uptime + self.backoff.step(), runnable: run.runnable };
    }

    /// Starts a run if one is due. Returns whether it has used `number` for it.
    pub fn start_if_due(
        &mut self,
        node: &GraphNode,
        number: u64,
        uptime: Duration,
        environment: &mut impl Environment,
    ) -> bool {
        let runnable = match &self.state {
            State::Stopped => self.successor.take(),
            State::BackingOff { until, runnable } if *until <= uptime => Some(runnable.clone()),
            _ => None,
        };
        let Some(runnable) = runnable else { return false };
        let id = RunId { node: node.id, number };
        environment.start(id, node, &runnable);
        self.state = State::Running(Run { id, runnable, started: uptime });
        true
    }

    /// When a run that has been told to stop is told to abort, and when it is given up. `abort_at` replaces the usual
    /// times.
    fn stop_deadlines(&self, abort_at: Option<Duration>) -> Option<(RunId, Duration, Option<Duration>)> {
        let State::Stopping { run, since, .. } = self.state else { return None };
        Some(abort_at.map_or((run, since + ABORT_AFTER, Some(since + DETACH_AFTER)), |abort_at| (run, abort_at, None)))
    }

    /// Hurries a run that is slow to stop. Returns it if it is to be given up as stuck.
    pub fn poll_stop(
        &self,
        abort_at: Option<Duration>,
        uptime: Duration,
        environment: &mut impl Environment,
    ) -> Option<RunId> {
        let (run, abort_at, detach_at) = self.stop_deadlines(abort_at)?;
        if uptime >= abort_at {
            environment.notify(run, Notice::Abort);
        }
        detach_at.is_some_and(|detach_at| uptime >= detach_at).then_some(run)
    }

    pub fn next_timer(&self, abort_at: Option<Duration>, uptime: Duration) -> Option<Duration> {
        if let State::BackingOff { until, .. } = self.state {
            return Some(until);
        }
        let (_, abort_at, detach_at) = self.stop_deadlines(abort_at)?;
        Some(abort_at).filter(|&abort_at| abort_at > uptime).or(detach_at)
    }
}
