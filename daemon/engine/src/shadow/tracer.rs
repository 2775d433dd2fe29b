//! Reports what the engine does to the nodes that a shadow run follows. Without a run there is no tracer.

use std::collections::BTreeMap;
use std::sync::Arc;

use headgate_data::event::time::{MILLISECOND, Micros};
use headgate_data::event::{Batch, OUT};
use headgate_model::node::{NodeId, Signal, Tape};

use super::plan::ShadowPlan;
use crate::binding::Values;
use crate::graph::GraphNode;
use crate::ports::Outputs;

/// An idle engine tells the time this often, for the timers that only the candidate has.
const TICK_INTERVAL: Micros = 50 * MILLISECOND;

/// One thing that has happened in the live graph. Ports are given by their indices there.
pub struct Record(pub(super) Fact);

pub(super) enum Fact {
    /// A source has given this many events.
    Read(usize),
    Left {
        node: NodeId,
        port: usize,
        batch: Batch,
        now: Micros,
    },
    /// A batch has been put in an operator's buffer, and a later call will take it.
    Buffered(NodeId),
    Called(Call),
    /// A member's variables have these values from now on.
    Values(NodeId, Values),
    /// A loop has begun an iteration, in which this member starts afresh.
    Restarted(NodeId),
    IdleSuspended(NodeId, Micros),
    /// Every batch so far has gone as far as it can for now.
    Tick(Micros),
}

pub(crate) enum Cause {
    Batch { port: usize, batch: Batch, was_buffered: bool },
    Signal(Signal),
}

/// One call of a live operator.
pub(crate) struct Call {
    pub node: NodeId,
    pub cause: Cause,
    pub now: Micros,
    pub tape: Tape,
    pub outputs: Outputs,
    /// The operator's timer after the call.
    pub timer: Option<Micros>,
    /// The operator has given only a part of its answer to the signal.
    pub has_more: bool,
}

impl Record {
    pub(crate) fn of_call(call: Call) -> Record {
        Record(Fact::Called(call))
    }

    /// The memory that the record keeps alive. A batch that passes several nodes is counted for each.
    pub fn weight(&self) -> usize {
        size_of::<Record>()
            + match &self.0 {
                Fact::Left { batch, .. } => batch.weight(),
                Fact::Called(Call { cause, outputs, .. }) => {
                    let input = if let Cause::Batch { batch, .. } = cause { batch.weight() } else { 0 };
                    input + outputs.iter().map(|(_, batch)| batch.weight()).sum::<usize>()
                }
                _ => 0,
            }
    }
}

impl ShadowPlan {
    pub(crate) fn traces(&self, node: &GraphNode) -> bool {
        self.traced.contains(&node.id)
    }

    /// Whether all of a live node's ports must yield their events, even those that have no link.
    pub(crate) fn observes(&self, node: &GraphNode) -> bool {
        self.traces(node) || self.tapped.iter().any(|(id, _)| *id == node.id)
    }

    /// Adds what there is to say of a batch that leaves a live port.
    pub(crate) fn note_output(&self, node: &GraphNode, port: usize, batch: &Batch, now: Micros, out: &mut Vec<Record>) {
        if port == OUT && self.sources.contains(&node.id) {
            out.push(Record(Fact::Read(batch.len())));
        }
        if self.tapped.iter().any(|(id, name)| *id == node.id && *name == node.outputs[port].name) {
            out.push(Record(Fact::Left { node: node.id, port, batch: batch.clone(), now }));
        }
    }
}

pub(crate) struct Tracer {
    pub plan: Arc<ShadowPlan>,
    pub records: Vec<Record>,
    /// For each member, the values that writes give it, and those that it was last told of.
    pub(super) values: BTreeMap<NodeId, (Values, Values)>,
    last_tick: Micros,
}

impl Tracer {
    pub(super) fn new(plan: Arc<ShadowPlan>, now: Micros) -> Tracer {
        for node in &plan.live.nodes {
            node.set_observed(plan.observes(node));
        }
        Tracer { plan, records: Vec::new(), values: BTreeMap::new(), last_tick: now }
    }

    pub fn buffered(&mut self, node: &GraphNode) {
        if self.plan.traces(node) {
            self.records.push(Record(Fact::Buffered(node.id)));
        }
    }

    pub fn idle_suspended(&mut self, node: &GraphNode, now: Micros) {
        if self.plan.traces(node) {
            self.records.push(Record(Fact::IdleSuspended(node.id, now)));
        }
    }

    pub fn next_tick(&self) -> Micros {
        self.last_tick + TICK_INTERVAL
    }

    /// The records since the last call, ended by a tick. There are none if nothing has happened and no tick is due.
    pub fn take(&mut self, now: Micros) -> Vec<Record> {
        if !self.records.is_empty() || self.next_tick() <= now {
            self.last_tick = now;
            self.records.push(Record(Fact::Tick(now)));
        }
        std::mem::take(&mut self.records)
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        for node in &self.plan.live.nodes {
            node.set_observed(false);
        }
    }
}
