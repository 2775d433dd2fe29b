//! What a pipeline needs of the world outside: threads in the daemon, a seeded model in the simulation.

use std::time::Duration;

use headgate_data::event::time::Micros;
use headgate_model::node::{NodeId, Runnable, SinkInput, SinkProgress};

use crate::effect::Effect;
use crate::graph::{Graph, GraphNode};

#[derive(Clone, Copy)]
pub struct Now {
    /// The time of day, which operators see. It can jump.
    pub wall: Micros,
    /// The time since some moment in the past, for timeouts.
    pub uptime: Duration,
}

/// One run of a source's or a sink's connector. A node has one run at a time, and a later run has a higher number.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct RunId {
    pub node: NodeId,
    pub number: u64,
}

/// What a run is told on the way to its end. Each notice includes those before it.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Notice {
    /// Take no new input, but wait for the answers and acknowledgements that are outstanding.
    Stop,
    /// Wait for nothing any more.
    Abort,
    /// The run no longer speaks for its node, so it must not change the node's positions.
    Detach,
}

pub trait Environment {
    /// Says what a node will run once its present run has ended, which may take seconds.
    fn will_start(&mut self, _node: NodeId, _runnable: &Runnable) {}

    /// Starts a run. When it has ended, call [`crate::Pipeline::exited`].
    fn start(&mut self, run: RunId, node: &GraphNode, runnable: &Runnable);

    fn notify(&mut self, run: RunId, notice: Notice);

    /// Gives a sink's run more input. `is_draining` says that it gets no more batches until it confirms some.
    fn supply(&mut self, run: RunId, input: Vec<SinkInput>, is_draining: bool);

    /// Tells a transactional sink's run how far it has got. The first call follows [`Environment::start`] at once.
    fn report_progress(&mut self, run: RunId, progress: SinkProgress);

    /// Carries out an effect. The pipeline handles [`Effect::Connect`] itself.
    fn apply(&mut self, graph: &Graph, effect: Effect);
}
