//! Binds a node's options to the values of its variables. Binding replaces nothing, so it may fail freely.

use std::collections::BTreeMap;
use std::sync::Arc;

use headgate_model::node::{Binding, IN_STATE_TOPIC, Limits, NodeId, Operator, Prepared, Runnable, State, UnboundNode};
use headgate_model::vars::Lookup;
use serde_json::Value;

use crate::graph::Graph;

/// The value of each variable that a node uses and that has one.
pub(crate) type Values = BTreeMap<String, Arc<Value>>;

pub(crate) fn values_of(unbound: &UnboundNode, written: Lookup) -> Values {
    unbound.uses.keys().filter_map(|name| Some((name.clone(), unbound.value(name, written)?))).collect()
}

/// A node that has been bound to new values.
#[derive(Default)]
pub(crate) struct Bound {
    /// `None` if the node cannot run, in which case `obstacle` says why.
    pub prepared: Option<Prepared>,
    pub obstacle: Option<String>,
    pub limits: Limits,
    /// `None` if the node keeps the instance that it has, or needs none.
    pub instance: Option<Box<dyn Operator>>,
}

impl Bound {
    pub fn paused(why: String) -> Bound {
        Bound { obstacle: Some(why), ..Bound::default() }
    }
}

/// Which instance a stateful operator runs with after the binding.
pub(crate) enum Instance {
    Existing,
    New(Option<State>),
}

impl Instance {
    pub fn is_new(&self) -> bool {
        matches!(self, Instance::New(_))
    }
}

pub(crate) enum BindError {
    /// The node refuses the values.
    Options(String),
    /// The operator could not be made, or refuses its state.
    Instance(String),
}

impl From<BindError> for String {
    fn from(error: BindError) -> String {
        let (BindError::Options(why) | BindError::Instance(why)) = error;
        why
    }
}

/// For a node that runs in a worker process this waits for the worker, so the engine sends a [`BindRequest`] instead.
pub(crate) fn bind(unbound: &UnboundNode, values: &Values, instance: &Instance) -> Result<Bound, BindError> {
    let (prepared, limits) = match unbound.prepare(&|name| values.get(name).cloned()) {
        Ok(Binding::Ready(prepared, limits)) => (prepared, limits),
        Ok(Binding::Missing(names, limits)) => {
            return Ok(Bound { limits, ..Bound::paused(format!("no value has arrived for ${}", names.join(", $"))) });
        }
        Err(problems) => {
            let messages: Vec<_> = problems.into_iter().map(|problem| problem.message).collect();
            return Err(BindError::Options(messages.join("; ")));
        }
    };
    let instance = match (&prepared.body, instance) {
        (_, Instance::New(Some(state))) if state.version == IN_STATE_TOPIC && unbound.leases.is_none() => {
            return Err(BindError::Instance(
                "its state is in a state topic, but its source no longer has \
                `state_topic`"
                    .into(),
            ));
        }
        (Runnable::Stateful(factory), Instance::New(state)) => {
            Some(factory.build(state.as_ref()).map_err(BindError::Instance)?)
        }
        _ => None,
    };
    Ok(Bound { prepared: Some(prepared), obstacle: None, limits, instance })
}

/// A binding that may wait for a plugin's worker, and therefore runs off the engine's thread.
pub struct BindRequest {
    graph: Arc<Graph>,
    index: usize,
    values: Values,
    instance: Instance,
}

impl BindRequest {
    pub(crate) fn new(graph: &Arc<Graph>, index: usize, values: Values, instance: Instance) -> BindRequest {
        BindRequest { graph: graph.clone(), index, values, instance }
    }

    pub fn run(self) -> BindResult {
        let BindRequest { graph, index, values, instance } = self;
        let outcome = bind(&graph.nodes[index].unbound, &values, &instance);
        BindResult { graph, index, values, has_new_instance: instance.is_new(), outcome }
    }
}

/// The outcome of a [`BindRequest`], with what was asked, since the node may have changed in the meantime.
pub struct BindResult {
    graph: Arc<Graph>,
    index: usize,
    values: Values,
    has_new_instance: bool,
    outcome: Result<Bound, BindError>,
}

impl BindResult {
    pub(crate) fn node(&self) -> NodeId {
        self.graph.nodes[self.index].id
    }

    /// Whether binding this node now would ask for the same.
    pub(crate) fn answers(&self, unbound: &UnboundNode, values: &Values, needs_new_instance: bool) -> bool {
        self.values == *values
            && self.has_new_instance == needs_new_instance
            && self.graph.nodes[self.index].unbound.is_same(unbound)
    }

    pub(crate) fn error(&self) -> Option<&str> {
        let (BindError::Options(why) | BindError::Instance(why)) = self.outcome.as_ref().err()?;
        Some(why)
    }

    pub(crate) fn into_outcome(self) -> Result<Bound, BindError> {
        self.outcome
    }
}
