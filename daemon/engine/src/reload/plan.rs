//! Decides what becomes of each node in a reload, without building or changing anything.

use std::fmt::Display;

use headgate_model::node::NodeId;
use headgate_model::vars::VariableValues;

use crate::binding::{Values, values_of};
use crate::dataflow::Dataflow;
use crate::graph::{ControlLink, Graph, GraphNode};
use crate::node::{OperatorState, Phase, scoped_value, written_value};
use crate::storage::Scope;
use crate::variables::{VariableHistory, convert_to_default};

/// Why a node that holds events cannot be removed.
pub(crate) fn holds_events(node: &str, events: impl Display) -> String {
    let advice = format!("keep the node until they are delivered, or drop them with `--reset-state {node}`");
    format!("node `{node}` still holds {events} events; {advice}")
}

/// Why a query cannot lose one of its operators.
pub(super) fn state_does_not_fit(node: &str) -> String {
    format!("node `{node}`: its state does not fit the node's new definition; {}", reset_advice(node))
}

pub(super) fn reset_advice(node: &str) -> String {
    format!("to delete the state and start the node empty, pass `--reset-state {node}`")
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Migration {
    /// The node goes on as it is.
    Keep,
    /// The node gets new options, and its instance goes on.
    Rebind,
    /// The node is made anew, from the state that it has in the engine or in the store.
    Rebuild,
    /// The node is made anew, without its state or its positions.
    Reset,
}

pub(super) struct NodePlan {
    /// The node's index in the running graph, unless it is new.
    pub old: Option<usize>,
    pub migration: Migration,
    pub written: VariableValues,
    pub values: Values,
}

impl NodePlan {
    /// `node` is in the new `graph`.
    pub fn new(
        flow: &Dataflow,
        history: &VariableHistory,
        graph: &Graph,
        node: &GraphNode,
        is_reset: bool,
    ) -> Result<NodePlan, String> {
        let (unbound, old) = (&node.unbound, flow.index(node.id));
        let written = inherit_values(flow, history, graph, node);
        let Some((old_place, old_node)) = old.map(|old| flow.get(old)) else {
            let values = values_of(unbound, &|name| written_value(&written, name));
            let migration = if is_reset { Migration::Reset } else { Migration::Rebuild };
            return Ok(NodePlan { old, migration, written, values });
        };
        let stays_in_its_loops = loops_around(flow.graph(), old_place) == loops_around(graph, node);
        if !stays_in_its_loops && !old_node.buffer().is_empty() {
            return Err("it still holds events, so it cannot move into or out of a loop yet".into());
        }
        for (name, value) in written.iter().filter(|(name, _)| unbound.uses.contains_key(*name)) {
            if old_place.unbound.spec.defaults.get(name) != unbound.spec.defaults.get(name) {
                convert_to_default(unbound, name, value)
                    .map_err(|why| format!("{why}; unset the written value first, with `headgate unset`"))?;
            }
        }
        // The values of an iteration that is over must not keep a change from being made.
        let is_iterating = stays_in_its_loops && old_node.phase() != Phase::Idle;
        let frames = if is_iterating { old_node.config().frames() } else { &[] };
        let with_frames = |written, name: &str| scoped_value(frames, name).or_else(|| written_value(written, name));
        let values = values_of(unbound, &|name| with_frames(&written, name));
        let old_values = values_of(&old_place.unbound, &|name| with_frames(old_node.config().written(), name));
        let has_same_code = stays_in_its_loops && old_place.unbound.is_same(unbound);
        let migration = if is_reset {
            Migration::Reset
        } else if has_same_code && values == old_values {
            Migration::Keep
        } else if has_same_code && old_node.operator().is_some_and(OperatorState::has_instance) {
            Migration::Rebind
        } else {
            Migration::Rebuild
        };
        if migration != Migration::Keep {
            if old_place.unbound.shape.runs_once {
                old_node.check_replaceable(unbound)?;
            }
            let is_gone = |port: &&str| !unbound.shape.inputs.iter().any(|input| input == port);
            if let Some(port) = old_node.buffer().ports().find(is_gone) {
                return Err(format!("it still holds events for the input port `{port}`, which it would lose"));
            }
        }
        Ok(NodePlan { old, migration, written, values })
    }
}

fn loops_around(graph: &Graph, node: &GraphNode) -> Vec<NodeId> {
    node.within.iter().map(|&start| graph.nodes[start].id).collect()
}

/// A node's own written values, with whatever its control inputs and the API wrote before it could hear them.
pub(crate) fn inherit_values(
    flow: &Dataflow,
    history: &VariableHistory,
    graph: &Graph,
    node: &GraphNode,
) -> VariableValues {
    let old = flow.index(node.id).map(|old| flow.get(old));
    let own = old.map(|(_, old)| old.config().written()).or(history.get(&Scope::Node(node.id)));
    let mut written = own.cloned().unwrap_or_default();

    let port_scope = |link: &ControlLink| {
        let sender = &graph.nodes[link.node];
        Scope::Port(sender.id, sender.outputs[link.port].name.clone())
    };
    let scopes = node.controls.iter().map(port_scope).chain([Scope::Pipeline]);
    // What was written to a query was written to all its operators.
    let siblings = flow.iter().filter(|(other, _)| other.config_name() == node.config_name() && other.id != node.id);
    let candidates =
        scopes.filter_map(|scope| history.get(&scope)).chain(siblings.map(|(_, sibling)| sibling.config().written()));

    // A node that was listening has these values already, or refused them.
    let was_listening = |name: &str| {
        old.is_some_and(|(old, _)| {
            let was_linked = |link: &ControlLink| {
                old.controls.iter().any(|other| flow.graph().nodes[other.node].id == graph.nodes[link.node].id)
            };
            old.unbound.uses.contains_key(name) && node.controls.iter().all(was_linked)
        })
    };
    for (name, value) in candidates.flat_map(VariableValues::iter) {
        if written.writes(name).iter().all(|own| own.stamp != value.stamp)
            && node.unbound.uses.contains_key(name)
            && !was_listening(name)
            && let Ok(value) = convert_to_default(&node.unbound, name, value)
        {
            written.merge(name, &value);
        }
    }
    written
}
