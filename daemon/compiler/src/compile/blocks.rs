//! Finds each loop's block: the nodes that run once in each iteration.

use std::collections::BTreeSet;

use super::reach::reach;
use headgate_data::event::OUT;
use headgate_engine::{Block, Graph, GraphNode};
use headgate_model::node::LoopEdge;
use headgate_model::plan::{Diagnostics, Plan, Role};

pub(super) fn find(plan: &Plan, graph: &mut Graph, diagnostics: &mut Diagnostics) {
    let start_of = |end: &GraphNode| match &end.unbound.shape.loop_edge {
        Some(LoopEdge::End { start }) => graph.nodes.iter().position(|node| node.config_name() == start),
        _ => None,
    };
    let pairs: Vec<_> = graph.nodes.iter().zip(0..).filter_map(|(node, end)| Some((start_of(node)?, end))).collect();
    let mut blocks = Vec::new();
    for &(start, end) in &pairs {
        let Some(LoopEdge::Start { names, per_event }) = &graph.nodes[start].unbound.shape.loop_edge else {
            continue;
        };
        let finder = BlockFinder { graph, pairs: &pairs, start, end, names };
        let members = finder.members();
        match finder.find_error(&members) {
            Some((index, why)) => diagnostics.error(&plan.text, plan.nodes[index].spot, why),
            None => {
                let is_used =
                    |name: &&String| members.iter().any(|&member| graph.nodes[member].unbound.uses.contains_key(*name));
                let names_in_use = names.iter().filter(is_used).cloned().collect();
                blocks.push((
                    start,
                    Block { end, members: members.into_iter().collect(), names_in_use, per_event: *per_event },
                ));
            }
        }
    }
    blocks.sort_by_key(|(_, block)| std::cmp::Reverse(block.members.len()));
    for (start, block) in blocks {
        let outer = graph.nodes[start].within.clone();
        if let Some(&shared) = block.members.iter().find(|&&member| graph.nodes[member].within != outer) {
            let why = format!(
                "`{}` is in the loop `{}` and in another, but neither loop is inside the other",
                graph.nodes[shared].config_name(),
                graph.nodes[start].config_name()
            );
            diagnostics.error(&plan.text, plan.nodes[shared].spot, why);
            continue;
        }
        for &member in &block.members {
            graph.nodes[member].within.push(start);
        }
        graph.nodes[start].block = Some(block);
    }
}

struct BlockFinder<'a> {
    graph: &'a Graph,
    /// Every loop's start and end.
    pairs: &'a [(usize, usize)],
    start: usize,
    end: usize,
    names: &'a BTreeSet<String>,
}

impl BlockFinder<'_> {
    /// The nodes upstream of the loop's end, and the branches that only the block feeds. A nested loop joins as a
    /// whole.
    fn members(&self) -> BTreeSet<usize> {
        let mut members = BTreeSet::new();
        let mut open = vec![self.end];
        while !open.is_empty() {
            while let Some(index) = open.pop() {
                if index != self.start && members.insert(index) {
                    open.extend(self.graph.nodes[index].feeders());
                    open.extend(
                        self.pairs
                            .iter()
                            .filter(|pair| pair.0 == index || pair.1 == index)
                            .flat_map(|&pair| <[_; 2]>::from(pair)),
                    );
                }
            }
            open.extend(
                (0..self.graph.nodes.len()).filter(|&index| {
                    index != self.start && !members.contains(&index) && self.is_branch(index, &members)
                }),
            );
        }
        members
    }

    fn is_branch(&self, index: usize, members: &BTreeSet<usize>) -> bool {
        let nodes = &self.graph.nodes;
        let node = &self.graph.nodes[index];
        let is_inside = |from: usize, port: usize| {
            (from, port) == (self.start, OUT)
                || (members.contains(&from) && from != self.end && port != nodes[from].metrics_port())
        };
        let feeds_from_inside = |from: usize| {
            (0..nodes[from].links.len())
                .all(|port| is_inside(from, port) || !nodes[from].consumers_of(port).any(|next| next == index))
        };
        let is_fed = node.feeders().next().is_some() && node.feeders().all(feeds_from_inside);
        let is_controlled = node.controls.iter().any(|link| is_inside(link.node, link.port));
        match node.role() {
            Role::Source => is_controlled,
            Role::Operator => is_fed,
            // A sink in the block makes every iteration wait for it, so a sink joins only if its options change between
            // iterations.
            Role::Sink => is_fed && (is_controlled || node.unbound.uses.keys().any(|name| self.names.contains(name))),
        }
    }

    fn find_error(&self, members: &BTreeSet<usize>) -> Option<(usize, String)> {
        let nodes = &self.graph.nodes;
        let name = self.graph.nodes[self.start].config_name();
        let partner = |node: usize| self.pairs.iter().filter(move |pair| pair.1 == node).map(|pair| pair.0);
        let upstream = reach(nodes.len(), self.start, |index| nodes[index].feeders().chain(partner(index)).collect());
        if let Some(&outer) = members.iter().rfind(|&&member| upstream[member]) {
            let why = format!(
                "`{}` feeds the loop `{name}` and also a node inside that loop; data can enter a loop's block only \
                 through the `output` of its `loop_start`, or from a source inside the block",
                nodes[outer].config_name()
            );
            return Some((outer, why));
        }
        nodes.iter().enumerate().find_map(|(index, node)| {
            let shape = &node.unbound.shape;
            let why = match (members.contains(&index), node.role()) {
                (true, Role::Source) if !shape.finite => "so it must end by itself",
                (true, Role::Source) if shape.runs_once || shape.acknowledges => {
                    "but its input cannot be read again in each iteration"
                }
                (false, _) if node.controls.iter().any(|link| link.node == self.start && link.port == OUT) => {
                    let why = format!(
                        "`{}` has `control: {name}`, but is outside that loop, because a node outside \
                        the loop's block feeds it",
                        node.config_name()
                    );
                    return Some((index, why));
                }
                _ => return None,
            };
            Some((index, format!("the source `{}` is in the loop `{name}`, {why}", node.config_name())))
        })
    }
}

/// The node whose end of input tells `to` that `from` has ended. `None` if `from` starts a loop around `to`, because a
/// loop start emits all of an iteration's data when the iteration begins.
pub(super) fn end_seen_by(graph: &Graph, from: usize, to: usize) -> Option<usize> {
    let around = &graph.nodes[to].within;
    let outermost_foreign = graph.nodes[from].within.iter().copied().find(|start| !around.contains(start));
    outermost_foreign.or((!around.contains(&from)).then_some(from))
}
