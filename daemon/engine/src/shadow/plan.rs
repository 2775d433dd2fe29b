//! Decides which operators of a candidate run in a shadow, where each gets its input, and what is compared.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use headgate_model::node::NodeId;
use headgate_model::plan::Role;

use crate::graph::{Graph, GraphNode};

/// A node's id, and the name of one of its ports.
pub(super) type PortId = (NodeId, String);

pub struct ShadowPlan {
    pub(super) live: Arc<Graph>,
    pub(super) candidate: Arc<Graph>,
    /// The candidate's operators that run.
    pub(super) members: BTreeSet<NodeId>,
    /// The members whose input cannot differ from that of their live counterparts, and which are given that.
    pub(super) mirrors: BTreeSet<NodeId>,
    /// The live operators whose calls are recorded: the counterparts of members, and those that the candidate removes.
    pub(super) traced: BTreeSet<NodeId>,
    /// The live ports whose batches are recorded, because they feed a member or an input that is compared.
    pub(super) tapped: BTreeSet<PortId>,
    /// For the live graph and then the candidate: the links that only it has into a node which does not run.
    pub(super) relinked: [Vec<(PortId, PortId)>; 2],
    /// The sources whose events are counted.
    pub(super) sources: BTreeSet<NodeId>,
}

/// Each data link of a graph, from an output port to an input port.
fn data_links(graph: &Graph) -> BTreeSet<(PortId, PortId)> {
    let link = |(from, port, target): (usize, &str, crate::graph::Target)| {
        let (to, input) = target.data()?;
        let to = &graph.nodes[to];
        Some(((graph.nodes[from].id, port.to_owned()), (to.id, to.unbound.shape.inputs[input].clone())))
    };
    graph.links().filter_map(link).collect()
}

/// The nodes that can be reached from `starts` along the pairs, without the starts themselves.
fn reached(starts: &BTreeSet<NodeId>, pairs: &[(NodeId, NodeId)]) -> BTreeSet<NodeId> {
    let mut next: BTreeMap<NodeId, Vec<NodeId>> = BTreeMap::new();
    for &(from, to) in pairs {
        next.entry(from).or_default().push(to);
    }
    let (mut found, mut open) = (BTreeSet::new(), Vec::from_iter(starts.iter().copied()));
    while let Some(id) = open.pop() {
        open.extend(next.get(&id).into_iter().flatten().filter(|&&to| found.insert(to)));
    }
    found
}

impl ShadowPlan {
    /// Whether a node is one that a shadow can run. A table and the ends of a loop are shared with the live graph.
    pub fn can_run(node: &GraphNode) -> bool {
        node.role() == Role::Operator && !node.is_table() && node.unbound.shape.loop_edge.is_none()
    }

    /// `candidate` has the live graph's ids. `changed` names the nodes that it adds or edits. With `runs_all`, every
    /// operator runs beside its live self, which shows whether any of them is not repeatable.
    pub fn new(live: Arc<Graph>, candidate: Graph, changed: &BTreeSet<String>, runs_all: bool) -> ShadowPlan {
        let (live_links, links) = (data_links(&live), data_links(&candidate));
        let runnable = || candidate.nodes.iter().filter(|node| ShadowPlan::can_run(node));
        let edited: BTreeSet<_> =
            runnable().filter(|node| changed.contains(node.config_name())).map(|node| node.id).collect();
        let relinked: BTreeSet<_> = live_links.symmetric_difference(&links).map(|(_, to)| to.0).collect();
        let can_pass = |id: NodeId| candidate.node(id).is_some_and(ShadowPlan::can_run);
        let passing = links.iter().filter(|(from, to)| from.1 != "metrics" && can_pass(to.0));
        let forward: Vec<_> = passing.map(|(from, to)| (from.0, to.0)).collect();
        let backward: Vec<_> = forward.iter().map(|&(from, to)| (to, from)).collect();

        // An unchanged operator runs only if it passes something that may differ on to one that has changed.
        let origins = edited.iter().chain(&relinked).copied().filter(|&id| can_pass(id)).collect();
        let affected: BTreeSet<_> = reached(&origins, &forward).union(&relinked).copied().collect();
        let mut members: BTreeSet<_> = reached(&edited, &backward).intersection(&affected).copied().collect();
        members.extend(runnable().filter(|node| runs_all || edited.contains(&node.id)).map(|node| node.id));
        // The operators of one query stand or fall together, since only the last one's output is the query's.
        let names: BTreeSet<_> =
            runnable().filter(|node| members.contains(&node.id)).map(GraphNode::config_name).collect();
        let members: BTreeSet<_> =
            runnable().filter(|node| names.contains(node.config_name())).map(|node| node.id).collect();
        let mirrors: BTreeSet<_> =
            members.iter().copied().filter(|id| live.node(*id).is_some() && !affected.contains(id)).collect();

        let is_traced = |node: &&GraphNode| {
            ShadowPlan::can_run(node) && (members.contains(&node.id) || candidate.node(node.id).is_none())
        };
        let traced = live.nodes.iter().filter(is_traced).map(|node| node.id).collect();
        let is_compared = |(_, to): &&(PortId, PortId)| {
            !members.contains(&to.0) && live.node(to.0).is_some() && candidate.node(to.0).is_some()
        };
        let relinked = [(&live_links, &links), (&links, &live_links)]
            .map(|(own, other)| own.difference(other).filter(is_compared).cloned().collect::<Vec<_>>());
        let routed = links.iter().filter(|(_, to)| members.contains(&to.0) && !mirrors.contains(&to.0));
        let is_from_outside = |from: &&PortId| !members.contains(&from.0) || from.1 == "metrics";
        let outside = routed.chain(&relinked[1]).map(|(from, _)| from).filter(is_from_outside);
        let tapped = outside.chain(relinked[0].iter().map(|(from, _)| from)).cloned().collect();

        let ends = members.iter().copied().chain(relinked.iter().flatten().map(|(_, to)| to.0)).collect();
        let all_backward: Vec<_> = links.union(&live_links).map(|(from, to)| (to.0, from.0)).collect();
        let upstream = reached(&ends, &all_backward);
        let all_sources = || live.nodes.iter().filter(|node| node.role() == Role::Source && !node.is_table());
        let is_counted = |id: &NodeId| upstream.contains(id) || all_sources().all(|it| !upstream.contains(&it.id));
        let sources = all_sources().map(|node| node.id).filter(is_counted).collect();
        ShadowPlan { live, candidate: Arc::new(candidate), members, mirrors, traced, tapped, relinked, sources }
    }

    /// The candidate's operators that run.
    pub fn members(&self) -> impl Iterator<Item = &GraphNode> {
        self.candidate.nodes.iter().filter(|node| self.members.contains(&node.id))
    }

    /// The live operators that the members stand in for.
    pub fn counterparts(&self) -> impl Iterator<Item = &GraphNode> {
        self.live.nodes.iter().filter(|node| self.traced.contains(&node.id))
    }

    /// Why a run could not show what the candidate would do.
    pub fn obstacle(&self) -> Option<String> {
        if let Some(node) = self.members().chain(self.counterparts()).find(|node| node.unbound.leases.is_some()) {
            return Some(format!(
                "the state of `{}` is in a state topic, which a shadow run cannot copy",
                node.config_name()
            ));
        }
        let needs_end = |node: &&GraphNode| {
            self.live.node(node.id).is_none() && node.unbound.shape.stateful && (node.finite || node.is_in_loop())
        };
        let name = self.members().find(needs_end)?.config_name();
        Some(format!(
            "`{name}` is new, has state, and its input ends; a shadow run cannot tell a new node that its \
            input has ended"
        ))
    }
}
