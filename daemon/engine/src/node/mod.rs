//! What the engine keeps for one node while it runs.

mod config;
mod operator;
mod sink;
mod source;
mod staging;

use std::sync::Arc;

pub(crate) use config::{Frame, NodeConfig, scoped_value, written_value};
use headgate_data::event::time::Micros;
use headgate_model::node::{NodeId, Runnable, UnboundNode};
use headgate_model::plan::Role;
pub(crate) use operator::OperatorState;
pub(crate) use sink::SinkState;
pub(crate) use source::SourceState;
pub use source::{Arrival, ArrivedChunk};
use staging::Staging;
pub(crate) use staging::stored_position;

use crate::binding::Bound;
use crate::buffer::NodeBuffer;
use crate::graph::GraphNode;
use crate::origin::Origin;
use crate::storage::StoredNode;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    /// The node takes no data until its control inputs and its lookup tables have caught up.
    Waiting,
    Running,
    /// The node is in the block of a loop that is between two iterations. Other nodes see it as ended.
    Idle,
    /// All the node's input has ended, and it has sent all that it is going to.
    Ended,
    /// A source has stopped before the end of its input, so nothing downstream may act as if the input were whole.
    Failed,
}

enum RoleState {
    Source(SourceState),
    Operator(OperatorState),
    Sink(SinkState),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Pressure {
    /// The node must not send, because something that it feeds cannot take more.
    pub is_backpressured: bool,
    /// The node, or something that it feeds, cannot take more.
    pub is_input_blocked: bool,
}

/// Why a node that could run is kept from beginning new work.
#[derive(Clone, Copy)]
pub(crate) enum Suspension {
    /// A control message for it waits for a plugin's worker.
    ControlMessage = 1,
    /// A reload has taken its state, and is building its successor.
    Reload = 2,
    /// A checkpoint needs it to be between two calls or two iterations.
    Checkpoint = 4,
    /// A shadow run needs it to be between two calls.
    Fork = 8,
}

pub(crate) struct Node {
    phase: Phase,
    role: RoleState,
    config: NodeConfig,
    buffer: NodeBuffer,
    pressure: Pressure,
    /// A set of [`Suspension`]s.
    suspensions: u8,
    /// The node has changed since its last snapshot.
    is_dirty: bool,
    /// The sources whose events can reach it in the present graph.
    sources: Arc<[NodeId]>,
    /// In a loop's block: the origin of the rows that the iteration runs for.
    iteration_origin: Option<Origin>,
    /// The weight of its unlinked `err` events that wait for the store.
    unkept_errors: usize,
}

impl Node {
    pub fn new(node: &GraphNode, stored: StoredNode, is_durable: bool) -> Node {
        let role = match node.role() {
            Role::Source => RoleState::Source(SourceState::new(!stored.positions.is_empty(), stored.has_caught_up)),
            Role::Operator => RoleState::Operator(OperatorState::new(stored.has_finished)),
            Role::Sink => RoleState::Sink(SinkState::new(Staging::new(&stored.positions))),
        };
        Node {
            phase: Phase::Waiting,
            role,
            config: NodeConfig::default(),
            buffer: NodeBuffer::new(node.id, is_durable, stored.range, stored.batches),
            pressure: Pressure::default(),
            suspensions: 0,
            is_dirty: false,
            sources: Arc::default(),
            iteration_origin: None,
            unkept_errors: 0,
        }
    }

    pub fn source(&self) -> Option<&SourceState> {
        if let RoleState::Source(source) = &self.role { Some(source) } else { None }
    }

    pub fn source_mut(&mut self) -> Option<&mut SourceState> {
        if let RoleState::Source(source) = &mut self.role { Some(source) } else { None }
    }

    pub fn operator(&self) -> Option<&OperatorState> {
        if let RoleState::Operator(operator) = &self.role { Some(operator) } else { None }
    }

    pub fn operator_mut(&mut self) -> Option<&mut OperatorState> {
        if let RoleState::Operator(operator) = &mut self.role { Some(operator) } else { None }
    }

    pub fn sink(&self) -> Option<&SinkState> {
        if let RoleState::Sink(sink) = &self.role { Some(sink) } else { None }
    }

    pub fn sink_mut(&mut self) -> Option<(&mut SinkState, &mut NodeBuffer)> {
        if let RoleState::Sink(sink) = &mut self.role { Some((sink, &mut self.buffer)) } else { None }
    }

    pub fn config(&self) -> &NodeConfig {
        &self.config
    }

    pub fn config_mut(&mut self) -> &mut NodeConfig {
        &mut self.config
    }

    pub fn buffer(&self) -> &NodeBuffer {
        &self.buffer
    }

    pub fn buffer_mut(&mut self) -> &mut NodeBuffer {
        &mut self.buffer
    }

    /// How many events a transactional sink has confirmed and not delivered.
    pub fn staged_events(&self) -> usize {
        self.sink().map_or(0, |sink| sink.staging.confirmed().undelivered_events)
    }

    /// Whether the node has events in its buffer, or has staged some.
    pub fn holds_events(&self) -> bool {
        !self.buffer.is_empty() || self.staged_events() > 0
    }

    /// Empties an operator's buffer, and gives up the work that it has begun on the first batch.
    pub fn drop_buffered(&mut self) {
        self.buffer.remove_until(self.buffer.numbers().end);
        self.is_dirty = true;
        if let RoleState::Operator(operator) = &mut self.role {
            operator.cancel_work();
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended | Phase::Idle)
    }

    /// The node's control inputs have caught up.
    pub fn release(&mut self) {
        debug_assert!(self.phase == Phase::Waiting);
        self.phase = Phase::Running;
    }

    /// A reload has given the node a lookup table that may not have caught up.
    pub fn wait(&mut self) {
        if self.phase == Phase::Running {
            self.phase = Phase::Waiting;
        }
    }

    pub fn end(&mut self) {
        self.phase = Phase::Ended;
    }

    pub fn fail(&mut self) {
        self.phase = Phase::Failed;
    }

    /// A reload has given the node more input, or has moved it out of a loop.
    pub fn reopen(&mut self) {
        if self.phase == Phase::Idle {
            self.config.set_frames(Vec::new());
            self.iteration_origin = None;
        }
        if self.phase != Phase::Waiting {
            self.phase = Phase::Running;
        }
    }

    /// An iteration of the node's loop begins.
    pub fn wake(&mut self, must_wait: bool, origin: Origin) {
        self.phase = if must_wait { Phase::Waiting } else { Phase::Running };
        self.iteration_origin = Some(origin);
        match &mut self.role {
            RoleState::Source(source) => source.restart(),
            RoleState::Operator(operator) => operator.reopen_ports(),
            RoleState::Sink(_) => {}
        }
    }

    /// The iteration of the node's loop is over.
    pub fn sleep(&mut self) {
        self.phase = Phase::Idle;
        self.iteration_origin = None;
        if let RoleState::Operator(operator) = &mut self.role {
            operator.drop_instance();
        }
    }

    pub fn iteration_origin(&self) -> Option<&Origin> {
        self.iteration_origin.as_ref()
    }

    pub fn sources(&self) -> &Arc<[NodeId]> {
        &self.sources
    }

    pub fn set_sources(&mut self, sources: Arc<[NodeId]>) {
        self.sources = sources;
    }

    /// Whether the node has its options, and is not waiting for a control input.
    pub fn is_ready(&self) -> bool {
        self.phase != Phase::Waiting && self.config.runnable().is_some()
    }

    /// Whether the node can take a batch now, without that batch overtaking anything.
    pub fn is_open(&self) -> bool {
        self.is_ready()
            && self.suspensions == 0
            && self.buffer.is_empty()
            && self.operator().is_none_or(|operator| operator.signal().is_none())
    }

    pub fn is_suspended_for(&self, cause: Suspension) -> bool {
        self.suspensions & cause as u8 != 0
    }

    pub fn set_suspended(&mut self, cause: Suspension, is_suspended: bool) {
        if is_suspended {
            self.suspensions |= cause as u8;
        } else {
            self.suspensions &= !(cause as u8);
        }
    }

    pub fn pressure(&self) -> Pressure {
        self.pressure
    }

    pub fn set_pressure(&mut self, pressure: Pressure) {
        self.pressure = pressure;
    }

    pub fn is_dirty(&self) -> bool {
        self.is_dirty
    }

    pub fn mark_dirty(&mut self) {
        self.is_dirty = true;
    }

    pub fn mark_clean(&mut self) {
        self.is_dirty = false;
    }

    pub fn unkept_errors(&self) -> usize {
        self.unkept_errors
    }

    pub fn add_unkept_errors(&mut self, weight: usize) {
        self.unkept_errors += weight;
    }

    pub fn remove_unkept_errors(&mut self, weight: usize) {
        self.unkept_errors -= weight;
    }

    /// When the operator next wants a timer signal, if it could take one.
    pub fn timer(&self) -> Option<Micros> {
        self.operator().filter(|_| self.is_open() && !self.has_ended())?.timer()
    }

    /// Refuses new options for a source that is in the middle of input which it cannot take up again.
    pub fn check_replaceable(&self, unbound: &UnboundNode) -> Result<(), String> {
        if unbound.shape.runs_once && self.config.is_connected() && !self.has_ended() {
            return Err("its options cannot change in the middle of its input, because it cannot resume reading".into());
        }
        Ok(())
    }

    /// Replaces the node's options. A stateful operator keeps its instance, unless `bound` brings a new one.
    pub fn rebind(&mut self, mut bound: Bound) {
        if let RoleState::Operator(operator) = &mut self.role {
            match (bound.instance.take(), bound.prepared.as_ref().map(|prepared| &prepared.body)) {
                (Some(mut instance), _) => {
                    instance.activate();
                    operator.set_instance(instance);
                }
                (None, Some(Runnable::Stateful(factory))) => operator.reconfigure(&**factory),
                (None, _) => {}
            }
        }
        self.config.replace(bound);
    }
}
