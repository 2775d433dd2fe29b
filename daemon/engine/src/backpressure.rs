//! Works out which nodes must not send, because something downstream cannot take more.

use std::collections::BTreeSet;

use headgate_data::event::ERR;
use headgate_data::event::time::Micros;
use headgate_model::node::{NodeId, WhenFull};
use headgate_model::plan::Role;

use crate::dataflow::{Dataflow, ReadyCursor};
use crate::node::{Node, OperatorState, Phase, Pressure, SourceState, Suspension};
use crate::{sinks, watermarks};

/// The most that one node may have waiting in memory for the store to write it.
const MAX_STORE_BACKLOG: usize = 16 << 20;

/// Whether the node's buffer has used up its share of the spool, or the spool takes nothing.
pub(crate) fn is_spill_full(node: &Node) -> bool {
    let limits = node.config().limits();
    limits.when_full != WhenFull::Drop && node.buffer().is_spill_full(limits.disk)
}

/// Whether the node must get no more events even from a sender that ordinary backpressure does not stop.
pub(crate) fn must_not_grow(node: &Node) -> bool {
    is_spill_full(node) || node.buffer().spilling_weight() + node.unkept_errors() >= MAX_STORE_BACKLOG
}

/// Whether a node wants its feeders to pause, whatever the state of the nodes behind it.
fn blocks_input(flow: &Dataflow, index: usize) -> bool {
    let (place, node) = flow.get(index);
    match place.role() {
        Role::Source => false,
        _ if node.phase() == Phase::Idle => false,
        _ if !node.is_ready() => !flow.is_stopping(index),
        // A loop over its whole input needs all of it before it can begin.
        _ if place.block.as_ref().is_some_and(|block| !block.per_event) => false,
        // While a worker has one batch, the next is decoded, so that the worker does not wait for it.
        Role::Operator if node.operator().is_some_and(OperatorState::is_busy) => node.buffer().batches() > 1,
        Role::Operator => !node.is_open(),
        Role::Sink => sinks::is_full(node),
    }
}

/// Whether the node may be the cause of another's backpressure.
pub(crate) fn may_hold_back(flow: &Dataflow, index: usize) -> bool {
    let node = flow.node(index);
    blocks_input(flow, index) || must_not_grow(node) || node.is_suspended_for(Suspension::ControlMessage)
}

/// Sets each node's [`Pressure`]. A node that feeds a control port goes on under backpressure, so that control messages
/// get through. Its data is then buffered further down, until that reaches `max_spill`.
pub(crate) fn update(flow: &mut Dataflow) {
    let is_free = |index| !may_hold_back(flow, index) && flow.node(index).pressure() == Pressure::default();
    if flow.ready_indices().all(is_free) {
        return;
    }
    let graph = flow.graph().clone();
    // Whether each node, or one behind it, blocks its input or must not grow.
    let (mut blocked, mut full) = (vec![false; graph.nodes.len()], vec![false; graph.nodes.len()]);
    for &index in graph.order.iter().rev() {
        let place = &graph.nodes[index];
        blocked[index] = blocks_input(flow, index) || place.consumers().any(|next| blocked[next]);
        full[index] = must_not_grow(flow.node(index)) || place.consumers().any(|next| full[next]);
    }
    for (index, place) in graph.nodes.iter().enumerate() {
        // A reader that waits for a table must not hold back the rows that it is waiting for.
        let goes_on = place.feeds_control || flow.is_any_waiting(&place.table_readers);
        let stops_sender = |next: usize| full[next] || (blocked[next] && !goes_on);
        // Neither refused control messages nor those that wait for a worker may pile up without end.
        let stops_control = |controlled: usize| {
            let node = flow.node(controlled);
            node.is_suspended_for(Suspension::ControlMessage)
                || node.unkept_errors() >= MAX_STORE_BACKLOG
                || graph.nodes[controlled].consumers_of(ERR).any(|next| full[next])
        };
        let is_backpressured = place.consumers().chain(place.fed_back.iter().copied()).any(stops_sender)
            || place.controlled.iter().copied().any(stops_control)
            || flow.node(index).unkept_errors() >= MAX_STORE_BACKLOG;
        let pressure = Pressure { is_backpressured, is_input_blocked: blocked[index] || full[index] };
        if flow.node(index).pressure() != pressure {
            flow.node_mut(index).set_pressure(pressure);
        }
    }
}

/// Tells windows when their sources are kept from sending, since such silence does not mean that the input is idle.
#[derive(Default)]
pub(crate) struct IdleTimeouts {
    /// The operators that had a paused source when last looked at.
    upstream_paused: BTreeSet<NodeId>,
}

impl IdleTimeouts {
    pub fn update(&mut self, flow: &mut Dataflow, now: Micros) {
        let ahead = watermarks::sources_ahead(flow);
        let is_held_back =
            |index: usize| flow.node(index).source().is_some() && flow.node(index).pressure().is_backpressured;
        if !ahead.is_empty() || !self.upstream_paused.is_empty() || flow.ready_indices().any(is_held_back) {
            flow.ready_list_mut().add_all();
        }
        let mut cursor = ReadyCursor::default();
        while let Some(index) = cursor.next(flow) {
            let (place, node) = flow.get(index);
            if place.unbound.inflow.sources.is_empty() {
                continue;
            }
            let is_due = node.timer().is_some_and(|due| due <= now);
            let is_paused = |source: usize| {
                let (place, node) = flow.get(source);
                let is_failing = || !node.is_ready() || place.stats().status().1.is_some();
                ((node.pressure().is_backpressured || ahead.contains(&source))
                    && node.source().is_some_and(SourceState::has_queued))
                    || (is_due && !node.has_ended() && is_failing())
            };
            let has_paused_source = place.unbound.inflow.sources.iter().filter_map(|&id| flow.index(id)).any(is_paused);
            if has_paused_source {
                self.upstream_paused.insert(place.id);
            } else if !self.upstream_paused.remove(&place.id) {
                continue;
            }
            if let Some(operator) = flow.node_mut(index).operator_mut() {
                operator.suspend_idle_timeouts(now);
            }
            let graph = flow.graph().clone();
            if let Some(tracer) = flow.tracer() {
                tracer.idle_suspended(&graph.nodes[index], now);
            }
        }
    }

    pub fn forget(&mut self, node: NodeId) {
        self.upstream_paused.remove(&node);
    }
}
