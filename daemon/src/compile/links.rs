//! Links the nodes' ports, and works out what follows from the links.

use std::collections::{BTreeSet, HashMap};

use crate::engine::{ControlLink, Graph, GraphNode, Target};
use crate::event::OUT;
use crate::expr::unknown;
use crate::plan::{Diagnostics, Link, Plan, Role};

/// `sound` tells for each node whether its ports are known.
pub(super) fn connect(plan: &Plan, nodes: Vec<GraphNode>, sound: &[bool], diagnostics: &mut Diagnostics) -> Graph {
    let indices = plan.nodes.iter().enumerate().map(|(index, node)| (node.name.as_str(), index)).collect();
    let graph = Graph { name: plan.name.clone(), nodes, order: Vec::new() };
    let mut linker = Linker { plan, graph, indices, sound, diagnostics };
    linker.link_data();
    linker.cut_legal_cycles();
    linker.sort();
    linker.link_controls();
    let mut graph = linker.graph;
    for index in graph.order.clone() {
        if graph.nodes[index].role() != Role::Source {
            let finite = graph.nodes[index].feeders().all(|feeder| graph.nodes[feeder].finite);
            graph.nodes[index].finite = finite;
        }
    }
    mark_control_feeders(&mut graph);
    mark_awaited(&mut graph);
    number_parts(&mut graph);
    graph
}

struct Linker<'a> {
    plan: &'a Plan,
    graph: Graph,
    indices: HashMap<&'a str, usize>,
    sound: &'a [bool],
    diagnostics: &'a mut Diagnostics,
}

impl Linker<'_> {
    fn resolve(&mut self, link: &Link) -> Option<(usize, usize)> {
        let found = match self.indices.get(link.node.as_str()) {
            None => Err(unknown("node", &link.node, self.plan.nodes.iter().map(|node| node.name.as_str()))),
            Some(&index) => {
                let node = &self.graph.nodes[index];
                match node.outputs.iter().position(|port| port.name == link.port) {
                    Some(OUT) if node.role() == Role::Sink => {
                        Err(format!("`{0}` is a sink, so its only outputs are `{0}.err` and `{0}.metrics`", link.node))
                    }
                    Some(port) => Ok((index, port)),
                    None if !self.sound[index] => return None,
                    None => {
                        let ports = node.outputs.iter().map(|port| port.name.as_str());
                        Err(format!("`{}`: {}", link.node, unknown("port", &link.port, ports)))
                    }
                }
            }
        };
        found.map_err(|why| self.diagnostics.error(&self.plan.text, link.spot, why)).ok()
    }

    fn link_data(&mut self) {
        let plan = self.plan;
        for (index, written) in plan.nodes.iter().enumerate().filter(|(_, node)| node.role != Role::Source) {
            for (input, link) in &written.inputs {
                let Some((from, output)) = self.resolve(link) else { continue };
                let inputs = &self.graph.nodes[index].template.outline.inputs;
                let why = match inputs.iter().position(|name| name == input) {
                    Some(port)
                        if self.graph.nodes[from].links[output].contains(&Target::Data { node: index, port }) =>
                    {
                        format!("`{}` is listed twice, which would double its events", link.node)
                    }
                    Some(port) => {
                        self.graph.nodes[from].links[output].push(Target::Data { node: index, port });
                        self.graph.nodes[index].feeds[port].push(from);
                        continue;
                    }
                    None if !self.sound[index] => continue,
                    None => unknown("input port", input, inputs.iter().map(String::as_str)),
                };
                self.diagnostics.error(&plan.text, link.spot, why);
            }
        }
    }

    /// Reports leave by the clock and not for each event, so a link from `metrics` may lead back upstream.
    fn cut_legal_cycles(&mut self) {
        for from in 0..self.graph.nodes.len() {
            let metrics = self.graph.nodes[from].metrics_port();
            for (place, target) in self.graph.nodes[from].links[metrics].clone().into_iter().enumerate() {
                if let Target::Data { node, port } = target
                    && reach(&self.graph, node, |node| node.consumers().collect())[from]
                {
                    self.graph.nodes[from].links[metrics][place] = Target::Feedback { node, port };
                    let feeders = &mut self.graph.nodes[node].feeds[port];
                    feeders.iter().position(|&feeder| feeder == from).map(|link| feeders.remove(link));
                }
            }
        }
    }

    /// Puts each node after its feeders, and reports a cycle if that cannot be done.
    fn sort(&mut self) {
        let Graph { nodes, order, .. } = &mut self.graph;
        let mut unplaced: Vec<_> = nodes.iter().map(|node| node.feeders().count()).collect();
        let mut ready: BTreeSet<_> = (0..nodes.len()).filter(|&index| unplaced[index] == 0).collect();
        while let Some(index) = ready.pop_first() {
            order.push(index);
            for next in nodes[index].consumers() {
                unplaced[next] -= 1;
                ready.extend((unplaced[next] == 0).then_some(next));
            }
        }
        let mut trail = Vec::new();
        let mut at = (0..nodes.len()).find(|&index| unplaced[index] > 0);
        while let Some(index) = at.filter(|index| !trail.contains(index)) {
            trail.push(index);
            at = nodes[index].feeders().find(|&feeder| unplaced[feeder] > 0);
        }
        let Some(start) = at else { return };
        let around = trail.iter().rev().take_while(|&&index| index != start);
        let names: Vec<_> =
            [&start].into_iter().chain(around).chain([&start]).map(|&index| nodes[index].node()).collect();
        let message = format!(
            "this is a cycle that events would go round for ever: {}; feed back through `control` or from `metrics`",
            names.join(" -> ")
        );
        self.diagnostics.error(&self.plan.text, self.plan.nodes[start].spot, message);
    }

    fn link_controls(&mut self) {
        let plan = self.plan;
        for (index, written) in plan.nodes.iter().enumerate() {
            for link in &written.control {
                self.resolve(link).into_iter().for_each(|from| self.link_control(from, index));
            }
        }
        for link in &plan.control {
            let Some(from) = self.resolve(link) else { continue };
            let upstream = reach(&self.graph, from.0, |node| node.feeders().collect());
            for (index, _) in upstream.into_iter().enumerate().filter(|&(_, is_upstream)| !is_upstream) {
                if !self.graph.nodes[index].template.uses.is_empty() {
                    self.link_control(from, index);
                }
            }
        }
    }

    fn link_control(&mut self, (node, port): (usize, usize), controlled: usize) {
        let targets = &mut self.graph.nodes[node].links[port];
        if !targets.contains(&Target::Control { node: controlled }) {
            targets.push(Target::Control { node: controlled });
            self.graph.nodes[controlled].controls.push(ControlLink { node, port, awaited: true });
        }
    }
}

/// Marks `start` and all that repeated steps lead to.
fn reach(graph: &Graph, start: usize, step: impl Fn(&GraphNode) -> Vec<usize>) -> Vec<bool> {
    let (mut reached, mut open) = (vec![false; graph.nodes.len()], vec![start]);
    while let Some(index) = open.pop() {
        if !std::mem::replace(&mut reached[index], true) {
            open.extend(step(&graph.nodes[index]));
        }
    }
    reached
}

fn mark_control_feeders(graph: &mut Graph) {
    let mut controlled = vec![BTreeSet::new(); graph.nodes.len()];
    for &index in graph.order.iter().rev() {
        let node = &mut graph.nodes[index];
        let below = |target: &Target| match *target {
            Target::Data { node, .. } => controlled[node].clone(),
            Target::Feedback { .. } => BTreeSet::new(),
            Target::Control { node } => BTreeSet::from([node]),
        };
        // Reports come whether data flows or not, so their source may still be paused.
        controlled[index] = node.links[..node.metrics_port()].iter().flatten().flat_map(below).collect();
        node.feeds_control = !controlled[index].is_empty();
        if node.role() == Role::Source {
            node.controlled = controlled[index].iter().copied().collect();
        }
    }
}

/// Waiting would never end for a link that closes a cycle, or that shares an endless source with the node's data.
/// Reports never catch up.
fn mark_awaited(graph: &mut Graph) {
    for index in 0..graph.nodes.len() {
        if graph.nodes[index].controls.is_empty() {
            continue;
        }
        let data = reach(graph, index, |node| node.feeders().collect());
        for (place, link) in graph.nodes[index].controls.clone().into_iter().enumerate() {
            let inputs = |node: &GraphNode| node.feeders().chain(node.controls.iter().map(|link| link.node)).collect();
            let control = reach(graph, link.node, |node| node.feeders().collect());
            let shared = |(other, node): (usize, &GraphNode)| {
                data[other] && control[other] && node.role() == Role::Source && !node.finite
            };
            let is_hopeless = link.port == graph.nodes[link.node].metrics_port()
                || reach(graph, link.node, inputs)[index]
                || graph.nodes.iter().enumerate().any(shared);
            graph.nodes[index].controls[place].awaited = !is_hopeless;
        }
    }
}

fn number_parts(graph: &mut Graph) {
    let mut numbered = vec![false; graph.nodes.len()];
    for first in 0..graph.nodes.len() {
        if !numbered[first] {
            let members = reach(graph, first, |node| node.feeders().chain(node.consumers()).collect());
            for index in (0..members.len()).filter(|&index| members[index]) {
                (numbered[index], graph.nodes[index].part) = (true, first);
            }
        }
    }
}
