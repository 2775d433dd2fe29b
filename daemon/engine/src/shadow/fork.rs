//! Takes what a candidate starts from, at one point in the live stream, and keeps its variables current afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;

use headgate_data::event::time::Micros;
use headgate_model::node::{NodeId, SaveStatus, State};
use headgate_state::Snapshot;

use super::plan::ShadowPlan;
use super::tracer::{Fact, Record, Tracer};
use crate::binding::{Values, values_of};
use crate::dataflow::Dataflow;
use crate::graph::GraphNode;
use crate::node::{OperatorState, Suspension, scoped_value, written_value};
use crate::reload::inherit_values;
use crate::variables::VariableHistory;

pub struct Fork {
    pub(super) plan: Arc<ShadowPlan>,
    pub(super) members: BTreeMap<NodeId, ForkedNode>,
}

#[derive(Default)]
pub(super) struct ForkedNode {
    pub values: Values,
    /// The live operator's state without its shard, and a snapshot of that.
    pub state: Option<(State, Option<Snapshot>)>,
    /// How many batches the live operator has in its buffer.
    pub buffered: usize,
    pub timer: Option<Micros>,
}

/// Forks the members' state and starts to trace. `None` means that an operator is not between two calls yet. Either ask
/// again, or call [`resume`].
pub(crate) fn poll_fork(
    flow: &mut Dataflow,
    history: &VariableHistory,
    plan: &Arc<ShadowPlan>,
    now: Micros,
) -> Result<Option<Fork>, String> {
    if !Arc::ptr_eq(flow.graph(), &plan.live) {
        return Err("the pipeline has been reloaded meanwhile".into());
    }
    let paired: Vec<_> = plan.members.iter().filter_map(|&id| flow.index(id)).collect();
    let (waker, mut is_ready) = (flow.waker().clone(), true);
    for &index in &paired {
        let (place, node) = flow.get_mut(index);
        node.set_suspended(Suspension::Fork, place.unbound.shape.stateful);
        let Some(operator) = node.operator_mut() else { continue };
        match operator.poll_save(false, &waker) {
            SaveStatus::Ready => is_ready &= !operator.is_flushing(),
            SaveStatus::Saving | SaveStatus::Working => is_ready = false,
            SaveStatus::Failed(why) => return Err(format!("`{}` cannot save its state: {why}", place.config_name())),
        }
    }
    flow.invalidate_chains();
    if !is_ready {
        return Ok(None);
    }
    let mut members: BTreeMap<_, _> = plan.members.iter().map(|&id| (id, ForkedNode::default())).collect();
    for index in paired {
        let (place, node) = flow.get_mut(index);
        let state = node.operator_mut().map_or(Ok(None), OperatorState::whole_state);
        let state = state.map_err(|why| format!("`{}` cannot save its state: {why}", place.config_name()))?;
        let state = state.map(|mut state| {
            let snapshot = state.shard.take().map(|shard| shard.snapshot());
            (state, snapshot)
        });
        let (buffered, timer) = (node.buffer().batches(), node.operator().and_then(OperatorState::timer));
        members.insert(place.id, ForkedNode { values: Values::new(), state, buffered, timer });
    }
    flow.set_tracer(None);
    flow.set_tracer(Some(Tracer::new(plan.clone(), now)));
    trace_values(flow, Some(history));
    for Record(fact) in flow.tracer().map(|tracer| std::mem::take(&mut tracer.records)).unwrap_or_default() {
        if let Fact::Values(id, values) = fact {
            members.entry(id).or_default().values = values;
        }
    }
    resume(flow);
    Ok(Some(Fork { plan: plan.clone(), members }))
}

pub(crate) fn resume(flow: &mut Dataflow) {
    for index in flow.indices() {
        flow.node_mut(index).set_suspended(Suspension::Fork, false);
    }
    flow.invalidate_chains();
}

/// Tells the candidate of its members' new values. Without `history`, only those of loops can have changed.
pub(crate) fn trace_values(flow: &mut Dataflow, history: Option<&VariableHistory>) {
    let Some(plan) = flow.tracer().map(|tracer| tracer.plan.clone()) else { return };
    for member in plan.members() {
        let written = history.map(|history| {
            let written = inherit_values(flow, history, &plan.candidate, member);
            member.unbound.uses.keys().filter_map(|name| Some((name.clone(), written_value(&written, name)?))).collect()
        });
        let frames = frame_holder(flow, &plan, member).map(|index| flow.node(index).config().frames().to_vec());
        let Some(Tracer { values, records, .. }) = flow.tracer() else { return };
        let (known, told) = values.entry(member.id).or_default();
        *known = written.unwrap_or_else(|| std::mem::take(known));
        let lookup =
            |name: &str| scoped_value(frames.as_deref().unwrap_or_default(), name).or_else(|| known.get(name).cloned());
        let present = values_of(&member.unbound, &lookup);
        if present != *told {
            told.clone_from(&present);
            records.push(Record(Fact::Values(member.id, present)));
        }
    }
}

/// The live node that has the variables of a member's loops: its counterpart, or else the end of its innermost loop.
fn frame_holder(flow: &Dataflow, plan: &ShadowPlan, member: &GraphNode) -> Option<usize> {
    let nodes = &plan.candidate.nodes;
    let end = nodes[*member.within.last()?].block.as_ref()?.end;
    flow.index(member.id).or_else(|| flow.index(nodes[end].id))
}

/// The loop that starts at this node has begun an iteration, and has not sent its data yet.
pub(crate) fn trace_iteration(flow: &mut Dataflow, start: usize) {
    let start = flow.graph().nodes[start].id;
    trace_values(flow, None);
    let Some(Tracer { plan, records, .. }) = flow.tracer() else { return };
    let is_inside = |member: &&GraphNode| member.within.iter().any(|&at| plan.candidate.nodes[at].id == start);
    records.extend(plan.members().filter(is_inside).map(|member| Record(Fact::Restarted(member.id))));
}
