//! Puts a prepared graph in the place of the running one.

use std::collections::BTreeSet;

use headgate_model::node::stats::{self, node_log};
use headgate_model::node::{NodeId, POSITIONS_WERE_RESET, Positions};
use headgate_model::plan::Role;

use super::plan::Migration;
use super::prepare::{PreparedNode, PreparedReload};
use super::warnings::{hidden_defaults, unheard_controls};
use crate::dataflow::Dataflow;
use crate::effect::Effect;
use crate::graph::{Graph, GraphNode, TableLink};
use crate::node::{Node, Phase, SourceState, Suspension};
use crate::origin::NO_SOURCE;
use crate::storage::Scope;
use crate::variables::VariableHistory;

pub(crate) struct Committed {
    /// The nodes that were added, removed, replaced or relinked.
    pub changed: BTreeSet<NodeId>,
    pub removed: Vec<NodeId>,
    /// The nodes that only the store knows.
    pub orphans: Vec<NodeId>,
    /// For whoever asked for the change.
    pub warnings: Vec<String>,
}

pub(crate) fn commit(flow: &mut Dataflow, history: &mut VariableHistory, prepared: PreparedReload) -> Committed {
    let PreparedReload { graph, nodes: prepared_nodes, orphans, mut rewound } = prepared;
    graph.install_meters();
    let (old_graph, old_nodes) = flow.uninstall();
    let mut old_nodes: Vec<_> = old_nodes.into_iter().map(Some).collect();
    let (mut nodes, mut reset, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    let mut changed = relinked_nodes(&old_graph, &graph);
    for (index, (place, mut prepared)) in graph.nodes.iter().zip(prepared_nodes).enumerate() {
        let (old, migration) = (prepared.plan.old, prepared.plan.migration);
        if migration != Migration::Keep {
            changed.insert(place.id);
        }
        if migration == Migration::Reset {
            reset.push(index);
        }
        let mut node = old.and_then(|old| old_nodes[old].take()).unwrap_or_else(|| {
            if place.role() == Role::Source {
                flow.emit(Effect::AddSource(place.id, prepared.stored.positions.clone()));
            }
            Node::new(place, std::mem::take(&mut prepared.stored), flow.is_durable())
        });
        let notice = prepared.bound.as_ref().and_then(|bound| bound.instance.as_ref()?.notice());
        warnings.extend(notice.map(|notice| format!("node `{}`: {notice}", place.config_name())));
        migrate(place, &mut node, prepared, history);
        if old.is_none_or(|old| old_graph.nodes[old].unbound.spec.defaults != place.unbound.spec.defaults) {
            warnings.extend(hidden_defaults(place, node.config().written()));
        }
        warnings.extend(unheard_controls(&old_graph, &graph, place));
        nodes.push(node);
    }
    let mut removed = Vec::new();
    for (place, node) in old_graph.nodes.iter().zip(old_nodes) {
        let Some(node) = node else { continue };
        warn_of_loss(place, &node);
        flow.emit(Effect::Removed(place.id));
        removed.push(place.id);
    }
    for &id in removed.iter().chain(&orphans) {
        history.forget(id);
    }
    changed.extend(&removed);
    flow.install(graph.clone(), nodes);
    flow.admit_shards();
    for &index in &reset {
        let given = rewound.take_if(|(id, _)| *id == graph.nodes[index].id).map(|(_, positions)| positions);
        flow.rewind(index, given.unwrap_or_else(|| positions_after_reset(&graph.nodes[index])));
    }
    drop_what_is_read_again(flow, &reset);
    reopen_files(flow);
    reopen_ports(flow);
    await_new_tables(flow, &old_graph, &reset);
    Committed { changed, removed, orphans, warnings }
}

/// The node of a table's file ends with the last of the other sources, of which the new graph may have more.
fn reopen_files(flow: &mut Dataflow) {
    for index in flow.indices() {
        let (place, node) = flow.get_mut(index);
        if place.is_loaded_file() && node.phase() == Phase::Ended {
            node.reopen();
        }
    }
}

/// A running node waits for each lookup table that it did not read before, or that starts afresh.
fn await_new_tables(flow: &mut Dataflow, old_graph: &Graph, reset: &[usize]) {
    let graph = flow.graph().clone();
    for (index, place) in graph.nodes.iter().enumerate() {
        let was_read = |table| old_graph.node(place.id).is_some_and(|old| old.unbound.reads.contains(table));
        let is_new = |link: &TableLink| {
            reset.contains(&link.node) || !graph.nodes[link.node].unbound.table.as_ref().is_some_and(was_read)
        };
        let node = flow.node_mut(index);
        if place.tables.iter().any(|link| link.awaited && is_new(link)) {
            node.wait();
        }
        if let Some(source) = node.source_mut().filter(|_| reset.contains(&index) && !place.table_readers.is_empty()) {
            source.restart();
        }
    }
}

/// A source whose origin keeps its place too must know that it is not to go on from there.
fn positions_after_reset(source: &GraphNode) -> Positions {
    let marker = (POSITIONS_WERE_RESET.to_owned(), String::new());
    source.unbound.shape.shares_progress.then_some(marker).into_iter().collect()
}

/// An operator that is reset together with its sources must not count an event twice. So the events of those sources
/// that wait in front of it, in its own buffer or in that of an operator on the way, are dropped.
fn drop_what_is_read_again(flow: &mut Dataflow, reset: &[usize]) {
    let graph = flow.graph().clone();
    let is_replayable = |&index: &usize| flow.node(index).source().is_some_and(SourceState::is_replayable);
    let rewound: Vec<_> = reset.iter().copied().filter(is_replayable).map(|index| graph.nodes[index].id).collect();
    for index in flow.indices().filter(|_| !rewound.is_empty()) {
        let (place, node) = flow.get(index);
        let is_rewound = |source: &NodeId| rewound.contains(source) || *source == NO_SOURCE;
        let feeds_reset_operator = || {
            let reached = graph.downstream([index]);
            reset.iter().any(|&other| reached[other] && graph.nodes[other].role() == Role::Operator)
        };
        // A loop that is not reset may be in the middle of an iteration over its buffer.
        let is_in_use = place.is_in_loop() || (place.block.is_some() && !reset.contains(&index));
        if place.role() == Role::Operator
            && !node.buffer().is_empty()
            && !is_in_use
            && node.sources().iter().all(is_rewound)
            && node.buffer().origins().all(|(_, origin)| origin.sources().iter().all(is_rewound))
            && feeds_reset_operator()
        {
            flow.node_mut(index).drop_buffered();
        }
    }
}

/// The nodes at both ends of each link that only one of the graphs has.
fn relinked_nodes(old: &Graph, new: &Graph) -> BTreeSet<NodeId> {
    fn links(graph: &Graph) -> BTreeSet<(NodeId, &str, NodeId, Option<usize>)> {
        let id = |index: usize| graph.nodes[index].id;
        graph.links().map(|(from, port, to)| (id(from), port, id(to.node()), to.data().map(|(_, port)| port))).collect()
    }
    links(old).symmetric_difference(&links(new)).flat_map(|&(from, _, to, _)| [from, to]).collect()
}

fn migrate(place: &GraphNode, node: &mut Node, prepared: PreparedNode, history: &mut VariableHistory) {
    let PreparedNode { plan, bound, state, .. } = prepared;
    history.hand_over(place.id);
    for (name, value) in plan.written.iter() {
        history.expect_end(value.until);
        if !node.config().written().writes(name).contains(value) {
            history.mark_unsaved(Scope::Node(place.id), name.clone());
        }
    }
    *node.config_mut().written_mut() = plan.written;
    node.set_suspended(Suspension::Reload, false);
    if node.phase() == Phase::Idle && !place.is_in_loop() {
        node.reopen();
    }
    if matches!(plan.migration, Migration::Rebuild | Migration::Reset) {
        node.config_mut().cancel_background();
        if let Some(operator) = node.operator_mut() {
            operator.hand_over(state, place.feeds.len(), plan.migration == Migration::Reset);
            node.mark_dirty();
        } else if let Some(source) = node.source_mut() {
            source.cancel_end();
            node.reopen();
        } else if !place.unbound.shape.is_transactional {
            warn_of_abandoned(place, node.staged_events());
            if node.sink_mut().is_some_and(|(sink, _)| sink.staging.abandon()) {
                node.mark_dirty();
            }
        }
    }
    if let Some(bound) = bound {
        node.rebind(bound);
    }
    if !place.unbound.uses.is_empty() || !place.controls.is_empty() {
        for result in ["applied", "unused", "stale", "refused"] {
            place.stats().cell(stats::CONTROL_UPDATES, &[("result", result)]);
        }
    }
}

fn warn_of_abandoned(place: &GraphNode, events: usize) {
    if events > 0 {
        node_log!(warn, place.stats(), "the node's type was changed while it held {events} undelivered events");
    }
}

fn warn_of_loss(place: &GraphNode, node: &Node) {
    let (events, chunks) =
        (node.buffer().events() + node.staged_events(), node.source().map_or(0, SourceState::irreplaceable_chunks));
    if events + chunks > 0 {
        node_log!(
            warn,
            place.stats(),
            "the node was removed with {events} undelivered events and {chunks} chunks of \
            input that were not decoded yet"
        );
    }
}

/// A port that had ended is open again if a node that has not ended feeds it now.
fn reopen_ports(flow: &mut Dataflow) {
    let graph = flow.graph().clone();
    for &index in &graph.order {
        let place = &graph.nodes[index];
        let is_fed: Vec<_> = place.ends_with.iter().map(|feeders| !flow.have_ended(feeders)).collect();
        let node = flow.node_mut(index);
        let mut has_open_port = is_fed.contains(&true);
        if let Some(operator) = node.operator_mut() {
            if place.is_in_loop() {
                operator.set_port_count(is_fed.len());
            } else {
                operator.relink_ports(&is_fed);
                has_open_port = operator.open_ports().next().is_some();
            }
        }
        if has_open_port && !place.is_in_loop() {
            node.reopen();
        }
    }
}
