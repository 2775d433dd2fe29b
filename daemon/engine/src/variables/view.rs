//! Lists variables for the API.

use std::collections::BTreeSet;
use std::sync::Arc;

use headgate_data::event::time::Micros;
use headgate_model::expr::unknown;
use headgate_model::vars::{Stamp, Written};
use serde_json::Value;

use super::history::VariableHistory;
use crate::dataflow::Dataflow;
use crate::graph::{ControlLink, Graph, GraphNode};
use crate::node::scoped_value;
use crate::storage::Scope;

/// Why a request of the API was not carried out.
pub enum Refusal {
    NoSuchNode(String),
    Invalid(String),
    /// The request may succeed later.
    Unavailable(String),
}

pub struct VariableView {
    pub node: String,
    pub name: String,
    pub value: Arc<Value>,
    /// `None` for a default, and for the value of a loop's iteration.
    pub stamp: Option<Stamp>,
    /// Whether it is the value of a loop's iteration.
    pub is_scoped: bool,
    /// When each write of the variable that has an end ends. The first is in force, if there is any.
    pub ends: Vec<Micros>,
    /// What a control input has written, if a write of the API hides that.
    pub hidden: Option<Written>,
}

/// The indices of the operators that a node runs as, or of all nodes if there is no name.
pub(super) fn nodes_named(graph: &Graph, name: Option<&str>) -> Result<Vec<usize>, Refusal> {
    let is_meant = |index: &usize| name.is_none_or(|name| graph.nodes[*index].config_name() == name);
    let found: Vec<_> = (0..graph.nodes.len()).filter(is_meant).collect();
    match name {
        Some(name) if found.is_empty() => {
            Err(Refusal::NoSuchNode(unknown("node", name, graph.nodes.iter().map(GraphNode::config_name))))
        }
        _ => Ok(found),
    }
}

/// Each node's variables that have a value: those that it uses, and any others that were written to it.
pub(crate) fn list(
    flow: &Dataflow,
    history: &VariableHistory,
    node: Option<&str>,
) -> Result<Vec<VariableView>, Refusal> {
    let (mut views, mut seen) = (Vec::new(), BTreeSet::new());
    for index in nodes_named(flow.graph(), node)? {
        let (place, node) = flow.get(index);
        let written = node.config().written();
        for name in place.unbound.uses.keys().chain(written.iter().map(|(name, _)| name)).collect::<BTreeSet<_>>() {
            let scoped = scoped_value(node.config().frames(), name).map(|value| (value, None));
            let is_scoped = scoped.is_some();
            let own = written.get(name).and_then(|written| Some((written.value.clone()?, Some(written.stamp.clone()))));
            let sent = |link: &ControlLink| {
                let sender = &flow.graph().nodes[link.node];
                history.get(&Scope::Port(sender.id, sender.outputs[link.port].name.clone()))?.get(name)
            };
            let is_local = written.get(name).is_some_and(|written| &*written.stamp.origin == "api");
            let hidden = place.controls.iter().filter_map(sent).max_by_key(|sent| &sent.stamp);
            let hidden = hidden.filter(|sent| is_local && sent.value.is_some()).cloned();
            let default = || Some((place.unbound.spec.defaults.get(name)?.shown.clone(), None));
            // The operators of one query have the same values, so the first stands for all.
            if let Some((value, stamp)) = scoped.or(own).or_else(default)
                && seen.insert((place.config_name(), name))
            {
                views.push(VariableView {
                    node: place.config_name().into(),
                    name: name.clone(),
                    value,
                    stamp,
                    is_scoped,
                    ends: written.writes(name).iter().filter_map(|written| written.until).collect(),
                    hidden,
                });
            }
        }
    }
    Ok(views)
}
