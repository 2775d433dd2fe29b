//! Builds all that a new graph needs, and leaves the running one as it is.

use std::collections::BTreeMap;
use std::sync::Arc;

use headgate_model::node::{KEYS_CHECKED_AT_ONCE, NodeId, Positions, Runnable, SaveStatus, State};
use headgate_model::node_log;
use headgate_model::plan::{Role, written_name};

use super::check::StateCheck;
use super::plan::{Migration, NodePlan, holds_events, reset_advice, state_does_not_fit};
use crate::binding::{BindError, BindRequest, BindResult, Bound, Instance, bind};
use crate::dataflow::Dataflow;
use crate::graph::{Graph, GraphNode};
use crate::node::{OperatorState, Suspension, stored_position};
use crate::storage::{Stored, StoredNode};
use crate::variables::VariableHistory;

pub enum ReloadError {
    Refused(String),
    /// A plugin's worker is saving its state. Ask again shortly.
    Saving,
    /// Call [`Reload::bind`] off the engine's thread, and then ask again.
    Unbound,
}

/// A change of the graph on its way.
pub struct Reload {
    graph: Arc<Graph>,
    stored: Stored,
    reset: Vec<String>,
    rewound: Option<(NodeId, Positions)>,
    requests: Vec<BindRequest>,
    results: BTreeMap<NodeId, BindResult>,
    checks: Vec<StateCheck>,
    /// Whether each large state fits its edited operator.
    verdicts: BTreeMap<NodeId, Result<(), String>>,
    /// The states that have been taken for the new instances, so that no operator is asked twice.
    states: BTreeMap<NodeId, Option<State>>,
}

/// A graph that is ready to replace the running one.
pub struct PreparedReload {
    pub(super) graph: Arc<Graph>,
    /// One for each node of the graph.
    pub(super) nodes: Vec<PreparedNode>,
    /// The nodes that only the store knows.
    pub(super) orphans: Vec<NodeId>,
    pub(super) rewound: Option<(NodeId, Positions)>,
}

pub(super) struct PreparedNode {
    pub plan: NodePlan,
    /// `None` if the node goes on as it is.
    pub bound: Option<Bound>,
    pub state: Option<State>,
    /// What the store has for a node that starts.
    pub stored: StoredNode,
}

impl PreparedReload {
    /// The sources of the new graph, each with what it will run if it is new or changed.
    pub fn sources(&self) -> impl Iterator<Item = (&GraphNode, Option<&Runnable>)> {
        let sources = self.graph.nodes.iter().zip(&self.nodes).filter(|(node, _)| node.role() == Role::Source);
        sources.map(|(node, new)| (node, new.bound.as_ref().and_then(|bound| Some(&bound.prepared.as_ref()?.body))))
    }

    /// Lets each new or changed connector claim what could be refused, such as a port.
    pub fn reserve(&self) -> Result<(), String> {
        for (node, prepared) in self.graph.nodes.iter().zip(&self.nodes) {
            // What a control input has yet to set may well replace a default that cannot be opened.
            let is_final = (node.controls.is_empty() || node.unbound.uses.is_empty()) && !node.is_in_loop();
            let prepared = prepared.bound.as_ref().and_then(|bound| bound.prepared.as_ref()).filter(|_| is_final);
            let reserved = match prepared.map(|prepared| &prepared.body) {
                Some(Runnable::Source(source)) => source.reserve(),
                Some(Runnable::Sink(sink)) => sink.reserve(),
                _ => Ok(()),
            };
            reserved.map_err(|why| format!("node `{}`: {why}", node.config_name()))?;
        }
        Ok(())
    }
}

fn refusal(node: &GraphNode) -> impl Fn(String) -> ReloadError {
    move |why| ReloadError::Refused(format!("node `{}`: {why}", node.config_name()))
}

impl Reload {
    /// `stored` is for a pipeline that starts. `reset` names the nodes that lose their state and their positions, and
    /// that may be removed with events in their buffers.
    pub fn new(graph: Graph, stored: Stored, reset: Vec<String>) -> Reload {
        let (requests, results, checks, verdicts, states) = Default::default();
        Reload { graph: Arc::new(graph), stored, reset, rewound: None, requests, results, checks, verdicts, states }
    }

    /// Has one of the sources that are reset go on from these positions.
    pub fn rewind(&mut self, source: NodeId, positions: Positions) {
        self.rewound = Some((source, positions));
    }

    pub fn graph(&self) -> &Arc<Graph> {
        &self.graph
    }

    /// Starts the workers of the new isolated plugins, and gives them their state. Checks that large states fit. This blocks.
    pub fn bind(&mut self) {
        self.verdicts.extend(self.checks.drain(..).map(StateCheck::run));
        self.results.extend(self.requests.drain(..).map(BindRequest::run).map(|result| (result.node(), result)));
    }

    fn is_reset(&self, node: &GraphNode) -> bool {
        self.reset.iter().any(|name| name == node.config_name())
    }

    /// Succeeds once nothing is left that would make [`Reload::prepare`] wait for a worker. A stateful node that is
    /// rebuilt with a worker's help is suspended from here on, since its successor starts from its present state.
    pub(crate) fn poll_workers(
        &mut self,
        flow: &mut Dataflow,
        history: &mut VariableHistory,
    ) -> Result<(), ReloadError> {
        self.plan(flow, history).map(drop)
    }

    fn plan(&mut self, flow: &mut Dataflow, history: &mut VariableHistory) -> Result<Vec<NodePlan>, ReloadError> {
        history.restore(std::mem::take(&mut self.stored.variables));
        self.check_orphans().map_err(ReloadError::Refused)?;
        let (graph, mut plans) = (self.graph.clone(), Vec::new());
        for node in &graph.nodes {
            plans.push(NodePlan::new(flow, history, &graph, node, self.is_reset(node)).map_err(refusal(node))?);
        }
        let mut is_saving = false;
        for (node, plan) in graph.nodes.iter().zip(&plans) {
            if self.states.contains_key(&node.id) {
                continue;
            }
            match suspend_and_save(flow, node, plan) {
                Ok(is_saved) => is_saving |= !is_saved,
                Err(why) => {
                    let state = last_saved(flow, node, plan, &why).map_err(refusal(node))?;
                    self.states.insert(node.id, Some(state).filter(|state| !state.is_empty()));
                }
            }
        }
        if is_saving {
            return Err(ReloadError::Saving);
        }
        self.requests.clear();
        self.checks.clear();
        for (index, (node, plan)) in graph.nodes.iter().zip(&plans).enumerate() {
            let needs_new_instance = plan.migration != Migration::Rebind;
            let is_answered = |result: &BindResult| result.answers(&node.unbound, &plan.values, needs_new_instance);
            if node.unbound.is_isolated()
                && plan.migration != Migration::Keep
                && !self.results.get(&node.id).is_some_and(is_answered)
            {
                let instance = self.instance(flow, node, plan).map_err(refusal(node))?;
                self.requests.push(BindRequest::new(&graph, index, plan.values.clone(), instance));
            }
            self.check_large_state(flow, index, plan).map_err(refusal(node))?;
        }
        if self.requests.is_empty() && self.checks.is_empty() { Ok(plans) } else { Err(ReloadError::Unbound) }
    }

    /// Asks for the check of a shard that is too large for the new operator to check while the pipeline waits.
    fn check_large_state(&mut self, flow: &mut Dataflow, index: usize, plan: &NodePlan) -> Result<(), String> {
        let graph = self.graph.clone();
        let node = &graph.nodes[index];
        let shard = match plan.old {
            Some(old) => flow.node(old).operator().and_then(OperatorState::shard),
            None => self.stored.nodes.get(&node.id).and_then(|stored| stored.state.as_ref()?.1.shard.as_ref()),
        };
        if plan.migration != Migration::Rebuild || shard.is_none_or(|shard| shard.len() <= KEYS_CHECKED_AT_ONCE) {
            return Ok(());
        } else if let Some(verdict) = self.verdicts.get(&node.id) {
            return verdict.clone().map_err(|why| format!("{why}; {}", reset_advice(node.config_name())));
        }
        if let Instance::New(Some(State { shard: Some(shard), .. })) = self.instance(flow, node, plan)? {
            self.checks.push(StateCheck { graph: graph.clone(), index, values: plan.values.clone(), shard });
        }
        Ok(())
    }

    /// No job may be running, and none may start before the result is committed or dropped.
    pub(crate) fn prepare(
        &mut self,
        flow: &mut Dataflow,
        history: &mut VariableHistory,
    ) -> Result<PreparedReload, ReloadError> {
        let plans = self.plan(flow, history)?;
        self.check_held_events(flow).map_err(ReloadError::Refused)?;
        self.check_dropped_operators(flow).map_err(ReloadError::Refused)?;
        let (graph, mut nodes) = (self.graph.clone(), Vec::new());
        for (node, plan) in graph.nodes.iter().zip(plans) {
            nodes.push(self.prepare_node(flow, node, plan).map_err(refusal(node))?);
        }
        let orphans = self.stored.nodes.keys().copied().filter(|&id| graph.index(id).is_none()).collect();
        Ok(PreparedReload { graph, nodes, orphans, rewound: self.rewound.clone() })
    }

    /// A start must not lose the events that the store has for a node which is gone, nor the state of a query.
    fn check_orphans(&self) -> Result<(), String> {
        for (_, node) in self.stored.nodes.iter().filter(|&(&id, _)| self.graph.index(id).is_none()) {
            let name = written_name(&node.name);
            if self.reset.iter().any(|reset| reset == name) {
                continue;
            }
            let has_entries = |state: &State| state.entries().is_some_and(|entries| !entries.is_empty());
            let has_keys = |state: &State| state.shard.as_ref().is_some_and(|shard| !shard.is_empty());
            let has_state = node.state.as_ref().is_some_and(|(_, state)| has_entries(state) || has_keys(state));
            if has_state && self.graph.named(name).next().is_some() {
                return Err(state_does_not_fit(name));
            }
            let events = node.batches.iter().map(|batch| batch.events).sum::<usize>().saturating_sub(node.range.done)
                + stored_position(&node.positions).undelivered_events;
            if events > 0 {
                return Err(holds_events(name, events));
            }
        }
        Ok(())
    }

    /// A node must not be removed with events, and only a transactional sink can deliver what it has staged. This is
    /// checked last, since a busy node is empty only once the reload has drained it.
    fn check_held_events(&self, flow: &Dataflow) -> Result<(), String> {
        for (place, node) in flow.iter().filter(|(place, node)| node.holds_events() && !self.is_reset(place)) {
            let (name, events) = (place.config_name(), node.buffer().events() + node.staged_events());
            let new = self.graph.node(place.id).ok_or_else(|| holds_events(name, events))?;
            let staging = |node: &GraphNode| (node.unbound.spec.kind.title(), node.unbound.leases.is_some());
            let cannot_deliver =
                !new.unbound.shape.is_transactional || (node.staged_events() > 0 && staging(place) != staging(new));
            if place.unbound.shape.is_transactional && cannot_deliver {
                return Err(type_cannot_change(name, events));
            }
        }
        for new in self.graph.nodes.iter().filter(|new| new.role() == Role::Sink && !self.is_reset(new)) {
            let stored = self.stored.nodes.get(&new.id).map(|stored| stored_position(&stored.positions));
            let events = stored.map_or(0, |position| position.undelivered_events);
            if events > 0 && (!new.unbound.shape.is_transactional || new.unbound.leases.is_some()) {
                return Err(type_cannot_change(new.config_name(), events));
            }
        }
        Ok(())
    }

    /// An edit of a query must not drop one of its operators together with that operator's state.
    fn check_dropped_operators(&self, flow: &mut Dataflow) -> Result<(), String> {
        for index in flow.indices() {
            let (place, node) = flow.get_mut(index);
            if self.graph.index(place.id).is_none()
                && self.graph.named(place.config_name()).next().is_some()
                && !self.is_reset(place)
                && let Some(operator) = node.operator_mut()
                && (place.unbound.is_isolated() || operator.whole_state()?.is_some_and(|state| !state.is_empty()))
                && place.unbound.shape.stateful
            {
                return Err(state_does_not_fit(place.config_name()));
            }
        }
        Ok(())
    }

    fn prepare_node(&mut self, flow: &mut Dataflow, node: &GraphNode, plan: NodePlan) -> Result<PreparedNode, String> {
        let stored = self.stored.nodes.get(&node.id).map(StoredNode::without_state).unwrap_or_default();
        if plan.migration == Migration::Keep {
            return Ok(PreparedNode { plan, bound: None, state: None, stored });
        }
        let instance = self.instance(flow, node, &plan)?;
        let outcome = match self.results.remove(&node.id) {
            Some(result) => result.into_outcome(),
            None => bind(&node.unbound, &plan.values, &instance),
        };
        let state = if let Instance::New(state) = instance { state } else { None };
        let bound = match outcome {
            Ok(bound) => bound,
            // A stored value must not keep the daemon from starting, since only a running daemon can unset it.
            Err(BindError::Options(why)) if flow.indices().is_empty() => Bound::paused(why),
            Err(BindError::Options(why)) => {
                return Err(format!(
                    "{why}; change or unset the written value first, with \
                `headgate set` or `headgate unset`"
                ));
            }
            Err(BindError::Instance(why)) if state.is_some() => {
                return Err(format!("{why}; {}", reset_advice(node.config_name())));
            }
            Err(BindError::Instance(why)) => return Err(why),
        };
        Ok(PreparedNode { plan, bound: Some(bound), state, stored })
    }

    /// The instance that a node runs with after the reload, with the state that a new one starts from.
    fn instance(&mut self, flow: &mut Dataflow, node: &GraphNode, plan: &NodePlan) -> Result<Instance, String> {
        let advice = reset_advice(node.config_name());
        let owned = match (plan.migration, plan.old) {
            (Migration::Keep | Migration::Rebind, _) => return Ok(Instance::Existing),
            (Migration::Reset, _) => None,
            (Migration::Rebuild, None) => self.stored.nodes.get(&node.id).and_then(|stored| stored.state.clone()),
            (Migration::Rebuild, Some(_)) if let Some(state) = self.states.get(&node.id) => {
                return Ok(Instance::New(state.clone()));
            }
            (Migration::Rebuild, Some(old)) => {
                let state = flow.node_mut(old).operator_mut().map_or(Ok(None), OperatorState::whole_state);
                let state = state.or_else(|why| last_saved(flow, node, plan, &why).map(Some))?;
                state.map(|state| (flow.get(old).0.unbound.spec.kind.title(), state))
            }
        };
        let fits = |owner: &str| owner == node.unbound.spec.kind.title() && node.unbound.shape.stateful;
        let state = match owned {
            // A shard without keys may still have a header, such as a watermark.
            Some((owner, state)) if fits(&owner) && (state.shard.is_some() || !state.is_empty()) => Some(state),
            Some((owner, state)) if !state.is_empty() => {
                return Err(format!(
                    "its state belongs to {owner} and does not fit the node's new definition; \
                    {advice}"
                ));
            }
            _ => None,
        };
        if plan.old.is_some_and(|old| flow.node(old).is_suspended_for(Suspension::Reload)) {
            self.states.insert(node.id, state.clone());
        }
        Ok(Instance::New(state))
    }
}

fn type_cannot_change(node: &str, events: usize) -> String {
    let advice = format!("give the new sink another name, or drop them with `--reset-state {node}`");
    format!("node `{node}` still holds {events} events, which a sink of another type cannot deliver; {advice}")
}

/// A plugin version that cannot save must not block its own fix, so another version goes on from its last good save.
fn last_saved(flow: &Dataflow, node: &GraphNode, plan: &NodePlan, why: &str) -> Result<State, String> {
    let (kind, old) = (&node.unbound.spec.kind, plan.old.map(|old| flow.get(old)));
    let is_swap = |old: &GraphNode| {
        let old = &old.unbound.spec.kind;
        old.title() == kind.title() && old.revisions() != kind.revisions()
    };
    let instance = old.filter(|(place, _)| is_swap(place)).and_then(|(_, old)| old.operator()?.instance());
    let Some(state) = instance.and_then(|instance| instance.last_saved()) else {
        let advice = format!("swap in a version that can, or, {}", reset_advice(node.config_name()));
        return Err(format!("the running version could not save its state: {why}; {advice}"));
    };
    let is_exact = state.later_calls.is_some() && node.unbound.is_isolated();
    let outcome = if is_exact {
        "and is given the events since that save \
        again"
    } else {
        "and its state lacks the events since \
        that save"
    };
    node_log!(
        warn,
        node.stats(),
        "the running version cannot save ({why}), so the new one starts from its last good save, {outcome}"
    );
    Ok(state)
}

/// Suspends a stateful node whose state will pass through a worker. Returns whether that state can be taken now, or
/// why it cannot be saved.
fn suspend_and_save(flow: &mut Dataflow, node: &GraphNode, plan: &NodePlan) -> Result<bool, String> {
    let waker = flow.waker().clone();
    let Some(old) = plan.old.filter(|_| plan.migration == Migration::Rebuild) else { return Ok(true) };
    let (old_place, old_node) = flow.get_mut(old);
    if !(old_place.unbound.shape.stateful && (old_place.unbound.is_isolated() || node.unbound.is_isolated())) {
        return Ok(true);
    }
    old_node.set_suspended(Suspension::Reload, true);
    match old_node.operator_mut().map_or(SaveStatus::Ready, |operator| operator.poll_save(true, &waker)) {
        SaveStatus::Ready => Ok(true),
        SaveStatus::Saving | SaveStatus::Working => Ok(false),
        SaveStatus::Failed(why) => Err(why),
    }
}
