//! Keeps each node's status, gauges and connector in step with its state in the engine.

use std::collections::HashMap;

use headgate_model::node::stats::{self, node_log};
use headgate_model::node::{NodeId, Status, WhenFull};
use headgate_model::plan::Role;

use crate::dataflow::{Dataflow, ReadyCursor};
use crate::effect::Effect;
use crate::node::{Node, OperatorState, Phase, SourceState, Suspension};
use crate::{backpressure, sinks};

/// What was last published of a node, so that only changes take its lock.
#[derive(Default)]
struct Published {
    status: Option<(Status, Option<String>)>,
    is_backpressured: Option<bool>,
    buffer_weight: Option<usize>,
}

#[derive(Default)]
pub(crate) struct StatusPublisher {
    nodes: HashMap<NodeId, Published>,
}

impl StatusPublisher {
    /// `checkpoint_error` says why a source's checkpoints are failing, if they are.
    pub fn publish<'a>(&mut self, flow: &mut Dataflow, checkpoint_error: impl Fn(NodeId) -> Option<&'a str>) {
        let mut cursor = ReadyCursor::default();
        while let Some(index) = cursor.next(flow) {
            let id = flow.graph().nodes[index].id;
            let published = self.nodes.entry(id).or_default();
            published.update_status(flow, index, checkpoint_error(id));
            published.update_gauges(flow, index);
            update_connector(flow, index);
        }
    }

    pub fn forget(&mut self, node: NodeId) {
        self.nodes.remove(&node);
    }
}

impl Published {
    fn update_status(&mut self, flow: &Dataflow, index: usize, checkpoint_error: Option<&str>) {
        let (place, node) = flow.get(index);
        let status = match node.phase() {
            _ if flow.is_over(index) && !node.holds_events() => (Status::Ended, None),
            Phase::Failed => (Status::Ended, None),
            Phase::Idle => (Status::Running, None),
            Phase::Waiting => (Status::Waiting, spill_problem(node)),
            _ if let Some(why) = pause_reason(node) => (Status::Paused, Some(why.into())),
            Phase::Running | Phase::Ended => {
                (Status::Running, spill_problem(node).or(checkpoint_error.map(Into::into)))
            }
        };
        if self.status.as_ref() != Some(&status) {
            if let (Status::Paused, Some(why)) = &status {
                node_log!(error, place.stats(), "node `{}` is paused: {why}", place.config_name());
            }
            place.stats().set_status(status.0, status.1.clone());
            self.status = Some(status);
        }
    }

    fn update_gauges(&mut self, flow: &Dataflow, index: usize) {
        let (place, node) = flow.get(index);
        let is_backpressured = match place.role() {
            Role::Source => {
                Some(node.pressure().is_backpressured && node.source().is_some_and(SourceState::has_queued))
            }
            Role::Operator => None,
            Role::Sink => Some(sinks::is_full(node) || backpressure::is_spill_full(node)),
        };
        if let Some(is_backpressured) = is_backpressured
            && self.is_backpressured.replace(is_backpressured) != Some(is_backpressured)
        {
            place.stats().set_backpressured(is_backpressured);
        }
        let (weight, limits) = (node.buffer().weight(), node.config().limits());
        if place.role() != Role::Source && self.buffer_weight.replace(weight) != Some(weight) {
            place.stats().cell(stats::BUFFER, &[]).set(weight as u64);
            if place.role() == Role::Sink {
                let capacity = limits.memory + if limits.when_full == WhenFull::Disk { limits.disk } else { 0 };
                place.stats().cell(stats::BUFFER_FILL, &[]).set((weight * 1_000 / capacity).min(1_000) as u64);
            }
        }
    }
}

/// Asks for a source's or a sink's connector to be started, stopped or replaced, if it is not what the node needs.
fn update_connector(flow: &mut Dataflow, index: usize) {
    let (place, node) = flow.get(index);
    // Only a reload or a loop starts a source that has ended.
    let is_done = |source: &SourceState| {
        matches!(node.phase(), Phase::Ended | Phase::Failed) || flow.is_stopping(index) || source.is_ending()
    };
    let should_run = node.is_ready();
    if place.role() == Role::Operator
        || node.phase() == Phase::Idle
        || node.source().is_some_and(is_done)
        || !node.config().is_connector_stale(should_run)
    {
        return;
    }
    let effect = Effect::Connect(place.id, node.config().runnable().filter(|_| should_run).cloned());
    flow.node_mut(index).config_mut().set_connected(should_run);
    flow.emit(effect);
}

fn pause_reason(node: &Node) -> Option<&str> {
    node.operator().and_then(OperatorState::pause).map(|(why, _)| why).or(node.config().obstacle())
}

fn spill_problem(node: &Node) -> Option<String> {
    let at_limit = || format!("the events held for it have reached max_spill ({} bytes)", node.config().limits().disk);
    backpressure::is_spill_full(node).then(|| node.buffer().spool_error().map_or_else(at_limit, Into::into))
}

/// Why a run whose sources are all finite can never finish. The engine must have nothing left to do.
pub(crate) fn deadlock(flow: &Dataflow) -> Option<String> {
    let is_paused =
        |node: &Node| pause_reason(node).is_some() && !node.operator().is_some_and(OperatorState::awaits_retry);
    let is_stuck = |node: &Node| node.phase() != Phase::Idle && (!node.is_ready() || is_paused(node));
    let mut stuck = flow.ready_indices().map(|index| flow.get(index)).filter(|(_, node)| is_stuck(node)).peekable();
    stuck.peek()?;
    let sources = || flow.iter().filter(|(place, _)| place.role() == Role::Source);
    if !sources().all(|(place, node)| node.config().prepared().map_or(place.finite, |prepared| prepared.finite)) {
        return None;
    }
    let control_may_come = sources().any(|(place, node)| place.feeds_control && node.is_ready() && !node.has_ended())
        || flow.iter().any(|(place, node)| {
            node.is_suspended_for(Suspension::ControlMessage)
                || (place.feeds_control && node.operator().is_some_and(OperatorState::is_busy))
        });
    stuck.find_map(|(place, node)| {
        let is_final = node.is_ready() || (node.phase() != Phase::Waiting && !control_may_come);
        let why = spill_problem(node).or(pause_reason(node).filter(|_| is_final).map(Into::into))?;
        Some(format!("node `{}` ({}): {why}", place.config_name(), place.name))
    })
}
